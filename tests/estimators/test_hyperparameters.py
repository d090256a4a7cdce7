"""Every hyperparameter is validated, and either changes the model or is rejected."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import deepbelief as db
from deepbelief.exceptions import InputError
from tests.estimators.cases import CASES, SPEECH_NAMES, TABLE_NAMES, X, Y, parametrize_cases
from tests.speech.synthetic_speech import SAMPLE_RATE, synthesize_phones

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")

ALTERNATIVE_VALUES = {
    "batch_size": 7,
    "centered": False,
    "class_weight": {0: 3},
    "contamination": 0.3,
    "context": 2,
    "discriminative_weight": 0.3,
    "dropout": 0.5,
    "gibbs_steps": 2,
    "hidden": "relu",
    "hidden_layer_sizes": (6, 5),
    "input_dropout": 0.3,
    "l1_penalty": 0.01,
    "l1_squared_penalty": 0.1,
    "label_smoothing": 0.1,
    "learning_rate": 0.003,
    "mean_field_steps": 1,
    "momentum": 0.5,
    "n_chains": 5,
    "n_epochs": 3,
    "n_hidden": 8,
    "normalize": "mean",
    "optimizer": "sgd",
    "pretrain_epochs": 1,
    "pretrain_learning_rate": 0.003,
    "random_state": 1,
    "sparsity_target": 0.3,
    "up_down_epochs": 1,
    "validation_fraction": 0.3,
    "weight_decay": 0.2,
}
AUDIO_VALUES = {"features": "mfcc", "n_mels": 20, "sample_rate": 8_000}
SEPARATELY_TESTED_PARAMS = {"device", "verbose", "pretrained", "n_temperatures", "warm_start"}


@parametrize_cases()
def test_no_hyperparameter_is_ignored(case):
    model = case.fit_estimator()
    default_output = case.compute_output(model)
    alternative_values = ALTERNATIVE_VALUES | {
        "method": "pcd" if model.method == "cd" else "cd",
        "visible": "relu" if model.visible_ == "gaussian" else "gaussian",
    }
    for name in sorted(model.get_params().keys() - SEPARATELY_TESTED_PARAMS - AUDIO_VALUES.keys()):
        output = case.compute_output(case.fit_estimator(**{name: alternative_values[name]}))
        assert not np.array_equal(output, default_output), name


@parametrize_cases(*SPEECH_NAMES)
def test_front_end_hyperparameters_apply_to_audio_and_are_rejected_for_features(case):
    rng = np.random.default_rng(0)
    recordings = [(synthesize_phones(phones, rng)[0], SAMPLE_RATE) for phones in ("aa", "ii")]
    labels = [0, 1]
    if case.name == "FrameClassifier":
        labels = [
            np.full(100 * len(samples) // SAMPLE_RATE - 1, label)
            for label, (samples, _) in enumerate(recordings)
        ]
    audio_case = case._replace(X=recordings, y=labels)
    default_output = audio_case.compute_output(audio_case.fit_estimator())
    for name, value in AUDIO_VALUES.items():
        output = audio_case.compute_output(audio_case.fit_estimator(**{name: value}))
        assert not np.array_equal(output, default_output), name
        with pytest.raises(InputError, match=f"`{name}` applies to audio"):
            case.fit_estimator(**{name: value})


@parametrize_cases(*(name for name, case in CASES.items() if hasattr(case.template, "n_chains")))
def test_n_temperatures_changes_the_model(case):
    two_temperature_model = case.fit_estimator(method="tempering", n_temperatures=2)
    three_temperature_model = case.fit_estimator(method="tempering", n_temperatures=3)
    assert not np.array_equal(
        case.compute_output(two_temperature_model), case.compute_output(three_temperature_model)
    )


@parametrize_cases()
@pytest.mark.parametrize("value", ["invalid", -1.5])
def test_invalid_value_error_names_the_hyperparameter_and_the_public_class(case, value):
    for name in case.template.get_params():
        message = f"`{name}` of {case.name} must be .*; got {value!r}"
        if name == "device" and isinstance(value, str):  # The engine registry checks the name.
            message = "device"
        with pytest.raises(InputError, match=message):
            case.fit_estimator(**{name: value})


@parametrize_cases()
def test_not_fitted_error_names_the_public_class(case):
    with pytest.raises(NotFittedError, match=f"This {case.name} is not fitted"):
        case.compute_output(case.make_estimator())


@parametrize_cases(*TABLE_NAMES)
def test_column_count_error_names_the_public_class(case):
    message = f"X has 5 features, but {case.name} is expecting 12"
    truncated_case = case._replace(X=X[:, :5])
    model = case.fit_estimator(warm_start=True)
    with pytest.raises(InputError, match=message):
        truncated_case.compute_output(model)
    with pytest.raises(InputError, match=message):
        model.fit(truncated_case.X, Y)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (db.RBM(n_temperatures=5), "`n_temperatures` has no effect"),
        (db.RBM(hidden="relu", sparsity_target=0.1), "`sparsity_target` requires"),
        (db.RBM(method="cd", n_chains=5), "`n_chains` has no effect"),
        (db.RBMImputer(method="cd", n_chains=5), "`n_chains` has no effect"),
        (db.DBN((6,), up_down_epochs=1), "`up_down_epochs` has no effect"),
        (db.DBNClassifier(pretrain_epochs=0, gibbs_steps=3), "`gibbs_steps` has no effect"),
    ],
)
def test_inapplicable_hyperparameter_is_rejected(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, Y)


def test_validation_fraction_is_rejected_with_explicit_validation_rows():
    with pytest.raises(InputError, match="mutually exclusive"):
        db.RBM(validation_fraction=0.1).fit(X, X_val=X)
