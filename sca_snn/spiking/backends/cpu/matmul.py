"""A batched float32 matrix product. For small matrices it is faster than torch's BLAS."""

import torch

from sca_snn.spiking.backends.cpu.jit import Kernel
from sca_snn.spiking.backends.cpu.kernels import LANES
from sca_snn.spiking.backends.cpu.language import (
    Variable,
    allocate,
    create_accumulator,
    loop,
    minimum,
    multiply_add,
    prefetch,
    when,
)
from sca_snn.spiking.backends.cpu.values import Array, Value

# The sums of six rows take 12 of AVX2's 16 registers.
BLOCK_ROWS, REMAINDER_ROWS = 6, 2


@Kernel
def multiply_matrices(
    batch: Value,
    left: Array,
    left_batch_stride: Value,
    left_row_stride: Value,
    left_column_stride: Value,
    left_rows: Array | None,
    right: Array,
    right_batch_stride: Value,
    output: Array,
    output_batch_stride: Value,
    rows: Value,
    depth: Value,
    columns: Value,
    accumulate: Value,
) -> None:
    """Write left (rows, depth) @ right (depth, columns) to `output`, or add it if `accumulate`.

    `right` and `output` are row-major, and `columns` is a multiple of `LANES`. `left_rows`
    selects the rows of a larger `left`.
    """
    left, right = left.offset(batch * left_batch_stride), right.offset(batch * right_batch_stride)
    output = output.offset(batch * output_batch_stride)

    # Each block prefetches one chunk of the next batch entry's matrices.
    block_count = (rows + (BLOCK_ROWS - 1)) // BLOCK_ROWS * (columns // LANES)
    matrices = (left, left_batch_stride), (right, right_batch_stride), (output, output_batch_stride)
    chunk_sizes = [(size // LANES // block_count + 1) * LANES for _, size in matrices]
    block = Variable(0)

    def multiply_block(panel: Array, target: Array, first_row: Value, row_count: int) -> None:
        for (matrix, size), chunk_size in zip(matrices, chunk_sizes, strict=True):
            for index in loop(block * chunk_size, minimum((block + 1) * chunk_size, size), LANES):
                prefetch(matrix, size + index)
        block.assign(block + 1)
        indices = [minimum(first_row + i, rows - 1) for i in range(row_count)]
        sources = indices if left_rows is None else map(left_rows.load_int, indices)
        lines = [left.offset(source * left_row_stride) for source in sources]
        totals = [create_accumulator(LANES) for _ in indices]
        with when(accumulate != 0):
            for total, row in zip(totals, indices, strict=True):
                total.assign(target.load(row * columns, LANES))
        for k in loop(0, depth):
            vector = panel.load(k * LANES, LANES)
            for total, line in zip(totals, lines, strict=True):
                total.assign(multiply_add(vector, line.load(k * left_column_stride), total))
        for total, row in zip(totals, indices, strict=True):
            target.store(row * columns, total)

    block_end = rows - rows % BLOCK_ROWS
    with allocate((torch.float32, depth * LANES)) as (panel,):
        for column in loop(0, columns, LANES):
            # Rows of `right` are often a power of two apart, and would map to few L1 cache sets.
            for k in loop(0, depth):
                panel.store(k * LANES, right.load(k * columns + column, LANES))
            for row in loop(0, block_end, BLOCK_ROWS):
                multiply_block(panel, output.offset(column), row, BLOCK_ROWS)
            for row in loop(block_end, rows, REMAINDER_ROWS):
                multiply_block(panel, output.offset(column), row, REMAINDER_ROWS)
