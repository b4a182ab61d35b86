"""A register machine that evaluates deterministic IR instructions on one set of values.

It serves methods without particles. As with the interpreter, a model is data and compiles nothing.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu import kernel_addresses
from polyfilter.backends.cpu.interpreter import interpolate_curve, is_in_domain
from polyfilter.backends.cpu.kernel_abi import (
    MAX_ARGUMENT_COUNT,
    OP_ADD,
    OP_CALL,
    OP_CHECK_DOMAIN,
    OP_DIVIDE,
    OP_LOOKUP,
    OP_MULTIPLY,
    OP_SUBTRACT,
)
from polyfilter.codegen.ir import (
    Check,
    Constant,
    Instruction,
    Lookup,
    Parameter,
    RowValue,
    RuntimeInput,
    Temporary,
    Value,
    Variability,
    Variable,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.compiler import leaf

TIME_REGISTER, STEP_REGISTER, FIRST_VARIABLE_REGISTER = range(3)

_KIND_BY_OPCODE = {
    Opcode.ADD: OP_ADD,
    Opcode.SUBTRACT: OP_SUBTRACT,
    Opcode.MULTIPLY: OP_MULTIPLY,
    Opcode.DIVIDE: OP_DIVIDE,
}
# The callee is a kernel's address or a curve's index.
_FIELD_KIND, _FIELD_CALLEE, _FIELD_DESTINATION, _FIELD_FIRST_ARGUMENT = range(4)


class ScalarCode(NamedTuple):
    """`instructions` (instructions, fields) over registers that start with `initial_registers`.

    The first `invariant_count` instructions depend only on the parameters, the step size and the
    row values. The variables' registers are followed by the parameters' and the row values'.
    """

    instructions: IntArray
    invariant_count: int
    initial_registers: FloatArray
    first_parameter_register: int
    first_row_value_register: int

    def create_registers(self, parameters: FloatArray) -> FloatArray:
        """Return the registers for a run with `parameters`."""
        registers = self.initial_registers.copy()
        registers[self.first_parameter_register : self.first_row_value_register] = parameters
        return registers


class ScalarAssembler:
    """Encodes sections one after another. Variable `index` is number `variable_order[index]`."""

    def __init__(
        self, variable_order: Sequence[int], parameter_count: int, row_value_count: int
    ) -> None:
        self._variable_order = variable_order
        self._first_parameter = FIRST_VARIABLE_REGISTER + len(variable_order)
        self._first_row_value = self._first_parameter + parameter_count
        self._initial_registers = [0.0] * (self._first_row_value + row_value_count)
        self._constants: dict[Value, int] = {}
        self._temporaries: dict[Value, int] = {}
        self._invariant: list[list[int]] = []
        self._varying: list[list[int]] = []

    def add_section(self, instructions: Iterable[Instruction]) -> tuple[int, int]:
        """Encode `instructions`, and return the range of those that are not invariant.

        The range counts from the end of the invariant instructions of all sections.
        """
        start, self._temporaries = len(self._varying), {}
        for instruction in instructions:
            subject = instruction.argument if isinstance(instruction, Check) else instruction.result
            is_invariant = subject.variability is Variability.PER_INTERVAL
            fields = self._encode_instruction(instruction)
            fields += [0] * (_FIELD_FIRST_ARGUMENT + MAX_ARGUMENT_COUNT - len(fields))
            (self._invariant if is_invariant else self._varying).append(fields)
        return start, len(self._varying)

    def get_register(self, value: Value) -> int:
        """Return the register of `value`. A temporary is that of the last section added."""
        match value:
            case Variable(index):
                return FIRST_VARIABLE_REGISTER + self._variable_order[index]
            case Parameter(index):
                return self._first_parameter + index
            case RowValue(index):
                return self._first_row_value + index
            case RuntimeInput():
                return TIME_REGISTER if value is RuntimeInput.TIME else STEP_REGISTER
        registers = self._temporaries if isinstance(value, Temporary) else self._constants
        if value not in registers:
            registers[value] = len(self._initial_registers)
            self._initial_registers.append(value.number if isinstance(value, Constant) else 0.0)
        return registers[value]

    def build_code(self) -> ScalarCode:
        """Return the code of all the sections added."""
        instructions = np.array(self._invariant + self._varying, np.int64)
        return ScalarCode(
            instructions.reshape(-1, _FIELD_FIRST_ARGUMENT + MAX_ARGUMENT_COUNT),
            len(self._invariant),
            np.array(self._initial_registers),
            self._first_parameter,
            self._first_row_value,
        )

    def _encode_instruction(self, instruction: Instruction) -> list[int]:
        """Return the leading fields of `instruction`, which must not be a draw."""
        if isinstance(instruction, Check):
            limits = (Constant(float(limit)) for limit in instruction.domain[:3])
            return [OP_CHECK_DOMAIN, 0, 0, *map(self.get_register, (instruction.argument, *limits))]
        result = self.get_register(instruction.result)
        if isinstance(instruction, Lookup):
            argument = self.get_register(instruction.argument)
            return [OP_LOOKUP, instruction.curve.index, result, argument]
        opcode, address = instruction.opcode, 0  # type: ignore[union-attr]
        if opcode not in _KIND_BY_OPCODE:
            accesses = (kernel_addresses.OperandAccess.ROW,) * opcode.arity
            address = kernel_addresses.get_operation_address(opcode, accesses)
        arguments = map(self.get_register, instruction.arguments)
        return [_KIND_BY_OPCODE.get(opcode, OP_CALL), address, result, *arguments]


@leaf
def execute_instructions(
    instructions: IntArray,
    start: int,
    stop: int,
    registers: FloatArray,
    knots: FloatArray,
    curve_offsets: IntArray,
) -> bool:
    """Execute `instructions[start:stop]` on `registers`, and return whether all checks passed."""
    is_valid = True
    for index in range(np.uint64(start), np.uint64(stop)):
        kind, callee = instructions[index, _FIELD_KIND], instructions[index, _FIELD_CALLEE]
        # Numba tests every signed index for being negative.
        destination = np.uint64(instructions[index, _FIELD_DESTINATION])
        first = np.uint64(instructions[index, _FIELD_FIRST_ARGUMENT])
        second = np.uint64(instructions[index, _FIELD_FIRST_ARGUMENT + 1])
        if kind == OP_MULTIPLY:
            registers[destination] = registers[first] * registers[second]
        elif kind == OP_ADD:
            registers[destination] = registers[first] + registers[second]
        elif kind == OP_SUBTRACT:
            registers[destination] = registers[first] - registers[second]
        elif kind == OP_DIVIDE:
            registers[destination] = registers[first] / registers[second]
        elif kind == OP_LOOKUP:
            value = interpolate_curve(knots, curve_offsets, callee, registers[first])
            registers[destination] = value
        else:
            third = np.uint64(instructions[index, _FIELD_FIRST_ARGUMENT + 2])
            fourth = np.uint64(instructions[index, _FIELD_FIRST_ARGUMENT + 3])
            if kind == OP_CALL:
                kernel_addresses.call_operation(
                    callee, registers, np.uint64(1), destination, first, second, third, fourth
                )
            else:
                domain = registers[second], registers[third], registers[fourth] != 0.0
                is_valid &= is_in_domain(registers[first], domain)
    return is_valid
