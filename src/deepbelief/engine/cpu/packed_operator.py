"""Operators whose weights are stored in the panel layout of the CPU kernels."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from deepbelief.engine.base import Engine, LinearOperator
from deepbelief.engine.cpu import matmul, matmul_transposed, optimizer_kernels, quantized_matmul
from deepbelief.engine.cpu.matmul import GROUP_SIZE, PANEL_WIDTH
from deepbelief.engine.cpu.optimizer_kernels import UpdateRule
from deepbelief.engine.cpu.simd import LANES
from deepbelief.engine.cpu.thread_pool import THREAD_POOL, PoolHandle
from deepbelief.engine.gradients import BiasStatistics, GradientFactors, Offsets, WeightGradient
from deepbelief.engine.operators import ArrayOperator
from deepbelief.engine.optimizer import Optimizer
from deepbelief.engine.typing import Array, ArrayTree, ColumnViews

# Below either limit, the quantization overhead exceeds the speedup.
_MIN_QUANTIZED_WEIGHTS = 20_000
_MIN_QUANTIZED_ROWS = 128

_MIN_PANELS_TO_PARTITION = 4
_MULTIPLICATIONS_PER_CYCLE = 128
_CACHE_LINE_BYTES = 64
_EMPTY_PANELS = np.empty((0, 0, PANEL_WIDTH), np.float32)
_EMPTY_ROWS = np.empty((0, 0), np.float32)
_EMPTY_TERM = (_EMPTY_ROWS, _EMPTY_ROWS, np.empty(0, np.float32))


def _count_blocks(size: int, block_size: int) -> int:
    return (size + block_size - 1) // block_size


def _allocate_aligned_array(allocate: Callable[..., np.ndarray], *shape: int) -> np.ndarray:
    """Call `np.zeros` or `np.empty` for a float32 array that is aligned to a cache line."""
    size = math.prod(shape)
    buffer = allocate(size + LANES, np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


def _pack_panels(matrix: np.ndarray) -> np.ndarray:
    depth, width = matrix.shape
    padded_depth = _count_blocks(depth, LANES) * LANES
    n_panels = _count_blocks(width, PANEL_WIDTH)
    panels = _allocate_aligned_array(np.zeros, n_panels, padded_depth, PANEL_WIDTH)
    for panel, start in zip(panels, range(0, width, PANEL_WIDTH), strict=True):
        panel[:depth, : width - start] = matrix[:, start : start + PANEL_WIDTH]
    return panels


def _check_column_count(left: Array, expected: int) -> None:
    if left.shape[1] != expected:
        raise ValueError(
            f"Shape mismatch in matrix product: the input has {left.shape[1]} columns, "
            f"expected {expected}."
        )


def _get_product_pool(n_rows: int, panels: np.ndarray, overhead_rows: int = 8) -> PoolHandle:
    """Return the pool handle for a product of `n_rows` rows plus `overhead_rows` of overhead."""
    n_multiplications = (n_rows + overhead_rows) * panels.size
    return THREAD_POOL.get_handle(n_multiplications // _MULTIPLICATIONS_PER_CYCLE)


class PackedOperator(ArrayOperator):
    """W as zero-padded column panels, of shape (n_panels, padded n_inputs, PANEL_WIDTH)."""

    def __init__(self, engine: Engine, matrix: np.ndarray) -> None:
        n_inputs, n_outputs = matrix.shape
        super().__init__(engine, (n_inputs, n_outputs), _pack_panels(matrix))
        self._zero_offsets = (np.zeros(n_inputs, np.float32), np.zeros(n_outputs, np.float32))
        self._workspace: optimizer_kernels.Workspace | None = None
        self._workspace_depth = 0

    def __reduce__(self) -> tuple[type["PackedOperator"], tuple[Engine, np.ndarray]]:
        # Repacking restores the alignment and omits the scratch buffers.
        return PackedOperator, (self.engine, self.to_matrix())

    def to_matrix(self) -> Array:
        n_inputs, n_outputs = self.shape
        return np.concatenate(self.values[:, :n_inputs], axis=1)[:, :n_outputs]

    def get_views(self, moments: ArrayTree | None = None) -> ArrayTree:
        n_inputs, n_outputs = self.shape
        panels: Array = self.values if moments is None else moments
        views = [
            panels[..., panel, :n_inputs, : n_outputs - panel * PANEL_WIDTH]
            for panel in range(len(self.values))
        ]
        return ColumnViews(views)

    def make_moments(self) -> ArrayTree:
        return _allocate_aligned_array(np.zeros, 2, *self.values.shape)

    def scale_weights(self, factor: Array) -> None:
        if factor != 1:
            self.values *= factor

    def _multiply_by_matrix(self, inputs: Array, values: Array) -> Array:
        _check_column_count(inputs, self.shape[0])
        out = np.empty((inputs.shape[0], self.shape[1]), np.float32)
        if isinstance(inputs, np.ndarray):
            dense_rows = inputs
            sparse_rows = matmul.allocate_sparse_rows(*inputs.shape)
        else:
            dense_rows = _EMPTY_ROWS
            indptr = inputs.indptr.astype(np.int64)
            sparse_rows = (indptr[:-1], indptr[1:], inputs.indices.astype(np.uint32), inputs.data)
        matmul.multiply_matrices(
            _get_product_pool(len(out), values), dense_rows, sparse_rows, values, out
        )
        return out

    def _multiply_by_transpose(self, outputs: Array, values: Array) -> Array:
        n_inputs, n_outputs = self.shape
        _check_column_count(outputs, n_outputs)
        n_rows = len(outputs)
        n_partitions = 1 if len(values) < _MIN_PANELS_TO_PARTITION else 2
        n_blocks = _count_blocks(n_inputs, PANEL_WIDTH)
        masks = np.empty((len(values), n_rows), np.int64)
        partial_sums = _allocate_aligned_array(
            np.empty, n_partitions, n_blocks, n_rows, PANEL_WIDTH
        )
        out = np.empty((n_rows, n_inputs), np.float32)
        pool = _get_product_pool(n_rows, values)
        matmul_transposed.multiply_matrices(pool, outputs, values, masks, partial_sums, out)
        return out

    def quantize_for_binary_inputs(self, n_rows: int) -> LinearOperator:
        is_too_small = (
            n_rows < _MIN_QUANTIZED_ROWS or math.prod(self.shape) < _MIN_QUANTIZED_WEIGHTS
        )
        if is_too_small or max(self.shape) > quantized_matmul.MAX_DEPTH:
            return self
        return QuantizedOperator(self.engine, self.shape, self.values, self._transpose_buffer)

    def compute_gradient(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None = None,
        weight_decay: float = 0.0,
        shrinkage: Array | None = None,
    ) -> WeightGradient:
        rule = optimizer_kernels.make_gradient_rule(weight_decay)
        sums = self._run_update_kernel(factors, offsets, self._gradient_buffer, rule, shrinkage)
        gradient = self._gradient_buffer[0]
        return WeightGradient(gradient, sums.input_sum, sums.output_sum, sums.first_output_sum)

    def _apply_local_step(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        shrinkage: Array | None,
    ) -> BiasStatistics:
        rule = optimizer_kernels.make_update_rule(optimizer, step_parameters)
        return self._run_update_kernel(factors, offsets, moments, rule, shrinkage)

    @cached_property
    def _transpose_buffer(self) -> np.ndarray:
        n_panels = _count_blocks(self.shape[0], PANEL_WIDTH)
        return _allocate_aligned_array(
            np.zeros, n_panels, len(self.values) * PANEL_WIDTH, PANEL_WIDTH
        )

    @cached_property
    def _gradient_buffer(self) -> np.ndarray:
        # The leading axis matches `ndim` of the moments, which avoids recompiling the kernel.
        return _allocate_aligned_array(np.zeros, 1, *self.values.shape)

    def _get_workspace(self, depth: int) -> optimizer_kernels.Workspace:
        """Return scratch buffers for a gradient over `depth` rows, reallocated if too small."""
        if self._workspace is None or depth > self._workspace_depth:
            n_panels, n_padded_inputs, _ = self.values.shape
            n_blocks = _count_blocks(self.shape[0], optimizer_kernels.ROWS_PER_TASK)
            padded_depth = _count_blocks(depth, LANES) * LANES
            # A stride of an odd number of cache lines distributes the rows over the cache sets.
            stride = padded_depth | LANES
            self._workspace_depth = padded_depth
            self._workspace = (
                _allocate_aligned_array(np.zeros, n_padded_inputs, stride),
                matmul.allocate_sparse_rows(n_padded_inputs, depth),
                _allocate_aligned_array(np.zeros, n_panels, padded_depth, PANEL_WIDTH),
                _allocate_aligned_array(np.zeros, n_panels, n_padded_inputs),
                _allocate_aligned_array(np.zeros, n_blocks, n_panels * PANEL_WIDTH),
            )
        return self._workspace

    def _run_update_kernel(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None,
        moments: np.ndarray,
        rule: UpdateRule,
        shrinkage: np.ndarray | None,
    ) -> BiasStatistics:
        n_inputs, n_outputs = self.shape
        depth = 0
        for inputs, outputs, row_weights in factors:
            n_rows = len(row_weights)
            if inputs.shape != (n_rows, n_inputs) or outputs.shape != (n_rows, n_outputs):
                raise ValueError(
                    f"Shape mismatch in gradient factors: got inputs {inputs.shape} and outputs "
                    f"{outputs.shape}, expected {(n_rows, n_inputs)} and {(n_rows, n_outputs)}."
                )
            depth += n_rows
        n_panels, n_padded_inputs, _ = self.values.shape
        input_shape = (optimizer_kernels.INPUT_VECTOR_COUNT, n_padded_inputs)
        output_shape = (optimizer_kernels.OUTPUT_VECTOR_COUNT, n_panels * PANEL_WIDTH)
        input_vectors = np.empty(input_shape, np.float32)
        output_vectors = np.zeros(output_shape, np.float32)
        if shrinkage is not None:
            output_vectors[optimizer_kernels.SHRINKAGE, :n_outputs] = shrinkage
        optimizer_kernels.update_weights(
            _get_product_pool(depth, self.values, overhead_rows=64),
            (tuple(factors[0]), tuple(factors[1]) if len(factors) > 1 else _EMPTY_TERM),
            self._zero_offsets if offsets is None else offsets,
            self._get_workspace(depth),
            self.values,
            moments,
            rule,
            input_vectors,
            output_vectors,
        )
        input_sum = input_vectors[optimizer_kernels.SUM, :n_inputs]
        output_sum = output_vectors[optimizer_kernels.SUM, :n_outputs]
        first_sum = output_vectors[optimizer_kernels.FIRST_TERM_SUM, :n_outputs]
        if offsets is None:
            return BiasStatistics(input_sum, output_sum, first_sum)
        input_shift = input_vectors[optimizer_kernels.BIAS_SHIFT, :n_inputs]
        output_shift = output_vectors[optimizer_kernels.BIAS_SHIFT, :n_outputs]
        return BiasStatistics(input_sum, output_sum, first_sum, input_shift, output_shift)


class _QuantizedMatrix:
    """The int16 panels and the column scales of a matrix of `shape`."""

    def __init__(self, shape: tuple[int, int], panels: np.ndarray, source: np.ndarray) -> None:
        """Quantize `panels`, or the transpose of `source` if `source` is not empty."""
        self._shape = shape
        buffer = _allocate_aligned_array(np.empty, *panels.shape[:2], PANEL_WIDTH // 2)
        self._values = buffer.view(np.int16)
        self._scales = np.empty(len(panels) * PANEL_WIDTH, np.float32)
        pool = THREAD_POOL.get_handle(panels.size // 4)
        quantized_matmul.quantize_matrix(pool, source, panels, self._values, self._scales)

    def multiply_rows(self, left: np.ndarray) -> np.ndarray:
        depth, width = self._shape
        _check_column_count(left, depth)
        sparse_rows = matmul.allocate_sparse_rows(len(left), depth, GROUP_SIZE)
        out = np.empty((len(left), width), np.float32)
        pool = _get_product_pool(len(left), self._values)
        quantized_matmul.multiply_matrices(pool, left, sparse_rows, self._values, self._scales, out)
        return out


class QuantizedOperator(LinearOperator):
    """An int16 snapshot of W and W.T, valid only for rows whose values are 0 or 1."""

    def __init__(
        self,
        engine: Engine,
        shape: tuple[int, int],
        panels: np.ndarray,
        transpose_buffer: np.ndarray,
    ) -> None:
        super().__init__(engine, shape)
        self._matrix = _QuantizedMatrix(shape, panels, _EMPTY_PANELS)
        self._transpose = _QuantizedMatrix(shape[::-1], transpose_buffer, panels)

    def forward(self, inputs: Array) -> Array:
        return self._matrix.multiply_rows(inputs)

    def adjoint(self, outputs: Array) -> Array:
        return self._transpose.multiply_rows(outputs)
