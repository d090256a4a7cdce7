"""Copies of arrays and data frames in which some cells are replaced and all others are exact."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike

from deepbelief.data.column_table import format_value
from deepbelief.data.column_type import Notation
from deepbelief.data.dataframes import NativeFrame
from deepbelief.data.source_column import SourceColumn
from deepbelief.data.value_formatting import format_like_cells
from deepbelief.exceptions import InputError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa


_MAX_EXACT_INTEGER = 2**53
_CONVERSION_ERRORS = (TypeError, ValueError, ArithmeticError)


class ImputedCells(NamedTuple):
    """New values for the missing cells of one column."""

    column: int
    """The index of the column."""
    rows: np.ndarray
    values: list[Any]


def replace_array_cells(X: ArrayLike, updates: Sequence[ImputedCells]) -> np.ndarray:
    """Return a copy of `X` with `updates` applied. Its dtype is kept unless it cannot hold them."""
    array = _copy_array(X)
    is_text = array.dtype.kind in "UST"
    text_kind = array.dtype.kind
    is_number = [isinstance(update.values[0], int | float) for update in updates]
    if is_text or (array.dtype.kind in "biuf" and not all(is_number)):
        array = array.astype(object)
    for column, rows, values in updates:
        if is_text:
            values = list(map(format_value, values))
        elif array.dtype.kind in "biu":
            values = list(map(round, values))
        array[rows, column] = values
    return array.astype(text_kind) if is_text else array


def replace_frame_cells(X: NativeFrame, updates: Sequence[ImputedCells]) -> NativeFrame:
    """Return a copy of `X` with `updates` applied, in time linear in its size.

    Each column keeps its dtype. If that cannot hold the new values, a pandas column becomes an
    object column, and an all-null Polars or Arrow column takes the type of the values.
    """
    if nw.dependencies.is_pandas_dataframe(X):
        return _replace_in_pandas_frame(X, updates)
    if nw.dependencies.is_polars_dataframe(X):
        columns = _update_columns(X.get_columns(), updates, _replace_in_polars_series)
        return type(X)(columns)
    return _replace_in_arrow_table(X, updates)


def format_for_text_column(
    update: ImputedCells, source: SourceColumn, notation: Notation
) -> ImputedCells:
    """Return `update` with its values as text in `notation`, if `source` is untyped text."""
    if source.is_typed or isinstance(update.values[0], str):
        return update
    if not any(isinstance(cell, str) for cell in source.encode_distinct().values):
        return update
    values = list(format_like_cells(update.values, source, notation))
    if notation.decimal == "," and isinstance(values[0], float):
        values = [format_value(value).replace(".", ",") for value in values]
    return update._replace(values=values)


def _copy_array(X: ArrayLike) -> np.ndarray:
    """Return `X` as a new array, of objects if NumPy's inferred dtype would change a value."""
    if isinstance(X, np.ma.MaskedArray):
        return X.copy()
    if hasattr(X, "detach"):  # A PyTorch tensor, recognized without importing PyTorch.
        X = X.detach().cpu()
    array = np.asarray(X)
    has_large_values = array.dtype.kind == "f" and (np.abs(array) >= _MAX_EXACT_INTEGER).any()
    if isinstance(X, Sequence) and (array.dtype.kind == "U" or has_large_values):
        return np.array(X, object)
    return array.copy()


def _update_columns[ColumnT](
    columns: list[ColumnT],
    updates: Sequence[ImputedCells],
    replace_cells: Callable[[ColumnT, ImputedCells], ColumnT],
) -> list[ColumnT]:
    for update in updates:
        columns[update.column] = replace_cells(columns[update.column], update)
    return columns


def _convert_value(value: Any, dtype: nw.dtypes.DType) -> Any:
    """Return `value` as the Python type of the cells of `dtype`."""
    match dtype:
        case nw.String() | nw.Categorical() | nw.Enum():
            return format_value(value)
        case nw.Decimal():
            return Decimal(f"{Decimal(str(value)):.{dtype.scale}f}")
        case nw.Date() if isinstance(value, dt.datetime):
            return value.date()
        case nw.Datetime() if type(value) is dt.date:
            return dt.datetime.combine(value, dt.time())
        case nw.Datetime(time_zone=None) if isinstance(value, dt.datetime):
            return value.replace(tzinfo=None)
        case nw.Datetime() if isinstance(value, dt.datetime):
            return value.replace(tzinfo=value.tzinfo or dt.UTC)
        case nw.Boolean() if isinstance(value, int | float):
            return bool(round(value))
    if dtype.is_integer():
        return round(Decimal(value))  # `Decimal` is exact for the text of a large integer.
    return float(value) if dtype.is_float() else value


def _make_gather_indices(n_rows: int, rows: np.ndarray) -> np.ndarray:
    """Return indices into a column followed by its new values, which put those at `rows`."""
    indices = np.arange(n_rows)
    indices[rows] = n_rows + np.arange(len(rows))
    return indices


