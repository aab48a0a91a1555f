"""Labels, ticks, legends and captions, fitted to the size of the axes and of the font."""

import math
import re
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from sca_snn.analysis.run_groups import Labels, match_labels
from sca_snn.escaping import escape_latex
from sca_snn.plots.canvas import (
    POINTS_PER_INCH,
    NotebookFigure,
    get_axes_size,
    get_font_size,
    reserve_height,
)
from sca_snn.progress import escape_control_characters

MAX_TICK_COUNT = 12
MAX_LINE_LENGTH = 36
MAX_LINE_COUNT = 4
CHARACTER_WIDTH = 0.58
"""Of a typical character, as a fraction of the font size."""
AUTOMATIC_LABEL = re.compile(r"(_child\d+|_nolegend_)?")


def escape_text(text: str) -> str:
    """Return `text` so that neither mathtext nor TeX interprets it."""
    if rcParams["text.usetex"]:
        return escape_latex(text)
    is_parsed = rcParams["text.parse_math"] and (text.count("$") > 1 or r"\$" in text)
    return text.replace("$", r"\$") if is_parsed else text


def format_name(name: str, max_line_count: int = MAX_LINE_COUNT) -> str:
    """Return a name from a run or a data set as literal text, wrapped and truncated."""
    lines = textwrap.wrap(escape_control_characters(name), MAX_LINE_LENGTH) or [""]
    suffix = "…" if len(lines) > max_line_count else ""
    return "\n".join(map(escape_text, lines[:max_line_count])) + suffix


def resolve_labels(
    names: Sequence[str], labels: Labels, max_line_count: int = MAX_LINE_COUNT
) -> list[str]:
    """Return the text for each of `names`. The caller's `labels` may contain mathtext."""
    pairs = zip(names, match_labels(names, labels), strict=True)
    return [format_name(name, max_line_count) if text is None else text for name, text in pairs]


def resolve_task_labels(task_count: int, labels: Labels) -> list[str] | None:
    numbers = [str(number) for number in range(1, task_count + 1)]
    return None if labels is None else resolve_labels(numbers, labels)


def set_axis_labels(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlabel=escape_text(x_label), ylabel=escape_text(y_label))


def _get_tick_capacity(axis: Axis) -> tuple[float, float]:
    """Return the length of `axis` in multiples of its tick labels' font size, and that size."""
    is_horizontal = axis is axis.axes.xaxis
    font_size = get_font_size(rcParams["xtick.labelsize" if is_horizontal else "ytick.labelsize"])
    return get_axes_size(axis.axes)[0 if is_horizontal else 1] / font_size, font_size


def set_integer_ticks(axis: Axis, last: int, first: int = 1) -> None:
    """Put ticks from `first` to `last`, at round numbers if not all fit."""
    bin_count = int(np.clip(_get_tick_capacity(axis)[0] / 2, 2, MAX_TICK_COUNT))
    ticks = MaxNLocator(bin_count, integer=True, steps=[1, 2, 5, 10]).tick_values(0, last)
    step = ticks[1] - ticks[0]
    inner = [int(tick) for tick in ticks if first + 0.6 * step < tick <= last]
    axis.set_ticks([first, *inner])


def set_name_ticks(axis: Axis, names: Sequence[str], positions: Sequence[float] = ()) -> None:
    """Label the positions from 1. The font shrinks by up to 40%, and then names are skipped."""
    capacity, font_size = _get_tick_capacity(axis)
    spacing = capacity / len(names)
    shrink = float(np.clip(spacing / 1.3, 0.6, 1))
    step = math.ceil(1.1 * shrink / spacing)
    overlaps = max(map(len, names)) * CHARACTER_WIDTH + 0.8 > 0.85 * spacing
    rotation = 90 if overlaps and axis is axis.axes.xaxis else 0
    ticks = [*positions] or range(1, len(names) + 1)
    axis.set_ticks(ticks[::step], names[::step], size=shrink * font_size, rotation=rotation)


def set_task_ticks(axis: Axis, task_count: int, names: Sequence[str] | None) -> None:
    if names is None:
        set_integer_ticks(axis, task_count)
    else:
        set_name_ticks(axis, names)


def add_legend(axes: Axes, handles: Sequence[Artist] = ()) -> None:
    """Add a legend below the x axis, which must be complete, unless `legend.loc` is set.

    `handles` default to the labeled lines, including those whose label starts with an underscore.
    """
    handles = handles or [
        line for line in axes.lines if not AUTOMATIC_LABEL.fullmatch(str(line.get_label()))
    ]
    labels = [str(handle.get_label()) for handle in handles]
    if rcParams["legend.loc"] != "best":
        axes.legend(handles, labels)
        return
    font_size = get_font_size(rcParams["legend.fontsize"])
    lines = [line for label in labels for line in label.split("\n")]
    entry_width = font_size * (CHARACTER_WIDTH * max(map(len, lines)) + 4)
    column_count = int(np.clip(1.2 * get_axes_size(axes)[0] // entry_width, 1, len(labels)))
    column_count = math.ceil(len(labels) / math.ceil(len(labels) / column_count))
    reserve_height(axes, 1.5 * font_size * math.ceil(len(lines) / column_count))
    axis_box = axes.xaxis.get_tightbbox()
    depth = (axes.bbox.y0 - axis_box.y0) / axes.figure.dpi if axis_box else 0
    axes.legend(
        handles,
        labels,
        loc="upper center",
        ncols=column_count,
        columnspacing=1.2,
        bbox_to_anchor=(0.5, 0),
        bbox_transform=axes.transAxes + ScaledTranslation(0, -depth, axes.figure.dpi_scale_trans),
    )


def add_caption(figure: Figure, caption: str) -> None:
    """Write `caption` below a figure of this package. A caller's own figure gets none."""
    if isinstance(figure, NotebookFigure) and caption:
        font_size = get_font_size("small")
        width = figure.get_figwidth() * POINTS_PER_INCH / (CHARACTER_WIDTH * font_size)
        lines = textwrap.wrap(caption, max(int(width), 1), break_on_hyphens=False)
        reserve_height(figure.axes[0], 1.3 * font_size * len(lines))
        text = "\n".join(map(escape_text, lines))
        figure.supxlabel(text, x=0.01, ha="left", size=font_size, weight="normal", alpha=0.75)


def draw_placeholder(axes: Axes, message: str = "No task has candidate neurons") -> None:
    axes.text(0.5, 0.5, message, ha="center", va="center", alpha=0.6, transform=axes.transAxes)
