"""Trainable operators whose weights are stored in a single array."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from deepbelief.engine.base import Engine, TrainableOperator
from deepbelief.engine.gradients import BiasStatistics, GradientFactors, Offsets, WeightGradient
from deepbelief.engine.optimizer import Optimizer
from deepbelief.engine.process_group import SINGLE_PROCESS, ProcessGroup
from deepbelief.engine.typing import Array, ArrayTree


class ArrayOperator(TrainableOperator):
    """Base class with the operations that do not depend on the storage layout of `values`.

    `values` is contiguous and may be zero-padded. Its last two axes index rows and columns of W,
    and any leading axis indexes consecutive blocks of columns.
    """

    def __init__(self, engine: Engine, shape: tuple[int, int], values: Array) -> None:
        super().__init__(engine, shape)
        self.values = values

    @abstractmethod
    def _multiply_by_matrix(self, inputs: Array, values: Array) -> Array:
        """Return inputs @ M, where `values` holds M in this operator's storage layout."""

    @abstractmethod
    def _multiply_by_transpose(self, outputs: Array, values: Array) -> Array:
        """Return outputs @ M.T, where `values` holds M in this operator's storage layout."""

    @abstractmethod
    def _apply_local_step(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        shrinkage: Array | None,
    ) -> BiasStatistics:
        """Implement `apply_gradient_step` for one process, where the gradient can be fused."""

    def forward(self, inputs: Array) -> Array:
        return self._multiply_by_matrix(inputs, self.values)

    def adjoint(self, outputs: Array) -> Array:
        return self._multiply_by_transpose(outputs, self.values)

    def to(self, engine: Engine) -> TrainableOperator:
        return engine.make_operator(self.engine.to_numpy(self.to_matrix()))

    def scale_weights(self, factor: Array) -> None:
        self.values *= factor

    def compute_max_abs(self) -> float:
        xp = self.engine.xp
        return float(xp.maximum(xp.max(self.values), -xp.min(self.values)))

    def compute_column_l1_norms(self) -> Array:
        xp = self.engine.xp
        padded_norms = xp.sum(xp.abs(self.values), axis=-2)
        return padded_norms.reshape(-1)[: self.shape[1]]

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
        if process_group.size == 1:
            return self._apply_local_step(
                factors, offsets, moments, optimizer, step_parameters, shrinkage
            )
        # Each rank contributes an equal fraction of the penalties to the summed gradient.
        weight_decay = optimizer.weight_decay / process_group.size
        if shrinkage is not None:
            shrinkage = shrinkage / process_group.size
        local_gradient = self.compute_gradient(factors, offsets, weight_decay, shrinkage)
        return self._apply_reduced_gradient(
            local_gradient, offsets, moments, optimizer, step_parameters, process_group
        )

    def _apply_reduced_gradient(
        self,
        local_gradient: WeightGradient,
        offsets: Offsets | None,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        process_group: ProcessGroup,
    ) -> BiasStatistics:
        """Sum `local_gradient` over `process_group`, and take a step on the flattened weights."""
        flat_arrays = [self.engine.xp.reshape(array, (-1,)) for array in local_gradient]
        gradient, input_sum, output_sum, first_output_sum = process_group.all_reduce_sum(
            *flat_arrays
        )
        update = self.engine.apply_gradient_step(
            self.values.reshape(-1), gradient, moments.reshape(2, -1), optimizer, step_parameters
        )
        if offsets is None:
            return BiasStatistics(input_sum, output_sum, first_output_sum)
        update = update.reshape(self.values.shape)
        input_offset, output_offset = offsets
        input_bias_shift = self._multiply_by_transpose(output_offset[None], update)[0]
        output_bias_shift = self._multiply_by_matrix(input_offset[None], update)[0]
        return BiasStatistics(
            input_sum, output_sum, first_output_sum, input_bias_shift, output_bias_shift
        )


class StackedFactors(NamedTuple):
    """Matrices such that the gradient is inputs.T @ outputs, and the sums of `BiasStatistics`."""

    inputs: Array
    outputs: Array
    input_sum: Array
    output_sum: Array
    first_output_sum: Array


class DenseOperator(ArrayOperator):
    """W as a row-major matrix. This is the reference implementation."""

    def __init__(self, engine: Engine, matrix: Array) -> None:
        n_inputs, n_outputs = matrix.shape
        super().__init__(engine, (n_inputs, n_outputs), engine.copy(matrix))

    def _multiply_by_matrix(self, inputs: Array, values: Array) -> Array:
        return self.engine.matmul(inputs, values)

    def _multiply_by_transpose(self, outputs: Array, values: Array) -> Array:
        return self.engine.matmul(outputs, values.T)

    def to_matrix(self) -> Array:
        return self.values

    def get_views(self, moments: ArrayTree | None = None) -> ArrayTree:
        return self.values if moments is None else moments

    def make_moments(self) -> ArrayTree:
        return self.engine.zeros((2, *self.shape))

    def compute_gradient(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None = None,
        weight_decay: float = 0.0,
        shrinkage: Array | None = None,
    ) -> WeightGradient:
        inputs, outputs, input_sum, output_sum, first_output_sum = self._stack_factors(
            factors, offsets
        )
        gradient = self.engine.matmul(inputs.T, outputs)
        if weight_decay:
            gradient -= weight_decay * self.values
        if shrinkage is not None:
            gradient -= shrinkage * self.engine.sign(self.values)
        return WeightGradient(gradient, input_sum, output_sum, first_output_sum)

    def _apply_local_step(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        shrinkage: Array | None,
    ) -> BiasStatistics:
        gradient, input_sum, output_sum, first_output_sum = self.compute_gradient(
            factors, offsets, optimizer.weight_decay, shrinkage
        )
        update = self.engine.apply_gradient_step(
            self.values, gradient, moments, optimizer, step_parameters
        )
        if offsets is None:
            return BiasStatistics(input_sum, output_sum, first_output_sum)
        input_offset, output_offset = offsets
        return BiasStatistics(
            input_sum, output_sum, first_output_sum, update @ output_offset, input_offset @ update
        )

    def _stack_factors(
        self, factors: Sequence[GradientFactors], offsets: Offsets | None
    ) -> StackedFactors:
        """Concatenate `factors`, subtract `offsets`, and scale the outputs by `row_weights`."""
        engine = self.engine
        inputs = engine.concat_rows([term.inputs for term in factors])
        outputs = engine.concat_rows([term.outputs for term in factors])
        row_weights = engine.concat_rows([term.row_weights for term in factors])
        input_sum = row_weights @ inputs
        if offsets is not None:
            inputs = inputs - offsets[0]
            outputs = outputs - offsets[1]
        outputs = row_weights[:, None] * outputs
        first_output_sum = engine.xp.sum(outputs[: len(factors[0].row_weights)], axis=0)
        output_sum = engine.xp.sum(outputs, axis=0) if len(factors) > 1 else first_output_sum
        return StackedFactors(inputs, outputs, input_sum, output_sum, first_output_sum)
