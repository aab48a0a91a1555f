"""The confusion matrix of an evaluated run, or of a study."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sca_snn.analysis.run_groups import Labels
from sca_snn.errors import InputError
from sca_snn.plots.canvas import AxesLike, create_panels
from sca_snn.plots.heatmap import draw_heatmaps
from sca_snn.plots.text import resolve_labels, set_axis_labels, set_name_ticks
from sca_snn.storage.atomic_write import PathLike

if TYPE_CHECKING:
    from sca_snn.analysis.swil_experiment import Study
    from sca_snn.data.stream import SourceLike
    from sca_snn.runs.evaluate import Evaluation

CONDITION_LABELS = {"fol": "FoL", "fil": "FIL", "pil": "PIL", "eqwil": "EqWIL", "swil": "SWIL"}
# A new figure grows with the class count between these, so that every name stays legible.
CLASS_COUNT_RANGE = 30, 100


def confusion_matrix(
    source: Evaluation | PathLike | Study,
    condition: str = "swil",
    *,
    data: SourceLike | None = None,
    task: int | None = None,
    ax: AxesLike = None,
    labels: Labels = None,
) -> Figure:
    """The confusion matrix, normalized by true class. A class without images is blank.

    `source` is the result of `evaluate`, a run directory to evaluate on `data` and
    `task`, or a `Study`, of which `condition` is shown. `labels` name the classes.
    """
    counts, class_names, title = _get_counts(source, condition, data, task)
    names = resolve_labels(class_names, labels, max_line_count=1)
    scale = (np.clip(len(names), *CLASS_COUNT_RANGE) / CLASS_COUNT_RANGE[0]) ** 0.8
    figure, (axes,) = create_panels([title], ax, scale=(scale, scale))
    percentages = 100 * np.ma.divide(counts, counts.sum(1, keepdims=True))
    draw_class_heatmap(axes, percentages, names, "Fraction of the true class (%)", ".0f", (0, 100))
    set_axis_labels(axes, "Predicted class", "True class")
    return figure


def _get_counts(
    source: Any, condition: str, data: SourceLike | None, task: int | None
) -> tuple[np.ndarray, Sequence[str], str]:
    if isinstance(source, str | os.PathLike):
        from sca_snn.runs.evaluate import evaluate  # It imports torch.

        if data is None:
            raise InputError("the confusion matrix of a run directory requires data=SOURCE")
        source = evaluate(source, data, task=task, progress=False)
    elif data is not None or task is not None:
        raise InputError("data and task apply only to a run directory")
    if isinstance(source, Mapping) and {"confusion", "classes"} <= source.keys():
        return np.array(source["confusion"]), source["classes"], "Confusion matrix"
    if not hasattr(source, "confusion"):
        raise InputError(
            "expected the result of evaluate, a run directory or a Study, "
            f"got {type(source).__name__}"
        )
    counts = source.confusion[validate_condition(source, condition)]
    return counts, source.classes, f"Confusion after {CONDITION_LABELS[condition]}"


def validate_condition(study: Study, condition: str) -> str:
    if condition not in study.confusion:
        expected = ", ".join(study.confusion)
        raise InputError(f"condition={condition!r} is not in the study; expected one of {expected}")
    return condition


def draw_class_heatmap(
    axes: Axes,
    values: np.ndarray,
    names: Sequence[str],
    colorbar_label: str,
    cell_format: str,
    limits: tuple[float | None, float | None] = (None, None),
) -> None:
    draw_heatmaps([axes], [values], colorbar_label, cell_format=cell_format, limits=limits)
    for axis in (axes.xaxis, axes.yaxis):
        set_name_ticks(axis, names)
