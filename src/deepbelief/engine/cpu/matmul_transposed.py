"""Products with W.T, computed directly from the panels of W.

A stored transpose would have to be rewritten after every update, across cores. Instead, each task
transposes one square block of W at a time into the L1 cache and applies it to all of its rows.
"""

import numpy as np

from deepbelief.engine.cpu import simd
from deepbelief.engine.cpu.jit import jit_inline, jit_kernel
from deepbelief.engine.cpu.matmul import (
    GROUP_SIZE,
    PANEL_WIDTH,
    TILE_SIZE,
    compute_nonzero_mask,
    multiply_dense_group,
)
from deepbelief.engine.cpu.simd import HAS_AVX512, LANES, load, load_scalar, store
from deepbelief.engine.cpu.thread_pool import PoolHandle, parallel_task
from deepbelief.engine.cpu.vector_math import FloatVector, ceil_divide, store_partial

_BLOCK_SIZE = PANEL_WIDTH * PANEL_WIDTH
_ROWS_PER_TASK = 40 * GROUP_SIZE
_MAX_SPARSE_NONZEROS = 0.6 * TILE_SIZE  # Above this count, the dense product is faster.


@jit_inline
def transpose_panel_block(
    panels: np.ndarray, panel: int, block_index: int, target: np.ndarray, target_offset: int
) -> None:
    """Transpose up to PANEL_WIDTH rows of panels[panel], from `block_index * PANEL_WIDTH`."""
    depth = panels.shape[1]
    for row in range(block_index * PANEL_WIDTH, min((block_index + 1) * PANEL_WIDTH, depth), LANES):
        for column in range(0, PANEL_WIDTH, LANES):
            source_index = (panel * depth + row) * PANEL_WIDTH + column
            target_index = target_offset + column * PANEL_WIDTH + row % PANEL_WIDTH
            simd.transpose_block(
                panels, source_index, PANEL_WIDTH, target, target_index, PANEL_WIDTH
            )


@jit_inline
def _accumulate_sparse_row(
    left: np.ndarray, offset: int, mask: int, transposed_block: np.ndarray, even_sum: FloatVector
) -> FloatVector:
    """Return `even_sum` plus left[offset + i] * transposed_block[i] for set bits i of `mask`."""
    odd_sum = simd.zeros(PANEL_WIDTH)
    while mask:
        row = simd.count_trailing_zeros(mask)
        value = load_scalar(left, offset + row)
        even_sum += value * load(transposed_block, row * PANEL_WIDTH, PANEL_WIDTH)
        mask &= mask - 1
        # With AVX-512, a second accumulator is needed to hide the latency of the addition.
        if HAS_AVX512 and mask:
            row = simd.count_trailing_zeros(mask)
            value = load_scalar(left, offset + row)
            odd_sum += value * load(transposed_block, row * PANEL_WIDTH, PANEL_WIDTH)
            mask &= mask - 1
    return even_sum + odd_sum if HAS_AVX512 else even_sum


@parallel_task
def _compute_nonzero_masks(group_index: int, left: np.ndarray, masks: np.ndarray) -> None:
    for row in range(group_index * GROUP_SIZE, min((group_index + 1) * GROUP_SIZE, len(left))):
        for panel in range(len(masks)):
            masks[panel, row] = compute_nonzero_mask(left, row, panel * PANEL_WIDTH, left.shape[1])


@parallel_task
def _compute_partial_sums(
    task_index: int,
    left: np.ndarray,
    masks: np.ndarray,
    panels: np.ndarray,
    partial_sums: np.ndarray,
) -> None:
    """Compute one range of rows of partial_sums[partition, block_index]."""
    n_partitions, n_blocks, n_rows, _ = partial_sums.shape
    depth = left.shape[1]
    n_row_ranges = ceil_divide(n_rows, _ROWS_PER_TASK)
    flat_block_index = task_index // n_row_ranges
    partition = flat_block_index // n_blocks
    block_index = flat_block_index % n_blocks
    task_start = task_index % n_row_ranges * _ROWS_PER_TASK
    task_stop = min(task_start + _ROWS_PER_TASK, n_rows)
    sums_offset = flat_block_index * n_rows * PANEL_WIDTH

    transposed_block = simd.allocate_stack(_BLOCK_SIZE)
    tile = simd.allocate_stack(TILE_SIZE)
    # The last block may fill `transposed_block` only partially.
    n_zeroed = _BLOCK_SIZE if block_index == n_blocks - 1 else 0
    for index in range(0, n_zeroed, PANEL_WIDTH):
        store(transposed_block, index, simd.zeros(PANEL_WIDTH))
    for row in range(task_start, task_stop):
        store(partial_sums, sums_offset + row * PANEL_WIDTH, simd.zeros(PANEL_WIDTH))

    first_panel = partition * len(panels) // n_partitions
    for panel in range(first_panel, (partition + 1) * len(panels) // n_partitions):
        transpose_panel_block(panels, panel, block_index, transposed_block, 0)
        column = panel * PANEL_WIDTH
        for start in range(task_start, task_stop, GROUP_SIZE):
            stop = min(start + GROUP_SIZE, task_stop)
            nonzero_count = 0
            for row in range(start, stop):
                nonzero_count += simd.count_set_bits(masks[panel, row])
            if nonzero_count > _MAX_SPARSE_NONZEROS:
                block_depth = min(PANEL_WIDTH, depth - column)
                multiply_dense_group(
                    left, start, stop, column, block_depth, transposed_block, 0, tile
                )
            for row in range(start, stop):
                sums = load(partial_sums, sums_offset + row * PANEL_WIDTH, PANEL_WIDTH)
                if nonzero_count > _MAX_SPARSE_NONZEROS:
                    sums += load(tile, (row - start) * PANEL_WIDTH, PANEL_WIDTH)
                else:
                    mask = masks[panel, row]
                    offset = row * depth + column
                    sums = _accumulate_sparse_row(left, offset, mask, transposed_block, sums)
                store(partial_sums, sums_offset + row * PANEL_WIDTH, sums)


@parallel_task
def _reduce_partial_sums(group_index: int, partial_sums: np.ndarray, out: np.ndarray) -> None:
    n_rows, width = out.shape
    for column in range(0, width, LANES):
        for row in range(group_index * GROUP_SIZE, min((group_index + 1) * GROUP_SIZE, n_rows)):
            index = (column // PANEL_WIDTH * n_rows + row) * PANEL_WIDTH + column % PANEL_WIDTH
            sums = load(partial_sums, index, LANES)
            if len(partial_sums) > 1:
                sums += load(partial_sums, index + partial_sums.size // 2, LANES)
            store_partial(out, row * width + column, width - column, sums)


@jit_kernel
def multiply_matrices(
    pool: PoolHandle,
    left: np.ndarray,
    panels: np.ndarray,
    masks: np.ndarray,
    partial_sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute out = left @ W.T, with `masks` and `partial_sums` as scratch buffers.

    `masks` has shape (n_panels, n_rows), and `partial_sums` has shape (n_partitions, n_blocks,
    n_rows, PANEL_WIDTH). The panels form one or two partitions. With two partitions, each core
    reads the panels that it last updated.
    """
    n_groups = ceil_divide(len(left), GROUP_SIZE)
    _compute_nonzero_masks(pool, n_groups, (left, masks))
    n_tasks = len(partial_sums) * partial_sums.shape[1] * ceil_divide(len(left), _ROWS_PER_TASK)
    _compute_partial_sums(pool, n_tasks, (left, masks, panels, partial_sums))
    _reduce_partial_sums(pool, n_groups, (partial_sums, out))
