"""Starts for local searches, from a space-filling sample of the prior.

A start is a point with no better point nearby, as in multi-level single linkage (Rinnooy Kan and
Timmer, 1987).
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job, StateCallback

type BatchObjective = Callable[[FloatArray], FloatArray]
"""Maps points (count, unknowns) to their log-likelihoods."""

_JOB_COUNT = 8
_BATCH_NANOSECONDS = 2e7
_CANDIDATES_PER_START = 64
_MIN_PROBABILITY = 1e-6


def screen_prior(
    evaluate_points: BatchObjective,
    shape: tuple[int, int],
    evaluation_nanoseconds: float,
    key: int,
    run: RunContext,
) -> tuple[FloatArray, FloatArray]:
    """Return unconstrained Sobol points of `shape` (count, unknowns), and their values."""
    count, dimension = shape
    sobol = qmc.Sobol(dimension, rng=np.random.default_rng(key % 2**64))
    probabilities = sobol.random_base2(math.ceil(math.log2(count)))[:count]
    points = special.ndtri(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    arguments = evaluate_points, evaluation_nanoseconds, points, "screening starts", run
    return points, evaluate_in_batches(*arguments)


def evaluate_in_batches(
    evaluate_points: BatchObjective,
    evaluation_nanoseconds: float,
    points: FloatArray,
    label: str,
    run: RunContext,
) -> FloatArray:
    """Return the value of each of `points`, from checkpointed jobs called `label`."""
    batch_size = math.ceil(_BATCH_NANOSECONDS / evaluation_nanoseconds)
    jobs = [
        Job(
            label,
            partial(_evaluate_batches, evaluate_points, part, batch_size),
            {"values": np.empty(0), "count": 0},
            len(part),
        )
        for part in np.array_split(points, min(_JOB_COUNT, math.ceil(len(points) / batch_size)))
    ]
    return np.concatenate(run.run_jobs(jobs))


def select_starts(points: FloatArray, values: FloatArray, max_count: int) -> list[int]:
    """Return the indices of up to `max_count` of the best `points` that have no better neighbour.

    A neighbourhood is a cube of prior probability that holds about `2 log(len(points))` points.
    """
    order = np.argsort(-values, kind="stable")[: _CANDIDATES_PER_START * max_count]
    order = order[values[order] > -math.inf]
    probabilities = special.ndtr(points[order])
    radius = 0.5 * (2 * math.log(len(points)) / len(points)) ** (1 / points.shape[1])
    selected: list[int] = []
    for rank, index in enumerate(order.tolist()):
        if len(selected) == max_count:
            break
        if (np.abs(probabilities[:rank] - probabilities[rank]).max(axis=1) > radius).all():
            selected.append(index)
    return selected


def _evaluate_batches(
    evaluate_points: BatchObjective,
    points: FloatArray,
    batch_size: int,
    state: poly.State,
    callback: StateCallback,
) -> FloatArray:
    """Return the values of `points`, continuing after those in `state`."""
    values: FloatArray = state["values"]
    while len(values) < len(points):
        values = np.append(values, evaluate_points(points[len(values) :][:batch_size]))
        callback({"values": values, "count": len(values)})
    return values
