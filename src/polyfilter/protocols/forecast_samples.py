"""The sample paths of a forecast, and the quantiles of samples."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.dataset import Dataset

# The product of a level and a count may exceed an integer by rounding error alone.
_RANK_TOLERANCE = 1e-9


class NowcastDraws(NamedTuple):
    """Draws (times, paths) of the final `values` of one column at its incomplete `times`."""

    times: FloatArray
    values: FloatArray


class ForecastSamples(NamedTuple):
    """Equally weighted `states` and `observations` (rows, names, paths) at the rows of `future`.

    An observation is NaN at a row where no report is due. Any `nowcasts`, by series label and
    column, belong to the same paths.
    """

    future: Dataset
    state_names: Sequence[str]
    states: FloatArray
    observation_names: Sequence[str]
    observations: FloatArray
    nowcasts: Mapping[tuple[str, str], NowcastDraws] | None = None


def compute_sample_quantiles(draws: FloatArray, levels: Sequence[float]) -> FloatArray:
    """Return the inverted-CDF quantiles (..., levels) of `draws` (..., draws), omitting NaN.

    >>> compute_sample_quantiles(np.array([4.0, np.nan, 1.0, 2.0, 3.0]), [0.5, 0.6]).tolist()
    [2.0, 3.0]
    """
    counts = (~np.isnan(draws)).sum(axis=-1, keepdims=True)
    ranks = np.ceil(counts * np.asarray(levels) - _RANK_TOLERANCE).astype(np.int64).clip(min=1)
    return np.take_along_axis(np.sort(draws, axis=-1), ranks - 1, axis=-1)


def format_quantile_name(level: float) -> str:
    """Return the heading of the quantile at `level`, such as "q2.5" for 0.025."""
    return f"q{100 * level:g}"
