"""The dense convolution of integer pixels. oneDNN takes longer to set it up than to run it."""

import torch
from torch import Tensor

from sca_snn.spiking.backends.cpu.jit import Kernel
from sca_snn.spiking.backends.cpu.kernels import count_blocks, select_lanes
from sca_snn.spiking.backends.cpu.language import (
    allocate,
    create_accumulator,
    fill_zeros,
    loop,
    loop_vectors,
    maximum,
    minimum,
    multiply_add,
)
from sca_snn.spiking.backends.cpu.values import Array, Value

BLOCK_PIXELS = 4


def convolve_pixels(pixels: Tensor, filters: Tensor, stride: int) -> Tensor:
    """Return float32 sums for `pixels` of shape (time steps, batch, height, width, channels).

    `filters` are float32, of shape (kernel size, kernel size, channels, outputs).
    """
    steps, images, height, width, channels = pixels.shape
    size, _, _, outputs = filters.shape
    output_size = count_blocks(height, stride), count_blocks(width, stride)
    sums = filters.new_empty(steps, images, *output_size, outputs)
    _convolve_row(
        steps * images * output_size[0],
        *(pixels.contiguous(), filters, sums),
        *(height, width, channels, *output_size, outputs, size, stride),
        lanes=select_lanes(outputs),
    )
    return sums


@Kernel
def _convolve_row(
    row: Value,
    pixels: Array,
    filters: Array,
    sums: Array,
    height: Value,
    width: Value,
    channels: Value,
    output_height: Value,
    output_width: Value,
    outputs: Value,
    size: Value,
    stride: Value,
    lanes: int,
) -> None:
    image, top = row // output_height, row % output_height * stride - size // 2
    line, padded_line, window = width * channels, (width + size) * channels, size * channels
    with allocate((torch.float32, size * padded_line)) as (padded,):
        fill_zeros(padded, size * padded_line)
        for y in loop(maximum(top, 0), minimum(top + size, height)):
            source = pixels.offset((image * height + y) * line)
            target = padded.offset((y - top) * padded_line + size // 2 * channels)
            for i in loop(0, line):
                target.store(i, source.load(i))
        for output in loop_vectors(outputs, lanes):
            for start in loop(0, output_width, BLOCK_PIXELS):
                columns = [minimum(start + i, output_width - 1) for i in range(BLOCK_PIXELS)]
                totals = [create_accumulator(lanes) for _ in columns]
                for y in loop(0, size):
                    for i in loop(0, window):
                        weights = filters.load((y * window + i) * outputs + output, lanes)
                        for x, total in zip(columns, totals, strict=True):
                            pixel = padded.load(y * padded_line + x * stride * channels + i)
                            total.assign(multiply_add(weights, pixel, total))
                for x, total in zip(columns, totals, strict=True):
                    sums.store((row * output_width + x) * outputs + output, total)
