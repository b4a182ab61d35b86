"""Weighted quantile averages of several models' forecasts, with weights from their past scores."""

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray
from polyfilter.forecasting.forecast_rows import KEY_COLUMNS
from polyfilter.scoring.score_tables import compute_hub_wis, match_observed_values

# With the square root of the origin count, this is the schedule of exponential weights (Hedge).
_LEARNING_RATE = 2.0


def compute_member_weights(total_scores: FloatArray, origin_count: int) -> FloatArray:
    """Return weights that fall exponentially with each member's share of `total_scores`.

    The scores cover `origin_count` origins, and the best member dominates as that count grows.
    """
    mean_score = total_scores.mean()
    relative_scores = (total_scores - total_scores.min()) / (mean_score or 1.0)
    weights = np.exp(-_LEARNING_RATE * np.sqrt(origin_count) * relative_scores)
    return np.asarray(weights / weights.sum())


def compute_task_weights(
    tasks: pd.DataFrame, quantiles: FloatArray, reports: pd.DataFrame
) -> FloatArray:
    """Return each member's weight (members, tasks), from `quantiles` (members, tasks, levels).

    The weights of an origin and a variable use the earlier forecasts of that variable, scored
    against the values that `reports` had at that origin. The levels are `GRID_LEVELS`.
    """
    weights = np.empty(quantiles.shape[:2])
    origins, variables = tasks["origin"].to_numpy(), tasks["variable"].to_numpy()
    scores, scored_values = np.zeros(weights.shape), np.full(len(tasks), np.nan)
    for origin in np.unique(origins):
        known = reports[reports["origin"] <= origin].drop_duplicates(KEY_COLUMNS, keep="last")
        observed = match_observed_values(tasks, known)
        is_scored = (origins < origin) & ~np.isnan(observed)
        is_changed = is_scored & (observed != scored_values)
        scored_values[is_changed] = observed[is_changed]
        for member_scores, member_quantiles in zip(scores, quantiles, strict=True):
            member_scores[is_changed] = compute_hub_wis(
                member_quantiles[is_changed], observed[is_changed]
            )
        for variable in np.unique(variables):
            is_past = is_scored & (variables == variable)
            member_weights = compute_member_weights(
                scores[:, is_past].sum(axis=1), len(np.unique(origins[is_past]))
            )
            weights[:, (origins == origin) & (variables == variable)] = member_weights[:, None]
    return weights


def average_quantiles(quantiles: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the mean (tasks, levels) of `quantiles` over members, under `weights`."""
    return np.asarray((weights[..., None] * quantiles).sum(axis=0))
