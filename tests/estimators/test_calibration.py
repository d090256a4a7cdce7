"""Predictions are calibrated, and are never clearly worse than a constant prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import deepbelief as db
from deepbelief.training.callbacks import DivergenceCheck


@pytest.fixture(scope="module")
def rare_class_data():
    """X_train, y_train, X_test and y_test, with 4% positives."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 20))
    y = rng.random(6000) < expit(X[:, 0] + 0.5 * X[:, 1] - 3.7)
    return X[:1000], y[:1000], X[1000:], y[1000:]


def compute_test_loss(model, X_train, y_train, X_test, y_test):
    return log_loss(y_test, model.fit(X_train, y_train).predict_proba(X_test))


@pytest.mark.filterwarnings("ignore:.*learned nothing")
def test_rare_class_probabilities_are_near_logistic_regression(rare_class_data):
    model = db.DBNClassifier(random_state=0)
    loss = compute_test_loss(model, *rare_class_data)
    assert loss < compute_test_loss(DummyClassifier(), *rare_class_data)
    assert loss < 1.1 * compute_test_loss(LogisticRegression(), *rare_class_data)
    _, y_train, X_test, _ = rare_class_data
    assert model.predict_proba(X_test)[:, 1].mean() == pytest.approx(y_train.mean(), rel=0.2)


@pytest.mark.filterwarnings("ignore:.*learned nothing")
def test_generative_classifier_keeps_calibration_in_saved_model(rare_class_data, tmp_path):
    X_train, y_train, X_test, y_test = rare_class_data
    db.GenerativeClassifier(random_state=0).fit(X_train, y_train).save(tmp_path / "model")
    loss = log_loss(y_test, db.load(tmp_path / "model").predict_proba(X_test))
    assert loss < 1.02 * compute_test_loss(DummyClassifier(), *rare_class_data)


def test_uninformative_columns_give_weighted_class_frequencies():
    X = np.random.default_rng(0).normal(size=(1090, 8))
    model = db.DBNClassifier((32,), class_weight={0: 1, 1: 4}, random_state=0)
    with pytest.warns(ConvergenceWarning, match="learned nothing"):
        model.fit(X[:90], (np.arange(90) % 5 == 0).astype(int))
    probabilities = model.predict_proba(X[90:])[:, 1]
    assert probabilities.mean() == pytest.approx(0.5, abs=0.03)
    assert probabilities.std() < 0.1


def test_regressor_of_noise_predicts_mean_with_warning():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1080, 8))
    y = rng.normal(size=1080)
    with pytest.warns(ConvergenceWarning, match="learned nothing"):
        model = db.DBNRegressor((32,), random_state=0).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > -0.1


@pytest.mark.filterwarnings("error")
def test_three_validation_rows_do_not_flatten_accurate_classifier():
    rng = np.random.default_rng(0)
    y = np.arange(303) % 3
    X = 6 * np.eye(3)[y] + rng.normal(size=(303, 3))
    model = db.DBNClassifier((16,), n_epochs=60, random_state=0)
    model.fit(X[3:], y[3:], X_val=X[:3], y_val=y[:3])
    assert model.predict_proba(X)[np.arange(303), y].mean() > 0.9


def test_fit_interrupted_after_cross_validation_resumes_to_same_model(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(40, 2))
    y = X[:, 0] > 0
    expected = db.DBNClassifier((8,), random_state=0).fit(X, y).predict_proba(X)
    on_epoch_end = DivergenceCheck.on_epoch_end

    def interrupt_retraining(callback, state):
        if state.stage.name == "retrain":
            raise KeyboardInterrupt
        on_epoch_end(callback, state)

    with monkeypatch.context() as patch:
        patch.setattr(DivergenceCheck, "on_epoch_end", interrupt_retraining)
        with pytest.raises(KeyboardInterrupt), db.checkpointing(tmp_path / "checkpoint", 0.05):
            db.DBNClassifier((8,), random_state=0).fit(X, y)
    assert (tmp_path / "checkpoint").exists()
    with db.checkpointing(tmp_path / "checkpoint"):
        model = db.DBNClassifier((8,), random_state=0).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
