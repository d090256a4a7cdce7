"""`deepbelief report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepbelief.cli import options
from deepbelief.cli.console import print_message
from deepbelief.exceptions import InputError


def write_report(
    model_path: options.ModelPath,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Test rows that were not used in training.")
    ] = None,
    *,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="FILE.html", help="The HTML file to write.")
    ],
    target: options.TargetColumns = None,
    labels: options.LabelsLocation = None,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Write an HTML report with the metrics, figures and diagnostics of a model."""
    import numpy as np

    from deepbelief import plot
    from deepbelief.cli import file_io, output_checks
    from deepbelief.cli.evaluation_data import read_evaluation_data

    if data is None and (target or labels):
        raise InputError("--target and --labels require DATA.")
    output_checks.check_html_output_path(output_path, model_path, data, labels)
    model = file_io.load_model(model_path, device)
    X = None
    y = None
    if data is not None:
        X, y, _ = read_evaluation_data(model, [data], read_options, target, labels)
        if y is not None and model.describe_model().task == "classification":
            X, y = file_io.select_known_classes(X, np.asarray(y), model.classes_)
    plot.report(model, output_path, X, y, model_path.name)
    print_message(f"Saved {output_path}.")
