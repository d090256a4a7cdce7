"""Selection of a file's reader by its signature, since IDX files have no standard suffix."""

import io
from collections.abc import Sequence

from deepbelief.io.array_reader import ArrayReader, open_npy_file, parse_idx, parse_npy, parse_npz
from deepbelief.io.base_reader import Reader
from deepbelief.io.compression import is_compressed, open_input, open_zip_archive
from deepbelief.io.csv_reader import open_csv
from deepbelief.io.excel_reader import check_sheet_sizes, is_workbook_archive, open_workbook
from deepbelief.io.fasta import has_alignment_signature, parse_alignment
from deepbelief.io.file_access import STANDARD_INPUT, split_archive_key
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.options import ReadOptions
from deepbelief.io.parquet_reader import ParquetReader

_N_SIGNATURE_BYTES = 4096
_NPY_MAGIC = b"\x93NUMPY"
_IDX_MAGIC = b"\0\0"
_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_FEATURE_ARRAY_KEYS = ("x", "data", "images")


def open_reader(
    location: str,
    options: ReadOptions,
    input_schema: InputSchema | None = None,
    *,
    default_keys: Sequence[str] = _FEATURE_ARRAY_KEYS,
    unknown_as_missing: bool = False,
    is_shard: bool = False,
) -> Reader:
    """Open the file at `location` with the reader of its format.

    `input_schema` resolves ambiguities in text files and workbooks. `default_keys` is passed to
    `parse_npz`, `unknown_as_missing` to `parse_alignment`, and `is_shard` to `open_npy_file`.
    """
    path, key = split_archive_key(location)
    with open_input(path) as stream:
        signature = stream.peek(_N_SIGNATURE_BYTES)
        has_random_access = (
            location != STANDARD_INPUT and path.is_file() and not is_compressed(stream)
        )

        if signature.startswith(_NPY_MAGIC):
            if has_random_access:
                return open_npy_file(path, is_shard)
            return ArrayReader(parse_npy(stream.read()))
        if signature.startswith(_IDX_MAGIC):
            return ArrayReader(parse_idx(stream.read()))
        if signature.startswith(_PARQUET_MAGIC):
            file = path if has_random_access else io.BytesIO(stream.read())
            return ParquetReader(file, options.na)
        if has_alignment_signature(signature):
            alphabet = input_schema.alphabet if input_schema else "auto"
            alignment = parse_alignment(stream.read(), path, unknown_as_missing, alphabet)
            return ArrayReader(alignment.residues, alignment.names)
        if signature.startswith(_XLS_MAGIC):
            return open_workbook(stream.read(), options, input_schema)
        if signature.startswith(_ZIP_MAGIC):
            content = stream.read()
            archive = open_zip_archive(content)
            if not is_workbook_archive(archive):
                return ArrayReader(parse_npz(content, key, default_keys))
            check_sheet_sizes(archive)
            return open_workbook(content, options, input_schema)
        if is_compressed(stream):
            # Decompress first, so that the size limit applies before tokenization.
            return open_csv(io.BytesIO(stream.read()), options, input_schema)
        return open_csv(stream, options, input_schema)
