"""A particle filter whose particles carry a copy of their state for each scenario.

Only the factual state is weighted. Each copy is resampled with it and advanced with the same random
key, so it has the noise that the data selected: it is a counterfactual of that very trajectory.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.continuous.stored_draws import ParameterDraw
from polyfilter.continuous.system import ModelProgram
from polyfilter.filters.fields import FIELDS, OBSERVATIONS
from polyfilter.filters.filter_pass import ParticleFilterSpec, run_pass
from polyfilter.random.streams import derive, make_generator
from polyfilter.stockflow.scenarios.interventions import NEVER
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.tape import TAPE_END_TIME, TAPE_FIRST_STEP


class ScenarioSchedule(NamedTuple):
    """The model `times` at which the interventions of the scenario `name` start and end.

    They are the values of the parameters at `parameter_indices`.
    """

    name: str
    parameter_indices: list[int]
    times: FloatArray


class _ScenarioCopies(NamedTuple):
    """The boxes, and the kernel `arguments` of each scenario's copy of the particles' rows.

    `thresholds` are each one's times, plus the tolerance within which times are equal.
    """

    program: ModelProgram
    schedules: Sequence[ScenarioSchedule]
    thresholds: list[FloatArray]
    arguments: list[Any]


class PairedPaths(NamedTuple):
    """Equally weighted `values` (scenarios, rows, variables and then streams, paths) of a series.

    `final_states` (scenarios, state variables, paths) are those at its last row.
    """

    values: FloatArray
    final_states: FloatArray


def draw_paired_paths(
    draw: ParameterDraw,
    series_index: int,
    schedules: Sequence[ScenarioSchedule],
    path_count: int,
    initial_states: FloatArray | None = None,
) -> PairedPaths | None:
    """Filter one series, and return its paths under `schedules`. The first is the baseline.

    Rows without measurements may continue `initial_states` (scenarios, state variables, paths).
    Return None if no particle explains the data.
    """
    bound, particle_count = draw.bound, draw.particle_count
    program, timeline = bound.get_program(), bound.timelines[series_index]
    layout, copy_count = program.layout, len(schedules)
    first_copy_row, width = len(layout.likelihood_names), layout.first_varying_row
    state = bound.create_filter_state(
        program,
        series_index,
        draw.values,
        draw.key,
        particle_count,
        history=True,
        extra_row_count=copy_count * width,
    )
    if initial_states is not None:
        copies = state["particles"][first_copy_row:].reshape(copy_count, width, particle_count)
        copies[:, : layout.state_row_count] = initial_states
        state["particles"][: layout.state_row_count] = initial_states[0]
        state["log_weights"][:], state["weights"][:] = -math.log(particle_count), 1 / particle_count
    # The copies predict final values, whatever the truncation of the data.
    complete = replace(timeline, rows=replace(timeline.rows, cutoff_time=-math.inf))
    parameters = draw.values[bound.parameters.entry_indices[series_index]]
    arguments = [
        program.build_kernel_arguments(parameters, complete, width, particle_count)
        for _ in schedules
    ]
    tolerance = timeline.rows.tolerance * timeline.rows.mapping.scale
    thresholds = [schedule.times + tolerance for schedule in schedules]
    state["copies"] = _ScenarioCopies(program, schedules, thresholds, arguments)
    row_cost = program.step_cost_nanoseconds * timeline.step_count / len(state["tape"])
    propagate, spec = _add_copies(program.propagate), ParticleFilterSpec(compiled=False)
    result = run_pass(propagate, program.weigh, state, row_cost, draw.execution, spec)
    for schedule, copy_arguments in zip(schedules, arguments, strict=True):
        if copy_arguments.error_records.any():
            particles = result.state["particles"]
            error = bound.system.build_domain_error(program, timeline, copy_arguments, particles)
            raise ModelDomainError(f"In the scenario '{schedule.name}': {error}")
    if result.collapse_row_index is not None:
        return None
    key = derive(draw.key, "paths", timeline.label)
    if initial_states is None:
        # Paths come in the order of their particles, and series are added up path by path.
        paths = result.draw_paths(path_count, key)[..., make_generator(key).permutation(path_count)]
    else:
        paths = result.history.particles
    paths = paths[:, first_copy_row:]
    paths = paths.reshape(len(paths), copy_count, width, path_count).swapaxes(0, 1)
    values = _select_reported_values(bound, timeline, state["tape"], paths)
    return PairedPaths(values, paths[:, -1, : layout.state_row_count])


def propagate_copies(
    key: int, particles: FloatArray, copies: _ScenarioCopies, row: FloatArray
) -> None:
    """Advance each scenario's copy of the state over `row`, and draw its observations."""
    program, particle_count = copies.program, particles.shape[1]
    shape = len(copies.schedules), program.layout.first_varying_row, particle_count
    blocks = particles[len(program.layout.likelihood_names) :].reshape(shape)
    log_weights = np.zeros(particle_count)
    for index, (schedule, arguments) in enumerate(
        zip(copies.schedules, copies.arguments, strict=True)
    ):
        # A time at the end of the row affects neither its steps nor its report.
        has_passed = copies.thresholds[index] < row[TAPE_END_TIME]
        if index and not has_passed.any():
            blocks[index] = blocks[0]
            continue
        arguments.values[schedule.parameter_indices] = np.where(has_passed, schedule.times, NEVER)
        state = {"key": key, "particles": blocks[index], "log_weights": log_weights}
        state["model"] = arguments
        state |= program.propagate.at(state)[1](row)
        program.observe.at(state)[1](row)


@poly.cache_on_lens
def _add_copies(propagate: poly.Lens) -> poly.Lens:
    """Return `propagate`, preceded by the box that advances the copies with the same key."""
    fields = FIELDS | {"copies": poly.Named("C")}
    return poly.sequence(poly.box(propagate_copies, fields, takes=("row", OBSERVATIONS)), propagate)


def _select_reported_values(
    bound: BoundModel, timeline: SeriesTimeline, tape: FloatArray, paths: FloatArray
) -> FloatArray:
    """Return the variables and streams of `paths` (scenarios, tape rows, ...) at the data rows.

    A flow is its total since the previous row, even across an unreported gap.
    """
    layout = bound.get_program().layout
    interval_ends = np.flatnonzero(np.append(tape[1:, TAPE_FIRST_STEP] == 0, True))
    paths = paths[:, interval_ends][:, :, [*layout.variable_rows, *layout.observation_rows]]
    rows = np.searchsorted(timeline.schedule.boundaries, timeline.times)
    values = paths[:, rows]
    flows = [
        index for index, name in enumerate(bound.variables) if name in bound.system.model.flows
    ]
    values[:, :, flows] = np.add.reduceat(paths[:, :, flows], np.append(0, rows[:-1] + 1), axis=1)
    return values
