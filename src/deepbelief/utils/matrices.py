"""Dense, sparse and lazily computed matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from deepbelief.utils.chunking import RowFunction, collect_blocks

if TYPE_CHECKING:
    from numpy.typing import DTypeLike
    from scipy import sparse


_MAX_STORED_BYTES = 1 << 29

type Matrix = np.ndarray | sparse.csr_array | LazyMatrix
"""A two-dimensional matrix on the host."""

type RowSelection = np.ndarray | slice
"""An array of row indices, or a slice of rows."""

type ColumnSelection = np.ndarray | slice | Sequence[int] | int


class LazyMatrix:
    """A matrix whose rows are computed by `compute_rows` on each access instead of being stored.

    If `is_on_disk` is true, sequential access is much faster than random access.
    """

    ndim = 2

    def __init__(self, compute_rows: RowFunction, n_rows: int, is_on_disk: bool = False) -> None:
        first_row = compute_rows(slice(0, 1))
        self._compute_rows = compute_rows
        self.shape: tuple[int, int] = (n_rows, first_row.shape[1])
        self.dtype: np.dtype = first_row.dtype
        self.is_on_disk = is_on_disk

    @classmethod
    def from_source(
        cls, source: Matrix, compute_rows: RowFunction, n_rows: int | None = None
    ) -> LazyMatrix:
        """Create a matrix that reads from `source`, by default with the same number of rows."""
        return cls(compute_rows, n_rows or source.shape[0], is_on_disk(source))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: RowSelection | tuple[slice, ColumnSelection]) -> np.ndarray:
        """Compute `matrix[rows]` or `matrix[:, columns]`."""
        if isinstance(key, tuple):
            columns = key[1]
            return collect_blocks(lambda rows: self._compute_rows(rows)[:, columns], *self.shape)
        return self._compute_rows(key)

    def toarray(self) -> np.ndarray:
        return self[:, :]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.toarray(), dtype)

    def materialize_if_small(self) -> np.ndarray | LazyMatrix:
        return self.toarray() if fits_in_memory(*self.shape, self.dtype.itemsize) else self


def is_on_disk(matrix: Matrix) -> bool:
    return isinstance(matrix, LazyMatrix) and matrix.is_on_disk


def to_dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def fits_in_memory(n_rows: int, n_columns: int, itemsize: int) -> bool:
    return n_rows * n_columns * itemsize <= _MAX_STORED_BYTES


def slice_to_indices(rows: RowSelection, n_rows: int) -> np.ndarray:
    return np.arange(*rows.indices(n_rows)) if isinstance(rows, slice) else rows


def concat_rows_lazily(parts: Sequence[Matrix]) -> LazyMatrix:
    """Concatenate the rows of dense or lazy matrices without copying them."""
    if len(parts) == 1 and isinstance(parts[0], LazyMatrix):
        return parts[0]
    part_offsets = np.cumsum([0, *map(len, parts)])
    n_rows = int(part_offsets[-1])
    dtype = np.result_type(*{part.dtype for part in parts})

    def gather_rows(rows: RowSelection) -> np.ndarray:
        row_indices = slice_to_indices(rows, n_rows)
        gathered_rows = np.empty((len(row_indices), parts[0].shape[1]), dtype)
        if len(row_indices) == 0:
            return gathered_rows
        # Group the requested rows by part, so that each part is read once.
        part_indices = part_offsets.searchsorted(row_indices, "right") - 1
        order = np.argsort(part_indices, kind="stable")
        group_starts = np.flatnonzero(np.diff(part_indices[order])) + 1
        for output_indices in np.split(order, group_starts):
            part_index = part_indices[output_indices[0]]
            gathered_rows[output_indices] = parts[part_index][
                row_indices[output_indices] - part_offsets[part_index]
            ]
        return gathered_rows

    return LazyMatrix(gather_rows, n_rows, any(map(is_on_disk, parts)))
