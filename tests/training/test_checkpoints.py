import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import deepbelief as db
from deepbelief.estimators import _training_data
from deepbelief.exceptions import InputError
from deepbelief.serialization.container import read_tree
from deepbelief.serialization.input_codecs import decode_feature_encoder
from tests.helpers import make_binary_clusters
from tests.training.interrupts import raise_signal_after, write_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")

X, Y = make_binary_clusters(120, 12)
X_REAL = X + np.random.default_rng(0).random(X.shape)
np.fill_diagonal(X_REAL, np.nan)
UTTERANCES = np.split(X + np.random.default_rng(1).random(X.shape), 12)

SHORT_FIT_PARAMETERS = {"n_epochs": 3, "validation_fraction": 0.2}
PRETRAINING_PARAMETERS = SHORT_FIT_PARAMETERS | {"pretrain_epochs": 2}
EARLY_STOPPING_PARAMETERS = {"learning_rate": 0.2, "weight_decay": 0.0, "validation_fraction": 0.7}
TRAINING_JOBS = {
    "rbm": (db.RBM(70, n_epochs=10), X, Y),
    "several_chunks_per_epoch": (db.RBM(5, batch_size=2, **SHORT_FIT_PARAMETERS), X, Y),
    "tempering": (db.RBM(5, method="tempering", hidden="drelu", n_epochs=6), X_REAL, Y),
    "early_stopping": (db.RBM(20, n_epochs=20, **EARLY_STOPPING_PARAMETERS), X, Y),
    "dbn": (db.DBN((7, 12), up_down_epochs=2, **SHORT_FIT_PARAMETERS), X, Y),
    "dbm": (db.DBM((7, 5, 4), **PRETRAINING_PARAMETERS), X, Y),
    "dbn_classifier": (db.DBNClassifier((7, 5), **PRETRAINING_PARAMETERS), X_REAL, Y),
    "dbm_classifier": (db.DBMClassifier((7, 5), **PRETRAINING_PARAMETERS), X, Y),
    "generative": (
        db.GenerativeClassifier((7, 5), up_down_epochs=2, **PRETRAINING_PARAMETERS),
        X,
        Y,
    ),
    "autoencoder": (db.DeepAutoencoder((7, 3), **PRETRAINING_PARAMETERS), X, Y),
    "regressor": (db.DBNRegressor((7, 5), **PRETRAINING_PARAMETERS), X, Y),
    "imputer": (db.RBMImputer(5, n_epochs=8, validation_fraction=0.2), X_REAL, Y),
    "outlier_detector": (db.RBMOutlierDetector(5, n_epochs=8), X_REAL, Y),
    "utterances": (db.UtteranceClassifier((7, 5), **PRETRAINING_PARAMETERS), UTTERANCES, Y[:12]),
    "frames": (db.FrameClassifier((7, 5), **PRETRAINING_PARAMETERS), UTTERANCES, np.split(Y, 12)),
}


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "checkpoint"


def serialize_model(model, directory):
    model.save(directory / "model")
    return (directory / "model").read_bytes()


def run_with_repeated_interrupts(checkpoint_path, run_fits):
    """Interrupt and resume `run_fits` until it completes; return (result, n_interrupts)."""
    for n_interrupts in range(100):
        try:
            with raise_signal_after(2 + n_interrupts % 3), db.checkpointing(checkpoint_path):
                return run_fits(), n_interrupts
        except KeyboardInterrupt:
            assert checkpoint_path.exists()
    pytest.fail("`run_fits` did not complete within 100 interrupts.")


@pytest.mark.parametrize("name", TRAINING_JOBS)
def test_resume_after_repeated_interrupts_is_bit_identical(name, device, checkpoint_path):
    model, *fit_arguments = TRAINING_JOBS[name]
    model = clone(model).set_params(random_state=0, device=device)
    expected = serialize_model(clone(model).fit(*fit_arguments), checkpoint_path.parent)
    resumed_result, n_interrupts = run_with_repeated_interrupts(
        checkpoint_path, lambda: clone(model).fit(*fit_arguments)
    )
    assert n_interrupts > 1
    assert serialize_model(resumed_result, checkpoint_path.parent) == expected
    assert not checkpoint_path.exists()


