"""The log-likelihoods of a whole population of parameter points, in one call."""

from collections.abc import Callable
from functools import partial

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.deterministic_batch import (
    BatchFailure,
    RowOutputs,
    can_batch,
    run_deterministic_batch,
)
from polyfilter.continuous.likelihood import ContinuousLikelihood
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.execution.context import RunContext
from polyfilter.execution.row_batches import choose_batch_size, map_row_batches

# The time that Python spends on each point of a deterministic batch.
_POINT_NANOSECONDS = 5e3
_MIN_LANE_COUNT, _MAX_LANE_COUNT, _BATCH_NANOSECONDS = 64, 2_048, 5e7
# Threads would block each other in Python, and less work than this does not repay processes.
_MIN_PROCESS_NANOSECONDS = 3e8
# This many complete runs of a batch cost about as much as a separate filter for each point.
_MAX_RETRY_COUNT = 12


def evaluate_log_likelihoods(
    likelihood: ContinuousLikelihood, points: FloatArray, keys: IntArray, run: RunContext
) -> FloatArray:
    """Return the value of `likelihood` at each of `points` (n, unknowns), with its key."""
    problem = likelihood.problem
    if problem.bound.system.is_on_gpu and not problem.bound.initial_checkpoint:
        return _evaluate_on_gpu(likelihood, points, keys, run)
    evaluate = partial(_evaluate_batch if can_batch(problem) else _evaluate_points, likelihood)
    return np.concatenate(
        map_population(evaluate, problem, points, keys, likelihood.particle_count, run)
    )


def map_population[Outcome](
    function: Callable[[FloatArray, IntArray], Outcome],
    problem: ContinuousProblem,
    points: FloatArray,
    keys: IntArray,
    particle_count: int,
    run: RunContext,
    lane_count: int | None = None,
) -> list[Outcome]:
    """Return `function` of consecutive batches of `points` and `keys`, from all the workers.

    A batch of a deterministic model has `lane_count` points, or a number that suits its cost.
    """
    if problem.bound.system.is_on_gpu:
        # Concurrent tasks share the GPU's launches.
        return map_row_batches(function, (points, keys), 1, run)
    cost = estimate_batched_nanoseconds(problem, particle_count)
    if can_batch(problem):
        default_count = int(np.clip(_BATCH_NANOSECONDS / cost, _MIN_LANE_COUNT, _MAX_LANE_COUNT))
        return map_row_batches(function, (points, keys), lane_count or default_count, run)
    is_compiled = problem.bound.system.is_compiled
    holds_gil = not is_compiled or cost < 2 * estimate_batched_nanoseconds(problem, 0)
    if holds_gil and is_compiled and cost * len(points) < _MIN_PROCESS_NANOSECONDS:
        return [function(points, keys)]
    batch_size = choose_batch_size(len(points), cost, run)
    return map_row_batches(function, (points, keys), batch_size, run, allow_processes=holds_gil)


def estimate_batched_nanoseconds(problem: ContinuousProblem, particle_count: int) -> float:
    """Return the approximate time for each point of a population, with `particle_count`."""
    if can_batch(problem):
        return _POINT_NANOSECONDS + problem.particle_nanoseconds
    return ContinuousLikelihood(problem, particle_count).pass_nanoseconds


def _evaluate_points(
    likelihood: ContinuousLikelihood, points: FloatArray, keys: IntArray
) -> FloatArray:
    """Return the value of `likelihood` at each of `points`, from a separate filter for each."""
    return np.array(list(map(likelihood, points, keys.tolist(), strict=True)))


def _evaluate_on_gpu(
    likelihood: ContinuousLikelihood, points: FloatArray, keys: IntArray, run: RunContext
) -> FloatArray:
    """Return the value of `likelihood` at each of `points`, from one batch of filters."""
    problem = likelihood.problem
    values = np.tile(problem.values, (len(points), 1))
    values[:, likelihood.entry_indices] = points
    particle_count = likelihood.particle_count if likelihood.noisy else 1
    execution = run.make_filter_execution("filtering", problem.row_count)
    return problem.bound.estimate_on_gpu(values, keys.tolist(), particle_count, execution)


def _evaluate_batch(
    likelihood: ContinuousLikelihood, points: FloatArray, keys: IntArray
) -> FloatArray:
    """Return the value of `likelihood` at each of `points`, for a deterministic model."""
    outputs = run_deterministic_batch(likelihood.problem, points, 0)
    if isinstance(outputs, RowOutputs):
        return np.asarray(outputs.log_likelihood_terms.sum(axis=0))
    indices, batch_values = _retry_batch(likelihood.problem, points, outputs)
    values, is_left = np.empty(len(points)), np.ones(len(points), bool)
    values[indices], is_left[indices] = batch_values, False
    values[is_left] = _evaluate_points(likelihood, points[is_left], keys[is_left])
    return values


def _retry_batch(
    problem: ContinuousProblem, points: FloatArray, failure: BatchFailure
) -> tuple[IntArray, FloatArray]:
    """Rerun a batch without the `points` that fail. Return the others' indices and log-likelihoods.

    Both are empty if no run succeeds. The values equal those of separate filters, bit for bit.
    """
    bound, indices = problem.bound, np.arange(len(points))
    has_same_terms = bound.uses_particles and bound.filter_spec.is_builtin_bootstrap
    for _ in range(_MAX_RETRY_COUNT if has_same_terms else 0):
        indices = np.delete(indices, failure.indices)
        if not (failure.indices and len(indices)):
            break
        outputs = run_deterministic_batch(problem, points[indices], 0)
        if isinstance(outputs, RowOutputs):
            # A filter adds the terms in row order, and then the series in order.
            stops = np.cumsum([len(timeline.times) for timeline in bound.timelines])
            by_series = np.split(outputs.log_likelihood_terms, stops[:-1])
            return indices, np.asarray(sum(sum(terms) for terms in by_series))
        failure = outputs
    return indices[:0], np.empty(0)
