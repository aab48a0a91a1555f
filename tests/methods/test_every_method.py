"""Properties that all methods share."""

import csv
import io
import itertools
import json

import pytest
import torch
from helpers import (
    SMALL_NETWORK,
    TINY,
    format_options,
    get_small_options,
    list_tensor_files,
    make_patterns,
    to_byte_set,
    write_image_directory,
)

import sca_snn
from sca_snn import InputError, plots
from sca_snn.models.network import Network
from sca_snn.training.trainer import Trainer

IN_BOTH_SCENARIOS = ["gem", "dualnet", "finetune", "joint", "ewc", "mas", "er", "icarl"]
CASES = [
    *((method, "task") for method in [*IN_BOTH_SCENARIOS, "independent", "multimodal"]),
    *((method, "class") for method in [*IN_BOTH_SCENARIOS, "swil"]),
    *((method, "task") for method in ("hat", "dsd-snn", "hnet", "lstm-net")),
    ("der", "class"),
]
WITHOUT_OLD_IMAGES = "finetune", "multimodal", "ewc", "mas"
# A weight penalty cannot teach a network to tell old classes from new ones.
FORGETFUL = {"task": ("finetune", "multimodal"), "class": ("finetune", "ewc", "mas")}
# A narrow network and large steps, so that unprotected weights drift far enough to matter.
HIGH_INTERFERENCE = {
    "network": "mlp",
    "widths": (24, 24, 24),
    "learning_rate": 0.2,
    "adam_learning_rate_scale": 0.1,
    "initial_gain": 1.0,
    "decay_start": 0.0,
}
WITH_BUFFER = "gem", "dualnet", "er", "icarl", "swil", "der"
EVERY_CASE = pytest.mark.parametrize(("method", "scenario"), CASES)


def disable_rounds(method):
    """DualNet's self-supervised rounds take most of its time."""
    return {"rounds": 0} if method == "dualnet" else {}


@EVERY_CASE
@pytest.mark.parametrize("neuron", ["lif", "relu"])
def test_it_learns_and_only_a_forgetful_one_forgets(stream, method, scenario, neuron):
    options = get_small_options(method, scenario, neuron=neuron, epochs=8, **disable_rounds(method))
    if method in WITHOUT_OLD_IMAGES:
        stream = sca_snn.load_stream(make_patterns(10, train=12), tasks=2)
        options |= HIGH_INTERFERENCE | ({"strength": 1e4} if method == "ewc" else {})
    learner = sca_snn.make_learner(**options)
    learner.learn(stream[0])
    assert learner.accuracy(stream[0].test, 1) > 0.7
    learner.learn(stream[1], epochs=24 if method in WITHOUT_OLD_IMAGES else None)
    old, new = (learner.accuracy(task.test, n) for n, task in enumerate(stream[:2], start=1))
    assert new > 0.7
    # GEM bounds the loss on its buffer, which keeps only part of the class-incremental accuracy.
    threshold = 0.3 if scenario == "class" and method in ("gem", *FORGETFUL[scenario]) else 0.7
    assert (old < threshold) == (method in FORGETFUL[scenario]), old


@EVERY_CASE
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch, method, scenario):
    options = get_small_options(method, scenario, epochs=2, batch_size=24, tasks=2, shift=1)
    options |= {"unlabelled": 0.2} if method in ("er", "dualnet") else {}
    uninterrupted = sca_snn.train(make_patterns(4), out=tmp_path / "whole", **options)
    train_step, steps = Trainer.train_step, []

    def fail_once(trainer):
        steps.append((trainer.batches.number, trainer.step))
        if steps[-1] == (2, 1) and steps.count((2, 1)) == 1:
            raise OSError("injected failure")
        return train_step(trainer)

    monkeypatch.setattr(Trainer, "train_step", fail_once)
    with pytest.raises(OSError, match="injected"):
        sca_snn.train(make_patterns(4), out=tmp_path / "stopped", save_every=1e-9, **options)
    config = tmp_path / "stopped/config.toml"
    resumed = sca_snn.train(make_patterns(4), out=tmp_path / "stopped", config=config)
    assert steps.count((2, 0)) == 1
    assert list_tensor_files(tmp_path / "stopped") == list_tensor_files(tmp_path / "whole")
    assert resumed["accuracy"] == uninterrupted["accuracy"]


