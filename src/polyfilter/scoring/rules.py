"""Proper scoring rules and interval coverage of forecasts that are given as quantiles.

`quantiles` have the shape (forecasts, levels), and `observed` values the shape (forecasts).
"""

from collections.abc import Sequence

import numpy as np

from polyfilter.arrays import FloatArray

GRID_LEVELS = tuple(index / 200 for index in range(1, 200))
"""The levels at which a backtest keeps each distribution. They include a hub's."""


def compute_quantile_losses(
    quantiles: FloatArray, levels: Sequence[float], observed: FloatArray
) -> FloatArray:
    """Return the pinball loss (forecasts, levels) of each quantile."""
    errors = observed[:, None] - quantiles
    return np.asarray(errors * (np.asarray(levels) - (errors < 0)))


def compute_wis(quantiles: FloatArray, levels: Sequence[float], observed: FloatArray) -> FloatArray:
    """Return the weighted interval score (Bracher et al., 2021): twice the mean pinball loss."""
    return np.asarray(2 * compute_quantile_losses(quantiles, levels, observed).mean(axis=1))


def compute_crps(quantiles: FloatArray, observed: FloatArray) -> FloatArray:
    """Return the continuous ranked probability score from `quantiles` at `GRID_LEVELS`.

    It is twice the integral of the pinball loss over the levels. The outermost levels also stand
    for the tails, so that a point forecast scores its absolute error.
    """
    weights = np.full(len(GRID_LEVELS), GRID_LEVELS[0])
    weights[[0, -1]] *= 1.5
    losses = compute_quantile_losses(quantiles, GRID_LEVELS, observed)
    return np.asarray(2 * (losses * weights).sum(axis=1))


def compute_coverage(lower: FloatArray, upper: FloatArray, observed: FloatArray) -> FloatArray:
    """Return 1 where `observed` is in the closed interval, 0 where not, and NaN where unknown."""
    is_covered = (lower <= observed) & (observed <= upper)
    return np.where(np.isnan(observed) | np.isnan(lower), np.nan, is_covered)
