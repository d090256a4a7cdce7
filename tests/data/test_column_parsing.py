"""Type inference and parsing of one column, from Python lists and from Arrow strings."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from deepbelief.data.column_parsing import parse_column
from deepbelief.data.column_type import ColumnType, Notation
from deepbelief.data.source_column import CellError, SourceColumn, TextOptions

TOKYO_NOON = dt.datetime(2023, 6, 23, 3, tzinfo=dt.UTC)


@pytest.fixture(params=[list, pa.array], ids=["list", "arrow"])
def parse_text(request):
    def parse_cells(cells, column_type=None, **options):
        return parse_column(SourceColumn(request.param(cells), TextOptions(**options)), column_type)

    return parse_cells


@pytest.mark.parametrize(
    ("cells", "logical_type", "expected_values"),
    [
        (["1", "2", "NA"], "integer", [1, 2, None]),
        (["02134", "54775"], "text", ["02134", "54775"]),
        (["1,5", "1.799"], "number", [1.5, 1799]),
        (["$(350.00)", "$-", "12.5-", "USD 7670"], "number", [-350, 0, -12.5, 7670]),
        (["($1,200.50)", " $ -   ", "3 EUR"], "number", [-1200.5, 0, 3]),
        (["SKU 100", "SKU 200"], "text", ["SKU 100", "SKU 200"]),
        (["1.2.3", "1.10.0"], "text", ["1.2.3", "1.10.0"]),
        (["20230623", ""], "date", [dt.date(2023, 6, 23), None]),
        (["20230623", "20231399"], "integer", [20230623, 20231399]),
        (["2023-01"], "date", [dt.date(2023, 1, 1)]),
        (["Mar-2023", "May-2023"], "date", [dt.date(2023, 3, 1), dt.date(2023, 5, 1)]),
        (["7/14/62", "8/1/71"], "date", [dt.date(1962, 7, 14), dt.date(1971, 8, 1)]),
        (["7/14/99", "8/1/03"], "date", [dt.date(1999, 7, 14), dt.date(2003, 8, 1)]),
        (["13:08", "12:30 AM"], "time_of_day", [dt.time(13, 8), dt.time(0, 30)]),
        (["36:00", "1 days 12:00:00", "PT36H"], "duration", [dt.timedelta(hours=36)] * 3),
        (["2023-06-23 03:00:00 UTC"], "time", [TOKYO_NOON]),
        (["2023-06-23T12:00+09:00", "2023-06-23T03:00Z"], "time", [TOKYO_NOON] * 2),
        (["2023-06-23T03:00Z", "2023-06-23 03:00:00 UTC"], "time", [TOKYO_NOON] * 2),
        (["M", "F", "NA"], "text", ["M", "F", None]),
    ],
)
def test_type_is_inferred_from_text(parse_text, cells, logical_type, expected_values):
    column, warning = parse_text(cells)
    assert (column.logical_type, column.to_list(), warning) == (logical_type, expected_values, None)


def test_na_among_uppercase_codes_is_a_code(parse_text):
    column, warning = parse_text(["NA", "EU", "APAC", ""])
    assert column.to_list() == ["NA", "EU", "APAC", None]
    assert "'NA' among codes" in warning
    assert parse_text(["NA", "EU"], missing_markers=("NA",)).column.to_list() == [None, "EU"]


@pytest.mark.parametrize(
    "cells",
    [
        ["2023-01-05", "2023-01-06", "TBD"],
        ["2023-01-05", "2023-01-06", "2023-02-30"],
        ["20230105", "20230106", "TBD"],
        ["10:30", "11:45", "TBD"],
        ["1.5", "2.5", "#NULL!", "#NULL!", "#NULL!"],
    ],
)
def test_error_names_the_invalid_cell(parse_text, cells):
    with pytest.raises(CellError, match=repr(cells[2])) as error_info:
        parse_text(cells)
    assert error_info.value.row_index == 2


def test_stored_date_notation_resolves_an_ambiguous_batch(parse_text):
    column_type = parse_text(["7/14/32", "8/1/71"]).column.column_type
    assert parse_text(["1/2/35"], column_type).column.to_list() == [dt.date(1935, 1, 2)]
    with pytest.raises(CellError, match="not a date in the format '%m/%d/%y'"):
        parse_text(["25/2/35"], column_type)
    with pytest.raises(CellError, match="day-first or month-first"):
        parse_text(["1/2/35"])


def test_declared_categories_keep_their_text(parse_text):
    cells = ["250.1", "250.10"]
    assert parse_text(cells, ColumnType("category")).column.to_list() == cells


def test_stored_decimal_separator_applies_to_text_only():
    column_type = ColumnType("number", Notation(decimal=","))
    column, _ = parse_column(SourceColumn([1.799, "1.799", "2,5"]), column_type)
    assert column.to_list() == [1.799, 1799, 2.5]


def test_date_format_applies_to_integers():
    source = SourceColumn(pa.array([20230623]), TextOptions(date_format="%Y%m%d"), is_typed=True)
    assert parse_column(source).column.to_list() == [dt.date(2023, 6, 23)]


@pytest.mark.parametrize(
    ("values", "expected_values"),
    [
        ([Decimal("1.25"), None], [1.25, None]),
        ([dt.timedelta(minutes=90), None], [dt.timedelta(minutes=90), None]),
        ([dt.time(13, 8), None], [dt.time(13, 8), None]),
        ([dt.date(9999, 12, 31), None], [dt.date(9999, 12, 31), None]),
        (["1", "NA", None], ["1", "NA", None]),
        ([5, -999], [5, None]),
        ([[1], [2]], [None, None]),
    ],
)
def test_typed_cells_keep_their_values(values, expected_values):
    source = SourceColumn(pa.array(values), TextOptions(missing_markers=("-999",)), is_typed=True)
    assert parse_column(source).column.to_list() == expected_values
