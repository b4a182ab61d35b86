"""Messages for a run of a stock-and-flow model that stopped early."""

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu import kernel_abi
from polyfilter.backends.cpu.interpreter import interpolate_curve
from polyfilter.backends.cpu.kernel_abi import StockFlowKernelArguments
from polyfilter.codegen.domains import FINITE
from polyfilter.codegen.expressions import list_random_draws
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.stockflow.domain_checks import CheckKind, DomainCheck
from polyfilter.stockflow.program import StockFlowProgram
from polyfilter.timeline.measurements import compute_term_values, format_measurement
from polyfilter.timeline.series import SeriesTimeline

_MAX_SHOWN_VALUE_COUNT = 12


def diagnose_impossible_row(
    program: StockFlowProgram,
    timeline: SeriesTimeline,
    arguments: StockFlowKernelArguments,
    row: int,
) -> tuple[str, str]:
    """Return the first observed column with zero likelihood at `row`, and a message about it."""
    rows, measurements, terms = timeline.rows, timeline.measurements, program.tape_layout.terms
    is_present = ~np.isnan([compute_term_values(measurements, term)[row] for term in terms])
    term = terms[int(np.argmax(is_present & (arguments.survivor_counts.sum(axis=0) == 0)))]
    stream = rows.spec.streams[term.stream]
    fix = "Check that value, and try other parameters, more particles, or a wider distribution."
    if stream.accumulators and rows.times[row] <= rows.start_time:
        flow = stream.accumulators[0]
        fix = f"That is the start, where the total of '{flow}' is 0. Start one interval earlier."
    return stream.name, (
        f"{rows.format_line(measurements.line_numbers[row, term.replicate])}: no particle can give "
        f"{stream.name} = {format_measurement(measurements, row, term.replicate, term.stream)} at "
        f"{rows.describe_row(row)}, so the likelihood is zero. {fix}"
    )


def list_failed_particles(arguments: StockFlowKernelArguments) -> list[int]:
    """Return the index of the particle in each error record of `arguments`."""
    records = arguments.error_records
    is_failed = records[:, kernel_abi.ERROR_CHECK_NUMBER] != 0
    return list(map(int, records[is_failed, kernel_abi.ERROR_PARTICLE_INDEX]))


def build_domain_error(
    program: StockFlowProgram,
    timeline: SeriesTimeline,
    arguments: StockFlowKernelArguments,
    particles: FloatArray,
) -> ModelDomainError:
    """Return a `ModelDomainError` that describes the first failed run-time check of a run.

    It names the quantity, its value, the time and the values that it depends on, and suggests a
    fix. The record is that of the first block of particles, whichever thread ran it.
    """
    records, equations = arguments.error_records, program.equations
    record = records[np.flatnonzero(records[:, kernel_abi.ERROR_CHECK_NUMBER])[0]]
    check = program.checks[int(record[kernel_abi.ERROR_CHECK_NUMBER]) - 1]
    is_initial = check.kind is CheckKind.INITIAL_STOCK
    dependencies = equations.list_dependencies([check.expression], is_initial)
    values = _collect_values(program, arguments, particles, record, check)
    names = [name for name in dependencies if name in values and name != check.name]
    # A hidden parameter only schedules a scenario.
    names = [
        name
        for name in names
        if not (name in equations.parameters and name.startswith(HIDDEN_NAME_PREFIX))
    ]
    shown = ", ".join(f"{name} = {values[name]:.10g}" for name in names[:_MAX_SHOWN_VALUE_COUNT])
    value = record[kernel_abi.ERROR_VALUE]
    time = timeline.rows.mapping.convert_to_data_time(record[kernel_abi.ERROR_TIME])
    message = (
        f"{equations.model.format_source_location(check.table, check.name)}: the "
        f"{check.quantity} is {'NaN' if np.isnan(value) else format(value, '.15g')} at "
        f"{timeline.rows.describe_time(time)}{f', where {shown}' if shown else ''}. It must be "
        f"{check.domain.description}."
    )
    if np.isfinite(value):
        return ModelDomainError(f"{message} {_suggest_fix(program, check)}")
    trees = [check.expression, *(equations.variables.get(name) for name in dependencies)]
    has_draws = any(list_random_draws(tree) for tree in trees if tree is not None)
    return ModelDomainError(
        f"{message} Look for a division by zero, an overflow, "
        + "a distribution with invalid arguments, " * has_draws
        + "or a log or root of a negative number."
    )


def _collect_values(
    program: StockFlowProgram,
    arguments: StockFlowKernelArguments,
    particles: FloatArray,
    record: FloatArray,
    check: DomainCheck,
) -> dict[str, float]:
    """Return the parameters, inputs and stored names of the particle in the error `record`."""
    equations, layout, time = program.equations, program.layout, record[kernel_abi.ERROR_TIME]
    values = dict(zip(equations.parameters, arguments.values, strict=False))
    varying_values = particles[arguments.n_kept :, int(record[kernel_abi.ERROR_PARTICLE_INDEX])]
    values |= zip(program.varying_parameters, varying_values, strict=False)
    for curve, name in enumerate(equations.inputs):
        values[name] = interpolate_curve(arguments.knots, arguments.curve_offsets, curve, time)
    stored_values = record[kernel_abi.ERROR_FIRST_ROW :]
    if check.kind is CheckKind.OBSERVATION:
        values |= zip(layout.likelihood_names, stored_values, strict=False)
        for total in layout.column_totals:
            if total.stream == check.name:
                values[total.flow] = values[total.name]
    elif check.kind is not CheckKind.INITIAL_STOCK:
        values |= zip(equations.stocks, stored_values, strict=False)
    return values


def _suggest_fix(program: StockFlowProgram, check: DomainCheck) -> str:
    """Return advice for a finite value that lies outside the domain of `check`."""
    if check.table == "stocks" and check.domain is not FINITE:
        flows = {
            name: flow
            for name, flow in program.equations.flows.items()
            if check.name in (flow.source, *flow.targets)
        }
        hazard = next(
            name
            for name, flow in flows.items()
            if (flow.kind, flow.source) == ("hazard", check.name)
        )
        reason = f"The flow '{hazard}' moves individual members out of it, so"
        rates = [name for name, flow in flows.items() if flow.kind == "rate"]
        if rates and check.kind is CheckKind.STOCK:
            return f"{reason} give '{rates[0]}' arrivals or a hazard in place of its rate."
        return f"{reason} use round(...), and keep it in that range."
    if check.domain.is_integer:
        return "Use round(...), and keep it in that range."
    return "Change the parameters, or bound the expression with max(...) or min(...)."
