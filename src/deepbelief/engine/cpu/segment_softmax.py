"""Kernels for the softmax, its log normalizer and sampling, over segments of adjacent columns."""

import math

import numpy as np

from deepbelief.engine.array_backend import ArrayBackend
from deepbelief.engine.cpu import simd, vector_math
from deepbelief.engine.cpu.jit import jit_inline, jit_kernel
from deepbelief.engine.cpu.random import CpuRandomStream
from deepbelief.engine.cpu.simd import LANES, load_scalar, select_less
from deepbelief.engine.cpu.thread_pool import THREAD_POOL, PoolHandle, parallel_task
from deepbelief.engine.cpu.vector_math import load_partial, store_partial
from deepbelief.engine.random import RandomStream
from deepbelief.engine.segment_softmax import SegmentSoftmax
from deepbelief.engine.typing import Array

_SOFTMAX = 0
_LOG_NORMALIZER = 1
_SAMPLE = 2
_CYCLES_PER_ELEMENT = 4


@jit_inline
def _exponentiate_segment(logits: np.ndarray, start: int, stop: int) -> tuple[float, float]:
    """Replace logits[start:stop] by exp(logit - max_logit). Return max_logit and the new sum."""
    lane_indices = simd.to_float32(simd.get_lane_indices())
    maxima = simd.zeros(LANES) - np.inf
    for index in range(start, stop, LANES):
        n_remaining = stop - index
        values = select_less(
            lane_indices, n_remaining, load_partial(logits, index, n_remaining), -np.inf
        )
        maxima = select_less(maxima, values, values, maxima)
    max_logit = simd.reduce_max(maxima)
    sums = simd.zeros(LANES)
    for index in range(start, stop, LANES):
        n_remaining = stop - index
        values = vector_math.exp(load_partial(logits, index, n_remaining) - max_logit)
        values = select_less(lane_indices, n_remaining, values, 0)
        store_partial(logits, index, n_remaining, values)
        sums += values
    return max_logit, simd.reduce_sum(sums)


@jit_inline
def _encode_argmax(logits: np.ndarray, start: int, stop: int) -> None:
    """Replace logits[start:stop] by the one-hot encoding of its first maximum."""
    max_index = start
    max_logit = load_scalar(logits, start)
    for index in range(start + 1, stop):
        logit = load_scalar(logits, index)
        if logit > max_logit:
            max_index = index
            max_logit = logit
    for index in range(start, stop, LANES):
        distances = simd.to_float32(simd.get_lane_indices()) - (max_index - index)
        store_partial(logits, index, stop - index, select_less(distances * distances, 0.5, 1, 0))


@parallel_task
def _apply_to_rows(
    row: int,
    operation: int,
    field: np.ndarray,
    bias: np.ndarray,
    boundaries: np.ndarray,
    key: np.uint64,
    out: np.ndarray,
    log_normalizers: np.ndarray,
) -> None:
    width = field.shape[1]
    row_offset = row * width
    row_key = vector_math.splitmix64(key, row)
    for column in range(0, width, LANES):
        n_remaining = width - column
        logits = load_partial(field, row_offset + column, n_remaining) + load_partial(
            bias, column, n_remaining
        )
        if operation == _SAMPLE:  # The Gumbel-max method.
            noise = vector_math.sample_uniform(row_key, column)
            logits = logits - vector_math.log(0 - vector_math.log(noise))
        store_partial(out, row_offset + column, n_remaining, logits)
    log_normalizer = 0.0
    for segment_index in range(len(boundaries) - 1):
        start = row_offset + boundaries[segment_index]
        stop = row_offset + boundaries[segment_index + 1]
        if operation == _SAMPLE:
            _encode_argmax(out, start, stop)
            continue
        max_logit, exp_sum = _exponentiate_segment(out, start, stop)
        if operation == _LOG_NORMALIZER:
            log_normalizer += max_logit + math.log(exp_sum)
        else:
            for index in range(start, stop, LANES):
                n_remaining = stop - index
                store_partial(
                    out, index, n_remaining, load_partial(out, index, n_remaining) / exp_sum
                )
    log_normalizers[row] = log_normalizer


@jit_kernel
def _apply_to_matrix(
    pool: PoolHandle,
    operation: int,
    field: np.ndarray,
    bias: np.ndarray,
    boundaries: np.ndarray,
    seed: int,
    counter: int,
    out: np.ndarray,
    log_normalizers: np.ndarray,
) -> None:
    key = vector_math.splitmix64(seed, counter)
    arguments = (operation, field, bias, boundaries, key, out, log_normalizers)
    _apply_to_rows(pool, len(field), arguments)


class CpuSegmentSoftmax(SegmentSoftmax):
    """Processes the segments in place, without padding."""

    def __init__(self, engine: ArrayBackend, segment_sizes: np.ndarray) -> None:
        super().__init__(engine, segment_sizes)
        self._boundaries = np.append(0, np.cumsum(segment_sizes))

    def softmax(self, field: Array, bias: Array) -> Array:
        probabilities, _ = self._run_kernel(_SOFTMAX, field, bias)
        return probabilities

    def log_normalizer(self, field: Array, bias: Array) -> Array:
        _, log_normalizers = self._run_kernel(_LOG_NORMALIZER, field, bias)
        return log_normalizers

    def sample(self, field: Array, bias: Array, random: RandomStream) -> Array:
        if not isinstance(random, CpuRandomStream):
            return super().sample(field, bias, random)
        samples, _ = self._run_kernel(_SAMPLE, field, bias, *random.advance_counter())
        return samples

    def _run_kernel(
        self, operation: int, field: np.ndarray, bias: np.ndarray, seed: int = 0, counter: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        boundaries = self._boundaries
        if not field.shape[1] == len(bias) == boundaries[-1]:
            raise ValueError(
                f"Shape mismatch in segment softmax: field has {field.shape[1]} columns and bias "
                f"has {len(bias)} values, expected {boundaries[-1]}."
            )
        out = np.empty(field.shape, np.float32)
        log_normalizers = np.empty(len(field), np.float32)
        pool = THREAD_POOL.get_handle(_CYCLES_PER_ELEMENT * field.size)
        _apply_to_matrix(
            pool, operation, field, bias, boundaries, seed, counter, out, log_normalizers
        )
        return out, log_normalizers
