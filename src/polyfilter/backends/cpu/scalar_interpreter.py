"""A bytecode interpreter for a single trajectory, in which every value is a scalar register.

An instruction costs a fifth as much as in the block interpreter, which deterministic likelihoods
and their gradients need.
"""

from collections.abc import Collection, Sequence
from itertools import batched, groupby
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu import kernel_addresses
from polyfilter.backends.cpu.interpreter import interpolate_curve, is_in_domain
from polyfilter.backends.cpu.kernel_abi import MAX_ARGUMENT_COUNT
from polyfilter.backends.cpu.scalar_fusion import compile_scalar_run
from polyfilter.codegen.domains import POSITIVE
from polyfilter.codegen.ir import (
    Check,
    Compute,
    Constant,
    Instruction,
    Lookup,
    Parameter,
    RowValue,
    RuntimeInput,
    Section,
    Temporary,
    Value,
    Variability,
    Variable,
    list_arguments,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.compiler import inline, inline_leaf, leaf

TIME_REGISTER, STEP_REGISTER, MEASUREMENT_REGISTER, FIRST_PARAMETER_REGISTER = range(4)
# The columns of `ScalarBytecode.sections`.
_INVARIANT_START, _LOOP_START, _LOOP_STOP, _STORE_START, _STORE_STOP = range(5)
_GUARDED_PRODUCT, _ADD, _MULTIPLY, _SUBTRACT, _DIVIDE, _CHECK, _LOOKUP = range(7)
_KIND_BY_OPCODE = {
    Opcode.ADD_GUARDED_PRODUCT: _GUARDED_PRODUCT,
    Opcode.ADD: _ADD,
    Opcode.MULTIPLY: _MULTIPLY,
    Opcode.SUBTRACT: _SUBTRACT,
    Opcode.DIVIDE: _DIVIDE,
}
# Compile time grows faster than the length of a kernel.
_MAX_FUSED_LENGTH = 200
_ALL_CHECKS_PASSED = Variable(-1, "all checks passed")
_add_guarded_product = Opcode.ADD_GUARDED_PRODUCT.function


class ScalarBytecode(NamedTuple):
    """Sections as data. A row of `sections` has bounds in `instructions` and in `stores`.

    An instruction is its kind or the address of its kernel, a destination and four arguments. A
    store is a destination and a source. The row values start at register `first_row_value`.
    """

    instructions: NDArray[np.uint64]
    stores: NDArray[np.uint64]
    sections: IntArray
    first_row_value: int


class ScalarProgram:
    """The `code` of deterministic `sections`, and the `initial_registers` that it runs on.

    Construction compiles each operation that is not yet in the kernel cache, and the loops of the
    sections whose index is in `fused_sections`.
    """

    def __init__(
        self,
        sections: Sequence[Section],
        n_parameters: int,
        n_row_values: int,
        fused_sections: Collection[int] = (),
    ) -> None:
        self._first_row_value = FIRST_PARAMETER_REGISTER + n_parameters
        self._initial_values = [0.0] * (self._first_row_value + n_row_values)
        self._registers: dict[Value, int] = {
            RuntimeInput.TIME: TIME_REGISTER,
            RuntimeInput.STEP_SIZE: STEP_REGISTER,
            RuntimeInput.MEASUREMENT: MEASUREMENT_REGISTER,
        }
        instructions: list[list[int]] = []
        stores: list[tuple[int, int]] = []
        bounds = []
        for index, section in enumerate(sections):
            invariant, loop, section_stores = _schedule_section(section)
            start = len(instructions)
            instructions += map(self._encode_instruction, invariant)
            loop_start = len(instructions)
            if index in fused_sections:
                instructions += self._encode_fused(loop, section_stores.values())
            else:
                instructions += map(self._encode_instruction, loop)
            store_bounds = len(stores), len(stores) + len(section_stores)
            bounds.append([start, loop_start, len(instructions), *store_bounds])
            stores += [
                (self.get_register(variable), self.get_register(value))
                for variable, value in section_stores.items()
            ]
        self.code = ScalarBytecode(
            np.array(instructions, np.uint64).reshape(-1, 2 + MAX_ARGUMENT_COUNT),
            np.array(stores, np.uint64).reshape(-1, 2),
            np.array(bounds, np.int64),
            self._first_row_value,
        )

    @property
    def initial_registers(self) -> FloatArray:
        """The registers allocated so far: the constants, and 0 in all others."""
        return np.array(self._initial_values)

    def get_register(self, value: Value) -> int:
        """Return the register of `value`, allocating it on first use.

        Sections share the registers of their temporaries.
        """
        if isinstance(value, Parameter):
            return FIRST_PARAMETER_REGISTER + value.index
        if isinstance(value, RowValue):
            return self._first_row_value + value.index
        if value not in self._registers:
            self._registers[value] = len(self._initial_values)
            self._initial_values.append(value.number if isinstance(value, Constant) else 0.0)
        return self._registers[value]

    def _encode_fused(self, loop: list[Instruction], stored: Collection[Value]) -> list[list[int]]:
        """Return the bytecode of `loop` with each run between lookups as one compiled operation."""
        last_uses = {
            value: index for index, item in enumerate(loop) for value in list_arguments(item)
        }
        last_uses |= dict.fromkeys(stored, len(loop))
        rows: list[list[int]] = []
        stop = 0
        for is_lookup, group in groupby(loop, lambda item: isinstance(item, Lookup)):
            for run in batched(group, _MAX_FUSED_LENGTH, strict=False):
                stop += len(run)
                if is_lookup:
                    rows += map(self._encode_instruction, run)
                    continue
                live = {value for value, index in last_uses.items() if index >= stop}
                address = compile_scalar_run(cast(Any, run), live, self.get_register)
                rows.append([address, self.get_register(_ALL_CHECKS_PASSED), 0, 0, 0, 0])
                rows.append(self._encode_instruction(Check(_ALL_CHECKS_PASSED, POSITIVE, 0)))
        return rows

    def _encode_instruction(self, instruction: Instruction) -> list[int]:
        """Return the row of `ScalarBytecode.instructions` for `instruction`."""
        operands: list[Value]
        match instruction:
            case Check(argument, domain):
                limits = domain.low, domain.high, float(domain.is_integer)
                kind, operands = _CHECK, [argument, argument, *map(Constant, limits)]
            case Lookup(result, curve, argument):
                kind, operands = _LOOKUP, [result, Constant(float(curve.index)), argument]
            case Compute(result, opcode, arguments) if opcode in _KIND_BY_OPCODE:
                kind, operands = _KIND_BY_OPCODE[opcode], [result, *arguments]
            case Compute(result, opcode, arguments):
                accesses = (kernel_addresses.OperandAccess.ROW,) * len(arguments)
                kind = kernel_addresses.get_operation_address(opcode, accesses)
                operands = [result, *arguments]
            case _:
                raise TypeError(f"instruction must be deterministic; got {instruction}.")
        padding = [0] * (1 + MAX_ARGUMENT_COUNT - len(operands))
        return [kind, *map(self.get_register, operands), *padding]


def _schedule_section(
    section: Section,
) -> tuple[list[Instruction], list[Instruction], dict[Variable, Value]]:
    """Return the instructions that are invariant over an interval, the others, and the stores.

    No store reads a variable, so they may run one after another.
    """
    invariant: list[Instruction] = []
    loop: list[Instruction] = []
    for instruction in section.instructions:
        variability = max(value.variability for value in list_arguments(instruction))
        (invariant if variability is Variability.PER_INTERVAL else loop).append(instruction)
    stores = dict(section.stores)
    for variable, value in section.stores.items():
        if isinstance(value, Variable):
            stores[variable] = copy = Temporary(-len(loop) - 1, Variability.PER_PARTICLE)
            loop.append(Compute(copy, Opcode.MULTIPLY, (value, Constant(1.0))))
    return invariant, loop, stores


@inline
def get_stores(code: ScalarBytecode, section: int) -> NDArray[np.uint64]:
    """Return the destination and source register of each store of `section`."""
    return code.stores[code.sections[section, _STORE_START] : code.sections[section, _STORE_STOP]]


@leaf
def execute_section(
    code: ScalarBytecode,
    section: int,
    is_repeated: bool,
    registers: FloatArray,
    knots: FloatArray,
    curve_offsets: IntArray,
) -> bool:
    """Run `section` and its stores on `registers`, and return whether all its checks passed.

    If it `is_repeated` within an interval, its invariant instructions are skipped.
    """
    instructions, is_valid = code.instructions, True
    start = code.sections[section, _LOOP_START if is_repeated else _INVARIANT_START]
    for index in range(np.uint64(start), np.uint64(code.sections[section, _LOOP_STOP])):
        kind, destination = np.int64(instructions[index, 0]), instructions[index, 1]
        left, right = registers[instructions[index, 2]], registers[instructions[index, 3]]
        if kind == _GUARDED_PRODUCT:
            factor = registers[instructions[index, 4]]
            registers[destination] = _add_guarded_product(left, right, factor)
        elif kind == _ADD:
            registers[destination] = left + right
        elif kind == _MULTIPLY:
            registers[destination] = left * right
        elif kind == _SUBTRACT:
            registers[destination] = left - right
        elif kind == _DIVIDE:
            registers[destination] = left / right
        elif kind == _CHECK:
            high, is_integer = registers[instructions[index, 4]], registers[instructions[index, 5]]
            is_valid &= is_in_domain(left, (right, high, is_integer != 0.0))
        elif kind == _LOOKUP:
            registers[destination] = interpolate_curve(knots, curve_offsets, int(left), right)
        else:
            _call_operation(instructions, index, registers)
    store_start, store_stop = (
        code.sections[section, _STORE_START],
        code.sections[section, _STORE_STOP],
    )
    for index in range(np.uint64(store_start), np.uint64(store_stop)):
        registers[code.stores[index, 0]] = registers[code.stores[index, 1]]
    return is_valid


@inline_leaf
def _call_operation(instructions: NDArray[np.uint64], index: Any, registers: FloatArray) -> None:
    """Call the kernel of instruction number `index`, which treats a register as a row."""
    kernel_addresses.call_operation(
        np.int64(instructions[index, 0]),
        registers,
        np.uint64(1),
        instructions[index, 1],
        instructions[index, 2],
        instructions[index, 3],
        instructions[index, 4],
        instructions[index, 5],
    )
