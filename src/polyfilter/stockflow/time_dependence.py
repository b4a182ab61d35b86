"""What the equations of a model imply for its time step."""

from collections.abc import Iterable

from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    list_random_draws,
)
from polyfilter.errors import InputError
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.timeline.steps import Dynamics

_LIMITING_FUNCTIONS = ("min", "max", "clip")


def classify_dynamics(equations: StockFlowEquations) -> Dynamics:
    """Return how the results of `equations` depend on the step.

    Raises `InputError` if the step is part of the model, and the model does not give it.
    """
    model = equations.model
    if model.clock:
        return Dynamics.DISCRETE_TIME
    if location := _locate_per_step_change(equations):
        if model.time.step is None:
            raise InputError(
                f"{location}: this changes once in each step, so the model needs a step under "
                "[time], such as step = 1."
            )
        return Dynamics.DISCRETE_TIME
    flows = equations.flows.values()
    names = set(equations.list_dependencies(tree for flow in flows for tree in flow.expressions))
    depends_on_time = not names.isdisjoint(("t", *equations.inputs))
    needs_fixed_steps = bool(equations.updates) or "dt" in names
    if not (needs_fixed_steps or depends_on_time or names & equations.stocks.keys()) and all(
        flow.kind == "rate" or flow.source is None for flow in flows
    ):
        return Dynamics.CONSTANT_RATES
    if equations.is_stochastic and any(flow.kind == "rate" for flow in flows):
        return Dynamics.DIFFUSION
    if equations.is_stochastic or needs_fixed_steps:
        return Dynamics.CONTINUOUS_TIME
    return Dynamics.FORCED_ODE if depends_on_time else Dynamics.AUTONOMOUS_ODE


def _locate_per_step_change(equations: StockFlowEquations) -> str | None:
    """Return the source location of an entry that has no limit as the step shrinks, if any has.

    That is an update other than a bound, or a draw that is not scaled by `dt`.
    """
    model = equations.model
    for name, update in equations.updates.items():
        is_bound = isinstance(update, FunctionCall) and update.function in _LIMITING_FUNCTIONS
        if not (is_bound and NameReference(name) in update.arguments):  # type: ignore[union-attr]
            table = "updates" if name in model.updates else "reporting"
            return model.format_source_location(table, name if name in model.updates else None)
    for name, flow in equations.flows.items():
        if _has_unscaled_draw(equations, flow.expressions):
            return model.format_source_location("flows", name)
    return None


def _has_unscaled_draw(equations: StockFlowEquations, expressions: Iterable[Expression]) -> bool:
    """Return whether `expressions` depend on a draw but not on `dt`."""
    names = equations.list_dependencies(expressions)
    variables = (equations.variables[name] for name in names if name in equations.variables)
    return "dt" not in names and any(map(list_random_draws, (*expressions, *variables)))
