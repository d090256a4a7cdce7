"""Incremental training of the classifiers, the regressor and the autoencoder."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deepbelief.exceptions import InputError
from tests.estimators.cases import INCOMPLETE_X, X, Y, parametrize_cases

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")
CLASSIFIER_NAMES = ("DBNClassifier", "DBMClassifier")
NETWORK_NAMES = (*CLASSIFIER_NAMES, "DBNRegressor", "DeepAutoencoder")
# Accuracy, R2, and negative squared error, which is -2.3 for the column means.
MIN_SCORES = {
    "DBNClassifier": 0.95,
    "DBMClassifier": 0.95,
    "DBNRegressor": 0.8,
    "DeepAutoencoder": -1.2,
}


@parametrize_cases(*NETWORK_NAMES)
def test_partial_fit_learns_from_chunks_of_any_size(case, device):
    rng = np.random.default_rng(0)
    model = case.make_estimator(hidden_layer_sizes=(16, 8), batch_size=10, device=device)
    model.partial_fit(X[:40], Y[:40])
    assert model.score(X, Y) < MIN_SCORES[case.name]
    for chunk_size in rng.choice([1, 11, 50], 150):
        indices = rng.choice(len(X), chunk_size)
        model.partial_fit(X[indices], Y[indices])
    assert model.score(X, Y) > MIN_SCORES[case.name]


@parametrize_cases(*NETWORK_NAMES)
def test_pickling_between_calls_is_bit_identical(case):
    model = case.make_estimator()
    restored_model = case.make_estimator()
    for rows in (X, INCOMPLETE_X, X):
        model.partial_fit(rows, Y)
        restored_model = pickle.loads(pickle.dumps(restored_model.partial_fit(rows, Y)))
    assert_array_equal(case.compute_output(restored_model), case.compute_output(model))


@parametrize_cases(*NETWORK_NAMES)
def test_partial_fit_continues_from_fit_and_applies_a_new_learning_rate(case):
    model = case.fit_estimator()
    for learning_rate, is_changed in ((1e-9, False), (0.01, True), (1e-9, False)):
        previous_output = case.compute_output(model)
        model.set_params(learning_rate=learning_rate).partial_fit(X, Y)
        assert np.allclose(case.compute_output(model), previous_output, atol=1e-5) != is_changed


@parametrize_cases(*NETWORK_NAMES)
def test_architecture_is_fixed_by_the_first_call(case):
    with pytest.raises(InputError, match="n_samples >= 10"):
        case.make_estimator().partial_fit([[0.3, 5], [1.2, 7]], [0, 1])
    model = case.make_estimator().partial_fit(X, Y)
    with pytest.raises(InputError, match="cannot change `hidden_layer_sizes`"):
        model.set_params(hidden_layer_sizes=(4,)).partial_fit(X, Y)


@parametrize_cases(*CLASSIFIER_NAMES)
def test_classes_declares_labels_that_the_first_chunk_lacks(case):
    labels = np.array(["z", "a", "m"])[Y]
    model = case.make_estimator(hidden_layer_sizes=(16,), batch_size=10)
    model.partial_fit(X[Y == 0], labels[Y == 0], classes=["z", "a", "m"])
    assert model.classes_.tolist() == ["a", "m", "z"]
    for _ in range(30):
        model.partial_fit(X, labels)
    assert model.score(X, labels) > 0.95


@parametrize_cases(*CLASSIFIER_NAMES)
def test_inconsistent_classes_are_rejected(case):
    model = case.make_estimator().partial_fit(X, Y, classes=[0, 1, 2])
    with pytest.raises(InputError, match=r"`classes` is \[0, 1\]"):
        model.partial_fit(X, Y, classes=[0, 1])
    with pytest.raises(InputError, match=r"labels \[3\]"):
        model.partial_fit(X, Y + 1)
    with pytest.raises(InputError, match="`class_weight='balanced'`"):
        model.set_params(class_weight="balanced").partial_fit(X, Y)
