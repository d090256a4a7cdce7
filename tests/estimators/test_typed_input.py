"""A fitted model parses later input by its stored column types, whatever the container."""

import datetime as dt
import tracemalloc
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from sklearn.model_selection import train_test_split

import deepbelief as db
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.table_reading import parse_table

N_ROWS = 60
TOKYO = ZoneInfo("Asia/Tokyo")


def fit_rbm(X, **params):
    return db.RBM(4, n_epochs=1, random_state=0, **params).fit(X)


def make_frame(**columns):
    """Return `N_ROWS` rows that cycle through each of `columns`, and a random column "x"."""
    cycled_columns = {name: (values * N_ROWS)[:N_ROWS] for name, values in columns.items()}
    return pd.DataFrame(cycled_columns | {"x": np.random.default_rng(0).normal(size=N_ROWS)})


def draw_columns(seed):
    """Return a column of every type as Python values, of which about 10% are None."""
    rng = np.random.default_rng(seed)
    start = dt.datetime(2020, 1, 1)
    value_pools = {
        "number": rng.normal(size=30).round(3).tolist(),
        "integer": rng.integers(-50, 50, 30).tolist(),
        "decimal": [Decimal(cents).scaleb(-2) for cents in rng.integers(1, 9999, 30).tolist()],
        "boolean": [True, False],
        "engine": ["1.0", "2.0", "electric"],
        "zip": ["02134", "54775", "10001"],
        "code": ["250.1", "250.10"],
        "region": ["NA", "EU", "APAC"],
        "date": [start.date() + dt.timedelta(days) for days in rng.integers(0, 900, 30).tolist()],
        "time": [start + dt.timedelta(0, step) for step in rng.integers(0, 10**7, 30).tolist()],
        "instant": [dt.datetime(2020, 1, 1, hour, tzinfo=TOKYO) for hour in range(24)],
        "clock": [dt.time(hour, 30) for hour in range(1, 24)],
        "duration": [dt.timedelta(hours=hours) for hours in range(1, 60)],
    }
    return {
        name: [None if rng.random() < 0.1 else pool[rng.integers(len(pool))] for _ in range(N_ROWS)]
        for name, pool in value_pools.items()
    }


def write_workbook(path, columns):
    number_formats = {
        dt.date: "yyyy-mm-dd",
        dt.datetime: "yyyy-mm-dd hh:mm:ss",
        dt.time: "hh:mm:ss",
        dt.timedelta: "[h]:mm:ss",
    }
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        formats = {
            value_type: workbook.add_format({"num_format": number_format})
            for value_type, number_format in number_formats.items()
        }
        for column_index, (name, values) in enumerate(columns.items()):
            for row_index, value in enumerate([name, *values]):
                is_zoned = isinstance(value, dt.datetime) and value.tzinfo is not None
                cell = value.isoformat() if is_zoned else value  # Workbooks have no time zones.
                sheet.write(row_index, column_index, cell, formats.get(type(cell)))


