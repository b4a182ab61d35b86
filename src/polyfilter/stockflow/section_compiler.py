"""Resolution of a stock-and-flow model's names to IR values, for one section at a time."""

from collections.abc import Collection, Iterable

from polyfilter.codegen.domains import NON_NEGATIVE
from polyfilter.codegen.expression_compiler import ExpressionCompiler
from polyfilter.codegen.expressions import Expression
from polyfilter.codegen.ir import Constant, Curve, Parameter, RuntimeInput, Value, Variable
from polyfilter.stockflow.domain_checks import DomainCheck
from polyfilter.stockflow.equations import BUILTIN_CONSTANTS, StockFlowEquations
from polyfilter.stockflow.workspace_layout import WorkspaceLayout
from polyfilter.timeline.tape import TapeLayout

type ValuesByName = dict[str, Value]


class CompilationContext:
    """The symbol tables that all sections of a model share. The IR refers to `checks` by index."""

    def __init__(
        self,
        equations: StockFlowEquations,
        layout: WorkspaceLayout,
        deterministic: bool,
        tape_layout: TapeLayout,
    ) -> None:
        self.equations, self.layout, self.deterministic = equations, layout, deterministic
        self.tape_layout = tape_layout
        self.checks: list[DomainCheck] = []
        curve_names = *equations.inputs, *equations.dates, *equations.lookups
        curve_names += tuple(equations.report_features)
        self.curves = {name: Curve(index, name) for index, name in enumerate(curve_names)}
        self.stored_variables = {
            name: Variable(index, name) for name, index in layout.row_by_name.items()
        }
        self.external_values: ValuesByName = {
            "t": RuntimeInput.TIME,
            "dt": RuntimeInput.STEP_SIZE,
            **{name: Parameter(index, name) for index, name in enumerate(equations.parameters)},
            **{name: Variable(index, name) for name, index in layout.varying_row_by_name.items()},
        }


class SectionCompiler(ExpressionCompiler):
    """An expression compiler that resolves the names of one model."""

    def __init__(self, context: CompilationContext) -> None:
        super().__init__(context.curves, context.deterministic)
        self.context, self.equations, self.layout = context, context.equations, context.layout
        self.stored_variables = context.stored_variables

    def build_scope(
        self,
        expressions: Iterable[Expression],
        initial: bool = False,
        stored_names: Collection[str] = (),
        overrides: ValuesByName | None = None,
    ) -> ValuesByName:
        """Emit the definitions that `expressions` depend on, and return their values by name.

        If `initial`, stocks take their initial expressions. Variables in `stored_names` are read
        from the particle, not recomputed. A name in `overrides` has the value there.
        """
        equations = self.equations
        scope: ValuesByName = {}
        for name in equations.list_dependencies(expressions, initial, stored_names):
            if overrides and name in overrides:
                scope[name] = overrides[name]
            elif name in equations.variables and name not in stored_names:
                scope[name] = self.compile_expression(equations.variables[name], scope)
            elif initial and name in equations.stocks:
                scope[name] = self.compile_expression(equations.stocks[name], scope)
            elif name in self.context.external_values:
                scope[name] = self.context.external_values[name]
            elif name in self.curves and name not in equations.lookups:
                scope[name] = self.emit_lookup(self.curves[name], RuntimeInput.TIME)
            elif name in self.stored_variables:
                scope[name] = self.stored_variables[name]
            elif name not in equations.lookups:
                scope[name] = Constant(BUILTIN_CONSTANTS[name])
        return scope

    def add_domain_check(self, value: Value, check: DomainCheck) -> None:
        """Emit and register `check` for `value`. A deterministic run allows fractional counts."""
        if self.deterministic and check.domain.is_integer:
            check = check._replace(domain=NON_NEGATIVE)
        self.emit_check(value, check.domain, len(self.context.checks))
        self.context.checks.append(check)
