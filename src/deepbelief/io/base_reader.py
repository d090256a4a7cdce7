"""The interface that the reader of every table format implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from deepbelief.data.column_parsing import parse_column
from deepbelief.data.column_table import Column, ColumnTable, RawRows
from deepbelief.data.column_type import ColumnType
from deepbelief.data.source_column import CellError, SourceColumn
from deepbelief.exceptions import DataFormatError
from deepbelief.io.options import Dialect
from deepbelief.utils.errors import warn_user


class Reader(ABC):
    """Column-wise access to an opened table."""

    format_name = "an array or an alignment"
    """The format, as a noun phrase for messages."""
    supported_options = frozenset({"na"})
    """The fields of `ReadOptions` that apply to the format. The others are refused."""
    native_suffix: str | None = None
    """The suffix of the output format that stores the result of `replace_cells` unchanged."""
    n_rows: int
    n_columns: int
    names: list[str] | None = None
    """Unique column names; None if the file has no header."""
    row_names: list[str] | None = None
    """Row identifiers that the format stores outside the columns, such as FASTA record names."""
    row_shape: tuple[int, ...] = ()
    """The shape of one row of an array before flattening."""

    @property
    def header(self) -> list[str] | None:
        """The column names as written in the file, which may be empty or repeated."""
        return self.names

    @property
    def dialect(self) -> Dialect:
        """The dialect in which to write results for this file."""
        return Dialect()

    @property
    def decimal(self) -> str | None:
        """The decimal separator; None if the format has none or it is undetermined."""
        return None

    @property
    def date_formats(self) -> list[str]:
        """The distinct date formats of the columns parsed so far."""
        return []

    @abstractmethod
    def get_column(self, index: int, column_type: ColumnType | None = None) -> Column:
        """Return column `index` as `column_type`, or as its inferred type if that is None."""

    def get_cells(self, index: int) -> Sequence[object]:
        """Return the cells of column `index` as the file stores them."""
        return self.get_column(index).to_list()

    def get_typed_cells(self, index: int, column_type: ColumnType | None) -> Sequence[object]:
        """Return the cells of column `index` as Python values, for output to a typed format."""
        return self.get_cells(index)

    def format_like_column(self, index: int, values: Sequence[object]) -> Sequence[object]:
        """Format `values` in the notation of the existing cells of column `index`."""
        return values

    def replace_cells(
        self, index: int, row_indices: np.ndarray, values: Sequence[object]
    ) -> Sequence[object]:
        """Return the stored cells of column `index`, with `values` at `row_indices`."""
        return replace_items(self.get_cells(index), row_indices, values)

    def describe_row(self, row_index: int) -> str:
        """Return the location of a row for messages, such as "line 9"."""
        return f"row {row_index}"

    def iter_batches(self) -> Iterator[Reader]:
        """Yield readers of consecutive rows, one per batch that is parsed in memory."""
        yield self

    def get_column_name(self, index: int) -> str:
        """Return the name of column `index`, or the index as a string if there is no header."""
        return self.names[index] if self.names else str(index)

    def get_columns(
        self, indices: Sequence[int | None], column_types: Sequence[ColumnType | None]
    ) -> RawRows:
        """Return the columns at `indices`. An index of None gives a column of missing values."""
        missing_column = Column.make_missing(self.n_rows)
        columns = (
            missing_column if index is None else self.get_column(index, column_type)
            for index, column_type in zip(indices, column_types, strict=True)
        )
        names = None
        if self.names:
            names = ["" if index is None else self.names[index] for index in indices]
        shape = (self.n_rows, len(indices))
        return ColumnTable.from_columns(columns, shape, names=names, origin="file")

    def _parse_source(
        self, index: int, source: SourceColumn, column_type: ColumnType | None
    ) -> Column:
        """Parse `source`, the cells of column `index`. Errors name the row and the column."""
        name = self.get_column_name(index)
        try:
            column, warning = parse_column(source, column_type)
        except CellError as error:
            row_location = self.describe_row(error.row_index)
            raise DataFormatError(f"{row_location}, column {name!r} {error}") from error
        if warning:
            warn_user(f"Column {name!r} {warning}.")
        return column


def replace_items(
    cells: Sequence[object], row_indices: np.ndarray, values: Sequence[object]
) -> list[object]:
    """Return a copy of `cells` with `values` at `row_indices`."""
    new_cells = list(cells)
    for row_index, value in zip(row_indices.tolist(), values, strict=True):
        new_cells[row_index] = value
    return new_cells
