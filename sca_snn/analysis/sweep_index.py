"""`sweep.json`, which lists the planned, finished and failed runs of a sweep directory.

Only the sweep knows whether a directory holds the run that it requested, so a run counts as
finished only if this file says so.
"""

import os
from pathlib import Path, PurePath

from pydantic import BaseModel, ConfigDict, ValidationError

from sca_snn.analysis.inspection import SWEEP_INDEX, Inspection
from sca_snn.analysis.metrics import collect_metrics
from sca_snn.errors import InputError
from sca_snn.formatting import Rows
from sca_snn.storage.run_directory import MANIFEST, compute_sha256, write_output


class FinishedRun(BaseModel):
    """The fields that a version does not save have defaults, and are computed from the run."""

    model_config = ConfigDict(allow_inf_nan=False)

    setting: str
    seed: int
    folder: str
    tasks: int = 0
    final_accuracy: float | None
    average_incremental_accuracy: float | None
    average_forgetting: float | None = None
    bwt: float | None
    fwt: float | None = None
    parameters: int
    stored_images: int | None = None
    train_seconds: float
    joules: float


class SweepIndex(BaseModel):
    runs: list[FinishedRun] = []
    failures: dict[str, str] = {}
    """The error message of each failed run, by output directory."""
    plan: dict[str, str] = {}
    """The setting of every planned run, by its directory relative to the sweep's."""
    checksums: dict[str, str] = {}
    """Of the manifest from which each finished run's metrics were computed."""

    def add_run(self, setting: str, run: Inspection, directory: Path) -> None:
        self.runs.append(
            FinishedRun(setting=setting, folder=str(directory), **collect_metrics(run))
        )
        self.checksums[get_run_key(directory)] = _compute_checksum(directory)

    def write(self, root: Path) -> None:
        order = {key: index for index, key in enumerate(self.plan)}
        self.runs.sort(key=lambda run: order[get_run_key(run.folder)])
        write_output(root / SWEEP_INDEX, self.model_dump_json(indent=1).encode())


def get_run_key(directory: str | Path) -> str:
    """Return `SETTING/seed-N`, which stays valid if the sweep's directory is moved."""
    return "/".join(PurePath(directory).parts[-2:])


def read_sweep(root: Path, subdirectory: str = "") -> dict[str, tuple[Rows, dict[str, str]]]:
    """For each setting: the metrics of its finished runs, and why each other run is excluded."""
    try:
        index = SweepIndex.model_validate_json((root / SWEEP_INDEX).read_bytes())
    except (OSError, ValidationError) as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise InputError(
            f"cannot read {root / SWEEP_INDEX}: {reason}. Repeat the sweep to rebuild it"
        ) from None
    finished = {get_run_key(run.folder): run for run in index.runs}
    failures = {get_run_key(directory): message for directory, message in index.failures.items()}
    groups: dict[str, tuple[Rows, dict[str, str]]] = {}
    for key, setting in (index.plan or _infer_plan(finished, failures)).items():
        if subdirectory not in ("", os.path.dirname(key)):
            continue
        rows, excluded = groups.setdefault(setting, ([], {}))
        if key not in finished:
            excluded[key] = f"failed: {failures[key]}" if key in failures else "unfinished"
            continue
        try:
            rows.append(_refresh_run(finished[key], root / key, index.checksums.get(key)))
        except (InputError, OSError) as error:
            excluded[key] = f"unusable: {error}"
    return groups


def _infer_plan(finished: dict[str, FinishedRun], failures: dict[str, str]) -> dict[str, str]:
    """An index without `plan` was written when the sweep ended, so it lists every run."""
    settings = {os.path.dirname(key): run.setting for key, run in finished.items()}
    directories = {key: os.path.dirname(key) for key in [*finished, *failures]}
    return {key: settings.get(name, name) for key, name in directories.items()}


def _refresh_run(run: FinishedRun, directory: Path, checksum: str | None) -> dict[str, object]:
    """The saved metrics are used while the manifest is unchanged, because parsing it is slow."""
    row = run.model_dump() | {"folder": str(directory)}
    if checksum == _compute_checksum(directory):
        return row
    metrics = collect_metrics(Inspection(directory))
    if metrics["train_seconds"] != run.train_seconds:
        raise InputError("the run was changed after the sweep recorded it")
    return row | metrics


def _compute_checksum(directory: Path) -> str:
    return compute_sha256((directory / MANIFEST).read_bytes())
