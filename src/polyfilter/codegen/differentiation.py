"""Reverse-mode differentiation of IR sections (Griewank and Walther, 2008).

A value is active if it depends on a parameter that is differentiated for. Its adjoint is the
derivative of the final result with respect to it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from polyfilter.codegen.derivative_rules import (
    DERIVATIVE_RULES,
    DISCONTINUOUS_OPCODES,
    Operand,
    Term,
    to_value,
)
from polyfilter.codegen.ir import (
    Check,
    Compute,
    Constant,
    Draw,
    Lookup,
    Section,
    Value,
    Variable,
    list_arguments,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.section_builder import SectionBuilder
from polyfilter.codegen.simplification import eliminate_dead_code, simplify_section

_ZERO, _ONE, _MINUS_ONE = Constant(0.0), Constant(1.0), Constant(-1.0)
_RELATIVE_STEP, _MIN_LOOKUP_STEP = 1e-5, 1e-9


def find_active_inputs(sections: Sequence[Section], parameters: Collection[Value]) -> set[Value]:
    """Return `parameters` and the variables that depend on them, if `sections` run in any order."""
    active = set(parameters)
    while True:
        previous_count = len(active)
        for section in sections:
            values = _find_active_values(section, active)
            active |= {variable for variable, value in section.stores.items() if value in values}
        if len(active) == previous_count:
            return active


def is_section_continuous(section: Section, active_inputs: Collection[Value]) -> bool:
    """Return whether no comparison, rounding or other jump in `section` has an active argument."""
    active = _find_active_values(section, active_inputs)
    return not any(
        isinstance(item, Compute) and item.opcode in DISCONTINUOUS_OPCODES and item.result in active
        for item in section.instructions
    )


def differentiate_section(section: Section, adjoint_variables: Mapping[Value, Variable]) -> Section:
    """Return the section that takes adjoints from the exit of `section` back to its entry.

    `adjoint_variables` holds the adjoint of each active variable and parameter. The result reads
    the variables as they were on entry to `section`, which must have no draws.
    """
    builder = SectionBuilder()
    copies = copy_instructions(section, builder, {}, keeps_checks=False)
    active = _find_active_values(section, adjoint_variables)
    adjoints: dict[Value, Value] = {
        value: _ZERO if value in section.stores else adjoint
        for value, adjoint in adjoint_variables.items()
    }

    def add_contribution(value: Value, adjoint: Value, derivative: Value) -> None:
        """Add `adjoint * derivative` to the adjoint of `value`."""
        total = adjoints.get(value, _ZERO)
        if derivative == _ONE:
            is_first = total == _ZERO
            total = adjoint if is_first else builder.emit_operation(Opcode.ADD, total, adjoint)
        elif derivative == _MINUS_ONE:
            total = builder.emit_operation(Opcode.SUBTRACT, total, adjoint)
        elif derivative != _ZERO:
            total = builder.emit_operation(Opcode.ADD_GUARDED_PRODUCT, total, adjoint, derivative)
        adjoints[value] = total

    for variable, value in section.stores.items():
        if value in active:
            add_contribution(value, adjoint_variables[variable], _ONE)
    for item in reversed(section.instructions):
        if isinstance(item, Check | Draw) or adjoints.get(item.result, _ZERO) == _ZERO:
            continue
        arguments = list_arguments(item)
        result, *terms = (
            Term(builder, copies.get(value, value)) for value in (item.result, *arguments)
        )
        derivatives = _emit_derivatives(item, result, terms)
        for argument, derivative in zip(arguments, derivatives, strict=True):
            if argument in active:
                add_contribution(argument, adjoints[item.result], to_value(derivative))
    for value, variable in adjoint_variables.items():
        if adjoints[value] != variable:
            builder.store_variable(variable, adjoints[value])
    adjoint_section = simplify_section(builder.build_section(f"adjoint of {section.name}"))
    return eliminate_dead_code(adjoint_section, adjoint_section.stores)


def copy_instructions(
    section: Section, builder: SectionBuilder, inputs: Mapping[Value, Value], keeps_checks: bool
) -> dict[Value, Value]:
    """Emit the instructions of `section` with `builder`, with the keys of `inputs` replaced.

    Return `inputs` with the copy of each instruction's result. Raises `TypeError` for a draw.
    """
    copies = dict(inputs)
    for item in section.instructions:
        arguments = [copies.get(value, value) for value in list_arguments(item)]
        match item:
            case Compute(result, opcode):
                copies[result] = builder.emit_operation(opcode, *arguments)
            case Lookup(result, curve):
                copies[result] = builder.emit_lookup(curve, *arguments)
            case Check(_, domain, check_index):
                if keeps_checks:
                    builder.emit_check(arguments[0], domain, check_index)
            case _:
                raise TypeError(f"section '{section.name}' must be deterministic; got {item}.")
    return copies


def _find_active_values(section: Section, active_inputs: Collection[Value]) -> set[Value]:
    """Return `active_inputs` and the results of `section` that depend on them."""
    active = set(active_inputs)
    for item in section.instructions:
        if not isinstance(item, Check) and not active.isdisjoint(list_arguments(item)):
            active.add(item.result)
    return active


def _emit_derivatives(item: Compute | Lookup, result: Term, arguments: list[Term]) -> list[Operand]:
    """Return the partial derivative of `item`, which gives `result`, in each of its `arguments`."""
    if isinstance(item, Lookup):

        def emit_lookup(argument: Term) -> Term:
            return Term(result.builder, result.builder.emit_lookup(item.curve, argument.value))

        # A central difference is exact on a linear piece.
        return [_emit_central_difference(emit_lookup, arguments, 0, _MIN_LOOKUP_STEP)]
    rule = DERIVATIVE_RULES.get(item.opcode)
    emit_operation = partial(result.emit_operation, item.opcode)
    return [
        _emit_central_difference(emit_operation, arguments, index) if term is None else term
        for index, term in enumerate(rule(result, *arguments) if rule else [None] * len(arguments))
    ]


def _emit_central_difference(
    emit_function: Callable[..., Term], arguments: list[Term], index: int, min_step: float = 0.0
) -> Term:
    """Return the slope of `emit_function` in argument number `index`, or 0 if the step is 0.

    The step is relative, so that a positive argument stays positive.
    """
    argument = arguments[index]
    step = argument.apply_opcode(Opcode.ABS) * _RELATIVE_STEP + min_step
    above, below = (
        emit_function(*arguments[:index], shifted, *arguments[index + 1 :])
        for shifted in (argument + step, argument - step)
    )
    return (above - below).apply_opcode(Opcode.FRACTION, step * 2.0)
