"""Groups of runs as the series or the panels of a plot."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes

from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.run_groups import GroupLike, Labels, RunGroup, load_groups
from sca_snn.errors import InputError
from sca_snn.plots.canvas import MAX_PANEL_COUNT
from sca_snn.plots.text import resolve_labels, resolve_task_labels

MARKERS = "os^DvPX"
MAX_MARKER_COUNT = 20
BAND_OPACITY = 0.2

RunFilter = Callable[[Inspection], object]
HAS_COLUMNS: RunFilter = attrgetter("has_columns")


class Series(NamedTuple):
    label: str
    runs: list[Inspection]
    is_aggregate: bool

    @property
    def task_count(self) -> int:
        return len(self.runs[0].tasks)


class Panels(NamedTuple):
    """What a plot shows that has a panel for each group."""

    series: list[Series]
    titles: list[str]
    task_labels: list[str] | None


def load_series(
    sources: Sequence[GroupLike], labels: Labels, applies: RunFilter = bool
) -> list[Series]:
    """Return the groups that have finished runs. Those to which the plot `applies` are preferred.

    If it applies to none, all are returned, so that the plot's own error names the cause.
    """
    return _select_series(load_groups(*sources), labels, applies)


def get_group_labels(groups: Sequence[RunGroup], labels: Labels) -> list[str]:
    """The label of a group with excluded runs says so."""
    texts = resolve_labels([group.name for group in groups], labels)
    return [
        f"{text} ({group.format_run_count()} runs)" if group.excluded else text
        for group, text in zip(groups, texts, strict=True)
    ]


def _select_series(groups: Sequence[RunGroup], labels: Labels, applies: RunFilter) -> list[Series]:
    series = [
        Series(label, group.runs, group.is_aggregate)
        for group, label in zip(groups, get_group_labels(groups, labels), strict=True)
        if group.sources
    ]
    return [entry for entry in series if all(map(applies, entry.runs))] or series


def load_panels(
    sources: Sequence[GroupLike], title: str, labels: Labels, applies: RunFilter = bool
) -> Panels:
    """`labels` name the tasks of a single run, or else the groups."""
    groups = load_groups(*sources)
    if len(groups) == 1 and not groups[0].is_aggregate:
        series = _select_series(groups, None, applies)
        return Panels(series, [title], resolve_task_labels(series[0].task_count, labels))
    series = _select_series(groups, labels, applies)
    if len(series) > MAX_PANEL_COUNT:
        raise InputError(
            f"the plot would have {len(series)} panels, and the limit is {MAX_PANEL_COUNT}; "
            "pass the directories of some settings, such as SWEEP/SETTING"
        )
    return Panels(series, [entry.label for entry in series], None)


def stack_runs(values: Sequence[Any]) -> np.ma.MaskedArray:
    """Stack one array for each run. None and NaN are masked."""
    arrays = [np.array(array, float) for array in values]
    if len({array.shape for array in arrays}) > 1:
        shapes = sorted({array.shape for array in arrays})
        raise InputError(f"the runs of a group cannot be averaged: their shapes are {shapes}")
    return np.ma.masked_invalid(arrays)


def get_marker_style(index: int, point_count: int = 1) -> dict[str, Any]:
    """Series differ in marker as well as color, unless `rcParams` select the markers."""
    if "marker" in rcParams["axes.prop_cycle"].keys or rcParams["lines.marker"] != "None":
        return {}
    return {
        "marker": MARKERS[index % len(MARKERS)],
        "markersize": 0.7 * rcParams["lines.markersize"],
        "markevery": max(1, point_count // MAX_MARKER_COUNT),
    }


def draw_curve(axes: Axes, x_values: Any, means: Any, errors: Any, label: str) -> None:
    """Draw `means` in the next color of the axes, within a band of `errors` unless that is None."""
    style = get_marker_style(len(axes.lines), len(x_values))
    (line,) = axes.plot(x_values, means, label=label, **style)
    if errors is not None:
        band: dict[str, Any] = {"color": line.get_color(), "alpha": BAND_OPACITY, "linewidth": 0}
        axes.fill_between(x_values, means - errors, means + errors, **band)


def draw_mean_curve(axes: Axes, curves: Sequence[Any], label: str, x_values: Any = None) -> None:
    """Draw the mean of one curve for each run, and its sample standard deviation as a band."""
    values = stack_runs(curves).filled(np.nan)
    x_values = np.arange(1, values.shape[1] + 1) if x_values is None else x_values
    errors = values.std(0, ddof=1) if len(values) > 1 else None
    draw_curve(axes, x_values, values.mean(0), errors, label)
