"""The operands of the int8 convolution: quantized weights and padded inputs."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from sca_snn.spiking import quantization
from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.triton.neuron import index_tile

# Input channels are padded with zeros to a multiple of this, so that each load is 16 bytes.
CHANNEL_ALIGNMENT = tl.constexpr(16)
INT8_MAX = tl.constexpr(float(quantization.INT8_MAX))
MIN_MAGNITUDE = tl.constexpr(quantization.MIN_MAGNITUDE)
# Adding this to a small float32 rounds it to an integer, with ties to even.
ROUNDING_OFFSET = tl.constexpr(1.5 * 2**23)
BLOCK_SIZE = tl.constexpr(1024)


class QuantizedWeight(NamedTuple):
    """A weight whose input channels are padded."""

    integers: Tensor
    dequantized: Tensor
    """In bfloat16, for the backward pass."""
    scale: Tensor


@dataclass
class PaddedWeight(PackedWeight):
    padded: QuantizedWeight

    def dequantize(self, channel_count: int, dtype: torch.dtype) -> Tensor:
        if dtype == self.padded.dequantized.dtype:
            return self.padded.dequantized[..., :channel_count].contiguous()
        return super().dequantize(channel_count, dtype)


def align_channels(channel_count: int) -> int:
    return channel_count + -channel_count % CHANNEL_ALIGNMENT.value


@triton.jit(do_not_specialize=["taps", "channels"], do_not_specialize_on_alignment=["weight_ptr"])
def quantize_kernel(weight_ptr, integer_ptr, dequantized_ptr, scale_ptr, taps, channels):
    """Quantize one filter of `taps` pixels and `channels` input channels."""
    row = tl.program_id(0).to(tl.int64)
    padded_channels = tl.cdiv(channels, CHANNEL_ALIGNMENT) * CHANNEL_ALIGNMENT
    length, padded_length = taps * channels, taps * padded_channels
    weight_ptr += row * length
    magnitude = tl.full((BLOCK_SIZE,), MIN_MAGNITUDE, tl.float32)
    for start in range(0, length, BLOCK_SIZE):
        index = start + tl.arange(0, BLOCK_SIZE)
        magnitude = tl.maximum(magnitude, tl.abs(tl.load(weight_ptr + index, index < length, 0.0)))
    scale = tl.div_rn(tl.max(magnitude), INT8_MAX)
    tl.store(scale_ptr + row, scale)
    for start in range(0, padded_length, BLOCK_SIZE):
        index = start + tl.arange(0, BLOCK_SIZE)
        tap, channel = index // padded_channels, index % padded_channels
        mask, offset = index < padded_length, row * padded_length + index
        weight = tl.load(weight_ptr + tap * channels + channel, mask & (channel < channels), 0.0)
        rounded = (tl.div_rn(weight, scale) + ROUNDING_OFFSET) - ROUNDING_OFFSET
        tl.store(integer_ptr + offset, rounded.to(tl.int8), mask)
        tl.store(dequantized_ptr + offset, (rounded * scale).to(tl.bfloat16), mask)


@triton.jit(do_not_specialize_on_alignment=["weight_ptr"])
def quantize_layers_kernel(weight_ptr, integer_ptr, dequantized_ptr, scale_ptr, table_ptr):
    """Quantize one filter of the layer that a row of `_create_table` describes."""
    entry_ptr = table_ptr + tl.program_id(1) * 6
    if tl.program_id(0) < tl.load(entry_ptr + 3):
        offset = tl.load(entry_ptr + 1)
        quantize_kernel(
            weight_ptr + tl.load(entry_ptr),
            integer_ptr + offset,
            dequantized_ptr + offset,
            scale_ptr + tl.load(entry_ptr + 2),
            tl.load(entry_ptr + 4).to(tl.int32),
            tl.load(entry_ptr + 5).to(tl.int32),
        )


def quantize_weight(weight: Tensor) -> QuantizedWeight:
    """Quantize as `quantization.quantize_weight` does, bit for bit."""
    row_count, height, width, channels = weight.shape
    result = _allocate(weight, (row_count, height, width, align_channels(channels)), row_count)
    quantize_kernel[row_count,](
        weight.float().contiguous(), *result, height * width, channels, enable_fp_fusion=False
    )
    return result


def quantize_weights(weights: Sequence[Tensor]) -> list[QuantizedWeight]:
    """Quantize contiguous float32 weights in one launch."""
    first = weights[0]
    layers = tuple(((w.data_ptr() - first.data_ptr()) // w.itemsize, w.shape) for w in weights)
    table, shapes = _create_table(layers, first.device)
    sizes, row_counts = [shape.numel() for shape in shapes], [shape[0] for shape in shapes]
    flat = _allocate(first, (sum(sizes),), sum(row_counts))
    quantize_layers_kernel[max(row_counts), len(weights)](
        first, *flat, table, enable_fp_fusion=False
    )
    parts = flat.integers.split(sizes), flat.dequantized.split(sizes), flat.scale.split(row_counts)
    return [
        QuantizedWeight(integers.view(shape), dequantized.view(shape), scale)
        for shape, integers, dequantized, scale in zip(shapes, *parts, strict=True)
    ]


@functools.cache  # A CUDA graph reads the table at each replay, so it is never freed.
def _create_table(
    layers: Sequence[tuple[int, torch.Size]], device: torch.device
) -> tuple[Tensor, list[torch.Size]]:
    """Return each layer's offsets (weight, integers, scale) and sizes, and its padded shape."""
    shapes = [torch.Size((*shape[:3], align_channels(shape[3]))) for _, shape in layers]
    integer_offsets = itertools.accumulate((shape.numel() for shape in shapes), initial=0)
    scale_offsets = itertools.accumulate((shape[0] for shape in shapes), initial=0)
    rows = [
        (offset, next(integer_offsets), next(scale_offsets), row_count, height * width, channels)
        for offset, (row_count, height, width, channels) in layers
    ]
    return torch.tensor(rows).to(device, non_blocking=True), shapes


