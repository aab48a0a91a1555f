"""Invalid arguments from Python, and running out of memory."""

import numpy as np
import pytest
import torch
from helpers import TINY, format_options, make_patterns, read_files

import sca_snn
from sca_snn import InputError

SOURCE = make_patterns(seed=5)


@pytest.mark.parametrize(
    "arguments",
    [
        {"out": None},
        {"out": ""},
        {"out": "a\0b"},
        {"config": 3},
        {"stop_after": "two"},
        {"stop_after": 1.5},
        {"stop_after": True},
        {"on_task": "print"},
        {"retest": "perhaps"},
        {"method": ["sca"]},
        {"first_widths": 8},
        {"device": 0},
        {"data": 5},
        {"sources": [5]},
        {"sources": [None]},
    ],
    ids=repr,
)
def test_train_refuses_an_invalid_argument(tmp_path, steps, arguments):
    arguments = TINY | {"out": tmp_path / "run"} | arguments
    with pytest.raises(InputError):
        sca_snn.train(*arguments.pop("sources", [SOURCE]), **arguments)
    assert (steps, [*tmp_path.iterdir()]) == ([], [])


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        *((name, {"run": 5}) for name in ("learn", "evaluate")),
        *((name, {"source": 5}) for name in ("learn", "evaluate")),
        *((name, {"device": "gpu"}) for name in ("learn", "evaluate")),
        *((name, {"pixel_range": (1, 0)}) for name in ("learn", "evaluate")),
        ("learn", {"name": 5}),
        ("learn", {"epochs": 0}),
        ("learn", {"epochs": "many"}),
        ("learn", {"tasks": 2}),
        ("learn", {"learning_rate": 0.1}),
        ("learn", {"colour": 1}),
        ("evaluate", {"task": None}),
        ("evaluate", {"task": 4}),
        ("evaluate", {"task": True}),
        ("evaluate", {"task": 1.5}),
        ("evaluate", {"data_dir": 5}),
    ],
    ids=str,
)
def test_learn_and_evaluate_refuse_an_invalid_argument(run, steps, function, arguments):
    defaults = {"run": run, "source": SOURCE} | ({"task": 1} if function == "evaluate" else {})
    before = read_files(run)
    with pytest.raises(InputError):
        getattr(sca_snn, function)(**defaults | arguments)
    assert (steps, read_files(run)) == ([], before)


@pytest.mark.parametrize(
    "call",
    [
        lambda run: sca_snn.load(None),
        lambda run: sca_snn.load(run, device="gpu"),
        lambda run: sca_snn.remove_task(5),
        lambda run: sca_snn.remove_task(run / "missing"),
        lambda run: sca_snn.predict(run, 5, task=1),
        lambda run: sca_snn.predict(run, ["a.png"], task=1),
        lambda run: sca_snn.predict(run, "missing.png", task=1),
        lambda run: sca_snn.predict(run, task=[1]),
        lambda run: sca_snn.predict(run, task=1, pixel_range="wide"),
    ],
)
def test_other_functions_refuse_an_invalid_argument(run, call):
    before = read_files(run)
    with pytest.raises(InputError):
        call(run)
    assert read_files(run) == before


@pytest.mark.parametrize("options", [{"tasks": 2}, {"tasks": 2, "first_classes": 1}], ids=repr)
def test_a_task_incremental_task_of_one_class_is_refused(tmp_path, steps, options):
    with pytest.raises(InputError, match=r"(one|1) class"):
        sca_snn.train(make_patterns(3), out=tmp_path / "run", **TINY | options)
    assert (steps, [*tmp_path.iterdir()]) == ([], [])


def raise_cuda_error():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**60, np.uint8),
        lambda: torch.empty(2**60, dtype=torch.uint8),
        raise_cuda_error,
    ],
    ids=["numpy", "torch", "cuda"],
)
def test_running_out_of_memory_gives_status_1_and_names_the_settings(cli, steps, allocate):
    np.savez("data.npz", **SOURCE)
    steps.callbacks[1] = allocate
    result = cli("train", "--data", "data.npz", "--out", "run", *format_options(TINY))
    assert result.status == 1
    assert all(text in result.err for text in ("out of memory", "--batch-size", "--image-size"))


def test_another_runtime_error_is_not_reported_as_out_of_memory(tmp_path, steps):
    steps.callbacks[1] = lambda: torch.ones(2) @ torch.ones(3)
    with pytest.raises(RuntimeError) as caught:
        sca_snn.train(SOURCE, out=tmp_path, **TINY)
    assert type(caught.value) is RuntimeError
