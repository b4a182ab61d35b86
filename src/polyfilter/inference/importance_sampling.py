"""Posterior draws around a point estimate: a Laplace approximation with importance weights.

A particle filter's likelihood is too noisy to differentiate, so the approximation is a quadratic
that is fitted to the log-posterior by least squares. The estimates are unbiased, which makes the
weights valid (Tran, Scharth, Pitt and Kohn, 2013).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.execution.context import RunContext
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.inference import student_mixture
from polyfilter.inference.mixture_selection import blend_mixtures, compute_scale_matrices
from polyfilter.inference.student_mixture import StudentMixture
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.parameters.transforms import PriorTransform
from polyfilter.protocols.targets import PosteriorTarget, ProgressReporter
from polyfilter.random.streams import derive, make_generator

MAX_UNKNOWN_COUNT = 20
_MIN_PARTICLE_COUNT, _PILOT_COUNT, _TARGET_VARIANCE, _MAX_VARIANCE = 64, 12, 0.4, 2.0
_PROBE_ROUND_COUNT, _MAX_PROBE_FALL_NATS = 8, 6.0
_MAX_REGRESSION_COUNT, _MIN_REGRESSION_SIZE, _POINTS_PER_COEFFICIENT = 6, 60, 3
# In the coordinates of the last approximation, per regression.
_MIN_PRECISION, _MAX_SHIFT = 1 / 9, 3.0
_BATCH_SIZE, _MAX_BATCH_COUNT, _MIN_ESS = 600, 8, 300
# Proposals from the prior bound the weights, and reveal other modes.
_PRIOR_FRACTION = 0.05
_MAX_START_Z_SCORE, _MAX_COMPONENT_COUNT, _MIN_COMPONENT_WEIGHT = 2.5, 4, 0.05

type _Normal = tuple[FloatArray, FloatArray]
"""A mean, and a square root of a covariance."""


class ResampledDraws(NamedTuple):
    """Equally weighted unconstrained `positions` (draws, unknowns) of a posterior.

    `keys` reproduce their `log_likelihoods` with `particle_count` particles.
    """

    positions: FloatArray
    keys: IntArray
    log_likelihoods: FloatArray
    particle_count: int


@dataclass(frozen=True)
class _BatchEvaluator:
    """Evaluates `posterior` on all the workers of `run`, and checkpoints each batch."""

    posterior: LogPosterior
    run: RunContext

    def evaluate_positions(self, positions: FloatArray, key: int) -> tuple[FloatArray, IntArray]:
        """Return the log-posterior at each of `positions`, and the key of each estimate."""
        keys = [derive(key, index) for index in range(len(positions))]
        report = self.run.make_reporter("weighting parameter draws", len(keys))
        evaluate = partial(_evaluate_position, self.posterior, report)
        tasks = list(zip(range(len(keys)), positions, keys, strict=True))
        values = self.run.run_once(
            "weighting parameter draws", lambda: np.array(self.run.map_tasks(evaluate, tasks))
        )
        return values, np.array(keys, np.int64)


def sample_around_optima(
    target: PosteriorTarget, optima: Sequence[FloatArray], draw_count: int, run: RunContext
) -> ResampledDraws | None:
    """Return `draw_count` posterior draws, given constrained `optima` near its modes, best first.

    Return None if the weights degenerate, as they do if the posterior is far from normal.
    """
    posterior, key = target.build_posterior(2), run.derive_key("importance")
    centre = posterior.scale.to_unconstrained(optima[0])
    if len(centre) > MAX_UNKNOWN_COUNT:
        return None
    # Compile on the main thread, because worker threads do not receive KeyboardInterrupt.
    posterior(centre, 0)
    particle_count = _choose_particle_count(target, centre, derive(key, "pilot"), run)
    if particle_count is None:
        return None
    evaluator = _BatchEvaluator(target.build_posterior(particle_count), run)
    normals: list[_Normal] = []
    for index, optimum in enumerate(optima):
        start = _move_from_bounds(posterior.scale.to_unconstrained(optimum), posterior.scale)
        distances = (np.linalg.norm(np.linalg.solve(root, start - mean)) for mean, root in normals)
        is_covered = any(distance < math.sqrt(len(start)) + 2 for distance in distances)
        if not is_covered and len(normals) < _MAX_COMPONENT_COUNT:
            normals.append(_fit_normal(evaluator, start, derive(key, index)))
    sample = _draw_weighted_sample(evaluator, normals, derive(key, "draws"))
    if sample is None:
        return None
    positions, keys, log_posteriors, weights = sample
    ancestors = np.empty(draw_count, np.int64)
    draw_systematic(weights, ancestors, 0.5)
    log_likelihoods = log_posteriors + 0.5 * np.square(positions).sum(axis=1)
    return ResampledDraws(
        positions[ancestors], keys[ancestors], log_likelihoods[ancestors], particle_count
    )


def _choose_particle_count(
    target: PosteriorTarget, centre: FloatArray, key: int, run: RunContext
) -> int | None:
    """Return the user's particle count, or one that makes the estimates at `centre` precise.

    Return None if the estimates remain too noisy for importance sampling.
    """
    if not target.build_posterior(2).noisy:
        return 1
    count, limit = target.particle_count or _MIN_PARTICLE_COUNT, target.max_particle_count
    while True:
        evaluator = _BatchEvaluator(target.build_posterior(count), run)
        values, _ = evaluator.evaluate_positions(np.tile(centre, (_PILOT_COUNT, 1)), key)
        variance = float(values.var(ddof=1)) if np.isfinite(values).all() else math.inf
        if variance <= _TARGET_VARIANCE or count >= limit or target.particle_count:
            return count if variance <= _MAX_VARIANCE else None
        count = min(math.ceil(count * min(max(variance / _TARGET_VARIANCE, 2.0), 8.0)), limit)


def _move_from_bounds(point: FloatArray, transform: PriorTransform) -> FloatArray:
    """Return `point` away from its priors' bounds, which are far from any mode on this scale."""
    is_bounded = np.isfinite([prior.support[1] for prior in transform.priors])
    return np.where(is_bounded, point.clip(-_MAX_START_Z_SCORE, _MAX_START_Z_SCORE), point)


