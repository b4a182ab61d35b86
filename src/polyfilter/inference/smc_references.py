"""The mixture from which a round of SMC starts, fitted to the populations before it."""

from collections.abc import Sequence

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.inference.mixture_moves import compute_log_densities
from polyfilter.inference.mixture_selection import blend_mixtures, select_mixture
from polyfilter.inference.parameter_particles import POSITION_ROWS
from polyfilter.inference.student_mixture import StudentMixture, make_single_component_mixture

# Defensive components bound the importance weights where a fitted mixture misses the posterior.
_PRIOR_WEIGHT, _PREVIOUS_WEIGHT = 0.05, 0.25
_UNCOVERED_NATS = 4.0


def fit_reference(
    populations: Sequence[poly.State], dimension: int, previous: StudentMixture | None
) -> StudentMixture | None:
    """Return a mixture for the `dimension` continuous unknowns of `populations`, if there are any.

    It includes the `previous` reference, or else a component as wide as the prior.
    """
    if not dimension:
        return None
    mixture = _fit_populations(populations, dimension)
    if previous:
        return blend_mixtures(mixture, previous, _PREVIOUS_WEIGHT)
    prior = make_single_component_mixture(np.zeros(dimension), np.eye(dimension))
    return blend_mixtures(mixture, prior, _PRIOR_WEIGHT)


def measure_uncovered_weight(
    population: poly.State, earlier: Sequence[poly.State], dimension: int
) -> float:
    """Return the weight of `population` in regions that the `earlier` populations lack."""
    points = _get_points(population, dimension)
    own, others = (_fit_populations(group, dimension) for group in ([population], earlier))
    gains = compute_log_densities(own, points) - compute_log_densities(others, points)
    return float(population["weights"][gains > _UNCOVERED_NATS].sum())


def _fit_populations(populations: Sequence[poly.State], dimension: int) -> StudentMixture:
    """Return a mixture fitted to `populations` with equal weights, from all their proposals."""
    start = populations[0]["proposal"]
    for count, population in enumerate(populations[1:], 2):
        start = blend_mixtures(start, population["proposal"], 1 / count)
    points = np.concatenate([_get_points(population, dimension) for population in populations])
    weights = np.concatenate([population["weights"] for population in populations])
    return select_mixture(points, weights, start)


def _get_points(population: poly.State, dimension: int) -> FloatArray:
    """Return the continuous unknowns (particles, `dimension`) of `population`."""
    return np.asarray(population["particles"][POSITION_ROWS][-dimension:].T)
