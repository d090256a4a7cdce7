"""Model files, ONNX files, samples and reports contain no value of a single row."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import deepbelief as db
from deepbelief.exceptions import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RARE_TEXT = "tested positive on Monday"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "patient_id": 7_340_021 + 13 * rng.permutation(300),
            "comment": [RARE_TEXT, *["late"] * 4, *["early"] * 5, *["none"] * 290],
            "email": [f"user{index % 115}@example.org" for index in range(300)],
            "salary": np.rint(40_000 + 30_000 * rng.lognormal(0, 1, 300)),
            "height": rng.normal(170, 10, 300).round(3),
            "bonus": [187_345, *[0] * 299],
            "donation": [31_337.0, *[np.nan] * 299],
            "rating": rng.integers(1, 6, 300),
        }
    )


@pytest.fixture(scope="module")
def rbm(frame):
    return db.RBM(4, n_epochs=2, random_state=0).fit(frame)


def test_categories_in_fewer_than_five_rows_are_not_stored_or_shown(rbm, tmp_path):
    assert rbm.categories_[1].tolist() == ["early", "none"]
    assert "email" in rbm.ignored_columns_
    rbm.save(tmp_path / "model.safetensors")
    rbm.to_onnx(tmp_path / "model.onnx")
    contents = [path.read_bytes() for path in tmp_path.iterdir()]
    contents.append(rbm.sample(2000, random_state=0).to_csv().encode())
    for content in contents:
        for text in (RARE_TEXT, "@example.org"):
            assert text.encode() not in content
            assert text.encode("utf-32-le") not in content


def test_declared_categorical_column_retains_rare_categories(frame):
    rbm = db.RBM(4, n_epochs=1, visible={"comment": "categorical"}).fit(frame)
    assert RARE_TEXT in rbm.categories_[1]


def test_table_of_only_rare_categories_is_rejected_with_the_reason():
    with pytest.raises(InputError, match=r"no value occurs in 5 rows .* not declared categorical"):
        db.RBM(2).fit([["red"], ["red"], ["blue"]])


@pytest.mark.parametrize("estimator_class", [db.RBM, db.RBMImputer, db.RBMOutlierDetector])
def test_model_file_has_no_number_of_a_single_row(frame, estimator_class, tmp_path):
    model = estimator_class(n_hidden=4, n_epochs=2, validation_fraction=0.2, random_state=0)
    model.fit(frame).save(tmp_path / "model.safetensors")
    arrays = load_file(tmp_path / "model.safetensors").values()
    stored_numbers = np.concatenate([array.ravel() for array in arrays])
    for name in ("patient_id", "salary", "height", "bonus", "donation"):
        counts = frame[name].value_counts()
        assert not np.isin(counts.index[counts < 5], stored_numbers).any(), name


@pytest.mark.parametrize("n_rows", [20, 300])
def test_samples_are_strictly_inside_the_extremes_of_single_rows(frame, n_rows):
    X = frame[["salary", "height"]][:n_rows]
    samples = db.RBM(4, n_epochs=2, random_state=0).fit(X).sample(3000, random_state=0)
    assert (samples.min() > X.min()).all()
    assert (samples.max() < X.max()).all()
    assert samples.height.std() == pytest.approx(X.height.std(), rel=0.25)


def test_extremes_of_five_rows_or_more_are_exact(rbm):
    assert set(rbm.sample(1000, random_state=0).rating) == {1, 2, 3, 4, 5}


def test_piecewise_linear_knots_are_not_values_of_rows(frame):
    X = frame[["height"]]
    model = db.DBNRegressor((4,), n_epochs=1, pretrain_epochs=0, random_state=0).fit(X, X.height)
    affine = model.encoder_.affine
    knots = model._state.expansion.piecewise_linear.starts * affine.scale + affine.offset
    assert np.abs(knots[:, None] - X.height.to_numpy()).min() > 1e-4
    assert knots[0] > X.height.nsmallest(2).max()


def test_lower_bound_of_a_skewed_column_is_within_its_tail():
    X = np.random.default_rng(0).lognormal(0, 2, (300, 1))
    samples = db.RBM(2, n_epochs=2, random_state=0).fit(X).sample(3000, random_state=0)
    assert X.min() < samples.min() < np.sort(X, axis=0)[10]


def test_partial_fit_widens_the_range_of_samples():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    rbm = db.RBM(2, random_state=0).partial_fit(X[:10]).partial_fit(X)
    assert rbm.sample(1000, random_state=0).max() > X[:10].max() + 0.5
