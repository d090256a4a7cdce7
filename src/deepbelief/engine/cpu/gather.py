"""Kernels that read an input matrix in its original dtype: batch gathering and column scans."""

import numpy as np

from deepbelief.engine.affine_transform import AffineTransform
from deepbelief.engine.base import DeviceTable, Engine
from deepbelief.engine.cpu import simd
from deepbelief.engine.cpu.jit import jit_kernel
from deepbelief.engine.cpu.thread_pool import THREAD_POOL, PoolHandle, parallel_task
from deepbelief.engine.cpu.vector_math import ceil_divide
from deepbelief.engine.typing import Array
from deepbelief.utils.matrices import Matrix, to_dense

_ROWS_PER_TASK = 8
_SCAN_TASK_COUNT = 16
_CACHE_LINE_BYTES = 64
_IDENTITY_AFFINE = np.array([[0], [1], [-np.inf], [np.inf]])


def _to_kernel_layout(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` as read-only, C-ordered uint8, float32 or float64, to limit recompiles."""
    if matrix.dtype == np.bool_:
        matrix = matrix.view(np.uint8)
    dtype = np.uint8 if matrix.dtype == np.uint8 else np.result_type(matrix.dtype, np.float32)
    view = np.ascontiguousarray(matrix, dtype).view()
    view.flags.writeable = False
    return view


@parallel_task
def _gather_blocks(
    task_index: int,
    matrix: np.ndarray,
    row_indices: np.ndarray,
    affine: np.ndarray,
    out: np.ndarray,
) -> None:
    width = matrix.shape[1]
    n_rows = len(row_indices)
    start = task_index * _ROWS_PER_TASK
    for out_row in range(start, min(start + _ROWS_PER_TASK, n_rows)):
        row = row_indices[out_row]
        next_row = row_indices[min(out_row + 1, n_rows - 1)]
        for column in range(0, width, _CACHE_LINE_BYTES // matrix.itemsize):
            simd.prefetch(matrix, next_row * width + column)
        for column in range(width):
            offset = affine[0, column]
            scale = affine[1, column]
            low = affine[2, column]
            high = affine[3, column]
            value = (matrix[row, column] - offset) / scale
            # These comparisons preserve NaN.
            value = low if value < low else value
            out[out_row, column] = high if value > high else value


@jit_kernel
def _gather_rows(
    pool: PoolHandle,
    matrix: np.ndarray,
    row_indices: np.ndarray,
    affine: np.ndarray,
    out: np.ndarray,
) -> None:
    """Scale matrix[row_indices] into `out`. The rows of `affine` are `AffineTransform` fields."""
    n_tasks = ceil_divide(len(row_indices), _ROWS_PER_TASK)
    _gather_blocks(pool, n_tasks, (matrix, row_indices, affine, out))


class CpuTable(DeviceTable):
    """Gathers, scales and converts the rows of a batch in one pass."""

    def __init__(
        self, engine: Engine, matrix: Matrix, affine: AffineTransform | None, has_missing: bool
    ) -> None:
        if isinstance(matrix, np.ndarray):
            matrix = _to_kernel_layout(matrix)
        super().__init__(engine, matrix, affine, has_missing)
        self._stacked_affine = np.empty((4, self.shape[1]))
        self._stacked_affine[:] = _IDENTITY_AFFINE if affine is None else affine

    def take(self, rows: Array | slice) -> Array:
        matrix = self.matrix
        if not isinstance(matrix, np.ndarray):
            matrix = _to_kernel_layout(to_dense(matrix[rows]))
            rows = slice(None)
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(matrix)))
        out = np.empty((len(rows), self.shape[1]), np.float32)
        _gather_rows(THREAD_POOL.get_handle(out.size), matrix, rows, self._stacked_affine, out)
        return out


@parallel_task
def _scan_blocks(
    task_index: int,
    matrix: np.ndarray,
    row_indices: np.ndarray,
    row_weights: np.ndarray,
    origin: np.ndarray,
    partials: np.ndarray,
) -> None:
    low = partials[task_index, 0]
    high = partials[task_index, 1]
    first_moment = partials[task_index, 2]
    second_moment = partials[task_index, 3]
    missing_weight = partials[task_index, 4]
    start = task_index * len(row_indices) // len(partials)
    stop = (task_index + 1) * len(row_indices) // len(partials)
    for index in range(start, stop):
        row = matrix[row_indices[index]]
        weight = row_weights[index]
        # Conditional expressions, unlike `if` statements, let the compiler vectorize these loops.
        for column in range(len(origin)):
            value = np.float64(row[column])
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]
        for column in range(len(origin)):
            deviation = row[column] - origin[column]
            is_missing = np.isnan(deviation)
            deviation = 0.0 if is_missing else deviation
            missing_weight[column] += weight if is_missing else 0.0
            first_moment[column] += weight * deviation
            second_moment[column] += weight * deviation * deviation


@jit_kernel
def _scan_matrix(
    pool: PoolHandle,
    matrix: np.ndarray,
    row_indices: np.ndarray,
    row_weights: np.ndarray,
    origin: np.ndarray,
    partials: np.ndarray,
) -> None:
    _scan_blocks(pool, len(partials), (matrix, row_indices, row_weights, origin, partials))


def scan_columns(
    matrix: np.ndarray, row_indices: np.ndarray, row_weights: np.ndarray, origin: np.ndarray
) -> np.ndarray:
    """Implement `column_statistics.scan_columns` in one parallel pass."""
    partials = np.zeros((_SCAN_TASK_COUNT, 5, len(origin)))
    partials[:, 0] = np.inf
    partials[:, 1] = -np.inf
    pool = THREAD_POOL.get_handle(len(row_indices) * len(origin))
    _scan_matrix(pool, _to_kernel_layout(matrix), row_indices, row_weights, origin, partials)
    return partials
