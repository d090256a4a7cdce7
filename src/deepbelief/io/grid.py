"""The rectangular table of text cells within the records of a text file or a sheet."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from itertools import batched, chain
from typing import TYPE_CHECKING

import numpy as np

from deepbelief.exceptions import DataFormatError
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.header_detection import (
    get_modal_width,
    has_unnamed_index_column,
    is_data_value,
    is_second_header_row,
    locate_table,
    merge_header_rows,
)
from deepbelief.io.tokenizer import CELL_DELIMITER, Record
from deepbelief.utils.errors import warn_user
from deepbelief.utils.resource_limits import check_column_count

if TYPE_CHECKING:
    import pyarrow as pa


_N_SAMPLE_ROWS = 200
_MAX_FOOTER_ROWS = 8
_CELLS_PER_CHUNK = 1 << 19
_MIN_ROWS_PER_CHUNK = 256
_MAX_EXCERPT_LENGTH = 40
_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
# DOS programs end a file with the character 0x1A.
_BLANK_RECORD = re.compile(r"[\0\s\x1a]*")


class Grid:
    """Text cells by column, without titles, empty lines, comments, repeated headers and footers.

    A row of empty cells is a data row whose values are all missing.
    """

    names: list[str] | None
    """The stripped cells of the header; None if there is no header."""
    n_columns: int
    columns: list[pa.ChunkedArray]
    """The cells of each column, as strings."""
    line_numbers: array[int]
    """The line number of each data row."""

    def __init__(
        self, records: Iterator[Record], header: bool | None, input_schema: InputSchema | None
    ) -> None:
        """Consume `records`. `input_schema.names` is used to locate the header."""
        import pyarrow as pa

        self._header_texts: list[str] = []
        sample = _read_sample(records)
        start_index = self._locate_header(sample, header, input_schema)
        check_column_count(self.n_columns)

        self.line_numbers = array("q")
        self._has_warned_of_short_row = False
        self._column_chunks: list[list[pa.Array]] = [[] for _ in range(self.n_columns)]
        data_records = chain(sample[start_index:], records)
        keeps_empty_lines = self.n_columns == 1 and not _is_double_spaced(sample[start_index:])
        self._consume_records(self._filter_records(data_records, keeps_empty_lines))
        self.columns = [pa.chunked_array(chunks) for chunks in self._column_chunks]
        self._column_chunks.clear()

    def _locate_header(
        self, sample: list[Record], header: bool | None, input_schema: InputSchema | None
    ) -> int:
        """Set `names` and `n_columns`, and return the index in `sample` of the first data row."""
        sample_indices = [index for index, (_, text) in enumerate(sample) if not _is_blank(text)]
        rows = [_split_record(sample[index][1]) for index in sample_indices]
        if not rows:
            raise DataFormatError("the file is empty")
        expected_names = input_schema.names if input_schema else None
        row_index, has_header = locate_table(rows, header, expected_names or ())
        if not has_header:
            self.names = None
            self.n_columns = get_modal_width(rows[row_index:])
            self._n_required_cells = self.n_columns
            return sample_indices[row_index] if row_index else 0

        names = rows[row_index]
        self._header_texts.append(sample[sample_indices[row_index]][1])
        if has_unnamed_index_column(names, rows[row_index + 1 :]):
            names = ["", *names]
        elif is_second_header_row(names, rows[row_index + 1 :]):
            row_index += 1
            names = merge_header_rows(names, rows[row_index])
            line_number, text = sample[sample_indices[row_index]]
            self._header_texts.append(text)
            warn_user(
                f"Line {line_number} ({_get_excerpt(text)!r}) has text above numeric columns, and "
                "is read as a second header row."
            )
        self.names = names
        self.n_columns = len(names)
        self._n_required_cells = _count_cells_through_last_name(names)
        return sample_indices[row_index] + 1

    def _filter_records(
        self, records: Iterator[Record], keeps_empty_lines: bool
    ) -> Iterator[Record]:
        """Omit comments, repeated headers, and the empty lines that are not missing values.

        With `keeps_empty_lines`, an empty line that precedes a row is itself a row.
        """
        empty_lines: list[Record] = []
        for record in records:
            text = record[1]
            if CELL_DELIMITER not in text:
                if text.startswith("# "):
                    continue
                if not text.strip("\x1a") or (self.n_columns > 1 and _is_blank(text)):
                    if keeps_empty_lines:
                        empty_lines.append(record)
                    continue
                yield from empty_lines
                empty_lines.clear()
            if text.removeprefix("\ufeff") not in self._header_texts:
                yield record

    def _consume_records(self, records: Iterator[Record]) -> None:
        chunk_size = max(_CELLS_PER_CHUNK // self.n_columns, _MIN_ROWS_PER_CHUNK)
        pending_records: list[Record] = []
        for chunk in batched(records, chunk_size, strict=False):
            if len(chunk) == chunk_size:  # A shorter chunk may contain only part of the footer.
                self._append_records(pending_records)
                pending_records.clear()
            pending_records += chunk
        self._append_records(pending_records[: self._find_footer_start(pending_records)])
        if not self.line_numbers:
            raise DataFormatError("the file has a header but no rows")

    def _find_footer_start(self, records: list[Record]) -> int:
        """Return the index of the first footer row or of the blank rows before it, and warn."""
        end_index = len(records)
        nonblank_indices = [index for index, (_, text) in enumerate(records) if not _is_blank(text)]
        for _ in range(min(_MAX_FOOTER_ROWS, len(nonblank_indices) - 1)):
            index = nonblank_indices.pop()
            line_number, text = records[index]
            if not self._is_footer(text, records[max(index - _N_SAMPLE_ROWS, 0) : index]):
                break
            warn_user(
                f"Line {line_number} ({_get_excerpt(text)!r}) is not a data row and is skipped."
            )
            end_index = nonblank_indices[-1] + 1
        return end_index

    def _is_footer(self, text: str, previous_records: list[Record]) -> bool:
        """Return whether the trailing row `text` is a summary, such as a total, or a note."""
        if self.n_columns == 1:
            return False
        cells = _split_record(text)
        label, *other_values = [cell for cell in cells if cell] or cells
        is_summary = bool(_SUMMARY_LABEL.fullmatch(label))
        if other_values and not is_summary:
            return False
        # A row with separators and one text cell is also how a row with missing values looks.
        is_set_apart = len(cells) == 1 or _is_blank(previous_records[-1][1])
        is_sentence = len(label.split()) > 3 or ": " in label or label.startswith(("*", "©"))
        previous_rows = [_split_record(other_text) for _, other_text in previous_records]
        is_leftmost = not any(any(row[: cells.index(label)]) for row in previous_rows)
        is_note = is_set_apart or (is_sentence and is_leftmost)
        if not is_summary and (not is_note or is_data_value(label)):
            return False
        return not any(label in row for row in previous_rows)

    def _append_records(self, records: list[Record]) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        if not records:
            return
        texts = [self._resize_record(*record) for record in records]
        self.line_numbers.extend(line_number for line_number, _ in records)
        cells = pc.split_pattern(pa.array(texts, pa.string()), CELL_DELIMITER).flatten()
        n_rows = len(records)
        column_major_cells = cells.take(np.arange(len(cells)).reshape(n_rows, -1).T.ravel())
        for index, chunks in enumerate(self._column_chunks):
            chunks.append(column_major_cells.slice(index * n_rows, n_rows))

    def _resize_record(self, line_number: int, text: str) -> str:
        """Pad `text` to `n_columns` cells, or remove the blank cells beyond them."""
        n_cells = text.count(CELL_DELIMITER) + 1
        if n_cells > self.n_columns:
            text, *extra_cells = text.rsplit(CELL_DELIMITER, n_cells - self.n_columns)
            if "".join(extra_cells).strip():
                raise DataFormatError(
                    f"line {line_number} has {n_cells} cells, but the table has {self.n_columns} "
                    "columns. Quote each cell that contains the separator, or set `sep` or `skip`"
                )
            return text
        if n_cells < self._n_required_cells and not self._has_warned_of_short_row:
            self._has_warned_of_short_row = True
            warn_user(
                f"Line {line_number} has only {n_cells} of {self.n_columns} cells. The last "
                "columns of such rows are read as missing values."
            )
        return text + CELL_DELIMITER * (self.n_columns - n_cells)


def _read_sample(records: Iterator[Record]) -> list[Record]:
    """Consume and return the records up to non-blank record number `_N_SAMPLE_ROWS`."""
    sample = []
    n_nonblank = 0
    for record in records:
        sample.append(record)
        n_nonblank += not _is_blank(record[1])
        if n_nonblank == _N_SAMPLE_ROWS:
            break
    return sample


def _split_record(text: str) -> list[str]:
    return [cell.strip().strip("\ufeff") for cell in text.split(CELL_DELIMITER)]


def _get_excerpt(text: str) -> str:
    return next(filter(None, _split_record(text)), "")[:_MAX_EXCERPT_LENGTH]


def _count_cells_through_last_name(names: list[str]) -> int:
    if not any(names):
        raise DataFormatError("the header row has no column names. Set `skip` or `header=False`")
    return max(index for index, name in enumerate(names) if name) + 1


def _is_blank(text: str) -> bool:
    return _BLANK_RECORD.fullmatch(text) is not None


def _is_double_spaced(records: list[Record]) -> bool:
    """Return whether every second record is an empty line, as the terminator CR CR LF causes."""
    texts = [text for _, text in records]
    return len(texts) > 3 and not (any(texts[::2]) and any(texts[1::2]))
