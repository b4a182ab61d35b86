"""The table of samplers for one thread, which make the draws of `backends.cpu.samplers`.

Each is `draw(keys, particle_index, *parameters)`, where `keys` is a tuple that `derive_keys`
computes from the draw's key. All particles share it, so a step computes it only once.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from polyfilter.backends.cuda.continuous_draws import (
    derive_normal_keys,
    derive_round_keys,
    draw_boosted_gamma,
    draw_standard_normal,
)
from polyfilter.backends.cuda.count_draws import draw_count
from polyfilter.compiler import inline
from polyfilter.compiler.elementary import exp
from polyfilter.random import continuous
from polyfilter.random.counts import compute_binomial_mean, fold_probability, validate_poisson_mean
from polyfilter.random.densities import MAX_NEGATIVE_BINOMIAL_SIZE
from polyfilter.random.special import EXPM1_SERIES_LIMIT, compute_expm1_series, divide_ieee
from polyfilter.random.streams import split, uniform

type Keys = Any
"""A tuple of int64."""


class ThreadSampler(NamedTuple):
    """A sampler, and the kernel that derives its `key_count` keys."""

    draw: Callable[..., float]
    derive_keys: Callable[[int], Keys]
    key_count: int


@inline
def _keep_key(key: int) -> Keys:
    return (key,)


@inline
def _split_key(key: int) -> Keys:
    """Return the two substreams of `key`, for the two stages of a mixture."""
    return split(key, 0), split(key, 1)


@inline
def _derive_gamma_keys(key: int) -> Keys:
    """Return the keys of a small shape's correction, of all rounds, and of the first two."""
    rounds_key = split(key, 1)
    return _split_key(key) + derive_round_keys(rounds_key, 0) + derive_round_keys(rounds_key, 1)


@inline
def _draw_uniform(keys: Keys, index: int, low: float, high: float) -> float:
    return continuous.draw_uniform(keys[0], index, low, high)


@inline
def _draw_exponential(keys: Keys, index: int, rate: float) -> float:
    return continuous.draw_exponential(keys[0], index, rate)


@inline
def _draw_normal(keys: Keys, index: int, mean: float, sd: float) -> float:
    return mean + (sd if sd >= 0.0 else math.nan) * draw_standard_normal(keys, index)


@inline
def _draw_log_normal(keys: Keys, index: int, mean_log: float, sd_log: float) -> float:
    return exp(_draw_normal(keys, index, mean_log, sd_log))


@inline
def _draw_rounded_normal(keys: Keys, index: int, mean: float, sd: float) -> float:
    value = _draw_normal(keys, index, mean, sd)
    return 0.0 if value < 0.5 else np.floor(value + 0.5)


@inline
def _draw_gamma_factors(keys: Keys, index: int, shape: float) -> tuple[float, float]:
    """Return x and y such that x exp(y), whose factor may underflow, is a unit-scale gamma."""
    first_keys, second_keys = keys[2:6], keys[6:10]
    variate = draw_boosted_gamma(keys[1], first_keys, second_keys, index, shape)
    if shape < 1.0:
        return variate, continuous.compute_gamma_log_correction(uniform(keys[0], index), shape)
    return variate, 0.0


@inline
def _draw_gamma(keys: Keys, index: int, shape: float, scale: float) -> float:
    variate, log_correction = _draw_gamma_factors(keys, index, shape)
    if shape < 1.0:
        variate *= exp(log_correction)
    return variate * (scale if scale >= 0.0 else math.nan)


@inline
def _draw_beta(keys: Keys, index: int, a: float, b: float) -> float:
    gamma_a, log_correction_a = _draw_gamma_factors(_derive_gamma_keys(keys[0]), index, a)
    gamma_b, log_correction_b = _draw_gamma_factors(_derive_gamma_keys(keys[1]), index, b)
    return divide_ieee(1.0, 1.0 + gamma_b / gamma_a * exp(log_correction_b - log_correction_a))


@inline
def _draw_binomial(keys: Keys, index: int, n: float, p: float) -> float:
    folded_p = fold_probability(p)
    count = draw_count(keys[0], index, compute_binomial_mean(n, folded_p), folded_p)
    return n - count if p > 0.5 else count


@inline
def _draw_departures(keys: Keys, index: int, n: float, exposure: float) -> float:
    # This is `expm1`, with a branch that most warps take together.
    p = -compute_expm1_series(-exposure)
    if not abs(exposure) < EXPM1_SERIES_LIMIT:
        p = 1.0 - exp(-exposure)
    return _draw_binomial(keys, index, n, p)


@inline
def _draw_poisson(keys: Keys, index: int, mean: float) -> float:
    return draw_count(keys[0], index, validate_poisson_mean(mean), 0.0)


@inline
def _draw_negative_binomial(keys: Keys, index: int, mean: float, size: float) -> float:
    shape = MAX_NEGATIVE_BINOMIAL_SIZE if size > MAX_NEGATIVE_BINOMIAL_SIZE else size
    scale = mean / (shape if shape > 0.0 else 1.0)
    poisson_mean = _draw_gamma(_derive_gamma_keys(keys[0]), index, shape, scale)
    return _draw_poisson((keys[1],), index, poisson_mean)


@inline
def _draw_beta_binomial(keys: Keys, index: int, n: float, a: float, b: float) -> float:
    return _draw_binomial((keys[1],), index, n, _draw_beta(_split_key(keys[0]), index, a, b))


THREAD_SAMPLERS = {
    "beta": ThreadSampler(_draw_beta, _split_key, 2),
    "beta_binomial": ThreadSampler(_draw_beta_binomial, _split_key, 2),
    "binomial": ThreadSampler(_draw_binomial, _keep_key, 1),
    "departures": ThreadSampler(_draw_departures, _keep_key, 1),
    "exponential": ThreadSampler(_draw_exponential, _keep_key, 1),
    "gamma": ThreadSampler(_draw_gamma, _derive_gamma_keys, 10),
    "log_normal": ThreadSampler(_draw_log_normal, derive_normal_keys, 3),
    "negative_binomial": ThreadSampler(_draw_negative_binomial, _split_key, 2),
    "normal": ThreadSampler(_draw_normal, derive_normal_keys, 3),
    "poisson": ThreadSampler(_draw_poisson, _keep_key, 1),
    "rounded_normal": ThreadSampler(_draw_rounded_normal, derive_normal_keys, 3),
    "standard_normal": ThreadSampler(draw_standard_normal, derive_normal_keys, 3),
    "uniform": ThreadSampler(_draw_uniform, _keep_key, 1),
}
"""By distribution name. Invalid parameters give NaN."""
