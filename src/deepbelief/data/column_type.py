"""The type of a column, which is inferred at fit and determines how later input is parsed."""

from typing import NamedTuple

import numpy as np

NUMBER_TYPES = ("number", "integer", "boolean")
DATE_TYPES = ("date", "time")
"""The logical types whose numbers are days since the Unix epoch."""
DURATION_TYPES = ("time_of_day", "duration")
"""The logical types whose numbers are seconds."""
CATEGORY_TYPES = ("text", "category")


class Notation(NamedTuple):
    """The conventions in which a column's values are written. None is undetermined."""

    decimal: str | None = None
    date_format: str | None = None
    time_zone: str | None = None
    """An IANA name, or an offset such as "+09:00". If it is set, times are stored in UTC."""
    first_year: int | None = None
    """The first of the 100 years that two-digit years denote."""
    missing_markers: tuple[str, ...] = ()
    """The markers that the user specified."""


class ColumnType(NamedTuple):
    logical_type: str
    """A value of `Column.logical_type`, or "any" to infer it and accept any mixture as text."""
    notation: Notation = Notation()
    categories: np.ndarray | None = None
    """The categories of a fitted model, which take precedence over default missing markers."""
