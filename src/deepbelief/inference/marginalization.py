"""Marginalization of missing values.

A row's posterior is exact if the hidden layer has at most `_MAX_HIDDEN_STATES` states (subject to
`_MAX_HIDDEN_TABLE_ELEMENTS`), or its missing variables have at most `_MAX_MISSING_STATES` joint
states. Otherwise it is a mean-field approximation.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from deepbelief.engine import Array, DeviceTable, Engine, get_numpy_engine
from deepbelief.inference.gibbs import Clamp
from deepbelief.inference.missing_values import (
    compute_entropy_term,
    estimate_posterior_mean,
    make_clamp,
    run_mean_field_to_convergence,
)
from deepbelief.inference.numerics import LOG_COUNT_TOLERANCE
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.units import Units, select_units
from deepbelief.utils.chunking import iter_blocks

_MAX_HIDDEN_STATES = 2**12
_MAX_HIDDEN_TABLE_ELEMENTS = 2**22
"""The limit on hidden states times visible units."""
_MAX_MISSING_STATES = 64
_IMPUTATION_BLOCK_ELEMENTS = 2**18
_SAMPLING_BLOCK_ELEMENTS = 2**17


class Posterior(NamedTuple):
    v: Array
    """E[v | observed]."""
    h: Array
    """E[h | observed]."""
    score: Array
    """log p(observed) + log Z, or its mean-field lower bound."""


class _HiddenStateTable(NamedTuple):
    """Every hidden state, with the conditional distribution p(v | h) that it defines."""

    states: np.ndarray
    visible_fields: np.ndarray
    visible_means: np.ndarray
    log_normalizers: np.ndarray
    """The log normalizer of each visible variable, of shape (n_states, n_variables)."""


class Marginalizer:
    """Posterior inference in `machine` for rows in which NaN marks missing values."""

    def __init__(self, machine: BoltzmannMachine, initial_means: np.ndarray) -> None:
        """Store `machine` and the mean-field `initial_means`, of shape (n_visible,)."""
        self.machine = machine
        self.engine = machine.engine
        self.initial_means = self.engine.asarray(initial_means)
        self._variable_starts = machine.visible.layout.starts
        self._imputed_tables: dict[DeviceTable, DeviceTable] = {}

    def to(self, engine: Engine) -> Marginalizer:
        """Return a copy on `engine`."""
        return Marginalizer(self.machine.to(engine), self.engine.to_numpy(self.initial_means))

    def impute_table(self, table: DeviceTable) -> DeviceTable:
        """Return `table` transformed by `impute_means`. The result is cached per table."""
        if not table.has_missing:
            return table
        if table not in self._imputed_tables:
            self._imputed_tables[table] = table.transform_rows(
                self.impute_means, table.shape[1], accept_sparse=False
            )
        return self._imputed_tables[table]

    def impute_means(self, v: Array) -> Array:
        """Return a copy of `v` with each missing value replaced by its posterior mean."""
        engine = self.engine
        has_missing = engine.to_numpy(engine.xp.any(engine.xp.isnan(v), axis=1))
        rows = engine.as_indices(np.flatnonzero(has_missing))
        imputed_rows = engine.copy(v)
        for row_slice in iter_blocks(
            len(rows), self.machine.hidden.size, _IMPUTATION_BLOCK_ELEMENTS
        ):
            imputed_rows[rows[row_slice]] = self.compute_posterior(v[rows[row_slice]]).v[
                :, : v.shape[1]
            ]
        return imputed_rows

    def estimate_posterior_means(self, v: Array) -> Array:
        """Impute `v` as `impute_means` does, but by Gibbs sampling instead of mean-field."""
        engine = self.engine
        imputed_rows = self.impute_means(v)
        if self._is_hidden_enumerable:
            return imputed_rows
        is_missing = engine.to_numpy(engine.xp.isnan(v))[:, self._variable_starts]
        rows = np.flatnonzero(~self._is_missing_enumerable(is_missing))
        for row_slice in iter_blocks(len(rows), self._elements_per_row, _SAMPLING_BLOCK_ELEMENTS):
            indices = engine.as_indices(rows[row_slice])
            imputed_rows[indices] = estimate_posterior_mean(
                self.machine, v[indices], self.initial_means
            )
        return imputed_rows

    def compute_bound_terms(self, v: Array) -> tuple[Array, Array]:
        """Return `v` imputed with mean-field means mu, and -log q(mu) for each row.

        Any model's score of the imputed rows, plus the second term, is a lower bound on its score
        of the observed values.
        """
        clamp, means, field = run_mean_field_to_convergence(self.machine, v, self.initial_means)
        clamp.free[:, v.shape[1] :] = 0  # The caller's model accounts for its latent units.
        imputed_rows = self.engine.asarray(means[:, : v.shape[1]])
        return imputed_rows, self._compute_negative_log_q(field, means, clamp.free)

    def compute_posterior(self, v: Array) -> Posterior:
        """Return the posterior means and the score of each row of `v`."""
        engine = self.engine
        values, free = make_clamp(self.machine, v)
        clamp = Clamp(engine.to_numpy(values), engine.to_numpy(free))
        is_missing = _find_missing_variables(self.machine.visible, clamp)
        posterior = Posterior(
            engine.zeros((len(v), self.machine.visible.size)),
            engine.zeros((len(v), self.machine.hidden.size)),
            engine.zeros((len(v),)),
        )

        def fill_rows(mask: np.ndarray, infer_posterior: Callable[[Clamp], Posterior]) -> None:
            rows = np.flatnonzero(mask)
            for row_slice in iter_blocks(len(rows), self._elements_per_row):
                block_posterior = infer_posterior(clamp.select_rows(rows[row_slice]))
                for output, block_output in zip(posterior, block_posterior, strict=True):
                    output[engine.as_indices(rows[row_slice])] = engine.asarray(block_output)

        if self._is_hidden_enumerable:
            is_complete = ~is_missing.any(axis=1)
            fill_rows(is_complete, self._enumerate_missing_states)
            fill_rows(~is_complete, self._enumerate_hidden_states)
        else:
            is_enumerable = self._is_missing_enumerable(is_missing)
            fill_rows(is_enumerable, self._enumerate_missing_states)
            fill_rows(~is_enumerable, self._approximate_posterior)
        return posterior

    @cached_property
    def _host_machine(self) -> BoltzmannMachine:
        """A float64 NumPy copy of `machine`."""
        return self.machine.to(get_numpy_engine())

    @cached_property
    def _is_hidden_enumerable(self) -> bool:
        max_states = min(_MAX_HIDDEN_STATES, _MAX_HIDDEN_TABLE_ELEMENTS / self.machine.visible.size)
        return self._host_machine.hidden.log_n_states <= np.log(max_states) + LOG_COUNT_TOLERANCE

    def _is_missing_enumerable(self, is_missing: np.ndarray) -> np.ndarray:
        """Return, per row, whether the number of completions is at most `_MAX_MISSING_STATES`."""
        log_n_levels = np.where(is_missing, np.log(self._host_machine.visible.n_levels), 0)
        return log_n_levels.sum(axis=1) <= np.log(_MAX_MISSING_STATES) + LOG_COUNT_TOLERANCE

    @property
    def _elements_per_row(self) -> int:
        if self._is_hidden_enumerable:
            return self._host_machine.hidden.n_states
        return sum(self.machine.weights.shape)

    @cached_property
    def _variable_layers(self) -> list[Units]:
        """A separate layer for each visible variable."""
        visible = self._host_machine.visible
        n_variables = len(self._variable_starts)
        return [select_units(visible, np.array([index])) for index in range(n_variables)]

    def _compute_variable_log_normalizers(self, field: np.ndarray) -> np.ndarray:
        """Return each variable's log normalizer plus U(0), of shape (n_rows, n_variables)."""
        columns = [
            units.log_normalizer(field[:, start : start + units.size])
            + units.energy(units.make_zero_field(1))
            for units, start in zip(self._variable_layers, self._variable_starts, strict=True)
        ]
        return np.stack(columns, axis=1)

    @cached_property
    def _entropy_baseline(self) -> Array:
        """The term that `compute_entropy_term` subtracts, stored at each variable's first unit."""
        zero_field = self._host_machine.visible.make_zero_field(1)
        baseline = np.zeros(self.machine.visible.size)
        baseline[self._variable_starts] = self._compute_variable_log_normalizers(zero_field)[0]
        return self.engine.asarray(baseline)

    def _compute_negative_log_q(self, field: Array, means: Array, free: Array) -> Array:
        """Return -log q(`means`) over the `free` units."""
        entropy_term = compute_entropy_term(self.machine, field, means, free)
        return entropy_term + self.engine.dot(free, self._entropy_baseline)

    def _approximate_posterior(self, clamp: Clamp) -> Posterior:
        """Return the mean-field posterior, whose score is a lower bound."""
        machine = self.machine
        v = self.engine.asarray(np.where(clamp.free > 0, np.nan, clamp.values))
        clamp, means, field = run_mean_field_to_convergence(machine, v, self.initial_means)
        score = self._compute_negative_log_q(field, means, clamp.free) - machine.free_energy(means)
        return Posterior(means, machine.compute_hidden_means(means), score)

    @cached_property
    def _hidden_state_table(self) -> _HiddenStateTable:
        rbm = self._host_machine
        states = rbm.hidden.make_states(np.arange(rbm.hidden.n_states))
        fields = rbm.weights.adjoint(states)
        log_normalizers = self._compute_variable_log_normalizers(fields)
        return _HiddenStateTable(states, fields, rbm.visible.mean(fields), log_normalizers)

    def _enumerate_hidden_states(self, clamp: Clamp) -> Posterior:
        """Return the exact posterior by summing over h, with missing variables marginalized."""
        rbm = self._host_machine
        table = self._hidden_state_table
        observed_terms = clamp.values @ table.visible_fields.T
        missing_terms = _find_missing_variables(rbm.visible, clamp) @ table.log_normalizers.T
        log_weights = observed_terms + missing_terms - rbm.hidden.energy(table.states)
        log_totals = logsumexp(log_weights, axis=1)
        probabilities = np.exp(log_weights - log_totals[:, None])
        return Posterior(
            clamp.apply(probabilities @ table.visible_means),
            probabilities @ table.states,
            log_totals - rbm.visible.energy(clamp.values),
        )

    def _enumerate_missing_states(self, clamp: Clamp) -> Posterior:
        """Return the exact posterior by summing over every completion of each row."""
        engine = self.engine
        states, completion_counts = _enumerate_completions(self._host_machine.visible, clamp)
        row_starts = np.cumsum(completion_counts) - completion_counts
        device_states = engine.asarray(states)
        scores = -engine.to_numpy(self.machine.free_energy(device_states))
        hidden_means = engine.to_numpy(self.machine.compute_hidden_means(device_states))
        log_totals = np.logaddexp.reduceat(scores, row_starts)
        probabilities = np.exp(scores - np.repeat(log_totals, completion_counts))[:, None]
        return Posterior(
            clamp.apply(np.add.reduceat(probabilities * states, row_starts)),
            np.add.reduceat(probabilities * hidden_means, row_starts),
            log_totals,
        )


