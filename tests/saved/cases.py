"""The inputs, training jobs and outputs of the files in format version 1.

The checkpoints store fingerprints of these parameters and data, so both must remain unchanged.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import deepbelief as db

VERSION_DIRECTORY = Path(__file__).parent / "1"
DATA_DIRECTORY = VERSION_DIRECTORY / "data"
MODEL_DIRECTORY = VERSION_DIRECTORY / "models"
CHECKPOINT_DIRECTORY = VERSION_DIRECTORY / "checkpoints"

TABLE = pd.read_csv(DATA_DIRECTORY / "mixed.csv", parse_dates=["date"])
X = TABLE.drop(columns=["label", "target"])
LABELS = TABLE["label"].to_numpy(str)
TARGETS = TABLE["target"].to_numpy()
OUTPUT_ROW_COUNT = 24
CSV_OPTIONS = "--sep ';' --decimal , --na -999 --id code"
TRAIN_OPTIONS = (
    f"{CSV_OPTIONS} --target label --hidden 8 --epochs 12 --pretrain-epochs 4 --batch-size 16 "
    "--learning-rate 0.03 --seed 0 --quiet"
)

_SHORT_FIT_PARAMETERS = {"n_epochs": 8, "batch_size": 16, "learning_rate": 0.03, "random_state": 0}
_NO_DROPOUT = {"dropout": 0.0, "input_dropout": 0.0}
# name: (estimator factory, arguments of fit)
CHECKPOINT_JOBS = {
    "rbm_early_stopping": (partial(db.RBM, 6, learning_rate=0.003, random_state=0), {"X": X}),
    "rbm_validation_rejoined": (partial(db.RBM, 5, learning_rate=0.003, random_state=1), {"X": X}),
    "classifier_learning_rate_decay": (
        partial(db.DBNClassifier, (12,), pretrain_epochs=2, random_state=1, **_NO_DROPOUT),
        {"X": X, "y": np.where(np.arange(len(X)) % 3, LABELS, LABELS[::-1])},
    ),
    "rbm_unseeded": (
        partial(
            db.RBM, 6, validation_fraction=0.2, **_SHORT_FIT_PARAMETERS | {"random_state": None}
        ),
        {"X": X},
    ),
    "classifier_fine_tuning": (
        partial(
            db.DBNClassifier,
            (8, 6),
            pretrain_epochs=3,
            validation_fraction=0.2,
            **_SHORT_FIT_PARAMETERS,
        ),
        {"X": X, "y": LABELS},
    ),
    "regressor_validation_set": (
        partial(db.DBNRegressor, (8,), pretrain_epochs=3, **_SHORT_FIT_PARAMETERS),
        {"X": X[:160], "y": TARGETS[:160], "X_val": X[160:], "y_val": TARGETS[160:]},
    ),
    "dbm_joint_training": (
        partial(db.DBM, (6, 4), pretrain_epochs=6, **_SHORT_FIT_PARAMETERS),
        {"X": X},
    ),
    "dbn_up_down": (partial(db.DBN, (6, 4), up_down_epochs=4, **_SHORT_FIT_PARAMETERS), {"X": X}),
}


def read_expected_results(directory, name):
    """Return the metadata and the output arrays that the release recorded for `name`."""
    metadata = json.loads((directory / "expected.json").read_text())[name]
    with np.load(directory / f"{name}.npz") as arrays:
        return metadata, dict(arrays)


def make_utterances():
    """Return 12 two-tone recordings, the class of each, and the class of each of their frames."""
    classes = np.arange(12) % 3
    recordings = []
    frame_labels = []
    for index, first_class in enumerate(classes):
        tone_classes = np.array([first_class, (first_class + 1) % 3])
        frequency = np.repeat(0.4 + 0.9 * tone_classes + 0.005 * index, [1280, 480])
        sample_indices = np.arange(len(frequency))
        recordings.append(
            (np.sin(frequency * sample_indices) + 0.1 * np.sin(sample_indices**2 / 700), 8000)
        )
        frame_labels.append(np.repeat(tone_classes, [15, 5]))
    return recordings, classes, frame_labels


def get_inputs(model):
    """Return the rows or recordings on which the outputs of `model` were recorded."""
    if isinstance(model, db.UtteranceClassifier | db.FrameClassifier):
        return make_utterances()[0][:6]
    if not hasattr(model, "feature_names_in_"):
        return np.arange(OUTPUT_ROW_COUNT)[:, None] % [2, 3, 4, 5, 6] == 0
    return X[list(model.feature_names_in_)][:OUTPUT_ROW_COUNT]


def compute_outputs(model):
    """Return the deterministic numeric outputs of `model`, by method name."""
    inputs = get_inputs(model)
    if isinstance(model, db.FrameClassifier):
        return {"log_likelihoods": np.concatenate(list(model.log_likelihoods(inputs)))}
    if isinstance(model, db.RBMImputer):
        return {"transform": model.transform(inputs)[["length", "income"]].to_numpy(float)}
    method_names = ["predict_proba", "hidden_features", "transform", "decision_function"]
    if isinstance(model, db.DBNRegressor):
        method_names.append("predict")
    if isinstance(model, db.RBM | db.DeepAutoencoder | db.RBMOutlierDetector):
        method_names.append("score_samples")
    return {
        name: np.asarray(getattr(model, name)(inputs))
        for name in method_names
        if hasattr(model, name)
    }


def tabulate_history(model):
    """Return `history_` as one array for each key, with NaN where a record lacks the key."""
    keys = ("phase", "epoch", "learning_rate", "training", "validation")
    return {key: np.array([record.get(key, np.nan) for record in model.history_]) for key in keys}


def get_attributes(model):
    """Return the parameters and fitted attributes of `model`, as JSON values."""
    parameters = model.get_params(deep=False)
    if parameters.get("pretrained") is not None:
        parameters["pretrained"] = type(parameters["pretrained"]).__name__
    attributes = {"class": type(model).__name__, "parameters": parameters}
    for name in ("held_out_", "in_training_", "classes_", "feature_names_in_"):
        attributes[name] = getattr(model, name, None)
    for name in ("ignored_columns_", "warps_"):
        attributes[name] = list(getattr(model, name))
    return json.loads(json.dumps(attributes, default=lambda array: array.tolist()))


def assert_varies_by_row(outputs):
    """Assert that at least one column of `outputs` has a standard deviation above 0.1."""
    # An untrained model could reproduce constant outputs.
    assert np.std(outputs, axis=0).max() > 0.1
