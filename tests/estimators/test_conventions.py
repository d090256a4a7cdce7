"""The scikit-learn conventions and the input handling that all estimators have in common."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import deepbelief as db
from deepbelief.exceptions import InputError
from tests.estimators.cases import (
    INCOMPLETE_X,
    TABLE_ESTIMATORS,
    X,
    Y,
    compute_output,
    parametrize_cases,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")
parametrize_estimators = pytest.mark.parametrize(
    "estimator", TABLE_ESTIMATORS, ids=lambda estimator: type(estimator).__name__
)


def fit_and_compute_output(estimator, rows=X, labels=Y, **fit_params):
    return compute_output(clone(estimator).fit(rows, labels, **fit_params), X)


def get_expected_failures(estimator):
    reason = "With minibatches, a weight of 2 equals a duplicate row only in expectation."
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@parametrize_with_checks(
    [
        db.RBM(n_epochs=20),
        db.DBN(n_epochs=5),
        db.DBM(pretrain_epochs=3, n_epochs=3),
        db.DBNClassifier(pretrain_epochs=5, n_epochs=60),
        db.DBMClassifier(pretrain_epochs=3, n_epochs=60),
        db.GenerativeClassifier(n_epochs=60, gibbs_steps=1),
        db.DeepAutoencoder(pretrain_epochs=3, n_epochs=3),
        db.DBNRegressor(pretrain_epochs=3, n_epochs=60),
        db.RBMImputer(n_epochs=3),
        db.RBMOutlierDetector(n_epochs=3),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)


def test_pipeline_and_classifier_work_in_a_parallel_grid_search():
    pipeline = make_pipeline(
        MinMaxScaler(), db.RBM(n_epochs=30, random_state=0), LogisticRegression()
    )
    for model, param_grid in [
        (pipeline, {"rbm__n_hidden": [6, 12]}),
        (db.DBNClassifier((12,), random_state=0), {"dropout": [0.0, 0.1]}),
    ]:
        assert GridSearchCV(model, param_grid, cv=2, n_jobs=2).fit(X, Y).best_score_ > 0.9


@parametrize_cases()
def test_unpickled_and_identically_seeded_models_give_identical_output(case, device):
    model = case.fit_estimator(device=device)
    expected = case.compute_output(model)
    assert_array_equal(case.compute_output(pickle.loads(pickle.dumps(model))), expected)
    assert_array_equal(case.compute_output(case.fit_estimator(device=device)), expected)


def make_equivalent_inputs():
    """Return `X` in every supported dtype, memory layout and container."""
    read_only_rows = X.copy()
    read_only_rows.flags.writeable = False
    csr = sparse.csr_array(X)
    csr_with_duplicates = sparse.csr_array(
        (csr.data.repeat(2) / 2, csr.indices.repeat(2), 2 * csr.indptr)
    )
    return [
        *(X.astype(dtype) for dtype in (np.float64, np.float16, bool, np.uint8, np.int64, ">f4")),
        sparse.csr_matrix(X),
        sparse.csc_array(X),
        csr_with_duplicates,
        np.asfortranarray(X),
        read_only_rows,
        X.tolist(),
    ]


@parametrize_estimators
def test_dtypes_and_containers_give_the_same_output_and_are_not_modified(estimator):
    model = clone(estimator).fit(X, Y)
    expected = compute_output(model, X)
    for rows in make_equivalent_inputs():
        serialized_rows = pickle.dumps(rows)
        assert_allclose(fit_and_compute_output(estimator, rows), expected, atol=1e-5)
        assert_allclose(compute_output(model, rows), expected, atol=1e-5)
        assert pickle.dumps(rows) == serialized_rows
    assert expected.dtype == np.float32 or isinstance(model, db.DBNRegressor)
    assert compute_output(model, X.astype(float)).dtype == np.float64


@parametrize_estimators
def test_zero_sample_weight_equals_removing_the_row(estimator):
    rows = np.random.default_rng(0).normal(size=X.shape).astype(np.float32) + X
    padded_rows = np.vstack([np.full((9, 12), 1e6, np.float32), rows])
    padded_labels = np.append(Y[:9], Y)
    sample_weights = np.arange(len(padded_rows)) >= 9
    estimator = clone(estimator).set_params(validation_fraction=0.2)
    actual = fit_and_compute_output(
        estimator, padded_rows, padded_labels, sample_weight=sample_weights
    )
    assert_allclose(actual, fit_and_compute_output(estimator, rows), atol=1e-6)


@parametrize_estimators
@pytest.mark.parametrize(
    "sample_weights",
    [np.zeros(120), np.arange(120) - 1, np.ones(3), np.full(120, np.nan)],
    ids=["all_zero", "negative", "wrong_length", "nan"],
)
def test_invalid_sample_weight_is_rejected(estimator, sample_weights):
    with pytest.raises(InputError, match="sample_weight"):
        clone(estimator).fit(X, Y, sample_weight=sample_weights)


@parametrize_estimators
@pytest.mark.parametrize(
    ("value", "value_name", "container"),
    [
        (np.inf, "infinity", np.array),
        (-np.inf, "infinity", pd.DataFrame),
        (np.inf, "infinity", sparse.csr_array),
        (np.nan, "NaN", sparse.csr_array),
    ],
)
def test_non_finite_value_error_names_the_cell_and_leaves_the_model_unchanged(
    estimator, value, value_name, container
):
    model = clone(estimator).fit(X, Y)
    expected = compute_output(model, X)
    invalid_rows = X.copy()
    invalid_rows[17, 3] = value
    message = f"Row 17, column 3 .* {value_name}"
    with pytest.raises(InputError, match=message):
        model.fit(container(invalid_rows[:, :5]), Y)
    with pytest.raises(InputError, match=message):
        compute_output(model, container(invalid_rows))
    assert_array_equal(compute_output(model, X), expected)


@parametrize_estimators
def test_refit_discards_the_previous_state(estimator):
    frame = pd.DataFrame(X[:20, :4], columns=list("abcd"))
    refitted_model = clone(estimator).fit(frame, Y[:20] % 2).fit(X, Y)
    reference_model = clone(estimator).fit(X, Y)
    assert_array_equal(compute_output(refitted_model, X), compute_output(reference_model, X))
    assert refitted_model.history_ == reference_model.history_


@parametrize_estimators
def test_single_column_and_single_hidden_unit_are_supported(estimator, device):
    size_params = (
        {"n_hidden": 1} if hasattr(estimator, "n_hidden") else {"hidden_layer_sizes": (1, 1)}
    )
    model = clone(estimator).set_params(**size_params, device=device).fit(X[:, :1], Y)
    assert np.isfinite(compute_output(model, X[:1, :1])).all()
    with pytest.raises(InputError, match="Reshape your data"):
        compute_output(model, X[:, 0])


@parametrize_estimators
def test_columns_are_aligned_by_name(estimator):
    column_names = [f"c{index}" for index in range(12)]
    frame = pd.DataFrame(X, columns=column_names, index=np.arange(120)[::-1])
    model = clone(estimator).fit(frame, pd.Series(Y, frame.index))
    expected = fit_and_compute_output(estimator)
    assert_array_equal(compute_output(model, frame), expected)
    assert_array_equal(compute_output(model, frame.assign(extra="x").iloc[:, ::-1]), expected)
    with pytest.raises(InputError, match=r"lacks the columns \['c3'\]"):
        compute_output(model, frame.drop(columns="c3"))


@parametrize_estimators
def test_missing_values_are_inferred_in_training_and_inference(estimator, device):
    model = clone(estimator).set_params(device=device, validation_fraction=0.2)
    output = compute_output(model.fit(INCOMPLETE_X, Y), INCOMPLETE_X)
    assert np.isfinite(output).all()
    zero_filled_output = compute_output(model, np.nan_to_num(INCOMPLETE_X))
    assert not np.allclose(output, zero_filled_output, atol=1e-7, rtol=0)
    assert_allclose(compute_output(model, INCOMPLETE_X[7:8]), output[7:8], atol=1e-4)
    mixed_output = compute_output(model, np.vstack([INCOMPLETE_X, X]))
    assert_allclose(mixed_output[len(X) :], compute_output(model, X), atol=1e-5)


@parametrize_estimators
def test_save_and_load_preserve_parameters_history_and_output(estimator, tmp_path):
    model = clone(estimator).fit(X, Y)
    model.save(tmp_path / "model")
    loaded_model = db.load(tmp_path / "model")
    assert type(loaded_model) is type(model)
    assert loaded_model.get_params() == model.get_params()
    assert loaded_model.history_ == model.history_
    for rows in (X, [[np.nan, *X[0, 1:]]]):
        assert_array_equal(compute_output(loaded_model, rows), compute_output(model, rows))
    if hasattr(model, "score"):
        assert loaded_model.score(X, Y) == model.score(X, Y)


@parametrize_estimators
def test_output_of_a_row_is_independent_of_the_other_rows(estimator):
    model = clone(estimator).fit(X, Y)
    evaluate_rows = getattr(model, "score_samples", partial(compute_output, model))
    expected = evaluate_rows(X)
    assert_allclose(evaluate_rows(X[::-1])[::-1], expected, atol=1e-5)
    assert_allclose(evaluate_rows(X[5:6]), expected[5:6], atol=1e-5)


def test_dbn_classifier_has_at_most_five_base_classes_in_the_package():
    bases = db.DBNClassifier.__mro__[1:]
    package_bases = [base for base in bases if base.__module__.startswith("deepbelief.")]
    assert 0 < len(package_bases) <= 5
