"""Global maximisation of an exact likelihood, by rounds of screening and local searches.

until(sequence(screen_starts, run_searches), is_confirmed, is_exhausted)
"""

import math
from functools import partial

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job, StateCallback
from polyfilter.inference.quasi_newton import build_quasi_newton_machine, create_search_state
from polyfilter.inference.start_screening import screen_prior, select_starts
from polyfilter.inference.trace import COUNT
from polyfilter.protocols.exact_likelihood import ExactLikelihood
from polyfilter.protocols.targets import ProgressReporter

AGREEMENT_NATS = 0.5
_FIRST_START_COUNT, _MAX_START_COUNT, _MIN_AGREEING_COUNT = 8, 64, 3
# The first round suffices if this fraction of its starts agree.
_UNIMODAL_FRACTION = 0.75
_FIRST_SCREENING_NANOSECONDS, _MIN_SCREENED_COUNT, _MAX_SCREENED_COUNT = 4e8, 128, 2_048
_DEFAULT_NANOSECONDS, _MAX_DEFAULT_BUDGET = 1.2e11, 200_000
_MAX_IMPOSSIBLE_ROUNDS = 2

_FIELDS: dict[str, poly.Set] = {
    "starts": poly.Named("Θ*"),
    "screenings": poly.Named("(Θ* × ℝ*)*"),  # The points and values of each round.
    "rounds": poly.Named("Search**"),  # The final states of each round's searches.
    "count": COUNT,
    "budget": COUNT,
}


def count_search_evaluations(likelihood: ExactLikelihood) -> int:
    """Return the evaluations that a typical local search of `likelihood` needs."""
    return (10 if likelihood.is_continuous else 40) * (len(likelihood.names) + 10)


def run_multistart(
    likelihood: ExactLikelihood, budget: int | None, run: RunContext, min_round_count: int = 1
) -> poly.State:
    """Return the last state of a search that spends all of `budget`.

    Without a budget, it stops once the maximum is confirmed, after at least `min_round_count`.
    """
    timed_count = int(_DEFAULT_NANOSECONDS / likelihood.gradient_nanoseconds)
    default_budget = max(
        min(timed_count, _MAX_DEFAULT_BUDGET),
        2 * _FIRST_START_COUNT * count_search_evaluations(likelihood),
    )
    total = budget or default_budget
    state = {"starts": [], "screenings": [], "rounds": [], "count": 0, "budget": total}
    gradient_count = _FIRST_START_COUNT * count_search_evaluations(likelihood)
    likelihood = likelihood.prepare_gradients(budget or gradient_count)
    # Compile on the main thread, because worker threads do not receive KeyboardInterrupt.
    likelihood.compute_gradient(likelihood.start)
    machine = build_multistart_machine(likelihood, math.inf if budget else min_round_count, run)
    return poly.run(machine, state)


def build_multistart_machine(
    likelihood: ExactLikelihood, min_round_count: float, run: RunContext
) -> poly.Lens:
    """Return the machine whose tick is one round, with twice the starts of the last.

    It makes at least `min_round_count` rounds, if the budget allows.
    """

    def screen_starts(
        screenings: list[tuple[FloatArray, FloatArray]], count: int, budget: int
    ) -> tuple[object, ...]:
        """Choose starts: the model's values, the best of a sample of the prior, and random ones."""
        round_index, nanoseconds = len(screenings), likelihood.gradient_nanoseconds
        first_count = int(_FIRST_SCREENING_NANOSECONDS / nanoseconds)
        first_count = min(max(first_count, _MIN_SCREENED_COUNT), _MAX_SCREENED_COUNT)
        point_count = max(min(first_count * 4**round_index, (budget - count) // 4), 1)
        points, values = screen_prior(
            likelihood.evaluate_points,
            (point_count, len(likelihood.names)),
            nanoseconds,
            run.derive_key("screening", round_index),
            run,
        )
        count += point_count
        start_count = min(_FIRST_START_COUNT * 2**round_index, _MAX_START_COUNT)
        start_count = max(
            min(start_count, (budget - count) // count_search_evaluations(likelihood)), 1
        )
        indices = select_starts(points, values, math.ceil(0.75 * start_count))
        indices += np.flatnonzero(values > -math.inf)[:start_count].tolist()
        starts = [likelihood.start] * (round_index == 0) + list(
            points[list(dict.fromkeys(indices))]
        )
        return starts[:start_count], [*screenings, (points, values)], count

    def run_searches(
        starts: list[FloatArray], rounds: list[list[poly.State]], count: int, budget: int
    ) -> tuple[object, ...]:
        """Run a local search from each of `starts`, as independent jobs."""
        share = min(
            (budget - count) // max(len(starts), 1), 20 * count_search_evaluations(likelihood)
        )
        jobs = []
        for number, start in enumerate(starts, 1 + sum(map(len, rounds))):
            label = f"L-BFGS run {number}"
            advance = partial(run_local_search, likelihood, run.make_reporter(label, None))
            jobs.append(Job(label, advance, create_search_state(start, share)))
        searches = run.run_jobs(jobs)
        return [*rounds, searches], count + sum(search["count"] for search in searches)

    def is_exhausted(rounds: list[list[poly.State]], count: int, budget: int) -> bool:
        """Return whether the budget cannot pay for another search, or no start is possible."""
        if len(rounds) >= _MAX_IMPOSSIBLE_ROUNDS and _find_maximum(rounds) == -math.inf:
            return True
        return bool(rounds) and budget - count < 2 * count_search_evaluations(likelihood)

    def is_finished(rounds: list[list[poly.State]]) -> bool:
        """Return whether enough rounds have run, and the maximum is confirmed."""
        return len(rounds) >= min_round_count and is_confirmed(rounds)

    tick = poly.sequence(
        poly.box(screen_starts, _FIELDS, ("starts", "screenings", "count")),
        poly.box(run_searches, _FIELDS, ("rounds", "count")),
    )
    return poly.until(tick, is_finished, is_exhausted)


def run_local_search(
    likelihood: ExactLikelihood,
    report: ProgressReporter,
    state: poly.State,
    callback: StateCallback | None = None,
) -> poly.State:
    """Run the quasi-Newton machine from `state`, and return its final state."""
    return poly.run(build_quasi_newton_machine(likelihood, report), state, callback)


def list_agreeing_searches(rounds: list[list[poly.State]]) -> list[poly.State]:
    """Return the searches of `rounds` that ended within `AGREEMENT_NATS` of the best."""
    threshold = _find_maximum(rounds) - AGREEMENT_NATS
    searches = (search for searches in rounds for search in searches)
    return [search for search in searches if search["values"].max() > threshold]


def is_confirmed(rounds: list[list[poly.State]]) -> bool:
    """Return whether most starts agree, or several do and a larger round found nothing better."""
    agreeing = list_agreeing_searches(rounds)
    if len(agreeing) < _MIN_AGREEING_COUNT or not any(search["converged"] for search in agreeing):
        return False
    if len(agreeing) >= _UNIMODAL_FRACTION * sum(map(len, rounds)):
        return True
    return _find_maximum(rounds[:-1]) > _find_maximum(rounds) - AGREEMENT_NATS


def _find_maximum(rounds: list[list[poly.State]]) -> float:
    """Return the highest log-likelihood that any search of `rounds` evaluated."""
    maxima = (float(search["values"].max()) for searches in rounds for search in searches)
    return max(maxima, default=-math.inf)
