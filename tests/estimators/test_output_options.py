"""The arguments `layer` and `container`, which select what a fitted model returns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepbelief.exceptions import InputError
from tests.estimators.cases import X, parametrize_cases

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")
parametrize_samplers = parametrize_cases("RBM", "DBN", "DBM", "GenerativeClassifier")
COLUMN_NAMES = [f"c{index}" for index in range(X.shape[1])]


@parametrize_cases(
    "DBN",
    "DBM",
    "DeepAutoencoder",
    "DBNClassifier",
    "DBMClassifier",
    "DBNRegressor",
    "GenerativeClassifier",
)
def test_layer_selects_a_hidden_layer(case):
    model = case.fit_estimator(hidden_layer_sizes=(7, 5, 3))
    compute_features = model.transform if hasattr(model, "transform") else model.hidden_features
    # The top layer of a generative classifier depends on the label.
    layer_sizes = (7, 5) if case.name == "GenerativeClassifier" else (7, 5, 3)
    activations = model.describe_model().compute_activations(X.astype(float))
    for layer, size in enumerate(layer_sizes):
        features = compute_features(X, layer=layer)
        assert features.shape == (len(X), size)
        assert_allclose(features, activations[layer].values, atol=1e-5)
        assert_array_equal(compute_features(X, layer=layer - len(layer_sizes)), features)
    assert_array_equal(compute_features(X), compute_features(X, layer=-1))
    for layer in (len(layer_sizes), -len(layer_sizes) - 1, 0.5):
        with pytest.raises(InputError, match="`layer` must be an integer in"):
            compute_features(X, layer=layer)


@parametrize_samplers
@pytest.mark.parametrize("has_column_names", [False, True])
def test_container_changes_only_the_type_of_the_samples(case, has_column_names):
    rows = pd.DataFrame(X, columns=COLUMN_NAMES) if has_column_names else X
    model = case._replace(X=rows).fit_estimator()
    expected = model.sample(5, random_state=0)
    assert type(expected) is type(rows)
    container_types = {"array": np.ndarray, "pandas": pd.DataFrame, "polars": pl.DataFrame}
    for container, expected_type in (container_types | {"pyarrow": pa.Table}).items():
        samples = model.sample(5, random_state=0, container=container)
        assert type(samples) is expected_type
        assert_array_equal(np.asarray(samples), np.asarray(expected))
    if has_column_names:
        assert model.sample(container="polars").columns == COLUMN_NAMES
    assert type(model.sample()) is type(rows)
    with pytest.raises(InputError, match="`container` must be"):
        model.sample(container="list")
