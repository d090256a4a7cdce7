"""Equilibrium sampling with correct mode probabilities, which Gibbs chains alone do not give."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from deepbelief.engine import SINGLE_PROCESS, Array, ProcessGroup
from deepbelief.inference.ais import anneal_chains, compute_effective_size, make_beta_schedule
from deepbelief.inference.base_distribution import BaseDistribution
from deepbelief.inference.enumeration import Enumeration, is_within_enumeration_budget
from deepbelief.inference.gibbs import Clamp, run_gibbs
from deepbelief.inference.mode_search import search_base_distribution
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.units import Units
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.progress import ProgressCallback, ignore_progress
from deepbelief.utils.random import draw_seed

_MIN_CHAINS = 128
_MIN_CHAINS_PER_CONDITION = 16
_MIN_STEPS = 200
_MAX_STEPS = 5_000
_MAX_PILOT_CONDITIONS = 8
_TARGET_WEIGHT_VARIANCE = 0.1
"""The target variance of the importance weights, relative to their squared mean."""
_COST_BUDGET = 1e12
"""The budget for chains times steps times weights: about ten seconds on two cores."""
_MIN_STEPS_PER_SAMPLE = 1_000
"""Minimum budget per sample, for up to `_MAX_BUDGETED_SAMPLES`. It overrides `_COST_BUDGET`."""
_MAX_BUDGETED_SAMPLES = 5_000
_DECORRELATION_STEPS = 100
_MIN_EFFECTIVE_FRACTION = 0.05


class Samples(NamedTuple):
    """Visible states, with a diagnostic of the sampler that drew them."""

    states: Array
    effective_fraction: float
    """The effective sample size as a fraction of the annealed chains; 1 for exact samples."""

    @property
    def is_reliable(self) -> bool:
        return self.effective_fraction >= _MIN_EFFECTIVE_FRACTION


def sample_equilibrium(
    rbm: BoltzmannMachine,
    base_components: Sequence[Units],
    n_samples: int,
    rng: np.random.Generator,
    clamp: Clamp | None = None,
    on_progress: ProgressCallback = ignore_progress,
    *,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Samples:
    """Sample the visible layer: exactly if `is_within_enumeration_budget`, else by annealing.

    `clamp` holds NumPy arrays with either one row or `n_samples` rows; each row is one condition.
    `base_components` is passed to `search_base_distribution`.
    """
    n_conditions = len(clamp.values) if clamp else 1
    n_samples_per_condition = n_samples // n_conditions
    # Each condition is enumerated separately. The total limit is 8 * AUTO_ENUMERATION_LIMIT.
    if is_within_enumeration_budget(rbm, min(8 / n_conditions, 1)):
        states = _sample_by_enumeration(rbm, n_samples_per_condition, rng, clamp)
        return Samples(rbm.engine.asarray(states), 1.0)
    base = search_base_distribution(rbm, base_components, rng, process_group=process_group)
    sampler = _AnnealedSampler(rbm, base, clamp, rng, process_group)
    return sampler.sample(n_samples_per_condition, on_progress)


def _sample_by_enumeration(
    rbm: BoltzmannMachine,
    n_samples_per_condition: int,
    rng: np.random.Generator,
    clamp: Clamp | None,
) -> np.ndarray:
    enumeration = Enumeration(rbm)
    if not clamp:
        return enumeration.sample(n_samples_per_condition, rng)
    row_clamps = (clamp.select_rows([row]) for row in range(len(clamp.values)))
    return np.concatenate(
        [enumeration.sample(n_samples_per_condition, rng, row_clamp) for row_clamp in row_clamps]
    )


class _AnnealedSampler:
    """Anneals chains, resamples them by importance weight, and decorrelates the duplicates."""

    def __init__(
        self,
        rbm: BoltzmannMachine,
        base: BaseDistribution,
        clamp: Clamp | None,
        rng: np.random.Generator,
        process_group: ProcessGroup,
    ) -> None:
        self.rbm = rbm
        self.base = base
        self.clamp = clamp
        self.rng = rng
        self.process_group = process_group
        self.random = rbm.engine.make_random_stream(draw_seed(rng))
        self.n_conditions = len(clamp.values) if clamp else 1

    def sample(self, n_samples_per_condition: int, on_progress: ProgressCallback) -> Samples:
        engine = self.rbm.engine
        n_units = self.rbm.visible.size + self.rbm.hidden.size
        n_steps, n_chains = self._select_step_and_chain_counts(n_samples_per_condition)
        sample_blocks = []
        effective_fractions = []
        for condition_slice in iter_blocks(self.n_conditions, n_chains * n_units):
            conditions = np.arange(condition_slice.start, condition_slice.stop)
            on_block_progress = partial(self._report_block_progress, on_progress, condition_slice)
            v, log_weights = self._anneal_chains(conditions, n_chains, n_steps, on_block_progress)
            effective_fractions += [compute_effective_size(row) / n_chains for row in log_weights]
            chain_indices = self._resample_chains(log_weights, n_samples_per_condition)
            for rows in iter_blocks(len(chain_indices), n_units):
                clamp = self._make_chain_clamp(conditions[chain_indices[rows] // n_chains])
                resampled_states = v[engine.as_indices(chain_indices[rows])]
                sample_blocks.append(
                    run_gibbs(self.rbm, resampled_states, _DECORRELATION_STEPS, self.random, clamp)
                )
        # The effective sample size is at least 1, so rescale its range [1, n_chains] to [0, 1].
        effective_size = float(np.mean(effective_fractions)) * n_chains
        return Samples(engine.concat_rows(sample_blocks), (effective_size - 1) / (n_chains - 1))

    def _select_step_and_chain_counts(self, n_samples_per_condition: int) -> tuple[int, int]:
        """Return the number of steps, from a pilot run, and the number of chains per condition."""
        n_conditions = self.n_conditions
        pilot_conditions = np.arange(min(n_conditions, _MAX_PILOT_CONDITIONS))
        n_pilot_chains = _MIN_CHAINS // len(pilot_conditions)
        _, log_weights = self._anneal_chains(pilot_conditions, n_pilot_chains, _MIN_STEPS)
        weight_variance = np.mean(
            [n_pilot_chains / compute_effective_size(row) - 1 for row in log_weights]
        )
        required_steps = _MIN_STEPS * weight_variance / _TARGET_WEIGHT_VARIANCE

        # The 100 additional units per layer account for the cost of sampling.
        step_budget = _COST_BUDGET / (self.rbm.visible.size + 100) / (self.rbm.hidden.size + 100)
        n_budgeted_samples = min(n_samples_per_condition * n_conditions, _MAX_BUDGETED_SAMPLES)
        step_budget = max(step_budget, _MIN_STEPS_PER_SAMPLE * n_budgeted_samples)

        min_chains = max(_MIN_CHAINS // n_conditions, _MIN_CHAINS_PER_CONDITION)
        max_steps = min(max(step_budget / min_chains / n_conditions, _MIN_STEPS), _MAX_STEPS)
        n_steps = int(np.clip(required_steps, _MIN_STEPS, max_steps))
        n_chains = min(2 * n_samples_per_condition, step_budget / n_steps / n_conditions)
        return n_steps, int(max(n_chains, min_chains))

    def _anneal_chains(
        self,
        conditions: np.ndarray,
        n_chains: int,
        n_steps: int,
        on_progress: ProgressCallback = ignore_progress,
    ) -> tuple[Array, np.ndarray]:
        """Return the annealed states, and log weights of shape (len(conditions), n_chains)."""
        clamp = self._make_chain_clamp(np.repeat(conditions, n_chains))
        initial_states = self.base.sample(len(conditions) * n_chains, self.random, clamp)
        v, log_weights = anneal_chains(
            self.rbm,
            self.base,
            initial_states,
            make_beta_schedule(n_steps),
            self.random,
            clamp,
            on_progress,
            process_group=self.process_group,
        )
        return v, log_weights.reshape(-1, n_chains)

    def _resample_chains(self, log_weights: np.ndarray, n_samples_per_condition: int) -> np.ndarray:
        """Return `n_samples_per_condition` flat chain indices per row of `log_weights`."""
        n_chains = log_weights.shape[1]
        indices = [
            row_index * n_chains + _draw_systematic_indices(row, n_samples_per_condition, self.rng)
            for row_index, row in enumerate(log_weights)
        ]
        return np.concatenate(indices)

    def _make_chain_clamp(self, conditions: np.ndarray) -> Clamp | None:
        """Return a clamp on the engine, whose row i is row `conditions[i]` of `self.clamp`."""
        if not self.clamp:
            return None
        values, free = self.clamp.select_rows(conditions)
        return Clamp(self.rbm.engine.asarray(values), self.rbm.engine.asarray(free))

    def _report_block_progress(
        self,
        on_progress: ProgressCallback,
        condition_slice: slice,
        block_fraction: float,
        message: str,
    ) -> None:
        n_completed = condition_slice.start + block_fraction * (
            condition_slice.stop - condition_slice.start
        )
        on_progress(n_completed / self.n_conditions, message)


def _draw_systematic_indices(
    log_weights: np.ndarray, n_samples: int, rng: np.random.Generator
) -> np.ndarray:
    """Return shuffled indices; each occurs `n_samples` times its weight, rounded."""
    quantiles = (rng.random() + np.arange(n_samples)) / n_samples
    cumulative_weights = np.cumsum(softmax(log_weights))
    return rng.permutation(np.searchsorted(cumulative_weights[:-1], quantiles))
