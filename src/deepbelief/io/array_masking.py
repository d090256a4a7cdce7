"""Application of the `na` option to the arrays of binary files."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from deepbelief.exceptions import InputError
from deepbelief.utils.matrices import LazyMatrix, Matrix, to_dense

_MISSING_TEXT = "?"


def mask_missing_values(array: Matrix, missing_markers: Sequence[str]) -> Matrix:
    """Return `array`, with each element that equals one of `missing_markers` made missing."""
    is_text = array.dtype.kind in "US"
    markers = list(missing_markers) if is_text else _parse_numeric_markers(missing_markers)
    if not markers:
        return array
    if isinstance(array, LazyMatrix):
        return LazyMatrix.from_source(
            array, lambda rows: to_dense(mask_missing_values(array[rows], missing_markers))
        )
    if is_text:
        is_missing = np.isin(array, np.array(markers, array.dtype.kind))
        return np.where(is_missing, np.array(_MISSING_TEXT, array.dtype.kind), array)

    masked_array = array.astype(np.result_type(array.dtype, np.float32))
    if isinstance(masked_array, np.ndarray):
        values = masked_array
    elif 0 in markers:
        raise InputError("`na` must not contain 0 for a sparse matrix. Save it as a dense array")
    else:
        values = masked_array.data
    # A marker such as -999.9 must be rounded as the stored values were.
    with np.errstate(over="ignore"):
        stored_markers = np.array(markers, array.dtype if array.dtype.kind == "f" else np.float64)
    values[np.isin(values, stored_markers)] = np.nan
    return masked_array


def _parse_numeric_markers(missing_markers: Sequence[str]) -> list[float]:
    """Return the values of the `missing_markers` that are numbers."""
    numbers = []
    for marker in missing_markers:
        with suppress(ValueError):
            numbers.append(float(marker))
    return numbers
