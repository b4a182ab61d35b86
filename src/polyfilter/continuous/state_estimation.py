"""`filter` at fixed parameters: replicates of a particle filter, new or continued."""

import math
from dataclasses import replace

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.continuous.filter_digest import DIGEST_VERSION, compute_filter_digests
from polyfilter.continuous.filter_refinement import (
    TARGET_STANDARD_ERROR,
    FilterPlan,
    Refinement,
    choose_first_plan,
    refine_filter,
)
from polyfilter.continuous.filter_rounds import ReplicateSet, RoundRunner, build_refinement_limits
from polyfilter.continuous.fitted_values import list_fitted_names, list_other_optima
from polyfilter.continuous.problem import DETERMINISTIC_MODEL_WARNING, ContinuousProblem
from polyfilter.continuous.replicate_records import ReplicateRecord, concatenate_series
from polyfilter.continuous.tables import tabulate_means, tabulate_predictions, tabulate_statistics
from polyfilter.execution.context import RunContext
from polyfilter.filters.filter_pass import BLOCK_FILTER_NAME, LOOK_AHEAD_FILTER_NAME
from polyfilter.filters.replicates import (
    PooledReplicates,
    describe_low_ess,
    list_degeneracy_warnings,
)
from polyfilter.protocols.continuation import Continuation, FilterSettings
from polyfilter.protocols.options import StateOptions
from polyfilter.protocols.outputs import StateEstimate, StateTables
from polyfilter.protocols.tables import build_wide_table
from polyfilter.registry import AUTO

_MIN_SMOOTHED_ESS = 30
_MISSED_TAIL_WARNING = (
    "A few particles' descendants take over although the effective sample size stays high, so the "
    "log-likelihood may be too low by much more than its standard error. Use --filter lookahead."
)
_REFILTERED_WARNING = (
    "The earlier rows were filtered again, since they, the model or its settings have changed."
)


def estimate_states(
    problem: ContinuousProblem,
    particle_count: int | None,
    options: StateOptions,
    run: RunContext,
    previous: Continuation | None = None,
    target_error: float = TARGET_STANDARD_ERROR,
) -> StateEstimate:
    """Filter `problem`, from the final particles of `previous` where those are still valid.

    Without a `particle_count`, it works until the log-likelihood's standard error is at most
    `target_error`, or until the budget ends.
    """
    bound = problem.bound
    settings = problem.build_filter_settings(particle_count, options.replicate_count, run.seed)
    can_continue, is_stale = _compare_with_previous(problem, settings, previous)
    continued = previous if can_continue and not options.smooth else None
    refinement = _refine(problem, particle_count, options, run, continued, target_error)
    plan, (records, pooled) = refinement.best.plan, refinement.best.output
    log_likelihoods = [record["log_likelihood"] for record in records]
    planned, values = bound.copy_with_filter(plan.name), problem.values
    partitions = [planned.find_partition(index, values) for index in range(len(bound.labels))]
    is_split = plan.name != LOOK_AHEAD_FILTER_NAME and any(partitions)
    has_error_estimate = pooled.log_likelihood > -math.inf and plan.particle_count > 1
    standard_error = refinement.standard_error if has_error_estimate else None
    if problem.is_likelihood_noisy and pooled.standard_error is not None:
        standard_error = pooled.standard_error

    def average_table(name: str) -> FloatArray:
        """Return the result array `name`, averaged over the filter replicates."""
        return pooled.average_tables([concatenate_series(record, name) for record in records])

    is_smoothed = options.smooth and pooled.log_likelihood > -math.inf
    steps = {"log_likelihood": pooled.terms, "ess": average_table("ess")}
    steps |= {"smoothed_ess": average_table("smoothed_ess")} if is_smoothed else {}
    kinds = "predicted", "filtered", *["smoothed"] * is_smoothed
    statistics = {kind: average_table(kind) for kind in kinds}
    quantiles = {
        kind: tabulate_statistics(bound.data, bound.variables, table)
        for kind, table in statistics.items()
    }
    observations = None
    if problem.can_observe:
        observations = tabulate_predictions(bound, average_table("observations"))
    warnings = _list_impossible_rows(records, pooled) + problem.warnings
    warnings += [_REFILTERED_WARNING] * is_stale
    warnings += _list_filter_warnings(problem, pooled, log_likelihoods, steps, plan.particle_count)
    if not particle_count and standard_error and refinement.standard_error > target_error:
        warnings.append(_describe_exhausted_budget(refinement, target_error))
    if refinement.standard_error > target_error and refinement.best.may_miss_tail(target_error):
        warnings.append(_MISSED_TAIL_WARNING)
    digests = compute_filter_digests(problem, bound.data, DIGEST_VERSION)
    model_state = {
        "tracks": records,
        "plan": list(plan),
        "tried_filters": sorted({*_list_tried_filters(continued), *refinement.filter_names}),
        "digest": digests.complete,
        "digest_without_schedule": digests.without_schedule,
        "digest_version": DIGEST_VERSION,
        "fitted": list_fitted_names(problem, previous),
        "other_optima": list_other_optima(previous),
    }
    return StateEstimate(
        log_likelihood=pooled.log_likelihood,
        replicate_log_likelihoods=log_likelihoods,
        standard_error=standard_error if problem.is_likelihood_noisy else 0.0,
        is_approximate=any(partition and not partition.is_exact for partition in partitions),
        filter_name=BLOCK_FILTER_NAME if is_split else plan.name,
        particle_count=plan.particle_count if bound.uses_particles else None,
        is_smoothed=is_smoothed,
        tables=StateTables(
            states=tabulate_means(bound.data, bound.variables, statistics[kinds[-1]]),
            predicted_quantiles=quantiles["predicted"],
            filtered_quantiles=quantiles["filtered"],
            smoothed_quantiles=quantiles.get("smoothed"),
            observations=observations,
        ),
        steps=build_wide_table(bound.data, list(steps), np.column_stack(list(steps.values()))),
        warnings=warnings,
        definition=problem.definition,
        continuation=problem.build_continuation(model_state, settings),
    )


