"""Writing a table as delimited text, an Excel workbook, Parquet or a .npy file."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from deepbelief.data.column_table import format_value
from deepbelief.data.disk_storage import RowSpool
from deepbelief.exceptions import InputError
from deepbelief.io.compression import get_format_suffix, open_binary_output, open_text_output
from deepbelief.io.excel_writer import MAX_SHEET_ROWS, check_sheet_shape, write_workbook
from deepbelief.io.options import Dialect
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    import pyarrow as pa


_FASTA_SUFFIXES = (".fasta", ".fa", ".afa", ".a2m")
_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".data")
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-][\d.,' $€£%]*([eE][+-]?\d+)?")


class OutputTable(NamedTuple):
    """Columns of Python values, followed by a matrix of numbers. `names` labels all columns."""

    names: Sequence[object] | None
    columns: Sequence[Sequence[object]] = ()
    numbers: np.ndarray | None = None

    def to_columns(self) -> list[Sequence[object]]:
        """Return `columns`, followed by the columns of `numbers` as lists."""
        if self.numbers is None:
            return list(self.columns)
        return [*self.columns, *self.numbers.T.tolist()]


def is_fasta_path(path: Path) -> bool:
    return get_format_suffix(path) in _FASTA_SUFFIXES


def is_text_path(path: Path | None) -> bool:
    """Return whether `path` selects delimited text. None denotes standard output."""
    return path is None or get_format_suffix(path) in _TEXT_SUFFIXES


def check_output_suffix(path: Path) -> None:
    if not is_text_path(path) and get_format_suffix(path) not in _BINARY_WRITERS:
        raise InputError(
            f"Cannot write {path}: the suffix is not supported; use .csv, .tsv, .txt, .xlsx, "
            ".parquet or .npy."
        )


def check_table_shape(path: Path | None, *, n_rows: int, n_columns: int = 1) -> None:
    """Raise `InputError` if the format of `path` cannot store `n_rows` rows of `n_columns`."""
    if path is not None and get_format_suffix(path) == ".xlsx":
        check_sheet_shape(n_rows, n_columns)


def write_table(
    path: Path | None, tables: OutputTable | Iterable[OutputTable], dialect: Dialect | None = None
) -> None:
    """Write `tables` in the format of the suffix of `path`, or to standard output if it is None.

    An iterable of tables provides consecutive chunks of rows, and is consumed incrementally.
    """
    dialect = dialect or Dialect()
    chunks = iter([tables] if isinstance(tables, OutputTable) else tables)
    if path is None:
        _write_text(sys.stdout, chunks, dialect)
        return
    suffix = get_format_suffix(path)
    if suffix in _BINARY_WRITERS:
        with open_binary_output(path) as binary_stream:
            _BINARY_WRITERS[suffix](binary_stream, chunks)
        return
    if suffix == ".tsv":
        dialect = dialect._replace(separator="\t")
    elif suffix == ".csv" and dialect.separator == "\t":
        dialect = dialect._replace(separator="," if dialect.decimal == "." else ";")
    with open_text_output(path) as text_stream:
        _write_text(text_stream, chunks, dialect)


def _write_text(stream: IO[str], chunks: Iterator[OutputTable], dialect: Dialect) -> None:
    separator, decimal = dialect
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    format_cells = _format_terminal_cells if stream.isatty() else _format_cells
    for chunk_index, (names, columns, numbers) in enumerate(chunks):
        if chunk_index == 0 and names is not None:
            writer.writerow(format_cells(names, decimal))
        cell_rows = zip(*(format_cells(column, decimal) for column in columns), strict=True)
        if numbers is None:
            writer.writerows(cell_rows)
            continue
        lines = _format_number_rows(numbers, decimal)
        if columns:
            writer.writerows(
                chain(cells, line.split("\0")) for cells, line in zip(cell_rows, lines, strict=True)
            )
        elif separator == decimal:
            writer.writerows(line.split("\0") for line in lines)
        else:  # No cell needs quoting, so the slower csv writer is unnecessary.
            stream.writelines(line.replace("\0", separator) + "\n" for line in lines)


def _format_cells(cells: Iterable[object], decimal: str) -> Iterator[object]:
    """Format floats, and prefix a quote to text that a spreadsheet would evaluate as a formula."""
    for cell in cells:
        if isinstance(cell, float):
            yield format_value(cell).replace(".", decimal)
        elif isinstance(cell, str) and _is_formula(cell):
            yield f"'{cell}"
        else:
            yield cell


def _format_terminal_cells(cells: Iterable[object], decimal: str) -> Iterator[object]:
    """Apply `_format_cells`, and escape the characters that a terminal would interpret."""
    for cell in _format_cells(cells, decimal):
        yield escape_control_characters(cell) if isinstance(cell, str) else cell


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA_START.match(cell)) and not _SIGNED_NUMBER.fullmatch(cell)


def _format_number_rows(numbers: np.ndarray, decimal: str) -> Iterator[str]:
    """Yield each row as one string with NUL between its cells, using one format call per row."""
    cell_format = "%.7g" if numbers.itemsize == 4 else "%.12g"
    row_format = "\0".join([cell_format] * numbers.shape[1])
    for row in numbers:
        yield (row_format % tuple(row.tolist())).replace(".", decimal)


def _write_npy(stream: IO[bytes], chunks: Iterator[OutputTable]) -> None:
    """Write `numbers` if present, and otherwise `columns`, since an array has one dtype."""
    first_chunk = next(chunks)
    all_chunks = chain([first_chunk], chunks)
    if first_chunk.numbers is not None:
        spool = RowSpool()  # The header precedes the data and contains the row count.
        for chunk in all_chunks:
            spool.append(chunk.numbers)
        rows = spool.to_matrix()
        header = {"descr": rows.dtype.str, "fortran_order": False, "shape": rows.shape}
        np.lib.format.write_array_header_1_0(stream, header)
        stream.writelines(rows[row_slice].tobytes() for row_slice in iter_blocks(*rows.shape))
        return
    columns = [
        [np.nan if cell is None else cell for cell in column]
        for column in _concat_chunks(all_chunks)
    ]
    array = np.array(columns).T
    if array.dtype == object:
        array = array.astype(str)
    np.save(stream, array[:, 0] if len(columns) == 1 else array)


def _concat_chunks(chunks: Iterable[OutputTable]) -> list[list[object]]:
    column_chunks = zip(*(chunk.to_columns() for chunk in chunks), strict=True)
    return [list(chain.from_iterable(column)) for column in column_chunks]


def _write_xlsx(stream: IO[bytes], chunks: Iterator[OutputTable]) -> None:
    first_chunk = next(chunks)
    # Consume only the chunks needed to detect more than `MAX_SHEET_ROWS` rows.
    max_chunks = MAX_SHEET_ROWS // len(first_chunk.to_columns()[0]) + 1
    columns = _concat_chunks(chain([first_chunk], islice(chunks, max_chunks)))
    check_sheet_shape(len(columns[0]), len(columns))
    rows: Iterable[Sequence[object]] = zip(*columns, strict=True)
    if first_chunk.names:
        rows = chain([first_chunk.names], rows)
    write_workbook(stream, rows)


def _write_parquet(stream: IO[bytes], chunks: Iterator[OutputTable]) -> None:
    from pyarrow import Table, parquet

    with ExitStack() as stack:
        writer = None
        for names, columns, numbers in chunks:
            arrays = list(map(_to_arrow_array, columns))
            if numbers is not None:
                arrays.extend(numbers.T)
            table = Table.from_arrays(arrays, list(map(str, names or range(len(arrays)))))
            if writer is None:
                writer = stack.enter_context(parquet.ParquetWriter(stream, table.schema))
            writer.write_table(table.cast(writer.schema))


def _to_arrow_array(cells: Sequence[object]) -> "pa.Array":
    """Return `cells` as an array, of text if no single Arrow type represents all of them."""
    import pyarrow as pa

    try:
        array = pa.array(cells)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return pa.array([None if cell is None else str(cell) for cell in cells])
    # The first chunk determines the schema, and the null type cannot store later values.
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array


_BINARY_WRITERS = {".npy": _write_npy, ".xlsx": _write_xlsx, ".parquet": _write_parquet}
