"""Draws, densities and Metropolis-Hastings proposals of a Student mixture, for many points at once.

A local move is a preconditioned Crank-Nicolson step (Cotter, Roberts, Stuart and White, 2013) in
one component, chosen by its responsibility for the point. Like an independent draw, it is
reversible with respect to the mixture, so both have the same Hastings correction.
"""

import math

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray, IntArray
from polyfilter.inference.student_mixture import DEGREES_OF_FREEDOM, StudentMixture


def compute_component_log_densities(
    mixture: StudentMixture, points: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted log-density of each component at `points` (n, d), and their distances.

    Both are (components, n). The distances are squared Mahalanobis distances.
    """
    dimension = points.shape[1]
    whitened = mixture["inverse_factors"] @ (points.T - mixture["means"][:, :, None])
    distances = np.square(whitened).sum(axis=1)
    exponent = 0.5 * (DEGREES_OF_FREEDOM + dimension)
    constant = math.lgamma(exponent) - math.lgamma(0.5 * DEGREES_OF_FREEDOM)
    constant -= 0.5 * dimension * math.log(math.pi * DEGREES_OF_FREEDOM)
    log_peaks = constant + mixture["log_peaks"][:, None]
    return log_peaks - exponent * np.log1p(distances / DEGREES_OF_FREEDOM), distances


def normalise_components(log_densities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the responsibilities (components, n) and the mixture's log-densities (n,)."""
    maxima = log_densities.max(axis=0)
    densities = np.exp(log_densities - maxima)
    totals = densities.sum(axis=0)
    return densities / totals, maxima + np.log(totals)


def compute_log_densities(mixture: StudentMixture, points: FloatArray) -> FloatArray:
    """Return the normalised log-density of `mixture` at each of `points` (n, d)."""
    return normalise_components(compute_component_log_densities(mixture, points)[0])[1]


def draw_points(mixture: StudentMixture, count: int, generator: np.random.Generator) -> FloatArray:
    """Return `count` independent draws (count, d) from `mixture`."""
    components = _draw_components(np.tile(mixture["weights"][:, None], count), generator)
    scales = np.sqrt(DEGREES_OF_FREEDOM / generator.chisquare(DEGREES_OF_FREEDOM, count))
    return mixture["means"][components] + _draw_offsets(mixture, components, scales, generator)


def propose_points(
    mixture: StudentMixture,
    points: FloatArray,
    is_independent: BoolArray,
    step_sizes: FloatArray,
    generator: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return a proposal for each of `points` (n, d), and the log of its Hastings correction.

    It is a draw from `mixture` where `is_independent`, and otherwise a local move whose
    entry of `step_sizes`, at most 1, is relative to the scale of its component.
    """
    count, dimension = points.shape
    component_log_densities, distances = compute_component_log_densities(mixture, points)
    responsibilities, log_densities = normalise_components(component_log_densities)
    components = _draw_components(responsibilities, generator)
    # A Student distribution is a scale mixture of normals. Draw the scale given the point.
    variances = DEGREES_OF_FREEDOM + distances[components, np.arange(count)]
    variances /= generator.chisquare(DEGREES_OF_FREEDOM + dimension, count)
    means = mixture["means"][components]
    proposals = means + np.sqrt(1 - step_sizes[:, None] ** 2) * (points - means)
    proposals += _draw_offsets(mixture, components, step_sizes * np.sqrt(variances), generator)
    proposals[is_independent] = draw_points(mixture, int(is_independent.sum()), generator)
    return proposals, log_densities - compute_log_densities(mixture, proposals)


def _draw_components(probabilities: FloatArray, generator: np.random.Generator) -> IntArray:
    """Return a component index for each column of `probabilities` (components, n)."""
    is_below = probabilities[:-1].cumsum(axis=0) < generator.random(probabilities.shape[1])
    return np.asarray(is_below.sum(axis=0))


def _draw_offsets(
    mixture: StudentMixture,
    components: IntArray,
    scales: FloatArray,
    generator: np.random.Generator,
) -> FloatArray:
    """Return normal draws (n, d) with the scale matrices of `components`, times `scales`."""
    offsets = scales[:, None] * generator.standard_normal((len(scales), mixture["means"].shape[1]))
    for component in np.unique(components):
        is_member = components == component
        offsets[is_member] = offsets[is_member] @ mixture["cholesky_factors"][component].T
    return offsets
