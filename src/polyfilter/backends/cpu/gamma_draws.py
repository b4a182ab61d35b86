"""Marsaglia and Tsang's gamma sampler, for a block of particles.

A squeeze without logarithms accepts over 90% of the first candidates in one pass. The other lanes
are gathered into dense arrays for the full test, and again for each later round. The draws are
those of `random.continuous.draw_boosted_gamma`, but for the rounding of the first normal variate.
"""

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu.lane_selection import are_lanes_equal, select_signed_lanes
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.normal_draws import fill_standard_normal_draws
from polyfilter.backends.cpu.random_bits import fill_half_words
from polyfilter.backends.cpu.scratch_arrays import (
    allocate_float_block,
    allocate_half_word_block,
    allocate_index_block,
)
from polyfilter.compiler import inline, leaf
from polyfilter.compiler.lanes import LANE_COUNT
from polyfilter.random.continuous import (
    PENDING_DRAW,
    accept_gamma_candidate,
    attempt_gamma_draw,
    compute_gamma_candidate,
    compute_gamma_centre,
    compute_gamma_log_correction,
    compute_gamma_spread,
)
from polyfilter.random.streams import split, uniform

# Each round accepts over 90% of the lanes, so none exhausts these.
_MAX_ROUND_COUNT = 100


@inline
def is_outside_squeeze(half_word: int, step: float, centre: float) -> bool:
    """Return whether the uniform variate that starts with `half_word` may reject `step`.

    The log of the acceptance probability is at least -3/4 `centre` `step`⁴ / min(1, 1 + `step`).
    """
    # This is the least distance from 1 that the later digits allow.
    distance = np.int32(half_word ^ 0x7FFFFFFF) * (2.0**-32 / 0.75) + 0.5 / 0.75
    square = step * step
    return bool(distance * (1.0 + step if step < 0.0 else 1.0) <= centre * square * square)


@leaf
def _resolve_pending_draws(
    key: int,
    first_particle: int,
    lanes: IntArray,
    n_pending: int,
    steps: FloatArray,
    centres: FloatArray,
    variates: FloatArray,
) -> None:
    """Set `variates` at the first `n_pending` of `lanes`, whose first candidates have `steps`."""
    indices, results = allocate_index_block(), allocate_float_block()
    gathered_centres = allocate_float_block()
    for round_index in range(_MAX_ROUND_COUNT):
        if n_pending == 0:
            return
        # Repeating a lane to fill the last vector costs less than a scalar remainder loop.
        n_padded = (n_pending + LANE_COUNT - 1) & -LANE_COUNT
        for rank in range(n_padded):
            lane = lanes[min(rank, n_pending - 1)]
            indices[rank] = first_particle + lane
            results[rank], gathered_centres[rank] = steps[lane], centres[lane]
        round_key = split(key, round_index)
        if round_index == 0:
            for rank in range(n_padded):
                results[rank] = accept_gamma_candidate(
                    split(round_key, 1), indices[rank], results[rank], gathered_centres[rank]
                )
        else:
            for rank in range(n_padded):
                results[rank] = attempt_gamma_draw(round_key, indices[rank], gathered_centres[rank])
        n_attempts, n_pending = n_pending, 0
        for rank in range(n_attempts):
            lane = lanes[rank]
            variates[lane], lanes[n_pending] = results[rank], lane
            n_pending += results[rank] < 0.0


@leaf
def draw_boosted_gamma_block(
    key: int,
    first_particle: int,
    n_lanes: int,
    variates: FloatArray,
    log_correction: FloatArray,
    shape: FloatArray,
) -> bool:
    """Draw unit-scale gamma variates as `variates * exp(log_correction)`, which may underflow.

    Both arrays come from `allocate_float_block`. Return whether any `shape` is below 1. If none is,
    `log_correction` is all zeros.
    """
    centres, steps, normals = allocate_float_block(), allocate_float_block(), allocate_float_block()
    bits, pending_lanes = allocate_half_word_block(), allocate_index_block()
    if n_lanes and are_lanes_equal(shape, n_lanes):
        centre = compute_gamma_centre(shape[0])
        any_boosted, spread = shape[0] < 1.0, compute_gamma_spread(centre)
        for lane in range(n_lanes):
            centres[lane], steps[lane] = centre, spread
    else:
        any_boosted = False
        for lane in range(n_lanes):
            centres[lane] = compute_gamma_centre(shape[lane])
            steps[lane] = compute_gamma_spread(centres[lane])
            any_boosted |= shape[lane] < 1.0
    rounds_key = split(key, 1)
    start = fill_standard_normal_draws(
        split(split(rounds_key, 0), 0), first_particle, n_lanes, normals
    )
    fill_half_words(split(split(rounds_key, 0), 1), first_particle, n_lanes, bits)
    for lane in range(n_lanes):
        steps[lane] *= normals[np.uint64(start + lane)]
        candidate = compute_gamma_candidate(steps[lane], centres[lane])
        is_pending = is_outside_squeeze(bits[lane], steps[lane], centres[lane])
        # A NaN may have its sign bit set, which would mark it as pending.
        variates[lane] = PENDING_DRAW if is_pending else abs(candidate)
    if any_boosted:
        # One loop would be bound by the latency of a hash and then a logarithm.
        for lane in range(n_lanes):
            log_correction[lane] = uniform(split(key, 0), first_particle + lane)
        for lane in range(n_lanes):
            log_correction[lane] = compute_gamma_log_correction(log_correction[lane], shape[lane])
    else:
        for lane in range(n_lanes):
            log_correction[lane] = 0.0
    interleave_preceding_loops()
    n_pending = select_signed_lanes(variates, n_lanes, pending_lanes)
    _resolve_pending_draws(
        rounds_key, first_particle, pending_lanes, n_pending, steps, centres, variates
    )
    return bool(any_boosted)
