"""Warnings that count, by column, the values that an encoder cannot represent reliably."""

import numpy as np

from deepbelief.preprocessing.column_schema import ColumnNames
from deepbelief.preprocessing.encoder_rules import MIN_ROWS_PER_VALUE
from deepbelief.preprocessing.feature_encoder import EncodedRows, FeatureEncoder
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.errors import warn_user
from deepbelief.utils.matrices import to_dense

_MAX_LISTED_COLUMNS = 10


def warn_about_unseen_values(
    encoder: FeatureEncoder, rows: EncodedRows, names: ColumnNames
) -> None:
    """Warn about the unknown categories in `rows`, and the values outside `expected_bounds`."""
    if rows.has_missing and encoder.schema.is_categorical.any():
        _warn_about_unknown_categories(encoder, rows, names)
    if rows.has_out_of_range:
        _warn_about_out_of_range_values(encoder, rows, names)


def _warn_about_unknown_categories(
    encoder: FeatureEncoder, rows: EncodedRows, names: ColumnNames
) -> None:
    counts = np.zeros(len(names), np.int64)
    for block in iter_blocks(*rows.cells.shape):
        counts += np.sum((to_dense(rows.cells[block]) < 0) & encoder.schema.is_categorical, axis=0)
    if not counts.any():
        return
    entries = [
        f"{counts[index]} of {rows.cells.shape[0]} in column {names[index]!r}"
        for index in _rank_columns(counts)
    ]
    warn_user(
        f"Unknown categories are treated as missing values: {_join_entries(entries, counts)}. "
        f"They were unseen in training, or in fewer than {MIN_ROWS_PER_VALUE} rows of a column "
        "that is not declared categorical."
    )


def _warn_about_out_of_range_values(
    encoder: FeatureEncoder, rows: EncodedRows, names: ColumnNames
) -> None:
    low, high = encoder.expected_bounds
    unit_counts = np.zeros(len(low), np.int64)
    minima = np.full(len(names), np.inf)
    maxima = np.full(len(names), -np.inf)
    columns = encoder.schema.variable_indices
    for block in iter_blocks(*rows.matrix.shape):
        values = to_dense(rows.matrix[block])
        unit_counts += np.sum((values < low) | (values > high), axis=0)
        cells = to_dense(rows.cells[block])
        minima = np.fmin(minima, np.fmin.reduce(cells))
        maxima = np.fmax(maxima, np.fmax.reduce(cells))
    if not unit_counts.any():
        return
    entries = []
    for unit in _rank_columns(unit_counts):
        column = columns[unit]
        training_low, training_high = _get_training_range(encoder, unit)
        entries.append(
            f"{unit_counts[unit]} of {rows.cells.shape[0]} in column {names[column]!r} (range "
            f"{minima[column]:g} to {maxima[column]:g}, expected {training_low:g} to "
            f"{training_high:g})"
        )
    warn_user(
        f"Values are far outside the training range: {_join_entries(entries, unit_counts)}. "
        "Check their units and missing-value markers."
    )


def _get_training_range(encoder: FeatureEncoder, unit: int) -> np.ndarray:
    """Return the lower and upper bound of the training values of `unit`, in input units."""
    output_format = encoder.schema.output_format
    if encoder.is_continuous[unit] and output_format is not None:
        column = encoder.schema.variable_indices[unit]
        return np.array([output_format.low[column], output_format.high[column]])
    return encoder.affine.offset[unit] + encoder.affine.scale[unit] * encoder.support[:, unit]


def _rank_columns(counts: np.ndarray) -> np.ndarray:
    """Return the indices of at most `_MAX_LISTED_COLUMNS` of the largest nonzero `counts`."""
    n_listed = min(np.count_nonzero(counts), _MAX_LISTED_COLUMNS)
    return np.argsort(-counts, kind="stable")[:n_listed]


def _join_entries(entries: list[str], counts: np.ndarray) -> str:
    """Return `entries` as one string, followed by the total of the `counts` that they omit."""
    omitted_counts = np.sort(counts[counts > 0])[: -len(entries)]
    if len(omitted_counts) > 0:
        entries = [*entries, f"{omitted_counts.sum()} in {len(omitted_counts)} other columns"]
    return "; ".join(entries)
