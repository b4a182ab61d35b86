"""Further rounds of IF2, until the best search has converged and another start agrees with it.

    until(sequence(choose_swarms, run_swarms), is_confirmed, is_exhausted)

A round continues the best searches that are still rising, with perturbations on each unknown's
current scale. Where converged searches disagree, it also adds starts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.inference.if2_runs import LocalOptimum, build_if2_job
from polyfilter.inference.iterated_filter import DEFAULT_FINAL_MIN_SD, create_swarm_state
from polyfilter.inference.start_screening import screen_prior, select_starts
from polyfilter.inference.trace import COUNT, FLAG
from polyfilter.protocols.targets import SwarmLikelihood
from polyfilter.random.streams import derive, make_generator

AGREEMENT_NATS = 2.0
_MAX_SETTLED_RISE_NATS = 0.5
_CONTINUED_COUNT, _SCREENED_START_COUNT = 3, 3
_PASSES_PER_RUN, _EVALUATIONS_PER_RUN = 27, 3
PASSES_PER_JOB = _PASSES_PER_RUN + _EVALUATIONS_PER_RUN
# A run ends with a swarm that is about half as wide as the likelihood.
_REHEATING_FACTOR, _COOLING_FACTOR, _MIN_SCALE = 2.0, 0.1, 1e-9
_SCREENING_PARTICLE_COUNT, _SCREENING_NANOSECONDS = 64, 2e9
_MIN_SCREENED_COUNT, _MAX_SCREENED_COUNT = 64, 8_192
# The widths of peak that a swarm around a screened start covers, on the unconstrained scale.
_MIN_LOCAL_SD, _MAX_LOCAL_SD = 1e-4, 0.3
# On the unconstrained scale, which stretches the ends of a prior without limit.
_MAX_PEAK_WIDTH, _MAX_Z_SCORE = 0.5, 1.5

_FIELDS: dict[str, poly.Set] = {
    "searches": poly.Named("Search*"),  # Best first.
    "swarms": poly.Named("Swarm*"),  # Those of the next round, each with the search it continues.
    "optima": poly.Named("Optimum*"),  # Of every run, in order.
    "needs_screening": FLAG,
    "extra_pass_count": COUNT,  # The evaluations of single points, outside the budget.
    "count": COUNT,
    "budget": COUNT,
}


class SwarmSearch(NamedTuple):
    """The best `optimum` from one start. It `is_settled` if its last run did not raise it."""

    optimum: LocalOptimum
    is_settled: bool = False

    def extend_with(self, optimum: LocalOptimum, max_rise: float) -> SwarmSearch:
        """Return the search after a run that ended at `optimum`, which is kept unless worse."""
        error = math.hypot(optimum.standard_error, self.optimum.standard_error)
        if self.optimum.value > optimum.value + 2 * error:
            return SwarmSearch(self.optimum, True)
        return SwarmSearch(optimum, optimum.value < self.optimum.value + max_rise + error)


type _PlannedSwarm = tuple[SwarmSearch | None, poly.State]


def estimate_scales(optimum: LocalOptimum) -> FloatArray:
    """Return the spread of each unknown at the end of a run: within the swarm, or between passes.

    An initial value has only the second, since the swarm ends with few ancestors.
    """
    late_means = optimum.trace_points[2 * len(optimum.trace_points) // 3 :]
    scales: FloatArray = np.maximum(optimum.swarm_sd, late_means.std(axis=0)).clip(_MIN_SCALE)
    return scales


def is_overperturbed(optimum: LocalOptimum) -> bool:
    """Return whether the default perturbations ended wider than the likelihood of some unknown."""
    return bool((estimate_scales(optimum) < DEFAULT_FINAL_MIN_SD).any())


def sort_searches(searches: Sequence[SwarmSearch]) -> list[SwarmSearch]:
    """Return `searches`, best first."""
    return sorted(searches, key=lambda search: -search.optimum.value)


def count_agreeing_searches(searches: Sequence[SwarmSearch]) -> int:
    """Return how many of `searches` are not significantly below the first."""
    return sum(_is_in_agreement(search.optimum, searches[0].optimum) for search in searches)


def is_confirmed(searches: list[SwarmSearch], needs_screening: bool) -> bool:
    """Return whether the best search is settled, and has been reached from enough starts."""
    return searches[0].is_settled and not needs_screening and _has_agreement(searches)


def is_exhausted(count: int, budget: int) -> bool:
    """Return whether the budget cannot pay for another run."""
    return budget - count < PASSES_PER_JOB


@dataclass(frozen=True)
class SwarmRounds:
    """The boxes of the rounds of IF2 on `likelihood`."""

    likelihood: SwarmLikelihood
    run: RunContext

    def run_rounds(
        self, searches: Sequence[SwarmSearch], budget: int, stops_early: bool
    ) -> poly.State:
        """Extend `searches` by `budget` passes, or fewer if it `stops_early`. Return the state."""
        searches = sort_searches(searches)
        state = {"searches": searches, "swarms": [], "optima": [], "count": 0, "budget": budget}
        state |= {"needs_screening": False, "extra_pass_count": 0}
        if searches[0].optimum.value == -math.inf or is_exhausted(0, budget):
            return state
        state["needs_screening"] = not _is_single_peak(searches)
        tick = poly.sequence(
            poly.box(
                self.choose_swarms, _FIELDS, ("swarms", "needs_screening", "extra_pass_count")
            ),
            poly.box(self.run_swarms, _FIELDS, ("searches", "optima", "count")),
        )
        return poly.run(poly.until(tick, *[is_confirmed] * stops_early, is_exhausted), state)

    def choose_swarms(
        self, searches: list[SwarmSearch], needs_screening: bool, extra_pass_count: int, count: int
    ) -> tuple[list[_PlannedSwarm], bool, int]:
        """Return the swarms of the next round: continued ones, and any from new starts."""
        key, has_agreement = self.run.derive_key("round", count), _has_agreement(searches)
        swarms: list[_PlannedSwarm] = [
            (search, self._create_continued_swarm(search.optimum, derive(key, rank)))
            for rank, search in enumerate(searches[: 1 if has_agreement else _CONTINUED_COUNT])
            if not search.is_settled and search.optimum.value > -math.inf
        ]
        needs_starts = not (has_agreement and needs_screening) and (
            not swarms or (_has_other_mode(searches) and not has_agreement)
        )
        if needs_starts or needs_screening:
            # Unless the starts disagree, a run only pays from a point that is already better.
            min_value = -math.inf if needs_starts else searches[0].optimum.value
            starts, screened_count = self._screen_starts(min_value, derive(key, "screening"))
            extra_pass_count += screened_count
            for index, start in enumerate(starts):
                swarms.append((None, self._create_local_swarm(start, derive(key, "local", index))))
        if needs_starts:
            centre, size = np.zeros(len(self.likelihood.space)), self.likelihood.particle_count
            swarm = create_swarm_state(centre, 1.0, size, _PASSES_PER_RUN, derive(key, "prior"))
            swarms.append((None, swarm))
        return swarms, False, extra_pass_count

    def run_swarms(
        self,
        swarms: list[_PlannedSwarm],
        searches: list[SwarmSearch],
        optima: list[LocalOptimum],
        count: int,
        budget: int,
    ) -> tuple[list[SwarmSearch], list[LocalOptimum], int]:
        """Run IF2 from as many of `swarms` as the budget allows, as independent jobs."""
        swarms = swarms[: (budget - count) // PASSES_PER_JOB]
        labels = (f"further IF2 run {len(optima) + index + 1}" for index in range(len(swarms)))
        new_optima: list[LocalOptimum] = self.run.run_jobs(
            [
                build_if2_job(self.likelihood, label, label, swarm, _EVALUATIONS_PER_RUN, self.run)
                for label, (_, swarm) in zip(labels, swarms, strict=True)
            ]
        )
        for (earlier, _), optimum in zip(swarms, new_optima, strict=True):
            searches = [search for search in searches if search is not earlier]
            searches.append(
                earlier.extend_with(optimum, _MAX_SETTLED_RISE_NATS)
                if earlier
                else SwarmSearch(optimum)
            )
        return sort_searches(searches), optima + new_optima, count + PASSES_PER_JOB * len(swarms)

    def _create_continued_swarm(self, optimum: LocalOptimum, key: int) -> poly.State:
        """Return a swarm around `optimum`, which is perturbed on the scale of each unknown."""
        sds, size = _REHEATING_FACTOR * estimate_scales(optimum), 2 * self.likelihood.particle_count
        min_sds = sds, _COOLING_FACTOR * sds
        return create_swarm_state(optimum.point, sds, size, _PASSES_PER_RUN, key, *min_sds)

    def _screen_starts(self, min_value: float, key: int) -> tuple[list[FloatArray], int]:
        """Return the best points above `min_value` in a sample of the prior, and the passes made.

        A swarm from the prior smooths out narrow peaks, which screening can find.
        """
        coarse = self.likelihood.copy_with_particle_count(_SCREENING_PARTICLE_COUNT)
        nanoseconds = coarse.pass_nanoseconds
        point_count = int(_SCREENING_NANOSECONDS / nanoseconds)
        point_count = min(max(point_count, _MIN_SCREENED_COUNT), _MAX_SCREENED_COUNT)
        evaluate_points = partial(_evaluate_points, coarse, key)
        shape = point_count, len(self.likelihood.space)
        points, values = screen_prior(evaluate_points, shape, nanoseconds, key, self.run)
        starts = points[select_starts(points, values, _SCREENED_START_COUNT)]
        # The highest of many coarse estimates are biased upward.
        precise_values = _evaluate_points(self.likelihood, derive(key, "precise"), starts)
        return list(starts[precise_values > min_value]), point_count + len(starts)

    def _create_local_swarm(self, start: FloatArray, key: int) -> poly.State:
        """Return a swarm around `start` that spans many scales, as the peak's width is unknown."""
        size, min_sds = self.likelihood.particle_count, (_MIN_LOCAL_SD, 0.5 * _MIN_LOCAL_SD)
        state = create_swarm_state(start, _MIN_LOCAL_SD, size, _PASSES_PER_RUN, key, *min_sds)
        exponents = make_generator(derive(key, "scales")).random((len(start), size))
        offsets = (state["swarm"] - start[:, None]) * (_MAX_LOCAL_SD / _MIN_LOCAL_SD) ** exponents
        return state | {"swarm": start[:, None] + offsets}


