"""Standard normal variates for a block of particles, by the Box–Muller transform.

They are those of `random.continuous.draw_standard_normal`, with the radius and the direction
computed in float32, except in the tail. That moves a variate by less than 1e-7 on average.
"""

from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu.lane_selection import select_signed_lanes
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.random_bits import fill_half_words
from polyfilter.backends.cpu.scratch_arrays import (
    allocate_float_block,
    allocate_half_word_block,
    allocate_index_block,
    allocate_single_block,
    pad_lane_count,
)
from polyfilter.backends.cpu.single_precision import (
    Single,
    bits_to_single,
    compute_single_log,
    convert_to_singles,
    evaluate_single_polynomial,
    multiply_add_single,
    single_to_bits,
)
from polyfilter.compiler import inline, leaf
from polyfilter.random.continuous import NORMAL_PAIR_DISTANCE, draw_standard_normal
from polyfilter.random.streams import split

_GROUP_SIZE = 2 * NORMAL_PAIR_DISTANCE
# One radius in 8,192 has fewer than 19 significant random bits, and is computed in float64.
TAIL_BITS_LIMIT = 2**18
# The scale is rounded down, so that no uniform variate is rounded up to 1.
_UNIFORM_SCALE, _UNIFORM_OFFSET = convert_to_singles(2**-31 * (1 - 2**-24), 2**-32)
_ANGLE_SCALE, _MINUS_TWO = convert_to_singles(2**-31, -2.0)
# Chebyshev interpolants of sin(πx / 2) / x and cos(πx / 2), in powers of x², for |x| <= 1.
_SINE_SERIES = convert_to_singles(0.0001516717, -0.0046741436, 0.07968992, -0.6459638, 1.5707964)
_COSINE_SERIES = convert_to_singles(0.0008581345, -0.020810515, 0.25365067, -1.2336982, 0.99999994)


@inline
def compute_radius(bits: Any) -> Single:
    """Return the Box–Muller radius that 31 random `bits` select."""
    variate = multiply_add_single(np.float32(np.int32(bits)), _UNIFORM_SCALE, _UNIFORM_OFFSET)
    return np.sqrt(_MINUS_TWO * compute_single_log(variate))


@inline
def compute_direction(bits: int) -> tuple[Single, Single]:
    """Return the point of the unit circle that the 32 random `bits` select."""
    quarter_turns = np.float32(np.int32(bits | 1)) * _ANGLE_SCALE
    square = quarter_turns * quarter_turns
    cosine = evaluate_single_polynomial(_COSINE_SERIES, square)
    sine = quarter_turns * evaluate_single_polynomial(_SINE_SERIES, square)
    return bits_to_single(single_to_bits(cosine) ^ (np.int64(bits) << 31)), sine


@leaf
def fill_standard_normal_draws(
    key: int, first_particle: int, n_lanes: int, variates: FloatArray
) -> int:
    """Write `n_lanes` variates to an array from `allocate_float_block`. Return their first index.

    Entries before and after them are overwritten too.
    """
    n_skipped = first_particle & (_GROUP_SIZE - 1)
    first_index = first_particle - n_skipped
    n_pairs = pad_lane_count((n_skipped + n_lanes + 1) >> 1)
    radius_bits, angle_bits = allocate_half_word_block(), allocate_half_word_block()
    fill_half_words(split(key, 0), first_index >> 1, n_pairs, radius_bits)
    fill_half_words(split(key, 1), first_index >> 1, n_pairs, angle_bits)
    radii, xs, ys = allocate_single_block(), allocate_single_block(), allocate_single_block()
    tail_flags, tail_pairs = allocate_half_word_block(), allocate_index_block()
    for pair in range(n_pairs):
        bits = np.int32(radius_bits[pair] & 0x7FFFFFFF)
        radii[pair] = compute_radius(bits)
        tail_flags[pair] = bits - TAIL_BITS_LIMIT
    for pair in range(n_pairs):
        xs[pair], ys[pair] = compute_direction(angle_bits[pair])
    for start in range(0, n_pairs, NORMAL_PAIR_DISTANCE):
        for offset in range(NORMAL_PAIR_DISTANCE):
            source, target = np.uint64(start + offset), np.uint64(2 * start + offset)
            radius = np.float64(radii[source])
            variates[target] = radius * xs[source]
            variates[target + np.uint64(NORMAL_PAIR_DISTANCE)] = radius * ys[source]
    interleave_preceding_loops()
    for rank in range(select_signed_lanes(tail_flags, n_pairs, tail_pairs)):
        tail_pair = tail_pairs[rank]
        first = tail_pair + (tail_pair & -NORMAL_PAIR_DISTANCE)
        for index in first, first + NORMAL_PAIR_DISTANCE:
            variates[index] = draw_standard_normal(key, first_index + index)
    return n_skipped


@leaf
def draw_standard_normal_block(key: int, first_particle: int, out: FloatArray) -> None:
    """Fill `out`, of up to `BLOCK_SIZE` entries, with standard normal variates."""
    variates = allocate_float_block()
    start = fill_standard_normal_draws(key, first_particle, len(out), variates)
    for lane in range(len(out)):
        out[lane] = variates[np.uint64(start + lane)]
