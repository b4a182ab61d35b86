"""Nowcasts: the final values of right-truncated columns, given all the data so far.

The filter's ancestral trajectories give paths of each column's distribution and completeness. The
part of a value that is not yet reported is then drawn conditionally on the reported part.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import SeriesEndState
from polyfilter.continuous.parameter_draws import rebind_draw
from polyfilter.continuous.stored_draws import ParameterDraw, replay_filter
from polyfilter.continuous.tables import compute_draw_statistics, tabulate_statistics
from polyfilter.dataset import TimeSeries
from polyfilter.execution.context import RunContext
from polyfilter.filters.filter_pass import ParticlePopulation
from polyfilter.random.streams import make_generator
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.stockflow.reporting import MAX_LIST_LENGTH
from polyfilter.stockflow.system import StockFlowSystem

_PATH_COUNT, _MIN_PARTICLE_COUNT, _MAX_HISTORY_BYTES = 4_000, 1_000, 4e8
# A row is in the table if its completeness differs from 1 by more than this.
_COMPLETENESS_TOLERANCE = 1e-3


class SeriesNowcast(NamedTuple):
    """Draws of the `final_values` (rows, `columns`, paths) of the recent `rows` of a series.

    `reported`, `completeness` and `is_incomplete` are (rows, columns). `ends` has the last states
    of the paths, by the index of each parameter draw whose filter succeeded, in the paths' order.
    """

    rows: TimeSeries
    columns: list[str]
    final_values: FloatArray
    reported: FloatArray
    completeness: FloatArray
    is_incomplete: BoolArray
    ends: dict[int, SeriesEndState]


def tabulate_nowcast(draws: Sequence[ParameterDraw], run: RunContext) -> pd.DataFrame | None:
    """Return the statistics of each incomplete value's final value, over equally weighted `draws`.

    Return None if the data are impossible under all of them.
    """
    draws, tables = bind_nowcast_terms(draws), []
    # One series at a time, since the paths of all of them could fill the memory.
    for bound in draws[0].bound.split_by_series():
        if (nowcast := draw_series_nowcast(bound, draws, run)) is None:
            return None
        rows = replace(bound.data, series=(nowcast.rows,))
        statistics = compute_draw_statistics(nowcast.final_values)
        table = tabulate_statistics(rows, nowcast.columns, statistics).assign(
            observed=nowcast.reported.ravel(), completeness=nowcast.completeness.ravel()
        )
        tables.append(table.iloc[np.flatnonzero(nowcast.is_incomplete)])
    return pd.concat(tables, ignore_index=True)


def bind_nowcast_terms(draws: Sequence[ParameterDraw]) -> list[ParameterDraw]:
    """Return `draws` for the bootstrap filter of their model, which reports its nowcast terms."""
    model = draws[0].bound.system.model
    equations = StockFlowEquations(model, reports_nowcast_terms=True)
    system = StockFlowSystem(model, equations, draws[0].bound.system.step_choice)
    bound = BoundModel(system, draws[0].bound.data)
    return [rebind_draw(draw, bound, 1) for draw in draws]


def draw_series_nowcast(
    bound: BoundModel, draws: Sequence[ParameterDraw], run: RunContext
) -> SeriesNowcast | None:
    """Return the nowcast of the one series of `bound`, or None if the filter fails for all `draws`.

    `draws` come from `bind_nowcast_terms`, and `bound` is a series of their model.
    """
    smooth = partial(_smooth_recent_rows, bound, -(-_PATH_COUNT // len(draws)))
    # The first runs on the main thread, so that Ctrl-C can interrupt its compilation.
    results = [smooth(draws[0]), *run.map_tasks(smooth, draws[1:])]
    if not (ends := {index: result[1] for index, result in enumerate(results) if result}):
        return None
    terms = np.concatenate([result[0] for result in results if result], axis=2).swapaxes(0, 1)
    generator = make_generator(run.derive_key("nowcast", *bound.labels))
    return _draw_recent_rows(bound, terms, ends, generator)


def draw_final_values(
    family: str,
    arguments: Sequence[FloatArray],
    completeness: FloatArray,
    reported: FloatArray,
    generator: np.random.Generator,
) -> FloatArray:
    """Draw values of the distribution `family`, given the fraction of them that is `reported`.

    The arrays broadcast. A NaN in `reported` gives an unconditional draw.
    """
    is_known = ~np.isnan(reported) & (completeness > 0)
    fraction, known = np.where(is_known, completeness, 0.0), np.where(is_known, reported, 0.0)
    return np.asarray(_FINAL_VALUE_SAMPLERS[family](generator, fraction, known, *arguments), float)


def _smooth_recent_rows(
    bound: BoundModel, path_count: int, draw: ParameterDraw
) -> tuple[FloatArray, SeriesEndState] | None:
    """Return one series' paths (recent rows, variables, `path_count`) and their last states.

    Return None if the filter fails.
    """
    row_count = len(bound.timelines[0].schedule.boundaries)
    particle_bytes = 8 * row_count * bound.get_program().layout.first_varying_row
    max_particle_count = max(int(_MAX_HISTORY_BYTES / particle_bytes), _MIN_PARTICLE_COUNT)
    draw = draw._replace(bound=bound, particle_count=min(draw.particle_count, max_particle_count))
    output = replay_filter(draw, path_count=path_count)
    if output is None or output.checkpoint is None:
        return None
    (series,) = output.series
    population = ParticlePopulation.create_equally_weighted(
        np.asarray(series.path_end_states), draw.key
    )
    end = replace(output.checkpoint[series.label], population=population)
    return np.asarray(series.paths)[-MAX_LIST_LENGTH:].copy(), end


def _draw_recent_rows(
    bound: BoundModel,
    terms: FloatArray,
    ends: dict[int, SeriesEndState],
    generator: np.random.Generator,
) -> SeriesNowcast:
    """Return the nowcast of the one series of `bound`, from `terms` (names, recent rows, paths)."""
    equations = cast(StockFlowSystem, bound.system).equations
    (timeline,), by_name = bound.timelines, dict(zip(bound.variables, terms, strict=True))
    columns = list(equations.nowcast_terms)
    streams = [bound.streams.index(column) for column in columns]
    completeness = np.column_stack(
        [by_name[next(iter(names))].mean(axis=1) for names in equations.nowcast_terms.values()]
    )
    is_due = np.column_stack([timeline.schedule.columns[stream].is_due for stream in streams])
    is_shown = is_due[-len(completeness) :] & (np.abs(completeness - 1) > _COMPLETENESS_TOLERANCE)
    row_count = len(is_shown) - int(is_shown.any(axis=1).argmax())
    recent = slice(-row_count, None)
    values, censoring, _ = timeline.measurements
    reported = np.where(censoring[recent, 0], np.nan, values[recent, 0])[:, streams]
    finals = []
    for column, known in zip(columns, reported.T, strict=True):
        fraction, *arguments = (by_name[name][recent] for name in equations.nowcast_terms[column])
        family = equations.observations[column].distribution
        finals.append(draw_final_values(family, arguments, fraction, known[:, None], generator))
    rows, final_values = timeline.rows.series.select_rows(recent), np.stack(finals, axis=1)
    return SeriesNowcast(
        rows, columns, final_values, reported, completeness[recent], is_shown[recent], ends
    )


def _add_unreported(
    generator: np.random.Generator, fraction: FloatArray, known: FloatArray, mean: FloatArray
) -> FloatArray:
    """Return `known` plus the rest of a Poisson count, or thinned if `fraction` exceeds 1."""
    kept = generator.binomial(known.astype(np.int64), 1 / np.maximum(fraction, 1.0))
    return np.asarray(kept + generator.poisson(mean * np.maximum(1 - fraction, 0.0)))


def _draw_negative_binomial(
    generator: np.random.Generator,
    fraction: FloatArray,
    known: FloatArray,
    mean: FloatArray,
    size: FloatArray,
) -> FloatArray:
    """Draw the gamma-distributed rate of the count given `known`, and then the count."""
    size = np.clip(size, 1e-300, 1e300)
    multiplier = generator.standard_gamma(size + known) / (size + fraction * mean)
    return _add_unreported(generator, fraction, known, mean * multiplier)


def _draw_binomial(
    generator: np.random.Generator,
    fraction: FloatArray,
    known: FloatArray,
    trial_count: FloatArray,
    probability: FloatArray,
) -> FloatArray:
    """Add the successes among the trials that have no reported one."""
    unreported = probability * np.maximum(1 - fraction, 0.0)
    conditional = unreported / np.maximum(1 - probability * fraction, 1e-300)
    remaining = np.maximum(np.rint(trial_count) - known, 0).astype(np.int64)
    kept = _add_unreported(generator, fraction, known, np.zeros_like(known))
    return kept + generator.binomial(remaining, np.minimum(conditional, 1.0))


def _draw_normal(
    generator: np.random.Generator,
    fraction: FloatArray,
    known: FloatArray,
    mean: FloatArray,
    sd: FloatArray,
) -> FloatArray:
    """Condition a normal value on `known`, which has the variance of its binomial thinning."""
    signal = fraction * sd**2
    gain = signal / np.maximum(fraction * (signal + np.abs((1 - fraction) * mean)), 1e-300)
    conditional_sd = sd * np.sqrt(np.maximum(1 - gain * fraction, 0.0))
    return generator.normal(mean + gain * (known - fraction * mean), conditional_sd)


def _rescale(fraction: FloatArray, known: FloatArray, unconditional: FloatArray) -> FloatArray:
    """Return `known` divided by `fraction`, or `unconditional` where nothing is known."""
    return np.where(fraction > 0, known / np.maximum(fraction, 1e-300), unconditional)


_FINAL_VALUE_SAMPLERS: dict[str, Callable[..., FloatArray]] = {
    "poisson": _add_unreported,
    "negative_binomial": _draw_negative_binomial,
    "binomial": _draw_binomial,
    "normal": _draw_normal,
    "rounded_normal": lambda *arguments: np.maximum(np.rint(_draw_normal(*arguments)), 0.0),
    "log_normal": lambda generator, fraction, known, *arguments: _rescale(
        fraction, known, generator.lognormal(*arguments)
    ),
    "gamma": lambda generator, fraction, known, *arguments: _rescale(
        fraction, known, generator.gamma(*arguments)
    ),
}
