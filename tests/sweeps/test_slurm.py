"""The launcher against mock Slurm commands. No job runs: `sacct` writes the results."""

import datetime
import os
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sca_snn import InputError
from sca_snn.sweeps import launch, slurm
from sca_snn.sweeps.plan import PlannedRun, SweepSettings

RUNS = [PlannedRun(label, Path(label), {}, None) for label in "abc"]
REJECT = '{ echo "QOSMaxSubmitJobPerUserLimit" >&2; exit 1; }'
ACCEPT = 'echo >> accepted; echo "Submitted batch job $(wc -l < accepted)"'
COMPLETE_ALL = """
for id in $(seq $(wc -l < accepted)); do cp success.pkl logs/${id}_0_result.pkl; done
"""


class EagerWatcher(slurm.TerminalStateWatcher):
    """Calls `sacct` at every poll."""

    def update_if_long_enough(self, mode):
        if mode != "cache":
            self.update()


@pytest.fixture
def launch_on_mock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm.SlurmJob, "watcher", EagerWatcher())
    monkeypatch.setattr(slurm.SlurmJob, "_results_timeout_s", 0)
    monkeypatch.setattr(launch, "POLL_SECONDS", 0)
    monkeypatch.setattr(launch, "RESUBMIT_SECONDS", 0)
    Path("success.pkl").write_bytes(pickle.dumps(("success", None)))
    Path("accepted").touch()
    Path("cancelled").touch()

    def launch_runs(runs, **scripts):
        defaults = {"sbatch": ACCEPT, "srun": "", "scancel": 'echo "$@" >> cancelled'}
        for name, script in (defaults | scripts).items():
            Path(name).write_text(f"#!/bin/sh\n{script}\n")
            Path(name).chmod(0o755)
        results = launch.launch_runs(runs, SweepSettings(slurm={"time": 10}), Path("logs"))
        return {run.label: error_message for run, error_message in results}

    return launch_runs


def test_a_rejected_job_is_resubmitted_and_no_job_is_cancelled(launch_on_mock):
    sbatch = f"""
    [ $(wc -l < accepted) -lt 2 ] || [ -e logs/1_0_result.pkl ] || {{ touch rejected; {REJECT}; }}
    {ACCEPT}"""
    assert launch_on_mock(RUNS, sbatch=sbatch, sacct=COMPLETE_ALL) == dict.fromkeys("abc")
    assert Path("rejected").exists()
    assert Path("cancelled").read_text() == ""


def test_persistent_rejection_fails_only_the_unsubmitted_runs(launch_on_mock):
    sbatch = f"[ -s accepted ] && {REJECT}\n{ACCEPT}"
    errors = launch_on_mock(RUNS, sbatch=sbatch, sacct=COMPLETE_ALL)
    assert errors["a"] is None
    assert all("QOSMaxSubmitJobPerUserLimit" in errors[label] for label in "bc")
    assert Path("cancelled").read_text() == ""


@pytest.mark.parametrize("sbatch", [REJECT, "echo unparsable output"])
def test_rejection_of_the_first_job_raises_input_error(launch_on_mock, sbatch):
    with pytest.raises(InputError, match="Slurm rejected"):
        launch_on_mock(RUNS, sbatch=sbatch)


@pytest.mark.parametrize(
    "state", ["SUSPENDED", "CONFIGURING", "REQUEUE_HOLD", "RESIZING", "STOPPED", "PREEMPTED"]
)
def test_a_job_in_a_non_terminal_state_is_polled_until_it_completes(launch_on_mock, state):
    sacct = f"""
    echo >> polls; printf "JobID|State\\n1|{state}\\n"
    [ $(wc -l < polls) -lt 5 ] || cp success.pkl logs/1_0_result.pkl"""
    assert launch_on_mock(RUNS[:1], sacct=sacct) == {"a": None}


@pytest.mark.parametrize("state", ["OUT_OF_MEMORY", "CANCELLED by 1000", "NODE_FAIL"])
def test_a_job_that_terminates_after_suspension_is_reported_with_its_state(launch_on_mock, state):
    sacct = f"""
    [ -e suspended ] && state="{state}" || state=SUSPENDED
    touch suspended; printf "JobID|State\\n1|$state\\n" """
    assert state in launch_on_mock(RUNS[:1], sacct=sacct)["a"]


@pytest.mark.parametrize(
    ("time_limit", "expected_minutes"),
    [
        (30, 30),
        ("30", 30),
        ("30:01", 31),
        ("2:00:00", 120),
        (datetime.time(2, 30), 150),  # An unquoted 02:30:00 in TOML.
        ("1-2", 1560),
        ("1-2:03", 1563),
        ("1-02:03:04", 1564),
    ],
)
def test_time_limit_is_converted_to_minutes(time_limit, expected_minutes):
    assert slurm.resolve_parameters({"time": time_limit}) == {"time": expected_minutes}


@given(st.integers(0, 99), st.integers(0, 23), st.integers(0, 59))
def test_equivalent_time_formats_agree(days, hours, minutes):
    total_minutes = 60 * (24 * days + hours) + minutes
    formats = f"{days}-{hours}:{minutes}", f"{24 * days + hours}:{minutes}:0", f"{total_minutes}:0"
    assert {slurm.parse_time_limit(text) for text in formats} == {total_minutes}


@pytest.mark.parametrize("time_limit", [0, 1, -5, 2.5, True, "", "2h", "1:2:3:4", "UNLIMITED", [9]])
def test_invalid_time_limit_raises_input_error(time_limit):
    with pytest.raises(InputError, match=r"slurm\.time"):
        slurm.resolve_parameters({"time": time_limit})
