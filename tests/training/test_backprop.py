from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit, log_softmax
from scipy.stats import norm

from deepbelief.data.dataset import Batch
from deepbelief.engine import SINGLE_PROCESS, get_numpy_engine
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.training.backprop import Backprop
from deepbelief.training.config import BackpropConfig
from deepbelief.units import Layout, make_units
from tests.training.single_update import UNIT_RATE_SGD, apply_single_update

N_ROWS = 7
FINITE_DIFFERENCE_STEP = 1e-7


def make_random_layers(layer_sizes, rng):
    return [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in pairwise(layer_sizes)]


def apply_backprop_update(network, batch, dropout):
    config = BackpropConfig(
        optimization=UNIT_RATE_SGD, dropout=dropout, input_dropout=dropout, label_smoothing=0.0
    )
    random_stream = network.engine.make_random_stream(0)
    apply_single_update(Backprop(network, config, random_stream, SINGLE_PROCESS), batch)


def assert_update_is_gradient(initial_layers, network, compute_objective):
    """Assert that the update of `network` equals the finite differences of `compute_objective`.

    `compute_objective` must read `initial_layers`, which are perturbed in place.
    """
    objective = compute_objective()
    updated_layers = network.to(get_numpy_engine()).layers
    for (weights, bias), layer in zip(initial_layers, updated_layers, strict=True):
        for initial_values, updated_values in [
            (weights, layer.weights.to_matrix()),
            (bias, layer.bias),
        ]:
            for index in np.ndindex(initial_values.shape):
                initial_values[index] += FINITE_DIFFERENCE_STEP
                derivative = (compute_objective() - objective) / FINITE_DIFFERENCE_STEP
                initial_values[index] -= FINITE_DIFFERENCE_STEP
                assert updated_values[index] - initial_values[index] == pytest.approx(
                    derivative, abs=1e-4
                )


@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_classifier_update_matches_finite_differences(engine, dropout):
    rng = np.random.default_rng(0)
    layers = make_random_layers([5, 4, 6, 3], rng)
    X = rng.normal(size=(N_ROWS, 5))
    y = rng.integers(3, size=N_ROWS)
    row_weights = rng.random(N_ROWS)
    # Seed 0 reproduces the dropout masks that `apply_backprop_update` draws.
    random_stream = engine.make_random_stream(0)
    masks = [
        engine.to_numpy(random_stream.dropout(engine.asarray(np.ones((N_ROWS, size))), 1 - dropout))
        for size in (5, 4, 6)
    ]

    def compute_objective():
        activations = X * masks[0]
        for (weights, bias), mask in zip(layers[:-1], masks[1:], strict=True):
            activations = expit(activations @ weights + bias) * mask
        weights, bias = layers[-1]
        log_probabilities = log_softmax(activations @ weights + bias, axis=1)
        return row_weights @ log_probabilities[np.arange(N_ROWS), y]

    network = FeedforwardNetwork(engine, layers, Layout.make_categorical(3))
    batch = Batch(engine.asarray(X), engine.asarray(row_weights), engine.as_indices(y))
    apply_backprop_update(network, batch, dropout)
    assert_update_is_gradient(layers, network, compute_objective)


def test_autoencoder_update_matches_finite_differences(engine):
    rng = np.random.default_rng(0)
    layers = make_random_layers([5, 4, 2, 3, 5], rng)
    layout = Layout(np.array(["bernoulli", "gaussian", "categorical"]), np.array([1, 1, 3]))
    one_hot = np.eye(3)[rng.integers(3, size=N_ROWS)]
    X = np.column_stack([rng.random(N_ROWS), rng.normal(size=N_ROWS), one_hot])
    row_weights = rng.random(N_ROWS)

    def compute_objective():
        outputs = X
        for (weights, bias), is_linear in zip(layers, [False, True, False, True], strict=True):
            field = outputs @ weights + bias
            outputs = field if is_linear else expit(field)
        bernoulli_term = X[:, 0] * outputs[:, 0] - np.logaddexp(0, outputs[:, 0])
        gaussian_term = -((X[:, 1] - outputs[:, 1]) ** 2) / 2
        categorical_term = np.sum(one_hot * log_softmax(outputs[:, 2:], axis=1), axis=1)
        return row_weights @ (bernoulli_term + gaussian_term + categorical_term)

    network = FeedforwardNetwork(engine, layers, layout, code_layer=1)
    apply_backprop_update(network, Batch(engine.asarray(X), engine.asarray(row_weights)), 0.0)
    assert_update_is_gradient(layers, network, compute_objective)


def test_update_with_relu_units_matches_finite_differences(engine):
    rng = np.random.default_rng(0)
    layers = make_random_layers([5, 4, 6, 3], rng)
    X = rng.normal(size=(N_ROWS, 5))
    y = rng.integers(3, size=N_ROWS)
    row_weights = rng.random(N_ROWS)

    def compute_objective():
        field = expit(X @ layers[0][0] + layers[0][1]) @ layers[1][0] + layers[1][1]
        activations = field + norm.pdf(field) / norm.cdf(field)
        log_probabilities = log_softmax(activations @ layers[2][0] + layers[2][1], axis=1)
        return row_weights @ log_probabilities[np.arange(N_ROWS), y]

    top_units = make_units(engine, Layout.make_uniform("relu", 6))
    network = FeedforwardNetwork(engine, layers, Layout.make_categorical(3), top_units=top_units)
    batch = Batch(engine.asarray(X), engine.asarray(row_weights), engine.as_indices(y))
    apply_backprop_update(network, batch, 0.0)
    assert_update_is_gradient(layers, network, compute_objective)
