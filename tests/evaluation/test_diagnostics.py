import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits

import deepbelief as db
from tests.helpers import make_binary_clusters, make_customer_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X_CLUSTERS, Y_CLUSTERS = make_binary_clusters(600, 40, n_groups=4)
X_DIGITS, Y_DIGITS = load_digits(return_X_y=True)


def get_diagnosis_names(model, X=None, y=None):
    return {diagnosis.name for diagnosis in db.diagnose(model, X, y)}


def get_model_name(parameter):
    return type(parameter).__name__


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (db.RBM(), X_DIGITS > 7, None),
        (db.RBMImputer(), make_customer_table(600), None),
        (db.DBN(), X_CLUSTERS, None),
        (db.DBM(), X_CLUSTERS, None),
        (db.DeepAutoencoder(), X_CLUSTERS, None),
        (db.DBNClassifier(), X_DIGITS, Y_DIGITS),
        (db.GenerativeClassifier(), X_CLUSTERS, Y_CLUSTERS),
        (db.DBNRegressor(), *load_diabetes(return_X_y=True)),
    ],
    ids=get_model_name,
)
def test_default_fit_has_no_diagnoses(model, X, y):
    n_test = 150
    y_train = None if y is None else y[n_test:]
    y_test = None if y is None else y[:n_test]
    model = clone(model).set_params(random_state=0).fit(X[n_test:], y_train)
    assert db.diagnose(model) == []
    assert db.diagnose(model, X[:n_test], y_test) == []


@pytest.mark.parametrize(("bias", "name"), [(-30, "Dead units"), (30, "Saturated units")])
@pytest.mark.parametrize("X", [None, X_CLUSTERS], ids=["samples", "data"])
def test_extreme_hidden_biases_are_reported_as_constant_units(bias, name, X):
    weights = np.random.default_rng(0).normal(0, 0.3, (40, 10))
    rbm = db.RBM.from_parameters(weights, np.zeros(40), np.repeat([0, bias], [6, 4]))
    (diagnosis,) = db.diagnose(rbm, X)
    assert diagnosis.name == name
    assert diagnosis.finding.startswith("4 of the 10 units in hidden layer 1 ")


def test_excessive_learning_rate_is_reported_as_constant_units():
    model = db.DBNClassifier((30, 30), learning_rate=2.0, n_epochs=3, random_state=0)
    model.fit(X_DIGITS, Y_DIGITS)
    assert get_diagnosis_names(model, X_DIGITS) & {"Dead units", "Saturated units"}


@pytest.mark.parametrize(
    "model",
    [db.RBM(30, n_epochs=500, weight_decay=0.0), db.DBNClassifier(n_epochs=300)],
    ids=get_model_name,
)
def test_memorized_noise_is_reported_as_overfitting(model):
    rng = np.random.default_rng(0)
    X = rng.random((260, 40)) < 0.5
    y = rng.integers(2, size=260)
    model = clone(model).set_params(random_state=0).fit(X[:60], y[:60])
    assert "Overfitting" in get_diagnosis_names(model, X[60:], y[60:])
    assert "Overfitting" not in get_diagnosis_names(model, X[:60], y[:60])


def test_large_random_weights_are_reported_as_poor_mixing():
    weights = np.random.default_rng(0).normal(0, 30, (100, 100))
    rbm = db.RBM.from_parameters(weights, -weights.sum(axis=1) / 2, -weights.sum(axis=0) / 2)
    assert "Poor mixing" in get_diagnosis_names(rbm)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (db.RBM(learning_rate=1e-7, n_epochs=3), None),
        (db.DBNClassifier(learning_rate=1e-7, n_epochs=3), np.r_[Y_CLUSTERS[:400], [0] * 200]),
        (db.DBNRegressor(), np.random.default_rng(0).standard_normal(600)),
    ],
    ids=get_model_name,
)
def test_baseline_score_is_reported_as_no_gain(model, y):
    model = clone(model).set_params(random_state=0).fit(X_CLUSTERS, y)
    assert "No gain over a trivial model" in get_diagnosis_names(model)
