"""A deep belief network: an RBM on top of directed layers (Hinton, Osindero and Teh 2006)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from deepbelief.engine import Array, Engine, RandomStream
from deepbelief.models.boltzmann_machine import BoltzmannMachine


class BeliefNetwork:
    """p(v, h_1, ..., h_n) = p_top(h_{n-1}, h_n) p(h_{n-2} | h_{n-1}) ... p(v | h_1).

    The `directed` machines define the top-down conditionals, and the `recognition` machines define
    the bottom-up approximate posterior. They are the same objects until up-down training unties
    them. The last visible variable of the `top` RBM may be a label.
    """

    def __init__(
        self,
        machines: Sequence[BoltzmannMachine],
        recognition: Sequence[BoltzmannMachine] | None = None,
    ) -> None:
        """Store `machines` and `recognition`, both bottom-up; `machines[-1]` is the top RBM."""
        self.directed = list(machines[:-1])
        self.top = machines[-1]
        self.is_tied = not recognition
        self.recognition = list(recognition or self.directed)
        self.engine = self.top.engine

    def compute_top_input(self, v: Array) -> Array:
        """Propagate means, instead of samples, from `v` to the top RBM's visible layer."""
        means = v
        for machine in self.recognition:
            means = machine.compute_hidden_means(means)
        return means

    def compute_top_means(self, v: Array) -> Array:
        """Propagate means from `v` to the top RBM's hidden layer."""
        return self.top.compute_hidden_means(self.compute_top_input(v))

    def compute_visible_means(self, h: Array) -> Array:
        """Propagate means from the top RBM's hidden layer `h` to the visible layer."""
        means = h
        for machine in [self.top, *reversed(self.directed)]:
            means = machine.compute_visible_means(means)
        return means

    def sample_ancestrally(self, top_input: Array, random: RandomStream) -> list[Array]:
        """Sample the directed layers ancestrally; return the states from v up to `top_input`."""
        states = [top_input]
        for machine in reversed(self.directed):
            states.append(machine.sample_visible(states[-1], random))
        return states[::-1]

    @property
    def _machines(self) -> list[BoltzmannMachine]:
        return [self.top, *self.directed, *self.recognition]

    def compute_max_abs_parameter(self) -> float:
        """Return the maximum magnitude of the weights and biases, or NaN if any is NaN."""
        return float(np.max([machine.compute_max_abs_parameter() for machine in self._machines]))

    def to(self, engine: Engine) -> BeliefNetwork:
        """Return a copy on `engine`."""
        machines = [machine.to(engine) for machine in (*self.directed, self.top)]
        if self.is_tied:
            return BeliefNetwork(machines)
        return BeliefNetwork(machines, [machine.to(engine) for machine in self.recognition])
