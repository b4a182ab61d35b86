"""Scoring rules, the persistence baseline and ensemble weights, against their definitions."""

import numpy as np
import pytest
from scipy import stats

from polyfilter.forecasting.quantile_levels import HUB_LEVELS
from polyfilter.scoring.ensembles import compute_member_weights
from polyfilter.scoring.persistence import predict_persistence
from polyfilter.scoring.rules import GRID_LEVELS, compute_coverage, compute_crps, compute_wis

OBSERVED = np.array([-4.0, -0.3, 0.0, 1.0, 2.5])


def test_wis_equals_weighted_sum_of_interval_scores():
    alphas = 2 * np.array(HUB_LEVELS[:11])[:, None]
    lower, upper = stats.norm.ppf(alphas / 2), stats.norm.isf(alphas / 2)
    excess = np.maximum(lower - OBSERVED, 0) + np.maximum(OBSERVED - upper, 0)
    interval_scores = upper - lower + 2 / alphas * excess
    expected = (np.abs(OBSERVED) / 2 + (alphas / 2 * interval_scores).sum(axis=0)) / 11.5
    quantiles = np.tile(stats.norm.ppf(HUB_LEVELS), (len(OBSERVED), 1))
    np.testing.assert_allclose(compute_wis(quantiles, HUB_LEVELS, OBSERVED), expected)


def test_crps_matches_normal_closed_form_and_absolute_error():
    quantiles = np.tile(stats.norm.ppf(GRID_LEVELS), (len(OBSERVED), 1))
    expected = (
        OBSERVED * (2 * stats.norm.cdf(OBSERVED) - 1) + 2 * stats.norm.pdf(OBSERVED) - np.pi**-0.5
    )
    np.testing.assert_allclose(compute_crps(quantiles, OBSERVED), expected, rtol=2e-3)
    np.testing.assert_allclose(compute_crps(0 * quantiles, OBSERVED), np.abs(OBSERVED))


def test_coverage_includes_ends_and_omits_unobserved_values():
    coverage = compute_coverage(np.zeros(4), np.ones(4), np.array([0, 1, 2, np.nan]))
    np.testing.assert_array_equal(coverage, [1, 1, 0, np.nan])


def test_persistence_is_symmetric_walk_that_counts_missed_reports():
    levels = list(map(GRID_LEVELS.index, (0.05, 0.2, 0.8, 0.95)))
    values = np.array([10.0, 12.0, 10.0])
    quantiles = predict_persistence(np.arange(3.0), values, 3, 1)
    assert quantiles[:, levels].tolist() == [[8, 8, 12, 12], [6, 6, 14, 14], [4, 8, 12, 16]]
    late = predict_persistence(np.arange(4.0), np.append(values, np.nan), 2, 1)
    np.testing.assert_array_equal(late, quantiles[1:])


@pytest.mark.parametrize(("values", "minimum"), [([9.0, 1.0], 0), ([-7.0, 1.0], -7)])
def test_persistence_is_truncated_only_for_nonnegative_data(values, minimum):
    assert predict_persistence(np.arange(2.0), np.array(values), 1, 1).min() == minimum


def test_member_weights_start_equal_and_concentrate_on_best():
    assert compute_member_weights(np.zeros(4), 0).tolist() == [0.25] * 4
    early, late = (compute_member_weights(np.array([9.0, 11.0]), count) for count in (4, 400))
    assert early[0] == pytest.approx(1 / (1 + np.exp(-0.8)))
    assert late[0] > 0.999
