"""Bounds on log p(v) + log Z, and its exact value, for models with several hidden layers.

For any proposal Q, the importance weight w = p(v, h) / Q(h | v) has mean p(v). The mean of log w is
therefore a lower bound on log p(v), and the log of the mean of w is a tighter bound that converges
to log p(v) (Burda, Grosse and Salakhutdinov 2016). All rows use the same stratified random numbers,
so each row's score is independent of its batch.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy  # Submodules load on first use, which keeps them out of the import time.

from deepbelief.engine import Array, Engine
from deepbelief.exceptions import InputError
from deepbelief.inference.enumeration import MAX_ENUMERATION_COST
from deepbelief.inference.mean_field import append_even_layer_means
from deepbelief.models.belief_network import BeliefNetwork
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.units import Layout, make_units
from deepbelief.utils.chunking import iter_blocks

_IMPORTANCE_SAMPLES = 200
_MIN_BOUND_SAMPLES = 16
_MAX_BOUND_SAMPLES = 256
_BOUND_COST_BUDGET = 2**20
"""The budget for samples times weights, per row."""
_MAX_ENUMERATED_STATES = 2**20
_DBM_COST_FACTOR = 30
"""The cost per unit of a free energy evaluation, relative to `MAX_ENUMERATION_COST`."""


def estimate_dbn_bound(network: BeliefNetwork, v: Array, seed: int) -> Array:
    """Return the mean of log w over `_BOUND_COST_BUDGET // n_weights` samples.

    The sample count is clipped to [`_MIN_BOUND_SAMPLES`, `_MAX_BOUND_SAMPLES`].
    """
    machines = [*network.directed, network.top]
    n_weights = sum(math.prod(machine.weights.shape) for machine in machines)
    n_samples = min(max(_BOUND_COST_BUDGET // n_weights, _MIN_BOUND_SAMPLES), _MAX_BOUND_SAMPLES)
    return network.engine.xp.mean(_sample_dbn_log_weights(network, v, n_samples, seed), axis=1)


def estimate_dbn_importance_bound(network: BeliefNetwork, v: Array, seed: int) -> Array:
    """Return the log of the mean of w."""
    log_weights = _sample_dbn_log_weights(network, v, _IMPORTANCE_SAMPLES, seed)
    return _compute_log_mean_exp(network.engine, log_weights)


def estimate_dbm_importance_bound(machine: BoltzmannMachine, v: Array, seed: int) -> Array:
    """Return the log of the mean of w, with the even hidden layers' mean-field distribution as Q.

    The free energy marginalizes the odd layers.
    """
    if machine.block_operator is None:
        return -machine.free_energy(v)
    engine = machine.engine
    xp = engine.xp
    means = append_even_layer_means(machine, v)[:, v.shape[1] :]
    log_weights = []
    for (uniform,) in _iter_stratified_noise(engine, [means.shape[1]], _IMPORTANCE_SAMPLES, seed):
        is_active = uniform < means
        log_proposal = xp.sum(xp.log(xp.where(is_active, means, 1 - means)), axis=1)
        states = xp.concat([v, engine.asarray(is_active)], axis=1)
        log_weights.append(-machine.free_energy(states) - log_proposal)
    return _compute_log_mean_exp(engine, xp.stack(log_weights, axis=1))


def compute_dbn_exact_score(network: BeliefNetwork, v: np.ndarray) -> np.ndarray:
    """Return log sum_h p(v | h) p(h) + log Z, by enumerating each directed layer recursively."""
    if not network.directed:
        return -network.top.free_energy(v)
    engine = network.engine
    bottom_rbm = network.directed[0]
    h = _enumerate_binary_states(engine, bottom_rbm.hidden.size, cost_per_state=v.size)
    # The terms of log p(h) + log p(v | h) that do not depend on v.
    hidden_terms = compute_dbn_exact_score(BeliefNetwork([*network.directed[1:], network.top]), h)
    for row_slice in iter_blocks(len(h), v.shape[1]):
        hidden_terms[row_slice] -= bottom_rbm.visible.log_normalizer(
            bottom_rbm.weights.adjoint(h[row_slice])
        )
    scores = np.empty(len(v))
    for row_slice in iter_blocks(len(v), len(h)):
        scores[row_slice] = engine.log_sum_exp(
            bottom_rbm.weights.forward(v[row_slice]) @ h.T + hidden_terms
        )
    return scores - bottom_rbm.visible.energy(v)


def compute_dbm_exact_score(machine: BoltzmannMachine, v: np.ndarray) -> np.ndarray:
    """Return log sum_h exp(-F(v, h)), by enumerating the states h of the even hidden layers."""
    if machine.block_operator is None:
        return -machine.free_energy(v)
    elements_per_state = len(v) * (machine.visible.size + machine.hidden.size)
    n_latent_units = machine.visible.size - v.shape[1]
    h = _enumerate_binary_states(
        machine.engine, n_latent_units, cost_per_state=elements_per_state * _DBM_COST_FACTOR
    )
    scores = np.full(len(v), -np.inf)
    for row_slice in iter_blocks(len(h), elements_per_state):
        joint_states = np.hstack(
            [v.repeat(len(h[row_slice]), axis=0), np.tile(h[row_slice], (len(v), 1))]
        )
        joint_scores = -machine.free_energy(joint_states).reshape(len(v), -1)
        scores = np.logaddexp(scores, machine.engine.log_sum_exp(joint_scores))
    return scores


def _sample_dbn_log_weights(network: BeliefNetwork, v: Array, n_samples: int, seed: int) -> Array:
    """Return log w + log Z, of shape (n_rows, n_samples), with the recognition model as Q."""
    if not network.directed:
        return -network.top.free_energy(v)[:, None]
    engine = network.engine
    layer_sizes = [machine.hidden.size for machine in network.directed]
    data_field = network.recognition[0].weights.forward(v)
    log_weights = []
    for noise in _iter_stratified_noise(engine, layer_sizes, n_samples, seed):
        inputs = v
        log_weight = engine.zeros((len(v),))
        layers = zip(network.directed, network.recognition, noise, strict=True)
        for generative, recognition, uniform in layers:
            field = data_field if inputs is v else recognition.weights.forward(inputs)
            h = engine.asarray(uniform < recognition.hidden.mean(field))
            top_down_field = generative.weights.adjoint(h)
            log_weight += generative.visible.compute_log_conditional(inputs, top_down_field)
            log_weight -= recognition.hidden.compute_log_conditional(h, field)
            inputs = h
        log_weights.append(log_weight - network.top.free_energy(inputs))
    return engine.xp.stack(log_weights, axis=1)


def _iter_stratified_noise(
    engine: Engine, layer_sizes: Sequence[int], n_samples: int, seed: int
) -> Iterator[list[Array]]:
    """Yield `n_samples` Latin hypercube samples, each with one uniform vector per layer."""
    rng = np.random.default_rng(seed)
    noise = [
        engine.asarray(scipy.stats.qmc.LatinHypercube(size, seed=rng).random(n_samples))
        for size in layer_sizes
    ]
    for index in range(n_samples):
        yield [layer_noise[index] for layer_noise in noise]


def _compute_log_mean_exp(engine: Engine, log_weights: Array) -> Array:
    return engine.log_sum_exp(log_weights) - math.log(log_weights.shape[1])


def _enumerate_binary_states(engine: Engine, n_units: int, cost_per_state: float) -> np.ndarray:
    max_states = min(MAX_ENUMERATION_COST / cost_per_state, _MAX_ENUMERATED_STATES)
    if 2**n_units > max_states:
        raise InputError(
            f"The exact likelihood requires enumerating the states of {n_units} hidden units, "
            f"which is too many: the limit for this input is {int(max_states):,} states. "
            "Use `method='importance'`."
        )
    units = make_units(engine, Layout.make_uniform("bernoulli", n_units))
    return units.make_states(np.arange(2**n_units))
