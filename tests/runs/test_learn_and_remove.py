import errno
import os
import signal

import numpy as np
import pytest
from helpers import TINY, list_task_files, make_patterns, read_files

import sca_snn
from sca_snn import InputError
from sca_snn.storage.run_directory import CHECKPOINT, RunDirectory

MLP = {"network": "mlp", "widths": (16,), "epochs": 1, "device": "cpu"}


def interrupt_learn(run, steps, source):
    steps.callbacks[len(steps) + 3] = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sca_snn.learn(run, source)
    assert (run / CHECKPOINT).exists()


def test_repeating_learn_changes_nothing(cli, run, steps):
    np.savez("data.npz", **make_patterns(seed=5))
    assert "Task 4" in cli("learn", run, "--data", "data.npz").out
    before, step_count = read_files(run), len(steps)
    result = cli("learn", run, "--data", "data.npz", "--name", "again")
    assert result.status == 0
    assert "already learned this data (task 4)" in result.err
    assert "Task 4" not in result.out
    assert (read_files(run), len(steps)) == (before, step_count)


@pytest.mark.parametrize(
    "options",
    [{}, {"class_order": (3, 1, 0, 2)}, {"tasks": 2, "scenario": "class"}],
    ids=["one task", "reordered", "class-incremental stream"],
)
def test_learn_recognizes_data_that_train_learned(tmp_path, options):
    source = {key: value for key, value in make_patterns(4).items() if key.endswith("train")}
    sca_snn.train(source, out=tmp_path, method="finetune", seed=3, **MLP, **options)
    before = read_files(tmp_path)
    sca_snn.learn(tmp_path, source)
    assert read_files(tmp_path) == before


def test_another_grouping_or_one_changed_image_is_a_new_task(tmp_path):
    source = make_patterns(4)
    sca_snn.train(source, tasks=2, out=tmp_path, method="finetune", **MLP)
    assert len(sca_snn.learn(tmp_path, source)["tasks"]) == 3
    source["x_train"][0] ^= 1
    assert len(sca_snn.learn(tmp_path, source)["tasks"]) == 4


def test_the_checkpoint_of_another_task_is_never_overwritten(tmp_path, steps):
    sca_snn.train(make_patterns(6), tasks=3, stop_after=1, out=tmp_path, **TINY)
    interrupt_learn(tmp_path, steps, make_patterns(seed=5))
    before = read_files(tmp_path)
    with pytest.raises(InputError, match="unfinished task 2"):
        sca_snn.learn(tmp_path, make_patterns(seed=6))
    with pytest.raises(InputError, match="unfinished task 2"):
        sca_snn.learn(tmp_path, make_patterns(seed=5), epochs=1)
    with pytest.raises(InputError, match="unfinished task 2"):
        sca_snn.train(make_patterns(6), tasks=3, out=tmp_path, **TINY)
    learner = sca_snn.load(tmp_path)
    learner.learn(sca_snn.load_task(make_patterns(seed=6)), epochs=1)
    with pytest.raises(InputError, match="checkpoint of an unfinished task"):
        learner.save(tmp_path)
    assert read_files(tmp_path) == before


def test_a_checkpoint_that_outlived_its_commit_blocks_nothing(run, steps):
    interrupt_learn(run, steps, make_patterns(seed=5))
    checkpoint = (run / CHECKPOINT).read_bytes()
    sca_snn.learn(run, make_patterns(seed=5))
    (run / CHECKPOINT).write_bytes(checkpoint)
    assert len(sca_snn.learn(run, make_patterns(seed=6), epochs=1)["tasks"]) == 5


def test_remove_task_undoes_learn(cli, run):
    before = read_files(run)
    sca_snn.learn(run, make_patterns(seed=5), name="extra", device="cpu")
    result = cli("remove-task", run)
    assert result.status == 0
    assert "Removed task 4 (extra)" in result.err
    assert read_files(run) == before


def test_train_relearns_removed_tasks_to_the_same_weights(cli, run, finished_run):
    assert [len(sca_snn.remove_task(run)["tasks"]) for _ in range(2)] == [2, 1]
    assert "no tasks" in cli("remove-task", run).out
    with pytest.raises(InputError, match="no task to remove"):
        sca_snn.remove_task(run)
    sca_snn.train(make_patterns(6), tasks=3, out=run, **TINY)
    assert list_task_files(run) == list_task_files(finished_run)


def test_remove_task_discards_only_the_checkpoint_of_an_unfinished_task(run, steps):
    before = read_files(run)
    interrupt_learn(run, steps, make_patterns(seed=5))
    assert len(sca_snn.remove_task(run)["tasks"]) == 3
    assert read_files(run) == before


def test_remove_task_works_for_independent_networks(tmp_path):
    sca_snn.train(make_patterns(4), tasks=2, out=tmp_path, method="independent", **MLP)
    sca_snn.remove_task(tmp_path)
    assert len(sca_snn.load(tmp_path).tasks) == len(list_task_files(tmp_path)) == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (MLP | {"method": "er"}, "shared network"),
        (TINY | {"scenario": "class", "epochs": 1}, "shared classifier"),
    ],
)
def test_remove_task_is_refused_where_tasks_share_state(tmp_path, options, reason):
    sca_snn.train(make_patterns(4), tasks=2, out=tmp_path, **options)
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=reason):
        sca_snn.remove_task(tmp_path)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(("failing_write", "task_count"), [(1, 3), (2, 2)])
def test_a_failed_removal_leaves_a_loadable_run(run, monkeypatch, failing_write, task_count):
    write_numbers = iter(range(1, 9))

    def sync_or_fail(_):
        if next(write_numbers) == failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync_or_fail)
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        sca_snn.remove_task(run)
    assert len(sca_snn.load(run).tasks) == task_count


def test_a_reader_does_not_report_a_concurrent_removal_as_damage(run):
    directory = RunDirectory(run)
    manifest = directory.read_manifest()
    sca_snn.remove_task(run)
    with pytest.raises(InputError, match="another process removed a task"):
        directory.read_tensors(manifest)
