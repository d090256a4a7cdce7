"""Loading of models, reading of input tables and writing of per-row results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

import deepbelief
from deepbelief.cli.console import print_message
from deepbelief.data.column_table import ColumnTable, RawRows, select_rows
from deepbelief.exceptions import InputError
from deepbelief.io.file_schema import InputSchema
from deepbelief.io.options import ReadOptions
from deepbelief.io.table_reading import ParsedTable, parse_table, read_labels
from deepbelief.io.targets import (
    get_class_labels,
    get_labeled_mask,
    get_regression_targets,
    match_class_labels,
)
from deepbelief.io.writers import OutputTable, check_table_shape, write_table


def load_model(model_path: Path, device: str) -> BaseEstimator:
    """Load a model that reports its progress even if standard error is not a terminal."""
    model = deepbelief.load(model_path, device)
    model.set_params(verbose=True)
    return model


def get_rbm(model: BaseEstimator, model_path: Path) -> deepbelief.RBM:
    """Return `model` if it is an RBM, or the RBM of an imputer or an outlier detector."""
    rbm = model.describe_model().row_estimator
    if not isinstance(rbm, deepbelief.RBM):
        raise InputError(
            f"This command requires an RBM, but {model_path} is a {type(model).__name__}. Train "
            "one with --model rbm and no target."
        )
    return rbm


def get_input_schema(model: BaseEstimator) -> InputSchema:
    """Return the columns that `model` requires of an input table."""
    description = model.describe_model()
    if description.is_speech:
        raise InputError(
            f"{type(model).__name__} is a speech model and does not accept tables. It supports "
            "predict, evaluate, report and export."
        )
    column_names = [name for name in description.column_names if isinstance(name, str)]
    return InputSchema.from_column_schema(
        column_names or None, model.encoder_.schema, model.file_schema_
    )


def read_input_table(
    location: str,
    read_options: ReadOptions,
    input_schema: InputSchema | None,
    *,
    target_columns: Sequence[str] | None = None,
    labels_location: str | None = None,
    categorical_columns: Sequence[str] = (),
    require_targets: bool = False,
    unknown_as_missing: bool = False,
) -> ParsedTable:
    """Read the columns of `input_schema`, or all columns if it is None.

    Targets come from `target_columns` or `labels_location`. If neither is given and
    `require_targets` is true, they come from the target columns of the training file.
    """
    if target_columns and labels_location:
        raise InputError("--target and --labels are mutually exclusive.")
    if labels_location:
        read_options = replace(
            read_options, shared_options=[*read_options.shared_options, "encoding"]
        )
    table = parse_table(
        location,
        read_options,
        target_columns or (),
        input_schema,
        categorical=categorical_columns,
        require_targets=require_targets and not labels_location,
        unknown_as_missing=unknown_as_missing,
    )
    if labels_location:
        targets = read_labels(labels_location, table.values.shape[0], read_options)
        table = table._replace(targets=targets)
    return table._replace(values=attach_column_names(table.values, input_schema))


def attach_column_names(X: RawRows, input_schema: InputSchema | None) -> RawRows:
    """Return `X` with the column names of `input_schema`, if it was matched by column index.

    An estimator that was fitted with column names warns about input that has none.
    """
    if input_schema is None or not input_schema.names or isinstance(X, ColumnTable):
        return X
    return replace(ColumnTable.from_array(X), names=list(input_schema.names))


def select_labeled_rows(
    table: ParsedTable, *, is_classification: bool, unlabeled_outcome: str = "are excluded"
) -> tuple[RawRows, np.ndarray]:
    """Return X and y for the rows of `table` that have a target.

    The message about unlabeled rows ends with `unlabeled_outcome`.
    """
    is_labeled = get_labeled_mask(table.targets)
    if not is_labeled.any():
        raise InputError(f"No row has a value for the target {', '.join(table.targets)}.")
    get_targets = get_class_labels if is_classification else get_regression_targets
    y = get_targets(table.targets, is_labeled)
    if is_labeled.all():
        return table.values, y
    print_message(f"{np.count_nonzero(~is_labeled)} rows have no target and {unlabeled_outcome}.")
    return select_rows(table.values, np.flatnonzero(is_labeled)), y


def select_known_classes(
    X: RawRows, y: np.ndarray, classes: np.ndarray
) -> tuple[RawRows, np.ndarray]:
    """Return the rows whose label matches one of `classes`, with y mapped to `classes`."""
    class_indices = match_class_labels(y, classes)
    row_indices = np.flatnonzero(class_indices >= 0)
    return select_rows(X, row_indices), classes[class_indices[row_indices]]


def write_row_results(
    output_path: Path | None, table: ParsedTable, compute_results: Callable[[RawRows], OutputTable]
) -> None:
    """Write `compute_results` of each chunk of `table`, after the identifier columns.

    The output has the field separator and the decimal separator of the input file.
    """
    check_table_shape(output_path, n_rows=table.values.shape[0])

    def iter_results() -> Iterator[OutputTable]:
        for chunk in table.iter_chunks():
            yield prepend_columns(chunk.ids, compute_results(chunk.values))

    write_table(output_path, iter_results(), table.dialect)


def prepend_columns(
    columns: Mapping[str, Sequence[object]], output_table: OutputTable
) -> OutputTable:
    """Return `output_table` with `columns` inserted before its first column."""
    column_names = [*columns, *(output_table.names or ())]
    return OutputTable(
        column_names, [*columns.values(), *output_table.columns], output_table.numbers
    )
