"""An IR analysis that finds the reported variables whose distribution follows from other values."""

import math
from collections import defaultdict
from collections.abc import Mapping

from polyfilter.arrays import FloatArray
from polyfilter.codegen.ir import (
    Compute,
    Constant,
    ModelIR,
    Parameter,
    RuntimeInput,
    Section,
    Value,
    Variability,
    Variable,
    list_arguments,
    replace_arguments,
    varies_by_particle,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.simplification import eliminate_dead_code, simplify_section


class RedundantVariables:
    """The redundant variables of `ir`, among those from index `first_unobserved` on.

    Those in `shared` are equal in all particles. Flow totals that accumulate the same per-particle
    factor are multiples of each other.
    """

    def __init__(self, ir: ModelIR, first_unobserved: int) -> None:
        step, self._first_unobserved = ir.step, first_unobserved
        computes = tuple(item for item in step.instructions if isinstance(item, Compute))
        definitions: dict[Value, Compute] = {item.result: item for item in computes}
        reports = ir.report_unobserved.stores
        self.shared = [
            variable for variable, value in reports.items() if not varies_by_particle(value)
        ]
        rates: dict[Variable, Value] = {}
        totals_by_factor: dict[Value, list[Variable]] = defaultdict(list)
        for total, initial_value in ir.clear_totals.stores.items():
            update = definitions.get(step.stores.get(total, total))
            if initial_value != Constant(0.0) or not update or update.arguments[0] != total:
                continue
            coefficient = update.arguments[1]
            if update.opcode is Opcode.ADD and not varies_by_particle(coefficient):
                self.shared += [total] * self._is_unobserved(total)
            elif update.opcode is Opcode.ADD_PRODUCT and (
                rate := _divide_by_step_size(coefficient, definitions)
            ):
                rates[total] = rate
                totals_by_factor[update.arguments[2]].append(total)
        self._groups = [totals for totals in totals_by_factor.values() if len(totals) > 1]
        rates = {total: rates[total] for totals in self._groups for total in totals}
        self._rates = eliminate_dead_code(Section("rates", computes, rates), rates)

    def find_multiples(self, parameters: FloatArray) -> dict[Variable, tuple[Variable, float]]:
        """Return each total that is a non-negative multiple of another, with that and the ratio."""
        instructions, stores = self._rates.instructions, self._rates.stores
        values = (
            *stores.values(),
            *(value for item in instructions for value in list_arguments(item)),
        )
        constants: dict[Value, Value] = {
            value: Constant(float(parameters[value.index]))
            for value in values
            if isinstance(value, Parameter)
        }
        instructions = tuple(replace_arguments(item, constants) for item in instructions)
        stores = {total: constants.get(rate, rate) for total, rate in stores.items()}
        rates = {
            total: rate.number
            for total, rate in simplify_section(
                Section("rates", instructions, stores)
            ).stores.items()
            if isinstance(rate, Constant) and 0.0 <= rate.number < math.inf
        }
        multiples = {}
        for totals in self._groups:
            # A total that is needed anyway is the best source.
            sources = sorted(filter(rates.get, totals), key=self._is_unobserved)
            for total in totals if sources else ():
                if total in rates and total != sources[0] and self._is_unobserved(total):
                    multiples[total] = sources[0], rates[total] / rates[sources[0]]
        return multiples

    def _is_unobserved(self, variable: Variable) -> bool:
        """Return whether `variable` is only reported, so that no other value depends on it."""
        return variable.index >= self._first_unobserved


def _divide_by_step_size(coefficient: Value, definitions: Mapping[Value, Compute]) -> Value | None:
    """Return `rate` if `coefficient` is `rate * dt` and is constant over an interval, or None."""
    if coefficient is RuntimeInput.STEP_SIZE:
        return Constant(1.0)
    match definitions.get(coefficient):
        case Compute(result, Opcode.MULTIPLY, (rate, RuntimeInput.STEP_SIZE)):
            return rate if result.variability is Variability.PER_INTERVAL else None
    return None
