"""Kernels between maps, (images, height, width, channels), and Winograd's planes.

A transform multiplies each tile of a map by a matrix, along the height and along the width. Each
element of the results goes to its own plane, of shape (tiles, channels).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sca_snn.spiking.backends.cpu.jit import Kernel
from sca_snn.spiking.backends.cpu.kernels import LANES, count_blocks
from sca_snn.spiking.backends.cpu.language import (
    allocate,
    fill_zeros,
    loop,
    multiply_add,
    select_array,
)
from sca_snn.spiking.backends.cpu.values import Array, Value

type Matrix = tuple[tuple[float, ...], ...]


class Transform(NamedTuple):
    matrix: Matrix
    """(planes along one axis, pixels that a tile reads along it)."""
    step: int
    """The distance between tiles, in pixels."""
    margin: int = 0
    """The zero padding before the first tile."""

    def count_tiles(self, maps: Tensor) -> int:
        images, height, width, _ = maps.shape
        return images * count_blocks(height, self.step) * count_blocks(width, self.step)

    def create_planes(self, maps: Tensor) -> Tensor:
        # The extra vector prevents cache set conflicts between the planes.
        plane_size = self.count_tiles(maps) * maps.shape[-1] + LANES
        return maps.new_empty(len(self.matrix) ** 2, plane_size, dtype=torch.float32)

    def apply(self, maps: Tensor, scale: Tensor | None = None) -> Tensor:
        """Return the planes of `maps`, with each image multiplied by its `scale`."""
        self._launch(_transform_strip, maps, planes := self.create_planes(maps), scale)
        return planes

    def apply_transposed(self, planes: Tensor, maps: Tensor) -> None:
        """Write `maps`, by the transposed matrix. The tiles must not overlap."""
        self._launch(_invert_strip, maps, planes)

    def _launch(self, kernel: Kernel, maps: Tensor, planes: Tensor, *others: Tensor | None) -> None:
        images, height, width, channels = maps.shape
        tile_rows, tile_columns = count_blocks(height, self.step), count_blocks(width, self.step)
        sizes = planes.shape[1], height, width * channels, channels, tile_rows, tile_columns
        kernel(images * tile_rows, maps, planes, *others, *sizes, transform=self)


@Kernel
def _transform_strip(
    strip: Value,
    maps: Array,
    planes: Array,
    scale: Array | None,
    plane_size: Value,
    height: Value,
    line: Value,
    channels: Value,
    tile_rows: Value,
    tile_columns: Value,
    transform: Transform,
) -> None:
    """Transform one row of tiles: first along the height, and then each tile along the width."""
    matrix, step, margin = transform
    image, top, size = strip // tile_rows, strip % tile_rows * step - margin, len(matrix[0])
    padded_line, start = (tile_columns * step + (size - step)) * channels, channels * margin
    with allocate((torch.float32, len(matrix) * padded_line), (maps.dtype, line)) as (rows, zeros):
        fill_zeros(zeros, line)
        for row in loop(0, len(matrix) * padded_line, padded_line):
            fill_zeros(rows.offset(row), start)
            fill_zeros(rows.offset(row + start + line), padded_line - start - line)
        sources = [
            select_array((y >= 0) & (y < height), maps.offset((image * height + y) * line), zeros)
            for y in (top + i for i in range(size))
        ]
        targets = _split_lines(rows, start, padded_line, len(matrix))
        _multiply_lines(matrix, sources, targets, line, scale and scale.load(image))
        for row in loop(0, len(matrix)):
            for x in loop(0, tile_columns):
                pixels = _split_lines(rows, row * padded_line + x * step * channels, channels, size)
                tile = row * len(matrix) * plane_size + (strip * tile_columns + x) * channels
                outputs = _split_lines(planes, tile, plane_size, len(matrix))
                _multiply_lines(matrix, pixels, outputs, channels)


@Kernel
def _invert_strip(
    strip: Value,
    maps: Array,
    planes: Array,
    plane_size: Value,
    height: Value,
    line: Value,
    channels: Value,
    tile_rows: Value,
    tile_columns: Value,
    transform: Transform,
) -> None:
    """Write one row of tiles, by the steps of `_transform_strip` in reverse."""
    matrix, step = tuple(zip(*transform.matrix, strict=True)), transform.step
    image, top, size = strip // tile_rows, strip % tile_rows * step, len(transform.matrix)
    padded_line = tile_columns * step * channels
    with allocate((torch.float32, size * padded_line), (maps.dtype, line)) as (rows, unused):
        for row in loop(0, size):
            for x in loop(0, tile_columns):
                pixels = _split_lines(rows, row * padded_line + x * step * channels, channels, step)
                tile = row * size * plane_size + (strip * tile_columns + x) * channels
                inputs = _split_lines(planes, tile, plane_size, size)
                _multiply_lines(matrix, inputs, pixels, channels)
        targets = [
            select_array(y < height, maps.offset((image * height + y) * line), unused)
            for y in (top + i for i in range(step))
        ]
        _multiply_lines(matrix, _split_lines(rows, 0, padded_line, size), targets, line)


def _split_lines(array: Array, start: Value | int, stride: Value, count: int) -> list[Array]:
    return [array.offset(start + i * stride) for i in range(count)]


def _multiply_lines(
    matrix: Matrix,
    sources: Sequence[Array],
    targets: Sequence[Array],
    length: Value,
    scale: Value | None = None,
) -> None:
    """Write `scale` times `matrix` times the lines in `sources` to the lines in `targets`."""
    for index in loop(0, length, LANES):
        vectors = [source.load(index, LANES).to(torch.float32) for source in sources]
        for factors, target in zip(matrix, targets, strict=True):
            (first_factor, first), *terms = [
                (factor, vector) for factor, vector in zip(factors, vectors, strict=True) if factor
            ]
            total = first * first_factor
            for factor, vector in terms:
                total = multiply_add(vector, factor, total)
            target.store(index, total if scale is None else total * scale)
