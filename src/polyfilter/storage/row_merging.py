"""Merging of new rows with those of the result that `--from` continues."""

from dataclasses import replace

import numpy as np

from polyfilter.dataset import Dataset, TimeSeries
from polyfilter.errors import InputError
from polyfilter.io.tables.series import compute_natural_sort_key
from polyfilter.storage.new_year import align_period_numbers


def merge_rows(old: Dataset, new: Dataset, expects_revisions: bool = False) -> Dataset:
    """Return the rows of `old` followed by those of `new`.

    Each series of `new` may first repeat all the rows of its old series, or the last few. One that
    repeats them all may also revise them, and insert late rows among them. If `expects_revisions`,
    as for right-truncated counts, any row of `new` replaces the old one at its time.
    """
    for feature, old_value, new_value in (
        ("dates for times", old.origin, new.origin),
        ("a series column", old.series_column, new.series_column),
    ):
        if (old_value is None) != (new_value is None):
            raise InputError(
                f"{new.source}: only one of this table and the earlier result has {feature}. "
                "Use the layout of the earlier table."
            )
    old, new = align_period_numbers(old, new)
    columns = tuple(dict.fromkeys([*old.columns, *new.columns]))
    series_by_label = {
        series.label: _align_columns(series, old.columns, columns) for series in old.series
    }
    warnings = [warning for warning in new.warnings if warning != new.empty_column_warning]
    if new.period and new.period.label == "start" and new.period != old.period:
        warnings.append(
            f"{new.source}: the earlier result did not read these labels as the starts of the same "
            "periods, and its reading is kept. Run without --from to use the labelled periods."
        )
    merged = replace(old, source=new.source)
    for series in new.series:
        series = _align_columns(series, new.columns, columns)
        series = replace(series, times=old.convert_times(series.times, new))
        if old_series := series_by_label.get(series.label):
            if expects_revisions:
                warnings += _list_unrevised_warnings(old_series, series, merged)
                series = _replace_rows(old_series, series)
            elif len(series.times) > 1 and np.isin(old_series.times, series.times).all():
                warnings += _list_revision_warnings(old_series, series, merged)
            else:
                series = _append_rows(old_series, series, merged)
        series_by_label[series.label] = series
    labels = list(series_by_label)
    # An added series gets the index that it would have in a single table.
    if len(labels) > len(old.series):
        labels.sort(key=compute_natural_sort_key)
    merged_series = tuple(series_by_label[label] for label in labels)
    return replace(
        merged, columns=columns, series=merged_series, warnings=tuple(dict.fromkeys(warnings))
    )


def prepend_earlier_rows(history: Dataset, data: Dataset) -> Dataset:
    """Return `data` with the rows of `history` that precede each of its series.

    No row of `history` after the start of a series is used, so none can reach an earlier forecast.
    """
    if (history.origin is None) != (data.origin is None):
        raise InputError(
            f"{history.source}: only one of this `history` and {data.source} has dates for times. "
            "Use the same kind in both."
        )
    first_times = {
        series.label: history.convert_times(series.times[:1], data)[0] for series in data.series
    }
    earlier = tuple(
        series.select_rows(is_earlier)
        for series in history.series
        if (is_earlier := series.times < first_times.get(series.label, -np.inf)).any()
    )
    if not earlier:
        return data
    merged = merge_rows(replace(history, series=earlier), data)
    warnings = tuple(dict.fromkeys([*history.warnings, *merged.warnings]))
    return replace(merged, source=f"{data.source} or its history", warnings=warnings)


def _align_columns(
    series: TimeSeries, series_columns: tuple[str, ...], all_columns: tuple[str, ...]
) -> TimeSeries:
    """Return `series` over `all_columns`, with missing values outside `series_columns`."""
    indices = [all_columns.index(name) for name in series_columns]
    return series.expand_columns(indices, len(all_columns))


def _list_revision_warnings(old: TimeSeries, new: TimeSeries, data: Dataset) -> list[str]:
    """Return one warning if `new` changes rows of `old` or inserts rows among them."""
    is_revised, is_repeated = new.times <= old.times[-1], np.isin(new.times, old.times)
    is_revised[is_repeated] = old.find_changed_rows(new.select_rows(is_repeated))
    if not is_revised.any():
        return []
    row, other_count = int(is_revised.argmax()), int(is_revised.sum()) - 1
    location = _format_row_location(data, new.line_numbers[row], new.times[row])
    others = f", as were {other_count:,} more" if other_count else ""
    return [
        f"{location} was revised or added since the earlier result{others}. The new values are "
        "used."
    ]


def _list_unrevised_warnings(old: TimeSeries, new: TimeSeries, data: Dataset) -> list[str]:
    """Return a warning if `new` has only rows after `old`, whose last values were incomplete."""
    if not len(new.times) or new.times[0] <= old.times[-1]:
        return []
    return [
        f"{data.source}: the earlier rows keep their values, and are now taken to be more complete "
        "than they were. Give their revised values with the new rows."
    ]


def _replace_rows(old: TimeSeries, new: TimeSeries) -> TimeSeries:
    """Return the rows of `new` and those of `old` at other times, in order of time."""
    kept = old.select_rows(~np.isin(old.times, new.times))
    # Messages name the new file, in which the kept rows have no line.
    rows = replace(kept, line_numbers=np.zeros_like(kept.line_numbers)).concatenate_rows(new)
    return rows.select_rows(np.argsort(rows.times))


def _format_row_location(data: Dataset, line_number: int, time: float) -> str:
    """Return a message prefix that names a row by its file, `line_number` and `time`."""
    time_text = data.format_time(time)
    return f"{data.source}, line {line_number}: the row at {data.time_column} {time_text}"


def _append_rows(old: TimeSeries, new: TimeSeries, data: Dataset) -> TimeSeries:
    """Return `old` followed by the later rows of `new`. Overlapping rows must be identical."""
    repeated_count = int(np.searchsorted(new.times, old.times[-1], side="right"))
    expected = old.select_rows(slice(int(np.searchsorted(old.times, new.times[0])), None))
    overlap = slice(min(repeated_count, len(expected.times)))
    is_changed = expected.select_rows(overlap).find_changed_rows(new.select_rows(overlap))
    for row in range(max(repeated_count, len(expected.times))):
        if row >= repeated_count or expected.times[row] < new.times[row]:
            time, cause = expected.times[row], "was in the earlier result, and is missing here"
        elif expected.times[row] > new.times[row]:
            time, cause = new.times[row], "lies among the earlier rows, and was not one of them"
        elif is_changed[row]:
            time, cause = new.times[row], "has changed since the earlier result"
        else:
            continue
        line_number = new.line_numbers[min(row, len(new.line_numbers) - 1)]
        raise InputError(
            f"{_format_row_location(data, line_number, time)} {cause}. To revise old rows, give "
            "the complete table, with an empty cell for a withdrawn value."
        )
    # Messages name the new file, so its line numbers replace the old.
    line_numbers = np.zeros_like(old.line_numbers)
    line_numbers[len(line_numbers) - repeated_count :] = new.line_numbers[:repeated_count]
    later_rows = new.select_rows(slice(repeated_count, None))
    return replace(old, line_numbers=line_numbers).concatenate_rows(later_rows)
