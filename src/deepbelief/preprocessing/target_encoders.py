"""Encoding of labels and regression targets for training, and decoding of outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from deepbelief.exceptions import InputError
from deepbelief.utils.errors import reraise_as_input_error

type ClassWeight = Mapping[Any, float] | str | None

_MAX_TARGET = 1e300  # Differences of targets, and predictions, are finite in float64.


@dataclass(frozen=True)
class LabelTargetEncoder:
    """Encodes labels as class indices."""

    classes: np.ndarray
    """The sorted, distinct labels."""

    @staticmethod
    def validate_targets(y: ArrayLike, name: str) -> np.ndarray:
        if isinstance(y, np.ndarray) and isinstance(y.dtype, np.dtypes.StringDType):
            y = y.astype(object)  # scikit-learn and model files do not support StringDType.
        with reraise_as_input_error():
            labels = column_or_1d(y, warn=True)
            if labels.dtype == object and any(label is None for label in labels):
                raise InputError(f"`{name}` has missing labels. Pass those rows as `X_unlabeled`.")
            assert_all_finite(labels, input_name=name)
            check_classification_targets(labels)
        return labels.astype(labels.dtype.newbyteorder("="), copy=False)

    @classmethod
    def fit(cls, y: np.ndarray, sample_weight: np.ndarray) -> Self:
        return cls(np.unique(y))

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def encode(self, y: np.ndarray, name: str) -> np.ndarray:
        """Return the class index of each label, of shape (n_rows,)."""
        labels, inverse_indices = np.unique(y, return_inverse=True)
        if unknown_labels := set(labels.tolist()) - set(self.classes.tolist()):
            raise InputError(
                f"`{name}` has the labels {sorted(unknown_labels)[:20]}, which are not among the "
                f"training classes {self.classes[:20].tolist()}."
            )
        return self.classes.searchsorted(labels)[inverse_indices]

    def compute_class_weights(
        self, class_weight: ClassWeight, class_totals: np.ndarray
    ) -> np.ndarray:
        """Return each class's weight. `class_totals` holds the sample weight sum per class."""
        if isinstance(class_weight, str):
            return np.divide(
                1, class_totals, out=np.zeros_like(class_totals), where=class_totals > 0
            )
        class_weight = class_weight or {}
        classes = self.classes.tolist()
        unknown_labels = [label for label in class_weight if label not in classes]
        # A cross-validation fold can lack a class, so unknown labels alone are not an error.
        if unknown_labels and any(label not in class_weight for label in classes):
            raise InputError(
                f"`class_weight` has the labels {unknown_labels}; the classes are {classes}."
            )
        return np.array([class_weight.get(label, 1.0) for label in classes], float)


@dataclass(frozen=True)
class RegressionTargetEncoder:
    """Standardizes real targets. `mean` and `scale` have the shape of one row of y."""

    mean: np.ndarray
    scale: np.ndarray

    @staticmethod
    def validate_targets(y: ArrayLike, name: str) -> np.ndarray:
        with reraise_as_input_error():
            targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name=name)
        if (magnitude := np.abs(targets).max()) > _MAX_TARGET:
            raise InputError(
                f"`{name}` has a value of magnitude {magnitude:g}; the maximum is {_MAX_TARGET:g}. "
                "Rescale the targets."
            )
        return targets

    @classmethod
    def fit(cls, y: np.ndarray, sample_weight: np.ndarray) -> Self:
        magnitude = compute_magnitude(y)
        scaled = y / magnitude
        mean = np.average(scaled, 0, sample_weight)
        std = np.sqrt(np.average((scaled - mean) ** 2, 0, sample_weight))
        return cls(np.asarray(magnitude * mean), np.asarray(magnitude * std))

    @property
    def n_outputs(self) -> int:
        return self.mean.size

    def encode(self, y: np.ndarray, name: str) -> np.ndarray:
        """Return the standardized targets, of shape (n_rows, n_targets)."""
        if y[0].size != self.n_outputs:
            raise InputError(f"`{name}` has {y[0].size} targets; expected {self.n_outputs}.")
        scale = np.where(self.scale > 0, self.scale, 1)
        return ((y.reshape(len(y), -1) - self.mean) / scale).astype(np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * outputs.reshape(-1, *self.mean.shape).astype(np.float64)


def compute_magnitude(y: np.ndarray) -> np.ndarray:
    """Return a power of two near the maximum magnitude of each column of `y`.

    Division by it is exact, and the squares of the quotients neither overflow nor underflow.
    """
    _, exponents = np.frexp(np.abs(y).max(axis=0))
    return np.ldexp(0.5, exponents)


type TargetEncoder = LabelTargetEncoder | RegressionTargetEncoder