def _find_missing_variables(units: Units, clamp: Clamp) -> np.ndarray:
    """Return the mask of the variables that are free in `clamp`, of shape (n_rows, n_variables)."""
    return clamp.free[:, units.layout.starts] > 0


def _enumerate_completions(units: Units, clamp: Clamp) -> tuple[np.ndarray, np.ndarray]:
    """Return all completions of all rows, grouped by row, and each row's completion count.

    A completion's index within its row is a mixed-radix number whose digits are the levels of the
    missing variables.
    """
    is_missing = _find_missing_variables(units, clamp)
    variables = np.flatnonzero(is_missing.any(axis=0))
    radices = np.where(is_missing[:, variables], units.n_levels[variables], 1).astype(np.intp)
    completion_counts = radices.prod(axis=1)
    rows = np.repeat(np.arange(len(completion_counts)), completion_counts)
    states = clamp.values[rows]
    if len(variables) == 0:
        return states, completion_counts

    row_starts = np.cumsum(completion_counts) - completion_counts
    completion_indices = np.arange(len(rows)) - row_starts[rows]
    strides = np.cumprod(radices, axis=1) // radices
    levels = completion_indices[:, None] // strides[rows] % radices[rows]
    enumerated_values = np.zeros_like(states)
    is_enumerated = np.isin(units.layout.variable_indices, variables)
    enumerated_values[:, is_enumerated] = select_units(units, variables).from_levels(levels)
    return states + enumerated_values * clamp.free[rows], completion_counts
