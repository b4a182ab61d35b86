"""`forecast`: simulation from the particles at the last row, under one model or a posterior."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.forecast_origins import ForecastOrigins
from polyfilter.continuous.forecast_paths import choose_path_count, simulate_forecast_paths
from polyfilter.continuous.problem import NO_OBSERVE_WARNING, ContinuousProblem
from polyfilter.continuous.tables import (
    compute_draw_statistics,
    find_due_reports,
    tabulate_means,
    tabulate_observations,
    tabulate_statistics,
)
from polyfilter.errors import InputError, format_suggestion
from polyfilter.execution.context import RunContext
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.protocols.forecast_samples import (
    ForecastSamples,
    compute_sample_quantiles,
    format_quantile_name,
)
from polyfilter.protocols.options import Assignments, ForecastOptions
from polyfilter.protocols.outputs import Forecast, StateTables


def forecast_states(
    problem: ContinuousProblem,
    find_origins: Callable[[], ForecastOrigins],
    options: ForecastOptions,
    run: RunContext,
) -> Forecast:
    """Simulate `options.horizon` intervals from the states that `find_origins` returns."""
    bound = problem.bound
    path_count = choose_path_count(bound, options.horizon, options.min_path_count)
    # A wrong name, or inputs that end too soon, must be rejected before any long work.
    bound.parameters.build_values(options.changes)
    _validate_required_names(bound, options.required_names)
    future = bound.bind_forecast_horizon(options.horizon)
    origins = find_origins()
    paths = simulate_forecast_paths(future, origins, options.changes, path_count, run)
    states, observations = map(compute_draw_statistics, (paths.states, paths.observations))
    state_table = tabulate_statistics(future.data, bound.variables, states)
    observation_table = tabulate_observations(future, observations)
    is_due = find_due_reports(future)
    paths.observations[~is_due] = np.nan
    if levels := options.quantile_levels:
        observation_table = _replace_levels(observation_table, paths.observations[is_due], levels)
        state_table = _replace_levels(state_table, np.concatenate(paths.states), levels)
    warnings = origins.warnings + _list_unused_changes(bound, options.changes)
    warnings += [warning for line in future.timelines for warning in line.schedule.warnings]
    particle_count = len(next(iter(origins.states[0][1].values())).population.weights)
    return Forecast(
        filter_name=bound.filter_spec.name,
        particle_count=particle_count if bound.uses_particles else None,
        draw_count=origins.draw_count,
        tables=StateTables(
            states=tabulate_means(future.data, bound.variables, states),
            predicted_quantiles=state_table,
            observations=observation_table.dropna(subset="mean"),
        ),
        warnings=warnings + [NO_OBSERVE_WARNING] * (not problem.can_observe),
        definition=problem.definition,
        past_states=origins.past_fit.filtered_quantiles if origins.past_fit else None,
        past_observations=origins.past_fit.observations if origins.past_fit else None,
        samples=ForecastSamples(
            future.data, bound.variables, paths.states, bound.streams, paths.observations
        ),
        continuation=origins.continuation,
    )


def _validate_required_names(bound: BoundModel, names: Sequence[str]) -> None:
    """Raise `InputError` unless each of `names` is an observed column or a reported variable."""
    known_names = [*bound.streams, *bound.variables]
    for name in names:
        if name not in known_names:
            raise InputError(
                f"--threshold: '{name}' is not an observed column or a variable of the model. "
                f"{format_suggestion(name, known_names)}"
            )


def _replace_levels(
    table: pd.DataFrame, draws: FloatArray, levels: Sequence[float]
) -> pd.DataFrame:
    """Return `table` with the quantiles of `draws` (rows, draws) at `levels` instead."""
    names = list(map(format_quantile_name, levels))
    quantiles = pd.DataFrame(compute_sample_quantiles(draws, levels), columns=names)
    return pd.concat([table.iloc[:, : -len(QUANTILE_LEVELS)], quantiles], axis=1)


def _list_unused_changes(bound: BoundModel, changes: Assignments) -> list[str]:
    """Return a warning for each of `changes` that only affects initial values."""
    used, parameter_by_entry = (
        bound.system.names_used_in_forecasts,
        bound.parameters.parameter_by_entry,
    )
    return [
        f"--change {name}: nothing uses it after the start, so the forecast is as without it. To "
        "change an initial value, use --set."
        for name in changes
        if parameter_by_entry.get(name, name) not in used
    ]
