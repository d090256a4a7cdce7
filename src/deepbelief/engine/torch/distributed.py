"""A process group on torch.distributed, with Gloo for CPU tensors and NCCL for CUDA tensors."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist

from deepbelief.engine.process_group import ACTIVE_PROCESS_GROUP, ProcessGroup
from deepbelief.engine.typing import Array
from deepbelief.exceptions import InputError, WorkerError

_MAX_CAUSE_LENGTH = 300


@contextmanager
def _wrap_connection_errors() -> Iterator[None]:
    """Convert the RuntimeError that Gloo raises for a lost connection to `WorkerError`."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0][:_MAX_CAUSE_LENGTH]
        raise WorkerError(f"Another worker has exited or is unreachable ({cause}).") from error


class TorchProcessGroup(ProcessGroup):
    """The default group of torch.distributed, which must be initialized."""

    def __init__(self) -> None:
        self.size = dist.get_world_size()
        self.rank = dist.get_rank()

    def all_reduce_sum(self, *arrays: Array) -> Sequence[Array]:
        # Concatenating `arrays` reduces the communication to one `all_reduce` call.
        buffer = torch.cat([torch.as_tensor(array) for array in arrays])
        with _wrap_connection_errors():
            dist.all_reduce(buffer)
        sums = buffer.split([len(array) for array in arrays])
        if isinstance(arrays[0], torch.Tensor):
            return sums
        return [tensor.numpy() for tensor in sums]

    def all_gather[T](self, value: T) -> list[T]:
        values = [value] * self.size
        with _wrap_connection_errors():
            dist.all_gather_object(values, value)
        return values

    def broadcast[T](self, value: T) -> T:
        values = [value]
        with _wrap_connection_errors():
            dist.broadcast_object_list(values)
        return values[0]


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Activate the default process group, and destroy it on exit if this call initialized it."""
    was_initialized = dist.is_initialized()
    if not was_initialized:
        _initialize_process_group()
    process_group = TorchProcessGroup()
    token = ACTIVE_PROCESS_GROUP.set(process_group)
    try:
        yield process_group
    finally:
        ACTIVE_PROCESS_GROUP.reset(token)
        if not was_initialized:
            dist.destroy_process_group()


def _initialize_process_group() -> None:
    if "RANK" not in os.environ:
        raise InputError(
            "The environment variable RANK is not set. Start the workers with torchrun, or call "
            "torch.distributed.init_process_group first."
        )
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    if os.environ["MASTER_ADDR"] in ("127.0.0.1", "localhost"):
        # By default Gloo listens on the address that the hostname resolves to.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    n_gpus = torch.cuda.device_count()
    if n_gpus:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % n_gpus)
    with _wrap_connection_errors():
        dist.init_process_group("cpu:gloo,cuda:nccl" if n_gpus else "gloo")
