"""The checkpoint file of a `checkpointing` block: periodic writes and deferred signals."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Literal, get_args

from deepbelief.engine import ACTIVE_PROCESS_GROUP, ProcessGroup
from deepbelief.exceptions import CheckpointError, InputError
from deepbelief.serialization.container import read_tree, write_tree
from deepbelief.serialization.trees import MALFORMED_TREE_ERRORS, Tree, consume_keys, map_optional
from deepbelief.utils.atomic_write import PathLike, check_writable, remove_partial_files
from deepbelief.utils.errors import warn_user
from deepbelief.utils.output_lock import lock_output
from deepbelief.utils.signals import handle_signals

InputKey = Literal[
    "rng_state", "encoder_rules", "encoder", "split", "pretraining_split", "piecewise_linear"
]
FingerprintKey = Literal["job", "columns", "data", "statistics"]


class CheckpointFile:
    """Holds one record for each `fit` of the block, in the order of the calls."""

    def __init__(self, path: Path, interval_seconds: float, process_group: ProcessGroup) -> None:
        self.path = path
        self.records: list[Tree] = process_group.broadcast(
            self._read_records() if process_group.rank == 0 else []
        )
        self.is_dirty = False
        self._interval_seconds = interval_seconds
        self._process_group = process_group
        self._n_started_fits = 0
        self._next_write_time = time.monotonic() + interval_seconds
        self._defers_signals = False
        self._pending_signal = 0

    def start_fit(self) -> Tree:
        """Return the record of the next `fit`, which is empty unless that fit is being resumed."""
        if self._n_started_fits == len(self.records):
            self.records.append(_make_empty_record())
        self._n_started_fits += 1
        return self.records[self._n_started_fits - 1]

    def should_write(self) -> bool:
        """Return whether any process has reached `_next_write_time` or received a signal."""
        is_due = time.monotonic() >= self._next_write_time or bool(self._pending_signal)
        return any(self._process_group.all_gather(is_due))

    def write(self) -> None:
        if self.is_dirty and self._process_group.rank == 0:
            try:
                write_tree(self.path, {"checkpoint": self.records})
            except OSError as error:  # Training can still complete.
                warn_user(f"Cannot write the checkpoint {self.path}: {error}")
        self.is_dirty = False
        self._next_write_time = time.monotonic() + self._interval_seconds

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Defer the first SIGINT or SIGTERM until the block exits. Do not defer later signals."""
        self._defers_signals = True
        try:
            yield
        finally:
            self._defers_signals = False
        self.raise_pending_signal()

    def handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if self._pending_signal or not self._defers_signals:
            raise _make_exit_exception(signal_number)
        self._pending_signal = signal_number

    def raise_pending_signal(self) -> None:
        if signal_number := max(self._process_group.all_gather(self._pending_signal)):
            self._pending_signal = 0
            raise _make_exit_exception(signal_number)

    def _read_records(self) -> list[Tree]:
        remove_partial_files(self.path)
        if not self.path.exists():
            return []
        tree = read_tree(self.path)
        if "checkpoint" not in tree:
            raise CheckpointError(f"{self.path} is a model file, not a checkpoint.")
        try:
            with consume_keys(tree) as node:
                records = [_check_record(record) for record in node.pop("checkpoint")]
            stages = [stage for record in records for stage in record["stages"].values()]
            if stages and stages[-1]["continuation"] is None:
                raise ValueError("the last stage has no optimizer state")
        except MALFORMED_TREE_ERRORS as error:
            raise CheckpointError(f"The checkpoint {self.path} is invalid: {error!r}.") from error
        return records


def _make_empty_record() -> Tree:
    """Return a record whose fingerprints and inputs are None, which denotes "not stored"."""
    return {
        "fingerprints": dict.fromkeys(get_args(FingerprintKey)),
        "inputs": dict.fromkeys(get_args(InputKey)),
        "stages": {},
    }


def _check_record(record: Tree) -> Tree:
    with (
        consume_keys(record) as node,
        consume_keys(node.pop("fingerprints")) as fingerprints,
        consume_keys(node.pop("inputs")) as inputs,
    ):
        return {
            "fingerprints": {
                key: map_optional(dict, fingerprints.pop(key)) for key in get_args(FingerprintKey)
            },
            "inputs": {key: inputs.pop(key) for key in get_args(InputKey)},
            "stages": dict(node.pop("stages")),
        }


def _make_exit_exception(signal_number: int) -> BaseException:
    if signal_number == signal.SIGINT:
        return KeyboardInterrupt()
    return SystemExit(128 + signal_number)


ACTIVE_CHECKPOINT_FILE = ContextVar[CheckpointFile | None]("checkpoint_file", default=None)
"""Read once at the start of each `fit`, and passed down in its `ExecutionContext`."""


@contextmanager
def checkpointing(path: PathLike, every: float = 60.0) -> Iterator[None]:
    """Save the progress of each `fit` in this block, and resume from the file if it exists.

    The file is replaced atomically at each interval, and on Ctrl-C and SIGTERM. It is deleted when
    the block exits without an exception, so save the model inside the block.

    Parameters
    ----------
    path : str or path-like
        The checkpoint file.
    every : float
        The interval between writes, in seconds.

    Raises
    ------
    CheckpointError
        If the file belongs to other data or hyperparameters, or to another number of workers.
    InputError
        If another run is using the file.
    """
    if not every >= 0:
        raise InputError(f"`every` must be a number of seconds >= 0; got {every!r}.")
    process_group = ACTIVE_PROCESS_GROUP.get()
    path = Path(path)
    with ExitStack() as stack:
        if process_group.rank == 0:
            check_writable(path)
            stack.enter_context(lock_output(path))
        file = CheckpointFile(path, every, process_group)
        stack.callback(ACTIVE_CHECKPOINT_FILE.reset, ACTIVE_CHECKPOINT_FILE.set(file))
        with handle_signals((signal.SIGINT, signal.SIGTERM), file.handle_signal):
            try:
                yield
            except (KeyboardInterrupt, SystemExit, OSError, MemoryError):
                file.write()
                raise
        if process_group.rank == 0:
            path.unlink(missing_ok=True)
