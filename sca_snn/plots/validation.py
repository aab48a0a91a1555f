"""Validation accuracy by epoch."""

from statistics import mode

import numpy as np
from matplotlib.figure import Figure

from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.run_groups import GroupLike, Labels
from sca_snn.errors import InputError
from sca_snn.plots.canvas import AxesLike, create_panels
from sca_snn.plots.series import Series, draw_mean_curve, load_series
from sca_snn.plots.text import add_legend, set_axis_labels, set_integer_ticks

TASK_WIDTH = 0.8
MAX_SEPARATE_TASKS = 20


def validation_curve(
    *runs: GroupLike, task: int | None = None, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Validation accuracy on the task in training, after each of its epochs.

    The runs need `validation` above 0. `task` selects one task. Otherwise the tasks are side by
    side, except in a comparison of more than 20, which averages those with the most common epoch
    count. A band is the sample standard deviation over the runs of a group.
    """
    series = load_series(runs, labels, has_validation_scores)
    if not all(map(has_validation_scores, series[0].runs)):
        raise InputError("no validation accuracy was saved; train with validation (--validation)")
    task_counts = [entry.task_count for entry in series]
    if task is not None and task not in range(1, min(task_counts) + 1):
        raise InputError(f"task is {task!r}, but should be from 1 to {min(task_counts)}")
    task = 1 if max(task_counts) == 1 else task
    is_comparison = len(series) > 1 or series[0].is_aggregate
    is_averaged = task is None and is_comparison and max(task_counts) > MAX_SEPARATE_TASKS
    is_by_epoch = is_averaged or task is not None
    suffix = ", mean over tasks" if is_averaged else f", task {task}" if task else " by epoch"
    title = f"Validation accuracy{suffix}"
    figure, (axes,) = create_panels([title], ax, scale=(1 if is_by_epoch else 2, 1))
    tick_counts = []
    for entry in series:
        if is_by_epoch:
            curves = _get_percentages(entry, int(task)) if task else _average_tasks(entry)
            draw_mean_curve(axes, [*curves], entry.label)
            tick_counts.append(curves.shape[1])
        else:
            x_values, curves = _concatenate_tasks(entry)
            draw_mean_curve(axes, [*curves], entry.label, x_values)
            # A task of one epoch has no line, so every point needs a marker.
            axes.lines[-1].set(markevery=None, markersize=0.7 * axes.lines[-1].get_markersize())
    set_integer_ticks(axes.xaxis, max(tick_counts or task_counts))
    x_label = "Epoch" if is_by_epoch else "Task, from its first epoch to its last"
    set_axis_labels(axes, x_label, "Accuracy (%)")
    if is_comparison or labels is not None:
        add_legend(axes)
    return figure


def has_validation_scores(run: Inspection) -> bool:
    return any(e.validation_accuracy is not None for task in run.tasks for e in task.history)


def _get_percentages(series: Series, task: int) -> np.ndarray:
    """Return shape (runs, epochs). An epoch that a run did not train or score is NaN."""
    histories = [run.tasks[task - 1].history for run in series.runs]
    values = np.full((len(histories), max(1, *map(len, histories))), np.nan)
    for row, history in zip(values, histories, strict=True):
        row[: len(history)] = np.array([epoch.validation_accuracy for epoch in history], float)
    return 100 * values


def _average_tasks(series: Series) -> np.ndarray:
    by_task = [_get_percentages(series, task) for task in range(1, series.task_count + 1)]
    shape = mode(values.shape for values in by_task)
    selected = np.ma.masked_invalid([values for values in by_task if values.shape == shape])
    return selected.mean(0).filled(np.nan)


def _concatenate_tasks(series: Series) -> tuple[np.ndarray, np.ndarray]:
    """Center each task's epochs on its number, with NaN between tasks to break the line."""
    positions, curves = [], []
    for task in range(1, series.task_count + 1):
        values = _get_percentages(series, task)
        offsets = (np.arange(values.shape[1] + 1) + 0.5) / values.shape[1] - 0.5
        positions.append(task + TASK_WIDTH * offsets)
        curves.append(np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan))
    return np.concatenate(positions), np.concatenate(curves, 1)
