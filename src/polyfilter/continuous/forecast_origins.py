"""The parameter vectors and final particles from which a forecast starts."""

import math
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.continuous.outputs import FilterCheckpoint
from polyfilter.continuous.posterior_update import PosteriorUpdater
from polyfilter.continuous.problem import DETERMINISTIC_MODEL_WARNING, ContinuousProblem
from polyfilter.continuous.replicate_records import restore_checkpoint
from polyfilter.continuous.state_estimation import estimate_states
from polyfilter.continuous.stored_draws import ParameterDraw, replay_filter
from polyfilter.continuous.tables import tabulate_means, tabulate_predictions, tabulate_statistics
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.options import StateOptions
from polyfilter.protocols.outputs import StateTables

_MIN_PAST_FIT_PARTICLE_COUNT = 1_000
# A forecast needs a filter that has not failed, and no precise log-likelihood. Series are filtered
# apart, so the variances of their errors add.
_TARGET_ERROR_PER_SERIES = 1.0


class ForecastOrigins(NamedTuple):
    """Equally weighted parameter vectors, each with its particles at the last row.

    A forecast from later rows, as in `backtest`, starts from any `continuation`.
    """

    states: list[tuple[FloatArray, FilterCheckpoint]]
    draw_count: int
    warnings: list[str]
    past_fit: StateTables | None
    continuation: Continuation | None = None


def find_filtered_origins(
    problem: ContinuousProblem,
    particle_count: int | None,
    replicate_count: int,
    previous: Continuation | None,
    run: RunContext,
) -> ForecastOrigins:
    """Filter at fixed parameters, and return each replicate's final particles to forecast from."""
    if previous and previous.filter_settings:
        run = run.copy_with_seed(previous.filter_settings.seed)
    target_error = _TARGET_ERROR_PER_SERIES * math.sqrt(len(problem.bound.labels))
    estimate = estimate_states(
        problem, particle_count, StateOptions(replicate_count), run, previous, target_error
    )
    assert estimate.continuation is not None
    model_state = estimate.continuation.model_state
    ends = [record["ends"] for record in model_state["tracks"] if record["ends"]]
    if not ends:
        raise InputError(f"There is nothing to forecast from. {estimate.warnings[0]}")
    states = [(problem.values, restore_checkpoint(end)) for end in ends]
    return ForecastOrigins(states, 1, estimate.warnings, estimate.tables, estimate.continuation)


def find_posterior_origins(updater: PosteriorUpdater) -> ForecastOrigins:
    """Return each updated posterior draw with its filter's final particles, to forecast from."""
    problem, updated = updater.problem, updater.update_draws()
    states = [
        (draw.values, output.checkpoint)
        for draw, output in zip(updated.draws, updated.outputs, strict=True)
        if output.checkpoint
    ]
    warnings = problem.warnings + [DETERMINISTIC_MODEL_WARNING] * (not problem.is_stochastic)
    best_index = int(np.argmax([output.log_likelihood for output in updated.outputs]))
    past_fit = _tabulate_past_fit(problem, updated.draws[best_index])
    settings = problem.build_filter_settings(None, 1, updater.run.seed)
    continuation = problem.build_continuation({"posterior": updated.source}, settings)
    return ForecastOrigins(states, len(states), warnings + updated.warnings, past_fit, continuation)


def _tabulate_past_fit(problem: ContinuousProblem, draw: ParameterDraw) -> StateTables | None:
    """Return the filtered states and predicted observations under `draw`; None if that fails."""
    draw = draw._replace(particle_count=max(draw.particle_count, _MIN_PAST_FIT_PARTICLE_COUNT))
    output, bound = replay_filter(draw, summaries=True, bands=True), problem.bound
    if output is None:
        return None

    def concatenate_statistics(name: str) -> FloatArray:
        """Return the statistics of the filter summary `name`, concatenated over all series."""
        return np.concatenate([getattr(series, name).statistics for series in output.series])

    filtered, observations = concatenate_statistics("filtered"), None
    if problem.can_observe:
        observations = tabulate_predictions(bound, concatenate_statistics("observations"))
    return StateTables(
        states=tabulate_means(bound.data, bound.variables, filtered),
        filtered_quantiles=tabulate_statistics(bound.data, bound.variables, filtered),
        observations=observations,
    )
