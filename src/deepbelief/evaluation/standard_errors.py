"""Closed-form standard errors of statistics over independent observations."""

import math

import numpy as np


def compute_mean_stderr(values: np.ndarray) -> float:
    """Return the standard error of the mean of `values`, of shape (n,)."""
    return math.sqrt(np.var(values, dtype=np.float64) / len(values))


def compute_proportion_stderr(proportion: float, n_trials: int) -> float:
    """Return the standard error of Agresti and Coull (1998) with z = 1.

    Unlike sqrt(p (1 - p) / n), it is positive for a proportion of 0 or 1.
    """
    adjusted_proportion = (proportion * n_trials + 0.5) / (n_trials + 1)
    return math.sqrt(adjusted_proportion * (1 - adjusted_proportion) / (n_trials + 1))


def compute_ratio_stderr(numerators: np.ndarray, denominators: np.ndarray) -> float:
    """Return the standard error of R = sum(numerators) / sum(denominators), by the delta method.

    The influence of observation i is (a_i - R b_i) / mean(b). Both arguments have shape (n,), or
    (n, n_ratios) for the standard error of the mean of several ratios. A ratio whose denominator
    is 0 contributes no error.
    """
    numerators = numerators.reshape(len(numerators), -1)
    denominators = denominators.reshape(len(denominators), -1)
    mean_denominators = denominators.mean(axis=0)
    mean_denominators = np.where(mean_denominators > 0, mean_denominators, np.inf)
    ratios = numerators.mean(axis=0) / mean_denominators
    influences = (numerators - ratios * denominators) / mean_denominators
    return compute_mean_stderr(influences.mean(axis=1))
