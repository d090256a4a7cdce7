"""A helper that applies one parameter update without an estimator."""

import numpy as np

from deepbelief.engine import Optimizer
from deepbelief.training.config import OptimizationConfig

UNIT_RATE_SGD = OptimizationConfig(
    n_epochs=1, batch_size=1, learning_rate=1.0, optimizer=Optimizer(adaptive=False, momentum=0.0)
)
"""An update with this config adds exactly the gradient to the parameters."""


def apply_single_update(algorithm, batch):
    learning_rates = np.array([UNIT_RATE_SGD.learning_rate])
    step_parameters = algorithm.optimizer.compute_step_parameters(learning_rates, 0)
    algorithm.apply_update(batch, algorithm.engine.asarray(step_parameters[0]))
