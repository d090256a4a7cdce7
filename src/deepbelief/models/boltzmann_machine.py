"""A bipartite Boltzmann machine, with energy E(v, h) = U(v) + U(h) - v W h^T.

With a dense W it is an RBM (Smolensky 1986). With a `BlockOperator` it is a deep Boltzmann machine
(Salakhutdinov and Hinton 2009): `visible` concatenates the even layers, starting with the data
layer, and `hidden` concatenates the odd layers.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Final, Generic, TypeVar

import numpy as np

from deepbelief.engine import Array, Engine, LinearOperator, RandomStream, TrainableOperator
from deepbelief.exceptions import InputError
from deepbelief.models.block_operator import BlockOperator
from deepbelief.units import Units, join_units

if sys.version_info >= (3, 13):
    Weights_co = TypeVar(
        "Weights_co", bound=LinearOperator, covariant=True, default=TrainableOperator
    )
else:
    Weights_co = TypeVar("Weights_co", bound=LinearOperator, covariant=True)


class BoltzmannMachine(Generic[Weights_co]):  # noqa: UP046 (its default needs Python 3.13)
    """Two layers and the weights between them.

    The type parameter defaults to `TrainableOperator`. Conditionals and free energies need only a
    `BoltzmannMachine[LinearOperator]`, such as one with quantized weights.
    """

    def __init__(self, visible: Units, hidden: Units, weights: Weights_co) -> None:
        if weights.shape != (visible.size, hidden.size):
            raise InputError(
                f"`weights` has shape {weights.shape}; expected (n_visible, n_hidden) = "
                f"{(visible.size, hidden.size)}."
            )
        self.visible = visible
        self.hidden = hidden
        self.weights: Final = weights
        self.layers = (visible, hidden)
        self.engine = visible.engine
        self.block_operator: BlockOperator | None = None
        """`weights` if this is a deep machine, and None if it is an RBM."""
        if isinstance(weights, BlockOperator):
            self.block_operator = weights

    @staticmethod
    def from_layers(layers: Sequence[Units], matrices: Sequence[np.ndarray]) -> BoltzmannMachine:
        """Build a machine in which `matrices[i]` connects `layers[i]` to `layers[i + 1]`."""
        weights = make_weight_operator(layers[0].engine, matrices)
        return BoltzmannMachine(join_units(layers[::2]), join_units(layers[1::2]), weights)

    @property
    def n_observed(self) -> int:
        """The number of units in the data layer, which are the first units of `visible`."""
        return self.block_operator.sizes[0] if self.block_operator else self.visible.size

    def compute_hidden_means(self, v: Array) -> Array:
        """Return E[h | v]."""
        return self.hidden.mean(self.weights.forward(v))

    def compute_visible_means(self, h: Array) -> Array:
        """Return E[v | h]."""
        return self.visible.mean(self.weights.adjoint(h))

    def sample_hidden(self, v: Array, random: RandomStream) -> Array:
        """Draw h ~ p(h | v)."""
        return self.hidden.sample(self.weights.forward(v), random)

    def sample_visible(self, h: Array, random: RandomStream) -> Array:
        """Draw v ~ p(v | h)."""
        return self.visible.sample(self.weights.adjoint(h), random)

    def free_energy(self, v: Array) -> Array:
        """Return F(v) = -log sum_h exp(-E(v, h)) for each row of `v`."""
        return self.visible.energy(v) - self.hidden.log_normalizer(self.weights.forward(v))

    def hidden_free_energy(self, h: Array) -> Array:
        """Return F(h) = -log sum_v exp(-E(v, h)) for each row of `h`."""
        return self.hidden.energy(h) - self.visible.log_normalizer(self.weights.adjoint(h))

    # The remaining methods require trainable weights.

    def get_weight_matrices(self: BoltzmannMachine) -> list[np.ndarray]:
        """Return the weight matrices on the host, in the orientation that `from_layers` expects."""
        blocks = self.block_operator.blocks if self.block_operator else [self.weights]
        return _transpose_odd_matrices(
            [self.engine.to_numpy(block.to_matrix()) for block in blocks]
        )

    def get_biases(self: BoltzmannMachine) -> list[np.ndarray]:
        """Return the bias of each layer from the bottom up, on the host."""
        biases = [self.engine.to_numpy(layer.bias) for layer in self.layers]
        if self.block_operator is None:
            return biases
        return [biases[layer % 2][span] for layer, span in enumerate(self.block_operator.spans)]

    def compute_max_abs_parameter(self: BoltzmannMachine) -> float:
        """Return the maximum magnitude of the weights and biases, or NaN if any is NaN."""
        bias_maxima = [np.abs(self.engine.to_numpy(layer.bias)).max() for layer in self.layers]
        return float(np.max([*bias_maxima, self.weights.compute_max_abs()]))

    def to(self: BoltzmannMachine, engine: Engine) -> BoltzmannMachine:
        """Return a copy on `engine`."""
        return BoltzmannMachine(
            self.visible.to(engine), self.hidden.to(engine), self.weights.to(engine)
        )


def _transpose_odd_matrices(matrices: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Convert between (lower layer, upper layer) and (even layer, odd layer) orientation."""
    return [matrix.T if index % 2 else matrix for index, matrix in enumerate(matrices)]


def make_weight_operator(engine: Engine, matrices: Sequence[np.ndarray]) -> TrainableOperator:
    """Return the operator in which `matrices[i]` connects layer i to layer i + 1."""
    blocks = [engine.make_operator(matrix) for matrix in _transpose_odd_matrices(matrices)]
    return BlockOperator(blocks) if len(blocks) > 1 else blocks[0]
