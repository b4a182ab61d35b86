"""The log-posterior density that samplers target."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.parameters.space import Discrete, Likelihood, Space
from polyfilter.parameters.transforms import PriorTransform


@dataclass(frozen=True)
class LogPosterior:
    """The unnormalised log-posterior of a position: discrete values, then unconstrained ones.

    `likelihood` includes the prior of the discrete parameters, and `scale` transforms the
    continuous ones. Each of `blocks` lists discrete parameters that are often updated jointly.
    """

    likelihood: Likelihood
    scale: PriorTransform
    blocks: Sequence[Sequence[int]] = ()

    @property
    def space(self) -> Space:
        """The parameters of the likelihood: the discrete ones, then the continuous ones."""
        return self.likelihood.space

    @property
    def noisy(self) -> bool:
        """Whether the likelihood is a Monte Carlo estimate, which depends on the key."""
        return self.likelihood.noisy

    @cached_property
    def discrete_values(self) -> list[tuple[float, ...]]:
        """Return the allowed values of each discrete parameter."""
        return [parameter.values for parameter in self.space if isinstance(parameter, Discrete)]

    def to_point(self, position: FloatArray) -> FloatArray:
        """Return `position` (parameters, ...) with its continuous entries constrained."""
        point, discrete_count = position.copy(), len(self.discrete_values)
        if self.scale.priors:
            point[discrete_count:] = self.scale.to_constrained(position[discrete_count:])
        return point

    def to_points(self, positions: FloatArray) -> FloatArray:
        """Return `positions` (chains, iterations, unknowns) with continuous entries constrained."""
        return np.moveaxis(self.to_point(np.moveaxis(positions, 2, 0)), 0, 2)

    def compute_log_priors(self, positions: FloatArray) -> FloatArray:
        """Return what a call adds to the log-likelihood, for `positions` (..., unknowns)."""
        squares: FloatArray = np.square(positions[..., len(self.discrete_values) :]).sum(axis=-1)
        return -0.5 * squares

    def __call__(self, point: FloatArray, key: int) -> float:
        unconstrained = point[len(self.discrete_values) :]
        return self.likelihood(self.to_point(point), key) - 0.5 * float(
            unconstrained @ unconstrained
        )

    def identity(self, point: FloatArray) -> Hashable:
        """Return a hashable key that is equal only for identical positions."""
        return point.tobytes()
