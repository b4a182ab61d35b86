"""The layouts of result tables, which every model family shares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyfilter.arrays import FloatArray
from polyfilter.dataset import Dataset, TimeSeries
from polyfilter.protocols.forecast_samples import format_quantile_name
from polyfilter.protocols.outputs import SearchTrace


def build_wide_table(data: Dataset, names: Sequence[str], values: NDArray[Any]) -> pd.DataFrame:
    """Return `values` (rows, names) after the time and series of the first rows of `data`."""
    table = pd.DataFrame(values, columns=list(names), copy=True)
    return _prepend_columns(_build_key_columns(data, len(values)), table)


def build_measured_table(data: Dataset) -> pd.DataFrame:
    """Return the measurements of `data` as a wide table, with a row for each replicate."""
    expanded = []
    for series in data.series:
        values = series.stack_measurements().values
        is_shown = ~np.isnan(values).all(axis=2)
        is_shown[:, 0] = True
        rows = np.nonzero(is_shown)[0]
        expanded.append(TimeSeries(series.label, series.times[rows], values[is_shown], rows))
    values = np.concatenate([series.values for series in expanded])
    return build_wide_table(replace(data, series=tuple(expanded)), data.columns, values)


def build_quantile_table(
    data: Dataset,
    names: Sequence[str],
    means: FloatArray,
    levels: Sequence[float] | FloatArray,
    quantiles: FloatArray,
) -> pd.DataFrame:
    """Return a long table from `means` (rows, names) and `quantiles` (levels, rows, names)."""
    keys = _build_key_columns(data, len(means))
    statistic_names = ["mean", *map(format_quantile_name, levels)]
    # One float block is several times cheaper to build than a column for each statistic.
    statistics = np.concatenate([means[None], quantiles]).reshape(len(statistic_names), means.size)
    table = pd.DataFrame(statistics.T, columns=statistic_names, copy=False)
    variables = pd.Index(list(names), dtype="str").take(np.tile(np.arange(len(names)), len(means)))
    table.insert(0, "variable", variables)
    repeated_keys = {name: column.repeat(len(names)) for name, column in keys.items()}
    return _prepend_columns(repeated_keys, table)


def build_draws_table(names: Sequence[str], draws: FloatArray) -> pd.DataFrame:
    """Return `draws` (chains, iterations, names) after their chain and iteration numbers."""
    chain, iteration = np.indices(draws.shape[:2]).reshape(2, -1) + 1
    table = pd.DataFrame(draws.reshape(len(chain), -1), columns=list(names), copy=True)
    return _prepend_columns({"chain": chain, "iteration": iteration}, table)


def build_trace_table(trace: SearchTrace) -> pd.DataFrame:
    """Return each evaluation of `trace` with its number, its value and the best value so far."""
    values = np.column_stack([trace.values, np.maximum.accumulate(trace.values), trace.points])
    keys: dict[str, Any] = {"evaluation": np.arange(1, len(values) + 1)}
    if trace.pass_counts is not None:
        keys["passes"] = trace.pass_counts
    table = pd.DataFrame(values, columns=["log_likelihood", "best", *trace.names])
    return _prepend_columns(keys, table)


def _prepend_columns(columns: dict[str, Any], table: pd.DataFrame) -> pd.DataFrame:
    """Insert `columns` at the left of `table`, in place, and return `table`."""
    # A variable may share its name with a key column.
    for index, (name, column) in enumerate(columns.items()):
        table.insert(index, name, column, allow_duplicates=True)
    return table


def _build_key_columns(data: Dataset, row_count: int) -> dict[str, Any]:
    """Return the time column, and any series column, of the first `row_count` rows of `data`."""
    times = np.concatenate([series.times for series in data.series])
    keys: dict[str, Any] = {data.time_column: data.to_source_times(times)[:row_count]}
    if data.series_column:
        # Without any rows, pandas would not infer that the labels are text.
        labels = pd.Series([series.label for series in data.series], dtype=str).array
        lengths = [len(series.times) for series in data.series]
        keys[data.series_column] = labels.repeat(lengths)[:row_count]
    return keys
