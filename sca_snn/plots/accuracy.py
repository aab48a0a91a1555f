"""Accuracy plots. They need run directories, because a learner stores no test results."""

import numpy as np
from matplotlib.figure import Figure

from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.metrics import METRICS, compute_mean_and_std, select_metrics
from sca_snn.analysis.run_groups import GroupLike, Labels, load_groups
from sca_snn.plots.canvas import (
    GRAY,
    AxesLike,
    create_panels,
    get_colors,
    get_font_size,
    reserve_height,
)
from sca_snn.plots.heatmap import compute_group_means, plot_task_heatmaps
from sca_snn.plots.series import draw_mean_curve, get_group_labels, load_panels, load_series
from sca_snn.plots.text import add_legend, draw_placeholder, set_axis_labels, set_integer_ticks


def accuracy_matrix(
    run: GroupLike, *others: GroupLike, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Accuracy on each task after each later one. A drop down a column is forgetting."""
    panels = load_panels([run, *others], "Accuracy matrix", labels)
    matrices = compute_group_means(panels, _get_accuracy_percentages)
    return plot_task_heatmaps(
        panels,
        matrices,
        ax,
        ("Tested on task", "After learning task", "Accuracy (%)"),
        has_task_columns=True,
        cell_format=".0f",
        limits=(min(90, *(matrix.min() for matrix in matrices)), 100),
    )[0]


def accuracy_curve(*runs: GroupLike, ax: AxesLike = None, labels: Labels = None) -> Figure:
    """The mean accuracy over the tasks learned so far.

    A band is the sample standard deviation over the runs of a group.
    """
    series = load_series(runs, labels)
    curves = [[*map(_compute_mean_accuracies, entry.runs)] for entry in series]
    is_single_run = len(series) == 1 and not series[0].is_aggregate and labels is None
    figure, (axes,) = create_panels(["Mean accuracy after each task"], ax)
    for entry, values in zip(series, curves, strict=True):
        draw_mean_curve(axes, values, "Mean over tasks" if is_single_run else entry.label)
    if is_single_run:
        latest = _get_accuracy_percentages(series[0].runs[0]).diagonal()
        axes.plot(range(1, len(latest) + 1), latest, ".", color=GRAY, label="Latest task", zorder=1)
    set_integer_ticks(axes.xaxis, max(entry.task_count for entry in series))
    set_axis_labels(axes, "Tasks learned", "Accuracy (%)")
    add_legend(axes)
    return figure


def metric_by_setting(
    *runs: GroupLike, metric: str = "final_accuracy", ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Each setting's mean and sample standard deviation, above a dot for each of its runs."""
    groups = load_groups(*runs)
    _, heading, scale = METRICS[select_metrics([], [metric])[0]]
    names = get_group_labels(groups, labels)
    figure, (axes,) = create_panels([f"{heading.partition(' (')[0]} by setting"], ax)
    line_count = len(names) * max(name.count("\n") + 1 for name in names)
    reserve_height(axes, 1.7 * get_font_size("medium") * (line_count - 8))
    for row, (group, color) in enumerate(zip(groups, get_colors(len(groups)), strict=True)):
        values = [run[metric] for run in group.metrics]
        mean, std = compute_mean_and_std(values)
        if mean is not None:
            offsets = np.full(len(values), row + 0.2)
            axes.plot(scale * np.array(values), offsets, ".", color=color, alpha=0.6)
            error = None if std is None else scale * std
            axes.errorbar(scale * mean, row, xerr=error, fmt="o", color=color, capsize=3)
    if not axes.lines:
        draw_placeholder(axes, "Not measured")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    set_axis_labels(axes, heading, "Setting")
    return figure


def _get_accuracy_percentages(run: Inspection) -> np.ndarray:
    return 100 * np.array(run.accuracy, float)


def _compute_mean_accuracies(run: Inspection) -> np.ndarray:
    matrix = np.ma.masked_invalid(_get_accuracy_percentages(run))
    means = matrix.mean(1).filled(np.nan)
    if run.settings.forgets:
        has_untested_tasks = matrix.count(1) <= np.arange(len(matrix))
        means[has_untested_tasks] = np.nan
    return means
