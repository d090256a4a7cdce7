"""Reading of the test data of `deepbelief evaluate` and `deepbelief report`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from deepbelief import FrameClassifier, UtteranceClassifier
from deepbelief.cli import file_io, speech
from deepbelief.cli.options import get_single_location
from deepbelief.data.column_table import RawRows
from deepbelief.io.options import ReadOptions


class EvaluationData(NamedTuple):
    """Rows or utterances, with their targets if there are any."""

    X: RawRows | list[speech.UtteranceContent]
    y: np.ndarray | Sequence[object] | None = None
    target_names: list[str] | None = None


def read_evaluation_data(
    model: BaseEstimator,
    locations: list[str],
    read_options: ReadOptions,
    target_columns: list[str] | None,
    labels_location: str | None,
) -> EvaluationData:
    """Read the input of `model`, excluding rows and utterances whose target is missing."""
    if isinstance(model, FrameClassifier | UtteranceClassifier):
        speech.check_no_table_flags(read_options, {"--target": target_columns})
        corpus = speech.read_evaluation_corpus(model, locations, labels_location)
        return EvaluationData(corpus.X, corpus.y)
    table = file_io.read_input_table(
        get_single_location(locations),
        read_options,
        file_io.get_input_schema(model),
        target_columns=target_columns,
        labels_location=labels_location,
        require_targets=True,
    )
    if not table.targets:
        return EvaluationData(table.values)
    # For an unsupervised model, the labels are classes that color the report's embedding plot.
    is_classification = model.describe_model().task != "regression"
    X, y = file_io.select_labeled_rows(table, is_classification=is_classification)
    return EvaluationData(X, y, list(table.targets))
