"""The boxes of a Python model, which call the user's functions on all the particles at once.

The functions travel in the field `model`, so one set of boxes serves every Python model, and no
cache of assembled filters keeps a model alive.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.filters import RESTART, box
from polyfilter.filters.fields import EMPTY_ROW_PLAN, RowPlan
from polyfilter.filters.trial_propagation import build_observation_preview
from polyfilter.own.functions import call_function, get_parameter_class
from polyfilter.own.likelihood import ColumnGroup, RowLikelihood
from polyfilter.own.model import OwnModel
from polyfilter.random.streams import derive, make_generator
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.steps import compute_step_time
from polyfilter.timeline.tape import (
    TAPE_END_TIME,
    TAPE_FIRST_STEP,
    TAPE_FIRST_STREAM,
    TAPE_START_TIME,
    TAPE_STEP_SIZE,
    TAPE_STOP_STEP,
    TapeLayout,
)

MODEL_FUNCTION_NAMES = ("initial", "step", "log_density", "log_cdf")

# The fields of `error_records`: the function's number in `MODEL_FUNCTION_NAMES`, counting from 1,
# and the time at which it returned an invalid value.
ERROR_FUNCTION_NUMBER, ERROR_TIME = range(2)


class PythonKernelArguments(NamedTuple):
    """The field `model` of the filter's state, for one series.

    The first `n_kept` rows of the particles are those of the `PythonLayout`. The
    `varying_parameters` follow, and override their `values`.
    """

    functions: OwnModel
    values: FloatArray
    n_kept: int
    varying_parameters: tuple[str, ...]
    error_records: FloatArray
    tape_layout: TapeLayout


class PythonLayout:
    """The `ParticleLayout` of a Python model.

    The rows are its variables; for each accumulating stream, what `totals` had added up in the
    stream's window before they last restarted; and the simulated observations.
    """

    def __init__(self, model: OwnModel, tape_layout: TapeLayout) -> None:
        carried_names = (
            f"{HIDDEN_NAME_PREFIX}earlier {total} for {model.observed[stream]}"
            for stream in tape_layout.accumulating_streams
            for total in model.totals
        )
        self.likelihood_names = self.stored_names = names = (*model.variables, *carried_names)
        self.state_row_count, self.first_varying_row = len(names), len(names) + len(model.observed)
        is_reported = [not name.startswith(HIDDEN_NAME_PREFIX) for name in names]
        self.variable_rows = np.flatnonzero(is_reported)
        self.observation_rows = np.arange(len(names), self.first_varying_row)


def propagate(
    key: int,
    particles: FloatArray,
    log_weights: FloatArray,
    model: PythonKernelArguments,
    row: FloatArray,
) -> int:
    """Call `initial` at a restart, and `step` for each step of `row`. Return the next key."""
    state, parameters = _unpack_particles(particles, model)
    functions, generator = model.functions, make_generator(derive(key, "move"))
    start_time, step_size = float(row[TAPE_START_TIME]), float(row[TAPE_STEP_SIZE])
    if row[RESTART]:
        arguments = state.shape[1], parameters, generator
        state[:] = call_function(functions, "initial", state.shape, *arguments)
        _record_error_unless(np.isfinite(state).all(), "initial", start_time, model, log_weights)
    if not row[TAPE_FIRST_STEP]:
        total_rows = _list_total_rows(functions)
        if model.tape_layout.accumulating_streams:
            carried = _get_carried_totals(particles, model)
            is_carried = row[model.tape_layout.first_value_column :, None, None]
            carried[:] = np.where(is_carried, carried + state[total_rows], 0.0)
        state[total_rows] = 0.0
    for index in range(int(row[TAPE_FIRST_STEP]), int(row[TAPE_STOP_STEP])):
        if model.error_records[ERROR_FUNCTION_NUMBER]:
            break
        time = compute_step_time(start_time, step_size, index)
        state[:] = call_function(
            functions, "step", state.shape, state, parameters, time, step_size, generator
        )
        _record_error_unless(np.isfinite(state).all(), "step", time, model, log_weights)
    return derive(key, "next")


def weigh(
    particles: FloatArray, log_weights: FloatArray, model: PythonKernelArguments, row: FloatArray
) -> None:
    """Add the log-likelihood of the measurements in `row`, if it has any, to `log_weights`."""
    layout, time = model.tape_layout, float(row[TAPE_END_TIME])
    values = row[TAPE_FIRST_STREAM : layout.first_value_column]
    if model.error_records[ERROR_FUNCTION_NUMBER]:
        log_weights[0] = math.nan
    elif not np.isnan(values).all():
        state, parameters = _unpack_particles(particles, model)
        groups = _group_columns(particles, model)
        likelihood = RowLikelihood(model.functions, state, groups, parameters, time)
        for name, addend in likelihood.iterate_terms(layout.terms, values):
            is_valid = addend < math.inf
            log_weights += np.where(is_valid, addend, 0.0)
            _record_error_unless(is_valid.all(), name, time, model, log_weights)


def observe(key: int, particles: FloatArray, model: PythonKernelArguments, row: FloatArray) -> int:
    """Write the draws of `observe`, or else NaN, to the observation rows. Return the next key."""
    state, parameters = _unpack_particles(particles, model)
    draws = particles[model.n_kept - len(model.functions.observed) : model.n_kept]
    draws[:] = math.nan
    if model.functions.observe and not model.error_records[ERROR_FUNCTION_NUMBER]:
        groups = [(np.ones(len(draws), bool), state), *_group_columns(particles, model)]
        for is_member, group_state in groups:
            generator, time = make_generator(derive(key, "measure")), float(row[TAPE_END_TIME])
            arguments = group_state.copy(), parameters, time, generator
            result = call_function(model.functions, "observe", draws.shape, *arguments)
            np.copyto(draws, result, where=is_member[:, None])
    return derive(key, "next")


class PythonProgram:
    """The `ModelProgram` of `model`, with the parameters `varying` by particle."""

    propagate, weigh, observe = box(propagate, "key"), box(weigh), box(observe, "key")
    preview = build_observation_preview(observe)
    step_overhead_nanoseconds = 0.0  # Python receives Ctrl-C between any two steps.

    def __init__(self, model: OwnModel, tape_layout: TapeLayout, varying: Sequence[str]) -> None:
        self.tape_layout = tape_layout
        self.model, self.varying_parameters = model, tuple(varying)
        self.layout = PythonLayout(model, tape_layout)
        self.step_cost_nanoseconds = 25.0 * len(model.variables)

    def find_partition(self, parameters: FloatArray, by_stratum: bool) -> None:
        """Return None, since the user's functions do not declare what they read."""

    def split_parameters(self, parameters: FloatArray, by_stratum: bool) -> None:
        """Return None, since the model has no partition."""

    def plan_rows(self, parameters: FloatArray) -> RowPlan:
        """Keep every row, since the user's functions cannot be analysed."""
        return EMPTY_ROW_PLAN

    def build_kernel_arguments(
        self,
        parameters: FloatArray,
        timeline: SeriesTimeline,
        n_kept: int,
        n_particles: int,
        row_plan: RowPlan = EMPTY_ROW_PLAN,
    ) -> PythonKernelArguments:
        """Return the user's functions, `parameters` and an empty error record, for one run."""
        return PythonKernelArguments(
            self.model, parameters, n_kept, self.varying_parameters, np.zeros(2), self.tape_layout
        )


