"""Running a sweep, and recording each run's outcome in `sweep.json`."""

import contextlib
from collections import defaultdict
from typing import Any, NamedTuple

from sca_snn.analysis.inspection import Inspection
from sca_snn.analysis.metrics import METRICS, format_mean_and_std, select_metrics
from sca_snn.analysis.sweep_index import SweepIndex, get_run_key
from sca_snn.errors import InputError
from sca_snn.formatting import Rows
from sca_snn.progress import create_progress_bar, escape_control_characters
from sca_snn.runs.resume import is_finished
from sca_snn.storage.atomic_write import PathLike
from sca_snn.storage.run_directory import RunDirectory
from sca_snn.sweeps.launch import launch_runs
from sca_snn.sweeps.plan import PlannedRun, read_plan


class SweepResult(NamedTuple):
    """The outcome of `sweep`, as saved in `sweep.json`."""

    runs: Rows
    """The metrics of each finished run, with its `setting`, `seed` and `folder`."""
    failures: dict[str, str]
    """The error message of each failed run, by output directory."""

    def build_summary_rows(self) -> Rows:
        """For each configuration, the mean and standard deviation over its seeds, as text."""
        runs_by_label = defaultdict[str, Rows](list)
        for run in self.runs:
            runs_by_label[run["setting"]].append(run)
        metrics = {name: METRICS[name] for name in select_metrics(self.runs)}
        return [
            {"setting": escape_control_characters(label), "runs": len(runs)}
            | {
                metric.short_heading: format_mean_and_std([run[name] for run in runs], metric.scale)
                for name, metric in metrics.items()
            }
            for label, runs in runs_by_label.items()
        ]


def sweep(
    file: PathLike, *, out: PathLike | None = None, progress: bool = True, **options: Any
) -> SweepResult:
    """Train the unfinished runs of a sweep file. `options` override its settings."""
    settings, runs = read_plan(file, out, **options)
    root, pending = runs[0].output_directory.parents[1], []
    index = SweepIndex(plan={get_run_key(run.output_directory): run.label for run in runs})
    for run in runs:
        if is_finished(RunDirectory(run.output_directory), run.options, run.stop_after):
            _record_outcome(index, run, None)
        else:
            pending.append(run)
    index.write(root)
    if pending:
        try:
            (log_directory := root / ".logs").mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to {root}: {error.strerror}") from None
        progress_bar = create_progress_bar(
            "sweep", len(runs), " runs", progress, initial=len(runs) - len(pending)
        )
        launcher = launch_runs(pending, settings, log_directory)
        with progress_bar, contextlib.closing(launcher):
            for run, error_message in launcher:
                _record_outcome(index, run, error_message)
                index.write(root)
                progress_bar.update()
    return SweepResult([run.model_dump() for run in index.runs], index.failures)


def _record_outcome(index: SweepIndex, run: PlannedRun, error_message: str | None) -> None:
    if error_message is None:
        try:
            index.add_run(run.label, _inspect_finished_run(run), run.output_directory)
        except InputError as error:
            error_message = str(error)
    if error_message is not None:
        index.failures[str(run.output_directory)] = error_message


def _inspect_finished_run(run: PlannedRun) -> Inspection:
    """A run that has learned more tasks than requested is not comparable with the other seeds."""
    inspection = Inspection(run.output_directory)
    expected_count = min(filter(None, (run.stop_after, inspection.stream_task_count)))
    if len(inspection.tasks) != expected_count:
        raise InputError(
            f"the run has {len(inspection.tasks)} tasks, and the sweep requests {expected_count}"
        )
    return inspection
