"""Seeded layers and inputs for the tests in spiking/."""

import torch

from sca_snn import LayerSettings, Signal, SpikingConv
from sca_snn.settings.backends import BACKENDS

# On a CPU, triton is the same class as native.
CPU_BACKENDS = [name for name in BACKENDS if name != "triton"]


def create_layer(
    inputs=5,
    outputs=7,
    kernel=3,
    stride=1,
    *,
    norm=True,
    seed=0,
    **settings,
):
    generator = torch.Generator().manual_seed(seed)
    settings = LayerSettings(**{"precision": "float32"} | settings)
    options = {"norm": norm, "settings": settings}
    layer = SpikingConv(inputs, outputs, kernel, stride, generator=generator, **options)
    with torch.no_grad():
        layer.norm.bias.uniform_(0, 0.7, generator=generator)
        if norm:
            layer.norm.weight.uniform_(0.7, 1.4, generator=generator)
    return layer


def create_spikes(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(3, shape, generator=generator, dtype=torch.uint8)


def compute_spikes_and_gradients(layer, values, with_residual=False):
    """Return the output, and a random loss's gradients for the input, parameters and residual."""
    steps = 1 if layer.settings.gradient == "rate" else layer.settings.time_steps
    grad_proxy = torch.zeros(min(steps, len(values)), *values.shape[1:], requires_grad=True)
    leaves, residual = [grad_proxy, *(p for p in layer.parameters() if p.requires_grad)], None
    if with_residual:
        shape = layer(Signal(values)).values.shape
        residual = Signal(create_spikes(*shape), torch.zeros(steps, *shape[1:], requires_grad=True))
        leaves.append(residual.grad_proxy)
    output = layer(Signal(values, grad_proxy), residual)
    direction = torch.randn(output.grad_proxy.shape, generator=torch.Generator().manual_seed(1))
    return output.values, torch.autograd.grad((output.grad_proxy * direction).sum(), leaves)


def assert_results_close(actual, expected, tolerance=1e-4):
    """Spikes must be equal, and gradients within a relative `tolerance`."""
    assert torch.equal(actual[0], expected[0])
    for actual_grad, expected_grad in zip(actual[1], expected[1], strict=True):
        assert (actual_grad - expected_grad).norm() <= tolerance * expected_grad.norm() + 1e-5
