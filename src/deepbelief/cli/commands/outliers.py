"""`deepbelief outliers`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

import deepbelief
from deepbelief.cli import options
from deepbelief.cli.console import print_message

if TYPE_CHECKING:
    import numpy as np

    from deepbelief.data.column_table import RawRows
    from deepbelief.io.file_schema import FileSchema


_MAX_LISTED_COLUMNS = 3
# A column is listed if its contribution exceeds this fraction of the row's largest.
_MIN_RELATIVE_CONTRIBUTION = 1 / 3


def detect_outliers(
    model_path: options.ModelPath,
    data: options.DataLocation,
    *,
    output_path: options.TableOutputPath = None,
    contamination: Annotated[
        float | None,
        Option(help="Fraction of the model's samples that count as outliers. Default: 0.01."),
    ] = None,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Score each row, negative for an outlier, and list the columns that contribute most."""
    import numpy as np

    from deepbelief.cli import file_io, output_checks
    from deepbelief.data.column_table import select_rows
    from deepbelief.io.writers import OutputTable

    output_checks.check_table_output_path(output_path, model_path, data)
    model = file_io.load_model(model_path, device)
    rbm = file_io.get_rbm(model, model_path)
    if contamination is not None:
        detector = deepbelief.RBMOutlierDetector.from_rbm(rbm, contamination=contamination)
    elif isinstance(model, deepbelief.RBMOutlierDetector):
        detector = model
    else:
        detector = deepbelief.RBMOutlierDetector.from_rbm(rbm)
    table = file_io.read_input_table(data, read_options, file_io.get_input_schema(model))
    feature_names = _get_feature_names(table.file_schema)
    outlier_count = 0

    def score_chunk(X: RawRows) -> OutputTable:
        nonlocal outlier_count
        scores = detector.decision_function(X)
        is_outlier = scores < 0
        outlier_indices = np.flatnonzero(is_outlier)
        outlier_count += len(outlier_indices)
        column_lists = [""] * len(scores)
        if len(outlier_indices) > 0:
            contributions = detector.contributions(select_rows(X, outlier_indices))
            for row_index, row_contributions in zip(outlier_indices, contributions, strict=True):
                column_lists[row_index] = _format_top_columns(row_contributions, feature_names)
        columns = [is_outlier.astype(int).tolist(), column_lists]
        return OutputTable(["outlier", "columns", "score"], columns, scores[:, None])

    file_io.write_row_results(output_path, table, score_chunk)
    print_message(f"{outlier_count} of {table.values.shape[0]} rows are outliers.")


def _get_feature_names(schema: FileSchema) -> list[str]:
    """Return the name of each feature in the input file, or its index if there is no header."""
    return [
        schema.header[index] if schema.header and index is not None else str(index)
        for index in schema.feature_indices
    ]


def _format_top_columns(contributions: np.ndarray, feature_names: list[str]) -> str:
    """Join the names of the columns with the largest positive `contributions` in one row."""
    threshold = max(_MIN_RELATIVE_CONTRIBUTION * contributions.max(), 0)
    top_indices = (-contributions).argsort()[:_MAX_LISTED_COLUMNS]
    names = [feature_names[index] for index in top_indices if contributions[index] > threshold]
    return " + ".join(names)
