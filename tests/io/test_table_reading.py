import csv
import datetime as dt
import gzip
import io
import struct
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import deepbelief as db
from deepbelief.data.column_table import ColumnTable
from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.options import ReadOptions
from deepbelief.io.table_reading import parse_table, read_labels

VALUES = np.array([[1.5, -2, 3], [4, 5.25, 6]])
IDX_CONTENT = b"\0\0\x08\x03" + struct.pack(">3I", 2, 2, 3) + bytes(range(12))


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="data"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_content


def read_columns(path, **options):
    table = ColumnTable.from_array(parse_table(path, ReadOptions(**options)).values)
    return [table.get_column(index).to_list() for index in range(table.shape[1])]


def serialize_arrays(save_function, *args, **kwargs):
    stream = io.BytesIO()
    save_function(stream, *args, **kwargs)
    return stream.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n4,5.25,6",
        "\ufeffa,b,c\r\n1.5,-2,3\r\n4,5.25,6\r\n\r\n",
        "a,b,c\r1.5,-2,3\r4,5.25,6\r",
        "  1.5   -2 3\n4 5.25 6\n",
        "a\tb\tc\n1.5\t-2\t3\n4\t5.25\t6\n",
        "a;b;c\n1,5;-2;3\n4;5,25;6\n",
        '"a","b","c"\n"1,5","-2","3"\n"4","5,25","6"\n',
        "a, b, c\n1.5, -2, 3\n\n4, 5.25, 6\n",
        "My table,,\n\na,b,c\n1.5,-2,3\n4,5.25,6\n",
        "sep=;\na;b;c\n1.5;-2;3\n4;5.25;6\n",
        "# made by savetxt\n1.5e+00 -2e0 3\n4 5.25 6\n",
        "a,b,c\r\n1.5,-2,3\n4,5.25,6\r",
        "a|b|c\n1.5|\u22122|+3\n4|5.25|6\n",
        "a,b,c\n150%,(2),$3.00\n400%,5.25,$6.00\n",
        "a,b,c\n1.5,-2,3\na,b,c\n4,5.25,6\n",
        '"a" , "b" , "c"\n"1.5" , "-2" , "3"\n4 , 5.25 , 6\n',
        "Prices, by year and town, as of May\n;;\nin euros\na;b;c\n1,5;-2;3\n4;5,25;6\n",
        "a,b,c,\n1.5,-2,3,\n4,5.25,6,\n",
    ],
)
def test_csv_dialects_are_detected(write_file, text):
    assert_array_equal(read_columns(write_file(text)), VALUES.T)


def test_repeated_period_is_a_thousands_separator(write_file):
    assert read_columns(write_file("1.000.025;1.200\n2.002.945;7\n")) == [
        [1000025, 2002945],
        [1200, 7],
    ]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content",
    [
        serialize_arrays(np.save, VALUES),
        serialize_arrays(np.savez, X=VALUES, y=[0, 1]),
        b"1.5 -2 3\n4 5.25 6",
    ],
    ids=["npy", "npz", "text"],
)
def test_format_is_detected_from_content(write_file, content, compress):
    assert_array_equal(read_columns(write_file(compress(content))), VALUES.T)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_idx_rows_are_flattened(write_file, compress):
    table = parse_table(write_file(compress(IDX_CONTENT)))
    assert_array_equal(table.values, np.arange(12).reshape(2, 6))
    assert table.file_schema.row_shape == (2, 3)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_sparse_npz_stays_sparse(write_file, compress):
    content = serialize_arrays(sparse.save_npz, sparse.csc_array(VALUES))
    assert_array_equal(parse_table(write_file(compress(content))).values.toarray(), VALUES)


def test_npz_array_is_selected_by_key(write_file):
    path = write_file(
        serialize_arrays(np.savez, train=VALUES, test=-VALUES, y=["b", "a"]), "both.npz"
    )
    assert_array_equal(parse_table(f"{path}:test").values, -VALUES)
    assert read_labels(path, 2)["0"].to_list() == ["b", "a"]
    with pytest.raises(DataFormatError, match=r"FILE\.npz:NAME"):
        parse_table(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4,5\n6,7\n", "line 2 has 3 cells"),
        ("1,2\n3,inf\n4,5\n", "line 2, column '1' contains 'inf'"),
        ("a,b\n1,2\n\n3,4\n5,six\n7,8\n", "line 5, column 'b' contains 'six' .*`na`"),
        ("1,x,3\n4,5,6\n", "`header=True` or `header=False`"),
        ("0,1,2\n4,5,6\n", "`header=True` or `header=False`"),
        ("a;b\n1,234;5\n6;7\n", "`decimal=','` or `thousands=','`"),
        ("a;b\n1.234;5\n6;7\n", r"`decimal='\.'` or `thousands='\.'`"),
        ("a,b\n01/02/2020,1\n03/04/2020,2\n", "line 2.*day-first.*`date_format='%d/%m/%Y'`"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3 has an unclosed quote"),
        ("a,é\n1,2".encode("utf-16"), "`encoding`"),
        ("a,é\n1,2".encode("utf-16-le"), "`encoding`"),
        ("a,é\n1,2".encode("cp1252"), "`encoding`"),
        (b"PAR1 without a footer", "invalid Parquet file"),
        (b"PK\x03\x04 without a directory", "invalid zip archive"),
        (IDX_CONTENT[:-1], "declares 12 bytes of data, but 11 follow"),
        (b"\0\0\x08\x02" + b"\xff" * 8, "IDX header declares"),
        (gzip.compress(IDX_CONTENT)[:-9], "invalid gzip data"),
        (serialize_arrays(np.save, np.array([{}]), allow_pickle=True), "[Oo]bject"),
    ],
)
def test_malformed_file_raises_data_format_error(write_file, content, message):
    with pytest.raises(DataFormatError, match=f"Cannot read .*{message}"):
        parse_table(write_file(content))


