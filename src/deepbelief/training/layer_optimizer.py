"""The optimizer step of one directed layer, shared by backprop and wake-sleep."""

from deepbelief.engine import (
    Array,
    ArrayTree,
    GradientFactors,
    Optimizer,
    ProcessGroup,
    TrainableOperator,
)


class LayerOptimizer:
    """Updates a weight matrix and the bias on one of its sides, and holds their moments."""

    def __init__(
        self,
        weights: TrainableOperator,
        bias: Array,
        optimizer: Optimizer,
        process_group: ProcessGroup,
        *,
        is_input_bias: bool = False,
    ) -> None:
        self._weights = weights
        self._bias = bias
        self._optimizer = optimizer
        self._process_group = process_group
        self._is_input_bias = is_input_bias
        self._weight_moments = weights.make_moments()
        self._bias_moments = weights.engine.zeros((2, len(bias)))

    def get_state_views(self) -> dict[str, ArrayTree]:
        return {
            "weights": self._weights.get_views(self._weight_moments),
            "bias": self._bias_moments,
        }

    def apply_step(self, factors: GradientFactors, step_parameters: Array) -> None:
        statistics = self._weights.apply_gradient_step(
            [factors],
            None,
            self._weight_moments,
            self._optimizer,
            step_parameters,
            None,
            self._process_group,
        )
        gradient = statistics.input_sum if self._is_input_bias else statistics.output_sum
        self._weights.engine.apply_gradient_step(
            self._bias, gradient, self._bias_moments, self._optimizer, step_parameters
        )