def _evaluate_points(likelihood: SwarmLikelihood, key: int, points: FloatArray) -> FloatArray:
    """Return estimates at the unconstrained `points`, with common random numbers."""
    return np.array(
        [likelihood(row, key) for row in likelihood.transform.to_constrained(points.T).T]
    )


def _is_in_agreement(optimum: LocalOptimum, best: LocalOptimum) -> bool:
    """Return whether `optimum` is within `AGREEMENT_NATS` of `best`, allowing for their noise."""
    error = math.hypot(optimum.standard_error, best.standard_error)
    return optimum.value + 2 * error >= best.value - AGREEMENT_NATS


def _is_single_peak(searches: Sequence[SwarmSearch]) -> bool:
    """Return whether all `searches` ended at about the same point."""
    points = np.array([search.optimum.point for search in searches])
    return bool(np.ptp(points.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE), axis=0).max() < _MAX_PEAK_WIDTH)


def _has_other_mode(searches: Sequence[SwarmSearch]) -> bool:
    """Return whether any of `searches` has settled significantly below the first."""
    settled = (search.optimum for search in searches if search.is_settled)
    return not all(_is_in_agreement(optimum, searches[0].optimum) for optimum in settled)


def _has_agreement(searches: Sequence[SwarmSearch]) -> bool:
    """Return whether two starts reached the best value, or three if there are several modes."""
    return count_agreeing_searches(searches) >= 2 + _has_other_mode(searches)
