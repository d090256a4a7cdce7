"""Arguments and results of a gradient step on a weight matrix W."""

from typing import NamedTuple

from deepbelief.engine.typing import Array, ArrayTree

type Offsets = tuple[Array, Array]
"""The centering offsets (mu, lambda) of the inputs and the outputs."""


class GradientFactors(NamedTuple):
    """One term of a weight gradient: sum_n row_weights[n] outer(inputs[n], outputs[n])."""

    inputs: Array
    outputs: Array
    row_weights: Array


class WeightGradient(NamedTuple):
    """The gradient of W, with the sums that `BiasStatistics` defines."""

    values: ArrayTree
    """The gradient in the operator's storage layout, which `get_views` accepts."""
    input_sum: Array
    output_sum: Array
    first_output_sum: Array


class BiasStatistics(NamedTuple):
    """The sums and shifts from a weight update dW that are inputs to the bias updates."""

    input_sum: Array
    """The sum of row_weights * inputs over all terms."""
    output_sum: Array
    """The sum of row_weights * (outputs - lambda) over all terms."""
    first_output_sum: Array
    """The contribution of the first term to `output_sum`."""
    input_bias_shift: Array | None = None
    """dW @ lambda, or None if `offsets` is None."""
    output_bias_shift: Array | None = None
    """mu @ dW, or None if `offsets` is None."""
