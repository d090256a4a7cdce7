"""Checkpoints in format version 1 resume, and reproduce the release's final model."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

import deepbelief as db
from deepbelief.estimators import _training_data
from deepbelief.training import loop
from deepbelief.training.callbacks import EarlyStopping
from deepbelief.training.network_trainer import NetworkTrainer
from tests.saved import cases
from tests.saved.cases import CHECKPOINT_DIRECTORY, CHECKPOINT_JOBS, VERSION_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore:These columns are ignored")


@pytest.fixture(autouse=True)
def disable_calibration(monkeypatch):
    """Omit the steps after training, which the release's recorded outputs do not include."""
    monkeypatch.setattr(NetworkTrainer, "_requires_cross_validation", lambda *_: False)
    monkeypatch.setattr(NetworkTrainer, "_calibrate_network", lambda *_: None)


def copy_checkpoint(name, directory):
    """Copy the checkpoint `name` to `directory`, and return the path of the copy."""
    # A completed fit deletes its checkpoint.
    return shutil.copy(CHECKPOINT_DIRECTORY / f"{name}.safetensors", directory)


def assert_matches_released_resume(model, name):
    metadata, expected = cases.read_expected_results(CHECKPOINT_DIRECTORY, name)

    # Rounding differs between CPUs and can change a Gibbs sample, so the tolerance is relative to
    # the error of a fit that ignores the checkpoint's perturbed weights.
    for method, actual in cases.compute_outputs(model).items():
        expected_outputs = expected[f"output.{method}"]
        cases.assert_varies_by_row(expected_outputs)
        retraining_error = np.linalg.norm(expected[f"unperturbed.{method}"] - expected_outputs)
        assert np.linalg.norm(actual - expected_outputs) < 0.1 * retraining_error, method

    history = cases.tabulate_history(model)
    assert_array_equal(history["phase"], expected["history.phase"])
    assert_array_equal(history["epoch"], expected["history.epoch"])
    assert_allclose(history["learning_rate"], expected["history.learning_rate"], rtol=1e-6)
    # The first record after the checkpoint has negligible accumulated rounding error. It depends
    # on the optimizer state, the chains, the batch order and the monitored rows.
    record_count = metadata["history_length"]
    if not is_classifier(model):  # A classifier's new records have the log loss, not Brier's score.
        record_count += 1
    for key in ("training", "validation"):
        expected_scores = expected[f"history.{key}"][:record_count]
        assert_allclose(
            history[key][:record_count], expected_scores, rtol=1e-4, atol=1e-5, err_msg=key
        )

    assert model.held_out_ == pytest.approx(metadata["held_out_"], abs=1e-2)


def resume_fit(name, directory):
    make_estimator, arguments = CHECKPOINT_JOBS[name]
    with db.checkpointing(copy_checkpoint(name, directory)):
        return make_estimator().fit(**arguments)


def resume_train_command(run_command):
    shutil.copy(cases.DATA_DIRECTORY / "semicolon.csv", "table.csv")
    shutil.copy(CHECKPOINT_DIRECTORY / "cli_classifier.safetensors", "model.safetensors.checkpoint")
    run_command(f"train table.csv {cases.TRAIN_OPTIONS} -o model.safetensors --resume")
    return db.load("model.safetensors")


@pytest.mark.parametrize("name", CHECKPOINT_JOBS)
def test_fit_resumes_from_checkpoint(name, tmp_path):
    assert_matches_released_resume(resume_fit(name, tmp_path), name)


@pytest.mark.parametrize("name", [*CHECKPOINT_JOBS, "cli_classifier"])
def test_resume_has_recorded_validation_rows_and_position(name, run_command, tmp_path, monkeypatch):
    validation_rows = []
    epoch_starts = []
    make_split = _training_data.make_split
    run_epoch = loop._run_epoch

    def record_split(data, rows, **options):
        validation_rows.append(rows.tolist())
        return make_split(data, rows, **options)

    def record_epoch(state, *arguments):
        suffix = ", cooling" if state.stage.name == "lr_decay" else ""
        training_position = {
            "phase": state.stage.model.title + suffix,
            "first_epoch": state.stage.epochs.start,
            "epoch": state.epoch,
            "batch": state.batch,
            "steps": state.algorithm.state.step,
        }
        epoch_starts.append(training_position)
        run_epoch(state, *arguments)

    monkeypatch.setattr(_training_data, "make_split", record_split)
    monkeypatch.setattr(loop, "_run_epoch", record_epoch)
    if name == "cli_classifier":
        resume_train_command(run_command)
    else:
        resume_fit(name, tmp_path)

    metadata, _ = cases.read_expected_results(CHECKPOINT_DIRECTORY, name)
    assert validation_rows == metadata["validation_rows"]
    del metadata["position"]["stage_index"]  # Format 2 identifies a stage by name.
    assert epoch_starts[0] == metadata["position"]


def test_resumed_classifier_compares_with_log_loss_of_stored_model(tmp_path, monkeypatch):
    score_pairs = []
    evaluate_model = EarlyStopping.evaluate_model

    def record_scores(early_stopping, model, epoch):
        stored_model = early_stopping.selected_model.to(model.engine)
        expected_scores = early_stopping.monitor.score_rows(stored_model)
        score_pairs.append((early_stopping.best_row_scores, expected_scores))
        return evaluate_model(early_stopping, model, epoch)

    monkeypatch.setattr(EarlyStopping, "evaluate_model", record_scores)
    resume_fit("classifier_fine_tuning", tmp_path)
    assert_allclose(*score_pairs[0], rtol=1e-5)


def test_train_command_resumes_from_checkpoint(run_command):
    assert_matches_released_resume(resume_train_command(run_command), "cli_classifier")


@pytest.mark.parametrize(
    ("parameters", "changed_arguments"),
    [
        pytest.param({"learning_rate": 0.01}, {}, id="parameter"),
        pytest.param({}, {"X": cases.X[::-1]}, id="rows"),
        pytest.param({}, {"X": cases.X.rename(columns={"length": "width"})}, id="column_names"),
        pytest.param({}, {"y": cases.LABELS[::-1]}, id="targets"),
        pytest.param({}, {"sample_weight": np.linspace(1, 2, len(cases.X))}, id="sample_weight"),
    ],
)
def test_checkpoint_of_different_job_is_rejected(parameters, changed_arguments, tmp_path):
    make_estimator, arguments = CHECKPOINT_JOBS["classifier_fine_tuning"]
    path = copy_checkpoint("classifier_fine_tuning", tmp_path)
    with pytest.raises(db.CheckpointError), db.checkpointing(path):
        make_estimator(**parameters).fit(**arguments | changed_arguments)


def test_fit_on_binary_array_resumes_from_checkpoint(tmp_path):
    X = np.arange(40)[:, None] % [2, 3, 4, 5, 6] == 0
    model = db.DBNClassifier((4,), pretrain_epochs=2, n_epochs=3, random_state=0)
    with db.checkpointing(shutil.copy(VERSION_DIRECTORY / "checkpoint", tmp_path)):
        model.fit(X, X[:, 0])
    with np.load(VERSION_DIRECTORY / "outputs.npz") as expected:
        assert_allclose(model.predict_proba(X), expected["checkpoint"], atol=2e-3)
