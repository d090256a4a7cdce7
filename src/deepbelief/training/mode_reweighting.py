"""Correcting the probabilities of modes between which persistent chains do not mix.

Such chains keep the data's cluster proportions, so the gradient does not detect that
the clusters' log-probabilities drift by many nats. Annealed importance sampling detects this
drift. Adding theta to the visible biases multiplies p(v) by exp(theta.v), so samples v_i with
normalized weights w_i give the change in log-likelihood,

    gain(theta) = theta.mean(data) - log sum_i w_i exp(theta.v_i),

which is concave. Along the lines between cluster centers, a small theta changes the clusters'
probabilities by nats and leaves their shapes almost unchanged.
"""

from collections.abc import Sequence

import numpy as np
import scipy  # Submodules load on first use, and prediction needs none of them.
from scipy.special import log_softmax, logsumexp, softmax

from deepbelief.data.dataset import Dataset
from deepbelief.engine import Array
from deepbelief.inference.ais import anneal_chains, compute_effective_size, make_beta_schedule
from deepbelief.inference.missing_values import impute_visible_means
from deepbelief.inference.mode_search import (
    find_clusters,
    fit_independent_units,
    select_base_distribution,
)
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.training.context import ExecutionContext
from deepbelief.units import Units
from deepbelief.utils.progress import ProgressCallback
from deepbelief.utils.random import draw_seed

MIN_SWEEPS = 200_000
"""The minimum sweep count, summed over chains, for a low-variance estimate of mode weights."""
MAX_SWEEPS = 3e6

_ROUND_FRACTIONS = (0.15, 0.3, 0.45, 0.1)  # Fractions of `n_sweeps`. The last round validates.
_MAX_CLUSTERED_ROWS = 2_000
_MAX_CLUSTERED_ELEMENTS = 1 << 22
_MIN_CLUSTER_SIZE = 10  # Cluster means are saved, and must not reveal a single row.
_RIDGE_PENALTY = 0.1
_MAX_NOISE_NATS = 0.6
_CONVERGED_NOISE_NATS = 0.15
_ROLLBACK_THRESHOLD_NATS = 0.1


def fit_cluster_components(
    rbm: BoltzmannMachine, data: Dataset, initial_means: Array, rng: np.random.Generator
) -> list[Units]:
    """Return independent units for each cluster of the rows, or [] for fewer than 2 clusters."""
    weights = data.selected_weights
    n_rows = min(
        len(data), _MAX_CLUSTERED_ROWS, max(_MAX_CLUSTERED_ELEMENTS // rbm.visible.size, 200)
    )
    rows = rng.choice(data.row_indices, n_rows, replace=False, p=weights / weights.sum())
    values = rbm.engine.to_numpy(impute_visible_means(rbm, data.load_values(rows), initial_means))
    clusters = [
        values[member_indices]
        for member_indices in find_clusters(values, rng)
        if len(member_indices) >= _MIN_CLUSTER_SIZE
    ]
    return fit_independent_units(rbm.visible, clusters) if len(clusters) > 1 else []


def reweight_modes(
    rbm: BoltzmannMachine,
    components: Sequence[Units],
    n_sweeps: float,
    context: ExecutionContext,
    on_progress: ProgressCallback,
) -> None:
    """Adjust the visible biases in place, in rounds, while the gain exceeds its noise.

    `components` are the independent units of all the data, followed by those of its clusters. An
    adjustment can increase the probability of an unsampled mode, so it is reverted if the next
    round's gain - noise exceeds the previous gain by more than `_ROLLBACK_THRESHOLD_NATS`.
    """
    engine = rbm.engine
    process_group = context.process_group
    bias = rbm.visible.bias
    random = engine.make_random_stream(draw_seed(context.rng))
    data_mean, *centers = (units.compute_marginal_mean() for units in components)
    _, singular_values, singular_vectors = np.linalg.svd(
        np.array(centers) - data_mean, full_matrices=False
    )
    singular_vectors = singular_vectors[singular_values >= 0.05 * singular_values[0]]
    base_distribution, _ = select_base_distribution(
        rbm, components, context.rng, process_group=process_group
    )
    previous_bias = engine.copy(bias)
    previous_gain = np.inf
    for round_number, fraction in enumerate(_ROUND_FRACTIONS, 1):
        n_chains = int(np.clip(np.sqrt(fraction * n_sweeps / 5), 200, 1_000))
        betas = make_beta_schedule(int(fraction * n_sweeps / n_chains))
        v, log_weights = anneal_chains(
            rbm,
            base_distribution,
            base_distribution.sample(n_chains, random),
            betas,
            random,
            process_group=process_group,
        )
        on_progress(sum(_ROUND_FRACTIONS[:round_number]), "")
        features = (engine.to_numpy(v) - data_mean) @ singular_vectors.T
        theta, gain = _maximize_gain(features, log_softmax(log_weights))
        # For a model with correct mode weights, the expected `gain` is `noise` / 2.
        noise = len(theta) / compute_effective_size(log_weights + features @ theta)
        if gain - noise > previous_gain + _ROLLBACK_THRESHOLD_NATS:
            bias[...] = previous_bias
            return
        if gain <= noise < _CONVERGED_NOISE_NATS:
            return
        if noise < min(gain / 1.3, _MAX_NOISE_NATS) and round_number < len(_ROUND_FRACTIONS):
            previous_bias = engine.copy(bias)
            previous_gain = gain
            bias += engine.asarray(theta @ singular_vectors)


def _maximize_gain(features: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the best theta and its penalized gain, for features whose data mean is zero."""

    def compute_loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        scores = log_weights + features @ theta
        loss = logsumexp(scores) + _RIDGE_PENALTY / 2 * theta @ theta
        return loss, softmax(scores) @ features + _RIDGE_PENALTY * theta

    initial_theta = np.zeros(features.shape[1])
    result = scipy.optimize.minimize(compute_loss_and_gradient, initial_theta, jac=True)
    return result.x, -result.fun
