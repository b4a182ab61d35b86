"""Weighted means, standard deviations and quantiles, for any model whose particles are floats.

The width of `journal.summaries` determines how many leading variables are summarised. Particles
with a non-finite value are excluded from that variable's summary.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import inline_leaf, kernel, leaf, parallel_stage, share
from polyfilter.filters.fields import SHARED_SOURCE, Journal, RowPlan
from polyfilter.filters.weighted_moments import compute_mean_and_sd, compute_sums_and_range
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS, compute_quantiles, pack_weights
from polyfilter.filters.weights import compute_max, compute_sum_and_sum_of_squares

MEAN_INDEX, SD_INDEX, FIRST_QUANTILE_INDEX = range(3)
N_STATISTICS = FIRST_QUANTILE_INDEX + len(QUANTILE_LEVELS)


@dataclass(frozen=True)
class ParticleSummary:
    """`statistics` is (rows, variables, `N_STATISTICS`), and NaN at rows after a collapse."""

    statistics: FloatArray

    @property
    def mean(self) -> FloatArray:
        """The weighted means, of shape (rows, variables)."""
        return self.statistics[..., MEAN_INDEX]

    @property
    def sd(self) -> FloatArray:
        """The weighted standard deviations, of shape (rows, variables)."""
        return self.statistics[..., SD_INDEX]

    @property
    def quantiles(self) -> FloatArray:
        """Return the inverted-CDF quantiles, of shape (rows, variables, `QUANTILE_LEVELS`)."""
        return self.statistics[..., FIRST_QUANTILE_INDEX:]

    def select_subset(self, rows: IntArray, variables: IntArray) -> ParticleSummary:
        """Return the summary of the given indices of `rows` and `variables`."""
        return ParticleSummary(self.statistics[np.ix_(rows, variables)])


class _WeightPair(NamedTuple):
    """Two sets of weights, their `totals`, both `packed`, and the index of the second's maximum."""

    first: FloatArray
    second: FloatArray
    totals: tuple[float, float]
    packed: IntArray
    heaviest: int


@kernel
def _pair_weights(first: FloatArray, second: FloatArray, packed: IntArray) -> _WeightPair:
    """Return the pair of the weights `first` and `second`, with `packed` as its buffer."""
    totals = compute_sum_and_sum_of_squares(first)[0], compute_sum_and_sum_of_squares(second)[0]
    pack_weights(first, second, totals, packed)
    heaviest, maximum = 0, compute_max(second)
    while second[heaviest] < maximum:
        heaviest += 1
    return _WeightPair(first, second, totals, packed, heaviest)


@inline_leaf
def _fill_statistics(out: FloatArray, value: float, sd: float) -> None:
    """Set the sd in `out` to `sd`, and every other statistic to `value`."""
    for statistic in range(N_STATISTICS):
        out[statistic] = sd if statistic == SD_INDEX else value


@leaf
def _summarise_finite_values(
    values: FloatArray, pair: _WeightPair, outs: tuple[FloatArray, FloatArray], scratch: FloatArray
) -> bool:
    """Fill `outs` with the statistics of `values` under each set of weights in `pair`.

    Return False instead if any value is not finite. `scratch` is twice as long as `values`.
    """
    # About a heavy particle, the variance cannot lose more than a factor of N to cancellation.
    origin = values[pair.heaviest]
    first, second, low, high = compute_sums_and_range(values, pair.first, pair.second, origin)
    if not abs(first[0]) < math.inf:
        for index in range(len(values)):
            if not abs(values[index]) < math.inf:
                return False
    for half, sums in enumerate((first, second)):
        mean, sd = compute_mean_and_sd(sums, pair.totals[half], origin)
        _fill_statistics(outs[half], mean, sd)
    if low < high:
        quantiles = outs[0][FIRST_QUANTILE_INDEX:], outs[1][FIRST_QUANTILE_INDEX:]
        extent = low, outs[0][MEAN_INDEX], high
        compute_quantiles(values, pair.packed, extent, scratch, quantiles)
    return True


