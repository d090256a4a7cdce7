"""A table of numeric, boolean, date and text columns, stored as one floating-point matrix."""

from __future__ import annotations

import datetime as dt
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from types import EllipsisType
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from deepbelief.data.column_type import DATE_TYPES, ColumnType, Notation
from deepbelief.data.source_column import SourceColumn
from deepbelief.data.time_values import convert_to_time_of_day, load_time_zone
from deepbelief.utils.matrices import LazyMatrix, Matrix, RowSelection, concat_rows_lazily, to_dense

MILLISECONDS_PER_DAY = 86_400_000.0
_MISSING_MARKERS = ("", "?", "nan")
_FLOAT64_DIGITS = 15
_MAX_FIXED_WIDTH = 100


class Column(NamedTuple):
    logical_type: str
    """One of "number", "integer", "boolean", "date", "time", "time_of_day", "duration", "text"
    and "category"."""
    numbers: np.ndarray
    """Indices into `categories` if it is set; else values, with dates and times as days since
    the Unix epoch, and times of day and durations as seconds. Missing values are NaN."""
    categories: np.ndarray | None = None
    notation: Notation = Notation()
    source: SourceColumn | None = None
    """The cells that the column was parsed from."""

    @classmethod
    def make_missing(cls, n_rows: int) -> Column:
        return cls("number", np.full(n_rows, np.nan, np.float32))

    @classmethod
    def from_values(cls, values: list[Any], is_categorical: bool = False) -> Column:
        """Return a numeric column if all `values` are numbers, else text. Nothing is parsed."""
        cells = SourceColumn(values).encode_distinct()
        present_values = {
            index: value
            for index, value in enumerate(cells.values)
            if value is not None and value not in _MISSING_MARKERS
        }
        is_numeric = all(isinstance(value, Real | Decimal) for value in present_values.values())
        if is_numeric and not is_categorical:
            return cls("number", cells.expand_numbers(present_values))
        column = cls.from_categories(list(present_values.values()), allow_numbers=is_categorical)
        codes = dict(zip(present_values, column.numbers.tolist(), strict=True))
        return column._replace(numbers=cells.expand_numbers(codes))

    @classmethod
    def from_categories(cls, values: list[Any], *, allow_numbers: bool) -> Column:
        """Encode non-missing `values` as text, or as numbers if all are and `allow_numbers`."""
        if allow_numbers and all(isinstance(value, Real) for value in values):
            is_unsigned = all(isinstance(value, int) and value >= 0 for value in values)
            requires_uint64 = is_unsigned and 2**63 <= max(values, default=0) < 2**64
            numbers = np.array(values, np.uint64 if requires_uint64 else None)
            if numbers.dtype != object:
                categories, codes = np.unique(numbers, return_inverse=True)
                return cls("category", codes.astype(np.float64), categories)
        strings = list(map(format_value, values))
        labels = sorted(set(strings))
        codes = map_values(strings, labels, range(len(labels)))
        return cls("category" if allow_numbers else "text", codes, make_text_array(labels))

    @property
    def column_type(self) -> ColumnType:
        return ColumnType(self.logical_type, self.notation)

    def to_list(self) -> list[Any]:
        """Convert to Python values, with None for missing values."""
        is_present = ~np.isnan(self.numbers)
        values = self.numbers[is_present]
        if self.categories is not None:
            values = self.categories[values.astype(np.intp)]
        if self.logical_type in DATE_TYPES:
            values = self._convert_days(values)
        elif self.logical_type == "duration":
            values = np.rint(values.astype(np.float64) * 1e6).astype("timedelta64[us]")
        elif self.logical_type == "time_of_day":
            values = np.array(list(map(convert_to_time_of_day, values.tolist())), object)
        elif self.logical_type == "boolean":
            values = np.rint(values).astype(bool)
        elif self.logical_type == "integer" and values.dtype.kind == "f":
            # The largest 64-bit integers round up to a float that their dtype cannot hold.
            values = np.where(np.isin(values, [2.0**63, 2.0**64]), np.nextafter(values, 0), values)
            values = np.array(list(map(round, values.tolist())), object)
        elif values.dtype == np.float32:
            # The shortest decimal representation gives 0.1, whereas a cast gives 0.10000000149.
            values = values.astype(str).astype(np.float64)
        python_values = np.full(len(is_present), None, object)
        python_values[is_present] = values.astype(object)
        return python_values.tolist()

    def _convert_days(self, days: np.ndarray) -> np.ndarray:
        """Return `days` as dates or times, which are aware if `notation.time_zone` is set."""
        times = np.rint(days.astype(np.float64) * MILLISECONDS_PER_DAY).astype("datetime64[ms]")
        if self.logical_type == "date":
            return times.astype("datetime64[D]")
        if self.notation.time_zone is None:
            return times
        zone = load_time_zone(self.notation.time_zone)
        return np.array([time.replace(tzinfo=dt.UTC).astimezone(zone) for time in times.tolist()])

    def to_categorical(self) -> Column:
        """Represent the column as indices into its sorted distinct values."""
        if self.categories is not None:
            return self
        is_missing = np.isnan(self.numbers)
        categories = np.unique(self.numbers[~is_missing])
        codes = np.where(is_missing, np.nan, categories.searchsorted(self.numbers))
        return self._replace(numbers=codes, categories=categories)

    def format_categories(self) -> np.ndarray:
        """Return `categories`, which must be set, as an array of strings."""
        assert self.categories is not None
        if is_text_array(self.categories):
            return self.categories
        codes = np.arange(len(self.categories), dtype=np.float64)
        values = self._replace(numbers=codes).to_list()
        return make_text_array([format_value(value) for value in values])

    def map_codes(self, category_values: ArrayLike) -> np.ndarray:
        """Return `category_values[code]` for each row, and NaN for missing values."""
        codes = np.nan_to_num(self.numbers, nan=-1).astype(np.intp)
        return np.append(category_values, np.nan)[codes]


