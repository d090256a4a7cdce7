"""Input and output of the commands for speech models: audio files and Kaldi archives."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import tee
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepbelief import FrameClassifier, UtteranceClassifier
from deepbelief.cli.console import print_message
from deepbelief.cli.options import TrainingInputs
from deepbelief.data.disk_storage import RowSpool
from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.compression import open_binary_output
from deepbelief.io.options import ReadOptions
from deepbelief.speech.corpus import Utterance, find_labels, iter_utterances
from deepbelief.speech.kaldi import write_kaldi
from deepbelief.utils.matrices import Matrix

# Prevents a decoder from selecting a state that did not occur in training.
_UNSEEN_STATE_SCORE = -1e10
_MAX_STATES = 100_000

type SpeechModel = FrameClassifier | UtteranceClassifier
type UtteranceContent = Path | Matrix
"""The path of a recording, or a feature matrix of shape (n_frames, n_features)."""


class LabeledCorpus(NamedTuple):
    """Utterances with a class name each, or with an alignment each if `has_frame_labels`."""

    X: list[UtteranceContent]
    y: list[str | Path | np.ndarray]
    X_unlabeled: list[UtteranceContent]
    has_frame_labels: bool


def check_no_table_flags(
    read_options: ReadOptions, other_flags: Mapping[str, object] | None = None
) -> None:
    """Raise `InputError` if a read option is set, or a value in `other_flags` is not None."""
    defaults = vars(ReadOptions())
    flags = [f"`{name}`" for name, value in vars(read_options).items() if value != defaults[name]]
    flags += [flag for flag, value in (other_flags or {}).items() if value is not None]
    if flags:
        raise InputError(f"Flags for tables do not apply to speech: {', '.join(flags)}.")


def read_utterances(locations: Sequence[str]) -> list[Utterance]:
    """List the utterances in `locations`. Feature matrices are stored in a `RowSpool`."""
    spool = RowSpool()
    utterances = []
    for utterance in iter_utterances(locations):
        features = utterance.content
        if isinstance(features, np.ndarray):
            if features.ndim != 2 or features.size == 0:
                raise DataFormatError(
                    f"The entry {utterance.key!r} has shape {features.shape}; expected a non-empty "
                    "feature matrix."
                )
            utterance = utterance._replace(content=spool.store_block(features))
        utterances.append(utterance)
    if not utterances:
        raise InputError(f"{locations[0]} contains no utterances.")
    return utterances


def get_display_name(utterance: Utterance) -> str:
    """Return the path of a recording, or the key of an archive entry."""
    return str(utterance.content) if isinstance(utterance.content, Path) else utterance.key


def read_labeled_corpus(
    locations: Sequence[str], labels_location: str | None, has_frame_labels: bool | None = None
) -> LabeledCorpus:
    """Read utterances and their labels.

    If `has_frame_labels` is None, it is true when any utterance has an alignment. Otherwise the
    class of a recording is the name of its directory.
    """
    if has_frame_labels is False and labels_location:
        raise InputError(
            "--labels does not apply to UtteranceClassifier, whose classes are directory names."
        )
    utterances = read_utterances(locations)
    alignments = find_labels(utterances, labels_location)
    if has_frame_labels is None:
        has_alignment = any(alignment is not None for alignment in alignments)
        has_frame_labels = has_alignment or bool(labels_location)
    if not has_frame_labels and utterances[0].class_name:
        X = [utterance.content for utterance in utterances]
        return LabeledCorpus(X, [utterance.class_name for utterance in utterances], [], False)

    corpus = LabeledCorpus([], [], [], True)
    for utterance, alignment in zip(utterances, alignments, strict=True):
        if alignment is None:
            corpus.X_unlabeled.append(utterance.content)
        else:
            corpus.X.append(utterance.content)
            corpus.y.append(alignment)
    if not corpus.X:
        raise InputError(
            f"No utterance in {locations[0]} has labels. Add a .lab or .phn file next to each "
            "recording, or pass --labels with a directory of such files or an alignment archive "
            "with the same keys."
        )
    return corpus


def read_evaluation_corpus(
    model: SpeechModel, locations: Sequence[str], labels_location: str | None
) -> LabeledCorpus:
    """Read utterances with the label type that `model` was trained on."""
    corpus = read_labeled_corpus(locations, labels_location, isinstance(model, FrameClassifier))
    if corpus.X_unlabeled:
        print_message(f"{len(corpus.X_unlabeled)} utterances have no labels and are excluded.")
    return corpus


class SpeechTrainingData:
    """The training, unlabeled and validation utterances of `deepbelief train`."""

    def __init__(self, inputs: TrainingInputs) -> None:
        self._inputs = inputs
        self._corpus = read_labeled_corpus([inputs.data], inputs.labels)
        if not self._corpus.has_frame_labels and len(set(self._corpus.y)) < 2:
            raise InputError(
                f"{inputs.data} requires a subdirectory for each class, or a .lab or .phn file "
                "next to each recording."
            )

    def get_model_class(self) -> type[SpeechModel]:
        """Return the classifier class for the label type of the training data."""
        return FrameClassifier if self._corpus.has_frame_labels else UtteranceClassifier

    def fit_model(self, model: SpeechModel) -> str:
        """Fit `model`, and return a description of the data size."""
        inputs = self._inputs
        corpus = self._corpus
        X_unlabeled = list(corpus.X_unlabeled)
        if X_unlabeled:
            print_message(
                f"{len(X_unlabeled)} utterances have no labels and are used for pretraining only."
            )
        if inputs.unlabeled:
            X_unlabeled += [utterance.content for utterance in read_utterances([inputs.unlabeled])]
        X_val = None
        y_val = None
        if inputs.validation:
            labels_location = inputs.validation_labels or inputs.labels
            validation_corpus = read_labeled_corpus(
                [inputs.validation], labels_location, corpus.has_frame_labels
            )
            X_val = validation_corpus.X
            y_val = validation_corpus.y
        # `get_model_class` has matched the type of the model to that of the labels.
        model.fit(corpus.X, corpus.y, X_unlabeled or None, X_val=X_val, y_val=y_val)  # type: ignore[arg-type]
        return f"{len(corpus.X)} utterances"


def write_log_likelihoods(
    output_path: Path, model: FrameClassifier, locations: Sequence[str], n_pdfs: int | None
) -> None:
    """Stream the scaled log-likelihoods of each utterance to a Kaldi archive.

    `n_pdfs` is the column count for integer classes; the default is the largest class plus 1.
    """
    model_inputs, key_utterances = tee(iter_utterances(locations))
    matrices = model.log_likelihoods(utterance.content for utterance in model_inputs)
    classes = model.classes_
    if classes.dtype.kind in "iu" and classes[0] >= 0 and classes[-1] < _MAX_STATES:
        matrices = _index_columns_by_state(matrices, classes, _resolve_pdf_count(classes, n_pdfs))
    elif n_pdfs is not None:
        raise InputError(
            f"--n-pdfs requires integer classes from 0 to {_MAX_STATES - 1}, but the model's "
            f"classes range from {classes[0]} to {classes[-1]}."
        )
    else:
        print_message(f"The columns are, in order: {' '.join(map(str, classes))}")
    keys = (utterance.key for utterance in key_utterances)
    with open_binary_output(output_path) as stream:
        write_kaldi(stream, zip(keys, matrices, strict=True))


def _resolve_pdf_count(state_ids: np.ndarray, n_pdfs: int | None) -> int:
    """Return the validated `n_pdfs`, or the largest of `state_ids` plus 1 if it is None."""
    min_pdfs = int(state_ids[-1]) + 1
    if n_pdfs is None:
        print_message(
            f"The output has {min_pdfs} columns, for the pdf ids up to the largest in training. "
            "Pass --n-pdfs if the Kaldi model has more."
        )
        return min_pdfs
    if not min_pdfs <= n_pdfs <= _MAX_STATES:
        raise InputError(
            f"--n-pdfs must be between {min_pdfs}, the largest pdf id in training plus 1, and "
            f"{_MAX_STATES}; got {n_pdfs}."
        )
    return n_pdfs


def _index_columns_by_state(
    matrices: Iterator[np.ndarray], state_ids: np.ndarray, n_pdfs: int
) -> Iterator[np.ndarray]:
    """Yield each matrix with the scores of state i in column i, as a Kaldi decoder requires."""
    for scores in matrices:
        state_scores = np.full((len(scores), n_pdfs), _UNSEEN_STATE_SCORE, np.float32)
        state_scores[:, state_ids] = scores
        yield state_scores
