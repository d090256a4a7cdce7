"""Delimited text files."""

import codecs
import io
from itertools import chain, islice
from typing import IO

from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.grid import Grid
from deepbelief.io.grid_reader import GridReader
from deepbelief.io.options import ReadOptions
from deepbelief.io.tokenizer import Tokenizer, detect_separator, increase_field_size_limit

_N_SAMPLE_LINES = 200


def open_csv(
    stream: IO[bytes], options: ReadOptions, input_schema: InputSchema | None
) -> GridReader:
    """Tokenize all of `stream` as delimited text, and close it."""
    codec = _resolve_codec(options.encoding)
    try:
        with io.TextIOWrapper(stream, codec, newline="") as text, increase_field_size_limit():
            lines = islice(text, options.skip, None)
            sample = list(islice(lines, _N_SAMPLE_LINES))
            separator = options.sep or detect_separator(sample)
            tokenizer = Tokenizer(separator, sample)
            records = tokenizer.iter_records(chain(sample, lines), options.skip + 1)
            grid = Grid(records, options.header, input_schema)
    except UnicodeError as error:
        raise DataFormatError(
            f"the file is not valid {options.encoding} text. Set `encoding` to the file's "
            "encoding, such as cp1252 or utf-16"
        ) from error
    return GridReader(grid, options, input_schema, separator)


def _resolve_codec(encoding: str) -> str:
    try:
        codec = codecs.lookup(encoding).name
        "".encode(codec)  # Rejects codecs that are not text encodings, such as "hex".
    except (LookupError, UnicodeError) as error:
        raise InputError(f"`encoding` must name a text encoding; got {encoding!r}") from error
    return "utf-8-sig" if codec == "utf-8" else codec
