"""Batches and validation splits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deepbelief.data.batch_loader import count_batches, iter_batches
from deepbelief.data.dataset import Dataset
from deepbelief.data.splitting import draw_validation_rows, make_split
from deepbelief.engine import SINGLE_PROCESS, get_numpy_engine


def make_index_dataset(n_rows, targets=None):
    """Return a data set whose only column is the row index."""
    table = get_numpy_engine().make_table(np.arange(n_rows)[:, None])
    return Dataset(table, np.arange(n_rows), np.ones(n_rows), targets)


def concatenate_batch_values(batches):
    return np.concatenate([batch.values for batch in batches]).ravel()


def test_epoch_contains_every_row_once():
    sizes = np.random.default_rng(0).integers(1, 60, (100, 2))
    for seed, (n_rows, batch_size) in enumerate(sizes):
        n_batches = count_batches(n_rows, batch_size, SINGLE_PROCESS)
        batches = list(iter_batches(make_index_dataset(n_rows), n_batches, seed, SINGLE_PROCESS))
        assert sorted(concatenate_batch_values(batches)) == list(range(n_rows))
        for batch in batches:
            assert len(batch.values) <= batch_size
            assert batch.weights.sum() == pytest.approx(1)


def test_first_batch_skips_start_of_same_epoch():
    data = make_index_dataset(50)
    epoch_batches = list(iter_batches(data, 7, 0, SINGLE_PROCESS))
    remaining_batches = iter_batches(data, 7, 0, SINGLE_PROCESS, first_batch=3)
    assert_array_equal(
        concatenate_batch_values(remaining_batches), concatenate_batch_values(epoch_batches[3:])
    )


def test_split_is_stratified_and_keeps_singleton_classes_in_training():
    labels = np.repeat([0, 1, 2, 3], [160, 38, 1, 1])
    data = make_index_dataset(200, labels)
    validation_rows = draw_validation_rows(data, 100, np.random.default_rng(0))
    split = make_split(data, validation_rows, is_automatic=False)
    assert sorted([*split.training.row_indices, *split.validation.row_indices]) == list(range(200))
    assert np.bincount(split.validation.selected_targets, minlength=4).tolist() == [80, 19, 0, 0]
