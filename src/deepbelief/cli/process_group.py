"""Detection of a `torchrun` launch."""

import os
from contextlib import AbstractContextManager, nullcontext

import deepbelief


def is_rank_zero() -> bool:
    """Return whether this process has rank 0, which prints messages and writes files.

    Reads the `RANK` environment variable, because the process group may not exist yet.
    """
    return not _is_distributed_launch() or os.environ["RANK"] == "0"


def open_process_group() -> AbstractContextManager[object]:
    """Return a context manager that joins the `torchrun` process group, or a null context."""
    return deepbelief.distributed() if _is_distributed_launch() else nullcontext()


def _is_distributed_launch() -> bool:
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
