"""What each task added, reused and pruned, as rows for a pandas DataFrame."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sca_snn.analysis.inspection import Inspection, RunLike, inspect_run

if TYPE_CHECKING:
    from sca_snn.models.column import Column


def pruning_table(run: RunLike) -> list[dict[str, Any]]:
    """Return a row for each task, each of its candidate columns or its parent, and each depth."""
    learner, rows = inspect_run(run).sca, []
    for index, (record, column) in enumerate(zip(learner.tasks, learner.columns, strict=True)):
        for source, coefficients in learner.coefficients[index].items():
            for depth, connected in enumerate(coefficients.get_connection_masks()):
                pruned = int((~connected).sum())
                weights_per_neuron = _count_weights_per_neuron(column, depth, bool(record.parent))
                rows.append(
                    {
                        "task": index + 1,
                        "old_task": source + 1,
                        "depth": depth,
                        "distance": record.distances[source],
                        "candidates": len(connected),
                        "reused": len(connected) - pruned,
                        "pruned": pruned,
                        "pruning_rate": pruned / len(connected),
                        "candidate_weights": len(connected) * weights_per_neuron,
                        "pruned_weights": pruned * weights_per_neuron,
                    }
                )
    return rows


def _count_weights_per_neuron(column: Column, depth: int, is_inherited: bool) -> int:
    """Return the size of a neuron's filters if it is inherited, or else of its lateral weights."""
    if not is_inherited:
        return column.layers[depth + 1].weight[..., 0].numel()
    layers = column.layers[depth], column.shortcuts.get(depth)
    return sum(layer.weight[0].numel() for layer in layers if layer is not None)


def iterate_pruning_counts(run: Inspection) -> Iterator[tuple[int, int, list[int], list[int]]]:
    """Yield each task's number and an old column's, and its candidates and pruned ones by depth."""
    for task, histories in enumerate(run.coefficient_histories, start=1):
        for index, history in histories.items():
            # A parent has the first column's widths. A last layer has no lateral connections.
            is_parent = run.tasks[task - 1].parent is not None
            sizes = run.tasks[0].new_neurons if is_parent else run.tasks[index].new_neurons[:-1]
            depths = np.repeat(np.arange(len(sizes)), sizes)
            pruned = np.bincount(depths[history[-1] < 0], minlength=len(sizes))
            yield task, index + 1, sizes, pruned.tolist()


def growth_table(run: RunLike) -> list[dict[str, Any]]:
    """Return a row for each task and depth: neurons added, and old ones reused and pruned."""
    view = inspect_run(run)
    reused, pruned = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    for task, _, candidate_counts, pruned_counts in iterate_pruning_counts(view):
        for depth, (total, count) in enumerate(zip(candidate_counts, pruned_counts, strict=True)):
            reused[task, depth] += total - count
            pruned[task, depth] += count
    return [
        {"task": task, "depth": depth, "added": added}
        | {"reused": reused[task, depth], "pruned": pruned[task, depth]}
        for task, record in enumerate(view.tasks, start=1)
        for depth, added in enumerate(record.new_neurons)
    ]


def neuron_overlap(run: RunLike) -> np.ndarray:
    """Return the Jaccard index of the neurons that each pair of tasks runs."""
    from sca_snn.models.subnetwork import find_required_neurons  # It imports torch.

    learner = inspect_run(run).sca
    depth_count = len(learner.columns[0].origins)
    widths = [len(origins) for column in learner.columns for origins in column.origins]
    starts = np.cumsum([0, *widths])
    used = np.zeros((len(learner.tasks), starts[-1]), np.float32)
    for task_column, row in zip(learner.columns, used, strict=True):
        sources = task_column.head.sources
        for depth, level in find_required_neurons(learner.columns, sources).items():
            for column, neurons in level.items():
                origins = learner.columns[column].origins[depth][neurons].numpy()
                row[starts[origins * depth_count + depth] + neurons.numpy()] = 1
    shared = used @ used.T
    return shared / (shared.diagonal()[:, None] + shared.diagonal() - shared)
