"""Metadata requests of cloned estimators."""

import pytest
from sklearn import config_context
from sklearn.base import clone

import deepbelief as db


@pytest.mark.parametrize("estimator_class", [db.DBNClassifier, db.DBNRegressor, db.DBMClassifier])
def test_clone_keeps_fit_request(estimator_class):
    with config_context(enable_metadata_routing=True):
        estimator = estimator_class().set_fit_request(sample_weight=True)
        routing = clone(estimator).get_metadata_routing()
        assert routing.consumes("fit", ["sample_weight"]) == {"sample_weight"}
