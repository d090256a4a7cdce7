"""Products of binary rows with int16 weights, for the Gibbs steps of training.

Summing int16 rows halves the memory traffic and needs no multiplication. Each column has a scale
that prevents overflow: any sum of its entries lies between the sum of the negative entries and
the sum of the positive entries, and rounding adds at most 1/2 for each row.
"""

import numpy as np

from deepbelief.engine.cpu import simd
from deepbelief.engine.cpu.jit import jit_inline, jit_kernel
from deepbelief.engine.cpu.matmul import PANEL_WIDTH, SparseRows, compress_rows
from deepbelief.engine.cpu.matmul_transposed import transpose_panel_block
from deepbelief.engine.cpu.simd import LANES, load, load_scalar, select_less, store
from deepbelief.engine.cpu.thread_pool import PoolHandle, parallel_task
from deepbelief.engine.cpu.vector_math import FloatVector, ceil_divide, store_partial

MAX_DEPTH = 4096
_FLOAT_ROUNDING_MARGIN = 64
_MAX_COLUMN_SUM = 32_767 - MAX_DEPTH // 2 - _FLOAT_ROUNDING_MARGIN
_ROWS_PER_TASK = 32


@parallel_task
def _quantize_panels(
    panel: int,
    source: np.ndarray,
    panels: np.ndarray,
    quantized_panels: np.ndarray,
    scales: np.ndarray,
) -> None:
    for source_panel in range(len(source)):
        block_offset = (panel * len(source) + source_panel) * PANEL_WIDTH**2
        transpose_panel_block(source, source_panel, panel, panels, block_offset)
    depth = panels.shape[1]
    panel_offset = panel * depth * PANEL_WIDTH
    positive_sum = simd.zeros(PANEL_WIDTH)
    signed_sum = simd.zeros(PANEL_WIDTH)
    for row in range(depth):
        weights = load(panels, panel_offset + row * PANEL_WIDTH, PANEL_WIDTH)
        positive_sum += select_less(weights, 0, 0, weights)
        signed_sum += weights
    negative_magnitude = positive_sum - signed_sum
    max_magnitude = select_less(positive_sum, negative_magnitude, negative_magnitude, positive_sum)
    scale = (max_magnitude + 1e-6) / _MAX_COLUMN_SUM
    store(scales, panel * PANEL_WIDTH, scale)
    inverse_scale = 1 / scale
    for index in range(panel_offset, panel_offset + depth * PANEL_WIDTH, PANEL_WIDTH):
        store(
            quantized_panels, index, simd.to_int16(load(panels, index, PANEL_WIDTH) * inverse_scale)
        )


@jit_kernel
def quantize_matrix(
    pool: PoolHandle,
    source: np.ndarray,
    panels: np.ndarray,
    quantized_panels: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Compute `quantized_panels` and `scales`, whose product approximates `panels`.

    If `source` is not empty, `panels` is first overwritten with the transpose of `source`.
    """
    _quantize_panels(pool, len(panels), (source, panels, quantized_panels, scales))


@jit_inline
def _sum_selected_rows(
    sparse_rows: SparseRows, row: int, quantized_panels: np.ndarray, panel_offset: int
) -> FloatVector:
    starts, stops, columns, _ = sparse_rows
    sums = simd.to_int16(simd.zeros(PANEL_WIDTH))
    for index in range(starts[row], stops[row]):
        row_offset = panel_offset + load_scalar(columns, index) * PANEL_WIDTH
        sums += load(quantized_panels, row_offset, PANEL_WIDTH)
    return simd.to_float32(sums)


@parallel_task
def _multiply_blocks(
    task_index: int,
    sparse_rows: SparseRows,
    quantized_panels: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    n_rows, width = out.shape
    n_blocks = ceil_divide(n_rows, _ROWS_PER_TASK)
    panel = task_index // n_blocks
    start = task_index % n_blocks * _ROWS_PER_TASK
    panel_offset = panel * quantized_panels.shape[1] * PANEL_WIDTH
    scale = load(scales, panel * PANEL_WIDTH, PANEL_WIDTH)
    product = simd.allocate_stack(PANEL_WIDTH)
    for row in range(start, min(start + _ROWS_PER_TASK, n_rows)):
        store(
            product, 0, scale * _sum_selected_rows(sparse_rows, row, quantized_panels, panel_offset)
        )
        for column in range(panel * PANEL_WIDTH, (panel + 1) * PANEL_WIDTH, LANES):
            values = load(product, column % PANEL_WIDTH, LANES)
            store_partial(out, row * width + column, width - column, values)


@jit_kernel
def multiply_matrices(
    pool: PoolHandle,
    left: np.ndarray,
    sparse_rows: SparseRows,
    quantized_panels: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute out = left @ (quantized_panels * scales), for `left` with values 0 and 1.

    `sparse_rows` is a scratch buffer, and must have capacity for every element of `left`.
    """
    compress_rows(pool, left, sparse_rows)
    n_tasks = len(quantized_panels) * ceil_divide(len(out), _ROWS_PER_TASK)
    _multiply_blocks(pool, n_tasks, (sparse_rows, quantized_panels, scales, out))
