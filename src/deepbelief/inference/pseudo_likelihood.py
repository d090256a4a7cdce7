"""Stochastic pseudo-likelihood: a proxy for the log-likelihood that does not require log Z."""

import numpy as np

from deepbelief.engine import Array, DeviceTable
from deepbelief.inference.mean_field import compute_unnormalized_bound
from deepbelief.inference.missing_values import compute_entropy_term, run_mean_field
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.units import Units, make_units

_DBM_MEAN_FIELD_STEPS = 8
_MISSING_MEAN_FIELD_STEPS = 3
_MAX_SPARSE_DENSITY = 0.02
"""The fraction of active units below which binary data is importance-sampled."""


class PseudoLikelihood:
    """A fixed set of probes, each a data row v and a copy v' in which one variable is perturbed.

    A probe's score is log[p(v) / (p(v) + p(v'))] = -softplus(F(v) - F(v')). For binary units this
    is log p(v_i | all other units), a term of the pseudo-likelihood (Besag 1975); for other units
    it is conditional noise-contrastive estimation (Ceylan and Gutmann 2018). The data distribution
    maximizes both. With missing values, or in a deep machine, the mean-field bound replaces -F.
    """

    def __init__(
        self,
        independent_units: Units,
        table: DeviceTable,
        row_indices: np.ndarray,
        n_probes: int,
        rng: np.random.Generator,
    ) -> None:
        """Draw at most `n_probes` probes from the rows of `table` at `row_indices`.

        `independent_units` is the visible layer fitted to the data as a factorial distribution.
        """
        engine = table.engine
        units = make_units(engine, independent_units.layout.take_leading_units(table.shape[1]))
        n_variables = len(units.layout.sizes)
        n_probes = min(n_probes, len(row_indices) * n_variables)
        self.row_indices = (
            row_indices
            if len(row_indices) <= n_probes
            else rng.choice(row_indices, n_probes, replace=False)
        )
        """The indices in `table` of the rows that are scored."""
        probes_per_row = n_probes // len(self.row_indices)

        values = engine.to_numpy(table.take(engine.as_indices(self.row_indices)))
        states, perturbed_states = _perturb_observed_values(units, values, rng)
        variable_indices = _sample_variables(len(states), n_variables, probes_per_row, rng)
        self._importance_weights = np.full((1, 1), float(n_variables))
        is_sparse = (
            units.layout.has_only_kind("bernoulli") and np.mean(states == 1) < _MAX_SPARSE_DENSITY
        )
        if is_sparse and probes_per_row < n_variables / 2:
            variable_indices, probabilities = _oversample_active_units(
                states == 1, variable_indices, rng
            )
            self._importance_weights = 1 / probabilities

        is_perturbed = units.layout.variable_indices == variable_indices[..., None]
        probes = np.where(is_perturbed, perturbed_states, states)
        self._states = engine.asarray(states)
        self._probes = engine.asarray(probes.reshape(-1, units.size))
        self._initial_means: Array | None = None
        if table.has_missing:
            self._initial_means = engine.asarray(independent_units.compute_marginal_mean())

    def __call__(self, rbm: BoltzmannMachine) -> np.ndarray:
        """Return, for each scored row, an unbiased estimate of the sum over its variables."""
        state_scores = rbm.engine.to_numpy(self._compute_scores(rbm, self._states))
        probe_scores = rbm.engine.to_numpy(self._compute_scores(rbm, self._probes))
        log_ratios = probe_scores.reshape(-1, len(self.row_indices)) - state_scores
        losses = np.logaddexp(0, log_ratios.astype(np.float64))
        return -(self._importance_weights * losses).mean(axis=0)

    def _compute_scores(self, rbm: BoltzmannMachine, v: Array) -> Array:
        """Return -F(v), or its mean-field lower bound."""
        if self._initial_means is None:
            return compute_unnormalized_bound(rbm, v, _DBM_MEAN_FIELD_STEPS)
        clamp, means, field = run_mean_field(rbm, v, self._initial_means, _MISSING_MEAN_FIELD_STEPS)
        return compute_entropy_term(rbm, field, means, clamp.free) - rbm.free_energy(means)


def _perturb_observed_values(
    units: Units, values: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `units.alternative(values)`, with NaN preserved in both arrays."""
    is_missing = np.isnan(values)
    if not is_missing.any():
        return units.alternative(values, rng)
    states, perturbed_states = units.alternative(np.nan_to_num(values), rng)
    return np.where(is_missing, np.nan, states), np.where(is_missing, np.nan, perturbed_states)


def _sample_variables(
    n_rows: int, n_variables: int, probes_per_row: int, rng: np.random.Generator
) -> np.ndarray:
    """Return evenly spaced variable indices from a random start, as (probes_per_row, n_rows)."""
    starts = rng.integers(n_variables, size=n_rows)
    offsets = np.arange(probes_per_row) * n_variables // probes_per_row
    return (starts + offsets[:, None]) % n_variables


def _oversample_active_units(
    is_active: np.ndarray, uniform_indices: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each of `uniform_indices`, with probability 1/2, by an active unit of its row.

    Return the indices and their sampling probabilities. In sparse data the active units account
    for most of the loss, but uniform sampling rarely selects them.
    """
    n_rows, n_units = is_active.shape
    active_counts = is_active.sum(axis=1)
    nonzero_counts = np.maximum(active_counts, 1)
    replacement_probability = np.where(active_counts > 0, 0.5, 0.0)

    # The padding keeps the index in range for trailing rows that have no active unit.
    active_columns = np.append(np.nonzero(is_active)[1], 0)
    row_starts = np.cumsum(active_counts) - active_counts
    row_offsets = rng.integers(nonzero_counts, size=uniform_indices.shape)
    is_replaced = rng.random(uniform_indices.shape) < replacement_probability
    indices = np.where(is_replaced, active_columns[row_starts + row_offsets], uniform_indices)

    is_index_active = is_active[np.arange(n_rows), indices]
    uniform_term = (1 - replacement_probability) / n_units
    active_term = replacement_probability * is_index_active / nonzero_counts
    return indices, uniform_term + active_term
