"""Binary array files: NumPy's .npy and .npz, SciPy's sparse .npz, and IDX."""

import io
import math
import struct
import tokenize
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from deepbelief.data.column_table import Column, RawRows, select_columns
from deepbelief.data.column_type import ColumnType
from deepbelief.data.disk_storage import open_memmap_file, open_row_major_file
from deepbelief.exceptions import DataFormatError
from deepbelief.io.base_reader import Reader
from deepbelief.io.compression import ZIP_ERRORS
from deepbelief.io.file_access import translate_errors
from deepbelief.utils.matrices import LazyMatrix, Matrix, to_dense
from deepbelief.utils.resource_limits import check_available_memory, check_column_count

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_SPARSE_KEYS = {"format", "shape", "data"}
_MAX_EXACT_INTEGER = 2**53
_ZIP_END_SIGNATURE = b"PK\x05\x06"
_ZIP_END_RECORD = struct.Struct("<10xH10x")  # The only unpacked field is the member count.
_ZIP64_MEMBER_COUNT = 0xFFFF

# NumPy parses the header of a .npy file as a Python literal.
_NPY_ERRORS = (ValueError, EOFError, OverflowError, SyntaxError, TypeError, tokenize.TokenError)
_NPZ_ERRORS = (*_NPY_ERRORS, *ZIP_ERRORS)


class ArrayReader(Reader):
    """A reader of an array whose first axis indexes rows. The other axes are flattened."""

    def __init__(self, array: Matrix, row_names: list[str] | None = None) -> None:
        if array.ndim == 0 or 0 in array.shape:
            raise DataFormatError(f"the array has no rows or no columns; got shape {array.shape}")
        if array.dtype.kind not in "biufUS":
            raise DataFormatError(
                f"the array must contain real numbers or strings; got dtype {array.dtype}"
            )
        self.n_rows = array.shape[0]
        self.row_shape = tuple(array.shape[1:])
        self.n_columns = math.prod(self.row_shape)
        self.row_names = row_names
        check_column_count(self.n_columns)
        check_available_memory(8.0 * self.n_rows, f"an index of {self.n_rows:,} rows")

        if not isinstance(array, LazyMatrix) and array.ndim != 2:
            array = array.reshape(self.n_rows, -1)
        if not isinstance(array, np.ndarray | LazyMatrix):
            array = array.tocsr()
        self.array: Matrix = array

    def get_column(self, index: int, column_type: ColumnType | None = None) -> Column:
        cells = to_dense(self.array[:, [index]]).ravel()
        if cells.dtype.kind == "f":
            return Column("number", cells.astype(float))
        if cells.dtype.kind in "iu":
            is_exact = np.abs(cells, dtype=float).max() < _MAX_EXACT_INTEGER
            if not is_exact and (column_type is None or column_type.logical_type != "number"):
                return Column.from_values(cells.tolist(), is_categorical=True)
            return Column("integer", cells.astype(float))
        if cells.dtype.kind == "S":
            with translate_errors(f"column {index} contains non-ASCII bytes", UnicodeDecodeError):
                cells = cells.astype(str)
        return Column.from_values(cells.tolist())

    def get_columns(
        self, indices: Sequence[int | None], column_types: Sequence[ColumnType | None]
    ) -> RawRows:
        if list(indices) == list(range(self.n_columns)):
            return self.array
        # The model ignores a feature whose index is None, so any column can substitute for it.
        return select_columns(self.array, [0 if index is None else index for index in indices])


def open_npy_file(path: Path, is_shard: bool) -> ArrayReader:
    """Open an uncompressed .npy file.

    The rows remain on disk if `is_shard` is true or `materialize_if_small` does not load them.
    """
    with translate_errors("invalid .npy file", *_NPY_ERRORS):
        memory_map = np.load(path, mmap_mode="r")
    if memory_map.ndim == 0 or memory_map.size == 0 or memory_map.dtype.kind not in "biuf":
        return ArrayReader(memory_map)
    matrix: Matrix
    if memory_map.flags.c_contiguous:
        shape = (len(memory_map), math.prod(memory_map.shape[1:]))
        matrix = open_row_major_file(path, memory_map.offset, shape, memory_map.dtype)
    else:
        matrix = open_memmap_file(memory_map)
    if isinstance(matrix, LazyMatrix) and not is_shard:
        matrix = matrix.materialize_if_small()
    reader = ArrayReader(matrix)
    reader.row_shape = memory_map.shape[1:]
    return reader


