"""Exact binomial and Poisson sampling, by inversion of one uniform variate.

A small mean uses sequential search. A large one uses the Cornish–Fisher expansion of the quantile
function with a bound on its error, and evaluates the distribution function only if the bound leaves
two counts possible, as Giles (2016) does for the Poisson. Both take the `mean` and the probability
`p` <= 1/2 of a binomial, where `p` = 0 stands for its Poisson limit.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from polyfilter.compiler import inline, kernel
from polyfilter.compiler.elementary import exp, log
from polyfilter.random.special import compute_scaled_normal_tail, log1p
from polyfilter.random.streams import draw_refined_uniform
from polyfilter.random.tails import compute_binomial_log_tail

MAX_EXACT_COUNT = 2.0**53
"""A float cannot represent every integer above this."""

MIN_EXPANSION_MEAN = 3.0
"""The error bound of the quantile's expansion holds from this mean upward."""

MAX_SEARCH_MEAN = 30.0
"""Below this mean, a scalar search is faster than the expansion."""

# Rounding can leave the sum of the masses just below 1, and the search must still terminate.
_SEARCH_UNIFORM_SCALE = 1.0 - 2.0**-44
_MAX_SEARCH_COUNT = 160.0
_SQRT_TWO_PI = math.sqrt(2.0 * math.pi)
# A binomial with this probability equals a Poisson to double precision.
_MIN_PROBABILITY = 2.0**-200


@inline
def fold_probability(p: float) -> float:
    """Return the smaller of `p` and `1 - p`. Counting that outcome keeps P(0) from underflowing."""
    complement = 1.0 - p
    return complement if complement < p else p


@inline
def compute_binomial_mean(n: float, folded_p: float) -> float:
    """Return `n * folded_p`, or NaN unless `n` is an exact count and `folded_p` is non-negative."""
    is_valid = (folded_p >= 0.0) & (np.floor(abs(n)) == n) & (n <= MAX_EXACT_COUNT)
    return n * folded_p if is_valid else math.nan


@inline
def validate_poisson_mean(mean: float) -> float:
    """Return `mean`, or NaN if it is negative or its counts may be inexact."""
    return mean if (mean >= 0.0) & (mean <= 0.5 * MAX_EXACT_COUNT) else math.nan


def define_quantile_expansion(dtype: Any, fma: Any) -> Callable[..., Any]:
    """Return the kernel `expand_quantile` for floats of `dtype`, whose multiply-add is `fma`."""
    one, half, two, seven, sixteen, three = map(dtype, (1, 0.5, 2, 7, 16, 3))
    sixth, second_scale, third_scale = map(dtype, (1 / 6, 1 / 36, 1 / 1620))
    central_error, tail_error = map(dtype, (0.03, 0.0015))

    @inline
    def expand_quantile(z: Any, sd: Any, p: Any) -> tuple[Any, Any]:
        """Return the offset from the mean of the quantile at normal score `z`, and an error bound.

        The count is the floor of the mean plus the true offset. The terms are those of the
        Cornish–Fisher expansion with Sheppard's corrections. The bound is measured, not proved.
        """
        inverse_sd, square = one / sd, z * z
        skew, spread = fma(-two, p, one), fma(-p, p, p)
        first = fma(skew * sixth, square - one, half)
        second = z * second_scale * fma(-square, half + spread, fma(seven, spread, -one))
        third = skew * (two + spread) * third_scale
        third *= fma(fma(three, square, seven), square, -sixteen)
        offset = fma(sd, z, fma(fma(third, inverse_sd, second), inverse_sd, first))
        bound = fma(tail_error * square, square * square, central_error)
        return offset, bound * inverse_sd * (inverse_sd * inverse_sd)

    return expand_quantile


@inline
def _multiply_add(left: float, right: float, addend: float) -> float:
    """Return `left * right + addend`."""
    return left * right + addend


expand_quantile = define_quantile_expansion(np.float64, _multiply_add)


@inline
def _compute_normal_score(variate: float) -> float:
    """Return the standard normal quantile of `variate`, to within 1e-11.

    One step of Halley's method refines formula 26.2.23 of Abramowitz and Stegun.
    """
    log_tail = log(fold_probability(variate))
    root = np.sqrt(-2.0 * log_tail)
    numerator = 2.515517 + root * (0.802853 + root * 0.010328)
    z = root - numerator / (1.0 + root * (1.432788 + root * (0.189269 + root * 0.001308)))
    scaled_tail = compute_scaled_normal_tail(z)
    mills_ratio = _SQRT_TWO_PI * scaled_tail
    excess = log(scaled_tail) - 0.5 * z * z - log_tail
    z += excess * mills_ratio / (1.0 + 0.5 * excess * (1.0 - z * mills_ratio))
    return -z if variate < 0.5 else z  # type: ignore[no-any-return]


@inline
def _search_count(variate: float, mean: float, p: float) -> float:
    """Return the quantile of `variate`, by subtracting the masses from 0 upward."""
    mass = exp(mean * (log1p(-p) / p))
    slope, odds = (mean + p) / (1.0 - p), p / (1.0 - p)
    count, residual = 0.0, _SEARCH_UNIFORM_SCALE * variate - mass
    while residual > 0.0 and count < _MAX_SEARCH_COUNT:
        count += 1.0
        mass *= slope / count - odds
        residual -= mass
    return count


@kernel
def invert_count_cdf(variate: float, mean: float, p: float) -> float:
    """Return the least count whose distribution function reaches `variate`; NaN for a NaN mean."""
    p = max(p, _MIN_PROBABILITY)
    if not mean >= MAX_SEARCH_MEAN:
        return _search_count(variate, mean, p) if mean >= 0.0 else math.nan
    offset, bound = expand_quantile(_compute_normal_score(variate), np.sqrt(mean * (1.0 - p)), p)
    base: float = np.floor(mean)
    count: float = max(base + np.floor(mean - base + offset - bound), 0.0)
    max_count = base + np.floor(mean - base + offset + bound)
    is_upper = variate > 0.5
    while count < max_count:
        log_tail = compute_binomial_log_tail(count, np.rint(mean / p), p, is_upper)
        if log_tail <= math.log(1.0 - variate) if is_upper else log_tail >= math.log(variate):
            break
        count += 1.0
    return count


@inline
def invert_binomial(variate: float, n: float, p: float) -> float:
    """Return the binomial count that the uniform `variate` selects, or NaN for invalid parameters.

    It rises with `variate` if `p` <= 1/2, and otherwise falls.
    """
    folded_p = fold_probability(p)
    count = invert_count_cdf(variate, compute_binomial_mean(n, folded_p), folded_p)
    return n - count if p > 0.5 else count


@inline
def invert_poisson(variate: float, mean: float) -> float:
    """Return the Poisson quantile of `variate`, or NaN for an invalid `mean`."""
    return invert_count_cdf(variate, validate_poisson_mean(mean), 0.0)


@inline
def draw_binomial(key: int, particle_index: int, n: float, p: float) -> float:
    """Return the number of successes in `n` trials of probability `p`."""
    return invert_binomial(draw_refined_uniform(key, particle_index), n, p)


@inline
def draw_poisson(key: int, particle_index: int, mean: float) -> float:
    """Return a Poisson variate."""
    return invert_poisson(draw_refined_uniform(key, particle_index), mean)
