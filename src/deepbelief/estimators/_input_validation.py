"""Conversion and validation of input rows and sample weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from deepbelief.data.column_table import ColumnTable, RawRows
from deepbelief.data.column_type import CATEGORY_TYPES, ColumnType
from deepbelief.data.dataframes import (
    get_column_names,
    get_library_name,
    is_dataframe,
    iter_source_columns,
)
from deepbelief.data.disk_storage import open_memmap_file
from deepbelief.data.source_column import SourceColumn
from deepbelief.data.table_parsing import (
    declare_categorical,
    infer_columns,
    parse_columns,
    reparse_table,
)
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.feature_encoder import EncodedRows, FeatureEncoder
from deepbelief.preprocessing.unit_selection import VisibleKinds, get_requested_kinds
from deepbelief.utils.errors import reraise_as_input_error, warn_user
from deepbelief.utils.matrices import LazyMatrix, Matrix, fits_in_memory

type RowsLike = Any
"""An array, nested lists, a sparse matrix, a data frame, a tensor, or the X of `read_table`."""

_NUMERIC_DTYPES = [np.float64, np.float32, np.uint8, np.bool_, np.int8, np.int16, np.uint16]
_PARSED_DTYPE_KINDS = "OUSTMm"


@dataclass(frozen=True)
class InputColumns:
    """The input columns of a fitted model, and their encoder."""

    encoder: FeatureEncoder
    feature_names: np.ndarray | None = None

    @cached_property
    def names(self) -> Sequence[Any]:
        """The name of each column, or its index if `feature_names` is None."""
        return get_names_or_indices(self.feature_names, len(self.encoder.schema.categories))

    def validate_rows(self, X: RowsLike, estimator_name: str) -> RawRows:
        """Return `X` in the fitted column order. If `X` has names, ignored columns are optional."""
        if self.feature_names is None and _is_numeric_matrix(X, len(self.names)):
            return X  # Fast path: `match_columns` is slower than predicting one row.
        column_types = self.encoder.schema.column_types_for_parsing
        return match_columns(X, self.feature_names, column_types, estimator_name)

    def encode_rows(self, X: RowsLike, estimator_name: str) -> EncodedRows:
        return self.encoder.encode(self.validate_rows(X, estimator_name), self.names)


def get_names_or_indices(feature_names: np.ndarray | None, n_columns: int) -> Sequence[Any]:
    return range(n_columns) if feature_names is None else feature_names.tolist()


def get_feature_names(rows: RawRows) -> np.ndarray | None:
    return np.array(rows.names, object) if isinstance(rows, ColumnTable) and rows.names else None


def convert_rows(X: RowsLike, estimator_name: str, visible: VisibleKinds = "auto") -> RawRows:
    """Return `X` as a numeric matrix, or as a table whose column types are inferred.

    The columns that `visible` declares categorical keep their exact codes.
    """
    may_have_codes = visible == "categorical" or not isinstance(visible, str)
    rows = _convert_container(X, estimator_name, may_have_codes)
    if not isinstance(rows, ColumnTable) and not _requires_parsing(rows):
        return rows
    names = _get_input_names(rows)
    labels: Sequence[Any] = names or range(rows.shape[1])
    categorical = set(
        np.flatnonzero(get_requested_kinds(visible, labels) == "categorical").tolist()
    )
    if isinstance(rows, ColumnTable):
        return declare_categorical(rows, labels, categorical)
    sources = filter(None, _iter_sources(rows, range(len(labels))))
    columns = infer_columns(sources, labels, categorical)
    return ColumnTable.from_columns(columns, rows.shape, names=names, origin=_get_origin(rows))


def match_columns(
    X: RowsLike,
    feature_names: np.ndarray | None,
    column_types: Sequence[ColumnType | None],
    estimator_name: str,
) -> RawRows:
    """Parse `X` by `column_types`, matching its columns to `feature_names`, or else by index.

    A column whose type is None is not parsed, and is optional if columns are matched by name.
    """
    may_have_codes = any(
        column_type and column_type.logical_type in CATEGORY_TYPES for column_type in column_types
    )
    rows = _convert_container(X, estimator_name, may_have_codes)
    n_columns = len(column_types)
    input_names = _get_input_names(rows)
    indices: Sequence[int | None] = range(n_columns)
    if feature_names is not None and input_names:
        expected_names = _select_expected_columns(feature_names, input_names, column_types)
        if isinstance(rows, ColumnTable):
            rows = rows.select_by_name(expected_names)
        index_by_name = {name: index for index, name in enumerate(input_names)}
        indices = [None if name is None else index_by_name[name] for name in expected_names]
    elif rows.shape[1] != n_columns:
        raise InputError(
            f"X has {rows.shape[1]} features, but {estimator_name} is expecting {n_columns} "
            "features as input."
        )
    elif feature_names is not None and not (
        is_dataframe(rows) or isinstance(rows, ColumnTable | LazyMatrix)
    ):
        warn_user(
            f"X does not have valid feature names, but {estimator_name} was fitted with feature "
            "names"
        )

    labels = get_names_or_indices(feature_names, n_columns)
    if isinstance(rows, ColumnTable):
        return reparse_table(rows, labels, column_types)
    if not _requires_parsing(rows):
        return rows
    n_rows = rows.shape[0]
    columns = parse_columns(_iter_sources(rows, indices), labels, column_types, n_rows)
    return ColumnTable.from_columns(columns, (n_rows, n_columns), origin=_get_origin(rows))


def _convert_container(X: RowsLike, estimator_name: str, may_have_codes: bool) -> RowsLike:
    """Return `X` as a data frame, a `ColumnTable` or a 2-D matrix. Its values are not checked.

    With `may_have_codes`, integers that float64 would round are kept as objects.
    """
    if hasattr(type(X), "detach"):  # A PyTorch tensor, recognized without importing PyTorch.
        X = X.detach().cpu().numpy()
    if isinstance(X, np.memmap) and X.ndim == 2 and not fits_in_memory(X.size, 1, X.itemsize):
        X = open_memmap_file(X)
    if is_dataframe(X):
        if 0 in X.shape:
            raise InputError(
                f"The data frame must have at least one row and one column; got shape {X.shape}."
            )
        return X
    if isinstance(X, ColumnTable | LazyMatrix):
        return X
    with reraise_as_input_error():
        if not isinstance(X, np.ndarray) and not sparse.issparse(X):
            X = _convert_sequence(X)
        if may_have_codes and _has_large_integers(X):
            X = X.astype(object)
        if isinstance(X, np.ma.MaskedArray):
            X = _fill_masked_cells(X)
        if X.dtype.kind == "T":  # `check_array` does not support variable-width strings.
            X = X.astype(object)
        is_numeric = X.dtype.kind not in _PARSED_DTYPE_KINDS
        X = check_array(
            X,
            accept_sparse="csr",
            dtype=_NUMERIC_DTYPES if is_numeric else None,
            ensure_all_finite=False,
            estimator=estimator_name,
            input_name="X",
        )
        return _canonicalize_sparse(X)


def _has_large_integers(matrix: Matrix) -> bool:
    if not isinstance(matrix, np.ndarray) or matrix.dtype.kind not in "iu" or not matrix.size:
        return False
    return max(int(matrix.max()), -int(matrix.min())) > 2**53


def _fill_masked_cells(array: np.ma.MaskedArray) -> np.ndarray:
    """Return `array` with NaN in its masked cells."""
    if not np.ma.is_masked(array):
        return array.data
    is_numeric = array.dtype.kind not in _PARSED_DTYPE_KINDS
    dtype = np.result_type(array.dtype, np.float32) if is_numeric else object
    return np.ma.filled(array.astype(dtype), np.nan)


def _requires_parsing(rows: RowsLike) -> bool:
    return is_dataframe(rows) or (
        isinstance(rows, np.ndarray) and rows.dtype.kind in _PARSED_DTYPE_KINDS
    )


def _get_input_names(rows: RowsLike) -> list[str] | None:
    if isinstance(rows, ColumnTable):
        return rows.names
    return get_column_names(rows) if is_dataframe(rows) else None


def _get_origin(rows: RowsLike) -> str:
    return get_library_name(rows) if is_dataframe(rows) else "array"


def _iter_sources(rows: RowsLike, indices: Iterable[int | None]) -> Iterable[SourceColumn | None]:
    """Return the columns of a data frame or array. An array's dtype declares no column's type."""
    if is_dataframe(rows):
        return iter_source_columns(rows, indices)
    return (None if index is None else SourceColumn(rows[:, index]) for index in indices)


def validate_hidden_values(H: RowsLike, n_hidden: int) -> Matrix:
    with reraise_as_input_error():
        matrix = check_array(H, accept_sparse="csr", dtype=_NUMERIC_DTYPES, input_name="H")
        matrix = _canonicalize_sparse(matrix)
    if matrix.shape[1] != n_hidden:
        raise InputError(f"`H` has {matrix.shape[1]} columns; expected {n_hidden} hidden features.")
    return matrix


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return weights of shape (n_rows,), scaled to a maximum of 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    with reraise_as_input_error():
        weights = check_array(
            sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight"
        )
    if weights.shape != (n_rows,):
        raise InputError(f"`sample_weight` has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0:
        raise InputError(f"Negative values in `sample_weight` are invalid; got {weights.min():g}.")
    if not weights.any():
        raise InputError("Every value of `sample_weight` is zero; at least one must be positive.")
    return weights / weights.max()


def _is_numeric_matrix(X: RowsLike, n_columns: int) -> bool:
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _NUMERIC_DTYPES
    return is_matrix and len(X) > 0 and X.shape[1] == n_columns


def _select_expected_columns(
    feature_names: np.ndarray,
    available_names: Sequence[str],
    column_types: Sequence[ColumnType | None],
) -> list[str | None]:
    """Return `feature_names`, with None wherever `column_types` has None."""
    expected = [
        None if column_type is None else name
        for name, column_type in zip(feature_names, column_types, strict=True)
    ]
    available = {None, *available_names}
    if missing_names := [name for name in expected if name not in available]:
        raise InputError(
            f"X lacks the columns {missing_names[:20]}, which the model was trained on. If their "
            "values are unknown, add them as empty columns."
        )
    return expected


def _convert_sequence(rows: ArrayLike) -> np.ndarray:
    """Return `rows` as an object array if it has text, so that numbers do not become strings."""
    # Testing before the conversion avoids padding every cell to the longest string.
    if isinstance(rows, list | tuple) and any(
        isinstance(row, list | tuple) and str in map(type, row) for row in rows
    ):
        return np.asarray(rows, object)
    array = np.asarray(rows)
    return np.asarray(rows, object) if array.dtype.kind == "U" else array


def _canonicalize_sparse(matrix: Matrix) -> Matrix:
    """Return sparse input as CSR with valid indices and no duplicate entries."""
    if not sparse.issparse(matrix):
        return matrix
    csr = sparse.csr_array(matrix)
    csr.check_format()
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr
