"""Selection of a base distribution from which annealing reaches every detectable mode.

Annealing from one factorial distribution fitted to the data has the lowest variance, but misses
modes that are far from the data mean. A mixture with one component per data cluster covers those.
To detect modes away from the data, Gibbs chains run from overdispersed initial states: each cluster
of chains that a pilot annealing run does not reach becomes an additional component.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import scipy  # Submodules load on first use, which keeps them out of the import time.

from deepbelief.engine import SINGLE_PROCESS, Array, ProcessGroup, RandomStream
from deepbelief.inference.ais import anneal_chains, make_beta_schedule
from deepbelief.inference.base_distribution import BaseDistribution
from deepbelief.inference.gibbs import run_gibbs
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.units import Units
from deepbelief.utils.random import draw_seed

_N_CHAINS = 240
_BURN_IN_STEPS = 100
_SAMPLES_PER_CHAIN = 10
_THINNING_INTERVAL = 5
_PILOT_STEPS = 200
_MAX_CLUSTERS = 16
_MIXTURE_MARGIN = 1.0
"""Nats by which the mixture's median log weight must be lower for the mixture to be rejected."""
_COVERAGE_RADIUS = 2.0
"""The distance, in cluster standard deviations, within which a pilot chain reaches a cluster."""
_MIN_COVERAGE_FRACTION = 0.03
"""The fraction of the pilot chains that must reach a cluster for it to be covered."""


def search_base_distribution(
    rbm: BoltzmannMachine,
    base_components: Sequence[Units],
    rng: np.random.Generator,
    *,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> BaseDistribution:
    """Return a base distribution that covers the modes which exploratory Gibbs chains detect.

    `base_components[0]` is a factorial distribution fitted to the data, and the remaining ones are
    fitted to its clusters. If the sequence is empty, one is fitted to the exploratory chains.
    """
    initial_units = base_components[0] if base_components else rbm.visible
    traces = _run_exploratory_chains(rbm, initial_units, rng)
    if not base_components:
        base_components = fit_independent_units(rbm.visible, [np.concatenate(traces)])
    base, pilot_states = select_base_distribution(
        rbm, base_components, rng, process_group=process_group
    )

    chain_clusters = find_clusters(traces.mean(axis=0), rng)
    modes = [np.concatenate(traces[:, chain_indices]) for chain_indices in chain_clusters]
    uncovered_modes = [mode for mode in modes if _is_uncovered(mode, pilot_states)]
    if not uncovered_modes:
        return base

    if base.n_components > 1:
        covered_modes = [pilot_states[indices] for indices in find_clusters(pilot_states, rng)]
    else:
        covered_modes = [pilot_states]
    components = fit_independent_units(rbm.visible, [*covered_modes, *uncovered_modes])
    return BaseDistribution.from_components(components)


def select_base_distribution(
    rbm: BoltzmannMachine,
    base_components: Sequence[Units],
    rng: np.random.Generator,
    *,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[BaseDistribution, np.ndarray]:
    """Return `base_components[0]` or the mixture of the others, and its final pilot states.

    The importance weights have the same mean for both candidates, but a lower median for the one
    with higher variance. The mixture covers more modes, so `_MIXTURE_MARGIN` is added to its
    median log weight.
    """
    random = rbm.engine.make_random_stream(draw_seed(rng))
    betas = make_beta_schedule(_PILOT_STEPS)

    def run_pilot_annealing(
        components: Sequence[Units],
    ) -> tuple[BaseDistribution, np.ndarray, float]:
        base = BaseDistribution.from_components(components)
        initial_states = base.sample(_N_CHAINS, random)
        states, log_weights = anneal_chains(
            rbm, base, initial_states, betas, random, process_group=process_group
        )
        return base, rbm.engine.to_numpy(states), float(np.median(log_weights))

    factorial_base, factorial_states, factorial_median = run_pilot_annealing(base_components[:1])
    if len(base_components) > 1:
        mixture_base, mixture_states, mixture_median = run_pilot_annealing(base_components[1:])
        if mixture_median + _MIXTURE_MARGIN > factorial_median:
            return mixture_base, mixture_states
    return factorial_base, factorial_states


def fit_independent_units(units: Units, groups: Sequence[np.ndarray]) -> list[Units]:
    """Fit a factorial distribution to each group of rows, all with the maximum group variance."""
    variance = np.max([group.var(axis=0) for group in groups], axis=0)
    return [units.matching(group.mean(axis=0), variance, len(group)) for group in groups]


def find_clusters(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the row indices of each non-empty k-means cluster."""
    jittered_rows = rows + 1e-4 * rng.standard_normal(
        rows.shape
    )  # k-means++ requires distinct rows.
    n_clusters = min(_MAX_CLUSTERS, len(rows))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Empty clusters are dropped below.
        _, labels = scipy.cluster.vq.kmeans2(jittered_rows, n_clusters, minit="++", seed=rng)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _is_uncovered(cluster: np.ndarray, pilot_states: np.ndarray) -> bool:
    """Return whether fewer than `_MIN_COVERAGE_FRACTION` of `pilot_states` reach `cluster`."""
    distances = np.linalg.norm(pilot_states - cluster.mean(axis=0), axis=1)
    cluster_std = np.sqrt(cluster.var(axis=0).sum())
    return bool(np.quantile(distances, _MIN_COVERAGE_FRACTION) > _COVERAGE_RADIUS * cluster_std)


def _run_exploratory_chains(
    rbm: BoltzmannMachine, initial_units: Units, rng: np.random.Generator
) -> np.ndarray:
    """Return Gibbs samples of shape (`_SAMPLES_PER_CHAIN`, `_N_CHAINS`, n_visible).

    Half of the chains start from `initial_units`, and a quarter from overdispersed states of
    each layer.
    """
    engine = rbm.engine
    random = engine.make_random_stream(draw_seed(rng))
    initial_states = [
        initial_units.sample(initial_units.make_zero_field(_N_CHAINS // 2), random),
        _sample_overdispersed_states(rbm.visible, _N_CHAINS // 4, random),
        rbm.sample_visible(
            _sample_overdispersed_states(rbm.hidden, _N_CHAINS // 4, random), random
        ),
    ]
    v = run_gibbs(rbm, engine.concat_rows(initial_states), _BURN_IN_STEPS, random)
    samples = []
    for _ in range(_SAMPLES_PER_CHAIN):
        v = run_gibbs(rbm, v, _THINNING_INTERVAL, random)
        samples.append(engine.to_numpy(v))
    return np.stack(samples)


def _sample_overdispersed_states(units: Units, n_samples: int, random: RandomStream) -> Array:
    """Sample with zero parameters, under a uniform field that ranges from -3 to 3 over the rows."""
    default_units = type(units)(units.engine, units.layout)
    row_fields = units.engine.asarray(np.linspace(-3, 3, n_samples)[:, None])
    return default_units.sample(default_units.make_zero_field(n_samples) + row_fields, random)
