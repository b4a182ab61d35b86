"""The No-U-Turn sampler (Hoffman and Gelman, 2014), in its multinomial form (Betancourt, 2017).

    until(sequence(follow_trajectory, adapt_step_size), is_complete)

Momenta and gradients are in coordinates that `root`, a root of the posterior's approximate
covariance, whitens. That is a dense mass matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.inference.curvature import GradientFunction
from polyfilter.inference.trace import COUNT, FLAG, POINTS, REAL
from polyfilter.protocols.targets import ProgressReporter
from polyfilter.random.streams import derive, make_generator

ACCEPTANCE, DIVERGENCE, GRADIENT_COUNT, LOG_STEP_SIZE = range(4)
"""The columns of a chain's `statistics`."""

_TARGET_ACCEPTANCE, _MAX_DEPTH, _MAX_ENERGY_ERROR = 0.8, 10, 1_000.0

_FIELDS: dict[str, poly.Set] = {
    "key": poly.Named("R"),
    "position": poly.Named("Θ"),
    "root": poly.Named("Q"),
    "log_step_size": REAL,
    "is_adapting": FLAG,
    "positions": POINTS,
    "statistics": poly.Named("(ℝ^4)*"),
    "count": COUNT,
}


class _PhasePoint(NamedTuple):
    position: FloatArray
    momentum: FloatArray
    log_density: float
    gradient: FloatArray


class _Subtree(NamedTuple):
    """Consecutive points from `first` to `last`, and a `sample` of them in proportion to weight."""

    first: _PhasePoint
    last: _PhasePoint
    sample: _PhasePoint
    momentum_sum: FloatArray
    log_weight: float


class _Trajectory:
    """One transition's leapfrog steps, with the totals from which its statistics follow."""

    def __init__(
        self, compute_gradient: GradientFunction, root: FloatArray, step_size: float, key: int
    ) -> None:
        self._compute_gradient, self._root, self._step_size = compute_gradient, root, step_size
        self._generator, self._initial_energy = make_generator(key), 0.0
        self.step_count, self.acceptance_sum, self.has_diverged = 0, 0.0, False

    def draw_position(self, position: FloatArray) -> FloatArray:
        """Double a trajectory through `position` until it turns back, and return a point of it."""
        generator = self._generator
        momentum = generator.standard_normal(len(position))
        log_density, gradient = self._compute_gradient(position)
        start = _PhasePoint(position, momentum, log_density, gradient @ self._root)
        self._initial_energy = 0.5 * float(momentum @ momentum) - log_density
        tree, direction = _Subtree(start, start, start, momentum, 0.0), 1.0
        for depth in range(_MAX_DEPTH):
            if generator.random() < 0.5:
                tree, direction = tree._replace(first=tree.last, last=tree.first), -direction
            extension = self._build_subtree(tree.last, direction * self._step_size, depth)
            if extension is None:
                break
            # Favouring the new half moves the sample further, and keeps detailed balance.
            tree, has_turned = self._join_subtrees(tree, extension, tree.log_weight)
            if has_turned:
                break
        return tree.sample.position

    def _build_subtree(self, start: _PhasePoint, step: float, depth: int) -> _Subtree | None:
        """Return the `2 ** depth` points after `start`, or None if they diverge or turn back."""
        if depth == 0:
            return self._take_leapfrog_step(start, step)
        inner = self._build_subtree(start, step, depth - 1)
        outer = inner and self._build_subtree(inner.last, step, depth - 1)
        if inner is None or outer is None:
            return None
        log_total = float(np.logaddexp(inner.log_weight, outer.log_weight))
        tree, has_turned = self._join_subtrees(inner, outer, log_total)
        return None if has_turned else tree

    def _take_leapfrog_step(self, start: _PhasePoint, step: float) -> _Subtree | None:
        """Return the point one signed `step` from `start`, or None if the energy diverges."""
        momentum = start.momentum + 0.5 * step * start.gradient
        position = start.position + step * (self._root @ momentum)
        log_density, gradient = self._compute_gradient(position)
        gradient = gradient @ self._root
        momentum += 0.5 * step * gradient
        log_weight = self._initial_energy + log_density - 0.5 * float(momentum @ momentum)
        self.step_count += 1
        if not log_weight > -_MAX_ENERGY_ERROR:
            self.has_diverged = True
            return None
        self.acceptance_sum += math.exp(min(log_weight, 0.0))
        point = _PhasePoint(position, momentum, log_density, gradient)
        return _Subtree(point, point, point, momentum, log_weight)

    def _join_subtrees(
        self, inner: _Subtree, outer: _Subtree, log_reference: float
    ) -> tuple[_Subtree, bool]:
        """Return `inner` followed by `outer`, and whether they turn back.

        The sample is that of `outer` with the probability of its weight over the reference.
        """
        takes_outer = -self._generator.standard_exponential() < outer.log_weight - log_reference
        momentum_sum = inner.momentum_sum + outer.momentum_sum
        # The spans across the seam catch turns that whole periods of an oscillation would hide.
        has_turned = (
            _has_turned(inner.first, outer.last, momentum_sum)
            or _has_turned(inner.first, outer.first, inner.momentum_sum + outer.first.momentum)
            or _has_turned(inner.last, outer.last, outer.momentum_sum + inner.last.momentum)
        )
        log_weight = float(np.logaddexp(inner.log_weight, outer.log_weight))
        sample = outer.sample if takes_outer else inner.sample
        return _Subtree(inner.first, outer.last, sample, momentum_sum, log_weight), has_turned


