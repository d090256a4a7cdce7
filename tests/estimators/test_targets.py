"""Targets of any magnitude, and labels of any array type."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db

X = np.random.default_rng(0).normal(size=(100, 2))
SHORT_FIT_PARAMETERS = {"pretrain_epochs": 1, "n_epochs": 30, "random_state": 0}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("factor", [1e160, 1e-170])
def test_regression_is_invariant_to_target_magnitude(factor):
    y = 2 * X[:, 0] + X[:, 1]
    reference = db.DBNRegressor((8,), **SHORT_FIT_PARAMETERS).fit(X, y)
    model = db.DBNRegressor((8,), **SHORT_FIT_PARAMETERS).fit(X, factor * y)
    assert_allclose(model.predict(X) / factor, reference.predict(X), atol=1e-3)
    assert model.score(X, factor * y) == pytest.approx(reference.score(X, y), abs=1e-3)
    actual = db.evaluate(model, X, factor * y)
    expected = db.evaluate(reference, X, y)
    assert actual["rmse"] / factor == pytest.approx(expected["rmse"], rel=1e-3)
    assert actual["r2_stderr"] == pytest.approx(expected["r2_stderr"], rel=1e-3)
    with pytest.raises(db.InputError, match="float32 range"):
        model._make_export_graph()


def test_targets_near_float64_maximum_are_rejected():
    with pytest.raises(db.InputError, match="`y` has a value of magnitude 1e"):
        db.DBNRegressor().fit(X, np.where(np.arange(100), 0, 1e308))


@pytest.mark.filterwarnings("ignore:.*learned nothing")
@pytest.mark.parametrize("estimator_class", [db.DBNClassifier, db.GenerativeClassifier])
@pytest.mark.parametrize("dtype", [">i4", ">f8", ">U3", np.dtypes.StringDType()], ids=str)
def test_labels_round_trip_through_model_file(estimator_class, dtype, tmp_path):
    y = np.where(X[:, 0] > 0, 7, 300).astype(dtype)
    model = estimator_class((4,), n_epochs=2, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    loaded = db.load(tmp_path / "model")
    assert loaded.classes_.tolist() == sorted(set(y.tolist()))
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert db.evaluate(loaded, X, y)["accuracy"] == np.mean(loaded.predict(X) == y.tolist())
