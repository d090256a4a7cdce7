"""Each option of `read_table` is applied or refused, and typed files keep their values."""

import datetime as dt
import struct

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from scipy import sparse

import deepbelief as db
from deepbelief.data.column_table import ColumnTable
from deepbelief.exceptions import InputError

VALUES = np.array([[1, -999], [3, 4]])


@pytest.fixture(params=["npy", "npz", "idx", "parquet"])
def binary_path(request, tmp_path):
    path = tmp_path / f"table.{request.param}"
    match request.param:
        case "npy":
            np.save(path, VALUES)
        case "npz":
            sparse.save_npz(path, sparse.csr_array(VALUES))
        case "idx":
            header = b"\0\0\x0b\x02" + struct.pack(">2I", *VALUES.shape)
            path.write_bytes(header + VALUES.astype(">i2").tobytes())
        case "parquet":
            parquet.write_table(pa.table(list(VALUES.T), ["a", "b"]), path)
    return path


def test_missing_marker_applies_to_binary_formats(binary_path):
    table = ColumnTable.from_array(db.read_table(binary_path, na=["-999"]))
    assert_array_equal(table.cells, [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("name", "value"), [("skip", 1), ("header", False), ("sep", ";"), ("sheet", "0")]
)
def test_inapplicable_option_is_refused(binary_path, name, value):
    with pytest.raises(InputError, match=f"`{name}` does not apply"):
        db.read_table(binary_path, **{name: value})


@pytest.mark.parametrize("marker", ["-999", -999])
def test_single_value_is_accepted_for_a_list_option(tmp_path, marker):
    path = tmp_path / "table.csv"
    path.write_text("key,note,a,zone\nk,x,9,1\nl,y,-999,2\n")
    table = db.read_table(path, na=marker, id="key", ignore="note", categorical="zone")
    assert table.names == ["a", "zone"]
    assert table.get_column(0).to_list() == [9, None]
    assert len(table.categories[1]) == 2


def test_shards_are_read_in_natural_order(tmp_path):
    for index in range(12):
        np.save(tmp_path / f"part-{index}.npy", [[index]])
    assert_array_equal(db.read_table(tmp_path), np.arange(12)[:, None])


def test_int96_timestamp_does_not_overflow(tmp_path):
    path = tmp_path / "table.parquet"
    timestamps = [dt.datetime(2020, 1, 2, 3), dt.datetime(9999, 12, 31)]
    parquet.write_table(
        pa.table({"end": timestamps}),
        path,
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert db.read_table(path).get_column(0).to_list() == timestamps


def test_large_integer_class_labels_are_exact(tmp_path):
    path = tmp_path / "table.parquet"
    labels = [2**60, 2**60 + 1] * 4
    parquet.write_table(pa.table({"a": range(8), "label": labels}), path)
    _, y = db.read_table(path, "label")
    assert list(map(int, y)) == labels
