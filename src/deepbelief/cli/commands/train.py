"""`deepbelief train`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

import deepbelief
from deepbelief.cli import options
from deepbelief.cli.console import print_message
from deepbelief.cli.flag_references import ParameterAliases
from deepbelief.cli.option_groups import OptionGroup
from deepbelief.cli.process_group import is_rank_zero, open_process_group
from deepbelief.exceptions import InputError
from deepbelief.utils.atomic_write import add_name_affixes, is_stream_path
from deepbelief.utils.output_lock import lock_output

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from deepbelief.io.table_reading import ParsedTable


class ModelKind(StrEnum):
    RBM = "rbm"
    DBN = "dbn"
    DBM = "dbm"
    AUTOENCODER = "autoencoder"
    GENERATIVE = "generative"


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Flags that set the estimator parameter of the same name. None keeps its default."""

    visible: Annotated[
        str | None,
        Option(
            metavar="TYPE",
            help="Visible unit type: bernoulli, spin, categorical, gaussian, relu or drelu.",
        ),
    ] = None
    hidden: Annotated[
        str | None,
        Option(
            "--hidden-units",
            metavar="TYPE",
            help="Hidden unit type of an RBM: any visible type except categorical.",
        ),
    ] = None
    method: Annotated[
        str | None, Option(help="Negative-phase method: pcd, cd, tempering or exact.")
    ] = None
    gibbs_steps: Annotated[int | None, Option(min=1, help="Gibbs steps per update.")] = None
    n_epochs: Annotated[int | None, Option("--epochs", min=1, help="Number of epochs.")] = None
    pretrain_epochs: Annotated[
        int | None, Option(min=0, help="Pretraining epochs per layer; 0 disables pretraining.")
    ] = None
    up_down_epochs: Annotated[
        int | None, Option(min=0, help="Wake-sleep epochs of a dbn or generative model.")
    ] = None
    batch_size: Annotated[int | None, Option(min=1, help="Rows per update.")] = None
    learning_rate: Annotated[float | None, Option(help="Peak learning rate.")] = None
    weight_decay: Annotated[float | None, Option(min=0, help="L2 penalty on the weights.")] = None
    l1_penalty: Annotated[float | None, Option(min=0, help="L1 penalty on the weights.")] = None
    l1_squared_penalty: Annotated[
        float | None,
        Option(min=0, help="Penalty on the squared L1 norm of each hidden unit's weights."),
    ] = None
    dropout: Annotated[
        float | None, Option(help="Dropout rate of the hidden layers in fine-tuning.")
    ] = None
    label_smoothing: Annotated[
        float | None, Option(help="Label smoothing of a classifier, such as 0.1.")
    ] = None
    class_weight: Annotated[
        str | None, Option(metavar="balanced", help="Give all classes the same total weight.")
    ] = None
    features: Annotated[str | None, Option(help="Audio features: fbank or mfcc.")] = None
    context: Annotated[
        int | None, Option(min=0, help="Context frames on each side of a speech frame.")
    ] = None
    sample_rate: Annotated[
        int | None, Option(metavar="HZ", help="Sample rate to which audio is resampled.")
    ] = None
    normalize: Annotated[
        str | None, Option(help="Per-utterance normalization: level, mean, variance or none.")
    ] = None
    random_state: options.Seed = None
    device: options.Device = "cpu"


