"""Piecewise linear encoding of numeric features (Gorishniy, Rubachev and Babenko 2022).

Each added feature rises from 0 to 1 across one quantile bin of a column, which lets a network
represent sharp thresholds, as decision trees do.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from deepbelief.engine import Array, Engine
from deepbelief.preprocessing.encoder_rules import DEFAULT_RULES, MIN_ROWS_PER_VALUE, EncoderRules

MAX_ENCODED_COLUMNS = 64
"""The maximum number of real-valued columns for which the encoding is used.

In data with more columns, such as spectra, targets rarely depend on a single-column threshold.
"""

_MAX_TOTAL_BINS = 256
_MAX_BINS_PER_COLUMN = 48
_MIN_BIN_WIDTH = 0.01
_EDGE_STEPS_PER_UNIT = 64


class PiecewiseLinearEncoder(NamedTuple):
    """The column index, lower edge and width of each bin, as arrays of shape (n_bins,)."""

    columns: Array
    starts: Array
    widths: Array

    @classmethod
    def fit(
        cls, rows: np.ndarray, columns: np.ndarray, rules: EncoderRules = DEFAULT_RULES
    ) -> PiecewiseLinearEncoder | None:
        """Fit bins to `rows[:, columns]`. Return None if no column has at least two bins."""
        n_bins = min(
            math.isqrt(len(rows)) // 3, _MAX_BINS_PER_COLUMN, _MAX_TOTAL_BINS // len(columns)
        )
        bin_columns = []
        starts = []
        widths = []
        for column in columns:
            edges = _compute_bin_edges(rows[:, column], n_bins, rules)
            if len(edges) > 2:
                bin_columns.append(np.full(len(edges) - 1, column))
                starts.append(edges[:-1])
                widths.append(np.diff(edges))
        if not bin_columns:
            return None
        return cls(np.concatenate(bin_columns), np.concatenate(starts), np.concatenate(widths))

    def to(self, engine: Engine) -> PiecewiseLinearEncoder:
        return PiecewiseLinearEncoder(
            engine.as_indices(self.columns),
            engine.asarray(self.starts),
            engine.asarray(self.widths),
        )

    def append_features(self, engine: Engine, inputs: Array) -> Array:
        """Append `clip((inputs[:, column] - start) / width, 0, 1)` for each bin."""
        features = engine.take_columns(inputs, self.columns)
        features -= self.starts
        features /= self.widths
        return engine.xp.concat([inputs, engine.xp.clip(features, 0, 1)], axis=1)


def _compute_bin_edges(values: np.ndarray, n_bins: int, rules: EncoderRules) -> np.ndarray:
    """Return at most `n_bins + 1` increasing quantiles of the standardized `values`."""
    distinct_values, counts = np.unique(values, return_counts=True)
    # Clip `counts` to isqrt(len(values)), so that no single value occupies most quantiles.
    ranks = np.cumsum(np.minimum(counts, math.isqrt(len(values))))
    edge_ranks = np.arange(n_bins + 1) * ranks[-1] // max(n_bins, 1)
    edges = distinct_values[ranks.searchsorted(edge_ranks)]
    if rules.hides_rare_values and len(values) >= 2 * MIN_ROWS_PER_VALUE:
        inner_bounds = np.sort(values)[[MIN_ROWS_PER_VALUE - 1, -MIN_ROWS_PER_VALUE]]
        edges = np.rint(edges.clip(*inner_bounds) * _EDGE_STEPS_PER_UNIT) / _EDGE_STEPS_PER_UNIT
    return edges[np.diff(edges, prepend=-np.inf) >= _MIN_BIN_WIDTH]
