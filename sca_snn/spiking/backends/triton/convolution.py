"""The int8 convolution as an implicit matrix product, alone or fused with a frozen layer."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.triton.neuron import (
    get_neuron_arguments,
    index_tile,
    integrate,
    load_channels,
    load_decay,
    mask_if,
    store_spikes,
)
from sca_snn.spiking.backends.triton.packing import CHANNEL_ALIGNMENT, PaddedWeight
from sca_snn.spiking.backends.triton.partial_sums import store_partial_sum
from sca_snn.spiking.neuron import DEFAULT_LIF_PARAMETERS, LIFParameters

ROWS_PER_TILE = tl.constexpr(128)
PRODUCT_BLOCK_SIZE, PIPELINE_STAGES = 64, 4


@triton.jit
def index_rows(BLOCK_T: tl.constexpr):
    """Return the output position and the relative time step of each row of this program's tile.

    A thread of a tensor-core product holds rows that differ by 8 and by 64. With time in those
    two bits of the row index, `split_time_steps` moves no data between threads.
    """
    row = tl.arange(0, ROWS_PER_TILE)
    position = row if BLOCK_T == 1 else (row // 16 * 8 + row % 8) % (ROWS_PER_TILE // BLOCK_T)
    step = (row // 64 * 2 + row // 8 % 2) % BLOCK_T
    return tl.program_id(0) * (ROWS_PER_TILE // BLOCK_T) + position, step


@triton.jit
def split_rows(tile, DISTANCE: tl.constexpr):
    """Return the rows whose index has the bit `DISTANCE` clear, and those that have it set."""
    ROWS: tl.constexpr = tile.shape[0]
    COLUMNS: tl.constexpr = tile.shape[1]
    pairs = tl.reshape(tile, (ROWS // DISTANCE // 2, 2, DISTANCE, COLUMNS))
    return tl.split(tl.reshape(tl.permute(pairs, (0, 2, 3, 1)), (ROWS // 2, COLUMNS, 2)))


@triton.jit
def split_time_steps(tile, BLOCK_T: tl.constexpr):
    if BLOCK_T == 1:
        steps = (tile,)
    elif BLOCK_T == 2:
        steps = split_rows(tile, 8)
    else:
        first_half, second_half = split_rows(tile, 64)
        step0, step1 = split_rows(first_half, 8)
        step2, step3 = split_rows(second_half, 8)
        steps = step0, step1, step2, step3  # type: ignore[assignment]
    return steps


@triton.jit
def multiply_tile(
    window_ptr, filter_ptr, y, x, channel_mask, in_height, in_width, in_channels, kernel_size,
    BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Return the exact products of filters with the input windows whose corners are (y, x)."""
    filter_length = kernel_size * kernel_size * in_channels
    sums = tl.zeros((window_ptr.shape[0], filter_ptr.shape[0]), tl.int32)
    for start in range(0, filter_length, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        # Without these hints, Triton loads the spikes byte by byte.
        tap = tl.max_constancy(k // in_channels, CHANNEL_ALIGNMENT)
        dy = tl.max_constancy(tap // kernel_size, CHANNEL_ALIGNMENT)
        dx = tl.max_constancy(tap % kernel_size, CHANNEL_ALIGNMENT)
        offset = tl.multiple_of(k + dy * (in_width - kernel_size) * in_channels, CHANNEL_ALIGNMENT)
        offset = tl.max_contiguous(offset, CHANNEL_ALIGNMENT)
        tap_y, tap_x = y[:, None] + dy[None, :], x[:, None] + dx[None, :]
        mask = (tap_y >= 0) & (tap_y < in_height) & (tap_x >= 0) & (tap_x < in_width)
        inputs = tl.load(
            window_ptr[:, None] + offset[None, :], mask & (k < filter_length)[None, :], 0
        )
        weight_mask = (k < filter_length)[:, None] & channel_mask[None, :]
        weights = tl.load(filter_ptr[None, :] + k[:, None], weight_mask, 0)
        sums = tl.dot(inputs, weights, sums, out_dtype=tl.int32)
    return sums


@triton.jit(
    do_not_specialize=[
        "batch_size", "in_height", "in_width", "out_height", "out_width", "kernel_size", "stride",
        "step_count", "repeat_count", "has_residual",
    ],
    do_not_specialize_on_alignment=["scale_ptr"],
)  # fmt: skip
def convolution_kernel(
    input_ptr, weight_ptr, scale_ptr, output_ptr, step_count, batch_size, in_height, in_width,
    in_channels, out_height, out_width, channels, kernel_size, stride, partial_ptr,
    coefficient_ptr, residual_ptr, has_residual, repeat_count, decay, decay_ptr, threshold,
    SUBTRACTS: tl.constexpr, HAS_MORE_STEPS: tl.constexpr, BLOCK_T: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Compute a tile of positions and channels, `BLOCK_T` time steps at a time.

    With `coefficient_ptr` it runs the norm and the neurons, and writes spikes. Each input step
    then lasts `repeat_count` time steps. Otherwise it writes currents, and their partial moments.
    """
    BLOCK_M: tl.constexpr = ROWS_PER_TILE // BLOCK_T
    position_count = batch_size * out_height * out_width
    _, channel, offset, mask = index_tile(position_count, channels, BLOCK_M, BLOCK_N)
    filter_ptr = weight_ptr + channel.to(tl.int64) * kernel_size * kernel_size * in_channels
    position, row_step = index_rows(BLOCK_T)
    x = position % out_width * stride - kernel_size // 2
    y = position // out_width % out_height * stride - kernel_size // 2
    potential = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(0, step_count if HAS_MORE_STEPS else 1, BLOCK_T):
        image = (step + row_step) * batch_size + position // (out_width * out_height)
        window_ptr = input_ptr + ((image.to(tl.int64) * in_height + y) * in_width + x) * in_channels
        is_valid = (position < position_count) & (step + row_step < step_count)
        sums = multiply_tile(
            window_ptr, filter_ptr, tl.where(is_valid, y, in_height), x, channel < channels,
            in_height, in_width, in_channels, kernel_size, BLOCK_K,
        )  # fmt: skip
        currents = sums.to(tl.float32) * load_channels(scale_ptr, channel, channels)
        if coefficient_ptr is None:
            tl.store(output_ptr + offset, currents, mask)
            store_partial_sum(currents, partial_ptr, 0, channel, channels)
            store_partial_sum(currents * currents, partial_ptr, 1, channel, channels)
        else:
            currents *= load_channels(coefficient_ptr, channel, channels)
            currents += load_channels(coefficient_ptr + channels, channel, channels)
            steps = split_time_steps(currents, BLOCK_T)
            decays = load_decay(decay, decay_ptr, channel, channels)
            step_stride = position_count.to(tl.int64) * channels
            for index in tl.static_range(BLOCK_T):
                for repeat in range(repeat_count if BLOCK_T == 1 else 1):
                    potential = integrate(potential, steps[index], decays, threshold, SUBTRACTS)
                    store_spikes(
                        potential > threshold, output_ptr, residual_ptr, has_residual,
                        (step + index + repeat) * step_stride + offset,
                        mask_if(mask, step + index < step_count),
                    )  # fmt: skip


def get_output_shape(inputs: Tensor, packed: PackedWeight) -> torch.Size:
    """Return (batch, height, width, channels)."""
    channels, kernel_size, _, _ = packed.values.shape
    margin = 2 * packed.padding - kernel_size
    height, width = ((size + margin) // packed.stride + 1 for size in inputs.shape[2:4])
    return torch.Size((inputs.shape[1], height, width, channels))


def compute_currents(inputs: Tensor, packed: PaddedWeight) -> tuple[Tensor, Tensor]:
    """Return the currents, and the partial sums of them and of their squares."""
    shape = get_output_shape(inputs, packed)
    currents = inputs.new_empty((len(inputs), *shape), dtype=torch.float32)
    tile_count = triton.cdiv(currents.shape[:-1].numel(), ROWS_PER_TILE.value)
    partial_sums = currents.new_empty(2, shape[3], tile_count)
    operands = inputs.flatten(0, 1)[None], packed, currents.flatten(0, 1)[None]
    _launch(*operands, DEFAULT_LIF_PARAMETERS, partial_sums, None, None, 0)
    return currents, partial_sums


def run_frozen_layer(
    inputs: Tensor,
    packed: PaddedWeight,
    coefficients: Tensor,
    residual: Tensor | None,
    time_steps: int,
    parameters: LIFParameters,
) -> Tensor:
    """Return the spikes plus `residual`, from one kernel."""
    spikes = inputs.new_empty((time_steps, *get_output_shape(inputs, packed)), dtype=torch.uint8)
    residual_arguments = (spikes, 0) if residual is None else (residual, 1)
    _launch(inputs, packed, spikes, parameters, None, coefficients, *residual_arguments)
    return spikes


def _launch(
    inputs: Tensor, packed: PaddedWeight, output: Tensor, parameters: LIFParameters, *epilogue: Any
) -> None:
    step_count, (_, _, height, width, channels) = len(inputs), output.shape
    block_t, block_n = step_count if step_count <= 2 else 4, 32 if channels <= 32 else 64
    tile_count = triton.cdiv(output.shape[1:4].numel() * block_t, ROWS_PER_TILE.value)
    convolution_kernel[tile_count, triton.cdiv(channels, block_n)](
        inputs, packed.padded.integers, packed.scale, output, *inputs.shape, height, width,
        channels, packed.values.shape[1], packed.stride, *epilogue, len(output) // step_count,
        **get_neuron_arguments(parameters), HAS_MORE_STEPS=step_count > block_t, BLOCK_T=block_t,
        BLOCK_N=block_n, BLOCK_K=PRODUCT_BLOCK_SIZE, num_warps=4, num_stages=PIPELINE_STAGES,
    )  # fmt: skip
