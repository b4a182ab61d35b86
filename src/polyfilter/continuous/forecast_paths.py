"""Simulation of sample paths from the particles at the last row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.forecast_origins import ForecastOrigins
from polyfilter.continuous.outputs import FilterCheckpoint
from polyfilter.execution.context import RunContext
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.filter_pass import ParticlePopulation
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.memory import require_memory
from polyfilter.protocols.options import Assignments
from polyfilter.random.streams import derive, make_generator

_MIN_PATH_COUNT, _MAX_PATH_COUNT, _MAX_CELL_COUNT = 1_000, 10_000, 2e7


class ForecastPaths(NamedTuple):
    """Equally weighted `states` and `observations` (rows of all series, names, paths).

    `member_indices` (paths) give the entry of `ForecastOrigins.states` that each path starts from.
    """

    states: FloatArray
    observations: FloatArray
    member_indices: IntArray


class _SimulationTask(NamedTuple):
    future: BoundModel
    values: FloatArray
    checkpoint: FilterCheckpoint
    path_count: int
    key: int
    execution: FilterExecutionOptions


def choose_path_count(bound: BoundModel, horizon: int, min_count: int = 0) -> int:
    """Return the number of paths to simulate over `horizon` intervals, at least `min_count`.

    Raise `InputError` if they do not fit in memory.
    """
    cell_count = horizon * len(bound.labels) * (len(bound.variables) + len(bound.streams) + 2)
    path_count = int(np.clip(_MAX_CELL_COUNT / cell_count, _MIN_PATH_COUNT, _MAX_PATH_COUNT))
    remedy = "Lower --paths." if min_count > path_count else "Shorten --horizon."
    path_count = max(path_count, min_count)
    require_memory(32.0 * cell_count * path_count, "This forecast", remedy)
    return path_count


def simulate_forecast_paths(
    future: BoundModel,
    origins: ForecastOrigins,
    changes: Assignments,
    path_count: int,
    run: RunContext,
) -> ForecastPaths:
    """Simulate at least `path_count` paths over the rows of `future`, under `changes`.

    Calls with the same `origins`, `path_count` and seed are paired: path i has the same
    parameter draw, initial particle and random key in each.
    """
    reporter = run.make_reporter("forecasting", sum(len(line.times) for line in future.timelines))
    paths_per_member = -(-path_count // len(origins.states))
    tasks = [
        _SimulationTask(
            future,
            future.parameters.build_values(changes, values),
            checkpoint,
            paths_per_member,
            run.derive_key("forecast", index),
            FilterExecutionOptions(1, reporter),
        )
        for index, (values, checkpoint) in enumerate(origins.states)
    ]
    # The first runs on the main thread, so that Ctrl-C can interrupt its compilation.
    paths = [_simulate_future(tasks[0]), *run.map_tasks(_simulate_future, tasks[1:])]
    states, observations = (np.concatenate(part, axis=2) for part in zip(*paths, strict=True))
    return ForecastPaths(states, observations, np.arange(len(tasks)).repeat(paths_per_member))


def _simulate_future(task: _SimulationTask) -> tuple[FloatArray, FloatArray]:
    """Resample the filter's final particles, and simulate them over the forecast horizon.

    Return paths of the states and of the observations (rows, names, paths).
    """
    ends = {}
    for label, end in task.checkpoint.items():
        ancestors = np.empty(task.path_count, np.int64)
        offset = make_generator(derive(task.key, label)).random()
        draw_systematic(end.population.weights, ancestors, offset)
        particles = end.population.particles[:, ancestors]
        population = ParticlePopulation.create_equally_weighted(particles, task.key)
        ends[label] = replace(end, population=population)
    future = task.future.copy_with_attributes(initial_checkpoint=ends)
    simulated = future.simulate_paths(task.values, task.key, task.path_count, task.execution)
    return (
        np.concatenate([series.state_paths for series in simulated]),
        np.concatenate([series.observation_paths for series in simulated]),
    )
