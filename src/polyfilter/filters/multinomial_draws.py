"""Multinomial sampling, by merging sorted uniform points with the cumulative weights.

Weights and points are rounded to one fixed-point grid, on which every sum is exact. So the order
of a sum across lanes or threads has no effect, and rounding cannot select a zero weight.
"""

import math
from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray, IntArray, UInt64Array
from polyfilter.backends.cpu.count_samplers import draw_binomial_block
from polyfilter.backends.cpu.lookup_tables import build_lookup_table, look_up
from polyfilter.compiler import BLOCK_SIZE, inline, kernel, lanes, leaf
from polyfilter.compiler.elementary import log
from polyfilter.compiler.lanes import LANE_COUNT, Lanes
from polyfilter.compiler.thread_pool import NO_THREAD_POOL, together
from polyfilter.filters import aligned_arrays
from polyfilter.filters.weights import (
    allocate_segment_array,
    count_segments,
    get_assigned_segments,
    get_segment_bounds,
)
from polyfilter.random.streams import split, uniform

_TILE_SIZE = LANE_COUNT * LANE_COUNT
_MAX_EXPONENTIAL_SPACING = 40.0
_allocate_tile = lanes.make_stack_allocator(_TILE_SIZE, "float64")


@inline
def _round_to_grid(values: Any) -> Any:
    """Round `values` in [0, 1] to the nearest multiple of 2^-52."""
    return (values + 1.0) - 1.0


@inline
def _broadcast_last_lane(values: Lanes) -> Lanes:
    """Return a SIMD vector whose lanes all equal the last lane of `values`."""
    return look_up(build_lookup_table(values), lanes.broadcast_scalar(np.uint64(LANE_COUNT - 1)))


@leaf
def _draw_sorted_points(
    part: int, parts: int, points: FloatArray, count: int, key: int, sums: FloatArray
) -> None:
    """Fill each segment of `points` with prefix sums of exponential spacings.

    The total of a segment goes to `sums[segment + 1]`. Offset and divided by the overall total,
    the points are sorted uniform draws.
    """
    unit = 1 / (_MAX_EXPONENTIAL_SPACING * count)
    for segment in get_assigned_segments(part, parts, count):
        start, stop = get_segment_bounds(segment, count)
        segment_points, running_sum = (
            points[start : stop + -stop % LANE_COUNT],
            lanes.broadcast_scalar(0.0),
        )
        for draw in range(len(segment_points)):
            segment_points[draw] = uniform(key, start + draw)
        # Separate loops let the processor overlap more iterations.
        for draw in range(len(segment_points)):
            segment_points[draw] = _round_to_grid(-unit * log(segment_points[draw]))
        for draw in range(0, len(segment_points), LANE_COUNT):
            prefix_sums = lanes.compute_prefix_sums(lanes.load_vector(segment_points, draw))
            lanes.store_vector(segment_points, draw, running_sum + prefix_sums)
            running_sum = running_sum + _broadcast_last_lane(prefix_sums)
        sums[segment + 1] = points[stop - 1]


@leaf
def _add_segment_offsets(
    part: int, parts: int, points: FloatArray, count: int, point_offsets: FloatArray
) -> None:
    """Add to each segment of `points` the total of the preceding segments."""
    for segment in get_assigned_segments(part, parts, count):
        start, stop = get_segment_bounds(segment, count)
        segment_points, offset = points[start:stop], point_offsets[segment]
        for draw in range(len(segment_points) if segment else 0):
            segment_points[draw] += offset


@leaf
def _sum_segment_weights(part: int, parts: int, weights: FloatArray, sums: FloatArray) -> None:
    """Write the sum of each segment's rounded `weights` to `sums[segment + 1]`."""
    for segment in get_assigned_segments(part, parts, len(weights)):
        start, stop = get_segment_bounds(segment, len(weights))
        total = lanes.broadcast_scalar(0.0)
        for first in range(start, stop, LANE_COUNT):
            total = total + _round_to_grid(lanes.load_masked(weights, first, stop - first))
        sums[segment + 1] = lanes.reduce_sum(total)


@inline
def _accumulate_segment_sums(sums: FloatArray, count: int) -> float:
    """Convert the segment `sums` of `count` items to prefix sums in place. Return the total."""
    sums[0] = 0.0
    for segment in range(count_segments(count)):
        sums[segment + 1] += sums[segment]
    return sums[count_segments(count)]  # type: ignore[no-any-return]


@inline
def _find_first_point_at_least(points: FloatArray, scale: float, target: float) -> int:
    """Return the first index at which `points * scale >= target`, by binary search."""
    low, high = 0, len(points)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if points[middle] * scale < target else (low, middle)
    return low


