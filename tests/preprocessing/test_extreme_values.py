"""Outliers in the training rows, and out-of-range or unknown values in later rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits

import deepbelief as db

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NORMAL_ROWS = np.random.default_rng(0).normal(size=(1500, 2))


def fit_rbm(X):
    return db.RBM(4, n_epochs=2, random_state=0).fit(X)


def test_one_extreme_training_cell_does_not_degrade_regression():
    y = NORMAL_ROWS @ [2, 1]
    X = NORMAL_ROWS[:1000].copy()
    X[7, 0] = 9999
    with pytest.warns(UserWarning, match="1 of 1000 in column 0"):
        model = db.DBNRegressor(random_state=0).fit(X, y[:1000])
    assert model.score(NORMAL_ROWS[1000:], y[1000:]) > 0.98


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("outliers", [[9999], [-999] * 40, [1e30, -50, 300]])
def test_scale_is_that_of_the_inliers(container, outliers, tmp_path):
    X = NORMAL_ROWS.copy()
    X[: len(outliers), 0] = outliers
    rbm = fit_rbm(container(X))
    assert rbm.warps_ == {}
    assert_allclose(rbm.encoder_.affine.scale, 1, atol=0.5)
    assert np.abs(np.asarray(rbm.sample(500, random_state=0))).max() < 5
    rbm.save(tmp_path / "model.safetensors")
    assert_array_equal(db.load(tmp_path / "model.safetensors").free_energy(X), rbm.free_energy(X))


def test_long_tail_is_neither_clipped_nor_reported():
    X = np.exp(1.5 * NORMAL_ROWS)
    rbm = fit_rbm(X[:1000])
    assert np.isinf(rbm.encoder_.ranges.clip_bounds).all()
    with warnings.catch_warnings(action="error"):
        rbm.transform(X)


@pytest.mark.parametrize("values", [(0, 1), (5, 10), (-1, 1), (0, 0), (1, 1), (7, 7)])
@pytest.mark.parametrize("outlier", [9999, -9999])
def test_value_outside_the_support_is_an_outlier(values, outlier):
    X = np.column_stack([np.resize(values, 300), NORMAL_ROWS[:300]])
    detector = db.RBMOutlierDetector(n_epochs=2, random_state=0).fit(X)
    row = np.array([[outlier, 0.0, 0.0]])
    assert detector.predict(row) == -1
    assert detector.contributions(row)[0, 0] > 100
    with pytest.warns(UserWarning, match="1 of 1 in column 0"):
        assert detector.rbm_.score_samples(row) < detector.rbm_.score_samples(X).min() - 100


def test_rescaled_images_are_reported_with_both_ranges():
    images = load_digits().data[:200]
    rbm = fit_rbm(images)
    with pytest.warns(UserWarning, match=r"range \d+ to 256, expected 0 to 16.* other columns"):
        rbm.transform(16 * images)


def test_unknown_categories_are_counted_by_column():
    frame = pd.DataFrame({"color": ["red", "blue"] * 20, "size": ["S", "S", "M", "L"] * 10})
    rbm = fit_rbm(frame)
    frame.loc[:2, "color"] = "green"
    frame.loc[0, "size"] = "XL"
    frame.loc[5, "size"] = None
    with pytest.warns(UserWarning, match="3 of 40 in column 'color'; 1 of 40 in column 'size'"):
        rbm.transform(frame)


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
def test_count_samples_are_equal_for_every_container(container):
    counts = np.random.default_rng(0).poisson([0.5, 2, 9], (400, 3))
    expected = fit_rbm(pd.DataFrame(counts)).sample(300, random_state=0)
    samples = fit_rbm(container(counts)).sample(300, random_state=0)
    assert samples.min() == 0
    assert_array_equal(samples, np.rint(samples))
    assert np.mean(samples == expected.to_numpy()) > 0.99


def test_contributions_approximate_the_score_increase_from_masking():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=300)
    frame = pd.DataFrame(
        {
            "income": np.exp(1.5 * latent + rng.normal(0, 0.5, 300)),
            "height": latent + rng.normal(0, 0.5, 300),
            "color": np.where(latent > rng.normal(size=300), "red", "blue"),
        }
    )
    detector = db.RBMOutlierDetector(n_hidden=16, n_epochs=20, random_state=0).fit(frame)
    rows = frame[:20]
    masked_scores = [detector.score_samples(rows.assign(**{name: np.nan})) for name in frame]
    expected = np.column_stack(masked_scores) - detector.score_samples(rows)[:, None]
    assert_allclose(detector.contributions(rows), expected, atol=0.05)


def test_contributions_do_not_score_the_table_once_per_column(monkeypatch):
    X = np.random.default_rng(0).normal(size=(30, 50))
    detector = db.RBMOutlierDetector(n_hidden=4, n_epochs=1).fit(X)
    encoder_type = type(detector.encoder_)
    make_table = encoder_type.make_table
    tables = []

    def record_table(*arguments):
        tables.append(make_table(*arguments))
        return tables[-1]

    monkeypatch.setattr(encoder_type, "make_table", record_table)
    detector.contributions(X)
    assert len(tables) == 1
