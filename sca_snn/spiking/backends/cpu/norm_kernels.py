"""The batch norm's statistics and coefficients, which would otherwise take 40 torch calls a layer.

Partial sums are (blocks, quantities, channels), and are reduced in float64.
"""

import torch

from sca_snn.spiking.backends.cpu.jit import Kernel
from sca_snn.spiking.backends.cpu.language import (
    Variable,
    call_intrinsic,
    create_accumulator,
    loop,
    loop_vectors,
    minimum,
    where,
)
from sca_snn.spiking.backends.cpu.values import Array, Value
from sca_snn.spiking.norm import EPSILON


@Kernel
def accumulate_moments(
    block: Value,
    block_size: Value,
    size: Value,
    channels: Value,
    current: Array,
    sums: Array,
    lanes: int,
) -> None:
    """Write each block's sum and sum of squares to `sums`: (blocks, 2, channels)."""
    pixel_count = minimum(block_size, size - block * block_size) // channels
    current, sums = current.offset(block * block_size), sums.offset(block * 2 * channels)
    store_moments(current, pixel_count, channels, sums, lanes)


def store_moments(
    current: Array, pixel_count: Value, channels: Value, sums: Array, lanes: int
) -> None:
    for channel in loop_vectors(channels, lanes):
        total, squares = create_accumulator(lanes), create_accumulator(lanes)
        for pixel in loop(0, pixel_count):
            value = current.load(pixel * channels + channel, lanes).to(torch.float32)
            total += value
            squares += value * value
        sums.store(channel, total)
        sums.store(channels + channel, squares)


@Kernel
def compute_forward_coefficients(
    _job: Value,
    moments: Array,
    block_count: Value,
    channels: Value,
    pixel_count: Value,
    scale: Array | None,
    weight: Array,
    bias: Array,
    output: Array,
    lanes: int,
) -> None:
    """Write the gain, shift, mean and variance of a current whose unscaled `moments` are given."""
    for channel in loop_vectors(channels, lanes):
        totals = _sum_blocks(moments.offset(channel), block_count, 2, channels, lanes)
        mean, mean_square = (total / pixel_count for total in totals)
        factor = 1.0 if scale is None else scale.load(channel, lanes)
        variance = (mean_square - mean * mean) * factor * factor
        mean, variance = (
            v.to(torch.float32) for v in (mean * factor, where(variance < 0, 0, variance))
        )
        gain = weight.load(channel, lanes) / call_intrinsic("sqrt", variance + EPSILON)
        for i, value in enumerate((gain, bias.load(channel, lanes) - mean * gain, mean, variance)):
            output.store(i * channels + channel, value)


@Kernel
def compute_backward_coefficients(
    _job: Value,
    sums: Array,
    block_count: Value,
    channels: Value,
    sample_weight: Value,
    gains: Array,
    variances: Array,
    output: Array,
    lanes: int,
) -> None:
    """From `lif_backward`'s sums, write its a, b and c, and the weight, bias and decay gradients.

    Batch statistics depend on each sample with `sample_weight`, which is 0 for running statistics.
    """
    for channel in loop_vectors(channels, lanes):
        totals = _sum_blocks(sums.offset(channel), block_count, 3, channels, lanes)
        bias_grad, products, decay_grad = (total.to(torch.float32) for total in totals)
        gain, variance = gains.load(channel, lanes), variances.load(channel, lanes) + EPSILON
        b, c = gain * sample_weight * bias_grad, gain * sample_weight * products / variance
        weight_grad = products / call_intrinsic("sqrt", variance)
        for i, value in enumerate((gain, b, c, weight_grad, bias_grad, decay_grad)):
            output.store(i * channels + channel, value)


def _sum_blocks(
    sums: Array, block_count: Value, quantities: int, channels: Value, lanes: int
) -> list[Variable]:
    totals = [create_accumulator(lanes, torch.float64) for _ in range(quantities)]
    for block in loop(0, block_count):
        for i, total in enumerate(totals):
            total.assign(total + sums.load((block * quantities + i) * channels, lanes))
    return totals
