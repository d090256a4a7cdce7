"""Shrinkage of an RBM's imputations toward the column means, fitted on validation rows.

The imputation of column j is m_j + w_j (p - m_j), where p is the RBM's posterior mean and m_j the
column mean (Copas 1983). The weight w_j is the slope of held-out values on their predictions, under
the hierarchical prior w_j ~ N(w, `_COLUMN_WEIGHT_STD`^2), w ~ N(0, `_POOLED_WEIGHT_STD`^2).
The weight has a floor that falls from 1 to 0 with the number of held-out cells, so that a small
validation set leaves the model unchanged, and a large one must show that it predicts the cells.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from deepbelief.data.column_table import ColumnTable
from deepbelief.data.dataset import Dataset
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.preprocessing.feature_encoder import FeatureEncoder
from deepbelief.serialization.trees import Tree, consume_keys
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import to_dense

_N_FOLDS = 5
_MIN_VALIDATION_ROWS = 20
_MAX_VALIDATION_ROWS = 400
_MAX_VALIDATION_ELEMENTS = 2**16
_MAX_STATISTICS_ROWS = 100_000
_MIN_ROWS_PER_MEAN = 5
"""The mean of fewer values is not stored, since it would reveal them."""
_MIN_ROWS_PER_BINARY_COLUMN = 30
_HALF_WEIGHT_CELL_COUNT = 40
"""The number of held-out cells at which the floor of the weights is 0.5."""
_MAX_INDEPENDENT_CELLS_PER_ROW = 8
_POOLED_WEIGHT_STD = 0.5
_COLUMN_WEIGHT_STD = 0.25
_GAIN_PSEUDOCOUNT = 10
_NEGLIGIBLE_ROUNDING_ERROR = 0.01
"""The squared error, as a fraction of the column's variance, at which rounding always applies."""


class ImputationShrinkage(NamedTuple):
    """The parameters that convert posterior means to imputations."""

    means: np.ndarray
    """The mean of `_unscale_numeric_units` of the training rows, of shape (n_units,)."""
    weights: np.ndarray
    """The weight in [0, 1] of the RBM's prediction, of shape (n_columns,)."""
    is_rounded: np.ndarray
    """Whether rounding to the column's resolution adds less error than the RBM removes, of shape
    (n_columns,)."""

    def decode_means(self, encoder: FeatureEncoder, posterior_means: np.ndarray) -> ColumnTable:
        """Return the imputations for scaled `posterior_means` of shape (n_rows, n_units)."""
        schema = encoder.schema
        deviations = _unscale_numeric_units(encoder, posterior_means) - self.means
        values = self.means + self.weights[schema.variable_indices] * deviations
        columns = schema.variable_indices
        is_numeric = ~schema.is_categorical[columns]
        is_discrete = ~is_numeric | (_find_binary_units(encoder) & self.is_rounded[columns])
        scaled_values = (values - encoder.affine.offset) / encoder.affine.scale
        table = encoder.decode_table(np.where(is_discrete, scaled_values, 0), match_format=True)
        cells = to_dense(table.cells)
        cells[:, columns[~is_discrete]] = values[:, ~is_discrete]
        if output_format := schema.output_format:
            inverse_resolution = np.where(self.is_rounded, output_format.inverse_resolution, 0)
            output_format = output_format._replace(inverse_resolution=inverse_resolution)
            cells = output_format.round_and_clip(cells)
        return replace(table, cells=cells)

    def check_shapes(self, encoder: FeatureEncoder) -> None:
        """Raise `ValueError` unless the arrays match the units and columns of `encoder`."""
        schema = encoder.schema
        shapes = [array.shape for array in self]
        expected_shapes = [(schema.n_units,), schema.sizes.shape, schema.sizes.shape]
        if shapes != expected_shapes:
            raise ValueError(f"the shrinkage has the shapes {shapes}; expected {expected_shapes}")

    def to_tree(self) -> Tree:
        return {"means": self.means, "weights": self.weights, "is_rounded": self.is_rounded}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        with consume_keys(tree) as node:
            return cls(node.pop("means"), node.pop("weights"), node.pop("is_rounded"))


