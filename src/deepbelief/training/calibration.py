"""Calibration of a predictor on held-out rows, by shrinking it toward a constant prediction.

The calibrated output is `baseline + slope * (output - baseline)`, with `slope` in [0, 1]. Outputs
are logits or standardized targets. For a classifier this is temperature scaling (Guo et al. 2017)
around the class frequencies, and for a regressor the shrinkage of Copas (1983).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from deepbelief.data.dataset import Dataset

# The prior of the slope is centered at 1, so that a few held-out rows cannot flatten a model.
_SLOPE_PRIOR_STD = 0.5
_SLOPE_TOLERANCE = 0.01
_MIN_CLASS_FREQUENCY = 1e-9
_MIN_SQUARED_ERROR = 1e-12
_N_SCALING_STEPS = 10

_MIN_INFORMATIVE_ROWS = 10
_CLEAR_Z_SCORE = 3.0
_CLEAR_RELATIVE_GAIN = 0.5
_NEGLIGIBLE_Z_SCORE = 2.0
_NEGLIGIBLE_RELATIVE_GAIN = 0.05


def compute_baseline_output(
    data: Dataset, n_outputs: int, class_pseudocount: float = 0.0
) -> np.ndarray:
    """Return the log class frequencies or the mean targets of `data`, of shape (n_outputs,)."""
    if not data.has_class_targets:
        return np.average(data.selected_targets, 0, data.selected_weights)
    class_totals = np.bincount(data.selected_targets, data.selected_weights, n_outputs)
    class_totals += class_pseudocount
    return np.log(np.maximum(class_totals / class_totals.sum(), _MIN_CLASS_FREQUENCY))


def compute_bias_correction(outputs: np.ndarray, data: Dataset, baseline: np.ndarray) -> np.ndarray:
    """Return the shift of `outputs` after which the mean prediction for `data` is `baseline`'s.

    For logits it is found by iterative scaling (Darroch and Ratcliff 1972).
    """
    weights = data.selected_weights
    if not data.has_class_targets:
        return baseline - np.average(outputs, 0, weights)
    correction = np.zeros(len(baseline))
    for _ in range(_N_SCALING_STEPS):
        frequencies = np.average(softmax(outputs + correction, axis=1), 0, weights)
        correction += baseline - np.log(np.maximum(frequencies, _MIN_CLASS_FREQUENCY))
    return correction


def compute_row_losses(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each row's log loss if `targets` are class indices, and else its squared error."""
    if targets.ndim == 2:
        return np.sum((outputs - targets) ** 2, axis=1, dtype=float)
    logits = outputs - outputs.max(axis=1, keepdims=True)
    log_normalizers = np.log(np.exp(logits).sum(axis=1, dtype=float))
    return log_normalizers - logits[np.arange(len(targets)), targets]


def compute_z_score(differences: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted mean of `differences` in units of its standard error."""
    mean = np.average(differences, weights=weights)
    stderr = np.linalg.norm(weights * (differences - mean)) / weights.sum()
    return float(mean / max(stderr, np.finfo(np.float32).tiny))


@dataclass(frozen=True)
class HeldOutPredictions:
    """The outputs of a predictor for rows on which it was not trained."""

    outputs: np.ndarray
    """Logits or standardized targets, of shape (n_rows, n_outputs)."""
    data: Dataset
    baseline: np.ndarray
    """The constant prediction from the training rows, of shape (n_outputs,)."""

    def compute_losses(self) -> np.ndarray:
        """Return the loss of each row, of shape (n_rows,)."""
        return compute_row_losses(self.outputs, self.data.selected_targets)

    def apply_slopes(self, slopes: np.ndarray | float) -> Self:
        """Return a copy whose `outputs` are shrunk toward `baseline` by `slopes`."""
        return replace(self, outputs=self.baseline + slopes * (self.outputs - self.baseline))

    def fit_slopes(self) -> np.ndarray:
        """Return the maximum a posteriori slope of each output. All classes share one slope."""
        n_outputs = len(self.baseline)
        if self.data.has_class_targets:
            return np.full(n_outputs, self._fit_slope(self._compute_mean_log_loss))
        losses = [partial(self._compute_gaussian_loss, index) for index in range(n_outputs)]
        return np.array([self._fit_slope(compute_loss) for compute_loss in losses])

    def compute_selection_discount(self) -> float:
        """Return a factor on the slopes, for `outputs` that were selected as the best of many.

        The selection exaggerates a small gain, most of all with few informative rows.
        """
        if self.has_clear_gain:
            return 1.0
        return self.n_informative_rows / (self.n_informative_rows + _MIN_INFORMATIVE_ROWS)

    @property
    def n_informative_rows(self) -> int:
        """The number of rows, excluding those of the most frequent class."""
        if self.data.has_class_targets:
            return len(self.data) - int(np.bincount(self.data.selected_targets).max())
        return len(self.data)

    @property
    def has_enough_rows(self) -> bool:
        return self.n_informative_rows >= _MIN_INFORMATIVE_ROWS

    @property
    def has_clear_gain(self) -> bool:
        """Whether the loss reduction from `baseline` is either large or highly significant."""
        relative_gain, z_score = self._compare_with_baseline()
        return z_score >= _CLEAR_Z_SCORE or relative_gain >= _CLEAR_RELATIVE_GAIN

    @property
    def has_negligible_gain(self) -> bool:
        """Whether the loss reduction from `baseline` is both small and insignificant."""
        relative_gain, z_score = self._compare_with_baseline()
        return z_score < _NEGLIGIBLE_Z_SCORE and relative_gain < _NEGLIGIBLE_RELATIVE_GAIN

    def _compare_with_baseline(self) -> tuple[float, float]:
        """Return the relative reduction of the loss from `baseline`, and its z-score."""
        weights = self.data.selected_weights
        baseline_losses = self.apply_slopes(0.0).compute_losses()
        gains = baseline_losses - self.compute_losses()
        baseline_loss = weights @ baseline_losses
        relative_gain = float(weights @ gains / baseline_loss) if baseline_loss else 0.0
        return relative_gain, compute_z_score(gains, weights)

    def _compute_mean_log_loss(self, slope: float) -> float:
        weights = self.data.selected_weights
        return float(weights @ self.apply_slopes(slope).compute_losses() / weights.sum())

    def _compute_gaussian_loss(self, index: int, slope: float) -> float:
        """Return the mean negative log-likelihood of target `index` at its best noise variance."""
        predictions = self.baseline[index] + slope * (self.outputs[:, index] - self.baseline[index])
        squared_errors = (predictions - self.data.selected_targets[:, index]) ** 2
        variance = np.average(squared_errors, weights=self.data.selected_weights)
        return float(np.log(variance + _MIN_SQUARED_ERROR) / 2)

    def _fit_slope(self, compute_mean_loss: Callable[[float], float]) -> float:
        """Return the slope in [0, 1] that minimizes the total loss minus the log prior."""
        weights = self.data.selected_weights
        effective_row_count = weights.sum() ** 2 / (weights @ weights)  # Kish (1965).

        def compute_objective(slope: float) -> float:
            penalty = ((slope - 1) / _SLOPE_PRIOR_STD) ** 2 / 2
            return float(effective_row_count * compute_mean_loss(slope) + penalty)

        if compute_objective(1.0) <= compute_objective(1 - _SLOPE_TOLERANCE):
            return 1.0
        options = {"xatol": _SLOPE_TOLERANCE}
        return float(minimize_scalar(compute_objective, bounds=(0, 1), options=options).x)
