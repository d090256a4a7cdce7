"""The weights of a deep Boltzmann machine, as one operator from its even to its odd layers.

No weight connects two layers of the same parity. With the even layers concatenated as the visible
units and the odd layers as the hidden units, a DBM is an RBM with a block-bidiagonal weight matrix,
so the RBM algorithms apply unchanged.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from deepbelief.engine import (
    SINGLE_PROCESS,
    Array,
    ArrayTree,
    BiasStatistics,
    Engine,
    GradientFactors,
    LinearOperator,
    Offsets,
    Optimizer,
    ProcessGroup,
    TrainableOperator,
    WeightGradient,
)
from deepbelief.exceptions import InputError

_EVEN = 0
_ODD = 1


class BlockLinearOperator[Block: LinearOperator](LinearOperator):
    """A linear operator whose block i connects layers i and i + 1, from even layer to odd layer."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        bottom_up_shapes = [
            block.shape[::-1] if index % 2 else block.shape for index, block in enumerate(blocks)
        ]
        if any(lower[1] != upper[0] for lower, upper in pairwise(bottom_up_shapes)):
            raise InputError(
                "Each weight matrix must have as many rows as the previous one has columns; "
                f"got shapes {bottom_up_shapes}."
            )
        self.blocks = list(blocks)
        self.sizes = [bottom_up_shapes[0][0], *(shape[1] for shape in bottom_up_shapes)]
        """The number of units in each layer."""
        self.spans: list[slice] = []
        """The columns of each layer in the concatenation of the layers of its parity."""
        unit_counts_by_parity = [0, 0]
        for layer, size in enumerate(self.sizes):
            start = unit_counts_by_parity[layer % 2]
            self.spans.append(slice(start, start + size))
            unit_counts_by_parity[layer % 2] += size
        super().__init__(
            blocks[0].engine, (unit_counts_by_parity[_EVEN], unit_counts_by_parity[_ODD])
        )

    def forward(self, inputs: Array) -> Array:
        return self._compute_fields(_ODD, inputs)

    def adjoint(self, outputs: Array) -> Array:
        return self._compute_fields(_EVEN, outputs)

    def compute_field(self, source: int, target: int, states: Array) -> Array:
        """Return the field on layer `target` from the `states` of the adjacent layer `source`."""
        block = self.blocks[min(source, target)]
        return block.adjoint(states) if source % 2 else block.forward(states)

    def select_layer(self, values: Array, layer: int) -> Array:
        """Return the columns of `layer` from `values`, which holds all layers of its parity."""
        return self.engine.asarray(values[..., self.spans[layer]])

    def _compute_fields(self, target_parity: int, states: Array) -> Array:
        def compute_term(source: int, target: int) -> Array:
            return self.compute_field(source, target, self.select_layer(states, source))

        return self._sum_adjacent_terms(target_parity, compute_term)

    def _sum_adjacent_terms(self, parity: int, compute_term: Callable[[int, int], Array]) -> Array:
        """Sum compute_term(adjacent_layer, layer) for each layer of `parity`, and concatenate."""
        layer_sums = []
        for layer in range(parity, len(self.sizes), 2):
            terms = [
                compute_term(adjacent_layer, layer)
                for adjacent_layer in (layer - 1, layer + 1)
                if 0 <= adjacent_layer < len(self.sizes)
            ]
            layer_sums.append(sum(terms[1:], start=terms[0]))
        if len(layer_sums) == 1:
            return layer_sums[0]
        return self.engine.xp.concat(layer_sums, axis=-1)


