"""Training and public parameters of the RBM."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import deepbelief as db
from deepbelief.exceptions import InputError
from tests.helpers import DATA, B, C, W, make_binary_clusters, make_reference_rbm

X, _ = make_binary_clusters()


def test_defaults_approach_the_true_likelihood(device):
    true_log_likelihood = -np.log(3) + 20 * (0.08 * np.log(0.08) + 0.92 * np.log(0.92))
    rbm = db.RBM(12, random_state=0, device=device).fit(X)
    assert rbm.score(make_binary_clusters(3000, seed=1)[0]) > true_log_likelihood - 0.5


@pytest.mark.filterwarnings("error:.*learned nothing")
def test_features_of_high_dimensional_sparse_rows_separate_the_clusters():
    rng = np.random.default_rng(0)
    clusters = rng.integers(4, size=600)
    probabilities = np.where(np.arange(3000) // 60 == clusters[:, None], 0.1, 0.001)
    rows = sparse.csr_array(rng.random(probabilities.shape) < probabilities)
    features = db.RBM(32, random_state=0).fit(rows).transform(rows)
    assert features.std(axis=0).max() > 0.1
    classifier = LogisticRegression().fit(features[:400], clusters[:400])
    assert classifier.score(features[400:], clusters[400:]) > 0.9


@pytest.mark.filterwarnings("ignore:.*learned nothing")
def test_gaussian_columns_with_large_mean_and_variance_are_fitted(device):
    rows = np.random.default_rng(0).normal(1000, 300, (1000, 4))
    rbm = db.RBM(8, random_state=0, device=device).fit(rows)
    assert rbm.visible_ == "gaussian"
    assert rbm.score(rows) == pytest.approx(-4 * np.log(300 * np.sqrt(2 * np.pi * np.e)), abs=0.15)
    samples = rbm.sample(5000, random_state=0)
    assert_allclose(samples.mean(axis=0), rows.mean(axis=0), atol=25)
    assert_allclose(samples.std(axis=0), rows.std(axis=0), atol=25)


@pytest.mark.filterwarnings("ignore:.*learned nothing")
@pytest.mark.parametrize("visible", ["auto", "gaussian"])
def test_constant_column_gives_finite_parameters_and_scores(visible):
    rbm = db.RBM(visible=visible, random_state=0).fit([[0, 0], [0, 1], [0, 0], [0, 1]])
    assert np.isfinite([*rbm.weights_.ravel(), *rbm.visible_bias_, rbm.score([[1, 0]])]).all()


def test_fit_warns_if_the_pseudo_likelihood_does_not_increase():
    with pytest.warns(ConvergenceWarning, match="learned nothing.*learning.rate"):
        db.RBM(8, learning_rate=1e-9, n_epochs=2, random_state=0).fit(X)


def test_from_parameters_reproduces_a_fitted_model():
    rows = np.hstack(
        [X[:, :3], 1e4 + 50 * X[:, 3:6] + np.random.default_rng(0).normal(0, 30, (300, 3))]
    )
    rbm = db.RBM(4, n_epochs=30, random_state=0).fit(rows)
    parameters = (rbm.weights_, rbm.visible_bias_, rbm.hidden_bias_, rbm.visible_)
    restored_rbm = db.RBM.from_parameters(*parameters, visible_std=rbm.visible_std_)
    for method_name in "transform", "free_energy", "score_samples":
        assert_allclose(
            getattr(restored_rbm, method_name)(rows), getattr(rbm, method_name)(rows), atol=1e-6
        )
    h = rbm.transform(rows)
    assert_allclose(
        rbm.inverse_transform(h)[:, 3:], (rbm.visible_bias_ + h @ rbm.weights_.T)[:, 3:]
    )


def test_parameters_of_long_tailed_columns_apply_to_the_asinh_transformed_values():
    rows = np.exp(np.random.default_rng(0).normal(3, 1, (300, 2)))
    rbm = db.RBM(4, n_epochs=30, random_state=0).fit(rows)
    center, width = np.transpose([rbm.warps_[column] for column in range(2)])
    transformed_rows = np.arcsinh((rows - center) / width) + np.arcsinh(center / width)
    field = transformed_rows / rbm.visible_std_**2 @ rbm.weights_ + rbm.hidden_bias_
    assert_allclose(rbm.transform(rows), expit(field), atol=1e-6)


def test_parameters_are_copied_and_read_only():
    weights = W.copy()
    rbm = db.RBM.from_parameters(weights, B, C)
    weights[:] = 0
    assert_array_equal(rbm.weights_, W)
    with pytest.raises(ValueError, match="read-only"):
        rbm.weights_[0, 0] = 1
    with pytest.raises(InputError, match=r"n_visible, n_hidden"):
        db.RBM.from_parameters(W.T, B, C)


def test_partial_fit_learns_from_chunks_of_any_size(device):
    rbm = db.RBM(8, batch_size=10, random_state=0, device=device)
    rng = np.random.default_rng(0)
    for chunk_size in rng.choice([1, 9, 11, 13, 50], 300):
        rbm.partial_fit(X[rng.choice(300, chunk_size)])
    assert rbm.score(X) > -7.5


def test_partial_fit_continues_after_fit_and_after_pickling():
    rbm = db.RBM(8, n_epochs=2, random_state=0).fit(X)
    initial_score = rbm.score(X)
    restored_rbm = pickle.loads(pickle.dumps(rbm.partial_fit(X)))
    assert_array_equal(restored_rbm.partial_fit(X).weights_, rbm.partial_fit(X).weights_)
    assert rbm.score(X) > initial_score


def test_partial_fit_freezes_unit_types_and_layer_sizes_on_first_call():
    with pytest.raises(InputError, match="n_samples >= 10"):
        db.RBM().partial_fit([[0.3, 5], [1.2, 7]])
    rbm = db.RBM(4).partial_fit(X)
    with pytest.warns(UserWarning, match="Column 0 .* clipped"):
        rbm.partial_fit(5 * X)
    with pytest.raises(InputError, match="cannot change `n_hidden`"):
        rbm.set_params(n_hidden=5).partial_fit(X)


def test_gibbs_preserves_shape_and_dtype():
    for dtype in np.float32, np.float64:
        states = make_reference_rbm().gibbs(DATA.astype(dtype), 3)
        assert states.shape == DATA.shape
        assert states.dtype == dtype
    assert_array_equal(make_reference_rbm().gibbs(DATA, 0), DATA)
