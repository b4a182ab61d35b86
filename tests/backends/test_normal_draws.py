import numpy as np
import pytest
from scipy import stats

from polyfilter.backends.cpu.normal_draws import draw_standard_normal_block
from polyfilter.compiler import BLOCK_SIZE, kernel
from polyfilter.random.continuous import NORMAL_PAIR_DISTANCE, draw_standard_normal

SIGNIFICANCE = 1e-4


@kernel
def draw_in_blocks(key, size):
    out = np.empty(size)
    for start in range(0, size, BLOCK_SIZE):
        draw_standard_normal_block(key, start, out[start : start + BLOCK_SIZE])
    return out


@kernel
def draw_in_double_precision(key, size):
    out = np.empty(size)
    for index in range(size):
        out[index] = draw_standard_normal(key, index)
    return out


def test_single_precision_moves_no_draw_by_a_detectable_probability():
    """At this Wasserstein distance between the distributions, a test would need 1e14 draws."""
    single, double = draw_in_blocks(3, 2_000_000), draw_in_double_precision(3, 2_000_000)
    assert np.abs(single - double).mean() < 1e-7
    assert np.quantile(np.abs(single - double), 0.99) < 1e-6
    assert np.abs(single - double).max() < 1e-3
    assert len(np.unique(single)) > 0.9999 * len(single)


def test_tail_draws_equal_double_precision_draws():
    single, double = draw_in_blocks(4, 2_000_000), draw_in_double_precision(4, 2_000_000)
    is_tail = np.abs(double) > 4.25
    assert is_tail.sum() > 20
    assert (single[is_tail] == double[is_tail]).all()


@pytest.mark.parametrize("distance", [1, NORMAL_PAIR_DISTANCE, 2 * NORMAL_PAIR_DISTANCE])
def test_draws_at_a_distance_are_independent(distance):
    groups = stats.norm.cdf(draw_in_blocks(5, 2**19)).reshape(-1, 2, distance)
    counts = np.histogram2d(groups[:, 0].ravel(), groups[:, 1].ravel(), 20, [(0, 1)] * 2)[0]
    assert stats.chisquare(counts.ravel()).pvalue > SIGNIFICANCE


@pytest.mark.slow
def test_far_tails_have_normal_probabilities():
    edges = np.array([3.5, 4, 4.2, 4.3, 4.6, 5, 5.4, np.inf])
    observed, size, repeat_count = 0, 2**18, 4000
    for key in range(repeat_count):
        draws = np.abs(draw_in_blocks(key, size))
        observed += np.histogram(draws[draws > edges[0]], edges)[0]
    expected = -2 * np.diff(stats.norm.sf(edges)) * size * repeat_count
    assert (
        stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(expected)) > SIGNIFICANCE
    )
