"""Inference of a table's categorical columns, ignored columns and numeric precision."""

import math
import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from deepbelief.data.category_matching import MAX_CASE_SENSITIVE_LENGTH
from deepbelief.data.column_table import Column, ColumnTable, RawRows, normalize_category
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.alphabets import detect_alphabet
from deepbelief.preprocessing.column_schema import ColumnNames, ColumnSchema, OutputFormat
from deepbelief.preprocessing.encoder_rules import DEFAULT_RULES, MIN_ROWS_PER_VALUE, EncoderRules
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import LazyMatrix, Matrix, to_dense

MAX_CATEGORIES = 1_000
_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|key|index|idx|row)|unnamed: ?0|no\.?|nr\.?|#)|.*[a-z](Id|ID)"
)
_MIN_IDENTIFIER_ROWS = 8
_MIN_UNNAMED_IDENTIFIER = 10_000
_MIN_IDENTIFIER_DISTINCT_FRACTION = 0.8
_MIN_CANONICAL_COUNT_RATIO = 5
_INVERSE_RESOLUTIONS = 10.0 ** np.arange(7)
_SECONDS_PER_DAY = 86_400.0
_RESOLUTION_SAMPLE_SIZE = 2_000
_MAX_LAZY_SAMPLE_CELLS = 1 << 24


def infer_schema(
    data: RawRows,
    row_indices: np.ndarray,
    kinds: np.ndarray,
    names: ColumnNames,
    rules: EncoderRules = DEFAULT_RULES,
) -> ColumnSchema:
    """Infer the schema from the rows at `row_indices`.

    A column is categorical if its entry in `kinds` is "categorical", or is "auto" and the column
    has text or a categorical dtype. The bounds of the output format are infinite.
    """
    n_columns = len(kinds)
    categories: list[np.ndarray | None] = [None] * n_columns
    # An unknown category has a pseudocount of 1/2.
    unknown_category_penalty = float(np.log(2 * len(row_indices)))
    if not isinstance(data, ColumnTable) and "categorical" not in kinds:
        return ColumnSchema(categories, unknown_category_penalty)

    table = ColumnTable.from_array(data)
    row_stride = 1
    if isinstance(table.cells, LazyMatrix):
        row_stride = math.ceil(len(row_indices) * n_columns / _MAX_LAZY_SAMPLE_CELLS)
        sample = table.select_rows(row_indices[::row_stride])
        table = replace(table, cells=to_dense(sample.cells))
        row_indices = np.arange(table.shape[0])

    alphabet = detect_alphabet(table, row_indices) if rules.completes_alphabets else None
    has_output_format = table.origin != "array"
    ignored_columns = {}
    inverse_resolution = np.zeros(n_columns)
    low = np.full(n_columns, -np.inf)
    high = np.full(n_columns, np.inf)
    for index, (kind, name) in enumerate(zip(kinds, names, strict=True)):
        column = _select_observed_values(table.get_column(index), row_indices)
        ignore_reason = None
        if len(column.numbers) == 0:
            ignore_reason = "all values are missing"
        elif alphabet is not None and kind in ("auto", "categorical"):
            categories[index] = alphabet
        elif kind == "categorical" or (kind == "auto" and column.categories is not None):
            categories[index], ignore_reason = _infer_categories(
                column.to_categorical(), name, rules, is_user_specified=kind != "auto"
            )
        elif has_output_format and column.categories is None:
            inverse_resolution[index] = _infer_inverse_resolution(column)
            if kind == "auto" and inverse_resolution[index] == 1 and n_columns > 1:
                header = str(name) if table.names and name else None
                ignore_reason = _detect_identifier(column, header, index, row_stride)
        if ignore_reason is not None:
            ignored_columns[index] = ignore_reason
            inverse_resolution[index] = 0

    if len(ignored_columns) == n_columns:
        raise InputError(
            f"All columns are ignored, so there are no features. Column {names[0]!r}: "
            f"{ignored_columns[0]}."
        )
    output_format = None
    if has_output_format:
        output_format = OutputFormat(
            table.origin, table.logical_types, inverse_resolution, low, high
        )
    return ColumnSchema(
        categories, unknown_category_penalty, ignored_columns, output_format=output_format
    )


def _select_observed_values(column: Column, row_indices: np.ndarray) -> Column:
    numbers = column.numbers[row_indices]
    return column._replace(numbers=numbers[~np.isnan(numbers)])


