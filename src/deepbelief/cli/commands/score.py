"""`deepbelief score`."""

from deepbelief.cli import options
from deepbelief.exceptions import InputError


def score_rows(
    model_path: options.ModelPath,
    data: options.DataLocation,
    *,
    output_path: options.TableOutputPath = None,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Compute each row's log-likelihood in nats, or its squared error under an autoencoder."""
    from deepbelief.cli import file_io, output_checks
    from deepbelief.data.column_table import RawRows
    from deepbelief.io.writers import OutputTable

    output_checks.check_table_output_path(output_path, model_path, data)
    model = file_io.load_model(model_path, device)
    description = model.describe_model()
    if description.is_supervised:
        raise InputError(f"{model_path} was trained on targets. Use predict or evaluate.")

    def compute_scores(X: RawRows) -> OutputTable:
        scores = description.row_estimator.score_samples(X)[:, None]
        if description.task == "reconstruction":
            return OutputTable(["squared_error"], numbers=-scores)
        return OutputTable(["log_likelihood"], numbers=scores)

    table = file_io.read_input_table(data, read_options, file_io.get_input_schema(model))
    file_io.write_row_results(output_path, table, compute_scores)
