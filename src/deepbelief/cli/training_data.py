"""Conversion of the input tables of `deepbelief train` to the arguments of `fit`."""

from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

import deepbelief
from deepbelief.cli import file_io
from deepbelief.cli.options import TrainingInputs
from deepbelief.data.column_table import ColumnTable, RawRows, concat_raw_rows, select_rows
from deepbelief.exceptions import InputError
from deepbelief.io.options import ReadOptions
from deepbelief.io.table_reading import ParsedTable
from deepbelief.io.targets import get_labeled_mask

# The maximum class count that is accepted regardless of the row count.
_MAX_UNCHECKED_CLASSES = 30


class TableTrainingData:
    """The training table, and the unlabeled and validation tables that are matched to it."""

    def __init__(
        self,
        inputs: TrainingInputs,
        read_options: ReadOptions,
        categorical_columns: tuple[str, ...],
        pretrained: BaseEstimator | None,
        reweight_identity: float | None,
    ) -> None:
        _check_inputs(inputs)
        self._inputs = inputs
        self._read_options = read_options
        self._reweight_identity = reweight_identity
        self.table = file_io.read_input_table(
            inputs.data,
            read_options,
            None if pretrained is None else file_io.get_input_schema(pretrained),
            target_columns=inputs.target,
            labels_location=inputs.labels,
            categorical_columns=categorical_columns,
        )

    def get_visible_kinds(self, default_kind: str | None) -> str | dict[int, str] | None:
        """Return the `visible` parameter that combines `--visible` and `--categorical`."""
        categorical_indices = self.table.file_schema.categorical_indices
        if not categorical_indices:
            return default_kind
        visible_kinds: dict[int, str] = {}
        if default_kind is not None:
            visible_kinds = dict.fromkeys(range(self.table.values.shape[1]), default_kind)
        return visible_kinds | dict.fromkeys(categorical_indices, "categorical")

    def fit_model(self, model: BaseEstimator) -> str:
        """Fit `model`, set its `file_schema_`, and return a description of the data size."""
        file_schema = self.table.file_schema
        if self.table.targets:
            X, y, fit_arguments = self._prepare_supervised_fit(model)
            file_schema = replace(file_schema, target_type=_get_target_type(model, y))
        else:
            X = self.table.values
            y = None
            fit_arguments = {}
            if self._inputs.validation:
                fit_arguments["X_val"] = self._read_matched_table(self._inputs.validation).values
        if self._reweight_identity is not None:
            residues = X.to_array() if isinstance(X, ColumnTable) else X
            sample_weight = deepbelief.sequence_weights(residues, self._reweight_identity)
            fit_arguments["sample_weight"] = sample_weight
        model.fit(X, y, **fit_arguments)
        model.file_schema_ = file_schema
        n_rows, n_columns = self.table.values.shape
        return f"{n_rows} rows of {n_columns - len(model.ignored_columns_)} columns"

    def _prepare_supervised_fit(
        self, model: BaseEstimator
    ) -> tuple[RawRows, np.ndarray, dict[str, RawRows]]:
        """Return X, y and the keyword arguments of `model.fit`."""
        parameters = model.get_params(deep=False)
        is_pretraining_enabled = (
            parameters.get("pretrained") is None and parameters["pretrain_epochs"] != 0
        )
        X, y = file_io.select_labeled_rows(
            self.table,
            is_classification=is_classifier(model),
            unlabeled_outcome="are used for pretraining only"
            if is_pretraining_enabled
            else "are excluded",
        )
        classes = None
        if is_classifier(model):
            classes = np.unique(y)
            _check_class_count(next(iter(self.table.targets)), len(classes), len(y))
        fit_arguments: dict[str, RawRows] = {}
        X_unlabeled = self._read_unlabeled_rows(include_training_file=is_pretraining_enabled)
        if X_unlabeled is not None:
            fit_arguments["X_unlabeled"] = X_unlabeled
        if self._inputs.validation:
            X_val, y_val = self._read_validation_rows(self._inputs.validation, classes)
            fit_arguments["X_val"] = X_val
            fit_arguments["y_val"] = y_val
        return X, y, fit_arguments

    def _read_unlabeled_rows(self, *, include_training_file: bool) -> RawRows | None:
        """Return the training file's rows without a target, then the rows of `--unlabeled`."""
        extra_rows = None
        if self._inputs.unlabeled:
            extra_rows = self._read_matched_table(self._inputs.unlabeled).values
        row_indices = np.flatnonzero(~get_labeled_mask(self.table.targets))
        if not include_training_file or len(row_indices) == 0:
            return extra_rows
        rows = select_rows(self.table.values, row_indices)
        return rows if extra_rows is None else concat_raw_rows(rows, extra_rows)

    def _read_validation_rows(
        self, location: str, classes: np.ndarray | None
    ) -> tuple[RawRows, np.ndarray]:
        """Return X_val and y_val. `classes` is None for regression."""
        table = self._read_matched_table(
            location, self._inputs.validation_labels, require_targets=True
        )
        X_val, y_val = file_io.select_labeled_rows(
            table,
            is_classification=classes is not None,
            unlabeled_outcome="are excluded from validation",
        )
        if classes is None:
            return X_val, y_val
        return file_io.select_known_classes(X_val, y_val, classes)

    def _read_matched_table(
        self, location: str, labels_location: str | None = None, *, require_targets: bool = False
    ) -> ParsedTable:
        """Read the training table's columns from `location`, without `--id` and `--ignore`."""
        return file_io.read_input_table(
            location,
            replace(
                self._read_options,
                id=(),
                ignore=(),
                shared_options=self._read_options.list_format_options(),
            ),
            self.table.make_input_schema(),
            labels_location=labels_location,
            require_targets=require_targets,
        )


def _check_inputs(inputs: TrainingInputs) -> None:
    if inputs.unlabeled and not (inputs.target or inputs.labels):
        raise InputError("--unlabeled requires --target or --labels for DATA.")
    requires_validation_labels = bool(inputs.validation and inputs.labels)
    if requires_validation_labels and not inputs.validation_labels:
        raise InputError("--validation with --labels requires --validation-labels.")
    if inputs.validation_labels and not requires_validation_labels:
        raise InputError("--validation-labels requires both --validation and --labels.")


def _check_class_count(target_name: str, n_classes: int, n_rows: int) -> None:
    max_classes = max(n_rows // 2, _MAX_UNCHECKED_CLASSES)
    if n_classes > max_classes:
        raise InputError(
            f"Target {target_name!r} has {n_classes} distinct values in {n_rows} rows; "
            f"classification allows at most {max_classes}. Use --task regression or another "
            "--target."
        )


def _get_target_type(model: BaseEstimator, y: np.ndarray) -> str:
    """Return the logical type with which the target column of later files is parsed."""
    if y.dtype.kind == "U":
        return "text"
    return "any" if is_classifier(model) else "number"
