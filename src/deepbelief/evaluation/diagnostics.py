"""Detection of common training failures in a fitted estimator."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from deepbelief.estimators.description import LayerActivation, Task
from deepbelief.evaluation.inspection import InputData, ModelInspector
from deepbelief.evaluation.metrics import Metrics, evaluate
from deepbelief.training.validation_metrics import EvaluationResult

BASELINE_DESCRIPTIONS = {
    "accuracy": "predicting the majority class",
    "R2": "predicting the mean",
    "pseudo-likelihood": "independent columns",
}
"""A description of the baseline model of each measure."""

_N_SAMPLES = 200
_MIN_EFFECTIVE_SAMPLE_SIZE = 10

_MIN_ACTIVATION_ROWS = 30
_ACTIVATION_TOLERANCE = 0.02
_MAX_CONSTANT_UNIT_FRACTION = 0.3

_MIN_GAIN = {"pseudo-likelihood": 0.01, "accuracy": 0.05, "R2": 0.05}
_OVERFITTING_GAIN_FACTOR = 5
"""Overfitting is reported only if the training gain exceeds this multiple of `_MIN_GAIN`."""
_MIN_VALIDATION_GAIN_RATIO = 0.4


class Diagnosis(NamedTuple):
    """A problem that `diagnose` detected.

    Attributes
    ----------
    name : str
        "Dead units", "Saturated units", "Poor mixing", "Overfitting" or
        "No gain over a trivial model".
    finding : str
        A description of the problem, with the measured values.
    remedy : str
        The recommended change.
    """

    name: str
    finding: str
    remedy: str


def diagnose(
    model: BaseEstimator, X: InputData | None = None, y: InputData | None = None
) -> list[Diagnosis]:
    """Check a fitted estimator for constant units, poor mixing, overfitting and underfitting.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    X : array-like or data frame of shape (n_rows, n_features), or sequence of utterances, optional
        Data not used in training. Without X, the hidden units of a generative model are checked on
        its samples and those of other models are not checked.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), or sequence of frame labels, optional
        The targets of X, for a supervised model. If X or a required `y` is absent, the validation
        score is the one that `fit` stored in `held_out_`.

    Returns
    -------
    diagnoses : list of Diagnosis
        The detected problems; empty if there are none.
    """
    inspector = ModelInspector(model)
    metrics = None
    if X is not None and not inspector.description.is_supervised:
        metrics = evaluate(model, inspector.subsample_rows(X))
    elif X is not None and y is not None:
        metrics = evaluate(model, X, y)
    return run_checks(inspector, X, metrics)


def run_checks(
    inspector: ModelInspector, X: InputData | None, metrics: Metrics | None
) -> list[Diagnosis]:
    """Return the result of `diagnose`, given the `metrics` that `evaluate` computed on X."""
    diagnoses = []
    if inspector.description.can_sample:
        samples, is_mixing = _sample_and_test_mixing(inspector)
        if not is_mixing:
            diagnoses.append(_describe_poor_mixing())
        if X is None:
            X = samples
    if X is not None:
        for layer_number, activation in enumerate(inspector.compute_activations(X), start=1):
            diagnoses += _check_constant_units(activation, layer_number)

    training_result = _parse_stored_result(inspector.model.in_training_)
    validation_result = None
    if metrics is not None:
        validation_result = _extract_result(inspector.description.task, metrics)
    if validation_result is None:
        validation_result = _parse_stored_result(inspector.model.held_out_)
    if training_result is not None and validation_result is not None:
        diagnoses += _check_overfitting(training_result, validation_result)
    result = training_result if validation_result is None else validation_result
    if result is not None:
        diagnoses += _check_gain(result)
    return diagnoses


def _parse_stored_result(scores: Mapping[str, Any] | None) -> EvaluationResult | None:
    return None if scores is None else EvaluationResult(**scores)


def _extract_result(task: Task, metrics: Metrics) -> EvaluationResult | None:
    """Return the metric that corresponds to `in_training_`, or None if it is undefined."""
    n_rows = metrics["n_frames" if task == "frame_classification" else "n_rows"]
    match task:
        case "density":
            measure = "pseudo-likelihood"
            score = metrics["pseudo_likelihood"]
            baseline = metrics["baseline_pseudo_likelihood"]
        case "reconstruction" | "regression":
            measure = "R2"
            score = metrics["r2" if task == "regression" else "reconstruction_r2"]
            baseline = 0.0
        case _:
            measure = "accuracy"
            score = metrics["accuracy"]
            baseline = metrics["baseline_accuracy"]
    return None if score is None else EvaluationResult(measure, score, baseline, n_rows)


def _sample_and_test_mixing(inspector: ModelInspector) -> tuple[np.ndarray, bool]:
    """Return samples, and whether the chains mix.

    They mix if sampling emits no `ConvergenceWarning` and, for a density model, the effective
    sample size of AIS is at least `_MIN_EFFECTIVE_SAMPLE_SIZE`.
    """
    estimator = inspector.description.row_estimator
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        samples = estimator.sample(_N_SAMPLES, random_state=0, container="array")
    is_mixing = all(warning.category is not ConvergenceWarning for warning in caught_warnings)
    if is_mixing and inspector.description.task == "density":
        is_mixing = estimator.log_partition().effective_size >= _MIN_EFFECTIVE_SAMPLE_SIZE
    return samples, is_mixing


def _describe_poor_mixing() -> Diagnosis:
    finding = (
        "The Markov chains do not mix, and their effective sample size is low. Samples may "
        "overrepresent some modes, and the log-likelihood may be overestimated."
    )
    remedy = "Train with PCD, and increase the weight decay or the number of Gibbs steps."
    return Diagnosis("Poor mixing", finding, remedy)


def _check_constant_units(activation: LayerActivation, layer_number: int) -> list[Diagnosis]:
    n_rows, n_units = activation.values.shape
    if n_rows < _MIN_ACTIVATION_ROWS:
        return []
    n_dead = np.sum(np.abs(activation.values).max(axis=0) < _ACTIVATION_TOLERANCE)
    unit_checks = [("Dead units", n_dead, f"below {_ACTIVATION_TOLERANCE}")]
    if activation.is_bounded:
        threshold = 1 - _ACTIVATION_TOLERANCE
        n_saturated = np.sum(activation.values.min(axis=0) > threshold)
        unit_checks.append(("Saturated units", n_saturated, f"above {threshold}"))

    diagnoses = []
    for name, n_constant, condition in unit_checks:
        if n_constant / n_units > _MAX_CONSTANT_UNIT_FRACTION:
            finding = (
                f"{n_constant} of the {n_units} units in hidden layer {layer_number} have an "
                f"activation {condition} for every row, so they encode no information."
            )
            remedy = "Lower the learning rate. If the scores are acceptable, reduce the layer size."
            diagnoses.append(Diagnosis(name, finding, remedy))
    return diagnoses


def _estimate_gain_stderr(result: EvaluationResult) -> float:
    """Return the standard error of an accuracy gain whose true value is 0; 0 for other measures."""
    if result.measure != "accuracy" or result.baseline == 1:
        return 0.0
    return math.sqrt(result.baseline / (1 - result.baseline) / result.n_rows)


def _check_overfitting(
    training_result: EvaluationResult, validation_result: EvaluationResult
) -> list[Diagnosis]:
    if training_result.measure != validation_result.measure:
        return []
    if training_result.gain <= _OVERFITTING_GAIN_FACTOR * _MIN_GAIN[training_result.measure]:
        return []
    validation_gain_bound = validation_result.gain + _estimate_gain_stderr(validation_result)
    if validation_gain_bound >= _MIN_VALIDATION_GAIN_RATIO * training_result.gain:
        return []
    finding = (
        f"The {training_result.measure} is {training_result.score:.3g} on the training data but "
        f"{validation_result.score:.3g} on held-out data. Less than "
        f"{_MIN_VALIDATION_GAIN_RATIO:.0%} of the gain over the baseline generalizes."
    )
    remedy = (
        "Increase the weight decay or dropout, reduce the layer sizes, or reduce the number of "
        "epochs if it was set explicitly. If the held-out data has a different distribution, add "
        "rows from that distribution to the training data."
    )
    return [Diagnosis("Overfitting", finding, remedy)]


def _check_gain(result: EvaluationResult) -> list[Diagnosis]:
    if result.gain >= max(_MIN_GAIN[result.measure], _estimate_gain_stderr(result)):
        return []
    finding = (
        f"The {result.measure} is {result.score:.3g}, which is not significantly higher than the "
        f"baseline of {result.baseline:.3g} for {BASELINE_DESCRIPTIONS[result.measure]}."
    )
    remedy = "Use the default learning rate and number of epochs. "
    if result.measure == "pseudo-likelihood":
        remedy += "If the score does not improve, the columns may be independent."
    else:
        remedy += "Check that the targets are aligned with the rows and depend on the features."
    return [Diagnosis("No gain over a trivial model", finding, remedy)]
