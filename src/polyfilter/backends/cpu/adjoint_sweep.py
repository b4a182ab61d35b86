"""The log-likelihood of a deterministic trajectory, and its gradient by a reverse sweep.

The forward sweep logs each variable that it overwrites. The reverse sweep restores them, and runs
the adjoint sections in the opposite order. A gradient thus costs a few likelihoods, however many
parameters there are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu import adaptive_adjoint
from polyfilter.backends.cpu import scalar_interpreter as scalar
from polyfilter.backends.cpu.adaptive_adjoint import DOMAIN_ERROR, LOG_OVERFLOW
from polyfilter.backends.cpu.scalar_interpreter import ScalarBytecode, execute_section
from polyfilter.codegen.ir import Constant, ModelIR, Parameter, Variable
from polyfilter.codegen.likelihood_ir import build_likelihood_ir
from polyfilter.compiler import inline_leaf, kernel
from polyfilter.memory import require_memory
from polyfilter.timeline import tape as columns

# Indices into `LikelihoodIR.sections`.
_CLEAR_TOTALS, _INITIALISE, _STEP, _REPORT, _FIRST_DENSITY = range(5)
_INSTRUCTION_NANOSECONDS = 3.0
_COMPILATION_BASE_NANOSECONDS, _COMPILATION_NANOSECONDS_PER_INSTRUCTION = 5e8, 6e6
# For the adaptive solver: typical steps for each step of the tape, and the limit of their log.
_SOLVER_STEPS_PER_STEP, _MAX_SOLVER_LOG_SIZE = 12, 2**25
_UNUSED_ADJOINT = Variable(-2, "unused adjoint")


class SeriesSchedule(NamedTuple):
    """The sections to run for one series, with its input table and curves.

    A row of `calls` is a section, a row of `tape`, and the start and stop of its iterations.
    `log_size` is the number of stores that they make, or with the adaptive solver an estimate.
    """

    calls: IntArray
    tape: FloatArray
    knots: FloatArray
    curve_offsets: IntArray
    log_size: int


class _SweepArguments(NamedTuple):
    """The adjoints of the parameters and of the step's stores are in the arrays of registers."""

    code: ScalarBytecode
    initial_registers: FloatArray
    total_register: int
    total_adjoint_register: int
    gradient_registers: IntArray
    step_adjoint_registers: IntArray
    is_adaptive: bool


