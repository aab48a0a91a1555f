"""The contents of `results.json` and `config.toml`, which are derived from the manifest."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from sca_snn.storage.manifest import Manifest

Results = dict[str, Any]
Matrix = list[list[float | None]]


def build_config(manifest: Manifest) -> dict[str, Any]:
    stream = manifest.stream.settings.model_dump(mode="json") if manifest.stream else {}
    return stream | manifest.settings.model_dump(mode="json") | {"image_size": manifest.image_size}


def build_results(manifest: Manifest) -> Results:
    rows = [task.accuracy for task in manifest.tasks]
    forward_pairs = [task.foresight for task in manifest.tasks if task.foresight]
    return {
        "format": manifest.format,
        "config": build_config(manifest),
        "environment": manifest.environment,
        "accuracy": [row + [None] * (len(rows) - len(row)) for row in rows],
        **compute_metrics(rows, require_complete_rows=manifest.settings.forgets),
        "average_forgetting": compute_average_forgetting(rows, manifest.settings.forgets),
        "fwt": _compute_mean(before - untrained for untrained, before in forward_pairs),
        "tasks": [task.record.model_dump(exclude={"activity"}) for task in manifest.tasks],
    }


def compute_metrics(rows: Matrix, require_complete_rows: bool = False) -> dict[str, float | None]:
    """`rows[i][j]` is the accuracy on task j after learning task i, for j up to i.

    With `require_complete_rows`, an incomplete row has no mean, which the last task would inflate.
    """
    if require_complete_rows:
        rows = [[None] * len(row) if None in row else row for row in rows]
    last = rows[-1] if rows else []
    changes = [
        final - initial
        for task, final in enumerate(last[:-1])
        if final is not None and (initial := rows[task][task]) is not None
    ]
    return {
        "final_accuracy": _compute_mean(last),
        "average_incremental_accuracy": _compute_mean(map(_compute_mean, rows))
        if _compute_mean(last) is not None
        else None,
        "bwt": _compute_mean(changes),
    }


def compute_average_forgetting(rows: Matrix, require_complete_rows: bool = False) -> float | None:
    """The mean drop from each earlier task's best accuracy before the last task, to its final one.

    This is the forgetting measure of Chaudhry et al. (2018).
    """
    if not rows or (require_complete_rows and None in rows[-1]):
        return None
    drops = []
    for task, final in enumerate(rows[-1][:-1]):
        earlier = [score for row in rows[task:-1] if (score := row[task]) is not None]
        if earlier and final is not None:
            drops.append(max(earlier) - final)
    return _compute_mean(drops)


def _compute_mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None
