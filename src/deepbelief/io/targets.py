"""Converting the target columns of a file to class labels or regression targets."""

import warnings
from collections.abc import Mapping

import numpy as np

from deepbelief.data.column_table import Column, format_value, normalize_category
from deepbelief.exceptions import InputError

_MAX_INTEGER_CLASSES = 20
_MIN_ROWS_PER_CLASS = 4
_MAX_LISTED_LABELS = 10


def infer_task(targets: Mapping[str, Column], is_label_file: bool) -> tuple[bool, str]:
    """Return whether `targets` suggest classification, and the reason as a clause.

    Text and binary targets are classes. Integers are classes if they average at least
    `_MIN_ROWS_PER_CLASS` rows per distinct value and, unless `is_label_file`, have at most
    `_MAX_INTEGER_CLASSES` distinct values.
    """
    if len(targets) > 1:
        return False, f"there are {len(targets)} targets"
    ((name, column),) = targets.items()
    observed_values = column.numbers[~np.isnan(column.numbers)]
    n_distinct = len(np.unique(observed_values))
    max_classes = len(observed_values) / _MIN_ROWS_PER_CLASS
    if column.categories is not None or n_distinct <= 2:
        is_classification = True
    elif (observed_values != np.rint(observed_values)).any():
        is_classification = False
    elif is_label_file and n_distinct < max_classes:
        is_classification = True
    else:
        is_classification = n_distinct <= min(_MAX_INTEGER_CLASSES, max_classes)
    reason_prefix = "the labels have" if is_label_file else f"{name!r} has"
    value_kind = "strings" if column.logical_type == "text" else "values"
    return is_classification, f"{reason_prefix} {n_distinct} distinct {value_kind}"


def get_labeled_mask(targets: Mapping[str, Column]) -> np.ndarray:
    """Return a boolean mask of the rows in which no target is missing."""
    return ~np.any([np.isnan(column.numbers) for column in targets.values()], axis=0)


def get_regression_targets(targets: Mapping[str, Column], rows: np.ndarray) -> np.ndarray:
    """Return the targets of `rows` in float64, as a vector if there is one target."""
    for name, column in targets.items():
        if column.categories is not None or column.logical_type in ("date", "time"):
            example_value = column._replace(numbers=column.numbers[rows][:1]).to_list()[0]
            raise InputError(
                f"Regression requires numeric targets; {name!r} contains {str(example_value)!r}."
            )
    values = np.stack([column.numbers[rows] for column in targets.values()], axis=1, dtype=float)
    return values if len(targets) > 1 else values[:, 0]


def get_class_labels(targets: Mapping[str, Column], rows: np.ndarray) -> np.ndarray:
    """Return the labels of `rows`. Integers and booleans keep their type; others become strings."""
    if len(targets) > 1:
        raise InputError(
            f"Classification requires one target; got {len(targets)}. Use `task='regression'` for "
            "several targets."
        )
    (column,) = targets.values()
    distinct_values, inverse_indices = np.unique(column.numbers[rows], return_inverse=True)
    labels = column._replace(numbers=distinct_values).to_list()
    if all(map(_is_exact_integer, labels)):
        dtype = bool if column.logical_type == "boolean" else np.int64
        return np.array(labels, dtype)[inverse_indices]
    return np.array(list(map(format_value, labels)))[inverse_indices]


def _is_exact_integer(value: object) -> bool:
    if isinstance(value, float):
        return value.is_integer() and abs(value) < 2**53
    return isinstance(value, int)


def match_class_labels(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the index of each label in `classes`, or -1, with a warning, for an unknown label.

    A label also matches the only class that is equal to it after `normalize_category`.
    """
    class_names = list(map(format_value, classes.tolist()))
    normalized_classes = list(map(normalize_category, class_names))
    distinct_labels, inverse_indices = np.unique(labels, return_inverse=True)
    label_names = list(map(format_value, distinct_labels.tolist()))

    index_by_name = {name: index for index, name in enumerate(class_names)}
    substitutions = []
    unknown_names = []
    for name in label_names:
        if name in index_by_name:
            continue
        normalized_name = normalize_category(name)
        if normalized_classes.count(normalized_name) == 1:
            index_by_name[name] = normalized_classes.index(normalized_name)
            substitutions.append(f"{name!r} as {class_names[index_by_name[name]]!r}")
        else:
            unknown_names.append(name)
    class_indices = np.array([index_by_name.get(name, -1) for name in label_names])[inverse_indices]

    if substitutions:
        warnings.warn(
            "Some labels match a class only after normalization. Reading "
            f"{', '.join(substitutions[:_MAX_LISTED_LABELS])}.",
            stacklevel=2,
        )
    if len(unknown_names) == len(label_names):
        raise InputError(
            f"None of the labels {unknown_names[:_MAX_LISTED_LABELS]} is among the model's "
            f"classes {class_names[:_MAX_LISTED_LABELS]}."
        )
    if unknown_names:
        warnings.warn(
            f"The labels {unknown_names[:_MAX_LISTED_LABELS]} never occurred in training. Their "
            f"{np.sum(class_indices < 0)} rows count as errors.",
            stacklevel=2,
        )
    return class_indices
