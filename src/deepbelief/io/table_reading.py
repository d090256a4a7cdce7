"""Parsing a file or a directory of shards into features, targets and identifiers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from deepbelief.data.column_table import Column, ColumnTable, RawRows, select_rows
from deepbelief.data.column_type import ColumnType
from deepbelief.exceptions import DataFormatError
from deepbelief.io.array_masking import mask_missing_values
from deepbelief.io.array_reader import ArrayReader
from deepbelief.io.base_reader import Reader
from deepbelief.io.column_roles import ColumnRoles, assign_roles, find_column
from deepbelief.io.file_access import wrap_read_errors
from deepbelief.io.file_schema import FileSchema, InputSchema
from deepbelief.io.format_detection import open_reader
from deepbelief.io.grid_reader import GridReader
from deepbelief.io.header_detection import is_data_value
from deepbelief.io.options import Dialect, ReadOptions
from deepbelief.io.shards import concat_named_columns, concat_values, list_shards
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import to_dense

_CELLS_PER_CHUNK = 1 << 24
_MIN_CHUNK_WIDTH = 1_000  # An output row can have more columns than its input row.
_MAX_EXACT_INTEGER = 2**53
_N_TYPE_SAMPLE_ROWS = 1_000
_LABEL_ARRAY_KEYS = ("y", "labels", "target")
_INFERRED_TYPE = ColumnType("any")


class ParsedTable(NamedTuple):
    """The columns of a file by role, and the file's format."""

    values: RawRows
    """The features."""
    targets: dict[str, Column]
    ids: dict[str, Sequence[object]]
    """The identifier columns, which are copied to the output."""
    dialect: Dialect
    file_schema: FileSchema

    def iter_chunks(self) -> Iterator[ParsedTable]:
        """Yield chunks of consecutive rows without targets, to bound the output's memory use."""
        n_rows, n_features = self.values.shape
        for rows in iter_blocks(n_rows, max(n_features, _MIN_CHUNK_WIDTH), _CELLS_PER_CHUNK):
            ids = {name: cells[rows] for name, cells in self.ids.items()}
            yield self._replace(values=select_rows(self.values, rows), targets={}, ids=ids)

    def make_input_schema(self) -> InputSchema:
        """Return the schema with which to parse further files that have the same columns."""
        if not isinstance(self.values, ColumnTable):
            return InputSchema(None, [_INFERRED_TYPE] * self.values.shape[1], self.file_schema)
        # A column without a value in the first rows may not have a determined type.
        is_undetermined = np.isnan(to_dense(self.values.cells[:_N_TYPE_SAMPLE_ROWS])).all(axis=0)
        column_types = [
            _INFERRED_TYPE
            if is_undetermined[index] and column_type.logical_type == "number"
            else column_type
            for index, column_type in enumerate(self.values.column_types)
        ]
        return InputSchema(self.values.names, column_types, self.file_schema)

    def drop_blank_rows(self) -> ParsedTable:
        """Return the table without the rows in which all features and targets are missing."""
        if not self.targets or not isinstance(self.values, ColumnTable):
            return self
        is_blank = np.all([np.isnan(column.numbers) for column in self.targets.values()], axis=0)
        if not is_blank.any() or not isinstance(self.values.cells, np.ndarray):
            return self
        is_blank[is_blank] = np.isnan(self.values.cells[is_blank]).all(axis=1)
        row_indices = np.flatnonzero(~is_blank)
        if len(row_indices) in (0, len(is_blank)):
            return self
        return self._replace(
            values=select_rows(self.values, row_indices),
            targets={
                name: column._replace(numbers=column.numbers[row_indices], source=None)
                for name, column in self.targets.items()
            },
            ids={
                name: [cells[index] for index in row_indices.tolist()]
                for name, cells in self.ids.items()
            },
        )


