"""`deepbelief.theory`, against precomputed values for the reference RBM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import deepbelief as db
from deepbelief import theory
from deepbelief.theory import SmallRBM
from tests.helpers import C2, DATA, P_V, W2, C, make_reference_rbm

MODEL = SmallRBM.of(make_reference_rbm())
P0 = MODEL.distribution_of(DATA)


def assert_close(actual, expected):
    assert_allclose(actual, expected, atol=1e-6)


def test_example_equals_reference_rbm():
    assert_close(SmallRBM.example().p_visible, P_V)
    assert_close(MODEL.distribution_of(theory.EXAMPLE_DATA), [0, 0, 0, 0.25, 0.5, 0, 0.25, 0])


def test_gibbs_chain_is_reversible_and_converges_to_model():
    for transition_matrix, p in (
        (MODEL.visible_transition, P_V),
        (MODEL.hidden_transition, MODEL.p_hidden),
    ):
        assert_close(theory.spectrum(transition_matrix)[:4], [1, 0.294679, 0.069815, 0.018917])
        assert_close(theory.stationary(transition_matrix), p)
        assert_close(theory.imbalance(transition_matrix, p), 0)
    divergences = [theory.divergence(MODEL.after(P0, k), MODEL.p_visible) for k in (0, 1, 2)]
    assert_close(divergences, [1.197793, 0.066615, 0.006129])


def test_mean_passing_does_not_converge_to_model_mean():
    assert np.abs(MODEL.mean_passing(DATA[0], 100) - P_V @ MODEL.visible_states).max() > 0.01


def test_joint_gibbs_step_is_invariant_but_not_reversible():
    p = (MODEL.p_visible[:, None] * MODEL.up).ravel()
    transition_matrix = (
        np.einsum("vg,gw->vwg", MODEL.up, MODEL.down).reshape(8, 32).repeat(4, axis=0)
    )
    assert_close(p @ transition_matrix, p)
    assert theory.imbalance(transition_matrix, p) > 1e-3


def test_gradient_and_cd_bias_match_reference_values():
    gradient = MODEL.gradient(P0)
    assert_close(MODEL.log_likelihood(P0), -2.237513)
    assert_close(
        gradient.weights, [[0.314221, 0.071701], [-0.072872, -0.233655], [-0.108211, -0.216692]]
    )
    assert_close(gradient.visible_bias, [0.426251, -0.223279, -0.302651])
    assert_close(gradient.hidden_bias, [0.143415, -0.284932])
    cd_biases = [MODEL.cd_update(P0, k).distance(gradient) for k in (1, 2, 5)]
    assert_close(cd_biases, [0.275280, 0.081853, 0.002096])


def test_complementary_prior_gives_factorial_posterior():
    assert_close(MODEL.unrolled(20), P_V)
    assert_close(MODEL.posterior(MODEL.p_hidden), MODEL.up)
    assert_close(MODEL.explaining_away(MODEL.p_hidden), 0)
    assert MODEL.explaining_away(np.full(4, 0.25)) > 1e-3


@pytest.mark.parametrize(
    ("prior", "bound", "likelihood"),
    [
        (MODEL.transposed().p_visible, -2.237513, -2.237513),
        (P0 @ MODEL.up, -2.026287, -1.899713),
        (SmallRBM(W2, C, C2).p_visible, None, -1.855940),
    ],
)
def test_stack_likelihood_and_bound_match_reference_values(prior, bound, likelihood):
    assert_close(MODEL.stack_likelihood(P0, prior), likelihood)
    if bound is not None:
        assert_close(MODEL.stack_bound(P0, prior), bound)


def test_bound_is_at_most_likelihood_and_optimal_bound():
    for prior in np.random.default_rng(0).dirichlet(np.ones(4), 200):
        assert MODEL.stack_bound(P0, prior) <= min(MODEL.stack_likelihood(P0, prior), -2.026287)


def test_large_model_and_invalid_data_are_rejected():
    with pytest.raises(ValueError, match="at most 12"):
        SmallRBM(np.zeros((30, 2)), np.zeros(30), np.zeros(2))
    with pytest.raises(ValueError, match=r"must be 0 or 1; got 0\.5"):
        MODEL.distribution_of([[0.5, 0, 1]])
    with pytest.raises(ValueError, match=r"shape \(n_rows, 3\)"):
        MODEL.distribution_of([[0, 1]])


def test_only_bernoulli_rbms_are_converted():
    with pytest.raises(ValueError, match="got visible units 'gaussian'"):
        SmallRBM.of(make_reference_rbm(visible="gaussian"))
    with pytest.raises(ValueError, match="got DBN"):
        SmallRBM.of(db.DBN.from_rbms([make_reference_rbm()]))
