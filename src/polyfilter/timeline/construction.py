"""Construction of the timelines of a run, over the data or over a forecast's horizon."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyfilter.dataset import Dataset, replace_with_empty_rows
from polyfilter.errors import InputError
from polyfilter.timeline.inputs import build_date_knots, extend_input_curves, read_input_curves
from polyfilter.timeline.intervals import infer_spacings
from polyfilter.timeline.literals import validate_time_literals
from polyfilter.timeline.mapping import build_time_mapping
from polyfilter.timeline.measurements import list_further_terms, read_measurements
from polyfilter.timeline.report_features import find_cutoff_time
from polyfilter.timeline.rows import SeriesRows, locate_rows
from polyfilter.timeline.schedule import build_schedule, extend_schedule
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.spec import TimelineSpec
from polyfilter.timeline.steps import TIME_TOLERANCE_STEPS, count_steps
from polyfilter.timeline.tape import TapeLayout, build_default_layout
from polyfilter.timeline.windows import ColumnReports, infer_column_reports

MAX_STEP_COUNT = 1e9

# An interval that exceeds a whole number of steps by less than this was meant to equal it.
_NEAR_MISS_STEPS = 0.06


def build_timelines(spec: TimelineSpec, data: Dataset) -> tuple[SeriesTimeline, ...]:
    """Return a timeline for each series of `data`, or raise `InputError` if one does not fit."""
    if not all(len(series.times) for series in data.series) or not data.series:
        raise InputError(f"{data.source} has no rows. Add at least one.")
    mapping = build_time_mapping(spec, data)
    all_rows = [locate_rows(spec, data, series, mapping) for series in data.series]
    all_measurements = list(map(read_measurements, all_rows))
    if spec.is_truncated:
        cutoff_time = find_cutoff_time(all_rows, all_measurements)
        if data.cutoff_time is not None:
            cutoff_time = max(cutoff_time, data.cutoff_time + mapping.compute_origin_shift(data))
        all_rows = [replace(rows, cutoff_time=cutoff_time) for rows in all_rows]
    for rows in all_rows:
        _validate_times(rows)
    build_date_knots(all_rows[0])  # Rejects a date among numeric times.
    validate_time_literals(spec, data)
    spacings = infer_spacings([rows.times for rows in all_rows], mapping.origin)
    reports: list[Sequence[ColumnReports | None]] = []
    for index, stream in enumerate(spec.streams):
        if stream.accumulators:
            values = [np.fmax.reduce(cells.values[..., index], 1) for cells in all_measurements]
            reports.append(infer_column_reports(stream.name, all_rows, spacings, values))
        else:
            reports.append([None] * len(all_rows))
    timelines = []
    for index, (rows, measurements) in enumerate(zip(all_rows, all_measurements, strict=True)):
        schedule = build_schedule(rows, spacings[index], [column[index] for column in reports])
        schedule = replace(schedule, warnings=(*schedule.warnings, *_list_step_warnings(rows)))
        inputs = read_input_curves(rows, ~np.isnan(measurements.values))
        timelines.append(SeriesTimeline(rows, measurements, schedule, inputs))
    return tuple(timelines)


def extend_timelines(
    timelines: Sequence[SeriesTimeline], horizon: int
) -> tuple[SeriesTimeline, ...]:
    """Return empty timelines for the next `horizon` reporting intervals after each series."""
    futures = {line.label: extend_schedule(line.schedule, line.rows, horizon) for line in timelines}
    data, origin = timelines[0].rows.data, timelines[0].rows.mapping.origin
    data = replace(data, source="the forecast", origin=origin, warnings=())
    data = replace_with_empty_rows(data, {label: times for label, (times, _) in futures.items()})
    extended = []
    for past, series in zip(timelines, data.series, strict=True):
        start_time, schedule = past.rows.end_time, futures[series.label][1]
        rows = replace(past.rows, data=data, series=series, start_time=start_time)
        # A forecast predicts final values, even at times before the cut-off of the data.
        rows = replace(rows, times=series.times, cutoff_time=-math.inf)
        _validate_times(rows)
        inputs, warnings = extend_input_curves(past.inputs, rows)
        warnings += [
            f"No value of '{name}' is due by {rows.describe_row(-1)}, so it is not forecast. "
            "Lengthen --horizon."
            for name, column in zip(rows.spec.stream_names, schedule.columns, strict=True)
            if not column.is_due.any()
        ]
        schedule = replace(schedule, warnings=tuple(warnings))
        extended.append(SeriesTimeline(rows, read_measurements(rows), schedule, inputs, True))
    return tuple(extended)


def choose_tape_layout(timelines: Sequence[SeriesTimeline]) -> TapeLayout:
    """Return the columns of the filter's input table that cover all of `timelines`.

    They hold the likelihood terms, the carry flags of totals, and the inputs of replicates.
    """
    streams = timelines[0].rows.spec.streams
    further_terms = sorted(
        set().union(*(list_further_terms(line.measurements) for line in timelines))
    )
    # A forecast may add rows, so then every stream keeps its totals apart.
    has_column_totals = any(timeline.schedule.has_column_totals for timeline in timelines)
    accumulating_streams = (
        index for index, stream in enumerate(streams) if stream.accumulators and has_column_totals
    )
    replicate_inputs = {
        (curve.spec.name, term.replicate): None
        for term in further_terms
        for curve in timelines[0].inputs
        if term.replicate and curve.row_values is not None and term.stream in curve.spec.streams
    }
    terms = *build_default_layout(len(streams)).terms, *further_terms
    return TapeLayout(terms, tuple(accumulating_streams), tuple(replicate_inputs))


def _validate_times(rows: SeriesRows) -> None:
    """Raise `InputError` unless the model can step from its start to each of `rows` in turn."""
    steps, spec = np.diff(rows.times, prepend=rows.start_time) / rows.step, rows.spec
    if steps[0] < -TIME_TOLERANCE_STEPS:
        raise InputError(
            f"{rows.format_source_location(0)}: {rows.describe_row(0)} is before the model "
            f"starts, at {rows.mapping.format_time(rows.start_time)}. Set an earlier start under "
            "[time]."
        )
    if not (np.isfinite(steps).all() and (steps[1:] > 0).all()):
        raise InputError(f"{rows.data.source}: the times must be finite, and must increase.")
    if steps.sum() > MAX_STEP_COUNT:
        raise InputError(
            f"{spec.locator.format_source_location('time', 'step')}: it would take "
            f"{steps.sum():.3g} steps to reach {rows.describe_row(-1)}, and the limit is "
            f"{MAX_STEP_COUNT:.0e}. Use a longer step, and check that start is on the same scale "
            "as the data."
        )
    if spec.clock and spec.clock.whole_steps:
        for row in np.flatnonzero(np.abs(steps - np.rint(steps)) > TIME_TOLERANCE_STEPS)[:1]:
            raise InputError(
                f"{rows.format_source_location(row)}: {rows.describe_row(row)} falls between two "
                f"steps, and {spec.locator.source} has a fixed delay, which counts them. Give a "
                "step under [time] that divides every interval."
            )


def _list_step_warnings(rows: SeriesRows) -> list[str]:
    """Return a warning if a discrete-time model takes an extra step for a small excess."""
    if not rows.spec.counts_steps:
        return []
    lengths = np.diff(rows.times, prepend=rows.start_time)
    counts = count_steps(lengths, rows.step, rows.mapping.origin is not None)
    is_near_miss = (counts > 1) & (lengths / rows.step < counts - 1 + _NEAR_MISS_STEPS)
    return [
        f"{rows.format_source_location(row)}: the interval before {rows.describe_row(row)} is "
        f"{lengths[row] / rows.step:.6g} steps long, so [updates] are applied {counts[row]} times "
        'in it. If the step was rounded, give it as a fraction, such as "1/52".'
        for row in np.flatnonzero(is_near_miss)[:1]
    ]
