"""Construction of hidden variables from templates in the model language."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    combine_terms_pairwise,
    list_expression_nodes,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.io.imported.constant_evaluation import fold_literals
from polyfilter.io.imported.intermediate_model import IntermediateModel


@dataclass(frozen=True)
class ExpressionBuilder:
    """Adds the hidden variables that implement one equation, that of `owner`, to `model`."""

    model: IntermediateModel
    owner: str

    def store(self, expression: Expression) -> Expression:
        """Assign `expression` to a new hidden variable, and return a reference to that variable.

        A name or a number is returned unchanged.
        """
        if isinstance(expression, NameReference | NumberLiteral):
            return expression
        self.model.strata.reserve_terms(len(list_expression_nodes(expression)) // 2)
        return self.model.add_hidden_variable(expression, self.owner)

    def define(self, template: str, **values: Expression | float) -> Expression:
        """Return a hidden variable that is defined as `template`, filled with `values`."""
        return self.store(fill_template(template, values))

    def combine(self, function: str, terms: Sequence[Expression]) -> Expression:
        """Return a hidden variable that reduces `terms` with a binary `function`, or 0 if empty."""
        return self.store(combine_terms_pairwise(function, terms or [NumberLiteral(0.0)]))

    def select_element(
        self,
        index: Expression,
        count: int,
        get_element: Callable[[int], Expression],
        default: float,
    ) -> Expression:
        """Return `get_element(floor(index))`, or `default` for an index outside `range(count)`."""
        # A literal index must not make the result depend on the other elements.
        if (value := fold_literals(index)) is not None:
            return get_element(int(value)) if 0 <= value < count else NumberLiteral(default)
        index = self.define("floor(index)", index=index)
        terms = [
            fill_template("where(index == k, x, 0)", {"index": index, "k": k, "x": get_element(k)})
            for k in range(count)
        ]
        return self.define(
            "where(between(index, 0, last), selected, default)",
            index=index,
            last=count - 1,
            selected=self.combine("+", terms),
            default=default,
        )

    def add_assertion(self, condition: Expression, description: str) -> None:
        """Stop a run after any step at which `condition` is 0, with `description` in the error."""
        # The engine reports a stock that is not finite, by name.
        name = self.model.create_hidden_name(self.owner, f": {description}")
        self.model.stocks[name] = NumberLiteral(1.0)
        values = {"state": NameReference(name), "condition": condition}
        self.model.updates[name] = fill_template("state / (condition != 0)", values)
