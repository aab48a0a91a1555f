"""CPU kernels around a convolution: channel gathering, time averaging and quantization."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from sca_snn.spiking.backends.cpu.jit import Kernel
from sca_snn.spiking.backends.cpu.language import (
    call_intrinsic,
    create_accumulator,
    loop,
    loop_vectors,
    maximum,
    minimum,
    reduce_lanes,
    where,
)
from sca_snn.spiking.backends.cpu.values import Array, Value
from sca_snn.spiking.quantization import INT8_MAX, MIN_MAGNITUDE

LANES = 16
GATHER_BLOCK_PIXELS = 64


def count_blocks(size: int, block_size: int) -> int:
    return -(-size // block_size)


def select_lanes(length: int) -> int:
    """Return the vector size for `loop_vectors` over `length` elements."""
    return LANES if length >= LANES else 4 if length >= 4 else 1


def pad_channels(tensor: Tensor, channels: int) -> Tensor:
    """Return a contiguous tensor, with zeros appended to its last dimension up to `channels`."""
    if tensor.shape[-1] == channels:
        return tensor.contiguous()
    output = tensor.new_zeros(*tensor.shape[:-1], channels)
    _write_channels(tensor, None, output, 0)
    return output


def gather_channels(sources: Sequence[tuple[Tensor, Tensor | None]]) -> Tensor:
    """Concatenate selected channels of spike tensors, without intermediate copies."""
    widths = [values.shape[-1] if indices is None else len(indices) for values, indices in sources]
    shape = sources[0][0].shape[:-1]
    output = sources[0][0].new_empty(*shape, sum(widths))
    starts = itertools.accumulate(widths, initial=0)
    for (values, indices), start in zip(sources, starts, strict=False):
        _write_channels(values.expand(*shape, -1), indices, output, start)
    return output


def _write_channels(source: Tensor, indices: Tensor | None, output: Tensor, start: int) -> None:
    """torch's strided copy of a few bytes per pixel is ten times slower."""
    count = source.shape[-1] if indices is None else len(indices)
    pixel_count = output.shape[:-1].numel()
    _copy_channels(
        count_blocks(pixel_count, GATHER_BLOCK_PIXELS),
        *(source.contiguous(), source.shape[-1], None if indices is None else indices.contiguous()),
        *(count, output, output.shape[-1], start, pixel_count),
        lanes=select_lanes(count) if indices is None else 1,
    )


@Kernel
def _copy_channels(
    block: Value,
    source: Array,
    source_channels: Value,
    indices: Array | None,
    count: Value,
    output: Array,
    output_channels: Value,
    first_channel: Value,
    pixel_count: Value,
    lanes: int,
) -> None:
    start = block * GATHER_BLOCK_PIXELS
    for i in loop_vectors(count, lanes):
        inputs = source.offset(i if indices is None else indices.load_int(i))
        outputs = output.offset(first_channel + i)
        for pixel in loop(start, minimum(start + GATHER_BLOCK_PIXELS, pixel_count)):
            outputs.store(pixel * output_channels, inputs.load(pixel * source_channels, lanes))


def average_over_time(spikes: Tensor, dtype: torch.dtype) -> Tensor:
    steps, image_count, *shape = spikes.shape
    rates, size = spikes.new_empty(1, image_count, *shape, dtype=dtype), spikes.shape[2:].numel()
    arguments = spikes.contiguous(), rates, size, rates.numel()
    _average_over_time(image_count, *arguments, steps=steps, lanes=select_lanes(size))
    return rates


@Kernel
def _average_over_time(
    image: Value, spikes: Array, rates: Array, size: Value, step_size: Value, steps: int, lanes: int
) -> None:
    for start in loop_vectors(size, lanes):
        index = image * size + start
        terms = [spikes.load(t * step_size + index, lanes).to(torch.int16) for t in range(steps)]
        rates.store(index, sum(terms[1:], terms[0]).to(torch.float32) * (1 / steps))


def quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `quantization.quantize_weight` in one pass."""
    weight, size = weight.detach().float().contiguous(), weight.shape[1:].numel()
    integers = torch.empty_like(weight, dtype=torch.int8)
    scale = weight.new_empty(weight.shape[0])
    _quantize_weight(len(scale), weight, integers, scale, size, lanes=select_lanes(size))
    return integers, scale


@Kernel
def _quantize_weight(
    neuron: Value, weight: Array, integers: Array, scale: Array, size: Value, lanes: int
) -> None:
    weight, integers = weight.offset(neuron * size), integers.offset(neuron * size)
    # Magnitudes sort like their bit patterns, and an integer maximum does not drop a NaN.
    max_bits = create_accumulator(lanes, torch.int32)
    for start in loop_vectors(size, lanes):
        max_bits.assign(maximum(max_bits, abs(weight.load(start, lanes)).view(torch.int32)))
    magnitude = reduce_lanes("smax", max_bits).to(torch.int32).view(torch.float32)
    step = where(magnitude < MIN_MAGNITUDE, MIN_MAGNITUDE, magnitude) / INT8_MAX
    scale.store(neuron, step)
    for start in loop_vectors(size, lanes):
        rounded = call_intrinsic("rint", weight.load(start, lanes) / step)
        integers.store(start, rounded.to(torch.int32))
