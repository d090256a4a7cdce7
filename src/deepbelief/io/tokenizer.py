"""Resolution of the quoting of delimited text, and detection of its field separator."""

import csv
import re
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from deepbelief.exceptions import DataFormatError

CELL_DELIMITER = "\0"

type Record = tuple[int, str]
"""The 1-based number of the line on which a row starts, and its unquoted cells joined by
`CELL_DELIMITER`."""

_CANDIDATE_SEPARATORS = "\t;|,"  # In priority order; a comma may be a decimal separator.
_NUMBER_START = re.compile(r"(^|\s)[-+.]*\d")
_QUOTED_TEXT = r'"(?:[^"]++|"")*+"'
_MAX_FIELD_SIZE = 2**31 - 1
_FIELD_SIZE_LOCK = threading.Lock()


@contextmanager
def increase_field_size_limit() -> Iterator[None]:
    """Set the process-wide CSV field size limit to `_MAX_FIELD_SIZE` while holding a lock."""
    with _FIELD_SIZE_LOCK:
        previous_limit = csv.field_size_limit(_MAX_FIELD_SIZE)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


class Tokenizer:
    """A converter of lines to records. `sample` determines the expected number of cells."""

    def __init__(self, separator: str, sample: list[str]) -> None:
        self._separator = separator
        unquoted_lines = [line for line in sample if '"' not in line]
        width_counts = _count_widths(unquoted_lines, separator) + _count_widths(sample, separator)
        self._n_columns = max(width_counts, key=width_counts.__getitem__, default=1)

        delimiter = re.escape(separator)
        field = rf'(?: *+{_QUOTED_TEXT}|(?! *"))[^{delimiter}]*+'
        self._closed_quotes = re.compile(rf"{field}(?:{delimiter}{field})*+")
        self._padded_field = re.compile(
            rf"(?<![^{delimiter}]) *+({_QUOTED_TEXT}) *(?![^{delimiter}])"
        )
        self._ditto_mark = re.compile(rf'(?<![^{delimiter}]) *" *(?![^{delimiter}\r\n])')

    def iter_records(self, lines: Iterable[str], first_line_number: int) -> Iterator[Record]:
        """Yield one record per row of `lines`, which keep their line terminators."""
        numbered_lines = enumerate(lines, first_line_number)
        lookahead: deque[tuple[int, str]] = deque()
        while numbered_line := lookahead.popleft() if lookahead else next(numbered_lines, None):
            line_number, line = numbered_line
            if CELL_DELIMITER in line:
                raise DataFormatError(
                    f"line {line_number} contains a NUL character. Set `encoding` if the file is "
                    "UTF-16 text"
                )
            if '"' not in line:
                yield line_number, self._delimit_unquoted_line(line)
                continue
            cells = self._split_quoted_row(line)
            if cells is None or len(cells) != self._n_columns:
                cells = self._split_irregular_row(line, lookahead, numbered_lines) or cells
            if cells is None:
                raise DataFormatError(
                    f"the row on line {line_number} has an unclosed quote, or text after a "
                    'closing quote. Write a quote within a quoted cell as ""'
                )
            # A space distinguishes the quoted empty cell of a single column from an empty line.
            yield line_number, CELL_DELIMITER.join(cells) or " "

    def _delimit_unquoted_line(self, line: str) -> str:
        if self._separator == " ":
            return CELL_DELIMITER.join(line.split())
        return line.rstrip("\r\n").replace(self._separator, CELL_DELIMITER)

    def _split_quoted_row(self, text: str) -> list[str] | None:
        """Return the cells of `text`, or None if its quoting is invalid."""
        text = text.rstrip("\r\n")
        if self._separator == " ":
            text = text.replace("\t", " ").strip()
        cells = _parse_csv_row(text, self._separator)
        if cells is None:
            # The csv module rejects spaces between a closing quote and the separator.
            return _parse_csv_row(self._padded_field.sub(r"\1", text), self._separator)
        return cells

    def _split_irregular_row(
        self,
        line: str,
        lookahead: deque[tuple[int, str]],
        numbered_lines: Iterator[tuple[int, str]],
    ) -> list[str] | None:
        """Return the cells of a row that spans lines or has literal quotes, or else None.

        Lines that are read from `numbered_lines` but are not part of the row go to `lookahead`.
        """
        ditto_cells = self._split_ditto_row(line)
        if self._closed_quotes.fullmatch(line):
            return ditto_cells or self._split_unescaped_row(line)

        continuation: list[tuple[int, str]] = []
        last_line = line
        while numbered_line := lookahead.popleft() if lookahead else next(numbered_lines, None):
            continuation.append(numbered_line)
            last_line = numbered_line[1]
            # The added quote reproduces the open field in which the line starts.
            if '"' in last_line and self._closed_quotes.fullmatch('"' + last_line):
                break
        cells = self._split_quoted_row(line + "".join(text for _, text in continuation))
        if ditto_cells and (cells is None or self._split_ditto_row(last_line)):
            lookahead.extendleft(reversed(continuation))
            return ditto_cells
        return cells

    def _split_ditto_row(self, line: str) -> list[str] | None:
        """Return the cells of `line` if it is a complete row in which a cell is a lone quote."""
        escaped_line, n_ditto_marks = self._ditto_mark.subn('""""', line)
        cells = self._split_quoted_row(escaped_line) if n_ditto_marks else None
        return cells if cells and len(cells) == self._n_columns > 1 else None

    def _split_unescaped_row(self, line: str) -> list[str] | None:
        """Return the cells of a complete tab-separated row whose quotes are part of the text."""
        if self._separator != "\t" or self._split_quoted_row(line) is not None:
            return None
        cells = line.rstrip("\r\n").split("\t")
        return cells if len(cells) == self._n_columns else None


def _parse_csv_row(text: str, separator: str) -> list[str] | None:
    """Return the cells of the RFC 4180 row `text`, or None if it is invalid."""
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def detect_separator(sample: list[str]) -> str:
    """Return the separator that gives the most rows of `sample` the same number of cells.

    A space is selected only if its consistency is at least 0.6, that of every other candidate is
    below 0.3, and `sample` contains a number.
    """
    scores = {
        separator: _compute_consistency(sample, separator) for separator in _CANDIDATE_SEPARATORS
    }
    best_separator = max(scores, key=scores.__getitem__)
    if (
        scores[best_separator] < 0.3
        and _compute_consistency(sample, " ") >= 0.6
        and _NUMBER_START.search("".join(sample))
    ):
        return " "
    return best_separator if scores[best_separator] > 0 else ","


def _compute_consistency(sample: list[str], separator: str) -> float:
    """Return the fraction of non-empty rows that have the most common cell count above 1."""
    width_counts = _count_widths(sample, separator)
    max_count = max((count for width, count in width_counts.items() if width > 1), default=0)
    return max_count / max(width_counts.total(), 1)


def _count_widths(lines: list[str], separator: str) -> Counter[int]:
    """Return the number of non-empty rows of `lines` that have each cell count."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return Counter(len(cells) for cells in rows if any(cells))
