"""Memory maps, and .npy, .npz and IDX files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import deepbelief as db
from deepbelief.data.disk_storage import open_memmap_file
from deepbelief.exceptions import DataFormatError
from deepbelief.io.table_reading import read_labels
from deepbelief.utils.matrices import is_on_disk

ROWS = np.random.default_rng(0).normal(size=(60, 6))
ZIP_DIRECTORY_SIGNATURE = b"PK\x01\x02"


@pytest.fixture
def npy_path(tmp_path, monkeypatch):
    """Return a path for an array that is streamed from disk in several tiles."""
    monkeypatch.setattr("deepbelief.utils.matrices._MAX_STORED_BYTES", 0)
    monkeypatch.setattr("deepbelief.data.disk_storage._MAX_RESIDENT_BYTES", 200)
    return tmp_path / "rows.npy"


def replace_file(path, array):
    new_path = path.with_stem("new")
    np.save(new_path, array)
    new_path.replace(path)


def test_memory_map_keeps_its_values_after_its_file_is_replaced(npy_path):
    np.save(npy_path, ROWS)
    memory_map = np.load(npy_path, mmap_mode="r")
    replace_file(npy_path, -ROWS)
    assert_array_equal(open_memmap_file(memory_map), ROWS)


def test_unflushed_writes_to_a_memory_map_are_preserved(npy_path):
    memory_map = np.memmap(npy_path, float, "w+", shape=ROWS.shape)
    memory_map[:] = ROWS
    assert_array_equal(open_memmap_file(memory_map[::-2, 1::2]), ROWS[::-2, 1::2])
    assert_array_equal(memory_map, ROWS)


def test_replacing_a_streamed_file_raises_data_format_error(npy_path):
    np.save(npy_path, ROWS)
    X = db.read_table(npy_path)
    replace_file(npy_path, -ROWS)
    with pytest.raises(DataFormatError, match="changed while it was being read"):
        X[:5]


@pytest.mark.parametrize("shape", [(60, 6), (60, 2, 3)])
def test_fortran_order_file_is_streamed(npy_path, shape):
    np.save(npy_path, np.asfortranarray(ROWS.reshape(shape), ">f8"))
    X = db.read_table(npy_path)
    assert is_on_disk(X)
    for rows in slice(5, 50), slice(0, 0), np.array([59, 0, 0, 31]):
        assert_array_equal(X[rows], ROWS[rows])


def test_integer_labels_beyond_float64_precision_are_exact(tmp_path):
    labels = [2**60, 2**60 + 1, 2**60]
    np.save(tmp_path / "labels.npy", labels)
    (column,) = read_labels(str(tmp_path / "labels.npy"), len(labels)).values()
    assert column.to_list() == labels


def test_sparse_npz_with_corrupt_directory_is_rejected(tmp_path):
    path = tmp_path / "rows.npz"
    sparse.save_npz(path, sparse.csr_array(ROWS))
    content = bytearray(path.read_bytes())
    # A large comment length in the first directory entry hides the other entries.
    content[content.index(ZIP_DIRECTORY_SIGNATURE) + 33] = 0x7F
    path.write_bytes(content)
    with pytest.raises(DataFormatError, match=r"lists 1 of \d members"):
        db.read_table(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\0\0\x08", "has 3 bytes"),
        (b"\0\0\x07\x01\0\0\0\0", "type code is 0x07"),
        (b"\0\0\x08\x03\0\0\0\1", "declares 3 axes"),
    ],
)
def test_invalid_idx_header_error_names_the_field(tmp_path, content, message):
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(DataFormatError, match=message):
        db.read_table(tmp_path / "images")
