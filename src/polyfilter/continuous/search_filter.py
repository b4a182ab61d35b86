"""The choice of the block filter for a search, where strata are coupled."""

from dataclasses import replace

from polyfilter.continuous.filter_refinement import FilterPlan, refine_filter
from polyfilter.continuous.filter_rounds import RoundRunner, build_refinement_limits
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.execution.context import RunContext
from polyfilter.filters.filter_pass import BLOCK_FILTER_NAME
from polyfilter.protocols.options import StateOptions

# At a search's poor start every filter does badly, so a pilot would also reject the exact filter
# for a few strata, where it works near the maximum.
_MIN_STRATUM_COUNT = 8
_SMALL_VALUE = 1e-9


def select_search_filter(
    problem: ContinuousProblem, particle_count: int, run: RunContext
) -> ContinuousProblem:
    """Return `problem` with the block filter, if pilots favour it for many coupled strata."""
    bound, options = problem.bound, StateOptions()
    if not bound.filter_spec.is_automatic or len(bound.streams) < _MIN_STRATUM_COUNT:
        return problem
    # An unknown couples strata even if it starts at 0.
    values = dict(zip(bound.parameters.names, problem.values.tolist(), strict=True))
    pilot = problem.assign_values({name: values[name] or _SMALL_VALUE for name in problem.unknowns})
    limits = build_refinement_limits(pilot, particle_count, options)
    blocked = bound.copy_with_filter(BLOCK_FILTER_NAME)
    strata = blocked.find_partition(0, pilot.values)
    if not (strata and strata.block_count >= _MIN_STRATUM_COUNT and limits.alternatives):
        return problem
    plan = FilterPlan(bound.filter_spec.name, particle_count)
    try:
        best = refine_filter(plan, RoundRunner(pilot, options, run, plan).run_round, limits).best
    except ModelDomainError:
        return problem
    return replace(problem, bound=blocked) if best.plan.name == BLOCK_FILTER_NAME else problem