def fit_imputation_shrinkage(
    encoder: FeatureEncoder,
    marginalizer: Marginalizer,
    training: Dataset,
    validation: Dataset,
    rng: np.random.Generator,
) -> ImputationShrinkage:
    """Fit the shrinkage by imputing the known cells of `validation`.

    `marginalizer` must hold a model that was not trained on `validation`. `training` provides the
    column means and variances.
    """
    schema = encoder.schema
    initial_means = marginalizer.engine.to_numpy(marginalizer.initial_means)
    means, unit_variances, counts = _compute_moments(
        encoder, training.subsample_rows(_MAX_STATISTICS_ROWS, rng), initial_means
    )
    max_rows = np.clip(
        _MAX_VALIDATION_ELEMENTS // schema.n_units, _MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS
    )
    validation = validation.subsample_rows(max_rows, rng)
    values = marginalizer.engine.to_numpy(validation.load_values())
    predictions = _predict_masked_cells(encoder, marginalizer, values, rng)
    actual = _unscale_numeric_units(encoder, values) - means
    predicted = _unscale_numeric_units(encoder, predictions) - means
    row_weights = validation.selected_weights / validation.selected_weights.mean()

    def sum_by_column(unit_values: np.ndarray) -> np.ndarray:
        return np.bincount(schema.variable_indices, unit_values, len(schema.sizes))

    def sum_known_cells(cell_values: np.ndarray) -> np.ndarray:
        return sum_by_column(row_weights @ np.where(np.isnan(values), 0, cell_values))

    variances = sum_by_column(unit_variances)
    variances[variances == 0] = np.inf  # A constant column provides no evidence.
    cell_counts = sum_known_cells(np.ones(values.shape)) / np.maximum(schema.sizes, 1)
    sum_of_squares = sum_known_cells(predicted**2) / variances
    sum_of_products = sum_known_cells(predicted * actual) / variances
    # One pseudo-observation with the column's variance keeps the estimate positive.
    squared_errors = sum_known_cells((actual - predicted) ** 2) / variances
    noise_variances = (squared_errors + 1) / (cell_counts + 1)
    slopes = _estimate_slopes(sum_of_squares / noise_variances, sum_of_products / noise_variances)
    n_cells = min(cell_counts.sum(), _MAX_INDEPENDENT_CELLS_PER_ROW * len(values))
    min_weight = 1 / (1 + (n_cells / _HALF_WEIGHT_CELL_COUNT) ** 2)
    weights = min_weight + (1 - min_weight) * slopes

    is_rounded = np.full(len(weights), True)
    if output_format := schema.output_format:
        gains = weights**2 * sum_of_squares / (cell_counts + _GAIN_PSEUDOCOUNT)
        max_errors = np.maximum(gains / 2, _NEGLIGIBLE_ROUNDING_ERROR) * variances
        # Rounding to a resolution r adds a squared error of r^2 / 12.
        is_rounded = output_format.inverse_resolution >= 1 / np.sqrt(12 * max_errors)
    # With few values, a column can have two distinct ones by chance.
    is_zero_one = (encoder.affine.offset == 0) & (encoder.affine.scale == 1)
    is_indicator = is_zero_one | (counts >= _MIN_ROWS_PER_BINARY_COLUMN)
    is_binary = _find_binary_units(encoder)
    is_rounded[schema.variable_indices[is_binary]] = is_indicator[is_binary]
    return ImputationShrinkage(means, weights, is_rounded)


def _estimate_slopes(precisions: np.ndarray, weighted_slopes: np.ndarray) -> np.ndarray:
    """Return the posterior mean of each w_j, clipped to [0, 1].

    The least-squares slope of a column is `weighted_slopes / precisions`, with the variance
    `1 / precisions`. The estimate of w is lowered by its posterior standard deviation, so that a
    chance correlation does not make the imputations worse than the column means.
    """
    variance_ratios = 1 + _COLUMN_WEIGHT_STD**2 * precisions
    pooled_variance = 1 / (_POOLED_WEIGHT_STD**-2 + np.sum(precisions / variance_ratios))
    pooled_mean = pooled_variance * np.sum(weighted_slopes / variance_ratios)
    pooled_slope = pooled_mean - np.sqrt(pooled_variance)
    slopes = (pooled_slope + _COLUMN_WEIGHT_STD**2 * weighted_slopes) / variance_ratios
    return slopes.clip(0, 1)


def _predict_masked_cells(
    encoder: FeatureEncoder,
    marginalizer: Marginalizer,
    values: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the posterior mean of each unit of `values`, given the other folds of its row."""
    engine = marginalizer.engine
    layout = encoder.layout
    column_folds = np.tile(np.arange(len(layout.sizes)) % _N_FOLDS, (len(values), 1))
    unit_folds = rng.permuted(column_folds, axis=1)[:, layout.variable_indices]
    predictions = np.empty(values.shape)
    for fold in np.unique(column_folds[0]):
        is_masked = unit_folds == fold
        masked_values = engine.asarray(np.where(is_masked, np.nan, values))
        posterior_means = engine.to_numpy(marginalizer.estimate_posterior_means(masked_values))
        predictions[is_masked] = posterior_means[is_masked]
    return predictions


def _compute_moments(
    encoder: FeatureEncoder, data: Dataset, initial_means: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, variance and count of the known `_unscale_numeric_units` of `data`.

    A unit with fewer than `_MIN_ROWS_PER_MEAN` values has the mean of the scaled `initial_means`.
    """
    centers = _unscale_numeric_units(encoder, initial_means[None])[0]
    counts = np.zeros(len(centers), np.intp)
    power_sums = np.zeros((3, len(centers)))
    for block in iter_blocks(len(data), len(centers)):
        row_indices = data.row_indices[block]
        values = data.table.engine.to_numpy(data.load_values(row_indices))
        is_known = ~np.isnan(values)
        deviations = np.where(is_known, _unscale_numeric_units(encoder, values) - centers, 0)
        counts += is_known.sum(axis=0)
        power_sums += data.weights[row_indices] @ np.array([is_known, deviations, deviations**2])
    shifts, mean_squares = power_sums[1:] / np.where(counts > 0, power_sums[0], 1)
    shifts[counts < _MIN_ROWS_PER_MEAN] = 0
    variances = np.maximum(mean_squares - shifts**2, 0)
    return centers + shifts, np.where(counts < _MIN_ROWS_PER_MEAN, 0, variances), counts


def _unscale_numeric_units(encoder: FeatureEncoder, values: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `values`, with numeric units in their column's scale and range.

    The result is affine in the cells, so that its mean is the column mean despite any transform.
    """
    values = values.astype(np.float64)
    cells = to_dense(encoder.decode_table(values).cells)
    if output_format := encoder.schema.output_format:
        cells = cells.clip(output_format.low, output_format.high)
    columns = encoder.schema.variable_indices
    return np.where(encoder.schema.is_categorical[columns], values, cells[:, columns])


def _find_binary_units(encoder: FeatureEncoder) -> np.ndarray:
    """Return the mask of the units that `decode_table` rounds to one of two numbers."""
    return encoder.is_two_valued & ~encoder.is_continuous & (encoder.kinds != "categorical")
