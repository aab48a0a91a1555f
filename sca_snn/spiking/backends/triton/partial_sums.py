"""Sums over all rows of a layer, in two passes. Atomic additions would not be reproducible.

Partial sums are (terms, channels, tiles). The second pass has one program for each channel.
"""

import triton
import triton.language as tl

TILES_PER_LOAD = tl.constexpr(1024)


@triton.jit
def store_partial_sum(values, partial_ptr, term, channel, channels):
    offset = (term * channels + channel).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    tl.store(partial_ptr + offset, tl.sum(values, 0), channel < channels)


@triton.jit
def add_partial_sums(partial_ptr, term, tile_count):
    """Return the float64 sum for this program's channel."""
    partial_ptr += (term * tl.num_programs(0) + tl.program_id(0)).to(tl.int64) * tile_count
    total = tl.zeros((TILES_PER_LOAD,), tl.float64)
    for start in range(0, tile_count, TILES_PER_LOAD):
        tile = start + tl.arange(0, TILES_PER_LOAD)
        total += tl.load(partial_ptr + tile, tile < tile_count, 0.0).to(tl.float64)
    return tl.sum(total)
