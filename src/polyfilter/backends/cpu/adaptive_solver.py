"""An adaptive solver for deterministic models: the Dormand-Prince 5(4) Runge-Kutta pair.

It has the interpreter's signature, and replaces only its loop over time steps. The step section
computes `x + dt * f(x, t)`, so subtracting `x` gives the slope of every stock and flow total.
The particles of a block share their step sizes.
"""

import math

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu import interpreter
from polyfilter.backends.cpu import kernel_abi as abi
from polyfilter.backends.cpu.interpreter import CompiledKernelArguments
from polyfilter.backends.cpu.kernel_abi import ROW_STRIDE
from polyfilter.compiler import BLOCK_SIZE, inline_leaf, leaf, share
from polyfilter.timeline.tape import (
    TAPE_END_TIME,
    TAPE_FIRST_STEP,
    TAPE_RESTART,
    TAPE_START_TIME,
    TAPE_STEP_SIZE,
    TAPE_STOP_STEP,
)

RELATIVE_TOLERANCE = 1e-9
MAX_ATTEMPT_COUNT = 50_000
"""The most steps, accepted or rejected, that the solver takes for each step of the tape."""
# This bounds the time for which one row blocks Ctrl-C.
_MAX_COUNTED_STEPS = 64
NO_CONVERGENCE = -1.0
"""The `ERROR_CHECK_NUMBER` of a block that needed more steps."""

STAGE_COUNT = 7
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
# Row `i` gives stage `i`. The last stage is the solution, and the row after it the error estimate.
WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
    ]
)
# The buffers after the stages' slopes: the state at the start of a step, and at the last stage.
_START, _END, _BUFFER_COUNT = range(STAGE_COUNT, STAGE_COUNT + 3)
# As a fraction of a particle's largest stock. It ends the pursuit of rounding errors.
_ABSOLUTE_TOLERANCE = 1e-18
# These two are in units of the tape's step size. The first lets a step cross a discontinuity. The
# second keeps stages off the ends of the interval, where inputs and thresholds in time change.
MIN_STEP, _END_MARGIN = 1e-11, 1e-8
STRETCH_FACTOR = 1.001
"""A step that this factor would take to the end of the interval is stretched to it."""