def format_value(value: object) -> str:
    return f"{value:.{_FLOAT64_DIGITS}g}" if isinstance(value, float) else str(value)


def make_text_array(strings: Sequence[str]) -> np.ndarray:
    """Return a fixed-width array, or `StringDType` if a length exceeds `_MAX_FIXED_WIDTH`."""
    is_short = max(map(len, strings), default=0) <= _MAX_FIXED_WIDTH
    return np.array(strings, str if is_short else np.dtypes.StringDType())


def is_text_array(array: np.ndarray) -> bool:
    return array.dtype.kind in "UT"


def normalize_category(category: str) -> str:
    """Return a key that ignores case, Unicode compatibility forms and trailing periods."""
    return unicodedata.normalize("NFKC", category).casefold().rstrip(".")


def map_values(
    items: Sequence[Hashable], keys: Iterable[Hashable], values: Iterable[float | None]
) -> np.ndarray:
    """Look up each item in the mapping from `keys` to `values`; an absent key gives NaN."""
    mapping = dict(zip(keys, values, strict=True))
    return np.array(list(map(mapping.get, items)), np.float64)


@dataclass(frozen=True)
class ColumnTable:
    cells: Matrix
    """A dense or lazy matrix of shape (n_rows, n_columns), encoded as `Column.numbers`."""
    logical_types: list[str]
    categories: list[np.ndarray | None]
    names: list[str] | None = None
    origin: str = "array"
    """The source of the rows: "array", "file", or the name of a data frame library."""
    notations: list[Notation] | None = None
    sources: list[SourceColumn | None] | None = field(default=None, repr=False)
    """The unparsed cells of each column, so that a fitted model can parse them by its own types."""

    @classmethod
    def from_columns(
        cls,
        columns: Iterable[Column],
        shape: tuple[int, int],
        *,
        names: list[str] | None = None,
        origin: str = "array",
    ) -> ColumnTable:
        """Build a table, consuming `columns` one at a time to limit peak memory."""
        cells: np.ndarray = np.empty(shape)
        logical_types = []
        categories = []
        notations = []
        sources = []
        fits_float32 = True
        for index, column in enumerate(columns):
            cells[:, index] = column.numbers
            logical_types.append(column.logical_type)
            categories.append(column.categories)
            notations.append(column.notation)
            sources.append(column.source)
            if column.categories is None and not np.can_cast(column.numbers.dtype, np.float32):
                fits_float32 = False
        if fits_float32:
            cells = cells.astype(np.float32)
        return cls(cells, logical_types, categories, names, origin, notations, sources)

    @classmethod
    def from_array(cls, matrix: RawRows) -> ColumnTable:
        """Convert a matrix of numbers, strings or objects. A `ColumnTable` is returned as is."""
        if isinstance(matrix, ColumnTable):
            return matrix
        n_rows, n_columns = matrix.shape
        if isinstance(matrix, np.ndarray) and matrix.dtype.kind in "OUST":
            values = matrix.astype(str) if matrix.dtype.kind == "S" else matrix
            columns = (Column.from_values(column.tolist()) for column in values.T)
            return cls.from_columns(columns, (n_rows, n_columns))
        dtype = np.result_type(matrix.dtype, np.float32)
        cells: np.ndarray | LazyMatrix
        if isinstance(matrix, LazyMatrix):
            cells = LazyMatrix.from_source(
                matrix, lambda rows: matrix[rows].astype(dtype, copy=False)
            )
        else:
            cells = to_dense(matrix).astype(dtype, copy=False)
        return cls(cells, ["number"] * n_columns, [None] * n_columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[0], self.cells.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.cells.dtype

    @property
    def column_types(self) -> list[ColumnType]:
        return [
            ColumnType(logical_type, self._get_notation(index))
            for index, logical_type in enumerate(self.logical_types)
        ]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: ArrayLike | slice | tuple[ArrayLike, EllipsisType]) -> ColumnTable:
        """Select rows by a slice, indices or a mask, as scikit-learn's splitters do."""
        if isinstance(key, tuple):
            if key[1:] not in ((...,), (slice(None),)):
                raise IndexError(f"A table supports only row selection; got the index {key!r}.")
            key = key[0]
        if isinstance(key, slice):
            return self.select_rows(key)
        return self.select_rows(np.atleast_1d(np.arange(len(self))[np.asarray(key)]))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.to_array(), dtype, copy=copy)

    def get_column(self, index: int) -> Column:
        return Column(
            self.logical_types[index],
            self.cells[:, index],
            self.categories[index],
            self._get_notation(index),
            self.sources[index] if self.sources else None,
        )

    def _get_notation(self, index: int) -> Notation:
        return self.notations[index] if self.notations else Notation()

    def select_rows(self, rows: RowSelection) -> ColumnTable:
        sources = None
        if self.sources:
            sources = [None if cells is None else cells.select_rows(rows) for cells in self.sources]
        return replace(self, cells=select_rows(self.cells, rows), sources=sources)

    def select_by_name(self, names: Sequence[str | None]) -> ColumnTable:
        """Select columns by name. A None entry in `names` selects an arbitrary column."""
        n_columns = self.shape[1]
        index_by_name = {name: index for index, name in enumerate(self.names or ())}
        indices = [
            output_index if name is None else index_by_name[name]
            for output_index, name in enumerate(names)
        ]
        if indices == list(range(n_columns)):
            return self
        indices = [min(index, n_columns - 1) for index in indices]
        return ColumnTable(
            select_columns(self.cells, indices),
            [self.logical_types[index] for index in indices],
            [self.categories[index] for index in indices],
            origin=self.origin,
            notations=[self._get_notation(index) for index in indices],
            sources=[self.sources[index] for index in indices] if self.sources else None,
        )

    def concat_rows(self, other: ColumnTable) -> ColumnTable:
        """Append the rows of `other`. A column that is text in either table becomes text."""
        has_same_categories = all(map(_are_categories_equal, self.categories, other.categories))
        if isinstance(self.cells, LazyMatrix) and has_same_categories:
            return replace(self, cells=concat_rows_lazily([self.cells, other.cells]), sources=None)
        n_rows, n_columns = self.shape
        columns = (
            _concat_columns(self.get_column(index), other.get_column(index))
            for index in range(n_columns)
        )
        shape = (n_rows + other.shape[0], n_columns)
        return ColumnTable.from_columns(columns, shape, names=self.names, origin=self.origin)

    def to_array(self) -> np.ndarray:
        """Return a numeric or string array if the values are homogeneous, else an object array."""
        has_categories = any(categories is not None for categories in self.categories)
        if set(self.logical_types) == {"number"} and not has_categories:
            return to_dense(self.cells)
        columns = [self.get_column(index).to_list() for index in range(self.shape[1])]
        value_types = {type(value) for column in columns for value in column}
        has_long_text = any(
            categories is not None and categories.dtype.kind == "T"
            for categories in self.categories
        )
        # A fixed-width array would pad long text, and a float array would round large integers.
        has_large_integers = any(
            categories is not None and categories.dtype.kind in "iu" and categories.max() > 2**53
            for categories in self.categories
        )
        is_homogeneous = value_types == {str} or value_types <= {int, float}
        if has_long_text or has_large_integers:
            is_homogeneous = False
        return np.array(columns, None if is_homogeneous else object).T


