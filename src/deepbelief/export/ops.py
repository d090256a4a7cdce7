"""The steps of an exported forward pass, each defined once for both PyTorch and ONNX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from deepbelief.exceptions import InputError
from deepbelief.export.input_origins import compute_input_origins
from deepbelief.inference.mean_field import INITIAL_MEAN
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.preprocessing.asinh_transform import AsinhTransform
from deepbelief.preprocessing.feature_encoder import FeatureEncoder
from deepbelief.preprocessing.piecewise_linear import PiecewiseLinearEncoder


class Tensor(Protocol):
    """A PyTorch tensor or a value in an ONNX graph."""

    def __add__(self, other: Self) -> Self: ...
    def __sub__(self, other: Self) -> Self: ...
    def __mul__(self, other: Self) -> Self: ...
    def __truediv__(self, other: Self) -> Self: ...
    def __matmul__(self, other: Self) -> Self: ...
    @property
    def T(self) -> Self: ...


class Ops(Protocol):
    """The functions that an export target provides, with the semantics of those in `torch`."""

    def asinh(self, x: Tensor, /) -> Tensor: ...
    def erf(self, x: Tensor, /) -> Tensor: ...
    def exp(self, x: Tensor, /) -> Tensor: ...
    def sigmoid(self, x: Tensor, /) -> Tensor: ...
    def softplus(self, x: Tensor, /) -> Tensor: ...
    def tanh(self, x: Tensor, /) -> Tensor: ...
    def maximum(self, left: Tensor, right: Tensor, /) -> Tensor: ...
    def minimum(self, left: Tensor, right: Tensor, /) -> Tensor: ...
    def softmax(self, x: Tensor, axis: int, /) -> Tensor: ...
    def sum(self, x: Tensor, axis: int, /) -> Tensor: ...
    def unsqueeze(self, x: Tensor, axis: int, /) -> Tensor: ...
    def concat(self, tensors: Sequence[Tensor], axis: int, /) -> Tensor: ...


class ExportStep(NamedTuple):
    formula: Callable[..., Tensor]
    """Called as `formula(ops, x, *arrays)`, with `arrays` converted to float32 tensors."""
    arrays: Sequence[np.ndarray] = ()
    is_learned: bool = False
    """Whether `arrays` are trainable parameters in PyTorch."""


# Layers


def apply_linear(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return x @ weights + bias


def apply_sigmoid(ops: Ops, x: Tensor) -> Tensor:
    return ops.sigmoid(x)


def apply_tanh(ops: Ops, x: Tensor) -> Tensor:
    return ops.tanh(x)


def apply_softmax(ops: Ops, x: Tensor) -> Tensor:
    return ops.softmax(x, -1)


def _apply_relu_mean(
    ops: Ops,
    x: Tensor,
    threshold: Tensor,
    exponent_factor: Tensor,
    density_factor: Tensor,
    sqrt_two: Tensor,
    one: Tensor,
    *numerators: Tensor,
) -> Tensor:
    """Return x + phi(x) / Phi(x), the mean of a ReLU unit whose field is `x`.

    Below `threshold` the two terms cancel in float32, so the mean is computed by Laplace's
    continued fraction 1 / (t + 2 / (t + 3 / ...)) with t = -x and the given `numerators`.
    """

    def evaluate_continued_fraction(field: Tensor) -> Tensor:
        fraction = one
        for numerator in reversed(numerators):
            fraction = numerator / (fraction - field)
        return fraction

    upper = ops.maximum(x, threshold)
    density = density_factor * ops.exp(exponent_factor * upper * upper)
    upper_mean = upper + density / (one + ops.erf(upper / sqrt_two))
    lower_mean = evaluate_continued_fraction(ops.minimum(x, threshold))
    # On either side of `threshold`, the other branch equals the mean at `threshold`.
    return upper_mean - evaluate_continued_fraction(threshold) + lower_mean


_RELU_MEAN_CONSTANTS = [-2.0, -0.5, np.sqrt(2 / np.pi), np.sqrt(2), 1.0, *range(1, 17)]


def _make_linear_step(weights: np.ndarray, bias: np.ndarray) -> ExportStep:
    return ExportStep(apply_linear, (weights, bias), is_learned=True)


_ACTIVATION_STEPS = {
    "bernoulli": [ExportStep(apply_sigmoid)],
    "spin": [ExportStep(apply_tanh)],
    "gaussian": [],
    "relu": [ExportStep(_apply_relu_mean, [np.array([value]) for value in _RELU_MEAN_CONSTANTS])],
}


def _get_activation_steps(kind: str) -> list[ExportStep]:
    if kind not in _ACTIVATION_STEPS:
        raise InputError(
            f"Only {', '.join(_ACTIVATION_STEPS)} hidden units can be exported; got {kind!r}."
        )
    return _ACTIVATION_STEPS[kind]


def make_rbm_steps(rbm: BoltzmannMachine) -> list[ExportStep]:
    """Return the steps that compute E[h | v]."""
    linear_step = _make_linear_step(rbm.weights.to_matrix(), rbm.hidden.bias)
    return [linear_step, *_get_activation_steps(rbm.hidden.kind)]


def make_network_steps(network: FeedforwardNetwork, stop: int | None = None) -> list[ExportStep]:
    """Return the steps of `network.layers[:stop]`, without the output layer's activation."""
    linear_layer_indices = (len(network.layers) - 1, network.code_layer)
    steps = []
    for index, (weights, bias) in enumerate(network.layers[:stop]):
        steps.append(_make_linear_step(weights.to_matrix(), bias))
        if index not in linear_layer_indices:
            units = network.get_hidden_units(index)
            steps += _get_activation_steps("bernoulli" if units is None else units.kind)
    return steps


