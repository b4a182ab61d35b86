"""Block samplers of continuous distributions. `samplers` describes their common signature."""

import math

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu.gamma_draws import draw_boosted_gamma_block
from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.normal_draws import fill_standard_normal_draws
from polyfilter.backends.cpu.scratch_arrays import allocate_float_block
from polyfilter.compiler import leaf
from polyfilter.compiler.elementary import exp
from polyfilter.random.continuous import draw_exponential, draw_uniform
from polyfilter.random.special import divide_ieee
from polyfilter.random.streams import split


@leaf
def draw_uniform_block(
    key: int, first_particle: int, out: FloatArray, low: FloatArray, high: FloatArray
) -> None:
    """Fill `out` with uniform variates between `low` and `high`."""
    for lane in range(len(out)):
        out[lane] = draw_uniform(key, first_particle + lane, low[lane], high[lane])


@leaf
def draw_exponential_block(
    key: int, first_particle: int, out: FloatArray, rate: FloatArray
) -> None:
    """Fill `out` with exponential variates of mean `1 / rate`."""
    for lane in range(len(out)):
        out[lane] = draw_exponential(key, first_particle + lane, rate[lane])


@leaf
def draw_normal_block(
    key: int, first_particle: int, out: FloatArray, mean: FloatArray, sd: FloatArray
) -> None:
    """Fill `out` with normal variates."""
    variates = allocate_float_block()
    start = fill_standard_normal_draws(key, first_particle, len(out), variates)
    for lane in range(len(out)):
        value = mean[lane] + sd[lane] * variates[np.uint64(start + lane)]
        out[lane] = value if sd[lane] >= 0.0 else math.nan


@leaf
def draw_log_normal_block(
    key: int, first_particle: int, out: FloatArray, mean_log: FloatArray, sd_log: FloatArray
) -> None:
    """Fill `out` with variates whose log is normal(mean_log, sd_log)."""
    draw_normal_block(key, first_particle, out, mean_log, sd_log)
    for lane in range(len(out)):
        out[lane] = exp(out[lane])


@leaf
def draw_gamma_block(
    key: int, first_particle: int, out: FloatArray, shape: FloatArray, scale: FloatArray
) -> None:
    """Fill `out` with gamma variates of mean `shape * scale`."""
    variates, log_correction = allocate_float_block(), allocate_float_block()
    if draw_boosted_gamma_block(key, first_particle, len(out), variates, log_correction, shape):
        for lane in range(len(out)):
            variates[lane] *= exp(log_correction[lane])
    interleave_preceding_loops()
    for lane in range(len(out)):
        value = variates[lane] * scale[lane]
        out[lane] = value if scale[lane] >= 0.0 else math.nan


@leaf
def draw_beta_block(
    key: int, first_particle: int, out: FloatArray, a: FloatArray, b: FloatArray
) -> None:
    """Fill `out` with beta(a, b) variates, from the ratio of two gamma variates."""
    log_correction_a, log_correction_b = allocate_float_block(), allocate_float_block()
    gamma_a, gamma_b, n_lanes = allocate_float_block(), allocate_float_block(), len(out)
    draw_boosted_gamma_block(split(key, 0), first_particle, n_lanes, gamma_a, log_correction_a, a)
    draw_boosted_gamma_block(split(key, 1), first_particle, n_lanes, gamma_b, log_correction_b, b)
    for lane in range(n_lanes):
        correction = exp(log_correction_b[lane] - log_correction_a[lane])
        out[lane] = divide_ieee(1.0, 1.0 + gamma_b[lane] / gamma_a[lane] * correction)
