"""The reference engine."""

from deepbelief.engine.base import Engine, TrainableOperator
from deepbelief.engine.operators import DenseOperator
from deepbelief.engine.random import NumpyRandomStream, RandomStream
from deepbelief.engine.typing import Array


class NumpyEngine(Engine):
    """A pure NumPy engine, used for float64 on the CPU and as the reference in tests."""

    def make_operator(self, matrix: Array) -> TrainableOperator:
        return DenseOperator(self, matrix)

    def make_random_stream(self, seed: int) -> RandomStream:
        return NumpyRandomStream(self, seed)
