"""The probit transform to unconstrained parameters, under which each prior is standard normal.

Unconstrained steps never leave a prior's support, and one initial step size suits all parameters.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.parameters.priors import Prior

# Beyond these limits a bounded value no longer changes, and an unbounded tail underflows.
_BOUNDED_PRIOR_LIMIT, _UNBOUNDED_PRIOR_LIMIT = 5.0, 30.0
# The magnitude that replaces the infinite image of a value on a bound.
_BOUNDARY_REPLACEMENT = 3.5
_SLOPE_OFFSETS = np.array([0.0, 1e-5, -1e-5])


@dataclass(frozen=True)
class PriorTransform:
    """The transform for `priors`. Arrays have one entry, or one row, for each prior."""

    priors: tuple[Prior, ...]

    @property
    def unconstrained_limits(self) -> FloatArray:
        """Return the largest useful magnitude of each unconstrained parameter."""
        return np.array([_get_unconstrained_limit(prior) for prior in self.priors])

    def to_constrained(self, unconstrained: FloatArray) -> FloatArray:
        """Return the parameter values for `unconstrained` (priors, ...), in the same shape."""
        return np.array(
            [
                _constrain_value(prior.family, prior.arguments, value)
                for prior, value in zip(self.priors, unconstrained, strict=True)
            ]
        )

    def to_constrained_with_slopes(self, point: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the values for the unconstrained `point` (priors,), and their derivatives."""
        values = point[:, None] + _SLOPE_OFFSETS
        for family, indices, arguments in self._families:
            values[indices] = _constrain_value(family, arguments, values[indices])
        return values[:, 0], (values[:, 1] - values[:, 2]) / (2 * _SLOPE_OFFSETS[1])

    def to_unconstrained(self, values: FloatArray) -> FloatArray:
        """Return the unconstrained form of `values` (priors,). A bound maps to a finite value."""
        return np.array(
            [_unconstrain_value(*pair) for pair in zip(self.priors, values, strict=True)]
        )

    @cached_property
    def _families(self) -> list[tuple[str, IntArray, FloatArray]]:
        """Each family, with the indices of its priors and their arguments (2, priors, 1)."""
        groups: dict[str, list[int]] = {}
        for index, prior in enumerate(self.priors):
            groups.setdefault(prior.family, []).append(index)
        ends = np.array([(prior.arguments[0], prior.arguments[-1]) for prior in self.priors]).T
        return [(family, np.array(rows), ends[:, rows, None]) for family, rows in groups.items()]


def _get_unconstrained_limit(prior: Prior) -> float:
    """Return the largest useful magnitude of a parameter with `prior` on the probit scale."""
    if prior.family == "normal":
        return math.inf
    return _BOUNDED_PRIOR_LIMIT if math.isfinite(prior.support[1]) else _UNBOUNDED_PRIOR_LIMIT


def _constrain_value(family: str, arguments: Any, unconstrained: FloatArray) -> FloatArray:
    """Return the quantile of a prior at the standard normal CDF of `unconstrained`."""
    first, last = arguments[0], arguments[-1]
    value: FloatArray
    match family:
        case "uniform":
            value = first + (last - first) * special.ndtr(unconstrained)
        case "log_uniform":
            value = first * (last / first) ** special.ndtr(unconstrained)
        case "normal":
            value = first + last * unconstrained
        case "log_normal":
            value = np.exp(np.minimum(first + last * unconstrained, 700.0))
        case "beta":
            value = special.betaincinv(first, last, special.ndtr(unconstrained))
        case "gamma":
            # The smaller tail keeps its precision.
            tail = np.maximum(special.ndtr(-np.abs(unconstrained)), 1e-300)
            lower, upper = special.gammaincinv(first, tail), special.gammainccinv(first, tail)
            value = last * np.where(unconstrained < 0, lower, upper)
        case _:
            value = -special.log_ndtr(-unconstrained) / first
    return value


def _unconstrain_value(prior: Prior, value: float) -> float:
    """Return the standard normal quantile at the CDF of `prior` at `value`."""
    lower_tail, upper_tail = prior.distribution.cdf(value), prior.distribution.sf(value)
    unconstrained = float(
        special.ndtri(lower_tail) if lower_tail < upper_tail else -special.ndtri(upper_tail)
    )
    return (
        unconstrained
        if math.isfinite(unconstrained)
        else math.copysign(_BOUNDARY_REPLACEMENT, unconstrained)
    )
