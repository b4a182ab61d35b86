"""The tables of a comparison of scenarios: trajectories, paired differences and overall effects."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.continuous.tables import compute_draw_statistics, tabulate_statistics
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.forecasting.path_summaries import ALL_SERIES_LABEL
from polyfilter.protocols.tables import build_wide_table
from polyfilter.stockflow.model import StockFlowModel
from polyfilter.stockflow.scenarios.simulation import ScenarioPaths

_QUANTILE_NAMES = [f"q{100 * level:g}" for level in QUANTILE_LEVELS]


def tabulate_baseline_means(paths: ScenarioPaths) -> pd.DataFrame:
    """Return a wide table of the mean of each variable in the baseline."""
    means = paths.values[0, :, : len(paths.variables)].mean(axis=2)
    return build_wide_table(paths.rows, paths.variables, means)


def tabulate_by_row(
    paths: ScenarioPaths, model: StockFlowModel, subtracts_baseline: bool
) -> pd.DataFrame:
    """Return the statistics of each scenario by row and name, or of its paired differences."""
    names, tables = [*paths.variables, *paths.streams], []
    is_shown = np.column_stack(
        [np.ones((len(paths.is_due), len(paths.variables)), bool), paths.is_due]
    )
    kinds = np.tile(_list_kinds(paths, model), len(is_shown))
    for index in range(subtracts_baseline, len(paths.names)):
        values = (
            paths.values[index] - paths.values[0] if subtracts_baseline else paths.values[index]
        )
        table = tabulate_statistics(paths.rows, names, compute_draw_statistics(values))
        position = 1 + bool(paths.rows.series_column)
        table.insert(position, "scenario", paths.names[index], allow_duplicates=True)
        table.insert(position + 2, "kind", kinds, allow_duplicates=True)
        tables.append(table.iloc[np.flatnonzero(is_shown)])
    return pd.concat(tables, ignore_index=True)


def tabulate_effects(paths: ScenarioPaths, model: StockFlowModel) -> pd.DataFrame:
    """Return each scenario's differences in totals, peaks and final values since its start."""
    names, kinds, records = [*paths.variables, *paths.streams], _list_kinds(paths, model), []
    for index, scenario in list(enumerate(paths.names))[1:]:
        for column, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            is_counted = paths.is_affected[index]
            if kind == "observation":
                is_counted = is_counted & paths.is_due[:, column - len(paths.variables)]
            pair = paths.values[[0, index], :, column]
            for label, statistic, (baseline, changed) in _reduce_rows(
                paths, pair, is_counted, kind
            ):
                keys = {"scenario": scenario, "series": label, "variable": name, "kind": kind}
                records.append(keys | {"statistic": statistic} | _summarise_pair(baseline, changed))
    table = pd.DataFrame(records)
    return table if paths.rows.series_column else table.drop(columns="series")


def _list_kinds(paths: ScenarioPaths, model: StockFlowModel) -> list[str]:
    """Return "stock", "flow", "variable" or "observation" for each name of `paths`."""
    kinds = [
        "stock" if name in model.stocks else "flow" if name in model.flows else "variable"
        for name in paths.variables
    ]
    return kinds + ["observation"] * len(paths.streams)


def _reduce_rows(
    paths: ScenarioPaths, pair: FloatArray, is_counted: BoolArray, kind: str
) -> Iterator[tuple[str, str, FloatArray]]:
    """Yield a series label, a statistic and its values (2, paths) over the counted rows of `pair`.

    Totals are also summed over the series, if there are several.
    """
    totals, first_row = [], 0
    for series in paths.rows.series:
        rows = first_row + np.flatnonzero(is_counted[first_row : first_row + len(series.times)])
        first_row += len(series.times)
        if not len(rows):
            continue
        if kind in ("flow", "observation"):
            totals.append(pair[:, rows].sum(axis=1))
            yield series.label, "total", totals[-1]
        else:
            yield series.label, "final", pair[:, rows[-1]]
        yield series.label, "peak", pair[:, rows].max(axis=1)
    if totals and len(paths.rows.series) > 1:
        yield ALL_SERIES_LABEL, "total", np.sum(totals, axis=0)


def _summarise_pair(baseline: FloatArray, changed: FloatArray) -> dict[str, float]:
    """Return the means of both, and the statistics of their differences, where both are defined."""
    is_defined = np.isfinite(baseline) & np.isfinite(changed)
    baseline, changed = (
        values[is_defined] if is_defined.any() else np.full(1, np.nan)
        for values in (baseline, changed)
    )
    differences = changed - baseline
    return {
        "baseline": float(baseline.mean()),
        "value": float(changed.mean()),
        "mean": float(differences.mean()),
        "sd": float(differences.std()),
        **dict(
            zip(_QUANTILE_NAMES, np.quantile(differences, QUANTILE_LEVELS).tolist(), strict=True)
        ),
        "probability_lower": float((differences < 0).mean()),
    }


def summarise_totals(effects: pd.DataFrame) -> dict[str, dict[str, dict[str, float]]]:
    """Return the difference in the total of each flow and column over all series, by scenario.

    A column takes precedence over a flow of the same name.
    """
    summary: dict[str, dict[str, dict[str, float]]] = {}
    # The sum over several series is the last of a name's records.
    for record in effects.to_dict("records"):
        totals = summary.setdefault(record["scenario"], {})
        if record["statistic"] == "total":
            names = "baseline", "mean", "q2.5", "q50", "q97.5", "probability_lower"
            totals[record["variable"]] = {name: record[name] for name in names}
    return summary
