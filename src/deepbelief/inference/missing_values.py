"""Approximate inference for rows with missing values, which are NaN and treated as latent units.

Mean-field inference gives the missing units a factorial distribution q with means mu. Since F - U
is concave in v,

    log p(observed) >= -F(observed, mu) - log q(mu) - log Z,

and no update decreases this bound. If a row is shorter than the visible layer, the trailing units
are missing too: they are the even hidden layers of a deep machine, or a label.
"""

from typing import NamedTuple

import numpy as np

from deepbelief.engine import Array, CommonRandomStream, RandomStream
from deepbelief.inference.gibbs import Clamp, run_gibbs
from deepbelief.inference.mean_field import append_even_layer_means
from deepbelief.models.boltzmann_machine import BoltzmannMachine

_CONVERGENCE_TOLERANCE = 1e-4
_STEPS_PER_CONVERGENCE_CHECK = 4
_MAX_CONVERGENCE_CHECKS = 50
_TRAINING_MEAN_FIELD_STEPS = 1
_TRAINING_GIBBS_STEPS = 2
_POSTERIOR_MEAN_FIELD_STEPS = 4
_POSTERIOR_GIBBS_STEPS = 200


class MeanFieldEstimate(NamedTuple):
    clamp: Clamp
    v: Array
    """The observed values, and the means of the missing units."""
    field: Array
    """The visible field from which those means were computed."""


def make_clamp(machine: BoltzmannMachine, v: Array) -> Clamp:
    """Return a clamp over all units of `machine.visible` that fixes the observed values of `v`."""
    engine = machine.engine
    xp = engine.xp
    n_trailing_units = machine.visible.size - v.shape[1]
    if n_trailing_units > 0:
        v = xp.concat([v, engine.zeros((len(v), n_trailing_units)) + np.nan], axis=1)
    is_missing = xp.isnan(v)
    return Clamp(xp.where(is_missing, 0.0, v), engine.asarray(is_missing))


def _iterate_mean_field(
    machine: BoltzmannMachine, clamp: Clamp, v: Array, n_steps: int
) -> MeanFieldEstimate:
    """Update the hidden means and then the free visible means, `n_steps` >= 1 times."""
    for _ in range(n_steps):
        field = machine.weights.adjoint(machine.compute_hidden_means(v))
        v = clamp.apply(machine.visible.mean(field))
    return MeanFieldEstimate(clamp, v, field)


def run_mean_field(
    machine: BoltzmannMachine, v: Array, initial_means: Array, n_steps: int
) -> MeanFieldEstimate:
    """Run `n_steps` updates, with the missing units initialized to `initial_means`."""
    clamp = make_clamp(machine, v)
    return _iterate_mean_field(machine, clamp, clamp.apply(initial_means), n_steps)


def run_mean_field_to_convergence(
    machine: BoltzmannMachine, v: Array, initial_means: Array
) -> MeanFieldEstimate:
    """Update each row of `v` until its means change by at most `_CONVERGENCE_TOLERANCE`.

    The test is per row, so each row's result is independent of its batch.
    """
    xp = machine.engine.xp
    estimate = run_mean_field(machine, v, initial_means, _STEPS_PER_CONVERGENCE_CHECK)
    active_rows = machine.engine.as_indices(np.arange(len(v)))
    for _ in range(_MAX_CONVERGENCE_CHECKS):
        clamp = estimate.clamp.select_rows(active_rows)
        previous_means = estimate.v[active_rows]
        updated_estimate = _iterate_mean_field(
            machine, clamp, previous_means, _STEPS_PER_CONVERGENCE_CHECK
        )
        estimate.v[active_rows] = updated_estimate.v
        estimate.field[active_rows] = updated_estimate.field
        max_change = xp.max(xp.abs(updated_estimate.v - previous_means), axis=1)
        active_rows = active_rows[max_change > _CONVERGENCE_TOLERANCE]
        if len(active_rows) == 0:
            break
    return estimate


def compute_entropy_term(
    machine: BoltzmannMachine, field: Array, means: Array, free: Array
) -> Array:
    """Return -log q(`means`) over the `free` units, minus its value at zero field and zero means.

    The subtraction cancels the clamped units, whose field and means are masked to zero.
    """
    units = machine.visible
    field = field * free
    means = means * free
    zeros = units.make_zero_field(1)
    baseline = units.log_normalizer(zeros) + units.energy(zeros)
    field_term = machine.engine.xp.sum(field * means, axis=1)
    return units.log_normalizer(field) + units.energy(means) - baseline - field_term


def sample_missing_values(
    machine: BoltzmannMachine, v: Array, initial_means: Array, random: RandomStream
) -> Array:
    """Impute training rows with samples; imputing means would underestimate the variance."""
    clamp, means, _ = run_mean_field(machine, v, initial_means, _TRAINING_MEAN_FIELD_STEPS)
    states = run_gibbs(machine, means, _TRAINING_GIBBS_STEPS, random, clamp)
    return machine.engine.asarray(states[:, : v.shape[1]])


def estimate_posterior_mean(machine: BoltzmannMachine, v: Array, initial_means: Array) -> Array:
    """Estimate E[v | observed] by averaging E[v | h] along a Gibbs chain.

    This averages over the posterior's modes, whereas mean-field inference converges to one. All
    rows use the same random numbers, so each row's result is independent of its batch.
    """
    clamp, states, _ = run_mean_field(machine, v, initial_means, _POSTERIOR_MEAN_FIELD_STEPS)
    random = CommonRandomStream(machine.engine, 0, len(v))
    mean_sum = machine.engine.zeros(states.shape)
    for _ in range(_POSTERIOR_GIBBS_STEPS):
        field = machine.weights.adjoint(machine.sample_hidden(states, random))
        mean_sum += machine.visible.mean(field)
        states = clamp.apply(machine.visible.sample(field, random))
    return clamp.apply(mean_sum / _POSTERIOR_GIBBS_STEPS)


def impute_visible_means(machine: BoltzmannMachine, v: Array, initial_means: Array) -> Array:
    """Return values for all units of `machine.visible`: those observed in `v`, or else means."""
    xp = machine.engine.xp
    if xp.any(xp.isnan(v)):
        return run_mean_field_to_convergence(machine, v, initial_means).v
    return append_even_layer_means(machine, v)
