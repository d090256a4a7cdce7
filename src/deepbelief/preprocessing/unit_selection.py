"""Selection of each column's unit type, offset and scale from the data."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from deepbelief.data.column_table import ColumnTable, RawRows
from deepbelief.engine import ColumnStatistics, Engine
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.asinh_transform import AsinhTransform, fit_asinh_transform
from deepbelief.preprocessing.column_schema import ColumnNames, ColumnSchema, OutputFormat
from deepbelief.preprocessing.encoder_rules import DEFAULT_RULES, MIN_ROWS_PER_VALUE, EncoderRules
from deepbelief.preprocessing.feature_encoder import (
    ROUNDING_TOLERANCE,
    EncodedRows,
    FeatureEncoder,
    UnitRanges,
    check_finite,
    get_unit_attribute,
)
from deepbelief.preprocessing.outlier_clipping import clip_lazily, find_clip_bounds
from deepbelief.preprocessing.output_bounds import fit_output_bounds
from deepbelief.preprocessing.rounding import round_to_grid
from deepbelief.preprocessing.schema_inference import infer_array_format, infer_schema
from deepbelief.utils.matrices import Matrix, to_dense

VisibleKinds = str | Mapping[Any, str]
"""One unit type or "auto" for all columns, or a mapping from column index or name to unit type."""

_MIN_IMAGE_PIXELS = 16
_MIN_SCALE = 1e-150
_MIN_SAMPLE_ROWS = 200
_MAX_SAMPLE_ROWS = 4_000
_MAX_SAMPLE_CELLS = 1 << 22
_MAX_OUTLIER_SAMPLE_CELLS = 1 << 23
_MIN_OUTLIER_Z_SCORE = 3
_MIN_EXPECTED_Z_SCORE = 6


def fit_encoder(
    engine: Engine,
    data: RawRows,
    sample_weight: np.ndarray,
    visible: VisibleKinds,
    names: ColumnNames,
    rules: EncoderRules = DEFAULT_RULES,
) -> tuple[FeatureEncoder, EncodedRows, ColumnStatistics]:
    """Return the fitted encoder, the encoded `data`, and the statistics of its unscaled units."""
    column_kinds = get_requested_kinds(visible, names)
    schema = infer_schema(data, np.flatnonzero(sample_weight), column_kinds, names, rules)
    column_kinds = np.where(schema.is_categorical, "categorical", column_kinds)
    if isinstance(data, ColumnTable):
        schema = schema.with_column_types(data.column_types)
    requested_kinds = column_kinds[schema.variable_indices]
    is_user_specified = requested_kinds != "auto"
    unit_names = schema.get_column_name_per_unit(names)

    cells = schema.align_categories(data, names)
    matrix = schema.expand_to_units(cells)
    statistics = summarize_encoded_rows(engine, matrix, sample_weight, unit_names)
    kinds, offset, scale = _select_kinds_and_scaling(statistics, requested_kinds)
    is_two_valued = _is_two_valued(statistics)
    raw_statistics = statistics

    raw_clip_bounds = UnitRanges.make_unbounded(schema.n_units).clip_bounds
    if rules.clips_outliers:
        # Beside a value such as 1e12, the other values of a column are numerically constant.
        may_hide_outliers = is_two_valued & ~is_user_specified & (scale != 1)
        units = np.flatnonzero(_is_continuous(kinds) | may_hide_outliers)
        raw_clip_bounds[:, units] = _fit_clip_bounds(
            cells, sample_weight, schema, statistics, units
        )
    is_clipped = np.isfinite(raw_clip_bounds).any(axis=0)
    has_outliers = bool(is_clipped.any())
    kinds = np.where(is_clipped & ~is_user_specified, "gaussian", kinds)
    is_two_valued &= ~is_clipped
    is_continuous = _is_continuous(kinds)

    clip_bounds = raw_clip_bounds
    gaussian_units = np.flatnonzero((kinds == "gaussian") & ~is_user_specified)
    transform = _fit_inlier_transform(
        cells,
        sample_weight,
        schema.variable_indices[gaussian_units],
        raw_clip_bounds[:, gaussian_units],
        rules,
    )
    if transform is not None:
        schema = replace(schema, asinh_transform=transform)
        matrix = schema.expand_to_units(cells)
        unit_transform = transform.map_columns(schema.starts)
        clip_bounds = np.asarray(unit_transform.transform_rows(raw_clip_bounds))
    if has_outliers or transform is not None:
        clipped_matrix = clip_lazily(matrix, clip_bounds)
        statistics = summarize_encoded_rows(engine, clipped_matrix, sample_weight, unit_names)
        fixed_kinds = np.where(is_continuous, kinds, requested_kinds)
        _, offset, scale = _select_kinds_and_scaling(statistics, fixed_kinds)
    if rules.hides_rare_values:
        n_values = np.count_nonzero(sample_weight) * (1 - statistics.missing_fraction)
        offset, scale = _round_rare_scaling(statistics, n_values, is_continuous, offset, scale)

    is_multivalued = (is_continuous | ~is_two_valued) & (kinds != "categorical")
    if schema.output_format is not None or is_multivalued.any():
        output_format = _fit_output_format(
            cells, sample_weight, schema, is_continuous, raw_clip_bounds
        )
        schema = replace(schema, output_format=output_format)
    ranges = UnitRanges(clip_bounds, _compute_expected_bounds(statistics, offset, scale))
    encoder = FeatureEncoder(kinds, offset, scale, is_user_specified, is_two_valued, schema, ranges)
    encoder.check_ranges(raw_statistics.low, raw_statistics.high, names)
    if not sample_weight.all():  # The statistics exclude rows with zero weight.
        check_finite(matrix, unit_names)
    has_missing = bool(statistics.missing_fraction.any())
    return encoder, EncodedRows(cells, matrix, has_missing, has_outliers), statistics


def get_requested_kinds(visible: VisibleKinds, names: ColumnNames) -> np.ndarray:
    """Expand `visible` to an array with a unit type or "auto" for each column."""
    if isinstance(visible, str):
        return np.full(len(names), visible)
    index_by_key: dict[Hashable, int] = {index: index for index in range(len(names))}
    index_by_key.update({name: index for index, name in enumerate(names)})
    kinds = ["auto"] * len(names)
    for key, kind in visible.items():
        if key not in index_by_key:
            raise InputError(f"`visible` refers to the column {key!r}, which is not in the data.")
        kinds[index_by_key[key]] = kind
    return np.array(kinds)


def summarize_encoded_rows(
    engine: Engine, matrix: Matrix, sample_weight: np.ndarray, names: ColumnNames
) -> ColumnStatistics:
    """Return the weighted statistics of each unit. Raise `InputError` if any is not finite."""
    row_indices = np.flatnonzero(sample_weight)
    statistics = engine.summarize_columns(matrix, row_indices, sample_weight[row_indices])
    is_finite = np.isfinite(statistics).all(axis=0)
    if not is_finite.all():
        check_finite(matrix, names)
        name = names[int(is_finite.argmin())]
        raise InputError(
            f"The values of column {name!r} are too large: their variance overflows. Rescale them."
        )
    return statistics


def _fit_clip_bounds(
    cells: Matrix,
    sample_weight: np.ndarray,
    schema: ColumnSchema,
    statistics: ColumnStatistics,
    units: np.ndarray,
) -> np.ndarray:
    """Return the bounds, of shape (2, len(units)), that exclude the outliers of `units`."""
    low, high, mean, variance, _ = (field[units] for field in statistics)
    bounds = UnitRanges.make_unbounded(len(units)).clip_bounds
    max_deviation = np.maximum(high - mean, mean - low)
    candidates = np.flatnonzero(max_deviation > _MIN_OUTLIER_Z_SCORE * np.sqrt(variance))
    if len(candidates) == 0:
        return bounds
    row_indices = np.flatnonzero(sample_weight)
    max_rows = max(_MAX_OUTLIER_SAMPLE_CELLS // cells.shape[1], _MIN_SAMPLE_ROWS)
    sample = to_dense(cells[row_indices[:: math.ceil(len(row_indices) / max_rows)]])
    for index in candidates:
        values = sample[:, schema.variable_indices[units[index]]]
        bounds[:, index] = find_clip_bounds(values[~np.isnan(values)], low[index], high[index])
    return bounds


def _fit_inlier_transform(
    cells: Matrix,
    sample_weight: np.ndarray,
    columns: np.ndarray,
    clip_bounds: np.ndarray,
    rules: EncoderRules,
) -> AsinhTransform | None:
    """Fit the asinh transform to the values of `columns` that are within `clip_bounds`."""
    if len(columns) == 0:
        return None
    sample = _take_systematic_sample(cells, sample_weight).astype(np.float64)
    values = sample[:, columns]
    is_outlier = (values < clip_bounds[0]) | (values > clip_bounds[1])
    sample[:, columns] = np.where(is_outlier, np.nan, values)
    return fit_asinh_transform(sample, columns, rules)


def _round_rare_scaling(
    statistics: ColumnStatistics,
    n_values: np.ndarray,
    is_continuous: np.ndarray,
    offset: np.ndarray,
    scale: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `offset` and `scale`, rounded where they would reveal a value of too few rows.

    That applies to the constant units and the two-valued units that are scaled to [0, 1].
    `n_values` is the number of non-missing values of each unit.
    """
    low, high, mean, _, _ = statistics
    min_count = MIN_ROWS_PER_VALUE - 0.5
    offset = offset.copy()
    scale = scale.copy()

    is_rare_constant = is_continuous & (low == high) & (n_values < min_count)
    max_step = scale[is_rare_constant] / 10
    offset[is_rare_constant] = round_to_grid(offset[is_rare_constant], max_step, np.rint)
    scale[is_rare_constant] = round_to_grid(scale[is_rare_constant], max_step, np.rint)

    units = np.flatnonzero(~is_continuous & (offset == low) & (scale == high - low))
    high_counts = n_values[units] * (mean - low)[units] / scale[units]
    low_counts = n_values[units] - high_counts
    rounded_low = round_to_grid(low[units], scale[units] / 10, np.floor)
    rounded_high = round_to_grid(high[units], scale[units] / 10, np.ceil)
    offset[units] = np.where(low_counts < min_count, rounded_low, low[units])
    scale[units] = np.where(high_counts < min_count, rounded_high, high[units]) - offset[units]
    return offset, scale


