"""The reuse coefficients of a task's candidate neurons, over the relevance updates."""

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sca_snn.analysis.inspection import Inspection, RunLike, inspect_run
from sca_snn.analysis.run_groups import Labels
from sca_snn.plots import captions
from sca_snn.plots.canvas import GRAY, AxesLike, create_panels, get_colors
from sca_snn.plots.text import (
    add_caption,
    add_legend,
    draw_placeholder,
    resolve_labels,
    set_axis_labels,
    set_integer_ticks,
)

MAX_PLOTTED_NEURONS = 150
MAX_BOLD_NEURONS = 32
OUTCOMES = "Reused", "Pruned"


def coefficients(
    run: RunLike, task: int | None = None, *, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Reuse coefficients of one task's candidate neurons, and each task's pruning over time.

    `task` defaults to the last task that had candidates. `labels` replace Reused and Pruned.
    """
    view, names = inspect_run(run), resolve_labels(OUTCOMES, labels)
    histories = {
        number: np.concatenate([r.history for r in by_source.values()], 1)
        for number, by_source in enumerate(view.sca.coefficients, start=1)
        if by_source
    }
    task = resolve_pruning_task(view, task)
    titles = [f"Reuse coefficients of task {task}", "Pruning by task"]
    figure, (left, right) = create_panels(titles, ax, scale=(1.2, 1))
    set_axis_labels(left, "Relevance update", "Coefficient R (sampled neurons)")
    set_axis_labels(right, "Relevance update", "Candidates reused (%)")
    right.set_ylim(0, 100)
    if task in histories:
        add_legend(left, draw_histories(left, histories[task], names))
    else:
        draw_placeholder(left, "This task had no candidate neurons")
    task_color = get_colors(1)[0]
    for number, history in histories.items():
        color, zorder = (task_color, 3) if number == task else (GRAY, 2)
        right.plot(100 * (history >= 0).mean(1), ".-", color=color, zorder=zorder, clip_on=False)
    if histories:
        set_integer_ticks(right.xaxis, max(map(len, histories.values())) - 1, first=0)
        entries = {f"Task {task}": task_color, "Other tasks": GRAY}
        add_legend(right, [Line2D([], [], color=c, label=name) for name, c in entries.items()])
    else:
        draw_placeholder(right)
    add_caption(figure, captions.describe_built_in(captions.COEFFICIENT, [view]))
    return figure


def resolve_pruning_task(run: Inspection, task: int | None) -> int:
    """Return `task`, validated, or else the last task that had candidate neurons."""
    numbers = [number for number, sources in enumerate(run.sca.coefficients, start=1) if sources]
    return run.sca.resolve_task_number(max(numbers, default=1) if task is None else task)


def draw_histories(
    axes: Axes, history: np.ndarray, names: list[str], opacity: float = 0.4
) -> list[Line2D]:
    """Draw a sample of the columns of `history`, colored by outcome. Returns legend handles."""
    history = history[:, :: max(1, history.shape[1] // MAX_PLOTTED_NEURONS)]
    is_reused, handles = history[-1] >= 0, []
    width = 0.4 * rcParams["lines.linewidth"]
    if history.shape[1] <= MAX_BOLD_NEURONS:
        width, opacity = 2 * width, 1.5 * opacity
    for mask, color, name in zip((is_reused, ~is_reused), get_colors(2), names, strict=True):
        handles.append(Line2D([], [], color=color, label=name))
        if mask.any():
            axes.plot(history[:, mask], "-", color=color, linewidth=width, alpha=opacity)
    axes.axhline(0, color=rcParams["text.color"], linewidth=rcParams["axes.linewidth"])
    set_integer_ticks(axes.xaxis, len(history) - 1, first=0)
    return handles
