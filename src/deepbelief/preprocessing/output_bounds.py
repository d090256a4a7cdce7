"""The range to which generated values are clipped, without storing the value of a single row."""

from dataclasses import replace

import numpy as np

from deepbelief.preprocessing.column_schema import OutputFormat
from deepbelief.preprocessing.encoder_rules import MIN_ROWS_PER_VALUE
from deepbelief.preprocessing.feature_encoder import FeatureEncoder
from deepbelief.preprocessing.rounding import round_to_grid
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import Matrix, to_dense

_MIN_ROWS_FOR_TAIL_MEAN = 50
_MIN_STEPS_PER_RANGE = 40
_MAX_RATING_STEPS = 10  # A column with so few levels is already coarse.
_SCAN_BLOCK_CELLS = 1 << 18


def fit_output_bounds(
    output_format: OutputFormat,
    cells: Matrix,
    row_indices: np.ndarray,
    columns: np.ndarray,
    clip_bounds: np.ndarray,
) -> OutputFormat:
    """Return `output_format` with bounds for `columns`, from the rows at `row_indices`.

    An extreme that `MIN_ROWS_PER_VALUE` rows hold is exact. Any other bound is the mean of that
    many extreme values, rounded inward. In a column of fewer than `_MIN_ROWS_FOR_TAIL_MEAN` values
    it is the extreme, rounded inward. `clip_bounds`, of shape (2, len(columns)), excludes outliers.
    """
    tails = np.full((2, MIN_ROWS_PER_VALUE, len(columns)), -np.inf)  # Of -x and x, ascending.
    n_values = np.zeros(len(columns))
    for block in iter_blocks(len(row_indices), cells.shape[1], _SCAN_BLOCK_CELLS):
        values = to_dense(cells[row_indices[block]])[:, columns].astype(np.float64)
        is_inlier = (values >= clip_bounds[0]) & (values <= clip_bounds[1])
        n_values += is_inlier.sum(axis=0)
        for tail, signed_values in zip(tails, (-values, values), strict=True):
            is_candidate = is_inlier & (signed_values > tail[0])
            changed = np.flatnonzero(is_candidate.any(axis=0))
            candidates = np.where(is_candidate[:, changed], signed_values[:, changed], -np.inf)
            merged = np.concatenate([tail[:, changed], candidates])
            tail[:, changed] = np.sort(merged, axis=0)[-MIN_ROWS_PER_VALUE:]

    has_values = n_values > 0
    columns = columns[has_values]
    negated_low, column_high = _round_tails(
        tails[..., has_values], n_values[has_values], output_format.inverse_resolution[columns]
    )
    low = output_format.low.copy()
    high = output_format.high.copy()
    low[columns] = -negated_low + 0.0
    high[columns] = column_high
    return output_format._replace(low=low, high=high)


def _round_tails(
    tails: np.ndarray, n_values: np.ndarray, inverse_resolution: np.ndarray
) -> np.ndarray:
    """Return upper bounds of -x and x, of shape (2, n_columns), from their largest values."""
    extremes = tails[:, -1]
    is_shared = tails[:, 0] == extremes
    value_range = extremes.sum(axis=0)
    resolution = np.divide(
        1, inverse_resolution, np.zeros(len(n_values)), where=inverse_resolution > 0
    )
    bounds = np.where(n_values >= _MIN_ROWS_FOR_TAIL_MEAN, tails.mean(axis=1), extremes)
    # The width of the tail limits the step, since one end of a skewed column is dense.
    max_step = np.minimum(value_range / _MIN_STEPS_PER_RANGE, (extremes - tails[:, 0]) / 2)
    rounded = np.where(
        value_range > _MAX_RATING_STEPS * resolution,
        # A bound that is on the grid also moves inward.
        round_to_grid(bounds, np.maximum(max_step, resolution), lambda steps: np.ceil(steps) - 1),
        round_to_grid(bounds, resolution, np.floor),
    )
    # Bounds that would meet, as for zeros with one nonzero value, are rounded outward.
    is_degenerate = np.where(is_shared, extremes, rounded).sum(axis=0) <= 0
    outward_step = np.where(value_range > 0, value_range, np.abs(extremes[1])) / 10
    rounded = np.where(is_degenerate, round_to_grid(extremes, outward_step, np.ceil), rounded)
    return np.where(is_shared, extremes, rounded)


def widen_output_bounds(
    encoder: FeatureEncoder, cells: Matrix, row_indices: np.ndarray
) -> FeatureEncoder:
    """Return `encoder` with output bounds that also cover further training rows in `cells`."""
    schema = encoder.schema
    output_format = schema.output_format
    if output_format is None or not encoder.is_continuous.any():
        return encoder
    clip_bounds = encoder.ranges.clip_bounds
    if transform := schema.asinh_transform:
        clip_bounds = transform.map_columns(schema.starts).inverse_transform_rows(clip_bounds)
    columns = schema.variable_indices[encoder.is_continuous]
    batch_format = fit_output_bounds(
        output_format, cells, row_indices, columns, clip_bounds[:, encoder.is_continuous]
    )
    low = np.minimum(output_format.low, batch_format.low)
    high = np.maximum(output_format.high, batch_format.high)
    if np.array_equal([low, high], [output_format.low, output_format.high]):
        return encoder
    return FeatureEncoder(
        encoder.kinds,
        encoder.affine.offset,
        encoder.affine.scale,
        encoder.is_user_specified,
        encoder.is_two_valued,
        replace(schema, output_format=output_format._replace(low=low, high=high)),
        encoder.ranges,
    )
