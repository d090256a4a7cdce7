"""Conversion of hyperparameters to training configs, with every "auto" value resolved."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from deepbelief.data.dataset import Split
from deepbelief.engine import Optimizer
from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.estimators._constraints import Auto, is_auto, resolve_auto
from deepbelief.estimators._likelihood_base import BaseLikelihoodEstimator
from deepbelief.training import defaults
from deepbelief.training.config import (
    MachineConfig,
    OptimizationConfig,
    Penalties,
    RefinementConfig,
    SamplerConfig,
)

_ADAM_EPSILON = 1e-3  # Large, since the sampled gradient of a rare unit is mostly noise.


def resolve_optimization(
    params: BaseModelEstimator[Any],
    training_defaults: defaults.TrainingDefaults,
    n_rows: int,
    layer_size: int,
    *,
    epsilon: float,
    default_weight_decay: float,
) -> OptimizationConfig:
    """Return the algorithm-independent `OptimizationConfig` for `n_rows` training rows."""
    batch_size = resolve_auto(params.batch_size, defaults.compute_batch_size(n_rows))
    default_epochs = training_defaults.budget.compute_n_epochs(n_rows, batch_size)
    default_rate = training_defaults.learning_rate.compute_learning_rate(
        params.optimizer, params.momentum, layer_size
    )
    weight_decay = resolve_auto(params.weight_decay, default_weight_decay)
    return OptimizationConfig(
        n_epochs=resolve_auto(params.n_epochs, default_epochs),
        batch_size=batch_size,
        learning_rate=resolve_auto(params.learning_rate, default_rate),
        optimizer=Optimizer(params.optimizer == "adam", params.momentum, epsilon, weight_decay),
    )


def resolve_machine_config(
    params: BaseLikelihoodEstimator[Any],
    split: Split,
    n_visible: int,
    n_hidden: int,
    *,
    hidden_kind: str = "bernoulli",
    is_pretraining: bool = False,
    discriminative_weight: float = 0.0,
    mean_field_steps: int | Auto = "auto",
) -> MachineConfig:
    """Return the config of one machine, with every "auto" of `params` resolved.

    `is_pretraining` selects one Gibbs step and `defaults.PRETRAINING`, and disables
    `reweight_modes` and `warn_if_no_gain`, since pretraining only learns features.
    """
    training_defaults = defaults.PRETRAINING if is_pretraining else defaults.LIKELIHOOD

    def resolve_optimization_for_rows(n_rows: int) -> OptimizationConfig:
        # Epsilon and weight decay are relative to the generative gradient, so both are scaled.
        generative_weight = 1 - discriminative_weight
        return resolve_optimization(
            params,
            training_defaults,
            n_rows,
            n_hidden,
            epsilon=generative_weight * _ADAM_EPSILON,
            default_weight_decay=generative_weight * defaults.compute_weight_decay(n_rows),
        )

    optimization = resolve_optimization_for_rows(len(split.training))
    default_steps = 1 if is_pretraining else defaults.compute_gibbs_steps(params.method, n_visible)
    has_persistent_chains = params.method in ("pcd", "tempering")
    return MachineConfig(
        n_hidden=int(n_hidden),
        hidden_kind=hidden_kind,
        optimization=optimization,
        refinement=RefinementConfig(
            n_epochs=resolve_optimization_for_rows(len(split.trainable)).n_epochs,
            adapt_epochs=is_auto(params.n_epochs),
            adapt_weight_decay=is_auto(params.weight_decay),
        ),
        sampler=SamplerConfig(
            method=params.method,
            n_steps=resolve_auto(params.gibbs_steps, default_steps),
            n_chains=resolve_auto(params.n_chains, optimization.batch_size),
            n_temperatures=resolve_auto(params.n_temperatures, defaults.N_TEMPERATURES),
            use_mode_jumps=is_auto(params.gibbs_steps),
        ),
        penalties=Penalties(
            sparsity_target=params.sparsity_target if hidden_kind == "bernoulli" else None,
            l1=params.l1_penalty,
            l1_squared=params.l1_squared_penalty,
        ),
        centered=params.centered,
        mean_field_steps=resolve_auto(mean_field_steps, defaults.MEAN_FIELD_STEPS),
        discriminative_weight=discriminative_weight,
        sample_inputs=False,
        reweight_modes=has_persistent_chains and not is_pretraining and not discriminative_weight,
        warn_if_no_gain=not is_pretraining,
    )


def resolve_stack_configs(
    params: BaseLikelihoodEstimator[Any],
    split: Split,
    n_visible: int,
    sizes: Sequence[int],
    *,
    is_pretraining: bool,
) -> list[MachineConfig]:
    """Return the config of each RBM of a stack whose hidden layers have these `sizes`."""
    return [
        resolve_machine_config(params, split, n_inputs, n_hidden, is_pretraining=is_pretraining)
        for n_inputs, n_hidden in pairwise([n_visible, *sizes])
    ]


def resolve_joint_config(
    params: BaseLikelihoodEstimator[Any],
    split: Split,
    n_visible: int,
    sizes: Sequence[int],
    *,
    is_pretraining: bool,
    mean_field_steps: int | Auto = "auto",
) -> MachineConfig:
    """Return the config of a DBM, treated as a bipartite graph of its even and odd layers."""
    return resolve_machine_config(
        params,
        split,
        n_visible + sum(sizes[1::2]),
        sum(sizes[::2]),
        is_pretraining=is_pretraining,
        mean_field_steps=mean_field_steps,
    )


def resolve_partial_fit_optimization(
    params: BaseModelEstimator[Any], config: OptimizationConfig
) -> OptimizationConfig:
    """Return `config` for one epoch at a constant rate, by default the mean rate of a `fit`."""
    # The default weight decay depends on the total number of rows, which is unknown in a stream.
    optimizer = config.optimizer._replace(weight_decay=resolve_auto(params.weight_decay, 0.0))
    learning_rate = resolve_auto(params.learning_rate, config.learning_rate / 2)
    return replace(config, n_epochs=1, learning_rate=learning_rate, optimizer=optimizer)
