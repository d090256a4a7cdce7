"""Johnson's (1949) S_U transformation, which makes skewed or heavy-tailed columns nearly normal."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from deepbelief.preprocessing.encoder_rules import EncoderRules
from deepbelief.preprocessing.rounding import round_to_grid
from deepbelief.utils.chunking import iter_blocks

_N_QUANTILES = 128
_CENTER_QUANTILES = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
_RELATIVE_WIDTHS = 2.0 ** np.arange(-5, 2)  # In standard deviations.
_MIN_NONNORMALITY = 0.1
_MIN_OBSERVED_VALUES = 30
_NORMAL_KURTOSIS = 3
_MAX_SINH_ARGUMENT = 30.0


class AsinhTransform(NamedTuple):
    """The map x -> asinh((x - center) / width) + asinh(center / width), applied to `columns`.

    It is linear near `center` and logarithmic far from it. It maps 0 to 0, preserving sparsity.
    """

    columns: np.ndarray
    center: np.ndarray
    width: np.ndarray

    def map_columns(self, new_indices: np.ndarray) -> AsinhTransform:
        """Return the transform for rows in which column `i` is at `new_indices[i]`."""
        return self._replace(columns=new_indices[self.columns])

    def transform_rows(self, rows: np.ndarray | sparse.csr_array) -> np.ndarray | sparse.csr_array:
        """Return a transformed float64 copy of `rows`."""
        if not sparse.issparse(rows):
            transformed_rows = rows.astype(np.float64)
            transformed_rows[:, self.columns] = _apply_asinh(
                transformed_rows[:, self.columns], self.center, self.width
            )
            return transformed_rows
        matrix: sparse.csr_array = rows.astype(np.float64)
        is_transformed = np.isin(matrix.indices, self.columns)
        parameter_indices = self.columns.searchsorted(matrix.indices[is_transformed])
        matrix.data[is_transformed] = _apply_asinh(
            matrix.data[is_transformed],
            self.center[parameter_indices],
            self.width[parameter_indices],
        )
        return matrix

    def inverse_transform_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return a copy of `rows` with the inverse map applied."""
        sinh_arguments = rows[:, self.columns] - np.arcsinh(self.center / self.width)
        sinh_arguments = sinh_arguments.clip(-_MAX_SINH_ARGUMENT, _MAX_SINH_ARGUMENT)
        transformed_rows = rows.copy()
        transformed_rows[:, self.columns] = self.center + self.width * np.sinh(sinh_arguments)
        return transformed_rows

    def compute_log_jacobian(self, rows: np.ndarray) -> np.ndarray:
        """Return the log Jacobian determinant of each row, over its non-missing values."""
        return np.nansum(self.compute_log_derivatives(rows), axis=1)

    def compute_log_derivatives(self, rows: np.ndarray) -> np.ndarray:
        """Return the log derivative of the map at `rows[:, columns]`."""
        return -np.log(np.hypot(rows[:, self.columns] - self.center, self.width))


def _apply_asinh(values: np.ndarray, center: np.ndarray, width: np.ndarray) -> np.ndarray:
    return np.arcsinh((values - center) / width) + np.arcsinh(center / width)


def fit_asinh_transform(
    sample: np.ndarray, columns: np.ndarray, rules: EncoderRules
) -> AsinhTransform | None:
    """Fit the transform to each heavy-tailed column in `columns` whose non-normality it halves.

    Return None if no column qualifies.
    """
    selected_columns = []
    centers = []
    widths = []
    cells_per_column = _N_QUANTILES * len(_CENTER_QUANTILES) * len(_RELATIVE_WIDTHS)
    for column_slice in iter_blocks(len(columns), cells_per_column):
        quantiles, n_observed = _compute_quantiles(sample[:, columns[column_slice]])
        is_usable = (n_observed >= _MIN_OBSERVED_VALUES) & (quantiles[:, 0] < quantiles[:, -1])
        usable_columns = columns[column_slice][is_usable]
        quantiles = quantiles[is_usable]
        normal_scores = _compute_normal_scores(quantiles)
        nonnormality = _compute_nonnormality(quantiles, normal_scores)
        standardized = (quantiles.T - quantiles.mean(axis=1)) / quantiles.std(axis=1)
        is_heavy_tailed = np.mean(standardized**4, axis=0) > _NORMAL_KURTOSIS
        # The term 3 / n_observed compensates for sampling noise.
        is_nonnormal = nonnormality > _MIN_NONNORMALITY + 3 / n_observed[is_usable]
        for index in np.flatnonzero(is_nonnormal & is_heavy_tailed):
            center, width, residual_nonnormality = _search_parameters(
                quantiles[index], normal_scores[index]
            )
            if residual_nonnormality < nonnormality[index] / 2:
                if rules.hides_rare_values:  # The center is a quantile, so it can be a row's value.
                    center = float(round_to_grid(center, width, np.rint))
                selected_columns.append(usable_columns[index])
                centers.append(center)
                widths.append(width)
    if not selected_columns:
        return None
    return AsinhTransform(np.array(selected_columns), np.array(centers), np.array(widths))


def _compute_quantiles(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return quantiles of shape (n_columns, _N_QUANTILES), and each column's non-missing count."""
    sorted_values = np.sort(sample.T.astype(np.float64))  # NaN sorts last.
    n_observed = np.sum(~np.isnan(sorted_values), axis=1)
    positions = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES * n_observed[:, None]
    return np.take_along_axis(sorted_values, positions.astype(np.intp), axis=1), n_observed


def _compute_normal_scores(quantiles: np.ndarray) -> np.ndarray:
    """Return the standard normal quantile of each value's mid-rank, which is equal for ties."""
    n_less = np.sum(quantiles[:, None] < quantiles[..., None], axis=2)
    n_less_or_equal = np.sum(quantiles[:, None] <= quantiles[..., None], axis=2)
    return ndtri((n_less + n_less_or_equal) / (2 * _N_QUANTILES))


def _search_parameters(
    quantiles: np.ndarray, normal_scores: np.ndarray
) -> tuple[float, float, float]:
    """Return the center and width on a grid that minimize non-normality, and that minimum."""
    center_grid, width_grid = np.meshgrid(
        np.quantile(quantiles, _CENTER_QUANTILES), quantiles.std() * _RELATIVE_WIDTHS
    )
    centers = center_grid.reshape(-1, 1)
    widths = width_grid.reshape(-1, 1)
    nonnormality = _compute_nonnormality(np.arcsinh((quantiles - centers) / widths), normal_scores)
    best_index = nonnormality.argmin()
    return centers[best_index, 0], widths[best_index, 0], nonnormality[best_index]


def _compute_nonnormality(values: np.ndarray, normal_scores: np.ndarray) -> np.ndarray:
    """Return 1 - r^2 of the normal probability plot, along the last axis."""
    values = values - values.mean(axis=-1, keepdims=True)
    normal_scores = normal_scores - normal_scores.mean(axis=-1, keepdims=True)
    cross_product = np.sum(values * normal_scores, axis=-1)
    return 1 - cross_product**2 / np.sum(values**2, axis=-1) / np.sum(normal_scores**2, axis=-1)