def _fit_normal(evaluator: _BatchEvaluator, centre: FloatArray, key: int) -> _Normal:
    """Return the Laplace approximation at the mode that is near `centre`."""
    root = np.diag(_probe_scales(evaluator, centre, derive(key, "probe")))
    for index in range(_MAX_REGRESSION_COUNT):
        centre, root, is_stable = _refit_normal(evaluator, centre, root, derive(key, "fit", index))
        if is_stable:
            break
    return centre, root


def _probe_scales(evaluator: _BatchEvaluator, centre: FloatArray, key: int) -> FloatArray:
    """Return the approximate posterior sd of each unknown, with the others at `centre`."""
    steps, scales = np.ones(len(centre)), np.full(len(centre), np.nan)
    for index in range(_PROBE_ROUND_COUNT):
        pending = np.flatnonzero(np.isnan(scales))
        shifts = np.diag(steps)[pending]
        positions = np.vstack([centre, centre + shifts, centre - shifts])
        values, _ = evaluator.evaluate_positions(positions, derive(key, index))
        with np.errstate(invalid="ignore"):
            falls = values[0] - values[1:].reshape(2, -1).mean(axis=0)
        is_local = falls <= _MAX_PROBE_FALL_NATS
        steps[pending] /= np.sqrt(2 * np.nan_to_num(falls, nan=8.0, posinf=8.0).clip(0.5, 1e4))
        scales[pending[is_local]] = steps[pending[is_local]]
        steps[pending] *= 2.0
        if is_local.all():
            break
    return np.where(np.isnan(scales), steps, scales)


