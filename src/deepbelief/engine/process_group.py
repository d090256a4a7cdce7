"""Collective operations between the processes of a distributed job."""

from collections.abc import Sequence
from contextvars import ContextVar

from deepbelief.engine.typing import Array


class ProcessGroup:
    """A group of one process, and the base class of larger groups.

    Every rank must call the same collective operations in the same order.
    """

    size = 1
    rank = 0

    def all_reduce_sum(self, *arrays: Array) -> Sequence[Array]:
        """Return the sum of each one-dimensional array over all ranks."""
        return arrays

    def all_gather[T](self, value: T) -> list[T]:
        """Return the `value` of every rank, ordered by rank."""
        return [value]

    def broadcast[T](self, value: T) -> T:
        """Return the `value` of rank 0."""
        return value

    def get_local_slice(self, n_items: int) -> slice:
        """Return this rank's contiguous partition of a sequence of length `n_items`."""
        return slice(self.rank * n_items // self.size, (self.rank + 1) * n_items // self.size)


SINGLE_PROCESS = ProcessGroup()

ACTIVE_PROCESS_GROUP = ContextVar("active_process_group", default=SINGLE_PROCESS)
"""The group of the enclosing `distributed()` block."""
