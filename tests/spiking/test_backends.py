"""Every back end against the plain PyTorch reference, and the registry."""

import itertools
import os
import subprocess
import sys

import pytest
import torch
from helpers import TINY
from hypothesis import given
from hypothesis import strategies as st
from spiking_helpers import (
    CPU_BACKENDS,
    assert_results_close,
    compute_spikes_and_gradients,
    create_layer,
    create_spikes,
)

import sca_snn
from sca_snn import Signal
from sca_snn.settings.backends import BACKENDS, BackendSpec
from sca_snn.spiking import LIFParameters, concat_channels
from sca_snn.spiking.backends import select_backend
from sca_snn.spiking.backends.compiled import CompiledBackend, compile_dynamic
from sca_snn.spiking.backends.cpu import onednn
from sca_snn.spiking.backends.pytorch import PyTorchBackend
from sca_snn.spiking.backends.snntorch import create_leaky_neuron

ACCELERATED_CASES = [
    (name, gradient)
    for name in CPU_BACKENDS
    for gradient in BACKENDS[name].gradients
    if name != "plain"
]


@pytest.fixture
def register_backend(monkeypatch):
    def register(name, backend_class):
        # The test module is not importable by name, so the class is published on one that is.
        monkeypatch.setattr("spiking_helpers.ExtraBackend", backend_class, raising=False)
        spec = BackendSpec(default_class="spiking_helpers:ExtraBackend")
        monkeypatch.setitem(BACKENDS, name, spec)

    yield register
    select_backend.cache_clear()


@pytest.mark.parametrize(("backend", "gradient"), ACCELERATED_CASES)
@given(
    geometry=st.tuples(
        st.integers(1, 20), st.integers(1, 20), st.sampled_from((1, 3)), st.integers(1, 2)
    ),
    options=st.fixed_dictionaries(
        {
            "weights": st.sampled_from(("int8", "float")),
            "time_steps": st.integers(1, 5),
            "norm": st.booleans(),
            "seed": st.integers(0, 99),
            "membrane_decay": st.sampled_from((0.5, 0.9)),
            "threshold": st.sampled_from((1.0, 0.6)),
        }
    ),
    mode=st.sampled_from(("training", "frozen norm", "evaluation")),
    with_residual=st.booleans(),
    constant_input=st.booleans(),
)
def test_backend_matches_the_reference(
    backend, gradient, geometry, options, mode, with_residual, constant_input
):
    time_steps = 1 if constant_input else options["time_steps"]
    values = create_spikes(time_steps, 3, 5, 4, geometry[0], seed=options["seed"])
    results, states = [], []
    for name in (backend, "plain"):
        layer = create_layer(*geometry, backend=name, gradient=gradient, **options)
        layer.train(mode != "evaluation").norm.train(mode == "training")
        results.append(compute_spikes_and_gradients(layer, values, with_residual))
        states.append(layer.state_dict())
        if backend == "snntorch":  # torch's batch norm tracks the unbiased variance.
            del states[-1]["norm.variance"]
    assert_results_close(*results)
    torch.testing.assert_close(*states)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@given(grad_channels=st.integers(0, 6), quantize=st.booleans(), needs_weight_grad=st.booleans())
