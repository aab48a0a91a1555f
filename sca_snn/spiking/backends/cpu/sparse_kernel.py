"""The kernel of the event-driven convolution.

For each weight tile, an input pixel's events are summed in registers, and then added to the outputs
that the tile's taps reach. The sums are integers, and so do not depend on the batch.
"""

import torch

from sca_snn.spiking.backends.cpu import jit
from sca_snn.spiking.backends.cpu.kernels import LANES
from sca_snn.spiking.backends.cpu.language import (
    Variable,
    allocate,
    call_function,
    create_accumulator,
    fill_zeros,
    loop,
    maximum,
    minimum,
    prefetch,
    reduce_lanes,
    select_array,
    when,
)
from sca_snn.spiking.backends.cpu.norm_kernels import store_moments
from sca_snn.spiking.backends.cpu.sparse_events import (
    Events,
    list_events,
    select_pixels,
    sort_pixels,
)
from sca_snn.spiking.backends.cpu.values import Array, Value

INT16_MAX = 2**15 - 1


@jit.Kernel
def convolve_group(
    group: Value,
    spikes: Array,
    tiles: Array,
    targets: Array,
    set_bit_table: Array,
    output: Array,
    moments: Array | None,
    has_overflow: Array,
    map_count: Value,
    group_maps: Value,
    map_inputs: Value,
    map_outputs: Value,
    max_tile_sum: Value,
    input_blocks: Value,
    tap_groups: Value,
    output_blocks: Value,
    pairs: Value,
    filters_pixels: Value,
    taps: int,
    vectors: int,
) -> None:
    """Convolve one group of feature maps, of `map_inputs` pixels and `map_outputs` pixels each."""
    first_map, channels = group * group_maps, output_blocks * (vectors * LANES)
    maps = minimum(group_maps, map_count - first_map)
    pixels, output_size = maps * map_inputs, maps * map_outputs * channels
    spikes = spikes.view(torch.int16).offset(first_map * map_inputs * input_blocks * pairs)
    output = output.offset(first_map * map_outputs * channels)
    with (
        allocate((torch.int16, channels + output_size), (torch.int32, output_size)) as buffers,
        allocate((torch.uint8, pixels * pairs), (torch.uint8, pixels)) as (indices, counts),
        allocate((torch.int32, pixels), (torch.int32, pixels)) as (order, selected),
    ):
        sums = SumBuffer(buffers[0], buffers[1], channels, output_size)
        for block in loop(0, input_blocks):
            events = Events(
                spikes.offset(block * pairs), input_blocks * pairs, pairs, indices, counts
            )
            max_increase = max_tile_sum * list_events(events, pixels, set_bit_table)
            sort_pixels(events, pixels, order)
            for tap_group in loop(0, tap_groups):
                sums.reserve(max_increase)
                first_tap, tap_stride = tap_group * taps, group_maps * map_inputs
                tap_targets = [targets.offset((first_tap + i) * tap_stride) for i in range(taps)]
                active = select_array(filters_pixels != 0, selected, order)
                active_count = Variable(pixels)
                with when(filters_pixels != 0):
                    center = tap_targets[taps // 2]
                    active_count.assign(select_pixels(order, pixels, center, selected))
                for output_block in loop(0, output_blocks):
                    tile_index = (block * tap_groups + tap_group) * output_blocks + output_block
                    tile = tiles.offset(tile_index * pairs * (taps * vectors * LANES))
                    block_sums = sums.partial.offset(output_block * (vectors * LANES))
                    for position in loop(0, active_count):
                        prefetch(output, (tap_group * pixels + position) * LANES)
                        pixel = active.load_int(position)
                        starts = [target.load_int(pixel) for target in tap_targets]
                        offsets = [start + i * LANES for start in starts for i in range(vectors)]
                        _add_events(events, pixel, tile, [*map(block_sums.offset, offsets)])
        sums.write_totals(output)
        with when(sums.has_overflow()):
            has_overflow.store(0, 1)
    if moments is not None:
        moments = moments.offset(group * 2 * channels)
        store_moments(output, maps * map_outputs, channels, moments, LANES)


class SumBuffer:
    """int16 `partial` sums, which are flushed to int32 before they can overflow.

    `partial` starts with `padding` elements that receive the taps outside the feature map.
    """

    def __init__(self, partial: Array, flushed: Array, padding: Value, size: Value) -> None:
        self.partial, self._flushed, self._padding, self._size = partial, flushed, padding, size
        self._headroom, self._flush_count = Variable(INT16_MAX), Variable(0)
        self._max_magnitude = create_accumulator(LANES, torch.int32)
        fill_zeros(partial, padding + size)

    def reserve(self, max_increase: Value) -> None:
        """Prepare for adding a magnitude of up to `max_increase` to each sum."""
        with when(max_increase > self._headroom):
            self.write_totals(self._flushed)
            fill_zeros(self.partial, self._padding + self._size)
            self._flush_count += 1
            self._headroom.assign(INT16_MAX)
        self._headroom.assign(self._headroom - max_increase)
        with when(self._headroom < 0):
            self._max_magnitude.assign(INT16_MAX + 1)

    def write_totals(self, output: Array) -> None:
        for index in loop(0, self._size, LANES):
            total = Variable(self.partial.load(self._padding + index, LANES).to(torch.int32))
            with when(self._flush_count > 0):
                total += self._flushed.load(index, LANES)
                if output.dtype == torch.int16:
                    magnitude = maximum(total, 0 - total)
                    self._max_magnitude.assign(maximum(self._max_magnitude, magnitude))
            output.store(index, total)

    def has_overflow(self) -> Value:
        """Return whether one tile's sum, or a total, may not have fit in int16."""
        return reduce_lanes("smax", self._max_magnitude) > INT16_MAX


def _add_events(events: Events, pixel: Value, tile: Array, outputs: list[Array]) -> None:
    """Add the pixel's events, times their weights in `tile`, to one vector at each of `outputs`."""
    totals = [create_accumulator(LANES, torch.int16) for _ in outputs]
    spikes = events.spikes.offset(pixel * events.pixel_stride)
    indices = events.indices.offset(pixel * events.pairs)
    for event in loop(0, events.counts.load_int(pixel)):
        pair = indices.load_int(event)
        values, weights = spikes.load(pair).expand(LANES), tile.offset(pair * (len(totals) * LANES))
        for i, total in enumerate(totals):
            total.assign(total + _multiply_pairs(values, weights.load(i * LANES, LANES)))
    for output, total in zip(outputs, totals, strict=True):
        output.store(0, total + output.load(0, LANES))


def _multiply_pairs(values: Value, weights: Value) -> Value:
    """Each int16 lane holds two int8 values. Multiply them, and add the two products."""
    if "+avx2" not in jit.get_host_cpu()[1]:
        return (values >> 8) * (weights >> 8) + (values & 0xFF) * (weights << 8 >> 8)
    operands = [vector.view(torch.int8).llvm for vector in (values, weights)]
    result = call_function("llvm.x86.avx2.pmadd.ub.sw", weights.llvm.type, operands)
    return Value(result, torch.int16)
