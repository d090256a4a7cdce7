"""Detection of a table's first row and header in a sample of rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, zip_longest

from deepbelief.data.column_parsing import is_missing_marker, is_numeric_or_date
from deepbelief.exceptions import DataFormatError

_MAX_HEADER_SEARCH_ROWS = 20
_MAX_INSPECTED_COLUMNS = 1_000
_MAX_INSPECTED_ROWS = 50


def locate_table(
    rows: list[list[str]], header: bool | None, expected_names: Sequence[str]
) -> tuple[int, bool]:
    """Return the index of the table's first row in `rows`, and whether that row is a header.

    A row that contains over half of `expected_names` is the header, unless `header` is False.
    Otherwise the table starts after any title rows, and `header=None` selects detection.
    """
    if header is not False:
        header_index = _find_expected_header(rows, expected_names)
        if header_index is not None:
            return header_index, True
    start = _count_title_rows(rows)
    if header is None:
        header = _detect_header(rows[start], rows[start + 1 :])
    return start, header


def get_modal_width(rows: list[list[str]]) -> int:
    """Return the most common number of cells in a row. On a tie, return the largest."""
    width_counts = Counter(map(len, rows))
    return max(width_counts, key=lambda width: (width_counts[width], width))


def has_unnamed_index_column(header: list[str], data_rows: list[list[str]]) -> bool:
    """Return whether `header` omits a first column of row names, as R's `write.table` does."""
    width = len(header) + 1
    if not data_rows or get_modal_width(data_rows) != width:
        return False
    # An empty last cell indicates a trailing separator instead.
    return all(len(row) < width or row[-1] for row in data_rows[:3])


def is_data_value(cell: str) -> bool:
    """Return whether `cell` is a number, boolean, date or missing marker, and thus not a label."""
    return is_numeric_or_date(cell) or is_missing_marker(cell)


def _find_expected_header(rows: list[list[str]], expected_names: Sequence[str]) -> int | None:
    names = {name.casefold() for name in expected_names if not is_numeric_or_date(name)}
    for index, row in enumerate(rows[:_MAX_HEADER_SEARCH_ROWS]):
        if len(names.intersection(map(str.casefold, row))) > len(names) / 2:
            return index
    return None


