"""An IR pass that recognises linear-Gaussian models, and derives their coefficients.

Each random value is evaluated symbolically, as an affine function of the random variables and of
independent standard normal draws. A coefficient may be any function of the parameters, the time,
the inputs and the variables that no draw affects.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from polyfilter.codegen.domains import FINITE, NON_NEGATIVE
from polyfilter.codegen.ir import (
    Check,
    Compute,
    Constant,
    Draw,
    Instruction,
    Lookup,
    ModelIR,
    Section,
    Value,
    Variable,
    list_arguments,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.section_builder import SectionBuilder
from polyfilter.codegen.simplification import eliminate_dead_code

DRAW_CHECK_INDEX = -1
"""The index of the checks on a draw's sd, which the model itself does not have."""

_ZERO, _ONE = Constant(0.0), Constant(1.0)
_IS_LOGARITHMIC = {
    Opcode.NORMAL_LOG_DENSITY: False,
    Opcode.LOG_NORMAL_LOG_DENSITY: True,
    "normal": False,
    "log_normal": True,
}

type _Terms = dict[Variable | int | None, Value]
"""Coefficients by random variable and by index of a standard normal draw. None is the offset."""


class NonlinearityError(Exception):
    """The argument of check number `subject`, or the variable `subject`, is not linear-Gaussian.

    `reason` completes a sentence that starts with "it".
    """

    def __init__(self, subject: int | Variable, section_name: str, reason: str) -> None:
        super().__init__(subject, section_name, reason)
        self.subject, self.section_name, self.reason = subject, section_name, reason


class AffineForm(NamedTuple):
    """`offset`, plus each random variable and each standard normal draw times its coefficient."""

    offset: Value
    coefficients: Mapping[Variable, Value]
    noise_coefficients: Mapping[int, Value]


@dataclass(frozen=True)
class AffineSection:
    """`instructions` compute the coefficients of `stores`, which take effect simultaneously.

    A measurement has one store and a `variance` in place of noise coefficients. If it
    `is_logarithmic`, they describe its logarithm.
    """

    instructions: tuple[Instruction, ...]
    stores: Mapping[Variable, AffineForm]
    variance: Value = _ZERO
    is_logarithmic: bool = False


@dataclass(frozen=True)
class LinearGaussianIR:
    """The sections of a `ModelIR` over its first `variable_count` variables.

    `transitions` are `clear_totals`, `initialise`, `step` and the two reports. No section stores
    the `nonlinear_variables`, which are reported and affect nothing else.
    """

    variable_count: int
    transitions: tuple[AffineSection, ...]
    terms: tuple[AffineSection, ...]
    observations: tuple[AffineSection, ...]
    nonlinear_variables: tuple[Variable, ...]


def linearise_model(ir: ModelIR, variable_count: int) -> LinearGaussianIR:
    """Return the affine form of the first `variable_count` variables, and of the measurements.

    Raises `NonlinearityError` unless they are linear-Gaussian, apart from unobserved reports.
    """
    *required, report = (
        eliminate_dead_code(section, [v for v in section.stores if v.index < variable_count])
        for section in (
            ir.clear_totals,
            ir.initialise,
            ir.step,
            ir.report_observed,
            ir.report_unobserved,
        )
    )
    random_variables = _find_random_variables([*required, report])
    transitions = [
        _Lineariser(section, random_variables).build_transition() for section in required
    ]
    reporter = _Lineariser(report, random_variables)
    nonlinear = tuple(v for v, value in report.stores.items() if value in reporter.reasons)
    if nonlinear and any(isinstance(item, Draw) for item in required[-1].instructions):
        # Evaluating the reports on draws of the state would repeat this section's draws.
        reason = reporter.reasons[report.stores[nonlinear[0]]]
        raise NonlinearityError(nonlinear[0], report.name, reason)
    return LinearGaussianIR(
        variable_count,
        (*transitions, reporter.build_transition(nonlinear)),
        tuple(_linearise_measurement(section, random_variables) for section in ir.log_densities),
        tuple(_linearise_measurement(section, random_variables) for section in ir.observations),
        nonlinear,
    )


