"""Excel and OpenDocument workbooks, read through Calamine."""

from __future__ import annotations

import datetime as dt
import io
import re
from collections.abc import Sequence
from functools import partial
from itertools import dropwhile, islice, product
from typing import TYPE_CHECKING, cast
from zipfile import ZipFile

from deepbelief.data.column_type import ColumnType
from deepbelief.data.source_column import SourceColumn
from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.compression import ZIP_ERRORS
from deepbelief.io.file_access import translate_errors
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.grid import Grid
from deepbelief.io.grid_reader import GRID_OPTIONS, GridReader
from deepbelief.io.options import ReadOptions
from deepbelief.io.tokenizer import CELL_DELIMITER
from deepbelief.utils.errors import warn_user
from deepbelief.utils.resource_limits import check_available_memory

if TYPE_CHECKING:
    import pyarrow as pa
    from python_calamine import CalamineSheet, CalamineWorkbook, CellError


_SHEET_MEMBER = re.compile(r"xl/worksheets/[^/]*\.xml")
_NON_EMPTY_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^>]*[^/]>')
_BYTES_PER_CELL = 100.0
_MAX_EXACT_INTEGER = 2**53
_NOT_AVAILABLE_ERROR = "#N/A"

type _CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The 0-based row and column of the first and the last cell."""


def is_workbook_archive(archive: ZipFile) -> bool:
    """Return whether `archive` is an Office Open XML or OpenDocument package."""
    names = archive.namelist()
    return "[Content_Types].xml" in names or "mimetype" in names


def check_sheet_sizes(archive: ZipFile) -> None:
    """Check that each sheet of an .xlsx archive fits in memory.

    Calamine allocates every cell up to the last row and column that contain a value.
    """
    for name in filter(_SHEET_MEMBER.fullmatch, archive.namelist()):
        with translate_errors("invalid workbook", *ZIP_ERRORS):
            sheet_xml = archive.read(name)
        # The added space lets the pattern match a tag whose only attribute is the reference.
        references = _NON_EMPTY_CELL.findall(sheet_xml.replace(b'">', b'" >'))
        if not references:
            continue
        last_column = max({letters for letters, _ in references}, key=_parse_column_letters)
        n_rows = int(references[-1][1])
        n_bytes = _BYTES_PER_CELL * n_rows * _parse_column_letters(last_column)
        check_available_memory(n_bytes, f"a sheet that extends to {last_column.decode()}{n_rows}")


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based column number: 1 for "A", 27 for "AA"."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


class WorkbookReader(GridReader):
    """A reader of a sheet. The `Grid` of its text locates the table, and the cells stay typed."""

    format_name = "a workbook"
    supported_options = GRID_OPTIONS | {"sheet"}
    native_suffix = ".xlsx"

    def __init__(
        self,
        sheet_rows: list[list[object]],
        merged_ranges: list[_CellRange],
        options: ReadOptions,
        input_schema: InputSchema | None,
    ) -> None:
        records = (
            (line_number, CELL_DELIMITER.join(map(_format_cell, cells)))
            for line_number, cells in enumerate(sheet_rows, start=1)
        )
        table_records = dropwhile(
            lambda record: not record[1].strip(CELL_DELIMITER), islice(records, options.skip, None)
        )
        super().__init__(Grid(table_records, options.header, input_schema), options, input_schema)
        self._sheet_rows = sheet_rows
        self._fill_merged_ranges(merged_ranges)
        self._warn_of_error_cells()

    def get_cells(self, index: int) -> list[object]:
        return list(map(_convert_cell, self._get_sheet_column(index)))

    def get_typed_cells(self, index: int, column_type: ColumnType | None) -> Sequence[object]:
        column = self.get_column(index, column_type or ColumnType("any"))
        if column.categories is None:
            return column.to_list()
        return [_format_cell(cell) or None for cell in self._get_sheet_column(index)]

    def format_like_column(self, index: int, values: Sequence[object]) -> Sequence[object]:
        return values

    def _get_sheet_column(self, index: int) -> list[object]:
        column_index = self._grid_indices[index]
        return [self._sheet_rows[line - 1][column_index] for line in self.grid.line_numbers]

    def _get_text_cells(self, index: int) -> pa.ChunkedArray:
        import pyarrow as pa

        text_cells = [cell for cell in self._get_sheet_column(index) if isinstance(cell, str)]
        return pa.chunked_array([text_cells], pa.string())

    def _get_source(self, index: int) -> SourceColumn:
        return SourceColumn(self.get_cells(index), self._text_options)

    def _fill_merged_ranges(self, merged_ranges: list[_CellRange]) -> None:
        """Copy the value of each range that starts in a data row to the range's other cells."""
        rows = self._sheet_rows
        data_lines = set(self.grid.line_numbers)
        for (first_row, first_column), (last_row, last_column) in merged_ranges:
            if first_row + 1 not in data_lines:
                continue
            row_indices = range(first_row, min(last_row + 1, len(rows)))
            column_indices = range(first_column, min(last_column + 1, len(rows[0])))
            for row_index, column_index in product(row_indices, column_indices):
                rows[row_index][column_index] = rows[first_row][first_column]

    def _warn_of_error_cells(self) -> None:
        """Warn of the first formula error in each column, unless it is a missing marker."""
        from python_calamine import CellError

        missing_markers = (_NOT_AVAILABLE_ERROR, *self._options.na)
        for index in range(self.n_columns):
            for row_index, cell in enumerate(self._get_sheet_column(index)):
                if isinstance(cell, CellError) and cell.value not in missing_markers:
                    warn_user(
                        f"Column {self.get_column_name(index)!r} contains the formula error "
                        f"{cell.value!r} on {self.describe_row(row_index)}. Correct the cell, or "
                        "add the error to `na`."
                    )
                    break


