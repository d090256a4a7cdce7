"""The map between input columns and units: one-hot categories, ignored and transformed columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from deepbelief.data.category_matching import CategoryMatcher
from deepbelief.data.column_table import Column, ColumnTable, RawRows, format_value, is_text_array
from deepbelief.data.column_type import CATEGORY_TYPES, DATE_TYPES, DURATION_TYPES, ColumnType
from deepbelief.data.number_parsing import parse_number
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.asinh_transform import AsinhTransform
from deepbelief.utils.chunking import collect_blocks
from deepbelief.utils.matrices import LazyMatrix, Matrix, RowSelection, fits_in_memory, to_dense

_UNKNOWN_CATEGORY = -1

type ColumnNames = Sequence[Hashable]
"""The name of each column, or its index if the input has no names."""


class OutputFormat(NamedTuple):
    """The container, types, precision and range of the training table, for generated values."""

    origin: str
    logical_types: list[str]
    inverse_resolution: np.ndarray
    """The reciprocal of each column's resolution, such as 100 for 0.01; 0 disables rounding."""
    low: np.ndarray
    high: np.ndarray

    def round_and_clip(self, cells: np.ndarray) -> np.ndarray:
        rounded = np.rint(cells * self.inverse_resolution) / np.maximum(self.inverse_resolution, 1)
        rounded = np.where(self.inverse_resolution > 0, rounded, cells)
        return np.clip(rounded, self.low, self.high) + 0.0  # Adding zero converts -0.0 to 0.0.


