"""SIMD vectors as Numba values, built on portable LLVM vector types.

A vector supports the arithmetic operators, with another vector or a scalar. Loads and stores
address a C-contiguous array by flat index without bounds checks, so callers must validate shapes.
"""

import operator
from collections.abc import Callable, Iterable, Sequence

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from deepbelief.engine.cpu.jit import Intrinsic

LANES = 16
# Adding this to a float32 leaves the nearest integer in the low bits of the mantissa.
ROUNDING_BIAS = 1.5 * 2.0**23
_CPU_FEATURES = config.CPU_FEATURES
if _CPU_FEATURES is None:
    _CPU_FEATURES = binding.get_host_cpu_features().flatten()
HAS_AVX512 = "+avx512f" in _CPU_FEATURES

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `width` lanes of `dtype`."""

    def __init__(self, dtype: types.Number, width: int) -> None:
        self.dtype = dtype
        self.width = width
        lane_type = _FLOAT if dtype == types.float32 else ir.IntType(dtype.bitwidth)
        self.llvm = ir.VectorType(lane_type, width)
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


_FLOAT_VECTOR = Vector(types.float32, LANES)
_INT_VECTOR = Vector(types.uint32, LANES)


def _make_int_constant(lanes: Iterable[int]) -> ir.Constant:
    lanes = list(lanes)
    return ir.Constant(ir.VectorType(_INT, len(lanes)), lanes)


def _broadcast_scalar(
    context: BaseContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    value_type: types.Type,
    vector: Vector,
) -> ir.Value:
    """Copy a scalar `value` to every lane of `vector`. A vector `value` is returned unchanged."""
    if isinstance(value_type, Vector):
        return value
    lane_value = context.cast(builder, value, value_type, vector.dtype)
    source = builder.insert_element(ir.Constant(vector.llvm, None), lane_value, _INT(0))
    return builder.shuffle_vector(source, source, _make_int_constant([0] * vector.width))


def _broadcast_operands(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> list[ir.Value]:
    typed_values = zip(values, signature.args, strict=True)
    return [
        _broadcast_scalar(context, builder, *typed_value, signature.return_type)
        for typed_value in typed_values
    ]


def _call_intrinsic(
    builder: ir.IRBuilder,
    name: str,
    return_type: ir.Type,
    *values: ir.Value,
    flags: Sequence[str] = (),
) -> ir.Value:
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, values, fastmath=flags)


def _get_element_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    array: ir.Value,
    index: ir.Value,
) -> ir.Value:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _define_operator(
    python_operator: Callable[..., object],
    float_instruction: str | None,
    int_instruction: str | None,
) -> None:
    @type_callable(python_operator)
    def make_typer(_: TypingContext) -> Callable[[types.Type, types.Type], Vector | None]:
        def infer_result_type(left: types.Type, right: types.Type) -> Vector | None:
            if isinstance(left, Vector):
                return left
            return right if isinstance(right, Vector) else None

        return infer_result_type

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        operands = _broadcast_operands(context, builder, signature, values)
        if signature.return_type.dtype == types.float32:
            # Allow fused multiply-add but no reassociation, which would break `vector_math.exp`.
            return getattr(builder, str(float_instruction))(*operands, flags=["contract"])
        return getattr(builder, str(int_instruction))(*operands)

    for operand_types in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(python_operator, *operand_types)(codegen)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.iadd, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", None)
_define_operator(operator.xor, None, "xor")
_define_operator(operator.lshift, None, "shl")
_define_operator(operator.rshift, None, "lshr")


@intrinsic(prefer_literal=True)
def zeros(_: TypingContext, width: types.Type) -> Intrinsic:
    vector = Vector(types.float32, width.literal_value)
    return vector(width), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def get_lane_indices(_: TypingContext) -> Intrinsic:
    return _INT_VECTOR(), lambda *_: _make_int_constant(range(LANES))


@intrinsic(prefer_literal=True)
def load(_: TypingContext, array: types.Array, index: types.Type, width: types.Type) -> Intrinsic:
    vector = Vector(array.dtype, width.literal_value)

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pointer = _get_element_pointer(context, builder, array, *values[:2])
        return builder.load(builder.bitcast(pointer, vector.llvm.as_pointer()), align=2)

    return vector(array, types.int64, width), codegen


@intrinsic
def store(_: TypingContext, array: types.Array, index: types.Type, vector: Vector) -> Intrinsic:
    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        pointer = _get_element_pointer(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(pointer, vector.llvm.as_pointer()), align=2)

    return types.void(array, types.int64, vector), codegen


def _make_prefix_mask(
    context: BaseContext, builder: ir.IRBuilder, count: ir.Value, width: int
) -> ir.Value:
    limit = _broadcast_scalar(context, builder, count, types.int64, Vector(types.uint32, width))
    return builder.icmp_signed("<", _make_int_constant(range(width)), limit)


@intrinsic(prefer_literal=True)
def load_masked(
    _: TypingContext, array: types.Array, index: types.Type, count: types.Type, width: types.Type
) -> Intrinsic:
    """Load the first `count` lanes, and set the other lanes to zero."""
    vector = Vector(types.float32, width.literal_value)

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pointer = _get_element_pointer(context, builder, array, *values[:2])
        pointer = builder.bitcast(pointer, vector.llvm.as_pointer())
        mask = _make_prefix_mask(context, builder, values[2], vector.width)
        name = f"llvm.masked.load.v{vector.width}f32.p0"
        fill_value = ir.Constant(vector.llvm, None)
        return _call_intrinsic(builder, name, vector.llvm, pointer, _INT(4), mask, fill_value)

    return vector(array, types.int64, types.int64, width), codegen


@intrinsic
def store_masked(
    _: TypingContext, array: types.Array, index: types.Type, count: types.Type, vector: Vector
) -> Intrinsic:
    """Store the first `count` lanes."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        pointer = _get_element_pointer(context, builder, array, *values[:2])
        pointer = builder.bitcast(pointer, vector.llvm.as_pointer())
        mask = _make_prefix_mask(context, builder, values[2], vector.width)
        name = f"llvm.masked.store.v{vector.width}f32.p0"
        _call_intrinsic(builder, name, ir.VoidType(), values[3], pointer, _INT(4), mask)

    return types.void(array, types.int64, types.int64, vector), codegen


