"""Classifiers that a generative model pretrains and backprop fine-tunes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from deepbelief.data.dataset import Split
from deepbelief.estimators._base import Method
from deepbelief.estimators._config_resolution import resolve_joint_config, resolve_stack_configs
from deepbelief.estimators._constraints import (
    NON_NEGATIVE,
    Fraction,
    allow_collections,
    allow_options,
)
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fine_tuning import fine_tune_network, fine_tune_one_epoch
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._network_state import InputExpansion, NetworkState
from deepbelief.estimators._supervised_base import BaseSupervisedNetwork, PretrainingResult
from deepbelief.estimators._training_data import TrainingData, check_first_batch_size, split_dataset
from deepbelief.estimators.dbm import DBM
from deepbelief.estimators.description import ModelDescription
from deepbelief.exceptions import InputError
from deepbelief.export.ops import ExportStep, apply_softmax
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.preprocessing.target_encoders import ClassWeight, LabelTargetEncoder
from deepbelief.training.context import ExecutionContext
from deepbelief.training.dbm_training import estimate_layer_means, pretrain_dbm
from deepbelief.training.network_initialization import LayerParameters, unroll_dbm

_CLASS_WEIGHT = allow_options(None, "balanced") | allow_collections(
    (Mapping,), NON_NEGATIVE, "a dict of non-negative weights by label"
)


@dataclass(eq=False, repr=False, kw_only=True)
class BaseNetworkClassifier(ClassifierMixin, BaseSupervisedNetwork):
    class_weight: Annotated[ClassWeight, _CLASS_WEIGHT] = None
    label_smoothing: Fraction = 0.0

    def fit(
        self,
        X: RowsLike,
        y: ArrayLike,
        X_unlabeled: RowsLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: RowsLike | None = None,
        y_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Pretrain on `X` and `X_unlabeled`, and then fine-tune on `X` and `y`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            May contain strings and missing values.
        y : array-like of shape (n_rows,)
        X_unlabeled : rows of shape (n_unlabeled_rows, n_columns), optional
        sample_weight : array-like of shape (n_rows,), optional
        X_val, y_val : optional
            Validation rows and their labels for early stopping, in place of a random split.
        groups : array-like of shape (n_rows,), optional
            A random split assigns rows with the same value to the same subset.

        Returns
        -------
        self
        """
        arguments = FitArguments(X, y, X_unlabeled, sample_weight, X_val, y_val, groups)
        return self._run_fit(self._train_model, arguments)

    def _train_model(self, session: FitSession, previous_state: NetworkState | None) -> None:
        data = self._load_data(session, previous_state, LabelTargetEncoder, self.class_weight)
        split = split_dataset(session, "split", data.rows, data.validation, self)
        setup = self._initialize_network(session, data, split, previous_state)
        fine_tune_network(session, self, data, setup, self.label_smoothing)

    def partial_fit(
        self,
        X: RowsLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Run one epoch of backprop on these rows, at a constant learning rate.

        The first call also infers each column's type and scale and pretrains, so its rows must be
        representative.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        classes : array-like of shape (n_classes,), optional
            The labels of all calls. By default, the labels in `y` of the first call.
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        arguments = FitArguments(X, y, sample_weight=sample_weight)
        return self._run_fit(partial(self._train_one_epoch, classes), arguments, "partial_fit")

    def _train_one_epoch(
        self, classes: ArrayLike | None, session: FitSession, previous_state: NetworkState | None
    ) -> None:
        if self.class_weight == "balanced":
            raise InputError(
                "partial_fit does not support `class_weight='balanced'`, since one call does not "
                "determine the class frequencies. Pass a dict of weights."
            )
        encoder: LabelTargetEncoder | type[LabelTargetEncoder] = LabelTargetEncoder
        if classes is not None:
            encoder = LabelTargetEncoder(np.unique(encoder.validate_targets(classes, "classes")))
            if previous_state is not None and not np.array_equal(encoder.classes, self.classes_):
                raise InputError(
                    f"`classes` is {encoder.classes.tolist()}, but the model was fitted with "
                    f"{self.classes_.tolist()}."
                )
        data = self._load_data(session, previous_state, encoder, self.class_weight)
        if previous_state is None and self.pretrained is None:
            check_first_batch_size(data)
        # The pseudocount gives a class absent from the first call a nonzero probability.
        setup = self._initialize_network(
            session, data, Split(data.rows), previous_state, class_pseudocount=1.0
        )
        fine_tune_one_epoch(session, self, data, setup, self.label_smoothing)

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, of shape (n_classes,), in the order of `predict_proba`'s columns."""
        encoder = self._state.target_encoder
        assert isinstance(encoder, LabelTargetEncoder)
        return encoder.classes

    def describe_model(self) -> ModelDescription:
        return self._make_description(
            task="classification", compute_activations=self._compute_activations
        )

    def _make_export_graph(self) -> ExportedGraph:
        steps = [*self._make_network_steps(), ExportStep(apply_softmax)]
        return ExportedGraph(steps, self.classes_.tolist())

    def predict_proba(self, X: RowsLike) -> np.ndarray:
        """Compute the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return self._compute_layer_output(X, None)

    def predict(self, X: RowsLike) -> np.ndarray:
        """Predict the most probable label.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


@dataclass(eq=False, repr=False, kw_only=True)
class DBNClassifier(BaseNetworkClassifier):
    """A network that is pretrained as a stack of RBMs, given a softmax layer, and fine-tuned.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, or "auto"
        The size of each hidden layer, from the input upward.
    pretrained : DBN or None
        A fitted stack to start from, in place of pretraining. It is never modified, and clones of
        this estimator share it.
    pretrain_epochs : int or "auto"
        The number of epochs for each layer. 0 trains the same network from random weights.
    pretrain_learning_rate : float or "auto"
    method, gibbs_steps, sparsity_target
        As in `RBM`, for pretraining.
    n_epochs : int or "auto"
        The number of backpropagation epochs.
    learning_rate : float or "auto"
        The maximum of backprop's schedule: a short warmup, and cosine decay to zero.
    weight_decay : float or "auto"
        The weight decay during backpropagation.
    dropout, input_dropout : float or "auto"
        The fractions of hidden units and of inputs that each update drops.
    label_smoothing : float
        The fraction of each one-hot target that is spread over all classes. It often lowers the
        error, and moves `predict_proba` toward the uniform distribution by that fraction.
    class_weight : dict, "balanced" or None
        A factor on the sample weights of each class, in backprop.
    warm_start : bool
        Whether `fit` skips pretraining and fine-tunes the fitted network further.
    visible, batch_size, optimizer, momentum, validation_fraction, device, random_state, verbose
        As in `RBM`.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class DBMClassifier(BaseNetworkClassifier):
    """A network that is initialized as one mean-field pass of a deep Boltzmann machine.

    Its input is the data and the machine's mean-field values of the second hidden layer
    (Salakhutdinov and Hinton 2009). The parameters not listed here are those of `DBNClassifier`.

    Parameters
    ----------
    pretrained : DBM or None
        A fitted machine to start from, in place of pretraining.
    pretrain_epochs : int or "auto"
        The number of epochs for each RBM, and for the joint training of the machine.
    method : {"pcd", "cd", "tempering", "exact"}
        As in `RBM`, for pretraining.
    """

    method: Method = "pcd"

    _pretrained_type = DBM

    def _pretrain_machines(
        self, data: TrainingData, split: Split, sizes: Sequence[int], context: ExecutionContext
    ) -> PretrainingResult:
        units = data.independent_units
        params = self._get_pretraining_params()
        layer_configs = resolve_stack_configs(params, split, units.size, sizes, is_pretraining=True)
        joint_config = resolve_joint_config(params, split, units.size, sizes, is_pretraining=True)
        trainer = pretrain_dbm(split, units, layer_configs, joint_config, context)
        if self.pretrain_epochs != 0:
            trainer.run_joint_training(split, context)
        joint = trainer.joint_trainer
        initial_means = joint.independent_units.compute_marginal_mean()
        marginalizer = Marginalizer(joint.algorithm.model, initial_means)
        return PretrainingResult([joint.copy_model()], marginalizer, trainer.history)

    def _unroll_machines(
        self,
        machines: Sequence[BoltzmannMachine],
        data: TrainingData,
        split: Split,
        context: ExecutionContext,
    ) -> tuple[list[LayerParameters], InputExpansion]:
        means = estimate_layer_means(machines[0], split.trainable, context.rng)
        return unroll_dbm(machines[0], means), InputExpansion(appends_dbm_means=True)
