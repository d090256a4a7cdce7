"""Detection of isolated extreme values, such as 9999 among values near 1, for robust scaling.

Outliers are identified by a gap rather than by a quantile, so that a long tail is not clipped.
"""

import numpy as np

from deepbelief.preprocessing.rounding import round_to_grid
from deepbelief.utils.matrices import LazyMatrix, Matrix, to_dense

_MIN_RELATIVE_GAP = 3  # Relative to the range of the inliers.
_RELATIVE_MARGIN = 0.2
_MAX_OUTLIER_FRACTION = 0.05
_MAX_DISTINCT_OUTLIER_FRACTION = 0.01
_MIN_DISTINCT_OUTLIER_LIMIT = 3
_MIN_NON_MEDIAN_VALUES = 15


def find_clip_bounds(values: np.ndarray, minimum: float, maximum: float) -> tuple[float, float]:
    """Return bounds that exclude a column's outliers, with infinity on a side that has none.

    `values` is a sample of the column without NaN. `minimum` and `maximum` are over all rows.
    """
    if len(values) == 0:
        return -np.inf, np.inf
    # Values equal to the median are not counted, since they are most of a sparse column.
    n_values = np.count_nonzero(values != np.median(values))
    if n_values < _MIN_NON_MEDIAN_VALUES:
        return -np.inf, np.inf
    values = np.sort(values.astype(np.float64))
    values[0] = minimum
    values[-1] = maximum
    max_outliers = max(int(_MAX_OUTLIER_FRACTION * n_values), 1)
    max_distinct = max(int(_MAX_DISTINCT_OUTLIER_FRACTION * n_values), _MIN_DISTINCT_OUTLIER_LIMIT)
    n_high = _count_high_outliers(values[max_outliers:], max_outliers, max_distinct)
    n_low = _count_high_outliers(-values[::-1][max_outliers:], max_outliers, max_distinct)
    inlier_low = values[n_low]
    inlier_high = values[-1 - n_high]
    margin = _RELATIVE_MARGIN * (inlier_high - inlier_low)
    low = round_to_grid(inlier_low - margin, margin, np.floor) if n_low else -np.inf
    high = round_to_grid(inlier_high + margin, margin, np.ceil) if n_high else np.inf
    return float(low), float(high)


def _count_high_outliers(sorted_values: np.ndarray, max_outliers: int, max_distinct: int) -> int:
    """Return the number of values above the lowest gap of `_MIN_RELATIVE_GAP` inlier ranges."""
    tail = sorted_values[-max_outliers - 1 :]
    gaps = np.diff(tail)
    inlier_ranges = tail[:-1] - sorted_values[0]
    n_distinct_above = np.cumsum(gaps[::-1] > 0)[::-1]
    is_boundary = (gaps > _MIN_RELATIVE_GAP * inlier_ranges) & (inlier_ranges > 0)
    is_boundary &= n_distinct_above <= max_distinct
    return max_outliers - int(is_boundary.argmax()) if is_boundary.any() else 0


def clip_lazily(matrix: Matrix, bounds: np.ndarray) -> Matrix:
    """Return `matrix` clipped to `bounds` of shape (2, n_columns); itself if all are infinite."""
    if np.isinf(bounds).all():
        return matrix
    return LazyMatrix.from_source(matrix, lambda rows: np.clip(to_dense(matrix[rows]), *bounds))
