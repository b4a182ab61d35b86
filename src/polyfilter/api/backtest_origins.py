"""The origins of a backtest, from a table, a table with versions, or a directory of vintages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path

import numpy as np

from polyfilter.api.forecasting import TimeArgument, convert_time
from polyfilter.api.sources import read_history, read_model_columns
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.forecasting.forecast_rows import align_series_ends
from polyfilter.io.tables import TableSource
from polyfilter.io.tables.reader import list_table_versions
from polyfilter.io.vintages import list_vintage_files
from polyfilter.protocols.model import ModelFamily
from polyfilter.scoring.origins import (
    OriginSchedule,
    round_times,
    select_origin_indices,
    select_rows_until,
)
from polyfilter.storage.row_merging import prepend_earlier_rows


def find_vintage_files(source: TableSource) -> dict[date, Path]:
    """Return the vintages in `source` by date if it is a directory, and otherwise none."""
    is_directory = isinstance(source, str | PathLike) and Path(source).is_dir()
    return list_vintage_files(Path(source)) if is_directory else {}  # type: ignore[arg-type]


def build_origin_schedule(
    family: ModelFamily,
    source: TableSource,
    vintage_files: Mapping[date, Path],
    start: TimeArgument | None,
    stride: int,
    variables: Sequence[str],
) -> OriginSchedule:
    """Return every `stride`-th origin from `start`.

    `source` is the last of any `vintage_files`, or else the table. `variables` are its observed
    columns.
    """
    data, history, model = (
        read_model_columns(family, source),
        read_history(family),
        family.definition,
    )
    start_time = None if start is None else convert_time(start, data, "--start")

    def add_history(rows: Dataset) -> Dataset:
        """Return `rows` after those of any history."""
        return prepend_earlier_rows(history, rows) if history else rows

    dates = list(vintage_files) or list_table_versions(
        source, model.time, model.data, family.list_data_columns()
    )
    if len(dates) < 2 and not vintage_files:
        times = np.unique(np.concatenate([series.times for series in data.series]))
        times = times[select_origin_indices(times, start_time, stride, False, data.source)]
        cutoff_time = _find_last_measurement_time(add_history(data), variables)
        return OriginSchedule(
            round_times(data.to_source_times(times)),
            lambda index: replace(
                add_history(select_rows_until(data, times[index])), cutoff_time=cutoff_time
            ),
            has_vintages=False,
        )
    _validate_vintage(data, dates[-1])
    labels = np.array(dates, "datetime64[us]")
    start_date = None if start_time is None else data.to_source_times([start_time])[0]
    indices, vintages = select_origin_indices(labels, start_date, stride, True, data.source), []
    for version in (dates[index] for index in indices):
        if vintage_files:
            vintage = read_model_columns(family, vintage_files[version], version)
        else:
            vintage = read_model_columns(family, source, version)
        _validate_vintage(vintage, version)
        vintages.append(add_history(align_series_ends(vintage)))
    return OriginSchedule(labels[indices], vintages.__getitem__, has_vintages=True)


def _find_last_measurement_time(data: Dataset, variables: Sequence[str]) -> float | None:
    """Return the time of the last row of `data` with a value of `variables`, if there is one."""
    columns, times = np.isin(data.columns, variables), []
    for series in data.series:
        values = series.stack_measurements(series.count_replicates()).values[..., columns]
        times += series.times[~np.isnan(values).all(axis=(1, 2))][-1:].tolist()
    return max(times, default=None)


def _validate_vintage(vintage: Dataset, version: date) -> None:
    """Raise `InputError` unless the rows of `vintage` have dates, up to the day `version`."""
    if vintage.origin is None:
        raise InputError(
            f"{vintage.source}: a vintage's times must be dates, and these are numbers. Name a "
            "column of dates with `column` under [time]."
        )
    for series in vintage.series:
        if vintage.to_source_times(series.times[-1:])[0].astype("datetime64[D]") > np.datetime64(
            version
        ):
            raise InputError(
                f"{vintage.source}, line {series.line_numbers[-1]}: the row at "
                f"{vintage.format_time(series.times[-1])} is later than the vintage's date, "
                f"{version}. Remove the row, or correct the date."
            )
