"""Implementation of `Engine` with PyTorch tensors."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import array_api_compat.torch
import numpy as np
import torch

from deepbelief.engine.affine_transform import AffineTransform
from deepbelief.engine.base import DeviceTable, Engine, TrainableOperator
from deepbelief.engine.column_statistics import ColumnStatistics
from deepbelief.engine.operators import DenseOperator
from deepbelief.engine.optimizer import SECOND_MOMENT_DECAY, Optimizer
from deepbelief.engine.random import RandomState, RandomStream
from deepbelief.engine.torch.cuda_graph import CapturedStep
from deepbelief.engine.typing import Array, Shape
from deepbelief.exceptions import InputError
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import Matrix

_MIN_ONEDNN_MULTIPLICATIONS = 1_000_000


def _parse_device(device: str) -> torch.device:
    return torch.device(device.removeprefix("torch:"))


def check_device(device: str) -> None:
    """Raise `InputError` if PyTorch cannot use `device` on this machine."""
    torch_device = _parse_device(device)
    if torch_device.type == "cuda" and (torch_device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"`device={device!r}` is unavailable: PyTorch detects {torch.cuda.device_count()} "
            "CUDA devices. Use `device='cpu'`."
        )
    if torch_device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError(
            "`device='mps'` is unavailable: PyTorch detects no Apple GPU. Use `device='cpu'`."
        )


def supports_triton(device: str) -> bool:
    """Return whether Triton kernels can run on `device`."""
    is_cuda = _parse_device(device).type == "cuda"
    return is_cuda and find_spec("triton") is not None and _can_build_extensions()


def _can_build_extensions() -> bool:
    """Return whether the C compiler and Python.h, which Triton's launchers require, exist."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    header_path = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    return any(map(shutil.which, compilers)) and header_path.is_file()


class TorchEngine(Engine):
    """Tensors on `device`. `host_engine` reads the input matrices and determines the dtype."""

    xp = array_api_compat.torch
    special = torch.special

    def __init__(self, device: str, host_engine: Engine) -> None:
        super().__init__(host_engine.dtype)
        self.device = device
        self.host_engine = host_engine
        self.torch_device = _parse_device(device)
        self.torch_dtype = torch.float64 if self.dtype == np.float64 else torch.float32
        self._has_onednn = (
            self.torch_device.type == "cpu"
            and self.torch_dtype == torch.float32
            and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        )

    def asarray(self, values: Array) -> Array:
        if not isinstance(values, torch.Tensor):
            values = torch.from_numpy(np.require(values, self.dtype, ["C", "W"]))
        return values.to(device=self.torch_device, dtype=self.torch_dtype).contiguous()

    def as_indices(self, values: np.ndarray) -> Array:
        return torch.tensor(values, dtype=torch.int64, device=self.torch_device)

    def to_numpy(self, values: Array) -> np.ndarray:
        return values.cpu().numpy()

    def zeros(self, shape: Shape) -> Array:
        return torch.zeros(shape, device=self.torch_device, dtype=self.torch_dtype)

    def concat_rows(self, arrays: Sequence[Array]) -> Array:
        return arrays[0] if len(arrays) == 1 else torch.cat(tuple(arrays))

    def take_columns(self, values: Array, column_indices: Array) -> Array:
        return values.index_select(-1, column_indices)

    def make_operator(self, matrix: Array) -> TrainableOperator:
        return DenseOperator(self, matrix)

    def make_table(
        self, matrix: Matrix, affine: AffineTransform | None = None, has_missing: bool = False
    ) -> DeviceTable:
        return TorchTable(self, matrix, affine, has_missing)

    def make_random_stream(self, seed: int) -> RandomStream:
        return TorchRandomStream(self, seed)

    def matmul(self, left: Array, right: Array) -> Array:
        # On some CPUs, oneDNN is twice as fast as PyTorch's default BLAS.
        if self._has_onednn and len(left) * right.numel() > _MIN_ONEDNN_MULTIPLICATIONS:
            return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
        return left @ right

    def dot(self, rows: Array, vector: Array) -> Array:
        return rows @ vector

    def compute_weighted_sum(self, row_weights: Array, rows: Array) -> Array:
        return row_weights @ rows

    def sign(self, values: Array) -> Array:
        # `xp.sign` adds a boolean-mask assignment to propagate NaN.
        return torch.sign(values)

    def sigmoid(self, field: Array, bias: Array) -> Array:
        return (field + bias).sigmoid_()

    def log_softmax(self, logits: Array) -> Array:
        return torch.log_softmax(logits, dim=1)

    def apply_gradient_step(
        self,
        parameter: Array,
        gradient: Array,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        shift: Array | None = None,
    ) -> Array:
        # The operations are in place, so only `update` is allocated.
        first_moment, second_moment = moments
        if optimizer.adaptive:
            first_moment.lerp_(gradient, 1 - optimizer.momentum)
            second_moment.mul_(SECOND_MOMENT_DECAY)
            second_moment.addcmul_(gradient, gradient, value=1 - SECOND_MOMENT_DECAY)
            update = second_moment.sqrt().add_(step_parameters[1])
            torch.div(first_moment, update, out=update)
            update.mul_(step_parameters[0])
        else:
            torch.add(gradient, first_moment, alpha=optimizer.momentum, out=first_moment)
            update = first_moment * step_parameters[0]
        if shift is not None:
            update.sub_(shift)
        parameter += update
        return update

    def capture_step(self, step: Callable[..., None], random: RandomStream) -> Callable[..., None]:
        if self.torch_device.type != "cuda":
            return step
        assert isinstance(random, TorchRandomStream)
        return CapturedStep(step, random.generator)

    def summarize_columns(
        self, matrix: Matrix, row_indices: np.ndarray, row_weights: np.ndarray
    ) -> ColumnStatistics:
        return self.host_engine.summarize_columns(matrix, row_indices, row_weights)


