"""Local maximisation of an exact likelihood by preconditioned L-BFGS, as a machine.

    until(run_segment, is_converged, spent)

The probit transform is flat near a prior's bounds, where a long step would leave the search with
no gradient. It therefore first maximises the posterior, whose mode is interior.
"""

import math
from contextlib import suppress
from functools import partial

import numpy as np
from scipy import special
lazy from scipy.optimize import minimize

from polyfilter import poly
from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.inference.curvature import compute_covariance_root, compute_information
from polyfilter.inference.trace import COUNT, FLAG, POINTS, REAL, VALUES, spent
from polyfilter.protocols.exact_likelihood import ExactLikelihood
from polyfilter.protocols.targets import ProgressReporter

_MIN_SEGMENT_ITERATIONS, _CORRECTION_COUNT = 40, 30
_POSTERIOR_TOLERANCE_NATS, _LIKELIHOOD_TOLERANCE_NATS = 0.1, 1e-3
# In standard deviations, so that the remaining rise is about half the square.
_POSTERIOR_GRADIENT_TOLERANCE, _LIKELIHOOD_GRADIENT_TOLERANCE = 1e-2, 1e-4
_SCAN_POINTS = special.ndtri((np.arange(32) + 0.5) / 32)
_SIMPLEX_STEP, _SIMPLEX_EVALUATIONS_PER_UNKNOWN = 0.1, 60
_MAX_COST = 1e100

_FIELDS: dict[str, poly.Set] = {
    "point": poly.Named("Θ"),
    "is_free": poly.Named("2^d"),
    "prior_weight": REAL,  # 1 while the posterior is maximised, and then 0.
    "converged": FLAG,
    "points": POINTS,
    "values": VALUES,
    "pass_counts": poly.Named("ℕ*"),  # The passes over the data in each evaluation.
    "count": COUNT,
    "budget": COUNT,
}


class _BudgetError(Exception):
    """Stops an optimiser that has no evaluations left."""


class _SegmentObjective:
    """The log-likelihood plus `prior_weight` times the log-prior, over the free unknowns.

    It records up to `budget` evaluations, and keeps the `best_point` with its `best_value`.
    """

    def __init__(
        self,
        likelihood: ExactLikelihood,
        point: FloatArray,
        is_free: BoolArray,
        prior_weight: float,
        budget: int,
        report: ProgressReporter,
    ) -> None:
        self._likelihood, self._is_free, self._prior_weight = likelihood, is_free, prior_weight
        self._budget, self._report = budget, report
        self._limits = likelihood.transform.unconstrained_limits
        self.best_point, self.best_value = point, -math.inf
        self.evaluations: list[tuple[FloatArray, float, int]] = []

    @property
    def best_free_values(self) -> FloatArray:
        """The free entries of `best_point`."""
        return self.best_point[self._is_free]

    def compute_value(self, free_values: FloatArray) -> float:
        """Return the objective with the free unknowns at `free_values`."""
        point = self._build_point(free_values)
        return self._record_evaluation(point, self._likelihood.evaluate_points(point[None])[0], 1)

    def compute_gradient(self, free_values: FloatArray) -> tuple[float, FloatArray]:
        """Return the objective and its gradient, which is 0 in an unknown beyond its limit."""
        point = self._build_point(free_values)
        value, gradient = self._likelihood.compute_gradient(point)
        value = self._record_evaluation(point, value, self._likelihood.gradient_pass_count)
        is_within = point[self._is_free] == free_values
        return value, is_within * (gradient - self._prior_weight * point)[self._is_free]

    def _build_point(self, free_values: FloatArray) -> FloatArray:
        """Return the point with `free_values` within their limits, or raise `_BudgetError`."""
        if len(self.evaluations) >= self._budget or not np.isfinite(free_values).all():
            raise _BudgetError
        point = self.best_point.copy()
        point[self._is_free] = free_values
        return np.minimum(np.maximum(point, -self._limits), self._limits)

    def _record_evaluation(self, point: FloatArray, value: float, pass_count: int) -> float:
        """Record the log-likelihood `value` at `point`, and return the objective there."""
        self.evaluations.append((point, value, pass_count))
        self._report(len(self.evaluations))
        value -= 0.5 * self._prior_weight * float(point @ point)
        if value > self.best_value:
            self.best_point, self.best_value = point, value
        return value


def create_search_state(
    start: FloatArray, budget: int, is_free: BoolArray | None = None
) -> poly.State:
    """Return the state of a search from `start` with `budget` evaluations, over `is_free`."""
    return {
        "point": start,
        "is_free": np.ones(len(start), bool) if is_free is None else is_free,
        "prior_weight": 1.0,
        "converged": False,
        "points": np.empty((0, len(start))),
        "values": np.empty(0),
        "pass_counts": np.empty(0, np.int64),
        "count": 0,
        "budget": budget,
    }


