"""An IR pass that regroups the arithmetic of Euler increments, and so changes their rounding.

A stock's `level + rate * dt - ...` becomes one multiply-add for each distinct per-particle factor,
with the other factors gathered in coefficients that can be hoisted. Only the increments read the
regrouped values: hazards, comparisons and counts keep the arithmetic that was written.
"""

from collections.abc import Iterator

from polyfilter.codegen.code_motion import find_loop_invariants
from polyfilter.codegen.domains import FINITE, ValueDomain
from polyfilter.codegen.ir import (
    Check,
    Compute,
    Constant,
    RuntimeInput,
    Section,
    Value,
    list_arguments,
    replace_arguments,
    varies_by_particle,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.section_rewriter import SectionRewriter
from polyfilter.codegen.simplification import eliminate_dead_code, simplify_section

_ZERO, _ONE, _MINUS_ONE = Constant(0.0), Constant(1.0), Constant(-1.0)
_SUM_OPCODES, _PRODUCT_OPCODES = (Opcode.ADD, Opcode.SUBTRACT), (Opcode.MULTIPLY, Opcode.DIVIDE)
# Deeper operands are left as written, which bounds the recursion.
_MAX_DEPTH = 24

type Term = tuple[Value, Value]
"""A coefficient, and a factor that differs by particle and by step, or else is 1."""


def collect_increments(section: Section) -> Section:
    """Return `section` with like terms collected in each sum that has a term `x * dt`."""
    collected = simplify_section(_IncrementCollector(section).rewrite_section())
    return eliminate_dead_code(collected, collected.stores)


class _IncrementCollector(SectionRewriter):
    """Values are those of the original section, unless a name says that they are `new`."""

    def __init__(self, section: Section) -> None:
        super().__init__(section)
        self._invariants = find_loop_invariants(section)
        computes = [item for item in section.instructions if isinstance(item, Compute)]
        self._definitions: dict[Value, Compute] = {item.result: item for item in computes}
        self._renamed: dict[Value, Value] = {}
        self._checked: set[tuple[Value, ValueDomain]] = set()
        self._terms: dict[Value, Term] = {}
        # The rate of each product `rate * dt`, and the sums that have such a product as a term.
        self._rates: dict[Value, Value] = {}
        self._sums: set[Value] = set()
        for item in computes:
            if item.opcode is Opcode.MULTIPLY and item.arguments[1] is RuntimeInput.STEP_SIZE:
                self._rates[item.result] = item.arguments[0]
            has_increment = any(
                part in self._rates or part in self._sums for part in item.arguments
            )
            if item.opcode in _SUM_OPCODES and varies_by_particle(item.result) and has_increment:
                self._sums.add(item.result)
        self._final_sums = self._sums & {
            *section.stores.values(),
            *(
                value
                for item in section.instructions
                if isinstance(item, Check) or item.result not in self._sums
                for value in list_arguments(item)
            ),
        }
        summed = {value for total in self._sums for value in self._definitions[total].arguments}
        self._summed_rates = {rate for amount, rate in self._rates.items() if amount in summed}

    def rewrite_section(self) -> Section:
        """Return the section with the collected sums, and the instructions that they replace."""
        for item in self.section.instructions:
            if isinstance(item, Check):
                self._rewrite_check(item)
            elif item.result in self._final_sums:
                self._renamed[item.result] = self._emit_sum(item.result, 0)
            else:
                self.instructions.append(replace_arguments(item, self._renamed))
        return self.build_section(self._renamed)

    def _rewrite_check(self, check: Check) -> None:
        """Emit `check`, on the two parts of its argument if that is a rate in a collected sum."""
        new_values: tuple[Value, ...] = (self._renamed.get(check.argument, check.argument),)
        if check.domain == FINITE and check.argument in self._summed_rates:
            new_values = self._split_term(check.argument, 0)
        for value in new_values:
            # Only the first failed check is reported.
            if value != _ONE and (value, check.domain) not in self._checked:
                self._checked.add((value, check.domain))
                self.instructions.append(Check(value, check.domain, check.check_index))

    def _emit_sum(self, root: Value, depth: int) -> Value:
        """Return the new value of the sum `root`, with one multiply-add per distinct factor."""
        coefficients: dict[Value, Value] = {}
        for value, is_negated in self._iterate_addends(root):
            coefficient, factor = self._split_term(value, depth)
            opcode = Opcode.SUBTRACT if is_negated else Opcode.ADD
            if factor in coefficients:
                coefficients[factor] = self.emit_operation(
                    opcode, coefficients[factor], coefficient
                )
            else:
                coefficients[factor] = self._negate(coefficient) if is_negated else coefficient
        # Starting from a term that needs no multiplication saves one.
        bare_factors = (factor for factor, value in coefficients.items() if _ONE in (factor, value))
        first_factor = next(bare_factors, next(iter(coefficients), _ONE))
        total = self._combine(Opcode.MULTIPLY, coefficients.pop(first_factor, _ZERO), first_factor)
        for factor, coefficient in coefficients.items():
            if coefficient == _MINUS_ONE:
                total = self.emit_operation(Opcode.SUBTRACT, total, factor)
            elif _ONE in (coefficient, factor):
                addend = self._combine(Opcode.MULTIPLY, coefficient, factor)
                total = self.emit_operation(Opcode.ADD, total, addend)
            else:
                total = self.emit_operation(Opcode.ADD_PRODUCT, total, coefficient, factor)
        return total

    def _iterate_addends(self, root: Value) -> Iterator[tuple[Value, bool]]:
        """Yield the nonzero addends of `root`, each with whether it is subtracted."""
        pending = [(root, False)]
        while pending:
            value, is_negated = pending.pop()
            if value == root or (value in self._sums and value not in self._final_sums):
                definition = self._definitions[value]
                left, right = definition.arguments
                is_difference = definition.opcode is Opcode.SUBTRACT
                pending += [(right, is_negated != is_difference), (left, is_negated)]
            elif value != _ZERO:
                yield value, is_negated

    def _split_term(self, value: Value, depth: int) -> Term:
        """Return `value` as a new coefficient and a new factor, computing them on first use."""
        if value not in self._terms:
            self._terms[value] = self._emit_term(value, depth + 1)
        return self._terms[value]

    def _emit_term(self, value: Value, depth: int) -> Term:
        """Emit the coefficient and the factor whose product is `value`."""
        new_value, definition = self._renamed.get(value, value), self._definitions.get(value)
        if not varies_by_particle(value) or value in self._invariants:
            return new_value, _ONE
        if definition is None or depth > _MAX_DEPTH or value in self._final_sums:
            return _ONE, new_value
        if definition.opcode in _PRODUCT_OPCODES:
            left, right = (self._split_term(part, depth) for part in definition.arguments)
            coefficient = self._combine(definition.opcode, left[0], right[0])
            return coefficient, self._combine(definition.opcode, left[1], right[1])
        if definition.opcode in _SUM_OPCODES:
            return _ONE, self._emit_sum(value, depth)
        if definition.opcode is Opcode.POWER and varies_by_particle(definition.arguments[0]):
            base, exponent = definition.arguments
            new_base = self._combine(Opcode.MULTIPLY, *self._split_term(base, depth))
            new_exponent = self._renamed.get(exponent, exponent)
            return _ONE, self.emit_operation(Opcode.POWER, new_base, new_exponent)
        return _ONE, new_value

    def _combine(self, opcode: Opcode, left: Value, right: Value) -> Value:
        """Return the product or quotient of two new values, omitting a factor of 1."""
        if left == _ONE and opcode is Opcode.MULTIPLY:
            return right
        return left if right == _ONE else self.emit_operation(opcode, left, right)

    def _negate(self, value: Value) -> Value:
        """Return the negative of the new `value`."""
        return _MINUS_ONE if value == _ONE else self.emit_operation(Opcode.NEGATE, value)
