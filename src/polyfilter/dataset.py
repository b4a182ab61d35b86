"""Measured time series, independent of model family and file format, and their settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyfilter.arrays import BoolArray, FloatArray, IntArray
from polyfilter.errors import InputError
from polyfilter.periods import (
    ONE_DAY,
    DateArray,
    PeriodNumbering,
    ReportingPeriod,
    RolloverRule,
    WeekSystem,
)
from polyfilter.records import register_record

type CensoringArray = NDArray[np.int8]

ESTIMATED_DEPTH_COLUMN = "median_of_ratios"
"""A column that the reader estimates from a table's other genes, if it is expected but absent."""
MILLISECONDS_PER_DAY = 86_400_000


@register_record("time_settings")
@dataclass(frozen=True)
class TimeSettings:
    """The `[time]` table of a model file. None means that the key is absent."""

    column: str | None = None
    series: str | None = None
    rows_per_series: int | None = None
    start: float | datetime | None = None
    step: float | None = None
    unit: str | None = None
    gaps: Literal["unreported", "accumulated"] | None = None
    intervals: Mapping[str, float] = field(default_factory=dict, hash=False)


@register_record("table_settings")
@dataclass(frozen=True)
class TableSettings:
    """The `[data]` table of a model file, which resolves ambiguities in a data file.

    None means that the reader infers the value. `rename` maps a column to the model's name for
    it, and "*" in `ignore` stands for every column that the model does not name.
    `select` gives the cell that a row must have in a column, and `as_of` the latest version to
    read. `history` is the path of a table of earlier rows.
    """

    layout: Literal["wide", "long", "genes_in_rows"] | None = None
    name_column: str | None = None
    value_column: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    loose_names: bool | None = None
    ignore: tuple[str, ...] = ()
    duplicates: Literal["mean", "sum", "first", "last"] | None = None
    date_order: Literal["day_first", "month_first", "year_first"] | None = None
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    separator: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    encoding: str | None = None
    period: Literal["instant", "week_starting", "week_ending", "month"] | None = None
    week_system: WeekSystem | None = None
    clock_format: Literal["h:mm", "m:ss"] | None = None
    rollover: bool | None = None
    select: Mapping[str, str] = field(default_factory=dict)
    as_of: str | None = None
    history: str | None = None


class Censoring(IntEnum):
    """The relation of a measurement to the number in its cell."""

    EXACT = 0
    LESS_THAN = 1
    AT_MOST = 2
    GREATER_THAN = 3
    AT_LEAST = 4


class Measurements(NamedTuple):
    """Every replicate of a series, padded with NaN, `Censoring.EXACT` and line number 0.

    `values` and `censoring` have the shape (rows, replicates, columns), and `line_numbers` has
    the shape (rows, replicates).
    """

    values: FloatArray
    censoring: CensoringArray
    line_numbers: IntArray


