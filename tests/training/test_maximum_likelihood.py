"""One update of SGD at learning rate 1 equals the gradient, or its known approximation."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import deepbelief as db
from deepbelief.data.dataset import Batch
from deepbelief.engine import SINGLE_PROCESS, get_numpy_engine
from deepbelief.engine.cpu.packed_operator import PackedOperator
from deepbelief.exceptions import InputError
from deepbelief.training.config import MachineConfig, Penalties, RefinementConfig, SamplerConfig
from deepbelief.training.maximum_likelihood import MaximumLikelihood
from deepbelief.training.negative_phase import SAMPLERS
from tests import helpers
from tests.helpers import (
    DATA,
    MAX_Z_SCORE,
    P_V,
    B,
    C,
    W,
    compute_hidden_means,
    enumerate_binary_states,
    make_reference_rbm,
)
from tests.training.single_update import UNIT_RATE_SGD, apply_single_update

# The gradient of the mean log-likelihood of DATA, at the parameters W, B and C.
WEIGHT_GRADIENT = np.array([[0.314221, 0.071701], [-0.072872, -0.233655], [-0.108211, -0.216692]])
VISIBLE_GRADIENT = np.array([0.426251, -0.223279, -0.302651])
HIDDEN_GRADIENT = np.array([0.143415, -0.284932])
GRADIENT = np.concatenate([WEIGHT_GRADIENT.ravel(), VISIBLE_GRADIENT, HIDDEN_GRADIENT])

N_ROWS = 400_000
SAMPLING_TOLERANCE = MAX_Z_SCORE * 0.5 / np.sqrt(N_ROWS)
SGD_PARAMS = {
    "optimizer": "sgd",
    "momentum": 0,
    "learning_rate": 1,
    "batch_size": N_ROWS,
    "weight_decay": 0,
    "centered": False,
    "random_state": 0,
}


def compute_parameter_change(rbm):
    """Return the parameters of `rbm` minus W, B and C, flattened in the order of GRADIENT."""
    return np.concatenate([(rbm.weights_ - W).ravel(), rbm.visible_bias_ - B, rbm.hidden_bias_ - C])


def compute_update(X, sample_weight=None, **params):
    rbm = make_reference_rbm(**SGD_PARAMS | params)
    return compute_parameter_change(rbm.partial_fit(X, sample_weight=sample_weight))


def make_exact_algorithm(engine, *, centered):
    config = MachineConfig(
        n_hidden=len(C),
        hidden_kind="bernoulli",
        optimization=UNIT_RATE_SGD,
        refinement=RefinementConfig(n_epochs=1, adapt_epochs=False, adapt_weight_decay=False),
        sampler=SamplerConfig(
            method="exact", n_steps=1, n_chains=len(DATA), n_temperatures=1, use_mode_jumps=False
        ),
        penalties=Penalties(),
        centered=centered,
        mean_field_steps=1,
        discriminative_weight=0.0,
        sample_inputs=False,
        reweight_modes=False,
        warn_if_no_gain=False,
    )
    return MaximumLikelihood(
        make_reference_rbm()._state.machine.to(engine),
        config,
        engine.asarray(DATA),
        engine.asarray(DATA.mean(axis=0)),
        engine.make_random_stream(0),
        SINGLE_PROCESS,
    )


def apply_update_on_data(algorithm):
    """Apply one update on DATA, and return a host copy of the machine."""
    engine = algorithm.engine
    row_weights = np.full(len(DATA), 1 / len(DATA))
    apply_single_update(algorithm, Batch(engine.asarray(DATA), engine.asarray(row_weights)))
    return algorithm.model.to(get_numpy_engine())


def test_exact_update_equals_gradient(engine):
    machine = apply_update_on_data(make_exact_algorithm(engine, centered=False))
    assert_allclose(machine.weights.to_matrix() - W, WEIGHT_GRADIENT, atol=2e-6)
    assert_allclose(machine.visible.bias - B, VISIBLE_GRADIENT, atol=2e-6)
    assert_allclose(machine.hidden.bias - C, HIDDEN_GRADIENT, atol=2e-6)


def test_centered_update_equals_gradient_of_centered_energy(engine):
    visible_offset = np.array([0.7, 0.2, 0.4])
    hidden_offset = np.array([0.3, 0.9])
    weights = W + WEIGHT_GRADIENT
    weights -= np.outer(visible_offset, HIDDEN_GRADIENT) + np.outer(VISIBLE_GRADIENT, hidden_offset)
    centered_b = B + W @ hidden_offset + VISIBLE_GRADIENT
    centered_c = C + visible_offset @ W + HIDDEN_GRADIENT

    algorithm = make_exact_algorithm(engine, centered=True)
    algorithm.visible_mean[...] = engine.asarray(visible_offset)
    algorithm.hidden_mean[...] = engine.asarray(hidden_offset)
    machine = apply_update_on_data(algorithm)

    assert_allclose(machine.weights.to_matrix(), weights, atol=1e-5)
    assert_allclose(machine.visible.bias, centered_b - weights @ hidden_offset, atol=1e-5)
    assert_allclose(machine.hidden.bias, centered_c - visible_offset @ weights, atol=1e-5)


def test_offset_updates_do_not_change_distribution():
    rbm = make_reference_rbm(learning_rate=1e-12, batch_size=4).partial_fit(np.tile(DATA, (300, 1)))
    assert_allclose(np.exp(rbm.score_samples(enumerate_binary_states(3))), P_V, atol=1e-6)


@pytest.mark.parametrize(("n_steps", "bias_norm"), [(1, 0.275280), (2, 0.081853), (5, 0.002096)])
def test_contrastive_divergence_has_analytic_bias(device, n_steps, bias_norm):
    p_vh = helpers.compute_joint_distribution(W, B, C)
    transition_matrix = (p_vh / p_vh.sum(axis=1, keepdims=True)) @ (p_vh / p_vh.sum(axis=0)).T
    p_data = np.bincount(helpers.compute_state_indices(DATA), minlength=8) / len(DATA)
    probability_difference = p_data - p_data @ np.linalg.matrix_power(transition_matrix, n_steps)
    v = enumerate_binary_states(3)
    h = compute_hidden_means(v)
    expected = np.concatenate(
        [
            (v.T * probability_difference @ h).ravel(),
            probability_difference @ v,
            probability_difference @ h,
        ]
    )
    assert np.linalg.norm(expected - GRADIENT) == pytest.approx(bias_norm, abs=2e-6)

    X = np.repeat(DATA, N_ROWS // len(DATA), axis=0)
    actual = compute_update(X, method="cd", gibbs_steps=n_steps, device=device)
    assert_allclose(actual, expected, atol=SAMPLING_TOLERANCE)


def test_persistent_chains_are_unbiased_after_burn_in(device):
    X = np.repeat(DATA, N_ROWS // len(DATA), axis=0)
    rbm = make_reference_rbm(**SGD_PARAMS | {"learning_rate": 1e-12}, gibbs_steps=1, device=device)
    for _ in range(8):
        rbm.partial_fit(X)
    rbm.set_params(learning_rate=1).partial_fit(X)
    assert_allclose(compute_parameter_change(rbm), GRADIENT, atol=SAMPLING_TOLERANCE)


@pytest.mark.parametrize("method", ["cd", "pcd", "exact"])
@pytest.mark.parametrize("centered", [False, True])
def test_update_on_model_samples_is_zero(method, centered):
    X = make_reference_rbm().sample(N_ROWS, random_state=1)
    update = compute_update(X, method=method, centered=centered)
    assert_allclose(update, 0, atol=2 * SAMPLING_TOLERANCE)


@pytest.mark.parametrize(
    "params",
    [{"method": "cd", "gibbs_steps": 9}, {"method": "pcd", "gibbs_steps": 9}, {"method": "exact"}],
    ids=lambda params: params["method"],
)
def test_sample_weight_of_two_equals_duplicate_row_in_expectation(params):
    X = np.repeat(DATA[1:], N_ROWS // 3, axis=0)
    sample_weight = np.repeat([2, 1, 1], N_ROWS // 3)
    update = compute_update(X, sample_weight, **params)
    assert_allclose(update, GRADIENT, atol=2 * SAMPLING_TOLERANCE)


@pytest.mark.parametrize("n_rows", [1, 9, 11, 13])
@pytest.mark.parametrize("method", SAMPLERS)
def test_uneven_batches_use_every_row_and_weight_both_phases_equally(n_rows, method):
    # Unit 0 is always 1. Unit i + 1 is 1 only in row i of `X`, and is 0 in every model sample.
    X = np.hstack([np.ones((n_rows, 1)), np.eye(n_rows)])
    bias = np.array([30.0] + [-30.0] * n_rows)
    params = SGD_PARAMS | {"batch_size": 10, "method": method}
    rbm = db.RBM.from_parameters(np.zeros((n_rows + 1, 1)), bias, [0], **params).partial_fit(X)
    bias_change = rbm.visible_bias_ - bias
    assert bias_change[0] == pytest.approx(0, abs=1e-5)
    assert (bias_change[1:] > 0.1).all()
    assert bias_change[1:].sum() == pytest.approx(math.ceil(n_rows / 10), abs=1e-4)


@pytest.mark.parametrize("method", SAMPLERS)
def test_fit_recovers_reference_distribution(device, method):
    X = make_reference_rbm().sample(5_000, random_state=0)
    rbm = db.RBM(3, method=method, n_epochs=40, random_state=0, device=device).fit(X)
    kl_divergence = P_V @ (np.log(P_V) - rbm.score_samples(enumerate_binary_states(3)))
    assert kl_divergence < 0.005


def test_fit_learns_gaussian_standard_deviations(device):
    rng = np.random.default_rng(0)
    X = 50 * rng.integers(2, size=(2000, 1)) + rng.normal(size=(2000, 3)) * [15, 25, 40]
    rbm = db.RBM(1, n_epochs=200, random_state=0, device=device).fit(X)
    assert_allclose(rbm.visible_std_, [15, 25, 40], rtol=0.1)


@pytest.mark.parametrize("sparsity_target", [0.1, 0.8])
def test_mean_activation_approaches_sparsity_target(sparsity_target):
    X, _ = helpers.make_binary_clusters(500, 40, 10)
    rbm = db.RBM(30, sparsity_target=sparsity_target, n_epochs=100, random_state=0).fit(X)
    assert rbm.transform(X).mean() == pytest.approx(sparsity_target, abs=0.07)


@pytest.mark.parametrize(
    ("parameter", "penalty_gradient"),
    [
        ("weight_decay", W),
        ("l1_penalty", np.sign(W)),
        ("l1_squared_penalty", np.sign(W) * np.abs(W).mean(axis=0)),
    ],
)
def test_penalty_applies_to_weights_and_not_biases(device, parameter, penalty_gradient):
    actual = compute_update(DATA, method="exact", device=device, **{parameter: 0.1})
    expected = GRADIENT - np.append(0.1 * penalty_gradient, np.zeros(len(B) + len(C)))
    assert_allclose(actual, expected, atol=2e-6)


@pytest.mark.parametrize("seed", range(3))
def test_tempering_learns_probabilities_of_separated_modes(seed):
    rng = np.random.default_rng(0)
    X = (rng.random((1000, 1)) < 0.3) ^ (rng.random((1000, 24)) < 0.01)
    rbm = db.RBM(4, method="tempering", n_epochs=100, random_state=seed).fit(X)
    mode_frequency = np.mean(rbm.sample(20_000, random_state=0).mean(axis=1) > 0.5)
    assert mode_frequency == pytest.approx(np.mean(X.mean(axis=1) > 0.5), abs=0.08)


def test_exact_method_rejects_large_model():
    X, _ = helpers.make_binary_clusters(20, 100)
    with pytest.raises(InputError, match="too large for `method='exact'`"):
        db.RBM(100, method="exact").fit(X)


def test_quantized_gibbs_steps_preserve_likelihood(monkeypatch):
    X, _ = helpers.make_binary_clusters(1000, 2000, 6, noise=0.2)
    params = {"method": "cd", "gibbs_steps": 3, "n_epochs": 15, "random_state": 0}
    quantized_rbm = db.RBM(10, **params).fit(X)
    monkeypatch.setattr(PackedOperator, "quantize_for_binary_inputs", lambda self, n_rows: self)
    full_precision_rbm = db.RBM(10, **params).fit(X)
    assert not np.array_equal(quantized_rbm.weights_, full_precision_rbm.weights_)
    assert quantized_rbm.score(X) == pytest.approx(full_precision_rbm.score(X), rel=0.01)
