"""Annealed importance sampling (Neal 2001), on the path of Salakhutdinov and Murray (2008).

At inverse temperature beta, the energy is beta times the RBM's plus (1 - beta) times the base
distribution's, whose mixture component is an additional latent variable. The importance weights
marginalize both that variable and the hidden layer.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from deepbelief.engine import SINGLE_PROCESS, Array, ProcessGroup, RandomStream
from deepbelief.inference.base_distribution import BaseDistribution
from deepbelief.inference.gibbs import Clamp
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.utils.progress import ProgressCallback, ignore_progress

_ACCUMULATION_INTERVAL = 50
"""Steps between additions of the engine's partial log weights to the float64 totals."""
_BOUND_BY_METHOD = {"ais": "lower", "reverse_ais": "upper"}


class LogPartition(NamedTuple):
    """The log partition function, log Z, or an estimate of it. `float()` returns `value`.

    Attributes
    ----------
    value : float
        log Z in nats.
    stderr : float
        Standard error of `value`; 0 if it is exact. For "reverse_ais" it includes the bias, which
        is estimated by the difference from forward AIS.
    method : {"exact", "ais", "reverse_ais"}
        The method that computed `value`.
    effective_size : float
        Effective sample size of the annealed chains; infinite if `value` is exact. Below about
        10, `stderr` is unreliable.
    """

    value: float
    stderr: float
    method: str
    effective_size: float = math.inf

    @property
    def bound(self) -> str | None:
        """Whether `value` is a "lower" or "upper" bound in expectation; None if it is exact."""
        return _BOUND_BY_METHOD.get(self.method)

    def __float__(self) -> float:
        return self.value


class IntermediateDistribution:
    """The unnormalized distribution f_beta: the base at beta = 0, and the RBM at beta = 1.

    Its methods take `field` = v W and `component_scores` = `base.compute_scores(v)`, which do not
    depend on beta and so are computed once for two consecutive distributions.
    """

    def __init__(self, rbm: BoltzmannMachine, base: BaseDistribution, beta: float) -> None:
        self.rbm = rbm
        self.base = base
        self.beta = beta
        self.visible = rbm.visible.interpolate(base.units, beta)
        zero_parameters = {name: 0 * value for name, value in rbm.hidden.parameters.items()}
        self.hidden = rbm.hidden.interpolate(rbm.hidden.with_parameters(zero_parameters), beta)

    def compute_log_density(self, v: Array, field: Array, component_scores: Array) -> Array:
        """Return log f_beta(v) for each row of `v`."""
        rbm_term = self.hidden.log_normalizer(self.beta * field) - self.visible.energy(v)
        if self.base.n_components == 1:
            return rbm_term + (1 - self.beta) * component_scores[:, 0]
        return rbm_term + self.rbm.engine.log_sum_exp((1 - self.beta) * component_scores)

    def sample_transition(
        self, field: Array, component_scores: Array, random: RandomStream
    ) -> Array:
        """Return the visible states after one Gibbs step, which leaves f_beta invariant."""
        h = self.hidden.sample(self.beta * field, random)
        visible_field = self.rbm.weights.adjoint(self.beta * h)
        if self.base.n_components > 1:  # The first component's field is zero.
            components = random.sample_categorical((1 - self.beta) * component_scores)
            visible_field += ((1 - self.beta) * self.base.fields)[components]
        return self.visible.sample(visible_field, random)


def anneal_chains(
    rbm: BoltzmannMachine,
    base: BaseDistribution,
    v: Array,
    betas: Sequence[float],
    random: RandomStream,
    clamp: Clamp | None = None,
    on_progress: ProgressCallback = ignore_progress,
    *,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Array, np.ndarray]:
    """Anneal samples `v` of f at `betas[0]` to `betas[-1]`; return the states and log weights.

    The mean weight is an unbiased estimate of the ratio of the last partition function to the
    first. The chains are partitioned among the ranks of `process_group`, and every rank returns
    all of them.
    """
    if process_group.size == 1 or len(v) < process_group.size:
        return _anneal_local_chains(rbm, base, v, betas, random, clamp, on_progress)

    engine = rbm.engine
    local_slice = process_group.get_local_slice(len(v))
    if clamp and len(clamp.free) > 1:  # A single-row clamp broadcasts over all chains.
        clamp = clamp.select_rows(local_slice)
    seed = int(2**24 * float(random.uniform((1,))[0]))
    local_random = engine.make_rank_local_stream(np.random.default_rng(seed), process_group)
    local_states, local_log_weights = _anneal_local_chains(
        rbm, base, v[local_slice], betas, local_random, clamp, on_progress
    )
    rank_results = process_group.all_gather((engine.to_numpy(local_states), local_log_weights))
    states, log_weights = zip(*rank_results, strict=True)
    return engine.asarray(np.concatenate(states)), np.concatenate(log_weights)


