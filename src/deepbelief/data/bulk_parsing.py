"""Vectorized conversion of typed columns and of plain numeric text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from deepbelief.data.column_table import Column
from deepbelief.data.column_type import Notation
from deepbelief.data.date_parsing import ISO_FORMAT
from deepbelief.data.time_values import SECONDS_PER_DAY

if TYPE_CHECKING:
    import pyarrow as pa


_N_TRIAL_CELLS = 100
_LOGICAL_TYPE_BY_KIND = {"b": "boolean", "i": "integer", "u": "integer", "f": "number"}


def convert_numpy_array(cells: np.ndarray) -> Column | None:
    """Return the column of a numeric, `datetime64` or `timedelta64` array, else None."""
    kind = cells.dtype.kind
    if kind == "m":
        return Column("duration", cells / np.timedelta64(1, "s"))
    if kind == "M":
        logical_type = "date" if cells.dtype == "datetime64[D]" else "time"
        elapsed = cells.astype("datetime64[us]") - np.datetime64(0, "us")
        return Column(logical_type, elapsed / np.timedelta64(1, "s") / SECONDS_PER_DAY)
    if kind not in _LOGICAL_TYPE_BY_KIND:
        return None
    dtype = np.result_type(cells.dtype, np.float32)
    return Column(_LOGICAL_TYPE_BY_KIND[kind], cells.astype(dtype, copy=False))


def convert_arrow_array(cells: pa.Array | pa.ChunkedArray) -> Column | None:
    """Return the column of a numeric, boolean, date, timestamp or duration array, else None."""
    import pyarrow as pa

    cell_type = cells.type
    if pa.types.is_date(cell_type):
        return convert_numpy_array(np.asarray(cells).astype("datetime64[D]"))
    if pa.types.is_timestamp(cell_type) or pa.types.is_duration(cell_type):
        column = convert_numpy_array(np.asarray(cells))
        assert column is not None
        return column._replace(notation=Notation(time_zone=getattr(cell_type, "tz", None)))
    if pa.types.is_boolean(cell_type):
        logical_type = "boolean"
    elif pa.types.is_integer(cell_type):
        logical_type = "integer"
    elif pa.types.is_floating(cell_type):
        logical_type = "number"
    else:
        return None
    fits_float32 = cell_type.bit_width <= 16 or cell_type == pa.float32()
    numbers = cells.cast(pa.float32() if fits_float32 else pa.float64(), safe=False)
    return Column(logical_type, np.asarray(numbers))


def is_arrow_text(cells: pa.Array | pa.ChunkedArray) -> bool:
    import pyarrow as pa

    return cells.type in (pa.string(), pa.large_string())


def cast_float_literals(
    cells: pa.Array | pa.ChunkedArray, decimal: str, missing_markers: list[str]
) -> np.ndarray | None:
    """Return `cells` as floats if each is a finite literal or in `missing_markers`, else None."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if decimal == ",":
        if has_match(cells, r"\."):
            return None
        cells = pc.replace_substring(cells, ",", ".")
    floats = _cast_strings(cells, pa.float64(), missing_markers)
    if floats is None:
        return None
    numbers = np.asarray(floats)
    return None if np.isinf(numbers).any() else numbers


def cast_iso_dates(cells: pa.Array | pa.ChunkedArray, missing_markers: list[str]) -> Column | None:
    """Return the column if each of `cells` is a naive ISO 8601 time or in `missing_markers`."""
    import pyarrow as pa

    timestamps = _cast_strings(cells, pa.timestamp("us"), missing_markers)
    column = None if timestamps is None else convert_arrow_array(timestamps)
    if column is None:
        return None
    logical_type = "time" if (column.numbers % 1 > 0).any() else "date"
    return Column(logical_type, column.numbers, notation=Notation(date_format=ISO_FORMAT))


def _cast_strings(
    cells: pa.Array | pa.ChunkedArray, target_type: pa.DataType, missing_markers: list[str]
) -> pa.Array | pa.ChunkedArray | None:
    """Cast `cells` to `target_type`; return None if any is invalid or all are missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_missing = pc.is_in(cells, pa.array(missing_markers, cells.type))
    if pc.any(is_missing).as_py():
        cells = pc.if_else(is_missing, None, cells)
    if cells.null_count == len(cells):
        return None
    try:
        cells[:_N_TRIAL_CELLS].cast(target_type)  # Arrow is slow to reject many invalid cells.
        return cells.cast(target_type)
    except pa.ArrowInvalid:
        return None


def has_match(cells: pa.Array | pa.ChunkedArray, regex: str) -> bool:
    """Return whether `regex` matches within any of the strings `cells`."""
    import pyarrow.compute as pc

    return bool(pc.any(pc.match_substring_regex(cells, regex)).as_py())
