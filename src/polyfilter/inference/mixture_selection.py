"""A Student mixture fitted to a weighted population, and chosen by cross-validation.

EM finds only a local optimum, and a mode without a component loses its particles. It therefore
runs from three kinds of start, and the fit with the highest held-out density wins:

| Start | Suits |
|---|---|
| One component, halved repeatedly along principal axes | A few modes, in any dimension |
| The mixture of the previous step | Modes that have contracted |
| Many small neighbourhoods | Curved ridges, and narrow peaks on a broad background |
"""

import math
from collections.abc import Iterator

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.inference.mixture_moves import compute_component_log_densities, normalise_components
from polyfilter.inference.student_mixture import (
    DEGREES_OF_FREEDOM,
    StudentMixture,
    estimate_shrunk_moments,
    make_mixture,
    make_single_component_mixture,
)
from polyfilter.inference.thinning import select_spaced_indices

_MAX_SPLIT_COUNT, _MAX_NEIGHBOURHOOD_COUNT, _EM_ITERATION_COUNT = 2, 48, 3
_MAX_POINT_COUNT, _MAX_WEIGHT_RATIO = 3_000, 4
# The gain in mean held-out log-density that justifies a later, larger candidate.
_MIN_GAIN_NATS = 0.02
# Neighbours in a population are states of one chain, so folds are made of runs of them.
_FOLD_COUNT, _RUN_LENGTH = 4, 4
_MIN_VARIANCE, _SCALE_INFLATION = 1e-24, 1.15


def select_mixture(
    points: FloatArray, weights: FloatArray, previous: StudentMixture
) -> StudentMixture:
    """Return a mixture for `points` (n, d) with `weights`, in which small components count more.

    It resembles `previous` if there are too few distinct points.
    """
    points, weights, indices = _merge_repeated_points(points, weights)
    if _compute_ess(weights) < 3 * _count_min_points(points):
        covariance = np.tensordot(previous["weights"], compute_scale_matrices(previous), 1)
        return make_single_component_mixture(*estimate_shrunk_moments(points, weights, covariance))
    is_held_out = indices // _RUN_LENGTH % _FOLD_COUNT == 0
    held_out_weights = weights[is_held_out] / max(weights[is_held_out].sum(), 1e-300)
    best, best_score = _fit_components(points, weights, np.ones((1, len(points)))), -math.inf
    for candidate in _generate_candidates(points[~is_held_out], weights[~is_held_out], previous):
        score = (held_out_weights * _assign_points(candidate, points[is_held_out])[1]).sum()
        if score > best_score + _MIN_GAIN_NATS:
            best, best_score = candidate, score
    assert best is not None
    best = _run_em(best, points, weights, 1)
    # A minor mode must be proposed often enough to keep its particles.
    flattened, scales = np.sqrt(best["weights"]), _SCALE_INFLATION * compute_scale_matrices(best)
    return make_mixture(flattened / flattened.sum(), best["means"], scales)


def blend_mixtures(
    first: StudentMixture, second: StudentMixture, second_weight: float
) -> StudentMixture:
    """Return the mixture of the components of both, in which `second` has `second_weight`."""
    return make_mixture(
        np.append((1 - second_weight) * first["weights"], second_weight * second["weights"]),
        np.concatenate([first["means"], second["means"]]),
        np.concatenate([compute_scale_matrices(first), compute_scale_matrices(second)]),
    )


def compute_scale_matrices(mixture: StudentMixture) -> FloatArray:
    """Return the scale matrix (components, d, d) of each component of `mixture`."""
    factors = mixture["cholesky_factors"]
    return factors @ factors.transpose(0, 2, 1)


def _generate_candidates(
    points: FloatArray, weights: FloatArray, previous: StudentMixture
) -> Iterator[StudentMixture]:
    """Yield mixtures fitted to `points` from each kind of start, roughly the smallest first."""
    responsibilities = np.ones((1, len(points)))
    for _ in range(_MAX_SPLIT_COUNT + 1):
        if (mixture := _fit_components(points, weights, responsibilities)) is None:
            break
        yield (mixture := _run_em(mixture, points, weights, _EM_ITERATION_COUNT))
        responsibilities = _split_components(mixture, points)
    if len(previous["weights"]) > 1:
        yield _run_em(previous, points, weights, _EM_ITERATION_COUNT)
    # Equal weights keep the neighbourhoods from being dropped as too small.
    if mixture := _fit_components(points, np.ones(len(points)), _find_neighbourhoods(points)):
        yield _run_em(mixture, points, weights, 2 * _EM_ITERATION_COUNT)


