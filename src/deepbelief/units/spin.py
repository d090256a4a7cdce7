"""Ising spins in {-1, +1} with U(x) = -bias.x. A spin is 2 s - 1 for a Bernoulli unit s."""

from typing import Self

import numpy as np

from deepbelief.engine import Array, RandomStream
from deepbelief.units.base import Units
from deepbelief.units.bernoulli import smooth_frequency


class Spin(Units):
    kind = "spin"
    support = (-1.0, 1.0)

    def mean(self, field: Array) -> Array:
        return self.engine.xp.tanh(field + self.bias)

    def sample(self, field: Array, random: RandomStream) -> Array:
        return 2 * random.bernoulli(2 * field, 2 * self.bias) - 1

    def log_normalizer(self, field: Array) -> Array:
        """Sum log(2 cosh(a)) = softplus(2 a) - a over the units, for a = field + bias."""
        xp = self.engine.xp
        linear_term = xp.sum(field, axis=1) + xp.sum(self.bias)
        return self.engine.softplus_sum(2 * field, 2 * self.bias) - linear_term

    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        positive_probability = smooth_frequency((mean + 1) / 2, n_rows)
        return self.with_values({"bias": np.arctanh(2 * positive_probability - 1)})

    @property
    def n_levels(self) -> np.ndarray:
        return np.full(self.size, 2.0)

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        return 2.0 * levels - 1

    def alternative(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        state = np.where(2 * rng.random(x.shape) - 1 < x, 1, -1).astype(x.dtype)
        return state, -state
