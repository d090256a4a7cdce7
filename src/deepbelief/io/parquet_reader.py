"""Parquet files, read through Arrow with their stored column types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from deepbelief.data.column_table import Column
from deepbelief.data.column_type import ColumnType
from deepbelief.data.source_column import SourceColumn, TextOptions
from deepbelief.exceptions import DataFormatError
from deepbelief.io.base_reader import Reader
from deepbelief.io.file_access import translate_errors

if TYPE_CHECKING:
    import pyarrow


_CELLS_PER_BATCH = 1 << 22
_BUFFER_SIZE = 1 << 16
_PANDAS_INDEX_PREFIX = "__index_level_"


class ArrowReader(Reader):
    """A reader of an Arrow table in memory, whose first row is row `row_offset` of its file."""

    def __init__(
        self, table: pyarrow.Table, missing_markers: tuple[str, ...], row_offset: int = 0
    ) -> None:
        self.names = _get_column_names(table.schema)
        self.n_rows = table.num_rows
        self.n_columns = len(self.names)
        self._table = table
        self._text_options = TextOptions(missing_markers=missing_markers)
        self._row_offset = row_offset

    def get_column(self, index: int, column_type: ColumnType | None = None) -> Column:
        source = SourceColumn(self._get_array(index), self._text_options, is_typed=True)
        return self._parse_source(index, source, column_type)

    def get_cells(self, index: int) -> list[object]:
        import pyarrow as pa

        cells = self._get_array(index)
        if pa.types.is_float32(cells.type):
            # The shortest decimal representation gives 0.1, whereas a cast gives 0.10000000149.
            cells = cells.cast(pa.string()).cast(pa.float64())
        return cells.to_pylist()

    def replace_cells(
        self, index: int, row_indices: np.ndarray, values: Sequence[object]
    ) -> pyarrow.ChunkedArray:
        import pyarrow as pa

        cells = self._get_array(index)
        if len(row_indices) == 0:
            return cells
        new_cells = pa.array(values)
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells.null_count == len(cells):
            cells = pa.chunked_array([pa.nulls(len(cells), new_cells.type)])
        elif pa.types.is_integer(cells.type) and not _fits_integer_type(values, cells.type):
            cells = cells.cast(new_cells.type, safe=False)
        # An unchecked cast rounds to the scale of a decimal or the unit of a timestamp.
        new_cells = new_cells.cast(cells.type, safe=False)
        source_indices = np.arange(len(cells))
        source_indices[row_indices] = len(cells) + np.arange(len(row_indices))
        return pa.chunked_array([*cells.chunks, new_cells]).take(source_indices)

    def describe_row(self, row_index: int) -> str:
        return super().describe_row(self._row_offset + row_index)

    def _get_array(self, index: int) -> pyarrow.ChunkedArray:
        return self._table[self.get_column_name(index)]


class ParquetReader(Reader):
    """A reader of a Parquet file. `iter_batches` streams it; `get_column` loads the file."""

    format_name = "a Parquet file"
    native_suffix = ".parquet"

    def __init__(self, file: Path | IO[bytes], missing_markers: tuple[str, ...]) -> None:
        from pyarrow import parquet

        self._missing_markers = missing_markers
        with _translate_arrow_errors():
            self._file = parquet.ParquetFile(
                file,
                buffer_size=_BUFFER_SIZE,
                pre_buffer=False,
                # In nanoseconds, the default, a timestamp after the year 2262 overflows.
                coerce_int96_timestamp_unit="us",
            )
            self.names = _get_column_names(self._file.schema_arrow)
        self.n_rows = self._file.metadata.num_rows
        self.n_columns = len(self.names)
        if not self.n_rows or not self.n_columns:
            raise DataFormatError(
                f"the table is empty: it has {self.n_rows} rows and {self.n_columns} columns"
            )
        if len(set(self.names)) < self.n_columns:
            raise DataFormatError(f"column names must be unique; got {self.names[:20]}")

    @cached_property
    def _table_reader(self) -> ArrowReader:
        with _translate_arrow_errors():
            table = self._file.read()
            table.validate(full=True)
        return ArrowReader(table, self._missing_markers)

    def get_column(self, index: int, column_type: ColumnType | None = None) -> Column:
        return self._table_reader.get_column(index, column_type)

    def get_cells(self, index: int) -> list[object]:
        return self._table_reader.get_cells(index)

    def replace_cells(
        self, index: int, row_indices: np.ndarray, values: Sequence[object]
    ) -> pyarrow.ChunkedArray:
        return self._table_reader.replace_cells(index, row_indices, values)

    def iter_batches(self) -> Iterator[Reader]:
        from pyarrow import Table

        batch_size = max(_CELLS_PER_BATCH // self.n_columns, 1)
        n_rows_read = 0
        with _translate_arrow_errors():
            for batch in self._file.iter_batches(batch_size):
                batch.validate(full=True)  # Decoding does not check that strings are UTF-8.
                yield ArrowReader(Table.from_batches([batch]), self._missing_markers, n_rows_read)
                n_rows_read += batch.num_rows
        if n_rows_read != self.n_rows:
            raise DataFormatError(
                f"the Parquet metadata declares {self.n_rows} rows, but {n_rows_read} were read"
            )


def _fits_integer_type(values: Sequence[object], integer_type: pyarrow.DataType) -> bool:
    limits = np.iinfo(str(integer_type))
    numbers = np.array(values, np.float64)
    return bool((numbers == np.rint(numbers).clip(limits.min, limits.max)).all())


def _get_column_names(schema: pyarrow.Schema) -> list[str]:
    return [name for name in schema.names if not name.startswith(_PANDAS_INDEX_PREFIX)]


def _translate_arrow_errors() -> AbstractContextManager[None]:
    from pyarrow import ArrowInvalid, ArrowNotImplementedError

    # Arrow raises OSError for metadata or pages that it cannot decode.
    error_types = (ArrowInvalid, ArrowNotImplementedError, OSError, UnicodeDecodeError)
    return translate_errors("invalid Parquet file", *error_types)
