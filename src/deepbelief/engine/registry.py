"""The shared engine instance of each device. Numba and PyTorch are imported on first use."""

import copyreg
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from deepbelief.engine.base import Engine
from deepbelief.engine.numpy_engine import NumpyEngine
from deepbelief.engine.process_group import ProcessGroup
from deepbelief.exceptions import InputError
from deepbelief.utils.optional_imports import require_extra

_TORCH_DEVICE_PATTERN = re.compile(r"cuda(:\d+)?|mps|torch:cpu")


def get_numpy_engine(dtype: DTypeLike = np.float64) -> Engine:
    """Return the reference engine for `dtype`."""
    return _get_cached_numpy_engine(np.dtype(dtype))


def get_engine(device: str = "cpu", double: bool = False) -> Engine:
    """Return the engine for `device`, in float64 if `double` and otherwise in float32."""
    return _get_cached_engine(device, double)


def distributed() -> AbstractContextManager[ProcessGroup]:
    """Distribute training and annealing over the processes that torchrun started.

    Inside the `with` block, every process must run the same code on the same data.

    Returns
    -------
    context manager
        Yields the process group. Its `rank` is the index of this process, and its `size` is the
        number of processes.
    """
    with require_extra("torch", "Distributed training"):
        from deepbelief.engine.torch.distributed import join_process_group
    return join_process_group()


@cache
def _get_cached_numpy_engine(dtype: np.dtype) -> Engine:
    return _register_reducer(NumpyEngine(dtype))


@cache
def _get_cached_engine(device: str, double: bool) -> Engine:
    if device != "cpu":
        return _register_reducer(_make_torch_engine(device, double))
    if double:
        return get_numpy_engine()
    from deepbelief.engine.cpu.engine import CpuEngine
    from deepbelief.engine.kernel_cache import protect_cpu_kernels

    protect_cpu_kernels()
    return _register_reducer(CpuEngine())


def _make_torch_engine(device: str, double: bool) -> Engine:
    if not _TORCH_DEVICE_PATTERN.fullmatch(device):
        raise InputError(
            f"`device` must be 'cpu', 'cuda', 'cuda:N', 'mps' or 'torch:cpu'; got {device!r}."
        )
    with require_extra("torch", f"device={device!r}"):
        from deepbelief.engine.torch.engine import TorchEngine, check_device, supports_triton
    check_device(device)
    host_engine = get_engine("cpu", double)
    if device == "mps" and double:
        return host_engine  # Apple GPUs do not support float64.
    if supports_triton(device) and not double:
        from deepbelief.engine.torch.triton_engine import TritonEngine

        return TritonEngine(device, host_engine)
    return TorchEngine(device, host_engine)


def _register_reducer(engine: Engine) -> Engine:
    """Make `pickle` and `copy` resolve `engine` to the shared instance, and return it."""
    copyreg.pickle(type(engine), _reduce_engine)
    return engine


def _reduce_engine(engine: Engine) -> tuple[Callable[..., Engine], tuple[object, ...]]:
    if engine.device is None:
        return get_numpy_engine, (engine.dtype,)
    return get_engine, (engine.device, engine.dtype == np.float64)
