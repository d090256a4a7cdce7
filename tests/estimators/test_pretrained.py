"""A network keeps the activation of `pretrained`, and learns the categories that it lacks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import deepbelief as db

X = (np.random.default_rng(0).random((200, 6)) < 0.5).astype(float)
LABELS = X[:, 0] + X[:, 1] > 1


@pytest.mark.filterwarnings("ignore:.*learned nothing", "ignore:Unknown categories")
@pytest.mark.parametrize(
    ("estimator_class", "pretrained_class"),
    [(db.DBNClassifier, db.DBN), (db.DBMClassifier, db.DBM)],
)
def test_categories_unseen_in_pretraining_are_learned(estimator_class, pretrained_class, tmp_path):
    colors = np.resize(["red", "green", "amber", "violet"], len(X))
    frame = pd.DataFrame({"color": colors, "flag": X[:, 0], "shape": np.where(X[:, 1], "x", "o")})
    frame.loc[0, "color"] = "singleton"
    y = np.isin(colors, ["red", "amber"])
    pretraining_rows = frame[frame.color.isin(["red", "green"])]
    pretrained = pretrained_class((8, 6), n_epochs=2, random_state=0).fit(pretraining_rows)
    model = estimator_class(pretrained=pretrained, n_epochs=60, random_state=0).fit(frame, y)
    model.save(tmp_path / "model")
    assert db.load(tmp_path / "model").score(frame[1:], y[1:]) == 1
    assert b"singleton" not in (tmp_path / "model").read_bytes()
    assert pretrained.encoder_.schema.categories[0].tolist() == ["green", "red"]


def make_pretrained(hidden):
    """Return a one-layer DBN whose hidden fields range far into both tails."""
    weights = 4 * np.random.default_rng(0).normal(size=(6, 8))
    rbm = db.RBM.from_parameters(weights, np.zeros(6), np.zeros(8), hidden=hidden)
    return db.DBN.from_rbms([rbm])


@pytest.mark.filterwarnings("ignore:.*learned nothing")
@pytest.mark.parametrize("hidden", ["relu", "spin", "gaussian", "drelu"])
def test_hidden_activation_is_kept_in_saved_model(hidden, tmp_path):
    model = db.DBNClassifier(pretrained=make_pretrained(hidden), n_epochs=2, random_state=0)
    model.fit(X, LABELS).save(tmp_path / "model")
    rbm = db.RBM.from_parameters(model.coefs_[0], np.zeros(6), model.intercepts_[0], hidden=hidden)
    assert_allclose(db.load(tmp_path / "model").hidden_features(X), rbm.transform(X), atol=1e-4)


@pytest.fixture(scope="module")
def relu_classifier():
    model = db.DBNClassifier(pretrained=make_pretrained("relu"), n_epochs=30, random_state=0)
    return model.fit(X, LABELS)


def test_relu_activation_is_exported_to_onnx(relu_classifier, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert relu_classifier.hidden_features(X).max() > 2
    relu_classifier.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (actual,) = session.run(None, {session.get_inputs()[0].name: X.astype(np.float32)})
    assert_allclose(actual, relu_classifier.predict_proba(X), atol=1e-5)


def test_relu_activation_is_exported_to_torch(relu_classifier):
    torch = pytest.importorskip("torch")
    module = relu_classifier.to_torch()
    actual = module(torch.tensor(X, dtype=torch.float32)).detach().numpy()
    assert relu_classifier.hidden_features(X).max() > 2
    assert_allclose(actual, relu_classifier.predict_proba(X), atol=1e-5)
