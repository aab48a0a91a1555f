"""The CPU kernels for convolution and quantization, against torch's operations."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from spiking_helpers import (
    assert_results_close,
    compute_spikes_and_gradients,
    create_layer,
    create_spikes,
)

from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.cpu import jit, kernels, onednn, sparse_conv, winograd
from sca_snn.spiking.backends.cpu.pixel_conv import convolve_pixels
from sca_snn.spiking.backends.cpu.sparse_conv import SparseInt8Conv2d
from sca_snn.spiking.quantization import quantize_weight

SIDES = st.integers(1, 11)


def convolve_float64(maps, weight, stride=1):
    operands = (tensor.double().permute(0, 3, 1, 2) for tensor in (maps, weight))
    return torch.conv2d(*operands, None, stride, weight.shape[1] // 2).permute(0, 2, 3, 1)


@settings(max_examples=150)
@given(
    shape=st.tuples(st.integers(1, 9), SIDES, SIDES, st.integers(1, 70)),
    outputs=st.integers(1, 70),
    size=st.sampled_from((1, 3, 5)),
    stride=st.integers(1, 3),
    max_value=st.sampled_from((1, 3, 100)),
    density=st.sampled_from((0.0, 0.1, 1.0)),
)
def test_sparse_convolution_is_exact(shape, outputs, size, stride, max_value, density):
    generator = torch.Generator().manual_seed(outputs)
    is_active = torch.rand(shape, generator=generator) < density
    spikes = (torch.randint(max_value + 1, shape, generator=generator) * is_active).byte()
    weight = torch.randint(-127, 128, (outputs, size, size, shape[-1]), generator=generator).char()
    scale = torch.rand(outputs, generator=generator)
    expected = convolve_float64(spikes, weight, stride).float() * scale
    assert torch.equal(SparseInt8Conv2d(weight, scale, stride)(spikes), expected)
    if onednn.has_int8_convolution() and (size, stride) == (3, 1):
        assert torch.equal(onednn.Int8Conv2d(weight, scale, stride)(spikes), expected)


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 3), SIDES, SIDES, st.integers(1, 4)),
    outputs=st.integers(1, 35),
    size=st.sampled_from((3, 5, 9)),
    stride=st.integers(1, 4),
)
def test_pixel_convolution_is_exact(shape, outputs, size, stride):
    generator = torch.Generator().manual_seed(outputs)
    pixels = torch.randint(-128, 128, shape, generator=generator).short()
    weight = torch.randint(-127, 128, (outputs, size, size, shape[-1]), generator=generator)
    sums = convolve_pixels(pixels, weight.permute(1, 2, 3, 0).contiguous().float(), stride)
    expected = convolve_float64(pixels.flatten(0, 1), weight, stride)
    assert torch.equal(sums.flatten(0, 1).double(), expected)


@pytest.mark.parametrize("value", [1, 3, 127])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_do_not_overflow(value, sign):
    spikes = torch.full((4, 3, 3, 101), value, dtype=torch.uint8)
    weight = torch.full((20, 3, 3, 101), 127 * sign, dtype=torch.int8)
    current = SparseInt8Conv2d(weight, torch.ones(20), 1)(spikes)
    assert torch.equal(current.double(), convolve_float64(spikes, weight))


@pytest.mark.parametrize("stride", [1, 2])
def test_wide_convolution_is_exact_over_blocks_groups_and_flushes(stride, monkeypatch):
    monkeypatch.setattr(sparse_conv, "GROUP_ELEMENTS", 1000)
    generator = torch.Generator().manual_seed(0)
    spikes = torch.randint(4, (7, 3, 3, 270), generator=generator).byte()
    weight = torch.randint(-127, 128, (200, 3, 3, 270), generator=generator).char()
    expected = convolve_float64(spikes, weight, stride)
    convolution = SparseInt8Conv2d(weight, torch.ones(200), stride)
    sums, _, moments = convolution.compute_sums(spikes, with_moments=True)
    assert sums.dtype == torch.int16
    assert torch.equal(sums.double(), expected)
    expected_moments = torch.stack((expected, expected**2)).sum((1, 2, 3)).float()
    torch.testing.assert_close(moments.sum(0), expected_moments, rtol=1e-5, atol=0)


def test_a_layer_is_correct_without_avx2(monkeypatch):
    """Compiled for the architecture's baseline instructions, as on a Mac."""
    monkeypatch.setattr(jit, "get_host_cpu", lambda: ("generic", ""))
    monkeypatch.setattr(onednn, "has_int8_convolution", lambda: False)
    values = create_spikes(4, 2, 5, 5, 20)
    actual, expected = (
        compute_spikes_and_gradients(create_layer(20, 16, backend=backend), values)
        for backend in ("native", "plain")
    )
    assert_results_close(actual, expected)


def test_a_kernel_rejects_a_tensor_that_is_not_contiguous():
    @jit.Kernel
    def write_index(job, output):
        output.store(job, job)

    write_index(6, output := torch.zeros(2, 3))
    assert output.tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="write_index requires contiguous CPU tensors"):
        write_index(6, output.T)


@given(
    maps=st.tuples(st.integers(1, 5), SIDES, SIDES),
    channels=st.tuples(st.integers(8, 21), st.integers(8, 21), st.integers(0, 9)),
    chunk_elements=st.sampled_from((1, 1 << 19)),
    stride=st.sampled_from(tuple(winograd.ALGORITHMS)),
)
def test_winograd_computes_input_and_weight_gradients(maps, channels, chunk_elements, stride):
    outputs, trainable, frozen = channels
    generator = torch.Generator().manual_seed(outputs)
    inputs = torch.rand(*maps, trainable + frozen, generator=generator, requires_grad=True)
    weight = torch.randn(outputs, 3, 3, trainable + frozen, generator=generator, requires_grad=True)
    current = convolve_float64(inputs, weight, stride)
    grad = torch.randn(current.shape, generator=generator)
    input_grad, weight_grad = torch.autograd.grad(current, (inputs, weight), grad)
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(winograd, "CHUNK_ELEMENTS", chunk_elements)
        patch.setattr(winograd, "MIN_CHUNK_TILES", 1)
        packed = PackedWeight(weight, None, stride, 1)
        gradients = winograd.compute_gradients(grad, inputs, packed, trainable, True)
    for actual, expected in zip(gradients, (input_grad[..., :trainable], weight_grad), strict=True):
        assert (actual - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("rows", [[], [3], [0, 2, 3, 5, 8, 9, 13, 16, 17]], ids=str)
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_trainable_rows_keep_their_gradient(rows, kernel, stride):
    layer, values = create_layer(9, 18, kernel, stride), create_spikes(4, 3, 5, 6, 9)
    _, expected = compute_spikes_and_gradients(layer, values)
    layer.trainable_rows = torch.tensor(rows, dtype=torch.long)
    _, actual = compute_spikes_and_gradients(layer, values)
    torch.testing.assert_close(actual[0], expected[0])
    torch.testing.assert_close(actual[1][rows], expected[1][rows])


@given(st.integers(0, 99), st.floats(1e-20, 1e6))
def test_the_quantization_kernel_matches_the_reference(seed, scale):
    weight = scale * torch.randn(4, 3, 3, 5, generator=torch.Generator().manual_seed(seed))
    weight[0] = 0
    actual, expected = kernels.quantize_weight(weight), quantize_weight(weight)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
