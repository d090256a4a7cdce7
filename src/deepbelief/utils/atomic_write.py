"""Atomic, durable replacement of files."""

import errno
import glob
import os
import stat
import uuid
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from deepbelief.utils.signals import delete_on_termination

PathLike = str | os.PathLike[str]

_MAX_NAME_BYTES = 255
_MAX_TEMPORARY_PREFIX_BYTES = 100
_MAX_SYMLINK_DEPTH = 40
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_STORAGE_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block completes without an exception.

    A device, a pipe or an open descriptor such as /dev/stdout is written directly.
    """
    path = Path(path)
    check_writable(path)
    try:
        with _open_destination(path) as stream:
            yield stream
    except OSError as error:
        if error.errno in _STORAGE_ERROR_CODES and error.filename is None:
            error.filename = str(path)
        raise


def check_writable(path: Path) -> None:
    """Raise `OSError` if `atomic_write` cannot write `path`, or if `path` is read-only."""
    with suppress(FileNotFoundError):
        path.stat()  # Raises the standard errors for an overlong name or a symbolic link loop.
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory.")
    if is_stream_path(path):
        return
    # A rename ignores the permissions of the file that it replaces, and root passes `os.access`.
    if path.exists() and not (
        os.access(path, os.W_OK) and path.stat().st_mode & _WRITE_PERMISSIONS
    ):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    directory = path.resolve().parent
    if not directory.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its directory does not exist.")
    if not os.access(directory, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its directory is read-only.")


def is_stream_path(path: Path) -> bool:
    """Return whether `path` is a device, a pipe or an open descriptor, which is not replaced."""
    return _find_descriptor(path) is not None or (path.exists() and not path.is_file())


def add_name_affixes(path: Path, *, prefix: str = "", suffix: str = "") -> Path:
    """Return the sibling of `path` whose name has `prefix` and `suffix`.

    The name of `path` is shortened if the result would exceed `_MAX_NAME_BYTES`.
    """
    name = _shorten_name(path.name, _MAX_NAME_BYTES - len(os.fsencode(prefix + suffix)))
    return path.with_name(prefix + name + suffix)


def remove_partial_files(path: Path) -> None:
    """Delete the temporary files that killed processes left while writing `path`."""
    for temporary_path in path.parent.glob(f"{glob.escape(_get_temporary_prefix(path))}*.partial"):
        temporary_path.unlink(missing_ok=True)


def _open_destination(path: Path) -> AbstractContextManager[IO[bytes]]:
    descriptor = _find_descriptor(path)
    if descriptor is not None:
        # Reopening the path would discard the offset and the append mode of the descriptor.
        return os.fdopen(descriptor, "wb", closefd=False)
    if is_stream_path(path):
        return path.open("wb")
    return _replace_file(path.resolve())


@contextmanager
def _replace_file(path: Path) -> Iterator[IO[bytes]]:
    temporary_path = path.with_name(f"{_get_temporary_prefix(path)}{uuid.uuid4().hex}.partial")
    with delete_on_termination(temporary_path):
        try:
            with temporary_path.open("xb") as stream:
                if path.exists():
                    temporary_path.chmod(path.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


def _sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to storage, so that a rename survives a power failure."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:  # Windows, or a directory without read permission.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems.
            raise
    finally:
        os.close(descriptor)


def _find_descriptor(path: Path) -> int | None:
    """Return N if `path` is /dev/fd/N or a symbolic link to it, and otherwise None."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _get_temporary_prefix(path: Path) -> str:
    return f".{_shorten_name(path.name, _MAX_TEMPORARY_PREFIX_BYTES)}."


def _shorten_name(name: str, max_bytes: int) -> str:
    """Return `name` if it has at most `max_bytes` bytes, else a prefix of it and its checksum."""
    encoded_name = os.fsencode(name)
    if len(encoded_name) <= max_bytes:
        return name
    checksum = f"-{zlib.crc32(encoded_name):08x}"
    return encoded_name[: max_bytes - len(checksum)].decode(errors="ignore") + checksum