def parse_table(
    location: str,
    options: ReadOptions | None = None,
    targets: Sequence[str] = (),
    input_schema: InputSchema | None = None,
    categorical: Sequence[str] = (),
    require_targets: bool = False,
    unknown_as_missing: bool = False,
) -> ParsedTable:
    """Parse the file at `location`, or the files of a directory as shards of one table.

    `assign_roles` describes `targets`, `input_schema` and `require_targets`. The columns in
    `categorical` may mix numbers and text. `unknown_as_missing` is passed to `parse_alignment`.
    If the table has targets, a row without any feature or target is omitted.
    """
    shards = list_shards(location)

    def iter_batches(options: ReadOptions, schema: InputSchema | None) -> Iterator[ParsedTable]:
        for shard in shards:
            reader, options = open_with_schema(
                shard, options, schema, unknown_as_missing, is_shard=len(shards) > 1
            )
            with wrap_read_errors(shard):
                for batch in reader.iter_batches():
                    roles = assign_roles(batch, options, targets, schema, require_targets)
                    table = _parse_batch(batch, options, roles, schema, categorical)
                    yield table.drop_blank_rows()
                    if schema is None:  # The first batch defines the schema of later batches.
                        schema = table.make_input_schema()

    return _concat_tables(iter_batches(options or ReadOptions(), input_schema))


def open_with_schema(
    location: str,
    options: ReadOptions,
    input_schema: InputSchema | None,
    unknown_as_missing: bool = False,
    is_shard: bool = False,
) -> tuple[Reader, ReadOptions]:
    """Return a reader, and `options` with the training file's missing markers as the default."""
    if input_schema and input_schema.file_schema and not options.na:
        options = replace(options, na=input_schema.file_schema.missing_markers)
    with wrap_read_errors(location):
        reader = open_reader(
            location,
            options,
            input_schema,
            unknown_as_missing=unknown_as_missing,
            is_shard=is_shard,
        )
        options.check_supported(reader.supported_options, reader.format_name)
        if isinstance(reader, ArrayReader):
            reader.array = mask_missing_values(reader.array, options.na)
    return reader, options


def apply_expected_names(values: RawRows, input_schema: InputSchema | None) -> RawRows:
    """Rename the columns of `values` to the model's names, which may differ in case."""
    if input_schema and isinstance(values, ColumnTable):
        names = list(input_schema.names) if input_schema.names else None
        # The cells are parsed by `input_schema`; with `sources`, the model would parse them again.
        return replace(values, names=names, sources=None)
    return values


def _parse_batch(
    reader: Reader,
    options: ReadOptions,
    roles: ColumnRoles,
    input_schema: InputSchema | None,
    categorical: Sequence[str],
) -> ParsedTable:
    categorical_columns = {find_column(reader, column) for column in categorical}
    is_categorical = [index in categorical_columns for index in roles.features]
    if input_schema:
        column_types = input_schema.column_types
    else:
        column_types = [
            ColumnType("category") if is_declared else None for is_declared in is_categorical
        ]

    values = apply_expected_names(reader.get_columns(roles.features, column_types), input_schema)
    targets = {
        reader.get_column_name(index): _read_target(reader, index, roles.target_type)
        for index in roles.targets
    }
    ids = {reader.get_column_name(index): _read_ids(reader, index) for index in roles.ids}
    if reader.row_names:
        ids = {"name": reader.row_names}
    file_schema = FileSchema(
        header=reader.names,
        n_columns=reader.n_columns,
        row_shape=reader.row_shape,
        feature_indices=roles.features,
        target_indices=roles.targets,
        id_indices=roles.ids,
        categorical_indices=np.flatnonzero(is_categorical).tolist(),
        missing_markers=options.na,
        separator=reader.dialect.separator,
        decimal=reader.decimal,
        date_formats=reader.date_formats,
    )
    return ParsedTable(values, targets, ids, reader.dialect, file_schema)


