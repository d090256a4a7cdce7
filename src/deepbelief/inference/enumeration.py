"""Exact inference in an RBM: enumerate one discrete layer, and marginalize the other analytically.

The cost of an enumeration is the number of enumerated states times the number of units.
"""

import math

import numpy as np
from scipy.special import logsumexp, softmax

from deepbelief.engine import get_numpy_engine
from deepbelief.exceptions import InputError
from deepbelief.inference.gibbs import Clamp
from deepbelief.inference.numerics import LOG_COUNT_TOLERANCE
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.random import draw_seed

AUTO_ENUMERATION_LIMIT = 2**26
"""The maximum cost at which enumeration is selected automatically: about 1 s of run time."""
MAX_ENUMERATION_COST = 2**35
MAX_STATES = 2**26
_BLOCK_ELEMENTS = 2**16


def select_enumerated_layer(rbm: BoltzmannMachine) -> int:
    """Return the index in `rbm.layers` of the layer with fewer states."""
    return int(rbm.hidden.log_n_states <= rbm.visible.log_n_states)


def is_enumerable(rbm: BoltzmannMachine, max_cost: float) -> bool:
    """Return whether enumeration costs at most `max_cost`."""
    max_states = min(max_cost / (rbm.visible.size + rbm.hidden.size), MAX_STATES)
    layer = rbm.layers[select_enumerated_layer(rbm)]
    return layer.log_n_states <= math.log(max_states) + LOG_COUNT_TOLERANCE


def is_within_enumeration_budget(rbm: BoltzmannMachine, budget_fraction: float = 1.0) -> bool:
    """Return whether enumeration costs at most `budget_fraction * AUTO_ENUMERATION_LIMIT`."""
    return is_enumerable(rbm, AUTO_ENUMERATION_LIMIT * budget_fraction)


class Enumeration:
    """The exact marginal distribution of the layer with fewer states, in float64."""

    def __init__(self, rbm: BoltzmannMachine) -> None:
        if not is_enumerable(rbm, MAX_ENUMERATION_COST):
            raise InputError(
                f"A model with {rbm.visible.size} visible and {rbm.hidden.size} hidden units is "
                "too large for exact enumeration, which requires a discrete layer of at most "
                "about 25 binary units. Use `method='ais'`."
            )
        self.rbm = rbm.to(get_numpy_engine())
        self.layer = self.rbm.layers[select_enumerated_layer(self.rbm)]
        self.enumerates_hidden = self.layer is self.rbm.hidden

    def compute_log_weights(self, clamp: Clamp | None = None) -> np.ndarray:
        """Return the unnormalized log-probability of each state, given a single-row `clamp`."""
        n_units = self.rbm.visible.size + self.rbm.hidden.size
        log_weights = np.empty(self.layer.n_states)
        for state_slice in iter_blocks(len(log_weights), n_units, _BLOCK_ELEMENTS):
            states = self.layer.make_states(np.arange(state_slice.start, state_slice.stop))
            log_weights[state_slice] = self._score_states(states, clamp)
        return log_weights

    def _score_states(self, states: np.ndarray, clamp: Clamp | None) -> np.ndarray:
        rbm = self.rbm
        if not self.enumerates_hidden:
            return -rbm.free_energy(clamp.apply(states) if clamp else states)
        if not clamp:
            return -rbm.hidden_free_energy(states)
        field = rbm.weights.adjoint(states)
        # With its field masked, a clamped unit adds the same constant for every hidden state.
        free_term = rbm.visible.log_normalizer(field * clamp.free)
        clamped_term = field @ clamp.values[0] - rbm.hidden.energy(states)
        return free_term + clamped_term

    def compute_log_partition(self) -> float:
        """Return log Z."""
        return float(logsumexp(self.compute_log_weights()))

    def sample(
        self, n_samples: int, rng: np.random.Generator, clamp: Clamp | None = None
    ) -> np.ndarray:
        """Draw independent samples of the visible layer, given a single-row `clamp`."""
        probabilities = softmax(self.compute_log_weights(clamp))
        states = self.layer.make_states(rng.choice(len(probabilities), n_samples, p=probabilities))
        if self.enumerates_hidden:
            random = self.rbm.engine.make_random_stream(draw_seed(rng))
            states = self.rbm.sample_visible(states, random)
        return clamp.apply(states) if clamp else states
