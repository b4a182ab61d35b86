"""Translation of IR instructions to those of the interpreter, before storage is allocated."""

from itertools import count
from typing import NamedTuple

from polyfilter.backends.cpu import kernel_abi
from polyfilter.codegen.ir import (
    Check,
    Compute,
    Constant,
    Draw,
    Instruction,
    Lookup,
    Section,
    Temporary,
    Value,
    Variability,
    varies_by_particle,
)
from polyfilter.codegen.operations import Opcode

_BUILT_IN_ARITHMETIC = {
    Opcode.ADD: kernel_abi.OP_ADD,
    Opcode.SUBTRACT: kernel_abi.OP_SUBTRACT,
    Opcode.MULTIPLY: kernel_abi.OP_MULTIPLY,
    Opcode.DIVIDE: kernel_abi.OP_DIVIDE,
}


class CpuInstruction(NamedTuple):
    """One instruction of the interpreter. The `result` of a check is the value that it checks.

    `kind` is one of `kernel_abi.OP_*`, and `callee` is an operation or the name of a sampler.
    """

    kind: int
    result: Value
    arguments: tuple[Value, ...]
    callee: Opcode | str | None = None
    immediate: int = 0


class CpuSection:
    """The interpreter's instructions for `section`, with those invariant over an interval hoisted.

    `stores` are the section's, which remain to be implemented by storage allocation.
    """

    def __init__(self, section: Section) -> None:
        self.invariant_instructions: list[CpuInstruction] = []
        self.loop_instructions: list[CpuInstruction] = []
        self.stores = section.stores
        # Negative indices cannot collide with those of the IR.
        self._copy_indices = count(-1, -1)
        for instruction in section.instructions:
            selected = self._select_instruction(instruction)
            is_invariant = selected.result.variability is Variability.PER_INTERVAL
            (self.invariant_instructions if is_invariant else self.loop_instructions).append(
                selected
            )

    def emit_row_copy(self, value: Value) -> Temporary:
        """Append an instruction that copies or broadcasts `value` to a row, and return the copy."""
        copy = Temporary(next(self._copy_indices), Variability.PER_PARTICLE)
        self.loop_instructions.append(
            CpuInstruction(kernel_abi.OP_CALL, copy, (value,), Opcode.COPY)
        )
        return copy

    def _select_instruction(self, instruction: Instruction) -> CpuInstruction:
        """Return the equivalent of `instruction`, after emitting the copies that it needs."""
        match instruction:
            case Compute(result, opcode, arguments) if opcode in _BUILT_IN_ARITHMETIC:
                broadcast = _select_broadcast_mode(*arguments)
                return CpuInstruction(
                    _BUILT_IN_ARITHMETIC[opcode], result, arguments, opcode, broadcast
                )
            case Compute(result, opcode, arguments):
                return CpuInstruction(kernel_abi.OP_CALL, result, arguments, opcode)
            case Lookup(result, curve, argument):
                return CpuInstruction(
                    kernel_abi.OP_LOOKUP, result, (Constant(curve.index), argument)
                )
            case Draw(result, distribution, arguments, stream_index):
                # A block sampler reads every argument from a row.
                rows = tuple(
                    value if varies_by_particle(value) else self.emit_row_copy(value)
                    for value in arguments
                )
                kind = kernel_abi.OP_DRAW_NULLARY + len(rows)
                return CpuInstruction(kind, result, rows, distribution, stream_index)
            case Check(value, domain, check_index):
                limits = map(Constant, (domain.low, domain.high, domain.is_integer))
                return CpuInstruction(
                    kernel_abi.OP_CHECK_DOMAIN, value, (value, *limits), immediate=check_index
                )


def _select_broadcast_mode(left: Value, right: Value) -> int:
    """Return the `BROADCAST_*` code for the operand that is a register while the other is a row."""
    if varies_by_particle(left) == varies_by_particle(right):
        return kernel_abi.BROADCAST_NONE
    return kernel_abi.BROADCAST_RIGHT if varies_by_particle(left) else kernel_abi.BROADCAST_LEFT
