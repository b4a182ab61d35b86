"""Scalar samplers of continuous distributions. Invalid parameters give NaN.

Normal variates use the Box–Muller transform, and gamma variates the rejection method of Marsaglia
and Tsang (2000).
"""

import math

import numpy as np

from polyfilter.compiler import inline
from polyfilter.compiler.elementary import log
from polyfilter.random.special import compute_sine, divide_ieee, log1p
from polyfilter.random.streams import draw_half_word, draw_refined_uniform, split, uniform

PENDING_DRAW = -1.0
"""The result of a rejected attempt. An accepted one is positive."""

NORMAL_PAIR_DISTANCE = 32
"""A power of 2, so that each coordinate of the Box–Muller points fills whole vectors."""


@inline
def draw_uniform(key: int, particle_index: int, low: float, high: float) -> float:
    """Return a uniform variate between `low` and `high`."""
    width = high - low
    value = low + width * uniform(key, particle_index)
    return value if width >= 0.0 else math.nan


@inline
def draw_exponential(key: int, particle_index: int, rate: float) -> float:
    """Return an exponential variate with mean `1 / rate`, by inversion."""
    value = -log(uniform(key, particle_index)) / rate
    return value if rate > 0.0 else math.nan


@inline
def draw_standard_normal(key: int, particle_index: int) -> float:
    """Return a standard normal variate.

    Particles `NORMAL_PAIR_DISTANCE` apart are the coordinates of one point. A half word, less its
    sign, starts the uniform variate of the radius. Another selects an angle in a half-plane, and
    its last bit selects the half-plane.
    """
    offset = particle_index & (NORMAL_PAIR_DISTANCE - 1)
    pair = (particle_index >> 1 & -NORMAL_PAIR_DISTANCE) + offset
    radius_bits = draw_half_word(split(key, 0), pair) & 0x7FFFFFFF
    angle_bits = draw_half_word(split(key, 1), pair)
    radius = np.sqrt(-2.0 * log((radius_bits + uniform(split(key, 2), pair)) * 2.0**-31))
    angle = (angle_bits | 1) * (math.pi * 2.0**-32)
    is_second = particle_index & NORMAL_PAIR_DISTANCE != 0
    coordinate: float = radius * compute_sine(angle if is_second else 0.5 * math.pi - abs(angle))
    return coordinate if is_second | (angle_bits & 1 == 0) else -coordinate


@inline
def compute_gamma_centre(shape: float) -> float:
    """Return Marsaglia and Tsang's d, or NaN for an invalid `shape`.

    A `shape` below 1 is boosted to `shape + 1`, which `compute_gamma_log_correction` undoes.
    """
    centre = (shape + 1.0 if shape < 1.0 else shape) - 1.0 / 3.0
    return centre if (shape >= 0.0) & (shape < 1e300) else math.nan


@inline
def compute_gamma_spread(centre: float) -> float:
    """Return Marsaglia and Tsang's c, the sd of the cube root of a candidate over `centre`."""
    return divide_ieee(1.0, np.sqrt(9.0 * centre))


@inline
def compute_gamma_candidate(step: float, centre: float) -> float:
    """Return the candidate for `step`, which is a normal variate times the spread."""
    return centre * ((1.0 + step) * (1.0 + step) * (1.0 + step))


@inline
def accept_gamma_candidate(key: int, particle_index: int, step: float, centre: float) -> float:
    """Return the candidate for `step`, or `PENDING_DRAW` if the stream `key` rejects it."""
    log_bound = 3.0 * centre * (log1p(step) - step * (1.0 - step * (0.5 - step * (1.0 / 3.0))))
    is_accepted = log(draw_refined_uniform(key, particle_index)) < log_bound
    return compute_gamma_candidate(step, centre) if is_accepted else PENDING_DRAW


@inline
def attempt_gamma_draw(key: int, particle_index: int, centre: float) -> float:
    """Run one Marsaglia–Tsang rejection round. Return a gamma variate or `PENDING_DRAW`."""
    step = draw_standard_normal(split(key, 0), particle_index) * compute_gamma_spread(centre)
    return accept_gamma_candidate(split(key, 1), particle_index, step, centre)


@inline
def compute_gamma_log_correction(variate: float, shape: float) -> float:
    """Return log(`variate`) / `shape` for a uniform `variate` if `shape` < 1, and otherwise 0.

    Its exponential turns a gamma variate of `shape + 1` into one of `shape`.
    """
    log_correction = log(variate) / abs(shape)
    return log_correction if shape < 1.0 else 0.0


@inline
def draw_boosted_gamma(key: int, particle_index: int, shape: float) -> tuple[float, float]:
    """Return (x, c), where x exp(c) is a unit-scale gamma variate, which may underflow."""
    centre, variate, round_index = compute_gamma_centre(shape), PENDING_DRAW, 0
    while variate < 0.0 and centre > 0.0:
        variate = attempt_gamma_draw(split(split(key, 1), round_index), particle_index, centre)
        round_index += 1
    log_correction = compute_gamma_log_correction(uniform(split(key, 0), particle_index), shape)
    return variate if centre > 0.0 else math.nan, log_correction
