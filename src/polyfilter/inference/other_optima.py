"""The end points of a multistart search that may be further modes of the posterior."""

from collections.abc import Iterable

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.parameters.transforms import PriorTransform

_MAX_COUNT, _MAX_FALL_NATS, _MIN_DISTANCE = 8, 7.0, 1e-3


def select_other_optima(
    optima: Iterable[tuple[FloatArray, float]], transform: PriorTransform
) -> list[FloatArray]:
    """Return the constrained points of the distinct `optima` that are just below the best.

    Each of `optima` is an unconstrained point with its log-likelihood.
    """
    (best, best_value), *others = sorted(optima, key=lambda optimum: -optimum[1])
    points = [best]
    for point, value in others:
        is_distinct = np.abs(point - np.array(points)).max(axis=1).min() > _MIN_DISTANCE
        if is_distinct and value > best_value - _MAX_FALL_NATS:
            points.append(point)
    return [transform.to_constrained(point) for point in points[1 : 1 + _MAX_COUNT]]
