"""The modes of a posterior whose likelihood is exact, each with its Laplace approximation."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.inference import multistart
from polyfilter.inference.curvature import compute_covariance_root, compute_information
from polyfilter.inference.quasi_newton import get_best_evaluation
from polyfilter.protocols.exact_likelihood import ExactLikelihood

# Two rounds have 24 starts, which are unlikely to miss one of two equal modes.
_MIN_ROUND_COUNT = 2
_MIN_MASS_RATIO, _MAX_FALL_NATS = 1e-4, 50.0


class PosteriorMode(NamedTuple):
    """An unconstrained `point`, and the covariance `root` and `log_mass` of its normal fit."""

    point: FloatArray
    root: FloatArray
    log_mass: float


@dataclass(frozen=True)
class PosteriorDensity:
    """The `ExactLikelihood` that adds the standard normal log-prior to `likelihood`."""

    likelihood: ExactLikelihood

    names = property(lambda self: self.likelihood.names)
    transform = property(lambda self: self.likelihood.transform)
    start = property(lambda self: self.likelihood.start)
    is_continuous = property(lambda self: self.likelihood.is_continuous)
    is_differenced = property(lambda self: self.likelihood.is_differenced)
    gradient_nanoseconds = property(lambda self: self.likelihood.gradient_nanoseconds)
    gradient_pass_count = property(lambda self: self.likelihood.gradient_pass_count)

    def prepare_gradients(self, count: int) -> Self:
        """Return the same density, compiled if `count` gradients would repay that."""
        return type(self)(self.likelihood.prepare_gradients(count))

    def evaluate_points(self, points: FloatArray) -> FloatArray:
        """Return the unnormalised log-posterior at each of `points` (count, unknowns)."""
        log_priors: FloatArray = -0.5 * np.square(points).sum(axis=1)
        return self.likelihood.evaluate_points(points) + log_priors

    def compute_gradient(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Return the unnormalised log-posterior at `point`, and its gradient."""
        value, gradient = self.likelihood.compute_gradient(point)
        return value - 0.5 * float(point @ point), gradient - point


def find_modes(density: PosteriorDensity, run: RunContext) -> tuple[list[PosteriorMode], bool]:
    """Return the modes that are not negligible, heaviest first, and if the search converged."""
    rounds = multistart.run_multistart(density, None, run, _MIN_ROUND_COUNT)["rounds"]
    optima = [get_best_evaluation(search) for searches in rounds for search in searches]
    optima.sort(key=lambda optimum: -optimum[1])
    modes: list[PosteriorMode] = []
    for point, value in optima:
        distances = (
            np.linalg.norm(np.linalg.solve(mode.root, point - mode.point)) for mode in modes
        )
        if value > optima[0][1] - _MAX_FALL_NATS and all(distance > 1 for distance in distances):
            gradient = density.compute_gradient(point)[1]
            information = compute_information(density.compute_gradient, point, gradient)
            root = compute_covariance_root(information)
            modes.append(PosteriorMode(point, root, value + float(np.linalg.slogdet(root)[1])))
    modes.sort(key=lambda mode: -mode.log_mass)
    relevant = [
        mode for mode in modes if mode.log_mass > modes[0].log_mass + math.log(_MIN_MASS_RATIO)
    ]
    return relevant, multistart.is_confirmed(rounds)
