"""A feedforward network of hidden layers, sigmoid by default, and output units."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from deepbelief.engine import Array, Engine, TrainableOperator
from deepbelief.exceptions import InputError
from deepbelief.units import Layout, Units, make_units


class Layer(NamedTuple):
    weights: TrainableOperator
    bias: Array


class FeedforwardNetwork:
    """A network whose last layer computes the mean of the `output` units and shares their bias."""

    def __init__(
        self,
        engine: Engine,
        layers: Sequence[tuple[np.ndarray, np.ndarray]],
        output: Layout,
        code_layer: int | None = None,
        top_units: Units | None = None,
    ) -> None:
        """Copy `layers`, which holds (weights, bias) pairs, to `engine`.

        `code_layer` is the index of the hidden layer that has no activation function, if any.
        The mean of `top_units`, if given, replaces the sigmoid of the last hidden layer.
        """
        _check_layer_shapes(layers, output.n_units)
        self.engine = engine
        self.layers = [
            Layer(engine.make_operator(matrix), engine.copy(bias)) for matrix, bias in layers
        ]
        self.code_layer = code_layer
        self.top_units = None
        if top_units is not None:
            self.top_units = top_units.to(engine).with_parameters({"bias": self.layers[-2].bias})
        self.output = make_units(engine, output).with_parameters({"bias": self.layers[-1].bias})

    @property
    def max_layer_size(self) -> int:
        """The maximum number of outputs of any layer."""
        return max(layer.weights.shape[1] for layer in self.layers)

    def get_hidden_units(self, index: int) -> Units | None:
        """Return the units whose mean is the activation of layer `index`, or None by default."""
        return self.top_units if index == len(self.layers) - 2 else None

    def forward(self, inputs: Array, start: int = 0, stop: int | None = None) -> Array:
        """Return the activations after applying `layers[start:stop]` to `inputs`."""
        activations = inputs
        for index in range(len(self.layers))[start:stop]:
            weights, bias = self.layers[index]
            field = weights.forward(activations)
            if index == len(self.layers) - 1:
                activations = self.output.mean(field)
            elif index == self.code_layer:
                activations = field + bias
            elif (units := self.get_hidden_units(index)) is not None:
                activations = units.mean(field)
            else:
                activations = self.engine.sigmoid(field, bias)
        return activations

    def compute_linear_output(self, inputs: Array) -> Array:
        """Return the input of the output units' activation function: for classes, the logits."""
        weights, bias = self.layers[-1]
        return weights.forward(self.forward(inputs, 0, -1)) + bias

    def transform_output(self, scale: np.ndarray | float, shift: np.ndarray) -> FeedforwardNetwork:
        """Return a copy whose linear output is `scale * output + shift`."""
        *hidden_layers, (weights, bias) = self.get_layer_arrays()
        return self.with_layers([*hidden_layers, (scale * weights, scale * bias + shift)])

    def with_layers(self, layers: Sequence[tuple[np.ndarray, np.ndarray]]) -> FeedforwardNetwork:
        """Return a network with the same activations, and the (weights, bias) pairs `layers`."""
        return FeedforwardNetwork(
            self.engine, layers, self.output.layout, self.code_layer, self.top_units
        )

    def compute_max_abs_parameter(self) -> float:
        """Return the maximum magnitude of the weights and biases, or NaN if any is NaN."""
        weight_maxima = [layer.weights.compute_max_abs() for layer in self.layers]
        bias_maxima = [np.abs(self.engine.to_numpy(layer.bias)).max() for layer in self.layers]
        return float(np.max([*weight_maxima, *bias_maxima]))

    def get_layer_arrays(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the (weights, bias) pair of each layer, on the host."""
        to_numpy = self.engine.to_numpy
        return [(to_numpy(weights.to_matrix()), to_numpy(bias)) for weights, bias in self.layers]

    def to(self, engine: Engine) -> FeedforwardNetwork:
        """Return a copy on `engine`."""
        layers = self.get_layer_arrays()
        return FeedforwardNetwork(
            engine, layers, self.output.layout, self.code_layer, self.top_units
        )


def _check_layer_shapes(layers: Sequence[tuple[np.ndarray, np.ndarray]], n_outputs: int) -> None:
    sizes = [*(len(matrix) for matrix, _ in layers), n_outputs]
    for index, expected_shape in enumerate(pairwise(sizes)):
        matrix, bias = layers[index]
        if matrix.shape != expected_shape or bias.shape != expected_shape[1:]:
            raise InputError(
                f"Network layer {index} has weights of shape {matrix.shape} and a bias of shape "
                f"{bias.shape}; expected {expected_shape} and {expected_shape[1:]}."
            )