def is_converged(converged: bool) -> bool:
    """Return whether the last segment failed to raise the log-likelihood."""
    return converged


def build_quasi_newton_machine(likelihood: ExactLikelihood, report: ProgressReporter) -> poly.Lens:
    """Return the machine that maximises `likelihood`, and reports its evaluation count."""

    def run_segment(
        point: FloatArray,
        is_free: BoolArray,
        prior_weight: float,
        points: FloatArray,
        values: FloatArray,
        pass_counts: FloatArray,
        count: int,
        budget: int,
    ) -> tuple[object, ...]:
        """Run one segment of the optimiser from `point`, and append its evaluations."""
        objective = _SegmentObjective(
            likelihood, point, is_free, prior_weight, budget - count, lambda n: report(count + n)
        )
        is_finished = False
        with suppress(_BudgetError), np.errstate(all="ignore"):
            is_finished = _maximise_objective(objective, prior_weight > 0, likelihood.is_continuous)
        new_points, new_values, new_pass_counts = zip(*objective.evaluations, strict=True)
        return (
            objective.best_point,
            prior_weight * (not is_finished),
            (is_finished and not prior_weight) or objective.best_value == -math.inf,
            np.concatenate([points, new_points]),
            np.append(values, new_values),
            np.append(pass_counts, new_pass_counts),
            count + len(new_values),
        )

    returns = "point", "prior_weight", "converged", "points", "values", "pass_counts", "count"
    return poly.until(poly.box(run_segment, _FIELDS, returns), is_converged, spent)


def get_best_evaluation(state: poly.State) -> tuple[FloatArray, float]:
    """Return the point with the highest log-likelihood in the search `state`, and that value."""
    index = int(np.argmax(state["values"]))
    return state["points"][index], float(state["values"][index])


def _maximise_objective(objective: _SegmentObjective, is_rough: bool, is_continuous: bool) -> bool:
    """Run L-BFGS in whitened coordinates, and return whether `objective` is at a maximum.

    A discontinuous objective is also searched without its gradient.
    """
    start = objective.best_free_values
    start_value, gradient = objective.compute_gradient(start)
    if start_value == -math.inf or not len(start):
        return True
    information = compute_information(objective.compute_gradient, start, gradient)
    root = compute_covariance_root(np.nan_to_num(information).clip(-_MAX_COST, _MAX_COST))
    tolerance = _POSTERIOR_GRADIENT_TOLERANCE if is_rough else _LIKELIHOOD_GRADIENT_TOLERANCE
    options = {
        "maxiter": max(_MIN_SEGMENT_ITERATIONS, 2 * len(start)),
        "maxcor": _CORRECTION_COUNT,
        "gtol": tolerance,
        "ftol": 1e-12,
    }
    cost = partial(_compute_whitened_cost, objective, start, start_value, root)
    result = minimize(cost, 0 * start, jac=True, method="L-BFGS-B", options=options)  # type: ignore[call-overload]
    if not is_continuous:
        _search_without_gradient(objective)
    elif is_rough and np.abs(result.jac).max() <= tolerance:
        return True
    min_rise = _POSTERIOR_TOLERANCE_NATS if is_rough else _LIKELIHOOD_TOLERANCE_NATS
    return objective.best_value - start_value < min_rise


def _compute_whitened_cost(
    objective: _SegmentObjective,
    start: FloatArray,
    start_value: float,
    root: FloatArray,
    offset: FloatArray,
) -> tuple[float, FloatArray]:
    """Return the fall of `objective` from `start` to `start + root @ offset`, and its gradient."""
    value, gradient = objective.compute_gradient(start + root @ offset)
    if not start_value - value < _MAX_COST:
        # The line search backtracks from a finite cost, and stops at an infinite one.
        return 1.0 + objective.best_value - start_value, 0 * offset
    return start_value - value, -gradient @ root


def _search_without_gradient(objective: _SegmentObjective) -> None:
    """Scan each free unknown over the quantiles of its prior, then run Nelder-Mead."""
    dimension = len(objective.best_free_values)
    for index, coordinate in np.ndindex(dimension, len(_SCAN_POINTS)):
        free_values = objective.best_free_values
        free_values[index] = _SCAN_POINTS[coordinate]
        objective.compute_value(free_values)
    start = objective.best_free_values
    options = {
        "initial_simplex": start + _SIMPLEX_STEP * np.eye(dimension + 1, dimension),
        "maxfev": _SIMPLEX_EVALUATIONS_PER_UNKNOWN * dimension,
        "adaptive": dimension > 2,
    }

    def compute_cost(free_values: FloatArray) -> float:
        return min(-objective.compute_value(free_values), _MAX_COST)

    minimize(compute_cost, start, method="Nelder-Mead", options=options)  # type: ignore[call-overload]
