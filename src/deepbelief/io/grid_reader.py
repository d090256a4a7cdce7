"""The reader of a grid of cells, used for both text files and workbooks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import batched
from typing import TYPE_CHECKING

from deepbelief.data.column_parsing import parse_column
from deepbelief.data.column_table import Column
from deepbelief.data.column_type import ColumnType, Notation
from deepbelief.data.number_parsing import COMPLEMENTARY_SEPARATOR, detect_decimal_separator
from deepbelief.data.source_column import CellError, SourceColumn, TextOptions
from deepbelief.data.value_formatting import format_like_cells
from deepbelief.io.base_reader import Reader
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.grid import Grid
from deepbelief.io.options import Dialect, ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa


GRID_OPTIONS = frozenset({"decimal", "thousands", "skip", "header", "na", "date_format"})
_N_DECIMAL_SAMPLE_ROWS = 200
_MAX_COLUMN_GROUPS = 100


class GridReader(Reader):
    """A reader that parses the columns of a `Grid` on demand. Empty columns are dropped.

    `input_schema` supplies the decimal separator, date formats and column count to use where the
    file is ambiguous. `separator` is None for a workbook.
    """

    format_name = "a text file"
    supported_options = GRID_OPTIONS | {"sep", "encoding"}

    def __init__(
        self,
        grid: Grid,
        options: ReadOptions,
        input_schema: InputSchema | None,
        separator: str | None = None,
    ) -> None:
        self.grid = grid
        self.separator = separator
        self._options = options
        self._training_schema = input_schema.file_schema if input_schema else None
        self._notation_by_column: dict[int, Notation] = {}
        self._grid_indices = _select_columns(grid, input_schema)
        self.n_rows = len(grid.line_numbers)
        self.n_columns = len(self._grid_indices)
        if self.header:
            self.names = _make_unique_names(self.header)

    @property
    def header(self) -> list[str] | None:
        if self.grid.names is None:
            return None
        return [self.grid.names[index] for index in self._grid_indices]

    @property
    def dialect(self) -> Dialect:
        if self.separator is None:
            return Dialect()
        return Dialect("," if self.separator == " " else self.separator, self.decimal or ".")

    @cached_property
    def decimal(self) -> str | None:
        if self._specified_decimal:
            return self._specified_decimal
        text_columns = list(map(self._get_text_cells, range(self.n_columns)))
        samples = [cells[:_N_DECIMAL_SAMPLE_ROWS] for cells in text_columns]
        detected_separators = _detect_decimal_separators(samples)
        if not detected_separators and self.n_rows > _N_DECIMAL_SAMPLE_ROWS:
            detected_separators = _detect_decimal_separators(text_columns)
        if len(detected_separators) == 1:
            return detected_separators.pop()
        return self._training_schema.decimal if self._training_schema else None

    @property
    def date_formats(self) -> list[str]:
        notations = self._notation_by_column.values()
        return sorted({notation.date_format for notation in notations if notation.date_format})

    def describe_row(self, row_index: int) -> str:
        return f"line {self.grid.line_numbers[row_index]}"

    def get_column(self, index: int, column_type: ColumnType | None = None) -> Column:
        source = self._get_source(index)
        column = self._parse_source(index, source, self._resolve_date_format(source, column_type))
        self._notation_by_column[index] = column.notation
        return column

    def get_cells(self, index: int) -> Sequence[object]:
        return self._get_text_cells(index).to_pylist()

    def get_typed_cells(self, index: int, column_type: ColumnType | None) -> Sequence[object]:
        column = self.get_column(index, column_type or ColumnType("any"))
        if column.categories is None:
            return column.to_list()
        cells = self.grid.columns[self._grid_indices[index]].to_pylist()
        return [cell.strip() or None for cell in cells]

    def format_like_column(self, index: int, values: Sequence[object]) -> Sequence[object]:
        return format_like_cells(values, self._get_source(index), self._notation_by_column[index])

    def use_first_row_as_header(self) -> None:
        """Convert the first data row to the column names."""
        grid = self.grid
        grid.names = [column[0].as_py() for column in grid.columns]
        grid.columns = [column[1:] for column in grid.columns]
        del grid.line_numbers[0]
        self.n_rows -= 1
        self.names = _make_unique_names(self.header or [])

    def _get_text_cells(self, index: int) -> pa.ChunkedArray:
        """Return the cells of column `index` that the file stores as text."""
        return self.grid.columns[self._grid_indices[index]]

    def _get_source(self, index: int) -> SourceColumn:
        return SourceColumn(self._get_text_cells(index), self._text_options)

    @property
    def _specified_decimal(self) -> str | None:
        return self._options.decimal or COMPLEMENTARY_SEPARATOR.get(self._options.thousands or "")

    @cached_property
    def _text_options(self) -> TextOptions:
        return TextOptions(
            decimal=self._specified_decimal,
            default_decimal=self.decimal,
            # Semicolons suggest a locale in which a period can separate thousands.
            ambiguous_separators=",." if self.separator == ";" else ",",
            missing_markers=self._options.na,
            date_format=self._options.date_format,
        )

    def _resolve_date_format(
        self, source: SourceColumn, column_type: ColumnType | None
    ) -> ColumnType | None:
        """Return `column_type`, with a matching date format of the training file if it has none."""
        if column_type is None or self._training_schema is None:
            return column_type
        if column_type.logical_type not in ("date", "time") or column_type.notation.date_format:
            return column_type
        for date_format in self._training_schema.date_formats:
            notation = column_type.notation._replace(date_format=date_format)
            with suppress(CellError):
                parse_column(source, column_type._replace(notation=notation))
                return column_type._replace(notation=notation)
        return column_type


def _detect_decimal_separators(columns: list[pa.ChunkedArray]) -> set[str]:
    """Return the decimal separators that `columns` determine, in `_MAX_COLUMN_GROUPS` groups.

    Arrow compiles the patterns on every call, which would dominate the time for a wide table.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    separators = set()
    group_size = max(math.ceil(len(columns) / _MAX_COLUMN_GROUPS), 1)
    for group in batched(columns, group_size, strict=False):
        chunks = [chunk for column in group for chunk in column.chunks]
        cells = pa.chunked_array(chunks, pa.string()).combine_chunks()
        has_separator = any(pc.any(pc.match_substring(cells, mark)).as_py() for mark in ".,")
        if has_separator and (separator := detect_decimal_separator(cells)):
            separators.add(separator)
    return separators


