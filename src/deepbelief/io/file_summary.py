"""A summary of how a file is parsed and how training would encode each of its columns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from deepbelief.data.column_table import Column, ColumnTable, format_value
from deepbelief.data.column_type import ColumnType
from deepbelief.engine.registry import get_numpy_engine
from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.base_reader import Reader
from deepbelief.io.column_roles import assign_roles, find_column
from deepbelief.io.file_access import wrap_read_errors
from deepbelief.io.grid_reader import GridReader
from deepbelief.io.options import ReadOptions
from deepbelief.io.table_reading import open_with_schema
from deepbelief.preprocessing.unit_selection import fit_encoder

_EXAMPLE_COUNT = 3
_MIN_ROWS_FOR_EXTREME_VALUES = 20
_MAX_DISTANCE_IN_RANGES = 10


@dataclass(frozen=True)
class ColumnSummary:
    """Statistics of one column, and its treatment in training."""

    name: str
    logical_type: str
    n_missing: int
    n_distinct: int
    examples: list[object]
    """The first `_EXAMPLE_COUNT` distinct values."""
    unit_kind: str | None
    """The visible unit type, or None if training would not use the column."""
    note: str | None
    """The reason for which the column is ignored or transformed."""
    parse_error: str | None
    """The error that parsing raised. The statistics are then those of the unparsed text."""


@dataclass(frozen=True)
class FileSummary:
    """The layout and the columns of a file. The last three fields apply to text and workbooks."""

    n_rows: int
    has_header: bool
    columns: list[ColumnSummary]
    first_line_number: int | None = None
    separator: str | None = None
    decimal: str | None = None


def summarize_file(
    location: str, options: ReadOptions, categorical_columns: Sequence[str] = ()
) -> FileSummary:
    """Parse every column of a file. A column that cannot be parsed gets a `parse_error`."""
    reader, options = open_with_schema(location, options, None)
    with wrap_read_errors(location):
        feature_indices = set(assign_roles(reader, options).features)
        categorical_indices = {find_column(reader, column) for column in categorical_columns}
        columns, parse_errors = _parse_columns(reader, categorical_indices)

    features = {
        index: column
        for index, column in enumerate(columns)
        if index in feature_indices and index not in parse_errors
    }
    try:
        unit_kinds, notes = _select_units(reader, features, categorical_indices)
    except InputError:
        # The parse errors are the cause if they leave no column that training can use.
        if not parse_errors:
            raise
        unit_kinds = {}
        notes = {}
    for index in unit_kinds:
        if extreme_note := _describe_extreme_value(reader, index, columns[index]):
            notes[index] = "; ".join(filter(None, [extreme_note, notes.get(index)]))
    for index in set(range(reader.n_columns)) - feature_indices:
        notes[index] = "ignored: excluded by the read options"
        parse_errors.pop(index, None)
    summaries = [
        _summarize_column(
            reader.get_column_name(index),
            column,
            unit_kinds.get(index),
            notes.get(index),
            parse_errors.get(index),
        )
        for index, column in enumerate(columns)
    ]
    has_header = bool(reader.names)
    if not isinstance(reader, GridReader):
        return FileSummary(reader.n_rows, has_header, summaries)
    first_line_number = reader.grid.line_numbers[0]
    return FileSummary(
        reader.n_rows, has_header, summaries, first_line_number, reader.separator, reader.decimal
    )


def _parse_columns(
    reader: Reader, categorical_indices: Collection[int]
) -> tuple[list[Column], dict[int, str]]:
    """Return all columns, and by index the error message of each that was read as text instead."""
    columns = []
    parse_errors = {}
    for index in range(reader.n_columns):
        column_type = ColumnType("category") if index in categorical_indices else None
        try:
            columns.append(reader.get_column(index, column_type))
        except DataFormatError as error:
            parse_errors[index] = str(error).rstrip(".")
            columns.append(reader.get_column(index, ColumnType("text")))
    return columns, parse_errors


def _select_units(
    reader: Reader, features: dict[int, Column], categorical_indices: Collection[int]
) -> tuple[dict[int, str], dict[int, str]]:
    """Fit an encoder to `features`. Return unit kinds and notes, both by file column index."""
    if not features:
        return {}, {}
    file_indices = list(features)
    names = [reader.get_column_name(index) for index in file_indices]
    table = ColumnTable.from_columns(
        features.values(),
        (reader.n_rows, len(features)),
        names=names if reader.names else None,
        origin="file",
    )
    declared_kinds = {
        feature_index: "categorical"
        for feature_index, file_index in enumerate(file_indices)
        if file_index in categorical_indices
    }
    encoder = fit_encoder(get_numpy_engine(), table, np.ones(reader.n_rows), declared_kinds, names)[
        0
    ]
    schema = encoder.schema

    encoded_indices = [file_indices[index] for index in np.flatnonzero(schema.sizes)]
    unit_kinds = dict(zip(encoded_indices, encoder.layout.kinds.tolist(), strict=True))
    notes = {
        file_indices[index]: f"ignored: {reason}"
        for index, reason in schema.ignored_columns.items()
    }
    if schema.asinh_transform is not None:
        for index in schema.asinh_transform.columns:
            notes[file_indices[index]] = "asinh-transformed: skewed or heavy-tailed"
    return unit_kinds, notes


def _describe_extreme_value(reader: Reader, index: int, column: Column) -> str | None:
    """Return a note on the most extreme number of `column`, or None if no number is extreme.

    A number is extreme if its distance from the range of the central 96% of the values exceeds
    `_MAX_DISTANCE_IN_RANGES` times the width of that range.
    """
    if column.logical_type not in ("number", "integer") or column.categories is not None:
        return None
    if np.count_nonzero(~np.isnan(column.numbers)) < _MIN_ROWS_FOR_EXTREME_VALUES:
        return None
    low = float(np.nanquantile(column.numbers, 0.02, method="higher"))
    high = float(np.nanquantile(column.numbers, 0.98, method="lower"))
    distances = np.maximum(low - column.numbers, column.numbers - high)
    row_index = int(np.nanargmax(distances))
    if low == high or distances[row_index] <= _MAX_DISTANCE_IN_RANGES * (high - low):
        return None
    value = format_value(float(column.numbers[row_index]))
    return (
        f"{reader.describe_row(row_index)} contains {value}, but most values are between "
        f"{low:.3g} and {high:.3g}"
    )


def _summarize_column(
    name: str, column: Column, unit_kind: str | None, note: str | None, parse_error: str | None
) -> ColumnSummary:
    observed_values = column.numbers[~np.isnan(column.numbers)]
    _, first_indices = np.unique(observed_values, return_index=True)
    example_numbers = observed_values[np.sort(first_indices)[:_EXAMPLE_COUNT]]
    return ColumnSummary(
        name=name,
        logical_type=column.logical_type,
        n_missing=len(column.numbers) - len(observed_values),
        n_distinct=len(first_indices),
        examples=column._replace(numbers=example_numbers).to_list(),
        unit_kind=unit_kind,
        note=note,
        parse_error=parse_error,
    )
