"""The affine map from the data's times to the model's, which may have another unit and start."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.dataset import Dataset, TimeSeries
from polyfilter.errors import InputError, format_suggestion
from polyfilter.memory import require_memory
from polyfilter.timeline.intervals import infer_reporting_interval
from polyfilter.timeline.spec import TimelineSpec
from polyfilter.timeline.units import DAYS_PER_UNIT, get_days_per_unit, normalise_unit_name


@dataclass(frozen=True)
class TimeMapping:
    """Times are on the data's scale, and count days from `origin` where the data have dates.

    The model starts at `start_time`, and its `t` is `offset + scale * time`.
    """

    origin: datetime | None
    start_time: float = 0.0
    scale: float = 1.0
    offset: float = 0.0
    warnings: tuple[str, ...] = ()

    def convert_series_times(self, table: Dataset, series: TimeSeries) -> FloatArray:
        """Return the times of `series`, which belongs to `table`, counted from `origin`."""
        times, shift = np.asarray(series.times, np.float64), self.compute_origin_shift(table)
        return times + shift if shift else times

    def compute_origin_shift(self, table: Dataset) -> float:
        """Return the days from `origin` to the origin of `table`, or 0 without dates."""
        if table.origin is None or self.origin is None:
            return 0.0
        return (table.origin - self.origin) / timedelta(days=1)

    def convert_to_model_time[Times: (float, FloatArray)](self, time: Times) -> Times:
        """Return the model's `t` for `time` on the data's scale: `offset + scale * time`."""
        return self.offset + self.scale * time

    def convert_to_data_time(self, time: float) -> float:
        """Return the time on the data's scale for the model's `time`."""
        return (time - self.offset) / self.scale

    def format_time(self, time: float) -> str:
        """Return `time` as a number, or as a date to the minute."""
        if self.origin is None or abs(time) > 5e5:
            return f"{time:.10g}"
        moment = self.origin + timedelta(minutes=round(time * 1440))
        return moment.isoformat(" ", "minutes").removesuffix(" 00:00")


def build_time_mapping(spec: TimelineSpec, data: Dataset) -> TimeMapping:
    """Return the affine map from the times in `data` to the model's time, with any warnings."""
    start, origin, warnings = spec.time.start, data.origin, []
    if isinstance(start, datetime):
        data.to_numeric_time(start)  # Rejects a date among numeric times.
        origin = start
    if spec.clock is None:
        return TimeMapping(origin, *_compute_alignment(spec, has_dates=origin is not None))
    has_measurements = any(not np.isnan(series.values).all() for series in data.series)
    if origin is None and spec.time.unit is None and has_measurements:
        raise InputError(
            f"{spec.locator.format_source_location('time')}: the times in {data.source} are "
            "numbers, and the imported model counts in "
            f"{spec.clock.unit or 'a unit that it does not name'}. Give the unit of the data "
            'under [time], such as unit = "week".'
        )
    if spec.time.unit and has_measurements and _has_unconvertible_unit(spec):
        warnings.append(
            f"{spec.locator.source}: the imported model names no known unit of time, so it is "
            f"taken to count in the {spec.time.unit}. If it does not, give its `unit` under "
            "[import]."
        )
    if start is None and origin:
        origin -= timedelta(days=_compute_days_before_origin(spec, data))
        warnings.append(
            f"{spec.locator.source}: the imported model is taken to start on "
            f"{TimeMapping(origin).format_time(0)}. To choose the date, give `start` under [time]."
        )
    alignment = _compute_alignment(spec, has_dates=origin is not None)
    return TimeMapping(origin, *alignment, tuple(warnings))


def compute_imported_output_times(spec: TimelineSpec, row_count: int | None = None) -> FloatArray:
    """Return the first `row_count` output times of an imported model, on its data's scale.

    By default they reach the model's final time.
    """
    clock = spec.clock
    assert clock is not None
    if row_count is None:
        row_count = int(min((clock.stop - clock.start) / clock.interval, 1e15) + 1e-6) + 1
    purpose = f"{spec.locator.source}: {row_count:,} rows"
    require_memory(200.0 * row_count, purpose, "Save less often, or ask for fewer with --steps.")
    start_time, scale, _ = _compute_alignment(spec, isinstance(spec.time.start, datetime))
    times = start_time + clock.interval / scale * np.arange(row_count)
    # Three steps of 0.1 must reach 0.3 exactly, for equations that compare the time with it.
    rounded = np.asarray(np.round(times, 9), np.float64)
    return rounded if np.abs(rounded - times).max() < 1e-9 * clock.interval / scale else times


def _compute_alignment(spec: TimelineSpec, has_dates: bool) -> tuple[float, float, float]:
    """Return the `start_time`, `scale` and `offset` of a `TimeMapping`."""
    start, clock = spec.time.start, spec.clock
    scale = 1.0 if clock is None else _compute_unit_scale(spec, has_dates)
    if start is None and clock and not has_dates:
        return clock.start / scale, scale, 0.0
    start_time = 0.0 if start is None or isinstance(start, datetime) else float(start)
    return start_time, scale, 0.0 if clock is None else clock.start - scale * start_time


def _compute_unit_scale(spec: TimelineSpec, has_dates: bool) -> float:
    """Return the number of an imported model's time units in one unit of the data."""
    assert spec.clock is not None
    data_unit, model_unit_days = spec.time.unit, get_days_per_unit(spec.clock.unit)
    if has_dates:
        if (unit_days := model_unit_days or get_days_per_unit(data_unit)) is None:
            raise InputError(
                f"{spec.locator.format_source_location('import')}: the times are dates, and the "
                "imported model names no known unit of time. Give it under [import], such as "
                'unit = "day".'
            )
        return 1.0 / unit_days
    if data_unit is None or model_unit_days is None:
        return 1.0
    if (data_unit_days := get_days_per_unit(data_unit)) is None:
        raise InputError(
            f"{spec.locator.format_source_location('time', 'unit')}: '{data_unit}' is not a valid "
            f"unit of time. {format_suggestion(data_unit, DAYS_PER_UNIT)}"
        )
    return data_unit_days / model_unit_days


def _has_unconvertible_unit(spec: TimelineSpec) -> bool:
    """Return whether an imported model's unit has no known length, and is not the data's unit."""
    model_unit = spec.clock.unit if spec.clock else None
    is_data_unit = normalise_unit_name(model_unit) == normalise_unit_name(spec.time.unit)
    return get_days_per_unit(model_unit) is None and not is_data_unit


def _compute_days_before_origin(spec: TimelineSpec, data: Dataset) -> float:
    """Return the days from an imported model's default start to the origin of `data`.

    It starts at the first row, or one reporting interval earlier if a column counts a total.
    """
    first_time = min(float(series.times[0]) for series in data.series if len(series.times))
    if not any(stream.accumulators for stream in spec.streams):
        return -first_time
    if (period_starts := data.compute_period_starts(np.array([first_time]))) is not None:
        return -float(period_starts[0])
    lengths = np.concatenate([np.diff(series.times) for series in data.series])
    if (interval := infer_reporting_interval(lengths)) is None:
        raise InputError(
            f"{spec.locator.format_source_location('time')}: one row does not show when its "
            "interval began. Give the date as `start`."
        )
    return interval - first_time
