"""`deepbelief export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import deepbelief
from deepbelief.cli import options
from deepbelief.cli.console import print_message


def export_model(
    model_path: options.ModelPath,
    *,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="FILE.onnx", help="The ONNX file to write.")
    ],
) -> None:
    """Write an ONNX model that scales its input and computes probabilities, targets or features."""
    from deepbelief.cli import output_checks

    output_checks.check_onnx_output_path(output_path, model_path)
    model = deepbelief.load(model_path)
    if isinstance(model, deepbelief.RBMImputer | deepbelief.RBMOutlierDetector):
        model = model.rbm_
    model.to_onnx(output_path)
    print_message(f"Saved {output_path}. Its metadata list the input and output columns.")