class TorchRandomStream(RandomStream):
    """A stream backed by a `torch.Generator` on the engine's device."""

    def __init__(self, engine: TorchEngine, seed: int) -> None:
        super().__init__(engine)
        self.generator = torch.Generator(engine.torch_device).manual_seed(seed)
        self._device = engine.torch_device
        self._dtype = engine.torch_dtype

    @property
    def state(self) -> RandomState:
        return self.generator.get_state().numpy()

    @state.setter
    def state(self, state: RandomState) -> None:
        self.generator.set_state(torch.tensor(state))

    def uniform(self, shape: Shape) -> Array:
        return torch.rand(shape, generator=self.generator, device=self._device, dtype=self._dtype)

    def normal(self, shape: Shape) -> Array:
        return torch.randn(shape, generator=self.generator, device=self._device, dtype=self._dtype)


class TorchTable(DeviceTable):
    """Scales rows on the host. The first indexed access caches them in `_device_rows`."""

    engine: TorchEngine

    def __init__(
        self, engine: TorchEngine, matrix: Matrix, affine: AffineTransform | None, has_missing: bool
    ) -> None:
        super().__init__(engine, matrix, affine, has_missing)
        self._host_table = engine.host_engine.make_table(matrix, affine, has_missing)

    @cached_property
    def _device_rows(self) -> torch.Tensor | None:
        """All scaled rows on the GPU, or None if they need over half of its free memory."""
        device = self.engine.torch_device
        if device.type != "cuda" or not isinstance(self.matrix, np.ndarray):
            return None
        required_bytes = self.matrix.size * self.engine.dtype.itemsize
        free_bytes, _ = torch.cuda.mem_get_info(device)
        if required_bytes > free_bytes / 2:
            return None
        values = torch.empty(self.shape, device=device, dtype=self.engine.torch_dtype)
        for rows in iter_blocks(*self.shape):
            values[rows] = torch.from_numpy(self._host_table.take(rows))
        return values

    def take(self, rows: Array | slice) -> Array:
        if not isinstance(rows, slice):
            if self._device_rows is not None:
                return self._device_rows.index_select(0, rows)
            rows = self.engine.to_numpy(rows)
        return self.engine.asarray(self._host_table.take(rows))

    def map(
        self, function: Callable[[Array], Array], width: int, accept_sparse: bool = False
    ) -> np.ndarray:
        # This engine has no sparse matrix product.
        return super().map(function, width, accept_sparse=False)
