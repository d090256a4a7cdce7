"""History, early stopping, divergence and interrupts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import deepbelief as db
from deepbelief.training.backprop import Backprop
from deepbelief.training.maximum_likelihood import MaximumLikelihood
from tests.helpers import make_binary_clusters

X, Y = make_binary_clusters()


def test_history_has_one_record_per_epoch():
    history = db.RBM(8, n_epochs=12, validation_fraction=0.2, random_state=0).fit(X).history_
    assert [record["epoch"] for record in history] == list(range(1, 13))
    assert history[-1]["learning_rate"] < history[0]["learning_rate"] / 10
    assert history[-1]["training"] > history[0]["training"]
    assert history[-1]["validation"] > history[0]["validation"]


def test_explicit_validation_set_triggers_early_stopping(device):
    # A random split leaks near-duplicate rows, so only the unseen clusters in `X_val` detect
    # overfitting.
    rng = np.random.default_rng(0)
    centers = rng.random((20, 40)) < 0.5
    X_train, X_val = np.split(np.repeat(centers, 30, axis=0) ^ (rng.random((600, 40)) < 0.02), 2)
    params = {"n_epochs": 60, "random_state": 0, "device": device}
    random_split_rbm = db.RBM(12, validation_fraction=0.2, **params).fit(X_train)
    validation_set_rbm = db.RBM(12, **params).fit(X_train, X_val=X_val)
    assert validation_set_rbm.history_[-1]["stage"] == "lr_decay"
    assert validation_set_rbm.history_[-1]["phase"] == "RBM, cooling"
    assert len(validation_set_rbm.history_) < len(random_split_rbm.history_) == 60
    assert validation_set_rbm.score(X_val) > random_split_rbm.score(X_val) + 5


@pytest.mark.filterwarnings("ignore:The network learned nothing")
def test_classifier_restores_best_validation_epoch():
    incorrect_labels = (Y + 1) % 3
    model = db.DBNClassifier((16,), n_epochs=60, random_state=0)
    model.fit(X, Y, X_val=X, y_val=incorrect_labels)
    scores = [record["validation"] for record in model.history_ if "validation" in record]
    assert model.history_[-1]["phase"] == "fine-tuning, cooling"
    log_probabilities = np.log(model.predict_proba(X)[np.arange(len(X)), incorrect_labels])
    assert log_probabilities.mean() == pytest.approx(max(scores), abs=0.01)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("estimator_type", [db.RBM, db.DBN, db.DBNClassifier])
def test_divergence_raises_and_leaves_estimator_unfitted(estimator_type, optimizer, tmp_path):
    X_real = np.random.default_rng(0).normal(1000, 300, (300, 5))
    model = estimator_type(learning_rate=1000, optimizer=optimizer, n_epochs=20, random_state=0)
    with pytest.raises(db.DivergenceError, match="Lower `learning_rate`"):
        model.fit(X_real, Y)
    with pytest.raises(NotFittedError):
        model.save(tmp_path / "model")


def test_divergence_in_pretraining_names_its_parameter():
    X_real = np.random.default_rng(0).normal(1000, 300, (300, 5))
    model = db.DBNClassifier(pretrain_learning_rate=1e6, pretrain_epochs=20, random_state=0)
    with pytest.raises(db.DivergenceError, match="Lower `pretrain_learning_rate`"):
        model.fit(X_real, Y)


def test_diverged_partial_fit_keeps_previous_parameters():
    rbm = db.RBM(8, random_state=0).partial_fit(X)
    weights = rbm.weights_.copy()
    with pytest.raises(db.DivergenceError):
        rbm.set_params(learning_rate=1e5).partial_fit(X)
    assert_array_equal(rbm.weights_, weights)
    assert np.abs(rbm.set_params(learning_rate=0.01).partial_fit(X).weights_).max() < 1


def interrupt_at_step(monkeypatch, algorithm_type, step):
    apply_update = algorithm_type.apply_update

    def apply_update_or_interrupt(algorithm, batch, step_parameters):
        if algorithm.state.step == step:
            raise KeyboardInterrupt
        apply_update(algorithm, batch, step_parameters)

    monkeypatch.setattr(algorithm_type, "apply_update", apply_update_or_interrupt)


def test_interrupted_rbm_keeps_current_parameters(monkeypatch):
    rbm = db.RBM(8, random_state=0)
    interrupt_at_step(monkeypatch, MaximumLikelihood, 300)
    with pytest.raises(KeyboardInterrupt):
        rbm.fit(X)
    assert rbm.score(X) > -8


def test_interrupted_classifier_keeps_latest_fine_tuned_network(monkeypatch):
    classifier = db.DBNClassifier((16,), random_state=0)
    interrupt_at_step(monkeypatch, Backprop, 300)
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(X, Y)
    assert classifier.score(X, Y) > 0.95

    # An interrupt during pretraining preserves the network of the previous fit.
    interrupt_at_step(monkeypatch, MaximumLikelihood, 300)
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(X[:, :5], Y)
    assert classifier.score(X, Y) > 0.95
