"""Scores that monitor training, and the evaluation of a trained model against a baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from deepbelief.data.dataset import Dataset
from deepbelief.inference.label_posterior import LabelPosterior
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.inference.pseudo_likelihood import PseudoLikelihood
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.training.calibration import HeldOutPredictions, compute_row_losses, compute_z_score
from deepbelief.units import Units
from deepbelief.utils.chunking import iter_blocks

N_TRAINING_PROBES = 500
N_VALIDATION_PROBES = 5_000

_MAX_PROBE_ELEMENTS = 1 << 23


class EvaluationResult(NamedTuple):
    measure: str
    """One of "accuracy", "R2" and "pseudo-likelihood"."""
    score: float
    baseline: float
    """The score of the majority class, of the mean, or of independent columns."""
    n_rows: int

    @property
    def gain(self) -> float:
        """(score - baseline) / (perfect score - baseline)."""
        perfect_score = 0.0 if self.measure == "pseudo-likelihood" else 1.0
        max_gain = perfect_score - self.baseline
        return (self.score - self.baseline) / max_gain if max_gain else 1.0


class FitScores(NamedTuple):
    validation: EvaluationResult | None = None
    training: EvaluationResult | None = None


@dataclass(frozen=True)
class Monitor[ModelT]:
    """Scores a model on fixed rows with fixed weights. Higher is better."""

    score_rows: Callable[[ModelT], np.ndarray]
    weights: np.ndarray

    def average_scores(self, row_scores: np.ndarray) -> float:
        return float(np.average(row_scores, weights=self.weights))

    def compute_mean_score(self, model: ModelT) -> float:
        return self.average_scores(self.score_rows(model))

    def exceeds_standard_error(self, differences: np.ndarray) -> bool:
        """Return whether the mean of paired score differences exceeds its standard error."""
        return compute_z_score(differences, self.weights) > 1


def make_pseudo_likelihood_monitor(
    independent_units: Units, data: Dataset, n_probes: int, rng: np.random.Generator
) -> Monitor[BoltzmannMachine]:
    n_probes = min(n_probes, max(_MAX_PROBE_ELEMENTS // independent_units.size, 50))
    pseudo_likelihood = PseudoLikelihood(
        independent_units, data.table, data.row_indices, n_probes, rng
    )
    return Monitor(pseudo_likelihood, data.weights[pseudo_likelihood.row_indices])


def make_loss_monitor(data: Dataset) -> Monitor[FeedforwardNetwork]:
    """Monitor the negative log loss for classes, and otherwise the negative squared error."""
    if data.has_class_targets:
        return Monitor(partial(_compute_log_probabilities, data), data.selected_weights)
    return Monitor(partial(_compute_negative_squared_errors, data), data.selected_weights)


def make_calibrated_loss_monitor(
    data: Dataset, baseline: np.ndarray
) -> Monitor[FeedforwardNetwork]:
    """Monitor the negative log loss after calibration toward the logits `baseline`.

    The uncalibrated loss rises with overconfidence while accuracy still improves, and would stop
    training too early (Berta et al. 2025).
    """

    def score_rows(network: FeedforwardNetwork) -> np.ndarray:
        predictions = HeldOutPredictions(compute_linear_outputs(network, data), data, baseline)
        return -predictions.apply_slopes(predictions.fit_slopes()).compute_losses()

    return Monitor(score_rows, data.selected_weights)


def compute_linear_outputs(network: FeedforwardNetwork, data: Dataset) -> np.ndarray:
    """Return the logits or standardized targets for `data`, of shape (n_rows, n_outputs)."""
    blocks = [
        network.compute_linear_output(data.load_values(data.row_indices[block]))
        for block in iter_blocks(len(data), max(network.max_layer_size, data.table.shape[1]))
    ]
    return np.concatenate([network.engine.to_numpy(block) for block in blocks])


def compute_label_logits(
    machine: BoltzmannMachine, independent_units: Units, data: Dataset
) -> np.ndarray:
    """Return the logits of p(label | features) for `data`, of shape (n_rows, n_classes)."""
    posterior = LabelPosterior(machine)
    marginalizer = Marginalizer(machine, independent_units.compute_marginal_mean())
    features = marginalizer.impute_means(data.load_values()[:, : posterior.first_label_unit])
    return machine.engine.to_numpy(posterior.compute_logits(features))


def evaluate_machine(
    machine: BoltzmannMachine,
    independent_units: Units,
    data: Dataset,
    monitor: Monitor[BoltzmannMachine],
) -> EvaluationResult:
    """Return the accuracy if `machine` models labels, and otherwise the score on `monitor`."""
    engine = machine.engine
    if data.has_class_targets:
        return evaluate_outputs(compute_label_logits(machine, independent_units, data), data)
    zero_weights = machine.weights.to(engine)
    zero_weights.scale_weights(0.0)
    baseline = BoltzmannMachine(independent_units.to(engine), machine.hidden, zero_weights)
    return EvaluationResult(
        "pseudo-likelihood",
        monitor.compute_mean_score(machine),
        monitor.compute_mean_score(baseline),
        len(data),
    )


def evaluate_network(network: FeedforwardNetwork, data: Dataset) -> EvaluationResult:
    """Return the accuracy for classes, and otherwise R2 of the targets or of the reconstruction."""
    if data.targets is not None:
        return evaluate_outputs(compute_linear_outputs(network, data), data)
    outputs, inputs = map(
        np.concatenate, zip(*_iter_outputs_and_targets(data, network), strict=True)
    )
    return _evaluate_r2(inputs, outputs, data.selected_weights, "variance_weighted")


def evaluate_outputs(outputs: np.ndarray, data: Dataset) -> EvaluationResult:
    """Return the accuracy or R2 of `outputs`, the logits or standardized targets for `data`."""
    if data.has_class_targets:
        return _evaluate_accuracy(outputs.argmax(axis=1), data)
    return _evaluate_r2(data.selected_targets, outputs, data.selected_weights, "uniform_average")


def _evaluate_r2(
    y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray, multioutput: str
) -> EvaluationResult:
    from sklearn.metrics import r2_score  # Slow to import, and not needed for prediction.

    if len(y_true) < 2:
        return EvaluationResult("R2", 0.0, 0.0, 1)
    score = r2_score(y_true, y_pred, sample_weight=weights, multioutput=multioutput)
    return EvaluationResult("R2", float(score), 0.0, len(y_true))


def _evaluate_accuracy(y_pred: np.ndarray, data: Dataset) -> EvaluationResult:
    y_true = data.selected_targets
    weights = data.selected_weights
    majority_class = np.bincount(y_true, weights).argmax()
    return EvaluationResult(
        "accuracy",
        float(np.average(y_true == y_pred, weights=weights)),
        float(np.average(y_true == majority_class, weights=weights)),
        len(y_true),
    )


def _iter_outputs_and_targets(
    data: Dataset, network: FeedforwardNetwork
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of outputs and real targets. Without targets, the input is the target."""
    engine = network.engine
    for block in iter_blocks(len(data), max(network.max_layer_size, data.table.shape[1])):
        rows = data.row_indices[block]
        inputs = data.load_values(rows)
        targets = engine.to_numpy(inputs) if data.targets is None else data.targets[rows]
        yield engine.to_numpy(network.forward(inputs)), targets


def _compute_log_probabilities(data: Dataset, network: FeedforwardNetwork) -> np.ndarray:
    return -compute_row_losses(compute_linear_outputs(network, data), data.selected_targets)


def _compute_negative_squared_errors(data: Dataset, network: FeedforwardNetwork) -> np.ndarray:
    errors = [
        compute_row_losses(outputs, targets)
        for outputs, targets in _iter_outputs_and_targets(data, network)
    ]
    return -np.concatenate(errors)
