"""`deepbelief inspect`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deepbelief.cli import options
from deepbelief.cli.console import print_message
from deepbelief.exceptions import DataFormatError

if TYPE_CHECKING:
    from deepbelief.io.file_summary import ColumnSummary, FileSummary


_HEADER = ("position", "name", "type", "unit", "missing", "distinct", "examples", "note")
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_MAX_EXAMPLE_LENGTH = 30


def inspect_file(
    data: options.DataLocation,
    *,
    categorical: options.CategoricalColumns = None,
    read_options: options.ReadFlags,
) -> None:
    """Show how a file is parsed: its header, and each column's type, missing values and unit."""
    from deepbelief.io.file_summary import summarize_file
    from deepbelief.io.writers import OutputTable, write_table

    summary = summarize_file(data, read_options, options.parse_column_list(categorical))
    print_message(
        f"{data}: {summary.n_rows} rows and {len(summary.columns)} columns; "
        f"{_format_layout(summary)}."
    )
    rows = [_format_column(index, column) for index, column in enumerate(summary.columns)]
    write_table(None, OutputTable(_HEADER, list(zip(*rows, strict=True))))
    for column in summary.columns:
        if column.parse_error is not None:
            raise DataFormatError(f"Cannot train on {data}: {column.parse_error}.")


def _format_layout(summary: FileSummary) -> str:
    layout_properties = ["a header" if summary.has_header else "no header"]
    if summary.first_line_number is not None:
        layout_properties.append(f"rows from line {summary.first_line_number}")
    if summary.separator:
        separator_name = _SEPARATOR_NAMES.get(summary.separator, repr(summary.separator))
        layout_properties.append(f"{separator_name} between fields")
    if summary.decimal:
        layout_properties.append("decimal commas" if summary.decimal == "," else "decimal points")
    return ", ".join(layout_properties)


def _format_column(index: int, column: ColumnSummary) -> tuple[object, ...]:
    """Return the output row of one column, in the order of `_HEADER`."""
    from deepbelief.data.column_table import format_value

    examples = [
        repr(value[:_MAX_EXAMPLE_LENGTH]) if isinstance(value, str) else format_value(value)
        for value in column.examples
    ]
    return (
        index,
        column.name,
        column.logical_type,
        column.unit_kind or "",
        column.n_missing,
        column.n_distinct,
        ", ".join(examples),
        column.parse_error or column.note or "",
    )
