"""The age, length and weekdays of each row's report, which a model's `[reporting]` reads."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.dataset import Measurements
from polyfilter.timeline.rows import SeriesRows
from polyfilter.timeline.schedule import ReportSchedule
from polyfilter.timeline.spec import WEEKDAY_NAMES, ReportFeature
from polyfilter.timeline.units import get_days_per_unit

# The age of the rows after the data, whose final values are predicted.
_FINAL_AGE = 1e12
_MONDAY = datetime(2001, 1, 1)


def find_cutoff_time(
    all_rows: Sequence[SeriesRows], all_measurements: Sequence[Measurements]
) -> float:
    """Return the time of the last row with a measurement in any series, or else of the last row."""
    times = np.concatenate(
        [
            rows.times[~np.isnan(measurements.values).all(axis=(1, 2))]
            for rows, measurements in zip(all_rows, all_measurements, strict=True)
        ]
    )
    return float(times.max()) if len(times) else max(rows.end_time for rows in all_rows)


def compute_report_feature(
    feature: ReportFeature, rows: SeriesRows, schedule: ReportSchedule
) -> FloatArray:
    """Return the value of `feature` at each of `rows`. Times are in the model's unit."""
    spacing = schedule.columns[feature.stream].spacing or schedule.spacing
    typical_length = spacing.length if spacing else _get_only_interval(rows)
    if feature.kind in ("age", "later_reports"):
        ages = rows.cutoff_time - rows.times
        unit = 1 / rows.mapping.scale if feature.kind == "age" else typical_length
        return np.where(ages < -rows.tolerance, _FINAL_AGE, np.maximum(ages, 0.0) / unit)
    lengths = np.full(len(rows.times), typical_length)
    if rows.spec.streams[feature.stream].accumulators:
        restarts = schedule.columns[feature.stream].restart_times
        restarts = np.union1d(
            schedule.boundaries if restarts is None else restarts, rows.start_time
        )
        previous = np.maximum(np.searchsorted(restarts, rows.times - rows.tolerance) - 1, 0)
        lengths = np.maximum(rows.times - restarts[previous], rows.tolerance)
    if feature.kind == "window":
        return np.asarray(lengths * rows.mapping.scale)
    return _compute_weekday_share(WEEKDAY_NAMES.index(feature.kind), rows, lengths)


def _get_only_interval(rows: SeriesRows) -> float:
    """Return the reporting interval to assume for a series of one row."""
    return float(rows.times[0] - rows.start_time if len(rows.times) else 0.0) or 1.0


def _compute_weekday_share(weekday: int, rows: SeriesRows, lengths: FloatArray) -> FloatArray:
    """Return the fraction of each report, of `lengths`, that falls on `weekday` (Monday is 0).

    Numeric times count days unless they have another unit, and day 1 is a Monday.
    """
    if origin := rows.mapping.origin:
        days = rows.times + (origin - _MONDAY) / timedelta(days=1)
        # A date without a time of day labels the whole of that day.
        days = days + bool((np.abs(days - np.rint(days)) < 1e-6).all())
    else:
        days_per_unit = get_days_per_unit(rows.spec.time.unit) or 1.0
        days, lengths = rows.times * days_per_unit, lengths * days_per_unit

    def count_days(end: FloatArray) -> FloatArray:
        """Return the length of time on `weekday` from day 0 to `end`."""
        weeks, remainder = np.divmod(end, len(WEEKDAY_NAMES))
        return np.asarray(weeks + np.clip(remainder - weekday, 0.0, 1.0))

    return np.asarray(np.round((count_days(days) - count_days(days - lengths)) / lengths, 9))
