"""Matrix products that exploit sparsity in the left operand.

The right operand is stored as column panels, of shape (n_panels, depth, PANEL_WIDTH), so that one
panel stays in cache for all left rows. Left rows are processed in groups of GROUP_SIZE. A sparse
group is first compressed, and then costs one panel row for each nonzero.
"""

import numpy as np

from deepbelief.engine.cpu import simd
from deepbelief.engine.cpu.jit import jit_inline, jit_kernel
from deepbelief.engine.cpu.simd import HAS_AVX512, LANES, load, load_scalar, store
from deepbelief.engine.cpu.thread_pool import PoolHandle, parallel_task
from deepbelief.engine.cpu.vector_math import FloatVector, ceil_divide, load_partial, store_partial

PANEL_WIDTH = 64
GROUP_SIZE = 6
TILE_SIZE = GROUP_SIZE * PANEL_WIDTH
_MASK_BITS = 64
_STRIP_WIDTH = 64 if HAS_AVX512 else 16  # GROUP_SIZE accumulators of this width fit in registers.
_MAX_NONZEROS_PER_COLUMN = 2.5  # A group above this mean is multiplied as a dense matrix.
_ROWS_PER_TASK = 9 * GROUP_SIZE

type SparseRows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""(starts, stops, columns, values), as in CSR. A negative start marks an uncompressed group."""


def allocate_sparse_rows(
    n_rows: int, depth: int, max_nonzeros_per_column: float = _MAX_NONZEROS_PER_COLUMN
) -> SparseRows:
    """Allocate `max_nonzeros_per_column * depth` entries for each group of GROUP_SIZE rows."""
    n_groups = -(-n_rows // GROUP_SIZE)
    capacity = n_groups * int(max_nonzeros_per_column * depth)
    starts = np.empty(n_rows, np.int64)
    stops = np.empty(n_rows, np.int64)
    return starts, stops, np.empty(capacity, np.uint32), np.empty(capacity, np.float32)


@jit_inline
def compute_nonzero_mask(left: np.ndarray, row: int, column: int, depth: int) -> int:
    """Return a bit mask of the nonzeros in left[row, column : min(column + 64, depth)]."""
    mask = 0
    for lane in range(0, _MASK_BITS, LANES):
        values = load_partial(left, row * left.shape[1] + column + lane, depth - column - lane)
        mask |= simd.get_nonzero_mask(values) << lane
    return mask


@jit_inline
def compress_group(
    left: np.ndarray, start: int, stop: int, depth: int, sparse_rows: SparseRows
) -> None:
    """Write the nonzeros of left[start:stop] to `sparse_rows`, or mark the group uncompressed."""
    starts, stops, columns, values = sparse_rows
    group_capacity = len(columns) // ceil_divide(len(starts), GROUP_SIZE)
    if group_capacity < GROUP_SIZE * depth:
        nonzero_count = 0
        for row in range(start, stop):
            for first_column in range(0, depth, _MASK_BITS):
                mask = compute_nonzero_mask(left, row, first_column, depth)
                nonzero_count += simd.count_set_bits(mask)
        if nonzero_count > group_capacity:
            starts[start] = -1
            return
    # An unsigned index avoids Numba's check for negative indices.
    write_index = np.uint64(start // GROUP_SIZE * group_capacity)
    for row in range(start, stop):
        starts[row] = write_index
        for first_column in range(0, depth, _MASK_BITS):
            mask = compute_nonzero_mask(left, row, first_column, depth)
            while mask:
                column = first_column + simd.count_trailing_zeros(mask)
                value = load_scalar(left, row * left.shape[1] + column)
                columns[write_index] = column
                values[write_index] = value
                write_index += np.uint64(1)
                mask &= mask - 1
        stops[row] = write_index


@jit_inline
def _multiply_nonzero(
    sparse_rows: SparseRows, index: int, panels: np.ndarray, panel_offset: int
) -> FloatVector:
    """Return nonzero `index` times the panel row that its column selects."""
    _, _, columns, values = sparse_rows
    row_offset = panel_offset + load_scalar(columns, index) * PANEL_WIDTH
    return load_scalar(values, index) * load(panels, row_offset, PANEL_WIDTH)


@jit_inline
def _multiply_sparse_row(
    sparse_rows: SparseRows, row: int, panels: np.ndarray, panel_offset: int
) -> FloatVector:
    starts, stops, _, _ = sparse_rows
    index = starts[row]
    stop = stops[row]
    even_sum = simd.zeros(PANEL_WIDTH)
    odd_sum = simd.zeros(PANEL_WIDTH)
    # With AVX-512, a second accumulator is needed to hide the latency of the addition.
    while HAS_AVX512 and index + 1 < stop:
        even_sum += _multiply_nonzero(sparse_rows, index, panels, panel_offset)
        odd_sum += _multiply_nonzero(sparse_rows, index + 1, panels, panel_offset)
        index += 2
    while index < stop:
        even_sum += _multiply_nonzero(sparse_rows, index, panels, panel_offset)
        index += 1
    return even_sum + odd_sum


@jit_inline
def multiply_dense_group(
    left: np.ndarray,
    start: int,
    stop: int,
    first_column: int,
    depth: int,
    panels: np.ndarray,
    panel_offset: int,
    tile: np.ndarray,
) -> None:
    """Compute tile = left[start:stop, first_column:][:, :depth] @ the panel at `panel_offset`."""
    # An incomplete group repeats its last row. Callers ignore the extra rows of `tile`.
    width = left.shape[1]
    last_row = stop - 1
    offset_0 = start * width
    offset_1 = min(start + 1, last_row) * width
    offset_2 = min(start + 2, last_row) * width
    offset_3 = min(start + 3, last_row) * width
    offset_4 = min(start + 4, last_row) * width
    offset_5 = last_row * width
    for strip in range(0, PANEL_WIDTH, _STRIP_WIDTH):
        sum_0 = simd.zeros(_STRIP_WIDTH)
        sum_1 = simd.zeros(_STRIP_WIDTH)
        sum_2 = simd.zeros(_STRIP_WIDTH)
        sum_3 = simd.zeros(_STRIP_WIDTH)
        sum_4 = simd.zeros(_STRIP_WIDTH)
        sum_5 = simd.zeros(_STRIP_WIDTH)
        for column in range(first_column, first_column + depth):
            right_index = panel_offset + (column - first_column) * PANEL_WIDTH + strip
            right = load(panels, right_index, _STRIP_WIDTH)
            sum_0 += load_scalar(left, offset_0 + column) * right
            sum_1 += load_scalar(left, offset_1 + column) * right
            sum_2 += load_scalar(left, offset_2 + column) * right
            sum_3 += load_scalar(left, offset_3 + column) * right
            sum_4 += load_scalar(left, offset_4 + column) * right
            sum_5 += load_scalar(left, offset_5 + column) * right
        store(tile, strip, sum_0)
        store(tile, strip + PANEL_WIDTH, sum_1)
        store(tile, strip + 2 * PANEL_WIDTH, sum_2)
        store(tile, strip + 3 * PANEL_WIDTH, sum_3)
        store(tile, strip + 4 * PANEL_WIDTH, sum_4)
        store(tile, strip + 5 * PANEL_WIDTH, sum_5)


@jit_inline
def multiply_group(
    left: np.ndarray,
    start: int,
    stop: int,
    depth: int,
    sparse_rows: SparseRows,
    panels: np.ndarray,
    panel: int,
    tile: np.ndarray,
) -> None:
    """Compute tile = left[start:stop, :depth] @ panels[panel, :depth]."""
    panel_offset = panel * panels.shape[1] * PANEL_WIDTH
    starts, _, _, _ = sparse_rows
    if starts[start] < 0:
        multiply_dense_group(left, start, stop, 0, depth, panels, panel_offset, tile)
    else:
        for row in range(start, stop):
            product = _multiply_sparse_row(sparse_rows, row, panels, panel_offset)
            store(tile, (row - start) * PANEL_WIDTH, product)


@parallel_task
def _compress_groups(group_index: int, left: np.ndarray, sparse_rows: SparseRows) -> None:
    start = group_index * GROUP_SIZE
    compress_group(left, start, min(start + GROUP_SIZE, len(left)), left.shape[1], sparse_rows)


@jit_inline
def compress_rows(pool: PoolHandle, left: np.ndarray, sparse_rows: SparseRows) -> None:
    _compress_groups(pool, ceil_divide(len(left), GROUP_SIZE), (left, sparse_rows))


@parallel_task
def _multiply_blocks(
    task_index: int, left: np.ndarray, sparse_rows: SparseRows, panels: np.ndarray, out: np.ndarray
) -> None:
    n_rows, width = out.shape
    n_blocks = ceil_divide(n_rows, _ROWS_PER_TASK)
    panel = task_index // n_blocks
    block_start = task_index % n_blocks * _ROWS_PER_TASK
    tile = simd.allocate_stack(TILE_SIZE)
    for start in range(block_start, min(block_start + _ROWS_PER_TASK, n_rows), GROUP_SIZE):
        stop = min(start + GROUP_SIZE, n_rows)
        multiply_group(left, start, stop, left.shape[1], sparse_rows, panels, panel, tile)
        for row in range(start, stop):
            for lane in range(0, PANEL_WIDTH, LANES):
                column = panel * PANEL_WIDTH + lane
                values = load(tile, (row - start) * PANEL_WIDTH + lane, LANES)
                store_partial(out, row * width + column, width - column, values)


@jit_kernel
def multiply_matrices(
    pool: PoolHandle, left: np.ndarray, sparse_rows: SparseRows, panels: np.ndarray, out: np.ndarray
) -> None:
    """Compute out = left @ panels. If `left` is empty, `sparse_rows` holds the left operand."""
    compress_rows(pool, left, sparse_rows)
    n_tasks = ceil_divide(out.shape[1], PANEL_WIDTH) * ceil_divide(len(out), _ROWS_PER_TASK)
    _multiply_blocks(pool, n_tasks, (left, sparse_rows, panels, out))
