import numpy as np
import pytest
from scipy import special

from polyfilter.backends.cpu import inversion
from polyfilter.backends.cpu.count_samplers import (
    draw_binomial_block,
    draw_departures_block,
    draw_poisson_block,
)
from polyfilter.compiler import BLOCK_SIZE, kernel
from polyfilter.random.counts import draw_binomial, draw_poisson
from polyfilter.random.special import expm1


@kernel
def count_differing_draws(first_particle, n, p):
    """Compare blocks with the float64 scalar samplers. `n` and `p` have a row for each block."""
    binomial, poisson, differing_count = np.empty(n.shape[1]), np.empty(n.shape[1]), 0
    departures = np.empty(n.shape[1])
    for key in range(len(n)):
        means = n[key] * p[key]
        draw_binomial_block(key, first_particle, binomial, n[key], p[key])
        draw_poisson_block(key, first_particle, poisson, means)
        draw_departures_block(key, first_particle, departures, n[key], 0.8 * p[key])
        for lane in range(len(means)):
            index = first_particle + lane
            differing_count += binomial[lane] != draw_binomial(
                key, index, n[key, lane], p[key, lane]
            )
            differing_count += poisson[lane] != draw_poisson(key, index, means[lane])
            probability = -expm1(-0.8 * p[key, lane])
            differing_count += departures[lane] != draw_binomial(
                key, index, n[key, lane], probability
            )
    return differing_count


def draw_parameters(generator, block_count, lane_count, max_mean):
    """Return `n` and `p`, whose means lie close together in some blocks and far apart in others."""
    shape = block_count, lane_count
    centres = generator.uniform(np.log(1e-3), np.log(max_mean), (block_count, 1))
    spreads = generator.choice([0, 0.3, 2], (block_count, 1))
    means = np.minimum(np.exp(centres + spreads * generator.standard_normal(shape)), 1e14)
    p = generator.random(shape) ** generator.choice([1, 4], (block_count, 1))
    p *= generator.choice([1, 0.5], (block_count, 1))
    return np.minimum(np.ceil(means / np.minimum(p, 1 - p)), 2.0**51), p


@pytest.mark.parametrize("repeat_count", [1, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("first_particle", "lane_count", "max_mean"),
    [(0, BLOCK_SIZE, 30), (BLOCK_SIZE, BLOCK_SIZE, 1e4), (0, BLOCK_SIZE, 1e13), (77, 45, 1e3)],
)
def test_single_precision_changes_no_count(first_particle, lane_count, max_mean, repeat_count):
    generator = np.random.default_rng(1)
    for _ in range(repeat_count):
        n, p = draw_parameters(generator, 1000, lane_count, max_mean)
        assert count_differing_draws(first_particle, n, p) == 0


@kernel
def compute_single_scores(half_words):
    return np.array([inversion.compute_single_normal_score(word) for word in half_words])


def test_single_normal_score_error_leaves_half_of_the_margin_for_the_expansion():
    distances = np.concatenate(
        [np.geomspace(1, 2**31 - 1, 10**6), np.linspace(0, 2**31 - 1, 10**6)]
    )
    half_words = np.int32(np.concatenate([distances, -distances - 1]))
    scores = np.float64(compute_single_scores(half_words))
    is_valid = scores**2 < inversion._MAX_SQUARED_SCORE
    margins = inversion._CENTRAL_ERROR + inversion._TAIL_ERROR * scores**2
    assert is_valid[np.abs(half_words / 2**32) > 3e-4].all()
    for later_digits in (0, 1):
        exact = special.ndtri((half_words.view(np.uint32) + float(later_digits)) / 2**32)
        assert (np.abs(scores - exact) / margins)[is_valid].max() < 0.5
