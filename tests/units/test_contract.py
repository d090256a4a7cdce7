"""The methods of every unit type are consistent with its energy function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

from deepbelief.engine import get_numpy_engine
from deepbelief.units import UNIT_TYPES, Layout, make_units
from tests.helpers import assert_mean, make_random_units, make_state_grid

UNIT_KINDS = [*UNIT_TYPES, "mixed"]


@pytest.mark.parametrize("kind", UNIT_TYPES)
@pytest.mark.parametrize("field_scale", [-4.0, 0.3, 3.0])
def test_conditional_distribution_matches_numerical_summation(kind, field_scale):
    rng = np.random.default_rng(0)
    units = make_random_units(kind, 1, rng)
    field = field_scale * (1 + rng.random((1, units.size))) / 2
    states, log_volume = make_state_grid(units)
    log_weights = states @ field[0] - units.energy(states)
    assert_allclose(units.log_normalizer(field), logsumexp(log_weights) + log_volume, atol=1e-6)
    assert_allclose(units.mean(field)[0], softmax(log_weights) @ states, atol=1e-6)
    log_probabilities = units.compute_log_conditional(states, field) + log_volume
    assert_allclose(np.exp(log_probabilities), softmax(log_weights), atol=1e-6)


@pytest.mark.parametrize("kind", UNIT_KINDS)
def test_sample_moments_match_analytic_moments(engine, kind):
    rng = np.random.default_rng(1)
    reference_units = make_random_units(kind, 4, rng)
    units = reference_units.to(engine)
    field = rng.normal(0, 1.5, (1, reference_units.size))
    tiled_field = engine.asarray(np.tile(field, (100_000, 1)))
    samples = engine.to_numpy(units.sample(tiled_field, engine.make_random_stream(0)))
    # The variance is the derivative of the mean with respect to the field.
    perturbations = 1e-4 * np.eye(reference_units.size)
    variance = (
        np.diag(
            reference_units.mean(field + perturbations)
            - reference_units.mean(field - perturbations)
        )
        / 2e-4
    )
    assert_mean(samples, reference_units.mean(field)[0])
    assert_mean((samples - reference_units.mean(field)) ** 2, variance)
    for name, statistic in reference_units.shape_statistics(samples.astype(float)).items():
        assert_mean(statistic, reference_units.mean_shape_statistics(field)[name][0])


@pytest.mark.parametrize("kind", UNIT_KINDS)
def test_engine_matches_numpy_reference(engine, kind):
    rng = np.random.default_rng(2)
    reference_units = make_random_units(kind, 21, rng)
    field = rng.normal(0, 1, (9, reference_units.size)) * np.logspace(-1, 2, 9)[:, None]
    state = reference_units.sample(field, get_numpy_engine().make_random_stream(0))
    for method, argument in ("mean", field), ("log_normalizer", field), ("energy", state):
        actual = getattr(reference_units.to(engine), method)(engine.asarray(argument))
        expected = getattr(reference_units, method)(argument)
        assert_allclose(engine.to_numpy(actual), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", UNIT_KINDS)
def test_interpolation_endpoints_equal_base_and_target(kind):
    rng = np.random.default_rng(3)
    units = make_random_units(kind, 3, rng)
    base_units = make_random_units(kind, 3, rng)
    state = units.sample(units.make_zero_field(5), get_numpy_engine().make_random_stream(0))
    assert_allclose(units.interpolate(base_units, 0.0).energy(state), base_units.energy(state))
    assert_allclose(units.interpolate(base_units, 1.0).energy(state), units.energy(state))


@pytest.mark.parametrize("kind", UNIT_KINDS)
def test_moment_matching_recovers_mean(kind):
    units = make_random_units(kind, 4, np.random.default_rng(4))
    samples = units.sample(units.make_zero_field(20_000), get_numpy_engine().make_random_stream(0))
    matched_units = units.matching(samples.mean(axis=0), samples.var(axis=0), len(samples))
    assert_allclose(
        matched_units.mean(matched_units.make_zero_field(1))[0], samples.mean(axis=0), atol=1e-3
    )


@pytest.mark.parametrize("location", [-300, -30, -4.1, -3.9, -1, 0, 0.4, 0.5, 3, 50])
def test_truncated_normal_matches_scipy_in_both_tails(engine, location):
    distribution = stats.truncnorm(-location, np.inf, location)
    locations = engine.asarray(np.full((1000, 50), location))
    samples = engine.to_numpy(engine.make_random_stream(0).truncated_normal(locations))
    assert stats.kstest(samples.ravel(), distribution.cdf).pvalue > 1e-4
    expected_log_mass = stats.norm.logcdf(location) - stats.norm.logpdf(location)
    log_mass = engine.to_numpy(engine.truncated_log_mass(locations))
    assert_allclose(log_mass, expected_log_mass, rtol=1e-6, atol=3e-6)


@pytest.mark.parametrize("sizes", [[1], [21] * 5, [2, 1, 16, 17, 40, 3]])
def test_categorical_samples_are_one_hot(engine, sizes):
    layout = Layout(np.full(len(sizes), "categorical"), np.array(sizes))
    reference_units = make_units(get_numpy_engine(), layout)
    units = make_units(engine, layout)
    row_scales = np.logspace(-1, 3, 500)[:, None]
    field = np.random.default_rng(0).normal(0, 1, (500, units.size)) * row_scales
    samples = engine.to_numpy(units.sample(engine.asarray(field), engine.make_random_stream(0)))
    assert set(np.unique(samples)) <= {0, 1}
    assert (np.add.reduceat(samples, np.cumsum(sizes) - sizes, axis=1) == 1).all()
    means = engine.to_numpy(units.mean(engine.asarray(field)))
    assert_allclose(means, reference_units.mean(field), atol=1e-4)
