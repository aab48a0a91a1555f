"""Layers inside a host program: its global torch state, and its threads."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from llvmlite import ir
from spiking_helpers import (
    assert_results_close,
    compute_spikes_and_gradients,
    create_layer,
    create_spikes,
)

from sca_snn import Signal
from sca_snn.spiking import concat_channels, encode_input, runtime
from sca_snn.spiking.backends.cpu.jit import Kernel
from sca_snn.spiking.backends.cpu.language import call_function
from sca_snn.spiking.backends.cpu.values import Value


@contextlib.contextmanager
def use_float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


HOST_STATES = {
    "inference mode": torch.inference_mode,
    "float64": use_float64_by_default,
    "default device": lambda: torch.device("meta"),
    "autocast": lambda: torch.autocast("cpu"),
}


def get_global_state():
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
    )


@pytest.mark.parametrize("host_state", HOST_STATES)
@pytest.mark.parametrize(
    "settings", [{}, {"weights": "float"}, {"backend": "plain"}, {"neuron": "relu"}], ids=str
)
def test_prediction_is_independent_of_global_state(host_state, settings):
    images, indices = create_spikes(2, 6, 6, 1) * 100, torch.tensor([0, 3])

    def create_layers():
        layers = create_layer(3, **settings), create_layer(9, **settings)
        return [layer.eval().requires_grad_(False) for layer in layers]

    def predict_rates(first, second):
        hidden = first(encode_input(images))
        return (
            second(concat_channels([(hidden, None), (hidden, indices)]), hidden).max_pool().rates()
        )

    expected, layers = predict_rates(*create_layers()), create_layers()
    with HOST_STATES[host_state]():
        original_state = get_global_state()
        actual = predict_rates(*layers)
        assert get_global_state() == original_state
    assert expected.any()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_layer_is_float32_under_another_default_dtype():
    expected = create_layer().state_dict()
    with use_float64_by_default():
        actual = create_layer().state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_gradients_are_independent_of_autocast():
    values = create_spikes(4, 2, 6, 6, 8)
    expected = compute_spikes_and_gradients(create_layer(8, 8), values)
    with torch.autocast("cpu"):
        actual = compute_spikes_and_gradients(create_layer(8, 8), values)
    assert_results_close(actual, expected, tolerance=0)


def test_threads_share_a_layer_from_its_first_call():
    # No other test compiles the kernels for 7 time steps.
    inputs = Signal(create_spikes(7, 8, 12, 12, 16))
    expected = create_layer(16, 16, backend="plain", time_steps=7).eval()(inputs).values
    layer = create_layer(16, 16, time_steps=7).eval().requires_grad_(False)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: torch.equal(layer(inputs).values, expected), range(40)))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_kernels_run_on_torch_threads(thread_count):
    @Kernel
    def write_thread_id(job, output):
        output.store(job, Value(call_function("pthread_self", ir.IntType(64), []), torch.int64))

    torch.set_num_threads(thread_count)
    write_thread_id(8, thread_ids := torch.zeros(8, dtype=torch.int64))
    assert len(thread_ids.unique()) == thread_count


@pytest.mark.parametrize(
    ("variable", "quota", "expected"), [(None, 1, 1), (None, 64, 8), ("8", 1, 8)]
)
def test_thread_count_follows_the_cpu_quota(variable, quota, expected, monkeypatch):
    thread_counts = [8]
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": variable} if variable else {})
    monkeypatch.setattr(runtime.joblib, "cpu_count", lambda: quota)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    runtime.limit_threads_to_available_cores.__wrapped__()
    assert thread_counts[-1] == expected
