import numpy as np
import pytest

import deepbelief as db
from deepbelief.data.dataset import Dataset
from deepbelief.engine import get_engine
from deepbelief.training.context import ExecutionContext
from deepbelief.training.mode_reweighting import fit_cluster_components, reweight_modes
from deepbelief.utils.progress import ignore_progress
from tests.helpers import make_bimodal_rbm


@pytest.mark.parametrize("initial_mode_probability", [0.003, 0.3])
def test_reweighted_mode_probabilities_match_data(initial_mode_probability):
    engine = get_engine()
    rng = np.random.default_rng(0)
    X = np.float32((rng.random((1000, 1)) < 0.3) ^ (rng.random((1000, 24)) < 0.02))
    machine = make_bimodal_rbm(24, 8, initial_mode_probability)[0]._state.machine.to(engine)
    data = Dataset(engine.make_table(X), np.arange(len(X)), np.ones(len(X)))
    independent_units = machine.visible.matching(X.mean(axis=0), X.var(axis=0), len(X))
    cluster_components = fit_cluster_components(
        machine, data, independent_units.compute_marginal_mean(), rng
    )

    context = ExecutionContext(engine=engine, rng=rng)
    reweight_modes(machine, [independent_units, *cluster_components], 1e6, context, ignore_progress)

    rbm = db.RBM.from_parameters(*machine.get_weight_matrices(), *machine.get_biases())
    assert rbm.sample(20_000, random_state=0).mean() == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_default_fit_learns_probabilities_of_high_dimensional_clusters(seed):
    rng = np.random.default_rng(0)
    probabilities = [0.6, 0.3, 0.1]
    centers = rng.uniform(0.2, 0.8, (3, 200))
    cluster_indices = rng.choice(3, 1500, p=probabilities)
    rbm = db.RBM(12, random_state=seed).fit(rng.random((1500, 200)) < centers[cluster_indices])
    samples = rbm.sample(5000, random_state=0)
    distances = ((samples[:, None] - centers) ** 2).sum(axis=2)
    frequencies = np.bincount(distances.argmin(axis=1)) / len(samples)
    assert frequencies == pytest.approx(probabilities, abs=0.1)
