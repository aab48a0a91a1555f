import errno
import json
import os
import random
import signal
import subprocess
import time

import numpy as np
import pytest
from helpers import COMMAND, SHALLOW, format_options, list_task_files, make_patterns, read_files

import sca_snn
from sca_snn import InputError
from sca_snn.cli.main import main
from sca_snn.storage.run_directory import CHECKPOINT, RunDirectory
from sca_snn.training.trainer import Trainer

STEPS_PER_TASK = 12


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished") / "run"
    train_stream(directory)
    return directory


def train_stream(out, source=None, **changes):
    return sca_snn.train(
        source or make_patterns(6, size=8), out=out, **{"tasks": 3} | SHALLOW | changes
    )


def build_arguments(out, *options):
    np.savez(data := out.parent / "data.npz", **make_patterns(6, size=8))
    options = "--tasks", "3", *format_options(SHALLOW), *options
    return ["train", "--data", str(data), "--out", str(out), *options]


def assert_same_run(first, second):
    matrices = [json.loads((f / "results.json").read_text())["accuracy"] for f in (first, second)]
    assert matrices[0] == matrices[1]
    assert list_task_files(first) == list_task_files(second)
    assert not (first / CHECKPOINT).exists()


def test_stop_after_and_resume(tmp_path, finished_run):
    assert len(train_stream(tmp_path, stop_after=1)["tasks"]) == 1
    first = next(tmp_path.glob("task-001*")).stat()
    train_stream(tmp_path)
    assert_same_run(tmp_path, finished_run)
    assert next(tmp_path.glob("task-001*")).stat().st_mtime_ns == first.st_mtime_ns


def test_a_finished_run_is_left_unchanged(run, steps):
    before = read_files(run)
    assert main(build_arguments(run)) == 0
    assert (read_files(run), steps) == (before, [])


@pytest.mark.parametrize(
    ("signal_number", "step"),
    [*((signal.SIGINT, step) for step in (1, 12, 13, 14, 15, 27)), (signal.SIGTERM, 17)],
)
def test_a_signal_saves_a_checkpoint(tmp_path, finished_run, steps, signal_number, step, capsys):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The sweep command leaves a handler.
    steps.callbacks[step] = lambda: signal.raise_signal(signal_number)
    assert main(build_arguments(tmp_path / "run")) == 128 + signal_number
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert "Run the same command again" in capsys.readouterr().err
    assert main(build_arguments(tmp_path / "run")) == 0
    assert len(steps) == 3 * STEPS_PER_TASK
    assert_same_run(tmp_path / "run", finished_run)


def test_the_sigterm_handler_of_a_host_program_stays_in_place(tmp_path, steps):
    received = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    steps.callbacks[2] = lambda: signal.raise_signal(signal.SIGTERM)
    try:
        assert len(train_stream(tmp_path, stop_after=1)["tasks"]) == 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert received == [signal.SIGTERM]


def test_an_interrupted_learn_resumes_and_adds_its_task_once(run, steps, monkeypatch):
    steps.callbacks[5] = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sca_snn.learn(run, make_patterns(seed=5))
    monkeypatch.setattr(Trainer, "check_weights", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):  # It arrives after the last step.
        sca_snn.learn(run, make_patterns(seed=5))
    assert len(sca_snn.learn(run, make_patterns(seed=5))["tasks"]) == 4
    assert len(steps) == STEPS_PER_TASK


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, finished_run):
    out, rng = tmp_path / "run", random.Random(0)
    command = [*COMMAND, *build_arguments(out, "--save-every", "0.001")]
    for task_count in range(3):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not (len(list_task_files(out)) >= task_count and (out / CHECKPOINT).exists()):
                assert process.poll() is None
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
    train_stream(out)
    assert_same_run(out, finished_run)


