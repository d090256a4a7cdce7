"""Inspection of a fitted estimator, shared by metrics, diagnostics and plots."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from deepbelief.data.column_table import RawRows, select_rows
from deepbelief.estimators.description import LayerActivation
from deepbelief.exceptions import InputError

type InputData = Any
"""An array-like, sparse matrix, data frame or sequence of utterances; they have no common type."""

MAX_INSPECTED_ROWS = 2_000
"""The default size of the subsample on which activation statistics are computed."""

_MIN_SQUARE_IMAGE_PIXELS = 36
_MIN_SEQUENCE_SITES = 5
_ASSUMED_FRAMES_PER_UTTERANCE = 50
_N_RGB_CHANNELS = 3


def get_evenly_spaced_indices(n_items: int, max_count: int) -> np.ndarray:
    """Return `min(n_items, max_count)` increasing indices that span `range(n_items)`."""
    return np.linspace(0, n_items - 1, min(n_items, max_count)).astype(np.intp)


def _parse_image_shape(row_shape: Sequence[int], n_units: int) -> tuple[int, ...] | None:
    """Return (height, width[, 3]), or None if `row_shape` is not an image shape."""
    if math.prod(row_shape) != n_units:
        return None
    match tuple(row_shape):
        case (height, width) | (height, width, 1):
            return height, width
        case (height, width, n_channels) if n_channels == _N_RGB_CHANNELS:
            return height, width, n_channels
        case _:
            return None


class ModelInspector:
    """Subsamples and encodes rows for `model`, and infers how its input units are arranged.

    `shape` overrides the inferred image shape of a row.
    """

    def __init__(self, model: BaseEstimator, shape: Sequence[int] | None = None) -> None:
        self.model = model
        self.description = model.describe_model()
        self.encoder = self.description.encoder
        self.schema = self.encoder.schema
        self.n_units = len(self.schema.variable_indices)
        self._specified_shape = shape

    @cached_property
    def unit_labels(self) -> list[str]:
        """The column name, or "column=category", of each input unit."""
        return self.schema.get_unit_labels(self.description.column_names)

    @cached_property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of a row as an image, or None if rows are not images.

        In order of precedence: (n_frames, n_features) for spliced speech frames, the specified
        shape, the row shape of the training file, and the result of `_infer_square_shape`.
        """
        if self.description.is_speech:
            n_frames = 2 * self.model.context + 1
            return n_frames, self.n_units // n_frames
        if self._specified_shape is not None:
            image_shape = _parse_image_shape(self._specified_shape, self.n_units)
            if image_shape is None:
                raise InputError(
                    f"`shape` must be (height, width) or (height, width, 3) with {self.n_units} "
                    f"elements in total; got {self._specified_shape!r}."
                )
            return image_shape
        if self.model.file_schema_ is not None:
            image_shape = _parse_image_shape(self.model.file_schema_.row_shape, self.n_units)
            if image_shape is not None:
                return image_shape
        return self._infer_square_shape()

    def _infer_square_shape(self) -> tuple[int, int] | None:
        side_length = math.isqrt(self.n_units)
        is_square = side_length**2 == self.n_units and self.n_units >= _MIN_SQUARE_IMAGE_PIXELS
        is_grayscale = self.schema.has_one_unit_per_column and set(self.encoder.kinds) <= {
            "bernoulli",
            "spin",
        }
        has_numbered_columns = all(label[-1:].isdigit() for label in self.unit_labels)
        if is_square and is_grayscale and has_numbered_columns:
            return side_length, side_length
        return None

    @cached_property
    def unit_residues(self) -> np.ndarray | None:
        """The residue letter of each input unit, or None if rows are not aligned sequences."""
        alphabets = [
            categories
            for categories in self.schema.categories
            if categories is not None and categories.dtype == "U1"
        ]
        if len(alphabets) < max(len(self.schema.categories), _MIN_SEQUENCE_SITES):
            return None
        return np.concatenate(alphabets)

    def subsample_rows(self, X: InputData, max_rows: int = MAX_INSPECTED_ROWS) -> RawRows:
        """Return up to `max_rows` evenly spaced rows of X, as the row estimator accepts them.

        For a speech model, X holds utterances and the result holds spliced frames.
        """
        if self.description.is_speech:
            max_utterances = max_rows // _ASSUMED_FRAMES_PER_UTTERANCE + 1
            utterances = [X[index] for index in get_evenly_spaced_indices(len(X), max_utterances)]
            X = self.model.export_inputs(utterances)
        with warnings.catch_warnings():
            # X may be an array of the model's samples, which has no column names.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            rows = self.description.validate_rows(X)
        return select_rows(rows, get_evenly_spaced_indices(rows.shape[0], max_rows))

    def encode_subsample(self, X: InputData, max_rows: int = MAX_INSPECTED_ROWS) -> np.ndarray:
        """Return the unit values of `subsample_rows`, with missing values imputed."""
        return self.description.encode_rows(self.subsample_rows(X, max_rows))

    def compute_activations(self, X: InputData) -> list[LayerActivation]:
        """Return the activations of each hidden layer on a subsample of X."""
        return self.description.compute_activations(self.encode_subsample(X))

    @cached_property
    def n_hidden_layers(self) -> int:
        """The number of hidden layers, excluding an output layer or a decoder."""
        return len(self.description.compute_activations(np.zeros((1, self.n_units))))

    def resolve_layer_index(self, layer: int) -> int:
        """Validate the hidden layer index `layer` and return its non-negative equivalent."""
        n_layers = self.n_hidden_layers
        if not isinstance(layer, int | np.integer) or not -n_layers <= layer < n_layers:
            raise InputError(
                f"`layer` must be an integer from {-n_layers} to {n_layers - 1}; got {layer!r}."
            )
        return int(layer) % n_layers

    def compute_filters(self, layer: int) -> np.ndarray:
        """Return the filters of a hidden layer in input space, of shape (layer_size, n_units).

        The filters of layer k are the columns of W_0 W_1 ... W_k: the linear projection of Lee,
        Ekanadham and Ng (2008), which ignores the nonlinearities between the layers.
        """
        layer_index = self.resolve_layer_index(layer)
        matrices = self.description.weight_matrices
        # A matrix can have additional trailing rows, for label units or derived input features.
        projection = matrices[0][: self.n_units]
        for matrix in matrices[1 : layer_index + 1]:
            projection = projection @ matrix[: projection.shape[1]]
        return projection.T
