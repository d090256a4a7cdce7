"""Initial parameters of feed-forward networks, from pretrained machines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepbelief.data.dataset import Dataset
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.training.calibration import compute_baseline_output
from deepbelief.units import Layout, Units

_MIN_FIELD_STD = 1.5
_MAX_SAMPLED_ROWS = 500
_MAX_SAMPLED_ELEMENTS = 1 << 23


class LayerParameters(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray


def get_encoder_layer(rbm: BoltzmannMachine) -> LayerParameters:
    return LayerParameters(rbm.weights.to_matrix(), rbm.hidden.bias)


def get_decoder_layer(rbm: BoltzmannMachine) -> LayerParameters:
    """Return the top-down layer of `rbm`, scaled by the variances of continuous visible units."""
    variance = np.exp(2 * rbm.visible.parameters.get("log_scale", 0.0))
    return LayerParameters(rbm.weights.to_matrix().T * variance, rbm.visible.bias * variance)


def unroll_dbm(machine: BoltzmannMachine, means: Sequence[np.ndarray]) -> list[LayerParameters]:
    """Return one bottom-up mean-field pass, whose input is the data and the second layer's means.

    Higher layers receive the average of their top-down input, given each layer's mean activations.
    """
    matrices = machine.get_weight_matrices()
    biases = machine.get_biases()[1:]
    for index in range(1, len(matrices) - 1):
        biases[index] = biases[index] + matrices[index + 1] @ means[index + 2]
    if len(matrices) > 1:
        matrices[0] = np.vstack([matrices[0], matrices[1].T])
    return [LayerParameters(*pair) for pair in zip(matrices, biases, strict=True)]


def initialize_predictor(
    hidden_layers: Sequence[LayerParameters],
    data: Dataset,
    n_outputs: int,
    rng: np.random.Generator,
    class_pseudocount: float = 0.0,
    top_units: Units | None = None,
) -> FeedforwardNetwork:
    """Add an output layer initialized to predict the class frequencies or the mean target."""
    if data.has_class_targets:
        layout = Layout.make_categorical(n_outputs)
    else:
        layout = Layout.make_uniform("gaussian", n_outputs)
    bias = compute_baseline_output(data, n_outputs, class_pseudocount)
    output_layer = LayerParameters(np.zeros((len(hidden_layers[-1].bias), n_outputs)), bias)
    layers = [*_add_initialization_noise(hidden_layers, data, None, rng), output_layer]
    return FeedforwardNetwork(data.table.engine, layers, layout, top_units=top_units)


def initialize_autoencoder(
    rbms: Sequence[BoltzmannMachine], data: Dataset, rng: np.random.Generator
) -> FeedforwardNetwork:
    """Unroll `rbms` into an autoencoder with a linear code (Hinton and Salakhutdinov 2006)."""
    layers = [*map(get_encoder_layer, rbms), *map(get_decoder_layer, reversed(rbms))]
    code_layer = len(rbms) - 1
    visible = rbms[0].visible
    output_kinds = np.where(np.isinf(visible.n_levels), "gaussian", visible.layout.kinds)
    return FeedforwardNetwork(
        data.table.engine,
        [*_add_initialization_noise(layers[:-1], data, code_layer, rng), layers[-1]],
        Layout(output_kinds, visible.layout.sizes),
        code_layer,
    )


def _add_initialization_noise(
    layers: Sequence[LayerParameters],
    data: Dataset,
    code_layer: int | None,
    rng: np.random.Generator,
) -> list[LayerParameters]:
    """Add random weights to each unit until its field has a standard deviation of `_MIN_FIELD_STD`.

    An RBM trained on independent columns has near-zero weights, and therefore nearly constant
    activations. Applied to zero weights, this is the random initialization.
    """
    engine = data.table.engine
    n_rows = min(_MAX_SAMPLED_ROWS, max(_MAX_SAMPLED_ELEMENTS // data.table.shape[1], 50))
    inputs = data.subsample_rows(n_rows, rng).load_values()
    noisy_layers = []
    for index, (weights, bias) in enumerate(layers):
        noise = rng.standard_normal(weights.shape, np.float32)
        field = engine.to_numpy(engine.make_operator(weights).forward(inputs))
        noise_field = engine.to_numpy(engine.make_operator(noise).forward(inputs))
        variance_deficit = np.maximum(_MIN_FIELD_STD**2 - field.var(axis=0), 0)
        noise_scale = np.sqrt(variance_deficit / max(noise_field.var(axis=0).mean(), 1e-2))
        # Random thresholds spread the units' nonlinearities over the input range.
        thresholds = np.sqrt(variance_deficit) * rng.standard_normal(len(bias))
        noisy_bias = bias + (thresholds - noise_scale * noise_field.mean(axis=0))
        noisy_layers.append(LayerParameters(weights + noise_scale * noise, noisy_bias))
        noisy_field = engine.asarray(field + noise_scale * noise_field)
        if index == code_layer:
            inputs = noisy_field + engine.asarray(noisy_bias)
        else:
            inputs = engine.sigmoid(noisy_field, engine.asarray(noisy_bias))
    return noisy_layers
