"""Units in {0, 1} with U(x) = -bias.x, so that p(x = 1 | field) = sigmoid(field + bias)."""

from typing import Self

import numpy as np
from scipy.special import logit

from deepbelief.engine import Array, RandomStream
from deepbelief.units.base import Units


def smooth_frequency(
    frequency: np.ndarray, n_rows: float, n_levels: np.ndarray | int = 2
) -> np.ndarray:
    """Apply additive smoothing with a pseudocount of 1/2, so that no level has probability 0."""
    return (np.clip(frequency, 0, 1) * n_rows + 0.5) / (n_rows + 0.5 * n_levels)


class Bernoulli(Units):
    kind = "bernoulli"
    support = (0.0, 1.0)
    binary = True

    def mean(self, field: Array) -> Array:
        return self.engine.sigmoid(field, self.bias)

    def sample(self, field: Array, random: RandomStream) -> Array:
        return random.bernoulli(field, self.bias)

    def log_normalizer(self, field: Array) -> Array:
        return self.engine.softplus_sum(field, self.bias)

    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        return self.with_values({"bias": logit(smooth_frequency(mean, n_rows))})

    @property
    def n_levels(self) -> np.ndarray:
        return np.full(self.size, 2.0)

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        return levels.astype(np.float64)

    def alternative(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        is_active = rng.random(x.shape, np.float32) < x
        return is_active.astype(x.dtype), (~is_active).astype(x.dtype)
