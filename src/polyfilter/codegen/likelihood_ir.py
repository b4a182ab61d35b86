"""The IR of a deterministic model's log-likelihood and of its gradient."""

from collections.abc import Sequence
from typing import NamedTuple

from polyfilter.codegen.differentiation import (
    copy_instructions,
    differentiate_section,
    find_active_inputs,
    is_section_continuous,
)
from polyfilter.codegen.ir import ModelIR, Parameter, Section, Value, Variable, list_arguments
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.section_builder import SectionBuilder
from polyfilter.codegen.simplification import eliminate_dead_code, simplify_section


class LikelihoodIR(NamedTuple):
    """`sections` that add up the log-likelihood in `total`, and the adjoint section of each.

    They are `clear_totals`, `initialise`, `step`, `report_observed` and the log-densities.
    `adjoint_variables` has the adjoint of `total`, and of each active variable and parameter.
    """

    sections: list[Section]
    adjoint_sections: list[Section]
    total: Variable
    adjoint_variables: dict[Value, Variable]


def build_likelihood_ir(ir: ModelIR, parameter_indices: Sequence[int]) -> LikelihoodIR:
    """Return the log-likelihood of `ir`, differentiated for the parameters `parameter_indices`."""
    total = Variable(ir.n_variables, "log-likelihood")
    sections = _build_sections(ir, total)
    active = find_active_inputs(sections, [*_list_parameters(sections, parameter_indices), total])
    adjoint_variables = {
        value: Variable(index, f"adjoint of {value}")
        for index, value in enumerate(sorted(active, key=repr), total.index + 1)
    }
    adjoint_sections = [differentiate_section(section, adjoint_variables) for section in sections]
    return LikelihoodIR(sections, adjoint_sections, total, adjoint_variables)


def is_likelihood_continuous(ir: ModelIR, parameter_indices: Sequence[int]) -> bool:
    """Return whether no jump in the likelihood of `ir` depends on those parameters."""
    sections = _build_sections(ir, Variable(ir.n_variables, "log-likelihood"))
    active = find_active_inputs(sections, _list_parameters(sections, parameter_indices))
    return all(is_section_continuous(section, active) for section in sections)


def _build_sections(ir: ModelIR, total: Variable) -> list[Section]:
    """Return the simplified sections of `ir` that add up its log-likelihood in `total`."""
    densities = [_add_to_total(section, total) for section in ir.log_densities]
    transition = ir.clear_totals, ir.initialise, ir.step, ir.report_observed
    return _keep_live_stores([*map(simplify_section, (*transition, *densities))], total)


def _list_parameters(sections: Sequence[Section], indices: Sequence[int]) -> list[Value]:
    """Return the parameters that `sections` read, and whose index is in `indices`."""
    values = _collect_read_values(sections)
    return [value for value in values if isinstance(value, Parameter) and value.index in indices]


def _add_to_total(section: Section, total: Variable) -> Section:
    """Return a section that adds the one value that `section` stores to `total`."""
    builder = SectionBuilder()
    copies = copy_instructions(section, builder, {}, keeps_checks=True)
    (term,) = section.stores.values()
    builder.store_variable(total, builder.emit_operation(Opcode.ADD, total, copies.get(term, term)))
    return builder.build_section(section.name)


def _keep_live_stores(sections: Sequence[Section], total: Variable) -> list[Section]:
    """Return `sections` without the work that neither `total` nor any check depends on."""
    live = {total}
    while True:
        pruned = [eliminate_dead_code(section, live) for section in sections]
        read = {value for value in _collect_read_values(pruned) if isinstance(value, Variable)}
        if read <= live:
            return pruned
        live |= read


def _collect_read_values(sections: Sequence[Section]) -> set[Value]:
    """Return the values that the instructions and stores of `sections` read."""
    read = {value for section in sections for value in section.stores.values()}
    for section in sections:
        read.update(*map(list_arguments, section.instructions))
    return read
