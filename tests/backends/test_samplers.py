import math
from itertools import product

import numpy as np
import pytest
from scipy import stats

from polyfilter.backends.cpu.samplers import BLOCK_SAMPLERS
from polyfilter.compiler import BLOCK_SIZE
from polyfilter.random import counts
from polyfilter.random.special import EXPM1_SERIES_LIMIT
from polyfilter.random.streams import derive

# With under 400 goodness-of-fit tests, correct samplers fail one with probability under 0.004.
SIGNIFICANCE = 1e-5
THRESHOLD = counts.MAX_SEARCH_MEAN


def draw_sample(name, arguments, size):
    key, out = (
        derive(1, name, *(float(np.ravel(argument)[0]) for argument in arguments)),
        np.empty(size),
    )
    columns = [np.broadcast_to(argument, size).astype(float) for argument in arguments]
    for start in range(0, size, BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        BLOCK_SAMPLERS[name](key, start, out[block], *(column[block] for column in columns))
    return out


def compute_fit_p_value(draws, distribution):
    """Return the p-value of a chi-squared test, on bins that extend far into both tails."""
    tail = np.geomspace(20 / len(draws), 0.01, 8)
    edges = np.unique(
        distribution.ppf(np.concatenate([tail, np.linspace(0.02, 0.98, 150), 1 - tail]))
    )
    edges = edges[(np.abs(edges) > 1e-300) | (edges == 0) & hasattr(distribution, "pmf")]
    edges = edges[distribution.sf(edges) * len(draws) > 5]
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(draws)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert len(expected) > 1
    return stats.chisquare(observed, expected).pvalue


def build_rounded_normal(mean, sd):
    values = np.arange(int(mean + 10 * sd))
    masses = np.diff(stats.norm.cdf(values + 0.5, mean, sd), prepend=0)
    return stats.rv_discrete(values=(values, masses))


REFERENCE_DISTRIBUTIONS = {
    "binomial": stats.binom,
    "departures": lambda n, exposure: stats.binom(n, -math.expm1(-exposure)),
    "poisson": stats.poisson,
    "negative_binomial": lambda mean, size: stats.nbinom(size, size / (size + mean)),
    "beta_binomial": stats.betabinom,
    "rounded_normal": build_rounded_normal,
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "beta": stats.beta,
    "normal": stats.norm,
    "log_normal": lambda mean, sd: stats.lognorm(sd, scale=math.exp(mean)),
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "uniform": lambda low, high: stats.uniform(low, high - low),
}
MEANS = (
    0.002,
    0.7,
    counts.MIN_EXPANSION_MEAN,
    5.9,
    12,
    THRESHOLD - 1e-9,
    THRESHOLD,
    THRESHOLD + 7.3,
    400,
)
REGIMES = {
    "binomial": [
        *product(
            (1, 2, 17, 2 * THRESHOLD - 1, 2 * THRESHOLD, 3000), (0.01, 0.5, 0.5 + 1e-12, 0.97)
        ),
        *((n, mean / n) for n, mean in product((1000, 1e10), MEANS)),
        *((1e10, 1 - mean / 1e10) for mean in (3, 100)),
        (1e10, 0.3),
        (1e10, 0.5),
        (1e15, 0.2),
    ],
    "departures": [
        *product((1, 17, 114, 3000), (0.01, EXPM1_SERIES_LIMIT - 1e-9, EXPM1_SERIES_LIMIT, 4)),
        *((1e10, mean / 1e10) for mean in MEANS),
    ],
    "poisson": [(mean,) for mean in (*MEANS, 1e5, 1e10)],
    "negative_binomial": [*product((0.5, 45, 1e10), (0.2, 1, 30)), (45, 1e9)],
    "beta_binomial": [(1, 2, 3), (30, 0.1, 0.2), (500, 4, 9)],
    "rounded_normal": [(0.2, 1), (-1, 3), (80, 12)],
    "gamma": [(shape, 2.5) for shape in (0.02, 0.35, 1 - 1e-9, 1, 2.5, 1e4, 1e10)],
    "beta": [(0.02, 0.8), (0.5, 0.5), (1, 1), (3, 1e10), (200, 700)],
    "normal": [(0, 1), (-1e10, 3)],
    "log_normal": [(1, 0.3), (-4, 3)],
    "exponential": [(0.2,)],
    "uniform": [(-2, 5)],
}


@pytest.mark.parametrize("size", [200_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", REFERENCE_DISTRIBUTIONS)
def test_sampler_passes_goodness_of_fit_in_every_regime(name, size):
    for arguments in REGIMES[name]:
        draws = draw_sample(name, arguments, size)
        assert np.isfinite(draws).all(), arguments
        assert (
            compute_fit_p_value(draws, REFERENCE_DISTRIBUTIONS[name](*arguments)) > SIGNIFICANCE
        ), arguments


@pytest.mark.parametrize("name", REFERENCE_DISTRIBUTIONS)
def test_draw_depends_only_on_particle_index_and_arguments(name):
    regimes = np.array(REGIMES[name], float)
    regime_indices = np.random.default_rng(1).integers(len(regimes), size=BLOCK_SIZE)
    block_draws = np.empty(BLOCK_SIZE)
    sampler = BLOCK_SAMPLERS[name]
    sampler(5, 1000, block_draws, *np.ascontiguousarray(regimes[regime_indices].T))
    single_draw = np.empty(1)
    for lane, arguments in enumerate(regimes[regime_indices]):
        sampler(5, 1000 + lane, single_draw, *(np.array([argument]) for argument in arguments))
        assert single_draw[0] == block_draws[lane]


@pytest.mark.parametrize("name", REFERENCE_DISTRIBUTIONS)
def test_invalid_arguments_give_nan_only_in_their_lanes(name):
    valid_arguments = REGIMES[name][-1]
    for position in range(len(valid_arguments)):
        arguments = [np.full(40, argument, float) for argument in valid_arguments]
        arguments[position][[3, 17, 20, 30]] = math.nan, -1e300, math.inf, -math.inf
        draws = draw_sample(name, arguments, 40)
        assert np.isnan(draws[3])
        assert np.isfinite(np.delete(draws, [3, 17, 20, 30])).all()
        if position == len(valid_arguments) - 1:
            assert np.isnan(draws[17])


def test_degenerate_arguments_give_constant_or_nan():
    for name, arguments, value in [
        ("binomial", (0, 0.3), 0),
        ("binomial", (1e10, 0), 0),
        ("binomial", (1e10, 1), 1e10),
        ("departures", (0, 0.1), 0),
        ("departures", (1e10, 0), 0),
        ("departures", (1e10, math.inf), 1e10),
        ("poisson", (0,), 0),
        ("negative_binomial", (0, 3), 0),
        ("negative_binomial", (3, 0), 0),
        ("gamma", (0, 1), 0),
        ("normal", (4, 0), 4),
        ("beta_binomial", (0, 1, 1), 0),
    ]:
        assert (draw_sample(name, arguments, 700) == value).all(), name
    assert np.isnan(draw_sample("binomial", (2.5, 0.3), 9)).all()
    for trials in (2.5, -1, 2.0**60):
        assert np.isnan(draw_sample("departures", (trials, 1e-20), 9)).all()
    assert np.isnan(draw_sample("binomial", (2, 1.01), 9)).all()


def test_beta_with_tiny_shapes_has_bernoulli_mean():
    draws = draw_sample("beta", (1e-6, 3e-6), 100_000)
    assert abs(draws.mean() - 0.25) < 4.5 * math.sqrt(0.25 * 0.75 / len(draws))
