"""The persistence baseline: a random walk from the last report, as in FluSight's baseline."""

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.random.streams import make_generator
from polyfilter.scoring.rules import GRID_LEVELS

_ANTITHETIC_PAIR_COUNT = 2_000
# Calendar months differ in length by up to this fraction.
_INTERVAL_TOLERANCE = 0.1


def predict_persistence(
    times: FloatArray, values: FloatArray, report_count: int, key: int
) -> FloatArray:
    """Return the quantiles (reports, `GRID_LEVELS`) of the next `report_count` reports.

    `values` (rows) are the past reports at `times`, and NaN where there is none. The walk's steps
    are the past changes with either sign, so its median is the last report. It is truncated at 0
    if no report is negative. Without any report, the quantiles are NaN.
    """
    is_reported = ~np.isnan(values)
    reports, report_times = values[is_reported], times[is_reported]
    if len(reports) < 2:
        return np.full((report_count, len(GRID_LEVELS)), reports[0] if len(reports) else np.nan)
    interval = np.median(np.diff(report_times))
    missed_count = int((times[-1] - report_times[-1]) / interval + _INTERVAL_TOLERANCE)
    generator, changes = make_generator(key), np.diff(reports)
    totals, quantiles = np.zeros(_ANTITHETIC_PAIR_COUNT), []
    for index in range(missed_count + report_count):
        totals += generator.choice(np.concatenate([changes, -changes]), len(totals))
        if index >= missed_count:
            quantiles.append(np.quantile(np.concatenate([totals, -totals]), GRID_LEVELS))
    lower_bound = 0.0 if reports.min() >= 0 else -np.inf
    return np.asarray(np.maximum(reports[-1] + np.array(quantiles), lower_bound))