def _refine(
    problem: ContinuousProblem,
    particle_count: int | None,
    options: StateOptions,
    run: RunContext,
    previous: Continuation | None,
    target_error: float,
) -> Refinement[ReplicateSet]:
    """Run filters until one is accurate enough, starting with that of any `previous` result."""
    limits = replace(
        build_refinement_limits(problem, particle_count, options), target_error=target_error
    )
    plan = choose_first_plan(problem.bound.filter_spec.name, limits)
    if previous:
        name, count = previous.model_state.get("plan", plan)
        plan = FilterPlan(str(name), int(count))
        limits = replace(
            limits,
            min_particle_count=plan.particle_count,
            alternatives=limits.alternatives.difference(_list_tried_filters(previous)),
        )
    # First-stage weights anticipate the later rows, so new rows change them all.
    previous = None if plan.name == LOOK_AHEAD_FILTER_NAME else previous
    return refine_filter(plan, RoundRunner(problem, options, run, plan, previous).run_round, limits)


def _list_tried_filters(previous: Continuation | None) -> list[str]:
    """Return the names of the filters that have run on the rows of `previous`."""
    return list(previous.model_state.get("tried_filters", [])) if previous else []


def _describe_exhausted_budget(refinement: Refinement[ReplicateSet], target_error: float) -> str:
    """Return the warning that the default filter stopped with an error above `target_error`."""
    error, count = refinement.standard_error, refinement.best.plan.particle_count
    return (
        f"The default budget of work ended at {count:,} particles, where the standard error of "
        f"the log-likelihood is {error:.2g}, above the target of {target_error:g}. "
        + "The estimate is probably too low, and may be so by several such errors. " * (error > 1)
        + "For more precision, raise --particles."
    )


def _compare_with_previous(
    problem: ContinuousProblem, settings: FilterSettings, previous: Continuation | None
) -> tuple[bool, bool]:
    """Return whether a stored filter can continue, and whether a change by the user prevents it."""
    if previous is None or "tracks" not in previous.model_state:
        return False, False
    if problem.bound.system.is_on_gpu:
        if _has_block_weights(previous):
            return False, False
        # Without blocks, what the CPU chose automatically is the GPU's bootstrap filter.
        if previous.filter_settings and previous.filter_settings.options.name == AUTO:
            settings = settings._replace(options=replace(settings.options, name=AUTO))
    if settings != previous.filter_settings:
        return False, True
    stored = previous.model_state
    digests = compute_filter_digests(problem, previous.data, stored.get("digest_version", 1))
    if digests.complete == stored["digest"]:
        return True, False
    return False, digests.without_schedule != stored.get("digest_without_schedule")


def _has_block_weights(previous: Continuation) -> bool:
    """Return whether the stored filter weights blocks separately, which a GPU cannot continue."""
    ends = (end for record in previous.model_state["tracks"] for end in record["ends"].values())
    return any(end["population"].get("blocks") for end in ends)


def _list_impossible_rows(records: list[ReplicateRecord], pooled: PooledReplicates) -> list[str]:
    """Return messages about the rows that no particle explains, if the pooled likelihood is 0.

    They come from a replicate that got furthest.
    """
    if pooled.log_likelihood > -math.inf:
        return []
    return records[int(pooled.segments[-1][1][0])]["impossible"]


def _list_filter_warnings(
    problem: ContinuousProblem,
    pooled: PooledReplicates,
    log_likelihoods: list[float],
    steps: dict[str, FloatArray],
    particle_count: int,
) -> list[str]:
    """Return warnings about particle degeneracy, or that the model is deterministic."""
    if not problem.is_likelihood_noisy:
        return [DETERMINISTIC_MODEL_WARNING] * (not problem.is_stochastic)

    def describe_row(row: int) -> str:
        """Return the time and series of `row`, an index over all series, as message text."""
        for timeline in problem.bound.timelines:
            if row < len(timeline.times):
                break
            row -= len(timeline.times)
        return timeline.rows.describe_row(row)

    remedy = (
        "Check those rows, fit the parameters, widen the observation model, or raise --particles."
    )
    warnings = list_degeneracy_warnings(
        pooled, log_likelihoods, steps["ess"], particle_count, describe_row, remedy
    )
    smoothed_ess = steps.get("smoothed_ess", np.empty(0))
    if low_ess := describe_low_ess(smoothed_ess, _MIN_SMOOTHED_ESS, describe_row):
        warnings.append(
            "The smoothed states rest on few distinct particles: their effective sample size is "
            f"{low_ess}. Their intervals are too narrow there. Raise --particles."
        )
    return warnings
