"""Parquet output of columns that have no single Arrow type."""

import pytest
from pyarrow import parquet

from deepbelief.io.writers import OutputTable, write_table


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([[1, "pending", None]], ["1", "pending", None]),
        ([[2**70, 1]], [str(2**70), "1"]),
        ([[None], ["a"]], [None, "a"]),
    ],
    ids=["mixed_types", "integer_overflow", "missing_first_chunk"],
)
def test_column_without_an_arrow_type_is_stored_as_text(tmp_path, chunks, expected):
    path = tmp_path / "table.parquet"
    write_table(path, (OutputTable(["id"], [cells]) for cells in chunks))
    assert parquet.read_table(path)["id"].to_pylist() == expected
