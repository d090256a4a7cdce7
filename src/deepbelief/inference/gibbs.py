"""Block Gibbs sampling: the units of each layer are conditionally independent given the other."""

from __future__ import annotations

from typing import NamedTuple

from deepbelief.engine import Array, LinearOperator, RandomStream
from deepbelief.models.boltzmann_machine import BoltzmannMachine


class Clamp(NamedTuple):
    """Fixed values for some visible units. Both arrays have shape (n_rows, n_visible)."""

    values: Array
    """The value of each clamped unit, and 0 for each free unit."""
    free: Array
    """1 for each free unit, and 0 for each clamped unit."""

    def apply(self, v: Array) -> Array:
        """Return `v` with the clamped units set to their values."""
        return v * self.free + self.values

    def select_rows(self, rows: Array | slice) -> Clamp:
        return Clamp(self.values[rows], self.free[rows])


def run_gibbs(
    rbm: BoltzmannMachine[LinearOperator],
    v: Array,
    n_steps: int,
    random: RandomStream,
    clamp: Clamp | None = None,
) -> Array:
    """Return the visible states after `n_steps` steps of h ~ p(h | v), v ~ p(v | h)."""
    for _ in range(n_steps):
        h = rbm.sample_hidden(v, random)
        v = rbm.sample_visible(h, random)
        if clamp:
            v = clamp.apply(v)
    return v
