"""Batch gathering and column statistics, compared with NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from deepbelief.engine import AffineTransform, get_engine, get_numpy_engine

DTYPES = [np.float64, np.float32, np.uint8, np.int16, bool]
CONTAINERS = [np.array, np.asfortranarray, sparse.csr_array]


def make_scale_transform(n_columns, scale):
    zeros = np.zeros(n_columns)
    return AffineTransform(zeros, np.full(n_columns, scale), zeros, np.ones(n_columns))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("container", CONTAINERS)
def test_take_scales_and_clips_selected_rows(engine, dtype, container):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 5, (70, 19)).astype(dtype)
    row_indices = rng.permutation(70)[:33]
    affine_transform = AffineTransform(
        rng.normal(size=19), rng.random(19) + 0.5, np.full(19, -1.0), np.full(19, 2.0)
    )
    actual = engine.make_table(container(values), affine_transform).take(
        engine.as_indices(row_indices)
    )
    expected = np.clip(
        (values[row_indices] - affine_transform.offset) / affine_transform.scale, -1, 2
    )
    assert_allclose(engine.to_numpy(actual), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("container", CONTAINERS)
def test_column_statistics_match_numpy(engine, dtype, container):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 5, (70, 19)).astype(dtype)
    row_indices = rng.permutation(70)[:33]
    row_weights = rng.random(33)
    rows = values[row_indices]
    mean = np.average(rows, axis=0, weights=row_weights)
    variance = np.average((rows - mean) ** 2, axis=0, weights=row_weights)
    for tested_engine in engine, get_numpy_engine():
        statistics = tested_engine.summarize_columns(container(values), row_indices, row_weights)
        assert_array_equal(statistics.low, rows.min(axis=0))
        assert_array_equal(statistics.high, rows.max(axis=0))
        assert_allclose(statistics.mean, mean)
        assert_allclose(statistics.variance, variance)


def test_variance_is_accurate_for_large_mean(engine):
    values = 1e9 + np.random.default_rng(0).normal(size=(500, 2))
    statistics = engine.summarize_columns(values, np.arange(500), np.ones(500))
    assert_allclose(statistics.variance, values.var(axis=0), rtol=1e-6)


def test_map_over_sparse_blocks_matches_matrix_product(engine):
    matrix = sparse.random_array((3000, 900), density=0.01, format="csr", rng=0)
    weights = np.random.default_rng(0).normal(size=(900, 400))
    table = engine.make_table(matrix, make_scale_transform(900, 2.0))
    actual = table.map(engine.make_operator(weights).forward, 400, accept_sparse=True)
    assert_allclose(actual, matrix @ weights / 2, atol=1e-5)


def test_map_passes_csr_rows_only_with_accept_sparse():
    table = get_engine().make_table(sparse.eye_array(3, format="csr"), make_scale_transform(3, 1.0))

    def detect_sparse(rows):
        return np.full(rows.shape[0], sparse.issparse(rows))

    assert not table.map(detect_sparse, 1).any()
    assert table.map(detect_sparse, 1, accept_sparse=True).all()


def test_make_table_stores_has_missing(engine):
    assert engine.make_table(np.full((2, 2), np.nan), has_missing=True).has_missing
    assert not engine.make_table(np.zeros((2, 2))).has_missing