def count_extra_rows(stored_row_count: int, tape_width: int) -> int:
    """Return how many workspace rows the solver needs after the interpreter's."""
    return _BUFFER_COUNT * stored_row_count + 1 + -(-tape_width // ROW_STRIDE)


def get_solver_address() -> int:
    """Return the `address` for a `StockFlowBytecode`, compiling the solver if needed."""
    return interpreter.get_task_address(_solve_task)


@inline_leaf
def count_max_attempts(row: FloatArray) -> int:
    """Return the limit on accepted and rejected steps within a tape `row`."""
    step_count = int(row[TAPE_STOP_STEP] - row[TAPE_FIRST_STEP])
    return MAX_ATTEMPT_COUNT * min(max(step_count, 1), _MAX_COUNTED_STEPS) + 2 * step_count


@inline_leaf
def compute_stage_time(row: FloatArray, position: float, step: float, stage: int) -> float:
    """Return the model time of `stage`, in a `step` from `position` within a tape `row`."""
    node = max(position + _NODES[stage] * step, _END_MARGIN)
    node = min(node, row[TAPE_STOP_STEP] - _END_MARGIN)
    return np.float64(row[TAPE_START_TIME] + node * row[TAPE_STEP_SIZE])


@inline_leaf
def compute_tolerance(start: float, end: float, scale: float) -> float:
    """Return the local error allowed in a step from `start` to `end`, among stocks of `scale`."""
    return RELATIVE_TOLERANCE * max(abs(start), abs(end)) + _ABSOLUTE_TOLERANCE * scale


@inline_leaf
def choose_next_step(step: float, error: float) -> float:
    """Return the step size after a `step` whose `error` is a multiple of its tolerance."""
    factor: float = min(max(0.9 * error**-0.2, 0.2), 5.0)
    return min(max(factor * step, MIN_STEP), 1.0)


@leaf
def _solve_task(
    task: int,
    part: int,
    parts: int,
    key: int,
    particles: FloatArray,
    log_weights: FloatArray,
    model: CompiledKernelArguments,
    row: FloatArray,
) -> None:
    """Run `task` as the interpreter does, but solve the equations over the steps of `row`."""
    if task != interpreter.PROPAGATE or part >= len(model.workspaces):
        interpreter.interpret_task(task, part, parts, key, particles, log_weights, model, row)
        return
    workspace, code = model.workspaces[part], model.code
    row_offset = (code.n_rows - -(-len(row) // ROW_STRIDE)) * ROW_STRIDE
    empty_row = workspace[row_offset : row_offset + len(row)]
    for column in range(len(row)):
        empty_row[column] = row[column]
    # Without steps, the interpreter only starts the interval or reports at its end.
    empty_row[TAPE_STOP_STEP] = row[TAPE_FIRST_STEP]
    empty_row[TAPE_END_TIME] = row[TAPE_START_TIME] + row[TAPE_FIRST_STEP] * row[TAPE_STEP_SIZE]
    interpreter.interpret_task(task, part, parts, key, particles, log_weights, model, empty_row)
    start, stop = share(part, min(parts, len(model.workspaces)), particles.shape[1])
    buffers = workspace[row_offset - (_BUFFER_COUNT * code.n_stored + 1) * ROW_STRIDE : row_offset]
    for first in range(start, stop, BLOCK_SIZE):
        _solve_block(
            model, workspace, buffers, particles, first, min(BLOCK_SIZE, stop - first), row
        )
    empty_row[TAPE_RESTART], empty_row[TAPE_END_TIME] = 0.0, row[TAPE_END_TIME]
    empty_row[TAPE_FIRST_STEP] = empty_row[TAPE_STOP_STEP] = 1.0
    interpreter.interpret_task(task, part, parts, key, particles, log_weights, model, empty_row)


@inline_leaf
def _solve_block(
    model: CompiledKernelArguments,
    workspace: FloatArray,
    buffers: FloatArray,
    particles: FloatArray,
    first: int,
    particle_count: int,
    row: FloatArray,
) -> None:
    """Advance `particle_count` particles from `first`, solving once if they are all the same."""
    row_count, lane_count = min(model.n_kept, model.code.n_stored), 1
    for source in range(model.n_kept + model.code.n_varying):
        is_input = source < model.code.n_stocks or source >= model.n_kept
        for lane in range(particle_count if is_input else 0):
            if particles[source, first + lane] != particles[source, first]:
                lane_count = particle_count
    interpreter.load_block(model, workspace, particles, row_count, first, lane_count)
    _integrate_block(model, workspace, buffers, row_count, first, lane_count, row)
    for variable in range(row_count):
        offset = (_START * row_count + variable) * lane_count
        for lane in range(particle_count):
            particles[variable, first + lane] = buffers[offset + min(lane, lane_count - 1)]


@leaf
def _integrate_block(
    model: CompiledKernelArguments,
    workspace: FloatArray,
    buffers: FloatArray,
    row_count: int,
    first: int,
    lane_count: int,
    row: FloatArray,
) -> None:
    """Solve from the leading rows of `workspace`, into the buffer `_START`.

    Positions and step sizes are in units of the tape's step size, which no step exceeds.
    """
    size, record = row_count * lane_count, model.error_records[first // BLOCK_SIZE]
    start, end = buffers[_START * size :], buffers[_END * size :]
    for variable in range(row_count):
        for lane in range(lane_count):
            start[variable * lane_count + lane] = workspace[variable * ROW_STRIDE + lane]
    position, stop, step, attempt_count = row[TAPE_FIRST_STEP], row[TAPE_STOP_STEP], 1.0, 0
    first_stage = 0
    while position < stop and not record[abi.ERROR_CHECK_NUMBER]:
        is_last = position + STRETCH_FACTOR * step >= stop
        step = stop - position if is_last else step
        for stage in range(first_stage, STAGE_COUNT):
            _combine_slopes(buffers, size, stage, step, end)
            for index in range(size):
                end[index] += start[index]
            time = compute_stage_time(row, position, step, stage)
            # Only an accepted state must lie in the model's domain.
            checks_domains = stage == 0 or step <= MIN_STEP
            slopes = buffers[stage * size :]
            _evaluate_slopes(
                model, workspace, end, slopes, row_count, first, lane_count, time, checks_domains
            )
        error = _estimate_error(buffers, model.code.n_stocks, row_count, lane_count, step)
        if error <= 1.0 or step <= MIN_STEP:
            position = stop if is_last else position + step
            for index in range(size):
                start[index] = end[index]
                buffers[index] = buffers[(STAGE_COUNT - 1) * size + index]
        step, first_stage = choose_next_step(step, error), 1
        attempt_count += 1
        if attempt_count >= count_max_attempts(row):
            record[abi.ERROR_CHECK_NUMBER] = NO_CONVERGENCE
            record[abi.ERROR_TIME] = row[TAPE_START_TIME] + position * row[TAPE_STEP_SIZE]


@inline_leaf
def _combine_slopes(
    buffers: FloatArray, size: int, weight_row: int, step: float, out: FloatArray
) -> None:
    """Write `step` times the slopes, weighted by row `weight_row` of `WEIGHTS`, to `out`."""
    for index in range(size):
        out[index] = 0.0
    for stage in range(min(weight_row, STAGE_COUNT)):
        weight, slopes = step * WEIGHTS[weight_row, stage], buffers[stage * size :]
        for index in range(size):
            out[index] += weight * slopes[index]


@inline_leaf
def _evaluate_slopes(
    model: CompiledKernelArguments,
    workspace: FloatArray,
    state: FloatArray,
    slopes: FloatArray,
    row_count: int,
    first: int,
    lane_count: int,
    time: float,
    checks_domains: bool,
) -> None:
    """Write the change that one Euler step makes to `state` (rows * lanes) at `time`."""
    for variable in range(row_count):
        values, target = state[variable * lane_count :], workspace[variable * ROW_STRIDE :]
        for lane in range(lane_count):
            target[lane] = values[lane]
    workspace[model.code.n_rows * ROW_STRIDE + abi.TIME_REGISTER] = time
    bounds = model.code.sections[abi.SECTION_STEP, 0], model.code.sections[abi.SECTION_STEP, 2]
    interpreter.execute_instructions(
        model, bounds, workspace, first, lane_count, time, 0, checks_domains
    )
    for variable in range(row_count):
        values, result = state[variable * lane_count :], workspace[variable * ROW_STRIDE :]
        target = slopes[variable * lane_count :]
        for lane in range(lane_count):
            target[lane] = result[lane] - values[lane]


@inline_leaf
def _estimate_error(
    buffers: FloatArray, stock_count: int, row_count: int, lane_count: int, step: float
) -> float:
    """Return the largest local error as a multiple of its tolerance, or infinity if undefined.

    A value that was undefined at the start of the step, as a reported variable may be, is skipped.
    """
    size, largest = row_count * lane_count, 0.0
    start, end = buffers[_START * size :], buffers[_END * size :]
    for lane in range(lane_count):
        scale = 1e-300
        for index in range(lane, stock_count * lane_count, lane_count):
            scale = max(scale, abs(start[index])) if math.isfinite(start[index]) else scale
        for index in range(lane, size, lane_count):
            error = 0.0
            for stage in range(STAGE_COUNT):
                error += WEIGHTS[STAGE_COUNT, stage] * buffers[stage * size + index]
            ratio = abs(step * error) / compute_tolerance(start[index], end[index], scale)
            if math.isfinite(start[index]):
                largest = max(largest, ratio) if math.isfinite(ratio + end[index]) else math.inf
    return largest
