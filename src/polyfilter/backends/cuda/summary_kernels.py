"""Kernels for the weighted means, standard deviations and quantiles of particles.

Quantiles are exact. Each is found by radix selection on integers that are ordered as the floats
are: a histogram of its current interval selects a bin, which is the next interval. Histograms sum
weights in fixed point, so the order of their atomic additions changes nothing.

In the kernels with an item for each variable and lane, lane j reads particles j, j + lane_count...
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from polyfilter.backends.cuda.intrinsics import add_atomically, offset_pointer
from polyfilter.backends.cuda.kernel_abi import FilterBatch, Kernel
from polyfilter.backends.cuda.weight_kernels import find_particle, is_running
from polyfilter.compiler import inline
from polyfilter.compiler.elementary import bits_to_float, float_to_bits
from polyfilter.random.streams import split, uniform

_TOTAL, _MEAN, _SQUARES, _MINIMUM, _MAXIMUM, _BIT_UNION, MOMENT_FIELD_COUNT = range(7)
# A search has these fields, and then each quantile's interval start and remaining weight. Its
# intervals have 2^`_WIDTH_BITS` integers, and only multiples of 2^`_RESOLUTION_BITS` occur.
_WIDTH_BITS, _RESOLUTION_BITS, _FIRST_QUANTILE = range(3)
_UNIT_WEIGHT = 2.0**61
_SIGN_BIT = -(2**63)
# No box of the filter uses this substream of the row's key.
_DRAW_SUBSTREAM = 4


class SummaryKernels(NamedTuple):
    """The kernels for one set of quantile levels.

    `start_searches` and `narrow_searches` have an item for each variable, `fill_histograms` one
    for each variable and lane, and `copy_draws` one for each statistic.
    """

    start_searches: Kernel
    fill_histograms: Kernel
    narrow_searches: Kernel
    copy_draws: Kernel


def count_search_fields(level_count: int) -> int:
    """Return the number of integers in the search for `level_count` quantiles of one variable."""
    return _FIRST_QUANTILE + 2 * level_count


@inline
def _encode_in_order(value: float) -> int:
    """Return an integer whose order is that of `value`, and which has its trailing zero bits."""
    bits: int = float_to_bits(value)
    return _SIGN_BIT - bits if bits < 0 else bits


@inline
def _decode_in_order(code: int) -> float:
    """Return the float that `_encode_in_order` maps to `code`."""
    return bits_to_float(_SIGN_BIT - code if code < 0 else code)


@inline
def _locate_lane(filter_index: int, item: int, batch: FilterBatch) -> tuple[int, int, Any, Any]:
    """Return the summary index and lane of `item`, and pointers to its values and weights."""
    variable, lane = divmod(item, batch.lane_count)
    count = batch.particle_count
    values = offset_pointer(
        batch.particles, (filter_index * batch.variable_count + variable) * count
    )
    weights = offset_pointer(batch.weights, filter_index * count)
    return filter_index * batch.summarised_count + variable, lane, values, weights


@inline
def _locate_statistics(filter_index: int, variable: int, batch: FilterBatch, width: int) -> Any:
    """Return a pointer to the `width` statistics of `variable` in the current summary."""
    half = 2 * (filter_index * batch.max_row_count + batch.row) + batch.is_filtered
    return offset_pointer(batch.summaries, (half * batch.summarised_count + variable) * width)


def sum_lane_moments(filter_index: int, item: int, batch: FilterBatch) -> None:
    """Write the moments and range of one lane's finite values that have positive weight."""
    if not is_running(filter_index, batch):
        return
    summary, lane, values, weights = _locate_lane(filter_index, item, batch)
    total = mean = squares = 0.0
    minimum, maximum, bit_union = math.inf, -math.inf, 0
    for index in range((batch.particle_count - lane + batch.lane_count - 1) // batch.lane_count):
        particle = lane + index * batch.lane_count
        value, weight = values[particle], weights[particle]
        if value * 0.0 < weight:
            total, mean, squares = _merge_moments(total, mean, squares, weight, value, 0.0)
            minimum, maximum = min(minimum, value), max(maximum, value)
            bit_union |= float_to_bits(value)
    fields = total, mean, squares, minimum, maximum, bits_to_float(bit_union)
    for field in range(MOMENT_FIELD_COUNT):
        entry = (summary * MOMENT_FIELD_COUNT + field) * batch.lane_count + lane
        batch.partial_moments[entry] = fields[field]


@inline
def _merge_moments(
    total: float, mean: float, squares: float, weight: float, value: float, value_squares: float
) -> tuple[float, float, float]:
    """Return the weight, mean and squared deviations of the union of two weighted samples."""
    fraction, difference = weight / (total + weight), value - mean
    squares += value_squares + difference * (difference * (total * fraction))
    return total + weight, mean + difference * fraction, squares


@cache
def make_summary_kernels(levels: tuple[float, ...]) -> SummaryKernels:
    """Return the kernels whose statistics are the mean, the sd and the quantiles at `levels`."""
    level_count, level_array = len(levels), np.array(levels)
    width, field_count = 2 + level_count, count_search_fields(level_count)

    def start_searches(filter_index: int, variable: int, batch: FilterBatch) -> None:
        """Write the mean and sd of `variable`, and set each quantile's interval to its range."""
        if not is_running(filter_index, batch):
            return
        summary, lane_count = filter_index * batch.summarised_count + variable, batch.lane_count
        total = mean = squares = 0.0
        minimum, maximum, bit_union = math.inf, -math.inf, 0
        for lane in range(lane_count):
            part = offset_pointer(
                batch.partial_moments, summary * MOMENT_FIELD_COUNT * lane_count + lane
            )
            weight, lane_mean = part[_TOTAL * lane_count], part[_MEAN * lane_count]
            if weight > 0.0:
                total, mean, squares = _merge_moments(
                    total, mean, squares, weight, lane_mean, part[_SQUARES * lane_count]
                )
            minimum = min(minimum, part[_MINIMUM * lane_count])
            maximum = max(maximum, part[_MAXIMUM * lane_count])
            bit_union |= float_to_bits(part[_BIT_UNION * lane_count])
        statistics = _locate_statistics(filter_index, variable, batch, width)
        statistics[0], statistics[1] = mean if total else math.nan, math.sqrt(squares / total)
        search = offset_pointer(batch.quantile_searches, summary * field_count)
        start = _encode_in_order(minimum)
        span = np.uint64(_encode_in_order(maximum) - start if total else 0)
        width_bits = resolution_bits = 0
        while width_bits < 64 and span >> np.uint64(width_bits):
            width_bits += 1
        while resolution_bits < width_bits and not bit_union >> resolution_bits & 1:
            resolution_bits += 1
        search[_WIDTH_BITS], search[_RESOLUTION_BITS] = width_bits, resolution_bits
        for level in range(level_count):
            search[_FIRST_QUANTILE + 2 * level] = start
            search[_FIRST_QUANTILE + 2 * level + 1] = int(level_array[level] * total * _UNIT_WEIGHT)
            statistics[2 + level] = minimum if total else math.nan

    def fill_histograms(filter_index: int, item: int, batch: FilterBatch) -> None:
        """Add each weight of one lane to the histogram of the first interval with its value."""
        if not is_running(filter_index, batch):
            return
        summary, lane, values, weights = _locate_lane(filter_index, item, batch)
        search = offset_pointer(batch.quantile_searches, summary * field_count)
        if search[_WIDTH_BITS] <= search[_RESOLUTION_BITS]:
            return
        shift = np.uint64(max(search[_WIDTH_BITS] - batch.bin_bits, search[_RESOLUTION_BITS]))
        bin_count = np.uint64(1 << (search[_WIDTH_BITS] - np.int64(shift)))
        # Consecutive particles in one bin, as at a point mass, share one atomic addition.
        pending_slot, pending_weight = -1, 0
        for index in range(
            (batch.particle_count - lane + batch.lane_count - 1) // batch.lane_count
        ):
            particle, slot = lane + index * batch.lane_count, -1
            value = values[particle]
            for level in range(level_count - 1, -1, -1):
                distance = _encode_in_order(value) - search[_FIRST_QUANTILE + 2 * level]
                bin_index = np.uint64(distance) >> shift
                if bin_index < bin_count:
                    slot = (summary * level_count + level) << batch.bin_bits
                    slot += int(np.int64(bin_index))
            if slot >= 0 and value * 0.0 < weights[particle]:
                if slot != pending_slot and pending_weight:
                    add_atomically(batch.histograms, pending_slot, pending_weight)
                    pending_weight = 0
                pending_slot = slot
                pending_weight += int(weights[particle] * _UNIT_WEIGHT) + 1
        if pending_weight:
            add_atomically(batch.histograms, pending_slot, pending_weight)

    def narrow_searches(filter_index: int, variable: int, batch: FilterBatch) -> None:
        """Replace each quantile's interval with its bin, and clear the histograms."""
        summary = filter_index * batch.summarised_count + variable
        search = offset_pointer(batch.quantile_searches, summary * field_count)
        if not is_running(filter_index, batch) or search[_WIDTH_BITS] <= search[_RESOLUTION_BITS]:
            return
        shift = max(search[_WIDTH_BITS] - batch.bin_bits, search[_RESOLUTION_BITS])
        last_bin = (1 << (search[_WIDTH_BITS] - shift)) - 1
        statistics = _locate_statistics(filter_index, variable, batch, width)
        histograms = offset_pointer(batch.histograms, summary * level_count << batch.bin_bits)
        owner = start = bin_index = below = 0
        for level in range(level_count):
            quantile = offset_pointer(search, _FIRST_QUANTILE + 2 * level)
            # Quantiles with one interval share the histogram of the first, and one scan of it.
            if level == 0 or quantile[0] != start:
                owner, start, bin_index, below = level << batch.bin_bits, quantile[0], 0, 0
            while bin_index < last_bin and below + histograms[owner + bin_index] < quantile[1]:
                below += histograms[owner + bin_index]
                bin_index += 1
            quantile[0], quantile[1] = start + (bin_index << shift), quantile[1] - below
            statistics[2 + level] = _decode_in_order(quantile[0])
        for slot in range(level_count << batch.bin_bits):
            histograms[slot] = 0
        search[_WIDTH_BITS] = shift

    def copy_draws(filter_index: int, draw_index: int, batch: FilterBatch) -> None:
        """Write one systematic draw of the particles as a statistic of each variable."""
        if not is_running(filter_index, batch):
            return
        offset = uniform(split(batch.keys[filter_index], _DRAW_SUBSTREAM), batch.is_filtered)
        particle = find_particle(filter_index, batch, (draw_index + offset) / width)
        for variable in range(batch.summarised_count):
            start = (filter_index * batch.variable_count + variable) * batch.particle_count
            statistics = _locate_statistics(filter_index, variable, batch, width)
            statistics[draw_index] = batch.particles[start + particle]

    return SummaryKernels(start_searches, fill_histograms, narrow_searches, copy_draws)
