"""The plot of which old columns each task used, and why."""

import numpy as np
from matplotlib import rcParams
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sca_snn.analysis.column_usage import REASONS, column_table
from sca_snn.analysis.inspection import RunLike, inspect_run
from sca_snn.analysis.run_groups import Labels
from sca_snn.plots.canvas import GRAY, AxesLike, create_panels, get_axes_size, get_colors
from sca_snn.plots.heatmap import draw_matrix
from sca_snn.plots.text import (
    add_legend,
    draw_placeholder,
    resolve_task_labels,
    set_axis_labels,
    set_task_ticks,
)

UNUSED_OPACITY = 0.35
MAX_TASKS_AT_DEFAULT_SIZE = 25
# The opacities of gray for the two most frequent reasons, which need no attention.
GRAY_OPACITIES = {"farther": 0.4, "not-shortlisted": 0.15}
# Fixed, so that plots agree. An unused column has a tint of the reason that displaced it.
COLOR_INDICES = {
    "nearest": 0,
    "first-column": 1,
    "first-column-preferred": 1,
    "within-budget": 2,
    "over-budget": 3,
    "repeated": 4,
    "longest-chain": 9,
    "shorter-chain": 9,
    "parent-setting": 6,
    "not-parent-setting": 6,
    "not-recorded": 8,
}


def column_usage(run: RunLike, *, ax: AxesLike = None, labels: Labels = None) -> Figure:
    """Whether each task used each old column as a candidate or its parent, and why."""
    view = inspect_run(run)
    rows, task_count = column_table(view), len(view.tasks)
    task_labels = resolve_task_labels(task_count, labels)
    present = {(row["used"], row["reason"]) for row in rows}
    categories = [
        (used, key) for used in (True, False) for key in REASONS if (used, key) in present
    ]
    matrix = np.ma.masked_all((task_count, task_count))
    for row in rows:
        matrix[row["task"] - 1, row["column"] - 1] = categories.index((row["used"], row["reason"]))
    cycle = get_colors(max(COLOR_INDICES.values()) + 1)
    colors = [
        (*to_rgb(GRAY), GRAY_OPACITIES[key])
        if key in GRAY_OPACITIES
        else (*to_rgb(cycle[COLOR_INDICES[key]]), 1 if used else UNUSED_OPACITY)
        for used, key in categories
    ]

    scale = 1 if task_count <= MAX_TASKS_AT_DEFAULT_SIZE else 1.7
    figure, (axes,) = create_panels(["Use of old columns"], ax, scale=(scale, scale))
    colormap = ListedColormap(colors or [GRAY])
    draw_matrix(axes, matrix.filled(np.nan), cmap=colormap, vmin=-0.5, vmax=colormap.N - 0.5)
    for axis in (axes.xaxis, axes.yaxis):
        set_task_ticks(axis, task_count, task_labels)
    set_axis_labels(axes, "Old column", "New task")
    if not rows:
        draw_placeholder(axes, "Only one task has been learned")
        return figure
    nearest = [(task.nearest[0], n) for n, task in enumerate(view.tasks, start=1) if task.nearest]
    size, color = min(6, 0.55 * get_axes_size(axes).min() / task_count), rcParams["text.color"]
    axes.plot(*np.transpose(nearest), "o", color=color, markersize=size, markeredgewidth=0)
    handles = [
        Patch(facecolor=face, label=f"{'Used' if used else 'Unused'}: {REASONS[key].summary}")
        for (used, key), face in zip(categories, colors, strict=True)
    ]
    marker = Line2D([], [], marker="o", linestyle="", color=color, label="Nearest task")
    add_legend(axes, [*handles, marker])
    return figure
