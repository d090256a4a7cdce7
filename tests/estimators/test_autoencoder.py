"""Reconstruction by the deep autoencoder."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import deepbelief as db


def compute_residuals(model, X):
    return model.inverse_transform(model.transform(X)) - X


@pytest.mark.parametrize("pretrain_epochs", [0, 20])
def test_reconstruction_error_on_digits_is_lower_than_with_pca(pretrain_epochs, device):
    X_train, X_test = np.split(load_digits().data, [1500])
    model = db.DeepAutoencoder((64, 4), pretrain_epochs=pretrain_epochs, n_epochs=100)
    model.set_params(random_state=0, device=device).fit(X_train)
    errors = np.sum(compute_residuals(model, X_test) ** 2, axis=1)
    pca_errors = np.sum(compute_residuals(PCA(4).fit(X_train), X_test) ** 2, axis=1)
    assert errors.mean() < 0.85 * pca_errors.mean()
    assert_allclose(model.score_samples(X_test), -errors / 16**2, rtol=1e-4)


def test_one_code_unit_reconstructs_an_unscaled_helix():
    angle = np.random.default_rng(0).uniform(0, 4, 500)
    X = 1e4 + np.column_stack([np.sin(angle), np.cos(angle), angle]) * [1e-2, 300, 5]
    model = db.DeepAutoencoder((32, 1), random_state=0).fit(X)
    assert (compute_residuals(model, X).std(axis=0) < 0.05 * X.std(axis=0)).all()


def test_categorical_columns_round_trip():
    X = np.array([["a", "x"], ["b", "y"], ["c", "y"], ["c", "z"]] * 30)
    model = db.DeepAutoencoder((8, 2), random_state=0).fit(X)
    assert_array_equal(model.inverse_transform(model.transform(X)), X)
