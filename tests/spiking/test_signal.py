"""Input encoding, and operations on signals."""

import pytest
import torch
from spiking_helpers import create_spikes
from torch.nn import functional

from sca_snn import Signal
from sca_snn.spiking import encode_input


@pytest.mark.parametrize(("channels", "expected_channels"), [(1, 3), (2, 2), (3, 3), (5, 5)])
def test_encode_input_centers_images_of_any_shape(channels, expected_channels):
    images = create_spikes(2, 3, 7, channels) * 127
    expected = (images.int() - 128).expand(1, 2, 3, 7, expected_channels)
    assert torch.equal(encode_input(images).values.int(), expected)


@pytest.mark.parametrize("proxy_steps", [1, 4], ids=["rate", "bptt"])
@pytest.mark.parametrize("differentiable_first", [True, False])
def test_multiply_keeps_the_gradient_of_a_single_operand(proxy_steps, differentiable_first):
    values, factor = create_spikes(4, 2, 3, 3, 5), create_spikes(4, 2, 3, 3, 5, seed=1)
    proxy = torch.zeros(proxy_steps, 2, 3, 3, 5, requires_grad=True)
    operands = Signal(values, proxy), Signal(factor)
    product = Signal.multiply(*(operands if differentiable_first else reversed(operands)))
    product.dense().sum().backward()
    assert torch.equal(product.values, values * factor)
    assert torch.equal(proxy.grad, factor.float().sum_to_size(proxy.shape))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
def test_max_pool_keeps_time_steps_separate(dtype):
    values = create_spikes(4, 2, 5, 3, 6).to(dtype) - 2
    maps = values.float().movedim(-1, 2)
    expected = torch.stack([functional.max_pool2d(step, 2, ceil_mode=True) for step in maps])
    assert torch.equal(Signal(values).max_pool().values.float(), expected.movedim(2, -1))


def test_max_pool_keeps_the_gradient_proxy_of_float_values():
    values = torch.tensor([[1.0, 4.0, 2.0, 3.0], [5.0, 0.0, 2.0, 3.0]]).view(2, 1, 2, 2, 1)
    proxy = torch.zeros_like(values, requires_grad=True)
    Signal(values, proxy).max_pool().dense().sum().backward()
    assert proxy.grad.view(2, 4).tolist() == [[0, 1, 0, 0], [1, 0, 0, 0]]
