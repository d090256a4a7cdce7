"""Selection of validation rows.

scikit-learn's splitters are not used, since they reject a class with one row, and can move every
row of a class into the validation set when the split is by group.
"""

import numpy as np

from deepbelief.data.dataset import Dataset, Split


def draw_validation_rows(data: Dataset, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return about `n_rows` sorted row indices: entire groups, or else stratified by class.

    Every class keeps at least one training row.
    """
    if not n_rows:
        return np.arange(0)
    rows = rng.permutation(data.row_indices)
    if data.groups is not None:
        is_held_out = _select_groups(data, rows, n_rows, rng)
    elif data.targets is not None and data.has_class_targets:
        rows = rows[np.argsort(data.targets[rows], kind="stable")]
        is_held_out = np.diff(np.arange(len(rows) + 1) * n_rows // len(rows)) > 0
        first_index_per_class = np.unique(data.targets[rows], return_index=True)[1]
        is_held_out[first_index_per_class] = False
    else:
        is_held_out = np.arange(len(rows)) < min(n_rows, len(rows) - 1)
    return np.sort(rows[is_held_out])


def make_split(data: Dataset, validation_rows: np.ndarray, *, is_automatic: bool) -> Split:
    """Split `validation_rows` from `data`. If `is_automatic`, `data` becomes `combined`."""
    if not len(validation_rows):
        return Split(data)
    training_rows = data.row_indices[~np.isin(data.row_indices, validation_rows)]
    return Split(
        data.select_rows(training_rows),
        data.select_rows(validation_rows),
        data if is_automatic else None,
    )


def _select_groups(
    data: Dataset, rows: np.ndarray, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask over `rows` that selects random groups until they cover `n_rows` rows."""
    assert data.groups is not None
    groups = data.groups[rows]
    shuffled_groups = rng.permutation(np.unique(groups))
    n_groups = np.cumsum(np.bincount(groups)[shuffled_groups]).searchsorted(n_rows) + 1
    is_held_out = np.isin(groups, shuffled_groups[: min(n_groups, len(shuffled_groups) - 1)])
    if data.targets is not None and data.has_class_targets:
        classes = data.targets[rows]
        has_untrained_class = ~np.isin(classes, classes[~is_held_out])
        is_held_out &= ~np.isin(groups, groups[has_untrained_class])
    return is_held_out
