"""Inversion of binomial and Poisson distribution functions, for a block of particles.

Each count equals that of `random.counts.invert_count_cdf`. Nearly all are decided in float32, from
the first 32 bits of the uniform variate. A lane goes to the float64 function if its variate is so
close to a step of the distribution function that rounding or the later bits could matter. Single
precision therefore changes no count, and neither does the choice of method for a block.
"""

from typing import Any, NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu.lane_selection import count_below, select_signed_lanes
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.random_bits import fill_half_words
from polyfilter.backends.cpu.scratch_arrays import (
    allocate_half_word_block,
    allocate_index_block,
    allocate_single_block,
    pad_lane_count,
)
from polyfilter.backends.cpu.single_precision import (
    ONE,
    ZERO,
    Single,
    bits_to_single,
    compute_single_exp,
    compute_single_log,
    convert_to_singles,
    evaluate_single_polynomial,
    multiply_add_single,
    single_to_bits,
)
from polyfilter.compiler import inline, leaf
from polyfilter.random.counts import MIN_EXPANSION_MEAN, define_quantile_expansion, invert_count_cdf
from polyfilter.random.streams import draw_refined_uniform

type SingleArray = Any
type HalfWordArray = Any

# Either method serves the means from `_MIN_EXPANSION_MEAN` to `_MAX_SEARCH_MEAN`.
_MIN_EXPANSION_MEAN, _MAX_SEARCH_MEAN = convert_to_singles(MIN_EXPANSION_MEAN, 6.0)
# A vector pass costs about as much as the float64 function does for this fraction of the lanes.
_MAX_SCALAR_FRACTION = 1 / 64

# These are the bits of a NaN.
_UNDECIDED = -1
_UNIFORM_SCALE, _TAIL_SCALE = convert_to_singles(2**-31, 2**-32)
_TWO, _FOUR = convert_to_singles(2, 4)

# The margin exceeds the rounding error of any sum of masses. The floor prevents subnormal masses.
_SEARCH_MARGIN, _MASS_FLOOR = convert_to_singles(1e-5, 1e-20)
_DOUBLE_MARGIN_BITS = int((2 * _SEARCH_MARGIN).view(np.int32))
_TERMS_PER_PASS = 3
_RECIPROCALS = 1 / np.arange(1, 8 * _TERMS_PER_PASS + 1, dtype=np.float32)
# The Chebyshev interpolant of log(1 - p) / p, for 0 <= p <= 1/2.
_LOG_COMPLEMENT_SERIES = convert_to_singles(
    -1.158614, 1.036039, -0.7545884, -0.048358057, -0.27047703, -0.33200684, -0.5000322, -0.9999999
)

# The Chebyshev interpolant of Φ⁻¹(u) / (2u - 1), in powers of log(4u(1 - u)) from -7 to 0.
_SCORE_SERIES = convert_to_singles(
    *(8.256154e-10, 3.235369e-08, 5.150756e-07, 3.9228753e-06, 9.384844e-06, -5.5389e-05),
    *(-0.00017090276, 0.003307836, 0.016334724, -0.32811671, 1.2533141),
)
# Up to `_MAX_SQUARED_SCORE`, rounding errors are below sd (`_CENTRAL_ERROR` + `_TAIL_ERROR` z²).
_MAX_SQUARED_SCORE, _CENTRAL_ERROR, _TAIL_ERROR = convert_to_singles(12.25, 8e-7, 5e-7)

_expand_single_quantile = define_quantile_expansion(np.float32, multiply_add_single)


class SingleParameters(NamedTuple):
    """A block's `means` and `p`, in arrays from `allocate_single_block`.

    An exact mean is `means` plus `mean_errors`, to within `relative_tolerance`.
    """

    means: SingleArray
    p: SingleArray
    mean_errors: SingleArray
    relative_tolerance: Single


