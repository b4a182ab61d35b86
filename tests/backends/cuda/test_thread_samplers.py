"""A GPU thread must make the draws of the CPU's block samplers, which are tested against SciPy."""

import math
from functools import cache
from inspect import signature

import numpy as np
import pytest

from polyfilter.backends.cpu.samplers import BLOCK_SAMPLERS
from polyfilter.backends.cuda.kernel_abi import FilterBatch
from polyfilter.backends.cuda.samplers import THREAD_SAMPLERS
from polyfilter.compiler import BLOCK_SIZE, load_source

KEY = 12345
COUNT_SAMPLERS = "binomial", "departures", "poisson"
# Each parameter is log-uniform between two limits.
RANGES = {
    "beta": [(0.05, 100), (0.05, 100)],
    "beta_binomial": [(1, 1e3), (0.1, 10), (0.1, 10)],
    "binomial": [(1, 1e5), (1e-4, 1)],
    "departures": [(1, 1e10), (1e-10, 5)],
    "exponential": [(1e-3, 1e3)],
    "gamma": [(0.02, 1e4), (0.1, 10)],
    "log_normal": [(0.1, 5), (0.1, 2)],
    "negative_binomial": [(0.1, 1e3), (0.1, 100)],
    "normal": [(0.1, 10), (0.1, 10)],
    "poisson": [(1e-2, 1e5)],
    "rounded_normal": [(0.1, 100), (0.1, 10)],
    "standard_normal": [],
    "uniform": [(0.1, 1), (1, 10)],
}


@cache
def build_kernel(name):
    """Return a kernel that draws into row 0 of the particles, from parameters in the next rows."""
    draw, derive_keys, _ = THREAD_SAMPLERS[name]
    arguments = "".join(
        f", batch.particles[{row} * batch.particle_count + item]"
        for row in range(1, len(signature(draw).parameters) - 1)
    )
    source = (
        "def draw_all(filter_index, item, batch):\n"
        f"    batch.particles[item] = draw(derive_keys({KEY}), item{arguments})\n"
    )
    return load_source(source, {"draw": draw, "derive_keys": derive_keys}).draw_all


def draw_on_both(device, name, parameters, size):
    """Return the draws of `device` and of the CPU, for `parameters` (parameters, size)."""
    table, expected = np.vstack([np.zeros(size), *parameters]), np.empty(size)
    for start in range(0, size, BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        BLOCK_SAMPLERS[name](KEY, start, expected[block], *(row[block] for row in table[1:]))
    address = device.reserve_memory(table.nbytes)
    device.upload_array(address, table)
    device.launch_kernel(build_kernel(name), FilterBatch(1, size, particles=address), size)
    device.download_array(address, table[0])
    return table[0], expected


def draw_parameters(name, size):
    generator = np.random.default_rng(1)
    parameters = [np.exp(generator.uniform(*np.log(limits), size)) for limits in RANGES[name]]
    if name in ("binomial", "departures", "beta_binomial"):
        parameters[0] = np.floor(parameters[0])
    return parameters


def test_every_block_sampler_has_a_thread_sampler():
    assert THREAD_SAMPLERS.keys() == BLOCK_SAMPLERS.keys() == RANGES.keys()


@pytest.mark.parametrize("size", [200_000, pytest.param(5_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", COUNT_SAMPLERS)
def test_counts_equal_those_of_the_cpu(device, name, size):
    actual, expected = draw_on_both(device, name, draw_parameters(name, size), size)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", [name for name in RANGES if name not in COUNT_SAMPLERS])
def test_other_draws_equal_those_of_the_cpu_to_single_precision(device, name):
    actual, expected = draw_on_both(device, name, draw_parameters(name, 50_000), 50_000)
    # Only the later rounds of a gamma differ, whose normal variates the CPU computes in float64.
    assert np.mean(actual == expected) > (0.9 if name in ("gamma", "beta") else 0.9999)
    assert np.mean(np.isclose(actual, expected, rtol=1e-4, atol=0)) > 0.9999


@pytest.mark.parametrize("name", RANGES)
def test_extreme_parameters_give_the_results_of_the_cpu(device, name):
    extremes = math.nan, math.inf, -math.inf, -1.0, 0.0, 0.5, 1.0, 2.5, 1e15, 1e300
    size = len(extremes) ** len(RANGES[name])
    parameters = [grid.ravel() for grid in np.meshgrid(*[extremes] * len(RANGES[name]))]
    actual, expected = draw_on_both(device, name, parameters, size)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
