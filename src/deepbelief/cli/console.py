"""Messages and tables on standard error.

Column names and labels come from the user's files, so all text is printed literally: control
characters are escaped and Rich markup is not interpreted.
"""

import sys
from collections.abc import Iterable, Sequence

from deepbelief.cli.process_group import is_rank_zero
from deepbelief.utils.terminal import escape_control_characters

# Exceeds the width of any table, so that Rich neither wraps nor truncates a cell.
_CONSOLE_WIDTH = 10_000


def print_message(message: str) -> None:
    """Print `message` on rank 0."""
    if is_rank_zero():
        _print_escaped(message)


def print_error(message: str) -> None:
    """Print `message` as an error on any rank, since only one process may have failed."""
    _print_escaped(f"Error: {message}")


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with right-aligned columns."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def format_cell(value: object) -> Text:
        return Text(escape_control_characters(str(value)))

    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(format_cell(name), justify="right")
    for row in rows:
        table.add_row(*map(format_cell, row))
    Console(stderr=True, width=_CONSOLE_WIDTH).print(table)


def _print_escaped(message: str) -> None:
    for line in message.split("\n"):
        print(escape_control_characters(line), file=sys.stderr)
