"""Vectorized functions of N(t, 1) truncated to positive values."""

import math

import numpy as np
from scipy.special import erfcx

from deepbelief.engine.cpu import simd, vector_math
from deepbelief.engine.cpu.jit import jit_inline
from deepbelief.engine.cpu.simd import LANES, select_less
from deepbelief.engine.cpu.vector_math import FloatVector

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_MILLS_SCALE = 3.0
_MILLS_DEGREE = 11
# For larger t, a normal proposal has a higher acceptance rate than an exponential proposal.
_NORMAL_PROPOSAL_THRESHOLD = 0.47
# The acceptance rate is at least 2/3, so in practice only a NaN input reaches this limit.
_MAX_PROPOSALS = 40


def _fit_mills_ratio() -> tuple[np.float32, ...]:
    """Fit R(a) / s as a polynomial in 2 s - 1, and return its coefficients, highest degree first.

    R(a) = Phi(-a) / phi(a) is the Mills ratio, and s = _MILLS_SCALE / (_MILLS_SCALE + a).
    """

    def compute_scaled_ratio(x: np.ndarray) -> np.ndarray:
        s = (x + 1) / 2
        a = _MILLS_SCALE / s - _MILLS_SCALE
        return math.sqrt(math.pi / 2) * erfcx(a / math.sqrt(2)) / s

    series = np.polynomial.Chebyshev.interpolate(compute_scaled_ratio, _MILLS_DEGREE)
    polynomial = series.convert(kind=np.polynomial.Polynomial)
    return tuple(polynomial.coef[::-1].astype(np.float32))


_MILLS_COEFFICIENTS = _fit_mills_ratio()


@jit_inline
def compute_log_mass(t: FloatVector) -> FloatVector:
    """Compute `Engine.truncated_log_mass`: log R(-t), using Phi(t) = 1 - phi(t) R(t) if t > 0."""
    s = _MILLS_SCALE / (_MILLS_SCALE + select_less(t, 0, 0 - t, t))
    polynomial = simd.zeros(LANES)
    for coefficient in _MILLS_COEFFICIENTS:
        polynomial = polynomial * (2 * s - 1) + coefficient
    mills_ratio = s * polynomial
    negative_log_pdf = 0.5 * t * t + _LOG_SQRT_TWO_PI
    cdf = 1 - vector_math.exp(0 - negative_log_pdf) * mills_ratio
    log_mass = vector_math.log(select_less(t, 0, mills_ratio, cdf))
    return log_mass + select_less(t, 0, 0, negative_log_pdf)


@jit_inline
def sample_vector(t: FloatVector, key: np.uint64, column: int) -> FloatVector:
    """Sample by rejection, with a normal proposal or the exponential proposal of Robert (1995)."""
    rate = 0.5 * (simd.sqrt(t * t + 4) - t)
    samples = simd.zeros(LANES)
    is_pending = samples + 1
    for _ in range(_MAX_PROPOSALS):
        key = vector_math.splitmix64(key, 1)
        normal_proposal = t + vector_math.sample_normal(key, column)
        proposal_noise = vector_math.sample_uniform(vector_math.splitmix64(key, 2), column)
        tail_proposal = 0 - vector_math.log(proposal_noise) / rate
        deviation = tail_proposal - 1 / rate
        acceptance_probability = vector_math.exp(-0.5 * deviation * deviation)
        acceptance_noise = vector_math.sample_uniform(vector_math.splitmix64(key, 3), column)
        # A negative value marks a rejected proposal.
        tail_proposal = select_less(acceptance_noise, acceptance_probability, tail_proposal, -1)
        proposal = select_less(t, _NORMAL_PROPOSAL_THRESHOLD, tail_proposal, normal_proposal)
        is_accepted = select_less(0, proposal, is_pending, 0)
        samples = select_less(0, is_accepted, proposal, samples)
        is_pending = is_pending - is_accepted
        if not simd.get_nonzero_mask(is_pending):
            break
    return samples
