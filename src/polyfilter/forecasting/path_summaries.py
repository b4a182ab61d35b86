"""Quantities that depend on complete sample paths: totals, peaks and threshold probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.dataset import Dataset
from polyfilter.forecasting.quantile_levels import list_quantile_names
from polyfilter.protocols.forecast_samples import ForecastSamples, compute_sample_quantiles
from polyfilter.protocols.tables import build_wide_table

ALL_SERIES_LABEL = "(all)"
"""The series label of the sum over all series."""


class VariablePaths(NamedTuple):
    """The `values` (times, paths) of `variable` in one series. `times` are those of `future`."""

    series_label: str
    variable: str
    times: FloatArray
    values: FloatArray


def select_path_indices(simulated_count: int, path_count: int) -> IntArray:
    """Return `path_count` evenly spaced indices, so that every posterior draw has its share."""
    return (2 * np.arange(path_count) + 1) * simulated_count // (2 * path_count)


def tabulate_paths(samples: ForecastSamples, path_count: int) -> pd.DataFrame:
    """Return `path_count` paths of the observed columns and then the states, a row per time.

    A state that has the name of an observed column is omitted.
    """
    indices = select_path_indices(samples.states.shape[2], path_count)
    is_kept = [name not in samples.observation_names for name in samples.state_names]
    names = [*samples.observation_names, *np.array(samples.state_names, object)[is_kept]]
    values = np.concatenate(
        [samples.observations[..., indices], samples.states[..., indices][:, is_kept]], axis=1
    )
    row_count = len(values)
    keys = build_wide_table(samples.future, [], np.empty((row_count, 0)))
    keys = keys.iloc[np.tile(np.arange(row_count), path_count)].reset_index(drop=True)
    keys.insert(0, "path", np.arange(1, path_count + 1).repeat(row_count), allow_duplicates=True)
    body = pd.DataFrame(values.transpose(2, 0, 1).reshape(len(keys), len(names)), columns=names)
    return pd.concat([keys, body], axis=1)


def list_observed_paths(
    samples: ForecastSamples, data: Dataset, since: float | None
) -> list[VariablePaths]:
    """Return the paths of each observed column in each series, and of its sum over series.

    With `since`, a time of `data`, each path starts with the values reported from then on. Any
    `nowcasts` of `samples` replace the incomplete ones.
    """
    paths = []
    for name in samples.observation_names:
        by_series = list(_split_by_series(samples, name))
        if since is not None and name in data.columns:
            by_series = [_prepend_reports(item, samples, data, since) for item in by_series]
        if len(by_series) > 1:
            by_series.append(_sum_over_series(by_series))
        paths += [item for item in by_series if len(item.times)]
    return paths


def tabulate_series_totals(
    paths: Sequence[VariablePaths], future: Dataset, levels: Sequence[float]
) -> pd.DataFrame | None:
    """Return the sum over series at each time that they all have, or None if there is none."""
    tables = [
        _build_table(
            [(future.time_column, future.to_source_times(item.times)), ("variable", item.variable)],
            _summarise_draws(item.values, levels),
        )
        for item in paths
        if item.series_label == ALL_SERIES_LABEL
    ]
    return pd.concat(tables, ignore_index=True) if tables else None


def tabulate_reductions(
    paths: Sequence[VariablePaths], reduction: np.ufunc, future: Dataset, levels: Sequence[float]
) -> pd.DataFrame:
    """Return the mean and quantiles of the `reduction` of each of `paths` over its times."""
    draws = np.array([reduction.reduce(item.values, axis=0) for item in paths])
    keys = _list_keys(paths, np.ones(len(paths), np.int64), future)
    return _build_table(keys, _summarise_draws(draws, levels))


def tabulate_peak_times(paths: Sequence[VariablePaths], future: Dataset) -> pd.DataFrame:
    """Return the probability that each time has the maximum of a path. Ties share it equally."""
    is_peak = (item.values == item.values.max(axis=0) for item in paths)
    probabilities = [(mask / mask.sum(axis=0)).mean(axis=1) for mask in is_peak]
    return _tabulate_by_time(paths, future, {"probability": np.concatenate(probabilities)})


def tabulate_exceedance(
    samples: ForecastSamples, thresholds: Mapping[str, Sequence[float]]
) -> pd.DataFrame:
    """Return the probability of a value above each threshold, at each time and by that time."""
    tables = []
    for name, values in thresholds.items():
        paths = list(_split_by_series(samples, name))
        for threshold in values:
            is_above = [item.values > threshold for item in paths]
            was_above = map(np.logical_or.accumulate, is_above)
            columns = {
                "threshold": threshold,
                "probability": np.concatenate(is_above).mean(axis=1),
                "cumulative_probability": np.concatenate(list(was_above)).mean(axis=1),
            }
            tables.append(_tabulate_by_time(paths, samples.future, columns))
    return pd.concat(tables, ignore_index=True)


def _split_by_series(samples: ForecastSamples, name: str) -> Iterator[VariablePaths]:
    """Yield the paths of the observed column, or else the state, `name` where it has values."""
    if name in samples.observation_names:
        values = samples.observations[:, samples.observation_names.index(name)]
    else:
        values = samples.states[:, samples.state_names.index(name)]
    start = 0
    for series in samples.future.series:
        rows = values[start : start + len(series.times)]
        has_value = ~np.isnan(rows).all(axis=1)
        yield VariablePaths(series.label, name, series.times[has_value], rows[has_value])
        start += len(series.times)


def _prepend_reports(
    paths: VariablePaths, samples: ForecastSamples, data: Dataset, since: float
) -> VariablePaths:
    """Return `paths` after the values of `data`, or their nowcasts, from the time `since` on."""
    series = next(series for series in data.series if series.label == paths.series_label)
    reports = series.values[:, data.columns.index(paths.variable)]
    is_kept = (series.times >= since) & ~np.isnan(reports)
    times = series.times[is_kept]
    past = reports[is_kept, None].repeat(paths.values.shape[1], axis=1)
    if nowcast := (samples.nowcasts or {}).get((paths.series_label, paths.variable)):
        is_counted = nowcast.times >= since
        # `unique` keeps the first row at each time, which is the nowcast's.
        all_times = np.concatenate([nowcast.times[is_counted], times])
        times, indices = np.unique(all_times, return_index=True)
        past = np.concatenate([nowcast.values[is_counted], past])[indices]
    times = np.concatenate([samples.future.convert_times(times, data), paths.times])
    return paths._replace(times=times, values=np.concatenate([past, paths.values]))


def _sum_over_series(paths: Sequence[VariablePaths]) -> VariablePaths:
    """Return the sum of `paths` at the times that they all have."""
    times = reduce(np.intersect1d, (item.times for item in paths))
    total = reduce(np.add, (item.values[np.isin(item.times, times)] for item in paths))
    return VariablePaths(ALL_SERIES_LABEL, paths[0].variable, times, total)


def _summarise_draws(draws: FloatArray, levels: Sequence[float]) -> dict[str, FloatArray]:
    """Return the mean and the quantiles of each row of `draws` (rows, draws), by heading."""
    quantiles = compute_sample_quantiles(draws, levels).T
    return {"mean": draws.mean(axis=1)} | dict(
        zip(list_quantile_names(levels), quantiles, strict=True)
    )


def _tabulate_by_time(
    paths: Sequence[VariablePaths], future: Dataset, columns: Mapping[str, Any]
) -> pd.DataFrame:
    """Return `columns` after the time, series and variable of each row of `paths`."""
    times = future.to_source_times(np.concatenate([item.times for item in paths]))
    keys = _list_keys(paths, np.array([len(item.times) for item in paths]), future)
    return _build_table([(future.time_column, times), *keys], columns)


def _list_keys(
    paths: Sequence[VariablePaths], row_counts: IntArray, future: Dataset
) -> list[tuple[str, Any]]:
    """Return any series column, and the variable column, with `row_counts` rows for `paths`."""
    labels = pd.Series([item.series_label for item in paths], dtype=str).array.repeat(row_counts)
    variables = pd.Series([item.variable for item in paths], dtype=str).array.repeat(row_counts)
    series_keys = [(future.series_column, labels)] if future.series_column else []
    return [*series_keys, ("variable", variables)]


def _build_table(keys: Sequence[tuple[str, Any]], columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return `columns` after `keys`, whose headings come from the data and may repeat others."""
    table = pd.DataFrame(dict(columns))
    for index, (name, column) in enumerate(keys):
        table.insert(index, name, column, allow_duplicates=True)
    return table
