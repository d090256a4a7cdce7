"""Conversion of export steps to a `torch.nn.Sequential`."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace

import torch
from torch import nn

from deepbelief.export.ops import ExportStep, apply_linear, apply_sigmoid, apply_softmax, apply_tanh

_TORCH_OPS = SimpleNamespace(
    asinh=torch.asinh,
    erf=torch.erf,
    exp=torch.exp,
    sigmoid=torch.sigmoid,
    softplus=nn.functional.softplus,
    tanh=torch.tanh,
    maximum=torch.maximum,
    minimum=torch.minimum,
    softmax=torch.softmax,
    sum=torch.sum,
    unsqueeze=torch.unsqueeze,
    concat=torch.concat,
)

_ACTIVATION_MODULES: dict[Callable[..., object], Callable[[], nn.Module]] = {
    apply_sigmoid: nn.Sigmoid,
    apply_tanh: nn.Tanh,
    apply_softmax: partial(nn.Softmax, dim=-1),
}


class FormulaModule(nn.Module):
    """An export step for which PyTorch has no built-in module."""

    def __init__(self, step: ExportStep) -> None:
        super().__init__()
        self.formula = step.formula
        tensors = [torch.tensor(array.copy(), dtype=torch.float32) for array in step.arrays]
        self.arrays = nn.ParameterList(
            nn.Parameter(tensor, requires_grad=step.is_learned) for tensor in tensors
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.formula(_TORCH_OPS, x, *self.arrays)


def _convert_step(step: ExportStep) -> nn.Module:
    if step.formula is apply_linear:
        weights, bias = step.arrays
        layer = nn.Linear(*weights.shape)
        layer.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        return layer
    if step.formula in _ACTIVATION_MODULES:
        return _ACTIVATION_MODULES[step.formula]()
    return FormulaModule(step)


def build_torch_module(steps: Sequence[ExportStep]) -> nn.Sequential:
    """Return a float32 module with one submodule per step."""
    return nn.Sequential(*map(_convert_step, steps))
