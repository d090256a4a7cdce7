"""Parsing text as dates, times and durations, and inference of a column's date notation."""

import datetime as dt
import re
from collections.abc import Collection, Sequence

ISO_FORMAT = "ISO"
"""The date format that selects `datetime.fromisoformat` instead of `strptime`."""
DIGITS_FORMAT = "%Y%m%d"

_SHORT_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%d-%b-%Y")
DATE_FORMATS = (
    ISO_FORMAT,
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d"),
    *_SHORT_FORMATS,
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d%b%Y"),
    *(date_format.replace("%Y", "%y") for date_format in _SHORT_FORMATS),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b-%Y", "%B-%Y", "%b %Y", "%B %Y", "%Y-%b", "%b-%y"),
)
_YEAR = r"(?:1[89]|2[01])\d\d"
_DAY_PATTERN = re.compile(
    r"(?:(?:\d{1,4}[-/. ]\w{1,9}[-/. ]|[A-Za-z]+ \d\d?, |\d\d[A-Za-z]{3})\d{1,4}|\d{8}(?=T))"
    r"(?:,?[ T]\d.*)?"
)
_MONTH_PATTERN = re.compile(
    rf"{_YEAR}[-/](?:\d\d|[A-Za-z]{{3}})|(?:\d\d?[-/]|[A-Za-z]{{3,9}}[- ]){_YEAR}"
    r"|[A-Z][a-z]{2}-\d\d"
)
_DIGITS_PATTERN = re.compile(rf"{_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_CLOCK = (
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"(?:\s?(?P<meridiem>[AaPp])[Mm])?"
)
_CLOCK_PATTERN = re.compile(_CLOCK)
_TIME_SUFFIX_PATTERN = re.compile(
    rf",?[ T](?P<clock>{_CLOCK})\s?(?P<zone>Z|UTC|GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)?$"
)
_DURATION_PATTERNS = (
    re.compile(rf"(?:(?P<days>-?\d+) days?,? \+?|(?P<sign>-))?{_CLOCK}"),
    re.compile(r"(?P<days>-?\d+) days?"),
    re.compile(
        r"(?P<sign>-)?P(?=T|\d+D)(?:(?P<days>\d+)D)?(?:T(?=\d)(?:(?P<hours>\d+)H)?"
        r"(?:(?P<minutes>\d+)M)?(?:(?P<seconds>\d+(?:\.\d+)?)S)?)?"
    ),
)
_DURATION_UNITS = ("days", "hours", "minutes", "seconds")
_MAX_FUTURE_YEARS = 15


def has_day_syntax(token: str) -> bool:
    """Return whether `token` has the syntax of a day, with an optional time."""
    return _DAY_PATTERN.fullmatch(token) is not None


def has_date_syntax(token: str) -> bool:
    """Return whether `token` has the syntax of a day or of a month."""
    return has_day_syntax(token) or _MONTH_PATTERN.fullmatch(token) is not None


def is_digits_date(token: str) -> bool:
    """Return whether `token` is a date from 1800 to 2199 in `DIGITS_FORMAT`."""
    return bool(_DIGITS_PATTERN.fullmatch(token) and parse_datetime(token, ISO_FORMAT))


def parse_datetime(
    token: str, date_format: str, first_year: int | None = None
) -> dt.datetime | None:
    """Parse `token`, with an optional time and zone if `date_format` has no time, or return None.

    A two-digit year is one of the 100 years from `first_year`, if that is given.
    """
    try:
        if date_format == ISO_FORMAT:
            return dt.datetime.fromisoformat(token)
        timestamp = _parse_with_time_suffix(token, date_format)
        if first_year is None or "%y" not in date_format:
            return timestamp
        return timestamp.replace(year=first_year + (timestamp.year - first_year) % 100)
    except (ValueError, re.error):  # A repeated directive raises re.error.
        return None


def _parse_with_time_suffix(token: str, date_format: str) -> dt.datetime:
    suffix = None if "%M" in date_format else _TIME_SUFFIX_PATTERN.search(token)
    if suffix is None:
        return dt.datetime.strptime(token, date_format)
    time_of_day = parse_time_or_duration(suffix["clock"])
    if not isinstance(time_of_day, dt.time):
        raise ValueError(f"{suffix['clock']!r} is not a time of day.")
    time_zone: dt.tzinfo | None = dt.UTC if suffix["zone"] else None
    if suffix["offset"]:
        time_zone = dt.time.fromisoformat(f"00:00{suffix['offset']}").tzinfo
    date = dt.datetime.strptime(token[: suffix.start()], date_format)
    return dt.datetime.combine(date, time_of_day, time_zone)


def parse_time_or_duration(token: str) -> dt.time | dt.timedelta | None:
    """Parse "13:08" or "1:08 PM" as a time, and "36:10", "2 days" or "PT1H" as a duration."""
    match = next(filter(None, (pattern.fullmatch(token) for pattern in _DURATION_PATTERNS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    amounts = {unit: float(parts.get(unit) or 0) for unit in _DURATION_UNITS}
    if meridiem := parts.get("meridiem"):
        if amounts["hours"] > 12:
            return None
        amounts["hours"] = amounts["hours"] % 12 + (12 if meridiem in "Pp" else 0)
    try:
        duration = dt.timedelta(**amounts)
    except OverflowError:
        return None
    if _CLOCK_PATTERN.fullmatch(token) and duration.days == 0:
        return (dt.datetime.min + duration).time()
    return -duration if parts.get("sign") else duration


def find_best_formats(tokens: Collection[str], candidates: Sequence[str]) -> list[str]:
    """Return the `candidates` that parse the most `tokens`; none if no token is parsed."""
    counts = [
        sum(parse_datetime(token, date_format) is not None for token in tokens)
        for date_format in candidates
    ]
    max_count = max(counts, default=0)
    return [name for name, count in zip(candidates, counts, strict=True) if count == max_count > 0]


def infer_first_year(years: Collection[int]) -> int:
    """Return the first of the 100 years that the last two digits of `years` denote.

    The years are assigned the shortest possible span, which is centered in the 100 years. Its
    center is at most `_MAX_FUTURE_YEARS` after the current year.
    """
    current_year = dt.date.today().year
    # Among equal spans, `min` selects the one that ends closest before the current year.
    digits = sorted(
        {year % 100 for year in years}, key=lambda year: (year - current_year - 1) % 100
    )
    spans = {start: max((year - start) % 100 for year in digits) for start in digits}
    start = min(spans, key=spans.__getitem__)
    latest_center = current_year + _MAX_FUTURE_YEARS
    center = latest_center - (latest_center - start - (spans[start] + 1) // 2) % 100
    return center - 50
