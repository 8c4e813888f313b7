"""Lets compiled code use arrays and call functions by their raw addresses.

Array bounds are checked only under NUMBA_BOUNDSCHECK=1.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import CHECKS_BOUNDS, helper


@helper
def within(index: int, length: int) -> int:
    """Return the `index` unchanged. If bounds checking is on, raise an `IndexError` unless 0 <= index < length."""
    if CHECKS_BOUNDS and not 0 <= index < length:
        raise IndexError("a kernel's index is out of bounds")
    return index


def _viewer(element: Any, readonly: bool = False) -> Callable[[int, int, int], Any]:
    """Return a compiled function `view(address, length, stride)`, which wraps existing memory as a 1-D array.

    The array's entries have the numba type `element`, and the stride is in bytes. It does not own the memory.
    """
    array_type = types.Array(element, 1, "A", readonly)

    @intrinsic
    def view(typing_context: Any, address: Any, length: Any, stride: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(array_type)(context, builder)
            data = builder.inttoptr(arguments[0], array.data.type)
            size = context.get_constant(types.intp, element.bitwidth // 8)
            context.populate_array(
                array, data=data, shape=[arguments[1]], strides=[arguments[2]], itemsize=size, meminfo=None
            )
            return array._getvalue()

        return array_type(types.int64, types.int64, types.int64), generate

    return view


def _pointer(element: Any) -> Callable[[int, int], Any]:
    """Return a compiled function `point(address, length)`, which gives an indexable pointer to `element` values.

    Indexing a pointer is faster than indexing an array, which must allow for negative indexes. If bounds checking is
    on, the function gives an array of that length instead.
    """

    @intrinsic
    def point(typing_context: Any, address: Any, length: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64, types.int64), generate

    if not CHECKS_BOUNDS:
        return point
    view, stride = _viewer(element), element.bitwidth // 8

    def checked(address: int, length: int) -> Any:
        return view(address, length, stride)

    checked.__qualname__ = f"checked_{element}"  # Compiled functions are linked by name, so each needs its own.
    return helper(checked)


uint8s, int32s, int64s = map(_pointer, (types.uint8, types.int32, types.int64))
float32s, float64s = map(_pointer, (types.float32, types.float64))
column, readonly_column = _viewer(types.float64), _viewer(types.float64, readonly=True)
int64_column = _viewer(types.int64)


def caller(returned: Any, *parameters: Any) -> Callable[..., Any]:
    """Return a compiled function `call(address, (arguments))`, which calls the `jit.Kernel` at that address.

    `returned` and `parameters` are the numba types of the kernel's result and arguments. A record may be passed as its
    address. An exception in the kernel is raised by the call.
    """

    @intrinsic
    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention, given = context.call_conv, cgutils.unpack_tuple(builder, values[1])
            given = [context.cast(builder, *cast) for cast in zip(given, arguments, parameters, strict=True)]
            function = builder.inttoptr(values[0], convention.get_function_type(returned, parameters).as_pointer())
            status, result = convention.call_function(builder, function, returned, parameters, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return returned(types.int64, arguments), generate

    return call


@intrinsic
def call_python(typing_context: Any, function: Any, whole: Any, number: Any) -> Any:
    """From compiled code, call the Python function whose `id` is `function` with an int and a float.

    The function must return an int, which is the result. An exception in it passes up through the compiled callers.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        boxed = [python.long_from_longlong(arguments[1]), python.float_from_double(arguments[2])]
        returned = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), boxed)
        for argument in boxed:
            python.decref(argument)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, returned)):
            python.gil_release(lock)
            context.call_conv.return_exc(builder)
        result = python.long_as_longlong(returned)
        python.decref(returned)
        python.gil_release(lock)
        return result

    return types.int64(types.int64, types.int64, types.float64), generate


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Ask the CPU to start loading the memory at this `address` into its cache. It changes no result."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = word(0), word(3), word(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), for_reading, keep_close, as_data])
        return context.get_dummy_value()

    return types.void(types.int64), generate
