"""Checks before training continues from a fitted model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.estimators._constraints import is_auto
from deepbelief.estimators._input_validation import InputColumns
from deepbelief.exceptions import InputError
from deepbelief.preprocessing.unit_selection import get_requested_kinds


def check_unchanged_architecture(
    estimator: BaseModelEstimator[Any], columns: InputColumns, fitted_values: Mapping[str, Any]
) -> None:
    """Raise if `visible`, or a hyperparameter in `fitted_values`, differs from the fitted model."""
    encoder = columns.encoder
    requested_kinds = get_requested_kinds(estimator.visible, columns.names)[
        encoder.schema.sizes > 0
    ]
    if not ((requested_kinds == "auto") | (requested_kinds == encoder.layout.kinds)).all():
        raise make_parameter_change_error(
            "visible", encoder.get_unit_kinds(columns.names), estimator.visible
        )
    params = estimator.get_params(deep=False)
    for name, fitted_value in fitted_values.items():
        value = params[name]
        if not is_auto(value) and np.ravel(value).tolist() != np.ravel(fitted_value).tolist():
            raise make_parameter_change_error(name, fitted_value, value)


def make_parameter_change_error(name: str, fitted_value: object, value: object) -> InputError:
    return InputError(
        f"Continuing from a fitted model cannot change `{name}` from {fitted_value!r} to "
        f"{value!r}. Fit a new model."
    )
