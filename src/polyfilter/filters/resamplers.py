"""Systematic and multinomial resampling stages, and the stage that copies the ancestors.

Both schemes locate N sorted points in the cumulative weights. Multinomial points are independent.
Systematic points are evenly spaced, which has lower variance and cost, so prefer them except to
reproduce a paper.
"""

import math
from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import BLOCK_SIZE, inline, inline_leaf, leaf, parallel_stage, share
from polyfilter.compiler.stages import leading_stage
from polyfilter.compiler.thread_pool import together
from polyfilter.filters.multinomial_draws import draw_multinomial
from polyfilter.filters.weights import (
    allocate_segment_array,
    compute_sum_and_sum_of_squares,
    count_segments,
    get_assigned_segments,
    get_segment_bounds,
    set_uniform_weights,
)
from polyfilter.random.streams import split, uniform

ESS_THRESHOLD = 0.8
"""`systematic` resamples when the ESS falls below this fraction of the particles."""


@inline
def _find_positive_weights_end(weights: FloatArray) -> int:
    """Return the index after the last positive weight, so rounding cannot select a zero weight."""
    end = len(weights)
    while end > 1 and not weights[end - 1] > 0.0:
        end -= 1
    return end


@inline
def _fill_with_zeros(indices: Any) -> None:
    for index in range(len(indices)):
        indices[index] = 0


@inline
def _apply_running_maximum(indices: Any) -> None:
    """Replace `indices` by their running maximum, which fills gaps without branching."""
    maximum = 0
    for index in range(len(indices)):
        maximum = max(maximum, indices[index])
        indices[index] = maximum


@inline
def _assign_systematic_ancestors(
    weights: FloatArray, first_particle: int, ancestors: IntArray, offset: float, draw_count: int
) -> None:
    """Fill `ancestors`, a slice of `draw_count` systematic draws, from a slice of the weights.

    `weights[0]` belongs to particle `first_particle`.
    """
    _fill_with_zeros(ancestors)
    points_below = offset
    for particle in range(_find_positive_weights_end(weights)):
        first_child = np.uint64(np.int64(points_below))
        if first_child < np.uint64(len(ancestors)):
            ancestors[first_child] = first_particle + particle
        points_below += weights[particle] * draw_count
    _apply_running_maximum(ancestors)


@inline
def draw_systematic(weights: FloatArray, ancestors: IntArray, offset: float) -> None:
    """Fill `ancestors`, of any length, from `weights` that sum to one and a uniform `offset`."""
    _assign_systematic_ancestors(weights, 0, ancestors, offset, len(ancestors))


@leaf
def _sum_segment_weights(part: int, parts: int, weights: FloatArray, sums: FloatArray) -> None:
    """Write the sum of each segment's `weights` to `sums[segment]`."""
    for segment in get_assigned_segments(part, parts, len(weights)):
        start, stop = get_segment_bounds(segment, len(weights))
        sums[segment] = compute_sum_and_sum_of_squares(weights[start:stop])[0]


@inline
def _compute_segment_offsets(
    thread_pool: int,
    weights: FloatArray,
    draw_count: int,
    offset: float,
    segment_offsets: FloatArray,
) -> None:
    """Write to `segment_offsets` where each block of `weights` starts in the systematic draws.

    That is `offset` plus `draw_count` times the preceding weights. The last segment with positive
    weight receives the draws that rounding leaves unassigned.
    """
    segment_count, sums = count_segments(len(weights)), allocate_segment_array()
    if segment_count > 1:
        together(_sum_segment_weights, thread_pool, weights, sums)
    last_segment = segment_count - 1
    while last_segment and not sums[last_segment] > 0.0:
        last_segment -= 1
    segment_offsets[0] = offset
    for segment in range(segment_count):
        segment_offsets[segment + 1] = (
            segment_offsets[segment] + sums[segment] * draw_count
            if segment < last_segment
            else math.inf
        )


