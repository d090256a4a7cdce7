"""Parallel tempering (Desjardins, Courville, Bengio, Vincent and Delalleau 2010).

Replicas of each chain run at lower inverse temperatures, where they mix between modes, and swap
states with adjacent levels. The level at beta multiplies the weights and both biases by beta, which
tempers the joint distribution of v and h; shape parameters such as variances are unchanged.
"""

from typing import NamedTuple

import numpy as np

from deepbelief.engine import Array, Engine, LinearOperator, RandomStream
from deepbelief.inference.numerics import LOG_EPSILON
from deepbelief.models.boltzmann_machine import BoltzmannMachine


class _SwapPairs(NamedTuple):
    """Disjoint pairs of replicas, with one entry per row. An unpaired row is paired with itself."""

    partner_rows: Array
    lower_rows: Array
    """The smaller row index of each pair."""
    beta_differences: Array
    """The row's beta minus its partner's."""


def _make_swap_pairs(engine: Engine, betas: np.ndarray, n_chains: int, parity: int) -> _SwapPairs:
    """Pair each level whose index modulo 2 equals `parity` with the next level."""
    levels, chains = np.divmod(np.arange(len(betas) * n_chains), n_chains)
    partner_levels = np.where(levels % 2 == parity, levels + 1, levels - 1).clip(0, len(betas) - 1)
    return _SwapPairs(
        engine.as_indices(partner_levels * n_chains + chains),
        engine.as_indices(np.minimum(levels, partner_levels) * n_chains + chains),
        engine.asarray(betas[levels] - betas[partner_levels]),
    )


class TemperatureLadder:
    """All replicas as one batch, ordered by level from beta = 1 to beta = 0."""

    def __init__(
        self, rbm: BoltzmannMachine[LinearOperator], initial_states: Array, n_levels: int
    ) -> None:
        engine = rbm.engine
        betas = np.linspace(1, 0, n_levels)
        self.rbm = rbm
        self.n_chains = len(initial_states)
        self.betas = engine.asarray(np.repeat(betas, self.n_chains)[:, None])
        self.field = engine.xp.concat([rbm.weights.forward(initial_states)] * n_levels)
        """The persistent state: each replica's hidden field, v W. It is updated in place."""
        self._row_indices = engine.as_indices(np.arange(n_levels * self.n_chains))
        self._swap_pairs = [
            _make_swap_pairs(engine, betas, self.n_chains, parity) for parity in (0, 1)
        ]

    def step(self, random: RandomStream) -> tuple[Array, Array]:
        """Run one Gibbs step and two swap rounds; return v and v W of the level at beta = 1."""
        rbm = self.rbm
        xp = rbm.engine.xp
        visible_bias = rbm.visible.bias
        hidden_bias = rbm.hidden.bias
        # `Units.sample` adds the untempered bias, so it is subtracted from the tempered input.
        h = rbm.hidden.sample(self.betas * (self.field + hidden_bias) - hidden_bias, random)
        visible_input = rbm.weights.adjoint(h) + visible_bias
        v = rbm.visible.sample(self.betas * visible_input - visible_bias, random)
        field = rbm.weights.forward(v)
        # -dE/dbeta: the terms of the negative energy that beta multiplies.
        scores = xp.sum((field + hidden_bias) * h, axis=1) + rbm.engine.dot(v, visible_bias)

        permutation = self._row_indices
        for partner_rows, lower_rows, beta_differences in self._swap_pairs:
            # Both rows of a pair use the same random number, and so make the same decision.
            log_uniform = xp.log(random.uniform((len(permutation),)) + LOG_EPSILON)[lower_rows]
            log_acceptance = beta_differences * (
                scores[permutation[partner_rows]] - scores[permutation]
            )
            permutation = xp.where(
                log_uniform < log_acceptance, permutation[partner_rows], permutation
            )
        self.field[...] = field[permutation]
        return v[permutation[: self.n_chains]], self.field[: self.n_chains]
