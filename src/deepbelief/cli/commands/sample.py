"""`deepbelief sample`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import deepbelief
from deepbelief.cli import options
from deepbelief.exceptions import InputError

if TYPE_CHECKING:
    import numpy as np
    from sklearn.base import BaseEstimator

    from deepbelief.io.file_schema import InputSchema


_DEFAULT_SAMPLE_COUNT = 10
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def sample_rows(
    model_path: options.ModelPath,
    *,
    n: Annotated[
        int | None,
        Option("-n", min=1, help="Number of rows. Default: 10, or one per row of --given."),
    ] = None,
    given: Annotated[
        str | None,
        Option(metavar="FILE", help="Rows for an RBM or DBM to complete; ? marks a missing value."),
    ] = None,
    label: Annotated[
        str | None, Option(help="The class to sample, for a generative classifier.")
    ] = None,
    output_path: options.TableOutputPath = None,
    random_state: options.Seed = None,
    device: options.Device = "cpu",
    read_options: options.ReadFlags,
) -> None:
    """Sample rows from a generative model. Sequences are written as FASTA; -o FILE.png plots."""
    from deepbelief.cli import file_io, output_checks
    from deepbelief.io.writers import check_table_shape, is_fasta_path

    if output_path is not None and (is_fasta_path(output_path) or _is_image_path(output_path)):
        output_checks.check_output_path(output_path, model_path, given)
    else:
        output_checks.check_table_output_path(output_path, model_path, given)
    model = file_io.load_model(model_path, device)
    _check_model(model, model_path, given, label)
    input_schema = file_io.get_input_schema(model)
    estimator = model.describe_model().row_estimator

    n_given_rows = 1
    condition_arguments: dict[str, object] = {}
    if given is not None:
        table = file_io.read_input_table(given, read_options, input_schema, unknown_as_missing=True)
        condition_arguments["given"] = table.values
        n_given_rows = table.values.shape[0]
    if label is not None:
        classes_by_name = {str(value): value for value in estimator.classes_}
        condition_arguments["label"] = classes_by_name.get(label, label)
    if n is None:
        n = _DEFAULT_SAMPLE_COUNT if given is None else 1
    check_table_shape(output_path, n_rows=n * n_given_rows, n_columns=estimator.n_features_in_)
    samples = estimator.sample(
        n, **condition_arguments, random_state=random_state, container="array"
    )

    if output_path is not None and _is_image_path(output_path):
        from deepbelief.plot.sample_grids import save_rows

        save_rows(estimator, file_io.attach_column_names(samples, input_schema), output_path)
    else:
        _write_samples(output_path, samples, input_schema)


def _is_image_path(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def _check_model(
    model: BaseEstimator, model_path: Path, given: str | None, label: str | None
) -> None:
    """Raise `InputError` if `model` does not support the requested kind of sampling."""
    description = model.describe_model()
    class_name = type(model).__name__
    if not description.can_sample:
        raise InputError(
            f"{model_path} is a {class_name}, which cannot be sampled. Train a model with --model "
            "rbm, dbn, dbm or generative."
        )
    if label is not None and not isinstance(model, deepbelief.GenerativeClassifier):
        raise InputError(
            f"--label requires a model trained with --model generative, but {model_path} is a "
            f"{class_name}."
        )
    if given is not None and not description.can_condition:
        raise InputError(f"--given requires an RBM or a DBM, but {model_path} is a {class_name}.")


def _write_samples(
    output_path: Path | None, samples: np.ndarray, input_schema: InputSchema
) -> None:
    """Write FASTA, or a table with the column names and the separators of the training file."""
    from deepbelief.io.fasta import write_alignment
    from deepbelief.io.options import Dialect
    from deepbelief.io.writers import OutputTable, is_fasta_path, write_table

    file_schema = input_schema.file_schema
    if output_path is None:
        has_header = file_schema is not None and bool(file_schema.header)
        writes_fasta = samples.dtype == "U1" and not has_header
    else:
        writes_fasta = is_fasta_path(output_path)
    if writes_fasta:
        write_alignment(output_path, samples)
        return
    column_names = input_schema.names or [f"x{index}" for index in range(samples.shape[1])]
    if samples.dtype.kind == "f":
        output_table = OutputTable(column_names, numbers=samples)
    else:
        output_table = OutputTable(column_names, samples.T.tolist())
    dialect = Dialect()
    if file_schema is not None:
        dialect = Dialect(file_schema.separator, file_schema.decimal or ".")
    write_table(output_path, output_table, dialect)
