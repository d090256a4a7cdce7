"""Data frames, regression, imputation and outliers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import deepbelief as db
from deepbelief.exceptions import InputError
from tests.helpers import make_customer_table

pytestmark = pytest.mark.filterwarnings("ignore:These columns are ignored")
TRAINING_TABLE = make_customer_table()
TEST_TABLE = make_customer_table(200, seed=1)
MODELED_COLUMNS = ["plan", "region", "seats", "spend", "renewed", "since"]


@pytest.fixture(scope="module")
def rbm():
    with pytest.warns(UserWarning, match="ignored: 'customer_id' .*; 'remark' "):
        return db.RBM(random_state=0).fit(TRAINING_TABLE)


def mask_random_cells(table, missing_fraction=0.2):
    table = table.astype({"seats": "Int64", "renewed": "boolean"})
    return table.mask(np.random.default_rng(0).random(table.shape) < missing_fraction)


def test_unit_types_are_inferred_and_identifiers_are_ignored(rbm):
    unit_kinds = ["categorical", "categorical", "gaussian", "gaussian", "bernoulli", "gaussian"]
    assert rbm.visible_ == dict(zip(MODELED_COLUMNS, unit_kinds, strict=True))
    assert list(rbm.ignored_columns_) == ["customer_id", "remark"]
    assert_array_equal(
        rbm.score_samples(TEST_TABLE[MODELED_COLUMNS[::-1]]), rbm.score_samples(TEST_TABLE)
    )


def test_explicit_unit_type_overrides_identifier_detection():
    rbm = db.RBM(2, n_epochs=1, visible={"customer_id": "gaussian"}).fit(TRAINING_TABLE)
    assert list(rbm.ignored_columns_) == ["remark"]


def test_polars_and_pandas_give_the_same_model(rbm):
    polars_rbm = db.RBM(random_state=0).fit(pl.from_pandas(TRAINING_TABLE))
    assert_allclose(
        polars_rbm.score_samples(pl.from_pandas(mask_random_cells(TEST_TABLE))),
        rbm.score_samples(mask_random_cells(TEST_TABLE)),
    )
    assert (
        polars_rbm.sample(50).select(MODELED_COLUMNS[:5]).schema
        == pl.from_pandas(TRAINING_TABLE[MODELED_COLUMNS[:5]]).schema
    )


def test_samples_match_the_dtypes_precision_and_statistics_of_the_table(rbm, tmp_path):
    rbm.save(tmp_path / "model")
    samples = db.load(tmp_path / "model").sample(2000, random_state=0)
    assert list(samples) == list(TRAINING_TABLE)
    expected_kinds = [dtype.kind for dtype in TRAINING_TABLE[MODELED_COLUMNS].dtypes]
    assert [dtype.kind for dtype in samples[MODELED_COLUMNS].dtypes] == expected_kinds
    assert samples.region.dtype == "category"
    assert samples.remark.isna().all()
    assert (samples.spend == samples.spend.round(2)).all()
    assert (samples.since == samples.since.dt.normalize()).all()
    assert_allclose(
        samples.groupby("plan").seats.mean(), TRAINING_TABLE.groupby("plan").seats.mean(), atol=1.5
    )
    conditional_samples = rbm.sample(200, {"plan": "premium", "spend": 400.125}, random_state=0)
    assert set(conditional_samples.plan) == {"premium"}
    assert set(conditional_samples.spend) == {400.125}
    assert conditional_samples.seats.mean() == pytest.approx(26, abs=1.5)
    with pytest.raises(InputError, match="unknown category in column 'plan'"):
        rbm.sample(1, {"plan": "gold"})


def test_unknown_category_is_treated_as_missing_with_a_score_penalty(rbm):
    unknown_category_table = TEST_TABLE.assign(plan="gold")
    missing_category_table = TEST_TABLE.assign(plan=None)
    assert_array_equal(rbm.transform(unknown_category_table), rbm.transform(missing_category_table))
    assert_allclose(
        rbm.score_samples(missing_category_table) - rbm.score_samples(unknown_category_table),
        np.log(2 * len(TRAINING_TABLE)),
    )


def test_set_output_returns_features_as_a_data_frame():
    rbm = db.RBM(2, n_epochs=1).set_output(transform="pandas").fit(TRAINING_TABLE)
    features = rbm.transform(TEST_TABLE[::-1])
    assert list(features) == ["rbm0", "rbm1"]
    assert features.index[0] == 199


@pytest.mark.parametrize("convert_table", [pd.DataFrame.copy, pl.from_pandas])
def test_imputer_changes_only_the_missing_cells(convert_table):
    table = mask_random_cells(TRAINING_TABLE).set_axis(np.arange(400)[::-1])
    frame = convert_table(table)
    imputer = db.RBMImputer(random_state=0).fit(frame)
    for imputed_data in imputer.transform(frame), *imputer.sample(frame, 2, random_state=0):
        assert list(imputed_data.dtypes) == list(frame.dtypes)
        if isinstance(imputed_data, pl.DataFrame):
            imputed_data = imputed_data.to_pandas().set_axis(table.index).astype(table.dtypes)
        pd.testing.assert_frame_equal(
            imputed_data.mask(table.isna()), table, check_categorical=False
        )
        assert imputed_data[MODELED_COLUMNS].notna().all(axis=None)
        is_missing = table.isna().to_numpy()
        assert (
            np.mean(
                imputed_data.plan.to_numpy()[is_missing[:, 2]]
                == TRAINING_TABLE.plan[is_missing[:, 2]]
            )
            > 0.85
        )
        assert (
            np.abs(imputed_data.seats.to_numpy(float) - TRAINING_TABLE.seats)[
                is_missing[:, 4]
            ].mean()
            < 2.5
        )
    assert convert_table(table).equals(frame)


def test_imputer_preserves_the_dtype_of_an_array():
    rows = TRAINING_TABLE[["seats", "renewed"]].to_numpy(np.float32)
    rows[::5, 1] = np.nan
    imputed_data = db.RBMImputer(random_state=0).fit_transform(rows)
    assert imputed_data.dtype == np.float32
    assert np.mean(imputed_data[::5, 1] == TRAINING_TABLE.renewed[::5]) > 0.9


def test_inconsistent_rows_are_outliers_and_contributions_identify_the_column(rbm):
    corrupted_table = TEST_TABLE.copy()
    corrupted_table.loc[:9, "seats"] = np.where(corrupted_table.seats[:10] > 14, 10, 26)
    for detector in (
        db.RBMOutlierDetector(random_state=0).fit(TRAINING_TABLE),
        db.RBMOutlierDetector.from_rbm(rbm),
    ):
        assert roc_auc_score(np.arange(200) < 10, -detector.score_samples(corrupted_table)) > 0.97
        assert np.mean(detector.predict(corrupted_table[10:]) == -1) < 0.05
        assert np.mean(detector.predict(mask_random_cells(TEST_TABLE)) == -1) < 0.05
        assert (
            np.mean(
                corrupted_table.columns[detector.contributions(corrupted_table[:10]).argmax(axis=1)]
                == "seats"
            )
            >= 0.8
        )


def test_contamination_is_the_fraction_of_training_rows_predicted_as_outliers():
    detector = db.RBMOutlierDetector(n_epochs=5, contamination=0.1)
    assert np.sum(detector.fit_predict(TRAINING_TABLE) == -1) == 40


def test_classifier_accepts_a_data_frame_with_missing_values_and_unlabeled_rows():
    X = mask_random_cells(TRAINING_TABLE).drop(columns="plan")
    model = db.DBNClassifier(random_state=0).fit(
        X[:100], TRAINING_TABLE.plan[:100], X[100:].iloc[:, ::-1]
    )
    assert model.score(mask_random_cells(TEST_TABLE), TEST_TABLE.plan) > 0.93
    assert model.held_out_["score"] > 0.7 > model.held_out_["baseline"]


def test_regressor_predicts_in_the_scale_and_shape_of_the_targets():
    X = np.random.default_rng(0).normal(size=(700, 2))
    y = np.stack([1e6 + 5e4 * X[:, 0] - 2e4 * X[:, 1], 1e-4 * X[:, 0] * X[:, 1]], axis=1)
    for targets in y[:, 0], y:
        model = db.DBNRegressor(random_state=0).fit(X[:500], targets[:500])
        assert model.predict(X).shape == targets.shape
        assert model.score(X[500:], targets[500:]) > 0.95


def test_regressor_fits_a_linear_function_of_log_normal_columns():
    X = np.exp(np.random.default_rng(0).normal(size=(900, 3)))
    y = 3 * X[:, 0] + X[:, 1]
    assert db.DBNRegressor(random_state=0).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.9


def test_lazily_computed_rows_give_the_same_model(monkeypatch):
    def fit_and_predict():
        X = mask_random_cells(TRAINING_TABLE)
        model = db.DBNRegressor(pretrain_epochs=2, n_epochs=2, random_state=0)
        return model.fit(X, TRAINING_TABLE.seats).predict(X)

    expected = fit_and_predict()
    monkeypatch.setattr("deepbelief.utils.matrices._MAX_STORED_BYTES", 0)
    assert_allclose(fit_and_predict(), expected, atol=1e-2)
