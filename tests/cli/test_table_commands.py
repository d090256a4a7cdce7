"""The commands on tables with mixed column types."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import deepbelief as db
from tests.helpers import make_customer_table, parse_csv

TRAIN_TABLE = make_customer_table()
TEST_TABLE = make_customer_table(120, seed=1)
GERMAN_CSV_OPTIONS = {"sep": ";", "decimal": ",", "index": False, "date_format": "%d.%m.%Y"}
SHORT_FIT_FLAGS = "--epochs 1 --pretrain-epochs 1 -o model"


def test_classifier_from_german_csv_with_missing_targets(run_command):
    partial_targets = TRAIN_TABLE.plan.mask(TRAIN_TABLE.index < 30)
    TRAIN_TABLE.assign(plan=partial_targets).to_csv("train.csv", **GERMAN_CSV_OPTIONS)
    run_command("train train.csv --target plan --id customer_id --seed 0 -o model")
    assert "task is classification" in run_command.messages
    assert "30 rows have no target and are used for pretraining" in run_command.messages
    assert re.search("Warning: .*'remark'", run_command.messages)
    accuracy, baseline_accuracy = re.search(
        r"accuracy (\S+), against (\S+)", run_command.messages
    ).groups()
    assert float(accuracy) > 0.9
    assert float(baseline_accuracy) < 0.5

    TEST_TABLE.drop(columns="plan").iloc[:, ::-1].to_csv("test.csv", **GERMAN_CSV_OPTIONS)
    header, rows = parse_csv(run_command("predict model test.csv --probabilities"), ";")
    assert header[:3] == ["customer_id", "prediction", "probability_=plus"]
    assert_array_equal(rows[:, 0].astype(int), TEST_TABLE.customer_id)
    assert np.mean(rows[:, 1] == TEST_TABLE.plan.replace("=plus", "'=plus")) > 0.95
    probabilities = np.strings.replace(rows[:, 2:], ",", ".").astype(float)
    assert_allclose(probabilities, db.load("model").predict_proba(TEST_TABLE), atol=1e-6)


def test_evaluate_matches_sklearn_and_reports_unseen_labels(run_command):
    TRAIN_TABLE.to_csv("train.csv", index=False, header=False)
    run_command("train train.csv --target 3 --epochs 5 --pretrain-epochs 1 --seed 0 -o model")
    assert "No rows were held out" in run_command.messages
    y_true = TEST_TABLE.region[7:]
    labels = ["east"] * 7 + [f"{region.title()}." for region in y_true]
    TEST_TABLE.assign(region=labels).to_csv("test.csv", index=False, header=False)

    actual = json.loads(run_command("evaluate model test.csv --json"))
    assert "['east']" in run_command.messages
    assert "'North.' as 'north'" in run_command.messages
    _, rows = parse_csv(run_command("predict model test.csv --probabilities"))
    y_pred = rows[7:, 0]
    y_score = rows[7:, 2].astype(float)
    assert actual["n_rows"] == 120
    assert actual["n_unseen_labels"] == 7
    assert actual["confusion_matrix"] == metrics.confusion_matrix(y_true, y_pred).tolist()
    all_labels = ["east"] * 7 + list(y_true)
    expected_accuracy = metrics.balanced_accuracy_score(all_labels, rows[:, 0])
    assert actual["balanced_accuracy"] == pytest.approx(expected_accuracy)
    assert actual["auc"] == pytest.approx(metrics.roc_auc_score(y_true, y_score))

    run_command("evaluate model test.csv")
    north_row, south_row = (line.split() for line in run_command.messages.splitlines()[-2:])
    assert north_row == ["north", *map(str, actual["confusion_matrix"][0])]
    assert south_row == ["south", *map(str, actual["confusion_matrix"][1])]


def test_multi_target_regression_with_validation_file(run_command):
    TRAIN_TABLE.to_parquet("train.parquet")
    TEST_TABLE.to_csv("test.csv", index=False)
    run_command(
        "train train.parquet --target seats --target spend --validation test.csv --seed 0 -o model"
    )
    validation_r2 = float(re.search(r"On 120 held-out rows: R2 (\S+),", run_command.messages)[1])
    actual = json.loads(run_command("evaluate model test.csv --json"))
    assert actual["r2"] == pytest.approx(validation_r2, abs=1e-3)
    assert actual["r2_seats"] > 0.9
    run_command("predict model test.csv -o output.parquet")
    errors = pd.read_parquet("output.parquet").prediction_spend - TEST_TABLE.spend
    assert actual["rmse_spend"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert "requires a classifier" in run_command("predict model test.csv --probabilities", 1)
    assert "requires a FrameClassifier" in run_command("predict model test.csv -o output.ark", 1)


def test_flags_override_inferred_task_and_column_types(run_command):
    TRAIN_TABLE.assign(seats=TRAIN_TABLE.seats // 8).to_csv("train.csv", index=False)
    run_command(f"train train.csv --target seats --task regression {SHORT_FIT_FLAGS}")
    assert isinstance(db.load("model"), db.DBNRegressor)
    run_command(
        f"train train.csv --target plan --categorical seats --ignore since,spend {SHORT_FIT_FLAGS}"
    )
    expected = {"region": "categorical", "seats": "categorical", "renewed": "bernoulli"}
    assert db.load("model").visible_ == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--target plan --task regression", "Error: Regression .*'plan'"),
        ("--target remark", "Error: Target 'remark' has 400 distinct values in 400 rows"),
    ],
)
def test_train_rejects_target_incompatible_with_task(run_command, flags, expected):
    TRAIN_TABLE.to_csv("train.csv", index=False)
    assert re.search(expected, run_command(f"train train.csv {flags} {SHORT_FIT_FLAGS}", 1))


def test_impute_changes_only_missing_cells_and_keeps_their_format(run_command):
    table = TRAIN_TABLE.astype({"seats": "Int64", "renewed": "boolean"})
    table["plan"] = table.plan.str.strip("=")
    is_missing = np.random.default_rng(0).random(table.shape) < 0.1
    is_missing[:, 0] = False
    masked_table = table.mask(is_missing)
    masked_table.to_csv("train.csv", na_rep="?", float_format="%.4f", **GERMAN_CSV_OPTIONS)
    run_command("train train.csv --seed 0 -o model")

    original_header, original_cells = parse_csv(Path("train.csv").read_text(), ";")
    header, imputed_cells = parse_csv(run_command("impute model train.csv"), ";")
    assert header == original_header
    assert_array_equal(imputed_cells[~is_missing], original_cells[~is_missing])
    # The model ignores the column "remark", so its missing values remain.
    assert_array_equal(imputed_cells[:, 1], original_cells[:, 1])
    patterns = {
        "plan": "[a-z]+",
        "region": "[a-z]+",
        "seats": r"\d+",
        "spend": r"\d+(,\d\d?)?",
        "renewed": "True|False",
        "since": r"\d\d\.\d\d\.20\d\d",
    }
    for name, pattern in patterns.items():
        index = header.index(name)
        assert all(
            re.fullmatch(pattern, cell) for cell in imputed_cells[is_missing[:, index], index]
        )
    assert np.mean((imputed_cells[:, 2] == table.plan)[is_missing[:, 2]]) > 0.9

    header, sampled_cells = parse_csv(run_command("impute model train.csv --draws 2 --seed 0"), ";")
    assert header == [*original_header, "draw"]
    assert sampled_cells[:, -1].tolist() == ["1"] * 400 + ["2"] * 400
    is_different = sampled_cells[:400, :-1] != sampled_cells[400:, :-1]
    assert is_different[is_missing].any()
    assert not is_different[~is_missing].any()

    run_command("impute model train.csv -o imputed.parquet")
    assert_array_equal(pd.read_parquet("imputed.parquet").seats, imputed_cells[:, 4].astype(int))
    assert "one of this command's inputs" in run_command("impute model train.csv -o ./train.csv", 1)
    assert "--seed requires --draws" in run_command("impute model train.csv --seed 0", 1)


@pytest.mark.filterwarnings("ignore:.*'customer_id'")
@pytest.mark.parametrize("model_class", [db.RBM, db.RBMOutlierDetector])
def test_outliers_and_sample_accept_model_fitted_on_dataframe(run_command, model_class):
    model_class(random_state=0).fit(TRAIN_TABLE).save("model")
    seats = TEST_TABLE.seats.mask(TEST_TABLE.index == 5, 90)
    TEST_TABLE.assign(seats=seats).to_csv("test.csv", index=False)
    header, rows = parse_csv(run_command("outliers model test.csv --id customer_id"))
    assert header == ["customer_id", "outlier", "columns", "score"]
    assert rows[:, 3].astype(float).argmin() == 5
    assert rows[5, 1:3].tolist() == ["1", "seats"]

    run_command("sample model -n 30 --seed 0 -o samples.xlsx")
    with zipfile.ZipFile("samples.xlsx") as workbook:
        assert b"=plus" in workbook.read("xl/sharedStrings.xml")
        assert b"<f>" not in workbook.read("xl/worksheets/sheet1.xml")
    assert json.loads(run_command("evaluate model samples.xlsx --json"))["n_rows"] == 30


def test_inspect_reports_layout_and_column_types(run_command):
    TRAIN_TABLE.to_csv("train.csv", **GERMAN_CSV_OPTIONS)
    header, rows = parse_csv(run_command("inspect train.csv --ignore since"))
    assert "400 rows and 8 columns; a header, rows from line 2, semicolons" in run_command.messages
    columns = dict(zip(header, rows.T.tolist(), strict=True))
    assert columns["type"][2:] == ["text", "text", "integer", "number", "boolean", "date"]
    assert columns["unit"][2:] == [
        "categorical",
        "categorical",
        "gaussian",
        "gaussian",
        "bernoulli",
        "",
    ]
    assert columns["distinct"][2:4] == ["3", "2"]
    assert "identifier" in columns["note"][0]
    assert columns["note"][-1].startswith("ignored")


def test_inspect_reports_position_of_unparsable_cell(run_command):
    Path("invalid.csv").write_text("a,b\n1,2\n3,4\n5,six\n")
    assert re.search(
        "line 4, column 'b'.*'six'", run_command("inspect invalid.csv", 1), re.IGNORECASE
    )