def _read_target(reader: Reader, index: int, logical_type: str | None = None) -> Column:
    """Return target column `index`. Repeated integers that float64 would round are categories."""
    column = reader.get_column(index, ColumnType(logical_type) if logical_type else None)
    if logical_type == "number" or not (np.abs(column.numbers) >= _MAX_EXACT_INTEGER).any():
        return column
    cells = reader.get_cells(index)
    is_integer = all(isinstance(cell, int | None) for cell in cells)
    if is_integer and (logical_type == "any" or len(set(cells)) < len(cells)):
        return reader.get_column(index, ColumnType("category"))
    return column


def _read_ids(reader: Reader, index: int) -> Sequence[object]:
    """Return the cells of column `index`, as strings if they are a mixture of text and numbers."""
    cells = reader.get_cells(index)
    if not any(isinstance(cell, str) for cell in cells):
        return cells
    return [None if cell is None else str(cell) for cell in cells]


def _concat_tables(tables: Iterator[ParsedTable]) -> ParsedTable:
    first_table = next(tables)
    second_table = next(tables, None)
    if second_table is None:
        return first_table
    target_batches = [first_table.targets]
    id_batches = [first_table.ids]

    def iter_remaining_values() -> Iterator[RawRows]:
        # Features may not fit in memory and are streamed; targets and identifiers are collected.
        for table in chain([second_table], tables):
            target_batches.append(table.targets)
            id_batches.append(table.ids)
            yield table.values

    values = concat_values(first_table.values, iter_remaining_values())
    if any(len(batch) != len(first_table.ids) for batch in id_batches):
        raise DataFormatError(
            f"Every shard must have the identifier columns {list(first_table.ids)}."
        )
    id_columns = zip(first_table.ids, *(batch.values() for batch in id_batches), strict=True)
    return first_table._replace(
        values=values,
        targets=concat_named_columns(target_batches),
        ids={name: list(chain.from_iterable(batches)) for name, *batches in id_columns},
    )


def read_labels(
    location: str, n_rows: int, options: ReadOptions | None = None
) -> dict[str, Column]:
    """Read the targets of `n_rows` rows from a file or a directory of shards.

    Only `options.encoding` is used; the other options are ignored.
    """
    shards = list_shards(location)
    label_options = ReadOptions(header=False, encoding=(options or ReadOptions()).encoding)
    n_shard_rows = n_rows if len(shards) == 1 else None
    columns = concat_named_columns(
        [_read_label_file(shard, n_shard_rows, label_options) for shard in shards]
    )
    n_labels = len(next(iter(columns.values())).numbers)
    if n_labels != n_rows:
        raise DataFormatError(
            f"Cannot read {location}: it has {n_labels} labels, but the data has {n_rows} rows."
        )
    return columns


def _read_label_file(location: str, n_rows: int | None, options: ReadOptions) -> dict[str, Column]:
    with wrap_read_errors(location):
        reader = open_reader(location, options, default_keys=_LABEL_ARRAY_KEYS)
        if reader.n_columns == 0:
            raise DataFormatError("the file contains no labels")
        if isinstance(reader, GridReader) and _has_label_header(reader, n_rows):
            reader.use_first_row_as_header()
        columns = {
            reader.get_column_name(index): _read_target(reader, index)
            for index in range(reader.n_columns)
        }
        is_binary = all(np.isin(column.numbers, (0, 1)).all() for column in columns.values())
        if len(columns) > 1 and is_binary:
            raise DataFormatError(
                f"the file has {len(columns)} binary columns, but one-hot labels are not "
                "supported. Provide one label per row"
            )
        return columns


def _has_label_header(reader: GridReader, n_rows: int | None) -> bool:
    """Return whether the first cell is unique text followed by numbers or by `n_rows` cells."""
    first_cell, *other_cells = (
        "" if cell is None else str(cell).strip() for cell in reader.get_cells(0)
    )
    if not other_cells or first_cell in other_cells:
        return False
    if is_data_value(first_cell):
        return False
    return len(other_cells) == n_rows or all(map(is_data_value, set(other_cells)))
