"""The neuron's settings, on every back end, against snnTorch's neuron and surrogate gradients."""

import pytest
import snntorch
import torch
from snntorch import surrogate
from spiking_helpers import (
    assert_results_close,
    compute_spikes_and_gradients,
    create_layer,
    create_spikes,
)
from torch.nn import functional

import sca_snn
from sca_snn import InputError, LayerSettings
from sca_snn.spiking.signal import Signal, to_grad_proxy


def create_triangle(width=1.0):
    return surrogate.custom_surrogate(
        lambda margin, grad, _: grad * (width - margin.abs()).clamp(min=0) / width**2
    )


# Our settings, and the same neuron in the arguments of snntorch.Leaky.
CASES = [
    ({"membrane_decay": 0.9}, {"beta": 0.9}),
    ({"membrane_decay": 0.0}, {"beta": 0.0}),
    ({"membrane_decay": 1.0, "threshold": 1.7}, {"beta": 1.0, "threshold": 1.7}),
    ({"reset": "subtract", "threshold": 0.6}, {"reset_mechanism": "subtract", "threshold": 0.6}),
    ({"learn_decay": True}, {"learn_beta": True}),
    (
        {"learn_decay": True, "reset": "subtract"},
        {"learn_beta": True, "reset_mechanism": "subtract"},
    ),
    ({"surrogate_width": 0.5}, {"spike_grad": create_triangle(0.5)}),
    ({"surrogate": "atan"}, {"spike_grad": surrogate.atan()}),
    ({"surrogate": "atan", "surrogate_width": 0.5}, {"spike_grad": surrogate.atan(4)}),
    ({"surrogate": "sigmoid", "surrogate_width": 5}, {"spike_grad": surrogate.sigmoid(5)}),
    ({"surrogate": "fast_sigmoid"}, {"spike_grad": surrogate.fast_sigmoid()}),
    (
        {"surrogate": "fast_sigmoid", "surrogate_width": 5},
        {"spike_grad": surrogate.fast_sigmoid(5)},
    ),
    (
        {"surrogate": "straight_through_estimator"},
        {"spike_grad": surrogate.straight_through_estimator()},
    ),
]
# The first and the last are clamped, and so have no gradient.
LEARNED_DECAYS = torch.linspace(-0.05, 1.05, 18)


def run_snntorch(layer, values, leaky_options):
    """Compute `compute_spikes_and_gradients` of a 1x1 layer with torch and snnTorch only."""
    is_rate = layer.settings.gradient == "rate"
    defaults = {"beta": 0.5, "spike_grad": create_triangle(), "reset_mechanism": "zero"}
    if layer.decay is not None:
        defaults["beta"] = LEARNED_DECAYS.clone()
    neuron = snntorch.Leaky(**defaults | leaky_options)
    grad_proxy = torch.zeros(1 if is_rate else 4, *values.shape[1:], requires_grad=True)
    weight, norm = layer.weight.flatten(1), layer.norm
    currents = functional.linear(values.float(), weight)
    if is_rate:  # The gradient is that of a constant input, at the actual currents.
        mean_input = values.float().mean(0, keepdim=True) + grad_proxy
        currents = currents.detach() + to_grad_proxy(functional.linear(mean_input, weight))
    else:
        currents = currents + functional.linear(grad_proxy, weight)
    spikes = torch.stack([neuron(current + norm.bias)[0] for current in currents])
    output = spikes.mean(0, keepdim=True) if is_rate else spikes
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    leaves = grad_proxy, layer.weight, *neuron.parameters(), norm.bias
    return spikes.detach().byte(), torch.autograd.grad((output * direction).sum(), leaves)


@pytest.mark.parametrize(
    ("backend", "gradient"),
    [
        *((name, gradient) for name in ("native", "plain") for gradient in ("rate", "bptt")),
        ("snntorch", "bptt"),
    ],
)
@pytest.mark.parametrize(("options", "leaky_options"), CASES, ids=[str(o) for o, _ in CASES])
def test_each_option_equals_snntorch(backend, gradient, options, leaky_options):
    settings = {"backend": backend, "gradient": gradient, "weights": "float"} | options
    layer, values = create_layer(5, 18, 1, norm=False, **settings), create_spikes(4, 3, 5, 4, 5)
    if layer.decay is not None:
        layer.decay.data.copy_(LEARNED_DECAYS)
    expected = run_snntorch(layer, values, leaky_options)
    assert 0.05 < expected[0].float().mean() < 0.95
    assert all(gradient.any() for gradient in expected[1])
    assert_results_close(compute_spikes_and_gradients(layer, values), expected)


@pytest.mark.parametrize("gradient", ["rate", "bptt"])
def test_the_sigmoid_gradient_is_finite_far_from_the_threshold(gradient):
    values = create_spikes(4, 3, 5, 4, 5) * 40
    options = {"norm": False, "surrogate": "sigmoid", "gradient": gradient}
    layers = [create_layer(5, 18, backend=name, **options) for name in ("native", "plain")]
    assert_results_close(*(compute_spikes_and_gradients(layer, values) for layer in layers))


def test_selected_neurons_keep_their_learned_decays():
    layer, indices = create_layer(5, 18, learn_decay=True).eval(), torch.tensor([1, 9, 17])
    layer.decay.data.copy_(LEARNED_DECAYS)
    inputs = Signal(create_spikes(4, 2, 4, 4, 5))
    expected = layer(inputs).values[..., indices]
    assert torch.equal(layer.select_neurons(indices)(inputs).values, expected)


@pytest.mark.parametrize("reuse", ["inherit", "lateral"])
def test_a_learned_decay_is_trained_saved_and_loaded(reuse, stream, tmp_path):
    torch.set_num_threads(1)
    options = {"learn_decay": True, "membrane_decay": 0.8, "reset": "subtract", "epochs": 1}
    learner = sca_snn.SCA(
        **options, first_widths=(8, 8, 12, 12), batch_size=16, device="cpu", reuse=reuse
    )
    for task in stream[:2]:
        learner.learn(task, progress=False)
    assert (learner.columns[1].layers[3].decay != 0.8).any()
    learner.save(tmp_path / "run")
    images = stream[1].test.images
    assert torch.equal(sca_snn.load(tmp_path / "run").logits(images, 2), learner.logits(images, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"membrane_decay": 1.5}, "membrane_decay .* less than or equal to 1"),
        ({"threshold": 0}, "threshold .* greater than"),
        ({"surrogate_width": 0}, "surrogate_width .* greater than"),
        ({"reset": "none"}, "reset .* 'zero' or 'subtract'"),
        ({"neuron": "relu", "threshold": 2}, "threshold .* with neuron='relu'"),
        ({"learn_decay": True, "time_steps": 1}, "learn_decay .* at least 2 time steps"),
        ({"surrogate": "straight_through_estimator", "surrogate_width": 2}, "which is constant"),
        ({"tau": 2}, "membrane_decay.* beta"),
        ({"decay": 0.9}, "membrane_decay.* beta"),
    ],
)
def test_invalid_neuron_settings_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        LayerSettings.from_options(**options)
