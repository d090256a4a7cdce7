"""Minima, maxima and weighted moments of the columns of a matrix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import Matrix

_ORIGIN_ROW_COUNT = 64

type ColumnScan = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""A function with the signature and the result of `scan_columns`."""


class ColumnStatistics(NamedTuple):
    """Statistics that ignore NaN. Each field is float64, of shape (n_columns,)."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    missing_fraction: np.ndarray
    """The weighted fraction of values that are NaN."""


def scan_columns(
    matrix: np.ndarray, row_indices: np.ndarray, row_weights: np.ndarray, origin: np.ndarray
) -> np.ndarray:
    """Return partial statistics of `matrix[row_indices]`, of shape (n_blocks, 5, n_columns).

    Each block of rows gives the minimum, the maximum, the weighted sums of (x - origin) and
    (x - origin)^2, and the total weight of the NaN values.
    """
    partials = []
    with np.errstate(all="ignore"):
        for block in iter_blocks(len(row_indices), len(origin)):
            values = matrix[row_indices[block]].astype(np.float64)
            is_missing = np.isnan(values)
            deviations = np.where(is_missing, 0, values - origin)
            low = np.fmin.reduce(values, initial=np.inf)
            high = np.fmax.reduce(values, initial=-np.inf)
            weighted_sums = [
                np.einsum("i,ij->j", row_weights[block], summands)
                for summands in (deviations, deviations**2, is_missing)
            ]
            partials.append([low, high, *weighted_sums])
    return np.array(partials)


def compute_column_statistics(
    matrix: Matrix, row_indices: np.ndarray, row_weights: np.ndarray, scan: ColumnScan
) -> ColumnStatistics:
    """Return the statistics of `matrix[row_indices]`, using `scan` to read dense rows."""
    row_weights = row_weights / row_weights.sum()
    if sparse.issparse(matrix):
        return _compute_sparse_statistics(matrix[row_indices].astype(np.float64), row_weights)
    # Moments about an observed value avoid cancellation when the mean is large.
    leading_rows = matrix[row_indices[:_ORIGIN_ROW_COUNT]].astype(np.float64)
    origin = np.nan_to_num(np.fmax.reduce(leading_rows))
    if isinstance(matrix, np.ndarray):
        partials = scan(matrix, row_indices, row_weights, origin)
    else:
        partials = _scan_lazy_matrix(matrix, row_indices, row_weights, origin, scan)
    low, high, first_moment, second_moment, missing_fraction = _merge_partials(partials)
    with np.errstate(all="ignore"):
        first_moment = first_moment / (1 - missing_fraction)
        second_moment = second_moment / (1 - missing_fraction)
        mean = origin + first_moment
        variance = np.maximum(second_moment - first_moment**2, 0)
    has_values = low <= high
    low, high, mean, variance = np.where(has_values, [low, high, mean, variance], 0)
    return ColumnStatistics(low, high, mean, variance, missing_fraction)


def _scan_lazy_matrix(
    matrix: Matrix,
    row_indices: np.ndarray,
    row_weights: np.ndarray,
    origin: np.ndarray,
    scan: ColumnScan,
) -> np.ndarray:
    """Return the partial statistics of `matrix`, merged after each block to bound their size."""
    partials = np.empty((0, 5, len(origin)))
    for block in iter_blocks(len(row_indices), len(origin)):
        values = matrix[row_indices[block]]
        block_partials = scan(values, np.arange(len(values)), row_weights[block], origin)
        partials = _merge_partials(np.concatenate([partials, block_partials]))[None]
    return partials


def _merge_partials(partials: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        low = partials[:, 0].min(axis=0)
        high = partials[:, 1].max(axis=0)
        return np.stack([low, high, *partials[:, 2:].sum(axis=0)])


def _compute_sparse_statistics(
    matrix: sparse.csr_array, row_weights: np.ndarray
) -> ColumnStatistics:
    from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

    low, high = min_max_axis(matrix, axis=0)
    mean, variance = mean_variance_axis(matrix, axis=0, weights=row_weights)
    return ColumnStatistics(low, high, mean, variance, np.zeros(matrix.shape[1]))
