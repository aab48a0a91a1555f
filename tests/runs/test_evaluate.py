import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, make_patterns, read_files, write_image_directory
from hypothesis import given
from hypothesis import strategies as st

import sca_snn
from sca_snn import InputError
from sca_snn.runs.evaluate import build_evaluation
from sca_snn.settings import RECIPES, drop_unused_settings

NAMES = ["ant", "bee", "cat", "dog"]
ARRAYS = make_patterns(4)
MLP = {
    "network": "mlp",
    "widths": (32,),
    "neuron": "relu",
    "epochs": 20,
    "learning_rate": 0.1,
    "device": "cpu",
}
METHODS_AND_SCENARIOS = [
    (method, scenario)
    for method, recipe in RECIPES.items()
    for scenario in ("task", "class")
    if recipe.needs.get("scenario", [scenario])[0] == scenario
]


def select_test_images(labels, names=NAMES):
    """A source without a test split, with the test images of `labels` in that class order."""
    images = np.concatenate([ARRAYS["x_test"][ARRAYS["y_test"] == label] for label in labels])
    return {
        "x_train": images,
        "y_train": np.repeat(np.arange(len(labels)), len(images) // len(labels)),
        "classes": [names[label] for label in labels],
    }


@pytest.fixture(scope="module")
def named_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("named")
    sca_snn.train(ARRAYS | {"classes": NAMES}, out=run, method="finetune", **MLP)
    return run


@pytest.mark.parametrize(("method", "scenario"), METHODS_AND_SCENARIOS)
def test_evaluate_reproduces_the_last_row_of_the_accuracy_matrix(tmp_path, method, scenario):
    options = {"method": method, "scenario": scenario, "epochs": 1, "neuron": "relu"}
    options = drop_unused_settings(TINY | options | {"batch_size": 48})
    results = sca_snn.train(ARRAYS | {"classes": NAMES}, tasks=2, out=tmp_path, **options)
    for task, labels in ((1, [1, 0]), (2, [3, 2])):
        evaluation = sca_snn.evaluate(tmp_path, select_test_images(labels), task=task)
        assert evaluation["accuracy"] == results["accuracy"][-1][task - 1]
        expected_classes = NAMES if scenario == "class" else NAMES[2 * task - 2 : 2 * task]
        assert evaluation["classes"] == expected_classes


@given(st.lists(st.integers(0, 3), min_size=1, unique=True))
def test_scores_depend_on_neither_the_order_nor_the_subset_of_classes(named_run, labels):
    expected = sca_snn.evaluate(named_run, ARRAYS | {"classes": NAMES}, progress=False)
    actual = sca_snn.evaluate(named_run, select_test_images(labels), progress=False)
    assert expected["accuracy"] > 0.6
    for label, row in enumerate(actual["confusion"]):
        assert row == (expected["confusion"][label] if label in labels else [0] * 4)


def test_the_command_uses_the_test_split_or_else_every_image(cli, named_run):
    before = read_files(named_run)
    write_image_directory(Path("split"), ARRAYS, NAMES)
    write_image_directory(Path("flat"), ARRAYS, NAMES, splits=())
    for source, count in (("split", 8), ("flat", 24)):
        evaluation = json.loads(cli("evaluate", named_run, "--data", source, "--json").out)
        assert list(evaluation) == ["accuracy", "classes", "confusion", "per_class"]
        assert [score["count"] for score in evaluation["per_class"].values()] == [count] * 4
    result = cli("evaluate", named_run, "--data", "flat")
    assert f"Accuracy {evaluation['accuracy']:.2%} on 96 images" in result.out
    assert result.out.splitlines()[3].split()[-4:] == [*map(str, evaluation["confusion"][1])]
    assert read_files(named_run) == before


def test_rows_of_the_confusion_matrix_are_true_classes():
    evaluation = build_evaluation(np.array([0, 0, 0, 1]), np.array([0, 2, 2, 1]), ["a", "b", "c"])
    assert evaluation["confusion"] == [[1, 0, 2], [0, 1, 0], [0, 0, 0]]
    assert evaluation["accuracy"] == 0.5
    assert evaluation["per_class"] == {
        "a": {"accuracy": 1 / 3, "count": 3},
        "b": {"accuracy": 1, "count": 1},
        "c": {"accuracy": None, "count": 0},
    }


def test_an_unknown_class_is_refused_with_the_near_match(named_run):
    with pytest.raises(InputError, match=r"'Cat'.*did you mean 'cat'"):
        sca_snn.evaluate(named_run, select_test_images([2], ["", "", "Cat"]))


def test_numbered_classes_of_two_tasks_stay_apart(tmp_path):
    second = make_patterns(seed=5)
    sca_snn.train(make_patterns(), out=tmp_path, method="joint", scenario="class", **MLP)
    results = sca_snn.learn(tmp_path, second)
    with pytest.raises(InputError, match="--task"):
        sca_snn.evaluate(tmp_path, second)
    evaluation = sca_snn.evaluate(tmp_path, second, task=2)
    assert evaluation["accuracy"] == results["accuracy"][-1][-1]
    assert evaluation["classes"] == ["0 (task 1)", "1 (task 1)", "0 (task 2)", "1 (task 2)"]
    assert [score["count"] for score in evaluation["per_class"].values()] == [0, 0, 8, 8]


def test_a_16_bit_run_scales_its_inputs_once(cli):
    arrays = {k: v.astype(np.uint16) * 16 if k[0] == "x" else v for k, v in ARRAYS.items()}
    results = sca_snn.train(arrays, out="run", method="finetune", **MLP)
    assert sca_snn.evaluate("run", arrays)["accuracy"] == results["final_accuracy"] > 0.6
    np.savez("signed.npz", **ARRAYS | {k: ARRAYS[k] / 127.5 - 1 for k in ("x_train", "x_test")})
    result = cli("evaluate", "run", "--data", "signed.npz", "--pixel-range", "-1,1", "--json")
    assert json.loads(result.out)["accuracy"] == pytest.approx(results["final_accuracy"], abs=0.05)
