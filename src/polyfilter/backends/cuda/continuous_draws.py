"""One thread's normal and gamma variates, from the scalar steps of the CPU's block samplers."""

import math

import numpy as np

from polyfilter.backends.cpu import normal_draws
from polyfilter.backends.cpu.gamma_draws import is_outside_squeeze
from polyfilter.backends.cpu.single_precision import (
    HALF,
    ONE,
    compute_single_log,
    convert_to_singles,
)
from polyfilter.backends.cuda.intrinsics import prevent_inlining
from polyfilter.compiler import inline, kernel
from polyfilter.random import continuous
from polyfilter.random.continuous import NORMAL_PAIR_DISTANCE
from polyfilter.random.streams import draw_bits, draw_half_word, split

type NormalKeys = tuple[int, int, int]
"""The key of a draw, and its substreams for the radius and the angle."""

type RoundKeys = tuple[int, int, int, int]
"""The `NormalKeys` of a gamma candidate, and the key of its acceptance test."""

_UNIFORM_SCALE, _THIRD, _THREE = convert_to_singles(2**-32, 1 / 3, 3.0)
# Relative to the terms of the acceptance test, this exceeds their float32 rounding errors.
_ACCEPTANCE_MARGIN = np.float32(4e-6)
# The later digits of a smaller uniform variate could change its log by more than the margin.
_MIN_DECISIVE_VARIATE = np.float32(2**-12)


@inline
def derive_normal_keys(key: int) -> NormalKeys:
    """Return the keys that `draw_standard_normal` takes for the stream `key`."""
    return key, split(key, 0), split(key, 1)


@kernel
def _draw_tail_normal(key: int, particle_index: int) -> float:
    """Return a normal variate in float64, for the few whose radius needs more bits."""
    prevent_inlining()
    return continuous.draw_standard_normal(key, particle_index)


@inline
def draw_standard_normal(keys: NormalKeys, particle_index: int) -> float:
    """Return the variate that `normal_draws.fill_standard_normal_draws` gives the particle."""
    offset = particle_index & (NORMAL_PAIR_DISTANCE - 1)
    pair = (particle_index >> 1 & -NORMAL_PAIR_DISTANCE) + offset
    radius_bits = draw_half_word(keys[1], pair) & 0x7FFFFFFF
    if radius_bits < normal_draws.TAIL_BITS_LIMIT:
        return _draw_tail_normal(keys[0], particle_index)
    x, y = normal_draws.compute_direction(draw_half_word(keys[2], pair))
    coordinate = y if particle_index & NORMAL_PAIR_DISTANCE else x
    return np.float64(normal_draws.compute_radius(radius_bits)) * coordinate  # type: ignore[no-any-return]


@inline
def draw_normal_pair(key: int, counter: int) -> tuple[float, float]:
    """Return two standard normal variates from one word. Their tails end at 6.6."""
    word = draw_bits(key, counter)
    radius = normal_draws.compute_radius(np.int64(word >> np.uint64(33)))
    x, y = normal_draws.compute_direction(np.int32(np.uint32(word)))  # type: ignore[arg-type]
    return np.float64(radius * x), np.float64(radius * y)


@inline
def derive_round_keys(rounds_key: int, round_index: int) -> RoundKeys:
    """Return the keys of one rejection round of a gamma variate."""
    round_key = split(rounds_key, round_index)
    normal_key, radius_key, angle_key = derive_normal_keys(split(round_key, 0))
    return normal_key, radius_key, angle_key, split(round_key, 1)


@kernel
def _is_accepted_in_double_precision(
    key: int, particle_index: int, step: float, centre: float
) -> bool:
    """Return whether the full test accepts the gamma candidate for `step`."""
    prevent_inlining()
    return continuous.accept_gamma_candidate(key, particle_index, step, centre) >= 0.0


@inline
def _is_accepted(key: int, particle_index: int, step: float, centre: float) -> bool:
    """Return whether the gamma candidate for `step` is accepted, in float32 if that is certain."""
    half_word = draw_half_word(key, particle_index)
    if not is_outside_squeeze(half_word, step, centre):
        return True
    if step <= -1.0:
        return False
    variate = np.float32(np.uint32(half_word)) * _UNIFORM_SCALE
    single_step, scale = np.float32(step), _THREE * np.float32(centre)
    log_base = compute_single_log(np.float32(1.0 + step))
    cubic = single_step * (ONE - single_step * (HALF - single_step * _THIRD))
    log_variate = compute_single_log(variate)
    excess = scale * (log_base - cubic) - log_variate
    magnitude = scale * (ONE + abs(log_base) + abs(cubic)) + ONE - log_variate
    if (abs(excess) > _ACCEPTANCE_MARGIN * magnitude) & (variate > _MIN_DECISIVE_VARIATE):
        return bool(excess > 0.0)
    return _is_accepted_in_double_precision(key, particle_index, step, centre)


@inline
def draw_boosted_gamma(
    rounds_key: int,
    first_keys: RoundKeys,
    second_keys: RoundKeys,
    particle_index: int,
    shape: float,
) -> float:
    """Return a unit-scale gamma variate of `shape`, or of `shape + 1` if that is below 1.

    Most warps need a second round, so its keys are precomputed too.
    """
    centre = continuous.compute_gamma_centre(shape)
    spread, keys, round_index = continuous.compute_gamma_spread(centre), first_keys, 0
    while not math.isnan(centre):
        step = draw_standard_normal((keys[0], keys[1], keys[2]), particle_index) * spread
        if _is_accepted(keys[3], particle_index, step, centre):
            return continuous.compute_gamma_candidate(step, centre)
        round_index += 1
        keys = second_keys if round_index == 1 else derive_round_keys(rounds_key, round_index)
    return math.nan
