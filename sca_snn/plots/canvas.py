"""Creating or adopting the figure and the axes of a plot. All styling comes from `rcParams`."""

import functools
import io
import math
from collections.abc import Sequence
from typing import Any, Union, cast

import matplotlib
import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from sca_snn.errors import InputError

AxesLike = Union[Axes, Sequence[Axes], np.ndarray, None]  # noqa: UP007
"""One Axes, which is subdivided if the plot has several panels, or one for each panel."""

GRAY = "#A0A0A0"
POINTS_PER_INCH = 72
MAX_PANEL_COUNT = 24
# The fraction of a figure's height that a legend or a caption may take before the figure grows.
MAX_RESERVED_FRACTION = 0.2


class NotebookFigure(Figure):
    """A figure that renders in a notebook without being registered with pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def create_panels(
    titles: Sequence[str],
    ax: AxesLike,
    *,
    max_columns: int = 3,
    scale: tuple[float, float] = (1, 1),
) -> tuple[Figure, list[Axes]]:
    """Return a figure and a panel for each title. `scale` multiplies the size of a new figure."""
    column_count = min(len(titles), max_columns if len(titles) != max_columns + 1 else 2)
    shape = math.ceil(len(titles) / column_count), column_count
    if ax is None:
        width, height = np.multiply(rcParams["figure.figsize"], scale)
        size = width * (0.5 + 0.5 * column_count), height * (0.25 + 0.75 * shape[0])
        figure: Figure = NotebookFigure(size, layout="constrained")
        grid = figure.add_gridspec(*shape)
        panels = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    else:
        panels = _adopt_axes(ax, len(titles), shape)
        figure = cast(Figure, panels[0].get_figure(root=True))
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title)
    # Only this figure is affected, unlike by a change of the global rcParams.
    vars(figure)["savefig"] = functools.partial(_save_with_truetype_fonts, figure)
    return figure, panels


def _adopt_axes(ax: AxesLike, count: int, shape: tuple[int, int]) -> list[Axes]:
    panels = [*np.ravel(np.array(ax, object))]
    if not all(isinstance(panel, Axes) for panel in panels):
        raise InputError(f"ax must be a matplotlib Axes or a list of them, got {ax!r:.80}")
    if len(panels) == 1 < count and (cell := panels[0].get_subplotspec()):
        grid = cell.subgridspec(*shape)
        panels[0].set_subplotspec(grid[0])
        panels += [panels[0].figure.add_subplot(grid[index]) for index in range(1, count)]
    if len(panels) != count:
        raise InputError(f"ax has {len(panels)} axes, and this plot has {count} panels")
    return panels


def _save_with_truetype_fonts(figure: Figure, fname: Any, **options: Any) -> None:
    """Publishers reject matplotlib's default Type 3 fonts.

    `PdfPages` embeds its fonts when it closes, with the `pdf.fonttype` of that moment.
    """
    overrides: Any = {} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}
    with matplotlib.rc_context(overrides):
        type(figure).savefig(figure, fname, **options)


def reserve_height(axes: Axes, points: float) -> None:
    """Enlarge a figure of this package, if decorations of this height would crowd its axes."""
    if isinstance(figure := axes.figure, NotebookFigure):
        height = figure.get_figheight()
        excess = points / POINTS_PER_INCH - MAX_RESERVED_FRACTION * height
        figure.set_figheight(height + max(0, excess))


def get_axes_size(axes: Axes) -> np.ndarray:
    """Return the approximate width and height in points, before the layout is final."""
    return np.array(axes.bbox.size) * POINTS_PER_INCH / axes.figure.dpi


def get_font_size(size: str | float) -> float:
    return FontProperties(size=size).get_size_in_points()


def get_colors(count: int) -> list[Any]:
    """Return the first colors of `axes.prop_cycle`."""
    colors = rcParams["axes.prop_cycle"].by_key().get("color", [rcParams["text.color"]])
    return [colors[index % len(colors)] for index in range(count)]