@pytest.mark.parametrize(
    ("name", "value"),
    [("sep", "ab"), ("decimal", ";"), ("skip", -1), ("encoding", "hex"), ("sheet", "0")],
)
def test_invalid_option_is_named_in_the_error(write_file, name, value):
    with pytest.raises(InputError, match=f"`{name}`"):
        db.read_table(write_file("a,b\n1,2\n"), **{name: value})


@pytest.mark.parametrize("error_type", [ValueError, RuntimeError, SyntaxError])
def test_parser_bug_is_not_reported_as_a_malformed_file(write_file, monkeypatch, error_type):
    injected_error = error_type("bug")
    monkeypatch.setattr("deepbelief.io.base_reader.parse_column", Mock(side_effect=injected_error))
    with pytest.raises(error_type) as exception_info:
        parse_table(write_file("a,b\n1,2\n"))
    assert exception_info.value is injected_error


def test_long_field_is_read_without_changing_the_csv_field_size_limit(write_file):
    field_size_limit = csv.field_size_limit()
    assert read_columns(write_file(f"a,b\n1,{'x' * (field_size_limit + 1)}\n"))[0] == [1]
    assert csv.field_size_limit() == field_size_limit


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1,2\n4,5,6\n", {"header": True}, [[4], [5], [6]]),
        ("0,1,2\n4,5,6\n", {"header": False}, [[0, 4], [1, 5], [2, 6]]),
        ("a;b\n1,234;5\n", {"decimal": ","}, [[1.234], [5]]),
        ("a;b\n1,234;5\n", {"thousands": ","}, [[1234], [5]]),
        ("a;b\n1.234;5,5\n2 000;1\n", {}, [[1234, 2000], [5.5, 1]]),
        ('a,b\n"1,234",5.5\n"1,234,567.5",1\n', {}, [[1234, 1234567.5], [5.5, 1]]),
        ("a,b\n1,NA\n?,x\n-,None\n2,\n", {}, [[1, None, None, 2], [None, "x", "None", None]]),
        ("a,b\n-99,NA\n2,x\nNA,x\n", {"na": ("-99",)}, [[None, 2, None], ["NA", "x", "x"]]),
        ("a,b\nTRUE,007\nfalse,12\n", {}, [[True, False], ["007", "12"]]),
        ("a,b\n1,é\n".encode("cp1252"), {"encoding": "cp1252"}, [[1], ["é"]]),
        ("7,8,9\na:b\n1:2\n", {"skip": 1, "sep": ":"}, [[1], [2]]),
        ("a,b\n1,'-1'\n2,'1'\n", {}, [[1, 2], [-1, 1]]),
        ('a,b\n1,\'=x\n2,"two\nlines"\n', {}, [[1, 2], ["=x", "two\nlines"]]),
        (
            "red,small\nblue,small\nred,big\n",
            {},
            [["red", "blue", "red"], ["small", "small", "big"]],
        ),
        ("hue,size\nblue,small\nred,big\n", {}, [["blue", "red"], ["small", "big"]]),
        ('"a"\t"b"\n"r1"\t1\t2\n"r2"\t3\t4\n', {}, [["r1", "r2"], [1, 3], [2, 4]]),
        ("a\n01/02/2020\n13/02/2020\n", {}, [[dt.date(2020, 2, 1), dt.date(2020, 2, 13)]]),
        ("a\n01/02/2020\n", {"date_format": "%m/%d/%Y"}, [[dt.date(2020, 1, 2)]]),
        ("a\n2020-01-02 03:04:05\n", {}, [[dt.datetime(2020, 1, 2, 3, 4, 5)]]),
    ],
)
def test_cells_are_parsed_to_typed_values(write_file, text, options, expected):
    assert read_columns(write_file(text), **options) == expected


def test_decimal_separator_is_detected_beyond_the_first_chunk(write_file):
    text = "a;b\n" + "1;2\n" * 70_000 + "2,7;3\n"
    assert [column[-2:] for column in read_columns(write_file(text))] == [[1, 2.7], [2, 3]]


