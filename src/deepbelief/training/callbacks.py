"""The loop's built-in callbacks: divergence checks, history, early stopping and progress."""

import numpy as np

from deepbelief.engine import ProcessGroup, get_numpy_engine
from deepbelief.exceptions import DivergenceError
from deepbelief.training.stage import HistoryRecord, Stage, StageState, TrainingCallback
from deepbelief.training.state import Model
from deepbelief.training.validation_metrics import Monitor
from deepbelief.utils.progress import ProgressCallback

_DIVERGENCE_THRESHOLD = 1e3  # Inputs are of order 1, so larger parameters indicate divergence.


def check_divergence(model: Model, stage: Stage, epoch: int) -> None:
    # The negated comparison is also true for NaN.
    if not model.compute_max_abs_parameter() < _DIVERGENCE_THRESHOLD:
        raise DivergenceError(
            f"Training diverged by epoch {epoch} of {stage.title}: a parameter exceeds "
            f"{_DIVERGENCE_THRESHOLD:g}. Lower `{stage.model.learning_rate_parameter}`, "
            f"which was {stage.learning_rate:g}."
        )


class DivergenceCheck(TrainingCallback):
    def on_epoch_end(self, state: StageState) -> None:
        if state.stage.is_evaluated(state.epoch):
            check_divergence(state.algorithm.model, state.stage, state.epoch)


class HistoryRecorder[ModelT: Model](TrainingCallback):
    """Appends a record for each evaluated epoch, with the score on `monitor` unless it is None."""

    def __init__(self, monitor: Monitor[ModelT] | None) -> None:
        self._monitor = monitor

    def on_epoch_end(self, state: StageState) -> None:
        stage = state.stage
        if not stage.is_evaluated(state.epoch):
            return
        # The documented value of "phase", which differs from the stage's title.
        suffix = ", cooling" if stage.name == "lr_decay" else ""
        record = HistoryRecord(
            model=stage.model.identifier,
            stage=stage.name,
            phase=stage.model.title + suffix,
            epoch=state.epoch,
            learning_rate=float(stage.compute_learning_rates(state.epoch, state.n_batches)[-1]),
        )
        if self._monitor is not None:
            record["training"] = self._monitor.compute_mean_score(state.algorithm.model)
        state.history.append(record)


class EarlyStopping[ModelT: Model](TrainingCallback):
    """Keeps the latest model whose validation score is within one standard error of the best.

    The tolerance prevents validation noise from stopping training, and resolves ties in favor of
    later epochs, which usually generalize better. Training stops when no model is selected for
    `n_epochs_no_change` epochs.
    """

    def __init__(
        self, monitor: Monitor[ModelT], n_epochs_no_change: int, process_group: ProcessGroup
    ) -> None:
        self.monitor = monitor
        self.n_epochs_no_change = n_epochs_no_change
        self.best_row_scores: np.ndarray | None = None
        self.selected_model: ModelT | None = None
        self.selected_epoch = 0
        self._process_group = process_group

    def evaluate_model(self, model: ModelT, epoch: int) -> float:
        """Return the mean validation score of `model`.

        Set `selected_model` unless the score is more than one standard error below the best.
        """
        # All processes use the scores of rank 0, so that they select the same model.
        scores = self._process_group.broadcast(self.monitor.score_rows(model))
        if (
            self.best_row_scores is None
            or self.monitor.average_scores(scores - self.best_row_scores) > 0
        ):
            self.best_row_scores = scores
        if not self.monitor.exceeds_standard_error(self.best_row_scores - scores):
            self.selected_model = model.to(get_numpy_engine(model.engine.dtype))
            self.selected_epoch = epoch
        return self.monitor.average_scores(scores)

    def on_epoch_end(self, state: StageState) -> None:
        if not state.stage.is_evaluated(state.epoch):
            return
        state.history[-1]["validation"] = self.evaluate_model(state.algorithm.model, state.epoch)
        if state.epoch - self.selected_epoch >= self.n_epochs_no_change:
            state.stop_reason = "early_stopping"


class ProgressReporter(TrainingCallback):
    def __init__(self, report_progress: ProgressCallback) -> None:
        self._report_progress = report_progress
        self._status = ""

    def on_chunk_end(self, state: StageState) -> None:
        if state.batch < state.n_batches:
            self._report_progress(_compute_progress_fraction(state), self._status)

    def on_epoch_end(self, state: StageState) -> None:
        if not state.stage.is_evaluated(state.epoch):
            return
        record = state.history[-1]
        status_parts = [f"epoch {state.epoch}/{state.stage.n_epochs}"]
        if "training" in record:
            status_parts.append(f"training {record['training']:.4g}")
        if "validation" in record:
            status_parts.append(f"validation {record['validation']:.4g}")
        self._status = ", ".join(status_parts)
        self._report_progress(
            1 if state.stop_reason else _compute_progress_fraction(state), self._status
        )


def _compute_progress_fraction(state: StageState) -> float:
    epochs = state.stage.epochs
    return (state.epoch - epochs.start + state.batch / state.n_batches) / len(epochs)
