"""Linear and quadratic regressions on particles, which need only a simulator of the model.

Sums over particles use `einsum`, since the rounding of a BLAS product may depend on its threads.
"""

from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray

# Directions with less variance, among standardised variables, are constraints such as S + I = N.
_MIN_EIGENVALUE, _RIDGE = 1e-9, 1e-9
_MAX_QUADRATIC_DIMENSION = 6
_MIN_ESS_FRACTION, _MAX_HALVING_COUNT = 0.25, 60


class WhiteningTransform(NamedTuple):
    """The map `matrix @ (x - mean)` to coordinates whose sample covariance is the identity."""

    mean: FloatArray
    matrix: FloatArray

    def to_coordinates(self, values: FloatArray) -> FloatArray:
        """Return the coordinates (dimensions, N) of `values` (variables, N)."""
        return multiply_columns(self.matrix, values - self.mean[:, None])


class LinearTransition(NamedTuple):
    """A child is `matrix @ parent + offset`, plus noise with `covariance`."""

    matrix: FloatArray
    offset: FloatArray
    covariance: FloatArray


class QuadraticForm(NamedTuple):
    """The function `gradient @ u - u @ precision @ u / 2`. Leading axes hold several."""

    precision: FloatArray
    gradient: FloatArray


def multiply_columns(matrix: FloatArray, columns: FloatArray) -> FloatArray:
    """Return `matrix @ columns`, where `columns` is (dimensions, N)."""
    product: FloatArray = np.einsum("ij,jn->in", matrix, columns)
    return product


def sum_outer_products(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left @ right.T`, where both are (dimensions, N)."""
    product: FloatArray = np.einsum("in,jn->ij", left, right)
    return product


def fit_whitening(values: FloatArray) -> WhiteningTransform:
    """Return the whitening of `values` (variables, N), without the directions that do not vary."""
    mean = values.mean(axis=1)
    centred = values - mean[:, None]
    covariance = sum_outer_products(centred, centred) / values.shape[1]
    sds = np.sqrt(covariance.diagonal())
    is_varying = np.isfinite(sds) & (sds > 1e-12 * np.abs(mean))
    scales = 1 / sds[is_varying]
    eigenvalues, vectors = np.linalg.eigh(
        covariance[np.ix_(is_varying, is_varying)] * np.outer(scales, scales)
    )
    is_kept = eigenvalues > _MIN_EIGENVALUE
    matrix = np.zeros((is_kept.sum(), len(values)))
    matrix[:, is_varying] = (vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T * scales
    return WhiteningTransform(mean, matrix)


def fit_transition(parents: FloatArray, children: FloatArray) -> LinearTransition:
    """Return the least-squares regression of `children` on `parents`, both (dimensions, N)."""
    particle_count = parents.shape[1]
    features = np.concatenate([np.ones((1, particle_count)), parents])
    coefficients = _solve_least_squares(features, children, features / particle_count)
    residuals = children - multiply_columns(coefficients, features)
    covariance = sum_outer_products(residuals, residuals) / particle_count
    return LinearTransition(coefficients[:, 1:], coefficients[:, 0], covariance)


def fit_concave_quadratic(coordinates: FloatArray, log_densities: FloatArray) -> QuadraticForm:
    """Return a concave quadratic fit to `log_densities` (N) at whitened `coordinates`.

    Particles are weighted by a power of their density, so the fit is best where that is high.
    """
    dimension, is_possible = len(coordinates), np.isfinite(log_densities)
    coordinates, log_densities = coordinates[:, is_possible], log_densities[is_possible]
    if not (dimension and len(log_densities) and np.ptp(log_densities) > 0):
        return QuadraticForm(np.zeros((dimension, dimension)), np.zeros(dimension))
    log_densities = log_densities - log_densities.max()
    weights = _compute_tempered_weights(log_densities)
    targets = np.where(weights > 0, log_densities, 0.0)[None]
    features = np.concatenate([np.ones_like(targets), coordinates])
    basis = np.eye(dimension)
    if dimension > _MAX_QUADRATIC_DIMENSION:
        # The principal Hessian directions (Li, 1992) of the residuals of a linear fit.
        linear = _solve_least_squares(features, targets, features * weights)
        residuals = weights * (targets - multiply_columns(linear, features))
        curvatures, vectors = np.linalg.eigh(
            sum_outer_products(coordinates * residuals, coordinates)
        )
        basis = vectors[:, np.argsort(-np.abs(curvatures))[:_MAX_QUADRATIC_DIMENSION]].T
    projected, (first, second) = multiply_columns(basis, coordinates), np.triu_indices(len(basis))
    features = np.concatenate([features, projected[first] * projected[second]])
    coefficients = _solve_least_squares(features, targets, features * weights)[0]
    half_hessian = np.zeros((len(basis), len(basis)))
    half_hessian[first, second] = coefficients[1 + dimension :]
    precision = -basis.T @ (half_hessian + half_hessian.T) @ basis
    eigenvalues, vectors = np.linalg.eigh(precision)
    concave = (vectors * np.maximum(eigenvalues, 0.0)) @ vectors.T
    # Dropping the convex part keeps the gradient at the weighted mean.
    centre = (coordinates * weights).sum(axis=1)
    return QuadraticForm(concave, coefficients[1 : 1 + dimension] + (concave - precision) @ centre)


def integrate_transition(form: QuadraticForm, transition: LinearTransition) -> QuadraticForm:
    """Return log E[exp(`form`(child)) | parent] under `transition`, up to a constant.

    This is a step of the backward information filter, for each entry of the first axis of `form`.
    """
    matrix, offset, covariance = transition
    damping = np.eye(len(offset)) + form.precision @ covariance
    gradient = (form.gradient - form.precision @ offset)[..., None]
    solution = np.linalg.solve(damping, np.concatenate([form.precision, gradient], axis=-1))
    precision = matrix.T @ solution[..., :-1] @ matrix
    return QuadraticForm((precision + precision.mT) / 2, solution[..., -1] @ matrix)


def _solve_least_squares(
    features: FloatArray, targets: FloatArray, weighted_features: FloatArray
) -> FloatArray:
    """Return the coefficients (targets, features) of a weighted regression over the particles."""
    gram = sum_outer_products(weighted_features, features) + _RIDGE * np.eye(len(features))
    return np.asarray(np.linalg.solve(gram, sum_outer_products(weighted_features, targets)).T)


def _compute_tempered_weights(log_densities: FloatArray) -> FloatArray:
    """Return normalised weights: the highest power 2^-k of the densities that keeps a high ESS."""
    for halving_count in range(_MAX_HALVING_COUNT):
        weights: FloatArray = np.exp(log_densities * 0.5**halving_count)
        weights /= weights.sum()
        if np.square(weights).sum() * _MIN_ESS_FRACTION * len(weights) <= 1:
            break
    return weights
