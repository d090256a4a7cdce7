"""Frame-level classification of speech, and decoding of class sequences."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.data.column_table import RawRows, select_rows
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._speech_base import (
    BaseSpeechClassifier,
    SpeechState,
    Utterance,
    UtteranceFormat,
    get_utterance_name,
)
from deepbelief.estimators.description import ModelDescription
from deepbelief.exceptions import InputError
from deepbelief.io.file_access import wrap_read_errors
from deepbelief.speech.alignments import read_segments
from deepbelief.speech.audio import FrameTiming, get_frame_timing
from deepbelief.speech.recordings import get_sample_rate, is_recording
from deepbelief.speech.viterbi import MAX_PHONES, Bigram, collapse_repeats, compute_edit_distance
from deepbelief.utils.atomic_write import PathLike

type FrameLabels = PathLike | ArrayLike
"""A file of time-aligned labels, or an array with one label for each frame."""

_MAX_FRAME_COUNT_DIFFERENCE = 2  # Front ends differ in how they count frames at the edges.
_DEFAULT_SAMPLE_RATE = 16_000  # For labels in samples, when only features are given.
# The bigram's weight, which compensates for overlapping windows counting each sample repeatedly.
_TRANSITION_WEIGHT = 2.0


class UtteranceMetrics(NamedTuple):
    """The comparison of one utterance's labeled frames with the predictions."""

    n_correct: int
    n_frames: int
    n_edits: float
    """The edit distance of the decoded phones; NaN with more than `MAX_PHONES` classes."""
    n_phones: int
    y_true: np.ndarray
    y_pred: np.ndarray


