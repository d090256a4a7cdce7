"""Parsing text as numbers, with locale separators, currencies and accounting notation."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


COMPLEMENTARY_SEPARATOR = {".": ",", ",": "."}
"""The thousands separator that accompanies each decimal separator, and conversely."""

# An explicit list, since other three-letter prefixes are parts of identifiers ("SKU 100").
_CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW|"
    "SGD|HKD|TWD|THB|IDR|MYR|ILS|AED|SAR|NGN|KES|ARS|CLP|COP"
)
_CURRENCY = rf"(?:(?:US|[RCA])?\$|[€£¥₹₩₽₺₪]|{_CURRENCY_CODES})"
_ACCOUNTING_ZERO = re.compile(rf"{_CURRENCY}\s*[-\u2013]|[-\u2013]\s*{_CURRENCY}")
# These patterns are valid for both `re` and Arrow's RE2.
_SPACES = " \t\xa0\u202f"
_NUMBER_PREFIX = f"^(?:[-+({_SPACES}\u2212]|{_CURRENCY})*"
_NUMBER_SUFFIX = f"(?:[-)%{_SPACES}]|{_CURRENCY})*$"


def parse_number(token: str, decimal: str) -> float | None:
    """Return the value of `token`, or None if it is not a finite number."""
    match = _compile_number_pattern(decimal).fullmatch(token)
    if not match:
        return 0.0 if _ACCOUNTING_ZERO.fullmatch(token) else None
    parts = match.groupdict("")
    signs = [parts[name] for name in ("parenthesis", "outer", "inner", "trailing") if parts[name]]
    if len(signs) > 1 and parts["trailing"]:
        return None
    mantissa = re.sub(rf"[^\d{decimal}]", "", parts["digits"]).replace(",", ".")
    value = float(mantissa + parts["exponent"])
    if math.isinf(value):
        return None
    if set(signs) - {"+"}:
        value = -value
    if parts["percent"]:
        return float(f"{value / 100:.15g}")  # Rounding makes "1.1%" equal to 0.011.
    return value


def detect_decimal_separator(cells: Iterable[object] | pa.Array | pa.ChunkedArray) -> str | None:
    """Return the decimal separator that the strings in `cells` determine, or None.

    If there is evidence for both separators, the one with more matching cells is returned.
    """
    if not hasattr(cells, "to_pylist"):
        cells = [cell for cell in cells if isinstance(cell, str)]
    n_periods = _count_matches(cells, _make_decimal_regex("."))
    n_commas = _count_matches(cells, _make_decimal_regex(","))
    if n_commas > n_periods:
        return ","
    return "." if n_periods else None


def is_ambiguous_number(token: str, separator: str) -> bool:
    """Return whether `separator` may mark decimals or thousands in `token`, as in "1,234"."""
    digits = rf"[1-9]\d{{0,2}}[{separator}]\d{{3}}"
    return separator in token and bool(re.match(_NUMBER_PREFIX + digits + _NUMBER_SUFFIX, token))


def _count_matches(strings: list[str] | pa.Array | pa.ChunkedArray, regex: str) -> int:
    if isinstance(strings, list):
        return sum(map(bool, map(re.compile(regex).match, strings)))
    import pyarrow.compute as pc

    return pc.sum(pc.match_substring_regex(strings, regex), min_count=0).as_py()


@cache
def _compile_number_pattern(decimal: str) -> re.Pattern[str]:
    """Return the pattern of a number with optional signs, currency, grouping, exponent and "%"."""
    grouping = f"[{COMPLEMENTARY_SEPARATOR[decimal]} '\u2019\xa0\u202f]"
    # Groups of two digits occur in the Indian numbering system.
    integer = rf"\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{2}})*(?:{grouping}\d{{3}})+"
    digits = rf"(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    prefix = rf"(?:{_CURRENCY}\s*)?"
    suffix = rf"(?:\s*{_CURRENCY})?"
    sign = "[-+\u2212]?"
    return re.compile(
        rf"{prefix}(?P<parenthesis>\()?(?P<outer>{sign}){prefix}(?P<inner>{sign})"
        rf"(?P<digits>{digits})(?P<exponent>[eE][-+]?\d+)?(?P<trailing>-)?{suffix}"
        rf"(?P<percent>\s?%)?(?(parenthesis)\){suffix})"
    )


@cache
def _make_decimal_regex(decimal: str) -> str:
    """Return the regex of a cell that is a number only with `decimal` as decimal separator."""
    grouping = COMPLEMENTARY_SEPARATOR[decimal]
    digit_or_grouping = rf"[\d{grouping}'{_SPACES}]"
    point = f"[{decimal}]"
    alternatives = (
        rf"{digit_or_grouping}*{point}(?:\d{{1,2}}|\d{{4,}}|\d+[eE][-+]?\d+)",
        rf"(?:0?|\d{digit_or_grouping}{{3,}}){point}\d{{3}}",
        rf"[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}}){{2,}}",
    )
    return f"{_NUMBER_PREFIX}(?:{'|'.join(alternatives)}){_NUMBER_SUFFIX}"