class AdjointProgram:
    """The log-likelihood of `ir`, differentiable for the parameters `parameter_indices`.

    If it `is_adaptive`, the adaptive solver replaces the tape's steps. If it `is_fused`, the step
    and its adjoint are compiled, which changes no result.
    """

    def __init__(
        self, ir: ModelIR, parameter_indices: Sequence[int], is_adaptive: bool, is_fused: bool
    ) -> None:
        likelihood = build_likelihood_ir(ir, parameter_indices)
        self._term_count = len(ir.log_densities)
        sections = *likelihood.sections, *likelihood.adjoint_sections
        fused = (_STEP, _STEP + len(likelihood.sections)) * is_fused
        program = scalar.ScalarProgram(sections, ir.n_parameters, ir.n_row_values, fused)
        step_adjoint_registers = [
            program.get_register(likelihood.adjoint_variables.get(variable, _UNUSED_ADJOINT))
            for variable in sections[_STEP].stores
        ]
        gradient_registers = np.full(ir.n_parameters, program.get_register(Constant(0.0)))
        for value, adjoint in likelihood.adjoint_variables.items():
            if isinstance(value, Parameter):
                gradient_registers[value.index] = program.get_register(adjoint)
        totals = likelihood.total, likelihood.adjoint_variables[likelihood.total]
        total_register, adjoint_register = map(program.get_register, totals)
        self._arguments = _SweepArguments(
            program.code,
            program.initial_registers,
            total_register,
            adjoint_register,
            gradient_registers,
            np.array(step_adjoint_registers, np.int64),
            is_adaptive,
        )
        instruction_counts = np.array([len(section.instructions) for section in sections])
        # Both are for one iteration of each section and of its adjoint.
        self._instruction_counts = instruction_counts.reshape(2, -1).sum(axis=0)
        self._store_counts = np.array([len(section.stores) for section in likelihood.sections])
        self.compilation_nanoseconds = float(
            _COMPILATION_BASE_NANOSECONDS
            + _COMPILATION_NANOSECONDS_PER_INSTRUCTION * self._instruction_counts[_STEP]
        )
        if is_adaptive:
            entry_count = adaptive_adjoint.count_step_log_entries(len(step_adjoint_registers))
            self._store_counts[_STEP] = _SOLVER_STEPS_PER_STEP * entry_count
            stage_count = _SOLVER_STEPS_PER_STEP * adaptive_adjoint.LOGGED_STAGE_COUNT
            self._instruction_counts[_STEP] *= stage_count

    def build_schedule(
        self, tape: FloatArray, curves: tuple[FloatArray, IntArray]
    ) -> SeriesSchedule:
        """Return the schedule of the series that has the input table `tape`, and `curves`."""
        first_term = columns.TAPE_FIRST_STREAM
        starts = np.zeros((len(tape), _FIRST_DENSITY + self._term_count), np.int64)
        stops = np.ones_like(starts)
        stops[:, _CLEAR_TOTALS] = tape[:, columns.TAPE_FIRST_STEP] == 0
        stops[:, _INITIALISE] = tape[:, columns.TAPE_RESTART]
        starts[:, _STEP] = tape[:, columns.TAPE_FIRST_STEP]
        stops[:, _STEP] = tape[:, columns.TAPE_STOP_STEP]
        stops[:, _FIRST_DENSITY:] = ~np.isnan(tape[:, first_term : first_term + self._term_count])
        rows, sections = np.nonzero(is_run := stops > starts)
        calls = np.column_stack([sections, rows, starts[is_run], stops[is_run]])
        log_size = int(self._store_counts[sections] @ (stops - starts)[is_run])
        require_memory(8.0 * log_size, "This gradient", "Use a longer step, or another --method.")
        return SeriesSchedule(np.ascontiguousarray(calls), tape, *curves, log_size)

    def estimate_nanoseconds(self, schedule: SeriesSchedule) -> float:
        """Return the approximate time of one gradient over `schedule`."""
        sections, _, starts, stops = schedule.calls.T
        instruction_count = self._instruction_counts[sections] @ (stops - starts)
        return _INSTRUCTION_NANOSECONDS * float(instruction_count)

    def compute_log_likelihood(
        self, schedule: SeriesSchedule, parameters: FloatArray, gradient: FloatArray
    ) -> float:
        """Return the log-likelihood at `parameters`, or minus infinity after a domain error.

        If it is finite and `gradient` (parameters,) is not empty, the gradient is written there.
        That is NaN if the solver's steps are too many to log.
        """
        log_size = schedule.log_size if len(gradient) else 0
        while math.isnan(
            result := _run_sweeps(self._arguments, schedule, parameters, gradient, log_size)
        ):
            log_size *= 4
            if log_size > _MAX_SOLVER_LOG_SIZE:
                gradient[:], log_size = math.nan, 0
        return result


@kernel
def _run_sweeps(
    arguments: _SweepArguments,
    schedule: SeriesSchedule,
    parameters: FloatArray,
    gradient: FloatArray,
    log_size: int,
) -> float:
    """Run the forward sweep, and the reverse one unless `log_size` is 0.

    Return the log-likelihood, or NaN if `log_size` is too small.
    """
    registers, log = arguments.initial_registers.copy(), np.empty(log_size)
    for index in range(len(parameters)):
        registers[scalar.FIRST_PARAMETER_REGISTER + index] = parameters[index]
    offset = _sweep_forward(arguments, schedule, registers, log)
    log_likelihood: float = registers[arguments.total_register]
    if offset == LOG_OVERFLOW:
        return math.nan
    if offset == DOMAIN_ERROR or not log_likelihood > -math.inf:
        return -math.inf
    if log_size:
        registers[arguments.total_adjoint_register] = 1.0
        _sweep_backward(arguments, schedule, registers, log, offset)
        for index in range(len(gradient)):
            gradient[index] = registers[arguments.gradient_registers[index]]
    return log_likelihood


