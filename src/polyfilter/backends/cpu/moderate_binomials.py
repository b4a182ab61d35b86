"""Binomial draws whose means are small enough to compute in float32, as most are.

The rounding error of a mean widens the margin within which `inversion` leaves a count to float64,
so the counts are still exact.
"""

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu.inversion import SingleParameters, decide_counts
from polyfilter.backends.cpu.lane_selection import count_below
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.scratch_arrays import allocate_index_block, allocate_single_block
from polyfilter.backends.cpu.single_precision import (
    ZERO,
    convert_to_singles,
    evaluate_single_polynomial,
)
from polyfilter.compiler import inline_leaf, leaf
from polyfilter.compiler.elementary import float_to_bits
from polyfilter.random.counts import (
    MAX_EXACT_COUNT,
    compute_binomial_mean,
    fold_probability,
    invert_count_cdf,
)
from polyfilter.random.special import expm1
from polyfilter.random.streams import draw_refined_uniform

_MAX_MEAN, _RELATIVE_TOLERANCE = convert_to_singles(4096, 5e-7)
# An exposure below this gives a probability below 1/2.
_MAX_EXPOSURE, _MAX_TRIAL_COUNT = convert_to_singles(0.69, MAX_EXACT_COUNT)
# The Chebyshev interpolant of (1 - exp(-x)) / x, up to `_MAX_EXPOSURE`.
_PROBABILITY_SERIES = convert_to_singles(
    -0.0010375577, 0.008074716, -0.04157643, 0.16665226, -0.49999917, 1.0
)


@inline_leaf
def _convert_arguments(
    n_lanes: int,
    n: FloatArray,
    argument: FloatArray,
    is_exposure: bool,
    parameters: SingleParameters,
) -> bool:
    """Fill `parameters`, and return whether every lane is valid and has a moderate mean."""
    means, p, mean_errors, _ = parameters
    fraction_bits = sign_bits = 0
    for lane in range(n_lanes):
        value = argument[lane] if is_exposure else fold_probability(argument[lane])
        means[lane], p[lane] = n[lane], value
        fraction_bits |= float_to_bits(np.floor(n[lane])) ^ float_to_bits(n[lane])
        sign_bits |= float_to_bits(n[lane]) | float_to_bits(value)
    n_in_range = count_below(means, n_lanes, _MAX_TRIAL_COUNT) + count_below(
        p, n_lanes, _MAX_EXPOSURE
    )
    for lane in range(n_lanes):
        if is_exposure:
            p[lane] *= evaluate_single_polynomial(_PROBABILITY_SERIES, p[lane])
        means[lane], mean_errors[lane] = means[lane] * p[lane], ZERO
    interleave_preceding_loops()
    n_in_range += count_below(means, n_lanes, _MAX_MEAN)
    return n_in_range == 3 * n_lanes and sign_bits >= 0 and not fraction_bits


@leaf
def try_moderate_binomials(
    key: int,
    first_particle: int,
    out: FloatArray,
    n: FloatArray,
    argument: FloatArray,
    is_exposure: bool,
) -> bool:
    """Fill `out` with counts of the rarer outcome if the means are moderate. Return whether so.

    `argument` is the probability of success, or minus the log of that of failure if `is_exposure`.
    """
    # The first lane usually shows that a block has large means, before any work is lost.
    if len(out) == 0 or n[0] * fold_probability(argument[0]) >= _MAX_MEAN:
        return False
    means, p, mean_errors = (
        allocate_single_block(),
        allocate_single_block(),
        allocate_single_block(),
    )
    parameters = SingleParameters(means, p, mean_errors, _RELATIVE_TOLERANCE)
    if not _convert_arguments(len(out), n, argument, is_exposure, parameters):
        return False
    undecided_lanes = allocate_index_block()
    for rank in range(decide_counts(key, first_particle, out, parameters, undecided_lanes)):
        lane = undecided_lanes[rank]
        exact_p = -expm1(-argument[lane]) if is_exposure else fold_probability(argument[lane])
        variate = draw_refined_uniform(key, first_particle + lane)
        out[lane] = invert_count_cdf(variate, compute_binomial_mean(n[lane], exact_p), exact_p)
    return True
