"""Implementation of `Engine` with the CPU kernels."""

import numpy as np

from deepbelief.engine.affine_transform import AffineTransform
from deepbelief.engine.base import DeviceTable, Engine, TrainableOperator
from deepbelief.engine.column_statistics import ColumnStatistics, compute_column_statistics
from deepbelief.engine.cpu import elementwise, optimizer_kernels
from deepbelief.engine.cpu.gather import CpuTable, scan_columns
from deepbelief.engine.cpu.packed_operator import PackedOperator
from deepbelief.engine.cpu.random import CpuRandomStream
from deepbelief.engine.cpu.segment_softmax import CpuSegmentSoftmax
from deepbelief.engine.cpu.thread_pool import THREAD_POOL
from deepbelief.engine.optimizer import Optimizer
from deepbelief.engine.random import RandomStream
from deepbelief.engine.segment_softmax import SegmentSoftmax
from deepbelief.engine.typing import Array
from deepbelief.utils.matrices import Matrix

_MMAP_THRESHOLD_BYTES = 30 << 20


class CpuEngine(Engine):
    """Compiled float32 kernels on NumPy arrays."""

    device = "cpu"

    def __init__(self) -> None:
        super().__init__(np.dtype(np.float32))
        # Freeing a large block raises glibc's dynamic mmap threshold. Smaller temporaries are
        # then reused from the heap, instead of being mapped and page-faulted for every batch.
        np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)

    def asarray(self, values: Array) -> Array:
        array = super().asarray(values)
        # Numba would compile every kernel again for a read-only array.
        return array if array.flags.writeable else array.copy()

    def take_columns(self, values: Array, column_indices: Array) -> Array:
        if values.ndim == 2:
            out = np.empty((len(values), len(column_indices)), np.float32)
            pool = THREAD_POOL.get_handle(out.size)
            if elementwise.take_columns(pool, self.asarray(values), column_indices, out):
                return out
        # NumPy handles other dimensions and negative indices, and raises for invalid indices.
        return super().take_columns(values, column_indices)

    def make_operator(self, matrix: Array) -> TrainableOperator:
        return PackedOperator(self, matrix)

    def make_table(
        self, matrix: Matrix, affine: AffineTransform | None = None, has_missing: bool = False
    ) -> DeviceTable:
        return CpuTable(self, matrix, affine, has_missing)

    def make_segment_softmax(self, segment_sizes: np.ndarray) -> SegmentSoftmax:
        return CpuSegmentSoftmax(self, segment_sizes)

    def make_random_stream(self, seed: int) -> RandomStream:
        return CpuRandomStream(self, seed)

    def sigmoid(self, field: Array, bias: Array) -> Array:
        return elementwise.apply_operation(elementwise.SIGMOID, field, bias)

    def softplus_sum(self, field: Array, bias: Array) -> Array:
        bias = bias.reshape(field.shape[1])  # Raises ValueError if the sizes differ.
        out = np.empty(len(field), np.float32)
        elementwise.sum_softplus(THREAD_POOL.get_handle(field.size), field, bias, out)
        return out

    def truncated_log_mass(self, t: Array) -> Array:
        return elementwise.apply_operation(elementwise.TRUNCATED_LOG_MASS, t, t.ravel())

    def truncated_mean(self, t: Array) -> Array:
        return elementwise.apply_operation(elementwise.TRUNCATED_MEAN, t, t.ravel())

    def sigmoid_backward(
        self, output_gradient: Array, output: Array, keep_probability: float
    ) -> Array:
        return elementwise.apply_operation(
            elementwise.SIGMOID_BACKWARD, output_gradient, output.ravel(), keep_probability
        )

    def apply_gradient_step(
        self,
        parameter: Array,
        gradient: Array,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        shift: Array | None = None,
    ) -> Array:
        update = np.zeros(len(parameter), np.float32) if shift is None else shift.copy()
        rule = optimizer_kernels.make_update_rule(optimizer, step_parameters)
        optimizer_kernels.update_vector(parameter, gradient, moments, rule, update)
        return update

    def summarize_columns(
        self, matrix: Matrix, row_indices: np.ndarray, row_weights: np.ndarray
    ) -> ColumnStatistics:
        return compute_column_statistics(matrix, row_indices, row_weights, scan_columns)
