"""First-stage weights that anticipate later rows, learnt from pilot runs.

Where the data keep pulling a slow state one way, the particles that matter later lie far in the
tail now. As in the iterated auxiliary particle filter (Guarniero, Johansen and Lee, 2017), a pilot
run gives a quadratic approximation of log p(later rows | state). Here there is one for each of
several horizons, and each horizon receives an equal share of the offspring. The weights still
target the filtering distribution, so the likelihood stays unbiased whatever the approximation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import kernel
from polyfilter.compiler.elementary import exp, log
from polyfilter.filters.block_filter import build_block_filter
from polyfilter.filters.fields import RESTART, box
from polyfilter.filters.linearisation import (
    LinearTransition,
    QuadraticForm,
    WhiteningTransform,
    fit_concave_quadratic,
    fit_transition,
    fit_whitening,
    integrate_transition,
)
from polyfilter.filters.partition import BlockWeights, ParticlePartition
from polyfilter.filters.weights import compute_max, compute_sum_and_sum_of_squares

PILOT_RUN_COUNT, PILOT_PARTICLE_COUNT = 3, 2_000


class StepApproximation(NamedTuple):
    """One block at one step: its `whitening`, and in those coordinates its log-density.

    `transition` starts from the coordinates of the previous step, and is None at the first.
    """

    whitening: WhiteningTransform
    transition: LinearTransition | None
    log_density: QuadraticForm


class LookAheadPolicy(NamedTuple):
    """The field `policy`: by block, its `rows` of the particles, and its `forms` by step.

    A step's entry holds the whitening of the particles before it, and a quadratic for each horizon.
    A pilot run appends to `approximations`, which are also by block and step.
    """

    rows: list[IntArray]
    forms: list[dict[int, tuple[WhiteningTransform, QuadraticForm]]]
    approximations: list[list[StepApproximation]]


def learn_policy(
    partition: ParticlePartition, row_count: int, run_pilot: Callable[[int, LookAheadPolicy], None]
) -> LookAheadPolicy:
    """Return the policy over the first `row_count` rows, from `PILOT_RUN_COUNT` pilot runs.

    `run_pilot(index, policy)` runs `build_pilot_filter`, each time under the latest policy.
    """
    blocks = range(partition.block_count)
    rows = [np.flatnonzero(partition.row_blocks[:row_count] == block) for block in blocks]
    policy = LookAheadPolicy(rows, [{} for _ in blocks], [[] for _ in blocks])
    for index in range(PILOT_RUN_COUNT):
        run_pilot(index, policy)
        forms = list(map(_run_backward_filters, policy.approximations))
        policy = LookAheadPolicy(rows, forms, [[] for _ in blocks])
    return policy


def _run_backward_filters(
    steps: list[StepApproximation],
) -> dict[int, tuple[WhiteningTransform, QuadraticForm]]:
    """Return the quadratics of one block by step, for about log2(steps) horizons.

    Level j looks ahead to the next odd multiple of 2^j, so the horizons of a step are distinct and
    roughly geometric. The first level never looks ahead, and the last looks to the final step.
    """
    periods = 2 ** np.arange(1, len(steps).bit_length() + 3)
    forms, later = {}, QuadraticForm(np.zeros((len(periods), 1, 1)), np.zeros((len(periods), 1)))
    for step in range(len(steps) - 1, 0, -1):
        _, transition, log_density = steps[step]
        assert transition is not None
        is_continued = np.append(False, (step + 1) % periods[:-1] != periods[:-1] // 2)
        form = QuadraticForm(
            is_continued[:, None, None] * later.precision + log_density.precision,
            is_continued[:, None] * later.gradient + log_density.gradient,
        )
        later = integrate_transition(form, transition)
        later.precision[0], later.gradient[0] = 0.0, 0.0
        if not (np.isfinite(later.precision).all() and np.isfinite(later.gradient).all()):
            later.precision[:], later.gradient[:] = 0.0, 0.0
        forms[step] = steps[step - 1].whitening, later
    return forms


@kernel
def _mix_horizons(
    coordinates: FloatArray,
    form: QuadraticForm,
    log_weights: FloatArray,
    weights: FloatArray,
    look_ahead: FloatArray,
) -> float:
    """Set `weights` to the mean over horizons of the normalised weights times exp(`form`).

    `look_ahead` receives the log of their ratio to the filter's weights. Return their ESS.
    """
    (dimension, particle_count), horizon_count = coordinates.shape, len(form.gradient)
    scores, slopes = look_ahead, np.empty(particle_count)
    weights[:] = 0.0
    for horizon in range(horizon_count):
        for particle in range(particle_count):
            scores[particle] = log_weights[particle]
        for first in range(dimension):
            slopes[:] = form.gradient[horizon, first]
            for second in range(first + 1):
                factor = form.precision[horizon, first, second] * (0.5 if first == second else 1.0)
                values = coordinates[second]
                for particle in range(particle_count):
                    slopes[particle] -= factor * values[particle]
            values = coordinates[first]
            for particle in range(particle_count):
                scores[particle] += slopes[particle] * values[particle]
        maximum = compute_max(scores)
        for particle in range(particle_count):
            scores[particle] = exp(scores[particle] - maximum)
        scale = 1.0 / (horizon_count * compute_sum_and_sum_of_squares(scores)[0])
        for particle in range(particle_count):
            weights[particle] += scale * scores[particle]
    for particle in range(particle_count):
        look_ahead[particle] = log(weights[particle]) - log_weights[particle]
    return 1.0 / compute_sum_and_sum_of_squares(weights)[1]


def look_ahead(
    particles: FloatArray, blocks: BlockWeights, policy: LookAheadPolicy, step: int
) -> None:
    """Replace each block's resampling weights by those that `policy` gives for this step."""
    for block, (rows, forms) in enumerate(zip(policy.rows, policy.forms, strict=True)):
        blocks.look_ahead[block] = 0.0
        if step in forms:
            whitening, form = forms[step]
            arrays = blocks.log_weights[block], blocks.weights[block], blocks.look_ahead[block]
            coordinates = np.ascontiguousarray(whitening.to_coordinates(particles[rows]))
            blocks.ess[block] = _mix_horizons(coordinates, form, *arrays)


