"""Classification of whole utterances from their frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import column_or_1d

from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._speech_base import (
    BaseSpeechClassifier,
    SpeechState,
    Utterance,
    UtteranceFormat,
)
from deepbelief.estimators.description import ModelDescription
from deepbelief.exceptions import InputError
from deepbelief.utils.errors import reraise_as_input_error
from deepbelief.utils.matrices import LazyMatrix


@dataclass(eq=False, repr=False, kw_only=True)
class UtteranceClassifier(BaseSpeechClassifier):
    """A network that predicts the utterance's class from each frame, and averages over frames.

    An utterance is the path of an audio file, a pair (samples, sample_rate), or a matrix of
    features with one row for each frame. The remaining parameters are those of
    `DBNClassifier`, except `pretrained` and `class_weight`.

    Parameters
    ----------
    features : {"auto", "fbank", "mfcc"}
        Log mel energies, which are the default, or 13 cepstral coefficients.
    n_mels : int or "auto"
        The number of mel bands: by default 40, or 23 for "mfcc".
    sample_rate : int or "auto"
        The rate to which all audio is resampled. By default it is the lowest rate in the training
        set, and at most 16,000 Hz.
    context : int
        The number of frames of context concatenated on each side of a frame.
    normalize : {"auto", "level", "mean", "variance", None}
        Applied to each utterance. "level" normalizes loudness, and is the default for audio. "mean"
        also subtracts each feature's mean, and "variance" also divides by its standard deviation.
        Features are always standardized over the training set as well.
    """

    def fit(
        self,
        X: Sequence[Utterance],
        y: ArrayLike,
        X_unlabeled: Sequence[Utterance] | None = None,
        *,
        X_val: Sequence[Utterance] | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Pretrain on `X` and `X_unlabeled`, and fine-tune on `X` with equal utterance weights.

        Parameters
        ----------
        X : list of n_utterances utterances
        y : array-like of shape (n_utterances,)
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
        frames, labels, frame_counts = self._label_frames(
            arguments.X, arguments.y, utterance_format
        )
        frame_arguments = FitArguments(
            frames,
            labels,
            sample_weight=np.repeat(1 / frame_counts, frame_counts),
            y_val=arguments.y_val,
            groups=np.repeat(np.arange(len(frame_counts)), frame_counts),
        )
        if arguments.X_val is not None:
            X_val, y_val, _ = self._label_frames(arguments.X_val, arguments.y_val, utterance_format)
            frame_arguments = replace(frame_arguments, X_val=X_val, y_val=y_val)
        self._train_network(session, frame_arguments, utterance_format, previous_state)

    def _label_frames(
        self, X: Sequence[Utterance], y: ArrayLike, utterance_format: UtteranceFormat
    ) -> tuple[LazyMatrix, np.ndarray, np.ndarray]:
        """Return the spliced frames, the label of each, and each utterance's number of frames."""
        with reraise_as_input_error():
            labels = column_or_1d(y)
        if len(labels) != len(X):
            raise InputError(f"There are {len(labels)} labels for {len(X)} utterances.")
        frames, offsets = self._splice_frames(X, utterance_format)
        frame_counts = np.diff(offsets)
        return frames, labels.repeat(frame_counts), frame_counts

    def describe_model(self) -> ModelDescription:
        return replace(self.network_.describe_model(), task="utterance_classification")

    def predict_proba(self, X: Iterable[Utterance]) -> np.ndarray:
        """Compute the normalized geometric mean of the frames' class probabilities.

        Parameters
        ----------
        X : list of n_utterances utterances

        Returns
        -------
        ndarray of shape (n_utterances, n_classes)
        """
        return np.array([softmax(scores.mean(axis=0)) for scores in self._iter_log_posteriors(X)])

    def predict(self, X: Iterable[Utterance]) -> np.ndarray:
        """Predict the most probable label.

        Parameters
        ----------
        X : list of n_utterances utterances

        Returns
        -------
        ndarray of shape (n_utterances,)
        """
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
