"""The one rule that infers a column's type, and parsing by a stored type, for every source."""

from __future__ import annotations

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from deepbelief.data.bulk_parsing import (
    cast_float_literals,
    cast_iso_dates,
    convert_arrow_array,
    convert_numpy_array,
    has_match,
    is_arrow_text,
)
from deepbelief.data.category_matching import TRUTH_WORDS, CategoryMatcher
from deepbelief.data.column_table import Column, format_value, is_text_array
from deepbelief.data.column_type import (
    CATEGORY_TYPES,
    DATE_TYPES,
    DURATION_TYPES,
    NUMBER_TYPES,
    ColumnType,
    Notation,
)
from deepbelief.data.date_parsing import (
    has_date_syntax,
    has_day_syntax,
    is_digits_date,
    parse_time_or_duration,
)
from deepbelief.data.number_parsing import (
    detect_decimal_separator,
    is_ambiguous_number,
    parse_number,
)
from deepbelief.data.source_column import DistinctCells, SourceColumn
from deepbelief.data.temporal_columns import INVALID_CELL_FIX, parse_dates, parse_durations

if TYPE_CHECKING:
    import pyarrow as pa


_UNCONDITIONAL_MISSING_MARKERS = ("", "?")
_TYPED_MISSING_MARKERS = (*_UNCONDITIONAL_MISSING_MARKERS, "nan")
_DEFAULT_MISSING_MARKERS = (
    *_TYPED_MISSING_MARKERS,
    *("NA", "N/A", "n/a", "NaN", "NULL", "null", "#N/A", "<NA>", "\\N"),
)
# These markers are lowercase, and include strings that are valid categories in a text column.
_NUMERIC_MISSING_MARKERS = {
    *(marker.lower() for marker in _DEFAULT_MISSING_MARKERS),
    *("none", "n.a.", "nat", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"),
}
_BOOLEAN_WORDS = {"true": True, "false": False}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#{3,}")
_UPPERCASE_CODE = re.compile(r"[A-Z]{2,6}")
_ZERO_PADDED_OR_LONG_INTEGER = r"^(?:0\d+|\d{16,})$"
_INT64_LITERAL = re.compile(r"0|-?[1-9]\d{0,17}|-?[1-8]\d{18}")
_MAX_EXACT_INTEGER = 2**53
_MAX_NON_NUMERIC_VALUES = 10
_MAX_NUMERIC_CATEGORIES = 20
_MIN_NUMERIC_FRACTION = 0.9
_N_SAMPLE_CELLS = 1_000


class ParsedColumn(NamedTuple):
    column: Column
    warning: str | None = None
    """A clause that follows the column's name."""


def parse_column(source: SourceColumn, column_type: ColumnType | None = None) -> ParsedColumn:
    """Parse `source` as `column_type`, or infer the type if that is None.

    Raises `CellError` if a cell is invalid or ambiguous.
    """
    if source.is_arrow:
        import pyarrow as pa

        cells: pa.Array | pa.ChunkedArray = source.cells
        cell_type = cells.type
        if pa.types.is_dictionary(cell_type):
            cells = cells.cast(cell_type.value_type)
            source = replace(source, cells=cells, is_categorical=True)
        elif cell_type in (pa.string_view(), pa.null()):
            source = replace(source, cells=cells.cast(pa.large_string()))
        elif pa.types.is_nested(cell_type) or isinstance(cell_type, pa.BaseExtensionType):
            return _skip_column(source, str(cell_type))
    elif _has_only_collections(source.cells):
        return _skip_column(source, "list or dict")
    if source.is_categorical and (column_type is None or column_type.logical_type == "any"):
        column_type = ColumnType("category")
    parser = _ColumnParser(source, column_type)
    column = parser.parse_cells()
    notation = column.notation._replace(missing_markers=parser.missing_markers)
    return ParsedColumn(column._replace(notation=notation, source=source), parser.warning)


def is_missing_marker(cell: str) -> bool:
    """Return whether `cell` denotes a missing value in a column of numbers or dates."""
    return cell.lower() in _NUMERIC_MISSING_MARKERS


def is_numeric_or_date(cell: str) -> bool:
    """Return whether `cell` is a number, a boolean or a date with a day, in a supported locale."""
    token = _normalize_cell(cell)
    is_number = any(parse_number(token, decimal) is not None for decimal in ".,")
    # Months are excluded, since they are common column names.
    return is_number or has_day_syntax(token) or token.lower() in _BOOLEAN_WORDS


def _has_only_collections(cells: Iterable[object]) -> bool:
    """Return whether `cells` has a list, dict or array, and otherwise only None."""
    is_collection = (
        isinstance(cell, list | dict | np.ndarray) for cell in cells if cell is not None
    )
    return next(is_collection, False) and all(is_collection)


def _skip_column(source: SourceColumn, type_name: str) -> ParsedColumn:
    return ParsedColumn(
        Column.make_missing(len(source)), f"has the unsupported type {type_name}, and is ignored"
    )


class _ColumnParser:
    def __init__(self, source: SourceColumn, column_type: ColumnType | None) -> None:
        self._source = source
        self._options = source.options
        self._allows_mixture = column_type is not None
        self._logical_type, self._notation, self._known_categories = column_type or ColumnType(
            "any"
        )
        self._is_inferred = self._logical_type == "any"
        self.missing_markers = tuple(
            self._options.missing_markers or self._notation.missing_markers
        )
        self.warning: str | None = None

    def parse_cells(self) -> Column:
        if self._logical_type in CATEGORY_TYPES:
            return self._parse_categories()
        if (column := self._parse_in_bulk()) is not None:
            return column
        if self._logical_type in DATE_TYPES:
            column = parse_dates(
                self._cells, self._present_indices, self._options.date_format, self._notation
            )
        elif self._logical_type in DURATION_TYPES:
            column = parse_durations(
                self._cells, self._present_indices, is_optional=False, allow_mixture=False
            )
        elif self._logical_type in NUMBER_TYPES:
            column = self._parse_numbers()
        else:
            column = self._infer_values()
        return self._parse_categories() if column is None else column

    @cached_property
    def _cells(self) -> DistinctCells:
        """The distinct cells, with normalized strings, and None for each of `missing_markers`."""
        cells = self._source.encode_distinct()
        values = [
            _normalize_cell(value) if isinstance(value, str) else value for value in cells.values
        ]
        if self.missing_markers:
            markers = {*self.missing_markers, *self._numeric_markers}
            values = [None if value in markers else value for value in values]
        return cells._replace(values=values)

    @cached_property
    def _numeric_markers(self) -> list[float]:
        decimal = self._options.decimal or self._options.default_decimal or self._notation.decimal
        numbers = (parse_number(marker, decimal or ".") for marker in self.missing_markers)
        return [number for number in numbers if number is not None]

    @cached_property
    def _present_indices(self) -> list[int]:
        """The indices of the cells that are not missing in a column of numbers or dates."""
        return [
            index
            for index, value in enumerate(self._cells.values)
            if value is not None and not (isinstance(value, str) and is_missing_marker(value))
        ]

    def _parse_in_bulk(self) -> Column | None:
        """Return the column if a vectorized conversion gives the expected type, else None."""
        cells = self._source.cells
        if isinstance(cells, list):
            return None
        if isinstance(cells, np.ndarray):
            column = convert_numpy_array(cells)
        elif is_arrow_text(cells):
            column = self._cast_text(cells)
        else:
            column = convert_arrow_array(cells)
        if column is None:
            return None
        if column.logical_type in DATE_TYPES:
            requires_zone = self._notation.time_zone and not column.notation.time_zone
            is_expected = self._logical_type in ("any", *DATE_TYPES)
            return column if is_expected and not requires_zone else None
        if column.logical_type in DURATION_TYPES:
            return column if self._logical_type in ("any", *DURATION_TYPES) else None
        if self._is_inferred and self._options.date_format and self._may_be_digit_dates(column):
            return None
        if self._logical_type not in ("any", *NUMBER_TYPES):
            return None
        return column._replace(numbers=self._mask_numeric_markers(column.numbers))

    def _may_be_digit_dates(self, column: Column) -> bool:
        return column.logical_type == "integer" and bool(
            re.fullmatch(r"(%[a-zA-Z])+", self._options.date_format or "")
        )

    def _cast_text(self, cells: pa.Array | pa.ChunkedArray) -> Column | None:
        """Return the column if all of the strings `cells` are ISO dates or float literals."""
        if self._is_inferred and self._source.is_typed:
            return None
        markers = [*_DEFAULT_MISSING_MARKERS, *self.missing_markers]
        column = None
        if self._logical_type in ("any", *NUMBER_TYPES):
            column = self._cast_numbers(cells, markers)
        has_custom_format = self._options.date_format is not None
        if column is None and self._logical_type in ("any", *DATE_TYPES) and not has_custom_format:
            column = cast_iso_dates(cells, markers)
        return column

    def _cast_numbers(self, cells: pa.Array | pa.ChunkedArray, markers: list[str]) -> Column | None:
        """Return None also if `cells` may be dates, identifiers or ambiguous numbers."""
        # The cast fails if the file's separator is wrong, and detection is slow for wide tables.
        decimal = self._options.decimal or self._options.default_decimal
        if decimal is None:
            sample = cells[:_N_SAMPLE_CELLS]
            has_separator = has_match(sample, "[.,]")
            decimal = self._select_decimal(
                detect_decimal_separator(sample) if has_separator else None
            )
        numbers = cast_float_literals(cells, decimal or ".", markers)
        if numbers is None or np.isnan(numbers).all():
            return None
        column = self._make_numeric_column(numbers, decimal)
        if (
            decimal is None
            and "." in self._options.ambiguous_separators
            and has_match(cells, r"\.")
        ):
            return None
        if self._is_inferred and column.logical_type != "number":
            first_number = numbers[np.argmax(~np.isnan(numbers))]
            if is_digits_date(f"{first_number:.0f}"):
                return None
        may_be_identifiers = self._is_inferred and not (numbers % 1 > 0).any()
        if may_be_identifiers and has_match(cells, _ZERO_PADDED_OR_LONG_INTEGER):
            return None
        return column

    def _select_decimal(self, detected_decimal: str | None) -> str | None:
        return (
            self._options.decimal
            or detected_decimal
            or self._options.default_decimal
            or self._notation.decimal
        )

    def _mask_numeric_markers(self, numbers: np.ndarray) -> np.ndarray:
        if not self.missing_markers:
            return numbers
        markers = np.array(self._numeric_markers, numbers.dtype)
        return np.where(np.isin(numbers, markers), np.nan, numbers)

    def _make_numeric_column(self, numbers: np.ndarray, decimal: str | None) -> Column:
        """Replace numeric missing markers with NaN, and detect a column of integers."""
        numbers = self._mask_numeric_markers(numbers)
        notation = Notation(decimal=decimal)
        observed_values = numbers[~np.isnan(numbers)]
        max_magnitude = np.abs(observed_values).max(initial=0)
        if (
            not len(observed_values)
            or max_magnitude >= _MAX_EXACT_INTEGER
            or (observed_values != np.rint(observed_values)).any()
        ):
            return Column("number", numbers, notation=notation)
        if max_magnitude <= 2**24:
            numbers = numbers.astype(np.float32)
        return Column("integer", numbers, notation=notation)

    def _infer_values(self) -> Column | None:
        """Return a column of numbers, dates or durations, or None if the cells are text."""
        cells = self._cells
        indices = self._present_indices
        values = [cells.values[index] for index in indices]
        strings = [value for value in values if isinstance(value, str)]
        if not values:
            return None
        date_format = self._options.date_format
        if strings and (self._source.is_typed or _is_free_text(strings)):
            if date_format is None:
                return None
            return parse_dates(cells, indices, date_format, None, allow_mixture=True)
        column = None
        if date_format or all(is_digits_date(format_value(value)) for value in values):
            column = parse_dates(cells, indices, date_format, None, allow_mixture=True)
        is_numeric = not all(
            isinstance(value, dt.date | dt.time | dt.timedelta) for value in values
        )
        if column is None and is_numeric and not _are_digit_identifiers(strings):
            column = self._parse_numbers()
        if column is None:
            column = parse_dates(
                cells, indices, date_format, None, allow_mixture=self._allows_mixture
            )
        if column is None:
            column = parse_durations(
                cells, indices, is_optional=True, allow_mixture=self._allows_mixture
            )
        return column

    def _parse_numbers(self) -> Column | None:
        """Return the column, or None if its type is inferred and it is not numeric."""
        cells = self._cells
        decimal = self._select_decimal(detect_decimal_separator(cells.values))
        words = TRUTH_WORDS if self._logical_type == "boolean" else _BOOLEAN_WORDS
        numbers: dict[int, float] = {}
        invalid_indices = []
        for index in self._present_indices:
            value = cells.values[index]
            if isinstance(value, str):
                value = words.get(value.lower(), parse_number(value, decimal or "."))
            if isinstance(value, Real | Decimal):
                numbers[index] = value if isinstance(value, bool) else float(value)
            else:
                invalid_indices.append(index)
        if invalid_indices:
            self._check_non_numeric_cells(invalid_indices, list(numbers))
            return None
        if decimal is None:
            self._check_ambiguous_separators()
        if numbers and all(isinstance(number, bool) for number in numbers.values()):
            return Column("boolean", cells.expand_numbers(numbers).astype(np.float32))
        return self._make_numeric_column(cells.expand_numbers(numbers), decimal)

    def _check_ambiguous_separators(self) -> None:
        for separator in self._options.ambiguous_separators:
            for index, value in enumerate(self._cells.values):
                if isinstance(value, str) and is_ambiguous_number(value, separator):
                    raise self._cells.make_error(
                        index,
                        f", in which the {separator!r} may be a decimal or a thousands separator",
                        f"Specify `decimal={separator!r}` or `thousands={separator!r}`",
                    )

    def _check_non_numeric_cells(
        self, invalid_indices: list[int], numeric_indices: list[int]
    ) -> None:
        """Raise `CellError` unless the column can be text; set `warning` if that is in doubt.

        It is text if the non-numeric cells are at least half of the rows, have more than
        `_MAX_NON_NUMERIC_VALUES` distinct values, or are at least 5 and 2% of the rows with at
        most `_MAX_NUMERIC_CATEGORIES` distinct numbers. Spreadsheet error values are never text.
        """
        cells = self._cells
        error = cells.make_error(invalid_indices[0], " among numbers", INVALID_CELL_FIX)
        if not self._is_inferred:
            raise error
        if self._allows_mixture or not numeric_indices:
            return
        if all(_SPREADSHEET_ERROR.fullmatch(str(cells.values[index])) for index in invalid_indices):
            raise error
        n_invalid = cells.count_rows(invalid_indices)
        n_numeric = cells.count_rows(numeric_indices)
        is_frequent = n_invalid >= max(5, len(cells.codes) / 50)
        if len(invalid_indices) > _MAX_NON_NUMERIC_VALUES:
            if n_numeric < _MIN_NUMERIC_FRACTION * (n_numeric + n_invalid):
                return
        elif n_invalid >= n_numeric:
            return
        elif not is_frequent or len(numeric_indices) > _MAX_NUMERIC_CATEGORIES:
            suggested_fix = f"{INVALID_CELL_FIX}, or declare the column `categorical`"
            raise cells.make_error(invalid_indices[0], " among numbers", suggested_fix)
        self.warning = f"{error.problem}, and is read as categorical"

    def _parse_categories(self) -> Column:
        cells = self._cells
        markers = self._select_text_markers()
        labels = {
            index: value
            for index, value in enumerate(cells.values)
            if value is not None and value == value and value not in markers
        }
        if self._known_categories is not None:
            labels = self._substitute_known_categories(labels, self._known_categories)
        elif self._logical_type == "category" and not self._source.is_typed:
            literals = {index: format_value(value) for index, value in labels.items()}
            if all(map(_INT64_LITERAL.fullmatch, literals.values())):
                labels = {index: int(literal) for index, literal in literals.items()}
        if not labels:
            return Column.make_missing(len(cells.codes))
        is_category = self._logical_type == "category"
        column = Column.from_categories(list(labels.values()), allow_numbers=is_category)
        assert column.categories is not None
        is_text = is_text_array(column.categories) and not self._source.is_categorical
        codes = cells.expand_numbers(dict(zip(labels, column.numbers.tolist(), strict=True)))
        return Column("text" if is_text else "category", codes, column.categories)

    def _substitute_known_categories(
        self, labels: dict[int, object], categories: np.ndarray
    ) -> dict[int, object]:
        """Replace each label by the one of `categories` that it denotes, if there is one."""
        matcher = CategoryMatcher(categories)
        substituted_labels = {}
        for index, label in labels.items():
            category_index = matcher.find_index(label)
            if category_index is None and isinstance(label, str) and categories.dtype.kind == "f":
                number = parse_number(label, self._select_decimal(None) or ".")
                category_index = matcher.find_index(number)
            substituted_labels[index] = (
                label if category_index is None else categories.item(category_index)
            )
        return substituted_labels

    def _select_text_markers(self) -> set[str]:
        """Return the strings, other than `missing_markers`, that are missing in a text column."""
        if self.missing_markers:
            return set(_UNCONDITIONAL_MISSING_MARKERS)
        if self._known_categories is not None:
            return set(_DEFAULT_MISSING_MARKERS) - set(self._known_categories.tolist())
        if self._source.is_typed:
            return set(_TYPED_MISSING_MARKERS)
        markers = set(_DEFAULT_MISSING_MARKERS)
        if "NA" in self._cells.values:
            labels = [str(value) for value in self._cells.values if value and value not in markers]
            codes = [
                label
                for label in labels
                if _UPPERCASE_CODE.fullmatch(label) and label.lower() not in TRUTH_WORDS
            ]
            if codes and 2 * len(codes) >= len(labels):
                markers.remove("NA")
                self.warning = (
                    f"contains 'NA' among codes such as {codes[0]!r}, so it is read as a code. If "
                    "it marks a missing value, add it to `na`"
                )
        return markers


def _is_free_text(tokens: list[str]) -> bool:
    """Return whether the first `_N_SAMPLE_CELLS` `tokens` contain no number, date or time."""
    return len(tokens) >= _N_SAMPLE_CELLS and not any(
        is_numeric_or_date(token) or has_date_syntax(token) or parse_time_or_duration(token)
        for token in tokens[:_N_SAMPLE_CELLS]
    )


def _normalize_cell(cell: str) -> str:
    """Remove surrounding whitespace and single quotes, or the quote that escapes a formula."""
    token = unicodedata.normalize("NFC", cell.strip())
    if not token.startswith("'"):
        return token
    if token[1:].endswith("'"):
        return token[1:-1]
    return re.sub(r"^'(?=[=+@-])", "", token)


def _are_digit_identifiers(tokens: list[str]) -> bool:
    """Return whether `tokens` are digit strings that conversion to float would alter ("007")."""
    return all(map(str.isdigit, tokens)) and any(
        re.match(_ZERO_PADDED_OR_LONG_INTEGER, token) for token in tokens
    )