def test_several_fits_in_one_block_resume_bit_identically(checkpoint_path):
    def run_fits():
        rbm = db.RBM(6, n_epochs=5, random_state=0).fit(X)
        identical_rbm = clone(rbm).fit(X)
        warm_started_rbm = clone(rbm).fit(X).set_params(warm_start=True).fit(X)
        classifier = db.DBNClassifier((4,), random_state=1, **PRETRAINING_PARAMETERS)
        classifier.fit(rbm.transform(X), Y)
        models = [rbm, identical_rbm, warm_started_rbm, classifier]
        return [serialize_model(model, checkpoint_path.parent) for model in models]

    resumed_result, n_interrupts = run_with_repeated_interrupts(checkpoint_path, run_fits)
    assert n_interrupts > 5
    assert resumed_result == run_fits()


def test_block_with_handled_divergence_resumes(checkpoint_path):
    def run_fits():
        with pytest.raises(db.DivergenceError):
            db.RBM(5, learning_rate=1e5, batch_size=1, n_epochs=1, random_state=0).fit(X)
        return serialize_model(db.RBM(5, n_epochs=9, random_state=0).fit(X), checkpoint_path.parent)

    resumed_result, n_interrupts = run_with_repeated_interrupts(checkpoint_path, run_fits)
    assert n_interrupts > 3
    assert resumed_result == run_fits()


def test_fit_after_handled_interrupt_completes(checkpoint_path):
    model = db.RBM(5, n_epochs=6, random_state=0)
    with raise_signal_after(2), db.checkpointing(checkpoint_path):
        with pytest.raises(KeyboardInterrupt):
            clone(model).fit(X)
        try:
            model.fit(X)
        except KeyboardInterrupt:
            pytest.fail("One signal interrupted two fits.")
    assert len(model.history_) == 6


def test_unseeded_fit_resumes_from_stored_random_state(checkpoint_path):
    model = db.RBM(5, n_epochs=40, validation_fraction=0.2)
    with (
        raise_signal_after(5, signal.SIGTERM),
        pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)),
        db.checkpointing(checkpoint_path),
    ):
        model.fit(X)
    content = checkpoint_path.read_bytes()
    weights = []
    for _ in range(2):
        checkpoint_path.write_bytes(content)
        with db.checkpointing(checkpoint_path):
            weights.append(clone(model).fit(X).weights_)
    assert_array_equal(*weights)


def test_resume_uses_stored_split(checkpoint_path, monkeypatch):
    model = db.RBM(5, n_epochs=6, validation_fraction=0.2, random_state=0)
    expected = serialize_model(clone(model).fit(X), checkpoint_path.parent)
    write_checkpoint(checkpoint_path, 2, clone(model), X)
    assert len(read_tree(checkpoint_path)["checkpoint"][0]["inputs"]["split"]) == 0.2 * len(X)

    draw_validation_rows = _training_data.draw_validation_rows

    def draw_different_rows(data, n_rows, rng):
        return np.sort((draw_validation_rows(data, n_rows, rng) + 1) % len(data))

    monkeypatch.setattr(_training_data, "draw_validation_rows", draw_different_rows)
    assert serialize_model(clone(model).fit(X), checkpoint_path.parent) != expected
    with db.checkpointing(checkpoint_path):
        assert serialize_model(model.fit(X), checkpoint_path.parent) == expected


def test_resume_uses_stored_encoder(checkpoint_path, monkeypatch):
    model = db.RBM(5, n_epochs=6, random_state=0)
    uninterrupted_model = clone(model).fit(X_REAL)
    expected = serialize_model(uninterrupted_model, checkpoint_path.parent)
    write_checkpoint(checkpoint_path, 2, clone(model), X_REAL)
    stored_encoder = decode_feature_encoder(
        read_tree(checkpoint_path)["checkpoint"][0]["inputs"]["encoder"]
    )
    assert_array_equal(stored_encoder.affine.scale, uninterrupted_model.encoder_.affine.scale)

    fit_encoder = _training_data.fit_encoder

    def fit_different_encoder(engine, rows, weights, visible, names, rules):
        return fit_encoder(engine, rows, np.linspace(1, 9, len(weights)), visible, names, rules)

    monkeypatch.setattr(_training_data, "fit_encoder", fit_different_encoder)
    assert serialize_model(clone(model).fit(X_REAL), checkpoint_path.parent) != expected
    with db.checkpointing(checkpoint_path):
        assert serialize_model(model.fit(X_REAL), checkpoint_path.parent) == expected