@dataclass(frozen=True)
class TimeSeries:
    """The measurements of one experiment or site.

    `times` (rows) strictly increase. `values` (rows, columns) is NaN where nothing was measured,
    and is the limit where `censoring` (rows, columns) is not `Censoring.EXACT`. `line_numbers`
    (rows) locate the rows in the source. `replicates` holds the second and later measurements at
    each time. `censoring` and `replicates` are None if the series has none.
    """

    label: str
    times: FloatArray
    values: FloatArray
    line_numbers: IntArray
    censoring: CensoringArray | None = None
    replicates: Measurements | None = None

    @staticmethod
    def from_measurements(label: str, times: FloatArray, measurements: Measurements) -> TimeSeries:
        """Return the series whose `stack_measurements` is `measurements`, less empty replicates."""
        values, censoring, line_numbers = measurements
        stop = values.shape[1]
        while stop > 1 and np.isnan(values[:, stop - 1]).all():
            stop -= 1
        return TimeSeries(
            label,
            times,
            np.ascontiguousarray(values[:, 0]),
            line_numbers[:, 0],
            censoring[:, 0] if censoring[:, 0].any() else None,
            Measurements._make(array[:, 1:stop] for array in measurements) if stop > 1 else None,
        )

    def count_replicates(self) -> int:
        """Return the maximum number of measurements of one column at one time."""
        return 1 if self.replicates is None else 1 + self.replicates.values.shape[1]

    def stack_measurements(self, min_replicate_count: int = 1) -> Measurements:
        """Return new arrays with `values` as replicate 0, followed by `replicates`."""
        row_count, column_count = self.values.shape
        shape = row_count, max(self.count_replicates(), min_replicate_count), column_count
        stacked = Measurements(
            np.full(shape, np.nan), np.zeros(shape, np.int8), np.zeros(shape[:2], np.int64)
        )
        stacked.values[:, 0], stacked.line_numbers[:, 0] = self.values, self.line_numbers
        if self.censoring is not None:
            stacked.censoring[:, 0] = self.censoring
        if self.replicates is not None:
            others = np.s_[:, 1 : self.count_replicates()]
            stacked.values[others], stacked.censoring[others], stacked.line_numbers[others] = (
                self.replicates
            )
        return stacked

    def select_rows(self, rows: slice | BoolArray | IntArray) -> TimeSeries:
        """Return the series restricted to `rows`."""
        return TimeSeries(
            self.label,
            self.times[rows],
            self.values[rows],
            self.line_numbers[rows],
            None if self.censoring is None else self.censoring[rows],
            self.replicates and Measurements._make(array[rows] for array in self.replicates),
        )

    def expand_columns(self, column_indices: list[int], column_count: int) -> TimeSeries:
        """Return the series with `column_count` columns, its present ones at `column_indices`."""
        stacked = self.stack_measurements()
        shape = *stacked.line_numbers.shape, column_count
        values, censoring = np.full(shape, np.nan), np.zeros(shape, np.int8)
        values[..., column_indices] = stacked.values
        censoring[..., column_indices] = stacked.censoring
        expanded = Measurements(values, censoring, stacked.line_numbers)
        return TimeSeries.from_measurements(self.label, self.times, expanded)

    def concatenate_rows(self, later: TimeSeries) -> TimeSeries:
        """Return this series followed by the rows of `later`."""
        pairs: Iterable[Any] = zip(*self._stack_pair(later), strict=True)
        times = np.concatenate([self.times, later.times])
        measurements = Measurements._make(np.concatenate(pair) for pair in pairs)
        return TimeSeries.from_measurements(self.label, times, measurements)

    def find_changed_rows(self, other: TimeSeries) -> BoolArray:
        """Return whether each row's measurements differ from those in the same row of `other`."""
        first, second = self._stack_pair(other)
        is_missing = np.isnan(first.values) & np.isnan(second.values)
        differs = (first.values != second.values) | (first.censoring != second.censoring)
        return np.asarray((differs & ~is_missing).any(axis=(1, 2)))

    def _stack_pair(self, other: TimeSeries) -> tuple[Measurements, Measurements]:
        """Return the measurement arrays of both series, padded to the same replicate count."""
        count = max(self.count_replicates(), other.count_replicates())
        return self.stack_measurements(count), other.stack_measurements(count)


