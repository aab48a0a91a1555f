"""An event-driven int8 convolution, for CPUs without an int8 dot product instruction."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sca_snn.spiking.backends.cpu.kernels import LANES, count_blocks, pad_channels
from sca_snn.spiking.backends.cpu.sparse_events import SET_BIT_TABLE
from sca_snn.spiking.backends.cpu.sparse_kernel import convolve_group
from sca_snn.spiking.backends.cpu.sparse_weight import pack_sparse_weight

# A group's int16 sums stay in the L2 cache.
GROUP_ELEMENTS = 1 << 15
# On taller maps, skipping the pixels whose taps fall outside costs more than it saves.
MAX_FILTERED_HEIGHT = 16


class Sums(NamedTuple):
    """A convolution's output. Its product with `scale` is the current."""

    values: Tensor
    """int16 if all values fit, which halves the memory traffic, else float32."""
    scale: Tensor | None = None
    moments: Tensor | None = None
    """The partial sums of `norm_kernels.accumulate_moments`, if they are known."""


class SparseInt8Conv2d:
    """An int8 weight whose convolution takes time in proportion to the number of spikes."""

    def __init__(self, filters: Tensor, scale: Tensor, stride: int) -> None:
        self.filters, self.scale, self.stride = filters, scale, stride
        self.tiles, self.max_tile_sum = pack_sparse_weight(filters, stride)

    def __call__(self, spikes: Tensor) -> Tensor:
        """Return the current for spikes of shape (..., height, width, channels)."""
        return self.compute_sums(spikes).values * self.scale

    def compute_sums(self, spikes: Tensor, with_moments: bool = False) -> Sums:
        """Return the exact integer sums."""
        *batch_shape, height, width, _ = spikes.shape
        input_blocks, tap_groups, output_blocks, pairs, taps, block_outputs = self.tiles.shape
        outputs, size, _, _ = self.filters.shape
        padded_outputs, stride = output_blocks * block_outputs, self.stride
        output_size = count_blocks(height, stride), count_blocks(width, stride)
        map_count, map_outputs = math.prod(batch_shape), math.prod(output_size)
        group_count, group_maps = _split_into_groups(map_count, map_outputs * padded_outputs)

        sums = self.tiles.new_empty(*batch_shape, *output_size, padded_outputs)
        moments = self.scale.new_empty(group_count, 2, padded_outputs) if with_moments else None
        has_overflow = self.tiles.new_zeros(())
        convolve_group(
            group_count,
            pad_channels(spikes, input_blocks * pairs * 2),
            self.tiles,
            _compute_targets(group_maps, height, width, size, stride, padded_outputs),
            *(SET_BIT_TABLE, sums, moments, has_overflow),
            *(map_count, group_maps, height * width, map_outputs, self.max_tile_sum),
            *(input_blocks, tap_groups, output_blocks, pairs),
            int(stride > 1 or (tap_groups > 1 and height <= MAX_FILTERED_HEIGHT)),
            taps=taps,
            vectors=block_outputs // LANES,
        )
        if has_overflow.item():
            return Sums(self._convolve_floats(spikes).unflatten(0, batch_shape), self.scale)
        if outputs < padded_outputs:
            sums = sums[..., :outputs].contiguous()
            moments = None if moments is None else moments[..., :outputs].contiguous()
        return Sums(sums, self.scale, moments)

    def _convolve_floats(self, spikes: Tensor) -> Tensor:
        """float32 sums of integers are exact up to 2 ** 24."""
        maps = spikes.flatten(0, -4)
        inputs, weight = (tensor.permute(0, 3, 1, 2).float() for tensor in (maps, self.filters))
        sums = torch.conv2d(inputs, weight, None, self.stride, self.filters.shape[1] // 2)
        return sums.round_().permute(0, 2, 3, 1).contiguous()


def _split_into_groups(map_count: int, map_size: int) -> tuple[int, int]:
    """Return the number of groups, and the maps in each. All threads get equally many groups."""
    max_group_maps, threads = max(1, GROUP_ELEMENTS // map_size), torch.get_num_threads()
    job_count = max(1, count_blocks(map_count, max_group_maps * threads)) * threads
    group_maps = max(1, count_blocks(map_count, job_count))
    return count_blocks(map_count, group_maps), group_maps


@functools.lru_cache(256)
def _compute_targets(
    map_count: int, height: int, width: int, size: int, stride: int, channels: int
) -> Tensor:
    """Return the offset in `SumBuffer.partial` that each (tap, input pixel) adds to, or 0."""
    shape = map_count, count_blocks(height, stride), count_blocks(width, stride)
    outputs = torch.arange(1, math.prod(shape) + 1, dtype=torch.int32, device="cpu").view(shape)
    dilated = outputs.new_zeros(map_count, height, width)
    dilated[:, ::stride, ::stride] = outputs * channels
    windows = functional.pad(dilated, [size // 2] * 4).unfold(1, size, 1).unfold(2, size, 1)
    return windows.flip(3, 4).permute(3, 4, 0, 1, 2).contiguous()