def _fit_output_format(
    cells: Matrix,
    sample_weight: np.ndarray,
    schema: ColumnSchema,
    is_continuous: np.ndarray,
    clip_bounds: np.ndarray,
) -> OutputFormat:
    """Return the output format of `schema` or of an array, with bounds for continuous units."""
    output_format = schema.output_format
    if output_format is None:
        numeric_columns = np.flatnonzero((schema.sizes > 0) & ~schema.is_categorical)
        sample = _take_systematic_sample(cells, sample_weight)
        output_format = infer_array_format(cells, sample, numeric_columns)
    if not is_continuous.any():
        return output_format
    columns = schema.variable_indices[is_continuous]
    row_indices = np.flatnonzero(sample_weight)
    return fit_output_bounds(
        output_format, cells, row_indices, columns, clip_bounds[:, is_continuous]
    )


def _compute_expected_bounds(
    statistics: ColumnStatistics, offset: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Return the training range widened by half its width on each side, to integer z-scores."""
    low = (statistics.low - offset) / scale
    high = (statistics.high - offset) / scale
    margin = (high - low) / 2
    expected_low = np.minimum(np.floor(low - margin), -_MIN_EXPECTED_Z_SCORE)
    expected_high = np.maximum(np.ceil(high + margin), _MIN_EXPECTED_Z_SCORE)
    return offset + scale * np.array([expected_low, expected_high])


def _take_systematic_sample(cells: Matrix, sample_weight: np.ndarray) -> np.ndarray:
    """Select rows at even intervals of the cumulative `sample_weight`."""
    max_rows = max(_MAX_SAMPLE_CELLS // cells.shape[1], _MIN_SAMPLE_ROWS)
    n_rows = min(int(np.count_nonzero(sample_weight)), _MAX_SAMPLE_ROWS, max_rows)
    positions = (np.arange(n_rows) + 0.5) * (sample_weight.sum() / n_rows)
    return to_dense(cells[np.cumsum(sample_weight).searchsorted(positions)])


def _is_continuous(kinds: np.ndarray) -> np.ndarray:
    return np.isinf(get_unit_attribute(kinds, "support")[1])


def _is_two_valued(statistics: ColumnStatistics) -> np.ndarray:
    """Return whether each unit attains the Bhatia-Davis bound on the variance."""
    max_variance = (statistics.mean - statistics.low) * (statistics.high - statistics.mean)
    return max_variance - statistics.variance <= 1e-9 * max_variance


def _select_kinds_and_scaling(
    statistics: ColumnStatistics, requested_kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each unit's type, with "auto" resolved from `statistics`, its offset and its scale."""
    low, high, mean, variance, _ = statistics
    n_units = len(requested_kinds)
    is_auto = requested_kinds == "auto"
    offset = np.zeros(n_units)
    scale = np.ones(n_units)
    white_level = _detect_white_level(statistics) if is_auto.all() else None
    if white_level is not None:
        return np.full(n_units, "bernoulli"), offset, white_level * scale

    is_constant = is_auto & (low == high)
    is_binary = is_auto & (low < high) & _is_two_valued(statistics)
    is_spin = is_binary & (low == -1) & (high == 1)
    if is_spin.any() and (is_spin | is_constant).all():
        is_spin |= is_constant & (np.abs(low) == 1)
    is_binary &= ~is_spin
    is_bernoulli = is_binary | (is_constant & ((low == 0) | (low == 1)))
    kinds = np.select(
        [~is_auto, is_spin, is_bernoulli], [requested_kinds, "spin", "bernoulli"], "gaussian"
    )
    offset[is_binary] = low[is_binary]
    scale[is_binary] = (high - low)[is_binary]

    is_centered = get_unit_attribute(kinds, "shiftable")
    offset[is_centered] = mean[is_centered]
    is_continuous = _is_continuous(kinds)
    root_mean_square = np.sqrt(variance + (mean - offset) ** 2)
    continuous_scale = np.where(low < high, root_mean_square, np.maximum(np.abs(mean), 1))
    scale[is_continuous] = continuous_scale[is_continuous]
    return kinds, offset, np.maximum(scale, _MIN_SCALE)


def _detect_white_level(statistics: ColumnStatistics) -> float | None:
    """Return the pixel value of white if the rows are detected as images, else None.

    Images have at least `_MIN_IMAGE_PIXELS` columns, with values in [0, 255]. At least half of the
    non-constant columns span half of [0, `white_level`], and the pooled variance is at least half
    the variance of black and white pixels with the same mean.
    """
    low, high, mean, variance, _ = statistics
    max_value = float(high.max())
    is_in_pixel_range = low.min() >= -ROUNDING_TOLERANCE and max_value <= 255
    if len(low) < _MIN_IMAGE_PIXELS or not is_in_pixel_range or (low == high).all():
        return None
    if max_value <= 1 + ROUNDING_TOLERANCE:
        white_level = 1.0
    elif max_value > 128:
        white_level = 255.0
    else:
        white_level = max_value
    has_wide_ranges = np.mean((high - low)[low < high] >= white_level / 2) >= 0.5
    pooled_mean = mean.mean()
    pooled_variance = variance.mean() + mean.var()
    has_high_contrast = pooled_variance >= 0.5 * pooled_mean * (white_level - pooled_mean)
    return white_level if has_wide_ranges and has_high_contrast else None
