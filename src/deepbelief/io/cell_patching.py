"""Replacement of individual cells of a file's table, such as imputed missing values."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from deepbelief.data.column_type import ColumnType
from deepbelief.io.base_reader import replace_items
from deepbelief.io.column_roles import assign_roles
from deepbelief.io.compression import get_format_suffix
from deepbelief.io.file_access import wrap_read_errors
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.options import ReadOptions
from deepbelief.io.table_reading import apply_expected_names, open_with_schema
from deepbelief.io.writers import OutputTable, is_text_path


class CellPatch(Protocol):
    """New values for some rows of one feature."""

    @property
    def column(self) -> int:
        """The index of the feature in the model's input, not in the file."""

    @property
    def rows(self) -> np.ndarray:
        """The row indices, of shape (n_cells,)."""

    @property
    def values(self) -> Sequence[object]:
        """The new value for each of `rows`."""


class PatchableTable:
    """All columns of a file, and the subset of them that is a model's input.

    Parameters
    ----------
    location : str
        The file to read.
    options : ReadOptions
        Parsing options.
    input_schema : InputSchema
        The columns that the model requires.
    output_path : Path or None
        The output file, or None for standard output. In text, unchanged cells keep their original
        text, and new cells are formatted like the rest of their column. In the format of the input
        file, unchanged cells keep their stored type. Otherwise all cells are parsed values.

    Attributes
    ----------
    values : RawRows of shape (n_rows, n_features)
        The model's input.
    dialect : Dialect
        The field separator and the decimal separator of the file.
    """

    def __init__(
        self,
        location: str,
        options: ReadOptions,
        input_schema: InputSchema,
        output_path: Path | None,
    ) -> None:
        reader, options = open_with_schema(location, options, input_schema, unknown_as_missing=True)
        self._reader = reader
        self._as_text = is_text_path(output_path)
        self._is_native_format = (
            output_path is not None and get_format_suffix(output_path) == reader.native_suffix
        )
        column_types = input_schema.column_types
        with wrap_read_errors(location):
            roles = assign_roles(reader, options, input_schema=input_schema)
            self._feature_indices = roles.features
            values = reader.get_columns(roles.features, column_types)
            types_by_index = dict(zip(roles.features, column_types, strict=True))
            self._columns = [
                self._read_cells(index, types_by_index.get(index))
                for index in range(reader.n_columns)
            ]
        self.values = apply_expected_names(values, input_schema)
        self.dialect = reader.dialect

    def apply_patches(self, patches: Iterable[CellPatch]) -> OutputTable:
        """Return a copy of the table with `patches` applied."""
        columns = list(self._columns)
        for patch in patches:
            index = self._feature_indices[patch.column]
            assert index is not None
            if self._is_native_format:
                columns[index] = self._reader.replace_cells(index, patch.rows, patch.values)
                continue
            values = patch.values
            if self._as_text:
                values = self._reader.format_like_column(index, values)
            columns[index] = replace_items(columns[index], patch.rows, values)
        return OutputTable(self._reader.header, columns)

    def iter_draws(self, draws: Iterable[Iterable[CellPatch]]) -> Iterator[OutputTable]:
        """Yield one patched copy per draw, with a column "draw" that counts from 1."""
        reader = self._reader
        names = reader.header or [
            reader.get_column_name(index) for index in range(reader.n_columns)
        ]
        for draw_number, patches in enumerate(draws, start=1):
            columns = self.apply_patches(patches).columns
            yield OutputTable([*names, "draw"], [*columns, [draw_number] * reader.n_rows])

    def _read_cells(self, index: int, column_type: ColumnType | None) -> Sequence[object]:
        if self._is_native_format:
            return self._reader.replace_cells(index, np.empty(0, np.intp), [])
        if self._as_text:
            return _format_floats_exactly(self._reader.get_cells(index))
        return self._reader.get_typed_cells(index, column_type)


def _format_floats_exactly(cells: Sequence[object]) -> list[object]:
    """Return `cells`, with each float as the shortest text that preserves its value."""
    return [repr(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in cells]
