"""Kaldi archives and script files. Commands in them are never run, and nothing is unpickled."""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from deepbelief.exceptions import DataFormatError
from deepbelief.io.compression import open_input
from deepbelief.io.file_access import translate_errors, wrap_read_errors
from deepbelief.utils.atomic_write import PathLike
from deepbelief.utils.errors import warn_user
from deepbelief.utils.optional_imports import require_extra

_RANGE = r"(?:\d+:\d+|:)"
# PATH[:OFFSET][[ROWS[,COLUMNS]]], which Kaldi calls an extended filename.
_EXTENDED_FILENAME = re.compile(rf"(.*?)(?::(\d+))?(?:\[({_RANGE}(?:,{_RANGE})?)\])?$")
# The options of a specifier, such as "t" in "ark,t:", are ignored: the format is auto-detected.
_SPECIFIER_PREFIX = re.compile(r"(?:[a-z]{1,3},)*(ark|scp)(?:,[a-z]{1,3})*:")
_INT32_VECTOR_MAGIC = b"\0B\4"
_SIZED_INT32 = np.dtype([("size", "i1"), ("value", "<i4")])
_MAX_KEY_BYTES = 1_000
_MAX_ROW_OVERRUN = 3  # Kaldi's tolerance for row ranges that are computed from segment times.
_MAX_ARRAY_BYTES = 1 << 30


class _ScriptEntry(NamedTuple):
    key: str
    archive: Path
    offset: int
    slices: tuple[slice, ...]
    """The selected rows, and optionally columns."""


def is_kaldi_location(location: str) -> bool:
    name = location.removesuffix(".gz")
    return bool(_SPECIFIER_PREFIX.match(location)) or name.endswith((".ark", ".scp", ".ark.txt"))


def read_kaldi(location: PathLike) -> Iterator[tuple[str, np.ndarray]]:
    """Iterate over the entries of a Kaldi archive or script file.

    Parameters
    ----------
    location : str or path-like
        A binary or text archive or a .scp script file, optionally compressed with gzip. A specifier
        such as "ark:feats" or "scp,p:list" gives the type of a file with another suffix. Script
        entries can have a byte offset, and row and column ranges.

    Yields
    ------
    key : str
        The utterance identifier.
    array : ndarray of shape (n_frames, n_features) or (n_frames,)
        A matrix of features, or a vector such as an alignment.

    Raises
    ------
    DataFormatError
        If the file is malformed, or a script line is a shell command. Commands are never run.
    """
    path, is_script = _parse_specifier(str(location))
    if is_script:
        for entry in _read_script(path):
            yield entry.key, _read_script_entry(entry)
        return
    with wrap_read_errors(str(path)), open_input(path) as stream:
        while key := _read_key(stream):
            yield key, _read_array(stream, key)


def list_kaldi_files(location: str) -> set[Path]:
    """Return every file that `read_kaldi(location)` would open."""
    path, is_script = _parse_specifier(location)
    if not is_script:
        return {path}
    return {path, *(entry.archive for entry in _read_script(path))}


def make_kaldi_key(*components: str) -> str:
    """Join `components` with "_", which also replaces whitespace."""
    return "_".join(" ".join(components).split())


