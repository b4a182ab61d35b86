"""One run of IF2 with an unbiased evaluation of its end point, and Nelder-Mead refinement."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job, StateCallback
from polyfilter.filters.replicates import pool_log_likelihoods
from polyfilter.inference.iterated_filter import build_if2_machine, compute_point_estimate
from polyfilter.inference.sampler_migrations import IF2_MIGRATIONS
from polyfilter.protocols.targets import SwarmLikelihood
from polyfilter.random.streams import derive
from polyfilter.records import register_record

SIMPLEX_EVALUATIONS_PER_UNKNOWN = 200
_EVALUATION_PARTICLE_FACTOR = 4


@register_record("local_optimum")
class LocalOptimum(NamedTuple):
    """An unconstrained `point` with its log-likelihood, and the swarm's final `swarm_sd`.

    `trace_points` and `trace_values` have a row for each pass over the data.
    """

    point: FloatArray
    value: float
    standard_error: float
    swarm_sd: FloatArray
    trace_points: FloatArray
    trace_values: FloatArray


def build_if2_job(
    likelihood: SwarmLikelihood,
    identifier: str,
    label: str,
    swarm: poly.State,
    evaluation_count: int,
    run: RunContext,
) -> Job:
    """Return the job that runs IF2 from the state `swarm`, and evaluates its end point."""
    pass_count = swarm["budget"]
    poll_interrupt = partial(run.make_reporter(label, pass_count), pass_count)
    advance = partial(run_if2, likelihood, evaluation_count, poll_interrupt)
    return Job(identifier, advance, swarm, pass_count, migrations=IF2_MIGRATIONS, label=label)


def run_if2(
    likelihood: SwarmLikelihood,
    evaluation_count: int,
    poll_interrupt: Callable[[], None],
    state: poly.State,
    callback: StateCallback,
) -> LocalOptimum:
    """Run IF2 from the swarm `state`, then evaluate its estimate `evaluation_count` times.

    The likelihood under perturbed parameters is not the model's, hence the fresh evaluations.
    """
    state = poly.run(build_if2_machine(likelihood.filter_swarm), state, callback)
    point = compute_point_estimate(state)
    estimates = evaluate_point(likelihood, point, evaluation_count, state["key"], poll_interrupt)
    value, standard_error = pool_log_likelihoods(estimates)
    if likelihood.noisy and not np.isfinite(state["values"]).any():
        value = -math.inf  # The swarm never moved, so this is only its starting point.
    return LocalOptimum(
        point,
        value,
        standard_error or 0.0,
        state["swarm"].std(axis=1),
        np.concatenate([state["swarm_means"], np.tile(point, (len(estimates), 1))]),
        np.append(state["values"], estimates),
    )


def evaluate_point(
    likelihood: SwarmLikelihood,
    point: FloatArray,
    count: int,
    key: int,
    poll_interrupt: Callable[[], None],
) -> list[float]:
    """Return `count` log-likelihood estimates at the unconstrained `point`, with more particles."""
    particle_count = _EVALUATION_PARTICLE_FACTOR * likelihood.particle_count
    precise, estimates = likelihood.copy_with_particle_count(particle_count), []
    for index in range(count):
        values = likelihood.transform.to_constrained(point)
        estimates.append(precise(values, derive(key, "score", index)))
        poll_interrupt()
    return estimates


def refine_by_simplex(
    likelihood: SwarmLikelihood,
    optimum: LocalOptimum,
    is_free: FloatArray,
    max_evaluations: int,
    state: poly.State,
    callback: StateCallback,
) -> LocalOptimum:
    """Refine `optimum` by Nelder-Mead over the unknowns in `is_free`, if the likelihood is exact.

    The search is a function of its values alone, so replaying `state["values"]` resumes it.
    """
    free, limits = np.flatnonzero(is_free), likelihood.transform.unconstrained_limits
    if likelihood.noisy or optimum.value == -math.inf or not 0 < len(free) < max_evaluations - 1:
        return optimum
    points: list[FloatArray] = []
    values: list[float] = list(state["values"])

    def compute_cost(free_values: FloatArray) -> float:
        """Return the negative log-likelihood at `free_values`, replaying any stored value."""
        point = optimum.point.copy()
        point[free] = free_values
        points.append(np.clip(point, -limits, limits))
        if len(points) > len(values):
            values.append(float(likelihood(likelihood.transform.to_constrained(points[-1]), 0)))
            callback({"values": values, "count": len(values)})
        return min(-values[len(points) - 1], 1e300)

    start = optimum.point[free]
    steps = np.vstack([np.zeros(len(free)), np.diag(np.maximum(optimum.swarm_sd[free], 0.01))])
    tolerances = {"maxfev": max_evaluations, "xatol": 1e-4, "fatol": 1e-4}
    options = {"initial_simplex": start + steps, **tolerances}
    minimize(compute_cost, start, method="Nelder-Mead", options=options)  # type: ignore[call-overload]
    best = int(np.argmax(values))
    trace = np.concatenate([optimum.trace_points, points]), np.append(optimum.trace_values, values)
    return LocalOptimum(points[best], values[best], 0.0, optimum.swarm_sd, *trace)