def _select_columns(grid: Grid, input_schema: InputSchema | None) -> list[int]:
    """Return the indices of the columns that have a name or a value, or that a model expects."""
    import pyarrow.compute as pc

    indices = range(grid.n_columns)
    if not grid.names and input_schema and input_schema.accepts_column_count(grid.n_columns):
        return list(indices)
    names = grid.names or [""] * grid.n_columns
    return [
        index
        for index, column in enumerate(grid.columns)
        if names[index]
        or column[0].as_py().strip()
        or pc.any(pc.match_substring_regex(column, r"\S")).as_py()
    ]


def _make_unique_names(header: list[str]) -> list[str]:
    """Number repeated names ("a", "a.1") and name empty ones ("Unnamed: 2"), as pandas does."""
    name_counts: Counter[str] = Counter()
    names = []
    for index, cell in enumerate(header):
        name = " ".join(cell.split()) or f"Unnamed: {index}"
        if index == 0 and not name.startswith("# of "):
            name = name.removeprefix("# ")  # numpy.savetxt writes the header as a comment.
        while name_counts[name] and f"{name}.{name_counts[name]}" in header:
            name_counts[name] += 1
        names.append(f"{name}.{name_counts[name]}" if name_counts[name] else name)
        name_counts[name] += 1
    return names
