"""submitit's Slurm executor, with a validated time limit and an exact test for completion."""

import math
import re
from pathlib import Path
from typing import Any

import submitit
from submitit.slurm.slurm import SlurmInfoWatcher

from sca_snn.errors import InputError

DEFAULT_TIME_MINUTES = 240
DEFAULT_SIGNAL_DELAY_SECONDS = 90
MAX_SACCT_INTERVAL_SECONDS = 600

# PREEMPTED is absent because a preempted job requeues itself.
TERMINAL_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "TIMEOUT",
)

# The formats of `sbatch --time`.
TIME_FORMATS = (
    r"(?P<minutes>\d+)(:(?P<seconds>\d+))?",
    r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)",
    r"(?P<days>\d+)-(?P<hours>\d+)(:(?P<minutes>\d+)(:(?P<seconds>\d+))?)?",
)
SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


class TerminalStateWatcher(SlurmInfoWatcher):
    """The base class reports every state that it does not list, such as SUSPENDED, as done."""

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        # A prefix match, because sacct prints "CANCELLED by UID".
        return self.get_state(job_id, mode).upper().startswith(TERMINAL_STATES)


class SlurmJob(submitit.SlurmJob[str | None]):
    watcher = TerminalStateWatcher(MAX_SACCT_INTERVAL_SECONDS)


def parse_time_limit(time_limit: object) -> int:
    """Convert any finite format of `sbatch --time` to minutes, rounding up as Slurm does.

    submitit computes with the limit when it requeues a job, so it must be given a number.
    """
    for pattern in TIME_FORMATS:
        if match := re.fullmatch(pattern, str(time_limit)):
            fields = match.groupdict(default="0").items()
            seconds = sum(int(value) * SECONDS_PER_UNIT[unit] for unit, value in fields)
            return math.ceil(seconds / 60)
    raise InputError(
        f"slurm.time={time_limit!r} must be an integer number of minutes, or a string in one of "
        "the formats MM:SS, HH:MM:SS, D-HH, D-HH:MM and D-HH:MM:SS"
    )


def resolve_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """The `[slurm]` table of a sweep file, with `time` validated and in minutes."""
    time_limit = parameters.get("time", DEFAULT_TIME_MINUTES)
    signal_delay = parameters.get("signal_delay_s", DEFAULT_SIGNAL_DELAY_SECONDS)
    if type(signal_delay) is not int:
        raise InputError(f"slurm.signal_delay_s={signal_delay!r} must be an integer")
    minutes = parse_time_limit(time_limit)
    if 60 * minutes <= signal_delay:
        raise InputError(
            f"slurm.time={time_limit!r} must exceed {signal_delay} seconds, because a job is "
            "requeued that long before its limit (slurm.signal_delay_s)"
        )
    return parameters | {"time": minutes}


def create_slurm_executor(log_directory: Path, parameters: dict[str, Any]) -> submitit.Executor:
    try:
        executor = submitit.SlurmExecutor(log_directory)
        executor.update_parameters(**parameters)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot create a Slurm executor from [slurm]: {error}") from None
    executor.job_class = SlurmJob
    return executor
