import numpy as np
import pytest

from deepbelief.evaluation.standard_errors import compute_proportion_stderr, compute_ratio_stderr


@pytest.mark.parametrize("shape", [(400,), (400, 3)])
def test_ratio_stderr_matches_standard_deviation_over_replications(shape):
    rng = np.random.default_rng(0)
    denominators = rng.integers(5, 50, (2_000, *shape))
    numerators = rng.binomial(denominators, rng.beta(4, 2, denominators.shape))
    ratios = numerators.sum(axis=1) / denominators.sum(axis=1)
    expected = ratios.reshape(len(ratios), -1).mean(axis=1).std()
    estimates = list(map(compute_ratio_stderr, numerators[:50], denominators[:50]))
    assert np.mean(estimates) == pytest.approx(expected, rel=0.06)


def test_ratio_stderr_is_zero_for_zero_denominator():
    assert compute_ratio_stderr(np.array([1.0, 2.0]), np.zeros(2)) == 0


def test_proportion_stderr_approaches_binomial_formula_and_is_positive_at_one():
    assert compute_proportion_stderr(0.2, 10_000) == pytest.approx(0.004, rel=1e-3)
    assert compute_proportion_stderr(1.0, 9) == pytest.approx(np.sqrt(0.95 * 0.05 / 10))
