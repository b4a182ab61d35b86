"""Predictive checks: statistics of the data, beside those of data sets that the model simulates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray

STATISTIC_NAMES = ("mean", "maximum", "mean absolute change", "lag-1 autocorrelation")


class PredictiveChecks(NamedTuple):
    """The statistics of each of `variables`: `observed` (variables, statistics), and `simulated`.

    `simulated` has a further axis, over data sets.
    """

    variables: Sequence[str]
    observed: FloatArray
    simulated: FloatArray

    @property
    def p_values(self) -> FloatArray:
        """The two-sided probability of a statistic at least as extreme as each observed one."""
        observed, count = self.observed[..., None], self.simulated.shape[-1]
        below, above = (self.simulated <= observed).sum(-1), (self.simulated >= observed).sum(-1)
        return np.asarray(np.minimum(2 * (np.minimum(below, above) + 1) / (count + 1), 1.0))

    def tabulate(self) -> pd.DataFrame:
        """Return each statistic with its simulated median, 95% interval and p-value."""
        index = pd.MultiIndex.from_product(
            [self.variables, STATISTIC_NAMES], names=["variable", "statistic"]
        )
        low, median, high = np.quantile(self.simulated, [0.025, 0.5, 0.975], axis=-1)
        columns = {"observed": self.observed, "q2.5": low, "q50": median, "q97.5": high}
        columns["p_value"] = self.p_values
        return pd.DataFrame(
            {name: cells.ravel() for name, cells in columns.items()}, index
        ).reset_index()


def compare_statistics(
    variables: Sequence[str], observed: Sequence[FloatArray], simulated: Sequence[FloatArray]
) -> PredictiveChecks | None:
    """Return the checks of each series' `observed` (rows, variables) against `simulated` values.

    Those have a further axis over data sets. A statistic is a mean over the series that have three
    values, and reads only the cells that were measured. Return None if no series has three.
    """
    names, statistics = [], []
    for index, name in enumerate(variables):
        by_series = [
            _compute_statistics(np.column_stack([data[:, index], draws[:, index]])[is_measured])
            for data, draws in zip(observed, simulated, strict=True)
            if (is_measured := ~np.isnan(data[:, index])).sum() >= 3
        ]
        if by_series:
            names.append(name)
            statistics.append(np.mean(by_series, axis=0))
    if not (names and np.isfinite(stacked := np.array(statistics)).all()):
        return None
    return PredictiveChecks(names, stacked[..., 0], stacked[..., 1:])


@np.errstate(over="ignore", invalid="ignore")
def _compute_statistics(values: FloatArray) -> FloatArray:
    """Return the `STATISTIC_NAMES` (statistics, data sets) of `values` (rows, data sets)."""
    means = values.mean(axis=0)
    deviations = values - means
    variations = np.maximum(np.square(deviations).sum(axis=0), np.finfo(float).tiny)
    autocorrelations = (deviations[1:] * deviations[:-1]).sum(axis=0) / variations
    changes = np.abs(np.diff(values, axis=0)).mean(axis=0)
    return np.array([means, values.max(axis=0), changes, autocorrelations])