@intrinsic
def prefetch(_: TypingContext, array: types.Array, index: types.Type) -> Intrinsic:
    """Prefetch the cache line that holds `index`. An out-of-bounds `index` does not fault."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        pointer = builder.bitcast(
            _get_element_pointer(context, builder, array, *values), cgutils.voidptr_t
        )
        _call_intrinsic(
            builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(2), _INT(1)
        )

    return types.void(array, types.int64), codegen


@intrinsic
def load_scalar(_: TypingContext, array: types.Array, index: types.Type) -> Intrinsic:
    """Load one element by flat index, without Numba's check for a negative index."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.load(_get_element_pointer(context, builder, array, *values))

    return array.dtype(array, types.int64), codegen


@intrinsic(prefer_literal=True)
def allocate_stack(_: TypingContext, count: types.Type) -> Intrinsic:
    """Allocate `count` uninitialized floats on the stack, aligned to a cache line."""
    array_type = types.Array(types.float32, 1, "C")
    size = count.literal_value

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        data = cgutils.alloca_once(builder, _FLOAT, size=size)
        data.align = 64
        array = context.make_array(array_type)(context, builder)
        length = cgutils.intp_t(size)
        stride = cgutils.intp_t(4)
        context.populate_array(
            array, data=data, shape=[length], strides=[stride], itemsize=stride, meminfo=None
        )
        return array._getvalue()

    return array_type(count), codegen


