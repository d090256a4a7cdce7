"""Migration of file schemas and output formats from format 1 to format 2."""

from deepbelief.serialization.trees import Tree, rename_keys

_FILE_SCHEMA_KEYS = {
    "header": "header",
    "width": "n_columns",
    "row_shape": "row_shape",
    "features": "feature_indices",
    "targets": "target_indices",
    "ids": "id_indices",
    "categorical": "categorical_indices",
    "na": "missing_markers",
    "separator": "separator",
    "decimal": "decimal",
    "date_formats": "date_formats",
    "target_form": "target_type",
}


def migrate_output_format(v1_output_format: Tree) -> Tree:
    output_format = rename_keys(v1_output_format, {"steps": "inverse_resolution"})
    v1_types = output_format.pop("forms")
    output_format["logical_types"] = [
        "integer" if v1_type == "whole" else v1_type for v1_type in v1_types
    ]
    return output_format


def derive_column_types(v1_output_format: Tree) -> list[Tree]:
    """Return the column types of a format-1 model, which stored no notation per column."""
    notation: Tree = dict.fromkeys(("decimal", "date_format", "time_zone", "first_year"))
    return [
        notation | {"logical_type": logical_type, "missing_markers": ()}
        for logical_type in migrate_output_format(v1_output_format)["logical_types"]
    ]


def migrate_file_schema(v1_schema: Tree) -> Tree:
    return rename_keys({"target_form": None} | v1_schema, _FILE_SCHEMA_KEYS)
