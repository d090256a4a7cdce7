"""The mapping between a layer's variables and its units."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Layout(NamedTuple):
    """The kinds and sizes of variables: one unit per category if categorical, else one unit."""

    kinds: np.ndarray
    """The unit kind of each variable."""
    sizes: np.ndarray
    """The number of units of each variable."""

    @classmethod
    def make_uniform(cls, kind: str, n_variables: int) -> Layout:
        """Return the layout of `n_variables` single-unit variables of one `kind`."""
        return cls(np.full(n_variables, kind), np.ones(n_variables, np.int64))

    @classmethod
    def make_categorical(cls, n_categories: int) -> Layout:
        """Return the layout of one categorical variable."""
        return cls(np.array(["categorical"]), np.array([n_categories]))

    @property
    def n_units(self) -> int:
        return int(self.sizes.sum())

    @property
    def starts(self) -> np.ndarray:
        """The index of each variable's first unit."""
        return np.cumsum(self.sizes) - self.sizes

    @property
    def variable_indices(self) -> np.ndarray:
        """The variable index of each unit."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def has_only_kind(self, kind: str) -> bool:
        """Return whether every variable has this `kind`."""
        return bool((self.kinds == kind).all())

    def select_variables(self, selection: np.ndarray) -> Layout:
        """Return the layout of the variables in `selection`, an index array or a boolean mask."""
        return Layout(self.kinds[selection], self.sizes[selection])

    def take_leading_units(self, n_units: int) -> Layout:
        """Return the layout of the variables that lie within the first `n_units` units."""
        return self.select_variables(np.cumsum(self.sizes) <= n_units)
