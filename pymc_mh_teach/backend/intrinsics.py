"""The operations that compiled code needs and Python cannot express, as Numba intrinsics."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from . import primitives


@overload(primitives.call, strict=False)
def _overload_call(program: types.Integer, *arguments: types.Type) -> Callable:
    return lambda program, *arguments: _call_address(program, arguments)


@intrinsic
def _call_address(_: Any, address: types.Integer, arguments: types.Tuple) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        # Numba's own calling convention, unlike a C callback, propagates exceptions.
        convention = context.call_conv
        function_type = convention.get_function_type(types.none, arguments.types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        status, _ = convention.call_function(
            builder, function, types.none, arguments.types, cgutils.unpack_tuple(builder, values[1])
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(address, arguments), generate


@overload(primitives.call_python, strict=False)
def _overload_call_python(callback: types.Integer) -> Callable:
    return lambda callback: _call_object(callback)


@intrinsic
def _call_object(_: Any, address: types.Integer) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        python = context.get_python_api(builder)
        result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        python.decref(result)
        return context.get_dummy_value()

    return types.none(address), generate


@overload(primitives.check_interrupt, strict=False)
def _overload_check_interrupt() -> Callable:
    return lambda: _check_signals()


@intrinsic
def _check_signals(_: Any) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        function_type = ir.FunctionType(cgutils.int32_t, [])
        check = cgutils.get_or_insert_function(builder.module, function_type, "PyErr_CheckSignals")
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.call(check, []))):
            context.call_conv.return_exc(builder)  # the signal's handler has set the exception
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def get_pointer(_: Any, buffer: types.Array, offset: types.Integer) -> tuple:
    """Views that are made from this pointer need no reference counting."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        start = context.make_array(buffer)(context, builder, values[0]).data
        byte_pointer = context.get_value_type(types.voidptr)
        return builder.gep(builder.bitcast(start, byte_pointer), [values[1]])

    return types.voidptr(buffer, types.intp), generate