def _anneal_local_chains(
    rbm: BoltzmannMachine,
    base: BaseDistribution,
    v: Array,
    betas: Sequence[float],
    random: RandomStream,
    clamp: Clamp | None,
    on_progress: ProgressCallback,
) -> tuple[Array, np.ndarray]:
    """Accumulate log w = sum_k log f_k(v_{k-1}) - log f_{k-1}(v_{k-1}) in this process."""
    engine = rbm.engine
    n_steps = len(betas) - 1
    log_weights = np.zeros(len(v))
    partial_log_weights = engine.zeros((len(v),))
    distribution = IntermediateDistribution(rbm, base, betas[0])
    for step, beta in enumerate(betas[1:], 1):
        field = rbm.weights.forward(v)
        component_scores = base.compute_scores(v)
        previous_log_density = distribution.compute_log_density(v, field, component_scores)
        distribution = IntermediateDistribution(rbm, base, beta)
        log_density = distribution.compute_log_density(v, field, component_scores)
        partial_log_weights += log_density - previous_log_density
        v = distribution.sample_transition(field, component_scores, random)
        if clamp:
            v = clamp.apply(v)
        if step % _ACCUMULATION_INTERVAL == 0 or step == n_steps:
            log_weights += engine.to_numpy(partial_log_weights)
            partial_log_weights *= 0
            on_progress(step / n_steps, "")
    return v, log_weights


def make_beta_schedule(n_steps: int) -> list[float]:
    """Return `n_steps + 1` betas from 0 to 1, most densely spaced near 1, where mixing is slow."""
    linear_betas = np.linspace(0, 1, n_steps + 1)
    return (linear_betas + 0.8 * linear_betas * (1 - linear_betas)).tolist()


def compute_effective_size(log_weights: np.ndarray) -> float:
    """Return the effective sample size, (sum w)^2 / sum w^2."""
    return float(1 / np.sum(softmax(log_weights) ** 2))


def compute_log_mean_weight(log_weights: np.ndarray) -> tuple[float, float]:
    """Return log mean(w) and its standard error by the delta method."""
    n_chains = len(log_weights)
    relative_variance = max(n_chains / compute_effective_size(log_weights) - 1, 0)
    log_mean = float(logsumexp(log_weights) - math.log(n_chains))
    return log_mean, math.sqrt(relative_variance / (n_chains - 1))


def compute_base_log_partition(rbm: BoltzmannMachine, base: BaseDistribution) -> float:
    """Return log Z at beta = 0, to which only the hidden layer contributes.

    The visible term is omitted because `base` is a normalized mixture. Its factor of
    `base.n_components` is the same at every beta, and so cancels in the weights.
    """
    hidden = IntermediateDistribution(rbm, base, 0.0).hidden
    return float(hidden.log_normalizer(hidden.make_zero_field(1))[0])


def run_ais(
    rbm: BoltzmannMachine,
    base: BaseDistribution,
    n_chains: int,
    n_steps: int,
    random: RandomStream,
    on_progress: ProgressCallback = ignore_progress,
    *,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> LogPartition:
    """Estimate log Z = log Z_base + log mean(w), which is a lower bound in expectation."""
    initial_states = base.sample(n_chains, random)
    betas = make_beta_schedule(n_steps)
    _, log_weights = anneal_chains(
        rbm, base, initial_states, betas, random, None, on_progress, process_group=process_group
    )
    log_ratio, stderr = compute_log_mean_weight(log_weights)
    log_z = compute_base_log_partition(rbm, base) + log_ratio
    return LogPartition(log_z, stderr, "ais", compute_effective_size(log_weights))


def run_reverse_ais(
    rbm: BoltzmannMachine,
    base: BaseDistribution,
    initial_states: Array,
    n_steps: int,
    random: RandomStream,
    on_progress: ProgressCallback = ignore_progress,
    *,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> LogPartition:
    """Estimate log Z = log Z_base - mean(log w), annealing each row from the RBM to the base.

    f(v) w / Z_base is an unbiased estimate of the probability that forward annealing ends at v, so
    the mean of its logarithm is a lower bound on that log-likelihood (Burda, Grosse and
    Salakhutdinov 2015). The result is the log Z that reproduces this bound.
    """
    betas = make_beta_schedule(n_steps)[::-1]
    _, log_weights = anneal_chains(
        rbm, base, initial_states, betas, random, None, on_progress, process_group=process_group
    )
    log_z = compute_base_log_partition(rbm, base) - float(log_weights.mean())
    stderr = float(log_weights.std(ddof=1)) / math.sqrt(len(log_weights))
    return LogPartition(log_z, stderr, "reverse_ais", compute_effective_size(log_weights))