def _refit_normal(
    evaluator: _BatchEvaluator, centre: FloatArray, root: FloatArray, key: int
) -> tuple[FloatArray, FloatArray, bool]:
    """Fit a quadratic to the log-posterior at draws from a normal with covariance root `root`.

    Return the new mean and root, and whether they are close to the old.
    """
    dimension = len(centre)
    rows, columns = np.triu_indices(dimension)
    count = max(_MIN_REGRESSION_SIZE, _POINTS_PER_COEFFICIENT * (1 + dimension + len(rows)))
    offsets = make_generator(key).standard_normal((count, dimension))
    values, _ = evaluator.evaluate_positions(centre + offsets @ root.T, key)
    is_finite = np.isfinite(values)
    if is_finite.mean() < 0.5:
        return centre, 0.5 * root, False
    offsets, values = offsets[is_finite], values[is_finite]
    design = np.column_stack(
        [np.ones(len(values)), offsets, offsets[:, rows] * offsets[:, columns]]
    )
    # Points far down a tail are the noisiest, and matter least.
    weights = 1 / (1 + (values.max() - values) / (dimension + 2))
    coefficients = np.linalg.lstsq(design * weights[:, None], values * weights)[0]
    precision = np.zeros((dimension, dimension))
    precision[rows, columns] = -coefficients[1 + dimension :]
    eigenvalues, eigenvectors = np.linalg.eigh(precision + precision.T)
    eigenvalues = np.maximum(eigenvalues, _MIN_PRECISION)
    shift = (coefficients[1 : 1 + dimension] @ eigenvectors / eigenvalues).clip(
        -_MAX_SHIFT, _MAX_SHIFT
    )
    is_stable = (np.abs(np.log(eigenvalues)) < 0.8).all() and (np.abs(shift) < 0.5).all()
    rotated = root @ eigenvectors
    return centre + rotated @ shift, rotated / np.sqrt(eigenvalues), bool(is_stable)


def _draw_weighted_sample(
    evaluator: _BatchEvaluator, normals: Sequence[_Normal], key: int
) -> tuple[FloatArray, IntArray, FloatArray, FloatArray] | None:
    """Return positions with their keys, log-posteriors and weights, once the ESS is sufficient.

    Each batch is proposed from the weighted moments of those before. All are weighted against the
    mixture of the proposals (Cornuet, Marin, Mira and Robert, 2012).
    """
    means, roots = map(np.array, zip(*normals, strict=True))
    dimension, generator = means.shape[1], make_generator(key)
    covariances = roots @ roots.swapaxes(1, 2)
    fitted = student_mixture.make_mixture(np.full(len(means), 1 / len(means)), means, covariances)
    prior = student_mixture.make_single_component_mixture(np.zeros(dimension), np.eye(dimension))
    positions, keys, log_posteriors = np.empty((0, dimension)), np.empty(0, np.int64), np.empty(0)
    proposals = []
    for batch_count in range(1, _MAX_BATCH_COUNT + 1):
        proposals.append(proposal := blend_mixtures(fitted, prior, _PRIOR_FRACTION))
        batch = [student_mixture.draw_from_mixture(proposal, generator) for _ in range(_BATCH_SIZE)]
        values, batch_keys = evaluator.evaluate_positions(np.array(batch), derive(key, batch_count))
        positions, keys = np.vstack([positions, batch]), np.append(keys, batch_keys)
        log_posteriors = np.append(log_posteriors, values)
        if log_posteriors.max() == -math.inf:
            return None
        mixture = proposals[0]
        for count, later in enumerate(proposals[1:], 2):
            mixture = blend_mixtures(mixture, later, 1 / count)
        log_weights = log_posteriors - [
            student_mixture.compute_mixture_log_density(mixture, point) for point in positions
        ]
        weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        if 1 / np.square(weights).sum() >= _MIN_ESS:
            return positions, keys, log_posteriors, weights
        fitted = _refit_components(fitted, positions, weights)
    return None


def _refit_components(
    mixture: StudentMixture, positions: FloatArray, weights: FloatArray
) -> StudentMixture:
    """Return `mixture` with each component fitted to the weighted `positions` nearest to it."""
    nearest = student_mixture.compute_squared_distances(mixture, positions).argmin(axis=1)
    means, covariances = mixture["means"].copy(), compute_scale_matrices(mixture)
    masses = np.bincount(nearest, weights, len(means))
    for index in np.flatnonzero(masses):
        arguments = positions, weights * (nearest == index), covariances[index]
        means[index], covariances[index] = student_mixture.estimate_shrunk_moments(*arguments)
    masses += _MIN_COMPONENT_WEIGHT
    return student_mixture.make_mixture(masses / masses.sum(), means, covariances)


def _evaluate_position(
    posterior: LogPosterior, report: ProgressReporter, task: tuple[int, FloatArray, int]
) -> float:
    """Return the log-posterior for the index, position and key of `task`."""
    index, position, key = task
    report(index)
    return posterior(position, key)
