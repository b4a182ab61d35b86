"""Mixtures of multivariate Student distributions, as independence proposals.

Their tails are heavier than those of any posterior on the unconstrained scale, which keeps an
independence sampler from sticking there.
"""

from typing import TypedDict

import numpy as np

from polyfilter.arrays import FloatArray

DEGREES_OF_FREEDOM = 7.0
_EM_ITERATION_COUNT = 20


class StudentMixture(TypedDict):
    """By component. `log_peaks` are the weighted log-densities at the `means`, up to a constant."""

    weights: FloatArray
    means: FloatArray
    cholesky_factors: FloatArray
    inverse_factors: FloatArray
    log_peaks: FloatArray


def make_mixture(weights: FloatArray, means: FloatArray, covariances: FloatArray) -> StudentMixture:
    """Return the mixture of `means` (components, d) and scale matrices (components, d, d)."""
    factors = np.linalg.cholesky(covariances).astype(np.float64)
    return StudentMixture(
        weights=weights,
        means=means,
        cholesky_factors=factors,
        inverse_factors=np.linalg.inv(factors).astype(np.float64),
        log_peaks=np.log(weights) - np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1),
    )


def make_single_component_mixture(mean: FloatArray, covariance: FloatArray) -> StudentMixture:
    """Return one Student distribution as a mixture."""
    return make_mixture(np.ones(1), mean[None], covariance[None])


def draw_from_mixture(mixture: StudentMixture, generator: np.random.Generator) -> FloatArray:
    """Return one point drawn from `mixture`."""
    component = int(mixture["weights"][:-1].cumsum().searchsorted(generator.random()))
    mean, factor = mixture["means"][component], mixture["cholesky_factors"][component]
    scale = (DEGREES_OF_FREEDOM / generator.chisquare(DEGREES_OF_FREEDOM)) ** 0.5
    point: FloatArray = mean + scale * (factor @ generator.standard_normal(len(mean)))
    return point


def compute_mixture_log_density(mixture: StudentMixture, point: FloatArray) -> float:
    """Return the log-density of `mixture` at `point`, up to a constant."""
    distances = compute_squared_distances(mixture, point[None])[0]
    exponent = 0.5 * (DEGREES_OF_FREEDOM + len(point))
    terms = mixture["log_peaks"] - exponent * np.log1p(distances / DEGREES_OF_FREEDOM)
    return float(np.logaddexp.reduce(terms))


def estimate_shrunk_moments(
    points: FloatArray, weights: FloatArray, prior_covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted mean of `points`, and their covariance shrunk to `prior_covariance`."""
    weights = weights / weights.sum()
    mean, ess = np.einsum("n,nd->d", weights, points), 1 / np.square(weights).sum()
    covariance = np.einsum("n,nd,ne->de", weights, points - mean, points - mean)
    shrinkage = (len(mean) + 1) / (ess + len(mean) + 1)
    jitter = 1e-9 * np.diag(prior_covariance.diagonal())
    return mean, (1 - shrinkage) * covariance + shrinkage * prior_covariance + jitter


def fit_mixture(
    points: FloatArray, weights: FloatArray, prior_covariance: FloatArray, component_count: int
) -> StudentMixture:
    """Fit a mixture to weighted `points` by EM, from slices along their principal axis."""
    mean, covariance = estimate_shrunk_moments(points, weights, prior_covariance)
    mixture = make_single_component_mixture(mean, covariance)
    projections = np.einsum("nd,d->n", points, np.linalg.eigh(covariance)[1][:, -1])
    slices = projections.argsort().argsort() * component_count // len(points)
    responsibilities = np.eye(component_count)[slices]
    for _ in range(_EM_ITERATION_COUNT * (component_count > 1)):
        by_component = (responsibilities.T + 1e-9) * weights
        moments = (estimate_shrunk_moments(points, row, covariance) for row in by_component)
        means, covariances = map(np.array, zip(*moments, strict=True))
        mixture = make_mixture(by_component.sum(axis=1) / by_component.sum(), means, covariances)
        log_densities = mixture["log_peaks"] - 0.5 * compute_squared_distances(mixture, points)
        log_totals = np.logaddexp.reduce(log_densities, axis=1, keepdims=True)
        responsibilities = np.exp(log_densities - log_totals)
    return mixture


def compute_squared_distances(mixture: StudentMixture, points: FloatArray) -> FloatArray:
    """Return the squared Mahalanobis distances (points, components)."""
    offsets = points[:, None] - mixture["means"]
    whitened = np.einsum("kde,nke->nkd", mixture["inverse_factors"], offsets)
    distances: FloatArray = np.square(whitened).sum(axis=2)
    return distances
