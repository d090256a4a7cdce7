"""Real-valued units with U(x) = sum (x - bias s^2)^2 / (2 s^2) and s = exp(log_scale).

The bias and the field enter as natural parameters: x given the field is normal, with mean
s^2 (bias + field) and variance s^2. The coupling term therefore does not depend on s.
"""

import math
from typing import Self

import numpy as np

from deepbelief.engine import Array, RandomStream
from deepbelief.units.base import Parameters, Units

MIN_SCALE = 0.05
"""Lower bound on s, in standard deviations of the data. Without it, s tends to 0 on tied values."""

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(Units):
    kind = "gaussian"
    support = (-math.inf, math.inf)
    shiftable = True
    shape_names: tuple[str, ...] = ("log_scale",)

    @property
    def scale(self) -> Array:
        """The conditional standard deviation s of each unit."""
        return self.engine.xp.exp(self.parameters["log_scale"])

    @property
    def tail_scale(self) -> Array:
        return self.scale

    def mean(self, field: Array) -> Array:
        return (field + self.bias) * self.scale**2

    def sample(self, field: Array, random: RandomStream) -> Array:
        scale = self.scale
        return ((field + self.bias) * scale + random.normal(field.shape)) * scale

    def energy(self, x: Array) -> Array:
        variance = self.scale**2
        return self.engine.dot((x - self.bias * variance) ** 2, 0.5 / variance)

    def log_normalizer(self, field: Array) -> Array:
        constant_term = self.engine.xp.sum(self.parameters["log_scale"] + _LOG_SQRT_TWO_PI)
        return self.engine.dot(field * (field + 2 * self.bias), 0.5 * self.scale**2) + constant_term

    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        variance = np.where(variance > 0, variance, MIN_SCALE**2)
        return self.with_values({"bias": mean / variance, "log_scale": 0.5 * np.log(variance)})

    def interpolate(self, base: Self, beta: float) -> Self:
        # Interpolating precisions interpolates energies, so every intermediate model has finite Z.
        precision = beta / self.scale**2 + (1 - beta) / base.scale**2
        log_scale = -0.5 * self.engine.xp.log(precision)
        return super().interpolate(base, beta).with_parameters({"log_scale": log_scale})

    def shape_statistics(self, x: Array) -> Parameters:
        return {"log_scale": (x / self.scale) ** 2}

    def mean_shape_statistics(self, field: Array) -> Parameters:
        return {"log_scale": ((field + self.bias) * self.scale) ** 2 + 1}

    def constrain(self) -> None:
        log_scale = self.parameters["log_scale"]
        log_scale[...] = self.engine.xp.clip(log_scale, math.log(MIN_SCALE), None)

    def alternative(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return x, x + rng.standard_normal(x.shape, np.float32)
