"""The backward pass of a 3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016).

The input gradient is a convolution of the output gradient. The weight gradient is the transpose of
the same linear map, so both use one transform of the output gradient.
"""

from typing import NamedTuple

from torch import Tensor

from sca_snn.spiking.backends.base import PackedWeight
from sca_snn.spiking.backends.cpu.kernels import LANES, count_blocks, pad_channels
from sca_snn.spiking.backends.cpu.matmul import multiply_matrices
from sca_snn.spiking.backends.cpu.winograd_transforms import Transform

CHUNK_ELEMENTS = 1 << 18
MIN_CHUNK_TILES = 64


class Algorithm(NamedTuple):
    """The matrices B transposed, A, and G with flipped taps."""

    grad: Transform
    inputs: Transform
    weight: Transform


# fmt: off
ALGORITHMS = {
    # F(4, 3): 6 multiplications along an axis instead of 12.
    1: Algorithm(
        Transform(
            ((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0),
             (0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1)),
            step=4, margin=1,
        ),
        Transform(
            ((1, 0, 0, 0), (1, 1, 1, 1), (1, -1, 1, -1),
             (1, 2, 4, 8), (1, -2, 4, -8), (0, 0, 0, 1)),
            step=4,
        ),
        Transform(
            ((0, 0, 1 / 4), (-1 / 6, -1 / 6, -1 / 6), (-1 / 6, 1 / 6, -1 / 6),
             (1 / 6, 1 / 12, 1 / 24), (1 / 6, -1 / 12, 1 / 24), (1, 0, 0)),
            step=3,
        ),
    ),
    # Odd pixels meet the outer taps, by F(4, 2), and even ones the center tap: 9 instead of 12.
    2: Algorithm(
        Transform(
            ((2, -1, -2, 1, 0), (0, -2, -1, 1, 0), (0, 2, -3, 1, 0), (0, -1, 0, 1, 0),
             (0, 2, -1, -2, 1),
             (1, 0, 0, 0, 0), (0, 1, 0, 0, 0), (0, 0, 1, 0, 0), (0, 0, 0, 1, 0)),
            step=4,
        ),
        Transform(
            ((0, 1, 0, 0, 0, 0, 0, 0), (0, 1, 0, 1, 0, 1, 0, 1), (0, 1, 0, -1, 0, 1, 0, -1),
             (0, 1, 0, 2, 0, 4, 0, 8), (0, 0, 0, 0, 0, 0, 0, 1),
             (1, 0, 0, 0, 0, 0, 0, 0), (0, 0, 1, 0, 0, 0, 0, 0), (0, 0, 0, 0, 1, 0, 0, 0),
             (0, 0, 0, 0, 0, 0, 1, 0)),
            step=8,
        ),
        Transform(
            ((0, 0, 1 / 2), (-1 / 2, 0, -1 / 2), (1 / 6, 0, -1 / 6), (1 / 3, 0, 1 / 6), (1, 0, 0),
             (0, 1, 0), (0, 1, 0), (0, 1, 0), (0, 1, 0)),
            step=3,
        ),
    ),
}
"""By stride."""
SMALL_MAP_ALGORITHMS = {
    # F(2, 3).
    1: Algorithm(
        Transform(((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)), step=2, margin=1),
        Transform(((1, 0), (1, 1), (1, -1), (0, -1)), step=2),
        Transform(((0, 0, 1), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (1, 0, 0)), step=3),
    ),
    # F(2, 2) for the odd pixels.
    2: Algorithm(
        Transform(((1, -1, 0), (0, 1, 0), (0, -1, 1), (1, 0, 0), (0, 1, 0)), step=2),
        Transform(((0, 1, 0, 0), (0, 1, 0, 1), (0, 0, 0, 1), (1, 0, 0, 0), (0, 0, 1, 0)), step=4),
        Transform(((0, 0, 1), (1, 0, 1), (1, 0, 0), (0, 1, 0), (0, 1, 0)), step=3),
    ),
}
"""For outputs of up to 2x2 pixels."""
# fmt: on


def compute_gradients(
    grad: Tensor, inputs: Tensor, packed: PackedWeight, grad_channels: int, needs_weight_grad: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Compute `Backend.convolve_backward` in float32. Only trainable rows get a weight gradient."""
    algorithms = SMALL_MAP_ALGORITHMS if max(grad.shape[1:3]) <= 2 else ALGORITHMS
    algorithm, rows = algorithms[packed.stride], packed.trainable_rows
    outputs, _, _, in_channels = packed.values.shape
    row_count = outputs if rows is None else len(rows)
    grad, input_grad, weight_grad = _pad_to_vectors(grad), None, None
    if grad_channels:
        weight = _pad_to_vectors(packed.values[..., :grad_channels])
        filters = algorithm.weight.apply(weight, packed.scale)
        input_grad = grad.new_empty(*inputs.shape[:-1], weight.shape[-1])
    if needs_weight_grad:
        inputs = _pad_to_vectors(inputs)
        weight_grad = grad.new_empty(row_count, 3, 3, inputs.shape[-1])
        weight_planes = algorithm.weight.create_planes(weight_grad)

    image_tiles, stride = algorithm.grad.count_tiles(grad[:1]), grad.shape[-1]
    chunk_size = max(CHUNK_ELEMENTS // grad[0].numel(), MIN_CHUNK_TILES // image_tiles, 1)
    for start in range(0, len(grad), chunk_size):
        chunk = slice(start, start + chunk_size)
        windows = algorithm.grad.apply(grad[chunk])
        tiles = min(chunk_size, len(grad) - start) * image_tiles
        if input_grad is not None:
            planes = algorithm.inputs.create_planes(target := input_grad[chunk])
            shape = tiles, outputs, target.shape[-1]
            _multiply_planes(windows, (stride, 1, None), filters, planes, shape, False)
            algorithm.inputs.apply_transposed(planes, target)
        if needs_weight_grad and row_count:
            planes, shape = (
                algorithm.inputs.apply(inputs[chunk]),
                (row_count, tiles, inputs.shape[-1]),
            )
            _multiply_planes(windows, (1, stride, rows), planes, weight_planes, shape, start > 0)

    if input_grad is not None:
        input_grad = input_grad[..., :grad_channels].contiguous()
    if weight_grad is not None:
        algorithm.weight.apply_transposed(weight_planes, weight_grad)
        weight_grad = weight_grad[..., :in_channels].contiguous()
        if rows is not None:
            weight_grad = grad.new_zeros(packed.values.shape).index_copy_(0, rows, weight_grad)
    return input_grad, weight_grad


def _pad_to_vectors(maps: Tensor) -> Tensor:
    return pad_channels(maps, count_blocks(maps.shape[-1], LANES) * LANES)


def _multiply_planes(
    left: Tensor,
    left_layout: tuple[int, int, Tensor | None],
    right: Tensor,
    output: Tensor,
    shape: tuple[int, int, int],
    accumulate: bool,
) -> None:
    """`left_layout` is (row stride, column stride, rows), and `shape` (rows, depth, columns)."""
    operands = left, left.shape[1], *left_layout, right, right.shape[1], output, output.shape[1]
    multiply_matrices(len(left), *operands, *shape, int(accumulate))
