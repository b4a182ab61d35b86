"""Block samplers of count distributions. `samplers` describes their common signature.

Binomial and Poisson counts are drawn by `inversion`, and the others are mixtures of those.
"""

import math

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu.continuous_samplers import (
    draw_beta_block,
    draw_gamma_block,
    draw_normal_block,
)
from polyfilter.backends.cpu.inversion import draw_count_block
from polyfilter.backends.cpu.lane_selection import are_lanes_equal, are_lanes_within
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.moderate_binomials import try_moderate_binomials
from polyfilter.backends.cpu.scratch_arrays import allocate_float_block
from polyfilter.compiler import leaf
from polyfilter.random.counts import compute_binomial_mean, fold_probability, validate_poisson_mean
from polyfilter.random.densities import MAX_NEGATIVE_BINOMIAL_SIZE
from polyfilter.random.special import EXPM1_SERIES_LIMIT, compute_expm1_series, expm1
from polyfilter.random.streams import split

_MAX_SERIES_EXPOSURE = math.nextafter(EXPM1_SERIES_LIMIT, 0.0)


@leaf
def draw_binomial_block(
    key: int, first_particle: int, out: FloatArray, n: FloatArray, p: FloatArray
) -> None:
    """Fill `out` with the numbers of successes in `n` trials of probability `p`."""
    if not try_moderate_binomials(key, first_particle, out, n, p, False):
        means, folded_p = allocate_float_block(), allocate_float_block()
        for lane in range(len(out)):
            folded_p[lane] = fold_probability(p[lane])
            means[lane] = compute_binomial_mean(n[lane], folded_p[lane])
        draw_count_block(key, first_particle, out, means, folded_p)
    for lane in range(0 if are_lanes_within(p, len(out), 0.5) else len(out)):
        # Unlike a choice between two counts, this compiles to no masked store.
        trials = n[lane]
        out[lane] = abs((trials if p[lane] > 0.5 else 0.0) - out[lane])
    interleave_preceding_loops()


@leaf
def draw_departures_block(
    key: int, first_particle: int, out: FloatArray, n: FloatArray, exposure: FloatArray
) -> None:
    """Fill `out` with binomial(n, 1 - exp(-exposure)) variates. `exposure` is hazard × step."""
    n_lanes, p = len(out), allocate_float_block()
    if n_lanes == 0 or try_moderate_binomials(key, first_particle, out, n, exposure, True):
        return
    if are_lanes_equal(exposure, n_lanes):
        shared_p = -expm1(-exposure[0])
        for lane in range(n_lanes):
            p[lane] = shared_p
    elif are_lanes_within(exposure, n_lanes, _MAX_SERIES_EXPOSURE):
        for lane in range(n_lanes):
            p[lane] = -compute_expm1_series(-exposure[lane])
    else:
        for lane in range(n_lanes):
            p[lane] = -expm1(-exposure[lane])
    interleave_preceding_loops()
    draw_binomial_block(key, first_particle, out, n, p)


@leaf
def draw_poisson_block(key: int, first_particle: int, out: FloatArray, mean: FloatArray) -> None:
    """Fill `out` with Poisson variates."""
    means, zeros = allocate_float_block(), allocate_float_block()
    for lane in range(len(out)):
        means[lane], zeros[lane] = validate_poisson_mean(mean[lane]), 0.0
    draw_count_block(key, first_particle, out, means, zeros)


@leaf
def draw_negative_binomial_block(
    key: int, first_particle: int, out: FloatArray, mean: FloatArray, size: FloatArray
) -> None:
    """Fill `out` with gamma–Poisson mixture variates, of variance `mean + mean² / size`."""
    shape, scale = allocate_float_block(), allocate_float_block()
    poisson_mean = allocate_float_block()[: len(out)]
    for lane in range(len(out)):
        shape[lane] = (
            MAX_NEGATIVE_BINOMIAL_SIZE if size[lane] > MAX_NEGATIVE_BINOMIAL_SIZE else size[lane]
        )
        scale[lane] = mean[lane] / (shape[lane] if shape[lane] > 0.0 else 1.0)
    draw_gamma_block(split(key, 0), first_particle, poisson_mean, shape, scale)
    draw_poisson_block(split(key, 1), first_particle, out, poisson_mean)


@leaf
def draw_beta_binomial_block(
    key: int, first_particle: int, out: FloatArray, n: FloatArray, a: FloatArray, b: FloatArray
) -> None:
    """Fill `out` with binomial(n, p) variates, where p ~ beta(a, b)."""
    p = allocate_float_block()[: len(out)]
    draw_beta_block(split(key, 0), first_particle, p, a, b)
    draw_binomial_block(split(key, 1), first_particle, out, n, p)


@leaf
def draw_rounded_normal_block(
    key: int, first_particle: int, out: FloatArray, mean: FloatArray, sd: FloatArray
) -> None:
    """Fill `out` with normal variates rounded to the nearest non-negative integer."""
    draw_normal_block(key, first_particle, out, mean, sd)
    for lane in range(len(out)):
        out[lane] = 0.0 if out[lane] < 0.5 else np.floor(out[lane] + 0.5)
