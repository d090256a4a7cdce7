"""The mutually dependent interfaces: an engine creates operators and tables that refer to it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from deepbelief.engine.affine_transform import AffineTransform
from deepbelief.engine.array_backend import ArrayBackend
from deepbelief.engine.column_statistics import (
    ColumnStatistics,
    compute_column_statistics,
    scan_columns,
)
from deepbelief.engine.gradients import BiasStatistics, GradientFactors, Offsets, WeightGradient
from deepbelief.engine.optimizer import Optimizer
from deepbelief.engine.process_group import SINGLE_PROCESS, ProcessGroup
from deepbelief.engine.random import RandomStream
from deepbelief.engine.segment_softmax import SegmentSoftmax
from deepbelief.engine.typing import Array, ArrayTree
from deepbelief.utils.chunking import collect_blocks
from deepbelief.utils.matrices import LazyMatrix, Matrix, fits_in_memory, to_dense
from deepbelief.utils.random import draw_seed


class Engine(ArrayBackend, ABC):
    """An array backend with factories for device-specific objects. Use `get_engine` to get one."""

    @abstractmethod
    def make_operator(self, matrix: Array) -> TrainableOperator:
        """Copy `matrix`, of shape (n_inputs, n_outputs), into this engine's storage layout."""

    @abstractmethod
    def make_random_stream(self, seed: int) -> RandomStream:
        """Create a stream whose draws are determined by `seed`."""

    def make_rank_local_stream(
        self, rng: np.random.Generator, process_group: ProcessGroup = SINGLE_PROCESS
    ) -> RandomStream:
        """Create a stream seeded from `rng` that differs on each rank of `process_group`."""
        return self.make_random_stream(draw_seed(rng) ^ process_group.rank)

    def make_table(
        self, matrix: Matrix, affine: AffineTransform | None = None, has_missing: bool = False
    ) -> DeviceTable:
        return DeviceTable(self, matrix, affine, has_missing)

    def make_segment_softmax(self, segment_sizes: np.ndarray) -> SegmentSoftmax:
        return SegmentSoftmax(self, segment_sizes)

    def capture_step(self, step: Callable[..., None], random: RandomStream) -> Callable[..., None]:
        """Return an equivalent of `step` that is optimized for repeated calls.

        A GPU engine records `step` as a graph, so `step` must take only arrays, update its state
        in place, draw only from `random`, never synchronize with the host or transfer data from
        it, and create no array whose shape depends on values.
        """
        return step

    def summarize_columns(
        self, matrix: Matrix, row_indices: np.ndarray, row_weights: np.ndarray
    ) -> ColumnStatistics:
        """Return the weighted column statistics of `matrix[row_indices]`.

        An infinite value makes the mean of its column non-finite.
        """
        return compute_column_statistics(matrix, row_indices, row_weights, scan_columns)


class LinearOperator(ABC):
    """Multiplication by a matrix W of shape (n_inputs, n_outputs), and by its transpose."""

    def __init__(self, engine: Engine, shape: tuple[int, int]) -> None:
        self.engine = engine
        self.shape = shape

    @abstractmethod
    def forward(self, inputs: Array) -> Array:
        """Return inputs @ W, of shape (n_rows, n_outputs)."""

    @abstractmethod
    def adjoint(self, outputs: Array) -> Array:
        """Return outputs @ W.T, of shape (n_rows, n_inputs)."""


