"""`RBMImputer` conserves known cells, and its imputations are no worse than column means."""

import datetime as dt
import re
import time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import deepbelief as db
from deepbelief.data.cell_replacement import ImputedCells, replace_frame_cells

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N_ROWS = 60
START_TIME = dt.datetime(2024, 3, 1, tzinfo=dt.UTC)
COLUMN_FACTORIES = {
    "float64": (pa.float64(), lambda level: level / 7),
    "float32": (pa.float32(), lambda level: level / 7),
    "int8": (pa.int8(), lambda level: level),
    "large_integer": (pa.int64(), lambda level: 2**60 + 1 + level * 2**20),
    "boolean": (pa.bool_(), lambda level: level > 10),
    "decimal": (pa.decimal128(30, 20), lambda level: Decimal(f"{level}.{10**19 + 1}")),
    "text": (pa.string(), lambda level: ["north", "south", "east"][level % 3]),
    "postal_code": (pa.string(), lambda level: f"0213{level % 3}"),
    "category": (pa.dictionary(pa.int32(), pa.string()), lambda level: "xyz"[level % 3]),
    "date": (pa.date32(), lambda level: START_TIME.date() + dt.timedelta(level)),
    "naive_time": (pa.timestamp("us"), lambda level: dt.datetime(2024, 3, 1, level, 0, 0, 1)),
    "zoned_time": (
        pa.timestamp("us", "Asia/Tokyo"),
        lambda level: START_TIME + dt.timedelta(minutes=level, microseconds=1),
    ),
    "duration": (pa.duration("us"), lambda level: dt.timedelta(minutes=level, microseconds=1)),
}
FRAME_CONVERTERS = {
    "arrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "pandas_arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


def make_random_table(seed):
    """Return an Arrow table with every column of `COLUMN_FACTORIES`, shuffled and incomplete."""
    rng = np.random.default_rng(seed)
    columns = {}
    for name in rng.permutation(list(COLUMN_FACTORIES)).tolist():
        arrow_type, make_value = COLUMN_FACTORIES[name]
        levels = rng.integers(20, size=N_ROWS).tolist()
        values = [None if rng.random() < 0.15 else make_value(level) for level in levels]
        columns[name] = pa.array(values, arrow_type)
    return pa.table(columns)


def get_dtypes(frame):
    return frame.schema.types if isinstance(frame, pa.Table) else list(frame.dtypes)


def get_cells(frame, name):
    return frame[name].to_pylist() if isinstance(frame, pa.Table) else frame[name].to_list()


def compute_rmse(estimates, complete_rows, is_missing):
    return np.sqrt(np.mean((estimates - complete_rows)[is_missing] ** 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("library", FRAME_CONVERTERS)
def test_known_cells_and_dtypes_are_unchanged(library, seed):
    table = make_random_table(seed)
    frame = FRAME_CONVERTERS[library](table)
    imputer = db.RBMImputer(4, n_epochs=2, validation_fraction=0.2, random_state=seed).fit(frame)
    for result in imputer.transform(frame), *imputer.sample(frame, 1, random_state=seed):
        assert get_dtypes(result) == get_dtypes(frame)
        for name in table.column_names:
            is_known = table[name].is_valid().to_numpy()
            cells = np.array(get_cells(result, name), object)
            known_cells = np.array(get_cells(frame, name), object)[is_known]
            assert cells[is_known].tolist() == known_cells.tolist(), name
            assert not pd.isna(cells).any(), name
        zoned_times = get_cells(result, "zoned_time")
        assert max(abs(value - START_TIME) for value in zoned_times) < dt.timedelta(hours=1)


@pytest.mark.parametrize("convert_array", [np.array, np.ma.masked_array, np.ndarray.tolist])
def test_large_integers_in_an_array_are_unchanged(convert_array):
    integers = 2**60 + 1 + 2**20 * np.random.default_rng(0).integers(100, size=(N_ROWS, 2))
    rows = convert_array(integers)
    assert db.RBMImputer(2, n_epochs=1).fit_transform(rows).tolist() == integers.tolist()


@pytest.mark.parametrize(
    ("make_value", "dtype", "pattern"),
    [
        (lambda level: f"{level + 10}/03/2020", object, r"\d\d/03/2020"),
        (lambda level: f"{level},5", object, r"\d+(,\d+)?"),
        (lambda level: f"{level}%", object, r"[\d.]+%"),
        (lambda level: 2**64 - 1 - 3 * level, "UInt64", r"1844674407370\d{7}"),
        (lambda level: pd.Interval(level % 2, 5), "category", r"\([01], 5\]"),
    ],
    ids=["date", "decimal_comma", "percentage", "uint64", "interval"],
)
def test_imputed_value_has_the_notation_of_its_column(make_value, dtype, pattern):
    levels = np.random.default_rng(0).integers(20, size=N_ROWS).tolist()
    column = pd.Series([None, *map(make_value, levels[1:])], dtype=dtype)
    frame = pd.DataFrame({"value": column, "level": levels})
    result = db.RBMImputer(2, n_epochs=1, random_state=0).fit_transform(frame)
    assert result.value.dtype == column.dtype
    assert re.fullmatch(pattern, str(result.value[0]))


@pytest.mark.parametrize("input_type", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_set_output_matches_reordered_columns_by_name(input_type, container):
    ages = list(range(20, 20 + N_ROWS))
    incomes = [None, *(1000.5 * age for age in ages[1:])]
    imputer = db.RBMImputer(2, n_epochs=1).set_output(transform=container)
    imputer.fit(input_type({"age": ages, "income": incomes}))
    result = imputer.transform(input_type({"income": incomes, "extra": ages, "age": ages}))
    assert list(result.columns) == ["age", "income"]
    assert result["age"].to_numpy().dtype == np.int64
    assert result["age"].to_list() == ages
    assert result["income"].to_list()[1:] == incomes[1:]
    assert result["income"][0] > 1000


def test_replacement_time_is_linear_in_the_column_count():
    def measure_seconds(n_columns):
        frame = pl.DataFrame(np.full((2, n_columns), np.nan))
        updates = [ImputedCells(index, np.array([0]), [1.0]) for index in range(n_columns)]
        start_time = time.process_time()
        assert replace_frame_cells(frame, updates).row(0) == (1.0,) * n_columns
        return time.process_time() - start_time

    assert measure_seconds(4000) < 16 * measure_seconds(500)


@pytest.mark.parametrize("convert_array", [np.array, pd.DataFrame])
def test_sparse_ratings_are_in_range_and_no_worse_than_column_means(convert_array, tmp_path):
    rng = np.random.default_rng(0)
    ratings = np.rint(rng.normal(rng.normal(3.4, 0.5, 80), 1, (300, 80))).clip(1, 5)
    is_missing = rng.random(ratings.shape) > rng.uniform(0.03, 0.15, 80)
    incomplete_rows = np.where(is_missing, np.nan, ratings)
    X = convert_array(incomplete_rows)
    with pytest.warns(ConvergenceWarning, match="learned nothing"):
        imputer = db.RBMImputer(random_state=0).fit(X)
    estimates = np.asarray(imputer.transform(X))
    baseline_rmse = compute_rmse(np.nanmean(incomplete_rows, axis=0), ratings, is_missing)
    assert compute_rmse(estimates, ratings, is_missing) < 1.002 * baseline_rmse
    assert estimates.min() >= 1
    assert estimates.max() <= 5
    imputer.rbm_.save(tmp_path / "rbm")
    restored_imputer = db.RBMImputer.from_rbm(db.load(tmp_path / "rbm"))
    assert_array_equal(restored_imputer.transform(X), estimates)


@pytest.mark.parametrize("n_validation_rows", [1, 3])
def test_small_validation_set_does_not_shrink_an_accurate_model(n_validation_rows):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 1)) + 0.3 * rng.normal(size=(300, 4))
    is_missing = rng.random(rows.shape) < 0.1
    X = np.where(is_missing, np.nan, rows)
    imputer = db.RBMImputer(random_state=0).fit(X[3:], X_val=rows[:n_validation_rows])
    assert compute_rmse(imputer.transform(X), rows, is_missing) < 0.46


@pytest.mark.parametrize(("signal_std", "max_ratio"), [(0, 1.02), (3, 0.55)])
def test_table_without_a_validation_split_is_shrunk_by_its_signal(signal_std, max_ratio):
    rng = np.random.default_rng(0)
    rows = signal_std * rng.normal(size=(80, 1)) + rng.normal(size=(80, 8))
    is_missing = rng.random(rows.shape) < 0.2
    X = np.where(is_missing, np.nan, rows)
    estimates = db.RBMImputer(random_state=0).fit_transform(X)
    baseline_rmse = compute_rmse(np.nanmean(X, axis=0), rows, is_missing)
    assert compute_rmse(estimates, rows, is_missing) < max_ratio * baseline_rmse
