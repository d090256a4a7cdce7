"""Array creation and arithmetic, with reference implementations in NumPy.

Optimized engines override these methods, and the tests compare each override with the reference.
"""

import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np
from scipy import sparse, special

from deepbelief.engine.optimizer import SECOND_MOMENT_DECAY, Optimizer
from deepbelief.engine.typing import Array, Shape


class ArrayBackend:
    """Array operations on one device in one floating-point `dtype`."""

    xp: ModuleType = np
    """The array API namespace."""
    special: ModuleType = special
    """The namespace of special functions."""
    device: str | None = None
    """The `device` argument of `get_engine`, or None for the NumPy engine."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def asarray(self, values: Array) -> Array:
        """Convert array-like `values` to a C-contiguous device array of `dtype`."""
        return np.asarray(values, dtype=self.dtype, order="C")

    def as_indices(self, values: np.ndarray) -> Array:
        """Convert `values` to an int64 device array."""
        return np.asarray(values, dtype=np.int64)

    def from_sparse(self, rows: sparse.csr_array) -> Array:
        """Convert CSR `rows` to an input of `LinearOperator.forward`."""
        return rows.astype(self.dtype)

    def to_numpy(self, values: Array) -> np.ndarray:
        """Return `values` on the host. The result may alias `values`."""
        return values

    def copy(self, values: Array) -> Array:
        return self.xp.asarray(self.asarray(values), copy=True)

    def zeros(self, shape: Shape) -> Array:
        return np.zeros(shape, self.dtype)

    def concat_rows(self, arrays: Sequence[Array]) -> Array:
        """Concatenate `arrays` along axis 0. A single array is returned without a copy."""
        return arrays[0] if len(arrays) == 1 else self.xp.concat(arrays)

    def take_columns(self, values: Array, column_indices: Array) -> Array:
        return values.take(column_indices, axis=-1)

    def matmul(self, left: Array, right: Array) -> Array:
        return left @ right

    def dot(self, rows: Array, vector: Array) -> Array:
        """Return rows @ vector."""
        # einsum avoids BLAS, whose spinning threads would compete with the CPU engine's pool.
        return np.einsum("ij,j->i", rows, vector)

    def compute_weighted_sum(self, row_weights: Array, rows: Array) -> Array:
        """Return row_weights @ rows."""
        return np.einsum("i,ij->j", row_weights, rows)

    def sign(self, values: Array) -> Array:
        return np.sign(values)

    def sigmoid(self, field: Array, bias: Array) -> Array:
        """Return 1 / (1 + exp(-field - bias))."""
        # NumPy's exp is vectorized, and SciPy's expit is not.
        result = -bias - field
        with np.errstate(over="ignore"):
            np.exp(result, out=result)
        result += 1
        return np.reciprocal(result, out=result)

    def softplus_sum(self, field: Array, bias: Array) -> Array:
        """Return the row sums of log(1 + exp(field + bias)), without overflow."""
        xp = self.xp
        logits = field + bias
        magnitudes = xp.abs(logits)
        return xp.sum((logits + magnitudes) / 2 + xp.log1p(xp.exp(-magnitudes)), axis=1)

    def log_sum_exp(self, logits: Array) -> Array:
        """Return log(sum(exp(logits), axis=1)), without overflow."""
        xp = self.xp
        row_max = xp.max(logits, axis=1)
        return row_max + xp.log(xp.sum(xp.exp(logits - row_max[:, None]), axis=1))

    def log_softmax(self, logits: Array) -> Array:
        # Subtracting the maximum first preserves the precision of large logits.
        shifted_logits = logits - self.xp.max(logits, axis=1)[:, None]
        return shifted_logits - self.log_sum_exp(shifted_logits)[:, None]

    def truncated_log_mass(self, t: Array) -> Array:
        """Return the log of the integral of exp(t z - z^2 / 2) over z > 0, elementwise."""
        xp = self.xp
        negative_part = xp.clip(t, None, 0)
        positive_part = xp.clip(t, 0, None)
        # erfcx is accurate for t < 0 and log_ndtr for t > 0. Each is constant outside its range.
        log_tail = xp.log(self.special.erfcx(-negative_part / math.sqrt(2)))
        log_cdf = self.special.log_ndtr(positive_part)
        return log_tail + positive_part**2 / 2 + log_cdf + 0.5 * math.log(2 * math.pi)

    def truncated_mean(self, t: Array) -> Array:
        """Return the mean of N(t, 1) truncated to positive values, elementwise."""
        return t + self.xp.exp(-self.truncated_log_mass(t))

    def sigmoid_backward(
        self, output_gradient: Array, output: Array, keep_probability: float
    ) -> Array:
        """Backpropagate through `RandomStream.apply_sigmoid_dropout`, given its `output`."""
        return output_gradient * output * (1 - keep_probability * output)

    def apply_gradient_step(
        self,
        parameter: Array,
        gradient: Array,
        moments: Array,
        optimizer: Optimizer,
        step_parameters: Array,
        shift: Array | None = None,
    ) -> Array:
        """Add the optimizer's step minus `shift` to `parameter` in place, and return that update.

        `moments` has shape (2, *parameter.shape) and is also updated in place. `step_parameters`
        is one row of `Optimizer.compute_step_parameters`.
        """
        first_moment, second_moment = moments
        step_size, epsilon = step_parameters
        first_moment *= optimizer.momentum
        if optimizer.adaptive:
            first_moment += (1 - optimizer.momentum) * gradient
            second_moment *= SECOND_MOMENT_DECAY
            second_moment += (1 - SECOND_MOMENT_DECAY) * gradient * gradient
            update = step_size * first_moment / (self.xp.sqrt(second_moment) + epsilon)
        else:
            first_moment += gradient
            update = step_size * first_moment
        if shift is not None:
            update -= shift
        parameter += update
        return update
