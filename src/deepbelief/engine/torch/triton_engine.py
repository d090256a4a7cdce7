"""The PyTorch engine with sequences of small operations fused into Triton kernels."""

from collections.abc import Sequence

import torch
import triton

from deepbelief.engine.base import TrainableOperator
from deepbelief.engine.gradients import GradientFactors, Offsets
from deepbelief.engine.operators import DenseOperator, StackedFactors
from deepbelief.engine.optimizer import SECOND_MOMENT_DECAY, Optimizer
from deepbelief.engine.random import RandomStream
from deepbelief.engine.torch import triton_kernels
from deepbelief.engine.torch.engine import TorchEngine, TorchRandomStream
from deepbelief.engine.typing import Array

_BLOCK_SIZE = 512
_BLOCK_WIDTH = 8


def _apply_elementwise(
    operation: str,
    left: torch.Tensor,
    right: torch.Tensor,
    noise: torch.Tensor | None = None,
    keep_probability: float = 1.0,
) -> torch.Tensor:
    left = left.contiguous()
    right = right.contiguous()
    out = torch.empty_like(left)
    size = left.numel()
    grid = (triton.cdiv(size, _BLOCK_SIZE),)
    with torch.cuda.device(left.device):
        triton_kernels.apply_elementwise_operation[grid](
            left, right, noise, out, size, right.numel(), keep_probability, operation, _BLOCK_SIZE
        )
    return out


class TritonEngine(TorchEngine):
    """A float32 engine on a CUDA device."""

    def make_operator(self, matrix: Array) -> TrainableOperator:
        return TritonOperator(self, matrix)

    def make_random_stream(self, seed: int) -> RandomStream:
        return TritonRandomStream(self, seed)

    def sigmoid(self, field: Array, bias: Array) -> Array:
        return _apply_elementwise("sigmoid", field, bias)

    def sigmoid_backward(
        self, output_gradient: Array, output: Array, keep_probability: float
    ) -> Array:
        return _apply_elementwise(
            "sigmoid_backward", output_gradient, output, keep_probability=keep_probability
        )

    def apply_gradient_step(
        self,
        parameter: Array,
        gradient: Array,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        shift: Array | None = None,
    ) -> Array:
        update = torch.empty_like(parameter)
        size = parameter.numel()
        grid = (triton.cdiv(size, _BLOCK_SIZE),)
        with torch.cuda.device(self.torch_device):
            triton_kernels.apply_gradient_step[grid](
                parameter,
                gradient.contiguous(),
                moments,
                step_parameters,
                shift,
                update,
                size,
                float(optimizer.momentum),
                1 - SECOND_MOMENT_DECAY,
                IS_ADAPTIVE=optimizer.adaptive,
                HAS_SHIFT=shift is not None,
                BLOCK_SIZE=_BLOCK_SIZE,
            )
        return update


class TritonRandomStream(TorchRandomStream):
    """Fuses the sigmoid with the comparison against PyTorch's uniform noise."""

    def bernoulli(self, field: Array, bias: Array) -> Array:
        return _apply_elementwise("bernoulli", field, bias, self.uniform(field.shape))

    def apply_sigmoid_dropout(self, field: Array, bias: Array, keep_probability: float) -> Array:
        noise = self.uniform(field.shape)
        return _apply_elementwise("apply_sigmoid_dropout", field, bias, noise, keep_probability)


class TritonOperator(DenseOperator):
    """Stacks the gradient factors with one kernel launch for the inputs and one for the outputs."""

    def _stack_factors(
        self, factors: Sequence[GradientFactors], offsets: Offsets | None
    ) -> StackedFactors:
        input_offset, output_offset = (None, None) if offsets is None else offsets
        row_weights = [term.row_weights for term in factors]
        inputs, input_sums = _stack_terms(
            [term.inputs for term in factors], row_weights, input_offset, is_output=False
        )
        outputs, output_sums = _stack_terms(
            [term.outputs for term in factors], row_weights, output_offset, is_output=True
        )
        return StackedFactors(inputs, outputs, input_sums[0], output_sums[0], output_sums[1])


def _stack_terms(
    values: Sequence[torch.Tensor],
    row_weights: Sequence[torch.Tensor],
    offset: torch.Tensor | None,
    is_output: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `out` and `sums` of `triton_kernels.stack_factors` for one or two terms."""
    n_first_rows, width = values[0].shape
    # A single term is passed again as the second term, with a row count of 0.
    n_second_rows = len(values[1]) if len(values) > 1 else 0
    stacked_values = values[0].new_empty((n_first_rows + n_second_rows, width))
    sums = values[0].new_empty((2, width))
    grid = (triton.cdiv(width, _BLOCK_WIDTH),)
    with torch.cuda.device(stacked_values.device):
        triton_kernels.stack_factors[grid](
            values[0].contiguous(),
            row_weights[0],
            n_first_rows,
            values[-1].contiguous(),
            row_weights[-1],
            n_second_rows,
            offset,
            stacked_values,
            sums,
            width,
            IS_CENTERED=offset is not None,
            IS_OUTPUT=is_output,
            BLOCK_WIDTH=_BLOCK_WIDTH,
        )
    return stacked_values, sums
