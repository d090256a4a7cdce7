"""Rewriting of parameter references in library messages to command-line flags.

The library refers to a Python parameter in backticks, as `n_epochs` or `decimal=','`. A parameter
of a command function has the name of the library parameter that it sets, or lists that name in
`ParameterAliases`, so the flag declarations determine the mapping.
"""

import ast
import inspect
import re
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from typer.core import TyperCommand, TyperOption

from deepbelief.cli.option_groups import get_metadata

SEPARATORS_BY_NAME = {"tab": "\t", "space": " "}
"""The names that `--sep` accepts for whitespace characters."""

_REFERENCE_PATTERN = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]+))?`")


@dataclass(frozen=True)
class ParameterAliases:
    """`Annotated` metadata: additional library parameters that a flag or an argument sets."""

    names: tuple[str, ...]


class Flag(NamedTuple):
    """The command-line flag of a parameter, and its negated form."""

    name: str
    negated_name: str | None = None


type FlagTable = dict[str, list[Flag]]
"""The flags of one command, by the name of the library parameter that they set."""


def build_flag_table(command: TyperCommand) -> FlagTable:
    """Return the flag table of `command`. A positional argument appears as its metavar."""
    assert command.callback is not None
    signature_parameters = inspect.signature(command.callback).parameters
    flag_table: FlagTable = {}
    for parameter in command.params:
        assert parameter.name is not None
        if isinstance(parameter, TyperOption):
            flag = Flag(parameter.opts[0], next(iter(parameter.secondary_opts), None))
        else:
            flag = Flag(str(parameter.metavar).strip("[]"))
        aliases = get_metadata(signature_parameters[parameter.name].annotation, ParameterAliases)
        alias_names = aliases.names if aliases else ()
        for name in (parameter.name, *alias_names):
            flag_table.setdefault(name, []).append(flag)
    return flag_table


def rewrite_references(message: str, flag_table: FlagTable) -> str:
    """Replace each parameter reference in `message` that has an entry in `flag_table`."""

    def rewrite_match(match: re.Match[str]) -> str:
        flags = flag_table.get(match["name"])
        if flags is None:
            return match[0]
        return " or ".join(_format_flag(flag, match["value"]) for flag in flags)

    return _REFERENCE_PATTERN.sub(rewrite_match, message)


def _format_flag(flag: Flag, value_source: str | None) -> str:
    """Return `flag` in shell syntax. `value_source` is the Python source of its value."""
    if value_source is None or value_source == "True":
        return flag.name
    if value_source == "False":
        return flag.negated_name or f"no {flag.name}"
    try:
        value = ast.literal_eval(value_source)
    except (SyntaxError, ValueError):  # A placeholder, as in `skip=N`.
        return f"{flag.name} {value_source}"
    if flag.name == "--sep":
        names_by_separator = {character: name for name, character in SEPARATORS_BY_NAME.items()}
        value = names_by_separator.get(str(value), value)
    return f"{flag.name} {shlex.quote(_format_value(value))}"


def _format_value(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
