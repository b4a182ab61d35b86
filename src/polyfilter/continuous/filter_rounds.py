"""The rounds of `filter`: the replicates of one plan, their pooled error, and their cost."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from polyfilter.continuous.filter_refinement import (
    GROWTH_FACTOR,
    FilterPlan,
    FilterRound,
    RefinementLimits,
)
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.continuous.replicate_records import (
    ReplicateRecord,
    ReplicateTask,
    concatenate_series,
    estimate_series_variances,
    merge_series_records,
    run_replicate,
)
from polyfilter.execution.context import RunContext
from polyfilter.filters.filter_pass import BLOCK_FILTER_NAME, LOOK_AHEAD_FILTER_NAME
from polyfilter.filters.likelihood_error import estimate_variance_from_ess, pool_variances
from polyfilter.filters.look_ahead import PILOT_PARTICLE_COUNT, PILOT_RUN_COUNT
from polyfilter.filters.replicates import PooledReplicates, pool_replicates
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.options import StateOptions

# It does not depend on the data, so that a continued filter equals one long run.
DEFAULT_PARTICLE_COUNT = 20_000
_MIN_PARTICLE_COUNT, _MAX_PARTICLE_COUNT = 1_000, DEFAULT_PARTICLE_COUNT * GROWTH_FACTOR**3
_MAX_PARTICLE_BYTES = 1e9
# For one row: a summary of one value, a first-stage weight, and a pilot's regressions of a block.
_SUMMARY_NANOSECONDS, _LOOK_AHEAD_NANOSECONDS, _REGRESSION_NANOSECONDS = 5.0, 60.0, 1e6
_MAX_LOOK_AHEAD_VARIABLE_COUNT = 64


class ReplicateSet(NamedTuple):
    """The `records` of a plan's replicates, and their `pooled` likelihood."""

    records: list[ReplicateRecord]
    pooled: PooledReplicates


@dataclass(frozen=True)
class RoundRunner:
    """Runs plans on `problem`. `first_plan` resumes from any result `previous`."""

    problem: ContinuousProblem
    options: StateOptions
    run: RunContext
    first_plan: FilterPlan
    previous: Continuation | None = None

    def run_round(self, plan: FilterPlan) -> FilterRound[ReplicateSet]:
        """Run the replicates of `plan`, and pool their likelihoods and variances."""
        records = self._run_replicates(plan)
        pooled = pool_replicates(
            [record["log_likelihood"] for record in records],
            np.array([concatenate_series(record, "terms") for record in records]),
            [0, *accumulate(len(tables["terms"]) for tables in records[0]["tables"].values())][:-1],
        )
        variance, ess_variance, smoothed_ess = 0.0, 0.0, math.inf
        if pooled.log_likelihood == -math.inf:
            variance = math.inf
        elif self.problem.is_likelihood_noisy:
            variances = [estimate_series_variances(item, plan.particle_count) for item in records]
            variance = pool_variances(np.array(variances))
            ess = pooled.average_tables([concatenate_series(record, "ess") for record in records])
            ess_variance = estimate_variance_from_ess(ess, plan.particle_count) / len(records)
            if self.options.smooth:
                tables = [concatenate_series(record, "smoothed_ess") for record in records]
                smoothed_ess = len(records) * float(pooled.average_tables(tables).min())
        output = ReplicateSet(records, pooled)
        return FilterRound(
            plan,
            output,
            pooled.log_likelihood,
            variance,
            len(pooled.terms),
            ess_variance,
            smoothed_ess,
        )

    def _run_replicates(self, plan: FilterPlan) -> list[ReplicateRecord]:
        """Run the independent filter replicates in parallel, and return a record of each.

        A replicate is split into one task per series if workers would otherwise be idle.
        """
        count, run = self.options.replicate_count, self.run
        bound = self.problem.bound.copy_with_filter(plan.name)
        previous = self.previous if plan == self.first_plan else None
        template = ReplicateTask(
            bound, self.problem.values, 0, plan.particle_count, self.options.smooth
        )
        previous_records: list[ReplicateRecord | None] = [None] * count
        parts = [bound]
        if previous:
            template = template._replace(previous_rows=previous.data)
            stored = previous.model_state["tracks"]
            previous_records = [record if record["ends"] else None for record in stored]
        elif count < run.concurrency:
            parts = bound.split_by_series()
        task_count = count * len(parts)
        if min(task_count, run.thread_count) > 1 and not previous:
            # Compile on the main thread, because worker threads do not receive KeyboardInterrupt.
            run_replicate(template._replace(bound=parts[0], particle_count=2))
        suffix = f", {plan.name}, {plan.particle_count:,} particles" * (plan != self.first_plan)
        tasks = []
        for index, record in enumerate(previous_records):
            for part in parts:
                label = f"filtering {index + 1}" + f", series {part.labels[0]}" * (len(parts) > 1)
                row_count = sum(len(timeline.times) for timeline in part.timelines)
                execution = run.make_filter_execution(label + suffix, row_count, task_count)
                key = run.derive_key("replicate", index)
                tasks.append(
                    template._replace(
                        bound=part, key=key, execution=execution, previous_record=record
                    )
                )
        records = run.map_tasks(run_replicate, tasks)
        starts = range(0, task_count, len(parts))
        return [merge_series_records(records[start : start + len(parts)]) for start in starts]


