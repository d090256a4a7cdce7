"""`deepbelief impute`."""

from typing import Annotated

from typer import Option

import deepbelief
from deepbelief.cli import options
from deepbelief.cli.console import print_message
from deepbelief.exceptions import InputError


def impute_table(
    model_path: options.ModelPath,
    data: options.DataLocation,
    *,
    output_path: options.TableOutputPath = None,
    n_draws: Annotated[
        int | None,
        Option("--draws", min=1, help="Number of sampled completions. Default: a point estimate."),
    ] = None,
    random_state: options.Seed = None,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Write the table with its missing values imputed and all other cells unchanged."""
    from deepbelief.cli import file_io, output_checks
    from deepbelief.io.cell_patching import PatchableTable
    from deepbelief.io.writers import check_table_shape, write_table

    if random_state is not None and n_draws is None:
        raise InputError("--seed requires --draws, because the point estimate is deterministic.")
    output_checks.check_table_output_path(output_path, model_path, data)
    model = file_io.load_model(model_path, device)
    imputer = deepbelief.RBMImputer.from_rbm(file_io.get_rbm(model, model_path))
    input_schema = file_io.get_input_schema(model)
    table = PatchableTable(data, read_options, input_schema, output_path)
    X = file_io.attach_column_names(table.values, input_schema)
    check_table_shape(output_path, n_rows=X.shape[0] * (n_draws or 1), n_columns=X.shape[1])
    if n_draws is None:
        patches = imputer.impute_cells(X)
        output_tables = iter([table.apply_patches(patches)])
    else:
        draws = imputer.sample_cells(X, n_draws, random_state=random_state)
        patches = draws[0]
        output_tables = table.iter_draws(draws)
    print_message(f"Imputed {sum(len(patch.rows) for patch in patches)} cells.")
    write_table(output_path, output_tables, table.dialect)
