"""Plots of training history and predictions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn import metrics
from sklearn.base import BaseEstimator

from deepbelief.evaluation.inspection import InputData, get_evenly_spaced_indices
from deepbelief.exceptions import InputError
from deepbelief.plot.style import BLUE, GRAY, ORANGE, draw_image, escape_labels, prepare_axes
from deepbelief.speech.audio import get_frame_timing
from deepbelief.training.stage import HistoryRecord

type _ScoreKey = Literal["training", "validation"]

_SCORE_COLORS: dict[_ScoreKey, str] = {"training": BLUE, "validation": ORANGE}
_MAX_POINTS_WITH_MARKERS = 14
_MAX_CLASSES = 45
_MAX_CLASSES_WITH_COUNTS = 12
_MAX_HORIZONTAL_LABEL_CHARACTERS = 36
_MAX_SCATTER_POINTS = 3_000
_MAX_FRAMES = 300
_MAX_HORIZONTAL_SEGMENT_LABELS = 8


def get_phase_model_ids(model: BaseEstimator) -> dict[str, str]:
    """Map the title of each scored training phase to its model id, in training order."""
    return {
        record["phase"]: record["model"]
        for record in model.history_
        if record["stage"] == "main" and "training" in record
    }


def learning_curves(model: BaseEstimator, phase: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the training and validation scores of one training phase against the epoch.

    If training stopped early, a vertical line marks where the best parameters were restored, and
    the epochs of the final learning-rate decay follow it.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    phase : str, optional
        A "phase" value of `history_`, such as "RBM of layer 1" or "fine-tuning". By default, the
        last phase that has scores.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    model_ids = get_phase_model_ids(model)
    if not model_ids:
        raise InputError("`model` has no scores in history_, so it has no learning curves.")
    if phase is None:
        phase = list(model_ids)[-1]
    if phase not in model_ids:
        raise InputError(f"`phase` must be one of {list(model_ids)}; got {phase!r}.")
    records = [record for record in model.history_ if record["model"] == model_ids[phase]]
    main_records = [record for record in records if record["stage"] != "lr_decay"]
    decay_records = [record for record in records if record["stage"] == "lr_decay"]
    last_main_epoch = main_records[-1]["epoch"]

    is_fine_tuning = model_ids[phase] == "fine_tuning"
    ylabel = "negative squared error" if is_fine_tuning else "pseudo-likelihood"
    ax = prepare_axes(ax, "epoch", ylabel)
    for key, color in _SCORE_COLORS.items():
        _draw_score_curve(ax, main_records, key, color, label=key)
        _draw_score_curve(ax, decay_records, key, color, epoch_offset=last_main_epoch)
    if decay_records:
        ax.axvline(last_main_epoch, color=GRAY, linestyle=":", label="decay from the best epoch")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def _draw_score_curve(
    ax: Axes,
    records: Sequence[HistoryRecord],
    key: _ScoreKey,
    color: str,
    label: str | None = None,
    epoch_offset: int = 0,
) -> None:
    scored_records = [record for record in records if key in record]
    if not scored_records:
        return
    epochs = [epoch_offset + record["epoch"] for record in scored_records]
    scores = [record[key] for record in scored_records]
    marker = "o" if len(epochs) <= _MAX_POINTS_WITH_MARKERS else ""
    ax.plot(epochs, scores, color=color, marker=marker, label=label)


def confusion_matrix(truth: ArrayLike, predicted: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix of the 45 most frequent classes, normalized by true class.

    Parameters
    ----------
    truth : array-like of shape (n_rows,)
        The true labels, which index the rows of the matrix.
    predicted : array-like of shape (n_rows,)
        The predicted labels, which index its columns.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    y_true, y_pred = _validate_predictions(truth, predicted)
    labels = np.concatenate([y_true, y_pred])
    classes, class_indices, frequencies = np.unique(labels, return_inverse=True, return_counts=True)
    displayed_classes = _select_frequent_classes(frequencies)
    # Merging the undisplayed classes limits the matrix to `_MAX_CLASSES + 1` rows and columns.
    n_displayed = len(displayed_classes)
    merged_indices = np.full(len(classes), n_displayed)
    merged_indices[displayed_classes] = np.arange(n_displayed)
    true_indices, predicted_indices = np.split(merged_indices[class_indices], 2)
    counts = metrics.confusion_matrix(
        true_indices, predicted_indices, labels=np.arange(n_displayed + 1)
    )
    return _draw_count_matrix(ax, counts, np.arange(n_displayed), classes[displayed_classes])


def draw_confusion_counts(counts: np.ndarray, classes: np.ndarray, ax: Axes) -> Axes:
    """Draw the plot of `confusion_matrix` from `counts`, of shape (n_classes, n_classes)."""
    displayed_classes = _select_frequent_classes(counts.sum(axis=0) + counts.sum(axis=1))
    return _draw_count_matrix(ax, counts, displayed_classes, classes[displayed_classes])


def _validate_predictions(truth: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    y_true = np.ravel(truth)
    y_pred = np.ravel(predicted)
    if len(y_true) != len(y_pred):
        raise InputError(
            f"`truth` and `predicted` must have the same length; got {len(y_true)} and "
            f"{len(y_pred)}."
        )
    return y_true, y_pred


def _select_frequent_classes(frequencies: np.ndarray) -> np.ndarray:
    """Return the sorted indices of up to `_MAX_CLASSES` largest nonzero `frequencies`."""
    n_selected = min(np.count_nonzero(frequencies), _MAX_CLASSES)
    return np.sort(np.argsort(-frequencies, kind="stable")[:n_selected])


def _draw_count_matrix(
    ax: Axes | None, counts: np.ndarray, indices: np.ndarray, class_labels: np.ndarray
) -> Axes:
    """Draw the rows and columns `indices` of `counts`, each row divided by its full sum."""
    row_totals = np.maximum(counts[indices].sum(axis=1, keepdims=True), 1)
    counts = counts[np.ix_(indices, indices)]
    fractions = counts / row_totals
    ax = prepare_axes(ax, "predicted", "true", frame=False)
    draw_image(ax, fractions, "Blues", (0, 1))

    n_classes = len(indices)
    labels = escape_labels(class_labels, max_length=14)
    label_size = min(10, 230 / n_classes)
    fits_horizontally = n_classes * max(map(len, labels)) <= _MAX_HORIZONTAL_LABEL_CHARACTERS
    rotation = 0 if fits_horizontally else 90
    ax.set_xticks(range(n_classes), labels, rotation=rotation, fontsize=label_size)
    ax.set_yticks(range(n_classes), labels, fontsize=label_size)
    if n_classes <= _MAX_CLASSES_WITH_COUNTS:
        count_size = min(11, 80 / n_classes)
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.55 else "black"
            text = str(counts[row, column])
            ax.text(column, row, text, color=color, fontsize=count_size, ha="center", va="center")
    return ax


def predictions(truth: ArrayLike, predicted: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plot the predicted against the true values of one real target, with the identity line.

    Parameters
    ----------
    truth : array-like of shape (n_rows,)
        The true values. Up to 3,000 evenly spaced rows are drawn.
    predicted : array-like of shape (n_rows,)
        The predicted values.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    y_true, y_pred = _validate_predictions(truth, predicted)
    row_indices = get_evenly_spaced_indices(len(y_true), _MAX_SCATTER_POINTS)
    y_true = y_true[row_indices].astype(np.float64)
    y_pred = y_pred[row_indices].astype(np.float64)
    ax = prepare_axes(ax, "true", "predicted")
    ax.scatter(y_true, y_pred, s=10, color=BLUE, alpha=0.5, linewidths=0, rasterized=True)
    ax.axline((y_true.mean(), y_true.mean()), slope=1, color=GRAY, linewidth=1)
    return ax


def utterance(model: BaseEstimator, recording: InputData, ax: Axes | None = None) -> Axes:
    """Plot the features of the first 300 frames of an utterance, with the predicted classes.

    Parameters
    ----------
    model : FrameClassifier or UtteranceClassifier
        A fitted speech model. The segments of a `FrameClassifier` come from Viterbi decoding.
    recording : path, (samples, sample_rate) or array of shape (n_frames, n_features)
        One utterance, in the form that the model was trained on.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    description = model.describe_model()
    if not description.is_speech:
        raise InputError(
            "`model` must be a FrameClassifier or an UtteranceClassifier; got "
            f"{type(model).__name__}."
        )
    features = model.compute_features(recording)[:_MAX_FRAMES]
    n_frames, n_features = features.shape
    if description.task == "frame_classification":
        frame_labels = model.decode_frames([recording])[0][:n_frames]
    else:
        frame_labels = np.repeat(model.predict([recording]), n_frames)
    boundary_frames = np.flatnonzero(frame_labels[1:] != frame_labels[:-1]) + 1
    start_frames = np.concatenate([[0], boundary_frames])
    end_frames = np.concatenate([boundary_frames, [n_frames]])

    ax = prepare_axes(ax, "seconds", "feature")
    shift_seconds = get_frame_timing(model.front_end_).shift_seconds
    extent = (0, n_frames * shift_seconds, 0, n_features)
    ax.imshow(
        features.T, "magma", origin="lower", aspect="auto", extent=extent, interpolation="none"
    )
    boundary_seconds = boundary_frames * shift_seconds
    ax.vlines(boundary_seconds, 0, n_features, color="white", linewidth=0.4, alpha=0.6)

    label_axis = ax.secondary_xaxis("top")
    center_seconds = (start_frames + end_frames) / 2 * shift_seconds
    labels = escape_labels(frame_labels[start_frames], max_length=12)
    if len(labels) <= _MAX_HORIZONTAL_SEGMENT_LABELS:
        label_axis.set_xticks(center_seconds, labels)
    else:
        label_axis.set_xticks(center_seconds, labels, fontsize=7, rotation=90)
    label_axis.tick_params(length=0)
    return ax
