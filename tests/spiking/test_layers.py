"""The layer's results, its input checks and its caches."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from spiking_helpers import CPU_BACKENDS, compute_spikes_and_gradients, create_layer, create_spikes
from torch.func import functional_call

from sca_snn import InputError, LayerSettings, Signal, SpikingConv, SpikingLinear
from sca_snn.spiking.backends.cpu.backend import CPUBackend
from sca_snn.spiking.functional import spiking_conv2d
from sca_snn.spiking.neuron import lif_forward

INPUTS = Signal(create_spikes(4, 2, 4, 4, 5))
ZERO_INPUT = Signal(torch.zeros(4, 1, 1, 1, 1, dtype=torch.uint8))


def test_the_neuron_matches_a_worked_example():
    # A current of 0.7 gives potentials 0.7 and 1.05, then a reset. Exactly 1 causes no spike.
    currents = torch.tensor([0.7, 1.0, 1.1, 0.5]).expand(4, 4)
    expected = [[0, 1, 0, 1], [0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0]]
    assert lif_forward(currents).T.tolist() == expected


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_lif_parameters_determine_the_spikes(backend):
    # A current of 0.7 gives potentials 0.7, 1.33, 1.897 and, after the reset, 0.7.
    layer = create_layer(1, 1, 1, norm=False, backend=backend, membrane_decay=0.9, threshold=1.5)
    torch.nn.init.constant_(layer.norm.bias, 0.7)
    assert layer(ZERO_INPUT).values.flatten().tolist() == [0, 0, 1, 0]


def test_the_rate_gradient_matches_a_worked_example():
    # u = 0.7, 1.05, 0.7, 1.05 and p = 1, 1.5, 1, 1.5, so the gradient is (0.7 + 0.95 * 1.5) / 2.
    layer = create_layer(1, 1, 1, norm=False)
    torch.nn.init.constant_(layer.norm.bias, 0.7)
    layer(ZERO_INPUT).rates().sum().backward()
    assert layer.norm.bias.grad.item() == pytest.approx(1.0625)


def test_a_linear_layer_is_a_matrix_product():
    layer = SpikingLinear(12, 6, norm=False, settings=LayerSettings(weights="float"))
    values = create_spikes(4, 5, 2, 2, 3)
    expected = lif_forward(values.flatten(2).float() @ layer.weight.flatten(1).T)
    assert expected.any()
    assert torch.equal(layer(Signal(values)).values.flatten(2).float(), expected)


@pytest.mark.parametrize("neuron", ["lif", "relu"])
@pytest.mark.parametrize(("norm", "expected"), [(True, 0.5), (False, 1.0)])
def test_initial_gain_sets_only_a_batch_norm_weight(neuron, norm, expected):
    layer = SpikingLinear(3, 2, norm=norm, settings=LayerSettings(neuron=neuron, initial_gain=0.5))
    assert layer.norm.weight.tolist() == [expected] * 2


def test_a_relu_layer_keeps_time_steps_separate():
    layer = create_layer(neuron="relu").eval()
    expected = torch.cat([layer(Signal(step[None])).values for step in INPUTS.values])
    assert expected.shape == (4, 2, 4, 4, 7)
    torch.testing.assert_close(layer(INPUTS).values, expected)


@pytest.mark.parametrize("create_graph", [False, True])
@given(
    channels=st.sampled_from([3, 32, 37]),
    size=st.integers(1, 7),
    kernel=st.sampled_from([1, 3, 5]),
    stride=st.integers(1, 3),
    norm=st.booleans(),
)
def test_a_relu_layer_has_the_gradients_of_conv2d(
    create_graph, channels, size, kernel, stride, norm
):
    generator = torch.Generator().manual_seed(0)
    options = {"norm": norm, "linear": True, "settings": LayerSettings(neuron="relu")}
    layer = SpikingConv(channels, 9, kernel, stride, generator=generator, **options).eval()
    values = torch.randn(1, 2, size, size, channels, generator=generator).requires_grad_()

    def compute_gradients(output):
        operands = values, layer.weight
        gradients = torch.autograd.grad(output.square().sum(), operands, create_graph=create_graph)
        if create_graph:
            return torch.autograd.grad(sum(grad.square().mean() for grad in gradients), operands)
        return gradients

    operands = (tensor.permute(0, 3, 1, 2).double() for tensor in (values[0], layer.weight))
    expected = compute_gradients(torch.conv2d(*operands, None, stride, kernel // 2))
    for actual, grad in zip(compute_gradients(layer(Signal(values)).values), expected, strict=True):
        assert (actual - grad).norm() <= 1e-4 * grad.norm()


def test_a_relu_layer_gives_per_sample_gradients_with_vmap():
    layer = SpikingConv(32, 8, settings=LayerSettings(neuron="relu")).eval()
    images = torch.rand(3, 4, 4, 32, generator=torch.Generator().manual_seed(0))

    def compute_loss(weight, image):
        return functional_call(layer, {"weight": weight}, (Signal(image[None, None]),)).values.sum()

    actual = torch.func.vmap(torch.func.grad(compute_loss), (None, 0))(layer.weight, images)
    expected = [torch.autograd.grad(compute_loss(layer.weight, x), layer.weight)[0] for x in images]
    torch.testing.assert_close(actual, torch.stack(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("gradient", ["rate", "bptt"])
def test_gradients_reach_float_inputs(gradient):
    layer, values = create_layer(gradient=gradient).eval(), INPUTS.values.float()
    steps = 1 if gradient == "rate" else 4
    proxy = torch.zeros(steps, *values.shape[1:], requires_grad=True)
    layer(Signal(values, proxy)).rates().sum().backward()
    layer(Signal(values.requires_grad_())).rates().sum().backward()
    assert proxy.grad.any()
    torch.testing.assert_close(values.grad, (proxy.grad * steps / 4).expand_as(values))


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("time_steps", [2, 3, 5])
def test_a_mismatched_time_step_count_is_rejected(backend, time_steps):
    with pytest.raises(InputError, match=f"has {time_steps} time steps.*time_steps=4"):
        create_layer(backend=backend)(Signal(create_spikes(time_steps, 2, 4, 4, 5)))


def test_a_mismatched_channel_count_is_rejected():
    with pytest.raises(InputError, match="has 5 channels, but the layer expects 6"):
        create_layer(6)(INPUTS)
    layer, norm = create_layer(), create_layer(5, 3).norm
    with pytest.raises(InputError, match="norm has 3 channels, but the weight 7"):
        spiking_conv2d(INPUTS, layer.weight, norm, settings=layer.settings)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_a_constant_residual_is_added_at_every_time_step(backend):
    layer, residual = create_layer(backend=backend), create_spikes(1, 2, 4, 4, 7)
    assert torch.equal(layer(INPUTS, Signal(residual)).values, layer(INPUTS).values + residual)


def test_no_state_is_kept_between_calls():
    layer = create_layer().eval()
    expected = layer(INPUTS).values
    layer(Signal(create_spikes(4, 3, 6, 6, 5, seed=1)))
    assert torch.equal(layer(INPUTS).values, expected)


def test_the_functional_form_differentiates_a_generated_weight():
    layer = create_layer()
    generated = layer.weight * 1
    output = spiking_conv2d(INPUTS, generated, layer.norm, settings=layer.settings, training=True)
    (actual,) = torch.autograd.grad(output.rates().sum(), generated)
    (expected,) = torch.autograd.grad(layer(INPUTS).rates().sum(), layer.weight)
    assert expected.any()
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("inference_mode", [False, True])
def test_a_frozen_weight_is_packed_once(monkeypatch, inference_mode):
    calls, pack_weight = [], CPUBackend.pack_weight
    monkeypatch.setattr(
        CPUBackend, "pack_weight", lambda *a, **k: calls.append(a) or pack_weight(*a, **k)
    )
    with torch.inference_mode(inference_mode), torch.no_grad():
        layer = create_layer().eval()
        for _ in range(3):
            layer(INPUTS)
    assert len(calls) == 1


@pytest.mark.parametrize("inference_mode", [False, True])
def test_a_frozen_layer_uses_weights_that_are_loaded_in_place(inference_mode):
    other = create_layer(seed=1).eval()
    with torch.inference_mode(inference_mode):
        # In inference mode, a deep copy consists of tensors without version counters.
        layer = copy.deepcopy(create_layer().eval().requires_grad_(False))
        layer(INPUTS)
        layer.load_state_dict(other.state_dict())
        assert torch.equal(layer(INPUTS).values, other(INPUTS).values)


@pytest.mark.parametrize("name", ["weight", "norm.bias"])
def test_generated_tensors_at_one_address_are_not_confused(name):
    layer = create_layer().eval().requires_grad_(False)
    buffer = layer.get_parameter(name).numpy().copy()
    for seed in range(1, 4):
        reference, source = create_layer().eval(), create_layer(seed=seed).get_parameter(name)
        reference.get_parameter(name).data = source.data
        buffer[:] = source.detach().numpy()
        # Every such tensor has the same address and version 0, as when an allocator reuses memory.
        actual = functional_call(layer, {name: torch.from_numpy(buffer)}, (INPUTS,))
        assert torch.equal(actual.values, reference(INPUTS).values)


def test_evaluation_mode_uses_the_result_of_a_fused_optimizer_step():
    """Fused optimizers do not increment version counters."""
    layer, reference = create_layer().eval(), create_layer().eval()
    with torch.no_grad():
        original = layer(INPUTS).values
    layer(INPUTS).rates().sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.05, fused=True).step()
    reference.load_state_dict(layer.state_dict())
    with torch.no_grad():
        assert not torch.equal(reference(INPUTS).values, original)
        assert torch.equal(layer(INPUTS).values, reference(INPUTS).values)


def test_caches_filled_in_inference_mode_support_a_backward_pass():
    layers = [create_layer().eval().requires_grad_(False) for _ in range(2)]
    with torch.inference_mode():
        layers[0](INPUTS)
    actual, expected = (compute_spikes_and_gradients(layer, INPUTS.values) for layer in layers)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
