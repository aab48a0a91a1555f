"""Plots of pruning rates."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.reuse import iterate_pruning_counts
from sca_snn.analysis.run_groups import GroupLike, Labels
from sca_snn.plots import captions
from sca_snn.plots.canvas import AxesLike, create_panels
from sca_snn.plots.heatmap import compute_group_means, draw_heatmaps
from sca_snn.plots.series import HAS_COLUMNS, get_marker_style, load_panels, load_series
from sca_snn.plots.text import (
    add_caption,
    add_legend,
    draw_placeholder,
    set_axis_labels,
    set_integer_ticks,
    set_name_ticks,
)


def distance_and_pruning(
    run: GroupLike, *others: GroupLike, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Pruning rate against task distance, with one point for each task and candidate or parent."""
    series = load_series([run, *others], labels, HAS_COLUMNS)
    point_sets = [[p for each in entry.runs for p in _list_points(each)] for entry in series]
    figure, (axes,) = create_panels(["Distance and pruning"], ax)
    for entry, points in zip(series, point_sets, strict=True):
        # Hollow, because the points of two groups can coincide.
        style: dict[str, Any] = {"linestyle": "", "fillstyle": "none"}
        style["marker"] = get_marker_style(len(axes.lines)).get("marker", "o")
        x_values, y_values = np.reshape(points, (-1, 2)).T
        axes.plot(x_values, y_values, clip_on=not points, label=entry.label, **style)
    if not any(point_sets):
        draw_placeholder(axes)
    set_axis_labels(axes, "Distance S to the earlier task", "Candidate neurons pruned (%)")
    axes.set(xlim=(0, 1), ylim=(0, 100))
    if len(series) > 1 or series[0].is_aggregate or labels is not None:
        add_legend(axes)
    runs = [each for entry in series for each in entry.runs]
    add_caption(figure, captions.describe_built_in(captions.DISTANCE, runs))
    return figure


def pruning_by_layer(
    run: GroupLike,
    *others: GroupLike,
    task: int | None = None,
    ax: AxesLike = None,
    labels: Labels = None,
) -> Figure:
    """Pruning rate of each old column at each depth, over the tasks that had it as a candidate.

    `task` selects one new task. A column that was never a candidate or a parent has no row.
    """
    title = "Pruning by layer and old column" + ("" if task is None else f", task {task}")
    panels = load_panels([run, *others], title, labels, HAS_COLUMNS)
    matrices = compute_group_means(panels, lambda each: _compute_pruning_rates(each, task))
    row_sets = [np.flatnonzero(matrix.count(1)) for matrix in matrices]
    matrices = [m[rows] if len(rows) else m[:1] for m, rows in zip(matrices, row_sets, strict=True)]
    figure, axes = create_panels(panels.titles, ax)
    label = "Candidate neurons pruned (%)"
    draw_heatmaps(axes, matrices, label, first_column=0, cell_format=".0f", limits=(0, 100))
    for panel, matrix, rows in zip(axes, matrices, row_sets, strict=True):
        names = [panels.task_labels[row] if panels.task_labels else str(row + 1) for row in rows]
        set_name_ticks(panel.yaxis, names or [""])
        set_integer_ticks(panel.xaxis, matrix.shape[1] - 1, first=0)
        set_axis_labels(panel, "Depth (0 is the stem)", "Old column")
        if not names:
            draw_placeholder(panel, "No candidate neurons")
    runs = [each for entry in panels.series for each in entry.runs]
    add_caption(figure, captions.describe_built_in(captions.DEPTH, runs))
    return figure


def _list_points(run: Inspection) -> list[tuple[float, float]]:
    return [
        (distance, 100 * pruned)
        for task in run.grown_tasks
        for distance, pruned in zip(task.distances, task.pruned, strict=True)
        if distance is not None and pruned is not None
    ]


def _compute_pruning_rates(run: Inspection, task: int | None) -> np.ndarray:
    """Return percentages of shape (columns, depths), with NaN where there were no candidates."""
    selected = None if task is None else run.sca.resolve_task_number(task)
    # The last layer feeds only the head, so it has no lateral connections.
    depth_count = len(run.grown_tasks[0].new_neurons) - (run.sca_settings.reuse == "lateral")
    counts = np.zeros((len(run.tasks), depth_count, 2))
    for number, column, candidate_counts, pruned_counts in iterate_pruning_counts(run):
        if selected in (None, number):
            counts[column - 1] += np.transpose([pruned_counts, candidate_counts])
    return 100 * np.ma.divide(counts[..., 0], counts[..., 1]).filled(np.nan)
