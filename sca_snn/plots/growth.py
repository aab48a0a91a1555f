"""Plots of task distance and network expansion."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.reuse import growth_table
from sca_snn.analysis.run_groups import GroupLike, Labels
from sca_snn.plots.canvas import GRAY, AxesLike, create_panels, get_colors
from sca_snn.plots.heatmap import compute_group_means, draw_heatmaps, plot_task_heatmaps
from sca_snn.plots.series import HAS_COLUMNS, load_panels, stack_runs
from sca_snn.plots.text import (
    add_legend,
    draw_placeholder,
    set_axis_labels,
    set_integer_ticks,
    set_task_ticks,
)

CATEGORIES = "added", "reused", "pruned"
ERROR_BAR_STYLE = {"elinewidth": 0.5, "alpha": 0.7}


def distance_matrix(
    run: GroupLike, *others: GroupLike, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """The distance S from each task to the earlier ones. Blank cells were not measured."""

    def get_distances(run: Inspection) -> list[list[float | None]]:
        tasks = run.grown_tasks
        return [task.distances + [None] * (len(tasks) - len(task.distances)) for task in tasks]

    panels = load_panels([run, *others], "Distance between tasks", labels, HAS_COLUMNS)
    figure, axes = plot_task_heatmaps(
        panels,
        compute_group_means(panels, get_distances),
        ax,
        ("Earlier task", "New task", "Distance S (0 is identical)"),
        has_task_columns=True,
        cell_format=".2f",
        limits=(0, 1),
    )
    for panel, series in zip(axes, panels.series, strict=True):
        if series.task_count == 1:
            draw_placeholder(panel, "Only one task has been learned")
    return figure


def neurons_by_task(
    run: GroupLike, *others: GroupLike, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Neurons that each task added, and neurons of earlier tasks that it reused or pruned."""
    panels = load_panels([run, *others], "Neurons by task", labels, HAS_COLUMNS)
    counts = [stack_runs([*map(_count_neurons, s.runs)]).sum(-1) for s in panels.series]
    figure, axes = create_panels(panels.titles, ax)
    colors = [*get_colors(2), GRAY]
    for panel, by_run in zip(axes, counts, strict=True):
        means, task_count = by_run.mean(0), by_run.shape[-1]
        for index, (top, color) in enumerate(zip(means.cumsum(0), colors, strict=True)):
            error = by_run[:, index].std(0, ddof=1) if len(by_run) > 1 else None
            bottom = top - means[index]
            style: dict[str, Any] = {"color": color, "yerr": error, "error_kw": ERROR_BAR_STYLE}
            panel.bar(range(1, task_count + 1), means[index], 0.8, bottom, **style)
        set_task_ticks(panel.xaxis, task_count, panels.task_labels)
        set_axis_labels(panel, "Task", "Neurons (channels)")
        panel.set_xlim(0.3, task_count + 0.7)
    top = max(panel.get_ylim()[1] for panel in axes)
    for panel in axes:
        panel.set_ylim(0, top)
    pairs = zip(CATEGORIES, colors, strict=True)
    add_legend(axes[-1], [Patch(color=color, label=name.title()) for name, color in pairs])
    return figure


def neurons_by_layer(
    run: GroupLike, *others: GroupLike, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Neurons added, reused and pruned at each depth, from the stem to the last layer."""
    panels = load_panels([run, *others], "Neurons", labels, HAS_COLUMNS)
    matrices = [grid for grids in compute_group_means(panels, _count_neurons) for grid in grids]
    separator = ": " if panels.titles != ["Neurons"] else " "
    titles = [f"{title}{separator}{category}" for title in panels.titles for category in CATEGORIES]
    figure, axes = create_panels(titles, ax)
    limits = 0, max(1, *(matrix.max() for matrix in matrices))
    draw_heatmaps(axes, matrices, "Neurons (channels)", first_column=0, limits=limits)
    for panel, matrix in zip(axes, matrices, strict=True):
        set_integer_ticks(panel.xaxis, matrix.shape[1] - 1, first=0)
        set_task_ticks(panel.yaxis, len(matrix), panels.task_labels)
        set_axis_labels(panel, "Depth", "Task")
    return figure


def _count_neurons(run: Inspection) -> np.ndarray:
    """Return counts of shape (categories, tasks, depths)."""
    rows = growth_table(run)
    counts = [[row[category] for row in rows] for category in CATEGORIES]
    return np.reshape(counts, (len(CATEGORIES), len(run.tasks), -1))