@inline
def compute_single_normal_score(half_word: int) -> Single:
    """Return the normal quantile of the uniform variate that starts with the bits `half_word`.

    It is valid if its square is below `_MAX_SQUARED_SCORE`, and is otherwise not below it.
    """
    # As a signed number, the half word is the distance from 0, or minus the distance from 1.
    tail = abs(np.float32(np.int32(half_word))) * _TAIL_SCALE
    log_product = compute_single_log(_FOUR * multiply_add_single(-tail, tail, tail))
    log_product = log_product if log_product > np.float32(-7) else np.float32(-7)
    score = multiply_add_single(_TWO, tail, -ONE)
    score *= evaluate_single_polynomial(_SCORE_SERIES, log_product)
    return bits_to_single(single_to_bits(score) ^ (half_word & -0x80000000))


@inline
def expand_count(
    z: Single, sd: Single, p: Single, fraction: Single, mean_tolerance: Single
) -> tuple[Single, bool]:
    """Return the count at score `z` minus the floor of the mean, and whether that is certain.

    `fraction` is the mean minus its floor, to within `mean_tolerance`.
    """
    offset, bound = _expand_single_quantile(z, sd, p)
    rounding = multiply_add_single(z * z, _TAIL_ERROR, _CENTRAL_ERROR)
    bound = multiply_add_single(sd, rounding, bound) + mean_tolerance
    offset += fraction
    count = np.floor(offset + bound)
    return count, (offset - bound >= count) & (z * z < _MAX_SQUARED_SCORE)


@inline
def compute_log_zero_mass(mean: Single, p: Single) -> Single:
    """Return log P(0) of a binomial with `p` <= 1/2, or of a Poisson if `p` is 0."""
    return mean * evaluate_single_polynomial(_LOG_COMPLEMENT_SERIES, p)


@inline
def _encode_offset(offset: Single, is_decided: bool) -> int:
    """Return the bits of `offset`, or `_UNDECIDED`. The AND of two keeps whichever is decided."""
    return single_to_bits(offset) | (0 if is_decided else _UNDECIDED)  # type: ignore[no-any-return]


@leaf
def _expand_quantiles(
    n_lanes: int, bits: HalfWordArray, parameters: SingleParameters, offsets: HalfWordArray
) -> None:
    """Set `offsets` to each count minus the floor of its mean, by `_encode_offset`."""
    means, p, mean_errors, relative_tolerance = parameters
    scores, sds = allocate_single_block(), allocate_single_block()
    fractions = allocate_single_block()
    for lane in range(n_lanes):
        scores[lane] = compute_single_normal_score(bits[lane])
    for lane in range(n_lanes):
        mean = means[lane]
        sd = np.sqrt(multiply_add_single(-mean, p[lane], mean))
        sds[lane] = bits_to_single(_encode_offset(sd, mean >= _MIN_EXPANSION_MEAN))
        fractions[lane] = mean - np.floor(mean) + mean_errors[lane]
    for lane in range(n_lanes):
        tolerance = relative_tolerance * means[lane]
        count, is_decided = expand_count(
            scores[lane], sds[lane], p[lane], fractions[lane], tolerance
        )
        offsets[lane] = _encode_offset(count, is_decided)
    interleave_preceding_loops()


