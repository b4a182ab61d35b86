"""`simulate`: states and measurements at times of the model's own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from numbers import Real

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray
from polyfilter.continuous.problem import NO_OBSERVE_WARNING, ContinuousProblem, build_problem
from polyfilter.continuous.step_control import get_fixed_step, list_step_warnings
from polyfilter.continuous.system import ContinuousSystem
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.memory import require_memory
from polyfilter.protocols.options import (
    DEFAULT_STEP_COUNT,
    Assignments,
    FilterOptions,
    SimulateOptions,
)
from polyfilter.protocols.outputs import Simulation
from polyfilter.protocols.tables import build_wide_table
from polyfilter.timeline.datasets import create_empty_dataset
from polyfilter.timeline.mapping import compute_imported_output_times
from polyfilter.timeline.spec import TimelineSpec

NO_OBSERVATIONS_WARNING = (
    "This model has no [observations], so it can be simulated, but not filtered."
)


def simulate_series(
    system: ContinuousSystem, options: SimulateOptions, assignments: Assignments, run: RunContext
) -> Simulation:
    """Simulate `system`, and return tables of its measurements and its true states.

    Unless the model was imported, rows are by default one time unit or one step apart.
    """
    times, series_count = _choose_times(system, options), options.series_count
    # Series that differ only by their draws run side by side, as the particles of one.
    particle_count = series_count if series_count and _has_identical_series(system) else 1
    bound_series_count = series_count if particle_count == 1 else 1
    problem = _build_unobserved_problem(
        system, assignments, bound_series_count, times, options.origin
    )
    bound, execution = problem.bound, run.make_filter_execution("simulating", problem.row_count)
    arguments = problem.values, run.derive_key("simulate"), particle_count, execution
    simulated = bound.simulate_paths(*arguments, deterministic=options.deterministic)
    states = _stack_paths([series.state_paths for series in simulated])
    measurements = _stack_paths([series.observation_paths for series in simulated])
    rows = bound.data
    if particle_count > 1:
        labels = _list_series_labels(system, series_count)
        copies = tuple(replace(rows.series[0], label=label) for label in labels)
        rows = replace(rows, series=copies, series_column=rows.series_column or "series")
    warnings = problem.warnings + [NO_OBSERVE_WARNING] * (not problem.can_observe)
    warnings += list_step_warnings(bound, problem.values)
    return Simulation(
        data=_tabulate_measurements(rows, bound.streams, measurements),
        states=build_wide_table(rows, bound.variables, states),
        definition=problem.definition,
        step=get_fixed_step(bound),
        warnings=warnings + [NO_OBSERVATIONS_WARNING] * (not bound.streams),
    )


def build_simulation_problem(
    system: ContinuousSystem, options: SimulateOptions, assignments: Assignments
) -> ContinuousProblem:
    """Bind `system` to the empty rows that a simulation with `options` has."""
    times = _choose_times(system, options)
    return _build_unobserved_problem(
        system, assignments, options.series_count, times, options.origin
    )


def build_one_row_problem(system: ContinuousSystem, assignments: Assignments) -> ContinuousProblem:
    """Bind `system` to one empty row at its start, which validates it without data."""
    spec = system.timeline_spec
    times = compute_imported_output_times(spec, 1) if spec.clock else _space_times(spec, 1, 0)
    return _build_unobserved_problem(system, assignments, None, times, max_step=None)


def _choose_times(system: ContinuousSystem, options: SimulateOptions) -> FloatArray:
    """Return the times of a simulation's rows, which by default end before the inputs do."""
    spec, interval, step_count = system.timeline_spec, options.interval, options.step_count
    if interval is not None and not (isinstance(interval, Real) and 0 < interval < np.inf):
        raise InputError(f"interval must be a number greater than 0; got {interval!r}.")
    if interval and spec.clock:
        raise InputError("--interval: an imported model reports at its own times. Leave it out.")
    interval = interval or max(1.0, spec.time.step or 1.0)
    if spec.clock:
        step_count = len(compute_imported_output_times(spec, step_count))
    elif step_count is None:
        covered_count = _compute_input_duration(spec) / interval + 1e-9
        step_count = max(int(min(DEFAULT_STEP_COUNT, covered_count)), 1)
    width = len(system.reported_names) + len(spec.streams) + 8
    size = 48.0 * step_count * (options.series_count or 1) * width
    require_memory(size, "This simulation", "Ask for fewer steps or series.")
    if spec.clock:
        return compute_imported_output_times(spec, options.step_count)
    return _space_times(spec, step_count, interval)


