"""Instructions that Numba lacks. They are target-independent LLVM IR, so they also run on a CPU."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def add_atomically(typing_context: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Add the int64 `value` to `pointer[index]`, without ordering other accesses."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(arguments[0], [arguments[1]])
        builder.atomic_rmw("add", address, arguments[2], "monotonic")

    return types.void(pointer, types.int64, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def offset_pointer(typing_context: Any, pointer: Any, index: Any) -> Any:
    """Return the address of `pointer[index]`."""
    return pointer(pointer, types.int64), lambda _, builder, __, arguments: builder.gep(
        arguments[0], [arguments[1]]
    )


@intrinsic  # type: ignore[untyped-decorator]
def view_row(typing_context: Any, pointer: Any, index: Any, length: Any) -> Any:
    """Return row `index` of the table at `pointer`, whose rows have `length`, as an array."""
    array_type = types.Array(pointer.dtype, 1, "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, row_index, size = arguments
        array, itemsize = context.make_array(array_type)(context, builder), cgutils.intp_t(8)
        data = builder.gep(address, [builder.mul(row_index, size)])
        context.populate_array(
            array, data=data, shape=[size], strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return array_type(pointer, types.int64, types.int64), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def prevent_inlining(typing_context: Any) -> Any:
    """Keep the calling function out of line, so that a rare path is compiled only once."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # Numba passes this attribute on from the first caller.
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")

    return types.void(), generate_code


def _define_approximation(name: str) -> Callable[[Any], Any]:
    """Return an intrinsic that calls the LLVM function `name` on a float32, approximately."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType()])
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, arguments, fastmath=("afn",))

    approximate: Callable[[Any], Any] = intrinsic(
        lambda typing_context, value: (types.float32(types.float32), generate_code)
    )
    return approximate


# On a GPU each is one instruction, with a relative error of at most 2^-22.
approximate_exp2 = _define_approximation("llvm.exp2.f32")
approximate_sqrt = _define_approximation("llvm.sqrt.f32")


@intrinsic  # type: ignore[untyped-decorator]
def approximate_reciprocal(typing_context: Any, value: Any) -> Any:
    """Return `1 / value` in float32, to within one unit in the last place."""
    return types.float32(types.float32), lambda _, builder, __, arguments: builder.fdiv(
        ir.FloatType()(1.0), arguments[0], flags=("afn",)
    )
