"""Listing events: the pairs of adjacent input channels with a spike, at one pixel and time step."""

from typing import NamedTuple

import torch

from sca_snn.spiking.backends.cpu.kernels import LANES
from sca_snn.spiking.backends.cpu.language import (
    Variable,
    allocate,
    call_intrinsic,
    create_accumulator,
    fill_zeros,
    loop,
    maximum,
    minimum,
    reduce_lanes,
    where,
)
from sca_snn.spiking.backends.cpu.values import Array, Value

SEGMENT_PIXELS = 256
SET_BIT_TABLE = torch.tensor(
    [sorted(range(8), key=lambda bit: not mask >> bit & 1) for mask in range(256)],
    dtype=torch.uint8,
    device="cpu",
)
"""For each byte, the indices of its bits, with the set bits first."""


class Events(NamedTuple):
    """The events of one block of input channels."""

    spikes: Array
    """The block's first pair of channels at pixel 0, as int16."""
    pixel_stride: Value
    """Of `spikes`."""
    pairs: Value
    indices: Array
    """(pixels, pairs): the pairs with a spike come first."""
    counts: Array


def list_events(events: Events, pixel_count: Value, set_bit_table: Array) -> Value:
    """Fill `events.indices` and `events.counts`, and return the largest input value."""
    max_values = create_accumulator(LANES, torch.uint8)
    for pixel in loop(0, pixel_count):
        count = Variable(0)
        for pair in loop(0, events.pairs, 8):
            values = events.spikes.load(pixel * events.pixel_stride + pair, 8)
            max_values.assign(maximum(max_values, values.view(torch.uint8)))
            mask = (values != 0).view(torch.uint8).to(torch.int64)
            indices = set_bit_table.view(torch.int64).load(mask) + pair * 0x0101010101010101
            events.indices.store(pixel * events.pairs + count, indices.view(torch.uint8))
            count += call_intrinsic("ctpop", mask)
        events.counts.store(pixel, count)
    return reduce_lanes("umax", max_values)


def sort_pixels(events: Events, pixel_count: Value, order: Array) -> None:
    """Sort each segment by event count, so that the CPU predicts where a loop over events ends."""
    for first in loop(0, pixel_count, SEGMENT_PIXELS):
        end, total = minimum(first + SEGMENT_PIXELS, pixel_count), Variable(first)
        with allocate((torch.int32, events.pairs + 1)) as (starts,):
            fill_zeros(starts, events.pairs + 1)
            for pixel in loop(first, end):
                count = events.counts.load_int(pixel)
                starts.store(count, starts.load(count) + 1)
            for count in loop(0, events.pairs + 1):
                frequency = starts.load_int(count)
                starts.store(count, total)
                total += frequency
            for pixel in loop(first, end):
                count = events.counts.load_int(pixel)
                order.store(position := starts.load_int(count), pixel)
                starts.store(count, position + 1)


def select_pixels(order: Array, pixel_count: Value, targets: Array, selected: Array) -> Value:
    """Copy the pixels that have a target from `order` to `selected`, and return their number."""
    count = Variable(0)
    for position in loop(0, pixel_count):
        selected.store(count, pixel := order.load_int(position))
        count += where(targets.load(pixel) != 0, 1, 0)
    return count
