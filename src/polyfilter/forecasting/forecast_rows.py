"""Forecasts in a layout whose headings do not depend on the data: one row per predicted value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from polyfilter.dataset import Dataset, replace_with_empty_rows

KEY_COLUMNS = ["series", "variable", "time"]
"""The columns that identify an observed value. A single series has the label "1"."""


def align_series_ends(data: Dataset) -> Dataset:
    """Return `data` with an empty row wherever another series has one after a series' end.

    All the series are then forecast from the same time.
    """
    all_times = np.unique(np.concatenate([series.times for series in data.series]))
    later_times = {series.label: all_times[all_times > series.times[-1]] for series in data.series}
    pairs = zip(data.series, replace_with_empty_rows(data, later_times).series, strict=True)
    return replace(data, series=tuple(series.concatenate_rows(rows) for series, rows in pairs))


def standardise_keys(table: pd.DataFrame, data: Dataset, body: Sequence[str]) -> pd.DataFrame:
    """Return the last columns of the result table `table` as `body`, after `time` and `series`."""
    labels = table.iloc[:, 1] if data.series_column else data.series[0].label
    keys = pd.DataFrame({"time": table.iloc[:, 0], "series": labels})
    columns = table.iloc[:, table.shape[1] - len(body) :].set_axis(list(body), axis=1)
    return pd.concat([keys, columns], axis=1)


def build_forecast_rows(
    observations: pd.DataFrame, states: pd.DataFrame, data: Dataset, quantile_names: Sequence[str]
) -> pd.DataFrame:
    """Return the `KEY_COLUMNS`, `horizon` and quantiles of each predicted observation.

    `observations` and `states` are tables of a forecast from `data`. `horizon` counts the rows of
    a series from 1, including those at which a column has no report.
    """
    horizons = standardise_keys(states, data, [])
    horizons["horizon"] = horizons.groupby("series").cumcount() + 1
    rows = standardise_keys(observations, data, quantile_names)
    rows["variable"] = observations.iloc[:, 1 + bool(data.series_column)]
    return rows.merge(horizons, on=["time", "series"])[[*KEY_COLUMNS, "horizon", *quantile_names]]