def _make_dtype_error(update: ImputedCells, dtype: object) -> InputError:
    return InputError(
        f"The column at index {update.column} has the dtype {dtype}, which cannot hold imputed "
        f"values such as {update.values[0]!r}. Cast it to the dtype that it had in training."
    )


def _replace_in_polars_series(series: pl.Series, update: ImputedCells) -> pl.Series:
    import polars as pl

    dtype = nw.from_native(series, series_only=True).dtype
    try:
        values = [_convert_value(value, dtype) for value in update.values]
        if isinstance(series.dtype, pl.Enum):
            series = series.cast(pl.Enum(list(dict.fromkeys([*series.dtype.categories, *values]))))
        new_cells = pl.Series(values, dtype=None if series.dtype == pl.Null else series.dtype)
    except _CONVERSION_ERRORS as error:
        if series.null_count() < len(series):
            raise _make_dtype_error(update, series.dtype) from error
        new_cells = pl.Series(update.values)
    all_cells = pl.concat([series.cast(new_cells.dtype), new_cells])
    return all_cells.gather(_make_gather_indices(len(series), update.rows))


def _replace_in_arrow_table(table: pa.Table, updates: Sequence[ImputedCells]) -> pa.Table:
    import pyarrow as pa

    columns = _update_columns(table.columns, updates, _replace_in_arrow_column)
    fields = [
        field.with_type(column.type) for field, column in zip(table.schema, columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


def _replace_in_arrow_column(column: pa.ChunkedArray, update: ImputedCells) -> pa.ChunkedArray:
    import pyarrow as pa

    if pa.types.is_string_view(column.type):  # `take` has no kernel for this type.
        return _replace_in_arrow_column(column.cast(pa.large_string()), update).cast(column.type)
    is_dictionary = pa.types.is_dictionary(column.type)
    value_type = column.type.value_type if is_dictionary else column.type
    dtype = nw.from_native(pa.chunked_array([], value_type), series_only=True).dtype
    try:
        values = [_convert_value(value, dtype) for value in update.values]
        new_cells = pa.array(values, value_type)
    except _CONVERSION_ERRORS as error:
        if column.null_count < len(column):
            raise _make_dtype_error(update, column.type) from error
        new_cells = pa.array(update.values)
        column = pa.chunked_array([pa.nulls(len(column), new_cells.type)])
    if pa.types.is_dictionary(column.type):
        new_cells = new_cells.dictionary_encode().cast(column.type)
    all_cells = pa.chunked_array([*column.chunks, new_cells])
    return all_cells.take(_make_gather_indices(len(column), update.rows))


def _replace_in_pandas_frame(frame: pd.DataFrame, updates: Sequence[ImputedCells]) -> pd.DataFrame:
    import pandas as pd

    columns = [series for _, series in frame.items()]
    result = pd.concat(_update_columns(columns, updates, _replace_in_pandas_series), axis=1).copy()
    result.columns = frame.columns
    return result


def _replace_in_pandas_series(series: pd.Series, update: ImputedCells) -> pd.Series:
    import pandas as pd
    import pyarrow as pa

    if isinstance(series.dtype, pd.ArrowDtype):
        column = _replace_in_arrow_column(pa.chunked_array(pa.array(series)), update)
        return pd.Series(pd.arrays.ArrowExtensionArray(column), series.index)
    if isinstance(series.dtype, pd.SparseDtype):
        dense_series = _replace_in_pandas_series(series.sparse.to_dense(), update)
        return dense_series.astype(pd.SparseDtype(dense_series.dtype, series.dtype.fill_value))
    try:
        dtype = _get_pandas_value_dtype(series)
        values = [_convert_value(value, dtype) for value in update.values]
        if isinstance(series.dtype, pd.CategoricalDtype):
            # The model holds categories such as intervals and timestamps as text.
            category_by_text = {format_value(value): value for value in series.cat.categories}
            values = [category_by_text.get(value, value) for value in values]
            series = series.cat.add_categories(sorted(set(values) - set(series.cat.categories)))
        new_cells = pd.array(values, series.dtype)
    except _CONVERSION_ERRORS:
        series = series.astype(object)
        new_cells = pd.array(update.values, object)
    series = series.copy()
    series.iloc[update.rows] = new_cells
    return series


def _get_pandas_value_dtype(series: pd.Series) -> nw.dtypes.DType:
    """Return the dtype of the values of `series`, or of its categories."""
    import pandas as pd

    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.cat.categories.to_series()
    if series.dtype != object:
        return nw.from_native(series, series_only=True).dtype
    match pd.api.types.infer_dtype(series.dropna()):
        case "string":
            return nw.String()
        case "integer":
            return nw.Int64()
        case "decimal":
            exponent = min(value.as_tuple().exponent for value in series.dropna())
            return nw.Decimal(scale=max(-exponent, 0))
    return nw.Object()
