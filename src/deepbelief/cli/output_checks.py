"""Checks of output paths. Commands run them before any computation, to fail fast."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from deepbelief.exceptions import InputError
from deepbelief.io.file_access import split_archive_key
from deepbelief.io.writers import check_output_suffix
from deepbelief.serialization.container import has_container_signature
from deepbelief.speech.corpus import is_speech_location
from deepbelief.speech.kaldi import is_kaldi_location, list_kaldi_files
from deepbelief.utils.atomic_write import check_writable, is_stream_path

type Location = str | Path | None

_ONNX_SIGNATURE = b"\x08"  # The Protocol Buffers tag of `ir_version`, the first field.
_HTML_SIGNATURE = b"<!doctype html"


def check_output_path(output_path: Path | None, *input_locations: Location) -> None:
    """Raise an error if `output_path` is not writable, or would replace an input or a model.

    None denotes standard output.
    """
    if output_path is None:
        if not sys.stdout.writable():
            raise InputError("Standard output is closed. Use -o FILE.")
        return
    _check_destination(output_path, input_locations)
    if _has_content(output_path) and has_container_signature(output_path):
        raise InputError(
            f"Cannot write {output_path}: it is a model file. Delete it or choose another path."
        )


def check_table_output_path(output_path: Path | None, *input_locations: Location) -> None:
    """Apply `check_output_path`, and check that the suffix is that of a table format."""
    check_output_path(output_path, *input_locations)
    if output_path is not None:
        check_output_suffix(output_path)


def check_model_output_path(output_path: Path, *input_locations: Location) -> None:
    """Raise an error if `output_path` is not writable, is an input or is not a model file."""
    _check_destination(output_path, input_locations)
    if _has_content(output_path) and not has_container_signature(output_path):
        raise _make_format_error(output_path, "a deepbelief model")


def check_onnx_output_path(output_path: Path, *input_locations: Location) -> None:
    """Apply `check_output_path`, and reject an existing file that is not an ONNX model."""
    check_output_path(output_path, *input_locations)
    if _has_other_format(output_path, (".onnx",), _ONNX_SIGNATURE):
        raise _make_format_error(output_path, "an ONNX model")


def check_html_output_path(output_path: Path, *input_locations: Location) -> None:
    """Apply `check_output_path`, and reject an existing file that is not an HTML document."""
    check_output_path(output_path, *input_locations)
    if _has_other_format(output_path, (".html", ".htm"), _HTML_SIGNATURE):
        raise _make_format_error(output_path, "an HTML document")


def _check_destination(output_path: Path, input_locations: Iterable[Location]) -> None:
    """Raise an error if `output_path` is not writable, or if writing it would change an input."""
    check_writable(output_path)
    for input_path in _iter_input_paths(input_locations):
        if not input_path.is_dir():
            if _is_same_file(output_path, input_path):
                raise InputError(f"Cannot write {output_path}: it is one of this command's inputs.")
        elif _changes_input_directory(output_path, input_path):
            raise InputError(
                f"Cannot write {output_path}: it is in the input directory {input_path}. Choose a "
                "path outside that directory."
            )


def _iter_input_paths(locations: Iterable[Location]) -> Iterator[Path]:
    for location in map(str, filter(None, locations)):
        if is_kaldi_location(location):
            yield from list_kaldi_files(location)
        else:
            yield split_archive_key(location)[0]


def _changes_input_directory(output_path: Path, directory: Path) -> bool:
    """Return whether `output_path` would add or replace a shard, or replace a corpus file."""
    directory = directory.resolve()
    target_path = output_path.resolve()
    if is_speech_location(str(directory)):
        is_corpus_file = directory in target_path.parents and _has_content(output_path)
        return is_corpus_file and not has_container_signature(output_path)
    # A shard can be a symbolic link to a file in another directory.
    return target_path.parent == directory or any(
        _is_same_file(output_path, shard_path) for shard_path in directory.iterdir()
    )


def _is_same_file(output_path: Path, input_path: Path) -> bool:
    """Return whether both paths denote one regular file. A terminal can be input and output."""
    return output_path.is_file() and input_path.is_file() and output_path.samefile(input_path)


def _has_content(path: Path) -> bool:
    """Return whether writing `path` would replace a nonempty file."""
    return path.is_file() and not is_stream_path(path) and path.stat().st_size > 0


def _has_other_format(path: Path, suffixes: tuple[str, ...], signature: bytes) -> bool:
    """Return whether `path` is a nonempty file with none of `suffixes` and without `signature`."""
    if not _has_content(path) or path.suffix.lower() in suffixes:
        return False
    with path.open("rb") as stream:
        return stream.read(len(signature)).lower() != signature


def _make_format_error(path: Path, format_name: str) -> InputError:
    return InputError(
        f"Cannot write {path}: it exists and is not {format_name}. Delete it or choose another "
        "path."
    )