def test_checkpoint_of_different_job_is_rejected_and_preserved(checkpoint_path):
    model = db.DBNClassifier((7,), random_state=0)
    write_checkpoint(checkpoint_path, 5, model, X, Y)
    content = checkpoint_path.read_bytes()
    X_modified = X.copy()
    X_modified[77, 3] = 1 - X[77, 3]
    for other_model, rows, labels, message in [
        (clone(model).set_params(dropout=0.3), X, Y, r"`dropout` \(stored: auto, current: 0.3\)"),
        (db.RBM(random_state=0), X, Y, "`estimator`"),
        (model, X[:, 1:], Y, "`feature_names`"),
        (model, X[1:], Y[1:], "`X.shape`"),
        (model, X_modified, Y, "`X`"),
        (model, X, Y[::-1], "`y`"),
    ]:
        with pytest.raises(db.CheckpointError, match=message), db.checkpointing(checkpoint_path):
            other_model.fit(rows, labels)
    assert checkpoint_path.read_bytes() == content


def test_checkpoints_and_model_files_are_not_interchangeable(checkpoint_path):
    model = db.RBM(5, n_epochs=3, random_state=0)
    write_checkpoint(checkpoint_path, 1, model, X)
    with pytest.raises(db.ModelFileError, match="is a checkpoint"):
        db.load(checkpoint_path)
    model.save(checkpoint_path)
    with (
        pytest.raises(db.CheckpointError, match="is a model file"),
        db.checkpointing(checkpoint_path),
    ):
        model.fit(X)


def test_partial_fit_rejects_checkpointing(checkpoint_path):
    with pytest.raises(InputError, match="partial_fit"), db.checkpointing(checkpoint_path):
        db.RBM(5).partial_fit(X)


def test_write_failure_preserves_previous_checkpoint(checkpoint_path, monkeypatch):
    model = db.RBM(5, n_epochs=20, random_state=0)
    write_checkpoint(checkpoint_path, 5, model, X)
    content = checkpoint_path.read_bytes()

    def raise_disk_full(file_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.warns(UserWarning, match="No space left"):
        write_checkpoint(checkpoint_path, 5, model, X)
    assert checkpoint_path.read_bytes() == content
    assert list(checkpoint_path.parent.iterdir()) == [checkpoint_path]


def count_stored_stages(checkpoint_path):
    return (
        len(read_tree(checkpoint_path)["checkpoint"][0]["stages"])
        if checkpoint_path.exists()
        else 0
    )


def test_train_command_resumes_after_sigkill(run_command):
    np.save("rows.npy", np.column_stack([X, Y]))
    arguments = (
        "train rows.npy --target -1 --hidden 9,9 --pretrain-epochs 100 --epochs 150 --seed 0 -q"
    )
    run_command(f"{arguments} -o expected")
    # With `--checkpoint-every 0`, SIGKILL usually arrives during a checkpoint write.
    resume_arguments = f"{arguments} -o model --resume --checkpoint-every 0"
    rng = np.random.default_rng(0)
    for n_stages in (1, 3):
        with subprocess.Popen(
            [sys.executable, "-m", "deepbelief", *resume_arguments.split()]
        ) as process:
            while count_stored_stages(Path("model.checkpoint")) < n_stages:
                assert process.poll() is None
                time.sleep(0.01 * rng.random())
            process.kill()
    run_command(f"{arguments} -o model --resume")
    assert Path("model").read_bytes() == Path("expected").read_bytes()
    assert sorted(entry.name for entry in Path().iterdir()) == ["expected", "model", "rows.npy"]