def _has_turned(first: _PhasePoint, last: _PhasePoint, momentum_sum: FloatArray) -> bool:
    """Return whether either end of a span moves against the sum of the span's momenta."""
    return bool(first.momentum @ momentum_sum <= 0 or last.momentum @ momentum_sum <= 0)


def create_chain_state(
    position: FloatArray,
    root: FloatArray,
    log_step_size: float,
    is_adapting: bool,
    draw_count: int,
    key: int,
) -> poly.State:
    """Return the state of a chain that makes `draw_count` transitions from `position`."""
    return {
        "key": key,
        "position": position,
        "root": root,
        "log_step_size": log_step_size,
        "is_adapting": is_adapting,
        "positions": np.zeros((draw_count, len(position))),
        "statistics": np.zeros((draw_count, 4)),
        "count": 0,
    }


def adapt_step_size(
    log_step_size: float, is_adapting: bool, statistics: FloatArray, count: int
) -> tuple[float, int]:
    """Return the log step size after a Robbins-Monro step to the target acceptance, and count."""
    error = float(statistics[count, ACCEPTANCE]) - _TARGET_ACCEPTANCE
    return log_step_size + is_adapting * 2.0 * error / math.sqrt(count + 1), count + 1


def is_complete(count: int, positions: FloatArray) -> bool:
    """Return whether every row of `positions` is filled."""
    return count >= len(positions)


def build_nuts_machine(compute_gradient: GradientFunction, report: ProgressReporter) -> poly.Lens:
    """Return the machine of one chain on the log-density of `compute_gradient`."""

    def follow_trajectory(
        position: FloatArray,
        root: FloatArray,
        log_step_size: float,
        key: int,
        positions: FloatArray,
        statistics: FloatArray,
        count: int,
    ) -> FloatArray:
        """Make one transition, record it in row `count`, and return the new position."""

        def compute_interruptibly(point: FloatArray) -> tuple[float, FloatArray]:
            if trajectory.step_count % 16 == 15:
                report(count)
            return compute_gradient(point)

        step_size = math.exp(log_step_size)
        trajectory = _Trajectory(compute_interruptibly, root, step_size, derive(key, count))
        with np.errstate(all="ignore"):
            positions[count] = position = trajectory.draw_position(position)
        acceptance = trajectory.acceptance_sum / trajectory.step_count
        statistics[count] = (
            acceptance,
            trajectory.has_diverged,
            trajectory.step_count,
            log_step_size,
        )
        return position

    tick = poly.sequence(
        poly.box(follow_trajectory, _FIELDS, "position"),
        poly.box(adapt_step_size, _FIELDS, ("log_step_size", "count")),
    )
    return poly.until(tick, is_complete)
