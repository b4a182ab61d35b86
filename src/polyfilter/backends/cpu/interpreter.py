"""The bytecode interpreter, and its stages `propagate`, `weigh`, `observe` and `preview`.

A block of particles is copied into the workspace, advanced through every step of an interval while
it is in the cache, and copied back. Each instruction is a vectorised loop over the block, which
amortises the cost of dispatch.
"""

import math
from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu import kernel_abi as abi
from polyfilter.backends.cpu import kernel_addresses
from polyfilter.backends.cpu.kernel_abi import (
    FIELD_FIRST_ARGUMENT,
    ROW_STRIDE,
    StockFlowBytecode,
    StockFlowKernelArguments,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.compiler import BLOCK_SIZE, Stage, inline_leaf, lanes, leaf, parallel_stage, share
from polyfilter.compiler.lanes import LANE_COUNT
from polyfilter.random.streams import split
from polyfilter.timeline.tape import (
    TAPE_END_TIME,
    TAPE_FIRST_STEP,
    TAPE_FIRST_STREAM,
    TAPE_RESTART,
    TAPE_START_TIME,
    TAPE_STEP_SIZE,
    TAPE_STOP_STEP,
)

CompiledKernelArguments = Any
"""`StockFlowKernelArguments` whose `code` is not None."""

DomainLimits = tuple[float, float, bool]
"""The minimum and maximum of a domain, and whether it has only integers."""

PROPAGATE, _WEIGH, _OBSERVE, _PREVIEW = range(4)
# Iterations 0 to 2 of an interval are the initialisation and the two reports.
FIRST_STEP_ITERATION = 3

_add, _subtract = Opcode.ADD.function, Opcode.SUBTRACT.function
_multiply, _divide = Opcode.MULTIPLY.function, Opcode.DIVIDE.function

# Only the types of these arguments matter.
_VECTOR, _MATRIX, _INT_MATRIX = np.empty(0), np.empty((0, 0)), np.empty((0, 0), np.int64)
_EXAMPLE_CODE = StockFlowBytecode(
    0, _INT_MATRIX, _INT_MATRIX, 0, 0, 0, 0, 0, 0, np.empty(0, np.int64), 0
)
_EXAMPLE_MODEL = StockFlowKernelArguments(
    _VECTOR, _MATRIX, np.empty(0, np.int64), 0, _MATRIX, _INT_MATRIX, _MATRIX, _EXAMPLE_CODE
)
# If called by name, the interpreter would be compiled again within each stage and each loop.
get_task_address, _call_interpreter = kernel_addresses.create_indirect_caller(
    0, 0, 0, 0, _MATRIX, _VECTOR, _EXAMPLE_MODEL, _VECTOR
)


def get_interpreter_address() -> int:
    """Return the `address` for a `StockFlowBytecode`, compiling the interpreter if needed."""
    return get_task_address(interpret_task)


def _create_stage(name: str, task: int) -> Stage:
    """Return a parallel stage called `name`, which runs `task` and returns the next key."""

    def run_task(
        part: int,
        parts: int,
        key: int,
        particles: FloatArray,
        log_weights: FloatArray,
        model: CompiledKernelArguments,
        row: FloatArray,
    ) -> int:
        """Interpret `task` on one part of the particles, and return the next random key."""
        task_key = split(key, 1)
        _call_interpreter(
            model.code.address, task, part, parts, task_key, particles, log_weights, model, row
        )
        return split(key, 0)

    run_task.__name__ = name
    return parallel_stage(run_task)


propagate = _create_stage("propagate", PROPAGATE)
weigh = _create_stage("weigh", _WEIGH)
observe = _create_stage("observe", _OBSERVE)


@parallel_stage
def preview(
    part: int,
    parts: int,
    key: int,
    particles: FloatArray,
    model: CompiledKernelArguments,
    row: FloatArray,
) -> None:
    """Draw observations into `particles` without advancing `key` or recording domain errors."""
    # No other box uses this substream, and the weights are neither read nor written.
    task_key = split(key, 2)
    _call_interpreter(
        model.code.address, _PREVIEW, part, parts, task_key, particles, particles[0], model, row
    )


@leaf
def interpret_task(
    task: int,
    part: int,
    parts: int,
    key: int,
    particles: FloatArray,
    log_weights: FloatArray,
    model: CompiledKernelArguments,
    row: FloatArray,
) -> None:
    """Run the sections of `task` for one tape `row`, on one thread's part of the particles."""
    if part >= len(model.workspaces):
        return
    part_start, part_stop = share(part, min(parts, len(model.workspaces)), particles.shape[1])
    code, workspace, n_terms = model.code, model.workspaces[part], len(model.code.term_streams)
    registers = workspace[code.n_rows * ROW_STRIDE :]
    registers[abi.STEP_REGISTER] = row[TAPE_STEP_SIZE]
    for index in range(len(model.values)):
        registers[np.uint64(abi.FIRST_VALUE_REGISTER + index)] = model.values[index]
    for index in range(len(row) - TAPE_FIRST_STREAM - n_terms):
        register = np.uint64(abi.FIRST_VALUE_REGISTER + code.n_parameters + index)
        registers[register] = row[TAPE_FIRST_STREAM + n_terms + index]
    if task == PROPAGATE:
        sections, stored_rows = range(abi.SECTION_FIRST_DENSITY), (0, model.n_kept)
        # A tape row that starts in the middle of an interval continues its flow totals.
        n_loaded = model.n_kept if row[TAPE_FIRST_STEP] else code.n_stocks
    else:
        first_observation = abi.SECTION_FIRST_DENSITY + n_terms
        first_section = abi.SECTION_FIRST_DENSITY if task == _WEIGH else first_observation
        stop_section = first_observation if task == _WEIGH else len(code.sections)
        sections, n_loaded = range(first_section, stop_section), code.n_observed
        stored_rows = code.n_stored, (0 if task == _WEIGH else model.n_kept)
    optimised = code.optimised_step
    first_particle, uses_optimised_step = part_start, optimised.stop > 0
    while first_particle < part_stop:
        n_lanes = min(BLOCK_SIZE, part_stop - first_particle)
        registers[abi.REPLAY_REGISTER] = 0.0
        load_block(model, workspace, particles, n_loaded, first_particle, n_lanes)
        for section in sections:
            start, stop = _compute_iteration_range(
                section, model.n_kept > code.n_observed, n_terms, row
            )
            is_optimised = uses_optimised_step and section == abi.SECTION_STEP
            for iteration in range(start, stop):
                registers[abi.TIME_REGISTER] = time = _compute_time(section, iteration, row)
                if task == _WEIGH:
                    registers[abi.MEASUREMENT_REGISTER] = row[TAPE_FIRST_STREAM + iteration]
                # Only the first iteration runs the invariant instructions.
                bounds = code.sections[section, int(iteration > start)], code.sections[section, 2]
                if is_optimised:
                    bounds = (
                        optimised.shared_start if iteration > start else optimised.start,
                        optimised.stop,
                    )
                is_cached = is_optimised and 0 < iteration - start < abi.MAX_CACHED_STEP_COUNT
                if is_cached and first_particle > part_start:
                    _copy_step_registers(model, registers, iteration - start, False)
                    bounds = optimised.particle_start, optimised.stop
                execute_instructions(
                    model,
                    bounds,
                    workspace,
                    first_particle,
                    n_lanes,
                    time,
                    split(key, iteration),
                    task != _PREVIEW,
                )
                if is_cached and first_particle == part_start and part_stop > part_start + n_lanes:
                    _copy_step_registers(model, registers, iteration - start, True)
                if task == _WEIGH:
                    # A block filter passes a part of `log_weights` for each stream.
                    stream, n_particles = code.term_streams[iteration], particles.shape[1]
                    offset = stream * n_particles if len(log_weights) > n_particles else 0
                    n_survivors = _add_log_densities(
                        log_weights,
                        workspace,
                        code.n_stored + stream,
                        offset + first_particle,
                        n_lanes,
                    )
                    model.survivor_counts[first_particle // BLOCK_SIZE, iteration] = n_survivors
            if registers[abi.REPLAY_REGISTER]:
                break
        if registers[abi.REPLAY_REGISTER]:
            uses_optimised_step = False
            continue
        _store_block(code, workspace, particles, stored_rows, first_particle, n_lanes)
        block = first_particle // BLOCK_SIZE
        if task != _PREVIEW and model.error_records[block, abi.ERROR_CHECK_NUMBER]:
            log_weights[first_particle] = math.nan  # This stops the filter.
        first_particle += BLOCK_SIZE


@inline_leaf
def _copy_step_registers(
    model: CompiledKernelArguments, registers: FloatArray, step_index: int, saves: bool
) -> None:
    """Save the per-step registers in entry `step_index` of the cache after them, or load them."""
    count = model.code.optimised_step.n_registers
    cache_start = abi.FIRST_VALUE_REGISTER + len(model.values)
    first_register, entry = cache_start - count, cache_start + step_index * count
    source, target = (first_register, entry) if saves else (entry, first_register)
    for index in range(count):
        registers[np.uint64(target + index)] = registers[np.uint64(source + index)]


@inline_leaf
def _compute_iteration_range(
    section: int, reports_all: bool, n_terms: int, row: FloatArray
) -> tuple[int, int]:
    """Return the start and stop of the iterations of `section` for a tape `row`.

    An iteration's index selects its random stream. For a log-density or an observation, it is
    also the index of the term or of the observation stream.
    """
    if section == abi.SECTION_CLEAR_TOTALS:
        return 0, int(row[TAPE_FIRST_STEP] == 0.0)
    if section == abi.SECTION_INITIALISE:
        return 0, int(row[TAPE_RESTART])
    if section == abi.SECTION_STEP:
        return (
            FIRST_STEP_ITERATION + int(row[TAPE_FIRST_STEP]),
            FIRST_STEP_ITERATION + int(row[TAPE_STOP_STEP]),
        )
    if section == abi.SECTION_REPORT_OBSERVED:
        return 1, 2
    if section == abi.SECTION_REPORT_UNOBSERVED:
        return 2, 2 + int(reports_all)
    term = section - abi.SECTION_FIRST_DENSITY
    if term < n_terms:
        return term, term + int(not math.isnan(row[TAPE_FIRST_STREAM + term]))
    return term - n_terms, term - n_terms + 1


@inline_leaf
def _compute_time(section: int, iteration: int, row: FloatArray) -> float:
    """Return the model time `t` at one iteration of `section`."""
    step_index = iteration - FIRST_STEP_ITERATION
    elapsed = step_index * row[TAPE_STEP_SIZE] if section == abi.SECTION_STEP else 0.0
    return np.float64(
        row[TAPE_START_TIME] + elapsed if section <= abi.SECTION_STEP else row[TAPE_END_TIME]
    )


@inline_leaf
def execute_instructions(
    model: CompiledKernelArguments,
    bounds: tuple[int, int],
    workspace: FloatArray,
    first_particle: int,
    n_particles: int,
    time: float,
    key: int,
    checks_domains: bool,
) -> None:
    """Execute the instructions from `bounds[0]` to `bounds[1]`, for one block of particles."""
    instructions = model.code.instructions
    for index in range(np.uint64(bounds[0]), np.uint64(bounds[1])):
        kind, address, immediate = (
            instructions[index, abi.FIELD_OPCODE],
            instructions[index, abi.FIELD_ADDRESS],
            instructions[index, abi.FIELD_IMMEDIATE],
        )
        n_lanes = np.uint64(n_particles if instructions[index, abi.FIELD_VARIES] else 1)
        destination, offset0, offset1, offset2, offset3 = _decode_offsets(instructions, index)
        if kind < abi.OP_CALL:
            _execute_arithmetic(kind, workspace, n_lanes, destination, offset0, offset1, immediate)
        elif kind == abi.OP_CALL:
            kernel_addresses.call_operation(
                address, workspace, n_lanes, destination, offset0, offset1, offset2, offset3
            )
        elif kind == abi.OP_CHECK_DOMAIN:
            domain = workspace[offset1], workspace[offset2], workspace[offset3] != 0.0
            if checks_domains and not _is_row_in_domain(workspace, offset0, n_lanes, domain):
                record = model.error_records[first_particle // BLOCK_SIZE]
                _record_domain_error(
                    record, workspace, offset0, first_particle, immediate, time, domain
                )
        elif kind == abi.OP_LOOKUP:
            curve = int(workspace[offset0])
            for lane in range(n_lanes):
                workspace[destination + lane] = interpolate_curve(
                    model.knots, model.curve_offsets, curve, workspace[offset1 + lane]
                )
        else:
            draw_key, out = split(key, immediate), workspace[destination : destination + n_lanes]
            row0 = workspace[offset0 : offset0 + n_lanes]
            row1 = workspace[offset1 : offset1 + n_lanes]
            if kind == abi.OP_DRAW_NULLARY:
                kernel_addresses.call_nullary_sampler(address, draw_key, first_particle, out)
            elif kind == abi.OP_DRAW_UNARY:
                kernel_addresses.call_unary_sampler(address, draw_key, first_particle, out, row0)
            elif kind == abi.OP_DRAW_BINARY:
                kernel_addresses.call_binary_sampler(
                    address, draw_key, first_particle, out, row0, row1
                )
            else:
                row2 = workspace[offset2 : offset2 + n_lanes]
                kernel_addresses.call_ternary_sampler(
                    address, draw_key, first_particle, out, row0, row1, row2
                )


@inline_leaf
def _decode_offsets(instructions: IntArray, index: int) -> Any:
    """Return the workspace offsets of an instruction's destination and its four arguments."""
    # Numba tests every signed index for being negative.
    return (
        np.uint64(instructions[index, abi.FIELD_DESTINATION]),
        np.uint64(instructions[index, FIELD_FIRST_ARGUMENT]),
        np.uint64(instructions[index, FIELD_FIRST_ARGUMENT + 1]),
        np.uint64(instructions[index, FIELD_FIRST_ARGUMENT + 2]),
        np.uint64(instructions[index, FIELD_FIRST_ARGUMENT + 3]),
    )


@inline_leaf
def _execute_arithmetic(
    kind: int,
    workspace: FloatArray,
    n_lanes: Any,
    destination: Any,
    left: Any,
    right: Any,
    broadcast: int,
) -> None:
    """Execute `+ - * /` on the operands at offsets `left` and `right`, without a call's cost."""
    # Passing each kind as a constant gives it a separate loop.
    if n_lanes == 1:
        workspace[destination] = _apply_arithmetic(kind, workspace[left], workspace[right])
    elif kind == abi.OP_MULTIPLY:
        _combine_rows(abi.OP_MULTIPLY, workspace, n_lanes, destination, left, right, broadcast)
    elif kind == abi.OP_ADD:
        _combine_rows(abi.OP_ADD, workspace, n_lanes, destination, left, right, broadcast)
    elif kind == abi.OP_SUBTRACT:
        _combine_rows(abi.OP_SUBTRACT, workspace, n_lanes, destination, left, right, broadcast)
    else:
        _combine_rows(abi.OP_DIVIDE, workspace, n_lanes, destination, left, right, broadcast)


@inline_leaf
def _combine_rows(
    kind: int,
    workspace: FloatArray,
    n_lanes: Any,
    destination: Any,
    left: Any,
    right: Any,
    broadcast: int,
) -> None:
    """Apply arithmetic `kind` to two rows, or a row and a register, one SIMD vector at a time."""
    # The last vector may extend past `n_lanes`, and every row is padded for that.
    starts = range(0, np.int64(n_lanes), LANE_COUNT)
    destination, left, right = np.int64(destination), np.int64(left), np.int64(right)
    if broadcast == abi.BROADCAST_LEFT:
        scalar = lanes.broadcast_scalar(workspace[left])
        for start in starts:
            result = _apply_arithmetic(kind, scalar, lanes.load_vector(workspace, right + start))
            lanes.store_vector(workspace, destination + start, result)
    elif broadcast == abi.BROADCAST_RIGHT:
        scalar = lanes.broadcast_scalar(workspace[right])
        for start in starts:
            result = _apply_arithmetic(kind, lanes.load_vector(workspace, left + start), scalar)
            lanes.store_vector(workspace, destination + start, result)
    else:
        for start in starts:
            left_vector = lanes.load_vector(workspace, left + start)
            right_vector = lanes.load_vector(workspace, right + start)
            result = _apply_arithmetic(kind, left_vector, right_vector)
            lanes.store_vector(workspace, destination + start, result)


@inline_leaf
def _apply_arithmetic(kind: int, left: Any, right: Any) -> Any:
    """Return the sum, difference, product or quotient of two floats or SIMD vectors, by `kind`."""
    if kind == abi.OP_MULTIPLY:
        return _multiply(left, right)
    if kind == abi.OP_ADD:
        return _add(left, right)
    return _subtract(left, right) if kind == abi.OP_SUBTRACT else _divide(left, right)


@inline_leaf
def load_block(
    model: CompiledKernelArguments,
    workspace: FloatArray,
    particles: FloatArray,
    n_rows: int,
    first_particle: int,
    n_lanes: int,
) -> None:
    """Copy a block's first `n_rows` rows, and its per-particle parameters, into `workspace`."""
    for index in range(n_rows + model.code.n_varying):
        parameter = index - n_rows
        source_row = np.uint64(index if parameter < 0 else model.n_kept + parameter)
        offset = (index if parameter < 0 else model.code.first_varying_row + parameter) * ROW_STRIDE
        for lane in range(n_lanes):
            value = particles[source_row, np.uint64(first_particle + lane)]
            workspace[np.uint64(offset + lane)] = value


@inline_leaf
def _store_block(
    code: StockFlowBytecode,
    workspace: FloatArray,
    particles: FloatArray,
    rows: tuple[int, int],
    first_particle: int,
    n_lanes: int,
) -> None:
    """Copy the rows from `rows[0]` to `rows[1]` of `workspace` into a block of `particles`."""
    limits = code.stored_lane_counts
    for row in range(rows[0], rows[1]):
        for lane in range(min(limits[row], n_lanes) if row < len(limits) else n_lanes):
            value = workspace[np.uint64(row * ROW_STRIDE + lane)]
            particles[row, np.uint64(first_particle + lane)] = value


@leaf
def interpolate_curve(knots: FloatArray, curve_offsets: IntArray, curve: int, x: float) -> float:
    """Return curve number `curve` at `x`: linear between its knots, and constant beyond them.

    Its (x, y) points are `knots[:, curve_offsets[curve]:curve_offsets[curve + 1]]`.
    """
    low, high = curve_offsets[curve], curve_offsets[curve + 1] - 1
    if x <= knots[0, low] or x >= knots[0, high]:
        return np.float64(knots[1, low if x <= knots[0, low] else high])
    while high - low > 1:
        middle = (low + high) // 2
        if knots[0, middle] <= x:
            low = middle
        else:
            high = middle
    fraction = (x - knots[0, low]) / (knots[0, high] - knots[0, low])
    return np.float64(knots[1, low] + fraction * (knots[1, high] - knots[1, low]))


@inline_leaf
def is_in_domain(value: float, domain: DomainLimits) -> bool:
    """Return whether `value` is within the bounds of `domain`, and an integer if required."""
    low, high, is_integer = domain
    return bool((value >= low) & (value <= high) & ((np.floor(value) == value) | (not is_integer)))


@inline_leaf
def _is_row_in_domain(
    workspace: FloatArray, offset: Any, n_lanes: Any, domain: DomainLimits
) -> bool:
    """Return whether all `n_lanes` values from `offset` lie in `domain`."""
    is_valid, (low, high, is_integer) = True, domain
    # A literal `is_integer` gives the common case a shorter loop.
    if is_integer:
        for lane in range(n_lanes):
            is_valid &= is_in_domain(workspace[offset + lane], (low, high, True))
    else:
        for lane in range(n_lanes):
            is_valid &= is_in_domain(workspace[offset + lane], (low, high, False))
    return is_valid


@leaf
def _record_domain_error(
    record: FloatArray,
    workspace: FloatArray,
    offset: Any,
    first_particle: int,
    check_index: int,
    time: float,
    domain: DomainLimits,
) -> None:
    """Write the first value outside `domain` to a block's error `record`, unless it has one.

    The block continues to run, since every sampler terminates on invalid arguments.
    """
    if record[abi.ERROR_CHECK_NUMBER]:
        return
    values, lane = workspace[offset:], 0
    while is_in_domain(values[lane], domain):
        lane += 1
    record[abi.ERROR_CHECK_NUMBER], record[abi.ERROR_TIME] = check_index + 1, time
    record[abi.ERROR_VALUE], record[abi.ERROR_PARTICLE_INDEX] = values[lane], first_particle + lane
    for row in range(len(record) - abi.ERROR_FIRST_ROW):
        record[abi.ERROR_FIRST_ROW + row] = workspace[row * ROW_STRIDE + lane]


@inline_leaf
def _add_log_densities(
    log_weights: FloatArray, workspace: FloatArray, row: int, first_particle: int, n_lanes: int
) -> int:
    """Add a workspace `row` to a block's `log_weights`, and return how many weights are nonzero."""
    n_survivors = 0
    for lane in range(n_lanes):
        # With valid arguments, a log-density is NaN only by overflow, far into its tail.
        log_density = workspace[np.uint64(row * ROW_STRIDE + lane)]
        log_density = -math.inf if math.isnan(log_density) else log_density
        log_weight = log_weights[np.uint64(first_particle + lane)] + log_density
        log_weights[np.uint64(first_particle + lane)] = log_weight
        n_survivors += log_weight > -math.inf
    return n_survivors
