"""Kernels that fuse the gradient, centering, penalties and the optimizer step into one pass.

Arguments are grouped in built-in tuples because Numba dispatches on named tuples more slowly.
"""

import numpy as np

from deepbelief.engine.cpu import simd
from deepbelief.engine.cpu.jit import jit_inline, jit_kernel
from deepbelief.engine.cpu.matmul import (
    GROUP_SIZE,
    PANEL_WIDTH,
    TILE_SIZE,
    SparseRows,
    compress_group,
    multiply_group,
)
from deepbelief.engine.cpu.simd import (
    LANES,
    load,
    load_masked,
    load_scalar,
    select_less,
    store,
    store_masked,
)
from deepbelief.engine.cpu.thread_pool import PoolHandle, parallel_task
from deepbelief.engine.cpu.vector_math import FloatVector, ceil_divide, load_partial, store_partial
from deepbelief.engine.optimizer import SECOND_MOMENT_DECAY, Optimizer

ROWS_PER_TASK = 192  # A multiple of GROUP_SIZE.
_UNITS_PER_TASK = 48  # A multiple of both GROUP_SIZE and LANES.
_BLOCK_SIZE = LANES * LANES
_SUBNORMAL_GUARD = 1e-30  # Keeps moments with zero gradient from decaying to slow subnormals.

# Rows of the `input_vectors` and `output_vectors` arguments of `update_weights`.
SUM = 0
BIAS_SHIFT = 1
FIRST_TERM_SUM = 2
_PADDED_OFFSET = 3
SHRINKAGE = 4
INPUT_VECTOR_COUNT = 2
OUTPUT_VECTOR_COUNT = 5

# Modes of an `UpdateRule`.
_SGD = 0
_ADAM = 1
_STORE_GRADIENT = 2

type UpdateRule = tuple[int, float, float, float, float]
"""(mode, momentum, weight_decay, step_size, epsilon)."""