def _infer_categories(
    column: Column, name: Hashable, rules: EncoderRules, *, is_user_specified: bool
) -> tuple[np.ndarray | None, str | None]:
    """Return `(categories, None)`, or `(None, reason)` if the column should be ignored.

    Only the `MAX_CATEGORIES` most frequent categories are retained, and unless
    `is_user_specified`, only those in `MIN_ROWS_PER_VALUE` rows or more. The others are unknown.
    """
    assert column.categories is not None
    counts = np.bincount(column.numbers.astype(np.intp), minlength=len(column.categories))
    _merge_spelling_variants(column.categories, counts)
    n_distinct = int(np.count_nonzero(counts))
    n_values = len(column.numbers)
    if is_user_specified and n_distinct > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {n_distinct} categories, and the limit is {MAX_CATEGORIES}. "
            "Remove identifier and free-text columns."
        )
    frequency_order = np.argsort(-counts, kind="stable")
    retained_indices = frequency_order[: min(n_distinct, MAX_CATEGORIES)]
    # Single-character categories (`itemsize` 4) are not identifiers, even if all are distinct.
    is_unique = (
        n_distinct == n_values >= _MIN_IDENTIFIER_ROWS and column.categories.dtype.itemsize > 4
    )
    has_high_cardinality = (
        n_distinct > max(n_values / 2, 30) or counts[retained_indices].sum() < n_values / 2
    )
    if not is_user_specified and (is_unique or has_high_cardinality):
        return None, f"identifiers or free text: {n_distinct} distinct values in {n_values} rows"
    if rules.hides_rare_values and not is_user_specified:
        retained_indices = retained_indices[counts[retained_indices] >= MIN_ROWS_PER_VALUE]
        if len(retained_indices) == 0:
            return None, (
                f"no value occurs in {MIN_ROWS_PER_VALUE} rows or more, and the column is not "
                "declared categorical"
            )
    return np.sort(column.categories[retained_indices]), None


def _merge_spelling_variants(categories: np.ndarray, counts: np.ndarray) -> None:
    """Merge the `counts` of spelling variants into the most frequent spelling, in place.

    That spelling must be at least `_MIN_CANONICAL_COUNT_RATIO` times as frequent as the variant.
    """
    if categories.dtype.kind not in "UT":
        return
    canonical_index_by_key: dict[str, int] = {}
    for index in np.argsort(-counts, kind="stable")[: 2 * MAX_CATEGORIES].tolist():
        key = normalize_category(categories[index])
        if len(key) <= MAX_CASE_SENSITIVE_LENGTH:
            continue
        canonical_index = canonical_index_by_key.setdefault(key, index)
        is_rare = _MIN_CANONICAL_COUNT_RATIO * counts[index] <= counts[canonical_index]
        if is_rare and canonical_index != index:
            counts[canonical_index] += counts[index]
            counts[index] = 0


def _detect_identifier(
    column: Column, header: str | None, column_index: int, row_stride: int
) -> str | None:
    """Return the reason to ignore an integer column that only identifies rows, else None."""
    values = column.numbers
    if column.logical_type not in ("integer", "number") or len(values) < _MIN_IDENTIFIER_ROWS:
        return None
    if column_index == 0 and values[0] in (0, 1) and (np.diff(values) == row_stride).all():
        return "row index"
    if header is None:
        is_candidate = column_index == 0 and values.min() >= _MIN_UNNAMED_IDENTIFIER
    else:
        is_candidate = _IDENTIFIER_NAME_PATTERN.fullmatch(header) is not None
    if is_candidate and len(np.unique(values)) > _MIN_IDENTIFIER_DISTINCT_FRACTION * len(values):
        return "identifier"
    return None


def infer_array_format(cells: Matrix, sample: np.ndarray, columns: np.ndarray) -> OutputFormat:
    """Return the unbounded output format of an array, with the resolution of `columns`.

    The resolution is inferred from the rows in `sample`, and verified on all of `cells`.
    """
    n_columns = cells.shape[1]
    inverse_resolution = np.zeros(n_columns)
    if cells.dtype.kind != "f":
        inverse_resolution[columns] = 1
    else:
        for index in columns:
            column = Column("number", sample[~np.isnan(sample[:, index]), index])
            inverse_resolution[index] = _infer_inverse_resolution(column)
        for rows in iter_blocks(*cells.shape):
            rounded_columns = np.flatnonzero(inverse_resolution)
            if len(rounded_columns) == 0:
                break
            values = to_dense(cells[rows])[:, rounded_columns]
            is_valid = _is_on_grid(values, inverse_resolution[rounded_columns]) | np.isnan(values)
            inverse_resolution[rounded_columns] *= is_valid.all(axis=0)
    high = np.full(n_columns, np.inf)
    return OutputFormat("array", ["number"] * n_columns, inverse_resolution, -high, high)


def _is_on_grid(values: np.ndarray, inverse_resolution: np.ndarray) -> np.ndarray:
    """Return whether `values * inverse_resolution` are integers, up to rounding errors."""
    with np.errstate(all="ignore"):
        scaled = values * inverse_resolution
        return np.abs(scaled - np.rint(scaled)) <= 2 * np.finfo(values.dtype).eps * np.abs(scaled)


def _infer_inverse_resolution(column: Column) -> float:
    """Return the smallest of `_INVERSE_RESOLUTIONS` that scales the values to integers, else 0."""
    if column.logical_type in ("integer", "boolean", "date"):
        return 1.0
    sample = column.numbers[:: max(len(column.numbers) // _RESOLUTION_SAMPLE_SIZE, 1)]
    if column.logical_type == "time":
        return 1.0 if (sample % 1 == 0).all() else _SECONDS_PER_DAY
    is_integer = _is_on_grid(sample, _INVERSE_RESOLUTIONS[:, None])
    candidates = _INVERSE_RESOLUTIONS[is_integer.all(axis=1)]
    return float(candidates[0]) if len(candidates) > 0 else 0.0
