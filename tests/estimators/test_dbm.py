"""Deep Boltzmann machines, compared with enumeration of the states of all layers."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax, xlogy

import deepbelief as db
from deepbelief.engine import SINGLE_PROCESS
from deepbelief.inference import enumeration
from deepbelief.inference.mean_field import (
    append_even_layer_means,
    compute_layer_means,
    compute_unnormalized_bound,
)
from deepbelief.training.machine_initialization import compose_dbm
from deepbelief.training.maximum_likelihood import MaximumLikelihood
from deepbelief.training.network_initialization import unroll_dbm
from tests.estimators.configs import make_sgd_config
from tests.helpers import (
    C2,
    DATA,
    W2,
    B,
    C,
    W,
    assert_frequencies,
    enumerate_binary_states,
    make_binary_clusters,
)

parametrize_layer_sizes = pytest.mark.parametrize(
    "layer_sizes", [(3, 4, 2), (3, 2, 4, 1), (4, 2, 3, 1, 2)], ids=str
)


class ReferenceDbm:
    """A DBM with random parameters, whose log Z and p(v) are computed by enumeration."""

    def __init__(self, layer_sizes, seed=0):
        rng = np.random.default_rng(seed)
        self.weights = [rng.normal(0, 1.2, shape) for shape in pairwise(layer_sizes)]
        self.biases = [rng.normal(0, 0.5, size) for size in layer_sizes]
        layer_states = np.split(
            enumerate_binary_states(sum(layer_sizes)), np.cumsum(layer_sizes)[:-1], axis=1
        )
        log_weights = self.compute_negative_energy(layer_states)
        self.log_z = logsumexp(log_weights)
        self.v = enumerate_binary_states(layer_sizes[0])
        self.p_v = softmax(log_weights).reshape(len(self.v), -1).sum(axis=1)

    def compute_negative_energy(self, layers):
        negative_energy = sum(
            states @ bias for states, bias in zip(layers, self.biases, strict=True)
        )
        for (inputs, outputs), matrix in zip(pairwise(layers), self.weights, strict=True):
            negative_energy += np.sum(inputs @ matrix * outputs, axis=1)
        return negative_energy

    def make_estimator(self, **params):
        return db.DBM.from_parameters(self.weights, self.biases, **params)

    def compute_numerical_gradient(self, parameter, rows, step=1e-6):
        """Differentiate the bound on `rows` with respect to `parameter`, a weight or bias array."""
        gradient = np.empty(parameter.shape)
        initial_score = self.make_estimator().score(rows)
        for index in np.ndindex(parameter.shape):
            parameter[index] += step
            gradient[index] = (self.make_estimator().score(rows) - initial_score) / step
            parameter[index] -= step
        return gradient


def test_scores_and_posterior_match_the_reference_values():
    dbm = db.DBM.from_parameters([W, W2], [B, C, C2])
    assert dbm.log_partition().value == pytest.approx(5.919723, abs=1e-6)
    assert dbm.score_samples(DATA, "exact").mean() == pytest.approx(-1.889244, abs=1e-6)
    assert dbm.score(DATA) < -1.889244
    top_states = enumerate_binary_states(2)
    even_layer_states = np.hstack([DATA[[0] * 4], top_states])
    posterior = softmax(-dbm._state.machine.free_energy(even_layer_states))
    exact_means = posterior @ expit(DATA[0] @ W + top_states @ W2.T + C)
    assert_allclose(exact_means, [0.855, 0.068], atol=5e-4)
    assert_allclose(dbm.transform(DATA[:1], layer=0)[0], [0.855, 0.068], atol=0.06)


@parametrize_layer_sizes
def test_likelihood_and_bounds_match_enumeration(layer_sizes, device):
    reference = ReferenceDbm(layer_sizes)
    dbm = reference.make_estimator(device=device)
    v = reference.v
    log_p = np.log(reference.p_v)
    assert dbm.log_partition().value == pytest.approx(reference.log_z)
    assert_allclose(dbm.score_samples(v, "exact"), log_p)
    assert_allclose(dbm.score_samples(v, "importance"), log_p, atol=0.05)
    means = [dbm.transform(v, layer) for layer in range(len(layer_sizes) - 1)]
    q = np.hstack(means)
    entropy = -np.sum(xlogy(q, q) + xlogy(1 - q, 1 - q), axis=1)
    bound = reference.compute_negative_energy([v, *means]) + entropy - reference.log_z
    assert_allclose(dbm.score_samples(v), bound)
    assert (dbm.score_samples(v) < log_p).all()
    estimate = dbm.log_partition("ais")
    assert estimate.value == pytest.approx(reference.log_z, abs=4.5 * estimate.stderr)


@parametrize_layer_sizes
@pytest.mark.parametrize("seed", range(5))
def test_mean_field_bound_is_non_decreasing_in_the_number_of_steps(layer_sizes, seed):
    reference = ReferenceDbm(layer_sizes, seed)
    machine = reference.make_estimator()._state.machine
    bounds = [compute_unnormalized_bound(machine, reference.v, n_steps) for n_steps in range(1, 9)]
    assert (np.diff(bounds, axis=0) > -1e-12).all()


@parametrize_layer_sizes
@pytest.mark.parametrize("use_enumeration", [True, False])
def test_samples_have_the_exact_distribution(layer_sizes, use_enumeration, device, monkeypatch):
    if not use_enumeration:
        monkeypatch.setattr(enumeration, "AUTO_ENUMERATION_LIMIT", 1)
    reference = ReferenceDbm(layer_sizes)
    dbm = reference.make_estimator(device=device)
    assert_frequencies(dbm.sample(3_000, random_state=0), reference.p_v)
    conditional_samples = dbm.sample(3_000, [1, *[np.nan] * (layer_sizes[0] - 1)], random_state=0)
    assert (conditional_samples[:, 0] == 1).all()
    assert_frequencies(conditional_samples[:, 1:], reference.p_v[reference.v[:, 0] == 1])


@parametrize_layer_sizes
@pytest.mark.parametrize("centered", [False, True])
def test_update_equals_the_gradient_of_the_bound(layer_sizes, centered, engine):
    reference = ReferenceDbm(layer_sizes)
    rows = reference.v[[1, 1, 4, 6]]
    initial_machine = reference.make_estimator()._state.machine
    machine = initial_machine.to(engine)
    rng = np.random.default_rng(0)
    offsets = [rng.random(layer.size) for layer in machine.layers]
    v = engine.asarray(append_even_layer_means(initial_machine, rows))
    algorithm = MaximumLikelihood(
        machine,
        make_sgd_config(machine, "exact", centered=centered),
        v,
        engine.asarray(offsets[0]),
        engine.make_random_stream(0),
        SINGLE_PROCESS,
    )
    algorithm.hidden_mean[...] = engine.asarray(offsets[1])
    algorithm.update_from_visible(v, engine.asarray(np.full(4, 0.25)), engine.asarray([1, 0]))

    if not centered:
        offsets = [np.zeros_like(offset) for offset in offsets]
    mu = [offsets[index % 2][span] for index, span in enumerate(machine.block_operator.spans)]
    bias_gradients = [reference.compute_numerical_gradient(bias, rows) for bias in reference.biases]
    expected_biases = list(map(np.add, reference.biases, bias_gradients))
    for index, actual in enumerate(machine.get_weight_matrices()):
        step = reference.compute_numerical_gradient(reference.weights[index], rows)
        step -= np.outer(mu[index], bias_gradients[index + 1])
        step -= np.outer(bias_gradients[index], mu[index + 1])
        assert_allclose(actual, reference.weights[index] + step, atol=1e-4)
        expected_biases[index] -= step @ mu[index + 1]
        expected_biases[index + 1] -= mu[index] @ step
    actual_biases = np.concatenate(machine.get_biases())
    assert_allclose(actual_biases, np.concatenate(expected_biases), atol=1e-4)


def test_compose_dbm_preserves_the_mean_input_of_each_layer():
    rbms = [db.RBM.from_parameters(W, B, C), db.RBM.from_parameters(W2, -C, C2)]
    v = np.array([0.2, 0.5, 0.7])
    h1 = np.array([0.4, 0.1])
    h2 = np.array([0.3, 0.8])
    machine = compose_dbm([rbm._state.machine for rbm in rbms], [v, h1, h2])
    lower_weights, upper_weights = machine.get_weight_matrices()
    b, c1, c2 = machine.get_biases()
    assert_allclose(2 * lower_weights**2, W**2)
    assert_allclose(b + lower_weights @ h1, B + W @ h1)
    assert_allclose(c1 + v @ lower_weights + upper_weights @ h2, C + v @ W)
    assert_allclose(c2 + h1 @ upper_weights, C2 + h1 @ W2)


def test_unrolled_network_computes_one_mean_field_pass():
    reference = ReferenceDbm((3, 4, 2))
    machine = reference.make_estimator()._state.machine
    v, h1, h2 = compute_layer_means(machine, reference.v)
    first_layer, second_layer = unroll_dbm(machine, [])
    assert_allclose(expit(np.hstack([v, h2]) @ first_layer.weights + first_layer.bias), h1)
    assert_allclose(expit(h1 @ second_layer.weights + second_layer.bias), h2)


@pytest.mark.parametrize(
    ("layer_sizes", "pretrain_epochs"), [((5, 4), 0), ((5, 4, 3), 50)], ids=str
)
def test_training_approaches_the_true_likelihood_of_clusters(layer_sizes, pretrain_epochs, device):
    X_train, _ = make_binary_clusters(400, 12, noise=0.05, seed=0)
    X_test, _ = make_binary_clusters(400, 12, noise=0.05, seed=1)
    dbm = db.DBM(layer_sizes, pretrain_epochs=pretrain_epochs, n_epochs=100, device=device)
    true_log_likelihood = np.log(1 / 3) + 12 * (0.05 * np.log(0.05) + 0.95 * np.log(0.95))
    assert dbm.set_params(random_state=0).fit(X_train).score(X_test) > true_log_likelihood - 0.5


def test_density_of_mixed_columns_is_normalized_in_the_input_scale():
    rng = np.random.default_rng(0)
    cluster_indices = rng.integers(2, size=400)
    X = np.column_stack([500 + 90 * cluster_indices + rng.normal(0, 20, 400), 7 * cluster_indices])
    dbm = db.DBM((3, 2), visible={1: "categorical"}, pretrain_epochs=50, n_epochs=50)
    dbm.set_params(random_state=0).fit(X)
    grid = np.array([(value, category) for value in np.arange(200.0, 900) for category in (0, 7)])
    assert np.exp(dbm.score_samples(grid, "exact")).sum() == pytest.approx(1, abs=1e-4)
    assert dbm.sample(300, [np.nan, 7], random_state=0)[:, 0].mean() == pytest.approx(590, abs=15)
