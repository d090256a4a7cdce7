"""The deep autoencoder."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.data.dataset import Split
from deepbelief.engine import Array, get_numpy_engine
from deepbelief.estimators._config_resolution import resolve_machine_config, resolve_stack_configs
from deepbelief.estimators._constraints import resolve_layer_sizes
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fine_tuning import (
    FineTuningSetup,
    fine_tune_network,
    fine_tune_one_epoch,
)
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._network_base import BasePretrainedNetwork
from deepbelief.estimators._network_state import InputExpansion, NetworkState
from deepbelief.estimators._training_data import (
    TrainingData,
    check_first_batch_size,
    load_training_data,
    split_dataset,
)
from deepbelief.estimators._transformer_mixin import ScoringTransformerMixin
from deepbelief.estimators.description import ModelDescription
from deepbelief.export.ops import make_network_steps
from deepbelief.training.defaults import compute_autoencoder_sizes
from deepbelief.training.layerwise_pretraining import impute_split, pretrain_stack
from deepbelief.training.network_initialization import initialize_autoencoder


@dataclass(eq=False, repr=False)
class DeepAutoencoder(ScoringTransformerMixin, BasePretrainedNetwork[NetworkState]):
    """A stack of RBMs unrolled into an encoder and a decoder (Hinton and Salakhutdinov 2006).

    Backprop then minimizes the cross-entropy of discrete columns, and the squared error of
    standardized continuous ones.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, or "auto"
        The encoder's layers. The last is the code, which is linear.
    dropout, input_dropout : float or "auto"
        0 by default. Input dropout makes it a denoising autoencoder.
    pretrain_epochs, pretrain_learning_rate, method, gibbs_steps, sparsity_target, n_epochs
        As in `DBNClassifier`.
    learning_rate, weight_decay, warm_start
        As in `DBNClassifier`.
    visible, batch_size, optimizer, momentum, validation_fraction, device, random_state, verbose
        As in `RBM`.
    """

    _state_type = NetworkState

    def fit(
        self,
        X: RowsLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: RowsLike | None = None,
    ) -> Self:
        """Pretrain the encoder's layers, unroll them, and fine-tune the reconstruction.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
        X_val : array-like, sparse matrix or data frame of shape (n_val_rows, n_columns), optional
            Validation rows for early stopping, in place of a random split.

        Returns
        -------
        self
        """
        return self._run_fit(
            self._train_model, FitArguments(X, sample_weight=sample_weight, X_val=X_val)
        )

    def _train_model(self, session: FitSession, previous_state: NetworkState | None) -> None:
        data = load_training_data(
            session, self.visible, previous_state.columns if previous_state else None
        )
        split = split_dataset(session, "split", data.rows, data.validation, self)
        fine_tune_network(
            session, self, data, self._initialize_network(session, data, split, previous_state)
        )

    def partial_fit(
        self, X: RowsLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Run one epoch of backprop on these rows, at a constant learning rate.

        The first call also infers each column's type and scale and pretrains, so its rows must be
        representative.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        arguments = FitArguments(X, sample_weight=sample_weight)
        return self._run_fit(self._train_one_epoch, arguments, "partial_fit")

    def _train_one_epoch(self, session: FitSession, previous_state: NetworkState | None) -> None:
        data = load_training_data(
            session, self.visible, previous_state.columns if previous_state else None
        )
        if previous_state is None:
            check_first_batch_size(data)
        setup = self._initialize_network(session, data, Split(data.rows), previous_state)
        fine_tune_one_epoch(session, self, data, setup)

    def _initialize_network(
        self,
        session: FitSession,
        data: TrainingData,
        split: Split,
        previous_state: NetworkState | None,
    ) -> FineTuningSetup:
        if previous_state is not None:
            return FineTuningSetup.from_fitted(self, previous_state, split)
        units = data.independent_units
        default_sizes = compute_autoencoder_sizes(len(split.trainable), units.size)
        *sizes, code_size = resolve_layer_sizes(self.hidden_layer_sizes, default_sizes)
        params = self._get_pretraining_params()
        configs = resolve_stack_configs(params, split, units.size, sizes, is_pretraining=True)
        n_code_inputs = [units.size, *sizes][-1]
        code_config = resolve_machine_config(
            params, split, n_code_inputs, code_size, hidden_kind="gaussian", is_pretraining=True
        )
        stack = pretrain_stack(split, units, [*configs, code_config], session.context)
        split = impute_split(split, stack.marginalizer)
        state = NetworkState(
            columns=data.columns,
            network=initialize_autoencoder(stack.rbms, split.training, session.context.rng),
            imputation_model=stack.marginalizer.to(get_numpy_engine(np.float32)),
            expansion=InputExpansion(),
            target_encoder=None,
            history=stack.history,
        )
        return FineTuningSetup(state, split)

    @property
    def _n_features_out(self) -> int:
        return self._state.hidden_layer_sizes[-1]

    def describe_model(self) -> ModelDescription:
        return self._make_description(
            task="reconstruction",
            compute_activations=self._compute_activations,
            reconstruct=self._state.get_network(get_numpy_engine()).forward,
        )

    def _make_export_graph(self) -> ExportedGraph:
        steps = make_network_steps(self._state.network, len(self._state.hidden_layer_sizes))
        return ExportedGraph(steps, self.get_feature_names_out().tolist())

    def transform(self, X: RowsLike, layer: int = -1) -> np.ndarray:
        """Compute the code, or an earlier layer of the encoder.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        layer : int
            0 is the first hidden layer, and -1 the code.

        Returns
        -------
        ndarray of shape (n_rows, layer_size)
        """
        return self._compute_hidden_layer(X, layer)

    def inverse_transform(self, H: RowsLike) -> np.ndarray:
        """Decode codes to rows.

        Parameters
        ----------
        H : array-like or sparse matrix of shape (n_rows, code_size)

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            On the scale of the training data.
        """
        table = self._encode_hidden_input(H, self._n_features_out)
        network = self._state.get_network(table.engine)
        first_layer = len(self._state.hidden_layer_sizes)
        units = table.map(
            lambda codes: network.forward(codes, first_layer),
            network.max_layer_size,
            accept_sparse=True,
        )
        return self.encoder_.decode(units)

    def score_samples(self, X: RowsLike) -> np.ndarray:
        """Compute the negative squared reconstruction error, summed over the scaled columns.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        table = self._encode_and_impute(X)
        network = self._state.get_network(table.engine)

        def score_block(v: Array) -> Array:
            return -table.engine.xp.sum((network.forward(v) - v) ** 2, axis=1)

        return table.map(score_block, network.max_layer_size)
