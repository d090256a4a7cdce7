"""The metrics of a fitted estimator on a data set."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.base import BaseEstimator
from sklearn.metrics import (
    confusion_matrix,
    mean_absolute_error,
    r2_score,
    roc_auc_score,
    root_mean_squared_error,
)

from deepbelief.estimators.dbn import DBN
from deepbelief.evaluation.inspection import InputData, ModelInspector
from deepbelief.evaluation.standard_errors import (
    compute_mean_stderr,
    compute_proportion_stderr,
    compute_ratio_stderr,
)
from deepbelief.exceptions import InputError
from deepbelief.io.targets import match_class_labels
from deepbelief.preprocessing.target_encoders import compute_magnitude

type Metrics = dict[str, Any]
"""JSON-serializable values by name. `evaluate` lists the keys and the type of each."""


def evaluate(
    model: BaseEstimator,
    X: InputData,
    y: InputData | None = None,
    *,
    reverse_ais: bool = False,
    target_names: Sequence[str] | None = None,
) -> Metrics:
    """Compute the metrics that apply to a fitted estimator, with their standard errors.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    X : array-like or data frame of shape (n_rows, n_features), or sequence of utterances
        The data to evaluate on, preferably not used in training.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), or sequence of frame labels, optional
        Required for supervised models and ignored by the others. Class labels are matched to
        `classes_` by their text. Rows and frames whose label did not occur in training count as
        errors.
    reverse_ais : bool, default=False
        Also estimate the log-likelihood by reverse annealed importance sampling (AIS). Forward AIS
        tends to overestimate the log-likelihood, and reverse AIS to underestimate it. Valid only
        for density models.
    target_names : sequence of str of length n_targets, optional
        The suffixes of the per-target keys of a regressor. By default, the column indices of `y`.

    Returns
    -------
    metrics : dict
        JSON-serializable values. The keys depend on the task of `model`.

        Density models (`RBM`, `DBN`, `DBM`, `RBMImputer`, `RBMOutlierDetector`):

        - `log_likelihood`: the mean per row, in nats. For a `DBN` or `DBM`, the variational lower
          bound.
        - `log_likelihood_stderr`: its standard error, from both the rows and log Z.
        - `log_partition`, `log_partition_stderr`: log Z and its standard error.
        - `method`: how log Z was computed, "exact" or "ais".
        - `n_rows`: the number of rows.
        - `log_likelihood_reverse`: only with `reverse_ais`, the log-likelihood by reverse AIS.
        - `log_likelihood_min`: only with `reverse_ais`, the lower of the two estimates.
        - `pseudo_likelihood`, `baseline_pseudo_likelihood`: the log pseudo-likelihood per row
          of the RBM or DBM that models the input, and that of independent columns, estimated on
          up to 2,000 rows. None for a model built from parameters.

        `DeepAutoencoder`:

        - `squared_error`, `squared_error_stderr`: the mean per row of the squared reconstruction
          error, summed over the scaled columns, and its standard error.
        - `n_rows`: the number of rows.
        - `reconstruction_r2`: the variance-weighted R2 of the reconstructions of up to 2,000 rows.
          None for a single row.

        Classifiers of rows or utterances:

        - `accuracy`, `error`: the fractions of correct and incorrect predictions.
        - `balanced_accuracy`: the mean recall of the classes that occur in `y`.
        - `auc`: the mean one-vs-rest area under the ROC curve of the classes that occur in `y`.
          None if only one occurs.
        - `log_loss`, `log_loss_stderr`: the mean negative log probability of the true class, in
          nats, and its standard error. Rows with an unseen label have no probability, and are
          excluded from the log losses, `auc` and `confusion_matrix`.
        - `baseline_log_loss`: the log loss of the class frequencies of `y`.
        - `n_rows`, `n_unseen_labels`: the numbers of all rows, and of rows whose label did not
          occur in training.
        - `classes`: `classes_`, as a list.
        - `confusion_matrix`: nested lists of counts, indexed by true and then predicted class.
        - `accuracy_stderr`: the Agresti-Coull standard error of `accuracy`.
        - `baseline_accuracy`: the frequency in `y` of the most frequent of `classes_`.

        `DBNRegressor`:

        - `r2`, `rmse`, `mae`: the coefficient of determination, root mean squared error and mean
          absolute error, each averaged over the targets. R2 is None for a single row.
        - `r2_NAME`, `rmse_NAME`, `mae_NAME`: the same metrics for each target, if n_targets > 1.
        - `n_rows`: the number of rows.
        - `r2_stderr`: the standard error of `r2`.

        `FrameClassifier`:

        - `accuracy`: the fraction of labeled frames that are classified correctly.
        - `phone_error_rate`: the edit distance of the decoded phones per true phone. None if the
          model has too many classes to decode.
        - `n_frames`, `n_unseen_labels`, `n_utterances`: the numbers of labeled frames, of frames
          whose label did not occur in training, and of utterances.
        - `accuracy_stderr`, `phone_error_rate_stderr`: standard errors that treat utterances, not
          frames, as independent.
        - `baseline_accuracy`: the frequency of the majority class in training.

    Raises
    ------
    InputError
        If `y` is required and is absent or inconsistent with X, or if `reverse_ais` is set for a
        model without a likelihood.
    """
    inspector = ModelInspector(model)
    task = inspector.description.task
    model_name = type(model).__name__
    if task == "density":
        return _evaluate_density_model(inspector, X, reverse_ais)
    if reverse_ais:
        raise InputError(f"`reverse_ais` requires a model with a log-likelihood; got {model_name}.")
    if task == "reconstruction":
        return _evaluate_autoencoder(inspector, X)
    if y is None:
        raise InputError(f"`y` is required to evaluate {model_name}; got None.")
    if task == "regression":
        return _compute_regression_metrics(y, model.predict(X), target_names)
    if task == "frame_classification":
        return _evaluate_frame_classifier(model, X, y)
    return _compute_classification_metrics(y, model.predict_proba(X), model.classes_)


def _evaluate_density_model(inspector: ModelInspector, X: InputData, reverse_ais: bool) -> Metrics:
    estimator = inspector.description.row_estimator
    row_scores = estimator.score_samples(X).astype(np.float64)
    log_likelihood = float(row_scores.mean())
    log_z = estimator.log_partition()
    metrics: Metrics = {
        "log_likelihood": log_likelihood,
        "log_likelihood_stderr": math.hypot(compute_mean_stderr(row_scores), log_z.stderr),
        "log_partition": log_z.value,
        "log_partition_stderr": log_z.stderr,
        "method": log_z.method,
        "n_rows": len(row_scores),
    }
    if reverse_ais:
        if log_z.method == "exact":
            reverse_log_z = log_z
        elif isinstance(estimator, DBN):
            # log Z is that of the top RBM, whose visible layer is not the space of X.
            reverse_log_z = estimator.log_partition("reverse_ais")
        else:
            reverse_log_z = estimator.log_partition("reverse_ais", X)
        reverse_log_likelihood = log_likelihood + (log_z.value - reverse_log_z.value)
        metrics["log_likelihood_reverse"] = reverse_log_likelihood
        metrics["log_likelihood_min"] = min(log_likelihood, reverse_log_likelihood)

    first_machine = inspector.description.first_machine
    assert first_machine is not None
    result = first_machine.score_pseudo_likelihood(inspector.subsample_rows(X))
    metrics["pseudo_likelihood"] = None if result is None else result.score
    metrics["baseline_pseudo_likelihood"] = None if result is None else result.baseline
    return metrics


def _evaluate_autoencoder(inspector: ModelInspector, X: InputData) -> Metrics:
    squared_errors = -inspector.model.score_samples(X).astype(np.float64)
    unit_values = inspector.encode_subsample(X)
    reconstruct = inspector.description.reconstruct
    assert reconstruct is not None
    r2 = None
    if len(unit_values) > 1:
        r2 = float(r2_score(unit_values, reconstruct(unit_values), multioutput="variance_weighted"))
    return {
        "squared_error": float(squared_errors.mean()),
        "n_rows": len(squared_errors),
        "squared_error_stderr": compute_mean_stderr(squared_errors),
        "reconstruction_r2": r2,
    }


def _encode_labels(y: ArrayLike, classes: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the index of each label in `classes`, or -1 for a label that is not among them."""
    labels = np.asarray(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"`y` must have shape ({n_rows},) to match `X`; got {labels.shape}.")
    labels = labels.ravel()
    is_missing = labels != labels  # NaN, in a float or an object array.
    if labels.dtype == object:
        is_missing |= np.array([label is None for label in labels])
    if is_missing.any():
        raise InputError(f"`y` has a missing label at row {is_missing.argmax()}. Remove that row.")
    return match_class_labels(labels, classes)


