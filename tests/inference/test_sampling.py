"""Equilibrium and conditional sampling, against exact distributions."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import deepbelief as db
from deepbelief.inference import enumeration, sampling
from deepbelief.inference.parallel_tempering import TemperatureLadder
from tests.helpers import (
    P_V,
    B,
    C,
    W,
    assert_frequencies,
    assert_mean,
    compute_joint_distribution,
    make_bimodal_rbm,
    make_reference_rbm,
)


def test_enumerated_samples_match_model_distribution(device):
    assert_frequencies(make_reference_rbm(device=device).sample(100_000, random_state=0), P_V)
    transposed_rbm = db.RBM.from_parameters(W.T, C, B, device=device)
    assert_frequencies(
        transposed_rbm.sample(100_000, random_state=0),
        compute_joint_distribution(W, B, C).sum(axis=0),
    )


def test_annealed_samples_match_model_distribution(device, monkeypatch):
    monkeypatch.setattr(enumeration, "AUTO_ENUMERATION_LIMIT", 1)
    assert_frequencies(make_reference_rbm(device=device).sample(10_000, random_state=0), P_V)


def test_gaussian_samples_are_on_input_scale(device):
    rbm = db.RBM.from_parameters([[0.0]], [2], [0], "gaussian", visible_std=3, device=device)
    for samples in (
        rbm.sample(50_000, random_state=0),
        rbm.gibbs(np.zeros((50_000, 1)), random_state=0),
    ):
        assert_mean(samples, 2)
        assert_mean((samples - 2) ** 2, 9)


@pytest.mark.parametrize("shape", [(12, 8), (60, 50)])
@pytest.mark.parametrize("active_probability", [0.2, 0.5, 0.9])
def test_separated_modes_are_sampled_with_exact_probabilities(shape, active_probability):
    rbm, mode_probability, _ = make_bimodal_rbm(
        *shape, active_probability, coupling=3.0 if shape[0] < 20 else 1.0
    )
    gibbs_states = rbm.gibbs(np.zeros((200, shape[0])), 50, random_state=0)
    assert gibbs_states.mean() < 0.05
    assert_mean(rbm.sample(1000, random_state=0).mean(axis=1) > 0.5, mode_probability)


def test_low_effective_sample_size_emits_convergence_warning(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_STEPS", 5)
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 2, (60, 60))
    spin_glass = db.RBM.from_parameters(weights, -weights.sum(1) / 2, -weights.sum(0) / 2)
    with pytest.warns(ConvergenceWarning, match="did not mix"):
        spin_glass.sample(5, random_state=0)


@pytest.mark.parametrize("use_annealing", [False, True])
def test_conditional_samples_match_conditional_distribution(device, monkeypatch, use_annealing):
    if use_annealing:
        monkeypatch.setattr(enumeration, "AUTO_ENUMERATION_LIMIT", 1)
    rbm = make_reference_rbm(device=device)
    rows = rbm.sample(20_000, [1, np.nan, np.nan], random_state=0)
    assert (rows[:, 0] == 1).all()
    assert_frequencies(rows[:, 1:], P_V[4:])
    assert_mean(rows[:, 1], 0.654761)
    rows = rbm.sample(given=[[1, np.nan, 0], [np.nan, None, 1]] * 500, random_state=0)
    assert (rows[:, 2] == [0, 1] * 500).all()
    assert_mean(rows[::2, 1], 0.639646)
    assert_frequencies(rows[1::2, :2], P_V[1::2])
    with pytest.raises(ValueError, match="`given` has 2 rows"):
        rbm.sample(5, [[1, 0, 0], [0, 0, 1]])


def test_conditional_sampling_with_enumerated_visible_layer():
    rows = db.RBM.from_parameters(W.T, C, B).sample(20_000, [[np.nan, 1]], random_state=0)
    assert_frequencies(rows[:, :1], compute_joint_distribution(W, B, C).sum(axis=0)[1::2])


def test_clamped_real_values_are_returned_exactly():
    rbm = make_reference_rbm(visible="gaussian", visible_std=1e3)
    assert (rbm.sample(5, [[123456.789012, np.nan, -0.1]])[:, ::2] == [123456.789012, -0.1]).all()


def test_conditioning_on_one_unit_changes_mode_probabilities():
    rbm, mode_probability, _ = make_bimodal_rbm(60, 50, 0.5, coupling=0.2)
    unconditional_rows = rbm.sample(4000, random_state=0)
    rows = rbm.sample(1000, [1] + [np.nan] * 59, random_state=0)
    expected = np.mean(unconditional_rows[unconditional_rows[:, 0] == 1].mean(axis=1) > 0.5)
    assert expected > mode_probability + 0.3
    assert np.mean(rows.mean(axis=1) > 0.5) == pytest.approx(expected, abs=0.02)


def test_categorical_samples_match_probabilities(device):
    probabilities = np.array([0.7, 0.2, 0.1])
    rbm = db.RBM.from_parameters(
        np.zeros((3, 1)), np.log(probabilities), [0], "categorical", device=device
    )
    for samples in (
        rbm.sample(20_000, random_state=0),
        rbm.gibbs(np.zeros((20_000, 1)), random_state=0),
    ):
        assert_mean(samples == [0, 1, 2], probabilities)


@pytest.mark.parametrize("active_probability", [0.3, 0.5])
def test_parallel_tempering_mixes_between_modes(engine, active_probability):
    model, mode_probability, _ = make_bimodal_rbm(12, 8, active_probability, coupling=3.0)
    rbm = model._state.machine.to(engine)
    random_stream = engine.make_random_stream(0)
    ladder = TemperatureLadder(rbm, rbm.visible.make_zero_field(1000), 16)
    for _ in range(600):
        v, _ = ladder.step(random_stream)
    assert_mean(engine.to_numpy(v).mean(axis=1) > 0.5, mode_probability)
