"""The model evidence from posterior draws, by bridge sampling (Meng and Wong, 1996)."""

import math
from functools import partial

import numpy as np
from scipy import special

from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.inference.convergence import summarise_draws
from polyfilter.inference.start_screening import evaluate_in_batches
from polyfilter.inference.student_mixture import estimate_shrunk_moments
from polyfilter.protocols.exact_likelihood import ExactLikelihood
from polyfilter.random.streams import make_generator

_ITERATION_COUNT, _MAX_DRAWS_PER_CHAIN = 100, 1_000


def estimate_log_evidence(
    density: ExactLikelihood, positions: FloatArray, run: RunContext
) -> tuple[float, float]:
    """Return the log-evidence and its standard error (Frühwirth-Schnatter, 2004).

    `positions` (chains, draws, unknowns) are draws from `density`, whose prior lacks its constant.
    The first half of each chain fits a normal proposal, and the second half enters the estimate.
    """
    half, dimension = positions.shape[1] // 2, positions.shape[2]
    fitted = positions[:, :half].reshape(-1, dimension)
    draws = positions[:, half :: math.ceil(half / _MAX_DRAWS_PER_CHAIN)]
    prior_covariance = np.diag(fitted.var(axis=0) + 1e-30)
    mean, covariance = estimate_shrunk_moments(
        fitted, np.ones(len(fitted)), 1e-3 * prior_covariance
    )
    root, count = np.linalg.cholesky(covariance), draws.shape[0] * draws.shape[1]
    noise = make_generator(run.derive_key("bridge")).standard_normal((count, dimension))
    points = np.vstack([draws.reshape(count, dimension), mean + noise @ root.T])
    evaluate = partial(evaluate_in_batches, density.evaluate_points, density.gradient_nanoseconds)
    # The constants of the prior and the proposal cancel, since both are normal.
    log_ratios = evaluate(points, "estimating the evidence", run) + np.log(root.diagonal()).sum()
    log_ratios += 0.5 * np.square(np.linalg.solve(root, (points - mean).T)).sum(axis=0)
    log_evidence = float(np.median(log_ratios[:count]))
    for _ in range(_ITERATION_COUNT):
        at_draws = special.expit(log_evidence - log_ratios[:count])
        at_proposals = special.expit(log_ratios[count:] - log_evidence)
        log_evidence += math.log(max(at_proposals.mean(), 1e-300) / at_draws.mean())
    ess = summarise_draws(["term"], at_draws.reshape(len(draws), -1, 1))["term"]["ess"]
    variance = at_draws.var() / at_draws.mean() ** 2 / (ess if ess > 1 else 1.0)
    variance += at_proposals.var() / max(at_proposals.mean() ** 2, 1e-300) / count
    return log_evidence, math.sqrt(variance)
