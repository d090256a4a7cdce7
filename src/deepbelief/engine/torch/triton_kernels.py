# mypy: ignore-errors
"""Triton kernels. They halve the launch count, which dominates the run time of a small batch.

Triton interprets annotations, so only compile-time constants have them.
"""

import triton
import triton.language as tl


@triton.jit
def apply_gradient_step(
    parameter,
    gradient,
    moments,
    step_parameters,
    shift,
    update,
    size,
    momentum,
    second_moment_rate,
    IS_ADAPTIVE: tl.constexpr,
    HAS_SHIFT: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """Implement `Engine.apply_gradient_step`. `second_moment_rate` is 1 - SECOND_MOMENT_DECAY."""
    indices = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = indices < size
    gradient_values = tl.load(gradient + indices, mask)
    first_moment = momentum * tl.load(moments + indices, mask)
    if IS_ADAPTIVE:
        first_moment += (1 - momentum) * gradient_values
        second_moment = tl.load(moments + size + indices, mask)
        second_moment += second_moment_rate * (gradient_values * gradient_values - second_moment)
        tl.store(moments + size + indices, second_moment, mask)
        numerator = tl.load(step_parameters) * first_moment
        step = numerator / (tl.sqrt(second_moment) + tl.load(step_parameters + 1))
    else:
        first_moment += gradient_values
        step = tl.load(step_parameters) * first_moment
    tl.store(moments + indices, first_moment, mask)
    if HAS_SHIFT:
        step -= tl.load(shift + indices, mask)
    tl.store(update + indices, step, mask)
    tl.store(parameter + indices, tl.load(parameter + indices, mask) + step, mask)


@triton.jit
def apply_elementwise_operation(
    left,
    right,
    noise,
    out,
    left_size,
    right_size,
    keep_probability,
    OPERATION: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    """Implement the engine or stream method named OPERATION. `right` is broadcast cyclically."""
    indices = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = indices < left_size
    left_values = tl.load(left + indices, mask)
    right_values = tl.load(right + indices % right_size, mask)
    if OPERATION == "sigmoid_backward":
        result = left_values * right_values * (1 - keep_probability * right_values)
    else:
        result = tl.sigmoid(left_values + right_values)
    if OPERATION == "bernoulli":
        result = tl.where(tl.load(noise + indices, mask) < result, 1.0, 0.0)
    if OPERATION == "apply_sigmoid_dropout":
        is_kept = tl.load(noise + indices, mask) < keep_probability
        result = tl.where(is_kept, result / keep_probability, 0.0)
    tl.store(out + indices, result, mask)


@triton.jit
def _stack_term(values, row_weights, n_rows, center, out, columns, width, IS_OUTPUT: tl.constexpr):
    """Write the centered `columns` of one term to `out`, and return their weighted sums."""
    column_sums = tl.zeros(columns.shape, tl.float32)
    for start in range(0, n_rows, 128):
        rows = start + tl.arange(0, 128)
        indices = rows[:, None].to(tl.int64) * width + columns[None, :]
        mask = (rows[:, None] < n_rows) & (columns[None, :] < width)
        weights = tl.load(row_weights + rows, rows < n_rows, other=0.0)[:, None]
        tile = tl.load(values + indices, mask, other=0.0)
        if IS_OUTPUT:
            tile = weights * (tile - center[None, :])
            tl.store(out + indices, tile, mask)
        else:
            tl.store(out + indices, tile - center[None, :], mask)
            tile *= weights
        column_sums += tl.sum(tile, axis=0)
    return column_sums


@triton.jit
def stack_factors(
    first_values,
    first_weights,
    n_first_rows,
    second_values,
    second_weights,
    n_second_rows,
    offset,
    out,
    sums,
    width,
    IS_CENTERED: tl.constexpr,
    IS_OUTPUT: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    """Compute the inputs or the outputs of `StackedFactors`.

    `sums[0]` receives the column sums of both terms, and `sums[1]` those of the first term.
    """
    columns = tl.program_id(0) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    mask = columns < width
    center = tl.zeros((BLOCK_WIDTH,), tl.float32)
    if IS_CENTERED:
        center = tl.load(offset + columns, mask, other=0.0)
    first_sums = _stack_term(
        first_values, first_weights, n_first_rows, center, out, columns, width, IS_OUTPUT
    )
    second_out = out + n_first_rows * width
    second_sums = _stack_term(
        second_values, second_weights, n_second_rows, center, second_out, columns, width, IS_OUTPUT
    )
    tl.store(sums + columns, first_sums + second_sums, mask)
    tl.store(sums + width + columns, first_sums, mask)
