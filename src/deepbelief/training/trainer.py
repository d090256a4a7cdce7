"""The sequence of stages that trains one model.

| Validation set | If the validation score peaks             | Otherwise                           |
|----------------|-------------------------------------------|-------------------------------------|
| None           |                                           | main                                |
| User-supplied  | main, lr_decay; keep the best model       | main; keep the best model           |
| Automatic      | main, lr_decay on all rows                | 2/3 main, 1/3 refit on all rows     |

At the selected epoch the learning rate is still high and the weights are noisy, so lr_decay
restarts from the selected model and decays the learning rate to zero.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from deepbelief.data.dataset import Dataset, Split
from deepbelief.engine import get_numpy_engine
from deepbelief.training.algorithm import TrainingAlgorithm
from deepbelief.training.callbacks import EarlyStopping
from deepbelief.training.config import OptimizationConfig
from deepbelief.training.context import ExecutionContext
from deepbelief.training.loop import run_stage
from deepbelief.training.schedules import Schedule, compute_constant_factor, compute_linear_decay
from deepbelief.training.stage import HistoryRecord, ModelName, Stage, StopReason
from deepbelief.training.state import Model, copy_parameters
from deepbelief.training.validation_metrics import (
    N_TRAINING_PROBES,
    EvaluationResult,
    FitScores,
    Monitor,
)

_MONITORED_EPOCH_FRACTION = 2 / 3


def make_stage(name: ModelName, config: OptimizationConfig, schedule: Schedule) -> Stage:
    return Stage(
        model=name,
        epochs=range(1, config.n_epochs + 1),
        n_epochs=config.n_epochs,
        batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        schedule=schedule,
    )


class Trainer[ModelT: Model](ABC):
    """Trains one model. `copy_model`, `history` and `scores` are valid at any time."""

    algorithm: TrainingAlgorithm[ModelT]

    def __init__(self, name: ModelName) -> None:
        self.name = name
        self.history: list[HistoryRecord] = []
        self.scores = FitScores()
        self.best_epoch_fraction = 1.0
        """`selected_epoch` / `n_epochs` if training stopped early, and otherwise 1."""
        self.validated_model: ModelT | None = None
        """The model of `scores.validation`, which was not trained on the validation rows."""
        self.was_stopped_by_callback = False
        self._is_state_valid = True

    def copy_model(self) -> ModelT:
        """Return the current model, on the host."""
        return self.algorithm.model.to(get_numpy_engine(np.float32))

    def run_single_epoch(
        self, data: Dataset, config: OptimizationConfig, context: ExecutionContext
    ) -> None:
        """Train for one epoch at a constant learning rate, without recording history."""
        stage = make_stage(self.name, replace(config, n_epochs=1), compute_constant_factor)
        self._is_state_valid = False
        run_stage(self.algorithm, data, stage, context, [])
        self._is_state_valid = True

    def can_continue(self, context: ExecutionContext) -> bool:
        """Return whether the optimizer state and the chains can be used in `context`."""
        return (
            self._is_state_valid
            and context.engine is self.algorithm.engine
            and context.process_group.size == self.algorithm.process_group.size
        )

    @abstractmethod
    def _restart_optimizer(self, model: ModelT, data: Dataset, context: ExecutionContext) -> None:
        """Replace `algorithm` with a new one, which starts from `model`."""

    @abstractmethod
    def _compute_scores(
        self, data: Dataset, monitor: Monitor[ModelT], model: ModelT
    ) -> EvaluationResult:
        """Score `model` on `data`, from which `monitor` was built."""

    def _run_stages(
        self,
        split: Split,
        stage: Stage,
        monitor: Monitor[ModelT],
        validation_monitor: Monitor[ModelT] | None,
        context: ExecutionContext,
    ) -> float:
        """Train on `split`, and return the relative reduction of the loss on `monitor`."""
        initial_score = monitor.compute_mean_score(self.algorithm.model)
        if validation_monitor is None:
            self._run_stage(split.training, stage, monitor, None, context)
        else:
            n_epochs_no_change = max(stage.n_epochs // 5, 5)
            early_stopping = EarlyStopping(
                validation_monitor, n_epochs_no_change, context.process_group
            )
            if split.combined is None:
                self._train_with_fixed_validation(split, stage, monitor, early_stopping, context)
            else:
                self._train_with_automatic_validation(
                    split, stage, monitor, early_stopping, context
                )
        self._record_training_score(split, monitor)
        final_score = monitor.compute_mean_score(self.algorithm.model)
        return 1 - final_score / initial_score if initial_score else 1.0

    def _train_with_fixed_validation(
        self,
        split: Split,
        stage: Stage,
        monitor: Monitor[ModelT],
        early_stopping: EarlyStopping[ModelT],
        context: ExecutionContext,
    ) -> None:
        if (
            self._run_stage(split.training, stage, monitor, early_stopping, context)
            == "early_stopping"
        ):
            decay_stage = self._restart_from_selected_model(split, stage, early_stopping, context)
            early_stopping.n_epochs_no_change = (
                stage.n_epochs
            )  # Disable early stopping for lr_decay.
            self._run_stage(split.training, decay_stage, monitor, early_stopping, context)
        self._restore_selected_model(early_stopping)
        self._record_validation_score(split, early_stopping, self.algorithm.model)

    def _train_with_automatic_validation(
        self,
        split: Split,
        stage: Stage,
        monitor: Monitor[ModelT],
        early_stopping: EarlyStopping[ModelT],
        context: ExecutionContext,
    ) -> None:
        n_monitored_epochs = math.ceil(stage.n_epochs * _MONITORED_EPOCH_FRACTION)
        main_stage = replace(stage, epochs=stage.epochs[:n_monitored_epochs])
        stop_reason = self._run_stage(split.training, main_stage, monitor, early_stopping, context)
        if stop_reason == "callback" or early_stopping.selected_model is None:
            self._record_validation_score(split, early_stopping, self.algorithm.model)
            return
        self._record_validation_score(
            split, early_stopping, early_stopping.selected_model.to(context.engine)
        )
        if stop_reason == "early_stopping":
            final_stage = self._restart_from_selected_model(split, stage, early_stopping, context)
        else:
            final_stage = replace(stage, name="refit", epochs=stage.epochs[n_monitored_epochs:])
        if final_stage.epochs:
            self._run_stage(split.trainable, final_stage, monitor, None, context)

    def _restart_from_selected_model(
        self,
        split: Split,
        stage: Stage,
        early_stopping: EarlyStopping[ModelT],
        context: ExecutionContext,
    ) -> Stage:
        """Restart from the selected model, and return the stage that decays the learning rate."""
        assert early_stopping.selected_model is not None
        self._restart_optimizer(early_stopping.selected_model, split.training, context)
        self.best_epoch_fraction = early_stopping.selected_epoch / stage.n_epochs
        factor_at_peak = stage.schedule(np.array(self.best_epoch_fraction)).item()
        return replace(
            stage,
            name="lr_decay",
            epochs=range(1, early_stopping.selected_epoch + 1),
            n_epochs=early_stopping.selected_epoch,
            learning_rate=stage.learning_rate * factor_at_peak / 2,
            schedule=compute_linear_decay,
        )

    def _run_stage(
        self,
        data: Dataset,
        stage: Stage,
        monitor: Monitor[ModelT],
        early_stopping: EarlyStopping[ModelT] | None,
        context: ExecutionContext,
    ) -> StopReason | None:
        stop_reason = run_stage(
            self.algorithm, data, stage, context, self.history, monitor, early_stopping
        )
        self.was_stopped_by_callback = stop_reason == "callback"
        return stop_reason

    def _restore_selected_model(self, early_stopping: EarlyStopping[ModelT]) -> None:
        """Load the parameters of `selected_model`, unless `was_stopped_by_callback` is true."""
        if early_stopping.selected_model is not None and not self.was_stopped_by_callback:
            copy_parameters(early_stopping.selected_model, self.algorithm.model)

    def _record_training_score(self, split: Split, monitor: Monitor[ModelT]) -> None:
        stride = -(-len(split.training) // N_TRAINING_PROBES)
        sample = split.training.select_rows(split.training.row_indices[::stride])
        result = self._compute_scores(sample, monitor, self.algorithm.model)
        self.scores = self.scores._replace(training=result)

    def _record_validation_score(
        self, split: Split, early_stopping: EarlyStopping[ModelT], model: ModelT
    ) -> None:
        assert split.validation is not None
        result = self._compute_scores(split.validation, early_stopping.monitor, model)
        self.scores = self.scores._replace(validation=result)
        self.validated_model = model.to(get_numpy_engine(np.float32))
