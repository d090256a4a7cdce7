"""Outlier detection with an RBM."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.special import softmax
from sklearn.base import OutlierMixin

from deepbelief.engine import Array, get_numpy_engine
from deepbelief.estimators._constraints import allow_numbers, make_rng
from deepbelief.estimators._fit_session import FitArguments
from deepbelief.estimators._input_validation import RowsLike, check_sample_weight
from deepbelief.estimators._rbm_wrapper_base import BaseRbmWrapper, RbmWrapperState
from deepbelief.estimators.rbm import RBM
from deepbelief.preprocessing.feature_encoder import EncodedRows
from deepbelief.units import Units, select_units
from deepbelief.utils.chunking import iter_blocks
from deepbelief.utils.matrices import to_dense

_N_CALIBRATION_SAMPLES = 2_000
_N_MEAN_FIELD_STEPS = 8
_N_LIKELIHOOD_TERMS = 2  # The RBM and the independent units.
_CONTAMINATION = allow_numbers(lambda value: 0 < value <= 0.5, "in (0, 0.5]")


@dataclass(eq=False, repr=False, kw_only=True)
class RBMOutlierDetector(OutlierMixin, BaseRbmWrapper):
    """Flags the rows that have a low probability under an RBM of the table.

    The parameters not listed here are those of `RBM`.

    Parameters
    ----------
    contamination : float
        The fraction of the training rows that `predict` flags. After `from_rbm`, samples from
        the RBM replace the training rows.
    """

    contamination: Annotated[float, _CONTAMINATION] = 0.01

    def _make_state(self, rbm: RBM, arguments: FitArguments | None) -> RbmWrapperState:
        state = RbmWrapperState.from_rbm(rbm)
        if arguments is None:
            samples = rbm._sample_table(_N_CALIBRATION_SAMPLES, make_rng(rbm._state.seed))
            arguments = FitArguments(samples)
        scores = self._score_rows(
            state, state.columns.encode_rows(arguments.X, type(self).__name__)
        )
        weights = check_sample_weight(arguments.sample_weight, len(scores))
        return replace(state, offset=_compute_quantile(scores, weights, self.contamination))

    @property
    def offset_(self) -> float:
        """The value of `score_samples` below which a row is an outlier."""
        offset = self._state.offset
        assert offset is not None
        return offset

    def score_samples(self, X: RowsLike) -> np.ndarray:
        """Compute the log-likelihood under the RBM plus that under independent units.

        The RBM alone would learn a cluster of extreme rows and score them as normal. A missing
        value is replaced by its conditional mean, so that rows with and without any are comparable.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
            In nats, up to a constant. Lower is more anomalous.
        """
        rows = self._state.columns.encode_rows(X, type(self).__name__)
        return self._score_rows(self._state, rows)

    def decision_function(self, X: RowsLike) -> np.ndarray:
        """Compute `score_samples` minus `offset_`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
            Negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: RowsLike) -> np.ndarray:
        """Flag the outliers.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
            -1 for an outlier, and +1 for any other row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def contributions(self, X: RowsLike) -> np.ndarray:
        """Compute how much each value lowers the score of its row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            The score increase, in nats, if the value is replaced by its conditional mean.
            It is 0 for a missing value.
        """
        encoder = self.encoder_
        schema = encoder.schema
        rows = self._state.columns.encode_rows(X, type(self).__name__)
        table = encoder.make_table(get_numpy_engine(), rows)
        marginalizer = self._state.get_marginalizer(table.engine)
        columns = np.flatnonzero(schema.sizes)
        score_increases = np.zeros(rows.cells.shape)
        for block in iter_blocks(len(score_increases), max(marginalizer.machine.weights.shape)):
            values = table.take(block)
            v = marginalizer.impute_means(values) if rows.has_missing else values
            increases, replacements = self._compute_replacement_gains(v)
            penalties = encoder.compute_clipping_penalties(to_dense(rows.matrix[block]))
            increases += _N_LIKELIHOOD_TERMS * np.add.reduceat(penalties, encoder.layout.starts, 1)
            block_increases = score_increases[block]
            block_increases[:, columns] = increases
            if (transform := schema.asinh_transform) is not None:
                for units, sign in ((replacements, 1), (v, -1)):
                    decoded = to_dense(encoder.decode_table(units).cells)
                    log_derivatives = transform.compute_log_derivatives(decoded)
                    block_increases[:, transform.columns] += sign * log_derivatives
            cells = to_dense(rows.cells[block])
            block_increases[np.isnan(cells)] = 0
            is_unknown = (cells < 0) & schema.is_categorical
            block_increases[is_unknown] = schema.unknown_category_penalty or 0.0
        return score_increases

    def _compute_replacement_gains(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the score increase from replacing each variable of `v`, and the replacements.

        Their shapes are (n_rows, n_variables) and (n_rows, n_units). The hidden field is computed
        once and updated for each variable, so the cost is linear in the number of variables.
        """
        engine = get_numpy_engine()
        marginalizer = self._state.get_marginalizer(engine)
        machine = marginalizer.machine
        layers = [machine.visible]
        layers += [units.to(engine) for units in self._state.rbm._state.base_components[:1]]
        weights = machine.get_weight_matrices()[0]
        field = v @ weights
        log_normalizer = machine.hidden.log_normalizer(field)
        layout = machine.visible.layout
        gains = np.empty((len(v), len(layout.sizes)))
        replacements = np.empty_like(v)
        for index, (start, size) in enumerate(zip(layout.starts, layout.sizes, strict=True)):
            units = slice(start, start + size)
            variable_layers = [select_units(layer, np.array([index])) for layer in layers]
            cavity_field = field - v[:, units] @ weights[units]
            means = _compute_conditional_means(
                variable_layers[0],
                machine.hidden,
                weights[units],
                cavity_field,
                marginalizer.initial_means[units],
            )
            replacements[:, units] = means
            gain = machine.hidden.log_normalizer(cavity_field + means @ weights[units])
            gain += sum(
                layer.energy(v[:, units]) - layer.energy(means) for layer in variable_layers
            )
            gains[:, index] = gain - log_normalizer
        return gains, replacements

    def _score_rows(self, state: RbmWrapperState, rows: EncodedRows) -> np.ndarray:
        encoder = state.columns.encoder
        schema = encoder.schema
        engine = self._select_engine(rows.cells)
        marginalizer = state.get_marginalizer(engine)
        # `base_components` is empty after `RBM.from_parameters`.
        independent_units = [units.to(engine) for units in state.rbm._state.base_components[:1]]

        def score_block(v: Array) -> Array:
            if rows.has_missing:
                v = marginalizer.impute_means(v)
            scores = -marginalizer.machine.free_energy(v)
            if independent_units:
                scores -= independent_units[0].energy(v)
            if schema.asinh_transform is not None:
                cells = encoder.decode_table(engine.to_numpy(v).astype(np.float64)).cells
                scores += engine.asarray(
                    schema.asinh_transform.compute_log_jacobian(to_dense(cells))
                )
            return scores

        scores = encoder.make_table(engine, rows).map(score_block, marginalizer.machine.hidden.size)
        scores = scores - _N_LIKELIHOOD_TERMS * encoder.sum_clipping_penalties(rows)
        penalty = schema.unknown_category_penalty or 0.0
        return scores - penalty * schema.count_unknown_categories(rows.cells)


def _compute_conditional_means(
    variable: Units,
    hidden: Units,
    weights: np.ndarray,
    cavity_field: np.ndarray,
    initial_means: np.ndarray,
) -> np.ndarray:
    """Return the mean of one visible `variable`, given the `cavity_field` of the other variables.

    It is exact for a discrete variable, and the mean-field approximation for a continuous one.
    """
    if np.isfinite(variable.n_levels[0]):
        states = variable.from_levels(np.arange(int(variable.n_levels[0]))[:, None])
        log_weights = [hidden.log_normalizer(cavity_field + state @ weights) for state in states]
        return softmax(np.column_stack(log_weights) - variable.energy(states), axis=1) @ states
    means = initial_means[None]
    for _ in range(_N_MEAN_FIELD_STEPS):
        means = variable.mean(hidden.mean(cavity_field + means @ weights) @ weights.T)
    return means


def _compute_quantile(values: np.ndarray, weights: np.ndarray, fraction: float) -> float:
    """Return the weighted quantile, with linear interpolation."""
    order = np.argsort(values)
    order = order[weights[order] > 0]
    preceding_weight = np.cumsum(weights[order]) - weights[order]
    return float(np.interp(fraction * preceding_weight[-1], preceding_weight, values[order]))
