"""Result tables from particle statistics (rows, names, `N_STATISTICS`)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.dataset import Dataset
from polyfilter.filters.summaries import (
    N_STATISTICS,
    ParticleSummary,
    compute_weighted_statistics,
)
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.protocols.tables import build_quantile_table, build_wide_table
from polyfilter.timeline.measurements import CENSORING_SIGNS


def tabulate_means(data: Dataset, names: Sequence[str], statistics: FloatArray) -> pd.DataFrame:
    """Return a wide table of the mean of each of `names` at the rows of `data`."""
    return build_wide_table(data, names, ParticleSummary(statistics).mean)


def tabulate_statistics(
    data: Dataset, names: Sequence[str], statistics: FloatArray
) -> pd.DataFrame:
    """Return a long table of the mean, sd and quantiles of `names` at the rows of `data`."""
    summary = ParticleSummary(statistics)
    quantiles = np.moveaxis(summary.quantiles, -1, 0)
    table = build_quantile_table(data, names, summary.mean, QUANTILE_LEVELS, quantiles)
    table.insert(list(table.columns).index("mean") + 1, "sd", summary.sd.ravel())
    return table


def tabulate_observations(bound: BoundModel, statistics: FloatArray) -> pd.DataFrame:
    """Return a table of the simulated observations' `statistics`, where a report is due."""
    table = tabulate_statistics(bound.data, bound.streams, statistics)
    is_due = find_due_reports(bound)[: len(statistics)].ravel()
    return table if is_due.all() else table[is_due].reset_index(drop=True)


def tabulate_predictions(bound: BoundModel, statistics: FloatArray) -> pd.DataFrame:
    """Return the predicted observations beside each observed value, with any censoring sign."""
    table, row_count = tabulate_observations(bound, statistics), len(statistics)
    replicate_count = max(timeline.measurements.values.shape[1] for timeline in bound.timelines)
    is_due = find_due_reports(bound)[:row_count]

    def collect_cells(arrays: list[NDArray[Any]], padding: float) -> NDArray[Any]:
        """Return the cells (due reports, replicates) of `arrays` (rows, replicates, streams)."""
        widths = [((0, 0), (0, replicate_count - array.shape[1]), (0, 0)) for array in arrays]
        padded = map(partial(np.pad, constant_values=padding), arrays, widths, strict=True)
        return np.asarray(np.concatenate(list(padded))[:row_count].transpose(0, 2, 1)[is_due])

    values = collect_cells([line.measurements.values for line in bound.timelines], np.nan)
    censoring = collect_cells([line.measurements.censoring for line in bound.timelines], 0)
    is_shown = ~np.isnan(values)
    is_shown[:, 0] |= ~is_shown.any(axis=1)
    if replicate_count > 1:
        table = table.iloc[np.nonzero(is_shown)[0]].reset_index(drop=True)
    table = table.assign(observed=values[is_shown])
    if not censoring.any():
        return table
    return table.assign(relation=[CENSORING_SIGNS[code] or "=" for code in censoring[is_shown]])


def find_due_reports(bound: BoundModel) -> BoolArray:
    """Return a mask (rows, observed columns) of where a reporting interval is complete."""
    by_series = ([column.is_due for column in line.schedule.columns] for line in bound.timelines)
    return np.concatenate([np.column_stack(columns) for columns in by_series])


def compute_draw_statistics(draws: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Return the statistics of `draws` (rows, names, draws), with normalised or equal `weights`."""
    draw_count = draws.shape[-1]
    statistics = np.empty((*draws.shape[:2], N_STATISTICS))
    weights = np.full(draw_count, 1 / draw_count) if weights is None else weights
    workspace = np.empty((5, draw_count))
    for index in np.ndindex(draws.shape[:2]):
        values = np.ascontiguousarray(draws[index])
        compute_weighted_statistics(values, weights, statistics[index], workspace)
    return statistics
