"""Partition functions, likelihoods and pseudo-likelihoods, against exact values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import deepbelief as db
from deepbelief.inference.pseudo_likelihood import PseudoLikelihood
from tests import helpers
from tests.helpers import (
    DATA,
    MAX_Z_SCORE,
    P_V,
    B,
    C,
    W,
    enumerate_binary_states,
    make_bimodal_rbm,
    make_reference_rbm,
)


def test_bernoulli_rbm_matches_reference_values(device):
    rbm = make_reference_rbm(device=device)
    log_z = rbm.log_partition()
    assert (log_z.method, log_z.stderr) == ("exact", 0)
    assert log_z.value == pytest.approx(4.236245911, abs=1e-9)
    assert_allclose(np.exp(rbm.score_samples(enumerate_binary_states(3))), P_V, atol=1e-6)
    assert_allclose(rbm.transform(DATA[:1]), [[0.645656, 0.197816]], atol=1e-6)
    assert rbm.score(DATA) == pytest.approx(-2.237513, abs=1e-6)
    assert -stats.entropy([2, 1, 1]) - rbm.score(DATA) == pytest.approx(1.197793, abs=1e-6)


def test_log_partition_is_invariant_to_exchanging_layers():
    assert db.RBM.from_parameters(W.T, C, B).log_partition().value == pytest.approx(4.236245911)


def test_gaussian_log_partition_matches_reference_value():
    assert make_reference_rbm(visible="gaussian").log_partition().value == pytest.approx(
        6.312253, abs=1e-6
    )


def test_gaussian_free_energy_matches_documented_formula():
    std = np.array([0.5, 3, 20])
    v = np.array([[1.0, -2, 30]])
    h = enumerate_binary_states(2)
    energy = np.sum((v - B) ** 2 / (2 * std**2)) - h @ C - (v / std**2) @ W @ h.T
    rbm = make_reference_rbm(visible="gaussian", visible_std=std)
    assert_allclose(rbm.free_energy(v), -np.logaddexp.reduce(-energy, axis=1))


def test_density_integrates_to_one_on_input_scale():
    rng = np.random.default_rng(0)
    X = 1000 + 300 * (rng.normal(size=(500, 1)) / 3 + rng.integers(2, size=(500, 1)))
    rbm = db.RBM(4, n_epochs=50, random_state=0).fit(X)
    grid = np.linspace(-2000, 4000, 5001)
    assert integrate.trapezoid(np.exp(rbm.score_samples(grid[:, None])), grid) == pytest.approx(1)


def test_pseudo_likelihood_matches_reference_value(engine):
    rbm = make_reference_rbm()._state.machine.to(engine)
    table = engine.make_table(DATA)
    pseudo_likelihood = PseudoLikelihood(
        rbm.visible, table, np.array([0]), 100, np.random.default_rng(0)
    )
    assert_allclose(pseudo_likelihood(rbm), [-2.348220], atol=2e-6)


def test_sparse_pseudo_likelihood_is_unbiased_with_low_variance():
    rng = np.random.default_rng(0)
    rows = np.float32(rng.random((40, 500)) < 0.005)
    parameters = rng.normal(0, 0.3, (500, 4)), np.full(500, -5.0), np.zeros(4)
    rbm = db.RBM.from_parameters(*parameters)._state.machine
    table = rbm.engine.make_table(rows)

    def estimate_score(n_probes):
        return PseudoLikelihood(rbm.visible, table, np.arange(40), n_probes, rng)(rbm).mean()

    exact_score = estimate_score(rows.size)
    estimates = np.array([estimate_score(200) for _ in range(100)])
    helpers.assert_mean(estimates, exact_score)
    assert estimates.std() < 0.1 * -exact_score  # The ratio is 0.8 with uniform probe sampling.


@pytest.mark.parametrize(("weight", "expected"), [(1000, -1000), (-1000, 0)])
def test_large_fields_do_not_overflow(device, weight, expected):
    rbm = db.RBM.from_parameters(np.float32([[weight]]), [0], [0], device=device)
    free_energy = rbm.free_energy(np.ones((1, 1), np.float32))
    assert (free_energy.dtype, free_energy[0]) == (np.float32, expected)


def test_identity_rbm_reconstructs_exactly_but_is_uniform():
    rbm = db.RBM.from_parameters(20 * np.eye(3), np.full(3, -10), np.full(3, -10))
    assert_allclose(
        rbm.inverse_transform(rbm.transform(enumerate_binary_states(3))),
        enumerate_binary_states(3),
        atol=1e-3,
    )
    assert_allclose(rbm.score_samples(enumerate_binary_states(3)), np.log(1 / 8))


def test_exact_log_partition_requires_one_small_layer():
    rng = np.random.default_rng(0)
    wide_rbm = db.RBM.from_parameters(rng.normal(0, 0.1, (1000, 8)), np.zeros(1000), np.zeros(8))
    assert wide_rbm.log_partition().method == "exact"
    square_rbm = db.RBM.from_parameters(np.zeros((100, 100)), np.zeros(100), np.zeros(100))
    with pytest.raises(ValueError, match="too large for exact"):
        square_rbm.log_partition("exact")
    assert square_rbm.log_partition().method == "ais"
    assert square_rbm.log_partition().value == pytest.approx(200 * np.log(2), abs=1e-3)


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_ais_matches_enumeration(device, visible):
    rng = np.random.default_rng(0)
    parameters = rng.normal(0, 0.3, (30, 11)), rng.normal(size=30), rng.normal(size=11)
    rbm = db.RBM.from_parameters(*parameters, visible=visible, device=device)
    estimate = rbm.log_partition("ais", n_steps=500)
    assert 0 < estimate.stderr < 0.1
    assert abs(estimate.value - rbm.log_partition("exact").value) < MAX_Z_SCORE * estimate.stderr


def test_ais_includes_both_separated_modes():
    rbm, _, exact_log_z = make_bimodal_rbm(60, 50, 0.6)
    estimate = rbm.log_partition()
    assert abs(estimate.value - exact_log_z) < min(MAX_Z_SCORE * estimate.stderr, 0.3)


def test_row_scores_are_deterministic_and_independent_of_batch():
    X = helpers.make_binary_clusters(200, 40)[0]
    for model in db.RBM(30), db.DBN((30, 28)):
        scores = model.set_params(n_epochs=5, random_state=0).fit(X).score_samples(X)
        assert_allclose(model.score_samples(X[7:8]), scores[7:8], rtol=1e-5)
        assert_allclose(model.score_samples(X[::-1]), scores[::-1], rtol=1e-5)


def test_partial_fit_invalidates_cached_log_partition():
    X = helpers.make_binary_clusters(100, 8)[0]
    rbm = db.RBM(5, random_state=0).partial_fit(X)
    initial_log_z = rbm.log_partition().value
    assert rbm.partial_fit(X).log_partition().value != initial_log_z
    assert np.exp(rbm.score_samples(enumerate_binary_states(8))).sum() == pytest.approx(1)


def test_reverse_ais_converges_to_log_partition_from_above(device):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.8, (40, 12))
    rbm = db.RBM.from_parameters(weights, -weights.sum(1) / 2, -weights.sum(0) / 2, device=device)
    exact_log_z = rbm.log_partition("exact").value
    rows = rbm.sample(300, random_state=0)
    for initial_states in None, rows:
        short_run_estimate = rbm.log_partition("reverse_ais", initial_states, n_steps=5)
        long_run_estimate = rbm.log_partition("reverse_ais", initial_states, n_steps=1000)
        assert short_run_estimate.value > exact_log_z + 0.5
        assert long_run_estimate.value == pytest.approx(
            exact_log_z, abs=MAX_Z_SCORE * long_run_estimate.stderr + 0.02
        )


def test_reverse_ais_standard_error_covers_its_bias():
    weights = 0.6 * np.random.default_rng(0).choice([-1, 1], (60, 10))
    rbm = db.RBM.from_parameters(weights, np.zeros(60), np.zeros(10), "spin", "spin")
    exact = rbm.log_partition("exact")
    estimate = rbm.log_partition("reverse_ais", n_steps=500)
    assert 0 < estimate.value - exact.value < 2 * estimate.stderr < 2
    assert estimate.bound == "upper"
    assert exact.bound is None


@pytest.mark.parametrize("unit_kinds", [("gaussian", "gaussian"), ("relu", "drelu")])
def test_non_normalizable_parameters_are_rejected(unit_kinds):
    with pytest.raises(ValueError, match="not be normalizable"):
        db.RBM.from_parameters(2 * np.eye(2), [0, 0], [0, 0], *unit_kinds)


def test_gaussian_layers_match_multivariate_normal():
    weights = W / 4
    std = np.array([1, 2, 1.5])
    v = np.array([[1.0, -2, 3], [0, 0, 1]])
    rbm = db.RBM.from_parameters(weights, B, C, "gaussian", "gaussian", visible_std=std)
    coupling = weights / std[:, None] ** 2
    covariance = np.linalg.inv(np.diag(std**-2) - coupling @ coupling.T)
    distribution = stats.multivariate_normal(covariance @ (B / std**2 + coupling @ C), covariance)
    assert_allclose(
        rbm.score_samples(v), distribution.logpdf(v), atol=MAX_Z_SCORE * rbm.log_partition().stderr
    )
