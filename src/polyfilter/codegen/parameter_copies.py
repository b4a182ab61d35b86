"""An IR pass that gives each block of a model its own copy of the parameters that vary by particle.

A block's copies are resampled with its state, as in the iterated block particle filter (Ning and
Ionides, 2023). Values that depend only on parameters are computed again for each block.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count

from polyfilter.codegen.ir import (
    Check,
    Draw,
    Instruction,
    ModelIR,
    Section,
    Temporary,
    Value,
    Variable,
    list_arguments,
    replace_arguments,
)

type ParameterCopy = tuple[int, int]
"""A block, and the index of a parameter among those that vary."""


def copy_parameters_by_block(
    ir: ModelIR, row_blocks: Mapping[int, int], kept_row_count: int, first_parameter_row: int
) -> tuple[ModelIR, list[ParameterCopy]]:
    """Return `ir` with a variable for each copy, from `first_parameter_row` on, and the copies.

    `row_blocks` gives the block of each random variable. The new IR computes only the first
    `kept_row_count` variables and the log-densities.
    """
    used: set[ParameterCopy] = set()

    def record_copy(variable: Variable, block: int) -> Variable:
        """Note that `block` reads the parameter `variable`."""
        used.add((block, variable.index - first_parameter_row))
        return variable

    def rewrite_model(find_copy: Callable[[Variable, int], Variable]) -> ModelIR:
        """Return the IR in which each block reads its parameters from `find_copy`."""
        rewriter = _SectionRewriter(row_blocks, first_parameter_row, find_copy)
        initialise, step, report = (
            rewriter.rewrite_section(_drop_stores(section, kept_row_count))
            for section in (ir.initialise, ir.step, ir.report_observed)
        )
        densities = (rewriter.inline_report(ir.report_observed, item) for item in ir.log_densities)
        return replace(
            ir,
            initialise=initialise,
            step=step,
            report_observed=report,
            report_unobserved=Section(ir.report_unobserved.name, (), {}),
            log_densities=tuple(map(rewriter.rewrite_section, densities)),
            observations=tuple(Section(section.name, (), {}) for section in ir.observations),
        )

    rewrite_model(record_copy)
    rows = {copy: row for row, copy in enumerate(sorted(used), first_parameter_row)}
    rewritten = rewrite_model(
        lambda item, block: replace(item, index=rows[block, item.index - first_parameter_row])
    )
    return replace(rewritten, n_variables=first_parameter_row + len(rows)), list(rows)


def _drop_stores(section: Section, kept_row_count: int) -> Section:
    """Return `section` with only its stores to the first `kept_row_count` variables."""
    stores = {item: value for item, value in section.stores.items() if item.index < kept_row_count}
    return replace(section, stores=stores)


class _SectionRewriter:
    """Rewrites sections so that each block reads the parameter variables that `find_copy` gives."""

    def __init__(
        self,
        row_blocks: Mapping[int, int],
        first_parameter_row: int,
        find_copy: Callable[[Variable, int], Variable],
    ) -> None:
        self._row_blocks, self._first_parameter_row = row_blocks, first_parameter_row
        self._find_copy = find_copy

    def inline_report(self, report: Section, density: Section) -> Section:
        """Return `density`, computing itself the variables of `report` that are not random."""
        results = [item.result for item in density.instructions if not isinstance(item, Check)]
        offset = 1 + max((result.index for result in results), default=0)
        renamed: dict[Value, Value] = {}
        prefix: list[Instruction] = []
        for item in report.instructions:
            copy = replace_arguments(item, renamed)
            if not isinstance(copy, Check):
                result = replace(copy.result, index=copy.result.index + offset)
                renamed[copy.result] = result
                prefix.append(replace(copy, result=result))
        inlined: dict[Value, Value] = {
            variable: renamed.get(value, value)
            for variable, value in report.stores.items()
            if variable.index not in self._row_blocks and value.variability is variable.variability
        }
        body = (replace_arguments(item, inlined) for item in density.instructions)
        return replace(density, instructions=(*prefix, *body))

    def rewrite_section(self, section: Section) -> Section:
        """Return `section` with each instruction once for each block that owns it."""
        owners, is_copied = self._assign_owners(section)
        copies: dict[tuple[Value, int | None], Value] = {}
        indices, instructions = count(), list[Instruction]()

        def resolve(value: Value, block: int) -> Value:
            """Return the version of `value` that `block` reads."""
            if self._is_parameter(value):
                assert isinstance(value, Variable)
                return self._find_copy(value, block)
            return copies.get((value, block if value in is_copied else None), value)

        for item in section.instructions:
            subject = item.argument if isinstance(item, Check) else item.result
            is_fixed = not (isinstance(subject, Temporary) or self._is_parameter(subject))
            for block in sorted({0} if is_fixed else owners[subject]):
                arguments = {value: resolve(value, block) for value in list_arguments(item)}
                copy = replace_arguments(item, arguments)
                if not isinstance(copy, Check):
                    copy = replace(copy, result=replace(copy.result, index=next(indices)))
                    copies[subject, block if subject in is_copied else None] = copy.result
                instructions.append(copy)
        stores = {
            variable: resolve(value, self._row_blocks.get(variable.index, 0))
            for variable, value in section.stores.items()
            if self._needs_store(variable, value, is_copied)
        }
        return Section(section.name, tuple(instructions), stores)

    def _assign_owners(self, section: Section) -> tuple[dict[Value, set[int]], set[Value]]:
        """Return the blocks that compute each value, and the values that each computes apart.

        Those depend on parameters and on nothing random. Any other value has one owner: the block
        of its random variables if there is just one, or else the first block that uses it.
        """
        computations = [item for item in section.instructions if not isinstance(item, Check)]
        is_copied: set[Value] = set()
        source_blocks: dict[Value, set[int]] = {}
        for item in computations:
            arguments = list_arguments(item)
            for value in arguments:
                if self._is_parameter(value):
                    is_copied.add(value)
                elif isinstance(value, Variable) and value.index in self._row_blocks:
                    source_blocks[value] = {self._row_blocks[value.index]}
            sources = [source_blocks[value] for value in arguments if value in source_blocks]
            if sources or isinstance(item, Draw):
                source_blocks[item.result] = set().union(*sources)
            elif not is_copied.isdisjoint(arguments):
                is_copied.add(item.result)
        owners: dict[Value, set[int]] = defaultdict(set)
        for variable, value in section.stores.items():
            if self._needs_store(variable, value, is_copied):
                owners[value].add(self._row_blocks.get(variable.index, 0))
        for item in reversed(computations):
            if owners[item.result] and item.result not in is_copied:
                blocks = source_blocks.get(item.result, set())
                owners[item.result] = blocks if len(blocks) == 1 else {min(owners[item.result])}
            for value in list_arguments(item):
                owners[value] |= owners[item.result]
        return owners, is_copied

    def _needs_store(self, variable: Variable, value: Value, is_copied: set[Value]) -> bool:
        """Return False for a variable of parameters alone, which each density computes itself."""
        is_inlined = value in is_copied or self._is_parameter(value)
        return variable.index in self._row_blocks or not is_inlined

    def _is_parameter(self, value: Value) -> bool:
        """Return whether `value` is a parameter that varies by particle."""
        return isinstance(value, Variable) and value.index >= self._first_parameter_row
