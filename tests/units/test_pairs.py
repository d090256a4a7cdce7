"""Every pair of visible and hidden unit types, against summation over two hidden units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import deepbelief as db
from deepbelief.engine import SINGLE_PROCESS, Optimizer, get_engine, get_numpy_engine
from deepbelief.inference.ais import run_ais
from deepbelief.inference.base_distribution import BaseDistribution
from deepbelief.inference.gibbs import run_gibbs
from deepbelief.inference.parallel_tempering import TemperatureLadder
from deepbelief.models.spectral_constraint import compute_coupling_norm, has_unbounded_layers
from deepbelief.training.config import (
    MachineConfig,
    OptimizationConfig,
    Penalties,
    RefinementConfig,
    SamplerConfig,
)
from deepbelief.training.maximum_likelihood import MaximumLikelihood
from deepbelief.training.negative_phase import PhaseSamples
from deepbelief.units import UNIT_TYPES
from tests.helpers import assert_mean, make_random_machine, make_state_grid

VISIBLE_KINDS = [*UNIT_TYPES, "mixed"]
HIDDEN_KINDS = [kind for kind in UNIT_TYPES if kind != "categorical"]
KIND_PAIRS = [(visible, hidden) for visible in VISIBLE_KINDS for hidden in HIDDEN_KINDS]
parametrize_unit_pairs = pytest.mark.parametrize(("visible", "hidden"), KIND_PAIRS)


class ExactDistribution:
    """The marginal distribution of the hidden layer, by enumeration or quadrature."""

    def __init__(self, rbm, n_points=240):
        self.rbm = rbm
        self.h, log_volume = make_state_grid(rbm.hidden, n_points, max_abs=12)
        log_weights = -rbm.hidden_free_energy(self.h)
        self.log_z = logsumexp(log_weights) + log_volume
        self.p = softmax(log_weights)

    def sample(self, n_samples, seed=0):
        h = self.h[np.random.default_rng(seed).choice(len(self.h), n_samples, p=self.p)]
        return self.rbm.sample_visible(h, get_numpy_engine().make_random_stream(seed))


class QuadratureSampler:
    """A negative phase that weights every grid point of `exact_distribution` by its probability."""

    def __init__(self, rbm, exact_distribution):
        self.rbm = rbm
        self.h = rbm.engine.asarray(exact_distribution.h)
        self.weights = rbm.engine.asarray(exact_distribution.p)

    def draw_samples(self, positive, random):
        field = self.rbm.weights.adjoint(self.h)
        means = self.rbm.visible.mean(field)
        return PhaseSamples(means, self.h, self.weights, field, averaged_layer=0)


def make_sgd_config(rbm, method):
    """Return a configuration whose update is the learning rate times the gradient."""
    sgd = Optimizer(adaptive=False, momentum=0.0)
    return MachineConfig(
        n_hidden=rbm.hidden.size,
        hidden_kind=rbm.hidden.kind,
        optimization=OptimizationConfig(
            n_epochs=1, batch_size=7, learning_rate=0.01, optimizer=sgd
        ),
        refinement=RefinementConfig(n_epochs=0, adapt_epochs=False, adapt_weight_decay=False),
        sampler=SamplerConfig(
            method=method, n_steps=1, n_chains=7, n_temperatures=1, use_mode_jumps=False
        ),
        penalties=Penalties(),
        centered=False,
        mean_field_steps=1,
        discriminative_weight=0.0,
        sample_inputs=False,
        reweight_modes=False,
        warn_if_no_gain=False,
    )


def compute_statistics(rbm, v):
    v = v.astype(float)
    return np.hstack([v, v * np.roll(v, 1, axis=1), v**2, rbm.free_energy(v)[:, None]])


@parametrize_unit_pairs
def test_gibbs_and_tempering_leave_model_distribution_invariant(engine, visible, hidden):
    reference_rbm = make_random_machine(visible, hidden)
    initial_states = ExactDistribution(reference_rbm).sample(30_000)
    rbm = reference_rbm.to(engine)
    random_stream = engine.make_random_stream(0)
    final_states = engine.to_numpy(run_gibbs(rbm, engine.asarray(initial_states), 8, random_stream))
    assert_mean(
        compute_statistics(reference_rbm, final_states)
        - compute_statistics(reference_rbm, initial_states),
        0,
    )
    ladder = TemperatureLadder(rbm, engine.asarray(initial_states[:5000]), 3)
    for _ in range(20):
        final_states, _ = ladder.step(random_stream)
    assert_mean(
        compute_statistics(reference_rbm, engine.to_numpy(final_states))
        - compute_statistics(reference_rbm, initial_states[:5000]),
        0,
    )


@parametrize_unit_pairs
def test_update_matches_finite_difference_gradient(engine, visible, hidden):
    reference_rbm = make_random_machine(visible, hidden)
    exact_distribution = ExactDistribution(reference_rbm, 100)
    v = ExactDistribution(make_random_machine(visible, hidden, seed=1), 40).sample(7)
    rbm = reference_rbm.to(engine)
    row_weights = engine.asarray(np.full(7, 1 / 7))
    random_stream = engine.make_random_stream(0)
    is_continuous = has_unbounded_layers(rbm)
    config = make_sgd_config(rbm, "cd" if is_continuous else "exact")
    v_on_engine = engine.asarray(v)
    algorithm = MaximumLikelihood(
        rbm, config, v_on_engine, rbm.visible.bias, random_stream, SINGLE_PROCESS
    )
    if is_continuous:  # No layer can be enumerated, so the negative phase uses quadrature.
        algorithm.sampler = QuadratureSampler(rbm, exact_distribution)
        algorithm._constraint = None
    algorithm.update_from_visible(v_on_engine, row_weights, engine.asarray([0.01, 0]))

    def get_trainable_arrays(machine):
        parameters = machine.hidden.parameters
        hidden_arrays = [value for name, value in parameters.items() if name != "log_scale"]
        return [machine.weights.values, *machine.visible.parameters.values(), *hidden_arrays]

    def compute_log_likelihood():
        return -reference_rbm.free_energy(v).mean() - ExactDistribution(reference_rbm, 100).log_z

    rng = np.random.default_rng(0)
    initial_log_likelihood = compute_log_likelihood()
    for initial_values, updated_values in zip(
        get_trainable_arrays(reference_rbm),
        get_trainable_arrays(rbm.to(get_numpy_engine())),
        strict=True,
    ):
        gradient = (updated_values - initial_values) / 0.01
        perturbation_vector = rng.normal(size=initial_values.shape)
        initial_values += 1e-7 * perturbation_vector
        finite_difference = (compute_log_likelihood() - initial_log_likelihood) / 1e-7
        initial_values -= 1e-7 * perturbation_vector
        assert np.sum(gradient * perturbation_vector) == pytest.approx(
            finite_difference, abs=0.02, rel=0.01
        )


@parametrize_unit_pairs
def test_ais_standard_error_has_nominal_coverage(visible, hidden):
    reference_rbm = make_random_machine(visible, hidden, weight_std=0.5)
    engine = get_engine()
    n_runs = 60
    exact_distribution = ExactDistribution(reference_rbm, 400)
    rbm = reference_rbm.to(engine)
    rows = exact_distribution.sample(1000)
    base_distribution = BaseDistribution.from_components(
        [rbm.visible.matching(rows.mean(axis=0), rows.var(axis=0), len(rows))]
    )
    ais_estimates = [
        run_ais(rbm, base_distribution, 200, 20, engine.make_random_stream(seed))
        for seed in range(n_runs)
    ]
    z_scores = np.array(
        [
            abs(estimate.value - exact_distribution.log_z) / estimate.stderr
            for estimate in ais_estimates
        ]
    )
    for max_z_score in 1, 2:
        coverage = 2 * stats.norm.cdf(max_z_score) - 1
        assert stats.binomtest(int(np.sum(z_scores < max_z_score)), n_runs, coverage).pvalue > 1e-4


@pytest.mark.parametrize(("visible", "hidden"), [pair for pair in KIND_PAIRS if pair[0] != "mixed"])
def test_fit_exceeds_independent_baseline_and_round_trips(visible, hidden, tmp_path):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(600, 1)) + rng.normal(0, 0.4, (600, 4))
    data_by_kind = {
        "bernoulli": 1.0 * (signal > 0),
        "spin": np.sign(signal),
        "relu": np.exp(signal / 2),
        "categorical": np.digitize(signal, [-0.5, 0.5]),
    }
    X = data_by_kind.get(visible, signal)
    options = {"visible": visible, "hidden": hidden, "random_state": 0}
    rbm = db.RBM(3, n_epochs=100, **options).fit(X)
    independent_rbm = db.RBM(3, n_epochs=100, weight_decay=100, **options).partial_fit(X)
    scores = [
        -model.free_energy(X).mean() - model.log_partition(n_steps=500).value
        for model in (rbm, independent_rbm)
    ]
    assert scores[0] > scores[1] + 0.5
    rbm.save(tmp_path / "model")
    assert_allclose(db.load(tmp_path / "model").free_energy(X), rbm.free_energy(X))
    reconstructed_rbm = db.RBM.from_parameters(
        rbm.weights_,
        rbm.visible_bias_,
        rbm.hidden_bias_,
        visible,
        hidden,
        visible_std=rbm.visible_std_,
        visible_shape=rbm.visible_shape_,
        hidden_shape=rbm.hidden_shape_,
        categories=rbm.categories_,
    )
    assert_allclose(reconstructed_rbm.free_energy(X), rbm.free_energy(X), atol=1e-4)


@pytest.mark.parametrize("hidden", ["gaussian", "relu", "drelu"])
def test_training_keeps_unbounded_model_normalizable(device, hidden):
    X = np.random.default_rng(0).normal(size=(500, 1)).repeat(6, axis=1)
    options = {"method": "cd", "n_epochs": 100, "learning_rate": 0.05, "device": device}
    rbm = db.RBM(4, hidden=hidden, random_state=0, **options).fit(X)
    assert 0.9 < compute_coupling_norm(rbm._state.machine) < 1
    assert np.isfinite(rbm.gibbs(X, 500)).all()
