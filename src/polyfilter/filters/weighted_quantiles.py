"""Weighted quantiles of a variable under two sets of weights, without sorting.

One pass sums both weights by histogram bin, and only the few particles in the bin of a quantile
are then compared. The weights are rounded to about 2^-30 of their sum and packed into one word,
so that a particle costs one integer addition.
"""

import math
from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import inline, inline_leaf, lanes, leaf
from polyfilter.compiler.elementary import bits_to_float, float_to_bits
from polyfilter.compiler.lanes import LANE_COUNT

QUANTILE_LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)

_LEVELS, _LEVEL_COUNT = np.array(QUANTILE_LEVELS), len(QUANTILE_LEVELS)
_QUANTILE_COUNT = 2 * _LEVEL_COUNT
_WEIGHT_BITS, _WEIGHT_MASK = 32, 2**32 - 1
_MAX_BIN_COUNT, _PARTICLES_PER_BIN = 2048, 2
# A bin with more than this fraction of the weight probably repeats one value.
_HEAVY_BIN_FRACTION = 1 / 32
# Particles per block: few enough to stay in the L1 cache between loops.
_BLOCK_SIZE = 1024
# Up to this many particles, comparing every pair beats partitioning them.
_MAX_RANKED_COUNT = 4 * LANE_COUNT
_LIST_END, _NO_BIN = np.uint32(2**32 - 1), np.uint16(2**16 - 1)
# Multiplying by this moves the lowest bit of each byte of a word into its highest byte.
_BYTE_PACKING_MULTIPLIER = np.uint64(0x0102040810204080)

_allocate_histogram = lanes.make_stack_allocator(_MAX_BIN_COUNT + 1, "int64")
_allocate_list_heads = lanes.make_stack_allocator(_MAX_BIN_COUNT + 1, "uint32")
_allocate_block_flags = lanes.make_stack_allocator(_BLOCK_SIZE, "uint8")
_allocate_quantile_bins = lanes.make_stack_allocator(_QUANTILE_COUNT, "uint16")
_allocate_ranked_values = lanes.make_stack_allocator(_MAX_RANKED_COUNT + LANE_COUNT, "float64")

type HistogramBinning = tuple[float, float, int]
"""The minimum, a number added to a quarter of each distance from it, and the bits in a bin."""


@inline
def _round_weight(weight: float, total: float) -> int:
    """Return `weight` as an integer, in a power-of-two unit in which `total` is below 2^30."""
    # That unit is the offset's last place, so adding rounds, and leaves the integer in the bits.
    offset = bits_to_float((float_to_bits(total) >> 52) + 23 << 52)
    return float_to_bits(weight + offset) - float_to_bits(offset)  # type: ignore[no-any-return]


@leaf
def pack_weights(
    first: FloatArray, second: FloatArray, totals: tuple[float, float], packed: IntArray
) -> None:
    """Write the weights `first` and `second`, which sum to `totals`, to the halves of `packed`."""
    for particle in range(len(packed)):
        high_half = _round_weight(second[particle], totals[1]) << _WEIGHT_BITS
        packed[particle] = high_half | _round_weight(first[particle], totals[0])


@inline
def _unpack_weight(packed: int, half: int) -> int:
    """Return the first (`half` 0) or second (1) weight of `packed`."""
    return packed >> _WEIGHT_BITS * half & _WEIGHT_MASK


@inline
def _choose_bins(minimum: float, mean: float, maximum: float, bin_count: int) -> HistogramBinning:
    """Return the parameters of at most `bin_count` histogram bins above `minimum`.

    The bins are uniform in the bit pattern of a float, so they widen along a heavy tail.
    """
    # Quartering first keeps the range finite.
    extent, typical_distance = 0.25 * maximum - 0.25 * minimum, 0.25 * mean - 0.25 * minimum
    bias = min(typical_distance, extent) if typical_distance > 1e-6 * extent else 1e-6 * extent
    bias, shift = max(bias, 1e-300), 32
    while (float_to_bits(extent + bias) - float_to_bits(bias)) >> shift >= bin_count:
        shift += 1
    return minimum, bias, shift


