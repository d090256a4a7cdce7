"""An affine calibration of a classifier's logits."""

from typing import NamedTuple

import numpy as np


class LogitCalibration(NamedTuple):
    """The map `slopes * logits + shifts`, for a model whose parameters cannot absorb it."""

    slopes: np.ndarray
    shifts: np.ndarray
