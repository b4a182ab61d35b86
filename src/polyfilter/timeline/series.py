"""One series as a model runs over it: its measurements, schedule and inputs, and their tape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.dataset import Dataset, Measurements, TimeSeries
from polyfilter.memory import require_memory
from polyfilter.timeline import tape as columns
from polyfilter.timeline.inputs import InputCurve, build_date_knots
from polyfilter.timeline.measurements import compute_term_values, list_cumulative_warnings
from polyfilter.timeline.report_features import compute_report_feature
from polyfilter.timeline.rows import SeriesRows
from polyfilter.timeline.schedule import ReportSchedule, find_restarts
from polyfilter.timeline.steps import count_steps
from polyfilter.timeline.tape import TapeLayout


@dataclass(frozen=True, eq=False)
class SeriesTimeline:
    """`measurements` have a column for each stream. A run that `is_continuation` has no restart."""

    rows: SeriesRows
    measurements: Measurements
    schedule: ReportSchedule
    inputs: Sequence[InputCurve]
    is_continuation: bool = False
    _tapes: dict[tuple[TapeLayout, int], tuple[FloatArray, IntArray]] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def label(self) -> str:
        """The label that identifies this series in the dataset."""
        return self.rows.series.label

    @property
    def times(self) -> FloatArray:
        """The time of each data row of this series."""
        return self.rows.times

    @cached_property
    def step_count(self) -> int:
        """The total number of simulation steps from the start to the last row."""
        return int(self._step_counts.sum())

    @cached_property
    def curves(self) -> tuple[FloatArray, IntArray]:
        """The knots (2, knots) of the inputs, dates, lookups and report features, with offsets."""
        inputs = [curve.build_knots(self.rows) for curve in self.inputs]
        curves = [*inputs, *build_date_knots(self.rows), *self.rows.spec.lookup_curves]
        row_times = self.rows.mapping.convert_to_model_time(self.times)
        curves += [np.stack([row_times, values]) for values in self.report_features]
        knots = np.ascontiguousarray(np.concatenate([np.empty((2, 0)), *curves], axis=1))
        return knots, np.cumsum([0, *(curve.shape[1] for curve in curves)], dtype=np.int64)

    @cached_property
    def report_features(self) -> list[FloatArray]:
        """The values (rows) of each of the model's report features."""
        features = self.rows.spec.report_features
        return [compute_report_feature(feature, self.rows, self.schedule) for feature in features]

    def list_warnings(self) -> list[str]:
        """Return warnings about assumed reporting intervals, and columns that look cumulative."""
        return [*self.schedule.warnings, *list_cumulative_warnings(self.rows, self.measurements)]

    def select_later_rows(self, data: Dataset, series: TimeSeries) -> SeriesTimeline:
        """Return the timeline that continues over `series` of `data`, which are its last rows."""
        first_row = len(self.times) - len(series.times)
        start_time = float(self.times[first_row - 1]) if first_row else self.rows.start_time
        times = self.times[first_row:]
        rows = replace(self.rows, data=data, series=series, start_time=start_time, times=times)
        if not first_row:
            return replace(self, rows=rows)
        return SeriesTimeline(
            rows,
            Measurements._make(array[first_row:] for array in self.measurements),
            self.schedule.select_after(start_time, first_row),
            [curve.select_rows(slice(first_row, None)) for curve in self.inputs],
            is_continuation=True,
        )

    def get_tape(self, layout: TapeLayout, max_step_count: int) -> tuple[FloatArray, IntArray]:
        """Return the filter's cached input table, and the index in it of each data row.

        A row of this tape holds an interval's times, steps and measurements. An interval of over
        `max_step_count` steps takes several rows.
        """
        key = layout, max(min(max_step_count, self._max_step_count), 1)
        if key not in self._tapes:
            self._tapes[key] = self._write_tape(*key)
        return self._tapes[key]

    def iterate_input_knots(self, row_count: int) -> Iterator[FloatArray]:
        """Yield the knots of each input that affect the first `row_count` rows."""
        end_time = self.rows.mapping.convert_to_model_time(float(self.times[row_count - 1]))
        for curve in self.inputs:
            knots = curve.build_knots(self.rows)
            # A linear input depends on the first knot at or after a time.
            yield knots[:, : max(np.searchsorted(knots[0], end_time) + (not curve.is_step), 1)]

    def iterate_further_columns(self, layout: TapeLayout, row_count: int) -> Iterator[FloatArray]:
        """Yield the censored, replicate and per-replicate input values of `row_count` rows."""
        for term in layout.terms[len(self.rows.spec.streams) :]:
            values = compute_term_values(self.measurements, term)[:row_count]
            if not np.isnan(values).all():
                yield np.append(term, values)
        for name, replicate in layout.replicate_inputs:
            values = self._get_replicate_values(name, replicate)[:row_count]
            if self.measurements.line_numbers[:row_count, replicate:].any():
                yield values

    def find_carried_totals(self, stream: int) -> FloatArray:
        """Return, by interval, 1 if the flow totals of column `stream` carry in, or 0 if reset."""
        start_times = np.append(self.rows.start_time, self.schedule.boundaries)[:-1]
        return np.where(
            find_restarts(self.schedule.columns[stream], start_times, self.rows), 0.0, 1.0
        )

    @cached_property
    def _lengths(self) -> FloatArray:
        """The length of each interval between boundaries."""
        return np.diff(self.schedule.boundaries, prepend=self.rows.start_time)

    @cached_property
    def _step_counts(self) -> IntArray:
        """The number of simulation steps in each interval between boundaries."""
        return count_steps(self._lengths, self.rows.step, self.rows.mapping.origin is not None)

    @cached_property
    def _max_step_count(self) -> int:
        """The largest number of simulation steps in any one interval, and at least 1."""
        return int(self._step_counts.max(initial=1))

    def _get_replicate_values(self, name: str, replicate: int) -> FloatArray:
        """Return the value of the input `name` for `replicate` in each data row."""
        curve = next(curve for curve in self.inputs if curve.spec.name == name)
        return curve.compute_replicate_values(self.rows, replicate)

    def _write_tape(self, layout: TapeLayout, max_step_count: int) -> tuple[FloatArray, IntArray]:
        """Build the filter's input table of times, steps and measurements, in `layout`.

        Return it with the index of each data row. No row has more than `max_step_count` steps.
        """
        rows, boundaries, step_counts = self.rows, self.schedule.boundaries, self._step_counts
        piece_counts = np.maximum(-(-step_counts // max_step_count), 1)
        width = layout.first_value_column + layout.value_count
        require_memory(16.0 * width * piece_counts.sum(), "So many steps", "Use a longer step.")
        last_pieces = np.cumsum(piece_counts) - 1
        intervals = np.repeat(np.arange(len(boundaries)), piece_counts)
        piece_numbers = np.arange(len(intervals)) - (last_pieces + 1 - piece_counts)[intervals]
        first_steps = max_step_count * piece_numbers
        stop_steps = first_steps + max_step_count
        step_sizes = np.where(step_counts, self._lengths / np.maximum(step_counts, 1), rows.step)
        start_times = np.append(rows.start_time, boundaries)[intervals]
        end_times = start_times + stop_steps * step_sizes[intervals]
        end_times[last_pieces] = boundaries
        tape = np.full((len(intervals), width), np.nan)
        tape[:, columns.TAPE_RESTART] = 0.0
        tape[:1, columns.TAPE_RESTART] = not self.is_continuation
        tape[:, columns.TAPE_START_TIME] = rows.mapping.convert_to_model_time(start_times)
        tape[:, columns.TAPE_END_TIME] = rows.mapping.convert_to_model_time(end_times)
        tape[:, columns.TAPE_STEP_SIZE] = step_sizes[intervals] * rows.mapping.scale
        tape[:, columns.TAPE_FIRST_STEP] = first_steps
        tape[:, columns.TAPE_STOP_STEP] = np.minimum(stop_steps, step_counts[intervals])
        data_rows = last_pieces[np.searchsorted(boundaries, rows.times)]
        for column, term in enumerate(layout.terms, columns.TAPE_FIRST_STREAM):
            tape[data_rows, column] = compute_term_values(self.measurements, term)
        row_values = iter(tape.T[layout.first_value_column :])
        for stream in layout.accumulating_streams:
            next(row_values)[:] = self.find_carried_totals(stream)[intervals]
        for name, replicate in layout.replicate_inputs:
            next(row_values)[data_rows] = self._get_replicate_values(name, replicate)
        return tape, data_rows
