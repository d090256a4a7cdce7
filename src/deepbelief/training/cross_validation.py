"""Selection of a network's training length by cross-validation.

A validation set of a tenth of the rows can contain one row of a rare class, or none.
Cross-validation holds out every row once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepbelief.data.dataset import Dataset
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.training.backprop import Backprop
from deepbelief.training.calibration import (
    HeldOutPredictions,
    compute_bias_correction,
    compute_z_score,
)
from deepbelief.training.context import ExecutionContext
from deepbelief.training.loop import run_stage
from deepbelief.training.stage import Stage
from deepbelief.training.validation_metrics import compute_linear_outputs

N_FOLDS = 5

_MIN_ROWS = 20
_MAX_ROWS = 20_000  # With more rows, the validation set alone is large enough.
_EVALUATIONS_PER_DOUBLING = 2
_MAX_WORSE_EVALUATIONS = 2
_MIN_EPOCH_FRACTION = 0.05


class CrossValidationResult(NamedTuple):
    best_epoch: int
    predictions: HeldOutPredictions
    """The out-of-fold outputs after `best_epoch`."""

    def compute_total_loss(self) -> float:
        return float(self.predictions.data.selected_weights @ self.predictions.compute_losses())


def can_cross_validate(data: Dataset) -> bool:
    """Return whether `data` has `_MIN_ROWS` to `_MAX_ROWS` rows and a group for each fold."""
    if data.groups is not None and len(np.unique(data.groups[data.row_indices])) < N_FOLDS:
        return False
    return _MIN_ROWS <= len(data) <= _MAX_ROWS


def cross_validate_epochs(
    make_algorithm: Callable[[], Backprop],
    data: Dataset,
    fold_indices: np.ndarray,
    stage: Stage,
    baseline: np.ndarray,
    context: ExecutionContext,
) -> CrossValidationResult:
    """Train one network per fold on the schedule `stage`, and select the epoch of lowest loss.

    Training ends after `_MAX_WORSE_EVALUATIONS` consecutive evaluations whose loss is more than one
    standard error above the lowest.
    """
    algorithms = [make_algorithm() for _ in range(N_FOLDS)]
    outputs = np.empty((len(data), len(baseline)))
    best_result = None
    n_worse_evaluations = 0
    for epochs in _split_epochs(stage.n_epochs):
        for fold_index, algorithm in enumerate(algorithms):
            is_held_out = fold_indices == fold_index
            training = data.select_rows(data.row_indices[~is_held_out])
            run_stage(algorithm, training, replace(stage, epochs=epochs), context, [])
            validation = data.select_rows(data.row_indices[is_held_out])
            # At a high learning rate, the noise of the output bias can exceed a weak signal.
            training_outputs = compute_linear_outputs(algorithm.model, training)
            correction = compute_bias_correction(training_outputs, training, baseline)
            outputs[is_held_out] = compute_linear_outputs(algorithm.model, validation) + correction
        # All processes use the outputs of rank 0, so that they select the same epoch.
        shared_outputs = context.process_group.broadcast(outputs.copy())
        result = CrossValidationResult(
            epochs[-1], HeldOutPredictions(shared_outputs, data, baseline)
        )
        if best_result is None:
            best_result = result
        excess_losses = (
            result.predictions.compute_losses() - best_result.predictions.compute_losses()
        )
        z_score = compute_z_score(excess_losses, data.selected_weights)
        if z_score < 0:
            best_result = result
        n_worse_evaluations = n_worse_evaluations + 1 if z_score > 1 else 0
        can_stop = epochs[-1] >= _MIN_EPOCH_FRACTION * stage.n_epochs
        if can_stop and n_worse_evaluations >= _MAX_WORSE_EVALUATIONS:
            break
    assert best_result is not None
    return best_result


def drop_appended_inputs(
    network: FeedforwardNetwork, data: Dataset, n_inputs: int
) -> tuple[FeedforwardNetwork, Dataset]:
    """Return `network` and `data` with zero weights and values after the first `n_inputs` inputs.

    Training keeps those weights at zero, so the result also applies to the original rows.
    """
    engine = data.table.engine
    (weights, bias), *upper_layers = network.get_layer_arrays()
    mask = np.arange(len(weights)) < n_inputs
    input_means = engine.to_numpy(data.load_values()).mean(axis=0)
    first_layer = (mask[:, None] * weights, bias + input_means[~mask] @ weights[~mask])
    device_mask = engine.asarray(mask)
    table = data.table.transform_rows(lambda v: v * device_mask, len(mask), accept_sparse=False)
    return network.with_layers([first_layer, *upper_layers]), replace(data, table=table)


def _split_epochs(n_epochs: int) -> list[range]:
    """Return consecutive ranges of geometrically increasing length that cover 1 to `n_epochs`."""
    n_evaluations = int(_EVALUATIONS_PER_DOUBLING * np.log2(n_epochs)) + 1
    last_epochs = np.unique(np.rint(np.geomspace(1, n_epochs, n_evaluations)).astype(int)).tolist()
    return [
        range(previous_epoch + 1, last_epoch + 1)
        for previous_epoch, last_epoch in zip([0, *last_epochs], last_epochs, strict=False)
    ]


def assign_folds(data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """Return each selected row's fold index: by group, or else stratified by class."""
    if data.groups is not None:
        groups, group_indices = np.unique(data.groups[data.row_indices], return_inverse=True)
        return rng.permutation(len(groups))[group_indices] % N_FOLDS
    order = rng.permutation(len(data))
    if data.has_class_targets:
        order = order[np.argsort(data.selected_targets[order], kind="stable")]
    return np.argsort(order) % N_FOLDS
