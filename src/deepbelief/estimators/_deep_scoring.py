"""Scoring rows under a deep model, by one of several estimators of log p(x) + log Z."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from deepbelief.engine import Array, Engine, get_numpy_engine
from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.estimators._constraints import allow_options
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.exceptions import InputError

type Scorers[ModelT] = Mapping[str, Callable[[ModelT, Array], Array]]


def compute_unnormalized_scores[ModelT](
    estimator: BaseModelEstimator[Any],
    X: RowsLike,
    method: str,
    scorers: Scorers[ModelT],
    get_model: Callable[[Engine], ModelT],
    max_layer_size: int,
) -> np.ndarray:
    """Return log p(x) + log Z for each row by `scorers[method]`, with the encoder's corrections.

    With missing values the result is a mean-field lower bound.
    """
    allow_options(*scorers).check_value("method", method)
    encoder = estimator.encoder_
    table, rows = estimator._encode_input(X)
    if method == "exact":
        if rows.has_missing:
            raise InputError("`method='exact'` requires no missing values or unknown categories.")
        table = encoder.make_table(get_numpy_engine(), rows)
    model = get_model(table.engine)

    def score_block(v: Array) -> Array:
        if not rows.has_missing:
            return scorers[method](model, v)
        means, entropy_term = estimator._state.get_marginalizer(table.engine).compute_bound_terms(v)
        return scorers[method](model, means) + entropy_term

    return table.map(score_block, max_layer_size) - encoder.compute_energy_corrections(rows)
