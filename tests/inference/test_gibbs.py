"""Gibbs sampling, against the exact transition matrix of the reference RBM."""

import numpy as np

import deepbelief as db
from tests import helpers
from tests.helpers import (
    P_V,
    B,
    C,
    W,
    assert_frequencies,
    assert_mean,
    enumerate_binary_states,
    make_reference_rbm,
)


def test_single_step_matches_exact_transition_matrix(device):
    p = helpers.compute_joint_distribution(W, B, C)
    transition_matrix = (p / p.sum(axis=1, keepdims=True)) @ (p / p.sum(axis=0)).T
    eigenvalues = np.sort(np.linalg.eigvals(transition_matrix).real)[::-1]
    np.testing.assert_allclose(eigenvalues[:4], [1, 0.294679, 0.069815, 0.018917], atol=1e-6)
    rbm = make_reference_rbm(device=device)
    for index, state in enumerate(enumerate_binary_states(3)):
        next_states = rbm.gibbs(np.tile(state, (40_000, 1)), random_state=index)
        assert_frequencies(next_states, transition_matrix[index])


def test_kl_divergence_decreases_at_exact_rate(device):
    n_chains = 400_000
    rbm = make_reference_rbm(device=device)
    for n_steps, expected_divergence in (1, 0.066615), (2, 0.006129):
        rows = rbm.gibbs(np.repeat(helpers.DATA, n_chains // 4, axis=0), n_steps, random_state=0)
        state_indices = helpers.compute_state_indices(rows)
        assert_mean(
            np.log(np.bincount(state_indices) / n_chains / P_V)[state_indices], expected_divergence
        )
    assert_frequencies(rbm.gibbs(np.zeros((50_000, 3)), 15, random_state=0), P_V)


def test_seeded_model_advances_random_state_between_calls():
    rbm = db.RBM.from_parameters(np.zeros((4, 3)), np.zeros(4), np.zeros(3), random_state=0)
    assert_mean([rbm.gibbs(np.zeros((1, 4)))[0] for _ in range(2000)], 0.5)
    assert not np.array_equal(rbm.sample(50), rbm.sample(50))
    assert np.array_equal(rbm.sample(50, random_state=1), rbm.sample(50, random_state=1))
