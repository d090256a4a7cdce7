"""A small configuration of every estimator, with training data of its input type."""

from typing import NamedTuple

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone

import deepbelief as db
from tests.helpers import make_binary_clusters

X, Y = make_binary_clusters(120, 12)
INCOMPLETE_X = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
UTTERANCES = [X[label == Y][start::4] for label in range(3) for start in range(4)]
UTTERANCE_LABELS = np.repeat(np.arange(3), 4)
FRAME_LABELS = [
    np.full(len(frames), label) for frames, label in zip(UTTERANCES, UTTERANCE_LABELS, strict=True)
]
N_EPOCHS = 4


def compute_output(model, rows):
    """Call the first of `method_names` that `model` has on `rows`, and return one array."""
    method_names = ("predict_proba", "decision_function", "predict", "transform")
    method = next(getattr(model, name) for name in method_names if hasattr(model, name))
    output = method(rows)
    return np.concatenate(output) if isinstance(output, list) else output


class EstimatorCase(NamedTuple):
    template: BaseEstimator
    X: object = X
    y: object = Y

    @property
    def name(self):
        return type(self.template).__name__

    def make_estimator(self, **params):
        return clone(self.template).set_params(**params)

    def fit_estimator(self, *callbacks, **params):
        return self.make_estimator(**params).set_callbacks(*callbacks).fit(self.X, self.y)

    def compute_output(self, model):
        return compute_output(model, self.X)


_PARAMS = {"n_epochs": N_EPOCHS, "random_state": 0}
_PRETRAINED_PARAMS = _PARAMS | {"pretrain_epochs": 2}
TABLE_ESTIMATORS = [
    db.RBM(7, **_PARAMS),
    db.DBN((7, 5), **_PARAMS),
    db.DBNClassifier((7, 5), **_PRETRAINED_PARAMS),
    db.DBM((7, 5), **_PRETRAINED_PARAMS),
    db.DBMClassifier((7, 5), **_PRETRAINED_PARAMS),
    db.GenerativeClassifier((7, 5), up_down_epochs=2, **_PRETRAINED_PARAMS),
    db.DeepAutoencoder((7, 3), **_PRETRAINED_PARAMS),
    db.DBNRegressor((7, 5), **_PRETRAINED_PARAMS),
    db.RBMOutlierDetector(7, **_PARAMS),
]
"""The estimators for tabular data, except `RBMImputer`, whose output has the type of its input."""

_SPEECH_PARAMS = _PRETRAINED_PARAMS | {"context": 1}
_ALL_CASES = [
    *map(EstimatorCase, TABLE_ESTIMATORS),
    EstimatorCase(db.RBMImputer(7, **_PARAMS), INCOMPLETE_X + np.linspace(0, 0.5, len(X))[:, None]),
    EstimatorCase(db.UtteranceClassifier((7, 5), **_SPEECH_PARAMS), UTTERANCES, UTTERANCE_LABELS),
    EstimatorCase(db.FrameClassifier((7, 5), **_SPEECH_PARAMS), UTTERANCES, FRAME_LABELS),
]
CASES = {case.name: case for case in _ALL_CASES}
SPEECH_NAMES = ("UtteranceClassifier", "FrameClassifier")
TABLE_NAMES = tuple(name for name in CASES if name not in SPEECH_NAMES)


def parametrize_cases(*names):
    """Parametrize the argument `case` over the estimators in `names`, or over all of `CASES`."""
    selected_names = names or tuple(CASES)
    return pytest.mark.parametrize(
        "case", [CASES[name] for name in selected_names], ids=selected_names
    )
