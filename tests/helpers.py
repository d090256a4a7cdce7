"""Small models, synthetic data sets, and reference results computed without the library."""

import csv
import io
import itertools

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

import deepbelief as db
from deepbelief.engine import get_numpy_engine
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.spectral_constraint import compute_coupling_norm, has_unbounded_layers
from deepbelief.units import Layout, make_units

# The reference RBM: weights, visible biases, hidden biases and training rows.
W = np.array([[1, -2], [0.5, 1.5], [-1, 0.75]])
B = np.array([0.2, -0.3, 0.1])
C = np.array([-0.4, 0.6])
DATA = np.array([[1.0, 0, 0], [1, 0, 0], [0, 1, 1], [1, 1, 0]])
# The weights and hidden biases of a second layer.
W2 = np.array([[2, -1], [-3, 1.5]])
C2 = np.array([0.5, -0.5])
# The exact p(v) of the reference RBM, in ascending binary order of v.
P_V = np.array([0.068171, 0.096780, 0.206732, 0.304569, 0.062142, 0.049629, 0.110304, 0.101674])

MIXED_KINDS = ["relu", "categorical", "spin", "gaussian", "bernoulli", "drelu"]

MAX_Z_SCORE = 4.5
"""The tolerance of Monte Carlo tests, in standard errors."""


def make_reference_rbm(**options):
    return db.RBM.from_parameters(W, B, C, **options)


def enumerate_binary_states(n_units):
    """Return all 2**`n_units` binary states, in ascending binary order."""
    return np.array(list(itertools.product([0.0, 1.0], repeat=n_units)))


def compute_state_indices(rows):
    """Return the integer that each of the binary `rows` encodes, most significant bit first."""
    return (rows @ 2 ** np.arange(rows.shape[1])[::-1]).round().astype(int)


def compute_joint_distribution(weights, visible_bias, hidden_bias):
    """Return p(v, h) of a Bernoulli RBM, computed from its energy."""
    v = enumerate_binary_states(len(visible_bias))
    h = enumerate_binary_states(len(hidden_bias))
    return softmax((v @ visible_bias)[:, None] + h @ hidden_bias + v @ weights @ h.T)


def assert_frequencies(rows, probabilities):
    """Assert that binary `rows` pass a chi-squared test at a significance level of 1e-5."""
    counts = np.bincount(compute_state_indices(rows), minlength=len(probabilities))
    expected_counts = probabilities / probabilities.sum() * len(rows)
    assert stats.chisquare(counts, expected_counts).pvalue > 1e-5


def assert_mean(values, expected):
    """Assert that the column means are within `MAX_Z_SCORE` standard errors of `expected`."""
    values = np.asarray(values, float)
    stderr = values.std(axis=0) / np.sqrt(len(values))
    assert (np.abs(values.mean(axis=0) - expected) <= MAX_Z_SCORE * stderr + 1e-6).all()


def make_layout(kind, n_variables):
    kinds = np.resize(MIXED_KINDS if kind == "mixed" else [kind], n_variables)
    sizes = np.where(kinds == "categorical", np.resize([3, 4, 2], n_variables), 1)
    return Layout(kinds, sizes)


def make_random_units(kind, n_variables, rng):
    units = make_units(get_numpy_engine(), make_layout(kind, n_variables))
    parameters = {name: rng.normal(0, 0.3, units.size) for name in units.parameters}
    if kind == "mixed":  # Reset to zero the parameters that a unit's kind lacks.
        return units._merge_sublayers(units.with_values(parameters)._make_sublayers())
    return units.with_values(parameters)


def make_random_machine(visible, hidden, seed=0, sizes=(3, 2), weight_std=0.7):
    """Return a normalizable machine with `sizes` = (visible, hidden) numbers of variables."""
    rng = np.random.default_rng(seed)
    layers = [make_random_units(visible, sizes[0], rng), make_random_units(hidden, sizes[1], rng)]
    weight_matrix = rng.normal(0, weight_std, (layers[0].size, layers[1].size))
    rbm = BoltzmannMachine(*layers, get_numpy_engine().make_operator(weight_matrix))
    if has_unbounded_layers(rbm):
        rbm.weights.values *= min(1, 0.6 / compute_coupling_norm(rbm))
    return rbm


