"""A read-only view of a learner or a saved run, for tables, plots and reports."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Union, cast

from sca_snn.errors import InputError
from sca_snn.records import TaskRecord
from sca_snn.settings import SCASettings
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.results import Results, build_results
from sca_snn.storage.run_directory import MANIFEST, RunDirectory

if TYPE_CHECKING:
    import numpy as np

    from sca_snn.methods.learner import Learner
    from sca_snn.methods.sca.learner import SCA

SWEEP_INDEX = "sweep.json"


class Inspection:
    """A saved run's weights are read, and torch imported, only on first use."""

    def __init__(self, source: Learner | PathLike) -> None:
        if not isinstance(source, str | os.PathLike) and not hasattr(source, "output_layout"):
            raise InputError(f"expected a learner or a run directory, got {type(source).__name__}")
        self.results: Results | None = None
        """None if no accuracy was measured, as for a learner that is not part of a run."""
        self.stream_task_count: int | None = None
        """The length of the run's stream, which it may not have finished."""
        if not isinstance(source, str | os.PathLike):
            self.name, self.tasks, self.learner = "learner", source.tasks, source
            self.settings = source.settings
        else:
            self._directory = RunDirectory(source)
            _reject_sweep(self._directory.path)
            manifest = self._manifest = self._directory.read_manifest()
            self.name = self._directory.path.resolve().name.encode(errors="replace").decode()
            self.tasks = [task.record for task in manifest.tasks]
            self.settings = manifest.settings
            if manifest.stream:
                self.stream_task_count = len(manifest.stream.fingerprints)
            if any(score is not None for task in manifest.tasks for score in task.accuracy):
                self.results = build_results(manifest)
        if not self.tasks:
            raise InputError(f"{self.name}: no task has been learned yet")
        self.input_spec = self.tasks[0].input_spec

    @functools.cached_property
    def learner(self) -> Learner:
        from sca_snn.methods.registry import restore_learner

        return restore_learner(self._directory, self._manifest, "cpu")

    @functools.cached_property
    def coefficient_histories(self) -> list[dict[int, np.ndarray]]:
        """For each task, by old column index. Reading them is far faster than building `sca`."""
        import safetensors.numpy

        self._require_columns()
        if "learner" in vars(self):
            return [
                {index: entry.history.numpy() for index, entry in by_source.items()}
                for by_source in self.sca.coefficients
            ]
        contents, _ = self._directory.read_tensors(self._manifest)
        return [
            {
                index: tensors[f"reuse.{index + 1}"]
                for index, fraction in enumerate(record.pruned)
                if fraction is not None
            }
            for record, tensors in zip(
                self.tasks, map(safetensors.numpy.load, contents), strict=True
            )
        ]

    @property
    def has_columns(self) -> bool:
        """Whether the method is SCA or a subclass of it."""
        return self.tasks[0].growth is not None

    @property
    def grown_tasks(self) -> list[TaskRecord]:
        self._require_columns()
        return self.tasks

    @property
    def sca(self) -> SCA:
        self._require_columns()
        return cast("SCA", self.learner)

    @property
    def sca_settings(self) -> SCASettings:
        self._require_columns()
        return cast(SCASettings, self.settings)

    def _require_columns(self) -> None:
        if not self.has_columns:
            raise InputError(f"{self.name} was learned by {self.settings.method}, not by sca")

    @property
    def accuracy(self) -> list[list[float | None]]:
        if self.results is None:
            raise InputError(
                f"{self.name} has no scores; pass the directory of a run made by train"
            )
        return self.results["accuracy"]


def _reject_sweep(path: Path) -> None:
    if os.path.exists(path / SWEEP_INDEX) and not os.path.exists(path / MANIFEST):
        example = min(path.glob("*/seed-*"), default=path / "SETTING/seed-0")
        raise InputError(f"{path} is a sweep; expected one of its runs, such as {example}")


RunLike = Union[Inspection, "Learner", PathLike]


def inspect_run(run: RunLike) -> Inspection:
    return run if isinstance(run, Inspection) else Inspection(run)
