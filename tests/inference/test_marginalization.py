"""Marginalization and imputation of missing values, against summation over their states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import deepbelief as db
from deepbelief.engine import get_numpy_engine
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.inference.missing_values import compute_entropy_term, run_mean_field
from deepbelief.units import UNIT_TYPES, select_units
from tests.helpers import (
    C2,
    W2,
    B,
    C,
    W,
    assert_mean,
    compute_hidden_means,
    enumerate_binary_states,
    make_bimodal_rbm,
    make_random_machine,
    make_reference_rbm,
    make_state_grid,
)

NAN = np.nan


def test_reference_rbm_marginalizes_missing_units():
    rbm = make_reference_rbm()
    log_joint, log_marginal = rbm.score_samples([[1, 1, NAN], [1, NAN, NAN]])
    assert np.exp(log_joint - log_marginal) == pytest.approx(0.654761, abs=1e-6)
    imputed_values = db.RBMImputer.from_rbm(rbm).transform(np.array([[1, NAN, NAN]]))
    assert imputed_values[0, 1] == pytest.approx(0.654761, abs=1e-6)
    assert rbm.score_samples([[NAN] * 3]) == pytest.approx(0, abs=1e-9)
    probabilities = softmax(rbm.score_samples(enumerate_binary_states(3)[4:]))
    assert_allclose(
        rbm.transform([[1, NAN, NAN]])[0],
        probabilities @ compute_hidden_means(enumerate_binary_states(3)[4:]),
    )


def make_row_and_exact_posterior(rbm):
    """Return a row whose second variable is missing, and its posterior by enumeration."""
    v = rbm.visible.sample(rbm.visible.make_zero_field(1), get_numpy_engine().make_random_stream(0))
    is_missing = rbm.visible.layout.variable_indices == 1
    states, log_volume = make_state_grid(select_units(rbm.visible, np.array([1])), 20_000)
    rows = v.repeat(len(states), axis=0)
    rows[:, is_missing] = states
    scores = -rbm.free_energy(rows)
    probabilities = softmax(scores)
    expected = (
        probabilities @ rows,
        probabilities @ rbm.compute_hidden_means(rows),
        logsumexp(scores) + log_volume,
    )
    return np.where(is_missing, NAN, v), expected


@pytest.mark.parametrize("kind", [*UNIT_TYPES, "mixed"])
@pytest.mark.parametrize("n_hidden", [4, 30])
def test_posterior_is_exact_or_score_is_lower_bound(kind, n_hidden, engine):
    rbm = make_random_machine(
        kind, "bernoulli", sizes=(6, n_hidden), weight_std=0.8 / n_hidden**0.5
    )
    v, expected = make_row_and_exact_posterior(rbm)
    marginalizer = Marginalizer(rbm, rbm.visible.compute_marginal_mean()).to(engine)
    posterior = marginalizer.compute_posterior(engine.asarray(v))
    actual = [engine.to_numpy(array)[0] for array in posterior]
    is_exact = n_hidden == 4 or np.isfinite(rbm.visible.n_levels[1])
    for actual_value, expected_value in zip(actual, expected, strict=True):
        assert_allclose(actual_value, expected_value, atol=2e-4 if is_exact else 0.3)
    assert actual[2] <= expected[2] + 2e-4


@pytest.mark.parametrize("kind", [*UNIT_TYPES, "mixed"])
def test_mean_field_bound_is_non_decreasing(kind):
    rbm = make_random_machine(kind, "bernoulli", sizes=(6, 5))
    rng = np.random.default_rng(0)
    random_stream = get_numpy_engine().make_random_stream(0)
    v = rbm.visible.sample(rbm.visible.make_zero_field(20), random_stream)
    v[(rng.random((20, 6)) < 0.5)[:, rbm.visible.layout.variable_indices]] = NAN
    lower_bounds = []
    for n_steps in range(1, 8):
        clamp, means, field = run_mean_field(rbm, v, rbm.visible.compute_marginal_mean(), n_steps)
        lower_bounds.append(
            compute_entropy_term(rbm, field, means, clamp.free) - rbm.free_energy(means)
        )
    assert np.diff(lower_bounds, axis=0).min() > -1e-9


def test_marginal_density_integrates_to_one_on_input_scale():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 1)) * [300, 0.01] + rng.normal(size=(200, 2)) * [100, 0.01]
    rows[:, 1] = np.exp(100 * rows[:, 1])
    rbm = db.RBM(3, n_epochs=30, random_state=0).fit(rows)
    grid = np.linspace(-4000, 4000, 4001)
    density = np.exp(rbm.score_samples(np.stack([grid, np.full_like(grid, NAN)], axis=1)))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-4)


def test_deep_model_score_is_lower_bound_on_marginal_likelihood():
    dbn = db.DBN.from_rbms([make_reference_rbm(), db.RBM.from_parameters(W2, C, C2)])
    for model in dbn, db.DBM.from_parameters([W, W2], [B, C, C2]):
        expected = logsumexp(model.score_samples(enumerate_binary_states(3)[4:], "exact"))
        assert expected - 1 < model.score_samples([[1, NAN, NAN]])[0] < expected


def test_training_with_missing_values_recovers_covariance():
    # Mean imputation would underestimate the variance, and zero imputation would bias the mean.
    rng = np.random.default_rng(0)
    rows = 5 + 3 * rng.integers(2, size=(3000, 1)) + rng.normal(size=(3000, 3))
    incomplete_rows = np.where(rng.random(rows.shape) < 0.4, NAN, rows)
    rbm = db.RBM(4, n_epochs=60, random_state=0).fit(incomplete_rows)
    complete_data_rbm = db.RBM(4, n_epochs=60, random_state=0).fit(rows)
    assert rbm.score(rows) > complete_data_rbm.score(rows) - 0.03
    assert_allclose(np.cov(rbm.sample(20_000, random_state=0).T), np.cov(rows.T), atol=0.3)


def test_imputer_samples_follow_conditional_distribution():
    rows = np.array([[1, NAN, NAN], [0, 1, 1]])
    samples = db.RBMImputer.from_rbm(make_reference_rbm()).sample(rows, 3000, random_state=0)
    assert_mean([sample[0, 1] for sample in samples], 0.654761)
    assert all(sample[0, 0] == 1 and sample[1].tolist() == [0, 1, 1] for sample in samples)


def test_imputer_averages_over_posterior_modes(device):
    rbm = make_bimodal_rbm(14, 14, 0.5, coupling=0.33)[0].set_params(device=device)
    row = np.array([1, 1, *[NAN] * 12], np.float32)
    completions = np.hstack([np.ones((4096, 2)), enumerate_binary_states(12)])
    expected = softmax(rbm.score_samples(completions)) @ completions
    imputer = db.RBMImputer.from_rbm(rbm)
    imputed_values = imputer.transform(row[None])[0]
    assert_allclose(imputed_values, expected, atol=0.08)
    assert_allclose(imputer.transform(np.stack([row[::-1], row]))[1], imputed_values, atol=1e-5)
