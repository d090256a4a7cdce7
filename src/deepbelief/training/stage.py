"""One run of the training loop: its configuration, its state, and the callback interface."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from deepbelief.training.algorithm import TrainingAlgorithm
from deepbelief.training.schedules import Schedule

type StageName = Literal["main", "refit", "lr_decay", "retrain"]
type StopReason = Literal["early_stopping", "callback"]

_MAX_EVALUATIONS = 100


class ModelName(NamedTuple):
    """The identifier and display title of one model that a fit trains."""

    identifier: str
    """The key that checkpoints and `history_` store, which must not change."""
    title: str
    learning_rate_parameter: str = "learning_rate"
    """The estimator's parameter that sets this model's learning rate, for error messages."""


class HistoryRecord(TypedDict):
    """An entry of `history_`. The scores are means over rows, and higher is better."""

    model: str
    stage: StageName
    phase: str
    epoch: int
    learning_rate: float
    training: NotRequired[float]
    validation: NotRequired[float]


def check_history(records: list[HistoryRecord]) -> list[HistoryRecord]:
    """Return the records of a saved file, after checking their keys."""
    required_keys = HistoryRecord.__required_keys__
    for record in records:
        if record.keys() - HistoryRecord.__optional_keys__ != required_keys:
            raise ValueError(f"a history record has the keys {sorted(record)}")
    return records


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The epochs `epochs` of a learning-rate schedule that spans `n_epochs` epochs."""

    model: ModelName
    name: StageName = "main"
    epochs: range
    n_epochs: int
    batch_size: int
    learning_rate: float
    schedule: Schedule

    @property
    def identifier(self) -> str:
        return f"{self.model.identifier}/{self.name}"

    @property
    def title(self) -> str:
        suffix = ", learning-rate decay" if self.name == "lr_decay" else ""
        return self.model.title + suffix

    def compute_learning_rates(self, epoch: int, n_batches: int) -> np.ndarray:
        fractions = (epoch - 1 + np.arange(n_batches) / n_batches) / self.n_epochs
        return self.learning_rate * self.schedule(fractions)

    def is_evaluated(self, epoch: int) -> bool:
        """Return whether the model is scored after `epoch`. True for the final epoch."""
        interval = -(-self.n_epochs // _MAX_EVALUATIONS)
        return (self.epochs[-1] - epoch) % interval == 0


@dataclass(kw_only=True)
class StageState:
    """The progress of a stage."""

    stage: Stage
    algorithm: TrainingAlgorithm[Any]
    n_batches: int
    history: list[HistoryRecord]
    """The records of all stages of this model."""
    epoch: int = field(init=False)
    """The current epoch, counted from 1."""
    batch: int = 0
    """The number of completed batches of the current epoch."""
    shuffle_seed: int | None = None
    """The seed of the current epoch's row order, once it is drawn."""
    stop_reason: StopReason | None = None

    def __post_init__(self) -> None:
        self.epoch = self.stage.epochs.start

    @property
    def is_finished(self) -> bool:
        return self.stop_reason is not None or self.epoch >= self.stage.epochs.stop


class TrainingCallback:
    """Hooks that the loop calls between chunks of updates. Setting `stop_reason` ends the stage."""

    def on_epoch_begin(self, state: StageState) -> None:
        pass

    def on_chunk_end(self, state: StageState) -> None:
        pass

    def on_epoch_end(self, state: StageState) -> None:
        pass
