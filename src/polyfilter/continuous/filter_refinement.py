"""The default filter's outer loop, which runs better filters until the error is small.

Every decision depends on the seed and on estimated work, and never on the clock.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from polyfilter import poly
from polyfilter.filters.filter_pass import BLOCK_FILTER_NAME, LOOK_AHEAD_FILTER_NAME
from polyfilter.filters.likelihood_error import compute_standard_error

TARGET_STANDARD_ERROR = 0.35
WORK_BUDGET_NANOSECONDS = 2e10
GROWTH_FACTOR = 4
_TARGET_SMOOTHED_ESS = 100
# An approximation is tried if the variance exceeds these at the default and the largest count.
_FAILING_VARIANCE, _UNRECOVERABLE_VARIANCE = 3.0, 0.5
# Above this variance for each row, the weights degenerate.
_DEGENERATE_ROW_VARIANCE = 0.05
# The look-ahead filter costs more for each particle, so it must save this much of the variance.
_LOOK_AHEAD_VARIANCE_RATIO, _SIGNIFICANT_STANDARD_ERRORS = 0.7, 3.0
# A variance this many times what single steps explain shows families that keep outgrowing the
# others. It matters unless it is also this many times below the target.
_TAIL_RATIO = 8.0
# Coupled strata start with a pilot run if a full run would take longer than this.
_PILOT_PARTICLE_COUNT, _MAX_UNPILOTED_NANOSECONDS = 1_000, 1e9


class FilterPlan(NamedTuple):
    """A registered filter's `name`, and its number of particles."""

    name: str
    particle_count: int


@dataclass(frozen=True)
class FilterRound[Output]:
    """The `output` of `plan`, with the estimated `variance` of its `log_likelihood`.

    `completed_row_count` counts the rows before any that no particle could give. `ess_variance` is
    the part of the variance that the weights of single steps account for.
    """

    plan: FilterPlan
    output: Output
    log_likelihood: float
    variance: float
    completed_row_count: int
    ess_variance: float = 0.0
    min_smoothed_ess: float = math.inf

    def predict_variance(self, particle_count: int) -> float:
        """Return the variance with `particle_count`. It falls slowly while weights degenerate."""
        is_degenerate = self.variance > _DEGENERATE_ROW_VARIANCE * self.completed_row_count
        ratio = self.plan.particle_count / particle_count
        return self.variance * (math.sqrt(ratio) if is_degenerate else ratio)

    def may_miss_tail(self, target_error: float) -> bool:
        """Whether a slow state is pulled into its tail, where the variance is underestimated."""
        limit = max(target_error**2 / _TAIL_RATIO, _TAIL_RATIO * self.ess_variance)
        return self.plan.name != LOOK_AHEAD_FILTER_NAME and limit < self.variance < math.inf


@dataclass(frozen=True)
class RefinementLimits:
    """The range of particle counts, the `alternatives` to try, and the cost of a plan."""

    min_particle_count: int
    max_particle_count: int
    alternatives: frozenset[str]
    estimate_nanoseconds: Callable[[FilterPlan], float]
    target_error: float = TARGET_STANDARD_ERROR


class Refinement[Output](NamedTuple):
    """The `best` of the rounds, its `standard_error`, and the names of the filters that ran."""

    best: FilterRound[Output]
    standard_error: float
    filter_names: frozenset[str]


