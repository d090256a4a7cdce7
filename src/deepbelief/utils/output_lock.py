"""Mutual exclusion of the processes that write one file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepbelief.exceptions import InputError
from deepbelief.utils.atomic_write import add_name_affixes
from deepbelief.utils.signals import delete_on_termination


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold the lock of `path` in this block, or raise `InputError` if another run holds it.

    The operating system releases the lock of a killed process, so a stale lock file is harmless.
    """
    from filelock import FileLock, Timeout

    lock_path = add_name_affixes(path.resolve(), prefix=".", suffix=".lock")
    try:
        acquired_lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Cannot write {path}: another run is writing it. Stop that run or choose another path."
        ) from None
    with acquired_lock, delete_on_termination(lock_path):
        try:
            yield
        finally:
            with suppress(PermissionError):  # Windows cannot delete an open file.
                lock_path.unlink(missing_ok=True)