def _allocate(weight: Tensor, shape: Sequence[int], row_count: int) -> QuantizedWeight:
    return QuantizedWeight(
        weight.new_empty(shape, dtype=torch.int8),
        weight.new_empty(shape, dtype=torch.bfloat16),
        weight.new_empty(row_count, dtype=torch.float32),
    )


@triton.jit(do_not_specialize=["row_count", "step_count"])
def average_kernel(
    input_ptr, output_ptr, row_count, step_count, in_channels, out_channels,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Average over time, convert to the output's type and pad the channels with zeros."""
    _, _, offset, mask = index_tile(row_count, in_channels, BLOCK_M, BLOCK_N)
    step_stride = row_count.to(tl.int64) * in_channels
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(step_count):
        total += tl.load(input_ptr + step * step_stride + offset, mask, 0).to(tl.float32)
    _, _, offset, mask = index_tile(row_count, out_channels, BLOCK_M, BLOCK_N)
    mean = total * tl.div_rn(1.0, step_count.to(tl.float32))
    tl.store(output_ptr + offset, mean.to(output_ptr.dtype.element_ty), mask)


def pad_channels(values: Tensor, dtype: torch.dtype, averages: bool = False) -> Tensor:
    """Convert integer `values` to `dtype` with aligned channels, optionally averaged over time."""
    step_count, channels = len(values) if averages else 1, values.shape[-1]
    shape = len(values) // step_count, *values.shape[1:-1], align_channels(channels)
    output, row_count = values.new_empty(shape, dtype=dtype), torch.Size(shape[:-1]).numel()
    block_m, block_n = 32, 32
    average_kernel[triton.cdiv(row_count, block_m), triton.cdiv(shape[-1], block_n)](
        values.contiguous(), output, row_count, step_count, channels, shape[-1], block_m, block_n,
        enable_fp_fusion=False,
    )  # fmt: skip
    return output


def to_int8_operand(values: Tensor) -> Tensor:
    """Return spikes or pixels as int8 with aligned channels."""
    channels = values.shape[-1]
    if values.itemsize == 1 and channels == align_channels(channels):
        return values.contiguous().view(torch.int8)
    return pad_channels(values, torch.int8)
