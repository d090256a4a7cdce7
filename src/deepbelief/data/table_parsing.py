"""Parsing the columns of a data frame, an object array or a table that retains its sources."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from deepbelief.data.column_parsing import parse_column
from deepbelief.data.column_table import Column, ColumnTable
from deepbelief.data.column_type import DATE_TYPES, NUMBER_TYPES, ColumnType, Notation
from deepbelief.data.source_column import CellError, SourceColumn
from deepbelief.exceptions import InputError
from deepbelief.utils.errors import warn_user


def infer_columns(
    sources: Iterable[SourceColumn], labels: Sequence[Hashable], categorical: Collection[int]
) -> Iterable[Column]:
    """Infer each column's type. `categorical` has the indices that the user declared so."""
    for index, (source, label) in enumerate(zip(sources, labels, strict=True)):
        if index in categorical:
            yield _preserve_codes(_parse_labeled_column(source, ColumnType("any"), label), label)
        else:
            yield _parse_labeled_column(source, None, label)._replace(source=None)


def parse_columns(
    sources: Iterable[SourceColumn | None],
    labels: Sequence[Hashable],
    column_types: Sequence[ColumnType | None],
    n_rows: int,
) -> Iterable[Column]:
    """Parse each column by its stored type. A source or type of None gives missing values."""
    for source, label, column_type in zip(sources, labels, column_types, strict=True):
        if source is None or column_type is None:
            yield Column.make_missing(n_rows)
        else:
            yield _parse_labeled_column(source, column_type, label)._replace(source=None)


def reparse_table(
    table: ColumnTable, labels: Sequence[Hashable], column_types: Sequence[ColumnType | None]
) -> ColumnTable:
    """Parse again each column of `table` whose inferred type may differ from `column_types`."""
    replacements = {}
    for index, source in enumerate(table.sources or ()):
        column_type = column_types[index]
        if source and column_type and not _is_parsed_as(table.get_column(index), column_type):
            replacements[index] = _parse_labeled_column(source, column_type, labels[index])
    return _replace_columns(table, replacements)


def declare_categorical(
    table: ColumnTable, labels: Sequence[Hashable], categorical: Collection[int]
) -> ColumnTable:
    """Apply `_preserve_codes` to the columns of `table` at the indices `categorical`."""
    replacements = {
        index: _preserve_codes(table.get_column(index), labels[index])
        for index, source in enumerate(table.sources or ())
        if source and index in categorical
    }
    return _replace_columns(table, replacements)


def _parse_labeled_column(
    source: SourceColumn, column_type: ColumnType | None, label: Hashable
) -> Column:
    try:
        column, warning = parse_column(source, column_type)
    except CellError as error:
        suggested_fix = "Correct the cell, or convert the column to the intended dtype"
        raise InputError(
            f"Column {label!r} {error.problem}, at row index {error.row_index}. {suggested_fix}."
        ) from error
    if warning:
        warn_user(f"Column {label!r} {warning}.")
    return column


def _preserve_codes(column: Column, label: Hashable) -> Column:
    """Parse numbers as categories if float64 could merge them, as "250.1" and "250.10"."""
    source = column.source
    if source is not None and column.logical_type in ("number", "integer"):
        has_large_integers = column.logical_type == "integer" and np.any(
            np.abs(column.numbers) >= 2**53
        )
        if has_large_integers or not source.is_typed:
            column = _parse_labeled_column(source, ColumnType("category"), label)
            if column.categories is not None and column.categories.dtype.kind in "iu":
                column = column._replace(logical_type="integer")
    return column._replace(source=None)


def _is_parsed_as(column: Column, column_type: ColumnType) -> bool:
    """Return whether `column` has the values that `column_type` would give."""
    expected = column_type.notation
    if column.logical_type in DATE_TYPES and column_type.logical_type in DATE_TYPES:
        # A stored type without a notation cannot improve on the reader's interpretation.
        return expected in (Notation(), column.notation)
    return (
        column.logical_type in NUMBER_TYPES
        and column_type.logical_type in NUMBER_TYPES
        and expected.missing_markers in ((), column.notation.missing_markers)
        and (column.notation.decimal is not None or expected.decimal != ",")
    )


def _replace_columns(table: ColumnTable, replacements: dict[int, Column]) -> ColumnTable:
    """Return `table` with `replacements`, and without sources, which make row selection slow."""
    if replacements:
        columns = (
            replacements[index] if index in replacements else table.get_column(index)
            for index in range(table.shape[1])
        )
        table = ColumnTable.from_columns(
            columns, table.shape, names=table.names, origin=table.origin
        )
    return replace(table, sources=None)