@leaf
def _search_counts(
    n_lanes: int, bits: HalfWordArray, means: SingleArray, p: SingleArray, offsets: HalfWordArray
) -> None:
    """Decide `offsets` as `_expand_quantiles` does, where `means` is small.

    Each pass subtracts more masses P(k) = P(k - 1) (slope / k - odds) from the uniform variates.
    """
    masses, residuals = allocate_single_block(), allocate_single_block()
    slopes, odds = allocate_single_block(), allocate_single_block()
    counts, least_residuals = allocate_half_word_block(), allocate_half_word_block()
    for lane in range(n_lanes):
        lane_p, is_small = p[lane], means[lane] < _MAX_SEARCH_MEAN
        mean, inverse_q = means[lane] if is_small else ZERO, ONE / (ONE - lane_p)
        slopes[lane], odds[lane] = (mean + lane_p) * inverse_q, lane_p * inverse_q
        masses[lane] = compute_log_zero_mass(mean, lane_p)
        # A variate of 0 ends the search at once, and leaves the lane undecided.
        counts[lane], least_residuals[lane] = 0, -1 if is_small else 0
        leading_bits = np.int32(np.uint32(bits[lane]) >> np.uint32(1))
        residuals[lane] = np.float32(leading_bits) * (_UNIFORM_SCALE if is_small else ZERO)
    for lane in range(n_lanes):
        masses[lane] = compute_single_exp(masses[lane])
        residuals[lane] += _SEARCH_MARGIN - masses[lane]
    n_terms, max_scalar_count = 0, _MAX_SCALAR_FRACTION * n_lanes
    while n_terms < len(_RECIPROCALS):
        if n_lanes - count_below(residuals, n_lanes, ZERO) <= max_scalar_count:
            break
        reciprocals = _RECIPROCALS[n_terms], _RECIPROCALS[n_terms + 1], _RECIPROCALS[n_terms + 2]
        n_terms += _TERMS_PER_PASS
        for lane in range(n_lanes):
            mass, residual, count = masses[lane], residuals[lane], counts[lane]
            least = np.uint32(least_residuals[lane])
            for index in range(_TERMS_PER_PASS):
                # As unsigned integers, negative floats are above all others.
                least = min(least, np.uint32(single_to_bits(residual)))
                count = np.int32(count + (single_to_bits(residual) >> 31))
                ratio = multiply_add_single(slopes[lane], reciprocals[index], -odds[lane])
                mass = multiply_add_single(mass, ratio, _MASS_FLOOR)
                residual -= mass
            masses[lane], residuals[lane] = mass, residual
            counts[lane], least_residuals[lane] = count, np.int32(least)
    for lane in range(n_lanes):
        is_decided = np.uint32(least_residuals[lane]) >= np.uint32(_DOUBLE_MARGIN_BITS)
        offset = np.float32(np.int32(counts[lane] + n_terms)) - np.floor(means[lane])
        offsets[lane] &= _encode_offset(offset, is_decided & (residuals[lane] < ZERO))


@leaf
def decide_counts(
    key: int,
    first_particle: int,
    out: FloatArray,
    parameters: SingleParameters,
    undecided_lanes: IntArray,
) -> int:
    """Write to `out` the counts that float32 can decide, and list the other lanes.

    Return their number. The padding of `parameters` is overwritten.
    """
    n_lanes, n_padded = len(out), pad_lane_count(len(out))
    means, p, mean_errors, _ = parameters
    bits, offsets = allocate_half_word_block(), allocate_half_word_block()
    fill_half_words(key, first_particle, n_lanes, bits)
    for lane in range(n_lanes, n_padded):
        means[lane] = mean_errors[lane] = p[lane] = ZERO
    max_scalar_count = _MAX_SCALAR_FRACTION * n_lanes
    needs_search = count_below(means, n_lanes, _MIN_EXPANSION_MEAN) > max_scalar_count
    if needs_search and n_lanes - count_below(means, n_lanes, _MAX_SEARCH_MEAN) <= max_scalar_count:
        for lane in range(n_padded):
            offsets[lane] = _UNDECIDED
    else:
        _expand_quantiles(n_padded, bits, parameters, offsets)
    if needs_search:
        _search_counts(n_padded, bits, means, p, offsets)
    for lane in range(n_lanes):
        out[lane] = np.float64(np.floor(means[lane])) + bits_to_single(offsets[lane])
    for lane in range(n_padded):
        offsets[lane] = -1 if offsets[lane] == _UNDECIDED else 0
    interleave_preceding_loops()
    return select_signed_lanes(offsets, n_lanes, undecided_lanes)


@leaf
def draw_count_block(
    key: int, first_particle: int, out: FloatArray, exact_means: FloatArray, exact_p: FloatArray
) -> None:
    """Fill `out` with `invert_count_cdf` of each lane's uniform variate, mean and probability."""
    means, mean_errors = allocate_single_block(), allocate_single_block()
    p, undecided_lanes = allocate_single_block(), allocate_index_block()
    for lane in range(len(out)):
        means[lane], p[lane] = exact_means[lane], exact_p[lane]
        mean_errors[lane] = exact_means[lane] - np.float64(means[lane])
    interleave_preceding_loops()
    parameters = SingleParameters(means, p, mean_errors, ZERO)
    for rank in range(decide_counts(key, first_particle, out, parameters, undecided_lanes)):
        index = undecided_lanes[rank]
        variate = draw_refined_uniform(key, first_particle + index)
        out[index] = invert_count_cdf(variate, exact_means[index], exact_p[index])