@kernel
def compute_weighted_statistics(
    values: FloatArray, weights: FloatArray, out: FloatArray, workspace: FloatArray
) -> None:
    """Fill `out` with the mean, sd and quantiles of `values` (N,) under `weights` (N,).

    `workspace` is (5, N).
    """
    count = 0
    for particle in range(len(weights)):
        workspace[0, count], workspace[1, count] = values[particle], weights[particle]
        # The product is 0 for a finite value, and otherwise NaN.
        count += values[particle] * 0.0 < weights[particle]
    if count == 0:
        _fill_statistics(out, math.nan, math.nan)
        return
    included_weights = workspace[1, :count]
    pair = _pair_weights(included_weights, included_weights, workspace[2, :count].view(np.int64))
    _summarise_finite_values(workspace[0, :count], pair, (out, out), workspace[3:].reshape(-1))


@kernel
def _summarise_variables(
    part: int,
    parts: int,
    particles: FloatArray,
    first: FloatArray,
    second: FloatArray,
    sources: IntArray,
    out: FloatArray,
) -> None:
    """Fill `out` (2, variables, `N_STATISTICS`) for one part of the variables.

    `sources` are those of a `RowPlan`, and multiples of another variable are skipped.
    """
    scratch = np.empty((3, len(first)))
    pair = _pair_weights(first, second, scratch[0].view(np.int64))
    for variable in range(part, out.shape[1], parts):
        values, outs = particles[variable], (out[0, variable], out[1, variable])
        if variable < len(sources) and sources[variable] != variable:
            # The product is 0 for a finite value, and otherwise NaN.
            for half in range(2 if sources[variable] == SHARED_SOURCE else 0):
                _fill_statistics(outs[half], values[0] + 0.0 * values[0], abs(0.0 * values[0]))
        elif not _summarise_finite_values(values, pair, outs, scratch[1:].reshape(-1)):
            workspace = np.empty((5, len(values)))
            for half, weights in enumerate((first, second)):
                compute_weighted_statistics(values, weights, outs[half], workspace)


@parallel_stage
def summarise(
    part: int, parts: int, particles: FloatArray, weights: FloatArray, journal: Journal, step: int
) -> None:
    """Write the particles' weighted means, sds and quantiles to `journal.summaries[step]`.

    They go to the second half of that row, whose previous content moves to the first. Run before
    and after a row is weighed, it records p(x_k | y_1:k-1) and then p(x_k | y_1:k).
    """
    if len(journal.summaries) == 0:
        return
    halves = journal.summaries[step].reshape(2, -1, N_STATISTICS)
    statistics = np.empty_like(halves)
    _summarise_variables(
        part, parts, particles, weights, weights, np.empty(0, np.int64), statistics
    )
    for variable in range(part, halves.shape[1], parts):
        for statistic in range(N_STATISTICS):
            halves[0, variable, statistic] = halves[1, variable, statistic]
            halves[1, variable, statistic] = statistics[1, variable, statistic]


@parallel_stage
def summarise_step(
    part: int,
    parts: int,
    particles: FloatArray,
    look_ahead: FloatArray,
    weights: FloatArray,
    row_plan: RowPlan,
    journal: Journal,
    step: int,
) -> None:
    """Record both halves of `summarise` in one pass, from the weights that `save_weights` kept."""
    halves = journal.summaries[step].reshape(2, -1, N_STATISTICS)
    _summarise_variables(part, parts, particles, look_ahead, weights, row_plan.sources, halves)
    for variable, source in enumerate(row_plan.sources[: halves.shape[1]]):
        # The part that summarised a source also scales it.
        if source != variable and source != SHARED_SOURCE and source % parts == part:
            for half in range(2):
                for statistic in range(N_STATISTICS):
                    value = row_plan.scales[variable] * halves[half, source, statistic]
                    halves[half, variable, statistic] = value


@parallel_stage
def save_weights(part: int, parts: int, weights: FloatArray, look_ahead: FloatArray) -> None:
    """Copy `weights` to `look_ahead`, which the bootstrap filter does not otherwise use."""
    start, stop = share(part, parts, len(weights))
    source, destination = weights[start:stop], look_ahead[start:stop]
    for particle in range(len(source)):
        destination[particle] = source[particle]
