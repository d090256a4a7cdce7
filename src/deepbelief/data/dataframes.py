"""Conversion between `ColumnTable` and pandas, Polars or PyArrow data frames, through Narwhals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from deepbelief.data.column_table import ColumnTable
from deepbelief.data.source_column import SourceColumn

if TYPE_CHECKING:
    import pandas as pd


type NativeFrame = Any
"""A data frame of any library that Narwhals supports; those libraries are optional."""


def is_dataframe(X: object) -> bool:
    return nw.dependencies.is_into_dataframe(X)


def get_column_labels(X: NativeFrame) -> list[Any]:
    """Return the column labels, which in pandas can be of any hashable type."""
    return list(nw.from_native(X, eager_only=True).columns)


def get_column_names(X: NativeFrame) -> list[str] | None:
    """Return the column labels as strings, or None if they are the integers 0 to n - 1."""
    labels = get_column_labels(X)
    return None if set(labels) == set(range(len(labels))) else list(map(str, labels))


def get_library_name(X: NativeFrame) -> str:
    return nw.from_native(X, eager_only=True).implementation.name.lower()


def iter_source_columns(
    X: NativeFrame, indices: Iterable[int | None]
) -> Iterator[SourceColumn | None]:
    """Yield the column at each of `indices`, or None for an index of None."""
    frame = nw.from_native(X, eager_only=True)
    labels = frame.columns
    for index in indices:
        yield None if index is None else _extract_cells(frame.get_column(labels[index]))


def _extract_cells(series: nw.Series[Any]) -> SourceColumn:
    if series.implementation.is_pandas():
        return _extract_pandas_cells(series.to_native())
    if series.dtype in (nw.Object, nw.Int128, nw.UInt128):  # Arrow has no such types.
        return SourceColumn(series.to_list())
    return SourceColumn(series.to_arrow(), is_typed=True)


def _extract_pandas_cells(series: pd.Series) -> SourceColumn:
    import pandas as pd
    import pyarrow as pa

    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if isinstance(series.dtype, pd.CategoricalDtype):
        # With missing values, `Series.tolist` converts integer intervals to floats.
        values = [*series.cat.categories.tolist(), None]
        cells = [values[code] for code in series.cat.codes.tolist()]
        return SourceColumn(cells, is_typed=True, is_categorical=True)
    if isinstance(series.dtype, pd.IntervalDtype):
        return SourceColumn(series.tolist(), is_typed=True, is_categorical=True)
    if isinstance(series.dtype, np.dtype):
        return SourceColumn(series.to_numpy(), is_typed=series.dtype.kind != "O")
    return SourceColumn(pa.array(series), is_typed=True)


def convert_to_dataframe(
    table: ColumnTable, library: str, names: Sequence[str] | None
) -> NativeFrame:
    """Build a data frame of the module `library`. `names=None` gives pandas' integer labels."""
    n_columns = table.shape[1]
    labels = names or [str(index) for index in range(n_columns)]
    columns = {label: table.get_column(index).to_list() for index, label in enumerate(labels)}
    frame = nw.from_dict(columns, backend=import_module(library))
    # Only pandas supports categories that are not strings.
    categorical_columns = [
        frame[label].cast(nw.Categorical)
        for label, logical_type in zip(labels, table.logical_types, strict=True)
        if logical_type == "category" and (library == "pandas" or frame[label].dtype == nw.String)
    ]
    if categorical_columns:
        frame = frame.with_columns(categorical_columns)
    native_frame = frame.to_native()
    if names is None:
        native_frame.columns = range(n_columns)
    return native_frame
