"""Paired sample paths of every scenario, over the data and a horizon after them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.parameter_draws import ParameterDraws, rebind_draw
from polyfilter.continuous.step_control import choose_step
from polyfilter.continuous.stored_draws import ParameterDraw, replay_filter
from polyfilter.continuous.tables import find_due_reports
from polyfilter.dataset import Dataset, replace_with_empty_rows
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.memory import require_memory
from polyfilter.random.streams import derive, make_generator
from polyfilter.stockflow.scenarios.interventions import (
    NEVER,
    Intervention,
    add_interventions,
    format_time_parameter_names,
)
from polyfilter.stockflow.scenarios.paired_filter import ScenarioSchedule, draw_paired_paths
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.steps import StepChoice

BASELINE_NAME = "baseline"
FIXED_FILTER_COUNT = 40
"""The number of independent filters at fixed parameters, since the paths of each one coalesce."""

_MIN_PATH_COUNT, _MAX_PATH_COUNT, _MAX_CELL_COUNT = 400, 4_000, 2e7
_MIN_PARTICLE_COUNT, _MAX_HISTORY_BYTES = 1_000, 5e8

type TimeConverter = Callable[[Intervention, str], float | None]


class ScenarioPaths(NamedTuple):
    """Paired `values` (scenarios, rows of all series, `variables` and then `streams`, paths).

    The `rows` hold no measurements. `is_due` (rows, streams) marks the reports, and `is_affected`
    (scenarios, rows) the rows after each scenario's first start.
    """

    names: list[str]
    rows: Dataset
    variables: tuple[str, ...]
    streams: tuple[str, ...]
    values: FloatArray
    is_due: BoolArray
    is_affected: BoolArray
    member_count: int
    warnings: list[str]


@dataclass(frozen=True)
class _PathSampler:
    """Draws `path_count` paths over the rows of `bound` and any `future`, for a parameter draw.

    Unless it `includes_past`, the rows of `bound` are only filtered.
    """

    bound: BoundModel
    future: BoundModel | None
    schedules: list[ScenarioSchedule]
    includes_past: bool
    path_count: int

    def draw_paths(self, draw: ParameterDraw) -> FloatArray | None:
        """Return paths as in `ScenarioPaths.values`, or None if the filter of `draw` fails."""
        draw = self._bind_draw(draw)
        if not self.includes_past and (output := replay_filter(draw)) is None:
            return None
        parts = []
        for index, label in enumerate(self.bound.labels):
            if self.includes_past:
                past = draw_paired_paths(draw, index, self.schedules, self.path_count)
                if past is None:
                    return None
                parts.append(past.values)
                states = past.final_states
            else:
                assert output is not None
                assert output.checkpoint is not None
                population = output.checkpoint[label].population
                generator = make_generator(derive(draw.key, "origins", label))
                ancestors = np.empty(self.path_count, np.int64)
                draw_systematic(population.weights, ancestors, generator.random())
                states = population.particles[:, generator.permutation(ancestors)][None]
            if self.future:
                parts.append(self._extend_paths(draw, index, states))
        return np.concatenate(parts, axis=1)

    def _extend_paths(self, draw: ParameterDraw, index: int, states: FloatArray) -> FloatArray:
        """Return the paths of series `index` over the horizon, from each of `states`."""
        assert self.future is not None
        key = derive(draw.key, "future")
        draw = draw._replace(bound=self.future, key=key, particle_count=self.path_count)
        future = draw_paired_paths(draw, index, self.schedules, self.path_count, states)
        assert future is not None, "Rows without measurements have no weights."
        return future.values

    def _bind_draw(self, draw: ParameterDraw) -> ParameterDraw:
        """Return `draw` for the model with interventions, with a suitable particle count."""
        bound, draw = self.bound, rebind_draw(draw, self.bound, self.path_count)
        if not self.includes_past:
            return draw
        row_count = max(len(timeline.schedule.boundaries) for timeline in bound.timelines)
        width = bound.get_program().layout.first_varying_row * (len(self.schedules) + 1)
        max_count = int(_MAX_HISTORY_BYTES / (8 * row_count * width))
        max_count = max(max_count, self.path_count, _MIN_PARTICLE_COUNT)
        return draw._replace(particle_count=min(draw.particle_count, max_count))


def simulate_scenarios(
    factual: BoundModel,
    scenarios: Mapping[str, Sequence[Intervention]],
    convert_time: TimeConverter,
    horizon: int | None,
    find_draws: Callable[[], ParameterDraws],
    run: RunContext,
) -> ScenarioPaths:
    """Return paths of the baseline and of `scenarios`, to `horizon` intervals after the rows.

    Without a `horizon`, `factual` has no measurements and its rows are simulated. `convert_time`
    returns the "start" or "end" of an intervention on the scale of the timelines.
    """
    interventions = [entry for entries in scenarios.values() for entry in entries]
    model = add_interventions(factual.system.model, interventions)
    bound = BoundModel(StockFlowSystem(model, step_choice=factual.system.step_choice), factual.data)
    parts = _add_horizon(bound, horizon)
    last_time = max(timeline.rows.end_time for timeline in bound.timelines)
    default_start = bound.timelines[0].rows.start_time if horizon is None else last_time
    schedules, starts = _build_schedules(parts[-1], scenarios, convert_time, default_start)
    includes_past = not horizon or float(starts.min()) < last_time
    path_count = _choose_path_count(parts[not includes_past :], len(schedules))
    found = find_draws()
    if bound.system.step_choice:
        values = rebind_draw(found.draws[0], bound, 1).values
        bound = bound.copy_with_step(_choose_common_step(parts, values, schedules[1:]))
        parts = _add_horizon(bound, horizon)
    is_random = bound.system.is_stochastic or bool(bound.streams)
    paths_per_draw = -(-path_count // len(found.draws)) if is_random else 1
    future = parts[1] if horizon else None
    sampler = _PathSampler(bound, future, schedules, includes_past, paths_per_draw)
    # The first runs on the main thread, so that Ctrl-C can interrupt its compilation.
    results = [sampler.draw_paths(found.draws[0])]
    results += run.map_tasks(sampler.draw_paths, found.draws[1:])
    if not (paths := [result for result in results if result is not None]):
        raise InputError(
            f"{factual.data.source}: no particle explains these data under {model.source}. "
            "Run `filter` to find the row, and fit the parameters or raise --particles."
        )
    rows, is_due = _join_rows(parts[not includes_past :])
    future_timelines = future.timelines if future else ()
    return ScenarioPaths(
        [schedule.name for schedule in schedules],
        rows,
        bound.variables,
        bound.streams,
        np.concatenate(paths, axis=3),
        is_due,
        np.concatenate([series.times for series in rows.series]) > starts[:, None],
        found.member_count,
        found.warnings + [text for line in future_timelines for text in line.schedule.warnings],
    )


def _add_horizon(bound: BoundModel, horizon: int | None) -> list[BoundModel]:
    """Return `bound`, and then its rows for any `horizon`."""
    return [bound, bound.bind_forecast_horizon(horizon)] if horizon else [bound]


def _build_schedules(
    last_part: BoundModel,
    scenarios: Mapping[str, Sequence[Intervention]],
    convert_time: TimeConverter,
    default_start: float,
) -> tuple[list[ScenarioSchedule], FloatArray]:
    """Return the schedules of the baseline and `scenarios`, and the time after which each applies.

    `last_part` has the last rows, before whose end every intervention must start.
    """
    rows, names = last_part.timelines[0].rows, last_part.parameters.parameter_names
    mapping, final_time = rows.mapping, max(line.rows.end_time for line in last_part.timelines)
    schedules, starts, numbers = (
        [ScenarioSchedule(BASELINE_NAME, [], np.empty(0))],
        [np.inf],
        count(),
    )
    for name, entries in scenarios.items():
        times: list[float] = []
        indices: list[int] = []
        for entry in entries:
            start, end = convert_time(entry, "start"), convert_time(entry, "end")
            start = default_start if start is None else start
            times += _validate_period(entry, start, end)
            if start >= final_time - rows.tolerance:
                raise InputError(
                    f"{entry.location}: it starts at {mapping.format_time(start)}, and the last "
                    f"row is at {mapping.format_time(final_time)}. Give an earlier start, or a "
                    "longer --horizon."
                )
            indices += map(names.index, format_time_parameter_names(next(numbers)))
        model_times = mapping.convert_to_model_time(np.array(times))
        # An intervention from the model's start also applies to the initial values.
        model_times[np.array(times) <= mapping.start_time + rows.tolerance] = -NEVER
        schedules.append(ScenarioSchedule(name, indices, model_times))
        starts.append(min(times) + rows.tolerance)
    return schedules, np.array(starts)


def _choose_path_count(parts: Sequence[BoundModel], scenario_count: int) -> int:
    """Return the number of paths over the rows of `parts`, after checking the memory for them."""
    bound = parts[0]
    if not (bound.system.is_stochastic or bound.streams or bound.parameters.unknowns):
        return 1
    cell_count = scenario_count * (len(bound.variables) + len(bound.streams))
    cell_count *= sum(len(timeline.times) for part in parts for timeline in part.timelines)
    path_count = int(np.clip(_MAX_CELL_COUNT / cell_count, _MIN_PATH_COUNT, _MAX_PATH_COUNT))
    require_memory(40.0 * cell_count * path_count, "These scenarios", "Compare fewer at a time.")
    return path_count


def _choose_common_step(
    parts: Sequence[BoundModel], values: FloatArray, schedules: Sequence[ScenarioSchedule]
) -> StepChoice:
    """Return a step that suits the baseline and all `schedules`, for a model that gives none."""
    bound = parts[0]
    assert bound.system.step_choice is not None
    choices = [bound.system.step_choice]
    # Rows without measurements have no inputs that are columns of the data.
    if not bound.system.model.data_inputs:
        bound = BoundModel(bound.system, _join_rows(parts)[0])
    for schedule in schedules:
        changed = values.copy()
        changed[bound.parameters.entry_indices[0, schedule.parameter_indices]] = schedule.times
        choices.append(choose_step(bound, changed))
    is_adaptive = all(choice.is_adaptive for choice in choices[1:])
    return StepChoice(min(choice.step for choice in choices), is_adaptive)


def _validate_period(intervention: Intervention, start: float, end: float | None) -> list[float]:
    """Return `start` and `end`, or raise `InputError` unless they are in that order."""
    if end is not None and end <= start:
        raise InputError(
            f"{intervention.location}: end must be after start, which by default is the last row."
        )
    return [start, NEVER if end is None else end]


def _join_rows(parts: Sequence[BoundModel]) -> tuple[Dataset, BoolArray]:
    """Return each series' rows in all of `parts`, and which reports (rows, streams) are due."""
    times, is_due = {}, []
    for series in zip(*(part.split_by_series() for part in parts), strict=True):
        times[series[0].labels[0]] = np.concatenate([part.timelines[0].times for part in series])
        is_due += [
            find_due_reports(part)
            if part.streams
            else np.empty((len(part.timelines[0].times), 0), bool)
            for part in series
        ]
    data = replace(parts[0].data, origin=parts[0].timelines[0].rows.mapping.origin)
    return replace_with_empty_rows(data, times), np.concatenate(is_due)
