"""Continuing `fit` from a fitted model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from deepbelief.exceptions import InputError
from tests.estimators.cases import CASES, INCOMPLETE_X, SPEECH_NAMES, X, Y, parametrize_cases

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")


def get_flat_weights(model):
    """Return all weights except a stack's recognition weights, which a warm start discards."""
    if hasattr(model, "rbms_"):
        matrices = [rbm.weights_ for rbm in model.rbms_]
    else:
        matrices = model.describe_model().weight_matrices
    return np.concatenate([matrix.ravel() for matrix in matrices])


@parametrize_cases()
def test_first_fit_is_unaffected_by_warm_start(case):
    expected = case.compute_output(case.fit_estimator())
    assert_array_equal(case.compute_output(case.fit_estimator(warm_start=True)), expected)


@parametrize_cases()
def test_warm_start_begins_at_the_fitted_weights(case):
    model = case.fit_estimator()
    fitted_weights = get_flat_weights(model)
    model.set_params(warm_start=True, learning_rate=1e-9, random_state=1).fit(case.X, case.y)
    assert_allclose(get_flat_weights(model), fitted_weights, atol=1e-6)
    model.set_params(warm_start=False).fit(case.X, case.y)
    assert not np.allclose(get_flat_weights(model), fitted_weights, atol=1e-3)


@parametrize_cases()
def test_warm_start_trains_a_copy_and_is_reproducible_after_loading(case, tmp_path):
    model = case.fit_estimator(warm_start=True)
    previous_state = model._state
    previous_output = case.compute_output(model)
    model.save(tmp_path / "model")
    restored_models = [db.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    output = case.compute_output(model.fit(case.X, case.y))
    assert not np.array_equal(output, previous_output)
    for restored_model in restored_models:
        assert_array_equal(case.compute_output(restored_model.fit(case.X, case.y)), output)
    assert_array_equal(case.compute_output(model._set_state(previous_state)), previous_output)


@parametrize_cases("RBM", "DBN", "DBM", "DeepAutoencoder", "DBNRegressor")
def test_repeated_warm_starts_improve_the_score(case):
    model = case.fit_estimator(warm_start=True)
    initial_score = model.score(X, Y)
    model.set_params(n_epochs=30).fit(INCOMPLETE_X, Y).fit(X, Y)
    assert model.score(X, Y) > initial_score


@parametrize_cases()
def test_changed_architecture_is_rejected_and_leaves_the_model_unchanged(case):
    model = case.fit_estimator(warm_start=True)
    params = model.get_params()
    expected = case.compute_output(model)
    changed_params = {
        "n_hidden": 8,
        "hidden": "relu",
        "hidden_layer_sizes": (7, 4),
        "visible": "relu",
    }
    for name in changed_params.keys() & params.keys():
        with pytest.raises(InputError, match=f"cannot change `{name}`"):
            model.set_params(**{name: changed_params[name]}).fit(case.X, case.y)
        assert_array_equal(case.compute_output(model.set_params(**params)), expected)


@parametrize_cases(*SPEECH_NAMES)
@pytest.mark.parametrize(("name", "value"), [("context", 2), ("normalize", "mean")])
def test_changed_frame_preprocessing_is_rejected(case, name, value):
    model = case.fit_estimator(warm_start=True).set_params(**{name: value})
    with pytest.raises(InputError, match=f"cannot change `{name}`"):
        model.fit(case.X, case.y)


@parametrize_cases("DBNClassifier", "DBMClassifier", "GenerativeClassifier")
def test_classes_are_fixed_by_the_first_fit(case):
    model = case.fit_estimator(warm_start=True)
    assert model.fit(X[Y < 2], Y[Y < 2]).classes_.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"labels \[3\]"):
        model.fit(X, Y + 1)


def test_warm_start_skips_pretraining():
    model = CASES["DBNClassifier"].fit_estimator(warm_start=True).fit(X, Y)
    assert {record["model"] for record in model.history_} == {"fine_tuning"}
