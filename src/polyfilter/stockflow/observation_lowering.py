"""Lowering of an observed column's distribution to the IR of its likelihood terms and its draws.

Student's t and mixtures are written with the opcodes of the other distributions.
"""

from polyfilter.codegen.expressions import Expression, NumberLiteral, RandomDraw
from polyfilter.codegen.ir import Constant, RuntimeInput, Value
from polyfilter.codegen.language_builtins import ALL_DISTRIBUTIONS, DISTRIBUTIONS
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.templates import parse_template
from polyfilter.stockflow.domain_checks import CheckKind, DomainCheck
from polyfilter.stockflow.observation_distributions import (
    compute_support,
    is_conditional,
    iterate_leaves,
)
from polyfilter.stockflow.section_compiler import SectionCompiler, ValuesByName
from polyfilter.timeline.tape import TermKind

_ONE = Constant(1.0)
_POINT_MASS_TERMS = {
    TermKind.DENSITY: "log(x == c)",
    TermKind.LOWER_TAIL: "log(c <= x)",
    TermKind.UPPER_TAIL: "log(c > x)",
}


class ObservationLowering:
    """Emits IR for the distribution of `stream`, whose names have their values in `scope`.

    Within a `where`, `is_selected` says for which particles a branch applies. The others take 1 for
    each of its arguments, so that these are never invalid.
    """

    def __init__(self, compiler: SectionCompiler, stream: str, scope: ValuesByName) -> None:
        self.compiler, self.stream, self.scope = compiler, stream, scope

    def emit_term(
        self, component: Expression, kind: TermKind, is_selected: Value | None = None
    ) -> Value:
        """Return the log-density, or the log tail probability, of the row's measurement."""
        measurement = RuntimeInput.MEASUREMENT
        if isinstance(component, NumberLiteral):
            return self._emit(_POINT_MASS_TERMS[kind], x=measurement, c=Constant(component.value))
        assert isinstance(component, RandomDraw)
        if component.distribution == "mixture":
            return self._emit_mixture_term(component, kind, is_selected)
        arguments = self._emit_arguments(component, is_selected)
        if component.distribution == "student_t":
            return self._emit_student_term(kind, *arguments)
        distribution = DISTRIBUTIONS[component.distribution]
        opcode = distribution.log_density
        if kind != TermKind.DENSITY:
            opcode = distribution.get_log_tail(is_upper=kind == TermKind.UPPER_TAIL)
        return self.compiler.emit_operation(opcode, measurement, *arguments)

    def emit_draw(self, component: Expression, is_selected: Value | None = None) -> Value:
        """Return a simulated measurement, or its mean in a deterministic run."""
        if not isinstance(component, RandomDraw):
            return self.compiler.compile_expression(component, self.scope)
        arguments = self._emit_arguments(component, is_selected)
        if component.distribution == "mixture":
            branches = self._list_branches(component, arguments[0], is_selected)
            arguments += [self.emit_draw(*branch) for branch in branches]
            if is_conditional(component):
                return self.compiler.emit_operation(Opcode.SELECT, *arguments)
        return self.compiler.emit_draw_or_mean(component.distribution, *arguments)

    def _emit_arguments(self, draw: RandomDraw, is_selected: Value | None) -> list[Value]:
        """Return the arguments of `draw`, checked against their domains; of a mixture, `p`."""
        compiler, arguments = self.compiler, []
        pairs = zip(
            ALL_DISTRIBUTIONS[draw.distribution].arguments.items(), draw.arguments, strict=True
        )
        for (name, domain), expression in list(pairs)[
            : 1 if draw.distribution == "mixture" else None
        ]:
            value = compiler.compile_expression(expression, self.scope)
            if is_selected is not None:
                value = compiler.emit_operation(Opcode.SELECT, is_selected, value, _ONE)
            if domain.is_integer:
                value = compiler.emit_operation(Opcode.ROUND_IF_NEAR_INTEGER, value)
            quantity = f"{name} of {draw.distribution}"
            compiler.add_domain_check(
                value, DomainCheck(CheckKind.OBSERVATION, self.stream, quantity, expression, domain)
            )
            arguments.append(value)
        return arguments

    def _list_branches(
        self, mixture: RandomDraw, weight: Value, is_selected: Value | None
    ) -> list[tuple[Expression, Value | None]]:
        """Return the two components of `mixture`, each with the condition for using it."""
        _, first, second = mixture.arguments
        if not is_conditional(mixture):
            return [(first, is_selected), (second, is_selected)]
        values = {"outer": is_selected or _ONE, "weight": weight}
        return [
            (first, self._emit("outer and weight", **values)),
            (second, self._emit("outer and not weight", **values)),
        ]

    def _emit_mixture_term(
        self, mixture: RandomDraw, kind: TermKind, is_selected: Value | None
    ) -> Value:
        """Return the log of the weighted sum of the terms of the components of `mixture`."""
        (weight,) = self._emit_arguments(mixture, is_selected)
        terms = []
        for component, condition in self._list_branches(mixture, weight, is_selected):
            term = self.emit_term(component, kind, condition)
            if kind == TermKind.DENSITY and isinstance(component, RandomDraw):
                term = self._restrict_density(term, component, mixture)
            terms.append(term)
        if is_conditional(mixture):
            return self.compiler.emit_operation(Opcode.SELECT, weight, *terms)
        first = self._emit("where(p > 0, term, log(0))", p=weight, term=terms[0])
        second = self._emit("where(p < 1, term, log(0))", p=weight, term=terms[1])
        largest = self._emit("max(a, b)", a=first, b=second)
        shift = self._emit("where(abs(largest) < 1e300, largest, 0)", largest=largest)
        template = "shift + log(p * exp(a - shift) + (1 - p) * exp(b - shift))"
        return self._emit(template, shift=shift, p=weight, a=first, b=second)

    def _restrict_density(self, term: Value, component: RandomDraw, mixture: RandomDraw) -> Value:
        """Return `term`, or minus infinity where `component` cannot give the measurement.

        That is outside its support, and for a continuous one at a point mass of the `mixture`.
        """
        support, measurement = compute_support(component), RuntimeInput.MEASUREMENT
        limits = Constant(support.low), Constant(support.high)
        is_possible: Value = self.compiler.emit_operation(Opcode.BETWEEN, measurement, *limits)
        for leaf in iterate_leaves(mixture):
            if isinstance(leaf, NumberLiteral) and not (
                support.is_integer or is_conditional(mixture)
            ):
                atom = Constant(leaf.value)
                is_possible = self._emit("ok and x != c", ok=is_possible, x=measurement, c=atom)
        return self._emit("where(is_possible, term, log(0))", is_possible=is_possible, term=term)

    def _emit_student_term(self, kind: TermKind, df: Value, mean: Value, scale: Value) -> Value:
        """Return the log-density of Student's t, or a log tail from that of a beta variable."""
        emit = self.compiler.emit_operation
        z = self._emit("(x - mean) / scale", x=RuntimeInput.MEASUREMENT, mean=mean, scale=scale)
        half_df = self._emit("df / 2", df=df)
        if kind == TermKind.DENSITY:
            # A gamma log-density at 1 with scale 1 is -1 - log Γ(shape).
            lower, upper = (
                emit(Opcode.GAMMA_LOG_DENSITY, _ONE, shape, _ONE)
                for shape in (half_df, self._emit("(df + 1) / 2", df=df))
            )
            constant = "lower - upper - log(3.141592653589793 * df) / 2 - log(scale)"
            template = f"{constant} - (df + 1) / 2 * log1p(z^2 / df)"
            return self._emit(template, lower=lower, upper=upper, df=df, scale=scale, z=z)
        fraction = self._emit("df / (df + z^2)", df=df, z=z)
        both_tails = emit(Opcode.BETA_LOG_CDF, fraction, half_df, Constant(0.5))
        comparison = "z > 0" if kind == TermKind.UPPER_TAIL else "z < 0"
        template = f"where({comparison}, both - log(2), log1p(-exp(both) / 2))"
        return self._emit(template, z=z, both=both_tails)

    def _emit(self, template: str, **values: Value) -> Value:
        """Return the value of the expression `template`, whose names are `values`."""
        return self.compiler.compile_expression(parse_template(template), values)
