"""Scores and calibration of the one-step-ahead predictions in a result's table `observations`."""

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.protocols.forecast_samples import format_quantile_name
from polyfilter.scoring.rules import compute_coverage, compute_wis

_QUANTILE_NAMES = list(map(format_quantile_name, QUANTILE_LEVELS))


def select_measured_rows(observations: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with an uncensored `observed` value, with `series` in place of their keys."""
    # The time and any series column precede `variable`, and may have any name.
    key_count = len(observations.columns) - list(observations.columns)[::-1].index("variable") - 1
    table = observations.iloc[:, key_count:]
    table = table.assign(series=observations.iloc[:, 1] if key_count > 1 else "")
    return table[table["observed"].notna() & (table.get("relation", "=") == "=")]


def score_predictions(rows: pd.DataFrame) -> dict[str, float]:
    """Return the mean weighted interval score and 95% coverage of the measured `rows`."""
    quantiles, observed = rows[_QUANTILE_NAMES].to_numpy(float), rows["observed"].to_numpy(float)
    return {
        "wis": float(compute_wis(quantiles, QUANTILE_LEVELS, observed).mean()),
        "coverage_95": float(compute_coverage(quantiles[:, 0], quantiles[:, -1], observed).mean()),
    }


def compute_quantile_coverage(rows: pd.DataFrame) -> tuple[FloatArray, FloatArray]:
    """Return the fractions of `rows` below, and at or below, their quantile at each level.

    Calibrated predictions have each of `QUANTILE_LEVELS` between the two, which differ for counts.
    """
    quantiles, observed = rows[_QUANTILE_NAMES].to_numpy(float), rows[["observed"]].to_numpy(float)
    return (observed < quantiles).mean(axis=0), (observed <= quantiles).mean(axis=0)


def compute_residual_autocorrelations(rows: pd.DataFrame, max_lag: int) -> FloatArray:
    """Return the autocorrelation of the standardised residuals within series, from lag 1."""
    residuals = ((rows["observed"] - rows["mean"]) / rows["sd"].where(rows["sd"] > 0)).fillna(0.0)
    residuals -= residuals.mean()
    by_series, total = residuals.groupby(rows["series"]), float(np.square(residuals).sum()) or 1.0
    products = [(residuals * by_series.shift(lag)).sum() for lag in range(1, max_lag + 1)]
    return np.array([product / total for product in products])
