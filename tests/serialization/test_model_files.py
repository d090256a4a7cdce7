import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from deepbelief.serialization.container import read_tree, write_tree
from tests.helpers import make_binary_clusters, make_reference_rbm

X, Y = make_binary_clusters(120, 30)


@pytest.fixture
def model_path(tmp_path):
    """Return the path of a saved RBM."""
    model_path = tmp_path / "model.safetensors"
    make_reference_rbm().save(model_path)
    return model_path


@pytest.mark.parametrize(("estimator_type", "hidden_size"), [(db.RBM, 25), (db.DBN, (25, 24))])
def test_generative_model_round_trip(model_path, estimator_type, hidden_size, device):
    frame = pd.DataFrame(X).add_prefix("c").assign(c0=np.random.default_rng(0).normal(9, 3, 120))
    model = estimator_type(hidden_size, n_epochs=3, random_state=0, device=device).fit(frame)
    model.save(model_path)
    loaded_model = db.load(model_path, device)
    assert loaded_model.get_params() == model.get_params()
    assert loaded_model.history_ == model.history_
    assert loaded_model.visible_ == model.visible_
    assert_array_equal(loaded_model.score_samples(frame), model.score_samples(frame))
    assert_array_equal(loaded_model.sample(3, random_state=0), model.sample(3, random_state=0))
    assert_allclose(db.load(model_path).transform(frame), model.transform(frame))


@pytest.mark.parametrize(
    "classes",
    [["z", "a", "m"], np.array(["z", "a", "m"], object), [7, -1, 3], [True, False, True]],
    ids=["str", "object", "int", "bool"],
)
def test_classifier_round_trip_preserves_labels_and_pretrained_model(model_path, classes):
    labels = np.asarray(classes)[Y]
    dbn = db.DBN((9,), n_epochs=9, random_state=0).fit(X)
    model = db.DBNClassifier(
        pretrained=dbn, n_epochs=9, class_weight={labels[0]: 2}, random_state=0
    )
    model.fit(X, labels).save(model_path)
    loaded_model = db.load(model_path)
    assert_array_equal(loaded_model.predict(X), model.predict(X), strict=True)
    assert_array_equal(loaded_model.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded_model.fit(X, labels).predict_proba(X), model.predict_proba(X))


def test_predictions_are_equal_in_new_process(model_path):
    model = db.DBNClassifier((9,), n_epochs=30, random_state=0).fit(np.eye(4), list("zazm"))
    model.save(model_path)
    code = (
        "import sys, numpy, deepbelief; print(*deepbelief.load(sys.argv[1]).predict(numpy.eye(4)))"
    )
    stdout = subprocess.check_output([sys.executable, "-c", code, model_path], text=True)
    assert stdout.split() == model.predict(np.eye(4)).tolist()


def test_truncated_file_is_rejected(model_path):
    content = model_path.read_bytes()
    for length in range(0, len(content), 7):
        model_path.write_bytes(content[:length])
        with pytest.raises(db.ModelFileError):
            db.load(model_path)


def test_bit_flip_is_rejected_or_has_no_effect(model_path):
    content = model_path.read_bytes()
    expected = make_reference_rbm().score(np.eye(3))
    for offset in range(0, len(content), 7):
        corrupted_content = bytearray(content)
        corrupted_content[offset] ^= 1
        model_path.write_bytes(corrupted_content)
        try:
            model = db.load(model_path)
        except db.ModelFileError:
            continue
        assert model.score(np.eye(3)) == expected


class CreatesDirectoryWhenUnpickled:
    def __init__(self, directory):
        self.directory = directory

    def __reduce__(self):
        return os.mkdir, (self.directory,)


def test_pickle_is_rejected_without_execution(model_path):
    model_path.write_bytes(pickle.dumps(CreatesDirectoryWhenUnpickled(f"{model_path}.executed")))
    with pytest.raises(db.ModelFileError, match="not a deepbelief model"):
        db.load(model_path)
    assert list(model_path.parent.iterdir()) == [model_path]


def test_unrelated_safetensors_file_is_rejected(model_path):
    safetensors.numpy.save_file({"weight": np.zeros(3)}, model_path)
    with pytest.raises(db.ModelFileError, match="safetensors file, but not a deepbelief model"):
        db.load(model_path)


def test_newer_format_version_requests_upgrade(model_path):
    safetensors.numpy.save_file({}, model_path, {"deepbelief": json.dumps({"version": 99})})
    with pytest.raises(db.ModelFileError, match=r"version 99.*Upgrade"):
        db.load(model_path)


def test_inconsistent_array_shapes_are_rejected(model_path):
    tree = read_tree(model_path)
    tree["state"]["machine"]["weights"][0] = np.zeros((2, 2))
    write_tree(model_path, tree)
    with pytest.raises(db.ModelFileError, match=r"\(2, 2\)"):
        db.load(model_path)


def test_failed_save_preserves_existing_file(model_path, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError("No space left on device")

    content = model_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        make_reference_rbm(visible="gaussian").save(model_path)
    assert model_path.read_bytes() == content
    assert list(model_path.parent.iterdir()) == [model_path]


def test_names_beyond_the_safetensors_header_limit_round_trip(model_path):
    tree = {"names": ["x" * 10**6] * 101}
    write_tree(model_path, tree)
    is_equal = read_tree(model_path) == tree  # Avoids a diff of 100 MB on failure.
    assert is_equal
