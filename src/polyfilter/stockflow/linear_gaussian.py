"""The Kalman filter's form of a stock-and-flow model, or the equation that prevents one."""

from __future__ import annotations

from functools import lru_cache

from polyfilter.codegen.ir import Variable
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.stockflow.program import StockFlowProgram
lazy from polyfilter.codegen.linearisation import NonlinearityError
lazy from polyfilter.filters.kalman.program import KalmanProgram

MAX_COUPLED_VARIABLE_COUNT = 1_000


def describe_non_gaussian_entry(equations: StockFlowEquations) -> str | None:
    """Return a message about a flow or observation whose kind is not Gaussian, if there is one.

    This excludes most models before their equations are analysed.
    """
    locate = equations.model.format_source_location
    for name, flow in equations.flows.items():
        if flow.kind != "rate":
            return f"{locate('flows', name)}: a flow with {flow.kind} moves a random count"
    for name, draw in equations.observations.items():
        if draw.distribution not in ("normal", "log_normal"):
            location = locate("observations", name)
            return f"{location}: {draw.distribution} is neither normal nor log_normal"
    return None


@lru_cache(maxsize=16)
def linearise_program(program: StockFlowProgram, reports_all: bool) -> KalmanProgram | str:
    """Return `program` in Gaussian form, or a message about the equation that prevents it.

    Unless it `reports_all`, the form has only the variables that the likelihood needs.
    """
    names = program.layout.stored_names if reports_all else program.layout.likelihood_names
    try:
        kalman = KalmanProgram(program.ir, len(names))
    except NonlinearityError as error:
        if isinstance(error.subject, Variable):
            name, quantity = error.subject.name, "the equation"
            table = _find_table(program.equations, name, error.section_name)
        else:
            check = program.checks[error.subject]
            table, name, quantity = check.table, check.name, f"the {check.quantity}"
        location = program.equations.model.format_source_location(table, name)
        return f"{location}: {quantity} {error.reason}"
    if kalman.block_width > MAX_COUPLED_VARIABLE_COUNT:
        return (
            f"{program.equations.model.source}: {kalman.block_width:,} variables are coupled, "
            f"which is more than {MAX_COUPLED_VARIABLE_COUNT:,}"
        )
    return kalman


def _find_table(equations: StockFlowEquations, name: str, section_name: str) -> str:
    """Return the model file's table whose entry `name` is stored by the section `section_name`."""
    if section_name == "step":
        if name in equations.stocks:
            return "updates" if name in equations.updates else "stocks"
        return "flows"
    return "variables" if section_name.startswith("report") else "observations"
