"""A linear-Gaussian model as sparse matrices, whose entries a scalar program computes.

The variables are reordered into blocks that are independent of each other. A covariance has the
shape (variables, largest block), and each variable's row holds only the columns of its own block.
"""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import IntArray
from polyfilter.backends.cpu.scalar_program import ScalarAssembler, ScalarCode
from polyfilter.codegen.ir import ModelIR, Value, Variability
from polyfilter.codegen.linearisation import AffineSection, linearise_model
from polyfilter.errors import unwrap_keyboard_interrupt

# The columns of `sections`: ranges of instructions, forms and noise entries, and a measurement's
# variance register and scale.
(
    SECTION_INSTRUCTION_START,
    SECTION_INSTRUCTION_STOP,
    SECTION_FORM_START,
    SECTION_FORM_STOP,
    SECTION_NOISE_START,
    SECTION_NOISE_STOP,
    SECTION_VARIANCE,
    SECTION_IS_LOGARITHMIC,
) = range(8)
# The columns of `forms`: the variable stored, the offset's register, and a range of entries.
FORM_VARIABLE, FORM_OFFSET, FORM_ENTRY_START, FORM_ENTRY_STOP = range(4)
# The columns of `entries`. A noise entry also has the index of the first entry of its draw.
ENTRY_VARIABLE, ENTRY_REGISTER, ENTRY_DRAW_START = range(3)
BLOCK_START, BLOCK_LENGTH = range(2)


class KalmanCode(NamedTuple):
    """The tables that the filter's boxes interpret, with `instructions` of a `ScalarCode`.

    `sections` are in the order of `ModelIR.sections`, and `blocks` (variables, 2) locates each
    variable's block. The variable of a measurement's form is any one in the block that it reads.
    """

    instructions: IntArray
    invariant_count: int
    first_row_value_register: int
    sections: IntArray
    term_count: int
    forms: IntArray
    entries: IntArray
    blocks: IntArray


class KalmanProgram:
    """The first `variable_count` variables of `ir`. Raises `NonlinearityError` if not Gaussian.

    Variable `index` of `ir` is number `positions[index]` of a mean or covariance.
    `nonlinear_indices` are the reported variables that those omit.
    """

    def __init__(self, ir: ModelIR, variable_count: int) -> None:
        self._ir, self._linear = ir, linearise_model(ir, variable_count)
        linear, self.variable_count = self._linear, variable_count
        self._sections = *linear.transitions, *linear.terms, *linear.observations
        self.nonlinear_indices = np.array([v.index for v in linear.nonlinear_variables], np.int64)
        self.is_logarithmic = np.array([item.is_logarithmic for item in linear.observations], bool)
        labels = self._label_blocks()
        order = np.argsort(labels, kind="stable")
        self.positions = np.argsort(order)
        lengths = np.bincount(labels)[labels[order]]
        self.blocks = np.column_stack([np.searchsorted(labels[order], labels[order]), lengths])
        self.block_width = int(lengths.max(initial=1))

    @cached_property
    def is_time_invariant(self) -> bool:
        """Whether no coefficient that affects the covariance changes with time."""
        values: list[Value] = [section.variance for section in self._linear.terms]
        clear_totals, _, *others = self._linear.transitions
        for section in (clear_totals, *others, *self._linear.terms):
            for form in section.stores.values():
                values += [*form.coefficients.values(), *form.noise_coefficients.values()]
        return all(value.variability is Variability.PER_INTERVAL for value in values)

    @cached_property
    def step_nanoseconds(self) -> float:
        """The approximate time of one step, from its number of arithmetic operations."""
        step = self._linear.transitions[2]
        lengths = self.blocks[self.positions, BLOCK_LENGTH]
        operation_count = sum(
            lengths[variable.index] * (len(form.coefficients) + len(form.noise_coefficients) + 4)
            for variable, form in step.stores.items()
        )
        return 50.0 + 2.0 * len(step.instructions) + 0.4 * float(operation_count)

    @cached_property
    def update_nanoseconds(self) -> float:
        """The approximate time to condition on all the measurements of one row."""
        lengths = self.blocks[self.positions, BLOCK_LENGTH]
        forms = (form for section in self._linear.terms for form in section.stores.values())
        sizes = (max((lengths[v.index] for v in form.coefficients), default=0) for form in forms)
        return 100.0 + sum(30.0 + 0.2 * float(size) ** 2 for size in sizes)

    @cached_property
    @unwrap_keyboard_interrupt()
    def code(self) -> tuple[KalmanCode, ScalarCode]:
        """The linked tables. The first access compiles any uncached operations."""
        ir, positions = self._ir, self.positions.tolist()
        assembler = ScalarAssembler(positions, ir.n_parameters, ir.n_row_values)
        sections: list[tuple[int, ...]] = []
        forms: list[tuple[int, ...]] = []
        entries: list[tuple[int, ...]] = []
        for section in self._sections:
            instruction_range, form_start = assembler.add_section(section.instructions), len(forms)
            entries_by_draw = defaultdict(list)
            for variable, form in section.stores.items():
                entry_start = len(entries)
                entries += sorted(
                    (positions[source.index], assembler.get_register(factor), 0)
                    for source, factor in form.coefficients.items()
                )
                member = (
                    variable
                    if self._is_transition(section)
                    else next(iter(form.coefficients), None)
                )
                position = positions[member.index] if member else 0
                offset = assembler.get_register(form.offset)
                forms.append((position, offset, entry_start, len(entries)))
                for draw, factor in form.noise_coefficients.items():
                    entries_by_draw[draw].append((position, assembler.get_register(factor)))
            noise_start = len(entries)
            for draw_entries in entries_by_draw.values():
                draw_start = len(entries)
                entries += [(*entry, draw_start) for entry in sorted(draw_entries)]
            ranges = *instruction_range, form_start, len(forms), noise_start, len(entries)
            variance = assembler.get_register(section.variance)
            sections.append((*ranges, variance, section.is_logarithmic))
        scalar_code = assembler.build_code()
        section_table = np.array(sections, np.int64)
        section_table[:, : SECTION_INSTRUCTION_STOP + 1] += scalar_code.invariant_count
        code = KalmanCode(
            scalar_code.instructions,
            scalar_code.invariant_count,
            scalar_code.first_row_value_register,
            section_table,
            len(self._linear.terms),
            np.array(forms, np.int64).reshape(-1, 4),
            np.array(entries, np.int64).reshape(-1, 3),
            self.blocks,
        )
        return code, scalar_code

    def _is_transition(self, section: AffineSection) -> bool:
        return any(section is transition for transition in self._linear.transitions)

    def _label_blocks(self) -> IntArray:
        """Return a label for each variable, which variables share if an equation connects them."""
        labels = np.arange(self.variable_count)
        for section in self._sections:
            groups: dict[object, list[int]] = defaultdict(list)
            for variable, form in section.stores.items():
                groups[variable] += [source.index for source in form.coefficients]
                if self._is_transition(section):
                    for key in (variable, *form.noise_coefficients):
                        groups[key].append(variable.index)
            for members in groups.values():
                if len(distinct := set(labels[members].tolist())) > 1:
                    labels[np.isin(labels, list(distinct))] = min(distinct)
        return labels
