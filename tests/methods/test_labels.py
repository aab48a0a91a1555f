"""Labels are matched by class name, and classes with the same text name are one class."""

import functools
from dataclasses import replace

import pytest
import torch
from helpers import get_small_options, learn_tasks, make_patterns, to_byte_set
from hypothesis import given
from hypothesis import strategies as st

import sca_snn
from sca_snn import InputError, Split

NAMES = ["ant", "bee", "cat", "dog", "eel", "fox"]
CLASS_INCREMENTAL_CASES = [
    ("sca", {"classifier": "refitted"}),
    ("sca", {"classifier": "joint"}),
    ("dualnet", {"rounds": 0}),
    ("gem", {"learning_rate": 0.05}),
    *((method, {}) for method in ("joint", "er", "icarl", "swil")),
]


def load_classes(names, half=0):
    """Return a task with these classes. The two halves have no image in common."""
    task = sca_snn.load_task(make_patterns(6, train=32) | {"classes": NAMES}, progress=False)
    indices = torch.tensor([NAMES.index(name) for name in names])
    in_half = torch.arange(len(task.train)) % 2 == half
    train = task.train.select(torch.isin(task.train.labels, indices) & in_half)
    test = task.test.select(torch.isin(task.test.labels, indices))
    return replace(task, classes=list(names), train=train, test=test)


@functools.cache
def get_trained_learner(scenario):
    """Its accuracy is imperfect, so that a wrong matching changes it."""
    tasks = load_classes(NAMES[:2]), load_classes(NAMES[2:])
    options = get_small_options("finetune", scenario, epochs=1, neuron="relu", learning_rate=1e-3)
    return learn_tasks(sca_snn.make_learner(**options), tasks), tasks[1]


@given(
    st.sampled_from(["task", "class"]),
    st.lists(st.sampled_from(NAMES[2:]), min_size=1, unique=True),
)
def test_accuracy_does_not_depend_on_the_order_or_subset_of_classes(scenario, names):
    learner, task = get_trained_learner(scenario)
    number = 2 if scenario == "task" else None
    output_names = learner.get_class_names(number)
    predicted = [output_names[label] for label in learner.predict(task.test.images, number)]
    true = [task.classes[label] for label in task.test.labels]
    rows = [row for row, name in enumerate(true) if name in names]
    labels = torch.tensor([names.index(true[row]) for row in rows])
    split = Split(task.test.images[rows], labels, classes=names)
    expected = sum(predicted[row] == true[row] for row in rows) / len(rows)
    assert learner.accuracy(split, 2) == learner.accuracy(split, number) == expected


def test_an_unknown_class_is_refused_with_its_nearest_match():
    learner, task = get_trained_learner("task")
    with pytest.raises(InputError, match="did you mean 'cat'"):
        learner.accuracy(replace(task.test, classes=["Cat", *NAMES[3:]]), 2)
    with pytest.raises(InputError, match="unknown class 'cat'"):
        learner.accuracy(task.test, 1)


def test_labels_without_names_index_the_tasks_classes():
    learner, task = get_trained_learner("class")
    unnamed = Split(task.test.images, task.test.labels)
    assert learner.accuracy(unnamed, 2) == learner.accuracy(task.test)
    with pytest.raises(InputError, match="must index 2 classes"):
        learner.accuracy(unnamed, 1)


@pytest.mark.parametrize(("method", "overrides"), CLASS_INCREMENTAL_CASES, ids=str)
def test_more_images_of_known_classes_add_no_output(tmp_path, method, overrides):
    options = get_small_options(method, "class", epochs=10, neuron="relu", **overrides)
    # Known and new classes together, and then only known ones in another order.
    tasks = (
        load_classes(["ant", "bee"]),
        load_classes(["cat", "bee"], 1),
        load_classes(["cat", "ant"]),
    )
    learn_tasks(sca_snn.make_learner(**options), tasks).save(tmp_path)
    learner, test = sca_snn.load(tmp_path), load_classes(NAMES[:3]).test
    assert learner.classes == [(1, "ant"), (1, "bee"), (2, "cat")]
    assert learner.logits(test.images).shape == (len(test), 3)
    assert learner.accuracy(test) > 0.85
    assert (learner.predict(tasks[2].test.images, 3) == tasks[2].test.labels).float().mean() > 0.85


@pytest.mark.parametrize("method", ["finetune", "ewc", "mas"])
def test_methods_without_replay_retrain_the_outputs_of_known_classes(method):
    options = get_small_options(method, "class", epochs=8, neuron="relu", learning_rate=0.07)
    tasks = load_classes(["ant", "bee"]), load_classes(["bee", "ant"], 1)
    learner = learn_tasks(sca_snn.make_learner(**options), tasks)
    assert learner.get_class_names() == ["ant", "bee"]
    assert min(learner.accuracy(task.test) for task in tasks) > 0.85


def test_a_known_class_has_one_replay_quota_filled_from_both_tasks():
    options = get_small_options("sca", "class", epochs=1, memory=24)
    tasks = load_classes(["ant", "bee"]), load_classes(["bee"], 1)
    learner = learn_tasks(sca_snn.make_learner(**options), tasks)
    assert [len(images) for images in learner.memory.exemplars] == [12, 12]
    bees = to_byte_set(learner.memory.exemplars[1])
    assert all(bees & to_byte_set(task.train.images) for task in tasks)
    assert (
        sca_snn.energy(learner)[1].layers[-1].connections
        == learner.class_state.classifier.weight.numel()
    )


def test_numbered_classes_stay_apart():
    tasks = [sca_snn.load_task(make_patterns(seed=seed), progress=False) for seed in (0, 1)]
    options = get_small_options("joint", "class", neuron="relu")
    learner = learn_tasks(sca_snn.make_learner(**options), tasks)
    assert learner.classes == [(1, "0"), (1, "1"), (2, "0"), (2, "1")]
    assert learner.accuracy(tasks[1].test, 2) > 0.85 > 0.15 > learner.accuracy(tasks[1].test, 1)
    with pytest.raises(InputError, match="2 tasks have a class named '0'"):
        learner.accuracy(tasks[1].test)


def test_a_run_that_was_saved_with_duplicate_classes_opens_and_learns(tmp_path):
    tasks = [sca_snn.load_task(make_patterns(seed=seed), progress=False) for seed in (0, 1)]
    saved = learn_tasks(sca_snn.make_learner(**get_small_options("sca", "class", epochs=1)), tasks)
    old_fields = {"classes": ["ant", "bee"], "head_outputs": None}
    saved.tasks = [record.model_copy(update=old_fields) for record in saved.tasks]
    saved.save(tmp_path)
    learner, images = sca_snn.load(tmp_path), tasks[0].test.images
    assert learner.get_class_names() == ["ant", "bee"] * 2
    assert torch.equal(learner.logits(images), saved.logits(images))
    assert learner.learn(load_classes(["cat", "bee"])).head_outputs == [4, 1]


def test_a_shared_head_assigns_the_same_classes_by_name():
    options = get_small_options("finetune", head="shared", neuron="relu", learning_rate=0.07)
    tasks = load_classes(["ant", "bee"]), load_classes(["bee", "ant"], 1)
    learner = learn_tasks(sca_snn.make_learner(**options), tasks[:1])
    assert learner.measure_forward_transfer(tasks[1].test)[1] > 0.85
    learner.learn(tasks[1])
    assert min(learner.accuracy(tasks[0].test, number) for number in (1, 2)) > 0.85
