"""File locations, and the errors that reading a file raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepbelief.exceptions import DataFormatError, InputError

STANDARD_INPUT = "-"
"""The location that denotes standard input."""


def split_archive_key(location: str) -> tuple[Path, str | None]:
    """Split "FILE.npz:NAME" into the path and the array name; the name is None if absent."""
    stem, separator, key = location.rpartition(".npz:")
    if separator:
        return Path(stem + ".npz"), key
    return Path(location), None


@contextmanager
def wrap_read_errors(location: str) -> Iterator[None]:
    """Prefix the message of an `InputError` with `location`. Other exceptions propagate."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"Cannot read {location}: {str(error).rstrip('.')}.") from error


@contextmanager
def translate_errors(description: str, *error_types: type[Exception]) -> Iterator[None]:
    """Re-raise `error_types` as `DataFormatError`.

    Enclose only the library call that decodes the file, so that a bug elsewhere is not reported as
    a malformed file.
    """
    try:
        yield
    except error_types as error:
        raise DataFormatError(f"{description} ({error})") from error
