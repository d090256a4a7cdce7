"""The deep Boltzmann machine."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.data.dataset import Split
from deepbelief.engine import get_numpy_engine
from deepbelief.estimators._base import make_read_only
from deepbelief.estimators._boltzmann_base import BaseBoltzmannMachine
from deepbelief.estimators._config_resolution import resolve_joint_config, resolve_stack_configs
from deepbelief.estimators._constraints import (
    AutoCount,
    AutoCountOrZero,
    LayerSizes,
    is_auto,
    resolve_layer_index,
    resolve_layer_sizes,
)
from deepbelief.estimators._deep_scoring import Scorers, compute_unnormalized_scores
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._likelihood_base import BaseLikelihoodEstimator
from deepbelief.estimators._machine_state import MachineState, peek_seeds
from deepbelief.estimators._training_data import TrainingData, load_training_data, split_dataset
from deepbelief.estimators._warm_start import check_unchanged_architecture
from deepbelief.estimators.description import ModelDescription
from deepbelief.estimators.rbm import RBM
from deepbelief.exceptions import InputError
from deepbelief.export.ops import make_mean_field_step
from deepbelief.inference.mean_field import (
    DEFAULT_MEAN_FIELD_STEPS,
    compute_layer_means,
    compute_unnormalized_bound,
)
from deepbelief.inference.variational_bounds import (
    compute_dbm_exact_score,
    estimate_dbm_importance_bound,
)
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.training.config import MachineConfig
from deepbelief.training.dbm_training import DbmTrainer, continue_dbm, pretrain_dbm
from deepbelief.training.defaults import compute_generative_sizes


@dataclass(eq=False, repr=False)
class DBM(BaseBoltzmannMachine, BaseLikelihoodEstimator[MachineState]):
    """A deep Boltzmann machine (Salakhutdinov and Hinton 2009): a chain of undirected layers.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, or "auto"
        The size of each hidden layer, from the bottom up. Hidden units are Bernoulli.
    pretrain_epochs : int or "auto"
        The number of epochs for each pretrained RBM. 0 initializes the machine at random.
    n_epochs : int or "auto"
        The number of joint training epochs.
    mean_field_steps : int or "auto"
        Mean-field iterations for each update.
    warm_start : bool
        Whether `fit` skips pretraining and continues the joint training of a fitted machine.
    visible, method, gibbs_steps, n_chains, n_temperatures, batch_size, learning_rate, optimizer
        As in `RBM`.
    momentum, centered, weight_decay, l1_penalty, l1_squared_penalty, sparsity_target
        As in `RBM`.
    validation_fraction, device, random_state, verbose
        As in `RBM`.
    """

    hidden_layer_sizes: LayerSizes = "auto"
    _: KW_ONLY
    pretrain_epochs: AutoCountOrZero = "auto"
    mean_field_steps: AutoCount = "auto"

    @classmethod
    def from_parameters(
        cls, weights: Sequence[ArrayLike], biases: Sequence[ArrayLike], **options: Any
    ) -> Self:
        """Build a fitted DBM of Bernoulli units from its parameters.

        Parameters
        ----------
        weights : list of array-like
            As `coefs_`. Matrix i has the shape (size of layer i, size of layer i + 1).
        biases : list of array-like
            As `intercepts_`: one vector for each layer, the visible one first.
        **options
            Further arguments of the constructor.

        Returns
        -------
        DBM
        """
        if not len(weights) or len(biases) != len(weights) + 1:
            raise InputError(
                "Expected len(biases) == len(weights) + 1 and at least one weight matrix; got "
                f"len(weights)={len(weights)}, len(biases)={len(biases)}."
            )
        states = [rbm._state for rbm in map(RBM.from_parameters, weights, biases, biases[1:])]
        rbms = [state.machine.to(get_numpy_engine()) for state in states]
        layers = [rbms[0].visible, *(rbm.hidden for rbm in rbms)]
        dbm = cls(tuple(layer.size for layer in layers[1:]), visible="bernoulli", **options)
        state = MachineState(
            columns=states[0].columns,
            machine=BoltzmannMachine.from_layers(layers, [rbm.weights.to_matrix() for rbm in rbms]),
            base_components=[],
            seed=dbm._make_parameter_seed(),
        )
        return dbm._set_state(state)

    def fit(
        self,
        X: RowsLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: RowsLike | None = None,
    ) -> Self:
        """Pretrain a stack of RBMs, and then train all layers jointly.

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

    def _train_model(self, session: FitSession, previous_state: MachineState | None) -> None:
        context = session.context
        data = load_training_data(
            session, self.visible, previous_state.columns if previous_state else None
        )
        split = split_dataset(session, "split", data.rows, data.validation, self)
        if previous_state is None:
            trainer = self._pretrain_machines(session, data, split)
        else:
            sizes = [len(bias) for bias in previous_state.machine.get_biases()[1:]]
            check_unchanged_architecture(self, data.columns, {"hidden_layer_sizes": sizes})
            config = self._resolve_joint_config(data, split, sizes)
            trainer = continue_dbm(
                previous_state.machine, split, data.independent_units, config, context
            )
        session.result.set_builder(
            lambda: MachineState(
                columns=data.columns,
                machine=trainer.joint_trainer.copy_model(),
                base_components=trainer.joint_trainer.base_components,
                seed=peek_seeds(context.rng, 1)[0],
                history=trainer.history,
                scores=trainer.scores,
            )
        )
        trainer.run_joint_training(split, context)

    def _pretrain_machines(
        self, session: FitSession, data: TrainingData, split: Split
    ) -> DbmTrainer:
        units = data.independent_units
        default_sizes = compute_generative_sizes(len(split.trainable), units, self.method)
        sizes = resolve_layer_sizes(self.hidden_layer_sizes, default_sizes)
        params = self._get_inherited_params(BaseLikelihoodEstimator, n_epochs=self.pretrain_epochs)
        layer_params = RBM(**params)
        configs = resolve_stack_configs(
            layer_params, split, units.size, sizes, is_pretraining=False
        )
        joint_config = self._resolve_joint_config(data, split, sizes)
        return pretrain_dbm(split, units, configs, joint_config, session.context)

    def _resolve_joint_config(
        self, data: TrainingData, split: Split, sizes: Sequence[int]
    ) -> MachineConfig:
        if len(sizes) == 1 and not is_auto(self.mean_field_steps):
            raise InputError("`mean_field_steps` has no effect with one hidden layer.")
        return resolve_joint_config(
            self,
            split,
            data.independent_units.size,
            sizes,
            is_pretraining=False,
            mean_field_steps=self.mean_field_steps,
        )

    @property
    def coefs_(self) -> list[np.ndarray]:
        """The weights from each layer to the next. The first matrix takes the scaled columns."""
        return [make_read_only(matrix) for matrix in self._state.get_weight_matrices()]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """The biases of the visible layer, and then of each hidden layer."""
        return [make_read_only(bias) for bias in self._state.machine.get_biases()]

    def describe_model(self) -> ModelDescription:
        return self._describe_machine(score_is_bound=True)

    def _make_export_graph(self) -> ExportedGraph:
        step = make_mean_field_step(self._state.machine, DEFAULT_MEAN_FIELD_STEPS, [-1])
        return ExportedGraph([step], self.get_feature_names_out().tolist())

    def transform(self, X: RowsLike, layer: int = -1) -> np.ndarray:
        """Compute the mean-field values of one hidden layer.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        layer : int
            0 is the first hidden layer, and -1 the top one.

        Returns
        -------
        ndarray of shape (n_rows, layer_size)
        """
        table = self._encode_and_impute(X)
        machine = self._state.get_machine(table.engine)
        index = resolve_layer_index(layer, len(self.intercepts_) - 1)
        return table.map(
            lambda v: compute_layer_means(machine, v)[1 + index],
            sum(machine.weights.shape),
            accept_sparse=True,
        )

    def score_samples(self, X: RowsLike, method: str = "bound") -> np.ndarray:
        """Compute the log-likelihood of each row, or a lower bound on it.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        method : {"bound", "importance", "exact"}
            The mean-field bound; a tighter bound by importance sampling; or, for a small model,
            the log-likelihood itself.

        Returns
        -------
        ndarray of shape (n_rows,)
            In nats, with log Z from `log_partition`.
        """
        state = self._state
        scorers: Scorers[BoltzmannMachine] = {
            "bound": compute_unnormalized_bound,
            "importance": partial(estimate_dbm_importance_bound, seed=state.seed),
            "exact": compute_dbm_exact_score,
        }
        n_units = sum(state.machine.weights.shape)
        scores = compute_unnormalized_scores(self, X, method, scorers, state.get_machine, n_units)
        return scores - self.log_partition("exact" if method == "exact" else "auto").value
