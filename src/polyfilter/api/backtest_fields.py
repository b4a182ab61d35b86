"""The fields that the results of `backtest` and `ensemble` derive from scored forecasts."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from polyfilter.forecasting.hubverse import HubTarget, build_quantile_output
from polyfilter.forecasting.quantile_levels import list_quantile_names
from polyfilter.scoring import score_tables

_NOTHING_SCORED_WARNING = (
    "No forecast is scored, because the true values have none of the forecast times and series. "
    "Give later values with --truth."
)


def collect_backtest_fields(
    distributions: pd.DataFrame,
    scores: pd.DataFrame,
    levels: Sequence[float],
    target: HubTarget | None,
    warnings: list[str],
) -> dict[str, Any]:
    """Return the fields of a `BacktestResult` that follow from `distributions` and `scores`."""
    quantiles = distributions[list_quantile_names(levels)]
    forecasts = pd.concat([scores[[*score_tables.TASK_COLUMNS, "observed"]], quantiles], axis=1)
    scored_count = len(score_tables.select_scored_rows(scores))
    hub_rows = None
    if target:
        hub_rows = build_quantile_output(forecasts, target, levels)
        # Of two vintages within one reporting interval, a hub takes only the later one's forecast.
        hub_rows = hub_rows.drop_duplicates(hub_rows.columns[:-1], keep="last", ignore_index=True)
    return score_tables.summarise_scores(scores) | {
        "origins": int(scores["origin"].nunique()),
        "scored": scored_count,
        "warnings": warnings + [_NOTHING_SCORED_WARNING] * (not scored_count),
        "forecasts": forecasts,
        "scores": scores,
        "by_horizon": score_tables.average_scores(scores, ["horizon"]),
        "by_series": score_tables.average_scores(scores, ["series"]),
        "by_origin": score_tables.average_scores(scores, ["origin"]),
        "distributions": distributions,
        "hubverse": hub_rows,
    }
