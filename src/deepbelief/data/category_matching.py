"""Matching of input values to the categories of a fitted model."""

import datetime as dt
from decimal import Decimal, InvalidOperation
from functools import cached_property

import numpy as np

from deepbelief.data.column_table import format_value, normalize_category

MAX_CASE_SENSITIVE_LENGTH = 2
"""Categories up to this length, such as the genotypes "Aa" and "aa", must match exactly."""
TRUTH_WORDS = {"true": True, "false": False, "yes": True, "no": False}
_TRUTH_VALUES = TRUTH_WORDS | {"1": True, "0": False}
_TRUTH_ABBREVIATIONS = {"t": True, "f": False, "y": True, "n": False}


class CategoryMatcher:
    """Finds the category that denotes the same value as a cell of any type."""

    def __init__(self, categories: np.ndarray) -> None:
        self._categories = categories.tolist()
        self._index_by_category = {value: index for index, value in enumerate(self._categories)}
        self._is_text = categories.dtype.kind in "UT"

    def find_index(self, value: object) -> int | None:
        """Return the index of the category of `value`, or None if it is unknown.

        Two strings never match by numeric value, so "250.10" and "250.1" are different codes.
        """
        index = self._index_by_category.get(value)
        if index is not None:
            return index
        text = format_value(value)
        if isinstance(value, dt.datetime) and value.time() == dt.time():
            text = value.date().isoformat()  # Workbooks do not distinguish midnight from a date.
        index = self._index_by_category.get(text)
        if index is None and not (self._is_text and isinstance(value, str)):
            index = self._index_by_number.get(_parse_decimal(text))
        key = normalize_category(text)
        if index is None:
            index = self._index_by_normalized_key.get(key)
        if index is None and key in _TRUTH_VALUES:
            index = self._index_by_truth_value.get(_TRUTH_VALUES[key])
        return index

    @cached_property
    def _index_by_number(self) -> dict[Decimal | None, int]:
        numbers = (_parse_decimal(format_value(value)) for value in self._categories)
        return {number: index for index, number in enumerate(numbers) if number is not None}

    @cached_property
    def _index_by_normalized_key(self) -> dict[str, int]:
        return {
            normalize_category(value): index
            for index, value in enumerate(self._categories)
            if isinstance(value, str) and len(value) > MAX_CASE_SENSITIVE_LENGTH
        }

    @cached_property
    def _index_by_truth_value(self) -> dict[bool, int]:
        """The categories that are truth values. Abbreviations require that all categories are."""
        keys = [normalize_category(format_value(value)) for value in self._categories]
        truth_values = _TRUTH_VALUES | _TRUTH_ABBREVIATIONS
        if not truth_values.keys() >= set(keys):
            truth_values = TRUTH_WORDS
        return {truth_values[key]: index for index, key in enumerate(keys) if key in truth_values}


def _parse_decimal(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None
