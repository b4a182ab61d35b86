"""The origins of a backtest, and the rows that are known at each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyfilter.dataset import Censoring, Dataset, TimeSeries
from polyfilter.errors import InputError

MAX_ORIGIN_COUNT = 5_000
# Fewer rows show neither a reporting interval nor the changes that the baseline resamples.
_MIN_ROW_COUNT = 3


class OriginSchedule(NamedTuple):
    """The `labels` of the origins, and the function that returns the rows known at an index.

    The labels are dates of vintages if `has_vintages`, and otherwise the times of the last rows.
    """

    labels: NDArray[Any]
    load_rows: Callable[[int], Dataset]
    has_vintages: bool


def select_origin_indices(
    times: NDArray[Any], start: Any, stride: int, has_vintages: bool, source: str
) -> range:
    """Return the index of every `stride`-th of the ascending `times`, from the time `start`."""
    if start is None:
        first_index = 0 if has_vintages else _MIN_ROW_COUNT - 1
    else:
        first_index = int(np.searchsorted(times, start))
    indices = range(first_index, len(times), stride)
    if not indices and start is None:
        raise InputError(f"{source}: a backtest needs at least {_MIN_ROW_COUNT} rows. Add some.")
    if not indices:
        raise InputError(f"{source} ends before --start. Give an earlier time.")
    if len(indices) > MAX_ORIGIN_COUNT:
        raise InputError(
            f"{source}: there are {len(indices):,} origins, and the limit is "
            f"{MAX_ORIGIN_COUNT:,}. Raise --every, or give a later --start."
        )
    return indices


def select_rows_until(data: Dataset, time: float) -> Dataset:
    """Return the rows of `data` up to `time`, without the series that start later."""
    row_counts = [int(np.searchsorted(series.times, time, "right")) for series in data.series]
    return _select_first_rows(data, row_counts)


def drop_last_rows(data: Dataset, row_count: int) -> Dataset:
    """Return `data` without the last `row_count` rows of each series."""
    return _select_first_rows(data, [len(series.times) - row_count for series in data.series])


def has_same_first_times(old: Dataset, new: Dataset) -> bool:
    """Return whether each series of `new` starts with the times of its series in `old`."""
    times_by_label = {series.label: series.times for series in new.series}
    return (old.origin, old.columns) == (new.origin, new.columns) and all(
        np.array_equal(
            series.times, times_by_label.get(series.label, np.empty(0))[: len(series.times)]
        )
        for series in old.series
    )


def measure_revision_depth(old: Dataset, new: Dataset) -> int:
    """Return how many rows before the end of a series `new` first differs from `old`, or 0.

    They must satisfy `has_same_first_times`.
    """
    new_by_label, depth = {series.label: series for series in new.series}, 0
    for series in old.series:
        later = new_by_label[series.label]
        is_changed = series.find_changed_rows(later.select_rows(slice(len(series.times))))
        if is_changed.any():
            depth = max(depth, len(later.times) - int(is_changed.argmax()))
    return depth


def get_exact_values(series: TimeSeries) -> NDArray[np.float64]:
    """Return the first replicate's values (rows, columns), with NaN for those that are censored."""
    if series.censoring is None:
        return series.values
    return np.where(series.censoring == Censoring.EXACT, series.values, np.nan)


def tabulate_values(data: Dataset, variables: Sequence[str]) -> pd.DataFrame:
    """Return each exact value of `variables` as `observed`, after its series, variable and time."""
    names = [name for name in variables if name in data.columns]
    values = np.concatenate([get_exact_values(series) for series in data.series])
    values = values[:, [data.columns.index(name) for name in names]]
    rows, columns = np.nonzero(~np.isnan(values))
    labels = np.array([series.label for series in data.series], object)
    labels = labels.repeat([len(series.times) for series in data.series])
    times = data.to_source_times(np.concatenate([series.times for series in data.series]))
    return pd.DataFrame(
        {
            "series": pd.Series(labels[rows], dtype=str),
            "variable": pd.Series(np.array(names, object)[columns], dtype=str),
            "time": round_times(times[rows]),
            "observed": values[rows, columns],
        }
    )


def round_times(labels: NDArray[Any]) -> NDArray[Any]:
    """Return time `labels` in a form that is equal for a forecast row and the row it predicts."""
    return np.round(labels, 9) if labels.dtype.kind == "f" else labels


def _select_first_rows(data: Dataset, row_counts: Sequence[int]) -> Dataset:
    """Return the first `row_counts` rows of each series, without those that are left empty."""
    pairs = zip(data.series, row_counts, strict=True)
    return replace(
        data, series=tuple(series.select_rows(slice(count)) for series, count in pairs if count > 0)
    )
