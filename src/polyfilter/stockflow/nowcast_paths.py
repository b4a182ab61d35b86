"""Sample paths of final values, from the incomplete rows to the end of a forecast.

Each path continues the trajectory behind one nowcast draw, so totals have the covariance of both.
"""

from collections.abc import Sequence

import numpy as np

from polyfilter.continuous.forecast_origins import ForecastOrigins
from polyfilter.continuous.forecast_paths import simulate_forecast_paths
from polyfilter.continuous.stored_draws import ParameterDraw
from polyfilter.continuous.tables import find_due_reports
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.memory import require_memory
from polyfilter.protocols.forecast_samples import ForecastSamples, NowcastDraws
from polyfilter.protocols.options import ForecastOptions
from polyfilter.stockflow.nowcasts import bind_nowcast_terms, draw_series_nowcast


def simulate_final_values(
    draws: Sequence[ParameterDraw], options: ForecastOptions, run: RunContext
) -> ForecastSamples:
    """Return the observations over `options.horizon` with their `nowcasts`, and no states."""
    draws = bind_nowcast_terms(draws)
    bound = draws[0].bound
    by_series = [draw_series_nowcast(series, draws, run) for series in bound.split_by_series()]
    nowcasts = [nowcast for nowcast in by_series if nowcast]
    # A path has the same parameter draw in every series.
    indices = [
        index
        for index in range(len(draws))
        if all(nowcast and index in nowcast.ends for nowcast in by_series)
    ]
    if not indices:
        raise InputError(
            f"--since: the filter of the nowcast failed on {bound.data.source}, so the incomplete "
            "rows have no final values. Raise --particles, or widen the observation model."
        )
    paths_per_draw = len(nowcasts[0].ends[indices[0]].population.weights)
    path_count = paths_per_draw * len(indices)
    cell_count = options.horizon * len(nowcasts) * (len(bound.variables) + len(bound.streams))
    require_memory(32.0 * cell_count * path_count, "This forecast", "Shorten --horizon.")
    states = [
        (draws[index].values, {nowcast.rows.label: nowcast.ends[index] for nowcast in nowcasts})
        for index in indices
    ]
    future = bound.bind_forecast_horizon(options.horizon)
    origins = ForecastOrigins(list(states), len(states), [], None)
    paths = simulate_forecast_paths(future, origins, options.changes, path_count, run)
    paths.observations[~find_due_reports(future)] = np.nan
    final_values = {}
    for nowcast in nowcasts:
        is_kept = np.isin(list(nowcast.ends), indices).repeat(paths_per_draw)
        for index, column in enumerate(nowcast.columns):
            is_incomplete = nowcast.is_incomplete[:, index]
            values = nowcast.final_values[is_incomplete, index][:, is_kept]
            final_values[nowcast.rows.label, column] = NowcastDraws(
                nowcast.rows.times[is_incomplete], values
            )
    return ForecastSamples(
        future.data, (), paths.states[:, :0], bound.streams, paths.observations, final_values
    )
