"""Common random numbers across the rows of a batch."""

from collections.abc import Callable

from deepbelief.engine.base import Engine
from deepbelief.engine.random import RandomState, RandomStream
from deepbelief.engine.typing import Array, Shape


class CommonRandomStream(RandomStream):
    """Repeats the same noise for `n_rows` rows, so that no result depends on the row index."""

    def __init__(self, engine: Engine, seed: int, n_rows: int) -> None:
        super().__init__(engine)
        self._source = engine.make_random_stream(seed)
        self._n_rows = n_rows

    @property
    def state(self) -> RandomState:
        return self._source.state

    @state.setter
    def state(self, state: RandomState) -> None:
        self._source.state = state

    def uniform(self, shape: Shape) -> Array:
        return self._sample_tiled(self._source.uniform, shape)

    def normal(self, shape: Shape) -> Array:
        return self._sample_tiled(self._source.normal, shape)

    def _sample_tiled(self, sample: Callable[[Shape], Array], shape: Shape) -> Array:
        noise = sample((shape[0] // self._n_rows, shape[1]))
        return self.engine.xp.tile(noise, (self._n_rows, 1))
