"""File-backed matrices. Their rows are copied on access, to keep the resident set small."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from io import BufferedRandom, BufferedReader
from itertools import pairwise
from pathlib import Path

import numpy as np

from deepbelief.exceptions import DataFormatError
from deepbelief.utils.matrices import (
    LazyMatrix,
    Matrix,
    RowSelection,
    concat_rows_lazily,
    slice_to_indices,
)

_MAX_BUFFERED_BYTES = 1 << 26
_MAX_RESIDENT_BYTES = 1 << 25

type FileOpener = Callable[[], AbstractContextManager[BufferedReader | BufferedRandom]]


def _make_file_matrix(
    open_file: FileOpener, offset: int, shape: tuple[int, int], dtype: np.dtype
) -> LazyMatrix:
    """Return a lazy matrix over the row-major array at byte `offset` of the file."""
    n_rows, n_columns = shape
    bytes_per_row = n_columns * dtype.itemsize

    def read_rows(rows: RowSelection) -> np.ndarray:
        row_indices = slice_to_indices(rows, n_rows)
        result = np.empty((len(row_indices), n_columns), dtype)
        # Each run of consecutive indices takes one read. The sentinel -2 is adjacent to no index.
        run_boundaries = np.flatnonzero(np.diff(row_indices, prepend=-2, append=-2) != 1)
        with open_file() as file:
            for start, stop in pairwise(run_boundaries.tolist()):
                file.seek(offset + int(row_indices[start]) * bytes_per_row)
                n_bytes_read = file.readinto(result[start:stop].view(np.uint8))
                if n_bytes_read != (stop - start) * bytes_per_row:
                    raise DataFormatError(
                        f"The file {file.name} is truncated; expected an array of shape {shape}."
                    )
        return result.astype(dtype.newbyteorder("="), copy=False)

    return LazyMatrix(read_rows, n_rows, is_on_disk=True)


def open_row_major_file(
    path: Path, offset: int, shape: tuple[int, int], dtype: np.dtype
) -> LazyMatrix:
    """Return a lazy matrix over the row-major array at byte `offset` of the file `path`.

    No file descriptor stays open, since a data set can have thousands of shards. Reading rows
    raises `DataFormatError` if the file was replaced or modified.
    """
    absolute_path = path.absolute()
    initial_status = absolute_path.stat()

    @contextmanager
    def open_file() -> Iterator[BufferedReader]:
        with absolute_path.open("rb") as file:
            status = os.fstat(file.fileno())
            is_modified = status.st_mtime_ns != initial_status.st_mtime_ns
            if is_modified or not os.path.samestat(status, initial_status):
                raise DataFormatError(f"The file {path} changed while it was being read.")
            yield file

    return _make_file_matrix(open_file, offset, shape, dtype)


def open_memmap_file(array: np.ndarray) -> np.ndarray | LazyMatrix:
    """Return a lazy matrix for a numeric view of a memmap, or else `array`.

    The view can have any strides, and its axes after the first are flattened. Rows are copied from
    the mapping, because its path may since refer to another file.
    """
    base_array = array
    while isinstance(base_array.base, np.ndarray):
        base_array = base_array.base
    mapping = base_array.base
    # Releasing the pages of a copy-on-write mapping (mode "c") would discard its modifications.
    if not isinstance(base_array, np.memmap) or base_array.mode == "c":
        return array
    if not isinstance(mapping, mmap.mmap) or array.size == 0 or array.dtype.kind not in "biuf":
        return array
    min_file_size = base_array.offset + base_array.nbytes
    source = np.asarray(array[:, None] if array.ndim == 1 else array)

    def read_rows(rows: RowSelection) -> np.ndarray:
        if mapping.size() < min_file_size:  # Reading past the end of the file would raise SIGBUS.
            raise DataFormatError(
                f"The file {base_array.filename} is truncated; expected an array of shape "
                f"{base_array.shape}."
            )
        result = _copy_mapped_rows(source, slice_to_indices(rows, len(source)), mapping)
        return result.reshape(len(result), source.size // len(source))

    return LazyMatrix(read_rows, len(source), is_on_disk=True)


def _copy_mapped_rows(
    source: np.ndarray, row_indices: np.ndarray, mapping: mmap.mmap
) -> np.ndarray:
    """Return `source[row_indices]`, releasing the pages of `mapping` after each tile.

    A tile spans about `_MAX_RESIDENT_BYTES` of the file, in row-major or column-major order.
    """
    result = np.empty((len(row_indices), *source.shape[1:]), source.dtype.newbyteorder("="))
    order = np.argsort(row_indices, kind="stable")
    tile_indices = row_indices[order] * abs(source.strides[0]) // _MAX_RESIDENT_BYTES
    tile_width = max(_MAX_RESIDENT_BYTES // max(abs(source.strides[-1]), 1), 1)
    for output_indices in np.split(order, np.flatnonzero(np.diff(tile_indices)) + 1):
        for start in range(0, source.shape[-1], tile_width):
            columns = slice(start, start + tile_width)
            result[output_indices, ..., columns] = source[row_indices[output_indices], ..., columns]
            if hasattr(mmap, "MADV_DONTNEED"):  # Windows has no madvise.
                mapping.madvise(mmap.MADV_DONTNEED)
    return result


class RowSpool:
    """Buffers blocks of rows in memory, spilling to a temporary file at `_MAX_BUFFERED_BYTES`."""

    def __init__(self) -> None:
        self._blocks: list[Matrix] = []
        self._n_bytes = 0
        self._file_lock = threading.Lock()
        self._file: BufferedRandom | None = None

    def store_block(self, block: np.ndarray) -> np.ndarray | LazyMatrix:
        """Return `block`, or a file-backed copy if the total exceeds `_MAX_BUFFERED_BYTES`."""
        self._n_bytes += block.nbytes
        return block if self._n_bytes <= _MAX_BUFFERED_BYTES else self._write_block(block)

    def append(self, block: Matrix) -> None:
        """Append `block` to the accumulated rows."""
        self._blocks.append(self.store_block(block) if isinstance(block, np.ndarray) else block)

    def to_matrix(self) -> np.ndarray | LazyMatrix:
        """Remove the accumulated blocks, and return their concatenation."""
        matrix = concat_rows_lazily(self._blocks)
        self._blocks = []
        return matrix.materialize_if_small()

    @contextmanager
    def _lock_file(self) -> Iterator[BufferedRandom]:
        assert self._file is not None
        with self._file_lock:
            yield self._file

    def _write_block(self, block: np.ndarray) -> LazyMatrix:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(block).view(np.uint8))
        return _make_file_matrix(self._lock_file, offset, (len(block), block.shape[1]), block.dtype)