def _find_random_variables(sections: Iterable[Section]) -> set[Value]:
    """Return the variables that depend on a draw, through any number of `sections`."""
    variables: set[Value] = set()
    previous_count = -1
    while len(variables) > previous_count:
        previous_count = len(variables)
        for section in sections:
            values = set(variables)
            for item in section.instructions:
                is_random = isinstance(item, Draw) or not values.isdisjoint(list_arguments(item))
                if is_random and not isinstance(item, Check):
                    values.add(item.result)
            variables.update(v for v, value in section.stores.items() if value in values)
    return variables


def _linearise_measurement(section: Section, random_variables: Collection[Value]) -> AffineSection:
    """Return the mean and variance of the distribution that `section` evaluates or draws from."""
    ((output, result),) = section.stores.items()
    instructions = section.instructions
    index, last = next(
        (index, item)
        for index, item in enumerate(instructions)
        if isinstance(item, Compute | Draw) and item.result == result
    )
    lineariser = _Lineariser(replace(section, instructions=instructions[:index]), random_variables)
    distribution = last.opcode if isinstance(last, Compute) else last.distribution
    if distribution not in _IS_LOGARITHMIC:
        raise NonlinearityError(output, section.name, "is neither normal nor log_normal")
    mean, sd = last.arguments[-2:]
    return lineariser.build_measurement(output, mean, sd, _IS_LOGARITHMIC[distribution])


