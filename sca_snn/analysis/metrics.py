"""The metrics by which runs are compared, and their mean and deviation over a group of runs."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from sca_snn.analysis.energy import energy, weight_count
from sca_snn.analysis.inspection import Inspection
from sca_snn.errors import InputError
from sca_snn.formatting import Rows


class Metric(NamedTuple):
    short_heading: str
    """For a terminal."""
    heading: str
    scale: float
    """The factor from the saved unit to the displayed one."""


PERCENT = 100
METRICS = {
    "final_accuracy": Metric("final %", "Final accuracy (%)", PERCENT),
    "average_incremental_accuracy": Metric("average %", "Average accuracy (%)", PERCENT),
    "average_forgetting": Metric("forgetting", "Forgetting (%)", PERCENT),
    "bwt": Metric("BWT", "BWT (%)", PERCENT),
    "fwt": Metric("FWT", "FWT (%)", PERCENT),
    "parameters": Metric("million weights", "Weights (M)", 1e-6),
    "stored_images": Metric("thousand images", "Stored images (k)", 1e-3),
    "train_seconds": Metric("minutes", "Training (min)", 1 / 60),
    "joules": Metric("µJ", "Energy (µJ)", 1e6),
}


def collect_metrics(run: Inspection) -> dict[str, Any]:
    results = run.results or {}
    return {
        "seed": run.settings.seed,
        "tasks": len(run.tasks),
        **{name: results.get(name) for name in METRICS},
        "parameters": weight_count(run),
        "stored_images": run.tasks[-1].stored_images,
        "train_seconds": sum(task.train_seconds for task in run.tasks),
        "joules": fmean(task.joules for task in energy(run)),
    }


def select_metrics(runs: Rows, names: Sequence[str] | None = None) -> list[str]:
    """Validate `names`. The default omits the metrics that apply to none of `runs`."""
    if names is None:
        omitted = {name for name in ("fwt", "stored_images") if not any(run[name] for run in runs)}
        return [name for name in METRICS if name not in omitted and any(name in r for r in runs)]
    names = [names] if isinstance(names, str) else names
    if not names or any(name not in METRICS for name in names):
        raise InputError(f"metrics={names!r} must list one or more of {', '.join(METRICS)}")
    return [*dict.fromkeys(names)]


def compute_mean_and_std(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """The sample standard deviation needs two values. Both are None if any value is missing."""
    measured = [value for value in values if value is not None]
    if not measured or len(measured) < len(values):
        return None, None
    return fmean(measured), stdev(measured) if len(measured) > 1 else None


def format_mean_and_std(values: Sequence[float | None], scale: float) -> str:
    mean, std = compute_mean_and_std(values)
    if mean is None:
        return "n/a"
    # A count or a cost that would round to 0 keeps two significant digits.
    is_small = scale != PERCENT and 0 < scale * mean < 0.005
    digits = 1 - math.floor(math.log10(scale * mean)) if is_small else 2
    return f"{scale * mean:z.{digits}f}" + ("" if std is None else f" ± {scale * std:.{digits}f}")
