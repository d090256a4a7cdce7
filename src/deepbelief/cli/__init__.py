"""The command line: command registration and error reporting.

The modules that this package imports load NumPy and scikit-learn inside functions, to minimize
the startup time of `--help`.
"""

import atexit
import gc
import signal
import sys
import warnings
from typing import Annotated, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from deepbelief import __version__
from deepbelief.cli.commands import COMMANDS
from deepbelief.cli.console import print_error, print_message
from deepbelief.cli.flag_references import FlagTable, build_flag_table, rewrite_references
from deepbelief.cli.option_groups import expand_option_groups
from deepbelief.cli.standard_streams import configure_standard_streams, flush_standard_output
from deepbelief.exceptions import InputError

_GC_THRESHOLD = 200_000


def main() -> None:
    """Run the command in `sys.argv`.

    Invalid input, an I/O error, a missing optional dependency and insufficient memory print one
    message and exit with status 1. Any other exception is a bug and propagates.
    """
    # Imports allocate many long-lived objects, which the default threshold traverses repeatedly.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # Skips the full collection at interpreter shutdown.
    flag_table: FlagTable = {}  # Filled by `_start_command`.

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        print_message(f"Warning: {rewrite_references(str(message), flag_table)}")

    with configure_standard_streams(), warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            _run_app(flag_table)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except InputError as error:
            _exit_with_error(rewrite_references(str(error), flag_table))
        except OSError as error:
            _exit_with_error(_format_os_error(error))
        except MemoryError as error:
            _exit_with_error(rewrite_references(str(error), flag_table) or "Out of memory.")
        except ImportError as error:
            # `require_extra` chains the failed import of an optional dependency.
            if not isinstance(error.__cause__, ModuleNotFoundError):
                raise
            _exit_with_error(rewrite_references(str(error), flag_table))


def _run_app(flag_table: FlagTable) -> None:
    try:
        _build_app()(prog_name="deepbelief", obj=flag_table)
    finally:
        flush_standard_output()


def _build_app() -> typer.Typer:
    app = typer.Typer(
        help="Train and apply restricted Boltzmann machines, deep models and classifiers.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_start_command)
    for name, function in COMMANDS.items():
        app.command(name)(expand_option_groups(function))
    return app


def _start_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Handle `--version`, and record the flags of the selected command in `context.obj`."""
    if version:
        print(f"deepbelief {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is not None:
        assert isinstance(context.command, TyperGroup)
        command = context.command.commands[context.invoked_subcommand]
        assert isinstance(command, TyperCommand)
        context.obj.update(build_flag_table(command))


def _format_os_error(error: OSError) -> str:
    if error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _exit_with_error(message: str) -> NoReturn:
    print_error(message)
    sys.exit(1)