class _Lineariser(SectionBuilder):
    """Evaluates `section` symbolically. `reasons` explains each value that is not affine."""

    def __init__(self, section: Section, random_variables: Collection[Value]) -> None:
        super().__init__()
        self._section, self._random_variables = section, random_variables
        self._terms: dict[Value, _Terms] = {}
        self.reasons: dict[Value, str] = {}
        for instruction in section.instructions:
            if isinstance(instruction, Check):
                self._translate_check(instruction)
                continue
            arguments = list_arguments(instruction)
            inherited = next((self.reasons[v] for v in arguments if v in self.reasons), None)
            outcome = inherited or self._translate(instruction, *map(self._get_terms, arguments))
            if isinstance(outcome, str):
                self.reasons[instruction.result] = outcome
            else:
                self._terms[instruction.result] = outcome

    def build_transition(self, omitted_variables: Collection[Variable] = ()) -> AffineSection:
        """Return the section's stores as affine forms, without `omitted_variables`."""
        stores = {
            variable: self._build_form(variable, value)
            for variable, value in self._section.stores.items()
            if variable not in omitted_variables
        }
        return AffineSection(self.build_section("").instructions, stores)

    def build_measurement(
        self, output: Variable, mean: Value, sd: Value, is_logarithmic: bool
    ) -> AffineSection:
        """Return the measurement `output`, whose variance includes that of any draw in `mean`."""
        form = self._build_form(output, mean)
        sds = self._get_terms(sd)[None], *form.noise_coefficients.values()
        variance = reduce(self._add, (self._multiply(value, value) for value in sds))
        stores = {output: form._replace(noise_coefficients={})}
        return AffineSection(self.build_section("").instructions, stores, variance, is_logarithmic)

    def _build_form(self, variable: Variable, value: Value) -> AffineForm:
        """Return the affine form of `value`, or raise `NonlinearityError` about `variable`."""
        if value in self.reasons:
            raise NonlinearityError(variable, self._section.name, self.reasons[value])
        terms = self._get_terms(value)
        return AffineForm(
            terms.get(None, _ZERO),
            {key: factor for key, factor in terms.items() if isinstance(key, Variable)},
            {key: factor for key, factor in terms.items() if isinstance(key, int)},
        )

    def _get_terms(self, value: Value) -> _Terms:
        """Return the terms of an affine `value` of the original section."""
        if isinstance(value, Variable) and value in self._random_variables:
            return {value: _ONE}
        return self._terms.get(value) or {None: value}

    def _translate_check(self, check: Check) -> None:
        """Keep the check of a value that is not random. A Gaussian value can only be finite."""
        reason, terms = self.reasons.get(check.argument), self._get_terms(check.argument)
        if reason is None and _is_random(terms) and check.domain.low > FINITE.low:
            reason = "depends on a random value"
        if reason:
            raise NonlinearityError(check.check_index, self._section.name, reason)
        if not _is_random(terms):
            self.emit_check(terms[None], check.domain, check.check_index)

    def _translate(self, instruction: Compute | Lookup | Draw, *arguments: _Terms) -> _Terms | str:
        """Return the terms of the result of `instruction`, or the reason why it is not affine."""
        if isinstance(instruction, Draw):
            if instruction.distribution != "normal":
                return f"draws from the distribution {instruction.distribution}"
            mean, sd = arguments
            if _is_random(sd):
                return "draws with an sd that depends on a random value"
            self.emit_check(sd[None], NON_NEGATIVE, DRAW_CHECK_INDEX)
            return mean | {instruction.stream_index: sd[None]}
        if any(map(_is_random, arguments)):
            if isinstance(instruction, Lookup):
                return "applies lookup to a random value"
            return self._apply_to_random(instruction.opcode, *arguments)
        values = [terms[None] for terms in arguments]
        if isinstance(instruction, Lookup):
            return {None: self.emit_lookup(instruction.curve, *values)}
        return {None: self.emit_operation(instruction.opcode, *values)}

    def _apply_to_random(self, opcode: Opcode, *arguments: _Terms) -> _Terms | str:
        """Return the terms of `opcode` on `arguments`, or the reason why they are not affine."""
        first, last = arguments[0], arguments[-1]
        match opcode:
            case Opcode.COPY:
                return first
            case Opcode.NEGATE:
                return self._scale(first, Constant(-1.0))
            case Opcode.ADD:
                return first | {
                    key: self._add(first.get(key, _ZERO), factor) for key, factor in last.items()
                }
            case Opcode.SUBTRACT:
                return self._apply_to_random(Opcode.ADD, first, self._scale(last, Constant(-1.0)))
            case Opcode.MULTIPLY if not _is_random(first):
                return self._scale(last, first[None])
            case Opcode.MULTIPLY if not _is_random(last):
                return self._scale(first, last[None])
            case Opcode.MULTIPLY:
                return "multiplies two random values"
            case Opcode.ADD_PRODUCT:
                product = self._apply_to_random(Opcode.MULTIPLY, *arguments[1:])
                if isinstance(product, str):
                    return product
                return self._apply_to_random(Opcode.ADD, first, product)
            case Opcode.MULTIPLY_ABS:
                return "has noise that depends on a random value"
            case Opcode.DIVIDE if not _is_random(last):
                return {
                    key: self.emit_operation(opcode, factor, last[None])
                    for key, factor in first.items()
                }
            case Opcode.DIVIDE:
                return "divides by a random value"
            case Opcode.SELECT if not _is_random(first):
                branches = arguments[1:]
                return {
                    key: self.emit_operation(
                        opcode, first[None], *(branch.get(key, _ZERO) for branch in branches)
                    )
                    for key in arguments[1] | last
                }
        return f"applies {opcode} to a random value"

    def _scale(self, terms: _Terms, factor: Value) -> _Terms:
        return {key: self._multiply(value, factor) for key, value in terms.items()}

    def _add(self, left: Value, right: Value) -> Value:
        return right if left == _ZERO else self.emit_operation(Opcode.ADD, left, right)

    def _multiply(self, left: Value, right: Value) -> Value:
        return right if left == _ONE else self.emit_operation(Opcode.MULTIPLY, left, right)


def _is_random(terms: _Terms) -> bool:
    return len(terms) > (None in terms)
