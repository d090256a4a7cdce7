"""One-hot (Potts) variables with U(x) = -bias.x, so that p(x | field) is a softmax per variable."""

from typing import Self

import numpy as np

from deepbelief.engine import Array, Engine, RandomStream
from deepbelief.units.base import Units
from deepbelief.units.bernoulli import smooth_frequency
from deepbelief.units.layout import Layout


class Categorical(Units):
    kind = "categorical"
    support = (0.0, 1.0)
    binary = True

    def __init__(self, engine: Engine, layout: Layout) -> None:
        super().__init__(engine, layout)
        self._segment_softmax = engine.make_segment_softmax(layout.sizes)

    def mean(self, field: Array) -> Array:
        return self._segment_softmax.softmax(field, self.bias)

    def sample(self, field: Array, random: RandomStream) -> Array:
        return self._segment_softmax.sample(field, self.bias, random)

    def log_normalizer(self, field: Array) -> Array:
        return self._segment_softmax.log_normalizer(field, self.bias)

    def matching(self, mean: np.ndarray, variance: np.ndarray, n_rows: float) -> Self:
        n_levels = self.layout.sizes[self.layout.variable_indices]
        return self.with_values({"bias": np.log(smooth_frequency(mean, n_rows, n_levels))})

    @property
    def n_levels(self) -> np.ndarray:
        return self.layout.sizes.astype(np.float64)

    def from_levels(self, levels: np.ndarray) -> np.ndarray:
        states = np.zeros((len(levels), self.size))
        np.put_along_axis(states, levels + self.layout.starts, 1, axis=1)
        return states

    def alternative(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        sizes = self.layout.sizes
        starts = self.layout.starts
        # A randomized argmax per variable, which is the active unit if `x` is one-hot.
        scores = x * rng.random(x.shape)
        max_scores = np.maximum.reduceat(scores, starts, axis=1)[:, self.layout.variable_indices]
        argmax_indices = np.where(scores == max_scores, np.arange(self.size), 0)
        levels = np.maximum.reduceat(argmax_indices, starts, axis=1) - starts
        shifts = rng.integers(1, np.maximum(sizes, 2), levels.shape)
        return self.from_levels(levels), self.from_levels((levels + shifts) % sizes)
