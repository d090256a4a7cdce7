"""Writing of Excel workbooks. A value that no cell type represents exactly is stored as text."""

import datetime as dt
import io
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import IO

import numpy as np

from deepbelief.exceptions import InputError

MAX_SHEET_ROWS = 1_048_575  # Excluding the header.
_MAX_SHEET_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_MAX_EXACT_INTEGER = 10**15 - 1  # Excel keeps 15 significant digits.
# Serial dates start in 1900, and programs disagree on them until the fictitious 29 February 1900.
_MIN_DATE_ORDINAL = dt.date(1900, 3, 1).toordinal()
_NUMBER_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",  # Precedes its base class `dt.date`.
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


class _RoundTripFloat(float):
    """A float that ignores XlsxWriter's format of 16 digits, since float64 requires up to 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(self)


def check_sheet_shape(n_rows: int, n_columns: int) -> None:
    """Raise `InputError` if a worksheet cannot store `n_rows` rows of `n_columns` columns."""
    if n_rows > MAX_SHEET_ROWS or n_columns > _MAX_SHEET_COLUMNS:
        raise InputError(
            f"The output exceeds a workbook's limit of {MAX_SHEET_ROWS:,} rows and "
            f"{_MAX_SHEET_COLUMNS:,} columns. Write .csv or .parquet instead."
        )


def write_workbook(stream: IO[bytes], rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` to `stream` as a workbook with one worksheet."""
    from xlsxwriter import Workbook

    # Assemble the file in memory: after an I/O error, XlsxWriter leaves temporary files behind.
    buffer = io.BytesIO()
    workbook = Workbook(buffer, {"in_memory": True, "use_zip64": True})
    sheet = workbook.add_worksheet()
    cell_formats = {
        cell_type: workbook.add_format({"num_format": number_format})
        for cell_type, number_format in _NUMBER_FORMATS.items()
    }
    for row_index, row in enumerate(rows):
        for column_index, value in enumerate(row):
            match _convert_value(value):
                case None:
                    pass
                case str() as text:
                    _check_text_length(text, row_index, column_index)
                    sheet.write_string(row_index, column_index, text)
                case bool() as truth_value:
                    sheet.write_boolean(row_index, column_index, truth_value)
                case int() | float() as number:
                    sheet.write_number(row_index, column_index, number)
                case temporal_value:
                    cell_format = next(
                        cell_format
                        for cell_type, cell_format in cell_formats.items()
                        if isinstance(temporal_value, cell_type)
                    )
                    sheet.write_datetime(row_index, column_index, temporal_value, cell_format)
    workbook.close()
    stream.write(buffer.getbuffer())


def _convert_value(value: object) -> object:
    """Return `value` as a type that a cell stores exactly, or None if it is missing."""
    match value:
        case None | str() | bool():
            return value
        case float() if math.isnan(value):
            return None
        case float() if math.isfinite(value):
            return _RoundTripFloat(value)
        case int() if abs(value) <= _MAX_EXACT_INTEGER:
            return value
        case Decimal() if _is_exact_float(value):
            return _RoundTripFloat(value)
        case dt.date() | dt.time():
            return value if _is_exact_serial_date(value) else value.isoformat()
        case dt.timedelta():
            return value
        case np.generic():
            return _convert_value(value.item())
    return str(value)


def _is_exact_float(value: Decimal) -> bool:
    return (
        value.is_finite()
        and abs(value) <= _MAX_EXACT_INTEGER
        and Decimal(repr(float(value))) == value
    )


def _is_exact_serial_date(value: dt.date | dt.time) -> bool:
    """Return whether `value` is in Excel's date range, has no zone and has whole milliseconds."""
    if isinstance(value, dt.date) and value.toordinal() < _MIN_DATE_ORDINAL:
        return False
    if isinstance(value, dt.datetime | dt.time):
        return value.tzinfo is None and value.microsecond % 1000 == 0
    return True


def _check_text_length(text: str, row_index: int, column_index: int) -> None:
    n_characters = len(text.encode("utf-16-le")) // 2  # Excel counts UTF-16 code units.
    if n_characters > _MAX_CELL_CHARACTERS:
        raise InputError(
            f"Row {row_index + 1}, column {column_index + 1} of the output has {n_characters:,} "
            f"characters, which exceeds a workbook's limit of {_MAX_CELL_CHARACTERS:,} per cell. "
            "Write .csv or .parquet instead."
        )
