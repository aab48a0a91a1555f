"""Heatmaps, alone or with a panel for each group of runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from sca_snn.analysis.inspection import Inspection
from sca_snn.plots.canvas import AxesLike, create_panels, get_axes_size, get_font_size
from sca_snn.plots.series import Panels, stack_runs
from sca_snn.plots.text import CHARACTER_WIDTH, escape_text, set_axis_labels, set_task_ticks

MAX_ANNOTATED_CELLS = 400
LUMINANCE_WEIGHTS = 0.299, 0.587, 0.114


def draw_heatmaps(
    panels: Sequence[Axes],
    matrices: Sequence[Any],
    colorbar_label: str,
    *,
    first_column: int = 1,
    cell_format: str = "",
    limits: tuple[float | None, float | None] = (None, None),
) -> None:
    """Draw matrices on one color scale. Rows count from 1, and masked cells are blank.

    With `cell_format`, the values are printed if they fit.
    """
    norm = Normalize(*limits)
    norm.autoscale_None(np.ma.concatenate([matrix.ravel() for matrix in matrices]))
    images = [
        draw_matrix(panel, matrix, first_column, norm=norm)
        for panel, matrix in zip(panels, matrices, strict=True)
    ]
    row_count = len({panel.bbox.y0 for panel in panels})
    parent = panels[0] if len(panels) == 1 else panels
    colorbar = panels[0].figure.colorbar(images[0], ax=parent, aspect=20 * row_count, pad=0.03)
    colorbar.set_label(escape_text(colorbar_label))
    for image, matrix in zip(images, matrices, strict=True) if cell_format else ():
        _annotate_cells(image, matrix, first_column, cell_format)


def draw_matrix(axes: Axes, matrix: Any, first_column: int = 1, **colors: Any) -> AxesImage:
    row_count, column_count = matrix.shape
    extent = first_column - 0.5, first_column + column_count - 0.5, row_count + 0.5, 0.5
    axes.grid(False)
    return axes.imshow(
        matrix, aspect="auto", origin="upper", extent=extent, interpolation="none", **colors
    )


def _annotate_cells(image: AxesImage, matrix: Any, first_column: int, cell_format: str) -> None:
    if not 0 < matrix.size <= MAX_ANNOTATED_CELLS:
        return
    cells = np.argwhere(~np.ma.getmaskarray(matrix))
    texts = [format(matrix[row, column], cell_format) for row, column in cells]
    width, height = get_axes_size(image.axes) / matrix.shape[::-1]
    text_width = CHARACTER_WIDTH * max(map(len, texts), default=0) + 0.4
    font_size = min(get_font_size("small"), width / text_width, height / 1.3)
    if font_size < get_font_size("x-small"):
        return
    for (row, column), text in zip(cells, texts, strict=True):
        background = image.cmap(image.norm(matrix[row, column]))
        color = "black" if np.dot(background[:3], LUMINANCE_WEIGHTS) > 0.5 else "white"
        style: dict[str, Any] = {"ha": "center", "va": "center", "size": font_size, "color": color}
        image.axes.text(column + first_column, row + 1, text, in_layout=False, **style)


def compute_group_means(
    panels: Panels, compute_matrix: Callable[[Inspection], Any]
) -> list[np.ma.MaskedArray]:
    """A cell is the mean over the runs that measured it."""
    return [stack_runs([*map(compute_matrix, series.runs)]).mean(0) for series in panels.series]


def plot_task_heatmaps(
    panels: Panels,
    matrices: Sequence[Any],
    ax: AxesLike,
    axis_labels: tuple[str, str, str],
    *,
    has_task_columns: bool = False,
    **options: Any,
) -> tuple[Figure, list[Axes]]:
    """Draw a row for each task. `axis_labels` are those of the x axis, y axis and color bar."""
    figure, axes = create_panels(panels.titles, ax)
    draw_heatmaps(axes, matrices, axis_labels[2], **options)
    for panel, matrix in zip(axes, matrices, strict=True):
        set_axis_labels(panel, *axis_labels[:2])
        set_task_ticks(panel.yaxis, len(matrix), panels.task_labels)
        if has_task_columns:
            set_task_ticks(panel.xaxis, len(matrix), panels.task_labels)
    return figure, axes
