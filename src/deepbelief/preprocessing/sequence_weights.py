"""Sample weights that correct for redundant sequences."""

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.data.column_table import ColumnTable
from deepbelief.engine import Array
from deepbelief.engine.registry import get_engine
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.schema_inference import infer_schema
from deepbelief.utils.matrices import to_dense

_MATCH_COUNT_TOLERANCE = 1e-3


def sequence_weights(rows: ArrayLike, identity: float = 0.8) -> np.ndarray:
    """Weight each sequence by the inverse of its number of neighbors (Morcos et al. 2011).

    Pass the result as `sample_weight`, so that a cluster of neighbors has total weight 1.

    Parameters
    ----------
    rows : array-like of shape (n_sequences, n_sites)
        Aligned sequences, with one symbol or integer code per site.
    identity : float, default=0.8
        The minimum fraction of sites at which two neighbors are equal, in (0, 1].

    Returns
    -------
    weights : ndarray of shape (n_sequences,)
        `1 / n_neighbors` for each sequence, which counts as a neighbor of itself.
    """
    sequences = np.asarray(rows)
    if sequences.ndim != 2:
        raise InputError(f"`rows` must be a 2-D array; got shape {sequences.shape}.")
    if not 0 < identity <= 1:
        raise InputError(f"`identity` must be in (0, 1]; got {identity!r}.")
    n_sequences, n_sites = sequences.shape
    names = range(n_sites)
    table = ColumnTable.from_array(sequences)
    schema = infer_schema(table, np.arange(n_sequences), np.full(n_sites, "categorical"), names)
    one_hot = np.nan_to_num(to_dense(schema.expand_to_units(schema.align_categories(table, names))))

    engine = get_engine()
    match_counter = engine.make_operator(one_hot.T)
    min_matches = identity * n_sites - _MATCH_COUNT_TOLERANCE

    def count_neighbors(batch: Array) -> Array:
        return (match_counter.forward(batch) >= min_matches).sum(1)

    return 1 / engine.make_table(one_hot).map(count_neighbors, n_sequences // 8)
