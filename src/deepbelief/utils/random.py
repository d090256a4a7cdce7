"""Seeds for random number generators."""

from __future__ import annotations

import numpy as np


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a non-negative 63-bit seed for an independent generator."""
    return int(rng.integers(2**63))
