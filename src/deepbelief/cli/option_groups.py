"""Groups of flags that a command receives as one object.

Typer derives one flag from each parameter of a command function. `expand_option_groups` lets a
single parameter represent several flags, which are declared once, on a factory.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, get_args, get_origin, get_type_hints


@dataclass(frozen=True)
class OptionGroup:
    """`Annotated` metadata: the value is the result of `factory`, whose parameters are flags."""

    factory: Callable[..., object]


def get_metadata[T](annotation: object, metadata_type: type[T]) -> T | None:
    """Return the first `Annotated` metadata item of type `metadata_type`, or None."""
    if get_origin(annotation) is Annotated:
        for item in get_args(annotation)[1:]:
            if isinstance(item, metadata_type):
                return item
    return None


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that the parameters of each `OptionGroup` factory replace the group."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, OptionGroup] = {}
    for parameter in _get_keyword_parameters(command):
        group = get_metadata(parameter.annotation, OptionGroup)
        if group is None:
            parameters.append(parameter)
        else:
            groups[parameter.name] = group
            parameters.extend(_get_keyword_parameters(group.factory))

    @functools.wraps(command)
    def run_command(**arguments: object) -> None:
        for group_name, group in groups.items():
            flag_names = inspect.signature(group.factory).parameters
            flag_values = {name: arguments.pop(name) for name in flag_names}
            arguments[group_name] = group.factory(**flag_values)
        command(**arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _get_keyword_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Return the parameters of `function` as keyword-only, with their annotations evaluated."""
    annotations = get_type_hints(function, include_extras=True)
    return [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=annotations[name])
        for name, parameter in inspect.signature(function).parameters.items()
    ]
