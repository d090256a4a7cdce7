"""Rectified linear units: the Gaussian energy restricted to x >= 0 (Tubiana and Monasson 2017).

Given the field, x / s is a unit-variance normal with location s (bias + field), truncated to the
positive values.
"""

import math
from typing import Self

import numpy as np

from deepbelief.engine import Array, RandomStream, get_numpy_engine
from deepbelief.units.base import Parameters
from deepbelief.units.gaussian import Gaussian

_MIN_LOCATION = -20.0
_BISECTION_STEPS = 40


def compute_log_normalizer_offset(units: Gaussian) -> Array:
    """Return the field-independent term of the log normalizer of truncated Gaussian units."""
    unit_terms = units.parameters["log_scale"] - (units.bias * units.scale) ** 2 / 2
    return units.engine.xp.sum(unit_terms)


class Relu(Gaussian):
    kind = "relu"
    support = (0.0, math.inf)
    shiftable = False

    def _compute_location(self, field: Array) -> Array:
        return (field + self.bias) * self.scale

    def mean(self, field: Array) -> Array:
        return self.engine.truncated_mean(self._compute_location(field)) * self.scale

    def sample(self, field: Array, random: RandomStream) -> Array:
        return random.truncated_normal(self._compute_location(field)) * self.scale

    def log_normalizer(self, field: Array) -> Array:
        log_masses = self.engine.truncated_log_mass(self._compute_location(field))
        return self.engine.xp.sum(log_masses, axis=1) + compute_log_normalizer_offset(self)

    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        """Keep the scale of the Gaussian fit, and solve for the location by bisection."""
        gaussian_fit = super().matching(mean, variance, n_rows)
        scale = np.exp(gaussian_fit.to_numpy()["log_scale"])
        target_mean = mean / scale
        lower_bound = np.full(self.size, _MIN_LOCATION)
        upper_bound = target_mean  # Truncation only increases the mean.
        for _ in range(_BISECTION_STEPS):
            midpoint = (lower_bound + upper_bound) / 2
            exceeds_target = get_numpy_engine().truncated_mean(midpoint) > target_mean
            lower_bound = np.where(exceeds_target, lower_bound, midpoint)
            upper_bound = np.where(exceeds_target, midpoint, upper_bound)
        return gaussian_fit.with_values({"bias": lower_bound / scale})

    def mean_shape_statistics(self, field: Array) -> Parameters:
        location = self._compute_location(field)
        return {"log_scale": 1 + location * self.engine.truncated_mean(location)}

    def alternative(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        state, proposal = super().alternative(x, rng)
        return state, np.abs(proposal)  # Reflection at zero keeps the proposal symmetric.
