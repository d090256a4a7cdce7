"""Options for parsing a table, and the dialect of a delimited text file."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import NamedTuple

from deepbelief.exceptions import InputError

_FORMAT_INDEPENDENT_FIELDS = ("id", "ignore", "shared_options")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Settings that override format detection. `read_table` documents each field."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    skip: int = 0
    header: bool | None = None
    na: tuple[str, ...] = ()
    sheet: str | None = None
    date_format: str | None = None
    id: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    shared_options: Collection[str] = ()
    """The names of the options that also apply to another input, which a format may not use."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ','; got {self.decimal!r}.")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise InputError(
                f"`thousands` must be '.', ',', a space or an apostrophe; got {self.thousands!r}."
            )
        if self.decimal and self.decimal == self.thousands:
            raise InputError(f"`decimal` and `thousands` must differ; both are {self.decimal!r}.")
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise InputError(
                "`sep` must be one character other than a double quote or a line break; "
                f"got {self.sep!r}."
            )
        if not 0 <= self.skip <= sys.maxsize:
            raise InputError(f"`skip` must be between 0 and {sys.maxsize}; got {self.skip}.")

    def list_format_options(self) -> list[str]:
        """Return the names of the format-dependent options that differ from their defaults."""
        return [
            field.name
            for field in fields(self)
            if field.name not in _FORMAT_INDEPENDENT_FIELDS
            and getattr(self, field.name) != field.default
        ]

    def check_supported(self, supported_options: Collection[str], format_name: str) -> None:
        """Raise `InputError` for an option that is set but is not in `supported_options`."""
        for name in self.list_format_options():
            if name not in supported_options and name not in self.shared_options:
                raise InputError(f"`{name}` does not apply to {format_name}. Remove the option")


class Dialect(NamedTuple):
    """The field and decimal separators of a text file. Output files reuse the input's dialect."""

    separator: str = ","
    decimal: str = "."