def train_model(
    command_context: Context,
    inputs: Annotated[options.TrainingInputs, OptionGroup(options.TrainingInputs)],
    *,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    task: Annotated[Task | None, Option(help="Default: inferred from the target.")] = None,
    categorical: options.CategoricalColumns = None,
    model_kind: Annotated[
        ModelKind | None,
        Option("--model", help="Default: dbn with a target or several layers, otherwise rbm."),
    ] = None,
    hidden_layer_sizes: Annotated[
        str | None,
        Option("--hidden", metavar="SIZES", help="Hidden layer sizes, bottom up: 500,500,2000."),
        ParameterAliases(("n_hidden",)),
    ] = None,
    pretrained: Annotated[
        Path | None, Option(metavar="MODEL", help="A dbn or dbm that initializes the network.")
    ] = None,
    identity: Annotated[
        float | None,
        Option(
            "--reweight",
            metavar="IDENTITY",
            help="Downweight sequences with at least this identity to others, such as 0.8.",
        ),
    ] = None,
    hyperparameters: Annotated[Hyperparameters, OptionGroup(Hyperparameters)],
    resume: Annotated[
        bool, Option("--resume", help="Resume from MODEL.checkpoint if it exists.")
    ] = False,
    checkpoint_interval: Annotated[
        float,
        Option("--checkpoint-every", min=0, metavar="SECONDS", help="Checkpoint interval."),
        ParameterAliases(("every",)),
    ] = 60,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Do not report progress.")] = False,
    read_options: options.ReadFlags,
) -> None:
    """Train a classifier or regressor if there is a target, and an unsupervised model otherwise.

    Hyperparameters that are not set are derived from the data.
    """
    from deepbelief.cli import output_checks, speech
    from deepbelief.cli.training_data import TableTrainingData
    from deepbelief.speech.corpus import is_speech_location

    output_checks.check_model_output_path(output_path, pretrained, *inputs.list_locations())
    if is_rank_zero() and not is_stream_path(output_path):
        command_context.with_resource(lock_output(output_path))
    layer_sizes = _parse_layer_sizes(hidden_layer_sizes)
    pretrained_model = None if pretrained is None else deepbelief.load(pretrained)
    parameters = {**vars(hyperparameters), "pretrained": pretrained_model, "verbose": not quiet}

    training_data: speech.SpeechTrainingData | TableTrainingData
    if is_speech_location(inputs.data):
        table_flags = {
            "--target": inputs.target,
            "--task": task,
            "--categorical": categorical,
            "--reweight": identity,
            "--model": None if model_kind is ModelKind.DBN else model_kind,
        }
        speech.check_no_table_flags(read_options, table_flags)
        training_data = speech.SpeechTrainingData(inputs)
        model = training_data.get_model_class()(layer_sizes or "auto")
    else:
        training_data = TableTrainingData(
            inputs, read_options, options.parse_column_list(categorical), pretrained_model, identity
        )
        task = _resolve_task(task, training_data.table, bool(inputs.labels), quiet)
        model = _create_model(model_kind, layer_sizes, task)
        parameters["visible"] = training_data.get_visible_kinds(hyperparameters.visible)
    _set_parameters(model, parameters)

    start_time = time.monotonic()
    with open_process_group(), _enable_checkpoints(output_path, resume, checkpoint_interval):
        data_size = training_data.fit_model(model)
        if is_rank_zero():
            model.set_params(verbose="auto").save(output_path)
    if not quiet:
        elapsed_seconds = time.monotonic() - start_time
        print_message(
            f"Trained {type(model).__name__} on {data_size} in {elapsed_seconds:.1f} s. "
            f"Saved {output_path}."
        )
        print_message(_format_validation_score(model))


def _parse_layer_sizes(flag_value: str | None) -> tuple[int, ...]:
    if flag_value is None:
        return ()
    size_strings = [size_string.strip() for size_string in flag_value.split(",")]
    if not all(size_string.isdecimal() and int(size_string) > 0 for size_string in size_strings):
        raise InputError(
            "--hidden must be comma-separated positive integers, such as 500,500,2000; got "
            f"{flag_value!r}."
        )
    return tuple(map(int, size_strings))


def _resolve_task(
    task: Task | None, table: ParsedTable, has_labels_file: bool, quiet: bool
) -> Task | None:
    """Return `task`, or the task inferred from the targets, or None if there are no targets."""
    from deepbelief.io.targets import infer_task

    if not table.targets:
        if task is not None:
            raise InputError("--task requires --target or --labels.")
        return None
    if task is None:
        is_classification, reason = infer_task(table.targets, has_labels_file)
        task = Task.CLASSIFICATION if is_classification else Task.REGRESSION
        if not quiet:
            print_message(f"The task is {task}, because {reason}. Use --task to override.")
    return task


