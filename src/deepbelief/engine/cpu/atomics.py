"""Atomic operations on int64 arrays, and indirect calls, for threads that run without the GIL."""

import sys
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from deepbelief.engine.cpu.jit import Intrinsic, JitFunction

_INT64 = ir.IntType(64)
_TASK_TYPE = ir.FunctionType(ir.VoidType(), [_INT64, _INT64])

yield_thread = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def _get_element_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


@intrinsic
def load_acquire(_: TypingContext, array: types.Array, index: types.Type) -> Intrinsic:
    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.load_atomic(
            _get_element_pointer(context, builder, signature, values), "acquire", 8
        )

    return types.int64(array, types.int64), codegen


@intrinsic
def store_release(
    _: TypingContext, array: types.Array, index: types.Type, value: types.Type
) -> Intrinsic:
    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        builder.store_atomic(
            values[2], _get_element_pointer(context, builder, signature, values), "release", 8
        )

    return types.void(array, types.int64, types.int64), codegen


@intrinsic
def add_atomically(
    _: TypingContext, array: types.Array, index: types.Type, value: types.Type
) -> Intrinsic:
    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        builder.atomic_rmw(
            "add", _get_element_pointer(context, builder, signature, values), values[2], "acq_rel"
        )

    return types.void(array, types.int64, types.int64), codegen


@intrinsic
def compare_and_swap(
    _: TypingContext, array: types.Array, index: types.Type, expected: types.Type, value: types.Type
) -> Intrinsic:
    """Store `value` if array[index] equals `expected`, and return whether it was stored."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pointer = _get_element_pointer(context, builder, signature, values)
        result = builder.cmpxchg(pointer, *values[2:], "acq_rel", "acquire")
        return builder.extract_value(result, 1)

    return types.boolean(array, types.int64, types.int64, types.int64), codegen


@intrinsic
def call_task(
    _: TypingContext,
    function_address: types.Type,
    arguments_address: types.Type,
    task_index: types.Type,
) -> Intrinsic:
    """Run one task, given the two addresses from the intrinsic of `make_address_getter`."""

    def codegen(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        builder.call(builder.inttoptr(values[0], _TASK_TYPE.as_pointer()), values[1:])

    return types.void(types.int64, types.int64, types.int64), codegen


def make_address_getter(task: JitFunction) -> Callable[..., tuple[int, int]]:
    """Create an intrinsic that maps an argument tuple to the two addresses for `call_task`.

    The tuple is copied to the caller's stack, so its address is valid until the caller returns.
    """

    @intrinsic
    def get_addresses(_: TypingContext, arguments: types.Type) -> Intrinsic:
        argument_types = (types.int64, *arguments)
        task.compile(argument_types)
        compile_result = task.overloads[argument_types]

        def codegen(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            values: Sequence[ir.Value],
        ) -> ir.Value:
            context.add_linking_libs([compile_result.library])
            module = builder.module
            entry_function = ir.Function(module, _TASK_TYPE, module.get_unique_name("task"))
            entry_function.linkage = "internal"
            entry_builder = ir.IRBuilder(entry_function.append_basic_block())
            packed_arguments = entry_builder.load(
                entry_builder.inttoptr(entry_function.args[0], values[0].type.as_pointer())
            )
            task_arguments = [
                entry_function.args[1],
                *cgutils.unpack_tuple(entry_builder, packed_arguments, len(arguments)),
            ]
            context.call_internal_no_propagate(
                entry_builder, compile_result.fndesc, compile_result.signature, task_arguments
            )
            entry_builder.ret_void()
            stack_arguments = cgutils.alloca_once_value(builder, values[0])
            addresses = [
                builder.ptrtoint(pointer, _INT64) for pointer in (entry_function, stack_arguments)
            ]
            return context.make_tuple(builder, signature.return_type, addresses)

        return types.UniTuple(types.int64, 2)(arguments), codegen

    return get_addresses
