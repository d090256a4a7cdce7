"""The hyperparameters and attributes of estimators whose fitted model is a feed-forward network."""

from abc import ABC
from dataclasses import KW_ONLY, dataclass

import numpy as np

from deepbelief.engine import get_numpy_engine
from deepbelief.estimators._base import Method, make_read_only
from deepbelief.estimators._constraints import (
    AutoCountOrZero,
    AutoFraction,
    AutoPositive,
    LayerSizes,
    resolve_layer_index,
)
from deepbelief.estimators._export import BaseExportableEstimator
from deepbelief.estimators._fitted_state import FittedState
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._network_state import NetworkState
from deepbelief.estimators.description import LayerActivation
from deepbelief.estimators.rbm import RBM
from deepbelief.exceptions import InputError

_PRETRAINING_ONLY_HYPERPARAMETERS = (
    "pretrain_learning_rate",
    "method",
    "gibbs_steps",
    "sparsity_target",
)


@dataclass(eq=False, repr=False)
class BasePretrainedNetwork[StateT: FittedState](BaseExportableEstimator[StateT], ABC):
    hidden_layer_sizes: LayerSizes = "auto"
    _: KW_ONLY
    method: Method = "cd"
    pretrain_epochs: AutoCountOrZero = "auto"
    pretrain_learning_rate: AutoPositive = "auto"
    dropout: AutoFraction = "auto"
    input_dropout: AutoFraction = "auto"

    def _validate_hyperparameters(self) -> None:
        super()._validate_hyperparameters()
        if self.pretrain_epochs == 0:
            self._check_unused_pretraining_params("`pretrain_epochs=0`")

    def _check_unused_pretraining_params(self, reason: str) -> None:
        for name in _PRETRAINING_ONLY_HYPERPARAMETERS:
            if getattr(self, name) != getattr(type(self), name):
                raise InputError(f"`{name}` has no effect with {reason}.")

    def _get_pretraining_params(self) -> RBM:
        """Return an unfitted RBM with the hyperparameters of each pretrained layer."""
        return RBM(
            n_epochs=self.pretrain_epochs,
            learning_rate=self.pretrain_learning_rate,
            method=self.method,
            gibbs_steps=self.gibbs_steps,
            sparsity_target=self.sparsity_target,
            batch_size=self.batch_size,
            optimizer=self.optimizer,
            momentum=self.momentum,
        )

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, of shape (n_inputs, n_outputs).

        The first layer takes the scaled columns, followed by any piecewise-linear or mean-field
        features. An autoencoder lists its encoder and then its decoder.
        """
        return [make_read_only(matrix) for matrix in self._state.get_weight_matrices()]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, of shape (n_outputs,)."""
        return [make_read_only(layer.bias) for layer in self._network_state.network.layers]

    @property
    def _network_state(self) -> NetworkState:
        state = self._state
        assert isinstance(state, NetworkState)
        return state

    def _compute_layer_output(self, X: RowsLike, n_layers: int | None) -> np.ndarray:
        """Return the output of the first `n_layers` layers, or of all layers if it is None."""
        state = self._network_state
        table = self._encode_and_impute(X)
        network = state.get_network(table.engine)
        expand_inputs = state.get_expansion_function(table.engine)
        if expand_inputs is None:
            return table.map(
                lambda v: network.forward(v, 0, n_layers),
                network.max_layer_size,
                accept_sparse=True,
            )
        return table.map(
            lambda v: network.forward(expand_inputs(v), 0, n_layers), network.max_layer_size
        )

    def _compute_hidden_layer(self, X: RowsLike, layer: int) -> np.ndarray:
        index = resolve_layer_index(layer, len(self._network_state.hidden_layer_sizes))
        return self._compute_layer_output(X, index + 1)

    def _compute_activations(self, values: np.ndarray) -> list[LayerActivation]:
        state = self._network_state
        network = state.get_network(get_numpy_engine())
        if (expand_inputs := state.get_expansion_function(network.engine)) is not None:
            values = expand_inputs(values)
        activations = []
        for index in range(len(state.hidden_layer_sizes)):
            values = network.forward(values, index, index + 1)
            units = network.get_hidden_units(index)
            is_binary = index != network.code_layer if units is None else units.binary
            activations.append(LayerActivation(values, is_binary))
        return activations
