"""`deepbelief transform`."""

from typing import Annotated

from typer import Option

import deepbelief
from deepbelief.cli import options
from deepbelief.exceptions import InputError


def transform_rows(
    model_path: options.ModelPath,
    data: options.DataLocation,
    *,
    output_path: options.TableOutputPath = None,
    layer: Annotated[
        int, Option(metavar="N", help="Index of the hidden layer: 0 is the first, -1 the last.")
    ] = -1,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Compute the activations of a hidden layer for each row."""
    from deepbelief.cli import file_io, output_checks
    from deepbelief.data.column_table import RawRows
    from deepbelief.io.writers import OutputTable

    output_checks.check_table_output_path(output_path, model_path, data)
    model = file_io.load_model(model_path, device)
    input_schema = file_io.get_input_schema(model)
    estimator = model.describe_model().row_estimator
    if isinstance(estimator, deepbelief.RBM) and layer not in (0, -1):
        raise InputError(f"An RBM has one hidden layer, so --layer must be 0 or -1; got {layer}.")

    def compute_activations(X: RawRows) -> OutputTable:
        match estimator:
            case deepbelief.RBM():
                activations = estimator.transform(X)
            case deepbelief.DBN() | deepbelief.DBM() | deepbelief.DeepAutoencoder():
                activations = estimator.transform(X, layer=layer)
            case _:
                activations = estimator.hidden_features(X, layer=layer)
        column_names = [f"h{index}" for index in range(activations.shape[1])]
        return OutputTable(column_names, numbers=activations)

    table = file_io.read_input_table(data, read_options, input_schema)
    file_io.write_row_results(output_path, table, compute_activations)
