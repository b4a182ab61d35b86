"""The curvature of an exact log-likelihood, and the standard errors that follow from it."""

from collections.abc import Callable

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.protocols.exact_likelihood import ExactLikelihood

type GradientFunction = Callable[[FloatArray], tuple[float, FloatArray]]

_INITIAL_STEP, _STEP_PER_SD = 1e-5, 1e-2
# An estimate this close to a bound of its prior, as a probit, has no normal approximation.
_BOUND_Z_SCORE = 3.3
# Directions with less information than this fraction of the prior's are not identified.
_MIN_INFORMATION = 1e-3


def compute_information(
    compute_gradient: GradientFunction,
    point: FloatArray,
    gradient: FloatArray,
    steps: FloatArray | float = _INITIAL_STEP,
) -> FloatArray:
    """Return minus the Hessian at `point`, by forward differences of `gradient` over `steps`.

    A step that leaves the domain contributes 0.
    """
    rows = []
    for shift, step in zip(np.eye(len(point)), np.broadcast_to(steps, len(point)), strict=True):
        value, shifted_gradient = compute_gradient(point + step * shift)
        rows.append((gradient - shifted_gradient) / step * np.isfinite(value))
    information: FloatArray = 0.5 * (np.array(rows) + np.transpose(rows))
    return information


def compute_covariance_root(information: FloatArray) -> FloatArray:
    """Return a square root of the inverse of `information`, with eigenvalues of at least 1.

    That is the prior's precision. Negative eigenvalues count by their magnitude.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    root: FloatArray = eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1.0))
    return root


def compute_standard_errors(
    likelihood: ExactLikelihood, point: FloatArray
) -> tuple[dict[str, float], int]:
    """Return standard errors from the observed information at `point`, and the passes made.

    An unknown has none if it lies at a bound of its prior, or if the data do not identify it.
    """
    transform, gradient = likelihood.transform, likelihood.compute_gradient(point)[1]
    arguments = likelihood.compute_gradient, point, gradient
    steps = _STEP_PER_SD / np.sqrt(np.maximum(compute_information(*arguments).diagonal(), 1.0))
    information = sum(0.5 * compute_information(*arguments, sign * steps) for sign in (1, -1))
    supports = np.array([prior.support for prior in transform.priors])
    is_bounded = np.isfinite(np.where(point < 0, *supports.T))
    is_logarithmic = np.array([prior.family == "log_normal" for prior in transform.priors])
    free = np.flatnonzero(~is_bounded | is_logarithmic | (np.abs(point) < _BOUND_Z_SCORE))
    eigenvalues, eigenvectors = np.linalg.eigh(np.asarray(information)[np.ix_(free, free)])
    is_informative = eigenvalues > _MIN_INFORMATION
    loadings = np.square(eigenvectors)
    sds = np.sqrt(loadings[:, is_informative] @ (1 / eigenvalues[is_informative]))
    # The prior has variance 1 in the other directions, which must add little to that of an unknown.
    is_identified = loadings[:, ~is_informative].sum(axis=1) < 0.1 * sds**2
    errors = sds * transform.to_constrained_with_slopes(point)[1][free]
    pairs = zip(free[is_identified], errors[is_identified].tolist(), strict=True)
    pass_count = (3 * len(point) + 1) * likelihood.gradient_pass_count
    return {likelihood.names[index]: error for index, error in pairs}, pass_count
