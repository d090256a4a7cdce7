"""The CPU engine's counter-based random stream."""

from collections.abc import Sequence

import numpy as np

from deepbelief.engine.array_backend import ArrayBackend
from deepbelief.engine.cpu import elementwise
from deepbelief.engine.random import RandomState, RandomStream
from deepbelief.engine.typing import Array, Shape


class CpuRandomStream(RandomStream):
    """Computes noise as a hash of (seed, counter, row, column), independently of the thread."""

    def __init__(self, engine: ArrayBackend, seed: int) -> None:
        super().__init__(engine)
        self._seed = seed
        self._counter = 0

    @property
    def state(self) -> RandomState:
        return self._seed, self._counter

    @state.setter
    def state(self, state: RandomState) -> None:
        assert isinstance(state, Sequence)
        self._seed, self._counter = state

    def advance_counter(self) -> tuple[int, int]:
        """Increment the counter, and return the (seed, counter) for the next kernel call."""
        self._counter += 1
        return self._seed, self._counter

    def uniform(self, shape: Shape) -> Array:
        return self._sample_noise(elementwise.UNIFORM, shape)

    def normal(self, shape: Shape) -> Array:
        return self._sample_noise(elementwise.NORMAL, shape)

    def truncated_normal(self, t: Array) -> Array:
        return self._apply_random_operation(elementwise.TRUNCATED_SAMPLE, t, t.ravel())

    def bernoulli(self, field: Array, bias: Array) -> Array:
        return self._apply_random_operation(elementwise.BERNOULLI, field, bias)

    def dropout(self, values: Array, keep_probability: float) -> Array:
        return self._apply_random_operation(
            elementwise.DROPOUT, values, values.ravel(), keep_probability
        )

    def apply_sigmoid_dropout(self, field: Array, bias: Array, keep_probability: float) -> Array:
        return self._apply_random_operation(
            elementwise.SIGMOID_DROPOUT, field, bias, keep_probability
        )

    def _apply_random_operation(
        self, operation: int, left: np.ndarray, right: np.ndarray, keep_probability: float = 1.0
    ) -> np.ndarray:
        seed, counter = self.advance_counter()
        return elementwise.apply_operation(operation, left, right, keep_probability, seed, counter)

    def _sample_noise(self, operation: int, shape: Shape) -> np.ndarray:
        # UNIFORM and NORMAL use only the shape of their operands.
        operand = np.empty(shape, np.float32).reshape(-1, shape[-1])
        return self._apply_random_operation(operation, operand, operand.ravel()).reshape(shape)