class TrainableOperator(LinearOperator):
    """A linear operator with trainable weights. The implementation defines the storage layout."""

    @abstractmethod
    def to(self, engine: Engine) -> TrainableOperator:
        """Return a copy on `engine`."""

    @abstractmethod
    def to_matrix(self) -> Array:
        """Return W as a two-dimensional array, which the caller must not modify."""

    @abstractmethod
    def get_views(self, moments: ArrayTree | None = None) -> ArrayTree:
        """Return writable, unpadded views of the weights, or of `moments` if given.

        `moments` is the result of `make_moments`, or the `values` of a `WeightGradient`.
        """

    @abstractmethod
    def make_moments(self) -> ArrayTree:
        """Allocate zeroed optimizer moments for `apply_gradient_step`."""

    @abstractmethod
    def scale_weights(self, factor: Array) -> None:
        """Multiply W in place by the scalar `factor`."""

    @abstractmethod
    def compute_max_abs(self) -> float:
        """Return max |W_ij|, or NaN if any weight is NaN."""

    @abstractmethod
    def compute_column_l1_norms(self) -> Array:
        """Return sum_i |W_ij|, of shape (n_outputs,)."""

    def quantize_for_binary_inputs(self, n_rows: int) -> LinearOperator:
        """Return an operator for a total of about `n_rows` rows whose values are 0 or 1.

        It is a quantized snapshot of W if the engine supports one and `n_rows` amortizes the
        quantization, and otherwise `self`.
        """
        return self

    @abstractmethod
    def compute_gradient(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None = None,
        weight_decay: float = 0.0,
        shrinkage: Array | None = None,
    ) -> WeightGradient:
        """Return the gradient for one or two terms, in a buffer that the next call may reuse.

            G = sum of row_weights (inputs - mu)' (outputs - lambda)
                - weight_decay W - shrinkage sign(W)

        `offsets` is (mu, lambda), and `shrinkage` has shape (n_outputs,). None means zeros.
        """

    @abstractmethod
    def apply_gradient_step(
        self,
        factors: Sequence[GradientFactors],
        offsets: Offsets | None,
        moments: ArrayTree,
        optimizer: Optimizer,
        step_parameters: Array,
        shrinkage: Array | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> BiasStatistics:
        """Update W and `moments` in place by one ascent step along `compute_gradient`.

        The terms in `factors` are summed over the ranks of `process_group`.
        """


class DeviceTable:
    """A host matrix whose rows are scaled by `affine` and sent to the device one batch at a time.

    `has_missing` states whether `matrix` contains NaN.
    """

    def __init__(
        self,
        engine: Engine,
        matrix: Matrix,
        affine: AffineTransform | None = None,
        has_missing: bool = False,
    ) -> None:
        self.engine = engine
        self.matrix = matrix
        self.affine = affine
        self.has_missing = has_missing
        self.shape: tuple[int, int] = (matrix.shape[0], matrix.shape[1])

    def take(self, rows: Array | slice) -> Array:
        """Return dense, scaled rows for a slice or for indices from `Engine.as_indices`."""
        values = to_dense(self.matrix[rows])
        if self.affine is not None:
            values = self.affine.apply(values)
        return self.engine.asarray(values)

    def map(
        self, function: Callable[[Array], Array], width: int, accept_sparse: bool = False
    ) -> np.ndarray:
        """Apply `function` to blocks of rows, and return the concatenated results on the host.

        `width` is the column count of the largest temporary in `function`, and determines the
        block size. With `accept_sparse`, `function` may receive CSR rows, so it must pass its
        argument only to `LinearOperator.forward`.
        """
        engine = self.engine
        affine = self.affine
        n_rows, n_columns = self.shape
        is_sparse = accept_sparse and sparse.issparse(self.matrix)
        if is_sparse and affine is not None and affine.preserves_zeros:

            def compute_sparse_block(rows: slice) -> np.ndarray:
                values = engine.from_sparse(affine.apply_to_sparse(self.matrix[rows]))
                return engine.to_numpy(function(values))

            sparse_matrix: sparse.csr_array = self.matrix
            nonzeros_per_row = sparse_matrix.nnz // n_rows
            return collect_blocks(compute_sparse_block, n_rows, max(width, nonzeros_per_row))

        def compute_dense_block(rows: slice) -> np.ndarray:
            return engine.to_numpy(function(self.take(rows)))

        return collect_blocks(compute_dense_block, n_rows, max(width, n_columns))

    def transform_rows(
        self, function: Callable[[Array], Array], width: int, accept_sparse: bool = False
    ) -> DeviceTable:
        """Return a table of the `width` values that `function` computes for each row.

        The result is materialized if `fits_in_memory` is true, and otherwise computed on access.
        """
        engine = self.engine
        if fits_in_memory(self.shape[0], width, engine.dtype.itemsize):
            return engine.make_table(self.map(function, width, accept_sparse))

        def compute_rows(row_indices: np.ndarray | slice) -> np.ndarray:
            values = self.take(
                row_indices if isinstance(row_indices, slice) else engine.as_indices(row_indices)
            )
            return engine.to_numpy(function(values))

        return engine.make_table(LazyMatrix.from_source(self.matrix, compute_rows))
