"""Plots of the old neurons that each task reuses."""

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sca_snn.analysis.inspection import RunLike, inspect_run
from sca_snn.analysis.reuse import neuron_overlap
from sca_snn.analysis.run_groups import GroupLike, Labels
from sca_snn.plots.canvas import GRAY, AxesLike, create_panels, get_axes_size, get_colors
from sca_snn.plots.heatmap import compute_group_means, plot_task_heatmaps
from sca_snn.plots.series import HAS_COLUMNS, load_panels
from sca_snn.plots.text import add_legend, resolve_task_labels, set_axis_labels, set_task_ticks

MAX_NODE_DIAMETER = 20
MAX_ARC_WIDTH = 5


def overlap(
    run: GroupLike, *others: GroupLike, ax: AxesLike = None, labels: Labels = None
) -> Figure:
    """Overlap of the neurons in two tasks' subnetworks, as intersection over union."""
    panels = load_panels([run, *others], "Subnetwork overlap", labels, HAS_COLUMNS)
    return plot_task_heatmaps(
        panels,
        [100 * matrix for matrix in compute_group_means(panels, neuron_overlap)],
        ax,
        ("Task", "Task", "Intersection over union (%)"),
        has_task_columns=True,
        cell_format=".0f",
        limits=(0, 100),
    )[0]


def reading_map(run: RunLike, *, ax: AxesLike = None, labels: Labels = None) -> Figure:
    """The older columns that each one reuses. An arc's width shows the number of neurons."""
    tasks = inspect_run(run).grown_tasks
    task_labels = resolve_task_labels(len(tasks), labels)
    figure, (axes,) = create_panels(["Origin of each column's reused neurons"], ax, scale=(2, 1))
    later_color, first_color = get_colors(2)
    max_reused = max(max(task.reused_neurons, default=0) for task in tasks)
    max_width = MAX_ARC_WIDTH * min(1, (15 / len(tasks)) ** 0.5)
    angles = np.linspace(0, np.pi, 60)
    for target, task in enumerate(tasks, start=1):
        for source, neurons in enumerate(task.reused_neurons, start=1):
            if neurons:
                # Most arcs end at the first column. They go below the axis to hide no others.
                radius, side = (target - source) / 2, -0.6 if source == 1 else 1
                axes.plot(
                    source + radius * (1 + np.cos(angles)),
                    side * radius**0.5 * np.sin(angles),
                    "-",
                    color=first_color if source == 1 else later_color,
                    linewidth=0.3 + max_width * neurons / max_reused,
                    alpha=0.65,
                )
    sizes, node_color = np.array([sum(t.new_neurons) for t in tasks]), rcParams["text.color"]
    diameter = min(MAX_NODE_DIAMETER, 0.7 * get_axes_size(axes)[0] / (len(tasks) + 1))
    areas = diameter**2 * sizes / sizes.max()
    axes.scatter(range(1, len(tasks) + 1), np.zeros(len(tasks)), areas, node_color, zorder=3)
    node_label = f"New neurons (most: {sizes.max():,})"
    handles = [Line2D([], [], marker="o", linestyle="", color=node_color, label=node_label)]
    if max_reused:
        handles += [
            Line2D([], [], color=first_color, linewidth=3, label="From the first column"),
            Line2D([], [], color=later_color, linewidth=3, label="From a later column"),
            Line2D([], [], color=GRAY, linewidth=0.3 + max_width, label=f"{max_reused:,} neurons"),
        ]
    set_task_ticks(axes.xaxis, len(tasks), task_labels)
    set_axis_labels(axes, "Column (task)", "")
    axes.set(yticks=[], xlim=(0, len(tasks) + 1), ymargin=0.1)
    axes.spines["left"].set_visible(False)
    add_legend(axes, handles)
    return figure
