"""Exported ONNX graphs and PyTorch modules reproduce the estimators' outputs."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator
from sklearn.base import clone, is_classifier, is_regressor

import deepbelief as db
from deepbelief.exceptions import InputError
from deepbelief.export.onnx_export import serialize_onnx_model
from deepbelief.export.ops import ExportStep, apply_linear
from tests.helpers import make_customer_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CUSTOMER_TABLE = make_customer_table(200)
CUSTOMER_TABLE["large_offset"] = 1e6 + CUSTOMER_TABLE.seats
X = CUSTOMER_TABLE.drop(columns="plan")
LABELS = CUSTOMER_TABLE.plan
REGRESSION_TARGETS = CUSTOMER_TABLE[["seats", "renewed"]] / 10
X_INCOMPLETE = X.assign(
    spend=X.spend.mask(X.index % 3 == 0), region=X.region.mask(X.index % 4 == 0)
)

FIT_PARAMETERS = {"n_epochs": 10, "random_state": 0}
PRETRAINING_PARAMETERS = {"pretrain_epochs": 5, **FIT_PARAMETERS}
ESTIMATORS = {
    "rbm_bernoulli": db.RBM(6, hidden="bernoulli", **FIT_PARAMETERS),
    "rbm_spin": db.RBM(6, hidden="spin", **FIT_PARAMETERS),
    "rbm_gaussian": db.RBM(6, hidden="gaussian", **FIT_PARAMETERS),
    "dbn": db.DBN((6, 5), up_down_epochs=2, **FIT_PARAMETERS),
    "dbm_one_layer": db.DBM((6,), **PRETRAINING_PARAMETERS),
    "dbm_three_layers": db.DBM((6, 5, 4), **PRETRAINING_PARAMETERS),
    "dbn_classifier": db.DBNClassifier((6, 5), **PRETRAINING_PARAMETERS),
    "dbm_classifier": db.DBMClassifier((6, 5), **PRETRAINING_PARAMETERS),
    "generative_classifier": db.GenerativeClassifier((6, 5), **PRETRAINING_PARAMETERS),
    "regressor": db.DBNRegressor((6, 5), **PRETRAINING_PARAMETERS),
    "autoencoder": db.DeepAutoencoder((6, 5), **PRETRAINING_PARAMETERS),
}


@pytest.fixture(scope="module", params=ESTIMATORS)
def model(request):
    estimator = clone(ESTIMATORS[request.param])
    return estimator.fit(X, REGRESSION_TARGETS if is_regressor(estimator) else LABELS)


@pytest.fixture(params=["reference", "onnxruntime"])
def make_session(request):
    """Return the ONNX session class. Skip the `onnxruntime` case if it is not installed."""
    if request.param == "onnxruntime":
        return pytest.importorskip("onnxruntime").InferenceSession
    return ReferenceEvaluator


def compute_expected_outputs(model, rows):
    if is_classifier(model):
        return model.predict_proba(rows)
    if is_regressor(model):
        return model.predict(rows)
    return model.transform(rows)


def get_test_tables(model):
    """Return `X`, and also `X_INCOMPLETE` unless `model` is an RBM."""
    # `RBM.transform` marginalizes missing values, whereas `export_inputs` imputes them.
    return [X] if isinstance(model, db.RBM) else [X, X_INCOMPLETE]


def read_onnx_metadata(onnx_path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(onnx_path).metadata_props}


def test_onnx_model_is_valid_and_names_its_inputs(model, tmp_path):
    onnx_path = tmp_path / "model.onnx"
    model.to_onnx(onnx_path)
    onnx.checker.check_model(onnx_path, full_check=True)
    assert read_onnx_metadata(onnx_path)["inputs"][:3] == ["region=north", "region=south", "seats"]


def test_onnx_outputs_match_estimator(model, make_session, tmp_path):
    onnx_path = tmp_path / "model.onnx"
    model.to_onnx(onnx_path)
    session = make_session(str(onnx_path))
    for rows in get_test_tables(model):
        (outputs,) = session.run(None, {"input": model.export_inputs(rows)})
        assert_allclose(outputs, compute_expected_outputs(model, rows), atol=1e-5)


def test_onnx_model_propagates_nan(model, make_session, tmp_path):
    onnx_path = tmp_path / "model.onnx"
    model.to_onnx(onnx_path)
    inputs = model.export_inputs(X)
    inputs[:, 2] = np.nan
    with np.errstate(invalid="ignore"):
        (outputs,) = make_session(str(onnx_path)).run(None, {"input": inputs})
    assert np.isnan(outputs).all()


@pytest.mark.torch
def test_torch_outputs_match_estimator_and_have_gradients(model):
    torch = pytest.importorskip("torch")
    module = model.to_torch()
    for rows in get_test_tables(model):
        outputs = module(torch.tensor(model.export_inputs(rows)))
        assert_allclose(outputs.detach(), compute_expected_outputs(model, rows), atol=1e-5)
    outputs[:, 0].sum().backward()
    for parameter in module.parameters():
        # The single-row parameters are initial mean-field means, which need not affect the output.
        if parameter.requires_grad and parameter.shape[0] > 1:
            assert parameter.grad.any()


@pytest.mark.parametrize("distribution", ["uniform", "lognormal"])
@pytest.mark.parametrize("is_time", [True, False])
def test_inputs_with_a_large_offset_are_relative_to_a_stored_origin(
    distribution, is_time, tmp_path
):
    seconds = np.rint(600 * getattr(np.random.default_rng(0), distribution)(size=300))
    unix_seconds = 1.7e9 + seconds
    column = pd.to_datetime(unix_seconds, unit="s") if is_time else unix_seconds
    frame = pd.DataFrame({"created": column, "duration": np.sqrt(seconds)})
    classifier = db.DBNClassifier((6,), **PRETRAINING_PARAMETERS).fit(frame, seconds > 400)
    onnx_path = tmp_path / "model.onnx"
    classifier.to_onnx(onnx_path)
    inputs = classifier.export_inputs(frame)
    (outputs,) = ReferenceEvaluator(str(onnx_path)).run(None, {"input": inputs})
    assert_allclose(outputs, classifier.predict_proba(frame), atol=1e-4)
    origins = read_onnx_metadata(onnx_path)["input_origins"]
    seconds_per_unit = 86_400 if is_time else 1
    restored_seconds = (inputs[:, 0].astype(float) + origins[0]) * seconds_per_unit
    assert_allclose(restored_seconds, unix_seconds, rtol=0, atol=0.01)
    assert origins[1] == 0


def test_model_above_the_onnx_size_limit_is_rejected_before_conversion():
    weights = np.broadcast_to(np.float32(0), (2**15, 2**15))
    steps = [ExportStep(apply_linear, (weights, weights[0]))]
    with pytest.raises(InputError, match=r"4\.00 GiB, but an ONNX file is limited to 2 GiB"):
        serialize_onnx_model(steps, {"inputs": [], "outputs": []})


def test_export_command_writes_onnx_with_class_names(run_command):
    CUSTOMER_TABLE.to_csv("customers.csv", index=False)
    run_command("train customers.csv --target plan --epochs 2 --pretrain-epochs 1 -o model")
    run_command("export model -o model.onnx")
    assert read_onnx_metadata("model.onnx")["outputs"] == ["=plus", "basic", "premium"]


def test_export_command_rejects_drelu_hidden_units(run_command):
    CUSTOMER_TABLE.to_csv("customers.csv", index=False)
    run_command("train customers.csv --hidden-units drelu --epochs 1 -o model")
    assert "hidden units can be exported" in run_command("export model -o model.onnx", 1)
