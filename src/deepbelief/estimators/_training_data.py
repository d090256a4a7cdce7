"""Conversion of the arguments of `fit` to encoded data sets and their validation splits."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn.utils import column_or_1d

from deepbelief.data.column_table import ColumnTable, RawRows, concat_raw_rows, is_text_array
from deepbelief.data.column_type import ColumnType
from deepbelief.data.dataset import Dataset, Split
from deepbelief.data.splitting import draw_validation_rows, make_split
from deepbelief.engine import ColumnStatistics
from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.estimators._constraints import is_auto
from deepbelief.estimators._fit_session import FitSession
from deepbelief.estimators._input_validation import (
    InputColumns,
    check_sample_weight,
    convert_rows,
    get_feature_names,
    get_names_or_indices,
    match_columns,
)
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.feature_encoder import EncodedRows, FeatureEncoder
from deepbelief.preprocessing.output_bounds import widen_output_bounds
from deepbelief.preprocessing.target_encoders import ClassWeight, LabelTargetEncoder, TargetEncoder
from deepbelief.preprocessing.unit_selection import (
    VisibleKinds,
    fit_encoder,
    summarize_encoded_rows,
)
from deepbelief.preprocessing.unseen_values import warn_about_unseen_values
from deepbelief.serialization.input_codecs import decode_feature_encoder, encode_feature_encoder
from deepbelief.training.defaults import compute_n_validation_rows
from deepbelief.training.fingerprint import ABSENT, compute_checksum, compute_matrix_checksum
from deepbelief.units import Units
from deepbelief.utils.errors import reraise_as_input_error, warn_user
from deepbelief.utils.matrices import LazyMatrix
from deepbelief.utils.resource_limits import check_column_count

_MIN_ROWS_IN_FIRST_BATCH = 10


@dataclass(frozen=True)
class TrainingData:
    columns: InputColumns
    independent_units: Units
    """The visible layer fitted to `all_rows` without any weights."""
    all_rows: Dataset
    """The rows of `X` and `X_unlabeled`, without targets."""
    rows: Dataset
    """The rows of `X`, with any targets, class weights and groups."""
    validation: Dataset | None
    """The rows of `X_val`."""
    target_encoder: TargetEncoder | None = None


def load_training_data(
    session: FitSession,
    visible: VisibleKinds,
    columns: InputColumns | None,
    target_encoder: TargetEncoder | type[TargetEncoder] | None = None,
    class_weight: ClassWeight = None,
) -> TrainingData:
    """Validate and encode the arguments of `fit`.

    The feature encoder is fitted unless `columns` is given, and `target_encoder` if it is a class.
    """
    arguments = session.arguments
    name = session.estimator_name
    if columns is None:
        raw_rows = convert_rows(arguments.X, name, visible)
        feature_names = get_feature_names(raw_rows)
    else:
        raw_rows = columns.validate_rows(arguments.X, name)
        feature_names = columns.feature_names
    weights = check_sample_weight(arguments.sample_weight, raw_rows.shape[0])
    y = None
    if target_encoder is not None:
        y = _validate_targets(target_encoder, arguments.y, "y", raw_rows.shape[0], name)
        if (arguments.X_val is None) != (arguments.y_val is None):
            raise InputError("`X_val` and `y_val` must both be provided, or neither.")

    all_raw_rows = raw_rows
    all_weights = weights
    if arguments.X_unlabeled is not None:
        if columns is None:
            column_types = _get_column_types(raw_rows)
            unlabeled = match_columns(arguments.X_unlabeled, feature_names, column_types, name)
        else:
            unlabeled = columns.validate_rows(arguments.X_unlabeled, name)
        all_raw_rows = concat_raw_rows(raw_rows, unlabeled)
        mean_weight = weights[weights > 0].mean()
        all_weights = np.append(weights, np.full(unlabeled.shape[0], mean_weight))
    columns, encoded, statistics = _encode_rows(
        session, all_raw_rows, all_weights, feature_names, visible, columns
    )
    all_rows = _make_dataset(session, columns.encoder, encoded, all_weights)
    rows = all_rows
    if arguments.X_unlabeled is not None:
        labeled = columns.encoder.encode(raw_rows, columns.names)
        rows = _make_dataset(session, columns.encoder, labeled, weights)
    if arguments.groups is not None:
        rows = replace(rows, groups=_encode_groups(arguments.groups, raw_rows.shape[0]))
    encoded_val = None
    validation = None
    if arguments.X_val is not None:
        encoded_val = columns.encode_rows(arguments.X_val, name)
        validation_weights = np.ones(encoded_val.matrix.shape[0])
        validation = _make_dataset(session, columns.encoder, encoded_val, validation_weights)
    independent_units = columns.encoder.fit_independent_units(statistics, len(all_rows))
    data = TrainingData(columns, independent_units, all_rows, rows, validation)

    y_val = None
    if target_encoder is not None and y is not None:
        if validation is not None:
            y_val = _validate_targets(
                target_encoder, arguments.y_val, "y_val", len(validation), name
            )
        data = _add_targets(data, target_encoder, y, y_val, class_weight)
    session.context.verify_fingerprint(
        "data", lambda: _compute_fingerprint(data, encoded, encoded_val, y, y_val)
    )
    return data


def split_dataset(
    session: FitSession,
    key: Literal["split", "pretraining_split"],
    data: Dataset,
    validation: Dataset | None,
    params: BaseModelEstimator[Any],
) -> Split:
    """Pair `data` with `validation`, or else hold out rows by `params.validation_fraction`."""
    is_automatic = is_auto(params.validation_fraction)
    if validation is not None:
        if not is_automatic:
            raise InputError("`X_val` and `validation_fraction` are mutually exclusive.")
        return Split(data, validation)
    n_rows = 0
    if is_automatic and is_auto(params.n_epochs):  # An explicit `n_epochs` uses all rows.
        n_rows = compute_n_validation_rows(len(data))
    elif not isinstance(params.validation_fraction, str | None):
        n_rows = max(round(params.validation_fraction * len(data)), 1)
    rows = draw_validation_rows(data, n_rows, session.context.rng)
    return make_split(
        data, session.context.get_or_store_input(key, rows), is_automatic=is_automatic
    )


def check_first_batch_size(data: TrainingData) -> None:
    """Raise if `data` is not binary and has fewer than `_MIN_ROWS_IN_FIRST_BATCH` rows."""
    encoder = data.columns.encoder
    is_binary = (
        encoder.is_identity
        and not encoder.is_continuous.any()
        and encoder.schema.has_one_unit_per_column
    )
    if len(data.all_rows) < _MIN_ROWS_IN_FIRST_BATCH and not is_binary:
        raise InputError(
            "The first partial_fit call infers the column types and scales, and requires "
            f"n_samples >= {_MIN_ROWS_IN_FIRST_BATCH}; got n_samples={len(data.all_rows)}."
        )


def _get_column_types(rows: RawRows) -> list[ColumnType]:
    """Return the types by which to parse more training rows. An empty column has type "any"."""
    if not isinstance(rows, ColumnTable):
        return [ColumnType("number")] * rows.shape[1]
    column_types = rows.column_types
    for index, categories in enumerate(rows.categories):
        if categories is not None:
            logical_type = "text" if is_text_array(categories) else "category"
            column_types[index] = ColumnType(logical_type, column_types[index].notation, categories)
        elif isinstance(rows.cells, np.ndarray) and np.isnan(rows.cells[:, index]).all():
            column_types[index] = ColumnType("any")
    return column_types


def _encode_rows(
    session: FitSession,
    raw_rows: RawRows,
    weights: np.ndarray,
    feature_names: np.ndarray | None,
    visible: VisibleKinds,
    columns: InputColumns | None,
) -> tuple[InputColumns, EncodedRows, ColumnStatistics]:
    context = session.context
    check_column_count(raw_rows.shape[1])
    names = get_names_or_indices(feature_names, raw_rows.shape[1])
    context.verify_fingerprint(
        "columns", lambda: {"feature_names": compute_checksum(list(map(str, names)))}
    )
    if columns is None:
        fitted_encoder, encoded, statistics = fit_encoder(
            context.engine, raw_rows, weights, visible, names, context.get_encoder_rules()
        )
        encoder = context.get_or_store_input(
            "encoder", fitted_encoder, encode_feature_encoder, decode_feature_encoder
        )
        columns = InputColumns(encoder, feature_names)
        if encoder is not fitted_encoder:
            encoded, statistics = _apply_encoder(session, columns, raw_rows, weights)
        _warn_about_ignored_columns(columns)
        warn_about_unseen_values(encoder, encoded, names)
    else:
        encoded, statistics = _apply_encoder(session, columns, raw_rows, weights)
        _warn_about_unlearnable_values(columns, encoded, statistics)
        encoder = widen_output_bounds(columns.encoder, encoded.cells, np.flatnonzero(weights))
        if encoder is not columns.encoder:
            columns = replace(columns, encoder=encoder)
    if isinstance(encoded.cells, LazyMatrix):  # The checksum of X covers only a sample of it.
        # Cast to float32, since float64 rounding errors differ between processors.
        summary = np.array([statistics.low, statistics.high, statistics.mean], np.float32)
        context.verify_fingerprint("statistics", lambda: {"X": compute_checksum(summary)})
    return columns, encoded, statistics


def _apply_encoder(
    session: FitSession, columns: InputColumns, raw_rows: RawRows, weights: np.ndarray
) -> tuple[EncodedRows, ColumnStatistics]:
    encoded = columns.encoder.encode(raw_rows, columns.names)
    unit_names = columns.encoder.schema.get_column_name_per_unit(columns.names)
    matrix = columns.encoder.clip_outliers(encoded.matrix)
    statistics = summarize_encoded_rows(session.context.engine, matrix, weights, unit_names)
    return encoded._replace(has_missing=bool(statistics.missing_fraction.any())), statistics


def _warn_about_ignored_columns(columns: InputColumns) -> None:
    ignored = columns.encoder.schema.ignored_columns
    if ignored:
        entries = [f"{columns.names[index]!r} ({reason})" for index, reason in ignored.items()]
        warn_user(f"These columns are ignored: {'; '.join(entries[:20])}.")


def _warn_about_unlearnable_values(
    columns: InputColumns, encoded: EncodedRows, statistics: ColumnStatistics
) -> None:
    """Warn about values that an encoder from an earlier fit cannot represent."""
    encoder = columns.encoder
    low, high = encoder.unscaled_bounds
    is_clipped = (statistics.low < low) | (statistics.high > high)
    is_clipped &= statistics.missing_fraction < 1 - 1e-9
    if is_clipped.any():
        name = encoder.schema.get_column_name_per_unit(columns.names)[int(is_clipped.argmax())]
        warn_user(
            f"Column {name!r} exceeds its range in the first fit, and is clipped. If it is "
            "real-valued, fit again with `visible='gaussian'`."
        )
    if np.any(encoder.schema.count_unknown_categories(encoded.cells)):
        warn_user("X has categories that the first fit lacked, which are treated as missing.")


def _make_dataset(
    session: FitSession, encoder: FeatureEncoder, rows: EncodedRows, weights: np.ndarray
) -> Dataset:
    table = encoder.make_table(session.context.engine, rows)
    return Dataset(table, np.flatnonzero(weights), weights)


def _encode_groups(groups: Any, n_rows: int) -> np.ndarray:
    with reraise_as_input_error():
        groups = column_or_1d(groups)
    if len(groups) != n_rows:
        raise InputError(f"X has {n_rows} rows, but `groups` has {len(groups)} entries.")
    return np.unique(groups, return_inverse=True)[1]


def _validate_targets(
    encoder: TargetEncoder | type[TargetEncoder],
    y: Any,
    name: str,
    n_rows: int,
    estimator_name: str,
) -> np.ndarray:
    if y is None:
        raise InputError(f"{estimator_name} requires y to be passed, but the target y is None.")
    targets = encoder.validate_targets(y, name)
    if len(targets) != n_rows:
        raise InputError(f"`{name}` has {len(targets)} entries, inconsistent with {n_rows} rows.")
    return targets


def _add_targets(
    data: TrainingData,
    encoder: TargetEncoder | type[TargetEncoder],
    y: np.ndarray,
    y_val: np.ndarray | None,
    class_weight: ClassWeight,
) -> TrainingData:
    is_first_fit = isinstance(encoder, type)
    if isinstance(encoder, type):
        encoder = encoder.fit(y, data.rows.weights)
    rows = replace(data.rows, targets=encoder.encode(y, "y"))
    validation = data.validation
    if validation is not None and y_val is not None:
        validation = replace(validation, targets=encoder.encode(y_val, "y_val"))
    if isinstance(encoder, LabelTargetEncoder):
        class_totals = np.bincount(rows.selected_targets, rows.selected_weights, encoder.n_outputs)
        class_weights = encoder.compute_class_weights(class_weight, class_totals)
        if is_first_fit and np.count_nonzero(class_totals * class_weights) < 2:
            raise InputError("A classifier needs at least two classes, but y has only one class.")
        rows = _set_weights(rows, rows.weights * class_weights[rows.targets])
        if validation is not None:
            weights = check_sample_weight(class_weights[validation.targets], len(validation))
            validation = _set_weights(validation, weights)
    return replace(data, rows=rows, validation=validation, target_encoder=encoder)


def _set_weights(data: Dataset, weights: np.ndarray) -> Dataset:
    if not weights.any():
        raise InputError("`class_weight` is zero for the class of every row.")
    return replace(data, row_indices=np.flatnonzero(weights), weights=weights)


def _compute_fingerprint(
    data: TrainingData,
    encoded: EncodedRows,
    encoded_val: EncodedRows | None,
    y: np.ndarray | None,
    y_val: np.ndarray | None,
) -> dict[str, str]:
    fingerprint = {
        "X.shape": str(tuple(encoded.cells.shape)),
        "X": compute_matrix_checksum(encoded.cells),
        "X_val": ABSENT if encoded_val is None else compute_matrix_checksum(encoded_val.cells),
        "sample_weight": compute_checksum(data.all_rows.weights),
    }
    for name, values in (("y", y), ("y_val", y_val), ("groups", data.rows.groups)):
        fingerprint[name] = ABSENT if values is None else compute_checksum(values)
    return fingerprint