def _unpack_particles(
    particles: FloatArray, model: PythonKernelArguments
) -> tuple[FloatArray, Any]:
    """Return a view of the state (variables, n), and the named tuple of the parameters.

    Parameters are always arrays (n), so that functions work unchanged when they vary.
    """
    names = tuple(model.functions.parameters)
    values = np.repeat(model.values[:, None], particles.shape[1], axis=1)
    for row, name in enumerate(model.varying_parameters, model.n_kept):
        values[names.index(name)] = particles[row]
    return particles[: len(model.functions.variables)], get_parameter_class(names)(*values)


def _list_total_rows(model: OwnModel) -> list[int]:
    """Return the index in `model.variables` of each accumulator in `model.totals`."""
    return [model.variables.index(name) for name in model.totals]


def _get_carried_totals(particles: FloatArray, model: PythonKernelArguments) -> FloatArray:
    """Return a view (accumulating streams, totals, n) of the totals that carry over."""
    first_row, total_count = len(model.functions.variables), len(model.functions.totals)
    stream_count = len(model.tape_layout.accumulating_streams)
    carried = particles[first_row : first_row + stream_count * total_count]
    return carried.reshape(stream_count, total_count, particles.shape[1], copy=False)


def _group_columns(particles: FloatArray, model: PythonKernelArguments) -> list[ColumnGroup]:
    """Return the columns whose totals began before the previous row, grouped by those totals."""
    if not (streams := model.tape_layout.accumulating_streams):
        return []
    functions, groups = model.functions, dict[bytes, ColumnGroup]()
    for stream, carried in zip(streams, _get_carried_totals(particles, model), strict=True):
        if carried.any():
            state = particles[: len(functions.variables)].copy()
            state[_list_total_rows(functions)] += carried
            empty_group = np.zeros(len(functions.observed), bool), state
            groups.setdefault(carried.tobytes(), empty_group)[0][stream] = True
    return list(groups.values())


def _record_error_unless(
    is_valid: Any, name: str, time: float, model: PythonKernelArguments, log_weights: FloatArray
) -> None:
    """Record an invalid result of the function `name`, and end the run with a NaN weight."""
    if not is_valid:
        model.error_records[:] = MODEL_FUNCTION_NAMES.index(name) + 1, time
        log_weights[0] = math.nan
