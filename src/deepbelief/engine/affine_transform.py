"""Per-column scaling and clipping."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class AffineTransform(NamedTuple):
    """x -> clip((x - offset) / scale, low, high). Each field is float64, of shape (n_columns,)."""

    offset: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def apply(self, rows: np.ndarray) -> np.ndarray:
        values = rows - self.offset
        values /= self.scale
        np.maximum(values, self.low, out=values)
        return np.minimum(values, self.high, out=values)

    def apply_to_sparse(self, rows: sparse.csr_array) -> sparse.csr_array:
        """Transform the stored entries only. This equals `apply` if `preserves_zeros` is true."""
        entry_transform = AffineTransform(*(field[rows.indices] for field in self))
        values = entry_transform.apply(rows.data)
        return sparse.csr_array((values, rows.indices, rows.indptr), shape=rows.shape)

    @property
    def preserves_zeros(self) -> bool:
        return not self.apply(np.zeros(len(self.offset))).any()
