"""Kernels that are called by address, so that the caller is compiled without them.

Each is compiled on first use and cached separately. An address is valid only within one process.
"""

from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any

import numpy as np
from numba import config, typeof, types

from polyfilter.backends.cpu.kernel_abi import MAX_ARGUMENT_COUNT
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.samplers import BLOCK_SAMPLERS
from polyfilter.codegen.operations import Opcode
from polyfilter.compiler import leaf, load_source
from polyfilter.compiler.kernels import define_intrinsic


class OperandAccess(Enum):
    """How the loop of an operation reads an argument, as source to format with its position."""

    ROW = "workspace[offset{0} + lane]"
    REGISTER = "register{0}"
    IN_PLACE = "workspace[destination + lane]"


_OPERATION_LOOP = """
def apply_operation(workspace, n_lanes, destination, offset0, offset1, offset2, offset3):
    register0, register1 = workspace[offset0], workspace[offset1]
    register2, register3 = workspace[offset2], workspace[offset3]
    for lane in range(n_lanes):
        workspace[destination + lane] = function({arguments})
    interleave_preceding_loops()
"""

# These references keep the machine code of the kernels alive.
_kernel_by_address: dict[int, Callable[..., None]] = {}


def create_indirect_caller(
    *example_arguments: Any,
) -> tuple[Callable[[Any], int], Callable[..., None]]:
    """Return `get_address(kernel)` and `call_address(address, *arguments)`.

    They serve kernels that take the types of `example_arguments`, return nothing and raise nothing.
    """
    argument_types = tuple(map(typeof, example_arguments))

    @cache
    def get_address(kernel: Any) -> int:
        """Compile `kernel`, and return the address of its machine code."""
        address = id(kernel)
        if not config.DISABLE_JIT:
            kernel.callee.compile(argument_types)
            compiled = kernel.callee.overloads[argument_types]
            address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        _kernel_by_address[address] = kernel
        return address

    def call_without_jit(address: int, *arguments: Any) -> None:
        """Call the Python function that is registered at `address`, when the JIT is off."""
        _kernel_by_address[address](*arguments)

    def generate_call(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        """Emit the LLVM instructions that call a function pointer with a tuple of arguments."""
        function_type = context.call_conv.get_function_type(types.none, argument_types)
        function = builder.inttoptr(operands[0], function_type.as_pointer())
        values = [builder.extract_value(operands[1], index) for index in range(len(argument_types))]
        context.call_conv.call_function(builder, function, types.none, argument_types, values)
        return context.get_dummy_value()

    @define_intrinsic(call_without_jit)
    def call_address(typing: Any, address: Any, *arguments: Any) -> Any:
        """Call the kernel at `address` with `arguments`, from another kernel."""
        signature = types.none(types.int64, types.StarArgTuple.from_types(argument_types))
        has_matching_types = tuple(map(types.unliteral, arguments)) == argument_types
        return (signature, generate_call) if has_matching_types else None

    return get_address, call_address


_EXAMPLE_ROW = np.empty(0)
get_loop_address, call_operation = create_indirect_caller(
    _EXAMPLE_ROW, *[np.uint64(0)] * (2 + MAX_ARGUMENT_COUNT)
)
_sampler_address_getters, _sampler_callers = zip(
    *(create_indirect_caller(0, 0, _EXAMPLE_ROW, *[_EXAMPLE_ROW] * arity) for arity in range(4)),
    strict=True,
)
call_nullary_sampler, call_unary_sampler, call_binary_sampler, call_ternary_sampler = (
    _sampler_callers
)


@cache
def get_operation_address(opcode: Opcode, accesses: tuple[OperandAccess, ...]) -> int:
    """Return the address of a loop over `opcode` that reads its arguments as `accesses` specify."""
    arguments = ", ".join(access.value.format(index) for index, access in enumerate(accesses))
    namespace = {
        "function": opcode.function,
        "interleave_preceding_loops": interleave_preceding_loops,
    }
    module = load_source(_OPERATION_LOOP.format(arguments=arguments), namespace)
    return get_loop_address(leaf(module.apply_operation))


def get_sampler_address(distribution: str, n_arguments: int) -> int:
    """Return the address of the block sampler of `distribution`."""
    return int(_sampler_address_getters[n_arguments](BLOCK_SAMPLERS[distribution]))
