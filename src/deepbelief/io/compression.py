"""Transparent gzip compression of input and output files, and access to zip archives."""

import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from deepbelief.io.file_access import STANDARD_INPUT, translate_errors
from deepbelief.utils.atomic_write import atomic_write
from deepbelief.utils.resource_limits import check_decompressed_size

# zipfile raises RuntimeError for an encrypted member or an unsupported compression method,
# ValueError for an invalid offset or name, and OSError for invalid bzip2 data.
ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_LEVEL = 3
_SIZE_CHECK_INTERVAL = 1 << 20  # Bytes. Querying the available memory on every read is slow.


class _GzipDecoder(io.RawIOBase):
    """A raw stream of decompressed bytes that enforces the limit on decompressed size."""

    def __init__(self, compressed_stream: IO[bytes]) -> None:
        self._compressed = compressed_stream
        self._gzip_file = gzip.GzipFile(fileobj=compressed_stream)
        self._n_decompressed = 0
        self._next_check_offset = _SIZE_CHECK_INTERVAL

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        with translate_errors("invalid gzip data", gzip.BadGzipFile, zlib.error, EOFError):
            n_bytes = self._gzip_file.readinto(buffer)
        self._n_decompressed += n_bytes
        if self._n_decompressed >= self._next_check_offset:
            self._check_decompressed_size()
            self._next_check_offset = self._n_decompressed + _SIZE_CHECK_INTERVAL
        return n_bytes

    def _check_decompressed_size(self) -> None:
        # A pipe has no position, so its compression ratio is unknown.
        is_seekable = self._compressed.seekable()
        n_compressed = self._compressed.tell() if is_seekable else self._n_decompressed
        check_decompressed_size(self._n_decompressed, n_compressed)


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """Open `path` for binary reading, and decompress it if it starts with the gzip signature."""
    with _open_file_or_standard_input(path) as stream:
        if stream.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
            yield io.BufferedReader(_GzipDecoder(stream))
        else:
            yield stream


def _open_file_or_standard_input(path: Path) -> io.BufferedReader:
    if str(path) != STANDARD_INPUT:
        return path.open("rb")
    # One read of a pipe can return fewer bytes than format detection requires.
    return io.BufferedReader(io.BytesIO(sys.stdin.buffer.read()))


def is_compressed(stream: io.BufferedReader) -> bool:
    """Return whether `stream`, from `open_input`, decompresses its file."""
    return isinstance(stream.raw, _GzipDecoder)


def open_zip_archive(content: bytes) -> zipfile.ZipFile:
    """Open `content` as a zip archive, and check its directory and decompressed size."""
    with translate_errors("invalid zip archive", *ZIP_ERRORS):
        archive = zipfile.ZipFile(io.BytesIO(content))
        # Names have no checksum, but opening a member compares its name with the local header.
        for member in archive.infolist():
            archive.open(member).close()
    check_decompressed_size(sum(member.file_size for member in archive.infolist()), len(content))
    return archive


@contextmanager
def open_binary_output(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for an atomic binary write, compressed if its name ends with ".gz"."""
    with atomic_write(path) as stream:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0) as compressed_stream:
                yield cast(IO[bytes], compressed_stream)
        else:
            yield stream


@contextmanager
def open_text_output(path: Path) -> Iterator[IO[str]]:
    """Open `path` like `open_binary_output`, for UTF-8 text without newline translation."""
    with open_binary_output(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="")
        yield text
        text.detach()  # Flush without closing; open_binary_output closes the stream.


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
