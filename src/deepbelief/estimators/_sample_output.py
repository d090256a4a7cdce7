"""Conversion of samples to the array or data frame type that `container` selects."""

from typing import Any, Literal

from deepbelief.data.column_table import ColumnTable
from deepbelief.data.dataframes import convert_to_dataframe
from deepbelief.estimators._constraints import allow_options
from deepbelief.estimators._input_validation import InputColumns

type Container = Literal["auto", "array", "pandas", "polars", "pyarrow"]


def resolve_container(container: Container, columns: InputColumns) -> str:
    """Return "array" or a data frame library. "auto" selects the training data's type."""
    allow_options("auto", "array", "pandas", "polars", "pyarrow").check_value(
        "container", container
    )
    if container != "auto":
        return container
    output_format = columns.encoder.schema.output_format
    if output_format is None or output_format.origin in ("file", "array"):
        return "array"
    return output_format.origin


def convert_samples(samples: ColumnTable, columns: InputColumns, container: str) -> Any:
    if container == "array":
        return samples.to_array()
    names = None if columns.feature_names is None else list(columns.feature_names)
    if names is None and container != "pandas":  # Only pandas supports integer labels.
        names = list(map(str, columns.names))
    return convert_to_dataframe(samples, container, names)
