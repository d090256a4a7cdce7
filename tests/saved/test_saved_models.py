"""Model files in format version 1 load, and reproduce the release's outputs."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deepbelief as db
from tests.saved import cases
from tests.saved.cases import DATA_DIRECTORY, MODEL_DIRECTORY, VERSION_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

ESTIMATOR_NAMES = [
    "DBM",
    "DBMClassifier",
    "DBN",
    "DBNClassifier",
    "DBNRegressor",
    "DeepAutoencoder",
    "FrameClassifier",
    "GenerativeClassifier",
    "RBM",
    "RBMImputer",
    "RBMOutlierDetector",
    "UtteranceClassifier",
]
TABLE_CLASSIFIER_NAMES = [
    "DBMClassifier",
    "DBNClassifier",
    "GenerativeClassifier",
    "cli_classifier",
    "dbm_classifier_pretrained",
    "dbn_classifier_pretrained",
]
MODEL_NAMES = sorted(
    {
        *ESTIMATOR_NAMES,
        *TABLE_CLASSIFIER_NAMES,
        "cli_rbm",
        "dbn_up_down",
        "rbm_cluster_base_rates",
        "rbm_drelu",
    }
)


def load_model(name):
    return db.load(MODEL_DIRECTORY / f"{name}.safetensors")


def read_expected_results(name):
    return cases.read_expected_results(MODEL_DIRECTORY, name)


def assert_outputs_match(model, expected):
    outputs = cases.compute_outputs(model)
    assert {f"output.{method}" for method in outputs} == {
        key for key in expected if key.startswith("output.")
    }
    for method, actual in outputs.items():
        cases.assert_varies_by_row(expected[f"output.{method}"])
        assert_allclose(actual, expected[f"output.{method}"], rtol=1e-3, atol=1e-3, err_msg=method)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_reproduces_released_outputs(name):
    assert_outputs_match(load_model(name), read_expected_results(name)[1])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_reproduces_released_outputs_after_round_trip(name, tmp_path):
    load_model(name).save(tmp_path / "model.safetensors")
    assert_outputs_match(db.load(tmp_path / "model.safetensors"), read_expected_results(name)[1])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_has_released_parameters_and_attributes(name):
    expected, arrays = read_expected_results(name)
    model = load_model(name)
    attributes = cases.get_attributes(model)
    # A later version may add parameters.
    parameters = attributes.pop("parameters")
    assert {key: parameters[key] for key in expected["parameters"]} == expected["parameters"]
    assert attributes == {key: expected[key] for key in attributes}
    for key, values in cases.tabulate_history(model).items():
        assert_array_equal(values, arrays[f"history.{key}"], err_msg=key)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_has_released_diagnoses(name):
    diagnoses = db.diagnose(load_model(name))
    assert [diagnosis.name for diagnosis in diagnoses] == read_expected_results(name)[0][
        "diagnoses"
    ]


@pytest.mark.parametrize("name", TABLE_CLASSIFIER_NAMES)
def test_classifier_predicts_released_labels(name):
    model = load_model(name)
    predictions = model.predict(cases.get_inputs(model))
    assert_array_equal(predictions, read_expected_results(name)[1]["predict"])
    assert np.mean(predictions == cases.LABELS[: cases.OUTPUT_ROW_COUNT]) > 0.85


@pytest.mark.parametrize(
    ("name", "pretrained_name"),
    [("dbn_classifier_pretrained", "DBN"), ("dbm_classifier_pretrained", "DBM")],
)
def test_classifier_contains_its_pretrained_model(name, pretrained_name):
    assert_outputs_match(load_model(name).pretrained, read_expected_results(pretrained_name)[1])


def test_frame_classifier_decodes_released_labels():
    model = load_model("FrameClassifier")
    decoded_labels = np.concatenate(model.decode(cases.get_inputs(model)))
    assert_array_equal(decoded_labels, read_expected_results("FrameClassifier")[1]["decode"])


def test_rbm_fitted_on_data_frame_samples_released_column_types():
    samples = load_model("RBM").sample(50, random_state=0)
    assert isinstance(samples, pd.DataFrame)
    dtypes = {name: column.dtype.kind for name, column in samples.items()}
    assert dtypes == read_expected_results("RBM")[0]["sample_dtypes"]
    assert set(samples["color"]) == {"red", "green", "blue"}


def test_annealing_uses_saved_seed_and_cluster_base_rates():
    # With `n_chains=4` and `n_steps=5`, the estimate is sensitive to the seed and the base rates.
    estimate = load_model("rbm_cluster_base_rates").log_partition("ais", n_chains=4, n_steps=5)
    assert_allclose(
        estimate.value, read_expected_results("rbm_cluster_base_rates")[1]["ais"], atol=1e-2
    )


@pytest.mark.parametrize(
    ("name", "command"), [("cli_classifier", "predict --probabilities"), ("cli_rbm", "transform")]
)
def test_command_uses_csv_options_of_training_file(name, command, run_command):
    shutil.copy(MODEL_DIRECTORY / f"{name}.safetensors", "model.safetensors")
    shutil.copy(DATA_DIRECTORY / "semicolon_new.csv", "new.csv")
    run_command(f"{command} model.safetensors new.csv -o output.csv")
    expected = pd.read_csv(MODEL_DIRECTORY / f"{name}.csv", sep=";", decimal=",")
    cases.assert_varies_by_row(expected.select_dtypes(float).to_numpy())
    actual = pd.read_csv("output.csv", sep=";", decimal=",")
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)


def compute_briefly_trained_outputs(model):
    table = db.read_table(VERSION_DIRECTORY / "table.csv")
    recordings = [(np.sin(np.arange(1200) ** 2 / pitch), 8000) for pitch in (900, 4000)]
    match model:
        case db.RBMImputer():
            return model.rbm_.score_samples(model.transform(table))
        case db.RBMOutlierDetector():
            return model.decision_function(table)
        case db.FrameClassifier():
            return list(model.log_likelihoods(recordings))
        case db.UtteranceClassifier():
            return model.predict_proba(recordings)
        case db.DBNClassifier() | db.DBMClassifier() | db.GenerativeClassifier():
            return model.predict_proba(table)
        case db.DBNRegressor():
            return model.predict(table)
        case _:
            return model.score_samples(table)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_briefly_trained_model_reproduces_released_outputs(name):
    model = db.load(VERSION_DIRECTORY / f"{name}.safetensors")
    with np.load(VERSION_DIRECTORY / "outputs.npz") as expected:
        assert_allclose(compute_briefly_trained_outputs(model), expected[name], atol=2e-3)
