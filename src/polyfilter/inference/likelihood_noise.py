"""The variance of a population's log-likelihood estimates, and the particle count that suits it."""

import math
from collections.abc import Callable

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.inference.thinning import select_spaced_indices
from polyfilter.inference.warmup import MIN_PARTICLE_COUNT, TARGET_LOG_LIKELIHOOD_VARIANCE
from polyfilter.random.streams import make_generator

_POSITION_COUNT, _REPEAT_COUNT = 10, 6
_MIN_FACTOR, _MAX_FACTOR, _COUNT_MULTIPLE = 0.5, 4.0, 32


def draw_keys(key: int, count: int) -> IntArray:
    """Return `count` independent keys, derived from `key`."""
    return make_generator(key).integers(2**53, size=count)


def measure_noise_variance(
    estimate_log_likelihoods: Callable[[FloatArray, IntArray], FloatArray],
    positions: FloatArray,
    key: int,
) -> float:
    """Return the typical variance of repeated estimates at some of `positions` (n, unknowns).

    A filter that survives with probability p adds -log(p), as it adds to the log of the
    likelihood's second moment.
    """
    repeated = positions[select_spaced_indices(len(positions), _POSITION_COUNT)]
    repeated = repeated.repeat(_REPEAT_COUNT, axis=0)
    keys = draw_keys(key, len(repeated))
    variances = []
    for estimates in estimate_log_likelihoods(repeated, keys).reshape(-1, _REPEAT_COUNT):
        finite = estimates[estimates > -math.inf]
        variance = np.maximum(finite - finite.max(), -1e3).var(ddof=1) if len(finite) > 1 else 1.0
        variances.append(variance + math.log(_REPEAT_COUNT / max(len(finite), 0.5)))
    return float(np.sqrt(variances).mean() ** 2)


def scale_to_variance(particle_count: int, variance: float, min_count: int, max_count: int) -> int:
    """Return `particle_count` scaled toward the target variance, which falls as its reciprocal."""
    factor = np.clip(variance / TARGET_LOG_LIKELIHOOD_VARIANCE, _MIN_FACTOR, _MAX_FACTOR)
    count = _COUNT_MULTIPLE * math.ceil(particle_count * factor / _COUNT_MULTIPLE)
    return min(max(count, min_count), max_count)


def choose_min_particle_count(estimate_nanoseconds: Callable[[int], float], max_count: int) -> int:
    """Return the particle count below which an evaluation's cost is mostly overhead."""
    count, overhead = MIN_PARTICLE_COUNT, estimate_nanoseconds(1)
    while 2 * count <= max_count and overhead < estimate_nanoseconds(2 * count) < 2 * overhead:
        count *= 2
    return count