@leaf
def _resample_segments(
    part: int,
    parts: int,
    log_weights: FloatArray,
    weights: FloatArray,
    ancestors: IntArray,
    segment_offsets: FloatArray,
) -> None:
    """Resample this thread's particles systematically into `ancestors`, and reset their weights."""
    particle_count = len(weights)
    for segment in get_assigned_segments(part, parts, particle_count):
        start, stop = get_segment_bounds(segment, particle_count)
        segment_offset = min(segment_offsets[segment], particle_count)
        first, last = int(segment_offset), int(min(segment_offsets[segment + 1], particle_count))
        _assign_systematic_ancestors(
            weights[start:stop],
            start,
            ancestors[first:last],
            segment_offset - first,
            particle_count,
        )
        set_uniform_weights(log_weights[start:stop], weights[start:stop], particle_count)


@leaf
def _reset_weights(part: int, parts: int, log_weights: FloatArray, weights: FloatArray) -> None:
    """Set this thread's share of `weights` to 1/N, and of `log_weights` to its log."""
    start, stop = share(part, parts, len(weights))
    set_uniform_weights(log_weights[start:stop], weights[start:stop], len(weights))


@leaf
def _set_identity_ancestors(part: int, parts: int, ancestors: IntArray) -> None:
    """Set `ancestors[i] = i` for this thread's share of the particles."""
    start, stop = share(part, parts, len(ancestors))
    part_ancestors = ancestors[start:stop]
    for particle in range(len(part_ancestors)):
        part_ancestors[particle] = start + particle


@leading_stage
def systematic(
    team: int,
    key: int,
    log_weights: FloatArray,
    weights: FloatArray,
    ess: float,
    ancestors: IntArray,
) -> int:
    """Resample systematically if `ess` is below `ESS_THRESHOLD * N`. Return the next key."""
    particle_count = len(weights)
    if not ess < ESS_THRESHOLD * particle_count:
        together(_set_identity_ancestors, team, ancestors)
        return split(key, 0)
    segment_offsets = allocate_segment_array()
    _compute_segment_offsets(
        team, weights, particle_count, uniform(split(key, 1), 0), segment_offsets
    )
    together(_resample_segments, team, log_weights, weights, ancestors, segment_offsets)
    return split(key, 0)


@leading_stage
def multinomial(
    team: int, key: int, log_weights: FloatArray, weights: FloatArray, ancestors: IntArray
) -> int:
    """Resample multinomially at every step, as both papers do. Return the next key.

    The weights become uniform, unlike in Poly eq. 3.6.
    """
    draw_multinomial(weights, ancestors, split(key, 1), team)
    together(_reset_weights, team, log_weights, weights)
    return split(key, 0)


@leaf
def _is_identity(ancestors: IntArray) -> bool:
    """Return whether every particle is its own ancestor."""
    for start in range(0, len(ancestors), BLOCK_SIZE):
        block_ancestors, differences = ancestors[start : start + BLOCK_SIZE], 0
        for offset in range(len(block_ancestors)):
            differences |= block_ancestors[offset] ^ (start + offset)
        if differences:
            return False
    return True


@inline_leaf
def _gather_ancestors(source: Any, ancestors: IntArray, destination: Any) -> None:
    """Set `destination[i] = source[ancestors[i]]`."""
    for particle in range(len(ancestors)):
        destination[particle] = source[np.uint64(ancestors[particle])]


@parallel_stage
def select(
    part: int,
    parts: int,
    particles: Any,
    spare: Any,
    ancestors: IntArray,
    transient_rows: tuple[int, int],
) -> tuple[Any, Any]:
    """Replace each particle by its ancestor (Poly eq. 3.7), and return `particles` and `spare`.

    The two buffers are swapped, unless most rows are transient.
    """
    if _is_identity(ancestors):
        return particles, spare
    first_transient, stop_transient = transient_rows
    transient_count = stop_transient - first_transient
    if 2 * transient_count > len(particles):
        # Swapping would make the transient rows of both buffers compete for the cache.
        for rank in range(part, len(particles) - transient_count, parts):
            variable = rank if rank < first_transient else rank + transient_count
            source, scratch = particles[variable], spare[part]
            _gather_ancestors(source, ancestors, scratch)
            for particle in range(len(ancestors)):
                source[particle] = scratch[particle]
        return particles, spare
    start, stop = share(part, parts, len(ancestors))
    for variable in range(len(particles)):
        if not first_transient <= variable < stop_transient:
            _gather_ancestors(
                particles[variable], ancestors[start:stop], spare[variable, start:stop]
            )
    return spare, particles
