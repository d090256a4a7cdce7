"""Values that are written to a workbook, and read back by an independent library."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pytest
from python_calamine import CalamineWorkbook

from deepbelief.exceptions import InputError
from deepbelief.io.writers import OutputTable, write_table


def write_and_read_cell(path, value):
    write_table(path, OutputTable(["value", "row"], [[value], [1]]))
    workbook = CalamineWorkbook.from_path(path)
    return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()[1][0]


@pytest.mark.parametrize(
    "value",
    [
        0.1 + 0.2,
        1e-300,
        10**15 - 1,
        True,
        "=1+1",
        "<r>text</r>",
        pytest.param("x" * 32_767, id="longest_text"),
        dt.date(1900, 3, 1),
        dt.datetime(2020, 1, 2, 3, 4, 5),
        dt.time(3, 4, 5),
        dt.timedelta(hours=30),
    ],
)
def test_representable_value_round_trips(tmp_path, value):
    assert write_and_read_cell(tmp_path / "table.xlsx", value) == value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2**53 + 1, "9007199254740993"),
        (np.int64(-(2**53) - 1), "-9007199254740993"),
        (Decimal("0.12345678901234567890"), "0.12345678901234567890"),
        (dt.date(1850, 6, 1), "1850-06-01"),
        (dt.datetime(1900, 1, 1, 12), "1900-01-01T12:00:00"),
        (dt.datetime(2020, 1, 2, tzinfo=dt.UTC), "2020-01-02T00:00:00+00:00"),
        (dt.time(3, 4, 5, 6), "03:04:05.000006"),
        (math.inf, "inf"),
        (math.nan, ""),
        ([1, 2], "[1, 2]"),
    ],
)
def test_unrepresentable_value_is_stored_as_text(tmp_path, value, expected):
    assert write_and_read_cell(tmp_path / "table.xlsx", value) == expected


@pytest.mark.parametrize("text", ["x" * 40_000, "😀" * 20_000], ids=["ascii", "surrogate_pairs"])
def test_overlong_text_is_rejected(tmp_path, text):
    with pytest.raises(InputError, match=r"Row 2, column 1 .* 40,000 characters"):
        write_and_read_cell(tmp_path / "table.xlsx", text)
    assert not list(tmp_path.iterdir())
