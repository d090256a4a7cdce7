"""The classifier whose top RBM models features and label jointly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import deepbelief as db
from deepbelief.exceptions import InputError
from deepbelief.training.negative_phase import (
    PhaseSamples,
    add_discriminative_samples,
    resample_labels,
)
from tests.helpers import MAX_Z_SCORE, make_binary_clusters

X, CLUSTERS = make_binary_clusters(400, 20)
Y = np.array(["z", "a", "m"])[CLUSTERS]


@pytest.mark.parametrize(
    ("layer_sizes", "params"),
    [((10,), {}), ((9, 12), {"discriminative_weight": 0}), ((9, 12), {"up_down_epochs": 20})],
    ids=str,
)
def test_predictions_follow_free_energy_and_samples_match_their_class(layer_sizes, params, device):
    model = db.GenerativeClassifier(
        layer_sizes, n_epochs=100, device=device, random_state=0, **params
    )
    assert model.fit(X, Y).score(X, Y) > 0.98
    features = model.hidden_features(X[:9])
    top_inputs = (np.column_stack([features, np.full(9, label)]) for label in range(3))
    energies = np.column_stack([model.rbms_[-1].free_energy(rows) for rows in top_inputs])
    assert_allclose(model.predict_proba(X[:9]), softmax(-energies, axis=1), atol=1e-4)
    for label in model.classes_:
        samples = model.sample(200, label, random_state=0)
        assert np.abs(samples.mean(axis=0) - X[label == Y].mean(axis=0)).max() < 0.25
    with pytest.raises(InputError, match="`label` must be one of"):
        model.sample(1, "b")


def test_discriminative_samples_draw_labels_from_the_posterior(engine):
    n_rows = 50_000
    rng = np.random.default_rng(0)
    estimator = db.RBM.from_parameters(
        rng.normal(size=(5, 4)),
        rng.normal(size=5),
        rng.normal(size=4),
        visible={0: "bernoulli", 1: "bernoulli", 2: "categorical"},
        categories=[None, None, [0, 1, 2]],
    )
    rbm = estimator._state.machine.to(engine)
    visible_rows = engine.asarray(np.tile([1, 0, 0, 1, 0], (n_rows, 1)))
    row_weights = engine.asarray(np.full(n_rows, 1 / n_rows))
    positive_phase = PhaseSamples.from_visible(
        rbm, visible_rows, rbm.weights.forward(visible_rows), row_weights
    )
    relabeled_phase = resample_labels(rbm, positive_phase, engine.make_random_stream(0))
    negative_phase = add_discriminative_samples(rbm, positive_phase, relabeled_phase, 0.75)

    rows = [[1, 0, label] for label in range(3)]
    posterior = softmax(-estimator.free_energy(rows))
    tolerance = MAX_Z_SCORE * 0.5 / np.sqrt(n_rows)
    visible_means = engine.to_numpy(negative_phase.v)[n_rows:].mean(axis=0, dtype=float)
    hidden_means = engine.to_numpy(negative_phase.h)[n_rows:].mean(axis=0, dtype=float)
    assert_allclose(visible_means, [1, 0, *posterior], atol=tolerance)
    assert_allclose(hidden_means, posterior @ estimator.transform(rows), atol=tolerance)
    total_weights = engine.to_numpy(negative_phase.weights).reshape(2, n_rows).sum(axis=1)
    assert_allclose(total_weights, [0.25, 0.75], rtol=1e-4)


def test_unlabeled_rows_train_the_lower_layers():
    model = db.GenerativeClassifier((9, 12), random_state=0).fit(X[:15], Y[:15], X_unlabeled=X)
    assert model.score(X, Y) > 0.95
