"""Temporary signal handlers. Python runs handlers only in the main thread."""

import os
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType

type SignalHandler = Callable[[int, FrameType | None], None]

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in {"SIGTERM", "SIGHUP"}]

# Keyed by process ID, so that a forked child does not delete the files of its parent.
_temporary_paths: defaultdict[int, set[Path]] = defaultdict(set)


@contextmanager
def handle_signals(signal_numbers: Iterable[int], handler: SignalHandler) -> Iterator[None]:
    """Install `handler` in this block for those of `signal_numbers` that are not ignored."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal_numbers:
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    previous_handler = signal.signal(signal_number, handler)
                    stack.callback(signal.signal, signal_number, previous_handler)
        yield


@contextmanager
def defer_signal_handlers() -> Iterator[None]:
    """Defer the Python handlers of SIGINT and SIGTERM until the block exits."""
    pending_signals: list[int] = []
    handled_signals = [
        number for number in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(number))
    ]
    try:
        with handle_signals(handled_signals, lambda number, _: pending_signals.append(number)):
            yield
    finally:
        for signal_number in pending_signals:
            signal.raise_signal(signal_number)


@contextmanager
def delete_on_termination(path: Path) -> Iterator[None]:
    """Delete `path` if SIGTERM or SIGHUP terminates the process in this block.

    The default action of these signals skips `finally` clauses. Other handlers are not replaced.
    """
    unhandled_signals = [
        number for number in _TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL
    ]
    paths = _temporary_paths[os.getpid()]
    paths.add(path)
    try:
        with handle_signals(unhandled_signals, _delete_files_and_terminate):
            yield
    finally:
        paths.discard(path)


def _delete_files_and_terminate(signal_number: int, frame: FrameType | None) -> None:
    for path in list(_temporary_paths[os.getpid()]):
        path.unlink(missing_ok=True)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    raise SystemExit(128 + signal_number)  # The default action does not apply to process 1.
