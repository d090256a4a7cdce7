"""Base class of the speech estimators: a front end and a `DBNClassifier` of spliced frames."""

from abc import ABC
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from deepbelief.engine import ACTIVE_PROCESS_GROUP
from deepbelief.estimators._constraints import (
    AUTO,
    Auto,
    Fraction,
    allow_integers,
    allow_options,
    is_auto,
    resolve_auto,
)
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._fitted_state import FittedState, decode_common_fields
from deepbelief.estimators._network_base import BasePretrainedNetwork
from deepbelief.estimators._network_state import NetworkState
from deepbelief.estimators._warm_start import make_parameter_change_error
from deepbelief.estimators.classifiers import DBNClassifier
from deepbelief.exceptions import InputError
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.io.file_access import wrap_read_errors
from deepbelief.serialization.speech_codecs import (
    decode_bigram,
    decode_front_end,
    encode_bigram,
    encode_front_end,
)
from deepbelief.serialization.trees import Tree, consume_keys, map_optional
from deepbelief.speech.audio import FrontEnd, select_sample_rate
from deepbelief.speech.recordings import get_sample_rate, is_recording
from deepbelief.speech.splicing import splice_frames
from deepbelief.speech.viterbi import Bigram
from deepbelief.utils.errors import reraise_as_input_error
from deepbelief.utils.matrices import LazyMatrix
from deepbelief.utils.progress import report_progress

type Utterance = Any
"""The path of an audio file, a pair (samples, sample_rate), or a matrix of features by frame."""

_MAX_CONTEXT_FRAMES = 100
# Hyperparameters that determine the network input, so `warm_start` cannot change them.
_FRAME_HYPERPARAMETERS = ("context", "normalize")


@dataclass(frozen=True)
class UtteranceFormat:
    """The input format: audio for `front_end`, or else `n_frame_features` features per frame."""

    front_end: FrontEnd | None
    n_frame_features: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class SpeechState(FittedState):
    network: DBNClassifier
    utterance_format: UtteranceFormat
    context: int
    normalize: str | None
    bigram: Bigram | None

    def make_marginalizer(self) -> Marginalizer:
        return self.network._state.make_marginalizer()

    def get_weight_matrices(self) -> list[np.ndarray]:
        return self.network._state.get_weight_matrices()

    def to_tree(self) -> Tree:
        return self.encode_common_fields() | {
            "network": self.network._to_tree(),
            "front_end": map_optional(encode_front_end, self.utterance_format.front_end),
            "n_frame_features": self.utterance_format.n_frame_features,
            "bigram": map_optional(encode_bigram, self.bigram),
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: str) -> Self:
        with consume_keys(tree) as node:
            front_end = map_optional(decode_front_end, node.pop("front_end"))
            return cls(
                network=DBNClassifier._from_tree(node.pop("network"), device),
                utterance_format=UtteranceFormat(front_end, node.pop("n_frame_features")),
                context=node.pop("context"),
                normalize=node.pop("normalize"),
                bigram=map_optional(decode_bigram, node.pop("bigram")),
                **decode_common_fields(node),
            )


def get_utterance_name(utterance: Utterance, index: int) -> str:
    is_path = is_recording(utterance) and not isinstance(utterance, tuple)
    return str(utterance) if is_path else f"utterance {index}"