@inline
def _compute_bin_index(value: float, binning: HistogramBinning) -> Any:
    """Return the bin of `value`, as a uint16. Bin 0 is for the minimum, which is often repeated."""
    minimum, bias, shift = binning
    distance = lanes.multiply_add(value, 0.25, -0.25 * minimum) + bias
    # AVX2 has no signed 64-bit shift.
    index = np.uint64(float_to_bits(distance) - float_to_bits(bias)) >> np.uint64(shift)
    return np.uint16(index + np.uint64(value > minimum))


@leaf
def _fill_histogram(
    values: FloatArray, packed: IntArray, binning: HistogramBinning, bins: Any, histogram: IntArray
) -> None:
    """Write each particle's bin to `bins`, and the cumulative `packed` weights to `histogram`."""
    for index in range(len(histogram)):
        histogram[index] = 0
    for particle in range(len(values)):
        bins[particle] = _compute_bin_index(values[particle], binning)
    for particle in range(len(values)):
        histogram[bins[particle]] += packed[particle]
    cumulative = 0
    for index in range(len(histogram)):
        cumulative += histogram[index]
        histogram[index] = cumulative


@inline_leaf
def _compute_target(histogram: IntArray, half: int, level: int) -> int:
    """Return the cumulative weight that quantile `level` reaches under the weights of `half`."""
    return math.ceil(float(_LEVELS[level]) * _unpack_weight(histogram[len(histogram) - 1], half))


@inline_leaf
def _find_quantile_bin(histogram: IntArray, half: int, target: int) -> int:
    """Return the first bin at which the cumulative weight of `half` reaches `target`."""
    first, length = 0, len(histogram)
    while length > 1:
        step = length // 2
        below = _unpack_weight(histogram[np.uint64(first + step - 1)], half)
        # The mask keeps an unpredictable branch out of the search.
        first += step & (below - target) >> 63
        length -= step
    return first


@leaf
def _find_repeated_value(values: FloatArray, bins: Any, bin_index: Any) -> float:
    """Return the value of the particles in the bin `bin_index`, or NaN if they differ."""
    any_bits, all_bits = 0, -1
    for particle in range(len(values)):
        bits, is_member = float_to_bits(values[particle]), bins[particle] == bin_index
        any_bits |= bits if is_member else 0
        all_bits &= bits if is_member else -1
    return bits_to_float(any_bits) if any_bits == all_bits else math.nan


@inline
def _count_trailing_zeros(word: Any) -> int:
    """Return the index of the lowest set bit of the nonzero uint64 `word`."""
    lowest_bit = word ^ (word & (word - np.uint64(1)))
    return int(float_to_bits(float(lowest_bit)) >> 52) - 1023


