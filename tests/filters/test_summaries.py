import itertools
import math

import numpy as np
import pytest

from polyfilter.filters.fields import EMPTY_ROW_PLAN, History, Journal
from polyfilter.filters.replay import iterate_backwards
from polyfilter.filters.smoother import compute_smoothed_summary
from polyfilter.filters.summaries import N_STATISTICS, compute_weighted_statistics, summarise_step
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS


def compute_statistics(values, weights):
    out = np.empty(N_STATISTICS)
    compute_weighted_statistics(
        np.array(values, float), np.array(weights, float), out, np.empty((5, len(values)))
    )
    return out


@pytest.mark.parametrize("size", [1, 2, 37, 20_000])
def test_summaries_match_numpy(size):
    random = np.random.default_rng(size)
    weights = random.gamma(0.3, size=size) * (random.random(size) < 0.8)
    weights[0] = 0.1
    heavy = random.standard_cauchy(size) ** 5
    counts = random.poisson(2, size), np.floor(random.lognormal(3, 2, size))
    # Values that lie on the edges of bins, or a hair away from them.
    near = counts[0] * 0.3, counts[0] - 2 + 1e-30 * random.random(size), 1e-310 * counts[0]
    for values in (random.normal(1e10, 1, size), *counts, *near, heavy, -heavy, np.ones(size)):
        mean = np.average(values, weights=weights)
        sd = math.sqrt(np.average((values - mean) ** 2, weights=weights))
        actual = compute_statistics(values, weights)
        np.testing.assert_allclose(actual[:2], [mean, sd], rtol=1e-6, atol=1e-5)
        quantiles = np.quantile(values, QUANTILE_LEVELS, weights=weights, method="inverted_cdf")
        np.testing.assert_array_equal(actual[2:], quantiles)


@pytest.mark.parametrize("size", [7, 8, 63, 64, 65, 511, 512, 513, 1025, 70_001])
def test_quantiles_match_sorting(size):
    random = np.random.default_rng(size)
    normal = random.normal(size=size)
    columns = (
        normal,
        normal.round(1),
        np.abs(normal) * (random.random(size) < 0.3),
        np.where(random.random(size) < 0.5, 0.1, normal),
        random.standard_cauchy(size) ** 5,
        # Only the last block has a value that is not on the edge of a bin.
        np.append(random.poisson(3, size - 1), 2.001),
    )
    # Integer weights have exact sums, so that the order of addition cannot decide a tie.
    skewed_weights = np.append(random.integers(0, 4, size - 1), size // 2).astype(float)
    for column, weights in itertools.product(columns, (np.ones(size), skewed_weights)):
        values = column.copy()
        values[random.choice(size - 1, 3, replace=False)] = math.nan, math.inf, -math.inf
        is_included = np.isfinite(values) & (weights > 0)
        order = np.flatnonzero(is_included)[values[is_included].argsort()]
        cumulative = weights[order].cumsum()
        ranks = cumulative.searchsorted(np.array(QUANTILE_LEVELS) * cumulative[-1])
        np.testing.assert_array_equal(compute_statistics(values, weights)[2:], values[order[ranks]])


@pytest.mark.parametrize("size", [5, 1_000, 9_001])
def test_step_summary_has_statistics_under_both_weights(size):
    random = np.random.default_rng(size)
    normal, counts = random.normal(size=size), random.poisson(0.01, size)
    particles = np.array([normal, 0.3 * counts, np.minimum(normal, 0), np.exp(5 * normal), normal])
    particles[-1, 0] = math.inf
    # The second weights lie in a tail, as after an outlier.
    weights = random.random(size), np.exp(-50 * (normal - 2) ** 2) + 1e-200
    journal = Journal(np.empty(1), np.empty(1), np.empty((1, 2 * len(particles) * N_STATISTICS)))
    summarise_step(particles, *weights, EMPTY_ROW_PLAN, journal, 0)
    halves = journal.summaries.reshape(2, -1, N_STATISTICS)
    for half, half_weights in zip(halves, weights, strict=True):
        for actual, row in zip(half, particles, strict=True):
            values, included = row[np.isfinite(row)], half_weights[np.isfinite(row)]
            mean = np.average(values, weights=included)
            sd = math.sqrt(np.average((values - mean) ** 2, weights=included))
            np.testing.assert_allclose(actual[:2], [mean, sd], rtol=1e-9, atol=1e-13)
            expected = np.quantile(values, QUANTILE_LEVELS, weights=included, method="inverted_cdf")
            np.testing.assert_array_equal(actual[2:], expected)


def test_statistics_exclude_non_finite_values():
    assert list(compute_statistics([math.nan, 1, math.inf, 3], [0.25] * 4)[:3]) == [2, 1, 1]
    assert np.isnan(compute_statistics([math.nan], [1])).all()


def test_largest_floats_have_quantiles():
    actual = compute_statistics([-1.7e308, 0.5, 1.7e308], [0.3, 0.4, 0.3])
    assert list(actual[2:]) == [-1.7e308] * 3 + [0.5] + [1.7e308] * 3


def test_smoother_does_not_blur_weights_that_the_data_concentrate():
    n_steps, values = 40, np.linspace(0, 1, 1000)
    weights = np.full((n_steps, 1000), 1e-3)
    weights[-1] = (values > 0.9) / 100
    particles = np.tile(values, (n_steps, 1, 1))
    history = History(particles, weights, np.tile(np.arange(1000), (n_steps, 1)))
    smoothed = compute_smoothed_summary(iterate_backwards(history, 0, n_steps), 1, 1)
    np.testing.assert_allclose(smoothed.mean, values[900:].mean())
    np.testing.assert_allclose(smoothed.ess, 100)
