"""The optimizer state and the chains that `partial_fit` keeps between calls."""

from dataclasses import dataclass
from typing import Any, Self

from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.training.context import ExecutionContext
from deepbelief.training.trainer import Trainer

# Hyperparameters that can change between `partial_fit` calls without invalidating the trainer.
_MUTABLE_HYPERPARAMETERS = ("learning_rate", "verbose", "random_state", "warm_start")


@dataclass(frozen=True)
class IncrementalTrainer[TrainerT: Trainer[Any]]:
    trainer: TrainerT
    hyperparameters: str

    @classmethod
    def from_estimator(cls, trainer: TrainerT, estimator: BaseModelEstimator[Any]) -> Self:
        return cls(trainer, _format_hyperparameters(estimator))

    def can_continue(self, estimator: BaseModelEstimator[Any], context: ExecutionContext) -> bool:
        is_unchanged = self.hyperparameters == _format_hyperparameters(estimator)
        return is_unchanged and self.trainer.can_continue(context)


def _format_hyperparameters(estimator: BaseModelEstimator[Any]) -> str:
    params = estimator.get_params(deep=False)
    return repr({name: params[name] for name in params if name not in _MUTABLE_HYPERPARAMETERS})
