"""Training rows with their sample weights and targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from deepbelief.engine import Array, DeviceTable


class Batch(NamedTuple):
    """The rows of one update, on the engine's device."""

    values: Array
    """Unit values, of shape (batch_size, n_units)."""
    weights: Array
    """Row weights, of shape (batch_size,). sum_n w_n g_n is unbiased for g's weighted mean."""
    targets: Array | None = None
    """Class indices of shape (batch_size,), or real targets of shape (batch_size, n_targets)."""
    has_missing: bool = False
    """Whether `values` may contain NaN."""


@dataclass(frozen=True)
class Dataset:
    """A subset of a table's rows. `weights`, `targets` and `groups` cover the entire table."""

    table: DeviceTable
    row_indices: np.ndarray
    weights: np.ndarray
    targets: np.ndarray | None = None
    """Class indices of shape (n_rows,), or standardized targets of shape (n_rows, n_targets)."""
    groups: np.ndarray | None = None
    """A group index for each row. A validation split keeps each group in one subset."""

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def has_class_targets(self) -> bool:
        return self.targets is not None and self.targets.ndim == 1

    @property
    def selected_weights(self) -> np.ndarray:
        return self.weights[self.row_indices]

    @property
    def selected_targets(self) -> np.ndarray:
        assert self.targets is not None
        return self.targets[self.row_indices]

    def select_rows(self, row_indices: np.ndarray) -> Self:
        return replace(self, row_indices=row_indices)

    def subsample_rows(self, max_rows: int, rng: np.random.Generator) -> Self:
        return self.select_rows(np.sort(rng.permutation(self.row_indices)[:max_rows]))

    def load_values(self, row_indices: np.ndarray | None = None) -> Array:
        """Return the unit values of `row_indices`, by default of all selected rows."""
        row_indices = self.row_indices if row_indices is None else row_indices
        return self.table.take(self.table.engine.as_indices(row_indices))


class Split(NamedTuple):
    training: Dataset
    validation: Dataset | None = None
    combined: Dataset | None = None
    """The union of `training` and `validation`, for the final epochs; None for explicit splits."""

    @property
    def trainable(self) -> Dataset:
        """All rows that training may use."""
        return self.training if self.combined is None else self.combined

    def replace_tables(self, make_table: Callable[[Dataset], DeviceTable]) -> Self:
        """Return a copy with each distinct table replaced by one call of `make_table`."""
        tables: dict[DeviceTable, DeviceTable] = {}

        def convert_dataset(dataset: Dataset) -> Dataset:
            if dataset.table not in tables:
                tables[dataset.table] = make_table(dataset)
            return replace(dataset, table=tables[dataset.table])

        return type(self)(
            convert_dataset(self.training),
            None if self.validation is None else convert_dataset(self.validation),
            None if self.combined is None else convert_dataset(self.combined),
        )

    def transform_rows(
        self, function: Callable[[Array], Array], n_outputs: int, *, accept_sparse: bool = False
    ) -> Self:
        """Return a copy in which `function` maps each row to `n_outputs` values."""
        return self.replace_tables(
            lambda dataset: dataset.table.transform_rows(
                function, n_outputs, accept_sparse=accept_sparse
            )
        )
