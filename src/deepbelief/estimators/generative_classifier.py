"""A deep belief net that also models the label, and so classifies without backprop."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from deepbelief.engine import Array
from deepbelief.estimators._belief_network_base import BaseBeliefNetwork, BeliefNetworkState
from deepbelief.estimators._config_resolution import resolve_machine_config, resolve_stack_configs
from deepbelief.estimators._constraints import (
    AutoCount,
    Fraction,
    RandomState,
    is_auto,
    resolve_layer_index,
)
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._likelihood_base import BaseLikelihoodEstimator
from deepbelief.estimators._sample_output import Container
from deepbelief.estimators._training_data import load_training_data, split_dataset
from deepbelief.estimators.description import ModelDescription
from deepbelief.estimators.rbm import RBM
from deepbelief.exceptions import InputError
from deepbelief.export.ops import (
    ExportStep,
    apply_softmax,
    make_label_posterior_steps,
    make_rbm_steps,
    make_unscaling_step,
)
from deepbelief.inference.gibbs import Clamp
from deepbelief.inference.label_posterior import LabelPosterior
from deepbelief.models.logit_calibration import LogitCalibration
from deepbelief.preprocessing.target_encoders import LabelTargetEncoder
from deepbelief.training.calibration import HeldOutPredictions, compute_baseline_output
from deepbelief.training.context import ExecutionContext
from deepbelief.training.defaults import compute_generative_classifier_sizes
from deepbelief.training.layerwise_pretraining import LayerwisePretrainer
from deepbelief.training.validation_metrics import compute_label_logits


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeClassifier(ClassifierMixin, BaseBeliefNetwork):
    """A deep belief net whose top RBM also models the label (Hinton, Osindero and Teh 2006).

    It predicts the label with the lowest free energy, and can sample rows of any class.

    Parameters
    ----------
    discriminative_weight : float
        The w in the top RBM's objective (1 - w) log p(features, label) + w log p(label | features).
        0 is the purely generative model of the paper.
    pretrain_epochs : int or "auto"
        The number of epochs for each layer below the top RBM.
    n_epochs : int or "auto"
        The number of epochs for the top RBM.
    hidden_layer_sizes, up_down_epochs, warm_start
        As in `DBN`.
    visible, method, gibbs_steps, n_chains, n_temperatures, batch_size, learning_rate, optimizer
        As in `RBM`.
    momentum, centered, weight_decay, l1_penalty, l1_squared_penalty, sparsity_target
        As in `RBM`.
    validation_fraction, device, random_state, verbose
        As in `RBM`.
    """

    pretrain_epochs: AutoCount = "auto"
    discriminative_weight: Fraction = 0.99

    def _validate_hyperparameters(self) -> None:
        super()._validate_hyperparameters()
        if self.method == "exact" and self.discriminative_weight:
            raise InputError("`method='exact'` requires `discriminative_weight=0`.")

    def fit(
        self,
        X: RowsLike,
        y: ArrayLike,
        X_unlabeled: RowsLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: RowsLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train the lower layers on `X` and `X_unlabeled`, and the top layer on `X` and `y`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        X_unlabeled : rows of shape (n_unlabeled_rows, n_columns), optional
        sample_weight : array-like of shape (n_rows,), optional
        X_val, y_val : optional
            Validation rows and their labels for early stopping, in place of a random split.

        Returns
        -------
        self
        """
        return self._run_fit(
            self._train_model, FitArguments(X, y, X_unlabeled, sample_weight, X_val, y_val)
        )

    def _train_model(self, session: FitSession, previous_state: BeliefNetworkState | None) -> None:
        if previous_state is None:
            data = load_training_data(session, self.visible, None, LabelTargetEncoder)
        else:
            data = load_training_data(
                session, self.visible, previous_state.columns, previous_state.target_encoder
            )
        assert data.target_encoder is not None
        n_classes = data.target_encoder.n_outputs
        n_visible = data.independent_units.size
        split = split_dataset(session, "split", data.rows, data.validation, self)
        validation = None if data.validation is None else replace(data.validation, targets=None)
        lower_split = split_dataset(session, "pretraining_split", data.all_rows, validation, self)

        default_sizes = compute_generative_classifier_sizes(len(data.all_rows), n_visible)
        *lower_sizes, top_size = self._resolve_hidden_layer_sizes(default_sizes, previous_state)
        if not lower_sizes and not is_auto(self.pretrain_epochs):
            raise InputError("`pretrain_epochs` has no effect with one hidden layer.")
        params = self._get_inherited_params(BaseLikelihoodEstimator, n_epochs=self.pretrain_epochs)
        lower_params = RBM(**params)
        lower_configs = resolve_stack_configs(
            lower_params, lower_split, n_visible, lower_sizes, is_pretraining=True
        )
        n_top_inputs = [n_visible, *lower_sizes][-1] + n_classes
        top_config = resolve_machine_config(
            self, split, n_top_inputs, top_size, discriminative_weight=self.discriminative_weight
        )

        stack = LayerwisePretrainer(lower_split, data.independent_units, session.context)
        for index, config in enumerate(lower_configs):
            stack.add_layer(config, previous_state.machines[index] if previous_state else None)
        self._set_result_builder(session, data, stack)
        stack.add_labeled_layer(
            top_config, split, n_classes, previous_state.machines[-1] if previous_state else None
        )
        calibration = _fit_calibration(stack, session.context)
        if self.up_down_epochs:
            stack.run_up_down(split.trainable, top_config, self.up_down_epochs)
        state = replace(self._make_state(data, stack, session.context.rng), calibration=calibration)
        session.result.set_builder(lambda: state)

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, of shape (n_classes,), in the order of `predict_proba`'s columns."""
        encoder = self._state.target_encoder
        assert isinstance(encoder, LabelTargetEncoder)
        return encoder.classes

    def describe_model(self) -> ModelDescription:
        return self._make_description(
            task="classification", compute_activations=self._compute_activations, can_sample=True
        )

    def _make_export_graph(self) -> ExportedGraph:
        *lower_rbms, top_rbm = self._state.upward_machines
        steps = [step for rbm in lower_rbms for step in make_rbm_steps(rbm)]
        steps += make_label_posterior_steps(top_rbm, len(self.classes_))
        if self._state.calibration is not None:
            steps.append(make_unscaling_step(*self._state.calibration))
        return ExportedGraph([*steps, ExportStep(apply_softmax)], self.classes_.tolist())

    def predict_proba(self, X: RowsLike) -> np.ndarray:
        """Compute p(label | features) under the top RBM, calibrated on the validation rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        table = self._encode_and_impute(X)
        network = self._state.get_network(table.engine)
        posterior = LabelPosterior(network.top)
        engine = table.engine
        calibration = self._state.calibration

        def compute_probabilities(v: Array) -> Array:
            logits = posterior.compute_logits(network.compute_top_input(v))
            if calibration is not None:
                logits = logits * engine.asarray(calibration.slopes) + engine.asarray(
                    calibration.shifts
                )
            return engine.xp.exp(engine.log_softmax(logits))

        return table.map(compute_probabilities, self._state.max_layer_size)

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

    def hidden_features(self, X: RowsLike, layer: int = -1) -> np.ndarray:
        """Compute the means of a hidden layer below the top RBM, whose input includes the label.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        layer : int
            0 is the first hidden layer, and -1 the input of the top RBM. With a single RBM, that
            is the scaled columns.

        Returns
        -------
        ndarray of shape (n_rows, layer_size)
        """
        n_lower_layers = len(self.rbms_) - 1
        index = resolve_layer_index(layer, max(n_lower_layers, 1))
        return self._propagate_up(X, min(index + 1, n_lower_layers))

    def sample(
        self,
        n: int = 1,
        label: object = None,
        *,
        random_state: RandomState = None,
        container: Container = "auto",
    ) -> Any:
        """Draw rows of one class, or of any class.

        Parameters
        ----------
        n : int
        label : one of `classes_`, optional
        random_state, container
            As in `RBM.sample`.

        Returns
        -------
        ndarray or data frame of shape (n, n_columns)
        """
        classes = self.classes_.tolist()
        clamp = None
        if label is not None:
            if label not in classes:
                raise InputError(f"`label` must be one of {classes}; got {label!r}.")
            n_units = self._state.machines[-1].visible.size
            # Negative for the features, and the class index for the label's units.
            class_of_unit = np.arange(len(classes) - n_units, len(classes))[None]
            values = (class_of_unit == classes.index(label)).astype(float)
            clamp = Clamp(values, (class_of_unit < 0).astype(float))
        return self._sample_rows(n, clamp, random_state, container)


def _fit_calibration(
    stack: LayerwisePretrainer, context: ExecutionContext
) -> LogitCalibration | None:
    """Return the calibration of the top RBM of `stack`, or None if it has no validation rows."""
    trainer = stack.trainers[-1]
    validation = stack.split.validation
    if validation is None or trainer.validated_model is None:
        return None
    machine = trainer.validated_model.to(context.engine)
    logits = compute_label_logits(machine, trainer.independent_units, validation)
    baseline = compute_baseline_output(stack.split.trainable, logits.shape[1])
    predictions = HeldOutPredictions(context.process_group.broadcast(logits), validation, baseline)
    slopes = predictions.fit_slopes()
    return LogitCalibration(slopes, (1 - slopes) * baseline)
