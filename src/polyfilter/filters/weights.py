"""Stages that maintain the particle weights and the log-likelihood increment.

Sums over a large population are divided into *segments*, which are distributed between threads.
Their number depends only on the population's size, so threads do not change the order of any sum.
"""

import math

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.compiler import (
    BLOCK_SIZE,
    inline,
    kernel,
    lanes,
    leaf,
    parallel_stage,
    share,
    stage,
)
from polyfilter.compiler.elementary import exp
from polyfilter.compiler.lanes import LANE_COUNT
from polyfilter.compiler.stages import leading_stage
from polyfilter.compiler.thread_pool import together
from polyfilter.filters.fields import RESTART

MAX_SEGMENT_COUNT = 64
# With fewer, some segments would be empty.
_MIN_PARTICLES_TO_SEGMENT = MAX_SEGMENT_COUNT * BLOCK_SIZE

allocate_segment_array = lanes.make_stack_allocator(MAX_SEGMENT_COUNT + 1, "float64")


@inline
def count_segments(particle_count: int) -> int:
    """Return the number of blocks into which parallel sums divide the particles: 64, or 1.

    It is 1 for a small `particle_count`.
    """
    return MAX_SEGMENT_COUNT if particle_count >= _MIN_PARTICLES_TO_SEGMENT else 1


