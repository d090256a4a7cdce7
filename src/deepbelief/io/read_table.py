"""The public entry point for reading a table."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from deepbelief.data.column_table import RawRows
from deepbelief.exceptions import DataFormatError
from deepbelief.io.options import ReadOptions
from deepbelief.io.table_reading import parse_table
from deepbelief.io.targets import (
    get_class_labels,
    get_labeled_mask,
    get_regression_targets,
    infer_task,
)
from deepbelief.utils.atomic_write import PathLike


def read_table(
    path: PathLike,
    target: str | int | Sequence[str | int] | None = None,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip: int = 0,
    header: bool | None = None,
    na: str | float | Sequence[str | float] = (),
    sheet: str | int | None = None,
    date_format: str | None = None,
    id: str | int | Sequence[str | int] = (),
    ignore: str | int | Sequence[str | int] = (),
    categorical: str | int | Sequence[str | int] = (),
) -> RawRows | tuple[RawRows, np.ndarray]:
    """Read a file, or a directory of shards, as the input of an estimator.

    The format is detected from the file's first bytes: delimited text, Excel, OpenDocument,
    Parquet, .npy, .npz, IDX or FASTA, each optionally compressed with gzip. `sep` and `encoding`
    apply to text files, `sheet` to workbooks, and `decimal`, `thousands`, `skip`, `header` and
    `date_format` to both. An option that does not apply to the format raises `InputError`.

    Parameters
    ----------
    path : str or path-like
        A file, or a directory whose files are concatenated in the natural order of their names
        ("part-2" before "part-10"). "-" is standard input.
        "FILE.npz:NAME" selects one array of an archive.
    target : str, int or sequence of these, optional
        The names or indices of the target columns. Negative indices count from the end.
    sep : str, optional
        The field separator of a text file, one character. Detected by default.
    decimal : {".", ","}, optional
        The decimal separator. Detected by default.
    thousands : {".", ",", " ", "'"}, optional
        The thousands separator. "." and "," imply that the other is the decimal separator.
    encoding : str, default "utf-8"
        The encoding of a text file. It is never detected.
    skip : int, default 0
        The number of lines to skip at the start of the file.
    header : bool, optional
        Whether the table's first row contains column names. Detected by default.
    na : str, number or sequence of these, default ()
        Additional markers of a missing value, such as "-999". In text columns they replace the
        default markers, except for "?" and the empty cell.
    sheet : str or int, optional
        The name of a workbook's sheet, or its index. The default is the only visible sheet
        that contains a table.
    date_format : str, optional
        The `strptime` format of date columns, such as "%d/%m/%Y". Detected by default.
    id : str, int or sequence of these, default ()
        The names or indices of identifier columns, which are excluded from X.
    ignore : str, int or sequence of these, default ()
        The names or indices of other columns to exclude from X.
    categorical : str, int or sequence of these, default ()
        The names or indices of columns to read as categories, even if they contain numbers.

    Returns
    -------
    X : array, sparse matrix or table of shape (n_samples, n_features)
        The features, in a container that every estimator accepts. Data that does not fit in memory
        stays on disk, and estimators stream it.
    y : ndarray of shape (n_samples,) or (n_samples, n_targets)
        Returned only with `target`. Class labels if there is one target that contains text, at
        most 2 distinct values, or at most 20 distinct integers that average at least 4 rows each.
        Otherwise float64 values.

    Raises
    ------
    DataFormatError
        If the file is malformed or ambiguous, or a target is missing. The message names the option
        that resolves an ambiguity.
    """
    options = ReadOptions(
        sep=sep,
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        skip=skip,
        header=header,
        na=_convert_to_strings(na),
        sheet=None if sheet is None else str(sheet),
        date_format=date_format,
        id=_convert_to_strings(id),
        ignore=_convert_to_strings(ignore),
    )
    target_columns = _convert_to_strings(target)
    table = parse_table(
        os.fspath(path), options, target_columns, categorical=_convert_to_strings(categorical)
    )
    if not target_columns:
        return table.values

    is_labeled = get_labeled_mask(table.targets)
    if not is_labeled.all():
        raise DataFormatError(f"Row {is_labeled.argmin()} of {path} has no target.")
    is_classification, _ = infer_task(table.targets, False)
    if is_classification:
        return table.values, get_class_labels(table.targets, is_labeled)
    return table.values, get_regression_targets(table.targets, is_labeled)


def _convert_to_strings(values: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    """Return one value or a collection of `values` as strings. None gives an empty tuple."""
    if values is None:
        return ()
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (str(values),)
    return tuple(map(str, values))
