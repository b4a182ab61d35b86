"""The rows of several series in the order of time, and the timelines of the first of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.tape import TapeLayout


@dataclass(frozen=True, eq=False, kw_only=True)
class TimelinePrefix(SeriesTimeline):
    """The first `row_count` rows of `complete`, over which a filter makes the same draws."""

    complete: SeriesTimeline
    row_count: int

    @property
    def times(self) -> FloatArray:
        """The time of each row of the prefix."""
        return self.complete.times[: self.row_count]

    @cached_property
    def step_count(self) -> int:
        """The number of simulation steps from the start to the last row of the prefix."""
        return int(self._step_counts[self.schedule.boundaries <= self.times[-1]].sum())

    @cached_property
    def curves(self) -> tuple[FloatArray, IntArray]:
        """The curves of the complete timeline."""
        return self.complete.curves

    def get_tape(self, layout: TapeLayout, max_step_count: int) -> tuple[FloatArray, IntArray]:
        """Return the filter's input table up to the last row, and each row's index in it."""
        tape, data_rows = self.complete.get_tape(layout, max_step_count)
        return tape[: data_rows[self.row_count - 1] + 1], data_rows[: self.row_count]


class RowOrder:
    """The rows of `timelines` by time, and then by series.

    For each rank in that order, `series_indices` has the row's series, `series_rows` its index in
    that series, and `table_rows` its index among the rows of all the series end to end.
    """

    def __init__(self, timelines: Sequence[SeriesTimeline]) -> None:
        lengths = [len(timeline.times) for timeline in timelines]
        self._timelines = timelines
        self.table_rows = np.concatenate([line.times for line in timelines]).argsort(kind="stable")
        self.series_indices = np.repeat(np.arange(len(lengths)), lengths)[self.table_rows]
        self.series_rows = np.concatenate(list(map(np.arange, lengths)))[self.table_rows]

    def __len__(self) -> int:
        return len(self.table_rows)

    def count_series_rows(self, stop: int) -> IntArray:
        """Return how many of the first `stop` rows each series has."""
        return np.bincount(self.series_indices[:stop], minlength=len(self._timelines))

    def select_prefix(self, stop: int) -> tuple[tuple[TimelinePrefix, ...], IntArray]:
        """Return timelines with the first `stop` rows, and each row's index in them end to end.

        Every timeline keeps its first row.
        """
        counts = np.maximum(self.count_series_rows(stop), 1)
        names = [field.name for field in fields(SeriesTimeline) if field.init]
        prefixes = tuple(
            TimelinePrefix(*(getattr(line, name) for name in names), complete=line, row_count=count)
            for line, count in zip(self._timelines, counts.tolist(), strict=True)
        )
        offsets = counts.cumsum() - counts
        return prefixes, offsets[self.series_indices[:stop]] + self.series_rows[:stop]