@dataclass(eq=False, repr=False, kw_only=True)
class BaseSpeechClassifier(ClassifierMixin, BasePretrainedNetwork[SpeechState], ABC):
    label_smoothing: Fraction = 0.0
    features: Annotated[str, allow_options("auto", "fbank", "mfcc")] = "auto"
    n_mels: Annotated[int | Auto, AUTO | allow_integers(3)] = "auto"
    sample_rate: Annotated[int | Auto, AUTO | allow_integers(4_000)] = "auto"
    context: Annotated[int, allow_integers(0, _MAX_CONTEXT_FRAMES)] = 5
    normalize: Annotated[str | None, allow_options("auto", None, "level", "mean", "variance")] = (
        "auto"
    )

    _state_type = SpeechState

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = False
        return tags

    @property
    def network_(self) -> DBNClassifier:
        """The classifier of spliced frames."""
        return self._state.network

    @property
    def front_end_(self) -> FrontEnd | None:
        """The feature extraction settings, or None if the training input was feature matrices."""
        return self._state.utterance_format.front_end

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, of shape (n_classes,)."""
        return self.network_.classes_

    @property
    def _network_state(self) -> NetworkState:
        return self.network_._state

    @classmethod
    def _from_tree(cls, tree: Tree, device: str) -> Self:
        # A model file stores `_FRAME_HYPERPARAMETERS` only under "parameters".
        frame_params = {name: tree["parameters"][name] for name in _FRAME_HYPERPARAMETERS}
        return super()._from_tree(tree | {"state": tree["state"] | frame_params}, device)

    # Training

    def _resolve_format(
        self, X: Sequence[Utterance], previous_state: SpeechState | None
    ) -> UtteranceFormat:
        if not len(X) or is_recording(X):
            raise InputError("`X` must be a non-empty list of utterances.")
        if previous_state is not None:
            for name in _FRAME_HYPERPARAMETERS:
                if getattr(self, name) != getattr(previous_state, name):
                    raise make_parameter_change_error(
                        name, getattr(previous_state, name), getattr(self, name)
                    )
        if is_recording(X[0]):
            default_front_end = (
                previous_state.utterance_format.front_end if previous_state else None
            )
            utterance_format = UtteranceFormat(self._resolve_front_end(X, default_front_end), None)
        else:
            for name in ("features", "n_mels", "sample_rate"):
                if not is_auto(getattr(self, name)):
                    raise InputError(f"`{name}` applies to audio, but `X` holds features.")
            if self.normalize == "level":
                raise InputError("`normalize='level'` applies to audio, but `X` holds features.")
            utterance_format = UtteranceFormat(None, np.shape(X[0])[-1])
        if previous_state is not None and utterance_format != previous_state.utterance_format:
            raise InputError(
                f"`warm_start` cannot change the input from {previous_state.utterance_format} to "
                f"{utterance_format}."
            )
        return utterance_format

    def _resolve_front_end(
        self, X: Sequence[Utterance], previous_state: FrontEnd | None
    ) -> FrontEnd:
        if not isinstance(self.sample_rate, str):
            sample_rate = self.sample_rate
        elif previous_state is not None:
            sample_rate = previous_state.sample_rate
        else:
            sample_rates = []
            for index, recording in enumerate(filter(is_recording, X)):
                with wrap_read_errors(get_utterance_name(recording, index)):
                    sample_rates.append(get_sample_rate(recording))
            sample_rate = select_sample_rate(sample_rates)
        features = resolve_auto(self.features, "fbank")
        n_mels = resolve_auto(self.n_mels, 40 if features == "fbank" else 23)
        front_end = FrontEnd(features, int(n_mels), int(sample_rate), self.normalize is not None)
        front_end.validate_configuration()
        return front_end

    def _train_network(
        self,
        session: FitSession,
        frame_arguments: FitArguments,
        utterance_format: UtteranceFormat,
        previous_state: SpeechState | None,
        fit_bigram: Callable[[np.ndarray], Bigram] | None = None,
    ) -> None:
        """Train the inner classifier. `fit_bigram` is called with its `classes_`."""
        params = self._get_inherited_params(BasePretrainedNetwork)
        params["label_smoothing"] = self.label_smoothing
        params["visible"] = "gaussian" if is_auto(self.visible) else self.visible

        def wrap_state(state: NetworkState) -> SpeechState:
            network = DBNClassifier(**params)._set_state(state)
            return SpeechState(
                network=network,
                utterance_format=utterance_format,
                context=self.context,
                normalize=self.normalize,
                bigram=None if fit_bigram is None else fit_bigram(network.classes_),
                columns=state.columns,
                history=state.history,
                scores=state.scores,
            )

        if session.arguments.X_unlabeled is not None:
            unlabeled, _ = self._splice_frames(session.arguments.X_unlabeled, utterance_format)
            frame_arguments = replace(frame_arguments, X_unlabeled=unlabeled)
        session.result.set_wrapper(wrap_state)
        # Extreme frames, such as silence, are valid data.
        encoder_rules = session.context.encoder_rules._replace(clips_outliers=False)
        context = replace(session.context, encoder_rules=encoder_rules)
        DBNClassifier(**params)._train_model(
            replace(session, arguments=frame_arguments, context=context),
            previous_state.network._state if previous_state else None,
        )

    # Features

    def compute_features(self, utterance: Utterance) -> np.ndarray:
        """Compute the normalized features of one utterance, before splicing.

        Parameters
        ----------
        utterance : path, (samples, sample_rate), or array-like of shape (n_frames, n_features)

        Returns
        -------
        ndarray of shape (n_frames, n_features)
        """
        return self._compute_features(utterance, 0, self._state.utterance_format)

    def _compute_features(
        self, utterance: Utterance, index: int, utterance_format: UtteranceFormat
    ) -> np.ndarray:
        front_end = utterance_format.front_end
        n_features = utterance_format.n_frame_features
        with wrap_read_errors(get_utterance_name(utterance, index)):
            if (front_end is not None) != is_recording(utterance):
                raise InputError(f"this model takes {'features' if front_end is None else 'audio'}")
            if front_end is not None:
                frames = front_end.compute_features(utterance)
            else:
                with reraise_as_input_error():
                    frames = np.asarray(utterance, np.float32)
            if frames.ndim != 2 or not frames.size or n_features not in (None, frames.shape[1]):
                raise InputError(
                    f"the feature shape is {frames.shape}; expected (n_frames, {n_features})"
                )
            if not np.isfinite(frames).all():
                raise InputError("the features contain NaN or infinity")
        if self.normalize in ("mean", "variance"):
            frames = frames - frames.mean(axis=0)
        if self.normalize == "variance":
            frames = frames / (frames.std(axis=0) + 1e-5)
        return frames

    def _iter_features(
        self, X: Iterable[Utterance], utterance_format: UtteranceFormat
    ) -> Iterator[np.ndarray]:
        if is_recording(X):
            raise InputError("`X` must be a list of utterances, even if there is only one.")
        n_utterances = len(X) if isinstance(X, Sequence | np.ndarray) else 0
        is_reported = n_utterances > 1 and ACTIVE_PROCESS_GROUP.get().rank == 0
        verbose = self.verbose if is_reported else False
        with report_progress(
            "reading speech", verbose, n_utterances, "utterances"
        ) as update_progress:
            for index, utterance in enumerate(X):
                yield self._compute_features(utterance, index, utterance_format)
                update_progress((index + 1) / max(n_utterances, 1), "")

    def _splice_frames(
        self, X: Iterable[Utterance], utterance_format: UtteranceFormat
    ) -> tuple[LazyMatrix, np.ndarray]:
        """Return all spliced frames, and each utterance's offset followed by the frame count."""
        return splice_frames(self._iter_features(X, utterance_format), self.context)

    def _iter_log_posteriors(self, X: Iterable[Utterance]) -> Iterator[np.ndarray]:
        """Yield log p(class | frame) of each utterance, of shape (n_frames, n_classes)."""
        network = copy(self.network_)
        network.device = self.device
        # The columns are spliced frames, whose range is normally exceeded by some utterance.
        network._reports_unseen_values = False
        for frames in self._iter_features(X, self._state.utterance_format):
            spliced, _ = splice_frames([frames], self.context)
            yield np.log(np.maximum(network.predict_proba(spliced), np.finfo(np.float32).tiny))

    # Export

    def export_inputs(self, X: Iterable[Utterance]) -> np.ndarray:
        """Convert utterances to the input of `network_` and of an exported model.

        Parameters
        ----------
        X : list of utterances

        Returns
        -------
        ndarray of shape (n_frames, (2 * context + 1) * n_features)
            The spliced frames of all utterances.
        """
        return self.network_.export_inputs(self._splice_frames(X, self._state.utterance_format)[0])

    def _make_export_graph(self) -> ExportedGraph:
        return self.network_._make_export_graph()