class BlockOperator(BlockLinearOperator[TrainableOperator], TrainableOperator):
    """A block operator with trainable blocks. Its moments and gradients are lists by block."""

    def to(self, engine: Engine) -> TrainableOperator:
        return BlockOperator([block.to(engine) for block in self.blocks])

    def to_matrix(self) -> Array:
        matrix = self.engine.zeros(self.shape)
        for index, block in enumerate(self.blocks):
            even_layer, odd_layer = _get_connected_layers(index)
            matrix[self.spans[even_layer], self.spans[odd_layer]] = block.to_matrix()
        return matrix

    def get_views(self, moments: ArrayTree | None = None) -> ArrayTree:
        if moments is None:
            return [block.get_views() for block in self.blocks]
        return [
            block.get_views(block_moments)
            for block, block_moments in zip(self.blocks, moments, strict=True)
        ]

    def make_moments(self) -> ArrayTree:
        return [block.make_moments() for block in self.blocks]

    def scale_weights(self, factor: Array) -> None:
        for block in self.blocks:
            block.scale_weights(factor)

    def compute_max_abs(self) -> float:
        # Unlike the built-in max, np.max propagates NaN.
        return float(np.max([block.compute_max_abs() for block in self.blocks]))

    def compute_column_l1_norms(self) -> Array:
        return self._sum_by_layer(_ODD, [block.compute_column_l1_norms() for block in self.blocks])

    def quantize_for_binary_inputs(self, n_rows: int) -> LinearOperator:
        blocks = [block.quantize_for_binary_inputs(n_rows) for block in self.blocks]
        return self if blocks == self.blocks else BlockLinearOperator(blocks)

    def compute_gradient(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None = None,
        weight_decay: float = 0.0,
        shrinkage: Array | None = None,
    ) -> WeightGradient:
        gradients = []
        for index, block in enumerate(self.blocks):
            block_factors, block_offsets, block_shrinkage = self._select_block_arguments(
                index, factors, offsets, shrinkage
            )
            gradients.append(
                block.compute_gradient(block_factors, block_offsets, weight_decay, block_shrinkage)
            )
        gradient_values = [gradient.values for gradient in gradients]
        return WeightGradient(gradient_values, *self._concatenate_sums(gradients))

    def apply_gradient_step(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None,
        moments: ArrayTree,
        optimizer: Optimizer,
        step_parameters: Array,
        shrinkage: Array | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> BiasStatistics:
        block_statistics = []
        for index, (block, block_moments) in enumerate(zip(self.blocks, moments, strict=True)):
            block_factors, block_offsets, block_shrinkage = self._select_block_arguments(
                index, factors, offsets, shrinkage
            )
            statistics = block.apply_gradient_step(
                block_factors,
                block_offsets,
                block_moments,
                optimizer,
                step_parameters,
                block_shrinkage,
                process_group,
            )
            block_statistics.append(statistics)
        unit_sums = self._concatenate_sums(block_statistics)
        if offsets is None:
            return BiasStatistics(*unit_sums)
        input_shift = self._sum_by_layer(
            _EVEN, [statistics.input_bias_shift for statistics in block_statistics]
        )
        output_shift = self._sum_by_layer(
            _ODD, [statistics.output_bias_shift for statistics in block_statistics]
        )
        return BiasStatistics(*unit_sums, input_shift, output_shift)

    def _select_block_arguments(
        self,
        block_index: int,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None,
        shrinkage: Array | None,
    ) -> tuple[list[GradientFactors], Offsets | None, Array | None]:
        """Restrict `factors`, `offsets` and `shrinkage` to the layers of block `block_index`."""
        even_layer, odd_layer = _get_connected_layers(block_index)
        block_factors = [
            GradientFactors(
                self.select_layer(term.inputs, even_layer),
                self.select_layer(term.outputs, odd_layer),
                term.row_weights,
            )
            for term in factors
        ]
        if offsets is not None:
            input_offset = self.select_layer(offsets[0], even_layer)
            output_offset = self.select_layer(offsets[1], odd_layer)
            offsets = (input_offset, output_offset)
        if shrinkage is not None:
            shrinkage = self.select_layer(shrinkage, odd_layer)
        return block_factors, offsets, shrinkage

    def _concatenate_sums(
        self, block_results: Sequence[WeightGradient | BiasStatistics]
    ) -> tuple[Array, Array, Array]:
        """Return `input_sum`, `output_sum` and `first_output_sum` for all layers."""
        # Both blocks adjacent to a layer compute the same sums, so only one block is read.
        layer_results = [block_results[0], *block_results]
        even_results = layer_results[_EVEN::2]
        odd_results = layer_results[_ODD::2]
        return (
            self.engine.concat_rows([result.input_sum for result in even_results]),
            self.engine.concat_rows([result.output_sum for result in odd_results]),
            self.engine.concat_rows([result.first_output_sum for result in odd_results]),
        )

    def _sum_by_layer(self, parity: int, block_vectors: Sequence[Array]) -> Array:
        """Sum the vectors of the blocks adjacent to each layer of `parity`, and concatenate."""
        return self._sum_adjacent_terms(
            parity, lambda adjacent_layer, layer: block_vectors[min(adjacent_layer, layer)]
        )


def _get_connected_layers(block_index: int) -> tuple[int, int]:
    """Return the indices of the even and the odd layer that block `block_index` connects."""
    if block_index % 2:
        return block_index + 1, block_index
    return block_index, block_index + 1
