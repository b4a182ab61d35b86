"""Requests for the cache lines of the next block, where the processor would not foresee them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from polyfilter.compiler import BLOCK_SIZE, inline_leaf
from polyfilter.compiler.kernels import define_intrinsic
from polyfilter.compiler.lanes import LANE_COUNT

# An array of this many 8-byte entries fits the second-level cache, along with several others.
_MAX_CACHED_LENGTH = 2**14


def _prefetch_fallback(array: Any, index: int) -> None:
    """Do nothing, since there is no machine code when the JIT is off."""


@define_intrinsic(_prefetch_fallback)
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to load the cache line of `array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        # The options are a read, the second-level cache, and data.
        operands = [address, *map(cgutils.int32_t, (0, 2, 1))]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, operands)
        return context.get_dummy_value()

    return types.none(array, types.int64), generate_code


@inline_leaf
def prefetch_next_block(array: Any, start: int) -> None:
    """Start to load the block after the one at `start`, of a long array of 8-byte entries."""
    if len(array) > _MAX_CACHED_LENGTH:
        for index in range(start + BLOCK_SIZE, min(start + 2 * BLOCK_SIZE, len(array)), LANE_COUNT):
            _prefetch(array, index)
