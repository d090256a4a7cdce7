"""Default hyperparameters as functions of the data's size. docs/training.md tabulates them."""

import math
from typing import NamedTuple

import numpy as np

from deepbelief.units import Units

N_TEMPERATURES = 10
MEAN_FIELD_STEPS = 4

_MIN_ROWS_TO_SPLIT = 100
_MAX_VALIDATION_ROWS = 2_000
_MAX_ROWS_FOR_UPDATE_COUNT = 150_000


class UpdateBudget(NamedTuple):
    """`factor` sqrt(n_rows) updates. Beyond 100 `factor` updates, at most `max_epochs` epochs."""

    factor: float
    max_epochs: int

    def compute_n_epochs(self, n_rows: int, batch_size: int) -> int:
        n_batches = math.ceil(n_rows / batch_size)
        n_updates = self.factor * math.sqrt(min(n_rows, _MAX_ROWS_FOR_UPDATE_COUNT))
        max_updates = max(100 * self.factor, self.max_epochs * n_batches)
        return math.ceil(min(n_updates, max_updates) / n_batches)


class LearningRateRule(NamedTuple):
    """For Adam, min(`adam_factor` / sqrt(layer_size), `adam_max`). For SGD, `sgd`."""

    adam_factor: float
    adam_max: float
    sgd: float

    def compute_learning_rate(self, optimizer: str, momentum: float, layer_size: int) -> float:
        if optimizer == "adam":
            return min(self.adam_factor / math.sqrt(layer_size), self.adam_max)
        return self.sgd * (1 - momentum)  # Momentum scales SGD's steps by 1 / (1 - momentum).


class TrainingDefaults(NamedTuple):
    budget: UpdateBudget
    learning_rate: LearningRateRule


LIKELIHOOD = TrainingDefaults(UpdateBudget(150, 30), LearningRateRule(0.1, 0.02, 0.1))
# Features converge in fewer updates than the likelihood.
PRETRAINING = TrainingDefaults(UpdateBudget(50, 10), LIKELIHOOD.learning_rate)
SUPERVISED = TrainingDefaults(UpdateBudget(120, 30), LearningRateRule(0.1, 0.01, 0.5))
# Reconstruction error needs more updates to converge than accuracy.
AUTOENCODER = TrainingDefaults(UpdateBudget(200, 50), LearningRateRule(0.05, 0.01, 0.02))


def compute_n_validation_rows(n_rows: int) -> int:
    return 0 if n_rows < _MIN_ROWS_TO_SPLIT else min(n_rows // 10, _MAX_VALIDATION_ROWS)


def compute_batch_size(n_rows: int) -> int:
    return min(max(n_rows // 10, 32), 100)


def compute_gibbs_steps(method: str, n_visible: int) -> int:
    """Return fewer sweeps if `n_visible` < 100 or `method` is "tempering": both mix faster."""
    if method == "tempering":
        return 1
    return 2 if n_visible < 100 else 5


def compute_weight_decay(n_rows: int) -> float:
    """Return the coefficient of a fixed Gaussian prior in the mean log-likelihood."""
    return min(2 / n_rows, 3e-3)


def compute_dropout(min_layer_size: int, n_rows: int) -> float:
    """Return the dropout rate, increasing in `min_layer_size` and decreasing in `n_rows`."""
    return min(0.025 * math.sqrt(min_layer_size - 1), 0.35, n_rows**-0.15)


def compute_input_dropout(n_columns: int, n_rows: int, is_classifier: bool) -> float:
    """Return the input dropout rate, which is lower if `n_columns` < 100 (less redundancy)."""
    if n_columns >= 100:
        return 0.2
    return min(100 / n_rows, 0.15) if is_classifier and n_columns >= 6 else 0.0


def compute_n_hidden(n_rows: int, visible: Units, method: str) -> int:
    n_continuous = np.isinf(visible.n_levels).sum()  # Each needs several binary hidden units.
    max_for_n_rows = max(n_rows // 20, min(n_rows // 4, max(32, 4 * n_continuous)), 8)
    n_hidden = int(min(max(4 * visible.size, 16), max_for_n_rows, 500))
    # The exact gradient enumerates one layer, so limit that layer to 2**10 states.
    if method == "exact" and visible.log_n_states > 10 * math.log(2):
        return min(n_hidden, 10)
    return n_hidden


def compute_network_sizes(n_rows: int, n_visible: int) -> list[int]:
    size = int(min(max(2 * math.sqrt(n_rows), n_visible / 2, 64), 500))
    return [size, size]


def compute_generative_sizes(n_rows: int, visible: Units, method: str) -> list[int]:
    """Return two layer sizes: `compute_n_hidden`, and a size for transposed initialization."""
    first_layer_size = compute_n_hidden(n_rows, visible, method)
    return [
        first_layer_size,
        first_layer_size if method == "exact" else max(first_layer_size, min(visible.size, 2000)),
    ]


def compute_autoencoder_sizes(n_rows: int, n_visible: int) -> list[int]:
    code_size = min(max(n_visible // 4, 2), 30)
    return [*compute_network_sizes(n_rows, n_visible), code_size]


def compute_generative_classifier_sizes(n_rows: int, n_visible: int) -> list[int]:
    """Return one layer if `n_visible` < 100: no backpropagation corrects a lossy lower RBM."""
    sizes = compute_network_sizes(n_rows, n_visible)
    return sizes[-1:] if n_visible < 100 else sizes
