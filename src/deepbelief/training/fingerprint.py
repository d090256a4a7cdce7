"""Checksums that identify a training job, for checkpoints and for worker processes."""

import zlib
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import LazyMatrix, Matrix

ABSENT = "absent"

_N_SAMPLED_ROWS = 2_000


def compute_checksum(*arrays: ArrayLike) -> str:
    checksum = 0
    for array in map(np.asarray, arrays):
        if array.dtype == object:
            array = array.astype(str)
        for block in iter_blocks(len(array), array[:1].size):
            checksum = zlib.crc32(array[block].tobytes(), checksum)
    return f"{checksum:08x}"


def compute_matrix_checksum(matrix: Matrix) -> str:
    """Return the checksum of `matrix`, or of evenly spaced rows if it is a `LazyMatrix`."""
    if isinstance(matrix, LazyMatrix):
        stride = -(-len(matrix) // _N_SAMPLED_ROWS)
        return compute_checksum(matrix[np.arange(0, len(matrix), stride)])
    if isinstance(matrix, np.ndarray):
        return compute_checksum(matrix)
    return compute_checksum(matrix.indptr, matrix.indices, matrix.data)


def describe_differences(other: Mapping[str, str | None], current: Mapping[str, str]) -> str:
    """Return the keys whose values differ, as text. None in `other` matches any value."""
    differences = []
    for key in dict.fromkeys([*current, *other]):
        other_value = other.get(key, "no entry")
        current_value = current.get(key, "no entry")
        if other_value is not None and other_value != current_value:
            differences.append(f"`{key}` (stored: {other_value}, current: {current_value})")
    return "; ".join(differences)