def approximate_step(
    particles: FloatArray,
    spare: FloatArray,
    log_weights: FloatArray,
    partition: ParticlePartition,
    blocks: BlockWeights,
    policy: LookAheadPolicy,
    increment: float,
    row: FloatArray,
) -> None:
    """Append each block's `StepApproximation` to `policy`. `spare` holds the previous particles."""
    if not increment > -math.inf:
        return
    log_densities = log_weights.reshape(-1, particles.shape[1])
    for block, (rows, steps) in enumerate(zip(policy.rows, policy.approximations, strict=True)):
        whitening, transition = fit_whitening(particles[rows]), None
        children = whitening.to_coordinates(particles[rows])
        if steps and not row[RESTART]:
            parents = spare[rows].take(blocks.ancestors[block], axis=1)
            transition = fit_transition(steps[-1].whitening.to_coordinates(parents), children)
        block_densities = log_densities[partition.stream_blocks == block].sum(axis=0)
        log_density = fit_concave_quadratic(children, block_densities)
        steps.append(StepApproximation(whitening, transition, log_density))


def build_look_ahead_filter(
    propagate: poly.Lens, weigh: poly.Lens, summarise: poly.Lens
) -> poly.Lens:
    """Return the block filter with a first stage, which reads the field `policy`."""
    return poly.sequence(box(look_ahead), build_block_filter(propagate, weigh, summarise))


@poly.cache_on_lens
def build_pilot_filter(propagate: poly.Lens, weigh: poly.Lens) -> poly.Lens:
    """Return the look-ahead filter that records the approximations for `learn_policy`."""
    return build_look_ahead_filter(propagate, weigh, box(approximate_step))
