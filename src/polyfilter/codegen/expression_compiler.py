"""Lowering of expression trees to IR instructions."""

from collections.abc import Iterable, Mapping

from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    NumberLiteral,
    RandomDraw,
)
from polyfilter.codegen.ir import Constant, Curve, Value, varies_by_particle
from polyfilter.codegen.language_builtins import (
    ALL_DISTRIBUTIONS,
    FUNCTIONS,
    OPERATORS,
    SPLINE_FUNCTIONS,
    DerivedDistribution,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.splines import expand_spline
from polyfilter.codegen.time_tolerance import TimeTolerantBuilder

_ONE = Constant(1.0)
_OPCODE_BY_EXPONENT = {0.5: Opcode.SQRT, 1.0: Opcode.COPY, 2.0: Opcode.SQUARE, 3.0: Opcode.CUBE}
# A sum of this many terms, as where strata mix, is refactored, which changes its rounding.
_MIN_LONG_SUM_TERMS = 8


class ExpressionCompiler(TimeTolerantBuilder):
    """A section builder that accepts expressions.

    `curves` resolves the first argument of `lookup`. If `deterministic`, each draw is replaced by
    the mean of its distribution.
    """

    def __init__(self, curves: Mapping[str, Curve], deterministic: bool) -> None:
        super().__init__()
        self.curves, self.deterministic = curves, deterministic

    def compile_expression(self, expression: Expression, scope: Mapping[str, Value]) -> Value:
        """Emit the instructions of `expression` and return its value. `scope` resolves names."""
        match expression:
            case NumberLiteral(number):
                return Constant(number)
            case NameReference(name):
                return scope[name]
            case FunctionCall("^" | "pow", (base, NumberLiteral(exponent))) if (
                exponent in _OPCODE_BY_EXPONENT
            ):
                return self.emit_operation(
                    _OPCODE_BY_EXPONENT[exponent], self.compile_expression(base, scope)
                )
            case FunctionCall("^" | "pow", arguments):
                values = self._compile_arguments(arguments, scope)
                is_vectorised = any(map(varies_by_particle, values))
                return self.emit_operation(
                    Opcode.POWER if is_vectorised else Opcode.LIBRARY_POWER, *values
                )
            case FunctionCall("+", _) if (
                len(terms := _list_sum_terms(expression)) >= _MIN_LONG_SUM_TERMS
            ):
                return self._compile_long_sum(terms, scope)
            case FunctionCall("lookup", (NameReference(name), argument)):
                return self.emit_lookup(self.curves[name], self.compile_expression(argument, scope))
            case FunctionCall(function, arguments) if function in SPLINE_FUNCTIONS:
                # Naming the arguments evaluates each once, although every basis function reads it.
                values = self._compile_arguments(arguments, scope)
                by_name = {str(index): value for index, value in enumerate(values)}
                spline = expand_spline(function, tuple(map(NameReference, by_name)))
                return self.compile_expression(spline, by_name)
            case FunctionCall(function, arguments):
                return self.emit_operation(
                    _get_opcode(function), *self._compile_arguments(arguments, scope)
                )
            case RandomDraw(distribution, arguments):
                return self.emit_draw_or_mean(
                    distribution, *self._compile_arguments(arguments, scope)
                )

    def emit_draw_or_mean(self, distribution_name: str, *arguments: Value) -> Value:
        """Return a draw from a built-in distribution, or its mean in a deterministic run."""
        distribution = ALL_DISTRIBUTIONS[distribution_name]
        if self.deterministic:
            formula = distribution.mean_formula
        elif isinstance(distribution, DerivedDistribution):
            formula = distribution.draw_formula
        else:
            return self.emit_draw(distribution_name, *arguments)
        scope = dict(zip(distribution.arguments, arguments, strict=True))
        return self.compile_expression(parse_expression(formula), scope)

    def _compile_arguments(
        self, arguments: Iterable[Expression], scope: Mapping[str, Value]
    ) -> list[Value]:
        return [self.compile_expression(argument, scope) for argument in arguments]

    def _compile_long_sum(self, terms: list[Expression], scope: Mapping[str, Value]) -> Value:
        """Emit one instruction per term, so that sums can share a factor such as `I / N`."""
        total: Value = Constant(0.0)
        for term in terms:
            total = self.emit_operation(Opcode.ADD_PRODUCT, total, *self._split_term(term, scope))
        return total

    def _split_term(self, term: Expression, scope: Mapping[str, Value]) -> tuple[Value, Value]:
        """Return `term` as two factors: one that all particles share, and one that varies."""
        if not (isinstance(term, FunctionCall) and term.function in ("*", "/")):
            value = self.compile_expression(term, scope)
            return (_ONE, value) if varies_by_particle(value) else (value, _ONE)
        opcode = _get_opcode(term.function)

        def combine_factors(left: Value, right: Value) -> Value:
            """Emit the product or quotient of `left` and `right`, omitting a factor of 1."""
            if left == _ONE and opcode is Opcode.MULTIPLY:
                return right
            return left if right == _ONE else self.emit_operation(opcode, left, right)

        left_factors, right_factors = (self._split_term(part, scope) for part in term.arguments)
        shared_factor, varying_factor = map(
            combine_factors, left_factors, right_factors, strict=True
        )
        return shared_factor, varying_factor


def _get_opcode(function: str) -> Opcode:
    """Return the opcode of an operator or function other than `lookup`."""
    opcode = (OPERATORS.get(function) or FUNCTIONS[function]).opcode
    assert opcode is not None
    return opcode


def _list_sum_terms(expression: Expression) -> list[Expression]:
    """Return the operands of nested additions, from left to right."""
    if isinstance(expression, FunctionCall) and expression.function == "+":
        return [term for argument in expression.arguments for term in _list_sum_terms(argument)]
    return [expression]
