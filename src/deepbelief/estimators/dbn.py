"""The deep belief net."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.engine import get_numpy_engine
from deepbelief.estimators._belief_network_base import BaseBeliefNetwork, BeliefNetworkState
from deepbelief.estimators._config_resolution import resolve_stack_configs
from deepbelief.estimators._constraints import RandomState, resolve_layer_index
from deepbelief.estimators._deep_scoring import Scorers, compute_unnormalized_scores
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._sample_output import Container
from deepbelief.estimators._training_data import load_training_data, split_dataset
from deepbelief.estimators._transformer_mixin import ScoringTransformerMixin
from deepbelief.estimators.description import ModelDescription
from deepbelief.estimators.rbm import RBM
from deepbelief.exceptions import InputError
from deepbelief.export.ops import make_rbm_steps
from deepbelief.inference.ais import LogPartition
from deepbelief.inference.variational_bounds import (
    compute_dbn_exact_score,
    estimate_dbn_bound,
    estimate_dbn_importance_bound,
)
from deepbelief.models.belief_network import BeliefNetwork
from deepbelief.training.defaults import compute_generative_sizes
from deepbelief.training.layerwise_pretraining import LayerwisePretrainer


@dataclass(eq=False, repr=False)
class DBN(ScoringTransformerMixin, BaseBeliefNetwork):
    """A deep belief net (Hinton, Osindero and Teh 2006): an RBM above directed sigmoid layers.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, or "auto"
        The size of each hidden layer, from the bottom up.
    up_down_epochs : int
        Epochs of wake-sleep training after the greedy training. It unties the upward weights.
    warm_start : bool
        Whether `fit` starts each layer from its fitted RBM. Recognition weights from earlier
        up-down training are discarded.
    visible, method, gibbs_steps, n_chains, n_temperatures, n_epochs, batch_size, learning_rate
        As in `RBM`, for each layer.
    optimizer, momentum, centered, weight_decay, l1_penalty, l1_squared_penalty, sparsity_target
        As in `RBM`, for each layer.
    validation_fraction, device, random_state, verbose
        As in `RBM`.
    """

    @classmethod
    def from_rbms(cls, rbms: Sequence[RBM], **options: Any) -> Self:
        """Build a fitted DBN from copies of fitted RBMs.

        Parameters
        ----------
        rbms : sequence of RBM
            Bottom layer first. Each RBM models the Bernoulli hidden units of the previous one.
        **options
            Further arguments of the constructor.

        Returns
        -------
        DBN
        """
        for index, (lower, upper) in enumerate(pairwise(rbms), 1):
            is_bernoulli = lower.hidden == "bernoulli" and upper.visible_ == "bernoulli"
            if not is_bernoulli or lower._n_features_out != upper.n_features_in_:
                raise InputError(
                    f"The {lower._n_features_out} {lower.hidden} hidden units of rbms[{index - 1}] "
                    f"must be the Bernoulli inputs of rbms[{index}], which has "
                    f"{upper.n_features_in_} columns with visible_={upper.visible_!r}."
                )
            if not upper.encoder_.is_identity:
                raise InputError(
                    f"rbms[{index}] rescales its input. Every RBM after the first must have offset "
                    "0 and scale 1; fit it with `visible='bernoulli'`."
                )
        state = BeliefNetworkState(
            columns=rbms[0]._state.columns,
            rbms=deepcopy(list(rbms)),
            recognition=[],
            history=[record for rbm in rbms for record in rbm.history_],
            file_schema=rbms[0].file_schema_,
        )
        sizes = tuple(rbm._n_features_out for rbm in rbms)
        return cls(sizes, visible=rbms[0].visible, **options)._set_state(state)

    def fit(
        self,
        X: RowsLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: RowsLike | None = None,
    ) -> Self:
        """Train one RBM at a time, each on samples of the previous hidden layer.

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

    def _train_model(self, session: FitSession, previous_state: BeliefNetworkState | None) -> None:
        data = load_training_data(
            session, self.visible, previous_state.columns if previous_state else None
        )
        split = split_dataset(session, "split", data.rows, data.validation, self)
        units = data.independent_units
        default_sizes = compute_generative_sizes(len(split.trainable), units, self.method)
        sizes = self._resolve_hidden_layer_sizes(default_sizes, previous_state)
        configs = resolve_stack_configs(self, split, units.size, sizes, is_pretraining=False)
        # The variational bound requires samples of the previous layer, not its means.
        configs[1:] = [replace(config, sample_inputs=True) for config in configs[1:]]
        stack = LayerwisePretrainer(split, units, session.context)
        self._set_result_builder(session, data, stack)
        for index, config in enumerate(configs):
            if previous_state is not None:
                stack.add_layer(config, previous_state.machines[index])
            elif index == 0:
                stack.add_layer(config)
            else:
                stack.add_transposed_layer(config)
        if self.up_down_epochs:
            stack.run_up_down(split.trainable, configs[-1], self.up_down_epochs)

    @property
    def _n_features_out(self) -> int:
        return self.rbms_[-1]._n_features_out

    def describe_model(self) -> ModelDescription:
        network = self._state.get_network(get_numpy_engine())
        return self._make_description(
            task="density",
            compute_activations=self._compute_activations,
            reconstruct=lambda v: network.compute_visible_means(network.compute_top_means(v)),
            first_machine=self.rbms_[0],
            can_sample=True,
            score_is_bound=True,
        )

    def _make_export_graph(self) -> ExportedGraph:
        steps = [step for rbm in self._state.upward_machines for step in make_rbm_steps(rbm)]
        return ExportedGraph(steps, self.get_feature_names_out().tolist())

    def transform(self, X: RowsLike, layer: int = -1) -> np.ndarray:
        """Compute the means of one hidden layer, in one upward pass.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        layer : int
            0 is the first hidden layer, and -1 the top one.

        Returns
        -------
        ndarray of shape (n_rows, layer_size)
        """
        return self._propagate_up(X, resolve_layer_index(layer, len(self.rbms_)) + 1)

    def inverse_transform(self, H: RowsLike) -> np.ndarray:
        """Compute the visible means from the top layer, in one downward pass.

        Parameters
        ----------
        H : array-like or sparse matrix of shape (n_rows, top_layer_size)

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            On the scale of the training data.
        """
        table = self._encode_hidden_input(H, self._n_features_out)
        network = self._state.get_network(table.engine)
        means = table.map(network.compute_visible_means, self._state.max_layer_size)
        return self.encoder_.decode(means)

    def sample(
        self, n: int = 1, *, random_state: RandomState = None, container: Container = "auto"
    ) -> Any:
        """Draw rows: samples of the top RBM, passed down through the directed layers.

        Parameters
        ----------
        n : int
        random_state, container
            As in `RBM.sample`.

        Returns
        -------
        ndarray or data frame of shape (n, n_columns)
        """
        return self._sample_rows(n, None, random_state, container)

    def log_partition(
        self,
        method: str = "auto",
        *,
        X: RowsLike | None = None,
        n_chains: int | None = None,
        n_steps: int | None = None,
    ) -> LogPartition:
        """Compute or estimate log Z of the top RBM. The directed layers are already normalized.

        Parameters
        ----------
        method, n_chains, n_steps
            As in `RBM.log_partition`.
        X : array-like of shape (n_rows, n_top_inputs), optional
            States of the top RBM's visible layer, from which reverse AIS starts.

        Returns
        -------
        LogPartition
        """
        return self._get_top_rbm().log_partition(method, X, n_chains=n_chains, n_steps=n_steps)

    def score_samples(self, X: RowsLike, method: str = "bound") -> np.ndarray:
        """Compute the log-likelihood of each row, or estimate a lower bound on it.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        method : {"bound", "importance", "exact"}
            The variational bound; a tighter bound by importance sampling; or, for a small model,
            the log-likelihood itself.

        Returns
        -------
        ndarray of shape (n_rows,)
            In nats, with log Z from `log_partition`.
        """
        state = self._state
        top_rbm = self._get_top_rbm()
        scorers: Scorers[BeliefNetwork] = {
            "bound": partial(estimate_dbn_bound, seed=top_rbm._state.seed),
            "importance": partial(estimate_dbn_importance_bound, seed=top_rbm._state.seed),
            "exact": compute_dbn_exact_score,
        }
        scores = compute_unnormalized_scores(
            self, X, method, scorers, state.get_network, state.max_layer_size
        )
        public_log_z = top_rbm.log_partition("exact" if method == "exact" else "auto").value
        machine_log_z = public_log_z + top_rbm._energy_shift - top_rbm.encoder_.log_jacobian
        return scores - (machine_log_z + self.encoder_.log_jacobian)
