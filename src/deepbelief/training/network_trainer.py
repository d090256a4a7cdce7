"""Fine-tuning a feed-forward network by backprop, and its calibration on held-out rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepbelief.data.dataset import Dataset, Split
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.training.backprop import Backprop
from deepbelief.training.calibration import (
    HeldOutPredictions,
    compute_baseline_output,
    compute_bias_correction,
)
from deepbelief.training.config import BackpropConfig
from deepbelief.training.context import ExecutionContext, FitObserver
from deepbelief.training.cross_validation import (
    assign_folds,
    can_cross_validate,
    cross_validate_epochs,
    drop_appended_inputs,
)
from deepbelief.training.schedules import compute_warmup_cosine_decay
from deepbelief.training.stage import ModelName, Stage
from deepbelief.training.state import copy_parameters
from deepbelief.training.trainer import Trainer, make_stage
from deepbelief.training.validation_metrics import (
    N_TRAINING_PROBES,
    EvaluationResult,
    Monitor,
    compute_linear_outputs,
    evaluate_network,
    evaluate_outputs,
    make_calibrated_loss_monitor,
    make_loss_monitor,
)
from deepbelief.utils.errors import warn_user

_MIN_RELATIVE_GAIN = 0.02


class NetworkTrainer(Trainer[FeedforwardNetwork]):
    def __init__(
        self, network: FeedforwardNetwork, config: BackpropConfig, context: ExecutionContext
    ) -> None:
        """Prepare to train `network`: in place if it is on the context's engine, or else a copy."""
        super().__init__(ModelName("fine_tuning", "fine-tuning"))
        self.config = config
        self.algorithm = self._make_algorithm(network, context)

    def fit(self, split: Split, context: ExecutionContext, *, is_warm_start: bool = False) -> None:
        """Train with early stopping on `split.validation`, and then calibrate a predictor."""
        stage = make_stage(self.name, self.config.optimization, compute_warmup_cosine_decay)
        monitor = make_loss_monitor(split.training.subsample_rows(N_TRAINING_PROBES, context.rng))
        initial_network = self.copy_model()
        relative_gain = self._run_stages(
            split, stage, monitor, self._make_validation_monitor(split), context
        )
        if split.training.targets is None or self.was_stopped_by_callback:
            return
        predictions = self._predict_validation_rows(split, context)
        discount = 1.0
        is_informative = predictions is not None and predictions.has_enough_rows
        # A warm start was trained on the rows that cross-validation would hold out.
        if not is_warm_start and self._requires_cross_validation(split, predictions):
            predictions = self._retrain_network(initial_network, split, stage, monitor, context)
            discount = predictions.compute_selection_discount()
            is_informative = True
        if self.was_stopped_by_callback:
            return
        if predictions is not None:
            predictions = self._calibrate_network(predictions, discount, split, monitor)
        if is_warm_start:
            return
        # A new predictor starts at the baseline, so `relative_gain` is relative to its loss.
        if relative_gain < _MIN_RELATIVE_GAIN:
            warn_user(
                "The network learned nothing: its training loss is no better than that of a "
                "constant prediction. Either the targets do not depend on the rows, or "
                f"`learning_rate={stage.learning_rate:g}` is too high or too low, or "
                f"`n_epochs={stage.n_epochs}` is too small.",
                ConvergenceWarning,
            )
        elif predictions is not None and is_informative and predictions.has_negligible_gain:
            warn_user(
                f"The network learned nothing that generalizes: on {len(predictions.data)} "
                "held-out rows, its loss is not significantly lower than that of a constant "
                "prediction. Either the targets do not depend on the columns, or there are too "
                "few rows.",
                ConvergenceWarning,
            )

    def _compute_baseline(self, split: Split) -> np.ndarray:
        """Return the constant output that minimizes the training loss, with label smoothing."""
        baseline = compute_baseline_output(split.trainable, self.algorithm.model.output.size)
        if smoothing := self.config.label_smoothing:
            return np.log((1 - smoothing) * np.exp(baseline) + smoothing / len(baseline))
        return baseline

    def _make_validation_monitor(self, split: Split) -> Monitor[FeedforwardNetwork] | None:
        if split.validation is None:
            return None
        if split.validation.has_class_targets:
            return make_calibrated_loss_monitor(split.validation, self._compute_baseline(split))
        return make_loss_monitor(split.validation)

    def _predict_validation_rows(
        self, split: Split, context: ExecutionContext
    ) -> HeldOutPredictions | None:
        """Return the predictions of the model that early stopping selected, or None without one."""
        if split.validation is None or self.validated_model is None:
            return None
        outputs = compute_linear_outputs(self.validated_model.to(context.engine), split.validation)
        return HeldOutPredictions(
            context.process_group.broadcast(outputs),
            split.validation,
            self._compute_baseline(split),
        )

    def _requires_cross_validation(
        self, split: Split, predictions: HeldOutPredictions | None
    ) -> bool:
        """Return whether cross-validation is possible and `predictions` are inconclusive."""
        if not (self.config.allow_cross_validation and can_cross_validate(split.trainable)):
            return False
        if predictions is None or not predictions.has_enough_rows:
            return True
        return not predictions.apply_slopes(predictions.fit_slopes()).has_clear_gain

    def _retrain_network(
        self,
        initial_network: FeedforwardNetwork,
        split: Split,
        stage: Stage,
        monitor: Monitor[FeedforwardNetwork],
        context: ExecutionContext,
    ) -> HeldOutPredictions:
        """Train `initial_network` for a cross-validated length. Return the out-of-fold outputs."""
        candidates = [(initial_network, split.trainable)]
        if (n_inputs := self.config.n_required_inputs) is not None:
            # With little signal, the parameters of the appended features mostly fit noise.
            candidates.append(drop_appended_inputs(initial_network, split.trainable, n_inputs))
        fold_indices = assign_folds(split.trainable, context.rng)
        # The folds are not part of the result, so a resumed fit trains them again.
        fold_context = replace(context, verbose=False, checkpoint=None, observer=FitObserver())
        results = [
            cross_validate_epochs(
                partial(self._make_algorithm_for_copy, network, context),
                data,
                fold_indices,
                stage,
                self._compute_baseline(split),
                fold_context,
            )
            for network, data in candidates
        ]
        best_index = int(np.argmin([result.compute_total_loss() for result in results]))
        network, data = candidates[best_index]
        best_epoch, predictions = results[best_index]
        self.algorithm = self._make_algorithm_for_copy(network, context)
        self._run_stage(data, _make_retraining_stage(stage, best_epoch), monitor, None, context)
        outputs = compute_linear_outputs(self.algorithm.model, data)
        correction = compute_bias_correction(outputs, data, predictions.baseline)
        self._transform_output(1.0, context.process_group.broadcast(correction))
        return predictions

    def _calibrate_network(
        self,
        predictions: HeldOutPredictions,
        discount: float,
        split: Split,
        monitor: Monitor[FeedforwardNetwork],
    ) -> HeldOutPredictions:
        """Fold `discount` times the slopes into the output layer; return the new `predictions`."""
        slopes = discount * predictions.fit_slopes()
        self._transform_output(slopes, (1 - slopes) * predictions.baseline)
        predictions = predictions.apply_slopes(slopes)
        self._record_training_score(split, monitor)
        if split.validation is not None:
            result = evaluate_outputs(predictions.outputs, predictions.data)
            self.scores = self.scores._replace(validation=result)
        return predictions

    def _transform_output(self, scale: np.ndarray | float, shift: np.ndarray) -> None:
        network = self.algorithm.model
        copy_parameters(network.transform_output(scale, shift), network)

    def _restart_optimizer(
        self, model: FeedforwardNetwork, data: Dataset, context: ExecutionContext
    ) -> None:
        self.algorithm = self._make_algorithm(model, context)

    def _make_algorithm(self, network: FeedforwardNetwork, context: ExecutionContext) -> Backprop:
        if network.engine is not context.engine:
            network = network.to(context.engine)
        return Backprop(network, self.config, context.make_random_stream(), context.process_group)

    def _make_algorithm_for_copy(
        self, network: FeedforwardNetwork, context: ExecutionContext
    ) -> Backprop:
        return self._make_algorithm(network.to(context.engine), context)

    def _compute_scores(
        self, data: Dataset, monitor: Monitor[FeedforwardNetwork], model: FeedforwardNetwork
    ) -> EvaluationResult:
        return evaluate_network(model, data)


def _make_retraining_stage(stage: Stage, best_epoch: int) -> Stage:
    """Return a complete schedule whose learning rates sum to those of `stage` to `best_epoch`."""
    factors = stage.schedule((np.arange(stage.n_epochs) + 0.5) / stage.n_epochs)
    equivalent_epochs = float(factors[:best_epoch].sum() / factors.sum()) * stage.n_epochs
    n_epochs = max(math.ceil(equivalent_epochs), best_epoch)
    return replace(
        stage,
        name="retrain",
        epochs=range(1, n_epochs + 1),
        n_epochs=n_epochs,
        learning_rate=stage.learning_rate * equivalent_epochs / n_epochs,
    )
