"""Partial loads and stores, elementary functions and random numbers on vectors of LANES lanes."""

import math
from typing import Any

import numpy as np

from deepbelief.engine.cpu import simd
from deepbelief.engine.cpu.jit import jit_inline
from deepbelief.engine.cpu.simd import LANES, ROUNDING_BIAS, bitcast, select_less

type FloatVector = Any
"""A `simd.Vector` of float32. It exists only in compiled code, so it has no Python class."""

type IntVector = Any
"""A `simd.Vector` of integers."""

_ONE_BITS = 0x3F800000
_LOG2_HIGH = 0.693359375  # With 9 significant bits, n * _LOG2_HIGH is exact in `exp`.
_LOG2_LOW = math.log(2) - _LOG2_HIGH
_LOG2_E = 1 / math.log(2)
_LOG2 = math.log(2)
# exp saturates beyond this magnitude, so that later products avoid slow subnormal numbers.
_EXP_LIMIT = 60.0


@jit_inline
def ceil_divide(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


@jit_inline
def load_partial(array: np.ndarray, index: int, count: int) -> FloatVector:
    """Load min(count, LANES) floats, and set the other lanes to zero."""
    if count >= LANES:
        return simd.load(array, index, LANES)
    return simd.load_masked(array, index, count, LANES)


@jit_inline
def store_partial(array: np.ndarray, index: int, count: int, vector: FloatVector) -> None:
    """Store the first min(count, LANES) lanes of `vector`."""
    if count >= LANES:
        simd.store(array, index, vector)
    else:
        simd.store_masked(array, index, count, vector)


@jit_inline
def exp(x: FloatVector) -> FloatVector:
    """Compute exp(x) = 2^n exp(r) with |r| <= log(2) / 2, from the Taylor series of exp(r)."""
    x = select_less(x, -_EXP_LIMIT, -_EXP_LIMIT, select_less(_EXP_LIMIT, x, _EXP_LIMIT, x))
    biased_exponent = x * _LOG2_E + ROUNDING_BIAS
    n = biased_exponent - ROUNDING_BIAS
    r = x - n * _LOG2_HIGH - n * _LOG2_LOW
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * bitcast((bitcast(biased_exponent) << 23) + _ONE_BITS)


@jit_inline
def log1p(x: FloatVector) -> FloatVector:
    """Compute log(1 + x) = 2 artanh(x / (2 + x)) from its Taylor series, for x in [-1/2, 1]."""
    s = x / (2 + x)
    q = s * s
    tail = 2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13)))
    return s * (2 + q * (2 / 3 + q * (2 / 5 + q * tail)))


@jit_inline
def log(x: FloatVector) -> FloatVector:
    """Compute log(x) = n log(2) + log(f), for a positive x = 2^n f with f in [1/2, 1)."""
    bits = bitcast(x)
    fraction = bitcast(((bits << 9) >> 9) + (_ONE_BITS - (1 << 23)))
    return (simd.to_float32(bits >> 23) - 126) * _LOG2 + log1p(fraction - 1)


@jit_inline
def sigmoid(x: FloatVector) -> FloatVector:
    return select_less(x, -_EXP_LIMIT, 0, 1 / (1 + exp(0 - x)))


@jit_inline
def softplus(x: FloatVector) -> FloatVector:
    tail = log1p(exp(select_less(x, 0, x, 0 - x)))
    return select_less(x, -_EXP_LIMIT, 0, select_less(x, 0, tail, x + tail))


@jit_inline
def splitmix64(key: int | np.uint64, counter: int) -> np.uint64:
    """Return output `counter` of SplitMix64 (Steele, Lea and Flood 2014) seeded with `key`."""
    z = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit_inline
def _mix_bits(x: IntVector) -> IntVector:
    """Apply the 32-bit finalizer of MurmurHash3."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@jit_inline
def sample_uniform(key: np.uint64, column: int) -> FloatVector:
    """Sample from (0, 1) by hashing a row's `key` with the LANES indices from `column`."""
    bits = _mix_bits(simd.get_lane_indices() + (np.uint64(column) + key))
    bits = _mix_bits(bits ^ (key >> np.uint64(32)))
    return (simd.to_float32(bits >> 1) + 0.5) * ((1 - 2.0**-24) * 2.0**-31)


@jit_inline
def sample_normal(key: np.uint64, column: int) -> FloatVector:
    """Sample sqrt(-2 log u) sin(angle) for uniform u and angle (Box and Muller 1958)."""
    radius = simd.sqrt(-2 * log(sample_uniform(key, column)))
    angle = (sample_uniform(splitmix64(key, 0), column) - 0.5) * math.pi
    q = angle * angle
    tail = -1 / 5040 + q * (1 / 362880 - q * (1 / 39916800))
    return radius * angle * (1 + q * (-1 / 6 + q * (1 / 120 + q * tail)))
