"""Estimation of log Z by annealing, with automatic selection of the base and the step count."""

import math
from collections.abc import Sequence

import numpy as np

from deepbelief.engine import SINGLE_PROCESS, Array, ProcessGroup
from deepbelief.inference.ais import LogPartition, run_ais, run_reverse_ais
from deepbelief.inference.mode_search import search_base_distribution
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.units import Units
from deepbelief.utils.progress import ProgressCallback, ignore_progress
from deepbelief.utils.random import draw_seed

DEFAULT_N_CHAINS = 200
_PILOT_STEPS = 300
_MAX_STEPS = 20_000
_TARGET_STDERR = 0.01


def estimate_log_partition(
    rbm: BoltzmannMachine,
    base_components: Sequence[Units],
    chains: int | Array,
    n_steps: int | None,
    rng: np.random.Generator,
    on_progress: ProgressCallback = ignore_progress,
    *,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> LogPartition:
    """Run AIS if `chains` is a number of chains, or reverse AIS if it holds their initial states.

    If `n_steps` is None, a pilot run selects it for a standard error of `_TARGET_STDERR` nats.
    `base_components` is passed to `search_base_distribution`.

    The bias of reverse AIS can far exceed its sampling error. The two directions bracket log Z
    (Grosse, Ghahramani and Adams 2015), so their difference is included in its standard error.
    """
    base = search_base_distribution(rbm, base_components, rng, process_group=process_group)
    random = rbm.engine.make_random_stream(draw_seed(rng))
    run_estimator = run_ais if isinstance(chains, int) else run_reverse_ais
    if n_steps is None:
        pilot_estimate = run_estimator(
            rbm, base, chains, _PILOT_STEPS, random, process_group=process_group
        )
        # The variance of the log weights is inversely proportional to the number of steps.
        required_steps = _PILOT_STEPS * (pilot_estimate.stderr / _TARGET_STDERR) ** 2
        n_steps = int(np.clip(required_steps, _PILOT_STEPS, _MAX_STEPS))
    estimate = run_estimator(
        rbm, base, chains, n_steps, random, on_progress, process_group=process_group
    )
    if isinstance(chains, int):
        return estimate
    lower_bound = run_ais(rbm, base, len(chains), n_steps, random, process_group=process_group)
    bias = estimate.value - lower_bound.value
    return estimate._replace(stderr=math.hypot(estimate.stderr, lower_bound.stderr, bias))