def parse_npy(content: bytes) -> np.ndarray:
    with translate_errors("invalid .npy file", *_NPY_ERRORS):
        return np.load(io.BytesIO(content), allow_pickle=False)


def parse_npz(content: bytes, key: str | None, default_keys: Sequence[str]) -> Matrix:
    """Return the sparse matrix or the array `key` of a .npz archive.

    If `key` is None, the archive must have one array, or one whose name is in `default_keys`.
    """
    with translate_errors("invalid .npz file", *_NPZ_ERRORS):
        archive = np.load(io.BytesIO(content), allow_pickle=False)
    with archive:
        names = archive.files
        _check_member_count(content, len(names))
        if _SPARSE_KEYS.issubset(names):
            return _parse_sparse_npz(content)
        candidate_keys = [name for name in names if name.lower() in default_keys or len(names) == 1]
        if key is None and len(candidate_keys) == 1:
            key = candidate_keys[0]
        if key not in names:
            raise DataFormatError(
                f"the archive contains the arrays {names}. Select one with the path FILE.npz:NAME"
            )
        with translate_errors("invalid .npz file", *_NPZ_ERRORS):
            array = archive[key]
    if not isinstance(array, np.ndarray):
        raise DataFormatError(
            f"the zip archive member {key!r} is not a NumPy array. Extract the archive first"
        )
    return array


def _check_member_count(content: bytes, n_members: int) -> None:
    """Raise `DataFormatError` unless the zip archive `content` declares `n_members` members."""
    with translate_errors("invalid .npz file", struct.error):
        (n_declared,) = _ZIP_END_RECORD.unpack_from(content, content.rfind(_ZIP_END_SIGNATURE))
    if n_declared not in (n_members, _ZIP64_MEMBER_COUNT):
        raise DataFormatError(
            f"invalid .npz file (the zip directory lists {n_members} of {n_declared} members)"
        )


def _parse_sparse_npz(content: bytes) -> Matrix:
    with translate_errors("invalid sparse matrix", KeyError, *_NPZ_ERRORS):
        matrix = sparse.load_npz(io.BytesIO(content))
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format()  # SciPy's kernels do not check index bounds.
    return matrix


def parse_idx(content: bytes) -> np.ndarray:
    """Parse two zero bytes, a type code, the axis count, a big-endian size per axis, and data."""
    if len(content) < 4:
        raise DataFormatError(f"the IDX header has {len(content)} bytes; expected at least 4")
    type_code, n_axes = content[2:4]
    if type_code not in _IDX_DTYPES:
        valid_codes = ", ".join(f"0x{code:02X}" for code in _IDX_DTYPES)
        raise DataFormatError(
            f"the file starts with the IDX signature, but its type code is 0x{type_code:02X}; "
            f"expected one of {valid_codes}"
        )
    header_size = 4 + 4 * n_axes
    if len(content) < header_size:
        raise DataFormatError(
            f"the IDX header declares {n_axes} axes and so has {header_size} bytes, but the file "
            f"has {len(content)}"
        )
    dtype = np.dtype(_IDX_DTYPES[type_code])
    shape = np.frombuffer(content[4:header_size], ">u4").tolist()
    expected_size = math.prod(shape) * dtype.itemsize
    actual_size = len(content) - header_size
    if actual_size != expected_size:
        raise DataFormatError(
            f"the IDX header declares {expected_size} bytes of data, but {actual_size} follow"
        )
    with translate_errors(f"the IDX header declares the invalid shape {shape}", ValueError):
        array = np.frombuffer(content, dtype, offset=header_size).reshape(shape)
    return array.astype(dtype.newbyteorder("="), copy=False)
