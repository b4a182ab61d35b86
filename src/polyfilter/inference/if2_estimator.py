"""`fit --method iterated`: IF2 from several starts, and the profile likelihood by IF2."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job
from polyfilter.inference import if2_rounds
from polyfilter.inference.if2_rounds import SwarmSearch
from polyfilter.inference.if2_runs import (
    SIMPLEX_EVALUATIONS_PER_UNKNOWN,
    LocalOptimum,
    build_if2_job,
    evaluate_point,
    refine_by_simplex,
    run_if2,
)
from polyfilter.inference.iterated_filter import build_if2_machine, create_swarm_state
from polyfilter.inference.other_optima import select_other_optima
from polyfilter.inference.profile_likelihood import TransformedProfile
from polyfilter.protocols.model import ParticleParameterModel
from polyfilter.protocols.options import FitOptions
from polyfilter.protocols.outputs import PointEstimate, SearchConvergence, SearchTrace
from polyfilter.protocols.targets import ProgressReporter, SwarmLikelihood
from polyfilter.registry import AUTO
lazy from polyfilter.inference.bayesian_optimisation import BAYESIAN_OPTIMISATION

_START_COUNT, _PASSES_PER_START, _FINAL_PASSES, _EVALUATIONS_PER_RUN = 4, 30, 45, 3
_INITIAL_MIN_SD, _FINAL_RUN_MIN_SD = 0.3, 0.02
_MAX_FINAL_RISE_NATS = 1.0
# The default budget of the further rounds is what fits this time, within these pass counts.
_ROUND_NANOSECONDS, _MIN_ROUND_BUDGET, _MAX_ROUND_BUDGET = 2e11, 180, 1_800
# Job identifiers and RNG inputs of release 0.1.0, so their values are fixed.
_START_STREAM, _FINAL_STREAM, _SINGLE_STREAM = "climb {}", "last climb", "climb"
_SIMPLEX_JOB = "polishing"

_PROFILE_PASSES, _PROFILE_EVALUATIONS = 24, 4
_PROFILE_SWARM_SD, _PROFILE_MIN_SD = 0.15, 0.03


class IteratedFilteringEstimator:
    """The `Estimator` that runs IF2 (Ionides, Nguyen, Atchadé, Stoev and King, 2015)."""

    def estimate_parameters(
        self, model: ParticleParameterModel, options: FitOptions, run: RunContext
    ) -> PointEstimate[FloatArray]:
        """Return the maximum-likelihood estimate by iterated filtering (IF2) from several starts.

        The starts are the model's values and draws from the prior. The best run is continued, and
        further rounds follow until the search has converged or the budget is spent.
        """
        if options.budget is not None and options.budget < 2:
            raise InputError(
                f"--budget must be at least 2 for iterated filtering; got {options.budget}."
            )
        likelihood, stops_early = model.build_swarm_likelihood(run), options.budget is None
        first_budget = _count_first_round_passes()
        budget = options.budget or first_budget + _count_further_passes(likelihood)
        searches, optima = _run_first_round(likelihood, budget, stops_early, run)
        state = if2_rounds.SwarmRounds(likelihood, run).run_rounds(
            searches, max(budget - first_budget, 0), stops_early
        )
        searches, optima = state["searches"], optima + state["optima"]
        best = searches[0].optimum
        if best.value == -math.inf:
            if options.method == AUTO and options.budget is None:
                # One particle outside the model's domain ends a whole pass of the swarm.
                return BAYESIAN_OPTIMISATION.estimate_parameters(model, options, run)
            raise model.build_impossible_error("fit", likelihood.particle_count, run)
        if any(best is optimum for optimum in state["optima"]) and not likelihood.noisy:
            best = _refine_optimum(likelihood, best, stops_early, run)
            optima = [best if old is searches[0].optimum else old for old in optima]
        points = np.concatenate([optimum.trace_points for optimum in optima])
        trace = SearchTrace(
            [parameter.name for parameter in likelihood.space],
            likelihood.transform.to_constrained(points.T).T,
            np.concatenate([optimum.trace_values for optimum in optima]),
        )
        convergence = SearchConvergence(
            if2_rounds.is_confirmed(searches, state["needs_screening"]),
            len(searches),
            if2_rounds.count_agreeing_searches(searches),
            budget,
        )
        end_points = ((search.optimum.point, search.optimum.value) for search in searches)
        return PointEstimate(
            likelihood.transform.to_constrained(best.point),
            "iterated",
            trace,
            convergence=convergence,
            other_optima=select_other_optima(end_points, likelihood.transform),
            extra_pass_count=state["extra_pass_count"],
        )

    def build_wiring(self) -> poly.Lens:
        """Return the machine of one IF2 run, for drawing a diagram. It cannot be run."""
        return build_if2_machine(cast(Any, None))


ITERATED_FILTERING = IteratedFilteringEstimator()


@dataclass(frozen=True)
class IteratedFilteringProfile(TransformedProfile):
    """The `ProfileTarget` that maximises `likelihood` by IF2."""

    likelihood: SwarmLikelihood
    iteration_count: int = _PROFILE_PASSES

    def evaluate_peak(self, key: int, report: ProgressReporter) -> list[float]:
        """Return independent estimates of the log-likelihood at `peak`."""
        count = 4 * _PROFILE_EVALUATIONS
        return evaluate_point(self.likelihood, self.peak, count, key, partial(report, 0))

    def maximise_others(
        self, start: FloatArray, index: int, key: int, report: ProgressReporter
    ) -> tuple[FloatArray, float, int]:
        """Maximise the likelihood by IF2 from `start`, with unknown `index` fixed.

        Return the point, its log-likelihood and the number of passes over the data.
        """
        likelihood, poll_interrupt = self.likelihood, partial(report, _PROFILE_PASSES)
        is_free = 1.0 * (np.arange(len(start)) != index)
        swarm = create_swarm_state(
            start,
            _PROFILE_SWARM_SD * is_free,
            likelihood.particle_count,
            _PROFILE_PASSES if is_free.any() else 1,
            key,
            _PROFILE_MIN_SD,
        )
        optimum = run_if2(
            likelihood,
            _PROFILE_EVALUATIONS,
            poll_interrupt,
            swarm,
            lambda state: report(state["count"]),
        )
        max_evaluations = SIMPLEX_EVALUATIONS_PER_UNKNOWN * len(start)
        optimum = refine_by_simplex(
            likelihood,
            optimum,
            is_free,
            max_evaluations,
            {"values": []},
            lambda _: poll_interrupt(),
        )
        return optimum.point, optimum.value, len(optimum.trace_values)


def _count_first_round_passes() -> int:
    """Return the passes over the data that the starts and the final run make by default."""
    start_passes = _START_COUNT * (_PASSES_PER_START + _EVALUATIONS_PER_RUN)
    return start_passes + _FINAL_PASSES + _EVALUATIONS_PER_RUN


def _count_further_passes(likelihood: SwarmLikelihood) -> int:
    """Return the default budget of the further rounds, whose swarms have twice the particles."""
    count = int(_ROUND_NANOSECONDS / (2 * likelihood.pass_nanoseconds))
    return min(max(count, _MIN_ROUND_BUDGET), _MAX_ROUND_BUDGET)


def _run_first_round(
    likelihood: SwarmLikelihood, budget: int, refines: bool, run: RunContext
) -> tuple[list[SwarmSearch], list[LocalOptimum]]:
    """Run IF2 from several starts, then continue the best run, and by Nelder-Mead if it `refines`.

    It makes all the passes of `budget` that further rounds cannot use. Return the search of each
    start, and all optima in order.
    """
    default_budget, particle_count = _count_first_round_passes(), likelihood.particle_count
    total = min(budget, default_budget)
    spare_count = 0 if refines else (budget - total) % if2_rounds.PASSES_PER_JOB
    start_count = total * _START_COUNT // default_budget
    share = total * (_PASSES_PER_START + _EVALUATIONS_PER_RUN) // default_budget
    passes_per_start = min(share * _START_COUNT // max(start_count, 1), total)
    start = likelihood.transform.to_unconstrained(likelihood.start)
    # Compile on the main thread, because worker threads do not receive KeyboardInterrupt.
    likelihood.filter_swarm(np.tile(start[:, None], 2), np.eye(len(start)), 0)
    likelihood.copy_with_particle_count(2)(likelihood.start, 0)

    def build_job(
        stream: str,
        label: str,
        centre: FloatArray,
        sd: FloatArray | float,
        pass_budget: int,
        size: int = particle_count,
        min_sd: float = _INITIAL_MIN_SD,
    ) -> Job:
        """Return the job of one IF2 run of `pass_budget` passes, from a swarm around `centre`."""
        evaluation_count = max(min(_EVALUATIONS_PER_RUN, pass_budget // 10), 1)
        pass_count = pass_budget - evaluation_count
        swarm = create_swarm_state(centre, sd, size, pass_count, run.derive_key(stream), min_sd)
        return build_if2_job(likelihood, stream, label, swarm, evaluation_count, run)

    # The first start is at the model's values, and the others are drawn from the prior.
    distributions = [(start, 0.3), *[(0 * start, 1.0)] * (start_count - 1)][:start_count]
    optima: list[LocalOptimum] = run.run_jobs(
        [
            build_job(_START_STREAM.format(number), f"IF2 run {number}", *normal, passes_per_start)
            for number, normal in enumerate(distributions, 1)
        ]
    )
    remaining = total + spare_count - sum(len(optimum.trace_values) for optimum in optima)
    ranked = sorted(optima, key=lambda optimum: -optimum.value)
    if ranked:
        sd, size = np.maximum(ranked[0].swarm_sd, 0.01), 2 * particle_count
        final_job = build_job(
            _FINAL_STREAM, "final IF2 run", ranked[0].point, sd, remaining, size, _FINAL_RUN_MIN_SD
        )
    else:
        final_job = build_job(_SINGLE_STREAM, "IF2 run", start, 0.5, remaining)
    (final,) = run.run_jobs([final_job])
    refined = _refine_optimum(likelihood, final, refines, run)
    searches = [SwarmSearch(optimum) for optimum in ranked] or [SwarmSearch(refined)]
    if ranked:
        best = searches[0].extend_with(refined, _MAX_FINAL_RISE_NATS)
        is_settled = best.is_settled and not if2_rounds.is_overperturbed(final)
        is_refined = len(refined.trace_values) > len(final.trace_values)
        searches[0] = best._replace(is_settled=is_settled or is_refined)
    return searches, [*optima, refined]


def _refine_optimum(
    likelihood: SwarmLikelihood, optimum: LocalOptimum, is_enabled: bool, run: RunContext
) -> LocalOptimum:
    """Return `optimum` refined by Nelder-Mead, if that `is_enabled` and the likelihood is exact."""
    dimension = len(optimum.point)
    max_evaluations = SIMPLEX_EVALUATIONS_PER_UNKNOWN * dimension * is_enabled
    refine = partial(refine_by_simplex, likelihood, optimum, np.ones(dimension), max_evaluations)
    state: poly.State = {"values": [], "count": 0}
    job = Job(_SIMPLEX_JOB, refine, state, max_evaluations, label="Nelder-Mead")
    refined: LocalOptimum = run.run_jobs([job], inline=True)[0]
    return refined