@dataclass(eq=False, repr=False, kw_only=True)
class FrameClassifier(BaseSpeechClassifier):
    """An acoustic model: a network that predicts the phone or the tied state of each frame.

    The utterances and the parameters are those of `UtteranceClassifier`.
    """

    def fit(
        self,
        X: Sequence[Utterance],
        y: Sequence[FrameLabels],
        X_unlabeled: Sequence[Utterance] | None = None,
        *,
        X_val: Sequence[Utterance] | None = None,
        y_val: Sequence[FrameLabels] | None = None,
    ) -> Self:
        """Pretrain on `X` and `X_unlabeled`, fine-tune on `X`, and estimate the bigram of `y`.

        Parameters
        ----------
        X : list of n_utterances utterances
        y : list of n_utterances paths or arrays
            A file of time-aligned labels, or labels of shape (n_frames,).
        X_unlabeled : list of utterances, optional
        X_val, y_val : optional
            Validation utterances and their labels for early stopping, in place of a random split.

        Returns
        -------
        self
        """
        return self._run_fit(
            self._train_model, FitArguments(X, y, X_unlabeled, X_val=X_val, y_val=y_val)
        )

    def _train_model(self, session: FitSession, previous_state: SpeechState | None) -> None:
        arguments = session.arguments
        utterance_format = self._resolve_format(arguments.X, previous_state)
        frames, labels = self._select_labeled_frames(arguments.X, arguments.y, utterance_format)
        groups = np.repeat(np.arange(len(labels)), [len(sequence) for sequence in labels])
        frame_arguments = FitArguments(
            frames, np.concatenate(labels), y_val=arguments.y_val, groups=groups
        )
        if arguments.X_val is not None:
            X_val, validation_labels = self._select_labeled_frames(
                arguments.X_val, arguments.y_val, utterance_format
            )
            y_val = np.concatenate(validation_labels)
            known_label_indices = np.flatnonzero(np.isin(y_val, frame_arguments.y))
            frame_arguments = replace(
                frame_arguments,
                X_val=select_rows(X_val, known_label_indices),
                y_val=y_val[known_label_indices],
            )

        def fit_bigram(classes: np.ndarray) -> Bigram:
            return Bigram.fit([classes.searchsorted(sequence) for sequence in labels], len(classes))

        self._train_network(session, frame_arguments, utterance_format, previous_state, fit_bigram)

    def _select_labeled_frames(
        self,
        X: Sequence[Utterance],
        y: Sequence[FrameLabels] | None,
        utterance_format: UtteranceFormat,
    ) -> tuple[RawRows, list[np.ndarray]]:
        """Return the spliced frames that have a label, and the labels of each utterance."""
        if y is None or len(y) != len(X):
            raise InputError(f"`y` must have the labels of each of the {len(X)} utterances.")
        frames, offsets = self._splice_frames(X, utterance_format)
        timing = get_frame_timing(utterance_format.front_end)
        rows = []
        labels = []
        for index, n_frames in enumerate(np.diff(offsets)):
            indices, sequence = _align_labels(X[index], y[index], n_frames, timing, index)
            rows.append(offsets[index] + indices)
            labels.append(sequence)
        return select_rows(frames, np.concatenate(rows)), labels

    @property
    def _bigram(self) -> Bigram:
        bigram = self._state.bigram
        assert bigram is not None
        return bigram

    @property
    def class_log_priors_(self) -> np.ndarray:
        """The log frequency of each class in the training frames, of shape (n_classes,)."""
        return self._bigram.log_priors

    def describe_model(self) -> ModelDescription:
        return replace(self.network_.describe_model(), task="frame_classification")

    def predict_proba(self, X: Iterable[Utterance]) -> list[np.ndarray]:
        """Compute p(class | frame).

        Parameters
        ----------
        X : list of utterances

        Returns
        -------
        list of ndarray of shape (n_frames, n_classes)
        """
        return [np.exp(scores) for scores in self._iter_log_posteriors(X)]

    def predict(self, X: Iterable[Utterance]) -> list[np.ndarray]:
        """Predict the most probable class of each frame, independently of the others.

        Parameters
        ----------
        X : list of utterances

        Returns
        -------
        list of ndarray of shape (n_frames,)
        """
        return [self.classes_[scores.argmax(axis=1)] for scores in self._iter_log_posteriors(X)]

    def log_likelihoods(self, X: Iterable[Utterance]) -> Iterator[np.ndarray]:
        """Compute log p(class | frame) - log p(class), the scaled likelihoods of a hybrid decoder.

        Parameters
        ----------
        X : iterable of utterances

        Returns
        -------
        iterator of ndarray of shape (n_frames, n_classes)
        """
        return (scores - self.class_log_priors_ for scores in self._iter_log_posteriors(X))

    def decode_frames(self, X: Iterable[Utterance]) -> list[np.ndarray]:
        """Find the most probable label of each frame under the bigram, by the Viterbi algorithm.

        Parameters
        ----------
        X : list of utterances

        Returns
        -------
        list of ndarray of shape (n_frames,)
        """
        return [self._decode_scores(scores) for scores in self.log_likelihoods(X)]

    def decode(self, X: Iterable[Utterance]) -> list[np.ndarray]:
        """Find the most probable sequence of classes: `decode_frames` without repeats.

        Parameters
        ----------
        X : list of utterances

        Returns
        -------
        list of ndarray of shape (n_phones,)
        """
        return [collapse_repeats(labels) for labels in self.decode_frames(X)]

    def _decode_scores(self, log_likelihoods: np.ndarray) -> np.ndarray:
        return self.classes_[self._bigram.find_best_path(log_likelihoods, _TRANSITION_WEIGHT)]

    def compare_labels(
        self, X: Sequence[Utterance], y: Sequence[FrameLabels]
    ) -> Iterator[UtteranceMetrics]:
        """Compare the predictions with the labels, one utterance at a time.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        iterator of UtteranceMetrics
        """
        if len(y) != len(X):
            raise InputError(f"`y` must have the labels of each of the {len(X)} utterances.")
        timing = get_frame_timing(self.front_end_)
        for index, log_posteriors in enumerate(self._iter_log_posteriors(X)):
            indices, y_true = _align_labels(X[index], y[index], len(log_posteriors), timing, index)
            scores = log_posteriors[indices]
            y_pred = self.classes_[scores.argmax(axis=1)]
            phones = collapse_repeats(y_true)
            n_edits = np.nan
            if len(self.classes_) <= MAX_PHONES:
                decoded = self._decode_scores(scores - self.class_log_priors_)
                n_edits = compute_edit_distance(phones, collapse_repeats(decoded))
            n_correct = int(np.sum(y_pred == y_true))
            yield UtteranceMetrics(n_correct, len(indices), n_edits, len(phones), y_true, y_pred)

    def evaluate(self, X: Sequence[Utterance], y: Sequence[FrameLabels]) -> dict[str, Any]:
        """Compute the frame accuracy and the phone error rate.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        dict
            "accuracy"; "phone_error_rate", the edits per true phone, or None with more than
            `MAX_PHONES` classes; "n_frames"; "n_unseen_labels"; and "n_utterances".
        """
        all_metrics = list(self.compare_labels(X, y))
        n_frames = sum(metrics.n_frames for metrics in all_metrics)
        n_edits = sum(metrics.n_edits for metrics in all_metrics)
        n_phones = sum(metrics.n_phones for metrics in all_metrics)
        n_known = sum(int(np.isin(metrics.y_true, self.classes_).sum()) for metrics in all_metrics)
        return {
            "accuracy": sum(metrics.n_correct for metrics in all_metrics) / n_frames,
            "phone_error_rate": None if np.isnan(n_edits) else float(n_edits / n_phones),
            "n_frames": n_frames,
            "n_unseen_labels": n_frames - n_known,
            "n_utterances": len(X),
        }

    def score(self, X: Sequence[Utterance], y: Sequence[FrameLabels]) -> float:
        """Return the accuracy over the labeled frames.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        float
        """
        return self.evaluate(X, y)["accuracy"]


def _align_labels(
    utterance: Utterance, labels: FrameLabels, n_frames: int, timing: FrameTiming, index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the utterance's frames that have a label, and those labels."""
    name = get_utterance_name(utterance, index)
    if isinstance(labels, str | os.PathLike):
        sample_rate = (
            get_sample_rate(utterance) if is_recording(utterance) else _DEFAULT_SAMPLE_RATE
        )
        segments = read_segments(labels, sample_rate)
        with wrap_read_errors(name):
            return segments.label_frames(n_frames, timing)
    label_array = np.asarray(labels)
    if (
        label_array.ndim != 1
        or not label_array.size
        or abs(len(label_array) - n_frames) > _MAX_FRAME_COUNT_DIFFERENCE
    ):
        raise InputError(
            f"There are {label_array.size} labels for the {n_frames} frames of {name}."
        )
    return np.arange(min(n_frames, len(label_array))), label_array[:n_frames]
