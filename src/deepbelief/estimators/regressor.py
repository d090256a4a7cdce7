"""Regression with a pretrained and fine-tuned network."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from deepbelief.data.dataset import Split
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fine_tuning import fine_tune_network, fine_tune_one_epoch
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._network_state import NetworkState
from deepbelief.estimators._supervised_base import BaseSupervisedNetwork
from deepbelief.estimators._training_data import check_first_batch_size, split_dataset
from deepbelief.estimators.description import ModelDescription
from deepbelief.exceptions import InputError
from deepbelief.export.ops import make_unscaling_step
from deepbelief.preprocessing.target_encoders import RegressionTargetEncoder, compute_magnitude


@dataclass(eq=False, repr=False, kw_only=True)
class DBNRegressor(RegressorMixin, BaseSupervisedNetwork):
    """A network that is pretrained as a stack of RBMs, given linear outputs, and fine-tuned.

    Each target is standardized inside the model, so all have equal weight in the squared error.

    Parameters
    ----------
    hidden_layer_sizes, pretrained, pretrain_epochs, pretrain_learning_rate, method, gibbs_steps
        As in `DBNClassifier`.
    sparsity_target, n_epochs, learning_rate, weight_decay, dropout, input_dropout, warm_start
        As in `DBNClassifier`.
    visible, batch_size, optimizer, momentum, validation_fraction, device, random_state, verbose
        As in `RBM`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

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
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        X_unlabeled, sample_weight, X_val, y_val, groups : optional
            As in `DBNClassifier.fit`.

        Returns
        -------
        self
        """
        arguments = FitArguments(X, y, X_unlabeled, sample_weight, X_val, y_val, groups)
        return self._run_fit(self._train_model, arguments)

    def _train_model(self, session: FitSession, previous_state: NetworkState | None) -> None:
        data = self._load_data(session, previous_state, RegressionTargetEncoder)
        split = split_dataset(session, "split", data.rows, data.validation, self)
        fine_tuning_setup = self._initialize_network(session, data, split, previous_state)
        fine_tune_network(session, self, data, fine_tuning_setup)

    def partial_fit(
        self, X: RowsLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Run one epoch of backpropagation on `X` and `y`, at a constant learning rate.

        The first call also infers the types and scales of the columns and targets and pretrains, so
        its rows must be representative.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        arguments = FitArguments(X, y, sample_weight=sample_weight)
        return self._run_fit(self._train_one_epoch, arguments, "partial_fit")

    def _train_one_epoch(self, session: FitSession, previous_state: NetworkState | None) -> None:
        data = self._load_data(session, previous_state, RegressionTargetEncoder)
        if previous_state is None:
            check_first_batch_size(data)
        fine_tuning_setup = self._initialize_network(
            session, data, Split(data.rows), previous_state
        )
        fine_tune_one_epoch(session, self, data, fine_tuning_setup)

    @property
    def _target_encoder(self) -> RegressionTargetEncoder:
        encoder = self._state.target_encoder
        assert isinstance(encoder, RegressionTargetEncoder)
        return encoder

    def describe_model(self) -> ModelDescription:
        return self._make_description(
            task="regression", compute_activations=self._compute_activations
        )

    def _make_export_graph(self) -> ExportedGraph:
        encoder = self._target_encoder
        magnitudes = np.maximum(np.abs(encoder.mean), encoder.scale)
        limits = np.finfo(np.float32)
        if np.any((magnitudes > limits.max) | ((magnitudes > 0) & (magnitudes < limits.tiny))):
            raise InputError(
                f"Targets of magnitude {magnitudes} are outside the float32 range of an exported "
                "model. Rescale `y`, and fit again."
            )
        steps = [*self._make_network_steps(), make_unscaling_step(encoder.scale, encoder.mean)]
        return ExportedGraph(steps, list(range(encoder.n_outputs)))

    def predict(self, X: RowsLike) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            In the units and the shape of the `y` of `fit`.
        """
        return self._target_encoder.decode(self._compute_layer_output(X, None))

    def score(self, X: RowsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the coefficient of determination R2, averaged over the targets.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        from sklearn.metrics import r2_score  # Slow to import, and not needed for prediction.

        y_pred = self.predict(X)
        y_true = RegressionTargetEncoder.validate_targets(y, "y")
        magnitude = compute_magnitude(y_true)
        return float(r2_score(y_true / magnitude, y_pred / magnitude, sample_weight=sample_weight))
