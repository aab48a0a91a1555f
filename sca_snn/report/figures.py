"""Rendering plots for the report, in a style of its own."""

import base64
import functools
import inspect
import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

PlotFunction = Callable[..., Figure]

# The colorblind-safe palette of Okabe and Ito, and three of Paul Tol's muted colors.
COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"),
    *("#999933", "#882255", "#332288"),
)
FIGURE_WIDTH = 5.8
PIXELS_PER_INCH = 100
STYLE = {
    "figure.figsize": (FIGURE_WIDTH, 4.3),
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "savefig.dpi": 160,
}


def render_figures(functions: Sequence[PlotFunction], *sources: Any) -> list[dict[str, Any]]:
    """Render each plot as a PNG. Its caption is its docstring's first line, and its own caption."""
    with matplotlib.style.context(["default", STYLE]):
        return [_render_figure(function, function(*sources)) for function in functions]


def _render_figure(function: PlotFunction, figure: Figure) -> dict[str, Any]:
    documented = function.func if isinstance(function, functools.partial) else function
    summary = (inspect.getdoc(documented) or "").partition("\n")[0]
    caption = f"{summary} {figure.get_supxlabel()}"
    figure.supxlabel("")
    figure.savefig(image := io.BytesIO(), format="png")
    return {
        "png": base64.b64encode(image.getvalue()).decode(),
        "title": summary,
        "caption": caption,
        "width": round(PIXELS_PER_INCH * figure.get_figwidth()),
        "wide": figure.get_figwidth() > FIGURE_WIDTH,
    }
