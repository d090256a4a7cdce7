"""`predict` and `impute` give one result per row, and known cells are unchanged."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.helpers import parse_csv

N_ROWS = 40
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=N_ROWS), "b": RNG.normal(size=N_ROWS)})


def write_frame(frame, path):
    if path.endswith(".xlsx"):
        frame.to_excel(path, index=False, engine="xlsxwriter")
    else:
        frame.to_csv(path, index=False)


@pytest.mark.parametrize("path", ["test.csv", "test.xlsx"])
def test_predictions_stay_aligned_after_a_blank_row(run_command, path):
    write_frame(FRAME.assign(y=FRAME.a), "train.csv")
    run_command("train train.csv --target y --epochs 1 --pretrain-epochs 0 -o model")
    expected_rows = parse_csv(run_command("predict model train.csv"))[1].astype(float)
    write_frame(FRAME.mask(FRAME.index.to_series() == 3, axis=0), path)
    rows = parse_csv(run_command(f"predict model {path}"))[1].astype(float)
    np.testing.assert_allclose(rows[4:], expected_rows[4:], atol=1e-5)


def test_impute_keeps_the_text_of_known_cells(run_command):
    lines = [f"{index % 7}.50, u{index % 2} " for index in range(N_ROWS)]
    lines[5] = ","
    Path("table.csv").write_text("\n".join(["a,b", *lines, ""]))
    run_command("train table.csv --epochs 1 -o model")
    output_lines = run_command("impute model table.csv").splitlines()[1:]
    assert all(output_lines.pop(5).split(","))
    assert output_lines == lines[:5] + lines[6:]


def test_impute_keeps_parquet_types_and_values(run_command):
    indices = np.arange(N_ROWS)
    is_missing = indices == 2
    nanoseconds = 1_700_000_000_123_456_789 + indices * 10**14
    columns = {
        "key": pa.array(2**60 + indices),
        "single": pa.array(FRAME.a.to_numpy(np.float32), mask=is_missing),
        "count": pa.array(indices.astype(np.int16), mask=is_missing),
        "price": pa.array([Decimal(int(index)) / 4 for index in indices], mask=is_missing),
        "delay": pa.array([dt.timedelta(hours=int(index)) for index in indices], mask=is_missing),
        "time": pa.array(nanoseconds, pa.timestamp("ns", "Asia/Tokyo"), mask=is_missing),
        "tags": pa.array([[index] for index in indices]),
        "address": pa.array([{"zone": index} for index in indices]),
    }
    table = pa.table(columns)
    parquet.write_table(table, "table.parquet")
    run_command("train table.parquet --id key --epochs 1 -o model")
    assert "'tags'" in run_command.messages
    assert "'address'" in run_command.messages
    run_command("impute model table.parquet -o imputed.parquet")
    imputed_table = parquet.read_table("imputed.parquet")
    assert imputed_table.filter(~is_missing).equals(table.filter(~is_missing))
    assert imputed_table.drop_null().num_rows == N_ROWS

    rows = parse_csv(run_command("score model table.parquet"))[1]
    assert list(map(int, rows[:, 0])) == columns["key"].to_pylist()


def test_inspect_reports_the_invalid_cell_if_no_other_column_is_usable(run_command):
    values = [*range(30), "#NULL!", *range(9)]
    write_frame(pd.DataFrame({"name": [f"c{i}" for i in range(N_ROWS)], "x": values}), "table.csv")
    assert "line 32, column 'x' contains '#NULL!'" in run_command("inspect table.csv", 1)


def test_inspect_names_an_extreme_cell(run_command):
    write_frame(FRAME.assign(b=FRAME.b.mask(FRAME.index == 7, 9999)), "table.csv")
    _, rows = parse_csv(run_command("inspect table.csv"))
    assert rows[0, -1] == ""
    assert "line 9 contains 9999" in rows[1, -1]