def _compute_classification_metrics(
    y: ArrayLike, probabilities: np.ndarray, classes: np.ndarray
) -> Metrics:
    label_indices = _encode_labels(y, classes, len(probabilities))
    is_known = label_indices >= 0
    y_true = label_indices[is_known]
    y_pred = probabilities[is_known].argmax(axis=1)

    confusion_counts = confusion_matrix(y_true, y_pred, labels=np.arange(len(classes)))
    class_counts = confusion_counts.sum(axis=1)
    n_rows = len(label_indices)
    n_correct = int(confusion_counts.trace())
    present_classes = np.flatnonzero(class_counts)
    recalls = confusion_counts.diagonal()[present_classes] / class_counts[present_classes]
    n_unseen_classes = len(np.unique(np.ravel(y)[~is_known]))  # Each has a recall of 0.
    # As in scikit-learn, a probability that was rounded to 0 has a finite loss.
    true_probabilities = np.maximum(
        probabilities[is_known, y_true], np.finfo(probabilities.dtype).eps
    )
    log_losses = -np.log(true_probabilities, dtype=np.float64)
    auc = None
    if len(present_classes) > 1:
        class_aucs = [
            roc_auc_score(y_true == index, probabilities[is_known, index])
            for index in present_classes
        ]
        auc = float(np.mean(class_aucs))
    return {
        "accuracy": n_correct / n_rows,
        "error": (n_rows - n_correct) / n_rows,
        "balanced_accuracy": float(recalls.sum() / (len(present_classes) + n_unseen_classes)),
        "auc": auc,
        "log_loss": float(log_losses.mean()),
        "n_rows": n_rows,
        "n_unseen_labels": n_rows - len(y_true),
        "classes": classes.tolist(),
        "confusion_matrix": confusion_counts.tolist(),
        "accuracy_stderr": compute_proportion_stderr(n_correct / n_rows, n_rows),
        "baseline_accuracy": int(class_counts.max()) / n_rows,
        "log_loss_stderr": compute_mean_stderr(log_losses),
        "baseline_log_loss": float(entr(class_counts / len(y_true)).sum()),
    }


