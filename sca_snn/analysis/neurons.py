"""The relevance and the fate of each candidate neuron."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sca_snn.analysis.inspection import Inspection, RunLike, inspect_run

if TYPE_CHECKING:
    from sca_snn.methods.sca.reuse_coefficients import ReuseCoefficients


def neuron_table(run: RunLike, task: int | None = None) -> list[dict[str, Any]]:
    """Return a row for each task, or for one, and each neuron of its candidate columns or parent.

    `firing_rate` and the scores are None for a task that was learned before they were saved.
    """
    view = inspect_run(run)
    numbers = (
        range(1, len(view.tasks) + 1) if task is None else [view.sca.resolve_task_number(task)]
    )
    return [
        dict(zip(fields, values, strict=True))
        for number in numbers
        for fields in iterate_neuron_fields(view, number)
        for values in zip(*(array.tolist() for array in fields.values()), strict=True)
    ]


def iterate_neuron_fields(run: Inspection, task: int) -> Iterator[dict[str, np.ndarray]]:
    """For each old column, yield an array for each field of `neuron_table`."""
    for source, coefficients in run.sca.coefficients[task - 1].items():
        sizes, cut_updates = coefficients.sizes, coefficients.find_cut_updates().numpy()
        missing, rates = np.full(sum(sizes), None), coefficients.firing_rates
        scores = get_scores(run, coefficients)
        yield {
            "task": np.full(sum(sizes), task),
            "column": np.full(sum(sizes), source + 1),
            "depth": np.repeat(np.arange(len(sizes)), sizes),
            "channel": np.concatenate([*map(np.arange, sizes)]),
            "origin": np.concatenate(run.sca.columns[source].origins[: len(sizes)]) + 1,
            "firing_rate": missing if rates is None else rates.numpy(),
            "first_relevance_score": missing if scores is None else scores[0],
            "relevance_score": missing if scores is None else np.nanmean(scores, 0),
            "final_coefficient": coefficients.history[-1].numpy(),
            "pruned": cut_updates > 0,
            "cut_update": np.ma.masked_equal(cut_updates, 0),
        }


def get_scores(run: Inspection, coefficients: ReuseCoefficients) -> np.ndarray | None:
    """Return scores of shape (updates, neurons), with NaN once a lateral neuron is disconnected."""
    if coefficients.scores is None or not len(coefficients.scores):
        return None
    scores = coefficients.scores.numpy()
    if run.sca_settings.reuse == "inherit":
        return scores
    return np.where(coefficients.history[:-1].numpy() < 0, np.nan, scores)


def compute_percentiles(scores: np.ndarray) -> np.ndarray:
    """Return each score's mid-rank among `scores`, from 0 to 100. NaN is ignored and stays NaN."""
    ordered = np.sort(scores[~np.isnan(scores)])
    ranks = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return np.where(np.isnan(scores), np.nan, 50 * ranks / max(len(ordered), 1))
