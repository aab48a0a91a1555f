"""Submitting runs through submitit, within the available cores, GPUs, memory or queue slots."""

import math
import os
import time
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

import submitit
import torch
from submitit.core.utils import FailedJobError, FailedSubmissionError

from sca_snn.data.limits import get_available_memory
from sca_snn.errors import InputError, TrainingError
from sca_snn.runs.train import train
from sca_snn.settings import get_user_components, restore_user_components
from sca_snn.spiking.runtime import limit_threads_to_available_cores
from sca_snn.sweeps.plan import PlannedRun, SweepSettings
from sca_snn.sweeps.slurm import create_slurm_executor

POLL_SECONDS = 0.1
RESUBMIT_SECONDS = 60.0
MAX_IDLE_REJECTIONS = 5
LOCAL_TIMEOUT_MINUTES = 365 * 24 * 60

type Job = submitit.Job[str | None]


class WorkerSlot(NamedTuple):
    """The resources of one concurrent run. None leaves the choice to the job's environment."""

    thread_count: int | None
    gpu_id: str | None


class TrainingJob(submitit.helpers.Checkpointable):
    """One run. At its time limit Slurm requeues it, and it resumes from its last checkpoint."""

    def __init__(self) -> None:
        self.components = get_user_components()
        """What the submitting process has registered, such as a score defined in a notebook."""

    def __call__(self, run: PlannedRun, slot: WorkerSlot) -> str | None:
        """Return the message of an expected error, or None on success."""
        if slot.thread_count:
            torch.set_num_threads(slot.thread_count)
        if slot.gpu_id:
            os.environ["CUDA_VISIBLE_DEVICES"] = slot.gpu_id
        try:
            restore_user_components(self.components)
            train(out=run.output_directory, stop_after=run.stop_after, **run.options)
        except (InputError, TrainingError, OSError) as error:
            return str(error)
        return None


def launch_runs(
    runs: Sequence[PlannedRun], settings: SweepSettings, log_directory: Path
) -> Generator[tuple[PlannedRun, str | None]]:
    """Yield each run when it ends, with its error message if it failed.

    A submission that Slurm rejects, as at a per-user job limit, is retried while the accepted jobs
    run. Closing the generator cancels the active jobs.
    """
    training_job, executor = TrainingJob(), create_executor(settings, log_directory)
    free_slots, pending = deque(allocate_slots(runs, settings)), deque(runs)
    active: dict[Job, tuple[PlannedRun, WorkerSlot]] = {}
    resubmit_time, idle_rejection_count = 0.0, 0
    try:
        while pending or active:
            while pending and free_slots and time.monotonic() >= resubmit_time:
                try:
                    job = executor.submit(training_job, pending[0], free_slots[0])
                except (FailedJobError, FailedSubmissionError) as error:
                    message = f"Slurm rejected the job: {error}"
                    if len(pending) == len(runs):
                        raise InputError(message) from None
                    # A job can hold its queue slot for a while after it has written its result.
                    idle_rejection_count += not active
                    if idle_rejection_count == MAX_IDLE_REJECTIONS:
                        yield from ((run, message) for run in pending)
                        return
                    resubmit_time = time.monotonic() + RESUBMIT_SECONDS
                    break
                active[job] = pending.popleft(), free_slots.popleft()
                idle_rejection_count = 0
            time.sleep(POLL_SECONDS)
            for job in [job for job in active if job.done()]:
                run, slot = active.pop(job)
                free_slots.append(slot)
                resubmit_time = 0.0
                yield run, get_error_message(job)
    finally:
        for job in active:
            job.cancel(check=False)


def get_error_message(job: Job) -> str | None:
    if job.exception():
        return f"job {job.job_id} crashed (last state: {job.state}); see {job.paths.stderr}"
    return job.result()


def create_executor(settings: SweepSettings, log_directory: Path) -> submitit.Executor:
    if settings.slurm is not None:
        return create_slurm_executor(log_directory, settings.slurm)
    executor = submitit.LocalExecutor(log_directory)
    executor.update_parameters(timeout_min=LOCAL_TIMEOUT_MINUTES)
    return executor


def allocate_slots(runs: Sequence[PlannedRun], settings: SweepSettings) -> list[WorkerSlot]:
    """One slot for each run that may be active concurrently."""
    slot_count = min(len(runs), settings.jobs or len(runs))
    if settings.slurm is not None:
        return [WorkerSlot(None, None)] * slot_count
    limit_threads_to_available_cores()
    gpu_ids = [] if all(run.options.get("device") == "cpu" for run in runs) else list_gpu_ids()
    core_count = torch.get_num_threads()
    memory_capacity = math.floor(get_available_memory() / (settings.run_gb * 1e9))
    slot_count = max(1, min(slot_count, memory_capacity, core_count, len(gpu_ids) or core_count))
    return [
        WorkerSlot(core_count // slot_count, gpu_ids[index] if gpu_ids else None)
        for index in range(slot_count)
    ]


def list_gpu_ids() -> list[str]:
    gpu_count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:gpu_count] if visible else [*map(str, range(gpu_count))]
