"""Storage allocation: a workspace row for each per-particle value, and a register for the others.

Rows are reused by linear scan, so that a block of particles stays in the first-level cache.
"""

from collections.abc import Sequence

from polyfilter.backends.cpu import kernel_abi
from polyfilter.backends.cpu.instruction_selection import CpuInstruction, CpuSection
from polyfilter.codegen.ir import (
    Constant,
    ModelIR,
    Parameter,
    RowValue,
    RuntimeInput,
    Section,
    Temporary,
    Value,
    Variable,
    varies_by_particle,
)

_REGISTER_BY_INPUT = {
    RuntimeInput.TIME: kernel_abi.TIME_REGISTER,
    RuntimeInput.STEP_SIZE: kernel_abi.STEP_REGISTER,
    RuntimeInput.MEASUREMENT: kernel_abi.MEASUREMENT_REGISTER,
}


class RegisterFile:
    """The scalar registers: runtime inputs, parameters, and `initial_values`, row values first."""

    def __init__(self, n_parameters: int, n_row_values: int = 0) -> None:
        self.initial_values = [0.0] * n_row_values
        self.first_register = kernel_abi.FIRST_VALUE_REGISTER + n_parameters
        self._register_by_constant: dict[Constant, int] = {}

    def allocate_register(self, initial_value: float = 0.0) -> int:
        """Return the index of a new register that starts with `initial_value`."""
        self.initial_values.append(initial_value)
        return self.first_register + len(self.initial_values) - 1

    def intern_constant(self, constant: Constant) -> int:
        """Return the register that holds `constant`, allocating it on first use."""
        if constant not in self._register_by_constant:
            self._register_by_constant[constant] = self.allocate_register(constant.number)
        return self._register_by_constant[constant]


class AllocatedSection(CpuSection):
    """A section whose stores are implemented, and whose values have storage in `n_rows` rows.

    `storage_indices` gives the row of each value that varies by particle, and the register of each
    other. Variables occupy the first `n_variables` rows.
    """

    def __init__(self, section: Section, registers: RegisterFile, n_variables: int) -> None:
        super().__init__(section)
        self.n_rows = n_variables
        self.storage_indices: dict[Value, int] = {}
        self._implement_stores()
        self._allocate_temporary_rows()
        for instruction in (*self.invariant_instructions, *self.loop_instructions):
            for value in (instruction.result, *instruction.arguments):
                if value not in self.storage_indices:
                    self.storage_indices[value] = _assign_fixed_storage(value, registers)

    def compute_offset(self, value: Value, n_rows: int) -> int:
        """Return the offset of `value` in a workspace whose registers follow `n_rows` rows."""
        index = self.storage_indices[value]
        row, column = (index, 0) if varies_by_particle(value) else (n_rows, index)
        return row * kernel_abi.ROW_STRIDE + column

    def _implement_stores(self) -> None:
        """Compute each stored value directly in its variable's row where safe, or copy it there."""
        stores = {variable: value for variable, value in self.stores.items() if value != variable}
        # Stores are simultaneous, so a variable that is overwritten is saved before any is stored.
        stores = {
            variable: self.emit_row_copy(value) if value in stores else value
            for variable, value in stores.items()
        }
        instructions = self.loop_instructions
        last_uses = find_last_uses(instructions)
        definitions = {
            instruction.result: index
            for index, instruction in enumerate(instructions)
            if instruction.kind <= kernel_abi.OP_CALL and varies_by_particle(instruction.result)
        }
        # A failed check reports the variables as they were on entry.
        last_check = max(
            (
                index
                for index, instruction in enumerate(instructions)
                if instruction.kind == kernel_abi.OP_CHECK_DOMAIN
            ),
            default=0,
        )
        for variable, value in stores.items():
            first_safe_write = max(last_uses.get(variable, 0), last_check)
            is_direct = (
                value not in self.storage_indices and definitions.get(value, -1) >= first_safe_write
            )
            self.storage_indices[value if is_direct else self.emit_row_copy(value)] = variable.index

    def _allocate_temporary_rows(self) -> None:
        """Give a row to each per-particle result that has none, reusing rows after a last use."""
        last_uses = find_last_uses(self.loop_instructions)
        free_rows: list[int] = []
        temporary_rows: dict[Value, int] = {}
        for index, (kind, result, arguments, _, _) in enumerate(self.loop_instructions):
            released_rows = [
                temporary_rows[value]
                for value in dict.fromkeys(arguments)
                if last_uses[value] == index and value in temporary_rows
            ]
            # In-place arithmetic keeps fewer rows in the cache. A sampler cannot work in place.
            if kind < kernel_abi.OP_CALL:
                free_rows, released_rows = free_rows + released_rows, []
            is_temporary_row = isinstance(result, Temporary) and varies_by_particle(result)
            if is_temporary_row and result not in self.storage_indices:
                if not free_rows:
                    free_rows.append(self.n_rows)
                    self.n_rows += 1
                self.storage_indices[result] = temporary_rows[result] = free_rows.pop()
            free_rows += released_rows


class AllocatedProgram:
    """A model's `sections` with storage allocated, in a workspace of `n_rows` rows.

    `initial_register_values` fill the registers after the parameters. Nothing here compiles.
    """

    def __init__(self, ir: ModelIR) -> None:
        self.registers = registers = RegisterFile(ir.n_parameters, ir.n_row_values)
        self.sections = [
            AllocatedSection(section, registers, ir.n_variables) for section in ir.sections
        ]
        self.n_rows = max(section.n_rows for section in self.sections)
        self.initial_register_values = registers.initial_values

    def estimate_step_nanoseconds(self) -> float:
        """Return the approximate time for one step of one particle, from instruction counts."""
        instructions = self.sections[kernel_abi.SECTION_STEP].loop_instructions
        n_draws = sum(
            instruction.kind >= kernel_abi.OP_DRAW_NULLARY for instruction in instructions
        )
        n_loops = sum(varies_by_particle(instruction.result) for instruction in instructions)
        return 1.0 + 5.0 * n_draws + 0.2 * n_loops

    def estimate_dispatch_nanoseconds(self) -> float:
        """Return the approximate time for one step of a block, apart from its particles' work."""
        instructions = self.sections[kernel_abi.SECTION_STEP].loop_instructions
        n_draws = sum(
            instruction.kind >= kernel_abi.OP_DRAW_NULLARY for instruction in instructions
        )
        return 20.0 + 100.0 * n_draws + 10.0 * len(instructions)


def _assign_fixed_storage(value: Value, registers: RegisterFile) -> int:
    """Return the row of a variable, or the register of a value that all particles share."""
    match value:
        case Variable(index):
            return index
        case Parameter(index):
            return kernel_abi.FIRST_VALUE_REGISTER + index
        case RowValue(index):
            return registers.first_register + index
        case RuntimeInput():
            return _REGISTER_BY_INPUT[value]
        case Constant():
            return registers.intern_constant(value)
        case Temporary():
            return registers.allocate_register()


def find_last_uses(instructions: Sequence[CpuInstruction]) -> dict[Value, int]:
    """Return, for each value, the index of the last instruction that has it as an argument."""
    return {
        value: index
        for index, instruction in enumerate(instructions)
        for value in instruction.arguments
    }