def _count_title_rows(rows: list[list[str]]) -> int:
    """Count the leading rows of text that differ from the table in width or are mostly empty."""
    width = get_modal_width(rows)
    nonempty_counts = [sum(map(bool, row)) for row in rows]
    upper_quartile = sorted(nonempty_counts)[len(rows) * 3 // 4]
    max_title_cells = max(upper_quartile // 3, 1)
    for index, row in enumerate(rows[:-1]):
        column = next((column for column, cell in enumerate(row) if cell), 0)
        text = row[column]
        has_different_width = len(row) < width - 1 or (text.startswith("#") and len(row) != width)
        is_sparse = nonempty_counts[index] <= max_title_cells < upper_quartile and (
            upper_quartile > 2 or column == 0
        )
        is_title = has_different_width or (
            is_sparse and not _occurs_in_column(text, rows[index + 1 :], column)
        )
        if is_data_value(text) or not is_title:
            return index
    return len(rows) - 1


def _occurs_in_column(cell: str, rows: list[list[str]], column: int) -> bool:
    return any(column < len(row) and row[column] == cell for row in rows)


def _detect_header(first_row: list[str], data_rows: list[list[str]]) -> bool:
    """Return whether `first_row` is a header.

    A header has text in numeric columns or, if all columns are text, cells that do not recur in
    their column. Conflicting evidence raises `DataFormatError`.
    """
    if not data_rows:
        return not any(map(is_data_value, first_row))

    numeric_column_labels = []
    has_recurring_label = False
    has_unseen_label = False  # Whether a label is absent from its low-cardinality column.
    for column, label in enumerate(first_row[:_MAX_INSPECTED_COLUMNS]):
        cells = _sample_column(data_rows, column)
        if not cells or is_missing_marker(label):
            continue
        if sum(map(is_numeric_or_date, cells)) > len(cells) / 2:
            numeric_column_labels.append(label)
        elif _occurs_in_column(label, data_rows, column):
            has_recurring_label = True
        elif len(cells) >= 20 and len(set(cells)) <= len(cells) / 5:
            has_unseen_label = True
    if not numeric_column_labels:
        return not has_recurring_label

    text_labels = [label for label in numeric_column_labels if not is_numeric_or_date(label)]
    if len(text_labels) > len(numeric_column_labels) / 2:
        return True
    if text_labels and has_unseen_label and not has_recurring_label:
        return True
    range_start = _find_range_start(list(filter(is_numeric_or_date, numeric_column_labels)))
    if range_start is not None and (text_labels or has_unseen_label or not first_row[0]):
        return True
    if text_labels:
        raise _make_ambiguity_error(f"contains {text_labels[0]!r} among numbers")
    # Column indices start at 0, and years are above 1000.
    if range_start is not None and (range_start == 0 or range_start > 1_000):
        raise _make_ambiguity_error(f"contains consecutive integers from {range_start}")
    return False


def _sample_column(rows: list[list[str]], column: int) -> list[str]:
    """Return the non-missing cells of `column` in the first `_MAX_INSPECTED_ROWS` of `rows`."""
    cells = (row[column] for row in rows[:_MAX_INSPECTED_ROWS] if column < len(row))
    return [cell for cell in cells if not is_missing_marker(cell)]


def _find_range_start(labels: list[str]) -> int | None:
    """Return the first value if `labels` are 3 or more consecutive integers, and otherwise None."""
    if len(labels) < 3 or not all(label.isdecimal() and len(label) < 9 for label in labels):
        return None
    integers = list(map(int, labels))
    start = integers[0]
    return start if integers == list(range(start, start + len(integers))) else None


def _make_ambiguity_error(evidence: str) -> DataFormatError:
    return DataFormatError(
        f"the first row {evidence}, so it may be a header or data. Specify `header=True` or "
        "`header=False`"
    )


def is_second_header_row(names: list[str], rows: list[list[str]]) -> bool:
    """Return whether `rows[0]`, which follows the header `names`, has units or further names.

    It must have text and no number above the numeric columns of the other `rows`. Its other cells
    must be empty or bracketed, unless `names` has group names or its texts differ from each other.
    """
    if len(rows) < 3 or len(rows[0]) > len(names):
        return False
    candidate_row, *data_rows = rows
    numeric_column_labels = set()
    has_text_value = False
    for column, label in enumerate(candidate_row[:_MAX_INSPECTED_COLUMNS]):
        if is_missing_marker(label):
            continue
        if is_numeric_or_date(label) or _occurs_in_column(label, data_rows, column):
            return False
        cells = _sample_column(data_rows, column)
        if sum(map(is_numeric_or_date, cells)) > len(cells) / 2:
            numeric_column_labels.add(label)
        elif not label.startswith(("(", "[")):
            has_text_value = True
    if len(numeric_column_labels) == 1:
        return not has_text_value or _has_group_names(names, candidate_row)
    return bool(numeric_column_labels)


def merge_header_rows(first_row: list[str], second_row: list[str]) -> list[str]:
    """Return the column names of a header of two rows.

    They are `first_row`, unless it has group names. Then they are `second_row`, prefixed with the
    group names if that is needed to make them unique.
    """
    if not _has_group_names(first_row, second_row):
        return [name or label for name, label in zip_longest(first_row, second_row, fillvalue="")]
    name_pairs = list(zip_longest(first_row, second_row, fillvalue=""))
    names = [name or group for group, name in name_pairs]
    if len(set(names)) == len(names):
        return names
    groups: Iterator[str] = accumulate(
        first_row, lambda previous_group, group: group or previous_group
    )
    return [f"{group} {name}".strip() for group, (_, name) in zip(groups, name_pairs, strict=True)]


def _has_group_names(first_row: list[str], second_row: list[str]) -> bool:
    """Return whether a name in `first_row` spans several of the names in `second_row`."""
    return any(
        name and group in ("", previous_group)
        for (previous_group, group), name in zip(pairwise(first_row), second_row[1:], strict=False)
    )
