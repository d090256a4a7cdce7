"""Parsing a column of text and typed cells as dates, times of day or durations."""

import datetime as dt
import re
from collections.abc import Sequence
from itertools import islice

from deepbelief.data.column_table import Column, format_value
from deepbelief.data.column_type import Notation
from deepbelief.data.date_parsing import (
    DATE_FORMATS,
    DIGITS_FORMAT,
    ISO_FORMAT,
    find_best_formats,
    has_date_syntax,
    infer_first_year,
    is_digits_date,
    parse_datetime,
    parse_time_or_duration,
)
from deepbelief.data.source_column import DistinctCells
from deepbelief.data.time_values import (
    UTC_NAME,
    convert_to_days,
    convert_to_seconds,
    get_time_zone_name,
)

INVALID_CELL_FIX = "Correct the cell, or add it to `na` if it marks a missing value"
_N_FORMAT_SAMPLES = 20


def parse_dates(
    cells: DistinctCells,
    present_indices: list[int],
    date_format: str | None,
    stored_notation: Notation | None,
    *,
    allow_mixture: bool = False,
) -> Column | None:
    """Parse the cells at `present_indices` as dates. `date_format` is the user's format.

    With `stored_notation`, a cell that is not a date raises `CellError`. Without it, None is
    returned if at most half of the rows are dates, or if not all are and `allow_mixture` is true.
    """
    notation = stored_notation or Notation()
    timestamps: dict[int, dt.date] = {}
    tokens = {}
    for index in present_indices:
        value = cells.values[index]
        if isinstance(value, dt.date):
            timestamps[index] = value
        else:
            tokens[index] = format_value(value)

    formats = _select_formats(list(tokens.values()), date_format, stored_notation)
    if formats:
        notation = notation._replace(date_format=formats[0])
        if "%y" in formats[0] and notation.first_year is None:
            years = [value.year for value in _parse_tokens(tokens, formats[0], None).values()]
            notation = notation._replace(first_year=infer_first_year(years) if years else None)
        timestamps |= _parse_tokens(tokens, formats[0], notation.first_year)

    is_optional = stored_notation is None
    if is_optional and not _is_accepted(cells, present_indices, list(timestamps), allow_mixture):
        return None
    for index in present_indices:
        if index not in timestamps:
            raise cells.make_error(
                index,
                f", which is not a date in the format {notation.date_format or ISO_FORMAT!r}",
                "Correct the cell, add it to `na` if it marks a missing value, or set "
                "`date_format`",
            )
    for other_format in formats[1:]:
        for index, value in _parse_tokens(tokens, other_format, notation.first_year).items():
            if value != timestamps[index]:
                raise cells.make_error(
                    index,
                    ", which may be day-first or month-first",
                    f"Specify `date_format={formats[0]!r}` or `date_format={other_format!r}`",
                )

    if is_optional and (zones := set(map(get_time_zone_name, timestamps.values())) - {None}):
        notation = notation._replace(time_zone=zones.pop() if len(zones) == 1 else UTC_NAME)
    days = {
        index: convert_to_days(value, notation.time_zone) for index, value in timestamps.items()
    }
    is_date = notation.time_zone is None and all(day % 1 == 0 for day in days.values())
    return Column("date" if is_date else "time", cells.expand_numbers(days), notation=notation)


def parse_durations(
    cells: DistinctCells, present_indices: list[int], *, is_optional: bool, allow_mixture: bool
) -> Column | None:
    """Parse the cells at `present_indices` as times of day or durations; see `parse_dates`."""
    durations = {}
    for index in present_indices:
        value = cells.values[index]
        if isinstance(value, str):
            value = parse_time_or_duration(value)
        if isinstance(value, dt.time | dt.timedelta):
            durations[index] = value
    if is_optional and not _is_accepted(cells, present_indices, list(durations), allow_mixture):
        return None
    for index in present_indices:
        if index not in durations:
            raise cells.make_error(index, ", which is not a time or duration", INVALID_CELL_FIX)
    is_time_of_day = all(isinstance(value, dt.time) for value in durations.values())
    seconds = {index: convert_to_seconds(value) for index, value in durations.items()}
    return Column("time_of_day" if is_time_of_day else "duration", cells.expand_numbers(seconds))


def _is_accepted(
    cells: DistinctCells, present_indices: list[int], parsed_indices: list[int], allow_mixture: bool
) -> bool:
    """Return whether `parsed_indices` cover most present rows, or all if `allow_mixture`."""
    if allow_mixture:
        return len(parsed_indices) == len(present_indices)
    return 2 * cells.count_rows(parsed_indices) > cells.count_rows(present_indices)


def _select_formats(
    tokens: list[str], date_format: str | None, stored_notation: Notation | None
) -> list[str]:
    """Return the user's format, else the stored format, else all that parse the most `tokens`."""
    if date_format:
        return find_best_formats(tokens[:_N_FORMAT_SAMPLES], [date_format, ISO_FORMAT])[:1]
    has_stored_format = stored_notation is not None and stored_notation.date_format is not None
    if tokens and not has_stored_format and all(map(is_digits_date, tokens)):
        return [DIGITS_FORMAT]
    sample = list(islice(filter(has_date_syntax, tokens), _N_FORMAT_SAMPLES))
    formats = find_best_formats(sample, _list_candidate_formats(sample, stored_notation))
    if ISO_FORMAT in formats:
        return [ISO_FORMAT]
    if not formats and stored_notation and stored_notation.date_format:
        return [stored_notation.date_format]
    if not formats and any(map(is_digits_date, tokens)):
        return [DIGITS_FORMAT]
    return find_best_formats(tokens, formats) if len(formats) > 1 else formats


def _list_candidate_formats(sample: list[str], stored_notation: Notation | None) -> Sequence[str]:
    """Return the stored format if it parses any of `sample`, else those of the same field order."""
    stored_format = stored_notation.date_format if stored_notation else None
    if stored_format is None:
        return DATE_FORMATS
    if find_best_formats(sample, [stored_format]):
        return [stored_format]
    opposite_order = {"%d": r"%m.%d", "%m": r"%d.%m"}.get(stored_format[:2])
    if opposite_order is None:
        return DATE_FORMATS
    return [candidate for candidate in DATE_FORMATS if not re.match(opposite_order, candidate)]


def _parse_tokens(
    tokens: dict[int, str], date_format: str, first_year: int | None
) -> dict[int, dt.datetime]:
    """Return the `tokens` that are dates in `date_format` or in extended ISO 8601 notation."""
    timestamps = {}
    for index, token in tokens.items():
        timestamp = parse_datetime(token, date_format, first_year)
        if timestamp is None and token[4:5] == "-":
            timestamp = parse_datetime(token, "%Y-%m-%d") or parse_datetime(token, ISO_FORMAT)
        if timestamp is not None:
            timestamps[index] = timestamp
    return timestamps