def test_a_fully_connected_layer_has_the_reference_gradients(
    dtype, grad_channels, quantize, needs_weight_grad
):
    generator = torch.Generator().manual_seed(0)
    grad, weight = (torch.randn(size, generator=generator) for size in ((5, 1, 1, 7), (7, 1, 1, 6)))
    inputs, results = create_spikes(5, 1, 1, 6), []
    for name in ("native", "plain"):
        backend = select_backend(name, "cpu", True)
        arguments = backend.pack_weight(weight, 1, quantize), grad_channels, needs_weight_grad
        results.append(backend.convolve_backward(grad.to(dtype), inputs, *arguments))
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_parity_inputs_cause_spikes_and_gradients(backend):
    layer, values = create_layer(backend=backend), create_spikes(4, 3, 5, 4, 5)
    spikes, gradients = compute_spikes_and_gradients(layer, values)
    assert 0.05 < spikes.float().mean() < 0.95
    assert all(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@given(st.lists(st.none() | st.lists(st.integers(0, 5), min_size=1), min_size=1, max_size=4))
def test_concat_channels_equals_indexing_and_concatenation(backend, selections):
    sources = [create_spikes(2, 3, 9, 9, 6, seed=seed) for seed in range(len(selections))]
    pairs = list(zip(sources, selections, strict=True))
    parts = [(Signal(values), indices and torch.tensor(indices)) for values, indices in pairs]
    expected = torch.cat([values[..., indices or slice(None)] for values, indices in pairs], -1)
    assert torch.equal(concat_channels(parts, backend).values, expected)


def test_a_registered_backend_is_selected_by_the_setting(register_backend, stream):
    class CountingBackend(PyTorchBackend):
        call_count = 0

        def run_layer(self, *arguments):
            CountingBackend.call_count += 1
            return super().run_layer(*arguments)

    torch.set_num_threads(1)
    options = TINY | {"epochs": 1}
    with pytest.raises(sca_snn.InputError, match="'counting', but should be one of native, plain"):
        sca_snn.SCA(**options, backend="counting")
    register_backend("counting", CountingBackend)
    logits = []
    for backend in ("plain", "counting"):
        assert CountingBackend.call_count == 0
        learner = sca_snn.SCA(**options, backend=backend)
        learner.learn(stream[0], progress=False)
        logits.append(learner.logits(stream[0].test.images, 1))
    assert CountingBackend.call_count > 0
    assert torch.equal(*logits)


def test_the_reference_backend_does_not_import_llvmlite():
    program = """
import sys, torch
from sca_snn import LayerSettings, SpikingConv
from sca_snn.spiking import concat_channels, encode_input
layer = SpikingConv(3, 4, settings=LayerSettings(backend="plain"))
output = layer(encode_input(torch.zeros(2, 4, 4, 1, dtype=torch.uint8)))
concat_channels([(output, None)] * 2, "plain").rates().sum().backward()
sys.exit("llvmlite" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_native_selects_the_compiled_backend_on_cuda():
    assert type(select_backend("native", "cuda", True)) is CompiledBackend
    assert type(select_backend("snntorch", "cuda", False)) is CompiledBackend
    assert type(select_backend("plain", "cuda", True)) is PyTorchBackend


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("training", [True, False])
def test_compiled_functions_match_the_reference_and_compile_once(register_backend, training):
    """This runs the CUDA back end on the CPU, with a compiler that only records its graphs."""
    graphs, compiled = {}, {}

    class TracingBackend(CompiledBackend):
        def fuse_function(self, function):
            def record_graph(graph, _inputs):
                graphs.setdefault(function.__name__, []).append(graph)
                return graph

            return compiled.setdefault(function, compile_dynamic(function, record_graph))

    torch.compiler.reset()
    register_backend("tracing", TracingBackend)
    for steps, images, side, channels in ((1, 7, 7, 7), (4, 3, 5, 16), (4, 9, 1, 11), (4, 4, 4, 4)):
        values = create_spikes(steps, images, side, side, 5)
        layers = [create_layer(5, channels, backend=name) for name in ("tracing", "plain")]
        results = [compute_spikes_and_gradients(layer.train(training), values) for layer in layers]
        assert results[0][0].any()
        assert_results_close(*results)
    graph_counts = {name: len(recorded) for name, recorded in graphs.items()}
    assert graph_counts == {"norm_lif_forward": 1, "_scale_sums": 1, "_average_rows": 1}


def test_the_snntorch_backend_uses_snntorch_neurons_and_surrogates():
    assert type(create_leaky_neuron(LIFParameters())).__module__.startswith("snntorch")
    values = create_spikes(4, 2, 4, 4, 5)
    layers = [create_layer(backend="snntorch", surrogate=name) for name in ("triangle", "atan")]
    triangle, atan = (compute_spikes_and_gradients(layer, values) for layer in layers)
    assert torch.equal(triangle[0], atan[0])
    assert not torch.allclose(triangle[1][0], atan[1][0], atol=0.01)


@pytest.mark.parametrize("gradient", ["rate", "bptt"])
def test_bfloat16_gradients_are_close_to_float32(gradient, monkeypatch):
    values = create_spikes(4, 4, 6, 6, 5)
    expected = compute_spikes_and_gradients(create_layer(gradient=gradient), values)
    monkeypatch.setattr(onednn, "has_bfloat16", lambda: True)
    actual = compute_spikes_and_gradients(create_layer(gradient=gradient, precision="auto"), values)
    assert_results_close(actual, expected, tolerance=0.03)
    assert not torch.equal(actual[1][1], expected[1][1])


def test_onednn_and_sparse_convolutions_give_equal_results(monkeypatch):
    values, results = create_spikes(4, 4, 6, 6, 70), []
    for has_int8_convolution in (onednn.can_call_int8_convolution, lambda: False):
        monkeypatch.setattr(onednn, "has_int8_convolution", has_int8_convolution)
        results.append(compute_spikes_and_gradients(create_layer(70).eval(), values))
    assert_results_close(*results, tolerance=0)


def test_cpu_backend_is_correct_at_every_shape():
    shapes = (3, 6, 8, 19, 128), (6, 16), (1, 3), (1, 2), (1, 2, 4, 7, 12)
    for *geometry, side in itertools.product(*shapes):
        values = create_spikes(4, 5, side, side, geometry[0])
        actual = compute_spikes_and_gradients(create_layer(*geometry).eval(), values)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.backends.mkldnn, "enabled", False)
            reference = create_layer(*geometry, backend="plain").eval()
            assert_results_close(actual, compute_spikes_and_gradients(reference, values))


@pytest.mark.skipif(not onednn.has_int8_convolution(), reason="the previous test covers this CPU")
def test_cpu_backend_is_correct_with_avx2_only():
    test = f"{__file__}::test_cpu_backend_is_correct_at_every_shape"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    command = [sys.executable, "-m", "pytest", "-n0", test]
    assert subprocess.run(command, env=environment).returncode == 0