@pytest.mark.parametrize("write", range(1, 9), ids="at write {}".format)
def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, finished_run, write, monkeypatch, capsys):
    out, writes = tmp_path / "run", iter(range(1, 999))

    def sync_or_fail(_):
        if next(writes) == write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync_or_fail)
    assert main(build_arguments(out)) == 1
    assert os.strerror(errno.ENOSPC) in capsys.readouterr().err
    assert write < 6 or len(sca_snn.load(out).tasks) >= 1
    assert main(build_arguments(out)) == 0
    assert_same_run(out, finished_run)


def test_a_diverged_loss_keeps_the_last_checkpoint(tmp_path, finished_run, monkeypatch, capsys):
    out = tmp_path / "run"
    train_stream(out, stop_after=1)
    with monkeypatch.context() as patch:
        patch.setattr(
            "sca_snn.training.trainer.compute_learning_rate_scale", lambda *_: float("inf")
        )
        assert main(build_arguments(out, "--save-every", "0.001")) == 1
    assert "diverged" in capsys.readouterr().err
    train_stream(out)
    assert_same_run(out, finished_run)


def test_a_damaged_checkpoint_is_named(tmp_path, steps):
    steps.callbacks[3] = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train_stream(tmp_path)
    (tmp_path / CHECKPOINT).write_bytes((tmp_path / CHECKPOINT).read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match=f"damaged: {CHECKPOINT}"):
        train_stream(tmp_path)


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"epochs": 5}, r"--epochs\) was 4 and is now 5"),
        ({"scenario": "class"}, r"--scenario\) was 'task' and is now 'class'"),
        ({"tasks": 2}, r"--tasks\) was 3 and is now 2"),
        ({"source": make_patterns(6, size=8, seed=1)}, "the data of task 1 differs"),
    ],
)
def test_a_different_run_is_never_overwritten(run, changes, difference):
    before = read_files(run)
    with pytest.raises(InputError, match=difference):
        train_stream(run, **changes)
    assert read_files(run) == before


def test_a_directory_with_unrelated_results_is_refused(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match=r"results\.json"):
        train_stream(tmp_path)
    assert read_files(tmp_path) == {"results.json": b"mine"}


def test_two_processes_cannot_write_one_run(run):
    with RunDirectory(run).acquire_lock():
        process = subprocess.run([*COMMAND, *build_arguments(run)], capture_output=True, text=True)
    assert process.returncode == 2
    assert "another process is writing" in process.stderr


def test_a_stream_resumes_after_learn_inserted_a_task(tmp_path):
    train_stream(tmp_path, stop_after=1)
    sca_snn.learn(tmp_path, make_patterns(seed=5), name="extra")
    results = train_stream(tmp_path)
    names = [task["name"] for task in results["tasks"]]
    assert names == ["arrays 1/3", "extra", "arrays 2/3", "arrays 3/3"]
    assert min(results["accuracy"][-1]) > 0.8
    assert results["bwt"] == 0


def test_a_frozen_task_is_tested_and_written_once_unless_retest_is_set(tmp_path, monkeypatch):
    tested, accuracy = [], sca_snn.Learner.accuracy

    def record_accuracy_call(learner, split, task):
        tested.append(task)
        return accuracy(learner, split, task)

    monkeypatch.setattr(sca_snn.Learner, "accuracy", record_accuracy_call)
    carried = train_stream(tmp_path / "carried")
    assert tested == [1, 2, 3]
    assert train_stream(tmp_path / "measured", retest=True)["accuracy"] == carried["accuracy"]
    assert tested[3:] == [1, 1, 2, 1, 2, 3]


def test_a_run_keeps_the_defaults_that_it_started_with(tmp_path):
    train_stream(tmp_path, stop_after=1)
    manifest = json.loads((tmp_path / "model.json").read_text())
    manifest["settings"]["alpha"] = 4.0  # As if an earlier version had started it.
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="alpha"):
        train_stream(tmp_path, alpha=5)
    assert train_stream(tmp_path)["config"]["alpha"] == 4
