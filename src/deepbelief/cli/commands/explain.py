"""`deepbelief explain`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import deepbelief
from deepbelief.cli import options
from deepbelief.exceptions import InputError

_MAX_CONSOLE_WIDTH = 100


def show_tutorial(
    model_path: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="A small Bernoulli RBM that replaces the example."),
    ] = None,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="Binary rows for MODEL.")] = None,
    *,
    step: Annotated[int | None, Option(min=1, max=6, help="Show only this step.")] = None,
    read_options: options.ReadFlags,
) -> None:
    """Derive a deep network from an RBM in six steps, each computed exactly on a small model."""
    from deepbelief.cli import file_io
    from deepbelief.cli.tutorial import Tutorial
    from deepbelief.data.column_table import ColumnTable
    from deepbelief.theory import EXAMPLE_DATA, SmallRBM
    from deepbelief.utils.matrices import to_dense

    if model_path is None:
        tutorial = Tutorial(SmallRBM.example(), EXAMPLE_DATA)
    elif data is None:
        raise InputError("MODEL requires DATA: deepbelief explain MODEL DATA.")
    else:
        model = deepbelief.load(model_path)
        table = file_io.read_input_table(data, read_options, file_io.get_input_schema(model))
        rows = to_dense(ColumnTable.from_array(table.values).cells)
        tutorial = Tutorial(SmallRBM.of(model), rows)
    pages = tutorial.render_steps()
    if step is not None:
        pages = [pages[step - 1]]
    if sys.stdout.isatty():
        _show_in_terminal(pages)
    else:
        print("\n".join(pages), end="")


def _show_in_terminal(pages: list[str]) -> None:
    """Render the Markdown `pages`, and prompt between them if standard input is a terminal."""
    from rich.console import Console
    from rich.markdown import Markdown

    console = Console()
    console.width = min(console.width, _MAX_CONSOLE_WIDTH)
    for page_number, page in enumerate(pages, start=1):
        console.print(Markdown(page))
        if page_number < len(pages) and sys.stdin.isatty():
            console.input(
                f"\n[dim]Press Enter for step {page_number + 1}, or Ctrl-C to exit.[/dim] "
            )
