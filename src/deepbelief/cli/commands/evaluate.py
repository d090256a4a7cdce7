"""`deepbelief evaluate`."""

import json
from typing import Annotated

from typer import Option

import deepbelief
from deepbelief.cli import options
from deepbelief.cli.console import print_message, print_table
from deepbelief.cli.process_group import is_rank_zero, open_process_group
from deepbelief.exceptions import InputError

_MAX_DISPLAYED_CLASSES = 30
_MAX_LABEL_LENGTH = 20


def evaluate_model(
    model_path: options.ModelPath,
    data: options.DataLocations,
    *,
    target: options.TargetColumns = None,
    labels: options.LabelsLocation = None,
    reverse_ais: Annotated[
        bool, Option("--bracket", help="Add a conservative log-likelihood from reverse AIS.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of CSV.")] = False,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Compute accuracy, R2, log-likelihood in nats per row, or an autoencoder's squared error."""
    from deepbelief.cli import file_io
    from deepbelief.cli.evaluation_data import read_evaluation_data
    from deepbelief.io.writers import OutputTable, write_table

    model = file_io.load_model(model_path, device)
    description = model.describe_model()
    if not description.is_supervised and (target or labels):
        raise InputError(
            f"{model_path} was trained without targets, so --target and --labels do not apply."
        )
    with open_process_group():
        X, y, target_names = read_evaluation_data(model, data, read_options, target, labels)
        if description.is_supervised and y is None:
            raise InputError(f"Evaluating {model_path} requires --target or --labels.")
        metrics = deepbelief.evaluate(
            model, X, y, reverse_ais=reverse_ais, target_names=target_names
        )
    if not is_rank_zero():
        return
    if description.score_is_bound:
        print_message("For a deep model, log_likelihood is the variational lower bound.")
    if as_json:
        print(json.dumps(metrics))
        return
    if "confusion_matrix" in metrics:
        _print_confusion_matrix(metrics.pop("classes"), metrics.pop("confusion_matrix"))
    write_table(None, OutputTable(list(metrics), [[value] for value in metrics.values()]))


def _print_confusion_matrix(classes: list[object], confusion_matrix: list[list[int]]) -> None:
    if len(classes) > _MAX_DISPLAYED_CLASSES:
        return
    labels = [str(label)[:_MAX_LABEL_LENGTH] for label in classes]
    rows = [
        [label, *row_counts] for label, row_counts in zip(labels, confusion_matrix, strict=True)
    ]
    print_table(["true \\ predicted", *labels], rows)
