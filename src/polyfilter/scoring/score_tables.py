"""The tables of a backtest: its distributions, their scores, and the means of those by group."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyfilter.arrays import FloatArray
from polyfilter.forecasting.forecast_rows import KEY_COLUMNS
from polyfilter.forecasting.quantile_levels import HUB_LEVELS, list_quantile_names
from polyfilter.scoring import rules
from polyfilter.scoring.origins import OriginSchedule, tabulate_values
from polyfilter.scoring.rolling_forecasts import OriginRecord

TASK_COLUMNS = ["origin", *KEY_COLUMNS, "horizon"]
"""The columns that identify a forecast."""
SCORE_NAMES = ["wis", "crps", "coverage_50", "coverage_95"]
BASELINE_SCORE_NAMES = [f"baseline_{name}" for name in SCORE_NAMES]
GRID_NAMES = list_quantile_names(rules.GRID_LEVELS)


def tabulate_distributions(
    records: Sequence[OriginRecord], labels: NDArray[Any], levels: Sequence[float]
) -> pd.DataFrame:
    """Return the `TASK_COLUMNS` of every forecast in `records`, and its quantiles at `levels`."""
    tasks = pd.DataFrame(
        {
            "origin": labels.repeat([len(record["series"]) for record in records]),
            "series": pd.Series([x for record in records for x in record["series"]], dtype=str),
            "variable": pd.Series(
                [x for record in records for x in record["variables"]], dtype=str
            ),
            "time": np.concatenate([record["times"] for record in records]),
            "horizon": np.concatenate([record["horizons"] for record in records]),
        }
    )
    quantiles = np.concatenate([record["quantiles"] for record in records])
    return pd.concat([tasks, pd.DataFrame(quantiles, columns=list_quantile_names(levels))], axis=1)


def tabulate_reports(
    schedule: OriginSchedule, variables: Sequence[str], first_time: Any
) -> pd.DataFrame:
    """Return each value from `first_time` on, at the `origin` where it was reported or revised."""
    tables, known = [], None
    for index, label in enumerate(schedule.labels):
        values = tabulate_values(schedule.load_rows(index), variables)
        values = values[values["time"] >= first_time]
        is_new = np.ones(len(values), bool)
        if known is not None:
            is_new = values.merge(known, "left", indicator=True)["_merge"].to_numpy() != "both"
        tables.append(values[is_new].assign(origin=np.full(is_new.sum(), label)))
        known = values
    reports: pd.DataFrame = pd.concat(tables, ignore_index=True)
    return reports[["origin", *KEY_COLUMNS, "observed"]]


def match_observed_values(tasks: pd.DataFrame, values: pd.DataFrame) -> FloatArray:
    """Return the `observed` entry of `values` for each of `tasks`, or NaN if it has none."""
    return tasks[KEY_COLUMNS].merge(values, "left", KEY_COLUMNS)["observed"].to_numpy(np.float64)


def compute_hub_wis(quantiles: FloatArray, observed: FloatArray) -> FloatArray:
    """Return the weighted interval score at a hub's levels, from `quantiles` at `GRID_LEVELS`."""
    indices = list(map(rules.GRID_LEVELS.index, HUB_LEVELS))
    return rules.compute_wis(quantiles[:, indices], HUB_LEVELS, observed)


def compute_scores(quantiles: FloatArray, observed: FloatArray) -> FloatArray:
    """Return the scores (forecasts, `SCORE_NAMES`) of `quantiles` at `GRID_LEVELS`."""
    by_level = dict(zip(rules.GRID_LEVELS, quantiles.T, strict=True))
    return np.column_stack(
        [
            compute_hub_wis(quantiles, observed),
            rules.compute_crps(quantiles, observed),
            rules.compute_coverage(by_level[0.25], by_level[0.75], observed),
            rules.compute_coverage(by_level[0.025], by_level[0.975], observed),
        ]
    )


def tabulate_scores(
    distributions: pd.DataFrame, observed: FloatArray, baseline_scores: FloatArray
) -> pd.DataFrame:
    """Return each forecast's task, `observed` value and scores, and then `baseline_scores`."""
    scores = compute_scores(distributions[GRID_NAMES].to_numpy(), observed)
    values = np.column_stack([observed, scores, baseline_scores])
    table = pd.DataFrame(values, columns=["observed", *SCORE_NAMES, *BASELINE_SCORE_NAMES])
    return pd.concat([distributions[TASK_COLUMNS], table], axis=1)


def select_scored_rows(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `scores` in which both the forecast and the baseline have a score."""
    return scores.dropna(subset=["wis", "baseline_wis"])


def average_scores(scores: pd.DataFrame, group_columns: Sequence[str]) -> pd.DataFrame:
    """Return the count, relative WIS and mean scores of each variable, by `group_columns`."""
    groups = select_scored_rows(scores).groupby(["variable", *group_columns])
    means = groups[[*SCORE_NAMES, *BASELINE_SCORE_NAMES]].mean()
    means.insert(0, "relative_wis", means["wis"] / means["baseline_wis"])
    means.insert(0, "count", groups.size())
    return means.reset_index()


def summarise_scores(scores: pd.DataFrame) -> dict[str, float | None]:
    """Return the relative WIS and the mean of each score, or None if no forecast is scored.

    Variables have different units, so their relative scores are averaged geometrically.
    """
    scored, names = select_scored_rows(scores), [*SCORE_NAMES, *BASELINE_SCORE_NAMES]
    if scored.empty:
        return dict.fromkeys(["relative_wis", *names])
    ratios = average_scores(scores, [])["relative_wis"].tolist()
    relative_wis = math.prod(ratio ** (1 / len(ratios)) for ratio in ratios)
    return {"relative_wis": relative_wis} | {name: float(scored[name].mean()) for name in names}