type GradientTerm = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The fields of `GradientFactors`."""

type Workspace = tuple[np.ndarray, SparseRows, np.ndarray, np.ndarray, np.ndarray]
"""(transposed_inputs, sparse_inputs, packed_outputs, input_shifts, output_shifts)."""


def make_update_rule(optimizer: Optimizer, step_parameters: np.ndarray) -> UpdateRule:
    step_size, epsilon = step_parameters.tolist()
    mode = _ADAM if optimizer.adaptive else _SGD
    return mode, float(optimizer.momentum), float(optimizer.weight_decay), step_size, epsilon


def make_gradient_rule(weight_decay: float) -> UpdateRule:
    """Return a rule under which `update_weights` only writes the gradient to `moments[0]`."""
    return _STORE_GRADIENT, 0.0, float(weight_decay), 0.0, 0.0


@jit_inline
def _compute_step(
    gradient: FloatVector, moments: np.ndarray, index: int, count: int, rule: UpdateRule
) -> FloatVector:
    """Update the moments of `count` <= PANEL_WIDTH parameters from `index`, and return the step."""
    mode, momentum, _, step_size, epsilon = rule
    if mode == _SGD and momentum == 0:
        return step_size * gradient
    first_moment = momentum * load_masked(moments, index, count, PANEL_WIDTH) + _SUBNORMAL_GUARD
    if mode == _SGD:
        store_masked(moments, index, count, first_moment + gradient)
        return step_size * (first_moment + gradient)
    first_moment += (1 - momentum) * gradient
    store_masked(moments, index, count, first_moment)
    second_index = index + moments.size // 2
    second_moment = load_masked(moments, second_index, count, PANEL_WIDTH)
    second_moment = SECOND_MOMENT_DECAY * second_moment + _SUBNORMAL_GUARD
    second_moment += (1 - SECOND_MOMENT_DECAY) * gradient * gradient
    store_masked(moments, second_index, count, second_moment)
    return step_size * first_moment / (simd.sqrt(second_moment) + epsilon)


@jit_inline
def _update_elements(
    index: int, count: int, arrays: tuple[np.ndarray, ...], rule: UpdateRule
) -> None:
    parameter, gradient, moments, update = arrays
    gradient_values = load_masked(gradient, index, count, PANEL_WIDTH)
    step = _compute_step(gradient_values, moments, index, count, rule)
    step = step - load_masked(update, index, count, PANEL_WIDTH)
    store_masked(update, index, count, step)
    store_masked(parameter, index, count, load_masked(parameter, index, count, PANEL_WIDTH) + step)


@jit_kernel
def update_vector(
    parameter: np.ndarray,
    gradient: np.ndarray,
    moments: np.ndarray,
    rule: UpdateRule,
    update: np.ndarray,
) -> None:
    """Implement `Engine.apply_gradient_step`. `update` holds the shift on entry."""
    arrays = (parameter, gradient, moments, update)
    remainder = len(parameter) % PANEL_WIDTH
    for index in range(0, len(parameter) - remainder, PANEL_WIDTH):
        # A constant count lets the compiler remove the masks.
        _update_elements(index, PANEL_WIDTH, arrays, rule)
    _update_elements(len(parameter) - remainder, remainder, arrays, rule)


@jit_inline
def _count_rows(term: GradientTerm) -> int:
    _, _, row_weights = term
    return len(row_weights)


@jit_inline
def _locate_row(terms: tuple[GradientTerm, GradientTerm], row: int) -> tuple[GradientTerm, int]:
    """Map a `row` of the concatenated terms to a term and a row of that term."""
    n_first_rows = _count_rows(terms[0])
    if row < n_first_rows:
        return terms[0], row
    return terms[1], row - n_first_rows


@jit_inline
def _transpose_inputs(
    start: int,
    terms: tuple[GradientTerm, GradientTerm],
    depth: int,
    transposed_inputs: np.ndarray,
    sparse_inputs: SparseRows,
    input_sum: np.ndarray,
) -> None:
    """Transpose, sum and compress the inputs of _UNITS_PER_TASK units from unit `start`."""
    n_inputs = len(input_sum)
    stride = transposed_inputs.shape[1]
    block = simd.allocate_stack(_BLOCK_SIZE)
    stop = min(start + _UNITS_PER_TASK, n_inputs)
    for unit in range(start, stop, LANES):
        sums = simd.zeros(LANES)
        for first_row in range(0, depth, LANES):
            for row in range(first_row, min(first_row + LANES, depth)):
                (inputs, _, row_weights), term_row = _locate_row(terms, row)
                values = load_partial(inputs, term_row * n_inputs + unit, n_inputs - unit)
                sums += load_scalar(row_weights, term_row) * values
                store(block, (row - first_row) * LANES, values)
            target_index = unit * stride + first_row
            simd.transpose_block(block, 0, LANES, transposed_inputs, target_index, stride)
        store_partial(input_sum, unit, n_inputs - unit, sums)
    for group_start in range(start, stop, GROUP_SIZE):
        group_stop = min(group_start + GROUP_SIZE, stop)
        compress_group(transposed_inputs, group_start, group_stop, depth, sparse_inputs)


@jit_inline
def _pack_outputs(
    panel: int,
    terms: tuple[GradientTerm, GradientTerm],
    depth: int,
    output_offset: np.ndarray,
    packed_outputs: np.ndarray,
    output_vectors: np.ndarray,
) -> None:
    """Write row_weights * (outputs - output_offset) to packed_outputs[panel], and sum it."""
    n_outputs = len(output_offset)
    stride = output_vectors.shape[1]
    for lane in range(0, PANEL_WIDTH, LANES):
        unit = panel * PANEL_WIDTH + lane
        center = load_partial(output_offset, unit, n_outputs - unit)
        sums = simd.zeros(LANES)
        for row in range(depth):
            (_, outputs, row_weights), term_row = _locate_row(terms, row)
            values = load_partial(outputs, term_row * n_outputs + unit, n_outputs - unit)
            values = load_scalar(row_weights, term_row) * (values - center)
            packed_row = panel * packed_outputs.shape[1] + row
            store(packed_outputs, packed_row * PANEL_WIDTH + lane, values)
            sums += values
            if row + 1 == _count_rows(terms[0]):
                store(output_vectors, FIRST_TERM_SUM * stride + unit, sums)
        store(output_vectors, SUM * stride + unit, sums)
        store(output_vectors, _PADDED_OFFSET * stride + unit, center)


@parallel_task
def _prepare_factors(
    task_index: int,
    terms: tuple[GradientTerm, GradientTerm],
    output_offset: np.ndarray,
    workspace: Workspace,
    input_sum: np.ndarray,
    output_vectors: np.ndarray,
) -> None:
    transposed_inputs, sparse_inputs, packed_outputs, _, _ = workspace
    depth = _count_rows(terms[0]) + _count_rows(terms[1])
    # Each task does part of both loops, so that a thread packs the panels that it later reads.
    n_chunks = ceil_divide(len(input_sum), _UNITS_PER_TASK)
    n_panels = len(packed_outputs)
    n_tasks = max(n_chunks, n_panels)
    for chunk_index in range(
        task_index * n_chunks // n_tasks, (task_index + 1) * n_chunks // n_tasks
    ):
        start = chunk_index * _UNITS_PER_TASK
        _transpose_inputs(start, terms, depth, transposed_inputs, sparse_inputs, input_sum)
    for panel in range(task_index * n_panels // n_tasks, (task_index + 1) * n_panels // n_tasks):
        _pack_outputs(panel, terms, depth, output_offset, packed_outputs, output_vectors)


@parallel_task
def _update_blocks(
    task_index: int,
    depth: int,
    input_offset: np.ndarray,
    workspace: Workspace,
    output_vectors: np.ndarray,
    panels: np.ndarray,
    moments: np.ndarray,
    rule: UpdateRule,
) -> None:
    """Update ROWS_PER_TASK rows of one panel, and store their partial sums of the bias shifts."""
    transposed_inputs, sparse_inputs, packed_outputs, input_shifts, output_shifts = workspace
    mode, _, weight_decay, _, _ = rule
    n_blocks = len(output_shifts)
    panel = task_index // n_blocks
    block_index = task_index % n_blocks
    block_start = block_index * ROWS_PER_TASK
    block_stop = min(block_start + ROWS_PER_TASK, len(input_offset))

    stride = output_vectors.shape[1]
    first_column = panel * PANEL_WIDTH
    output_sum = load(output_vectors, SUM * stride + first_column, PANEL_WIDTH)
    output_center = load(output_vectors, _PADDED_OFFSET * stride + first_column, PANEL_WIDTH)
    shrinkage_index = SHRINKAGE * stride + first_column
    has_shrinkage = simd.reduce_sum(load(output_vectors, shrinkage_index, PANEL_WIDTH)) > 0

    tile = simd.allocate_stack(TILE_SIZE)
    output_shift = simd.zeros(PANEL_WIDTH)
    for start in range(block_start, block_stop, GROUP_SIZE):
        stop = min(start + GROUP_SIZE, block_stop)
        multiply_group(
            transposed_inputs, start, stop, depth, sparse_inputs, packed_outputs, panel, tile
        )
        for row in range(start, stop):
            input_center = load_scalar(input_offset, row)
            index = (panel * panels.shape[1] + row) * PANEL_WIDTH
            prefetch_start = index + 2 * TILE_SIZE
            for prefetch_index in range(prefetch_start, prefetch_start + PANEL_WIDTH, LANES):
                simd.prefetch(panels, prefetch_index)
                if mode == _ADAM:
                    simd.prefetch(moments, prefetch_index)
                    simd.prefetch(moments, prefetch_index + panels.size)
            weights = load(panels, index, PANEL_WIDTH)
            gradient = load(tile, (row - start) * PANEL_WIDTH, PANEL_WIDTH)
            # Centering the inputs as a rank-one correction preserves their sparsity.
            gradient = gradient - input_center * output_sum
            gradient = gradient - weight_decay * weights
            if has_shrinkage:
                shrinkage = load(output_vectors, shrinkage_index, PANEL_WIDTH)
                positive_penalty = select_less(0, weights, 0 - shrinkage, 0)
                gradient += select_less(weights, 0, shrinkage, positive_penalty)
            if mode == _STORE_GRADIENT:
                store(moments, index, gradient)
                continue
            step = _compute_step(gradient, moments, index, PANEL_WIDTH, rule)
            store(panels, index, weights + step)
            output_shift += input_center * step
            input_shifts[panel, row] = simd.reduce_sum(step * output_center)
    store(output_shifts, block_index * output_shifts.shape[1] + first_column, output_shift)


@jit_inline
def _sum_rows(matrix: np.ndarray, out: np.ndarray, out_row: int) -> None:
    """Compute out[out_row] = matrix.sum(axis=0), for a column count that LANES divides."""
    for column in range(0, matrix.shape[1], LANES):
        sums = simd.zeros(LANES)
        for row in range(len(matrix)):
            sums += load(matrix, row * matrix.shape[1] + column, LANES)
        store(out, out_row * out.shape[1] + column, sums)


@jit_kernel
def update_weights(
    pool: PoolHandle,
    terms: tuple[GradientTerm, GradientTerm],
    offsets: tuple[np.ndarray, np.ndarray],
    workspace: Workspace,
    panels: np.ndarray,
    moments: np.ndarray,
    rule: UpdateRule,
    input_vectors: np.ndarray,
    output_vectors: np.ndarray,
) -> None:
    """Implement `TrainableOperator.apply_gradient_step` for two terms. The second may be empty.

    The kernel reads output_vectors[SHRINKAGE]. It writes rows SUM and BIAS_SHIFT of both
    `input_vectors` and `output_vectors`, and output_vectors[FIRST_TERM_SUM].
    """
    _, _, packed_outputs, input_shifts, output_shifts = workspace
    input_offset, output_offset = offsets
    n_inputs = len(input_offset)
    depth = _count_rows(terms[0]) + _count_rows(terms[1])
    n_tasks = max(ceil_divide(n_inputs, _UNITS_PER_TASK), len(packed_outputs))
    input_sum = input_vectors[SUM, :n_inputs]
    _prepare_factors(pool, n_tasks, (terms, output_offset, workspace, input_sum, output_vectors))
    n_tasks = len(packed_outputs) * len(output_shifts)
    arguments = (depth, input_offset, workspace, output_vectors, panels, moments, rule)
    _update_blocks(pool, n_tasks, arguments)
    _sum_rows(input_shifts, input_vectors, BIAS_SHIFT)
    _sum_rows(output_shifts, output_vectors, BIAS_SHIFT)