@EVERY_CASE
def test_old_images_come_only_from_the_replay_buffer(
    stream, monkeypatch, tmp_path, method, scenario
):
    learner = sca_snn.make_learner(
        **get_small_options(method, scenario, epochs=1, neuron="relu", **disable_rounds(method))
    )
    seen_images, extract_features = set(), Network.extract_features

    def spy(network, images):
        seen_images.update(to_byte_set(images))
        return extract_features(network, images)

    def get_stored_images():
        tensors = learner.get_shared_tensors().values()
        return {image for t in tensors if t.dtype == torch.uint8 for image in to_byte_set(t)}

    monkeypatch.setattr(Network, "extract_features", spy)
    for number, task in enumerate(stream, start=1):
        allowed = get_stored_images() | to_byte_set(task.train.images)
        seen_images.clear()
        record = learner.learn(task)
        assert to_byte_set(task.train.images) & seen_images
        assert seen_images | get_stored_images() <= allowed
        limit = 30 if method in WITH_BUFFER else 48 * number if method == "joint" else 0
        assert limit - 2 <= record.stored_images == len(get_stored_images()) <= limit

    learner.save(tmp_path)
    loaded, images = sca_snn.load(tmp_path, device="cpu"), stream[0].test.images
    assert (type(loaded), loaded.tasks) == (type(learner), learner.tasks)
    for number in (1, 3, 2):
        assert torch.equal(loaded.logits(images, number), learner.logits(images, number))


