"""The hyperparameters of estimators that are trained by maximum likelihood."""

from abc import ABC
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.estimators._constraints import (
    AUTO,
    Auto,
    AutoCount,
    Flag,
    NonNegative,
    allow_integers,
    allow_unit_types,
)
from deepbelief.estimators._fitted_state import FittedState
from deepbelief.exceptions import InputError


@dataclass(eq=False, repr=False, kw_only=True)
class BaseLikelihoodEstimator[StateT: FittedState](BaseModelEstimator[StateT], ABC):
    n_chains: AutoCount = "auto"
    n_temperatures: Annotated[int | Auto, AUTO | allow_integers(2)] = "auto"
    centered: Flag = True
    l1_penalty: NonNegative = 0.0
    l1_squared_penalty: NonNegative = 0.0


@dataclass(eq=False, repr=False)
class BaseRbmEstimator[StateT: FittedState](BaseLikelihoodEstimator[StateT], ABC):
    """The hyperparameters of `RBM` and of the estimators that wrap one."""

    n_hidden: AutoCount = "auto"
    _: KW_ONLY
    hidden: Annotated[str, allow_unit_types(exclude="categorical")] = "bernoulli"

    def _validate_hyperparameters(self) -> None:
        super()._validate_hyperparameters()
        if self.sparsity_target is not None and self.hidden != "bernoulli":
            raise InputError(
                f"`sparsity_target` requires `hidden='bernoulli'`; got `hidden={self.hidden!r}`."
            )