@kernel
def _sweep_forward(
    arguments: _SweepArguments, schedule: SeriesSchedule, registers: FloatArray, log: FloatArray
) -> int:
    """Run the calls of `schedule`. Return the length used of `log`, which may be empty.

    On failure, return `DOMAIN_ERROR` or `LOG_OVERFLOW`.
    """
    code, calls, offset = arguments.code, schedule.calls, 0
    knots, curve_offsets = curves = schedule.knots, schedule.curve_offsets
    for call in range(len(calls)):
        section, start, stop = calls[call, 0], calls[call, 2], calls[call, 3]
        if arguments.is_adaptive and section == _STEP:
            _load_inputs(code, schedule, call, start, registers)
            row = schedule.tape[calls[call, 1]]
            offset = adaptive_adjoint.solve_interval(
                code, section, row, curves, registers, log, offset
            )
            if offset < 0:
                return offset
            continue
        stores = scalar.get_stores(code, section)
        store_count = len(stores) if len(log) else 0
        if offset + (stop - start) * store_count > len(log):
            return LOG_OVERFLOW
        for iteration in range(start, stop):
            _load_inputs(code, schedule, call, iteration, registers)
            for store in range(store_count):
                log[np.uint64(offset + store)] = registers[stores[store, 0]]
            offset += store_count
            if not execute_section(
                code, section, iteration > start, registers, knots, curve_offsets
            ):
                return DOMAIN_ERROR
    return offset


@kernel
def _sweep_backward(
    arguments: _SweepArguments,
    schedule: SeriesSchedule,
    registers: FloatArray,
    log: FloatArray,
    offset: int,
) -> None:
    """Undo the calls of `schedule` from `log[:offset]`, last first, and run the adjoint of each."""
    code, calls, adjoint_registers = (
        arguments.code,
        schedule.calls,
        arguments.step_adjoint_registers,
    )
    knots, curve_offsets = curves = schedule.knots, schedule.curve_offsets
    for call in range(len(calls) - 1, -1, -1):
        section, last = calls[call, 0], calls[call, 3] - 1
        adjoint = section + len(code.sections) // 2
        if arguments.is_adaptive and section == _STEP:
            _load_inputs(code, schedule, call, last, registers)
            offset = adaptive_adjoint.reverse_interval(
                code, section, adjoint, adjoint_registers, curves, registers, log, offset
            )
            continue
        stores = scalar.get_stores(code, section)
        for iteration in range(last, calls[call, 2] - 1, -1):
            _load_inputs(code, schedule, call, iteration, registers)
            offset -= len(stores)
            for store in range(len(stores)):
                registers[stores[store, 0]] = log[np.uint64(offset + store)]
            execute_section(code, adjoint, iteration < last, registers, knots, curve_offsets)


@inline_leaf
def _load_inputs(
    code: ScalarBytecode, schedule: SeriesSchedule, call: int, iteration: int, registers: FloatArray
) -> None:
    """Set the time, step size, measurement and row values for one `iteration` of a `call`."""
    section, row, tape = schedule.calls[call, 0], schedule.calls[call, 1], schedule.tape
    registers[scalar.STEP_REGISTER] = step_size = tape[row, columns.TAPE_STEP_SIZE]
    time = tape[row, columns.TAPE_START_TIME] + iteration * step_size
    registers[scalar.TIME_REGISTER] = time if section <= _STEP else tape[row, columns.TAPE_END_TIME]
    first_column = columns.TAPE_FIRST_STREAM - _FIRST_DENSITY
    if section >= _FIRST_DENSITY:
        registers[scalar.MEASUREMENT_REGISTER] = tape[row, first_column + section]
    first_value_column = first_column + len(code.sections) // 2
    for index in range(tape.shape[1] - first_value_column):
        registers[code.first_row_value + index] = tape[row, first_value_column + index]