def _create_model(
    kind: ModelKind | None, layer_sizes: tuple[int, ...], task: Task | None
) -> BaseEstimator:
    """Return the unfitted estimator for `--model`, `--hidden` and the task."""
    if kind is None:
        is_deep = task is not None or len(layer_sizes) > 1
        kind = ModelKind.DBN if is_deep else ModelKind.RBM
    hidden_layer_sizes = layer_sizes or "auto"
    match task, kind:
        case None, ModelKind.RBM:
            if len(layer_sizes) > 1:
                raise InputError(
                    f"An RBM has one hidden layer, but --hidden has {len(layer_sizes)} sizes. Use "
                    "--model dbn or --model dbm."
                )
            return deepbelief.RBM(layer_sizes[0] if layer_sizes else "auto")
        case None, ModelKind.DBN:
            return deepbelief.DBN(hidden_layer_sizes)
        case None, ModelKind.DBM:
            return deepbelief.DBM(hidden_layer_sizes)
        case None, ModelKind.AUTOENCODER:
            return deepbelief.DeepAutoencoder(hidden_layer_sizes)
        case None, _:
            raise InputError(f"--model {kind} is a classifier and requires --target or --labels.")
        case Task.CLASSIFICATION, ModelKind.DBN:
            return deepbelief.DBNClassifier(hidden_layer_sizes)
        case Task.CLASSIFICATION, ModelKind.DBM:
            return deepbelief.DBMClassifier(hidden_layer_sizes)
        case Task.CLASSIFICATION, ModelKind.GENERATIVE:
            return deepbelief.GenerativeClassifier(hidden_layer_sizes)
        case Task.REGRESSION, ModelKind.DBN:
            return deepbelief.DBNRegressor(hidden_layer_sizes)
        case _:
            raise InputError(f"--model {kind} does not support {task}. Omit --model or the target.")


def _set_parameters(model: BaseEstimator, parameters: dict[str, object]) -> None:
    """Set the entries of `parameters` that are not None."""
    supported_names = model.get_params(deep=False)
    for name, value in parameters.items():
        if value is None:
            continue
        if name not in supported_names:
            raise InputError(f"`{name}` does not apply to {type(model).__name__}.")
        disables_normalization = name == "normalize" and value == "none"
        model.set_params(**{name: None if disables_normalization else value})


@contextmanager
def _enable_checkpoints(output_path: Path, resume: bool, interval: float) -> Iterator[None]:
    """Checkpoint to MODEL.checkpoint. Without `resume`, an existing checkpoint is renamed."""
    if is_stream_path(output_path):
        # The directory of a device such as /dev/null is not writable.
        yield
        return
    checkpoint_path = add_name_affixes(output_path, suffix=".checkpoint")
    if resume and checkpoint_path.exists():
        print_message(f"Resuming from {checkpoint_path}.")
    elif resume:
        print_message(f"{checkpoint_path} does not exist. Starting a new run.")
    elif checkpoint_path.exists() and is_rank_zero():
        backup_path = checkpoint_path.replace(add_name_affixes(checkpoint_path, suffix=".previous"))
        print_message(
            f"Starting a new run. To resume instead, rename {backup_path} to "
            f"{checkpoint_path.name} and add --resume."
        )
    try:
        with deepbelief.checkpointing(checkpoint_path, interval):
            yield
    except (KeyboardInterrupt, SystemExit, OSError):
        if checkpoint_path.exists():
            print_message(
                f"The checkpoint is in {checkpoint_path}. Add --resume to the same command."
            )
        raise


def _format_validation_score(model: BaseEstimator) -> str:
    from deepbelief.evaluation.diagnostics import BASELINE_DESCRIPTIONS

    scores = model.held_out_
    if scores is None:
        return "No rows were held out, so there is no validation score. Use --validation for one."
    row_unit = "frames" if model.describe_model().is_speech else "rows"
    measure = scores["measure"]
    return (
        f"On {scores['n_rows']} held-out {row_unit}: {measure} {scores['score']:.3f}, against "
        f"{scores['baseline']:.3f} for {BASELINE_DESCRIPTIONS[measure]}."
    )
