"""The layout of an int8 weight for the event-driven convolution."""

from typing import NamedTuple

import torch
from torch import Tensor

from sca_snn.spiking.backends.cpu.jit import Kernel
from sca_snn.spiking.backends.cpu.kernels import LANES, count_blocks, pad_channels
from sca_snn.spiking.backends.cpu.language import (
    Variable,
    create_accumulator,
    loop,
    maximum,
    reduce_lanes,
)
from sca_snn.spiking.backends.cpu.values import Array, Value

# A tile's sums must fit in AVX2's 16 registers, and its weights in the L1 cache.
MAX_TILE_VECTORS = 12
MAX_BLOCK_CHANNELS = 128


class SparseWeight(NamedTuple):
    """A weight in tiles: one block of input channels, for a few taps and vectors of outputs.

    Channels are padded with zeros to whole blocks and tiles.
    """

    tiles: Tensor
    """(input blocks, tap groups, output blocks, input pairs, taps, outputs). An int16 element
    holds the int8 weights of two adjacent input channels."""
    max_tile_sum: int
    """A bound on the magnitude that one tile adds to an output, for inputs of 0 or 1."""


def pack_sparse_weight(filters: Tensor, stride: int) -> SparseWeight:
    """Pack int8 `filters` of shape (outputs, kernel size, kernel size, inputs)."""
    outputs, size, _, inputs = filters.shape
    input_blocks, block_inputs = _split_channels(inputs, MAX_BLOCK_CHANNELS)
    output_blocks, block_outputs = _split_channels(outputs, MAX_TILE_VECTORS * LANES)
    # A narrow layer fills the registers with the whole kernel, or with one of its rows.
    max_taps = MAX_TILE_VECTORS * LANES // block_outputs if stride == 1 else 1
    taps = max(count for count in (1, size, size * size) if count <= max_taps)
    filters = pad_channels(filters, input_blocks * block_inputs)
    if missing_outputs := output_blocks * block_outputs - outputs:
        filters = torch.cat((filters, filters.new_zeros(missing_outputs, *filters.shape[1:])))
    shape = input_blocks, size * size // taps, output_blocks, block_inputs // 2, taps, block_outputs
    tiles = filters.new_empty(shape, dtype=torch.int16)
    bounds = filters.new_empty(shape[:3], dtype=torch.int32)
    _pack_tile(bounds.numel(), filters, tiles, bounds, *shape)
    return SparseWeight(tiles, int(bounds.max()))


def _split_channels(channels: int, max_block_size: int) -> tuple[int, int]:
    """Return the number and the size of equal blocks of whole vectors."""
    block_count = count_blocks(channels, max_block_size)
    return block_count, count_blocks(channels, block_count * LANES) * LANES


@Kernel
def _pack_tile(
    tile: Value,
    filters: Array,
    tiles: Array,
    bounds: Array,
    input_blocks: Value,
    tap_groups: Value,
    output_blocks: Value,
    pairs: Value,
    taps: Value,
    outputs: Value,
) -> None:
    input_block, tap_group = tile // output_blocks // tap_groups, tile // output_blocks % tap_groups
    target, bound = tiles.offset(tile * pairs * taps * outputs), Variable(0)
    for output in loop(0, outputs):
        first_tap = ((tile % output_blocks * outputs + output) * tap_groups + tap_group) * taps
        positive, total = (create_accumulator(LANES, torch.int32) for _ in range(2))
        for tap in loop(0, taps):
            source = filters.offset(((first_tap + tap) * input_blocks + input_block) * pairs * 2)
            for start in loop(0, pairs, LANES // 2):
                weights = source.load(2 * start, LANES).to(torch.int32)
                positive += maximum(weights, 0)
                total += weights
                for pair in (start + i for i in range(LANES // 2)):
                    weight_pair = source.view(torch.int16).load(pair)
                    target.store((pair * taps + tap) * outputs + output, weight_pair)
        sums = reduce_lanes("add", positive), reduce_lanes("add", positive - total)
        bound.assign(maximum(bound, maximum(*sums)))
    bounds.store(tile, bound)
