"""Optimizer hyperparameters."""

from typing import NamedTuple

import numpy as np

SECOND_MOMENT_DECAY = 0.999


class Optimizer(NamedTuple):
    """Adam (Kingma and Ba 2015) if `adaptive`, otherwise gradient ascent with momentum.

    Adam:  m <- momentum m + (1 - momentum) g,  v <- 0.999 v + 0.001 g^2,
           update = learning_rate m / (sqrt(v) + epsilon), with m and v bias-corrected.
    SGD:   m <- momentum m + g,  update = learning_rate m.

    `weight_decay` adds -weight_decay W to the gradient of the weights. Biases are not decayed.
    """

    adaptive: bool = True
    momentum: float = 0.9
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def compute_step_parameters(self, learning_rates: np.ndarray, step_count: int) -> np.ndarray:
        """Return (step size, epsilon) for each of the steps that follow `step_count` steps.

        The result has shape (len(learning_rates), 2) and includes Adam's bias corrections. It is
        an array so that a captured GPU graph can read it without a host transfer.
        """
        steps = step_count + 1.0 + np.arange(len(learning_rates))
        second_moment_correction = np.sqrt(1 - SECOND_MOMENT_DECAY**steps)
        step_sizes = learning_rates
        if self.adaptive:
            step_sizes = learning_rates * second_moment_correction / (1 - self.momentum**steps)
        return np.stack([step_sizes, self.epsilon * second_moment_correction], axis=1)
