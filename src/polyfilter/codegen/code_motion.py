"""IR passes that move instructions, within a section or out of its loop."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from polyfilter.codegen.ir import (
    Check,
    Compute,
    Draw,
    Instruction,
    Section,
    Value,
    Variability,
    Variable,
    list_arguments,
    replace_arguments,
    varies_by_particle,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.simplification import eliminate_dead_code


def find_loop_invariants(section: Section) -> dict[Value, None]:
    """Return, in order, the values that are the same whenever a loop over `section` runs it."""
    invariants: dict[Value, None] = {}
    for instruction in section.instructions:
        arguments = list_arguments(instruction)
        invariants |= {
            value: None
            for value in arguments
            if value.variability is Variability.PER_INTERVAL
            or (isinstance(value, Variable) and value not in section.stores)
        }
        if not isinstance(instruction, Check | Draw) and invariants.keys() >= set(arguments):
            invariants[instruction.result] = None
    return invariants


def hoist_particle_invariants(section: Section, first_variable: int) -> tuple[Section, Section]:
    """Split a section that runs in a loop into a prologue, which runs once, and the loop's body.

    The prologue computes the values that vary by particle but not by step, such as functions of
    IF2's parameters. It stores them in new variables, numbered from `first_variable`.
    """
    loop_invariants = find_loop_invariants(section)
    invariants: list[Value] = []
    prologue, body = [], []
    for instruction in section.instructions:
        if not isinstance(instruction, Check) and instruction.result in loop_invariants:
            prologue.append(instruction)
            if varies_by_particle(instruction.result):
                invariants.append(instruction.result)
                continue
        body.append(instruction)
    used = {*section.stores.values(), *(value for item in body for value in list_arguments(item))}
    variables = {
        value: Variable(index, f"invariant{index}")
        for index, value in enumerate(filter(used.__contains__, invariants), first_variable)
    }
    stores = {variable: value for value, variable in variables.items()}
    return (
        eliminate_dead_code(Section(f"{section.name} prologue", tuple(prologue), stores), stores),
        Section(
            section.name,
            tuple(replace_arguments(instruction, variables) for instruction in body),
            {name: variables.get(value, value) for name, value in section.stores.items()},
        ),
    )


def schedule_instructions(section: Section, fusible_opcodes: Container[Opcode]) -> Section:
    """Put shared values first, and then gather checks and `fusible_opcodes` into few long runs.

    Each per-particle instruction runs as late as possible, so that few values cross between runs.
    The order of the checks may change.
    """

    def is_fusible(instruction: Instruction) -> bool:
        """Return whether `instruction` is a check, or computes one of `fusible_opcodes`."""
        if isinstance(instruction, Compute):
            return instruction.opcode in fusible_opcodes
        return isinstance(instruction, Check)

    # A value's depth is the most instructions that are not fusible on a path from it to the end.
    depths: dict[Value, int] = defaultdict(int)
    for instruction in reversed(section.instructions):
        if not isinstance(instruction, Check):
            depth = depths[instruction.result] + (not is_fusible(instruction))
            for value in list_arguments(instruction):
                depths[value] = max(depths[value], depth)

    def compute_sort_key(instruction: Instruction) -> tuple[bool, int, bool]:
        value = instruction.argument if isinstance(instruction, Check) else instruction.result
        if not varies_by_particle(value):
            return isinstance(instruction, Check), 0, True
        return True, -depths[value], is_fusible(instruction)

    return replace(section, instructions=tuple(sorted(section.instructions, key=compute_sort_key)))