@inline
def get_assigned_segments(part: int, parts: int, particle_count: int) -> range:
    """Return the range of the particle blocks that thread `part` of `parts` processes."""
    count = count_segments(particle_count)
    return range(count * part // parts, count * (part + 1) // parts)


@inline
def get_segment_bounds(segment: int, particle_count: int) -> tuple[int, int]:
    """Return the `(start, stop)` particle indices of `segment`."""
    if count_segments(particle_count) == 1:
        return 0, particle_count
    return share(segment, MAX_SEGMENT_COUNT, particle_count)


@inline
def set_uniform_weights(log_weights: FloatArray, weights: FloatArray, particle_count: int) -> None:
    """Set the weights, which may be a slice of the population, to `1 / particle_count`."""
    log_weight = -math.log(particle_count)
    for particle in range(len(weights)):
        log_weights[particle] = log_weight
        weights[particle] = 1.0 / particle_count


@inline
def compute_max(values: FloatArray) -> float:
    """Return the maximum of `values`, ignoring NaN, or minus infinity if there is none."""
    vectorised_length = len(values) - len(values) % LANE_COUNT
    lane_maxima = lanes.broadcast_scalar(-math.inf)
    for start in range(0, vectorised_length, LANE_COUNT):
        lane_maxima = lanes.compute_lanewise_max(lane_maxima, lanes.load_vector(values, start))
    result = lanes.reduce_max(lane_maxima)
    for index in range(vectorised_length, len(values)):
        result = values[index] if values[index] > result else result
    return result


@inline
def compute_sum_and_sum_of_squares(values: FloatArray) -> tuple[float, float]:
    vectorised_length = len(values) - len(values) % LANE_COUNT
    sums = squares = lanes.broadcast_scalar(0.0)
    for start in range(0, vectorised_length, LANE_COUNT):
        chunk = lanes.load_vector(values, start)
        sums = sums + chunk
        squares = lanes.multiply_add(chunk, chunk, squares)
    total, total_squares = lanes.reduce_sum(sums), lanes.reduce_sum(squares)
    for index in range(vectorised_length, len(values)):
        total += values[index]
        total_squares += values[index] * values[index]
    return total, total_squares


@stage
def restart(log_weights: FloatArray, weights: FloatArray, ess: float, row: FloatArray) -> float:
    """Make the weights uniform if `row` starts a new, independent series. Return the ESS."""
    if row[RESTART]:
        set_uniform_weights(log_weights, weights, len(weights))
        return float(len(weights))
    return ess


@leaf
def _compute_segment_maxima(
    part: int, parts: int, log_weights: FloatArray, maxima: FloatArray
) -> None:
    """Write the maximum of each segment's `log_weights` to `maxima[segment]`."""
    for segment in get_assigned_segments(part, parts, len(log_weights)):
        start, stop = get_segment_bounds(segment, len(log_weights))
        maxima[segment] = compute_max(log_weights[start:stop])


@leaf
def _exponentiate_segments(
    part: int,
    parts: int,
    log_weights: FloatArray,
    weights: FloatArray,
    shift: float,
    sums: FloatArray,
    squares: FloatArray,
) -> None:
    """Set `weights` to `exp(log_weights - shift)`, and record each segment's sum and squares."""
    for segment in get_assigned_segments(part, parts, len(weights)):
        start, stop = get_segment_bounds(segment, len(weights))
        segment_log_weights, segment_weights = log_weights[start:stop], weights[start:stop]
        for particle in range(len(segment_weights)):
            segment_weights[particle] = exp(segment_log_weights[particle] - shift)
        sums[segment], squares[segment] = compute_sum_and_sum_of_squares(segment_weights)
    interleave_preceding_loops()


@leaf
def _rescale_weights(
    part: int,
    parts: int,
    log_weights: FloatArray,
    weights: FloatArray,
    log_total: float,
    scale: float,
) -> None:
    """Subtract `log_total` from this part of `log_weights`, and multiply `weights` by `scale`."""
    start, stop = share(part, parts, len(weights))
    part_log_weights, part_weights = log_weights[start:stop], weights[start:stop]
    for particle in range(len(part_weights)):
        part_log_weights[particle] -= log_total
        part_weights[particle] *= scale


@kernel
def normalise_log_weights(
    thread_pool: int, log_weights: FloatArray, weights: FloatArray
) -> tuple[float, float]:
    """Normalise `log_weights` (N,) in place, and write their exponentials to `weights` (N,).

    Return the ESS and the log of the previous sum, which is NaN if any weight is NaN.
    """
    maxima, sums, sums_of_squares = (
        allocate_segment_array(),
        allocate_segment_array(),
        allocate_segment_array(),
    )
    together(_compute_segment_maxima, thread_pool, log_weights, maxima)
    maximum, total, squares = -math.inf, 0.0, 0.0
    for segment in range(count_segments(len(weights))):
        maximum = maxima[segment] if maxima[segment] > maximum else maximum
    shift = maximum if maximum > -math.inf else 0.0
    together(
        _exponentiate_segments, thread_pool, log_weights, weights, shift, sums, sums_of_squares
    )
    for segment in range(count_segments(len(weights))):
        total += sums[segment]
        squares += sums_of_squares[segment]
    if not total > 0.0:
        # The rest of this step still runs, and needs valid weights.
        set_uniform_weights(log_weights, weights, len(weights))
        return 0.0, -math.inf if total == 0.0 else math.nan
    log_total = shift + math.log(total)
    together(_rescale_weights, thread_pool, log_weights, weights, log_total, 1.0 / total)
    return total * total / squares, log_total


@leading_stage
def normalise(
    team: int, log_weights: FloatArray, weights: FloatArray, increment: float, least_ess: float
) -> tuple[float, float, float]:
    """Normalise the weights, and add the log of their sum to the likelihood increment.

    Poly eq. 3.6 omits this sum, and eq. 14 of the kernel paper divides it by N once too often.
    Return the ESS, the increment (minus infinity if all weights are zero) and the minimum ESS.
    """
    ess, log_total = normalise_log_weights(team, log_weights, weights)
    return ess, increment + log_total, min(least_ess, ess)


@parallel_stage
def correct(
    part: int, parts: int, log_weights: FloatArray, look_ahead: FloatArray, ancestors: IntArray
) -> None:
    """Subtract from each log-weight the look-ahead of the particle's ancestor (eq. 13)."""
    start, stop = share(part, parts, len(log_weights))
    part_log_weights, part_ancestors = log_weights[start:stop], ancestors[start:stop]
    for particle in range(len(part_log_weights)):
        ancestor_look_ahead = look_ahead[np.uint64(part_ancestors[particle])]
        part_log_weights[particle] -= (
            ancestor_look_ahead if ancestor_look_ahead > -math.inf else 0.0
        )