def make_state_grid(units, n_points=200_000, max_abs=20):
    """Return all states, on a midpoint grid if continuous, and the log volume of a grid cell."""
    if np.isfinite(units.log_n_states):
        return units.make_states(np.arange(units.n_states)), 0.0
    cell_edges = np.linspace(*np.clip(units.support, -max_abs, max_abs), n_points + 1)
    midpoints = (cell_edges[1:] + cell_edges[:-1]) / 2
    grid = np.stack(np.meshgrid(*[midpoints] * units.size), axis=-1)
    return grid.reshape(-1, units.size), units.size * np.log(cell_edges[1] - cell_edges[0])


def make_binary_clusters(n_rows=300, n_columns=20, n_groups=3, noise=0.08, seed=0):
    """Return noisy copies of `n_groups` binary patterns, and the pattern index of each row."""
    rng = np.random.default_rng(seed)
    patterns = np.random.default_rng(99).random((n_groups, n_columns)) < 0.5
    cluster_indices = rng.integers(n_groups, size=n_rows)
    is_flipped = rng.random((n_rows, n_columns)) < noise
    return (patterns[cluster_indices] ^ is_flipped).astype(np.float32), cluster_indices


def make_bimodal_rbm(n_visible, n_hidden, active_probability, coupling=1.0):
    """Return an RBM with all-0 and all-1 modes, the exact all-1 mode probability, and log Z.

    The all-1 mode probability is approximately `active_probability`.
    """
    weights = np.full((n_visible, n_hidden), coupling)
    log_odds = np.log(active_probability / (1 - active_probability))
    visible_bias = -weights.sum(axis=1) / 2 + log_odds / n_visible
    hidden_bias = -weights.sum(axis=0) / 2
    # The free energy depends only on the number of active visible units.
    n_active = np.arange(n_visible + 1)
    log_multiplicity = stats.binom.logpmf(n_active, n_visible, 0.5) + n_visible * np.log(2)
    log_weights = log_multiplicity + n_active * visible_bias[0]
    log_weights += n_hidden * np.logaddexp(0, hidden_bias[0] + coupling * n_active)
    exact_probability = softmax(log_weights)[n_active > n_visible / 2].sum()
    rbm = db.RBM.from_parameters(weights, visible_bias, hidden_bias)
    return rbm, exact_probability, np.logaddexp.reduce(log_weights)


def compute_hidden_means(v, weights=W, hidden_bias=C):
    return expit(v @ weights + hidden_bias)


def parse_csv(text, separator=","):
    header, *rows = csv.reader(io.StringIO(text), delimiter=separator)
    return header, np.array(rows)


def make_customer_table(n_rows=400, seed=0):
    """Return a table with every column type, generated from a latent customer size."""
    rng = np.random.default_rng(seed)
    customer_size = rng.integers(3, size=n_rows)
    noise = rng.normal(size=(4, n_rows))
    return pd.DataFrame(
        {
            "customer_id": rng.permutation(n_rows) + 5000,
            "remark": [f"call back on day {day}" for day in range(n_rows)],
            "plan": np.array(["basic", "=plus", "premium"])[customer_size],
            "region": pd.Categorical(rng.choice(["north", "south"], n_rows)),
            "seats": np.rint(10 + 8 * customer_size + noise[0]).astype(int),
            "spend": np.round(np.exp(3 + 1.5 * customer_size + 0.3 * noise[1]), 2),
            "renewed": customer_size + 0.2 * noise[2] > 0.5,
            "since": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(np.rint(400 * customer_size + 40 * noise[3]), "D"),
        }
    )