@intrinsic
def select_less(
    _: TypingContext, left: types.Type, right: types.Type, if_true: types.Type, if_false: types.Type
) -> Intrinsic:
    """Select `if_true` in the lanes where left < right, and `if_false` in the other lanes."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        left_value, right_value, *choices = _broadcast_operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", left_value, right_value), *choices)

    result_type = left if isinstance(left, Vector) else right
    return result_type(left, right, if_true, if_false), codegen


@intrinsic
def sqrt(_: TypingContext, vector: Vector) -> Intrinsic:
    name = f"llvm.sqrt.v{vector.width}f32"
    return vector(vector), lambda _, builder, __, values: _call_intrinsic(
        builder, name, vector.llvm, *values
    )


@intrinsic
def reduce_sum(_: TypingContext, vector: Vector) -> Intrinsic:
    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        return _call_intrinsic(builder, name, _FLOAT, _FLOAT(-0.0), values[0], flags=("reassoc",))

    return types.float32(vector), codegen


@intrinsic
def reduce_max(_: TypingContext, vector: Vector) -> Intrinsic:
    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        name = f"llvm.vector.reduce.fmax.v{vector.width}f32"
        return _call_intrinsic(builder, name, _FLOAT, values[0], flags=("nnan",))

    return types.float32(vector), codegen


@intrinsic
def to_float32(_: TypingContext, vector: Vector) -> Intrinsic:
    """Convert signed integer lanes to float32."""
    result_type = Vector(types.float32, vector.width)
    return result_type(vector), lambda _, builder, __, values: builder.sitofp(
        values[0], result_type.llvm
    )


@intrinsic
def to_int16(_: TypingContext, vector: Vector) -> Intrinsic:
    """Round float lanes to int16. The values must be within the int16 range."""
    result_type = Vector(types.int16, vector.width)

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        bias = _broadcast_scalar(context, builder, _FLOAT(ROUNDING_BIAS), types.float32, vector)
        bits = builder.bitcast(builder.fadd(values[0], bias), ir.VectorType(_INT, vector.width))
        return builder.trunc(bits, result_type.llvm)

    return result_type(vector), codegen


@intrinsic
def bitcast(_: TypingContext, vector: Vector) -> Intrinsic:
    """Reinterpret float32 lanes as uint32, or uint32 lanes as float32."""
    result_type = _INT_VECTOR if vector == _FLOAT_VECTOR else _FLOAT_VECTOR
    return result_type(vector), lambda _, builder, __, values: builder.bitcast(
        values[0], result_type.llvm
    )


@intrinsic
def get_nonzero_mask(_: TypingContext, vector: Vector) -> Intrinsic:
    """Return a bit mask in which bit i is set if lane i is nonzero."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        is_nonzero = builder.fcmp_unordered("!=", values[0], ir.Constant(vector.llvm, None))
        return builder.zext(builder.bitcast(is_nonzero, ir.IntType(vector.width)), ir.IntType(64))

    return types.int64(vector), codegen


@intrinsic
def count_set_bits(_: TypingContext, bits: types.Type) -> Intrinsic:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def count_trailing_zeros(_: TypingContext, bits: types.Type) -> Intrinsic:
    """Return the index of the lowest set bit. `bits` must be nonzero."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), codegen


@intrinsic
def transpose_block(
    _: TypingContext,
    source: types.Type,
    source_index: types.Type,
    source_stride: types.Type,
    target: types.Type,
    target_index: types.Type,
    target_stride: types.Type,
) -> Intrinsic:
    """Transpose LANES x LANES floats. Each block is given by its first index and row stride."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        def get_row_pointer(
            array_type: types.Array, block: Sequence[ir.Value], row: int
        ) -> ir.Value:
            array, start, stride = block
            index = builder.add(start, builder.mul(stride, stride.type(row)))
            pointer = _get_element_pointer(context, builder, array_type, array, index)
            return builder.bitcast(pointer, _FLOAT_VECTOR.llvm.as_pointer())

        rows = [builder.load(get_row_pointer(source, values[:3], i), align=4) for i in range(LANES)]
        # Each pass swaps the off-diagonal blocks of one size.
        for size in (1, 2, 4, 8):
            upper_indices = _make_int_constant(
                LANES + j - size if j & size else j for j in range(LANES)
            )
            lower_indices = _make_int_constant(
                LANES + j if j & size else j + size for j in range(LANES)
            )
            rows = [
                builder.shuffle_vector(
                    rows[i & ~size], rows[i | size], lower_indices if i & size else upper_indices
                )
                for i in range(LANES)
            ]
        for i in range(LANES):
            builder.store(rows[i], get_row_pointer(target, values[3:], i), align=4)

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), codegen