def open_workbook(
    content: bytes, options: ReadOptions, input_schema: InputSchema | None
) -> WorkbookReader:
    """Load the sheet `options.sheet` of a workbook, or its only visible sheet with a table."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

    with translate_errors("invalid workbook", CalamineError):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = _select_sheet(workbook, options.sheet)
        sheet_rows = sheet.to_python(
            skip_empty_area=False, preserve_errors=True, empty_as_none=True
        )
    try:
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # Calamine does not report the merged ranges of .ods files.
        merged_ranges = []
    return WorkbookReader(
        cast(list[list[object]], sheet_rows), merged_ranges, options, input_schema
    )


def _select_sheet(workbook: CalamineWorkbook, sheet: str | None) -> CalamineSheet:
    from python_calamine import SheetVisibleEnum

    load_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=True)
    names = workbook.sheet_names
    if sheet is None:
        visible_sheets = [
            load_sheet(metadata.name)
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        ]
        return _select_table_sheet(visible_sheets)
    if sheet in names:
        return load_sheet(sheet)
    if sheet.isdecimal() and int(sheet) < len(names):
        return load_sheet(names[int(sheet)])
    raise InputError(f"the workbook has no sheet {sheet!r}. Set `sheet` to one of {names}")


def _select_table_sheet(sheets: list[CalamineSheet]) -> CalamineSheet:
    """Return the only sheet with at least 2 rows and 2 columns, or else the first non-empty one."""
    if not sheets:
        raise DataFormatError("the workbook has no visible sheet. Select one with `sheet`")
    table_sheets = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    if len(table_sheets) > 1:
        names = [sheet.name for sheet in table_sheets]
        raise DataFormatError(f"the sheets {names} each contain a table. Select one with `sheet`")
    if table_sheets:
        return table_sheets[0]
    return next((sheet for sheet in sheets if sheet.height), sheets[0])


def _convert_cell(cell: object) -> object:
    """Return `cell`, with a whole number as an int and a formula error as its text."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < _MAX_EXACT_INTEGER else cell
    if cell is None or isinstance(cell, str | int | dt.date | dt.time | dt.timedelta):
        return cell
    return cast("CellError", cell).value


def _format_cell(cell: object) -> str:
    return "" if cell is None else str(_convert_cell(cell)).replace(CELL_DELIMITER, "")
