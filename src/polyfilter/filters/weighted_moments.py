"""Weighted moments of a variable under two sets of weights, in one pass over the particles.

Each sum is accumulated by lane in a fixed order, so it is the same on every processor with FMA.
"""

import math

from polyfilter.arrays import FloatArray
from polyfilter.compiler import inline, lanes, leaf
from polyfilter.compiler.lanes import LANE_COUNT, Lanes

type DeviationSums = tuple[float, float]
"""The weighted sum of the deviations from an origin, and that of their squares."""


@inline
def _add_deviations(deviation: Lanes, weight: Lanes, sums: tuple[Lanes, Lanes]) -> Lanes:
    """Return `sums` plus the weighted `deviation` and the weighted square of it."""
    product = weight * deviation
    return sums[0] + product, lanes.multiply_add(product, deviation, sums[1])


@leaf
def compute_sums_and_range(
    values: FloatArray, first_weights: FloatArray, second_weights: FloatArray, origin: float
) -> tuple[DeviationSums, DeviationSums, float, float]:
    """Return the deviation sums under each set of weights, and the minimum and maximum value.

    `origin` must be one of `values`. The sums are not finite unless every value is.
    """
    zero, size = lanes.broadcast_scalar(0.0), len(values)
    first = second = zero, zero
    low = high = lanes.broadcast_scalar(origin)
    vectorised_length = size - size % LANE_COUNT
    for start in range(0, vectorised_length, LANE_COUNT):
        value = lanes.load_vector(values, start)
        low = lanes.select_where_below(low, value, low, value)
        high = lanes.select_where_below(value, high, high, value)
        first = _add_deviations(value - origin, lanes.load_vector(first_weights, start), first)
        second = _add_deviations(value - origin, lanes.load_vector(second_weights, start), second)
    minimum, maximum = 0.0 - lanes.reduce_max(zero - low), lanes.reduce_max(high)
    sum0, squares0 = lanes.reduce_sum(first[0]), lanes.reduce_sum(first[1])
    sum1, squares1 = lanes.reduce_sum(second[0]), lanes.reduce_sum(second[1])
    for index in range(vectorised_length, size):
        minimum, maximum = min(minimum, values[index]), max(maximum, values[index])
        deviation = values[index] - origin
        product0, product1 = first_weights[index] * deviation, second_weights[index] * deviation
        sum0, squares0 = sum0 + product0, squares0 + product0 * deviation
        sum1, squares1 = sum1 + product1, squares1 + product1 * deviation
    return (sum0, squares0), (sum1, squares1), minimum, maximum


@inline
def compute_mean_and_sd(sums: DeviationSums, total: float, origin: float) -> tuple[float, float]:
    """Return the mean and sd from the `sums` about `origin`, under weights that sum to `total`."""
    shift = sums[0] / total
    return origin + shift, math.sqrt(max(sums[1] / total - shift * shift, 0.0))
