"""Imputation of missing values with an RBM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from deepbelief.data.cell_replacement import (
    ImputedCells,
    format_for_text_column,
    replace_array_cells,
    replace_frame_cells,
)
from deepbelief.data.column_table import ColumnTable
from deepbelief.data.dataframes import (
    NativeFrame,
    convert_to_dataframe,
    get_column_labels,
    get_column_names,
    is_dataframe,
    iter_source_columns,
)
from deepbelief.estimators._constraints import RandomState, allow_integers, make_rng
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._rbm_wrapper_base import BaseRbmWrapper
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.feature_encoder import EncodedRows
from deepbelief.utils.matrices import LazyMatrix


class _IncompleteRows(NamedTuple):
    indices: np.ndarray
    encoded: EncodedRows
    is_missing: np.ndarray
    """A mask of shape (len(indices), n_columns). False in ignored columns."""


@dataclass(eq=False, repr=False)
class RBMImputer(OneToOneFeatureMixin, TransformerMixin, BaseRbmWrapper):
    """Imputes each missing value from the rest of its row, by inference in an RBM of the table.

    The result has the type of the input, and every known value is unchanged. Ignored columns keep
    their missing values. The parameters are those of `RBM`.

    The imputations of `transform` are shrunk toward the column means, by weights that are fitted
    on the validation rows.
    """

    _is_imputer = True

    def transform(self, X: RowsLike) -> Any:
        """Impute the most probable category, or the expected value of a numeric column.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray or data frame of shape (n_rows, n_columns)
            With the columns of `X`, or after `set_output` those of `get_feature_names_out`.
        """
        imputed_cells = self.impute_cells(X)
        container = self._get_output_container()
        if container == "default":
            return self._copy_with_cells(X, imputed_cells)
        # scikit-learn assigns the output names by index.
        result = self._copy_with_cells(self._select_fitted_columns(X), imputed_cells)
        return _convert_frame(result, container) if is_dataframe(result) else result

    def sample(
        self, X: RowsLike, n_draws: int = 5, *, random_state: RandomState = None
    ) -> list[Any]:
        """Draw the missing values from their conditional distribution, for multiple imputation.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
        n_draws : int
        random_state : int, NumPy generator or None

        Returns
        -------
        list of `n_draws` arrays or data frames of shape (n_rows, n_columns)
        """
        draws = self.sample_cells(X, n_draws, random_state)
        return [self._copy_with_cells(X, cells) for cells in draws]

    def impute_cells(self, X: RowsLike) -> list[ImputedCells]:
        """Return only the values that `transform` inserts.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)

        Returns
        -------
        list of ImputedCells
            One for each column that has missing values.
        """
        incomplete_rows = self._find_incomplete_rows(X)
        if incomplete_rows is None:
            return []
        rows = incomplete_rows.encoded
        table = self.encoder_.make_table(self._select_engine(rows.cells), rows)
        means = table.map(self._state.get_marginalizer(table.engine).estimate_posterior_means, 1)
        shrinkage = self.rbm_._state.imputation_shrinkage
        if shrinkage is None:
            completed_table = self.encoder_.decode_table(means, match_format=True)
        else:
            completed_table = shrinkage.decode_means(self.encoder_, means)
        return _extract_cells(incomplete_rows, completed_table)

    def sample_cells(
        self, X: RowsLike, n_draws: int, random_state: RandomState = None
    ) -> list[list[ImputedCells]]:
        """Return only the values that `sample` inserts.

        Parameters
        ----------
        X, n_draws, random_state
            As in `sample`.

        Returns
        -------
        list of `n_draws` lists of ImputedCells
        """
        allow_integers(1).check_value("n_draws", n_draws)
        rng = make_rng(random_state)
        incomplete_rows = self._find_incomplete_rows(X)
        if incomplete_rows is None:
            return [[] for _ in range(n_draws)]
        samples = self.rbm_._sample_table(
            n_draws * len(incomplete_rows.indices), rng, incomplete_rows.encoded
        )
        return [
            _extract_cells(incomplete_rows, samples.select_rows(slice(draw, None, n_draws)))
            for draw in range(n_draws)
        ]

    def _find_incomplete_rows(self, X: RowsLike) -> _IncompleteRows | None:
        _, rows = self._encode_input(X)
        if isinstance(rows.cells, LazyMatrix):
            raise InputError(
                "Imputation requires rows that fit in memory. Pass `X` in smaller batches."
            )
        if not rows.has_missing:
            return None
        schema = self.encoder_.schema
        is_missing = np.isnan(rows.cells) & (schema.sizes > 0)
        indices = np.flatnonzero(is_missing.any(axis=1))
        if not len(indices):  # The only missing units are unknown categories, which are kept.
            return None
        cells = rows.cells[indices]
        return _IncompleteRows(
            indices, EncodedRows(cells, schema.expand_to_units(cells), True), is_missing[indices]
        )

    def _copy_with_cells(self, X: RowsLike, imputed_cells: Sequence[ImputedCells]) -> Any:
        if sparse.issparse(X):  # Sparse input cannot have missing values.
            return X.copy()
        if is_dataframe(X):
            return self._copy_frame_with_cells(X, imputed_cells)
        if isinstance(X, ColumnTable):
            cells = self._reindex_cells(imputed_cells, X.names)
            return replace_array_cells(X.to_array().astype(object), cells)
        return replace_array_cells(X, imputed_cells)

    def _copy_frame_with_cells(
        self, X: NativeFrame, imputed_cells: Sequence[ImputedCells]
    ) -> NativeFrame:
        column_types = self.encoder_.schema.column_types_for_parsing
        updates = self._reindex_cells(imputed_cells, get_column_names(X))
        sources = iter_source_columns(X, [update.column for update in updates])
        formatted_updates = []
        for cells, update, source in zip(imputed_cells, updates, sources, strict=True):
            column_type = column_types[cells.column]
            assert source is not None
            assert column_type is not None  # Ignored columns are not imputed.
            formatted_updates.append(format_for_text_column(update, source, column_type.notation))
        return replace_frame_cells(X, formatted_updates)

    def _reindex_cells(
        self, imputed_cells: Sequence[ImputedCells], input_names: Sequence[str] | None
    ) -> Sequence[ImputedCells]:
        """Return `imputed_cells` with the model's column indices mapped to `input_names`."""
        feature_names = self._state.columns.feature_names
        if feature_names is None or not input_names:
            return imputed_cells
        index_by_name = {name: index for index, name in enumerate(input_names)}
        return [
            cells._replace(column=index_by_name[feature_names[cells.column]])
            for cells in imputed_cells
        ]

    def _get_output_container(self) -> str:
        """Return the container that `set_output` or scikit-learn's configuration selects."""
        output_config = getattr(self, "_sklearn_output_config", {})
        return output_config.get("transform", get_config()["transform_output"])

    def _select_fitted_columns(self, X: RowsLike) -> RowsLike:
        """Return `X` with the fitted columns in order. An absent ignored column is all-missing."""
        feature_names = self._state.columns.feature_names
        if feature_names is None:
            return X
        names = feature_names.tolist()
        if isinstance(X, ColumnTable) and X.names:
            X = convert_to_dataframe(X, self._get_output_container(), X.names)
        if not is_dataframe(X) or not (input_names := get_column_names(X)):
            return X
        frame = nw.from_native(X, eager_only=True).rename(
            dict(zip(get_column_labels(X), input_names, strict=True))
        )
        absent_names = set(self.ignored_columns_) - set(input_names)
        frame = frame.with_columns(**{name: nw.lit(None) for name in absent_names})
        return frame.select(names).to_native()


def _convert_frame(X: NativeFrame, library: str) -> NativeFrame:
    """Return `X` as a "pandas" or "polars" frame. scikit-learn's conversion loses the dtypes."""
    frame = nw.from_native(X, eager_only=True)
    if library == "polars":
        return frame.to_polars()
    if frame.implementation.is_pandas():
        return X
    return frame.to_arrow().to_pandas(integer_object_nulls=True)


def _extract_cells(
    incomplete_rows: _IncompleteRows, completed_table: ColumnTable
) -> list[ImputedCells]:
    imputed_cells = []
    for index in np.flatnonzero(incomplete_rows.is_missing.any(axis=0)).tolist():
        is_missing = incomplete_rows.is_missing[:, index]
        column = completed_table.get_column(index)
        values = column._replace(numbers=column.numbers[is_missing]).to_list()
        imputed_cells.append(ImputedCells(index, incomplete_rows.indices[is_missing], values))
    return imputed_cells