def refine_filter[Output](
    plan: FilterPlan,
    run_round: Callable[[FilterPlan], FilterRound[Output]],
    limits: RefinementLimits,
) -> Refinement[Output]:
    """Run `plan`, and then other plans within `limits` until one is accurate enough.

    If the budget ends first, the standard error also allows for the last change in the estimate.
    """
    fields = {"plan": plan, "run_round": run_round, "limits": limits, "best": None, "rounds": ()}
    state = poly.run(REFINEMENT_MACHINE, fields)
    best, rounds = state["best"], state["rounds"]
    error = compute_standard_error(best.variance)
    smaller_plan = best.plan._replace(particle_count=best.plan.particle_count // GROWTH_FACTOR)
    for earlier in rounds:
        change = abs(best.log_likelihood - earlier.log_likelihood)
        if error > limits.target_error and earlier.plan == smaller_plan and change < math.inf:
            error = max(error, change / math.sqrt(1 + GROWTH_FACTOR))
    return Refinement(best, error, frozenset(entry.plan.name for entry in rounds))


def choose_first_plan(name: str, limits: RefinementLimits) -> FilterPlan:
    """Return the first plan of the filter `name`: a pilot run if it may fail at a high cost."""
    plan = FilterPlan(name, limits.min_particle_count)
    is_piloted = (
        BLOCK_FILTER_NAME in limits.alternatives
        and limits.min_particle_count < limits.max_particle_count
        and limits.estimate_nanoseconds(plan) > _MAX_UNPILOTED_NANOSECONDS
    )
    return FilterPlan(name, min(_PILOT_PARTICLE_COUNT, plan.particle_count)) if is_piloted else plan


def run_plan(
    plan: FilterPlan,
    run_round: Callable[[FilterPlan], FilterRound[object]],
    best: FilterRound[object] | None,
    rounds: tuple[FilterRound[object], ...],
) -> tuple[FilterRound[object], tuple[FilterRound[object], ...]]:
    """Run `plan`. Return the best round so far, and all the rounds without their outputs."""
    latest = run_round(plan)
    rounds += (replace(latest, output=None),)
    return latest if best is None or _is_improvement(latest, best) else best, rounds


def choose_next_plan(
    best: FilterRound[object], rounds: tuple[FilterRound[object], ...], limits: RefinementLimits
) -> FilterPlan | None:
    """Return the plan to run after `best`, or None if it is accurate or nothing can be afforded."""
    name, count = best.plan
    untried = limits.alternatives - {entry.plan.name for entry in rounds}
    spent = sum(limits.estimate_nanoseconds(entry.plan) for entry in rounds)

    def is_within_budget(plan: FilterPlan) -> bool:
        """Return whether `plan` fits the limits on particles and on work."""
        total = spent + limits.estimate_nanoseconds(plan)
        return plan.particle_count <= limits.max_particle_count and total <= WORK_BUDGET_NANOSECONDS

    max_count = max(count, limits.min_particle_count)
    while is_within_budget(FilterPlan(name, GROWTH_FACTOR * max_count)):
        max_count *= GROWTH_FACTOR
    is_hopeless = (
        best.predict_variance(max(count, limits.min_particle_count)) > _FAILING_VARIANCE
        and best.predict_variance(max_count) > _UNRECOVERABLE_VARIANCE
    )
    if is_hopeless and BLOCK_FILTER_NAME in untried:
        return FilterPlan(BLOCK_FILTER_NAME, count)
    if count < limits.min_particle_count:
        return FilterPlan(name, limits.min_particle_count)
    look_ahead, target = FilterPlan(LOOK_AHEAD_FILTER_NAME, count), limits.target_error
    if (
        look_ahead.name in untried
        and name != BLOCK_FILTER_NAME
        and (best.may_miss_tail(target) or 2 * target**2 < best.variance < math.inf)
        and is_within_budget(look_ahead)
    ):
        return look_ahead
    is_precise = compute_standard_error(best.variance) <= target
    if is_precise and best.min_smoothed_ess >= _TARGET_SMOOTHED_ESS:
        return None
    # A row that defeats two particle counts is taken to be impossible.
    stalled_counts = {
        entry.plan.particle_count
        for entry in rounds
        if entry.variance == math.inf and entry.completed_row_count == best.completed_row_count
    }
    larger = FilterPlan(name, GROWTH_FACTOR * count)
    is_new = all(entry.plan != larger for entry in rounds)
    return larger if is_new and max_count > count and len(stalled_counts) < 2 else None


def is_finished(plan: FilterPlan | None) -> bool:
    """Return whether no plan remains to be run."""
    return plan is None


def _is_improvement(latest: FilterRound[object], best: FilterRound[object]) -> bool:
    """Return whether `latest` replaces `best`. A failing filter underestimates the likelihood."""
    if latest.plan.name == best.plan.name:
        return latest.completed_row_count >= best.completed_row_count or (
            best.plan.particle_count <= _PILOT_PARTICLE_COUNT
        )
    gain = latest.log_likelihood - best.log_likelihood
    if latest.plan.name == BLOCK_FILTER_NAME:
        return gain > 0 or latest.completed_row_count > best.completed_row_count
    tolerance = _SIGNIFICANT_STANDARD_ERRORS * math.sqrt(latest.variance + best.variance)
    is_more_precise = latest.variance < _LOOK_AHEAD_VARIANCE_RATIO * best.variance
    return gain > tolerance or (is_more_precise and gain > -tolerance)


_FIELDS = {
    "plan": poly.Named("Plan"),
    "best": poly.Named("Round"),
    "rounds": poly.Named("(List ◁ Round)"),
} | dict.fromkeys(("run_round", "limits"), poly.Named("1"))
REFINEMENT_MACHINE = poly.until(
    poly.sequence(
        poly.box(run_plan, _FIELDS, ("best", "rounds")),
        poly.box(choose_next_plan, _FIELDS, "plan"),
    ),
    is_finished,
)
