"""The estimates that a run inherits from a fit, as distinct from values that the user set."""

from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.protocols.continuation import Continuation


def list_fitted_names(problem: ContinuousProblem, previous: Continuation | None) -> list[str]:
    """Return the names that `previous` fitted, and that `problem` has not set to another value."""
    if previous is None:
        return []
    names = previous.model_state.get("fitted", [])
    return [name for name in names if problem.assignments[name] == previous.assignments[name]]


def list_other_optima(previous: Continuation | None) -> list[dict[str, float]]:
    """Return the values at which other starts of the fit behind `previous` ended."""
    return list(previous.model_state.get("other_optima", [])) if previous else []


def release_fitted_values(
    problem: ContinuousProblem, previous: Continuation | None
) -> ContinuousProblem:
    """Return `problem` with the estimates of `previous` unknown again, if they have priors."""
    released = problem.bound.parameters.unknowns.keys() & list_fitted_names(problem, previous)
    kept = {name: value for name, value in problem.assignments.items() if name not in released}
    return ContinuousProblem(problem.bound, kept)
