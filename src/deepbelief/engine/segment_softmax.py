"""Softmax over segments of adjacent columns, each of which is one categorical variable."""

import numpy as np

from deepbelief.engine.array_backend import ArrayBackend
from deepbelief.engine.random import RandomStream
from deepbelief.engine.typing import Array


class SegmentSoftmax:
    """The reference implementation, which pads every segment to the maximum size with -inf."""

    def __init__(self, engine: ArrayBackend, segment_sizes: np.ndarray) -> None:
        self.engine = engine
        is_valid = np.arange(segment_sizes.max()) < segment_sizes[:, None]
        self._n_segments, self._max_size = is_valid.shape
        self._padding_indices = engine.as_indices(np.cumsum(is_valid) - 1)
        self._valid_indices = engine.as_indices(np.flatnonzero(is_valid))
        self._padding_mask = engine.asarray(np.where(is_valid, 0, -np.inf).ravel())
        self._category_indices = engine.as_indices(np.arange(self._max_size))

    def softmax(self, field: Array, bias: Array) -> Array:
        """Return softmax(field + bias) within each segment."""
        log_probabilities = self.engine.log_softmax(self._pad_logits(field, bias))
        return self._remove_padding(self.engine.xp.exp(log_probabilities))

    def log_normalizer(self, field: Array, bias: Array) -> Array:
        """Return, for each row, the sum over segments of log(sum(exp(field + bias)))."""
        log_normalizers = self.engine.log_sum_exp(self._pad_logits(field, bias))
        return self.engine.xp.sum(log_normalizers.reshape(-1, self._n_segments), axis=1)

    def sample(self, field: Array, bias: Array, random: RandomStream) -> Array:
        """Sample a one-hot vector for each segment from softmax(field + bias)."""
        categories = random.sample_categorical(self._pad_logits(field, bias))
        one_hot = self.engine.asarray(categories[:, None] == self._category_indices)
        return self._remove_padding(one_hot)

    def _pad_logits(self, field: Array, bias: Array) -> Array:
        """Return field + bias, padded to shape (n_rows * n_segments, max_size)."""
        logits = self.engine.take_columns(field + bias, self._padding_indices) + self._padding_mask
        return logits.reshape(-1, self._max_size)

    def _remove_padding(self, values: Array) -> Array:
        rows = values.reshape(-1, self._n_segments * self._max_size)
        return self.engine.take_columns(rows, self._valid_indices)
