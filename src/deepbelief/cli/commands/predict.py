"""`deepbelief predict`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import deepbelief
from deepbelief.cli import options
from deepbelief.exceptions import InputError

if TYPE_CHECKING:
    import numpy as np
    from sklearn.base import BaseEstimator

    from deepbelief.cli.speech import SpeechModel
    from deepbelief.data.column_table import RawRows
    from deepbelief.io.writers import OutputTable


def predict_targets(
    model_path: options.ModelPath,
    data: options.DataLocations,
    *,
    output_path: options.TableOutputPath = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a probability column for each class.")
    ] = False,
    n_pdfs: Annotated[
        int | None,
        Option(min=1, help="Column count of -o FILE.ark: the number of pdfs of the Kaldi model."),
    ] = None,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Predict the class or the targets of each row, or the class or the phones of each utterance.

    With -o FILE.ark, a frame classifier writes log posteriors minus log priors for a decoder.
    """
    from deepbelief.cli import file_io, output_checks, speech

    if _is_archive_path(output_path):
        output_checks.check_output_path(output_path, model_path, *data)
    else:
        output_checks.check_table_output_path(output_path, model_path, *data)
    if n_pdfs is not None and not _is_archive_path(output_path):
        raise InputError("--n-pdfs requires -o FILE.ark.")
    model = file_io.load_model(model_path, device)
    _check_model(model, model_path, output_path, probabilities)

    if isinstance(model, deepbelief.FrameClassifier | deepbelief.UtteranceClassifier):
        speech.check_no_table_flags(read_options)
        _predict_utterances(model, data, output_path, probabilities, n_pdfs)
        return
    location = options.get_single_location(data)
    table = file_io.read_input_table(location, read_options, file_io.get_input_schema(model))
    file_io.write_row_results(output_path, table, partial(_predict_rows, model, probabilities))


def _is_archive_path(output_path: Path | None) -> bool:
    return output_path is not None and output_path.suffix == ".ark"


def _check_model(
    model: BaseEstimator, model_path: Path, output_path: Path | None, probabilities: bool
) -> None:
    """Raise `InputError` if `model` cannot produce the requested output."""
    description = model.describe_model()
    is_frame_classifier = isinstance(model, deepbelief.FrameClassifier)
    if not description.is_supervised:
        raise InputError(
            f"{model_path} was trained without targets. Use transform, score, evaluate or sample."
        )
    if probabilities and not description.is_classifier:
        raise InputError(f"--probabilities requires a classifier, but {model_path} is a regressor.")
    if probabilities and is_frame_classifier:
        raise InputError(
            "--probabilities does not apply to FrameClassifier. Use -o FILE.ark for frame scores."
        )
    if _is_archive_path(output_path) and not is_frame_classifier:
        raise InputError(
            f"-o FILE.ark requires a FrameClassifier, but {model_path} is a {type(model).__name__}."
        )


def _predict_rows(model: BaseEstimator, include_probabilities: bool, X: RawRows) -> OutputTable:
    from deepbelief.io.writers import OutputTable

    if not isinstance(model, deepbelief.DBNRegressor):
        return _tabulate_classes(model.predict_proba(X), model.classes_, include_probabilities)
    predictions = model.predict(X).reshape(X.shape[0], -1)
    n_targets = predictions.shape[1]
    if n_targets == 1:
        return OutputTable(["prediction"], numbers=predictions)
    output_names = [f"prediction_{name}" for name in _get_target_names(model, n_targets)]
    return OutputTable(output_names, numbers=predictions)


def _get_target_names(model: BaseEstimator, n_targets: int) -> list[str]:
    """Return the target names of the training file, or the target indices if it had none."""
    schema = model.file_schema_
    if schema is not None and schema.header and len(schema.target_indices) == n_targets:
        return [schema.header[index] for index in schema.target_indices]
    return [str(index) for index in range(n_targets)]


def _predict_utterances(
    model: SpeechModel,
    locations: list[str],
    output_path: Path | None,
    include_probabilities: bool,
    n_pdfs: int | None,
) -> None:
    from deepbelief.cli import file_io, speech
    from deepbelief.io.writers import OutputTable, write_table

    if _is_archive_path(output_path):
        assert output_path is not None
        assert isinstance(model, deepbelief.FrameClassifier)
        speech.write_log_likelihoods(output_path, model, locations, n_pdfs)
        return
    utterances = speech.read_utterances(locations)
    X = [utterance.content for utterance in utterances]
    if isinstance(model, deepbelief.FrameClassifier):
        transcripts = [" ".join(map(str, phones)) for phones in model.decode(X)]
        output_table = OutputTable(["prediction"], [transcripts])
    else:
        output_table = _tabulate_classes(
            model.predict_proba(X), model.classes_, include_probabilities
        )
    output_names = [speech.get_display_name(utterance) for utterance in utterances]
    write_table(output_path, file_io.prepend_columns({"utterance": output_names}, output_table))


def _tabulate_classes(
    probabilities: np.ndarray, classes: np.ndarray, include_probabilities: bool
) -> OutputTable:
    from deepbelief.io.writers import OutputTable

    labels = classes[probabilities.argmax(axis=1)].tolist()
    if not include_probabilities:
        return OutputTable(["prediction"], [labels])
    output_names = [f"probability_{label}" for label in classes]
    return OutputTable(["prediction", *output_names], [labels], probabilities)
