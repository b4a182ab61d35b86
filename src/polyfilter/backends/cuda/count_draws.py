"""One thread's binomial or Poisson draw, which equals that of `random.counts.invert_count_cdf`.

As on the CPU, float32 decides the count unless rounding or the later bits of the uniform variate
could matter. A warp waits for its slowest thread, so the float64 function has to be rarer here.
"""

import math

import numpy as np

from polyfilter.backends.cpu import inversion
from polyfilter.backends.cpu.single_precision import (
    ONE,
    ZERO,
    Single,
    convert_to_singles,
    multiply_add_single,
)
from polyfilter.backends.cuda.intrinsics import (
    approximate_exp2,
    approximate_reciprocal,
    approximate_sqrt,
    prevent_inlining,
)
from polyfilter.compiler import inline, kernel
from polyfilter.random.counts import invert_count_cdf
from polyfilter.random.streams import draw_half_word, draw_refined_uniform

# The search takes the means below the first, and those below the second that remain undecided.
_MIN_EXPANSION_MEAN, _MAX_SEARCH_MEAN = convert_to_singles(8.0, 48.0)
_LOG2_E, _UNIFORM_SCALE = convert_to_singles(1 / math.log(2), 2**-32)
# The relative error of P(0) grows with the mean, and each later mass adds a few roundings.
_BASE_MARGIN, _MARGIN_PER_MEAN = convert_to_singles(2e-6, 2e-6)
_UNDECIDED = np.float32(-1.0)
_MAX_SEARCH_COUNT = np.float32(128.0)


@inline
def _search_count(half_word: int, mean: Single, p: Single) -> Single:
    """Return the count by subtracting its masses from the uniform variate, or `_UNDECIDED`."""
    inverse_q = approximate_reciprocal(ONE - p)
    slope, odds = (mean + p) * inverse_q, p * inverse_q
    mass = approximate_exp2(inversion.compute_log_zero_mass(mean, p) * _LOG2_E)
    residual = multiply_add_single(np.float32(np.uint32(half_word)), _UNIFORM_SCALE, -mass)
    count, distance = ZERO, ONE
    while residual > ZERO and count < _MAX_SEARCH_COUNT:
        count += ONE
        mass *= multiply_add_single(slope, approximate_reciprocal(count), -odds)
        distance = residual
        residual -= mass
    margin = multiply_add_single(mean, _MARGIN_PER_MEAN, _BASE_MARGIN)
    return count if (distance > margin) & (residual < -margin) else _UNDECIDED


@kernel
def _draw_in_double_precision(key: int, particle_index: int, mean: float, p: float) -> float:
    """Return the count from all the bits of its uniform variate."""
    prevent_inlining()
    return invert_count_cdf(draw_refined_uniform(key, particle_index), mean, p)


@inline
def draw_count(key: int, particle_index: int, exact_mean: float, exact_p: float) -> float:
    """Return the count for a mean and a probability of at most 1/2, where 0 gives a Poisson."""
    half_word = draw_half_word(key, particle_index)
    mean, p = np.float32(exact_mean), np.float32(exact_p)
    if mean >= _MIN_EXPANSION_MEAN:
        base: float = np.floor(exact_mean)
        z = inversion.compute_single_normal_score(half_word)
        sd = approximate_sqrt(multiply_add_single(-mean, p, mean))
        fraction = np.float32(exact_mean - base)
        count, is_decided = inversion.expand_count(z, sd, p, fraction, np.float32(0.0))
        if is_decided:
            return np.float64(base + count)
    if mean < _MAX_SEARCH_MEAN:
        count = _search_count(half_word, mean, p)
        if count >= ZERO:
            return np.float64(count)
    return _draw_in_double_precision(key, particle_index, exact_mean, exact_p)