def build_refinement_limits(
    problem: ContinuousProblem, particle_count: int | None, options: StateOptions
) -> RefinementLimits:
    """Return what the default filter may try. An explicit `particle_count` is the only count."""
    bound, values = problem.bound, problem.values
    if not problem.is_likelihood_noisy:
        # Particles then only draw the predicted observations.
        default_count = DEFAULT_PARTICLE_COUNT if problem.is_stochastic else _MIN_PARTICLE_COUNT
        count = particle_count or default_count
        return RefinementLimits(count, count, frozenset(), lambda _: math.inf)
    value_count = len(bound.variables) + len(bound.streams)
    block_count, alternatives = 1, set[str]()
    if bound.filter_spec.is_automatic:
        components = bound.find_partition(0, values)
        strata = bound.copy_with_filter(BLOCK_FILTER_NAME).find_partition(0, values)
        if strata and not (strata.is_exact or strata.has_shared_state):
            alternatives.add(BLOCK_FILTER_NAME)
        block_count = components.block_count if components else 1
        variable_count = len(bound.get_program().layout.likelihood_names)
        if not particle_count and variable_count <= _MAX_LOOK_AHEAD_VARIABLE_COUNT * block_count:
            alternatives.add(LOOK_AHEAD_FILTER_NAME)

    def estimate_nanoseconds(plan: FilterPlan) -> float:
        """Return the approximate time of all the replicates of `plan`, on one core."""
        pass_cost, block_rows = problem.particle_nanoseconds, problem.row_count * block_count
        cost = plan.particle_count * (
            pass_cost + _SUMMARY_NANOSECONDS * value_count * problem.row_count
        )
        if plan.name == LOOK_AHEAD_FILTER_NAME:
            cost += plan.particle_count * _LOOK_AHEAD_NANOSECONDS * block_rows
            pilot_cost = PILOT_PARTICLE_COUNT * pass_cost + _REGRESSION_NANOSECONDS * block_rows
            cost += PILOT_RUN_COUNT * pilot_cost
        return options.replicate_count * cost * (1 + options.smooth)

    # A long history is replayed in segments, from as many snapshots as a segment has steps.
    longest = max(len(timeline.times) for timeline in bound.timelines)
    stored_rows = 2 + 2 * math.isqrt(longest) * options.smooth
    # The final particles of every series and replicate are kept.
    kept_rows = max(stored_rows, len(bound.timelines) * options.replicate_count)
    row_bytes = 8 * (value_count + 2 * block_count)
    min_count = np.clip(
        _MAX_PARTICLE_BYTES / (row_bytes * stored_rows), _MIN_PARTICLE_COUNT, DEFAULT_PARTICLE_COUNT
    )
    max_count = np.clip(
        _MAX_PARTICLE_BYTES / (row_bytes * kept_rows), min_count, _MAX_PARTICLE_COUNT
    )
    limits = RefinementLimits(
        int(min_count), int(max_count), frozenset(alternatives), estimate_nanoseconds
    )
    if particle_count:
        return replace(limits, min_particle_count=particle_count, max_particle_count=particle_count)
    return limits
