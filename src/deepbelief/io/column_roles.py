"""Assignment of the columns of a file to features, targets and identifiers."""

from collections.abc import Sequence
from typing import NamedTuple

from deepbelief.exceptions import DataFormatError, InputError
from deepbelief.io.base_reader import Reader
from deepbelief.io.file_schema import FileSchema, InputSchema
from deepbelief.io.options import ReadOptions

_MAX_LISTED_NAMES = 20


class ColumnRoles(NamedTuple):
    """The column indices of each role."""

    features: list[int | None]
    """None for a feature that the model ignores."""
    targets: list[int]
    ids: list[int]
    target_type: str | None = None


class _ColumnMatch(NamedTuple):
    feature_indices: list[int | None]
    index_map: dict[int, int]
    """The map from column indices in the training file to column indices in this file."""


def assign_roles(
    reader: Reader,
    options: ReadOptions,
    targets: Sequence[str] = (),
    input_schema: InputSchema | None = None,
    require_targets: bool = False,
) -> ColumnRoles:
    """Assign a role to the columns of `reader`.

    Without `input_schema`, each column that is not a target, an identifier or ignored is a feature.
    With it, features are matched by name if `reader` and `input_schema` both have names, and
    otherwise by index. Identifiers default to those of the training file, as do targets if
    `require_targets` is true.
    """
    target_indices = _find_columns(reader, targets)
    id_indices = _find_columns(reader, options.id)
    excluded_indices = {*target_indices, *id_indices, *_find_columns(reader, options.ignore)}
    remaining_indices = [
        index for index in range(reader.n_columns) if index not in excluded_indices
    ]
    if input_schema is None:
        if not remaining_indices:
            raise InputError("no feature column remains after `target`, `id` and `ignore`")
        return ColumnRoles(list(remaining_indices), target_indices, id_indices)

    if reader.names and input_schema.names:
        match = _match_columns_by_name(reader.names, input_schema.names, input_schema)
    else:
        match = _match_columns_by_index(reader.n_columns, remaining_indices, input_schema)
    feature_indices = [
        None if column_type is None else index
        for index, column_type in zip(match.feature_indices, input_schema.column_types, strict=True)
    ]
    schema = input_schema.file_schema
    if schema is None:
        return ColumnRoles(feature_indices, target_indices, id_indices)
    if require_targets and not target_indices:
        target_indices = _map_training_targets(schema, match.index_map)
    if not id_indices:
        id_indices = [
            match.index_map[index] for index in schema.id_indices if index in match.index_map
        ]
    return ColumnRoles(feature_indices, target_indices, id_indices, schema.target_type)


def find_column(reader: Reader, column: str) -> int:
    """Return the index of `column`, which is a name or else an index that may be negative."""
    names = reader.names or []
    index = _find_name(names, column)
    if index is not None:
        return index
    if column.removeprefix("-").isdecimal() and -reader.n_columns <= int(column) < reader.n_columns:
        return int(column) % reader.n_columns
    header = f"The columns are {names[:_MAX_LISTED_NAMES]}" if names else "There is no header"
    raise InputError(
        f"the file has no column {column!r}. {header}, and valid indices are 0 to "
        f"{reader.n_columns - 1}"
    )


def _find_columns(reader: Reader, columns: Sequence[str]) -> list[int]:
    """Return the distinct indices of `columns`, in order."""
    return list(dict.fromkeys(find_column(reader, column) for column in columns))


def _find_name(names: Sequence[str], name: str) -> int | None:
    """Return the index of `name`, or of the only name that differs in case or spacing alone."""
    if name in names:
        return names.index(name)
    normalized_name = " ".join(name.split()).casefold()
    matching_indices = [
        index for index, candidate in enumerate(names) if candidate.casefold() == normalized_name
    ]
    return matching_indices[0] if len(matching_indices) == 1 else None


def _match_columns_by_name(
    names: list[str], feature_names: Sequence[str], input_schema: InputSchema
) -> _ColumnMatch:
    index_by_name = {name: index for index, name in enumerate(names)}  # Avoids quadratic time.
    feature_indices = [
        index_by_name[name] if name in index_by_name else _find_name(names, name)
        for name in feature_names
    ]
    features = zip(feature_names, feature_indices, input_schema.column_types, strict=True)
    missing_names = [
        name for name, index, column_type in features if index is None and column_type is not None
    ]
    if missing_names:
        raise DataFormatError(
            f"the file lacks the columns {missing_names[:_MAX_LISTED_NAMES]}, which the model "
            "requires"
        )

    index_map = {}
    schema = input_schema.file_schema
    if schema is not None and schema.header:
        for training_index in (*schema.target_indices, *schema.id_indices):
            index = _find_name(names, schema.header[training_index])
            if index is not None:
                index_map[training_index] = index
    return _ColumnMatch(feature_indices, index_map)


def _match_columns_by_index(
    n_columns: int, remaining_indices: list[int], input_schema: InputSchema
) -> _ColumnMatch:
    """Match the features alone, or the training file's columns with or without the targets."""
    n_features = len(input_schema.column_types)
    schema = input_schema.file_schema
    is_selected_by_options = len(remaining_indices) == n_features < n_columns
    if schema and len(schema.feature_indices) == n_features and not is_selected_by_options:
        all_indices = list(range(schema.n_columns))
        non_target_indices = [index for index in all_indices if index not in schema.target_indices]
        for training_indices in (all_indices, non_target_indices):
            if len(training_indices) == n_columns:
                index_map = dict(zip(training_indices, range(n_columns), strict=True))
                feature_indices = [
                    None if index is None else index_map[index] for index in schema.feature_indices
                ]
                return _ColumnMatch(feature_indices, index_map)
    if len(remaining_indices) != n_features:
        raise DataFormatError(
            f"the file has {len(remaining_indices)} columns, but the model expects {n_features}"
        )
    return _ColumnMatch(list(remaining_indices), {})


def _map_training_targets(schema: FileSchema, index_map: dict[int, int]) -> list[int]:
    for index in schema.target_indices:
        if index not in index_map:
            name = schema.header[index] if schema.header else index
            raise DataFormatError(
                f"the file lacks the target column {name!r}. Specify `target` or `labels`"
            )
    return [index_map[index] for index in schema.target_indices]