def _has_identical_series(system: ContinuousSystem) -> bool:
    """Return whether no parameter, initial value or input differs by series."""
    settings, inputs = system.parameter_spec.settings.values(), system.timeline_spec.input_table
    differs = any(
        isinstance(setting, Mapping) or getattr(setting, "per_series", False)
        for setting in settings
    )
    return not differs and not (inputs and inputs.series_column)


def _stack_paths(paths: list[FloatArray]) -> FloatArray:
    """Return one array (particles * rows, names) from each series' (rows, names, particles)."""
    by_name = np.concatenate([series.transpose(1, 2, 0) for series in paths], axis=2)
    return by_name.reshape(len(by_name), by_name.shape[1] * by_name.shape[2]).T


def _tabulate_measurements(rows: Dataset, names: Sequence[str], values: FloatArray) -> pd.DataFrame:
    """Return a wide table in which each column of integer values has an integer type."""
    is_integer = ((np.floor(values) == values) & (np.abs(values) < 2**53)).all(axis=0)
    if is_integer.all():
        return build_wide_table(rows, names, values.astype(np.int64))
    types = {name: np.int64 for name, flag in zip(names, is_integer, strict=True) if flag}
    table = build_wide_table(rows, names, values)
    return table.astype(types) if types else table


def _compute_input_duration(spec: TimelineSpec) -> float:
    """Return for how long after the start the inputs are known."""
    inputs, start = spec.input_table, spec.time.start
    if inputs is None or all(entry.interpolation == "step" for entry in spec.inputs):
        return np.inf
    end = min(float(series.times[-1]) for series in inputs.series)
    if isinstance(start, datetime):
        return end + ((inputs.origin or start) - start) / timedelta(days=1)
    return end - (start or 0.0)


def _space_times(spec: TimelineSpec, row_count: int, interval: float) -> FloatArray:
    """Return `row_count` times that are `interval` apart, from one interval after the start."""
    start = 0.0 if isinstance(spec.time.start, datetime) else spec.time.start or 0.0
    return start + interval * np.arange(1.0, row_count + 1)


def _build_unobserved_problem(
    system: ContinuousSystem,
    assignments: Assignments,
    series_count: int | None,
    times: FloatArray,
    origin: datetime | None = None,
    max_step: float | None = np.inf,
) -> ContinuousProblem:
    """Bind `system` to rows without measurements at `times`, with any default date `origin`."""
    spec = system.timeline_spec
    start, inputs = spec.time.start, spec.input_table
    origin = None if isinstance(start, datetime) else (inputs and inputs.origin) or origin
    labels = _list_series_labels(system, series_count)
    data = create_empty_dataset(spec, dict.fromkeys(labels, times), origin)
    data = replace(data, series_column=spec.time.series or data.series_column)
    return build_problem(system, data, assignments, FilterOptions(), max_step)


def _list_series_labels(system: ContinuousSystem, series_count: int | None) -> list[str]:
    """Return labels for `series_count` simulated series: the model's, or else numbers from 1."""
    settings, inputs = system.parameter_spec.settings.values(), system.timeline_spec.input_table
    tables = [list(setting) for setting in settings if isinstance(setting, Mapping)]
    if inputs and inputs.series_column:
        tables.append([series.label for series in inputs.series])
    if not tables:
        return [str(number + 1) for number in range(series_count or 1)]
    labels = [label for label in tables[0] if all(label in table for table in tables)] or tables[0]
    if series_count and series_count > len(labels):
        raise InputError(
            f"--series {series_count}: {system.model.source} has values for only "
            f"{len(labels)} series ({', '.join(labels)}). Ask for fewer, or add values."
        )
    return labels[:series_count]