type RawRows = Matrix | ColumnTable
"""The input rows, before encoding."""


def _are_categories_equal(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second)


def _concat_columns(first: Column, second: Column) -> Column:
    if first.categories is None and second.categories is None:
        logical_type = first.logical_type
        if logical_type in ("integer", "boolean") and second.logical_type != logical_type:
            logical_type = "number"
        elif logical_type == "date" and second.logical_type == "time":
            logical_type = "time"
        numbers = np.append(first.numbers, second.numbers)
        return Column(logical_type, numbers, notation=first.notation)
    is_categorical = first.categories is not None and first.logical_type != "text"
    column = Column.from_values(first.to_list() + second.to_list(), is_categorical)
    return column._replace(notation=first.notation)


@overload
def select_rows(data: ColumnTable, rows: RowSelection) -> ColumnTable: ...
@overload
def select_rows(data: Matrix, rows: RowSelection) -> Matrix: ...
def select_rows(data: RawRows, rows: RowSelection) -> RawRows:
    """Return `data[rows]`, lazily if `data` is lazy and `rows` is a non-empty index array."""
    if isinstance(data, ColumnTable):
        return data.select_rows(rows)
    if isinstance(data, LazyMatrix) and not isinstance(rows, slice) and len(rows) > 0:
        return LazyMatrix.from_source(data, lambda row_slice: data[rows[row_slice]], len(rows))
    return data[rows]


def select_columns(matrix: Matrix, indices: Sequence[int]) -> Matrix:
    if isinstance(matrix, LazyMatrix):
        return LazyMatrix.from_source(matrix, lambda rows: matrix[rows].take(indices, axis=1))
    return matrix[:, indices]


def concat_raw_rows(first: RawRows, second: RawRows) -> RawRows:
    if isinstance(first, ColumnTable) or isinstance(second, ColumnTable):
        return ColumnTable.from_array(first).concat_rows(ColumnTable.from_array(second))
    matrices = [first, second]
    if any(isinstance(matrix, LazyMatrix) for matrix in matrices):
        return concat_rows_lazily(
            [to_dense(matrix) if sparse.issparse(matrix) else matrix for matrix in matrices]
        )
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], "csr")
    return np.concatenate(matrices)
