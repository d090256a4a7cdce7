"""Conversion between date and time values and the numbers that a column stores."""

import datetime as dt
from zoneinfo import ZoneInfo

SECONDS_PER_DAY = 86_400.0
UTC_NAME = "UTC"
_UNIX_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def load_time_zone(name: str) -> dt.tzinfo:
    """Return the zone of an IANA name or of an offset such as "+09:00"."""
    if name == UTC_NAME:
        return dt.UTC
    if name.startswith(("+", "-")):
        return dt.timezone(dt.datetime.strptime(name, "%z").utcoffset() or dt.timedelta())
    return ZoneInfo(name)


def get_time_zone_name(timestamp: dt.date) -> str | None:
    """Return the name that `load_time_zone` accepts, or None if `timestamp` is naive."""
    if not isinstance(timestamp, dt.datetime) or timestamp.tzinfo is None:
        return None
    if isinstance(timestamp.tzinfo, ZoneInfo) and timestamp.tzinfo.key:
        return timestamp.tzinfo.key
    return timestamp.strftime("%:z") if timestamp.utcoffset() else UTC_NAME


def convert_to_days(timestamp: dt.date, time_zone: str | None = None) -> float:
    """Return the days since the Unix epoch. A naive `timestamp` is in `time_zone`, or in UTC."""
    if not isinstance(timestamp, dt.datetime):
        timestamp = dt.datetime.combine(timestamp, dt.time())
    if timestamp.tzinfo is None:
        timestamp = timestamp.replace(tzinfo=load_time_zone(time_zone or UTC_NAME))
    return (timestamp - _UNIX_EPOCH).total_seconds() / SECONDS_PER_DAY


def convert_to_seconds(value: dt.time | dt.timedelta) -> float:
    """Return the length of a duration, or the time since midnight."""
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6


def convert_to_time_of_day(seconds: float) -> dt.time:
    """Return the time that is `seconds` after midnight, clipped to the same day."""
    elapsed = dt.timedelta(seconds=min(max(seconds, 0), SECONDS_PER_DAY - 1e-6))
    return (dt.datetime.min + elapsed).time()
