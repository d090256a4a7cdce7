"""Learning-rate schedules: functions from the completed fraction to a learning-rate factor."""

from collections.abc import Callable

import numpy as np

type Schedule = Callable[[np.ndarray], np.ndarray]


def compute_constant_factor(fraction: np.ndarray) -> np.ndarray:
    return np.ones_like(fraction)


def compute_linear_decay(fraction: np.ndarray) -> np.ndarray:
    return 1 - fraction


def compute_warmup_cosine_decay(fraction: np.ndarray) -> np.ndarray:
    """Return the factor for linear warmup (to preserve pretrained weights), then cosine decay."""
    return np.minimum(0.05 + fraction / 0.1, (1 + np.cos(np.pi * fraction)) / 2)