@inline
def _transpose_into_tile(weights: FloatArray, tile: FloatArray) -> None:
    """Copy the first 64 `weights` into the 8 x 8 `tile` in column-major order, padded with 0."""
    for index in range(_TILE_SIZE):
        weight = weights[index] if index < len(weights) else 0.0
        tile[index % LANE_COUNT * LANE_COUNT + index // LANE_COUNT] = weight


@inline
def _search_tile(targets: Lanes, column_starts: Lanes, ends: FloatArray) -> Lanes:
    """Locate each of `targets` in the cumulative sums of an 8 x 8 block of weights.

    Return the column-major index of the weight that contains each. `column_starts` is the lookup
    table of the cumulative weight before each column, and `ends` has that of each row of the
    cumulative weights within the columns.
    """
    column = lanes.broadcast_scalar(np.uint64(0))
    for stride in (4, 2, 1):
        candidate = column + np.uint64(stride)
        column = lanes.select_where_below(
            targets, look_up(column_starts, candidate), column, candidate
        )
    targets, index = (
        targets - look_up(column_starts, column),
        column * np.uint64(LANE_COUNT),
    )
    for row in range(LANE_COUNT - 1):
        end = look_up(lanes.load_vector(ends, row * LANE_COUNT), column)
        index = lanes.select_where_below(targets, end, index, index + np.uint64(1))
    return index


@leaf
def _find_ancestors(
    part: int,
    parts: int,
    weights: FloatArray,
    weight_offsets: FloatArray,
    points: FloatArray,
    scale: float,
    ancestors: UInt64Array,
) -> None:
    """Write to `ancestors` the index of the weight that contains each of `points * scale`."""
    ends = _allocate_tile()
    for segment in get_assigned_segments(part, parts, len(weights)):
        start, stop = get_segment_bounds(segment, len(weights))
        tile_offset = lanes.broadcast_scalar(weight_offsets[segment])
        draw = _find_first_point_at_least(points[: len(ancestors)], scale, weight_offsets[segment])
        for first in range(start, stop, _TILE_SIZE):
            _transpose_into_tile(weights[first:stop], ends)
            column_sums = lanes.broadcast_scalar(0.0)
            for row in range(0, _TILE_SIZE, LANE_COUNT):
                column_sums = column_sums + _round_to_grid(lanes.load_vector(ends, row))
                lanes.store_vector(ends, row, build_lookup_table(column_sums))
            column_ends = lanes.compute_prefix_sums(column_sums)
            total = _broadcast_last_lane(column_ends)
            column_starts = build_lookup_table(column_ends - column_sums)
            while True:
                targets = lanes.load_vector(points, draw) * scale - tile_offset
                count = lanes.count_lanes_below(targets, total)
                ancestor_indices = _search_tile(targets, column_starts, ends) + np.uint64(first)
                if count < LANE_COUNT:
                    lanes.store_masked(ancestors, draw, ancestor_indices, count)
                    draw += count
                    break
                lanes.store_vector(ancestors, draw, ancestor_indices)
                draw += LANE_COUNT
            tile_offset = tile_offset + total


@kernel
def draw_multinomial(
    weights: FloatArray, ancestors: IntArray, key: int, thread_pool: int = NO_THREAD_POOL
) -> None:
    """Fill `ancestors` with sorted independent draws from `weights` (N,), which sum to one."""
    draw_count = len(ancestors)
    points, point_offsets, weight_offsets = (
        aligned_arrays.allocate_floats(draw_count + 1 + LANE_COUNT),
        allocate_segment_array(),
        allocate_segment_array(),
    )
    together(_draw_sorted_points, thread_pool, points, draw_count + 1, key, point_offsets)
    together(_sum_segment_weights, thread_pool, weights, weight_offsets)
    # The last point must be strictly less than the total weight.
    scale = (
        (1 - 2.0**-50)
        * _accumulate_segment_sums(weight_offsets, len(weights))
        / _accumulate_segment_sums(point_offsets, draw_count + 1)
    )
    together(_add_segment_offsets, thread_pool, points, draw_count + 1, point_offsets)
    lanes.store_vector(points, draw_count, lanes.broadcast_scalar(math.inf))
    together(
        _find_ancestors,
        thread_pool,
        weights,
        weight_offsets,
        points,
        scale,
        ancestors.view(np.uint64),
    )


@kernel
def draw_multinomial_counts(
    weights: FloatArray, draw_count: int, counts: FloatArray, key: int
) -> None:
    """Fill `counts` (N,) with a multinomial draw, in time independent of `draw_count`.

    Binomial draws divide the count recursively between halves of `weights` (N,).
    """
    size = 1
    while size < len(weights):
        size *= 2
    # The level with n nodes starts at index n, and its node i has the children i and i + n.
    sums, node_counts, probabilities = np.zeros(2 * size), np.empty(size), np.empty(size)
    for index in range(len(weights)):
        sums[size + index] = weights[index]
    width = size // 2
    while width:
        for node in range(width):
            right_sum = sums[3 * width + node]
            sums[width + node] = total = sums[2 * width + node] + right_sum
            probabilities[width + node] = right_sum / total if right_sum > 0.0 else 0.0
        width //= 2
    node_counts[0], width = draw_count, 1
    while width < size:
        for first in range(0, width, BLOCK_SIZE):
            stop = min(first + BLOCK_SIZE, width)
            left_counts = node_counts[first:stop]
            right_counts = node_counts[width + first : width + stop]
            right_probabilities = probabilities[width + first : width + stop]
            draw_binomial_block(
                split(key, width), first, right_counts, left_counts, right_probabilities
            )
            for node in range(len(left_counts)):
                left_counts[node] -= right_counts[node]
        width *= 2
    for index in range(len(counts)):
        counts[index] = node_counts[index]
