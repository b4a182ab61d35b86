"""The optimising tier: a second version of a model's time step, with fused loops."""

from collections.abc import Collection

import numpy as np

from polyfilter.backends.cpu import kernel_abi
from polyfilter.backends.cpu.allocation import AllocatedProgram, AllocatedSection
from polyfilter.backends.cpu.fusion import FUSIBLE_OPCODES, is_fusible, link_fused_instructions
from polyfilter.backends.cpu.kernel_abi import StockFlowBytecode
from polyfilter.backends.cpu.linking import encode_instruction, link_sections
from polyfilter.codegen.code_motion import hoist_particle_invariants, schedule_instructions
from polyfilter.codegen.expansion import expand_powers
from polyfilter.codegen.ir import Compute, ModelIR, Parameter, Section, Variable, varies_by_particle
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.simplification import eliminate_dead_code, simplify_section
from polyfilter.compiler import BLOCK_SIZE

# Measured on one core. They decide only when to compile, and so affect no result.
_COMPILATION_BASE_NANOSECONDS, _COMPILATION_NANOSECONDS_PER_INSTRUCTION = 3e8, 6e6
_DISPATCH_NANOSECONDS, _ROW_ACCESS_NANOSECONDS = 6.0, 0.1


def count_fusible_instructions(program: AllocatedProgram) -> int:
    """Return the number of instructions in the step of `program` that a fused loop can hold."""
    return sum(map(is_fusible, program.sections[kernel_abi.SECTION_STEP].loop_instructions))


def estimate_repaid_fraction(n_fusible: int, n_steps: int, n_particles: int) -> float:
    """Return the time that optimising would save in one run, divided by its compilation time."""
    n_blocks = -(-n_particles // BLOCK_SIZE)
    saving = n_blocks * _DISPATCH_NANOSECONDS + n_particles * _ROW_ACCESS_NANOSECONDS
    cost = _COMPILATION_BASE_NANOSECONDS + n_fusible * _COMPILATION_NANOSECONDS_PER_INSTRUCTION
    return n_steps * n_fusible * saving / cost


def list_exponent_parameters(step: Section) -> list[Parameter]:
    """Return the parameters that are exponents of per-particle values in `step`."""
    powers = (
        item
        for item in step.instructions
        if isinstance(item, Compute) and item.opcode is Opcode.POWER
    )
    return [power.arguments[1] for power in powers if isinstance(power.arguments[1], Parameter)]


def add_optimised_step(
    code: StockFlowBytecode,
    ir: ModelIR,
    live_variables: Collection[Variable],
    unit_exponents: Collection[Parameter] = (),
) -> tuple[StockFlowBytecode, list[float]]:
    """Return the bytecode `code` of `ir` with an optimised step, and its initial register values.

    That step updates only `live_variables`, and the variables that they or its checks depend on.
    It is valid only while the parameters `unit_exponents` are 1.
    """
    step = eliminate_dead_code(
        simplify_section(expand_powers(ir.step, unit_exponents)), live_variables
    )
    prologue_ir, body_ir = hoist_particle_invariants(step, ir.n_variables)
    body_ir = schedule_instructions(body_ir, FUSIBLE_OPCODES)
    program, n_variables = AllocatedProgram(ir), ir.n_variables + len(prologue_ir.stores)
    prologue = AllocatedSection(prologue_ir, program.registers, n_variables)
    n_earlier_registers = len(program.initial_register_values)
    body = AllocatedSection(body_ir, program.registers, n_variables)
    program.n_rows = n_rows = max(program.n_rows, prologue.n_rows, body.n_rows)

    instructions, _ = link_sections(program)
    invariant_code = [
        encode_instruction(instruction, section, n_rows)
        for section, group in (
            (prologue, prologue.invariant_instructions + prologue.loop_instructions),
            (body, body.invariant_instructions),
        )
        for instruction in group
    ]
    added_code = [*invariant_code, *link_fused_instructions(body, n_variables, n_rows)]
    loop_start = len(instructions) + len(invariant_code)
    n_shared_instructions = sum(
        kind != kernel_abi.OP_CHECK_DOMAIN and not varies_by_particle(result)
        for kind, result, *_ in body.loop_instructions
    )
    optimised_code = code._replace(
        instructions=np.array([*instructions, *added_code], np.int64),
        n_rows=n_rows,
        optimised_step=kernel_abi.OptimisedStep(
            start=len(instructions),
            shared_start=loop_start,
            particle_start=loop_start + n_shared_instructions,
            stop=len(instructions) + len(added_code),
            n_registers=len(program.initial_register_values) - n_earlier_registers,
        ),
    )
    return optimised_code, program.initial_register_values
