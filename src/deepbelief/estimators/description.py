"""The result of `describe_model`, which the command line and the plots use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from deepbelief.data.column_table import RawRows
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.preprocessing.feature_encoder import FeatureEncoder

type Task = Literal[
    "density",
    "reconstruction",
    "classification",
    "regression",
    "utterance_classification",
    "frame_classification",
]


class LayerActivation(NamedTuple):
    """The means of one hidden layer, of shape (n_rows, layer_size)."""

    values: np.ndarray
    is_bounded: bool
    """Whether the values lie in [0, 1]."""


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    """The structure of a fitted estimator. "Units" are encoded rows, of shape (n_rows, n_units)."""

    task: Task
    row_estimator: BaseEstimator
    """The estimator that takes table rows: an inner `rbm_` or `network_`, or else itself."""
    encoder: FeatureEncoder
    column_names: Sequence[Any]
    """The name of each input column, or its index if the training data had no names."""
    weight_matrices: list[np.ndarray]
    """The weights from each layer to the next. The first matrix takes units."""
    imputation_model: Marginalizer
    """The float64 marginalizer of the machine that models the input."""
    validate_rows: Callable[[Any], RawRows]
    """Validates rows, and matches their columns to the input columns of `row_estimator`."""
    encode_rows: Callable[[Any], np.ndarray]
    """Maps rows to float64 units, with missing values imputed."""
    compute_activations: Callable[[np.ndarray], list[LayerActivation]]
    """Maps units to each hidden layer's means."""
    reconstruct: Callable[[np.ndarray], np.ndarray] | None = None
    """Maps units to their reconstruction from the top layer; None without a downward pass."""
    first_machine: BaseEstimator | None = None
    """The RBM or DBM estimator that models the input rows, if there is one."""
    can_sample: bool = False
    can_condition: bool = False
    """Whether `sample` takes `given`."""
    score_is_bound: bool = False
    """Whether `score_samples` is a lower bound on the log-likelihood."""

    @property
    def is_speech(self) -> bool:
        return self.task in ("utterance_classification", "frame_classification")

    @property
    def is_classifier(self) -> bool:
        return self.task == "classification" or self.is_speech

    @property
    def is_supervised(self) -> bool:
        return self.task == "regression" or self.is_classifier
