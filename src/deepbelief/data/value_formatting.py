"""Formatting of generated values in the text notation of the column that receives them."""

import datetime as dt
from collections.abc import Sequence

from deepbelief.data.column_type import Notation
from deepbelief.data.date_parsing import ISO_FORMAT
from deepbelief.data.source_column import SourceColumn


def format_like_cells(
    values: Sequence[object], source: SourceColumn, notation: Notation
) -> Sequence[object]:
    """Return dates in `notation.date_format`, and numbers as percentages if `source` has any.

    Other values are returned unchanged.
    """
    date_format = notation.date_format or ISO_FORMAT
    if date_format != ISO_FORMAT:
        return [_format_date(value, date_format) for value in values]
    if not all(isinstance(value, float) for value in values):
        return values
    cells = source.encode_distinct().values
    if not any(isinstance(cell, str) and "%" in cell for cell in cells):
        return values
    percentages = (f"{100 * value:.12g}%" for value in values if isinstance(value, float))
    return [text.replace(".", notation.decimal or ".") for text in percentages]


def _format_date(value: object, date_format: str) -> object:
    if isinstance(value, dt.datetime) and "%M" not in date_format:
        date_format += " %H:%M:%S%:z"
    return value.strftime(date_format) if isinstance(value, dt.date) else value
