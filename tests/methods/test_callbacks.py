"""Callbacks, and the losses and validation accuracy of each epoch."""

from statistics import fmean

import pytest
import torch
from helpers import (
    INHERIT,
    are_equal,
    get_small_options,
    list_tensor_files,
    make_patterns,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sca_snn
from sca_snn import Callback, InputError

REPLAY = get_small_options("er", network="mlp", widths=(24,), epochs=2)


class Recorder(Callback):
    def __init__(self):
        self.events = []

    def on_step(self, event):
        self.events.append(event)

    on_epoch = on_task = on_step

    def select_events(self, kind, task):
        return [event for event in self.events if isinstance(event, kind) and event.task == task]


def test_a_run_reports_every_step_epoch_and_task(tmp_path):
    recorder = Recorder()
    options = REPLAY | {"validation": 0.25, "tensorboard": True, "callbacks": [recorder]}
    results = sca_snn.train(make_patterns(4, train=32), tasks=2, out=tmp_path, **options)
    order = "".join(type(event).__name__[0] for event in recorder.events)
    assert order == "SSSESSSET" * 2
    steps, epochs = (recorder.select_events(k, 2) for k in (sca_snn.StepEvent, sca_snn.EpochEvent))
    assert [(e.epoch, e.step, e.step_count) for e in steps[2:4]] == [(1, 3, 6), (2, 4, 6)]
    assert steps[0].losses.keys() == {"classification", "replay"}
    assert steps[0].loss == pytest.approx(sum(steps[0].losses.values()))
    assert epochs[1].losses["replay"] == pytest.approx(fmean(e.losses["replay"] for e in steps[3:]))
    assert recorder.events[-1].results == results
    assert results["tasks"][1]["history"] == [
        {"losses": epoch.losses, "validation_accuracy": epoch.validation_accuracy}
        for epoch in epochs
    ]
    assert epochs[1].validation_accuracy == results["accuracy"][1][1]

    log = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for tag, expected in (
        ("loss replay/task 2", [step.losses["replay"] for step in steps]),
        ("validation accuracy/task 2", [epoch.validation_accuracy for epoch in epochs]),
    ):
        assert [scalar.value for scalar in log.Scalars(tag)] == pytest.approx(expected)

    sca_snn.learn(tmp_path, make_patterns(seed=1), callbacks=[recorder])
    assert recorder.events[-1].task == 3
    assert recorder.events[-1].record.history[0].validation_accuracy is not None


def test_test_images_are_never_used_for_validation(tmp_path):
    results = sca_snn.train(make_patterns(), out=tmp_path, **REPLAY)
    assert [epoch["validation_accuracy"] for epoch in results["tasks"][0]["history"]] == [None] * 2


@pytest.mark.parametrize(
    "options",
    [
        INHERIT | {"method": "sca"},
        get_small_options("sca", "class", reuse="lateral", classifier="joint"),
        get_small_options("sca", "class", reuse="lateral"),
        get_small_options("dualnet"),
        get_small_options("swil", "class", network="cnn6", budget=48),
    ],
    ids=["inherit", "joint-classifier", "refitted-classifier", "dualnet", "swil"],
)
def test_validation_measures_the_new_task_and_does_not_change_training(stream, options):
    options = {"network": "resnet10"} | options | {"epochs": 3}
    plain, validated = (sca_snn.make_learner(**options) for _ in range(2))
    plain.learn(stream[0], progress=False)
    validated.add_task(plain.tasks[0], plain.get_task_tensors(0))
    if shared := plain.get_shared_tensors():
        validated.restore_shared(shared)
    plain.learn(stream[1], progress=False)
    record = validated.learn(stream[1], validation=stream[1].test, progress=False)
    assert are_equal(plain.get_task_tensors(1), validated.get_task_tensors(1))
    assert record.history[-1].validation_accuracy > 0.7


def test_the_history_of_a_resumed_run_is_complete(tmp_path):
    def fail(event):
        if event.step == 4:
            raise OSError("from the callback")

    options = REPLAY | {"validation": 0.25, "save_every": 1e-9}
    arrays = make_patterns(train=32)
    whole = sca_snn.train(arrays, out=tmp_path / "whole", **options)
    with pytest.raises(OSError, match="from the callback"):
        sca_snn.train(arrays, out=tmp_path / "run", callbacks=[Callback(on_step=fail)], **options)
    recorder = Recorder()
    resumed = sca_snn.train(arrays, out=tmp_path / "run", callbacks=[recorder], **options)
    assert recorder.events[0].step == 4
    assert resumed["tasks"][0]["history"] == whole["tasks"][0]["history"]
    assert list_tensor_files(tmp_path / "run") == list_tensor_files(tmp_path / "whole")


def test_a_failing_task_callback_does_not_lose_the_task(tmp_path):
    callback = Callback(on_task=lambda event: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sca_snn.train(make_patterns(), out=tmp_path, callbacks=[callback], **REPLAY)
    assert len(sca_snn.load(tmp_path).tasks) == 1


@pytest.mark.parametrize(("on_step", "expected"), [(repr, 0), (lambda event: event.losses, 4)])
def test_a_step_reads_no_tensor_unless_a_callback_does(stream, monkeypatch, on_step, expected):
    reads, counts = [], []
    for name in ("tolist", "item"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, read=read: reads.append(t) or read(t))
    counter = Callback(on_step=lambda _: counts.append(len(reads)))
    learner = sca_snn.FineTune(**get_small_options("finetune", epochs=2, backend="plain"))
    learner.learn(stream[0], callbacks=[Callback(on_step=on_step, on_epoch=repr), counter])
    assert counts[4] - counts[0] == expected


def test_invalid_callbacks_and_validation_splits_are_refused(stream, tmp_path):
    for callbacks in ([print], Callback(), [Callback], None):
        with pytest.raises(InputError, match="callbacks must be a list"):
            sca_snn.train(make_patterns(), out=tmp_path / "run", callbacks=callbacks)
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="on_epoch must be callable"):
        Callback(on_epoch=3)
    learner = sca_snn.make_learner(**REPLAY)
    for split, message in ((0.1, "must be a Split"), (stream[1].test, "'2'")):
        with pytest.raises(InputError, match=message):
            learner.learn(stream[0], validation=split)
