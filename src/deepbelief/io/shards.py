"""Concatenating the files of a directory, or the batches of a large file, into one table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from natsort import natsorted
from scipy import sparse

from deepbelief.data.column_table import Column, ColumnTable, RawRows, make_text_array
from deepbelief.data.disk_storage import RowSpool
from deepbelief.exceptions import DataFormatError
from deepbelief.io.file_access import STANDARD_INPUT

_MAX_CATEGORIES = 100_000  # Bounds the memory that an identifier column can use.


def list_shards(location: str) -> list[str]:
    """Return the data files in the directory `location`, in natural order, or else `[location]`.

    In natural order, "part-2" precedes "part-10". Hidden files, markers such as _SUCCESS and the
    lock files of Excel are excluded.
    """
    directory = Path(location)
    if location == STANDARD_INPUT or not directory.is_dir():
        return [location]
    paths = sorted(
        path
        for path in directory.iterdir()
        if not path.name.startswith((".", "_", "~$")) and path.is_file()
    )
    if not paths:
        raise DataFormatError(f"Cannot read {location}: the directory contains no data files.")
    suffixes = sorted({Path(path.name.removesuffix(".gz")).suffix for path in paths})
    if len(suffixes) > 1:
        raise DataFormatError(
            f"Cannot read {location}: shards must be files with the same suffix; got {suffixes}."
        )
    return natsorted(map(str, paths))


class _ColumnMerger:
    """Unifies the logical type and the category codes of one column across batches."""

    def __init__(self, name: str | int) -> None:
        self._name = name
        self._logical_type: str | None = None  # None until a batch has a non-missing value.
        self._code_by_category: dict[object, int] = {}

    @property
    def logical_type(self) -> str:
        return self._logical_type or "number"

    @property
    def categories(self) -> np.ndarray | None:
        categories = list(self._code_by_category)
        if not categories:
            return None
        if isinstance(categories[0], str):
            return make_text_array(list(map(str, categories)))
        return np.array(categories)

    def is_unchanged_by(self, logical_type: str, categories: np.ndarray | None) -> bool:
        """Return whether `merge_column` is a no-op for `logical_type` and `categories`."""
        return categories is None and logical_type == self._logical_type

    def merge_column(self, column: Column) -> np.ndarray:
        """Register the type and categories of `column`; return its values with unified codes."""
        if self._logical_type != column.logical_type and not np.isnan(column.numbers).all():
            self._logical_type = self._promote_type(column)
        if column.categories is None:
            return column.numbers
        code_by_category = self._code_by_category
        categories = column.categories.tolist()
        remaining_capacity = max(_MAX_CATEGORIES - len(code_by_category), 0)
        for category in categories[:remaining_capacity]:
            code_by_category.setdefault(category, len(code_by_category))
        return column.map_codes([code_by_category.get(category, np.nan) for category in categories])

    def _promote_type(self, column: Column) -> str:
        if self._logical_type is None:
            return column.logical_type
        if bool(self._code_by_category) != (column.categories is not None):
            raise DataFormatError(
                f"Column {self._name!r} contains text in some shards and numbers in others."
            )
        if {self._logical_type, column.logical_type} == {"date", "time"}:
            return "time"
        return "number"


def concat_named_columns(batches: Sequence[Mapping[str, Column]]) -> dict[str, Column]:
    """Concatenate the columns of `batches` by position, under the names of the first batch."""
    column_counts = sorted({len(batch) for batch in batches})
    if len(column_counts) > 1:
        raise DataFormatError(
            f"Every shard must have the same number of target columns; got {column_counts}."
        )
    column_groups = zip(batches[0], *(batch.values() for batch in batches), strict=True)
    return {name: _concat_columns(name, columns) for name, *columns in column_groups}


def _concat_columns(name: str, columns: Sequence[Column]) -> Column:
    merger = _ColumnMerger(name)
    numbers = np.concatenate([merger.merge_column(column) for column in columns])
    return Column(merger.logical_type, numbers, merger.categories, columns[0].notation)


def concat_values(first_batch: RawRows, remaining_batches: Iterator[RawRows]) -> RawRows:
    """Concatenate batches of features. Dense rows are accumulated in a `RowSpool`."""
    if sparse.issparse(first_batch):
        return sparse.vstack([first_batch, *remaining_batches], "csr")
    batches = chain([first_batch], remaining_batches)
    if isinstance(first_batch, ColumnTable):
        table = _concat_column_tables(
            batches, first_batch.shape[1], first_batch.names, first_batch.origin
        )
        return replace(table, notations=first_batch.notations)
    if first_batch.dtype.kind in "US":
        return _concat_column_tables(batches, first_batch.shape[1], None, "array")
    spool = RowSpool()
    for batch in batches:
        spool.append(batch)
    return spool.to_matrix()


def _concat_column_tables(
    batches: Iterator[RawRows], n_columns: int, names: list[str] | None, origin: str
) -> ColumnTable:
    mergers = [_ColumnMerger(names[index] if names else index) for index in range(n_columns)]
    spool = RowSpool()
    for batch in batches:
        table = ColumnTable.from_array(batch)
        for index, merger in enumerate(mergers):
            if not merger.is_unchanged_by(table.logical_types[index], table.categories[index]):
                assert isinstance(table.cells, np.ndarray)
                table.cells[:, index] = merger.merge_column(table.get_column(index))
        spool.append(table.cells)
    logical_types = [merger.logical_type for merger in mergers]
    categories = [merger.categories for merger in mergers]
    return ColumnTable(spool.to_matrix(), logical_types, categories, names, origin)
