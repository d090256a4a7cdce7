"""Backprop for every network estimator: a full `fit`, or one epoch of `partial_fit`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from deepbelief.data.dataset import Split
from deepbelief.estimators._config_resolution import (
    resolve_optimization,
    resolve_partial_fit_optimization,
)
from deepbelief.estimators._constraints import is_auto, resolve_auto
from deepbelief.estimators._fit_session import FitSession
from deepbelief.estimators._incremental import IncrementalTrainer
from deepbelief.estimators._network_base import BasePretrainedNetwork
from deepbelief.estimators._network_state import InputExpansion, NetworkState
from deepbelief.estimators._training_data import TrainingData
from deepbelief.estimators._warm_start import check_unchanged_architecture
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.training import defaults
from deepbelief.training.config import BackpropConfig
from deepbelief.training.layerwise_pretraining import impute_split
from deepbelief.training.network_trainer import NetworkTrainer
from deepbelief.utils.random import draw_seed

_ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class FineTuningSetup:
    state: NetworkState
    """The state that holds the initial network and any pretraining history."""
    split: Split
    """The rows after imputation and input expansion."""
    is_new: bool = True

    @classmethod
    def from_fitted(
        cls,
        estimator: BasePretrainedNetwork[Any],
        previous_state: NetworkState,
        split: Split,
    ) -> Self:
        fitted_values = {"hidden_layer_sizes": previous_state.hidden_layer_sizes}
        check_unchanged_architecture(estimator, previous_state.columns, fitted_values)
        marginalizer = previous_state.imputation_model.to(split.training.table.engine)
        n_inputs = previous_state.network.layers[0].weights.shape[0]
        split = expand_split(
            impute_split(split, marginalizer), previous_state.expansion, marginalizer, n_inputs
        )
        return cls(previous_state, split, is_new=False)


def expand_split(
    split: Split, expansion: InputExpansion, marginalizer: Marginalizer, n_inputs: int
) -> Split:
    """Apply `expansion` to the imputed `split`, which gives rows of `n_inputs` values."""
    expand_inputs = expansion.make_function(marginalizer)
    return split if expand_inputs is None else split.transform_rows(expand_inputs, n_inputs)


def fine_tune_network(
    session: FitSession,
    estimator: BasePretrainedNetwork[Any],
    data: TrainingData,
    setup: FineTuningSetup,
    label_smoothing: float = 0.0,
) -> None:
    """Run backprop with early stopping, and register the network with `session.result`."""
    config = _resolve_backprop_config(estimator, data, setup, label_smoothing)
    trainer = NetworkTrainer(setup.state.network, config, session.context)
    earlier_history = setup.state.history if setup.is_new else []
    session.result.set_builder(
        lambda: replace(
            setup.state,
            network=trainer.copy_model(),
            history=earlier_history + trainer.history,
            scores=trainer.scores,
            file_schema=None,
            incremental_trainer=None,
        )
    )
    trainer.fit(setup.split, session.context, is_warm_start=not setup.is_new)


def fine_tune_one_epoch(
    session: FitSession,
    estimator: BasePretrainedNetwork[Any],
    data: TrainingData,
    setup: FineTuningSetup,
    label_smoothing: float = 0.0,
) -> None:
    """Run one epoch at a constant rate, with the optimizer state of the previous call if any."""
    config = _resolve_backprop_config(estimator, data, setup, label_smoothing)
    optimization = resolve_partial_fit_optimization(estimator, config.optimization)
    incremental_trainer = setup.state.incremental_trainer
    context = session.context
    if incremental_trainer is not None and incremental_trainer.can_continue(estimator, context):
        trainer = incremental_trainer.trainer
    else:
        config = replace(config, optimization=optimization)
        trainer = NetworkTrainer(setup.state.network, config, context)
    # A fixed `random_state` would otherwise repeat the same row order at every call.
    rng = np.random.default_rng([draw_seed(context.rng), trainer.algorithm.state.step])
    session.result.set_builder(
        lambda: replace(
            setup.state,
            network=trainer.copy_model(),
            incremental_trainer=IncrementalTrainer.from_estimator(trainer, estimator),
        ),
        keep_on_interrupt=False,
    )
    trainer.run_single_epoch(setup.split.training, optimization, replace(context, rng=rng))


def _resolve_backprop_config(
    params: BasePretrainedNetwork[Any],
    data: TrainingData,
    setup: FineTuningSetup,
    label_smoothing: float,
) -> BackpropConfig:
    network = setup.state.network
    n_rows = len(setup.split.training)
    if data.target_encoder is None:  # The bottleneck layer regularizes an autoencoder.
        training_defaults = defaults.AUTOENCODER
        dropout = 0.0
        input_dropout = 0.0
    else:
        training_defaults = defaults.SUPERVISED
        dropout = defaults.compute_dropout(min(setup.state.hidden_layer_sizes), n_rows)
        n_columns = len(data.columns.encoder.layout.sizes)
        input_dropout = defaults.compute_input_dropout(
            n_columns, len(data.rows), data.rows.has_class_targets
        )
    has_optional_inputs = setup.state.expansion.piecewise_linear is not None
    return BackpropConfig(
        optimization=resolve_optimization(
            params,
            training_defaults,
            n_rows,
            network.max_layer_size,
            epsilon=_ADAM_EPSILON,
            default_weight_decay=0.0,
        ),
        dropout=resolve_auto(params.dropout, dropout),
        input_dropout=resolve_auto(params.input_dropout, input_dropout),
        label_smoothing=label_smoothing,
        n_required_inputs=data.independent_units.size if has_optional_inputs else None,
        allow_cross_validation=(
            is_auto(params.n_epochs)
            and is_auto(params.validation_fraction)
            and data.validation is None
        ),
    )