# Preprocessing


def _split_float32(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `values` rounded to float32 and the residual, which preserves the precision."""
    rounded = values.astype(np.float32)
    return rounded, values - rounded


def _clip_values(ops: Ops, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return ops.minimum(ops.maximum(x, lower), upper)


def _apply_standardization(
    ops: Ops,
    x: Tensor,
    offset: Tensor,
    offset_residual: Tensor,
    scale: Tensor,
    lower: Tensor,
    upper: Tensor,
) -> Tensor:
    return _clip_values(ops, (x - offset - offset_residual) / scale, lower, upper)


def _apply_masked_asinh(
    ops: Ops,
    x: Tensor,
    center: Tensor,
    center_residual: Tensor,
    width: Tensor,
    shift: Tensor,
    mask: Tensor,
) -> Tensor:
    """Transform the columns in which `mask` is 1, and return the others unchanged."""
    transformed = ops.asinh((x - center - center_residual) / width) + shift
    return mask * transformed + (x - mask * x)


def _make_asinh_step(
    transform: AsinhTransform, units: np.ndarray, origins: np.ndarray
) -> ExportStep:
    """Return the step that applies `transform` to the columns with the indices `units`."""
    n_units = len(origins)
    center = np.zeros(n_units)
    center[units] = transform.center
    width = np.ones(n_units)
    width[units] = transform.width
    mask = np.zeros(n_units)
    mask[units] = 1
    shift = np.arcsinh(center / width)
    return ExportStep(_apply_masked_asinh, (*_split_float32(center - origins), width, shift, mask))


def make_scaling_steps(encoder: FeatureEncoder) -> list[ExportStep]:
    """Return the steps that map one-hot inputs, minus their origins, to visible unit values."""
    offset, scale, lower, upper = encoder.affine
    origins = compute_input_origins(encoder)
    relative_offset = offset - origins
    steps = []
    if transform := encoder.schema.asinh_transform:
        units = encoder.schema.starts[transform.columns]
        steps.append(_make_asinh_step(transform, units, origins))
        relative_offset[units] = offset[units]  # The asinh step accounts for these origins.
    arrays = (*_split_float32(relative_offset), scale, lower, upper)
    return [*steps, ExportStep(_apply_standardization, arrays)]


def _apply_unscaling(ops: Ops, x: Tensor, scale: Tensor, mean: Tensor) -> Tensor:
    return x * scale + mean


def make_unscaling_step(scale: np.ndarray, mean: np.ndarray) -> ExportStep:
    """Return the step that inverts the standardization of regression targets."""
    return ExportStep(_apply_unscaling, (np.ravel(scale), np.ravel(mean)))


def _append_piecewise_linear(
    ops: Ops,
    x: Tensor,
    selection_matrix: Tensor,
    starts: Tensor,
    widths: Tensor,
    lower: Tensor,
    upper: Tensor,
) -> Tensor:
    bin_fractions = (x @ selection_matrix - starts) / widths
    return ops.concat([x, _clip_values(ops, bin_fractions, lower, upper)], -1)


def make_piecewise_linear_step(encoder: PiecewiseLinearEncoder, n_inputs: int) -> ExportStep:
    """Return the step that appends the features of `encoder` to `n_inputs` columns."""
    selection_matrix = np.arange(n_inputs)[:, None] == encoder.columns
    arrays = (selection_matrix, encoder.starts, encoder.widths, np.zeros(1), np.ones(1))
    return ExportStep(_append_piecewise_linear, arrays)


# Inference


def _apply_mean_field(
    ops: Ops, x: Tensor, *arrays: Tensor, n_steps: int, output_layers: Sequence[int]
) -> Tensor:
    """Unroll `compute_layer_means`. `arrays` holds all matrices, biases and initial means."""
    n_hidden_layers = len(arrays) // 3
    matrices = arrays[:n_hidden_layers]
    biases = arrays[n_hidden_layers : 2 * n_hidden_layers]
    means = [x, *arrays[2 * n_hidden_layers :]]
    data_field = x @ matrices[0]
    for _ in range(n_steps):
        for layer in range(1, n_hidden_layers + 1):
            field = data_field if layer == 1 else means[layer - 1] @ matrices[layer - 1]
            if layer < n_hidden_layers:
                field = field + means[layer + 1] @ matrices[layer].T
            means[layer] = ops.sigmoid(field + biases[layer - 1])
    return ops.concat([means[layer] for layer in output_layers], -1)


def make_mean_field_step(
    machine: BoltzmannMachine, n_steps: int, output_layers: Sequence[int]
) -> ExportStep:
    """Return the step that concatenates the means of `output_layers`; layer 0 is the input."""
    if machine.block_operator is None:
        n_steps = 1  # One step is exact for a single hidden layer.
    biases = machine.get_biases()[1:]
    initial_means = [np.full((1, len(bias)), INITIAL_MEAN) for bias in biases]
    formula = partial(_apply_mean_field, n_steps=n_steps, output_layers=output_layers)
    arrays = (*machine.get_weight_matrices(), *biases, *initial_means)
    return ExportStep(formula, arrays, is_learned=True)


def _compute_label_logits(
    ops: Ops, field: Tensor, label_weights: Tensor, label_bias: Tensor
) -> Tensor:
    """Return F(x, 0) - F(x, label). Subtracting before the sum avoids cancellation error."""
    field = ops.unsqueeze(field, 1)
    return ops.sum(ops.softplus(field + label_weights) - ops.softplus(field), -1) + label_bias


def make_label_posterior_steps(rbm: BoltzmannMachine, n_classes: int) -> list[ExportStep]:
    """Return the steps that compute the logits of p(label | x)."""
    weights = rbm.weights.to_matrix()
    label_arrays = (weights[-n_classes:], rbm.visible.bias[-n_classes:])
    return [
        _make_linear_step(weights[:-n_classes], rbm.hidden.bias),
        ExportStep(_compute_label_logits, label_arrays, is_learned=True),
    ]
