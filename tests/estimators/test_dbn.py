"""Deep belief nets, compared with exact distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import deepbelief as db
from deepbelief.data.batch_loader import Batch
from deepbelief.engine import SINGLE_PROCESS
from deepbelief.exceptions import InputError
from deepbelief.training.machine_initialization import initialize_as_transpose
from deepbelief.training.maximum_likelihood import MaximumLikelihood
from deepbelief.training.negative_phase import PhaseSamples
from deepbelief.training.state import copy_parameters
from deepbelief.training.wake_sleep import WakeSleep
from tests.estimators.configs import make_sgd_config
from tests.helpers import (
    C2,
    DATA,
    MAX_Z_SCORE,
    W2,
    B,
    C,
    W,
    assert_frequencies,
    assert_mean,
    compute_joint_distribution,
    compute_state_indices,
    enumerate_binary_states,
    make_binary_clusters,
    make_reference_rbm,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")

LOWER_JOINT = compute_joint_distribution(W, B, C)
P_V_GIVEN_H = LOWER_JOINT / LOWER_JOINT.sum(axis=0)
TOP_PRIOR = compute_joint_distribution(W2, C, C2).sum(axis=1)
P_V = P_V_GIVEN_H @ TOP_PRIOR


def make_reference_dbn(device="cpu", random_state=None):
    top_rbm = db.RBM.from_parameters(W2, C, C2, random_state=random_state)
    return db.DBN.from_rbms([make_reference_rbm(), top_rbm], device=device)


def make_machine(weights, visible_bias, hidden_bias):
    return db.RBM.from_parameters(weights, visible_bias, hidden_bias)._state.machine


def test_ancestral_samples_have_the_exact_distribution(device):
    assert np.log(P_V[compute_state_indices(DATA)]).mean() == pytest.approx(-1.855940, abs=1e-6)
    assert_frequencies(make_reference_dbn(device).sample(100_000, random_state=0), P_V)


def test_bound_is_tight_if_the_top_rbm_is_the_transpose(device):
    dbn = db.DBN.from_rbms([make_reference_rbm(), db.RBM.from_parameters(W.T, C, B)], device=device)
    assert dbn.score(DATA) == pytest.approx(-2.237513, abs=1e-6)


def test_bound_estimate_is_unbiased_and_less_than_the_likelihood():
    q = LOWER_JOINT / LOWER_JOINT.sum(axis=1, keepdims=True)
    bound = np.sum(q * np.log(P_V_GIVEN_H * TOP_PRIOR / q), axis=1)
    assert (bound < np.log(P_V)).all()
    dbns = (make_reference_dbn(random_state=seed) for seed in range(200))
    assert_mean([dbn.score_samples(enumerate_binary_states(3)) for dbn in dbns], bound)


def test_transform_and_inverse_transform_use_the_input_scale(device):
    rng = np.random.default_rng(0)
    X = 500 + 80 * make_binary_clusters(400, 6, noise=0)[0] + rng.normal(0, 10, (400, 6))
    dbn = db.DBN((4, 2), n_epochs=100, random_state=0, device=device).fit(X)
    lower_rbm, upper_rbm = dbn.rbms_
    codes = dbn.transform(X)
    upward_means = expit(
        X / lower_rbm.visible_std_**2 @ lower_rbm.weights_ + lower_rbm.hidden_bias_
    )
    assert_allclose(
        codes, expit(upward_means @ upper_rbm.weights_ + upper_rbm.hidden_bias_), atol=1e-6
    )
    downward_means = expit(codes @ upper_rbm.weights_.T + upper_rbm.visible_bias_)
    expected = lower_rbm.visible_bias_ + downward_means @ lower_rbm.weights_.T
    assert_allclose(dbn.inverse_transform(codes), expected)
    assert np.mean((expected - X) ** 2) < X.var(axis=0).mean() / 2


def test_exact_and_importance_weighted_scores_match_the_likelihood(device):
    dbn = make_reference_dbn(device)
    assert dbn.score_samples(DATA, "exact").mean() == pytest.approx(-1.855940, abs=1e-6)
    assert_allclose(dbn.score_samples(enumerate_binary_states(3), "exact"), np.log(P_V))
    assert_allclose(
        dbn.score_samples(enumerate_binary_states(3), "importance"), np.log(P_V), atol=0.1
    )


@pytest.mark.parametrize("up_down_epochs", [0, 5])
def test_three_layer_likelihood_is_normalized_and_exceeds_the_bound(up_down_epochs):
    dbn = db.DBN((4, 6, 3), n_epochs=60, up_down_epochs=up_down_epochs, random_state=0)
    log_p = dbn.fit(make_binary_clusters(300, 5)[0]).score_samples(
        enumerate_binary_states(5), "exact"
    )
    assert np.exp(log_p).sum() == pytest.approx(1)
    assert dbn.score(enumerate_binary_states(5)) < log_p.mean()
    assert_frequencies(dbn.sample(200_000, random_state=0), np.exp(log_p))


def test_exact_score_is_rejected_for_large_layers():
    X, _ = make_binary_clusters(50, 30)
    dbn = db.DBN((40, 8), n_epochs=1).fit(X)
    with pytest.raises(InputError, match="method='importance'"):
        dbn.score_samples(X, "exact")


@pytest.mark.parametrize(("n_hidden", "tolerance"), [(3, 1e-6), (5, 1e-4)])
def test_transposed_initialization_preserves_the_prior_of_the_lower_layer(n_hidden, tolerance):
    lower_rbm = make_machine(W, B, C)
    weights = np.random.default_rng(0).normal(0, 0.01, (2, n_hidden))
    random_top_rbm = make_machine(weights, np.zeros(2), np.full(n_hidden, -1.4))
    top_rbm = initialize_as_transpose(random_top_rbm, lower_rbm, lower_rbm.visible)
    prior = compute_joint_distribution(*top_rbm.get_weight_matrices(), *top_rbm.get_biases()).sum(
        axis=1
    )
    assert_allclose(prior, LOWER_JOINT.sum(axis=0), atol=tolerance)


def test_up_down_update_equals_the_wake_sleep_gradient(engine, monkeypatch):
    n_rows = 400_000
    row_weights = engine.asarray(np.full(n_rows, 1 / n_rows))
    top_rbm = make_machine(W2, C, C2).to(engine)
    prior_samples = enumerate_binary_states(2)[
        np.random.default_rng(0).choice(4, n_rows, p=TOP_PRIOR)
    ]
    negative_phase = PhaseSamples.from_visible(
        top_rbm, engine.asarray(prior_samples), engine.asarray(prior_samples @ W2), row_weights
    )
    top_algorithm = MaximumLikelihood(
        top_rbm,
        make_sgd_config(top_rbm, "cd"),
        engine.asarray(enumerate_binary_states(2)),
        top_rbm.visible.bias,
        engine.make_random_stream(0),
        SINGLE_PROCESS,
    )
    monkeypatch.setattr(top_algorithm.sampler, "draw_samples", lambda *_: negative_phase)
    algorithm = WakeSleep([make_machine(W, B, C)], top_algorithm)
    # Untied weights, so that the test fails if directed and recognition weights are swapped.
    copy_parameters(make_machine(-W, B, -C), algorithm.model.recognition[0])
    rows = engine.asarray(np.repeat(DATA, n_rows // 4, axis=0))
    algorithm.apply_update(Batch(rows, row_weights, None, False), engine.asarray([1, 0]))

    v = enumerate_binary_states(3)
    h = enumerate_binary_states(2)
    q = compute_joint_distribution(-W, B, -C)
    data_distribution = np.bincount(compute_state_indices(DATA), minlength=8) / len(DATA)
    wake_joint = data_distribution[:, None] * q / q.sum(axis=1, keepdims=True)
    sleep_joint = P_V_GIVEN_H * TOP_PRIOR
    wake_gradient = np.einsum("ab,abi,bj->ij", wake_joint, v[:, None] - expit(h @ W.T + B), h)
    sleep_gradient = np.einsum("ab,ai,abj->ij", sleep_joint, v, h - expit(-v @ W - C)[:, None])
    tolerance = MAX_Z_SCORE * 0.5 / np.sqrt(n_rows)
    (directed_weights,) = algorithm.model.directed[0].get_weight_matrices()
    (recognition_weights,) = algorithm.model.recognition[0].get_weight_matrices()
    assert_allclose(directed_weights, W + wake_gradient, atol=tolerance)
    assert_allclose(recognition_weights, -W + sleep_gradient, atol=tolerance)


def test_up_down_training_improves_an_undertrained_stack():
    X, _ = make_binary_clusters(500, 12, n_groups=4, noise=0.05)
    greedy_dbn = db.DBN((6, 12), n_epochs=15, random_state=0).fit(X)
    fine_tuned_dbn = db.DBN((6, 12), n_epochs=15, up_down_epochs=100, random_state=0).fit(X)
    assert fine_tuned_dbn.score(X) > greedy_dbn.score(X) + 0.2
