"""The dynamic tables of a model as expression trees, which lowering passes rewrite in place."""

from dataclasses import dataclass
from typing import Literal

from polyfilter.codegen.expressions import Expression, NameReference, RandomDraw
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX


@dataclass(frozen=True)
class ParsedFlow:
    """A flow, parsed. `rate_expression` is its hazard, or its rate of either kind."""

    source: str | None
    target: str | None
    kind: Literal["hazard", "arrivals", "rate"]
    rate_expression: Expression
    noise: Expression | None
    also_to: tuple[str, ...] = ()

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of the stocks that the flow adds to: any `target`, then `also_to`."""
        return self.also_to if self.target is None else (self.target, *self.also_to)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The flow's rate expression, followed by its noise expression if it has one."""
        return (self.rate_expression,) if self.noise is None else (self.rate_expression, self.noise)


@dataclass(frozen=True)
class ParsedTables:
    """The tables by name. Unlike a user's variables, one that a pass adds may read a flow total."""

    stocks: dict[str, Expression]
    variables: dict[str, Expression]
    flows: dict[str, ParsedFlow]
    updates: dict[str, Expression]
    observations: dict[str, RandomDraw]

    def define_variable(self, description: str, expression: Expression) -> NameReference:
        """Add a hidden variable, and return a reference. All its uses share any draw in it."""
        self.variables[HIDDEN_NAME_PREFIX + description] = expression
        return NameReference(HIDDEN_NAME_PREFIX + description)
