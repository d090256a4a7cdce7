"""Seeded random streams, and sampling from the distributions of the units."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from deepbelief.engine.array_backend import ArrayBackend
from deepbelief.engine.typing import Array, Shape

type RandomState = Mapping[str, Any] | Sequence[int] | np.ndarray
"""The serializable state of a stream: NumPy's dict, (seed, counter), or PyTorch's bytes."""

_MIN_UNIFORM = 3e-8
_TAIL_THRESHOLD = -4
_NEWTON_STEP_COUNT = 2


class RandomStream(ABC):
    """A seeded generator. Subclasses supply `state`, `uniform` and `normal`."""

    def __init__(self, engine: ArrayBackend) -> None:
        self.engine = engine

    @property
    @abstractmethod
    def state(self) -> RandomState:
        """The generator state. Assigning an earlier value repeats the draws that followed it."""

    @state.setter
    @abstractmethod
    def state(self, state: RandomState) -> None: ...

    @abstractmethod
    def uniform(self, shape: Shape) -> Array:
        """Sample from the uniform distribution on [0, 1)."""

    @abstractmethod
    def normal(self, shape: Shape) -> Array:
        """Sample from the standard normal distribution."""

    def bernoulli(self, field: Array, bias: Array) -> Array:
        """Sample 1 with probability sigmoid(field + bias), and otherwise 0."""
        return self.engine.asarray(self.uniform(field.shape) < self.engine.sigmoid(field, bias))

    def truncated_normal(self, t: Array) -> Array:
        """Sample from N(t, 1) truncated to positive values, by inverting the CDF."""
        engine = self.engine
        xp = engine.xp
        u = xp.clip(self.uniform(t.shape), _MIN_UNIFORM, None)
        central_t = xp.clip(t, _TAIL_THRESHOLD, None)
        central_samples = central_t - engine.special.ndtri(u * engine.special.ndtr(central_t))

        # Below _TAIL_THRESHOLD, Phi(t) can underflow: solve log P(Z > z) = log u by Newton steps.
        tail_t = xp.clip(t, None, _TAIL_THRESHOLD)
        log_u = xp.log(u)
        log_mass = engine.truncated_log_mass(tail_t)
        z = -2 * log_u / (xp.sqrt(tail_t**2 - 2 * log_u) - tail_t)
        for _ in range(_NEWTON_STEP_COUNT):
            shifted_log_mass = engine.truncated_log_mass(tail_t - z)
            residual = shifted_log_mass - log_mass + z * (tail_t - z / 2) - log_u
            z = z + residual * xp.exp(shifted_log_mass)
        return xp.clip(xp.where(t > _TAIL_THRESHOLD, central_samples, z), 0, None)

    def sample_categorical(self, logits: Array) -> Array:
        """Sample a column index for each row from softmax(logits), by the Gumbel-max method."""
        xp = self.engine.xp
        gumbel_noise = -xp.log(-xp.log(self.uniform(logits.shape) + 1e-30))
        return xp.argmax(logits + gumbel_noise, axis=1)

    def dropout(self, values: Array, keep_probability: float) -> Array:
        """Apply inverted dropout to `values` (Srivastava et al. 2014)."""
        return values * (self.uniform(values.shape) < keep_probability) / keep_probability

    def apply_sigmoid_dropout(self, field: Array, bias: Array, keep_probability: float) -> Array:
        """Apply inverted dropout to sigmoid(field + bias)."""
        return self.dropout(self.engine.sigmoid(field, bias), keep_probability)


class NumpyRandomStream(RandomStream):
    """A stream backed by `numpy.random.Generator`."""

    def __init__(self, engine: ArrayBackend, seed: int) -> None:
        super().__init__(engine)
        self.generator = np.random.default_rng(seed)

    @property
    def state(self) -> RandomState:
        return self.generator.bit_generator.state

    @state.setter
    def state(self, state: RandomState) -> None:
        assert isinstance(state, Mapping)
        self.generator.bit_generator.state = state

    def uniform(self, shape: Shape) -> Array:
        return self.generator.random(shape, self.engine.dtype)

    def normal(self, shape: Shape) -> Array:
        return self.generator.standard_normal(shape, self.engine.dtype)
