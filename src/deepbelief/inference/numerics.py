"""Numerical constants shared by the inference algorithms."""

LOG_EPSILON = 1e-30
"""The offset that keeps the logarithm of a probability finite; a normal number in float32."""

LOG_COUNT_TOLERANCE = 1e-9
"""The tolerance for rounding error when state counts are compared as logarithms."""
