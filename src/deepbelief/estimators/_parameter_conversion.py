"""Conversion of RBM parameters between the input scale and the internal standardized scale.

Public continuous visible units have the energy (x - b)^2 / (2 s^2) - (x / s^2) W h'. The model
holds the natural parameters of z = (x - offset) / scale. The two energies differ by a constant.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from deepbelief.engine import Engine, get_numpy_engine
from deepbelief.exceptions import InputError
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.spectral_constraint import check_normalizable
from deepbelief.preprocessing.column_schema import ColumnSchema
from deepbelief.preprocessing.feature_encoder import FeatureEncoder, get_unit_attribute
from deepbelief.preprocessing.unit_selection import VisibleKinds, get_requested_kinds
from deepbelief.units import Layout, Units, make_units
from deepbelief.utils.errors import reraise_as_input_error


class PublicParameters(NamedTuple):
    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    visible_std: np.ndarray
    visible_shape: dict[str, np.ndarray]
    hidden_shape: dict[str, np.ndarray]
    energy_shift: float
    """The constant by which the public energy exceeds the model's."""


def convert_to_public(rbm: BoltzmannMachine, encoder: FeatureEncoder) -> PublicParameters:
    weights = rbm.weights.to_matrix()
    visible = rbm.visible.to_numpy()
    is_continuous = encoder.is_continuous
    shape_parameters = (_get_shape_parameters(rbm.visible), _get_shape_parameters(rbm.hidden))
    if not is_continuous.any():
        nan_std = np.full(len(weights), np.nan)
        return PublicParameters(
            weights, visible["bias"], rbm.hidden.bias, nan_std, *shape_parameters, 0.0
        )
    offset = np.where(is_continuous, encoder.affine.offset, 0)
    scale = np.where(is_continuous, encoder.affine.scale, 1)
    std = np.exp(visible["log_scale"], dtype=np.float64)
    weight_scale = scale * std**2
    hidden = rbm.hidden.to(get_numpy_engine())
    shifted_hidden = hidden.with_values({"bias": hidden.bias - (offset / scale) @ weights})
    zero_field = hidden.make_zero_field(1)
    return PublicParameters(
        weights * weight_scale[:, None],
        offset + weight_scale * visible["bias"],
        shifted_hidden.bias,
        np.where(is_continuous, scale * std, np.nan),
        *shape_parameters,
        float((shifted_hidden.energy(zero_field) - hidden.energy(zero_field))[0]),
    )


def convert_from_public(
    weights: ArrayLike,
    visible_bias: ArrayLike,
    hidden_bias: ArrayLike,
    *,
    visible: VisibleKinds,
    hidden: str,
    visible_std: ArrayLike | None,
    visible_shape: Mapping[str, ArrayLike],
    hidden_shape: Mapping[str, ArrayLike],
    categories: Sequence[Any] | None,
) -> tuple[BoltzmannMachine, FeatureEncoder]:
    """Validate the arguments of `RBM.from_parameters`, and build the machine and its encoder."""
    matrix, schema = _flatten_weights(weights, visible, categories)
    n_visible, n_hidden = matrix.shape
    if np.ndim(weights) > 2:
        visible_bias = np.ravel(visible_bias)
    column_kinds = get_requested_kinds(visible, range(len(schema.categories)))
    if "auto" in column_kinds or ((column_kinds == "categorical") != schema.is_categorical).any():
        raise InputError(
            "from_parameters requires an explicit type in `visible` for every column, and "
            f"`categories` for exactly the categorical ones; got `visible={visible!r}`."
        )
    kinds = np.repeat(column_kinds, schema.sizes)
    visible_bias = _check_vector("visible_bias", visible_bias, n_visible, matrix.shape)
    hidden_bias = _check_vector("hidden_bias", hidden_bias, n_hidden, matrix.shape)
    is_continuous = np.isinf(get_unit_attribute(kinds, "support")[1])
    scale = _check_visible_std(visible_std, is_continuous)
    offset = np.where(get_unit_attribute(kinds, "shiftable"), visible_bias, 0)
    encoder = FeatureEncoder.from_specification(kinds, offset, scale, schema)

    engine = get_numpy_engine(np.float64 if is_continuous.any() else matrix.dtype)
    matrix = matrix / scale[:, None]
    visible_bias = (visible_bias - offset) / scale
    hidden_bias = hidden_bias + offset / scale @ matrix
    hidden_layout = Layout.make_uniform(hidden, n_hidden)
    rbm = BoltzmannMachine(
        _build_layer(engine, encoder.layout, visible_bias, visible_shape, matrix.shape),
        _build_layer(engine, hidden_layout, hidden_bias, hidden_shape, matrix.shape),
        engine.make_operator(matrix),
    )
    check_normalizable(rbm)
    return rbm, encoder


def _get_shape_parameters(units: Units) -> dict[str, np.ndarray]:
    """Return the shape parameters of `units` except `log_scale`, which are dimensionless."""
    return {name: units.parameters[name] for name in units.shape_names if name != "log_scale"}


def _flatten_weights(
    weights: ArrayLike, visible: VisibleKinds, categories: Sequence[Any] | None
) -> tuple[np.ndarray, ColumnSchema]:
    """Return the weights with one row for each unit, and the columns that those units encode."""
    is_categorical = visible == "categorical"
    with reraise_as_input_error():
        array = check_array(
            weights, dtype=[np.float64, np.float32], allow_nd=is_categorical, input_name="weights"
        )
    if is_categorical and categories is None:
        n_columns, n_categories = (1, len(array)) if array.ndim == 2 else array.shape[:2]
        categories = [np.arange(n_categories)] * n_columns
    matrix = array.reshape(-1, array.shape[-1])
    schema = ColumnSchema.from_specification(
        [None] * len(matrix) if categories is None else categories
    )
    if schema.sizes.sum() != len(matrix):
        raise InputError(
            f"`categories` requires {schema.sizes.sum()} rows of `weights`; got {len(matrix)}."
        )
    return matrix, schema


def _check_visible_std(visible_std: ArrayLike | None, is_continuous: np.ndarray) -> np.ndarray:
    if visible_std is None or np.isnan(visible_std).all():
        return np.ones(len(is_continuous))
    if not is_continuous.any():
        raise InputError("`visible_std` applies to continuous units, as in `visible='gaussian'`.")
    scale = np.where(is_continuous, visible_std, 1.0)
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise InputError(f"`visible_std` must be positive and finite; got {visible_std!r}.")
    return scale


def _build_layer(
    engine: Engine,
    layout: Layout,
    bias: np.ndarray,
    shape_parameters: Mapping[str, ArrayLike],
    weights_shape: tuple[int, ...],
) -> Units:
    units = make_units(engine, layout)
    valid_names = list(_get_shape_parameters(units))
    values = {"bias": bias}
    for name, value in shape_parameters.items():
        if name not in valid_names:
            raise InputError(f"These units have no shape parameter {name!r}, only {valid_names}.")
        values[name] = _check_vector(name, value, units.size, weights_shape)
    return units.with_values(values)


def _check_vector(
    name: str, values: ArrayLike, size: int, weights_shape: tuple[int, ...]
) -> np.ndarray:
    with reraise_as_input_error():
        vector = check_array(np.atleast_1d(values), ensure_2d=False, dtype=float, input_name=name)
    if vector.shape != (size,):
        raise InputError(
            f"`{name}` has shape {vector.shape}, but `weights` of shape (n_visible, n_hidden) = "
            f"{weights_shape} requires ({size},)."
        )
    return vector
