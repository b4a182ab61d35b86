"""The adaptive solver over one trajectory, and its discrete adjoint.

The forward sweep logs the state and time at each stage of each accepted step. The reverse sweep
holds the step sizes fixed, so the gradient is as accurate as the solution.
"""

import math

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu import adaptive_solver as solver
from polyfilter.backends.cpu import scalar_interpreter as scalar
from polyfilter.backends.cpu.adaptive_solver import STAGE_COUNT, WEIGHTS
from polyfilter.backends.cpu.scalar_interpreter import ScalarBytecode, execute_section
from polyfilter.compiler import inline_leaf, kernel
from polyfilter.timeline.tape import TAPE_FIRST_STEP, TAPE_STOP_STEP

DOMAIN_ERROR, LOG_OVERFLOW = -1, -2
LOGGED_STAGE_COUNT = STAGE_COUNT - 1
# A search needs less accuracy than a reported likelihood, and this saves 60% of the steps.
_TOLERANCE_FACTOR = 100.0

type Curves = tuple[FloatArray, IntArray]


def count_step_log_entries(variable_count: int) -> int:
    """Return the length of a step's log: each stage's variables and time, then the step size."""
    return LOGGED_STAGE_COUNT * (variable_count + 1) + 1


@kernel
def solve_interval(
    code: ScalarBytecode,
    section: int,
    row: FloatArray,
    curves: Curves,
    registers: FloatArray,
    log: FloatArray,
    offset: int,
) -> int:
    """Advance the variables of the step `section` over a tape `row`, and log from `offset`.

    Return the next offset, `DOMAIN_ERROR` or `LOG_OVERFLOW`. An empty `log` is not written.
    """
    stores = scalar.get_stores(code, section)
    count, first_offset = len(stores), offset
    # A row of `states` is a stage's variables, and then its time.
    states, slopes = np.empty((STAGE_COUNT, count + 1)), np.empty((STAGE_COUNT, count))
    for index in range(count):
        states[0, index] = registers[stores[index, 0]]
    flat_states = states.ravel()
    position, stop, step = row[TAPE_FIRST_STEP], row[TAPE_STOP_STEP], 1.0
    for attempt in range(solver.count_max_attempts(row)):
        is_last = position + solver.STRETCH_FACTOR * step >= stop
        step = stop - position if is_last else step
        for stage in range(1 if attempt else 0, STAGE_COUNT):
            _combine_slopes(states, slopes, stage, step)
            for index in range(count):
                registers[stores[index, 0]] = states[stage, index]
            states[stage, count] = solver.compute_stage_time(row, position, step, stage)
            registers[scalar.TIME_REGISTER] = states[stage, count]
            is_valid = execute_section(code, section, stage > 0, registers, curves[0], curves[1])
            if not is_valid and (stage == 0 or step <= solver.MIN_STEP):
                return DOMAIN_ERROR
            for index in range(count):
                slopes[stage, index] = registers[stores[index, 0]] - states[stage, index]
        error = _estimate_error(states, slopes, step) / _TOLERANCE_FACTOR
        if error <= 1.0 or step <= solver.MIN_STEP:
            if len(log):
                size = LOGGED_STAGE_COUNT * (count + 1)
                if offset + size + 2 > len(log):
                    return LOG_OVERFLOW
                for index in range(np.uint64(size)):
                    log[np.uint64(offset) + index] = flat_states[index]
                log[offset + size] = step
                offset += size + 1
            for index in range(count):
                registers[stores[index, 0]] = states[0, index] = states[-1, index]
                slopes[0, index] = slopes[-1, index]
            position, states[0, count] = position + step, states[-1, count]
            if is_last:
                if len(log):
                    log[offset] = first_offset
                return offset + (len(log) > 0)
        step = solver.choose_next_step(step, error)
    return DOMAIN_ERROR


@kernel
def reverse_interval(
    code: ScalarBytecode,
    section: int,
    adjoint_section: int,
    adjoint_registers: IntArray,
    curves: Curves,
    registers: FloatArray,
    log: FloatArray,
    offset: int,
) -> int:
    """Undo the `solve_interval` whose log ends at `offset`, and return where that log starts.

    `adjoint_registers` has the adjoint of each variable that `section` stores.
    """
    stores = scalar.get_stores(code, section)
    count, first_offset, is_repeated = len(stores), int(log[offset - 1]), False
    # The adjoint of each stage's state, of which the last is the step's result, and of a slope.
    adjoints, slope_adjoints = np.empty((STAGE_COUNT, count)), np.empty(count)
    for index in range(count):
        adjoints[-1, index] = registers[adjoint_registers[index]]
    offset -= 1
    while offset > first_offset:
        offset -= 1
        step = log[offset]
        for stage in range(LOGGED_STAGE_COUNT - 1, -1, -1):
            offset -= count + 1
            registers[scalar.TIME_REGISTER] = log[offset + count]
            for index in range(count):
                total = 0.0
                for later in range(stage + 1, STAGE_COUNT):
                    total += WEIGHTS[later, stage] * adjoints[later, index]
                registers[adjoint_registers[index]] = slope_adjoints[index] = step * total
                registers[stores[index, 0]] = log[offset + index]
            execute_section(code, adjoint_section, is_repeated, registers, curves[0], curves[1])
            is_repeated = True
            for index in range(count):
                adjoints[stage, index] = registers[adjoint_registers[index]] - slope_adjoints[index]
        for stage in range(LOGGED_STAGE_COUNT):
            for index in range(count):
                adjoints[-1, index] += adjoints[stage, index]
    for index in range(count):
        registers[adjoint_registers[index]] = adjoints[-1, index]
    return first_offset


@inline_leaf
def _combine_slopes(states: FloatArray, slopes: FloatArray, stage: int, step: float) -> None:
    """Write the variables at `stage` to `states`, from those at stage 0 and the `slopes`."""
    count = np.uint64(slopes.shape[1])
    for index in range(count):
        states[stage, index] = states[0, index]
    for earlier in range(np.uint64(stage)):
        weight = step * WEIGHTS[stage, earlier]
        for index in range(count):
            states[stage, index] += weight * slopes[earlier, index]


@inline_leaf
def _estimate_error(states: FloatArray, slopes: FloatArray, step: float) -> float:
    """Return the largest local error as a multiple of its tolerance, or infinity if undefined."""
    scale, largest = 1e-300, 0.0
    for index in range(slopes.shape[1]):
        scale = max(scale, abs(states[0, index]))
    for index in range(slopes.shape[1]):
        error = 0.0
        for stage in range(STAGE_COUNT):
            error += WEIGHTS[STAGE_COUNT, stage] * slopes[stage, index]
        start, end = states[0, index], states[-1, index]
        ratio = abs(step * error) / solver.compute_tolerance(start, end, scale)
        largest = max(largest, ratio) if math.isfinite(ratio + end) else math.inf
    return largest