def _validate_targets(y: ArrayLike, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Return `y` as a finite float matrix of `expected_shape`, (n_rows, n_targets)."""
    try:
        targets = np.asarray(y, np.float64)
    except ValueError as error:
        raise InputError(f"`y` must be numeric for regression: {error}.") from error
    if targets.ndim == 1:
        targets = targets[:, np.newaxis]
    if targets.shape != expected_shape:
        n_rows, n_targets = expected_shape
        raise InputError(
            f"The model predicts {n_targets} targets for {n_rows} rows, but `y` has shape "
            f"{np.shape(y)}."
        )
    is_finite = np.isfinite(targets).all(axis=1)
    if not is_finite.all():
        raise InputError(f"`y` contains NaN or infinity at row {is_finite.argmin()}.")
    return targets


def _compute_regression_metrics(
    y: ArrayLike, predictions: np.ndarray, target_names: Sequence[str] | None
) -> Metrics:
    y_pred = predictions.reshape(len(predictions), -1)
    y_true = _validate_targets(y, y_pred.shape)
    n_rows, n_targets = y_true.shape
    if target_names is None:
        target_names = [str(index) for index in range(n_targets)]
    if len(target_names) != n_targets:
        raise InputError(
            f"`target_names` must have one name for each of the {n_targets} targets; got "
            f"{len(target_names)}."
        )

    metrics = _compute_regression_errors(y_true, y_pred)
    if n_targets > 1:
        for index, name in enumerate(target_names):
            target_metrics = _compute_regression_errors(y_true[:, index], y_pred[:, index])
            metrics |= {f"{key}_{name}": value for key, value in target_metrics.items()}
    metrics["n_rows"] = n_rows
    r2_stderr = None
    if n_rows > 1:
        magnitude = compute_magnitude(y_true)
        squared_errors = ((y_true - y_pred) / magnitude) ** 2
        squared_deviations = ((y_true - y_true.mean(axis=0)) / magnitude) ** 2
        r2_stderr = compute_ratio_stderr(squared_errors, squared_deviations)
    metrics.setdefault("r2_stderr", r2_stderr)  # A target named "stderr" keeps its key.
    return metrics


def _compute_regression_errors(y_true: np.ndarray, y_pred: np.ndarray) -> Metrics:
    magnitude = compute_magnitude(y_true)
    scaled_true = y_true / magnitude
    scaled_pred = y_pred / magnitude
    scaled_rmse = root_mean_squared_error(scaled_true, scaled_pred, multioutput="raw_values")
    return {
        "r2": float(r2_score(scaled_true, scaled_pred)) if len(y_true) > 1 else None,
        "rmse": float(np.mean(magnitude * scaled_rmse)),
        "mae": float(mean_absolute_error(y_true, y_pred)),
    }


def _evaluate_frame_classifier(model: BaseEstimator, X: InputData, y: InputData) -> Metrics:
    if len(X) != len(y):
        raise InputError(f"`y` must have labels for each of the {len(X)} utterances; got {len(y)}.")
    utterance_counts = []
    n_unseen_labels = 0
    for result in model.compare_labels(X, y):
        utterance_counts.append(
            (result.n_correct, result.n_frames, result.n_edits, result.n_phones)
        )
        n_unseen_labels += int(np.sum(~np.isin(result.y_true, model.classes_)))
    n_correct, n_frames, n_edits, n_phones = np.array(utterance_counts, np.float64).T

    phone_error_rate = None
    phone_error_rate_stderr = None
    if np.isfinite(n_edits).all():
        phone_error_rate = float(n_edits.sum() / n_phones.sum())
        phone_error_rate_stderr = compute_ratio_stderr(n_edits, n_phones)
    return {
        "accuracy": float(n_correct.sum() / n_frames.sum()),
        "phone_error_rate": phone_error_rate,
        "n_frames": int(n_frames.sum()),
        "n_unseen_labels": n_unseen_labels,
        "n_utterances": len(utterance_counts),
        "accuracy_stderr": compute_ratio_stderr(n_correct, n_frames),
        "phone_error_rate_stderr": phone_error_rate_stderr,
        "baseline_accuracy": float(np.exp(model.class_log_priors_.max())),
    }