@dataclass(frozen=True)
class Dataset:
    """Time series over the same numeric `columns`.

    `series_column` is None for a single unlabelled series. If the source has dates, times count
    days from `origin`, and `period` is the period that each row covers, if the source states one.
    If the source numbers weeks or months within years, `numbering` is the time scale. If the
    times are those numbers themselves, `years_by_time` has the years that the source lists. Times
    above any `rollover_time` continue numbers that restart at New Year. `rollover_rule` says how
    the source's numbers follow those of an earlier table.
    `is_month_ambiguous` says that the dates are read as instants, and may instead label months.
    `empty_column_warning` is the entry of `warnings` about columns without any value.
    Rows that were selected from a longer table have their values as of its `cutoff_time`.
    """

    source: str
    columns: tuple[str, ...]
    series: tuple[TimeSeries, ...]
    time_column: str = "time"
    series_column: str | None = None
    origin: datetime | None = None
    warnings: tuple[str, ...] = ()
    period: ReportingPeriod | None = None
    numbering: PeriodNumbering | None = None
    empty_column_warning: str | None = None
    years_by_time: Mapping[float, int] | None = None
    rollover_time: float | None = None
    is_month_ambiguous: bool = False
    rollover_rule: RolloverRule | None = None
    cutoff_time: float | None = None

    def to_numeric_time(self, instant: float | datetime) -> float:
        """Return a number or a date, such as `[time] start`, on the scale of the series' times."""
        if not isinstance(instant, datetime):
            return float(instant)
        if self.origin is None:
            raise InputError(
                f"{self.source}: the times are numbers, so they cannot be compared with the date "
                f"{instant:%Y-%m-%d}. Give a number, or name a column of dates with `column` "
                "under [time]."
            )
        return (instant - self.origin) / timedelta(days=1)

    def to_source_times(self, times: ArrayLike) -> NDArray[Any]:
        """Return the source's labels for rows at `times`: dates, integers or floats.

        `times` may lie beyond the data.
        """
        numbers = np.asarray(times, dtype=np.float64)
        if self.origin is not None:
            dates = self._to_dates(numbers)
            period = self._get_start_labelled_period()
            return period.shift_dates(dates, -1) if period else dates
        if self.numbering is not None:
            numbers = self.numbering.to_labels(numbers)
        all_times = np.concatenate([numbers.ravel(), *(series.times for series in self.series)])
        is_integer = ((all_times == np.rint(all_times)) & (np.abs(all_times) < 2**53)).all()
        return numbers.astype(np.int64) if is_integer else numbers

    def convert_times(self, times: FloatArray, other: Dataset) -> FloatArray:
        """Return the times here of the rows that have the same labels as `times` do in `other`."""
        if self.origin is not None and other.origin is not None:
            if (self.origin, self.period) == (other.origin, other.period):
                return times
            dates = other.to_source_times(times)
            if period := self._get_start_labelled_period():
                dates = period.shift_dates(dates, 1)
            return self._to_days(dates)
        if self.numbering is not None and other.numbering is not None:
            return self.numbering.to_times(other.numbering.to_labels(times))
        if self.numbering is not None and other.years_by_time is not None:
            years = np.array([other.years_by_time[time] for time in times.tolist()])
            return self.numbering.to_times(100 * years + times)
        return times

    def compute_period_starts(self, times: FloatArray) -> FloatArray | None:
        """Return the start times of the periods that end at `times`, or None if unknown."""
        if self.numbering is not None:
            return times - 1
        if self.period is None:
            return None
        return self._to_days(self.period.shift_dates(self._to_dates(times), -1))

    def format_time(self, time: float) -> str:
        """Return the label of the row at `time` for a message, omitting a time of day of 00:00."""
        return str(self.to_source_times([time])[0]).removesuffix("T00:00:00.000000")

    def _get_start_labelled_period(self) -> ReportingPeriod | None:
        """Return the reporting period if rows are labelled by its first day, or else None."""
        return self.period if self.period and self.period.label == "start" else None

    def _to_dates(self, times: FloatArray) -> DateArray:
        """Convert `times`, in days since `origin`, to dates rounded to a millisecond."""
        # A float of days is not accurate to the microsecond over centuries.
        milliseconds = np.rint(times * MILLISECONDS_PER_DAY).astype("timedelta64[ms]")
        return np.asarray(np.datetime64(self.origin, "us") + milliseconds)

    def _to_days(self, dates: DateArray) -> FloatArray:
        """Convert `dates` to days since `origin`."""
        return np.asarray((dates - np.datetime64(self.origin, "us")) / ONE_DAY)


def replace_with_empty_rows(data: Dataset, times_by_label: Mapping[str, ArrayLike]) -> Dataset:
    """Return `data` with a series for each of `times_by_label`, whose rows have no values."""
    all_series = []
    for label, series_times in times_by_label.items():
        times = np.asarray(series_times, np.float64)
        values = np.full((len(times), len(data.columns)), np.nan)
        all_series.append(TimeSeries(label, times, values, np.zeros(len(times), np.int64)))
    return replace(data, series=tuple(all_series))


def select_later_rows(data: Dataset, earlier: Dataset) -> Dataset:
    """Return the rows of `data` that follow those of `earlier`, with which each series begins."""
    counts = {series.label: len(series.times) for series in earlier.series}
    later = (series.select_rows(slice(counts.get(series.label, 0), None)) for series in data.series)
    return replace(data, series=tuple(later))
