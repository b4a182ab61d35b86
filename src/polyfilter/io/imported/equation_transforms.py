"""Runge-Kutta integration and initial equations, implemented by copying variables."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    NumberLiteral,
    combine_terms_pairwise,
    list_referenced_names,
    substitute_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.io.imported.intermediate_model import SOURCE_TIME, IntermediateModel
from polyfilter.io.imported.source_model import IntegrationMethod
from polyfilter.stockflow.model import Flow

# The nodes of the stages after the first, and the weights of all stages. RK2 is Heun's method.
_BUTCHER_TABLEAUS = {
    "rk2": ((1.0,), (1 / 2, 1 / 2)),
    "rk4": ((0.5, 0.5, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}


def apply_initial_forms(model: IntermediateModel) -> None:
    """Rewrite the stocks' initial values to use each variable's initialisation-only equation.

    Those equations, such as Vensim's ACTIVE INITIAL, are in `model.initial_forms`.
    """
    rewrite = _copy_dependents(
        model, model.initial_forms, dict(model.variables), rewrites_replacements=True
    )
    model.stocks = {name: rewrite(initial) for name, initial in model.stocks.items()}


def apply_runge_kutta(
    model: IntermediateModel, flows: Mapping[str, Flow], method: IntegrationMethod
) -> dict[str, Flow]:
    """Return flows whose rates are the weighted means of the Runge-Kutta stages.

    One Euler step with these rates equals one step of `method`.
    """
    nodes, weights = _BUTCHER_TABLEAUS[method]
    rates = {name: flow.rate for name, flow in flows.items() if isinstance(flow.rate, Expression)}
    stages = [{name: model.add_hidden_variable(rate, name) for name, rate in rates.items()}]
    variables = dict(model.variables)
    for node in nodes:
        slopes: dict[str, list[Expression]] = defaultdict(list, {SOURCE_TIME: [NumberLiteral(1.0)]})
        for name, flow in flows.items():
            if flow.source:
                slopes[flow.source].append(FunctionCall("negative", (stages[-1][name],)))
            for target in filter(None, (flow.target, *flow.also_to)):
                slopes[target].append(stages[-1][name])
        stage_levels = {
            name: fill_template(
                "level + node * dt * slope",
                {
                    "level": NameReference(name),
                    "node": node,
                    "slope": combine_terms_pairwise("+", terms),
                },
            )
            for name, terms in slopes.items()
        }
        rewrite = _copy_dependents(model, stage_levels, variables, rewrites_replacements=False)
        stages.append(
            {name: model.add_hidden_variable(rewrite(rate), name) for name, rate in rates.items()}
        )

    def average_stages(name: str) -> Expression:
        """Return the weighted sum of the Runge-Kutta stage rates of the flow `name`."""
        terms = [
            FunctionCall("*", (NumberLiteral(weight), stage[name]))
            for weight, stage in zip(weights, stages, strict=True)
        ]
        return combine_terms_pairwise("+", terms)

    return {name: replace(flow, rate=average_stages(name)) for name, flow in flows.items()}


def _copy_dependents(
    model: IntermediateModel,
    replacements: Mapping[str, Expression],
    variables: Mapping[str, Expression],
    *,
    rewrites_replacements: bool,
) -> Callable[[Expression], Expression]:
    """Add copies of the `variables` that depend on the names in `replacements`, with those applied.

    Returns a function that makes an expression read the copies. If `rewrites_replacements`, the
    replacements read them too.
    """
    dependents = defaultdict(list)
    for name, expression in variables.items():
        for dependency in list_referenced_names(expression):
            dependents[dependency].append(name)
    copies: dict[str, NameReference] = {}
    pending = list(replacements)
    while pending:
        if (name := pending.pop()) not in copies:
            copies[name] = NameReference(model.create_hidden_name(name))
            pending += dependents[name]

    def rewrite(expression: Expression) -> Expression:
        """Return `expression` with each reference to a copied variable redirected to its copy."""
        return substitute_names(expression, lambda reference: copies.get(reference.name, reference))

    for name, copy in copies.items():
        expression = replacements[name] if name in replacements else variables[name]
        is_rewritten = rewrites_replacements or name not in replacements
        model.variables[copy.name] = rewrite(expression) if is_rewritten else expression
    return rewrite
