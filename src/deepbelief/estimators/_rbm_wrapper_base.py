"""Base class of `RBMImputer` and `RBMOutlierDetector`, which wrap one `RBM`."""

from abc import ABC
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._fitted_state import FittedState, decode_common_fields
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._likelihood_base import BaseRbmEstimator
from deepbelief.estimators._machine_state import MachineState
from deepbelief.estimators.description import ModelDescription
from deepbelief.estimators.rbm import RBM
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.serialization.trees import Tree, consume_keys


@dataclass(frozen=True, kw_only=True, eq=False)
class RbmWrapperState(FittedState):
    rbm: RBM
    offset: float | None = None
    """The outlier detector's threshold."""

    @classmethod
    def from_rbm(cls, rbm: RBM) -> Self:
        rbm_state = rbm._state
        return cls(
            rbm=rbm,
            columns=rbm_state.columns,
            history=rbm_state.history,
            scores=rbm_state.scores,
            file_schema=rbm_state.file_schema,
        )

    def make_marginalizer(self) -> Marginalizer:
        return self.rbm._state.make_marginalizer()

    def get_weight_matrices(self) -> list[np.ndarray]:
        return self.rbm._state.get_weight_matrices()

    def to_tree(self) -> Tree:
        return self.encode_common_fields() | {"rbm": self.rbm._to_tree(), "offset": self.offset}

    @classmethod
    def from_tree(cls, tree: Tree, device: str) -> Self:
        with consume_keys(tree) as node:
            rbm = RBM._from_tree(node.pop("rbm"), device)
            return cls(rbm=rbm, offset=node.pop("offset"), **decode_common_fields(node))


class BaseRbmWrapper(BaseRbmEstimator[RbmWrapperState], ABC):
    _state_type = RbmWrapperState
    _is_imputer: ClassVar[bool] = False

    @classmethod
    def from_rbm(cls, rbm: RBM, **options: Any) -> Self:
        """Build a fitted estimator around a fitted RBM, which is shared and not copied.

        Parameters
        ----------
        rbm : RBM
        **options
            Arguments of the constructor, which override the RBM's.

        Returns
        -------
        estimator
        """
        estimator = cls(**rbm.get_params() | options)
        estimator._validate_hyperparameters()
        return estimator._set_state(estimator._make_state(rbm, None))

    def fit(
        self,
        X: RowsLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: RowsLike | None = None,
    ) -> Self:
        """Train the RBM.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            May contain strings and missing values.
        y : ignored
        sample_weight, X_val : optional
            As in `RBM.fit`.

        Returns
        -------
        self
        """
        return self._run_fit(
            self._train_model, FitArguments(X, sample_weight=sample_weight, X_val=X_val)
        )

    def _train_model(self, session: FitSession, previous_state: RbmWrapperState | None) -> None:
        params = self._get_inherited_params(RBM)

        def wrap_state(state: MachineState) -> RbmWrapperState:
            return self._make_state(RBM(**params)._set_state(state), session.arguments)

        session.result.set_wrapper(wrap_state)
        previous_rbm_state = previous_state.rbm._state if previous_state else None
        RBM(**params)._train_model(session, previous_rbm_state, is_imputer=self._is_imputer)

    def _make_state(self, rbm: RBM, arguments: FitArguments | None) -> RbmWrapperState:
        """Return the state that wraps `rbm`. `arguments` are its fit arguments, or None."""
        return RbmWrapperState.from_rbm(rbm)

    @property
    def rbm_(self) -> RBM:
        """The fitted RBM."""
        return self._state.rbm

    def describe_model(self) -> ModelDescription:
        return self.rbm_.describe_model()
