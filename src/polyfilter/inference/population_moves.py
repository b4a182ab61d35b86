"""Metropolis-Hastings sweeps over many short chains at once, with their tuning and length."""

import math

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.inference.metropolis import change_discrete_values
from polyfilter.inference.mixture_moves import propose_points
from polyfilter.inference.parameter_particles import (
    KEY_ROW,
    LOG_RATIO_ROW,
    LOG_REFERENCE_ROW,
    POSITION_ROWS,
)
from polyfilter.inference.student_mixture import StudentMixture
from polyfilter.parameters.posterior import LogPosterior

MAX_CORRELATION, _MAX_STUCK_FRACTION = 0.4, 0.03
_MIN_SWEEP_LIMIT, _SWEEPS_PER_UNKNOWN = 30, 10
_TARGET_ACCEPTANCE, _MIN_STEP_SIZE, _STEP_SIZE_RANGE = 0.35, 1e-4, 0.05


def propose_positions(
    posterior: LogPosterior,
    positions: FloatArray,
    proposal: StudentMixture,
    tuning: dict[str, float],
    generator: np.random.Generator,
) -> tuple[FloatArray, FloatArray, BoolArray, BoolArray]:
    """Return proposals, their log Hastings corrections, and masks of two kinds of move.

    The kinds are independent and local moves. The other moves change discrete values.
    """
    count, first = len(positions), len(posterior.discrete_values)
    discrete_probability = 0.5 * (first > 0) if posterior.scale.priors else 1.0
    is_continuous = generator.random(count) >= discrete_probability
    independent_probability = np.clip(3 * tuning["independent_acceptance"], 0.15, 0.9)
    is_independent = is_continuous & (generator.random(count) < independent_probability)
    # Smaller steps move the chains in a region that its component fits poorly.
    step_sizes = tuning["step_size"] * _STEP_SIZE_RANGE ** generator.uniform(-1, 1, count).clip(0)
    proposals, corrections = positions.copy(), np.zeros(count)
    if is_continuous.any():
        proposals[is_continuous, first:], corrections[is_continuous] = propose_points(
            proposal,
            positions[is_continuous, first:],
            is_independent[is_continuous],
            step_sizes[is_continuous],
            generator,
        )
    for index in np.flatnonzero(~is_continuous):
        change_discrete_values(posterior, proposals[index], generator)
    return proposals, corrections, is_independent, is_continuous & ~is_independent


def needs_more_sweeps(posterior: LogPosterior, chains: list[FloatArray]) -> bool:
    """Return whether the chains are correlated with their starts, and below their limit."""
    first, last = chains[0][:KEY_ROW], chains[-1][:KEY_ROW]
    max_count = _MIN_SWEEP_LIMIT + _SWEEPS_PER_UNKNOWN * len(first[POSITION_ROWS])
    if len(chains) > max_count:
        return False
    # Clipping keeps the squares of extreme log-densities finite.
    first, last = np.clip(first, -1e100, 1e100), np.clip(last, -1e100, 1e100)
    # The chains of a minor mode may be stuck while the rest mix. Noise or discreteness
    # alone makes some stick.
    is_smooth = not (posterior.noisy or posterior.discrete_values)
    if is_smooth and (first == last).all(axis=0).mean() > _MAX_STUCK_FRACTION:
        return True
    jumps, variances = (
        np.square(last - first).mean(axis=1),
        first.var(axis=1) + last.var(axis=1),
    )
    # A discrete unknown may differ in only a few chains, so they are pooled.
    starts = [0, *range(max(len(posterior.discrete_values), 1), len(first))]
    jumps, variances = np.add.reduceat(jumps, starts), np.add.reduceat(variances, starts)
    return bool((jumps < (1 - MAX_CORRELATION) * variances - 1e-18).any())


def accept_proposals(
    current: FloatArray,
    proposed: FloatArray,
    temperature: float,
    corrections: FloatArray | float,
    generator: np.random.Generator,
) -> BoolArray:
    """Return which columns of `proposed` pass the Metropolis-Hastings test against `current`."""
    before, after = (
        columns[LOG_REFERENCE_ROW] + temperature * columns[LOG_RATIO_ROW]
        for columns in (current, proposed)
    )
    return np.asarray(after + corrections > before - generator.standard_exponential(len(before)))


def adapt_tuning(
    tuning: dict[str, float],
    is_accepted: BoolArray,
    is_independent: BoolArray,
    is_local: BoolArray,
) -> dict[str, float]:
    """Return `tuning` with a sweep's acceptance rates, and a step size moved toward its target."""
    tuning = tuning | {"acceptance": float(is_accepted.mean())}
    if is_independent.any():
        rates = tuning["independent_acceptance"], float(is_accepted[is_independent].mean())
        tuning["independent_acceptance"] = sum(rates) / 2
    if is_local.any():
        factor = math.exp(2 * (is_accepted[is_local].mean() - _TARGET_ACCEPTANCE))
        tuning["step_size"] = min(max(tuning["step_size"] * factor, _MIN_STEP_SIZE), 1.0)
    return tuning
