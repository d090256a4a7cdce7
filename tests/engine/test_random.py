"""Distributions and reproducibility of the random streams."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax

from deepbelief.engine import ProcessGroup
from tests.helpers import assert_mean


@pytest.mark.parametrize(
    ("method_name", "distribution"), [("uniform", stats.uniform), ("normal", stats.norm)]
)
def test_noise_matches_distribution(engine, method_name, distribution):
    draw_samples = getattr(engine.make_random_stream(0), method_name)
    samples = engine.to_numpy(draw_samples((1000, 1001))).ravel()
    assert stats.kstest(samples, distribution.cdf).pvalue > 1e-4
    assert_mean(samples > distribution.isf(1e-4), 1e-4)


def test_noise_is_uncorrelated_across_columns_rows_calls_and_seeds(engine):
    shape = (700, 700)
    random = engine.make_random_stream(0)
    samples = engine.to_numpy(random.normal(shape))
    next_samples = engine.to_numpy(random.normal(shape))
    other_seed_samples = engine.to_numpy(engine.make_random_stream(1).normal(shape))
    lagged_samples = [np.roll(samples, lag, axis) for lag in (1, 2, 16, 64) for axis in (0, 1)]
    standard_error = 1 / np.sqrt(samples.size)
    for other_samples in next_samples, other_seed_samples, *lagged_samples:
        for power in 1, 2:
            correlations = np.corrcoef(samples.ravel() ** power, other_samples.ravel() ** power)
            assert abs(correlations[0, 1]) < 4.5 * standard_error


def test_restoring_state_repeats_draws(engine):
    random = engine.make_random_stream(0)
    state = random.state
    expected = engine.to_numpy(random.uniform((3, 5)))
    random.state = state
    assert_array_equal(engine.to_numpy(random.uniform((3, 5))), expected)


def test_rank_local_streams_differ_between_ranks(engine):
    samples = []
    for rank in 0, 1:
        process_group = ProcessGroup()
        process_group.rank = rank
        random = engine.make_rank_local_stream(np.random.default_rng(0), process_group)
        samples.append(engine.to_numpy(random.uniform((3, 5))))
    assert (samples[0] != samples[1]).all()


def test_bernoulli_mean_matches_sigmoid(engine):
    bias = np.array([-1000, -6, -1, 0, 0.3, 2, 6, 1000])
    field = engine.asarray(np.full((200_000, 8), 0.5))
    samples = engine.to_numpy(engine.make_random_stream(0).bernoulli(field, engine.asarray(bias)))
    assert set(np.unique(samples)) == {0, 1}
    assert_mean(samples, expit(bias + 0.5))


def test_categorical_frequencies_match_softmax(engine):
    logits = np.array([0.0, 1.0, -2.0, -1e4])
    logit_rows = engine.asarray(np.tile(logits, (50_000, 1)))
    categories = engine.to_numpy(engine.make_random_stream(0).sample_categorical(logit_rows))
    assert_mean(np.eye(4)[categories], softmax(logits))


def test_dropout_preserves_mean(engine):
    random = engine.make_random_stream(0)
    ones = engine.asarray(np.ones((20_000, 3)))
    for device_samples, expected_mean in [
        (random.dropout(ones, 0.8), 1),
        (random.apply_sigmoid_dropout(ones, ones[0], 0.8), expit(2)),
    ]:
        samples = engine.to_numpy(device_samples)
        assert_allclose(np.unique(samples), [0, expected_mean / 0.8], rtol=1e-6)
        assert_mean(samples, expected_mean)
