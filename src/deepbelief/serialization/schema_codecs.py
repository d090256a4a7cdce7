"""Serialization of file schemas and output formats. The keys are part of the file format."""

from deepbelief.data.column_type import ColumnType, Notation
from deepbelief.io.file_schema import FileSchema
from deepbelief.preprocessing.column_schema import OutputFormat
from deepbelief.serialization.trees import Tree, consume_keys

_DATAFRAME_LIBRARIES = ("pandas", "polars", "pyarrow")


def encode_column_types(column_types: list[ColumnType]) -> list[Tree]:
    return [
        {
            "logical_type": logical_type,
            "decimal": notation.decimal,
            "date_format": notation.date_format,
            "time_zone": notation.time_zone,
            "first_year": notation.first_year,
            "missing_markers": notation.missing_markers,
        }
        for logical_type, notation, _ in column_types
    ]


def decode_column_types(trees: list[Tree]) -> list[ColumnType]:
    return list(map(_decode_column_type, trees))


def _decode_column_type(tree: Tree) -> ColumnType:
    with consume_keys(tree) as node:
        notation = Notation(
            node.pop("decimal"),
            node.pop("date_format"),
            node.pop("time_zone"),
            node.pop("first_year"),
            tuple(node.pop("missing_markers")),
        )
        return ColumnType(node.pop("logical_type"), notation)


def encode_output_format(output_format: OutputFormat) -> Tree:
    return {
        "origin": output_format.origin,
        "logical_types": output_format.logical_types,
        "inverse_resolution": output_format.inverse_resolution,
        "low": output_format.low,
        "high": output_format.high,
    }


def decode_output_format(tree: Tree) -> OutputFormat:
    with consume_keys(tree) as node:
        origin = node.pop("origin")
        return OutputFormat(
            # `origin` is imported as a module, so it is restricted to `_DATAFRAME_LIBRARIES`.
            origin if origin in ("array", *_DATAFRAME_LIBRARIES) else "file",
            node.pop("logical_types"),
            node.pop("inverse_resolution"),
            node.pop("low"),
            node.pop("high"),
        )


def encode_file_schema(schema: FileSchema) -> Tree:
    return {
        "header": schema.header,
        "n_columns": schema.n_columns,
        "row_shape": schema.row_shape,
        "feature_indices": schema.feature_indices,
        "target_indices": schema.target_indices,
        "id_indices": schema.id_indices,
        "categorical_indices": schema.categorical_indices,
        "missing_markers": schema.missing_markers,
        "separator": schema.separator,
        "decimal": schema.decimal,
        "date_formats": schema.date_formats,
        "target_type": schema.target_type,
    }


def decode_file_schema(tree: Tree) -> FileSchema:
    with consume_keys(tree) as node:
        return FileSchema(
            header=node.pop("header"),
            n_columns=node.pop("n_columns"),
            row_shape=node.pop("row_shape"),
            feature_indices=node.pop("feature_indices"),
            target_indices=node.pop("target_indices"),
            id_indices=node.pop("id_indices"),
            categorical_indices=node.pop("categorical_indices"),
            missing_markers=node.pop("missing_markers"),
            separator=node.pop("separator"),
            decimal=node.pop("decimal"),
            date_formats=node.pop("date_formats"),
            target_type=node.pop("target_type"),
        )
