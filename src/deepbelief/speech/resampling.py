"""Sample rate conversion of a signal that arrives in blocks."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from deepbelief.utils.optional_imports import require_extra

# The filters of soxr and SciPy's default have a wider transition band, which attenuates the highest
# mel band.
_FILTER_ZERO_CROSSINGS = 64
_FILTER_WINDOW = ("kaiser", 8.0)
_MAX_POLYPHASE_FACTOR = 16_000


def resample_blocks(
    blocks: Iterable[np.ndarray], source_rate: int, target_rate: int
) -> Iterable[np.ndarray]:
    """Return the blocks of the signal `blocks`, converted from `source_rate` to `target_rate`.

    The length of a polyphase filter is proportional to the terms of the reduced ratio of the rates.
    If one exceeds `_MAX_POLYPHASE_FACTOR`, soxr first converts the signal to twice `target_rate`.
    """
    if source_rate == target_rate:
        return blocks
    divisor = math.gcd(source_rate, target_rate)
    up_factor = target_rate // divisor
    down_factor = source_rate // divisor
    if max(up_factor, down_factor) <= _MAX_POLYPHASE_FACTOR:
        return _resample_polyphase(blocks, up_factor, down_factor)
    return _resample_polyphase(_resample_with_soxr(blocks, source_rate, 2 * target_rate), 1, 2)


def _resample_with_soxr(
    blocks: Iterable[np.ndarray], source_rate: int, target_rate: int
) -> Iterator[np.ndarray]:
    with require_extra("speech", "Resampling audio"):
        import soxr
    stream = soxr.ResampleStream(source_rate, target_rate, 1, "float64", "VHQ")
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.empty(0), last=True)


@lru_cache(maxsize=4)
def _design_lowpass_filter(factor: int) -> np.ndarray:
    """Return the taps of a filter whose cutoff is the Nyquist frequency divided by `factor`."""
    from scipy.signal import firwin

    return firwin(2 * _FILTER_ZERO_CROSSINGS * factor + 1, 1 / factor, window=_FILTER_WINDOW)


def _resample_polyphase(
    blocks: Iterable[np.ndarray], up_factor: int, down_factor: int
) -> Iterator[np.ndarray]:
    """Yield the result of `resample_poly` on the concatenated `blocks`, by overlap-save."""
    from scipy.signal import resample_poly

    taps = _design_lowpass_filter(max(up_factor, down_factor))
    # A period is `down_factor` input samples, or `up_factor` output samples.
    n_margin_periods = math.ceil(len(taps) / (2 * up_factor * down_factor))
    output_start = n_margin_periods * up_factor
    buffer = np.zeros(n_margin_periods * down_factor)
    for block in blocks:
        n_periods = len(buffer) // down_factor - 2 * n_margin_periods
        if n_periods > 0:
            output = resample_poly(buffer, up_factor, down_factor, window=taps)
            yield output[output_start : output_start + n_periods * up_factor]
            buffer = buffer[n_periods * down_factor :]
        buffer = np.concatenate([buffer, block])
    yield resample_poly(buffer, up_factor, down_factor, window=taps)[output_start:]
