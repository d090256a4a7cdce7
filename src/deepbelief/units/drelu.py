"""Double rectified linear units (Tubiana, Cocco and Monasson 2019): one ReLU on each side of zero.

With z = x / s, the energy is the Gaussian energy plus

    gap |z| + (exp(-2 skew) - 1) min(z, 0)^2 / 2.

A positive `gap` makes the unit sparse, and a negative one makes it bimodal. The scale of the
negative side is exp(skew) times that of the positive side.
"""

from typing import NamedTuple, Self

import numpy as np

from deepbelief.engine import Array, RandomStream
from deepbelief.units.base import Parameters
from deepbelief.units.gaussian import Gaussian
from deepbelief.units.relu import compute_log_normalizer_offset

_MAX_SKEW = 3.0


class _TruncatedMixture(NamedTuple):
    """p(z | field) as a mixture of two truncated unit-variance normals, one on each side of 0."""

    positive_location: Array
    negative_location: Array
    positive_log_mass: Array
    log_mass_ratio: Array
    """The log odds of the positive side, plus `skew`."""


class _Moments(NamedTuple):
    """First and second powers of max(z, 0) and max(-z, 0) exp(-skew), or their expectations."""

    positive: Array
    positive_squared: Array
    negative: Array
    negative_squared: Array


class DoubleRelu(Gaussian):
    kind = "drelu"
    shiftable = False
    shape_names = ("log_scale", "gap", "skew")

    @property
    def _scale_ratio(self) -> Array:
        """The scale of the negative side divided by that of the positive side."""
        return self.engine.xp.exp(self.parameters["skew"])

    @property
    def tail_scale(self) -> Array:
        return self.scale * self.engine.xp.clip(self._scale_ratio, 1, None)

    def _compute_mixture(self, field: Array) -> _TruncatedMixture:
        location = (field + self.bias) * self.scale
        positive_location = location - self.parameters["gap"]
        negative_location = -(location + self.parameters["gap"]) * self._scale_ratio
        positive_log_mass = self.engine.truncated_log_mass(positive_location)
        log_mass_ratio = positive_log_mass - self.engine.truncated_log_mass(negative_location)
        return _TruncatedMixture(
            positive_location, negative_location, positive_log_mass, log_mass_ratio
        )

    def _compute_moments(self, field: Array) -> _Moments:
        mixture = self._compute_mixture(field)
        positive_probability = self.engine.sigmoid(mixture.log_mass_ratio, -self.parameters["skew"])
        negative_probability = 1 - positive_probability
        positive_mean = self.engine.truncated_mean(mixture.positive_location)
        negative_mean = self.engine.truncated_mean(mixture.negative_location)
        return _Moments(
            positive_probability * positive_mean,
            positive_probability * (1 + mixture.positive_location * positive_mean),
            negative_probability * negative_mean,
            negative_probability * (1 + mixture.negative_location * negative_mean),
        )

    def mean(self, field: Array) -> Array:
        moments = self._compute_moments(field)
        return (moments.positive - moments.negative * self._scale_ratio) * self.scale

    def sample(self, field: Array, random: RandomStream) -> Array:
        mixture = self._compute_mixture(field)
        is_positive = random.bernoulli(mixture.log_mass_ratio, -self.parameters["skew"])
        is_negative = 1 - is_positive
        location = is_positive * mixture.positive_location + is_negative * mixture.negative_location
        magnitude = random.truncated_normal(location)
        return magnitude * (is_positive - is_negative * self._scale_ratio) * self.scale

    def energy(self, x: Array) -> Array:
        xp = self.engine.xp
        z = x / self.scale
        gap_term = self.engine.dot(xp.abs(z), self.parameters["gap"])
        skew_term = self.engine.dot(xp.clip(z, None, 0) ** 2, (self._scale_ratio**-2 - 1) / 2)
        return super().energy(x) + gap_term + skew_term

    def log_normalizer(self, field: Array) -> Array:
        mixture = self._compute_mixture(field)
        positive_term = self.engine.xp.sum(mixture.positive_log_mass, axis=1)
        negative_term = self.engine.softplus_sum(-mixture.log_mass_ratio, self.parameters["skew"])
        return positive_term + negative_term + compute_log_normalizer_offset(self)

    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        gaussian_fit = super().matching(mean, variance, n_rows)
        return gaussian_fit.with_values({"gap": np.zeros(self.size), "skew": np.zeros(self.size)})

    def interpolate(self, base: Self, beta: float) -> Self:
        """Interpolate the precision of the negative side linearly, as for the positive side."""
        layer = super().interpolate(base, beta)
        target_term = beta / (self.scale * self._scale_ratio) ** 2
        base_term = (1 - beta) / (base.scale * base._scale_ratio) ** 2
        negative_log_scale = -0.5 * self.engine.xp.log(target_term + base_term)
        return layer.with_parameters({"skew": negative_log_scale - layer.parameters["log_scale"]})

    def _convert_to_shape_statistics(self, moments: _Moments) -> Parameters:
        abs_z = moments.positive + moments.negative * self._scale_ratio
        quadratic_term = moments.positive_squared + moments.negative_squared
        return {
            "log_scale": quadratic_term + self.parameters["gap"] * abs_z,
            "gap": -abs_z,
            "skew": moments.negative_squared,
        }

    def shape_statistics(self, x: Array) -> Parameters:
        z = x / self.scale
        positive_part = self.engine.xp.clip(z, 0, None)
        negative_part = (positive_part - z) / self._scale_ratio
        powers = _Moments(positive_part, positive_part**2, negative_part, negative_part**2)
        return self._convert_to_shape_statistics(powers)

    def mean_shape_statistics(self, field: Array) -> Parameters:
        return self._convert_to_shape_statistics(self._compute_moments(field))

    def constrain(self) -> None:
        super().constrain()
        skew = self.parameters["skew"]
        skew[...] = self.engine.xp.clip(skew, -_MAX_SKEW, _MAX_SKEW)