@dataclass(frozen=True)
class ColumnSchema:
    """Converts between the columns of a table and the visible units of a model."""

    categories: list[np.ndarray | None]
    """The categories of each column, or None for a numeric column."""
    unknown_category_penalty: float | None = None
    """The free energy, in nats, of each category not seen in training; None rejects them."""
    ignored_columns: dict[int, str] = field(default_factory=dict)
    """Maps the index of each column that has no unit to the reason."""
    asinh_transform: AsinhTransform | None = None
    output_format: OutputFormat | None = None
    column_types: list[ColumnType] | None = None
    """The types that were inferred at fit; None if the training data was a numeric matrix."""

    @classmethod
    def from_specification(cls, categories: Sequence[ArrayLike | None]) -> ColumnSchema:
        """Create a schema that keeps the order of `categories`, and rejects unknown categories."""
        # The round trip through a list gives object arrays a string or numeric dtype.
        arrays = [
            None if values is None else np.array(np.asarray(values).tolist())
            for values in categories
        ]
        return cls(arrays)

    def with_column_types(self, column_types: Sequence[ColumnType]) -> ColumnSchema:
        """Return a copy that stores `column_types`, without the notation of ignored columns."""
        stored_types = [
            ColumnType("number") if index in self.ignored_columns else column_type
            for index, column_type in enumerate(column_types)
        ]
        return replace(self, column_types=stored_types)

    @cached_property
    def column_types_for_parsing(self) -> list[ColumnType | None]:
        """The type by which to parse each column of later input; None for an ignored column."""
        return [self._get_type_for_parsing(index) for index in range(len(self.categories))]

    def _get_type_for_parsing(self, index: int) -> ColumnType | None:
        if index in self.ignored_columns:
            return None
        column_type = self.column_types[index] if self.column_types else ColumnType("number")
        categories = self.categories[index]
        if column_type.logical_type in (*DATE_TYPES, *DURATION_TYPES):
            return column_type
        if categories is not None:
            logical_type = "text" if is_text_array(categories) else "category"
            return ColumnType(logical_type, column_type.notation, categories)
        if column_type.logical_type in CATEGORY_TYPES:  # `visible` declared the column numeric.
            return column_type._replace(logical_type="number")
        return column_type

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of units of each column."""
        sizes = np.array([1 if values is None else len(values) for values in self.categories])
        sizes[list(self.ignored_columns)] = 0
        return sizes

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of the first unit of each column."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def is_categorical(self) -> np.ndarray:
        return np.array([values is not None for values in self.categories])

    @cached_property
    def variable_indices(self) -> np.ndarray:
        """The column index of each unit."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def n_units(self) -> int:
        return len(self.variable_indices)

    @cached_property
    def has_one_unit_per_column(self) -> bool:
        """Whether every column is numeric and maps to exactly one unit."""
        return not (self.ignored_columns or self.is_categorical.any())

    def get_column_name_per_unit(self, names: ColumnNames) -> ColumnNames:
        return (
            names
            if self.has_one_unit_per_column
            else [names[index] for index in self.variable_indices]
        )

    def get_unit_labels(self, names: ColumnNames) -> list[str]:
        """Return "column" for each numeric unit, and "column=category" for each one-hot unit."""
        return [
            str(name) if categories is None else f"{name}={format_value(categories[index])}"
            for name, categories, size in zip(names, self.categories, self.sizes, strict=True)
            for index in range(size)
        ]

    def align_categories(self, data: RawRows, names: ColumnNames) -> Matrix:
        """Replace each category by its index in `self.categories`, or by -1 if it is unknown."""
        if self.has_one_unit_per_column and not isinstance(data, ColumnTable):
            return data
        table = ColumnTable.from_array(data)
        source = table.cells
        if isinstance(source, LazyMatrix):
            return LazyMatrix.from_source(
                source, lambda rows: self._align_cells(table, source[rows], names)
            )
        return self._align_cells(table, source, names)

    def _align_cells(self, table: ColumnTable, cells: np.ndarray, names: ColumnNames) -> np.ndarray:
        """Align `cells`, which are rows of `table`, copying them only if a column changes."""
        aligned = cells
        for index, known_categories in enumerate(self.categories):
            input_categories = table.categories[index]
            is_numeric = known_categories is None and input_categories is None
            if is_numeric or index in self.ignored_columns:
                continue
            column = Column(table.logical_types[index], cells[:, index], input_categories)
            column = column.to_categorical()
            if known_categories is None:
                values = _parse_numeric_categories(column, names[index])
            else:
                values = self._match_categories(column, known_categories, names[index])
            if input_categories is not None and np.array_equal(values, range(len(values))):
                continue
            if aligned is cells:
                aligned = cells.copy()
            aligned[:, index] = column.map_codes(values)
        return aligned

    def _match_categories(
        self, column: Column, known_categories: np.ndarray, name: Hashable
    ) -> np.ndarray:
        """Return the index in `known_categories` of each category of `column`, as floats."""
        assert column.categories is not None
        if column.categories.dtype.kind == "f" and np.isinf(column.categories).any():
            raise InputError(f"Column {name!r} of the data contains infinity.")
        queries = column.categories.tolist()
        if is_text_array(known_categories):  # Compare booleans and dates by value, not by number.
            queries = column._replace(numbers=np.arange(len(queries), dtype=float)).to_list()
        matches = map(CategoryMatcher(known_categories).find_index, queries)
        indices = np.array(
            [_UNKNOWN_CATEGORY if index is None else index for index in matches], float
        )
        if self.unknown_category_penalty is None and _UNKNOWN_CATEGORY in indices:
            raise InputError(
                f"Column {name!r} contains the unknown category {queries[indices.argmin()]}; "
                f"its categories are {known_categories.tolist()}."
            )
        return indices

    def expand_to_units(self, cells: Matrix) -> Matrix:
        """Apply the asinh transform and one-hot encoding to aligned `cells`.

        All the units of a missing or unknown category are NaN.
        """
        if self.has_one_unit_per_column and self.asinh_transform is None:
            return cells
        if self.asinh_transform is not None and sparse.issparse(cells):
            return self.asinh_transform.transform_rows(cells)
        dtype: np.dtype = np.dtype(np.float64)
        if self.is_categorical.all():
            is_complete = isinstance(cells, np.ndarray) and cells.min() >= 0
            dtype = np.dtype(np.uint8 if is_complete else np.float32)

        def expand_rows(rows: RowSelection) -> np.ndarray:
            return self._expand_block(cells[rows], dtype)

        # The factor 2 accounts for `cells`, which also remains in memory.
        if fits_in_memory(2 * len(cells), self.n_units, dtype.itemsize):
            return collect_blocks(expand_rows, len(cells), self.n_units)
        return LazyMatrix.from_source(cells, expand_rows)

    def _expand_block(self, cells: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if self.asinh_transform is not None:
            cells = self.asinh_transform.transform_rows(cells)
        if self.has_one_unit_per_column:
            return cells
        units = np.zeros((len(cells), self.n_units), dtype)
        is_numeric = (self.sizes > 0) & ~self.is_categorical
        units[:, self.starts[is_numeric]] = cells[:, is_numeric]
        codes = cells[:, self.is_categorical]
        active_units = self.starts[self.is_categorical] + np.fmax(codes, 0).astype(np.intp)
        np.put_along_axis(units, active_units, 1, axis=1)
        # The comparison is false for NaN as well as for unknown categories.
        if not codes.min(initial=0) >= 0:
            is_missing = ~(cells >= 0) & self.is_categorical
            units[is_missing[:, self.variable_indices]] = np.nan
        return units

    def count_unknown_categories(self, cells: Matrix) -> np.ndarray | int:
        """Count, for each aligned row, the categories that were not seen in training."""
        if not self.is_categorical.any():
            return 0

        def count_unknown_in_block(rows: slice) -> np.ndarray:
            return np.sum(cells[rows][:, self.is_categorical] == _UNKNOWN_CATEGORY, axis=1)

        return collect_blocks(count_unknown_in_block, *cells.shape)

    def compute_energy_corrections(self, cells: Matrix) -> np.ndarray | float:
        """Return each aligned row's unknown-category penalty minus its asinh log Jacobian."""
        penalties = (self.unknown_category_penalty or 0.0) * self.count_unknown_categories(cells)
        transform = self.asinh_transform
        if transform is None:
            return penalties
        log_jacobians = collect_blocks(
            lambda rows: transform.compute_log_jacobian(to_dense(cells[rows])), *cells.shape
        )
        return penalties - log_jacobians

    def collapse_units(self, units: np.ndarray, match_format: bool = False) -> ColumnTable:
        """Invert `expand_to_units` by the argmax of each one-hot group. Ignored columns are NaN.

        With `match_format`, apply `output_format` unless it is None.
        """
        cells = units
        if not self.has_one_unit_per_column:
            cells = np.full((len(units), len(self.sizes)), np.nan, units.dtype)
            for index in np.flatnonzero(self.sizes):
                start = self.starts[index]
                if self.is_categorical[index]:
                    cells[:, index] = units[:, start : start + self.sizes[index]].argmax(axis=1)
                else:
                    cells[:, index] = units[:, start]
        if self.asinh_transform is not None:
            cells = self.asinh_transform.inverse_transform_rows(cells)
        if match_format and self.output_format is not None:
            cells = self.output_format.round_and_clip(cells)
            logical_types = self.output_format.logical_types
            notations = [column_type.notation for column_type in self.column_types or ()]
            return ColumnTable(cells, logical_types, self.categories, notations=notations or None)
        return ColumnTable(cells, ["number"] * len(self.categories), self.categories)


def _parse_numeric_categories(column: Column, name: Hashable) -> np.ndarray:
    """Convert to floats the categories of an input column that the schema declares numeric."""
    assert column.categories is not None
    try:
        return column.categories.astype(np.float64)
    except ValueError:
        text = next(
            category
            for category in column.categories.tolist()
            if parse_number(category, ".") is None
        )
        raise InputError(f"Column {name!r} contains the text {text!r}; expected numbers.") from None
