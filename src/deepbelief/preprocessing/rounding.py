"""Rounding of stored bounds to a decimal grid, so that they are not the values of single rows."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

_MIN_STEP = 1e-300
_MIN_RELATIVE_STEP = 1e-15
_GRID_DECIMALS = 6  # A value within 1e-6 steps of a grid point is on the grid.


def round_to_grid(
    values: ArrayLike, max_step: ArrayLike, round_function: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Round `values` to multiples of the largest power of ten that is at most `max_step`.

    `round_function`, such as `np.floor`, maps multiples of the step to integers.
    """
    min_step = np.maximum(np.abs(values) * _MIN_RELATIVE_STEP, _MIN_STEP)
    exponent = np.floor(np.log10(np.maximum(max_step, min_step)))
    # Positive powers of ten are exact in floating point, whereas negative powers are not.
    numerator = 10.0 ** np.maximum(exponent, 0)
    denominator = 10.0 ** np.maximum(-exponent, 0)
    multiples = np.round(np.asarray(values) / numerator * denominator, _GRID_DECIMALS)
    return round_function(multiples) * numerator / denominator + 0.0
