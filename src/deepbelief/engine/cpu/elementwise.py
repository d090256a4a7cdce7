"""Elementwise kernels, which fuse an activation function with sampling."""

import numpy as np

from deepbelief.engine.cpu import simd, truncated_normal, vector_math
from deepbelief.engine.cpu.jit import jit_inline, jit_kernel
from deepbelief.engine.cpu.simd import LANES, load_scalar, select_less
from deepbelief.engine.cpu.thread_pool import THREAD_POOL, PoolHandle, parallel_task
from deepbelief.engine.cpu.vector_math import FloatVector, ceil_divide, load_partial, store_partial

# Operation codes are integers because Numba dispatches on an enum argument much more slowly.
SIGMOID = 0
SIGMOID_BACKWARD = 1
UNIFORM = 2
NORMAL = 3
BERNOULLI = 4
DROPOUT = 5
SIGMOID_DROPOUT = 6
TRUNCATED_LOG_MASS = 7
TRUNCATED_MEAN = 8
TRUNCATED_SAMPLE = 9

_ELEMENTS_PER_TASK = 4096


@jit_inline
def _get_rows_per_task(matrix: np.ndarray) -> int:
    return ceil_divide(_ELEMENTS_PER_TASK, max(matrix.shape[1], 1))


@jit_inline
def _apply_to_vector(
    operation: int,
    left: FloatVector,
    right: FloatVector,
    keep_probability: float,
    key: np.uint64,
    column: int,
) -> FloatVector:
    if operation == SIGMOID:
        return vector_math.sigmoid(left + right)
    if operation == SIGMOID_BACKWARD:
        return left * right * (1 - keep_probability * right)
    if operation == TRUNCATED_SAMPLE:
        return truncated_normal.sample_vector(left, key, column)
    if operation >= TRUNCATED_LOG_MASS:
        log_mass = truncated_normal.compute_log_mass(left)
        return left + vector_math.exp(0 - log_mass) if operation == TRUNCATED_MEAN else log_mass
    if operation == NORMAL:
        return vector_math.sample_normal(key, column)
    noise = vector_math.sample_uniform(key, column)
    if operation == BERNOULLI:
        # Equivalent to noise < sigmoid(left + right), without the division.
        return select_less(noise * (1 + vector_math.exp(0 - (left + right))), 1, 1, 0)
    if operation == UNIFORM:
        return noise
    if operation == SIGMOID_DROPOUT:
        left = vector_math.sigmoid(left + right)
    return select_less(noise, keep_probability, left * (1 / keep_probability), 0)


@parallel_task
def _apply_to_rows(
    task_index: int,
    operation: int,
    left: np.ndarray,
    right: np.ndarray,
    keep_probability: float,
    key: np.uint64,
    out: np.ndarray,
) -> None:
    n_rows, width = left.shape
    rows_per_task = _get_rows_per_task(left)
    right_stride = width if len(right) == left.size else 0
    start = task_index * rows_per_task
    for row in range(start, min(start + rows_per_task, n_rows)):
        row_key = vector_math.splitmix64(key, row)
        for column in range(0, width, LANES):
            index = row * width + column
            n_remaining = width - column
            left_values = load_partial(left, index, n_remaining)
            right_values = load_partial(right, row * right_stride + column, n_remaining)
            result = _apply_to_vector(
                operation, left_values, right_values, keep_probability, row_key, column
            )
            store_partial(out, index, n_remaining, result)


@jit_kernel
def _apply_to_matrix(
    pool: PoolHandle,
    operation: int,
    left: np.ndarray,
    right: np.ndarray,
    keep_probability: float,
    seed: int,
    counter: int,
    out: np.ndarray,
) -> None:
    """Compute out = operation(left, right), with noise determined by `seed` and `counter`."""
    key = vector_math.splitmix64(seed, counter)
    n_tasks = ceil_divide(len(left), _get_rows_per_task(left))
    _apply_to_rows(pool, n_tasks, (operation, left, right, keep_probability, key, out))


def apply_operation(
    operation: int,
    left: np.ndarray,
    right: np.ndarray,
    keep_probability: float = 1.0,
    seed: int = 0,
    counter: int = 0,
) -> np.ndarray:
    """Return operation(left, right). `right` is flat, and holds one row or `left.size` values."""
    if len(right) != left.shape[1] and len(right) != left.size:
        raise ValueError(
            f"Shape mismatch in elementwise operation: cannot broadcast {len(right)} values to "
            f"shape {left.shape}."
        )
    out = np.empty(left.shape, np.float32)
    pool = THREAD_POOL.get_handle(left.size)
    _apply_to_matrix(pool, operation, left, right, keep_probability, seed, counter, out)
    return out


@parallel_task
def _take_columns_from_rows(
    task_index: int, values: np.ndarray, column_indices: np.ndarray, out: np.ndarray
) -> None:
    rows_per_task = _get_rows_per_task(out)
    start = task_index * rows_per_task
    for row in range(start, min(start + rows_per_task, len(values))):
        for out_column in range(len(column_indices)):
            column = load_scalar(column_indices, out_column)
            out[row, out_column] = load_scalar(values, row * values.shape[1] + column)


@jit_kernel
def take_columns(
    pool: PoolHandle, values: np.ndarray, column_indices: np.ndarray, out: np.ndarray
) -> bool:
    """Compute out = values[:, column_indices]. Return False if an index is outside [0, width)."""
    for column in column_indices:
        if not 0 <= column < values.shape[1]:
            return False
    n_tasks = ceil_divide(len(values), _get_rows_per_task(out))
    _take_columns_from_rows(pool, n_tasks, (values, column_indices, out))
    return True


@parallel_task
def _sum_softplus_rows(
    task_index: int, field: np.ndarray, bias: np.ndarray, out: np.ndarray
) -> None:
    n_rows, width = field.shape
    rows_per_task = _get_rows_per_task(field)
    lane_indices = simd.to_float32(simd.get_lane_indices())
    start = task_index * rows_per_task
    for row in range(start, min(start + rows_per_task, n_rows)):
        sums = simd.zeros(LANES)
        for column in range(0, width, LANES):
            n_remaining = width - column
            logits = load_partial(field, row * width + column, n_remaining)
            logits += load_partial(bias, column, n_remaining)
            sums += select_less(lane_indices, n_remaining, vector_math.softplus(logits), 0)
        out[row] = simd.reduce_sum(sums)


@jit_kernel
def sum_softplus(pool: PoolHandle, field: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """Compute `Engine.softplus_sum` into `out`."""
    n_tasks = ceil_divide(len(field), _get_rows_per_task(field))
    _sum_softplus_rows(pool, n_tasks, (field, bias, out))
