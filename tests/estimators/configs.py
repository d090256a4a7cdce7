"""A training config for tests that compare one update with the exact gradient."""

from deepbelief.engine import Optimizer
from deepbelief.training.config import (
    MachineConfig,
    OptimizationConfig,
    Penalties,
    RefinementConfig,
    SamplerConfig,
)
from deepbelief.training.defaults import MEAN_FIELD_STEPS


def make_sgd_config(machine, method, *, centered=False, discriminative_weight=0.0):
    """Return the config of one gradient step without momentum or penalties."""
    optimizer = Optimizer(adaptive=False, momentum=0.0)
    return MachineConfig(
        n_hidden=machine.hidden.size,
        hidden_kind="bernoulli",
        optimization=OptimizationConfig(
            n_epochs=1, batch_size=1, learning_rate=1.0, optimizer=optimizer
        ),
        refinement=RefinementConfig(n_epochs=1, adapt_epochs=False, adapt_weight_decay=False),
        sampler=SamplerConfig(
            method=method, n_steps=1, n_chains=1, n_temperatures=1, use_mode_jumps=False
        ),
        penalties=Penalties(),
        centered=centered,
        mean_field_steps=MEAN_FIELD_STEPS,
        discriminative_weight=discriminative_weight,
        sample_inputs=False,
        reweight_modes=False,
        warn_if_no_gain=False,
    )
