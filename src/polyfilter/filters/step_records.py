"""Stages that record each step in the history and the journal, and ancestral path tracing."""

import math
from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import kernel, stage
from polyfilter.filters.fields import RESTART, History, Journal
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.random.streams import uniform


@stage
def remember(
    history: History, particles: Any, weights: FloatArray, ancestors: IntArray, step: int
) -> None:
    """Append the particles to the history (Poly eq. 3.8), with their weights and ancestors."""
    if len(history.weights) == 0:
        return
    step %= len(history.weights)
    for variable in range(len(particles)):
        for particle in range(len(weights)):
            history.particles[step, variable, particle] = particles[variable, particle]
    for particle in range(len(weights)):
        history.weights[step, particle] = weights[particle]
        history.ancestors[step, particle] = ancestors[particle]


@stage
def record(
    journal: Journal, log_likelihood: float, increment: float, least_ess: float, step: int
) -> tuple[float, float, float, int]:
    """End a filter step: add `increment` to the log-likelihood (eq. 4), and advance `step`.

    `increment` and `least_ess` are written to `journal`, and then reset.
    """
    journal.increments[step] = increment
    journal.ess[step] = least_ess
    return log_likelihood + increment, 0.0, math.inf, step + 1


@kernel
def trace_ancestral_paths(history: History, tape: FloatArray, path_count: int, key: int) -> Any:
    """Return trajectories (steps, variables, path_count) drawn from the smoothing distribution.

    They coalesce towards the start of a long series, so few of their early states differ.
    """
    step_count, variable_count, _ = history.particles.shape
    paths = np.empty((step_count, variable_count, path_count), history.particles.dtype)
    lineage = np.empty(path_count, np.int64)
    for step in range(step_count - 1, -1, -1):
        if step == step_count - 1 or tape[step + 1, RESTART]:
            draw_systematic(history.weights[step], lineage, uniform(key, step))
        for path in range(path_count):
            for variable in range(variable_count):
                paths[step, variable, path] = history.particles[step, variable, lineage[path]]
            lineage[path] = history.ancestors[step, lineage[path]]
    return paths
