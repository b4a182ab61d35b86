"""The report of a point estimate: the states under it, and its warnings."""

from dataclasses import replace

from polyfilter.arrays import FloatArray
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.continuous.state_estimation import estimate_states
from polyfilter.execution.context import RunContext
from polyfilter.protocols.options import StateOptions
from polyfilter.protocols.outputs import FitSummary, PointEstimate, SearchConvergence
from polyfilter.protocols.tables import build_trace_table

_BOUND_PROBABILITY = 0.005
# The last filter is replicated if a particle crosses the data within this time.
_MAX_REPLICATED_NANOSECONDS, _REPLICATE_COUNT = 2e4, 5


def summarise_estimate(
    problem: ContinuousProblem,
    estimate: PointEstimate[FloatArray],
    particle_count: int | None,
    run: RunContext,
) -> FitSummary:
    """Run the filter at the point `estimate`, and return the states, likelihood and warnings."""
    values = dict(zip(problem.unknowns, estimate.parameters.tolist(), strict=True))
    is_fast = (
        problem.is_likelihood_noisy and problem.particle_nanoseconds < _MAX_REPLICATED_NANOSECONDS
    )
    options = StateOptions(_REPLICATE_COUNT if is_fast else 1)
    states = estimate_states(problem.assign_values(values), particle_count, options, run)
    assert states.continuation is not None
    model_state = {**states.continuation.model_state, "fitted": list(values)}
    model_state["other_optima"] = [
        dict(zip(values, point.tolist(), strict=True)) for point in estimate.other_optima
    ]
    warnings = estimate.warnings + _list_convergence_warnings(estimate.convergence)
    warnings += _list_bound_warnings(problem, values)
    return FitSummary(
        log_likelihood=states.log_likelihood,
        is_approximate=states.is_approximate,
        parameters=values,
        pass_count=len(estimate.trace.values) + estimate.extra_pass_count + options.replicate_count,
        trace=build_trace_table(estimate.trace),
        tables=states.tables,
        steps=states.steps,
        filter_name=states.filter_name,
        particle_count=states.particle_count,
        warnings=states.warnings + warnings,
        definition=states.definition,
        continuation=replace(states.continuation, model_state=model_state),
    )


def _list_convergence_warnings(convergence: SearchConvergence | None) -> list[str]:
    """Return a warning if the search spent its budget before it had converged."""
    if convergence is None or convergence.is_converged:
        return []
    return [
        f"The search spent its budget of {convergence.budget:,} evaluations before it converged: "
        f"{convergence.agreeing_count} of {convergence.start_count} starts reached this "
        "log-likelihood, and there may be a higher maximum. Raise --budget, or narrow the priors."
    ]


def _list_bound_warnings(problem: ContinuousProblem, values: dict[str, float]) -> list[str]:
    """Return a warning that names the `values` at a bound of a uniform prior, if any are."""
    names = [
        name
        for name, prior in problem.unknowns.items()
        if prior.family.endswith("uniform")
        and abs(prior.distribution.cdf(values[name]) - 0.5) > 0.5 - _BOUND_PROBABILITY
    ]
    warning = (
        f"The estimate of {', '.join(names)} lies at a bound of its prior. Widen it if you can."
    )
    return [warning] if names else []
