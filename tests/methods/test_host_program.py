"""A learner inside a host program, which has its own global torch state and its own threads."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import get_small_options, learn_tasks, list_tensor_files

import sca_snn
from sca_snn.methods.sca import learner as sca_learner

CASES = {
    "sca": get_small_options("sca", epochs=1),
    "sca-class": get_small_options("sca", "class", epochs=1, weights="float"),
    "multimodal": get_small_options("multimodal", epochs=1),
    "icarl": get_small_options("icarl", "class", epochs=1, neuron="relu"),
    "dualnet": get_small_options("dualnet", epochs=1, rounds=0),
    "mlp": get_small_options("ewc", epochs=1, network="mlp", neuron="relu"),
}


@contextlib.contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


HOST_STATES = {
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "float64": use_float64,
    "default device": lambda: torch.device("meta"),
    "autocast": lambda: torch.autocast("cpu"),
}


@pytest.fixture(scope="module")
def saved_models(stream, tmp_path_factory):
    directories = {case: tmp_path_factory.mktemp(case) for case in CASES}
    for case, directory in directories.items():
        learn_tasks(sca_snn.make_learner(**CASES[case]), stream[:2]).save(directory)
    return directories


def run_queries(learner, test, task):
    outputs = [learner.probabilities(test.images, task), learner.logits(test.images[:0], task)]
    if learner.settings.scenario == "class":
        outputs.append(learner.logits(test.images.numpy()))
    if learner.settings.neuron == "lif":
        outputs.extend(learner.spikes(test.images[:2], task).values())
    return [*outputs, learner.accuracy(test, task)]


@pytest.mark.parametrize("case", CASES)
def test_loading_and_predicting_ignore_the_global_torch_state(saved_models, stream, case):
    expected = run_queries(sca_snn.load(saved_models[case]), stream[1].test, 2)
    for name, enter_state in HOST_STATES.items():
        rng_state = torch.get_rng_state()
        with enter_state():
            learner = sca_snn.load(saved_models[case])
            inside = run_queries(learner, stream[1].test, 2)
        outside = run_queries(learner, stream[1].test, 2)
        torch.testing.assert_close([inside, outside], [expected] * 2, rtol=0, atol=0, msg=name)
        assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize("case", ["sca-class", "mlp"])
def test_training_ignores_the_global_torch_state(saved_models, stream, tmp_path, case):
    with contextlib.ExitStack() as stack:
        for enter_state in HOST_STATES.values():
            stack.enter_context(enter_state())
        learn_tasks(sca_snn.make_learner(**CASES[case]), stream[:2]).save(tmp_path)
    assert list_tensor_files(tmp_path) == list_tensor_files(saved_models[case])


@pytest.mark.parametrize("case", ["sca-class", "multimodal"])
def test_threads_predict_as_one_thread_does(saved_models, stream, monkeypatch, request, case):
    monkeypatch.setattr(sca_learner, "MAX_CACHED_SUBNETWORKS", 1)
    switch_interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(switch_interval))
    sys.setswitchinterval(1e-5)
    learner, tasks = sca_snn.load(saved_models[case]), [1, 2] * 4

    def query_task(task):
        return run_queries(learner, stream[task - 1].test, task)

    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(query_task, tasks))
    torch.testing.assert_close(actual, [query_task(1), query_task(2)] * 4, rtol=0, atol=0)