def make_containers(columns, directory, rbm):
    """Return the same table as each kind of data frame and as each file format."""
    input_schema = InputSchema.from_column_schema(
        rbm.feature_names_in_.tolist(), rbm.encoder_.schema, None
    )
    polars_frame = pl.DataFrame(columns)
    object_frame = pd.DataFrame(columns, dtype=object)
    object_frame.to_csv(directory / "table.csv", index=False)
    polars_frame.write_parquet(directory / "table.parquet")
    write_workbook(directory / "table.xlsx", columns)
    return {
        "polars": polars_frame,
        "pyarrow": polars_frame.to_arrow(),
        "pandas": pd.DataFrame(columns),
        "objects": object_frame,
        **{
            suffix: parse_table(
                str(directory / f"table.{suffix}"), input_schema=input_schema
            ).values
            for suffix in ("csv", "parquet", "xlsx")
        },
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_features_are_independent_of_format_batch_and_column_order(seed, tmp_path):
    columns = draw_columns(seed)
    fit_rbm(pl.DataFrame(columns)).save(tmp_path / "model.dbm")
    rbm = db.load(tmp_path / "model.dbm")
    assert not rbm.encoder_.schema.ignored_columns
    expected_features = rbm.transform(pl.DataFrame(columns))

    rng = np.random.default_rng(seed)
    for n_rows in (N_ROWS, 3):
        rows = rng.permutation(N_ROWS)[:n_rows]
        names = rng.permutation(list(columns)).tolist()
        batch = {name: [columns[name][row] for row in rows] for name in names}
        for container_name, X in make_containers(batch, tmp_path, rbm).items():
            features = rbm.transform(X)
            assert_allclose(features, expected_features[rows], atol=1e-5, err_msg=container_name)


def test_text_column_of_numerals_matches_in_a_batch_without_words(tmp_path):
    frame = make_frame(engine=["1.0", "2.0", "electric"])
    rbm = fit_rbm(frame)
    expected_scores = rbm.free_energy(frame)[:2]
    for dtype in (str, object, float):
        assert_allclose(rbm.free_energy(frame[:2].astype({"engine": dtype})), expected_scores, 1e-5)
    frame[:2].to_csv(tmp_path / "batch.csv", index=False)
    assert_allclose(rbm.free_energy(db.read_table(tmp_path / "batch.csv")), expected_scores, 1e-5)


def test_string_dtype_is_text_and_an_object_column_is_inferred():
    frame = make_frame(zip=["54775", "10001"], count=["1", "2", "NA"]).astype({"count": object})
    samples = fit_rbm(frame).sample(20, random_state=0)
    assert set(samples["zip"]) == {"54775", "10001"}
    assert set(samples["count"]) == {1, 2}


@pytest.mark.parametrize("codes", [["250.1", "250.10"], [2**53, 2**53 + 1]])
def test_declared_categories_are_exact(codes):
    frame = make_frame(code=codes)
    if isinstance(codes[0], str):
        frame = frame.astype({"code": object})
    rbm = fit_rbm(frame, visible={"code": "categorical"})
    assert set(rbm.sample(40, random_state=0)["code"]) == set(codes)


def test_int64_array_keeps_categories_beyond_float64_precision():
    X = 2**60 + np.random.default_rng(0).integers(0, 3, (N_ROWS, 2))
    rbm = fit_rbm(X, visible="categorical")
    assert set(rbm.sample(40, random_state=0).ravel().tolist()) == set(X.ravel().tolist())
    assert len(np.unique(rbm.transform(X), axis=0)) == 9


def test_one_instant_has_the_same_features_in_every_zone():
    frame = make_frame(at=[dt.datetime(2023, 6, 23, hour, tzinfo=TOKYO) for hour in range(24)])
    rbm = fit_rbm(frame)
    utc_times = frame["at"].dt.tz_convert("UTC")
    for times in (utc_times, utc_times.astype(str), frame["at"].dt.tz_localize(None)):
        assert_allclose(rbm.transform(frame.assign(at=times)), rbm.transform(frame), atol=1e-6)
    assert str(rbm.sample(3, random_state=0)["at"].dt.tz) == "Asia/Tokyo"


@pytest.mark.parametrize("training_values", [["yes", "no"], ["Y", "N"], [True, False]])
@pytest.mark.parametrize("later_values", [["TRUE", "FALSE"], ["Yes", "No"], [True, False]])
def test_truth_values_match_in_any_spelling(training_values, later_values):
    frame = make_frame(flag=training_values)
    rbm = fit_rbm(frame)
    assert_allclose(rbm.transform(make_frame(flag=later_values)), rbm.transform(frame))


@pytest.mark.parametrize("dtype", [int, float])
def test_masked_cells_are_missing(dtype):
    X = np.random.default_rng(0).integers(0, 9, (N_ROWS, 3)).astype(dtype)
    rbm = fit_rbm(X)
    expected_features = rbm.transform(np.where(X == 4, np.nan, X))
    assert_allclose(rbm.transform(np.ma.masked_equal(X, 4)), expected_features, atol=1e-6)


@pytest.mark.parametrize("labels", [["total", 2020], [2019, 2020]])
def test_integer_column_labels_are_matched_by_name(labels):
    frame = make_frame(total=[1.5, 7.5, 9.0]).set_axis(labels, axis=1)
    rbm = fit_rbm(frame)
    assert_allclose(rbm.transform(frame[labels[::-1]]), rbm.transform(frame))


def test_pandas_sparse_column_equals_its_dense_form():
    frame = make_frame(count=[0.0, np.nan, 3.0, 5.0], flag=[False, False, True])
    sparse_frame = frame.astype({"count": pd.SparseDtype(float), "flag": pd.SparseDtype(bool)})
    assert_allclose(fit_rbm(sparse_frame).transform(sparse_frame), fit_rbm(frame).transform(frame))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_long_cell_does_not_widen_the_other_cells():
    rows = [[f"note {index}", index % 7 / 2] for index in range(4_000)]
    fit_rbm(rows)  # Imports and compilation must not count toward the peak.
    rows[0][0] = "x" * 10_000
    tracemalloc.start()
    try:
        fit_rbm(rows)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6  # A fixed-width array of the column has 160 MB.


def test_read_table_result_works_in_train_test_split(tmp_path):
    make_frame(color=["red", "blue"]).to_csv(tmp_path / "table.csv", index=False)
    X = db.read_table(tmp_path / "table.csv")
    X_train, X_test, _, test_rows = train_test_split(X, np.arange(N_ROWS), random_state=0)
    rbm = fit_rbm(X_train)
    assert_allclose(rbm.transform(X_test), rbm.transform(X)[test_rows], atol=1e-6)
