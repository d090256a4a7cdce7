"""The cells of one column as the user provided them, before parsing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from deepbelief.exceptions import DataFormatError
from deepbelief.utils.matrices import RowSelection

if TYPE_CHECKING:
    import pyarrow as pa


class CellError(DataFormatError):
    """One cell is invalid or ambiguous. The caller prefixes the message with its location."""

    def __init__(self, row_index: int, problem: str, suggested_fix: str) -> None:
        super().__init__(f"{problem}. {suggested_fix}")
        self.row_index = row_index
        self.problem = problem


class TextOptions(NamedTuple):
    """The options of the file that a column was read from."""

    decimal: str | None = None
    """The decimal separator that the user specified."""
    default_decimal: str | None = None
    """The decimal separator of the file's other columns."""
    ambiguous_separators: str = ","
    """The separators that make a cell such as "1,234" an error if `decimal` is undetermined."""
    missing_markers: tuple[str, ...] = ()
    """The user's markers. In a text column they replace the default markers."""
    date_format: str | None = None


class DistinctCells(NamedTuple):
    """A dictionary encoding of a column, so that each distinct cell is parsed once."""

    values: list[Any]
    """The distinct cells, with None for a missing value."""
    codes: np.ndarray
    """The index into `values` of each row."""

    def count_rows(self, indices: Sequence[int]) -> int:
        """Return the number of rows whose code is in `indices`."""
        return int(np.bincount(self.codes, minlength=len(self.values))[list(indices)].sum())

    def make_error(self, index: int, description: str, suggested_fix: str) -> CellError:
        """Return the error for the first row that contains `values[index]`."""
        problem = f"contains {str(self.values[index])!r}{description}"
        return CellError(int(np.argmax(self.codes == index)), problem, suggested_fix)

    def expand_numbers(self, number_by_index: dict[int, float]) -> np.ndarray:
        """Return the number of each row, or NaN if its code is not in `number_by_index`."""
        numbers = np.full(len(self.values), np.nan)
        numbers[list(number_by_index)] = list(number_by_index.values())
        return numbers[self.codes]


@dataclass(frozen=True, eq=False)
class SourceColumn:
    cells: pa.Array | pa.ChunkedArray | np.ndarray | list[Any]
    options: TextOptions = field(default_factory=TextOptions)
    is_typed: bool = False
    """Whether the source declares the column's type, so that strings are inferred to be text."""
    is_categorical: bool = False
    """Whether the source declares the column categorical, as an Arrow dictionary also does."""

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def is_arrow(self) -> bool:
        return not isinstance(self.cells, np.ndarray | list)

    def select_rows(self, rows: RowSelection) -> SourceColumn:
        cells = self.cells
        if isinstance(rows, slice) or isinstance(cells, np.ndarray):
            return replace(self, cells=cells[rows])
        indices = np.arange(len(cells))[rows]
        if isinstance(cells, list):
            return replace(self, cells=[cells[index] for index in indices.tolist()])
        return replace(self, cells=cells.take(indices))

    def encode_distinct(self) -> DistinctCells:
        """Return the dictionary encoding of `cells`. Raise `TypeError` if one is unhashable."""
        cells = self.cells
        if isinstance(cells, np.ndarray):
            cells = (cells.astype(str) if cells.dtype.kind == "S" else cells).tolist()
        if not isinstance(cells, list):
            import pyarrow.compute as pc

            distinct_cells = pc.unique(cells)
            codes = pc.index_in(cells, distinct_cells, skip_nulls=False)
            return DistinctCells(distinct_cells.to_pylist(), np.asarray(codes))
        try:
            index_by_cell = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        except TypeError as error:
            # scikit-learn's estimator checks require this exception type and wording.
            message = f"Each value of the argument must be a string or a number: {error}"
            raise TypeError(message) from error
        codes = np.fromiter(map(index_by_cell.__getitem__, cells), np.intp, len(cells))
        return DistinctCells(list(map(_convert_scalar, index_by_cell)), codes)


def _convert_scalar(value: object) -> object:
    """Return `value` as a Python scalar, or None if it is NaN, NaT or `pandas.NA`."""
    # `value == value` is False for NaN and NaT, and pandas.NA for pandas.NA.
    self_comparison: object = value == value
    if self_comparison is not True and self_comparison is not np.True_:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value.item() if isinstance(value, np.generic) else value