@pytest.mark.parametrize(
    ("method", "scenario", "neuron"),
    [
        ("multimodal", "task", "lif"),
        ("dualnet", "class", "relu"),
        ("swil", "class", "lif"),
        ("hnet", "task", "lif"),
    ],
)
def test_the_commands_work(cli, tmp_path, method, scenario, neuron):
    write_image_directory(tmp_path / "old", make_patterns(4))
    new = make_patterns(1 if scenario == "class" else 2, seed=1)
    write_image_directory(tmp_path / "new", new, names=["owl", "yak"])
    options = format_options(get_small_options(method, scenario, neuron=neuron, epochs=1))
    trained = cli("train", "--data", "old", "--tasks", 2, "--out", "run", *options)
    assert (trained.status, "grew" in trained.out) == (0, False)
    assert cli("learn", "run", "--data", "new", "--epochs", 6).status == 0

    rows = [*csv.DictReader(io.StringIO(cli("predict", "run", "new/test/owl", "--task", 3).out))]
    assert [row["label"] for row in rows] == ["owl"] * 8
    for task in json.loads(cli("energy", "run", "--json").out)["tasks"]:
        if neuron == "relu":
            assert (task["accumulates"], task["firing_rate"]) == (0, None)
            assert task["joules"] == pytest.approx(task["ann_joules"])
        else:
            assert 0 < task["joules"] < task["ann_joules"]
    assert cli("report", "run").status == 0
    assert method in (tmp_path / "run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "swil", "scenario": "task"}, "adds classes to one classifier"),
        ({"method": "independent", "scenario": "class"}, "selects the network"),
        ({"method": "multimodal", "scenario": "class"}, "selects the input layer"),
        ({"method": "gem", "optimizer": "muon"}, "plain SGD"),
        ({"method": "gem", "momentum": 0.9}, "plain SGD"),
        ({"method": "dualnet", "network": "vgg11"}, "resnet18"),
        ({"method": "ewc", "memory": 10}, "no replay buffer"),
        ({"method": "icarl", "task_memory": 10}, "--task-memory"),
        ({"method": "er", "memory": None}, "requires memory"),
        ({"method": "er", "scenario": "class", "stream": "rotated"}, "adds no classes"),
        ({"method": "er", "scenario": "class", "head": "shared"}, "cannot be shared"),
        ({"method": "er", "head": "shared", "tasks": 2}, "has 2 classes, but the head"),
        ({"method": "er", "network": "vgg11", "widths": (4, 4)}, "5 entries"),
        ({"method": "icarl", "memory": 4}, "each of 5 classes"),
        ({"method": "er", "tasks": 3}, "only one class"),
        ({"method": "hat", "head": "shared"}, "its own head"),
        ({"method": "gam"}, "should be one of sca, gem"),
        ({"neuron": "relu", "weights": "int8"}, "must be float"),
        ({"neuron": "relu", "backend": "snntorch"}, "spiking neurons"),
    ],
)
def test_what_a_method_cannot_do_is_refused_with_the_reason(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        sca_snn.train(make_patterns(5), out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_saving_over_another_model_requires_overwrite(stream, tmp_path):
    first, other = (sca_snn.FineTune(**SMALL_NETWORK | {"seed": seed}) for seed in (0, 1))
    for learner in (first, other):
        learner.learn(stream[0], epochs=1)
    first.save(tmp_path)
    with pytest.raises(InputError, match="another model"):
        other.save(tmp_path)


@pytest.mark.parametrize(
    ("method", "scenario"), [("finetune", "task"), ("er", "class"), *CASES[8:10]]
)
def test_weights_are_counted_once(stream, method, scenario):
    learner = sca_snn.make_learner(**get_small_options(method, scenario, epochs=1))
    for task in stream:
        learner.learn(task)
    first, rest, heads = 27 * 8, 3 * 72 * 8 + 8 * 3 * 3 * 24, 6 * 24
    copies = {"independent": (3, 3), "multimodal": (3, 1)}.get(method, (1, 1))
    assert sca_snn.weight_count(learner) == copies[0] * first + copies[1] * rest + heads
    titles = [axes.get_title() for axes in plots.raster(learner, task.test.images[0], 2).axes]
    assert titles == ["Task 2, layer0", "Task 2, layer2", "Task 2, layer4"]
    with pytest.raises(InputError, match="not by sca"):
        plots.reading_map(learner)


def test_forward_transfer_is_the_gain_on_a_task_before_it_is_learned(tmp_path):
    data = {"tasks": 3, "stream": "rotated", "train_per_class": 16}
    options = {"method": "finetune", "preset": "paper", "neuron": "relu", "learning_rate": 0.03}
    results = sca_snn.train(make_patterns(4), out=tmp_path, **data, **options, epochs=4)
    tasks = sca_snn.load_stream(make_patterns(4), **data)
    learner = sca_snn.make_learner(**options, stream="rotated", epochs=4)
    untrained = sca_snn.make_learner(**options | {"learning_rate": 1e-30}, stream="rotated")
    untrained.learn(tasks[0])
    gains = []
    for task, next_task in itertools.pairwise(tasks):
        learner.learn(task)
        gains.append(learner.accuracy(next_task.test, 1) - untrained.accuracy(next_task.test, 1))
    assert results["fwt"] == pytest.approx(sum(gains) / 2)
    assert results["fwt"] > 0.2


def test_shuffled_pixels_are_never_shifted():
    (task,) = sca_snn.load_stream(make_patterns(), stream="permuted")
    learner, seen_images = sca_snn.FineTune(network="mlp", epochs=1, flip="always"), set()
    learner.learn(
        task,
        on_epoch=lambda _, strategy: seen_images.update(to_byte_set(strategy.batch(0, 0).images)),
    )
    assert seen_images == to_byte_set(task.train.images)


def test_sca_runs_without_spikes_too(stream, tmp_path):
    learner = sca_snn.SCA(**TINY, neuron="relu")
    for task in stream[:2]:
        learner.learn(task)
    assert learner.accuracy(stream[1].test, 2) > 0.9
    assert 0 < learner.tasks[1].pruned[0] < 1
    with pytest.raises(InputError, match="no spikes"):
        learner.spikes(stream[0].test.images, 1)
    with pytest.raises(InputError, match="requires neuron='lif'"):
        sca_snn.export_task(learner, 1, to="nir", out=tmp_path / "task.nir")
