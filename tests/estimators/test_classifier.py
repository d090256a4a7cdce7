"""The classifiers that are fine-tuned by backpropagation."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_score, train_test_split

import deepbelief as db
from deepbelief.exceptions import InputError
from tests.helpers import make_binary_clusters

X, Y = make_binary_clusters()


def make_imbalanced_clusters(seed):
    """Return rows sorted by label, with column scales from 1e-3 to 1e4."""
    labels = np.repeat([0, 1, 2], [240, 45, 15])
    centers = 4 * np.random.default_rng(9).normal(size=(3, 8))
    noise = np.random.default_rng(seed).normal(size=(300, 8))
    return (centers[labels] + noise) * np.logspace(-3, 4, 8), labels


def test_defaults_classify_imbalanced_sorted_unscaled_clusters(device):
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        model = db.DBNClassifier(random_state=0, device=device).fit(*make_imbalanced_clusters(0))
    X_test, y_test = make_imbalanced_clusters(1)
    assert balanced_accuracy_score(y_test, model.predict(X_test)) > 0.9


@pytest.mark.parametrize(
    ("dataset", "min_accuracy"),
    [
        (load_digits(return_X_y=True), 0.96),
        (load_iris(return_X_y=True), 0.92),
        (load_wine(return_X_y=True), 0.93),
        (load_breast_cancer(return_X_y=True), 0.94),
        (make_moons(600, noise=0.15, random_state=0), 0.95),
    ],
    ids=["digits", "iris", "wine", "cancer", "moons"],
)
def test_defaults_reach_the_minimum_accuracy(dataset, min_accuracy):
    rows, labels = dataset
    X_train, X_test, y_train, y_test = train_test_split(
        rows, labels, stratify=labels, random_state=0
    )
    model = db.DBNClassifier(random_state=0).fit(X_train, y_train)
    assert model.score(X_test, y_test) > min_accuracy


def test_fit_warns_if_the_loss_does_not_decrease():
    with pytest.warns(ConvergenceWarning, match="network learned nothing.*`learning_rate=1e-08`"):
        db.DBNClassifier((8,), learning_rate=1e-8, n_epochs=3, random_state=0).fit(X, Y)


def test_classes_are_sorted_and_index_the_probability_columns():
    labels = np.array(["z", "a", "m"])[Y]
    model = db.DBNClassifier((16,), random_state=0).fit(X, labels)
    probabilities = model.predict_proba(X)
    assert model.classes_.tolist() == ["a", "m", "z"]
    assert np.mean(model.classes_[probabilities.argmax(axis=1)] == labels) > 0.98
    assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*learned nothing")
@pytest.mark.parametrize(
    ("class_weight", "expected_prior"), [(None, 0.1), ("balanced", 0.5), ({1: 3}, 0.25)]
)
def test_class_weight_sets_the_prior(class_weight, expected_prior):
    model = db.DBNClassifier((4,), class_weight=class_weight, pretrain_epochs=0, random_state=0)
    model.fit(np.zeros((500, 2)), np.repeat([[0] * 9 + [1]], 50, axis=0).ravel())
    assert model.predict_proba([[0, 0]])[0, 1] == pytest.approx(expected_prior, abs=0.03)


def test_unlabeled_rows_improve_accuracy_with_two_labels_per_class():
    rows, labels = make_binary_clusters(3000, 100, n_groups=8, noise=0.3)
    labeled_indices = np.concatenate([np.flatnonzero(labels == label)[:2] for label in range(8)])
    model = db.DBNClassifier((64,), random_state=0)
    supervised_accuracy = (
        clone(model).fit(rows[labeled_indices], labels[labeled_indices]).score(rows, labels)
    )
    model.fit(rows[labeled_indices], labels[labeled_indices], X_unlabeled=rows)
    assert model.score(rows, labels) > supervised_accuracy + 0.1


@pytest.mark.filterwarnings("ignore:.*learned nothing")
def test_pretrained_dbn_initializes_the_network_and_is_not_modified():
    rows = 100 + 7 * X + np.random.default_rng(0).normal(size=X.shape)
    dbn = db.DBN((9, 6), n_epochs=40, random_state=0).fit(rows)
    features = dbn.transform(rows)
    untrained_model = db.DBNClassifier(pretrained=dbn, learning_rate=1e-12, n_epochs=1).fit(rows, Y)
    first_rbm = dbn.rbms_[0]
    machine = first_rbm._state.machine
    # Initialization does not rescale a unit whose input has a standard deviation above 1.6.
    is_unscaled = (rows / first_rbm.visible_std_**2 @ first_rbm.weights_).std(axis=0) > 1.6
    assert is_unscaled.any()
    expected_weights = machine.weights.to_matrix()[:, is_unscaled]
    assert_array_equal(untrained_model.coefs_[0][:20, is_unscaled], expected_weights)
    assert_array_equal(
        untrained_model.intercepts_[0][is_unscaled], machine.hidden.bias[is_unscaled]
    )
    model = db.DBNClassifier(pretrained=dbn, random_state=0)
    assert clone(model).pretrained is dbn
    assert cross_val_score(model, rows, Y, cv=2).min() > 0.95
    assert_array_equal(dbn.transform(rows), features)


def test_arguments_that_conflict_with_pretrained_are_rejected():
    dbn = db.DBN((9, 6), n_epochs=1, random_state=0).fit(X)
    with pytest.raises(InputError, match="cannot change `hidden_layer_sizes`"):
        db.DBNClassifier((9, 7), pretrained=dbn).fit(X, Y)
    for name, value in (("pretrain_epochs", 3), ("method", "pcd")):
        with pytest.raises(InputError, match=f"`{name}` has no effect with `pretrained`"):
            db.DBNClassifier(pretrained=dbn, **{name: value}).fit(X, Y)
    with pytest.raises(InputError, match="20 features"):
        db.DBNClassifier(pretrained=dbn).fit(X[:, :5], Y)
    with pytest.raises(InputError, match="a fitted DBN"):
        db.DBNClassifier(pretrained=db.DBN()).fit(X, Y)


@pytest.mark.parametrize("layer_sizes", [(16,), (16, 12), (16, 12, 10)], ids=str)
def test_dbm_initializes_an_accurate_classifier(layer_sizes, device):
    dbm = db.DBM(layer_sizes, pretrain_epochs=20, n_epochs=20, random_state=0).fit(X)
    n_mean_field_inputs = sum(layer_sizes[1:2])
    for params in ({"pretrained": dbm}, {"hidden_layer_sizes": layer_sizes, "pretrain_epochs": 20}):
        model = db.DBMClassifier(n_epochs=30, random_state=0, device=device, **params).fit(X, Y)
        assert model.score(*make_binary_clusters(seed=1)) > 0.97
        assert len(model.coefs_[0]) == X.shape[1] + n_mean_field_inputs
    with pytest.raises(InputError, match="a fitted DBN"):
        db.DBNClassifier(pretrained=dbm).fit(X, Y)


def test_label_smoothing_bounds_the_probabilities():
    model = db.DBNClassifier((16,), label_smoothing=0.3, dropout=0, random_state=0).fit(X, Y)
    assert np.median(model.predict_proba(X).max(axis=1)) == pytest.approx(0.8, abs=0.02)
