"""Inversion is exact if every step of the quantile function is where SciPy puts it."""

import math

import numpy as np
import pytest
from scipy import special, stats

from polyfilter.compiler import kernel
from polyfilter.random import counts

PROBABILITIES = (0.5, 0.43, 0.3, 0.1, 0.01, 1e-7)


@kernel
def invert_all(variates, mean, p):
    return np.array([counts.invert_count_cdf(variate, mean, p) for variate in variates])


@kernel
def expand_all(scores, sd, p):
    offsets, bounds = np.empty(len(scores)), np.empty(len(scores))
    for index, score in enumerate(scores):
        offsets[index], bounds[index] = counts.expand_quantile(score, sd, p)
    return offsets, bounds


def list_distributions(means):
    """Yield the mean, probability and SciPy distribution of Poissons and binomials."""
    for mean in means:
        # SciPy's Poisson distribution function loses digits in the upper tail of a large mean.
        yield (
            mean,
            0.0,
            stats.poisson(mean) if mean < 1e5 else stats.binom(mean * 2.0**40, 2.0**-40),
        )
        for p in PROBABILITIES:
            n = math.ceil(mean / p)
            yield n * p, p, stats.binom(n, p)


@pytest.mark.parametrize("mean", [1e-4, 0.8, 7, 29.9, counts.MAX_SEARCH_MEAN, 55, 1e3, 1e6])
def test_quantile_steps_at_each_value_of_the_distribution_function(mean):
    for exact_mean, p, distribution in list_distributions([mean]):
        steps = np.unique(distribution.ppf(special.ndtr(np.linspace(-6.5, 6, 200))))
        steps = steps[distribution.sf(steps) > 1e-10]
        cdf = distribution.cdf(steps)
        gaps = 1e-7 * np.minimum(cdf, 1 - cdf) + 2e-13 * cdf
        assert (invert_all(cdf - gaps, exact_mean, p) == steps).all(), p
        assert (invert_all(cdf + gaps, exact_mean, p) == steps + 1).all(), p


def test_extreme_variates_give_counts_in_the_support():
    variates = np.array([2.0**-85, 1e-20, 1 - 1e-15, 1 - 2.0**-53])
    for mean, p, distribution in list_distributions([0.5, 3, 29, 30, 31, 40, 1e4]):
        quantiles = invert_all(variates, mean, p)
        assert (np.diff(quantiles) >= 0).all()
        assert (distribution.pmf(quantiles) > 1e-30).all(), (mean, p)


def test_expansion_error_is_within_its_bound():
    means = [*np.arange(counts.MIN_EXPANSION_MEAN, 12, 0.23), *np.geomspace(12, 1e4, 25)]
    for mean, p, distribution in list_distributions(means):
        # The scalar search serves small means, so there only the blocks' scores need the bound.
        max_score = 3.5 if mean < counts.MAX_SEARCH_MEAN else 8
        steps = np.arange(int(mean + 12 * distribution.std()) + 20)
        cdf, tail = distribution.cdf(steps), distribution.sf(steps)
        step_scores = np.where(cdf < 0.5, special.ndtri(cdf), -special.ndtri(tail))
        scores = np.concatenate(
            [step_scores - 1e-9, step_scores + 1e-9, np.linspace(-max_score, max_score, 500)]
        )
        scores = scores[np.abs(scores) <= max_score]
        offsets, bounds = expand_all(scores, distribution.std(), p)
        exact = np.searchsorted(step_scores, scores)
        assert (np.floor(mean + offsets - 0.9 * bounds) <= exact).all(), (mean, p)
        assert (np.floor(mean + offsets + 0.9 * bounds) >= exact).all(), (mean, p)
