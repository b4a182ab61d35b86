"""The rows of one series on the model's time scale, and how messages refer to them."""

from dataclasses import dataclass

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.dataset import Dataset, TimeSeries
from polyfilter.timeline.mapping import TimeMapping
from polyfilter.timeline.spec import TimelineSpec
from polyfilter.timeline.steps import TIME_TOLERANCE_STEPS, restore_rounded_times


@dataclass(frozen=True)
class SeriesRows:
    """The rows of `series` lie at `times`, after the model or a saved run starts at `start_time`.

    `step` is the longest step on the same scale. Where the source's times were rounded to a
    `resolution`, `times` are the exact ones. The data were known at `cutoff_time`.
    """

    spec: TimelineSpec
    data: Dataset
    series: TimeSeries
    mapping: TimeMapping
    start_time: float
    times: FloatArray
    step: float
    resolution: float = 0.0
    cutoff_time: float = 0.0

    @property
    def end_time(self) -> float:
        """The time of the last row, or `start_time` if there are no rows."""
        return float(self.times[-1]) if len(self.times) else self.start_time

    @property
    def tolerance(self) -> float:
        """The largest difference at which two times count as equal."""
        return TIME_TOLERANCE_STEPS * self.step

    def match_times(self, times: FloatArray, sorted_times: FloatArray) -> BoolArray:
        """Return whether each of `times` equals one of `sorted_times`, within the tolerance."""
        first_indices = np.searchsorted(sorted_times, times - self.tolerance)
        stop_indices = np.searchsorted(sorted_times, times + self.tolerance, "right")
        return np.asarray(stop_indices > first_indices)

    def format_source_location(self, row: int) -> str:
        """Return the file and line of `row`."""
        return self.format_line(int(self.series.line_numbers[row]))

    def format_line(self, line_number: int) -> str:
        """Return "<file>, line <line_number>" for a message, or only the file if that is 0."""
        return f"{self.data.source}, line {line_number}" if line_number > 0 else self.data.source

    def describe_time(self, time: float) -> str:
        """Return text for an instant, such as "week 3 of series 'A'"."""
        return self._qualify_time(self.mapping.format_time(time))

    def describe_row(self, row: int) -> str:
        """Return the time or period label of `row`, with its series, as text for a message."""
        if self.data.period or self.data.numbering:
            return self._qualify_time(self.data.format_time(self.series.times[row]))
        return self.describe_time(self.times[row])

    def _qualify_time(self, text: str) -> str:
        """Return `text` with the name of a numeric time column, and that of any series."""
        prefix = "" if self.mapping.origin else f"{self.data.time_column} "
        suffix = f" of series '{self.series.label}'" if self.data.series_column else ""
        return f"{prefix}{text}{suffix}"


def locate_rows(
    spec: TimelineSpec, data: Dataset, series: TimeSeries, mapping: TimeMapping
) -> SeriesRows:
    """Return `series` with its row times, start time and step size on one time scale.

    Times that were rounded when written are restored to multiples of the step.
    """
    step = float(spec.time.step or 0.0) / mapping.scale
    times, resolution = mapping.convert_series_times(data, series), 0.0
    if mapping.origin is None and len(times):
        times, resolution = restore_rounded_times(times, mapping.start_time, step)
    return SeriesRows(spec, data, series, mapping, mapping.start_time, times, step, resolution)