@leaf
def _link_members(bins: Any, selected_bins: Any, heads: Any, entries: Any) -> int:
    """Put the particles of each of `selected_bins` in a list, which starts at `heads[bin]`.

    An entry is two items of `entries`: a particle, and the offset of the next entry. Return the
    number of items written.
    """
    flags, count = _allocate_block_flags(), np.uint64(0)
    flag_words = flags.view(np.uint64)
    for start in range(0, len(bins), _BLOCK_SIZE):
        block_bins = bins[start : start + _BLOCK_SIZE]
        for offset in range(len(block_bins)):
            is_match = False
            for index in range(_QUANTILE_COUNT):
                is_match |= block_bins[offset] == selected_bins[index]
            flags[offset] = is_match
        for offset in range(len(block_bins), _BLOCK_SIZE):
            flags[offset] = 0
        # Few particles match, so iterating over a mask's set bits beats a store per particle.
        for offset in range(0, len(block_bins), 64):
            mask = np.uint64(0)
            for word in range(8):
                packed = flag_words[np.uint64(offset // 8 + word)] * _BYTE_PACKING_MULTIPLIER
                mask |= packed >> np.uint64(56) << np.uint64(8 * word)
            while mask:
                particle = np.uint64(start + offset + _count_trailing_zeros(mask))
                entries[count], entries[count + np.uint64(1)] = particle, heads[bins[particle]]
                heads[bins[particle]] = count
                count += np.uint64(2)
                mask &= mask - np.uint64(1)
    return np.int64(count)  # type: ignore[return-value]


@inline_leaf
def _rank_members(
    values: FloatArray, packed: IntArray, half: int, members: Any, target: int
) -> float:
    """Return the least value of the few `members` at which their weight reaches `target`."""
    ranked, weights, count = _allocate_ranked_values(), _allocate_ranked_values(), len(members)
    for index in range(count):
        ranked[index] = values[members[index]]
        weights[index] = _unpack_weight(packed[members[index]], half)
    lanes.store_vector(ranked, count, lanes.broadcast_scalar(math.inf))
    zero = lanes.broadcast_scalar(0.0)
    negated_result = excluded = lanes.broadcast_scalar(-math.inf)
    for start in range(0, count, LANE_COUNT):
        candidates, reached = lanes.load_vector(ranked, start), zero
        for index in range(count):
            value = lanes.broadcast_scalar(ranked[index])
            weight = lanes.broadcast_scalar(weights[index])
            reached = reached + lanes.select_where_below(candidates, value, zero, weight)
        negated = lanes.select_where_below(
            reached, lanes.broadcast_scalar(float(target)), excluded, zero - candidates
        )
        negated_result = lanes.compute_lanewise_max(negated_result, negated)
    return 0.0 - lanes.reduce_max(negated_result)


@leaf
def _select_member(
    values: FloatArray, packed: IntArray, half: int, members: Any, target: int
) -> float:
    """Return the least value of `members` at which their weight reaches `target`, by quickselect.

    `members` is overwritten.
    """
    count = len(members)
    while count > _MAX_RANKED_COUNT:
        pivot: float = values[members[count // 2]]
        below = equal = 0
        for index in range(count):
            value, weight = values[members[index]], _unpack_weight(packed[members[index]], half)
            below, equal = below + weight * (value < pivot), equal + weight * (value == pivot)
        if below < target <= below + equal:
            return pivot
        sign, kept_count = 1.0 if target <= below else -1.0, 0
        for index in range(count):
            member = members[np.uint64(kept_count)] = members[index]
            kept_count += sign * values[member] < sign * pivot
        count, target = kept_count, target if target <= below else target - below - equal
    return _rank_members(values, packed, half, members[:count], target)


@leaf
def compute_quantiles(
    values: FloatArray,
    packed: IntArray,
    extent: tuple[float, float, float],
    scratch: FloatArray,
    quantiles: tuple[FloatArray, FloatArray],
) -> None:
    """Fill `quantiles` with the inverted-CDF quantiles of `values` under each `packed` weight.

    `values` (N,) are finite, and `extent` is their minimum, mean and maximum. `scratch` is (2N,).
    """
    (minimum, mean, maximum), size = extent, len(values)
    bin_count = min(size // _PARTICLES_PER_BIN + 64, _MAX_BIN_COUNT)
    binning = _choose_bins(minimum, mean, maximum, bin_count)
    histogram = _allocate_histogram()[: _compute_bin_index(maximum, binning) + 1]
    bins, entries = scratch.view(np.uint16)[:size], scratch.view(np.uint32)[size:]
    _fill_histogram(values, packed, binning, bins, histogram)

    heads, selected_bins, is_resolved = _allocate_list_heads(), _allocate_quantile_bins(), True
    checked_bin, repeated_value = 0, minimum
    for index in range(_QUANTILE_COUNT):
        level, half = index // 2, index % 2
        bin_index = _find_quantile_bin(histogram, half, _compute_target(histogram, half, level))
        if bin_index != checked_bin:
            weight = _unpack_weight(histogram[bin_index] - histogram[bin_index - 1], 0)
            checked_bin, repeated_value = bin_index, math.nan if bin_index else minimum
            if bin_index and weight > _HEAVY_BIN_FRACTION * _unpack_weight(histogram[-1], 0):
                repeated_value = _find_repeated_value(values, bins, np.uint16(bin_index))
        quantiles[half][level], heads[bin_index] = repeated_value, _LIST_END
        selected_bins[index] = bin_index if math.isnan(repeated_value) else _NO_BIN
        is_resolved &= not math.isnan(repeated_value)
    if is_resolved:
        return

    members = entries[_link_members(bins, selected_bins, heads, entries) :]
    for index in range(_QUANTILE_COUNT):
        level, half, bin_index = index // 2, index % 2, selected_bins[index]
        if bin_index != _NO_BIN:
            entry, count = heads[bin_index], np.uint64(0)
            while entry != _LIST_END:
                members[count], entry = entries[entry], entries[entry + np.uint64(1)]
                count += np.uint64(1)
            below = _unpack_weight(histogram[bin_index - 1], half)
            target = _compute_target(histogram, half, level) - below
            quantiles[half][level] = _select_member(values, packed, half, members[:count], target)
