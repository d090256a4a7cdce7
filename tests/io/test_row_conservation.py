"""Every row and cell of a text file or a workbook reaches the model unchanged."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import deepbelief as db
from deepbelief.exceptions import DataFormatError
from deepbelief.io.format_detection import open_reader
from deepbelief.io.options import ReadOptions


@pytest.fixture
def read_text(tmp_path):
    def write_and_read_table(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return db.read_table(path, **options)

    return write_and_read_table


def list_columns(table):
    return [table.get_column(index).to_list() for index in range(table.shape[1])]


@pytest.mark.parametrize("values", [[None, 1, 2, 3], [1, None, 2, 3], [1, 2, 3, None]])
@pytest.mark.parametrize("names", ["a", "abc"])
def test_row_of_missing_values_is_kept(read_text, names, values):
    text = pd.DataFrame(dict.fromkeys(names, values)).to_csv(index=False)
    assert list_columns(read_text(text)) == [values] * len(names)


def test_empty_line_in_a_single_column_is_a_missing_value(read_text):
    assert list_columns(read_text("a\n1\n2\n\n3\n4\n\n")) == [[1, 2, None, 3, 4]]


def test_blank_row_is_not_a_training_row(read_text):
    X, y = read_text("a,y\n1,u\n,\n2,v\n,\n", target="y")
    assert list_columns(X) == [[1, 2]]
    assert y.tolist() == ["u", "v"]


def test_last_row_with_one_text_value_is_not_a_footer(read_text):
    table = read_text("city,a,b\nOslo,1,2\nRome,3,4\nNew York,,\n")
    assert list_columns(table)[0] == ["Oslo", "Rome", "New York"]


@pytest.mark.parametrize(
    ("text", "expected_cells"),
    [
        ('n,s\n1,"say ""a"" , then b"\n2,x\n', ['say "a" , then b', "x"]),
        ('n,s\n"1" , "say ""a"" , then b" \n2,x\n', ['say "a" , then b', "x"]),
        ('n\ts\tm\n1\tx\t1\n2\t"\t2\n3\ty\t3\n4\t"\t4\n', ["x", '"', "y", '"']),
        ('n\ts\n1\tx\n2\t"\n3\t"\n4\t"\n', ["x", '"', '"', '"']),
        ('n\ts\tm\n1\tx\ty\n2\t"\t"\n3\tz\ty\n', ["x", '"', "z"]),
        ('n\ts\n1\t"Hi" she said\n2\tx\n', ['"Hi" she said', "x"]),
        ('n,s\n1,"a\n\nb, c"\n2,","\n', ["a\n\nb, c", ","]),
        ('n,s\n1,"\na, b\nc"\n2,x\n3,y\n', ["\na, b\nc", "x", "y"]),
    ],
)
def test_quotes_in_cells_are_preserved(tmp_path, text, expected_cells):
    path = tmp_path / "table.txt"
    path.write_bytes(text.encode())
    assert open_reader(str(path), ReadOptions()).get_cells(1) == expected_cells


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("name,mass,length\n,kg,cm\n", ["name", "mass", "length"]),
        ("name,mass,length\n(text),[m],[m]\n", ["name", "mass", "length"]),
        ("name,body,\n,mass,length\n", ["name", "mass", "length"]),
        ("name,body,body\n,mass,length\n", ["name", "mass", "length"]),
    ],
)
def test_second_header_row_is_not_data(read_text, header, expected_names):
    with pytest.warns(UserWarning, match="Line 2 .*second header row"):
        table = read_text(header + "u,1,2\nv,3,4\nw,5,6\n")
    assert table.names == expected_names
    assert list_columns(table)[1:] == [[1, 3, 5], [2, 4, 6]]


def test_repeated_names_are_qualified_by_their_group(read_text):
    with pytest.warns(UserWarning, match="second header row"):
        table = read_text("a,,b,\nx,y,x,y\n1,2,3,4\n5,6,7,8\n")
    assert table.names == ["a x", "a y", "b x", "b y"]


def test_invalid_first_row_is_not_a_second_header_row(read_text):
    with pytest.raises(DataFormatError, match="line 2, column 'score' contains 'TBD'"):
        read_text("name,score\nu,TBD\nv,1\nw,2\nx,3\n")


def test_hyphen_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a,b\n1,2\n")))
    assert list_columns(db.read_table("-")) == [[1], [2]]


def test_line_longer_than_16_mib_is_read(read_text):
    n_columns = 200
    line = ",".join(["x" * 2**17] * n_columns) + "\n"
    assert read_text(line, header=False).shape == (1, n_columns)


@pytest.fixture
def workbook(tmp_path):
    return xlsxwriter.Workbook(tmp_path / "table.xlsx")


def add_sheet(workbook, rows):
    sheet = workbook.add_worksheet()
    for row_index, row in enumerate(rows):
        sheet.write_row(row_index, 0, row)
    return sheet


def read_workbook(workbook, **options):
    workbook.close()
    return list_columns(db.read_table(workbook.filename, **options))


def test_merged_value_fills_its_range(workbook):
    sheet = add_sheet(workbook, [[], ["k", "a", "b"], [None, 1, 2], [None, 3, 4], ["v", 5, 6]])
    sheet.merge_range("A1:C1", "A title")
    sheet.merge_range("A3:A4", "u")
    assert read_workbook(workbook) == [["u", "u", "v"], [1, 3, 5], [2, 4, 6]]


def test_hidden_sheet_is_not_selected(workbook):
    add_sheet(workbook, [["a"], [1], [2]])
    add_sheet(workbook, [["b", "c"], [3, 4], [5, 6]]).hide()
    assert read_workbook(workbook) == [[1, 2]]


def test_formula_error_is_reported(workbook):
    sheet = add_sheet(workbook, [["a", "b"], [1, 2], [3, None], [5, 6]])
    sheet.write_formula("B3", "=1/0", None, "#DIV/0!")
    with (
        pytest.warns(UserWarning, match="formula error"),
        pytest.raises(DataFormatError, match="line 3, column 'b' contains '#DIV/0!'"),
    ):
        read_workbook(workbook)
    assert list_columns(db.read_table(workbook.filename, na="#DIV/0!"))[1] == [2, None, 6]


def test_numeric_workbook_cell_ignores_the_decimal_separator(workbook):
    add_sheet(workbook, [["a", "b"], [1.799, "2,5"], [], [2.125, "3,5"]])
    columns = read_workbook(workbook, decimal=",")
    np.testing.assert_equal(columns, [[1.799, None, 2.125], [2.5, None, 3.5]])