def write_kaldi(stream: IO[bytes], entries: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write (key, matrix) pairs as a binary float32 archive. Whitespace in keys becomes "_"."""
    with require_extra("speech", "Writing Kaldi archives"):
        from kaldiio.matio import write_array
    written_keys = set()
    for name, matrix in entries:
        key = make_kaldi_key(name)
        if key in written_keys:
            raise DataFormatError(f"Several utterances have the key {key!r}; keys must be unique.")
        written_keys.add(key)
        stream.write(key.encode() + b" ")
        write_array(stream, matrix.astype(np.float32))


def _parse_specifier(location: str) -> tuple[Path, bool]:
    """Return the path in `location`, and whether it is a script file."""
    prefix = _SPECIFIER_PREFIX.match(location)
    filename = location[prefix.end() :] if prefix else location
    has_script_prefix = prefix is not None and prefix[1] == "scp"
    return Path(filename), has_script_prefix or filename.removesuffix(".gz").endswith(".scp")


def _read_script(path: Path) -> list[_ScriptEntry]:
    with wrap_read_errors(str(path)), open_input(path) as stream:
        with (
            io.TextIOWrapper(stream, "utf-8-sig") as text,
            translate_errors("the file is not valid UTF-8 text", UnicodeDecodeError),
        ):
            lines = list(text)
        records = []
        for line_number, line in enumerate(lines, start=1):
            fields = line.strip().split(maxsplit=1)
            if not fields:
                continue
            filename = fields[-1]
            if filename.startswith("|") or filename.endswith("|") or filename == "-":
                raise DataFormatError(
                    f"line {line_number} contains a shell command, which is never run. Write the "
                    "command's output to an archive first"
                )
            records.append((fields[0], filename))
        return [_parse_script_entry(key, filename, path.parent) for key, filename in records]


def _parse_script_entry(key: str, extended_filename: str, script_directory: Path) -> _ScriptEntry:
    filename, offset, ranges = _EXTENDED_FILENAME.findall(extended_filename)[0]
    # Paths are relative to Kaldi's working directory, which is often the script's directory.
    archive = next(filter(Path.is_file, (Path(filename), script_directory / filename)), None)
    if archive is None:
        raise DataFormatError(f"the entry {key!r} refers to {filename!r}, which is not a file")
    slices = tuple(
        slice(int(first), int(last) + 1) if first else slice(None)
        for first, last in re.findall(r"(\d*):(\d*)", ranges)
    )
    return _ScriptEntry(key, archive, int(offset or 0), slices)


def _read_script_entry(entry: _ScriptEntry) -> np.ndarray:
    with wrap_read_errors(str(entry.archive)), entry.archive.open("rb") as stream:
        stream.seek(min(entry.offset, entry.archive.stat().st_size))
        array = _read_array(stream, entry.key)
        if len(entry.slices) > array.ndim:
            raise DataFormatError(f"the entry {entry.key!r} has a column range, but is a vector")
        _check_ranges(entry, array.shape)
        return array[entry.slices]


def _check_ranges(entry: _ScriptEntry, shape: tuple[int, ...]) -> None:
    """Raise `DataFormatError` if a range of `entry` is empty or exceeds `shape`."""
    for axis, selection in enumerate(entry.slices):
        size = shape[axis]
        if selection == slice(None) or selection.start < selection.stop <= size:
            continue
        axis_name = "rows" if axis == 0 else "columns"
        description = (
            f"the entry {entry.key!r} selects {axis_name} {selection.start}:{selection.stop - 1}, "
            f"but the array has {size} {axis_name}"
        )
        if axis > 0 or not selection.start < size < selection.stop <= size + _MAX_ROW_OVERRUN:
            raise DataFormatError(description)
        warn_user(f"In {entry.archive}, {description}. The range is truncated, as in Kaldi.")


def _read_key(stream: IO[bytes]) -> str:
    """Read the next key and its terminating space. Return "" at the end of the archive."""
    key = b""
    while byte := stream.read(1):
        if key and byte in b" \t":
            break
        if key or not byte.isspace():
            key += byte
        if len(key) > _MAX_KEY_BYTES or byte == b"\0":
            raise DataFormatError("the file is not a Kaldi archive")
    with translate_errors("a key is not valid UTF-8 text", UnicodeDecodeError):
        return key.decode("utf-8-sig").strip()


class _CheckedStream:
    """A stream of `prefix` followed by `stream`, which rejects short and oversized reads."""

    def __init__(self, stream: IO[bytes], prefix: bytes = b"") -> None:
        self._stream = stream
        self._prefix = prefix

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_ARRAY_BYTES:
            raise DataFormatError(
                f"the header declares {size} bytes; expected 0 to {_MAX_ARRAY_BYTES}"
            )
        content = self._prefix[:size]
        self._prefix = self._prefix[size:]
        content += self._stream.read(size - len(content))
        if len(content) < size:
            raise DataFormatError("unexpected end of file")
        return content


def _read_array(stream: IO[bytes], key: str) -> np.ndarray:
    with translate_errors(f"the entry {key!r} is not a valid matrix or vector", DataFormatError):
        prefix = stream.read(1)
        if prefix != b"\0":
            return _read_text_array(stream, prefix + stream.readline())
        prefix += stream.read(2)
        if prefix == _INT32_VECTOR_MAGIC:
            return _read_int32_vector(_CheckedStream(stream))
        return _read_float_array(_CheckedStream(stream, prefix))


def _read_int32_vector(stream: _CheckedStream) -> np.ndarray:
    (length,) = struct.unpack("<i", stream.read(4))
    return np.frombuffer(stream.read(length * _SIZED_INT32.itemsize), _SIZED_INT32)["value"]


def _read_float_array(stream: _CheckedStream) -> np.ndarray:
    with require_extra("speech", "Reading Kaldi matrices"):
        from kaldiio.matio import read_matrix_or_vector
    # kaldiio validates headers with assert statements.
    error_types = (AssertionError, ValueError, OverflowError)
    with translate_errors("invalid binary data", *error_types), np.errstate(all="ignore"):
        return read_matrix_or_vector(stream)


def _read_text_array(stream: IO[bytes], first_line: bytes) -> np.ndarray:
    """Read a vector of integers or floats from one line, or a float matrix from several."""
    lines = [first_line]
    while b"[" in first_line and b"]" not in lines[-1]:
        line = stream.readline()
        if not line:
            raise DataFormatError("the closing bracket is missing")
        lines.append(line)
    fields_by_line = (line.translate(None, b"[]").split() for line in lines)
    rows = [fields for fields in fields_by_line if fields]
    with translate_errors("invalid text data", ValueError, OverflowError):
        if len(lines) > 1:
            return np.array(rows, np.float32)
        is_integer = all(field.lstrip(b"+-").isdigit() for fields in rows for field in fields)
        return np.array(rows, np.int32 if is_integer else np.float32).ravel()