def _merge_repeated_points(
    points: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the distinct points of a resample of `points`, their weights and their indices."""
    indices = np.empty(max(_MAX_POINT_COUNT, 100 * points.shape[1]), np.int64)
    draw_systematic(weights / weights.sum(), indices, 0.5)
    _, first, counts = np.unique(points[indices, 0], return_index=True, return_counts=True)
    # A heavy point marks a region that lacks components, and must not make one look degenerate.
    merged = np.minimum(counts, _MAX_WEIGHT_RATIO * counts.mean())
    return points[indices[first]], merged / merged.sum(), indices[first]


def _count_min_points(points: FloatArray) -> int:
    """Return the effective number of `points` (n, d) that one component needs."""
    return 2 * int(points.shape[1]) + 4


def _compute_ess(weights: FloatArray) -> FloatArray:
    """Return the effective sample size of `weights`, along their last axis."""
    squares = np.maximum(np.square(weights).sum(axis=-1), 1e-300)
    return np.asarray(np.square(weights.sum(axis=-1)) / squares)


def _assign_points(mixture: StudentMixture, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the responsibilities (components, n) for `points`, and their log-densities."""
    return normalise_components(compute_component_log_densities(mixture, points)[0])


def _split_components(mixture: StudentMixture, points: FloatArray) -> FloatArray:
    """Return the responsibilities of the halves of each component, along its principal axis."""
    responsibilities = _assign_points(mixture, points)[0]
    axes = np.linalg.eigh(compute_scale_matrices(mixture))[1][:, :, -1]
    is_above = axes @ points.T > (axes * mixture["means"]).sum(axis=1)[:, None]
    return np.concatenate([responsibilities * is_above, responsibilities * ~is_above])


def _find_neighbourhoods(points: FloatArray) -> FloatArray:
    """Return the memberships (neighbourhoods, n) of the nearest `points` to several centres.

    Half the centres follow the points' density. Each of the others is farthest from those before.
    """
    size = 2 * _count_min_points(points)
    count = min(len(points) // size, _MAX_NEIGHBOURHOOD_COUNT)
    scaled = (points / np.maximum(points.std(axis=0), _MIN_VARIANCE)).T.copy()
    centres = select_spaced_indices(len(points), max(count // 2, 1))
    memberships, nearest = np.zeros((count, len(points))), np.full(len(points), math.inf)
    for index, membership in enumerate(memberships):
        centre = centres[index] if index < len(centres) else nearest.argmax()
        distances = np.square(scaled - scaled[:, centre, None]).sum(axis=0)
        membership[distances.argpartition(size - 1)[:size]] = 1.0
        nearest = np.minimum(nearest, distances)
    return memberships


def _run_em(
    mixture: StudentMixture, points: FloatArray, weights: FloatArray, iteration_count: int
) -> StudentMixture:
    """Return `mixture` after `iteration_count` iterations of EM on the weighted `points`."""
    for _ in range(iteration_count):
        log_densities, distances = compute_component_log_densities(mixture, points)
        precisions = (DEGREES_OF_FREEDOM + points.shape[1]) / (DEGREES_OF_FREEDOM + distances)
        responsibilities = normalise_components(log_densities)[0]
        mixture = _fit_components(points, weights, responsibilities, precisions) or mixture
    return mixture


def _fit_components(
    points: FloatArray,
    weights: FloatArray,
    responsibilities: FloatArray,
    precisions: FloatArray | None = None,
) -> StudentMixture | None:
    """Return the M-step of EM without the components that have too few points, or None if all.

    `precisions` (components, n) discount the points in a component's tails.
    """
    by_component = responsibilities * weights
    sizes, totals = _compute_ess(by_component), by_component.sum(axis=1)
    is_kept = (sizes >= _count_min_points(points)) & (totals > 1e-6)
    if not is_kept.any():
        return None
    by_component = (by_component if precisions is None else by_component * precisions)[is_kept]
    by_component /= by_component.sum(axis=1, keepdims=True)
    means = by_component @ points
    offsets = points.T - means[:, :, None]
    covariances = (offsets * by_component[:, None]) @ offsets.transpose(0, 2, 1)
    # Shrinkage toward a diagonal must vanish quickly, or it would hide a narrow ridge.
    shrinkages = (points.shape[1] / sizes[is_kept, None, None]) ** 6 + 1e-12
    diagonals = np.eye(points.shape[1]) * (shrinkages * covariances + _MIN_VARIANCE)
    return make_mixture(totals[is_kept] / totals[is_kept].sum(), means, covariances + diagonals)