@pytest.mark.parametrize(
    ("last_line", "message", "last_value"),
    [
        ("Total,4,6\n", "Line 4 .*Total.* skipped", 4),
        ("\nSource: a survey\n", "Line 5 .* skipped", 4),
        ("z,5\n", "Line 4 has only 2 of 3 cells", None),
    ],
)
def test_footer_or_short_row_warns_with_its_line_number(write_file, last_line, message, last_value):
    with pytest.warns(UserWarning, match=message):
        assert read_columns(write_file("k,a,b\nx,1,2\ny,3,4\n" + last_line))[2][-1] == last_value


def test_frequent_text_in_low_cardinality_numbers_makes_the_column_categorical(write_file):
    with pytest.warns(UserWarning, match=r"'3\+' among numbers"):
        assert read_columns(write_file("n\n" + "0\n1\n2\n3+\n" * 10))[0][:4] == [
            "0",
            "1",
            "2",
            "3+",
        ]


TYPED_COLUMNS = [
    [1, 2],
    [0.5, None],
    ["x", "=y"],
    [True, False],
    [dt.date(2020, 1, 2), dt.date(2021, 3, 4)],
]


def test_workbook_table_is_located_and_keeps_its_types(tmp_path):
    path = str(tmp_path / "table.xlsx")
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as workbook:
        workbook.add_worksheet("cover").write(0, 0, "About this book")
        sheet = workbook.add_worksheet("rows")
        sheet.write(1, 1, "A title")
        date_format = workbook.add_format({"num_format": "dd/mm/yy"})
        for index, (name, cells) in enumerate(zip("abcde", TYPED_COLUMNS, strict=True)):
            cell_format = date_format if name == "e" else None
            sheet.write_column(3, 2 * index + 1, [name, *cells], cell_format)
    assert read_columns(path) == TYPED_COLUMNS
    assert read_columns(path, sheet="1") == TYPED_COLUMNS
    with pytest.raises(InputError, match=r"no sheet 'x'.*\['cover', 'rows'\]"):
        read_columns(path, sheet="x")


def test_parquet_keeps_types_and_ignores_index_and_partition_directory(tmp_path):
    (tmp_path / "run=3").mkdir()
    frame = pd.DataFrame(dict(zip("abcde", TYPED_COLUMNS, strict=True)), index=[7, 3])
    (tmp_path / "run=3/g[1].parquet").write_bytes(frame.to_parquet())
    assert read_columns(str(tmp_path / "run=3/g[1].parquet")) == TYPED_COLUMNS


@pytest.mark.parametrize("target", ["kind", "1", "-2", "KIND"])
def test_target_is_selected_by_name_or_index(write_file, target):
    table = parse_table(write_file('a,kind,b\n1,"x, y",2\n3,z,4\n'), targets=[target])
    assert table.values.names == ["a", "b"]
    assert table.targets["kind"].to_list() == ["x, y", "z"]
    assert_array_equal(table.values.cells, [[1, 2], [3, 4]])


def test_input_schema_resolves_ambiguities_in_inference_files(write_file):
    training_text = "a;kind;b;day\n1,5;x;07;13/02/2020\n3;y;x;14/02/2020\n"
    schema = parse_table(write_file(training_text), targets=["kind"]).make_input_schema()
    for text in "day;b;note;A\n01/02/2020;7;hi;1,234", "1,234;x;7;01/02/2020", "1,234;7;01/02/2020":
        table = parse_table(write_file(text), input_schema=schema).values
        assert table.to_array().tolist() == [[1.234, "7", dt.date(2020, 2, 1)]]
    with pytest.raises(DataFormatError, match=r"lacks the columns \['a'\]"):
        parse_table(write_file("b,day\n2,\n"), input_schema=schema)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1\n0\n1\n", [1, 0, 1]),
        ("label\r\n1.0\r\n0.000e+00\r\n1\r\n", [1, 0, 1]),
        ("kind\ncat\ndog\ncat\n", ["cat", "dog", "cat"]),
        ("cat\ndog\ndog\n", ["cat", "dog", "dog"]),
        ("007\n7\n07\n", ["007", "7", "07"]),
    ],
)
def test_label_file_header_is_detected(write_file, text, labels):
    assert [column.to_list() for column in read_labels(write_file(text), 3).values()] == [labels]


@pytest.mark.parametrize("text", ["1\n0\n", "label\n1\n0\n", "1\n0\n1\n0\n", "1,0\n0,1\n1,0\n"])
def test_labels_with_wrong_shape_are_rejected(write_file, text):
    with pytest.raises(DataFormatError, match="labels"):
        read_labels(write_file(text), 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(
    st.text('01.,;-e \t\n\r"#a/%?', max_size=30).map(str.encode)
    | st.binary(max_size=20).map(lambda suffix: b"\0\0\x08" + suffix)
)
def test_random_content_is_parsed_or_raises_data_format_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzz"
    path.write_bytes(content)
    try:
        values = parse_table(str(path)).values
    except DataFormatError as error:
        assert str(error).startswith(f"Cannot read {path}: ")  # noqa: PT017
    else:
        cells = ColumnTable.from_array(values).cells
        assert cells.size
        assert not np.isinf(cells).any()
