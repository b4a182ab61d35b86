"""A forecast from a fit has the intervals of the exact posterior predictive distribution."""

from dataclasses import replace

import numpy as np
import pytest
from continuous import local_level

import polyfilter
from polyfilter.own import Prior, Unknown
from polyfilter.stockflow.model import Flow

HORIZON = 20
TREND = Unknown(Prior("normal", (0.0, 2.0)))
MODEL = local_level.build_model(trend=TREND, walk=0.1)
DATA = local_level.simulate_data(10, trend=0.5)


def compute_predictive_moments(data, **grids):
    """Return the mean and sd of the level at the horizon, under equally probable `grids`."""
    log_likelihoods, moments = local_level.run_kalman_filter(data["y"], **grids)
    weights = np.exp(log_likelihoods - np.logaddexp.reduce(log_likelihoods, axis=None))
    mean, variance = moments["filtered"][-1]
    mean, variance = mean + HORIZON * grids["trend"], variance + HORIZON * grids["walk"] ** 2
    pooled_mean = (weights * mean).sum()
    return pooled_mean, np.sqrt((weights * (variance + (mean - pooled_mean) ** 2)).sum())


def list_quantiles(unknown, count):
    return unknown.prior.distribution.ppf((np.arange(count) + 0.5) / count)


def get_final_level(result):
    return result.predicted_quantiles.query("variable == 'level'").iloc[-1]


def assert_moments_match(result, mean, sd):
    # Three standard errors of a mean and of an sd, from 200 effective draws.
    level = get_final_level(result)
    assert abs(level["mean"] - mean) < 3 * sd / np.sqrt(200)
    assert level["sd"] == pytest.approx(sd, rel=3 / np.sqrt(400))


@pytest.fixture(scope="module")
def fitted():
    return polyfilter.fit(MODEL, DATA, seed=1, threads=1)


@pytest.mark.parametrize("options", [{}, {"filter": "bootstrap", "particles": 200}])
def test_forecast_from_fit_includes_parameter_uncertainty(fitted, options):
    result = polyfilter.forecast(MODEL, DATA, from_=fitted, horizon=HORIZON, seed=1, **options)
    trends = list_quantiles(TREND, 2000)
    assert_moments_match(result, *compute_predictive_moments(DATA, trend=trends, walk=0.1))


def test_forecast_from_fit_uses_later_rows_for_parameters(fitted):
    data = local_level.simulate_data(16, trend=0.5)
    data.loc[:9, "y"] = DATA["y"]
    filtered = polyfilter.filter(MODEL, data, from_=fitted)
    result = polyfilter.forecast(MODEL, data, from_=filtered, horizon=HORIZON, seed=1)
    trends = list_quantiles(TREND, 2000)
    assert_moments_match(result, *compute_predictive_moments(data, trend=trends, walk=0.1))


def test_forecast_from_fit_keeps_value_that_user_set(fitted):
    filtered = polyfilter.filter(MODEL, DATA, from_=fitted, set={"trend": 0.4})
    for source, assignments in ((fitted, {"trend": 0.4}), (filtered, None)):
        result = polyfilter.forecast(
            MODEL, DATA, from_=source, set=assignments, horizon=HORIZON, seed=1
        )
        assert_moments_match(result, *compute_predictive_moments(DATA, trend=0.4, walk=0.1))


def test_forecast_from_fit_weights_mode_that_another_start_found():
    """The data give the square of `trend`, and its sign matters only after the last row."""
    model = replace(
        local_level.build_model(trend=Unknown(Prior("normal", (0.5, 1.0))), error=0.01),
        stocks={"level": 0},
        flows={"drift": Flow(target="level", rate="where(t < 10, trend^2, trend)")},
    )
    data = DATA.assign(y=DATA["time"] * 1.0)
    fitted = polyfilter.fit(model, data, seed=1, threads=1)
    filtered = polyfilter.filter(model, data, from_=fitted)
    result = polyfilter.forecast(model, data, from_=filtered, horizon=HORIZON, seed=1)
    mean_trend = np.tanh(0.5)  # The prior odds of the modes at 1 and -1 are e to 1.
    assert_moments_match(result, 10 + HORIZON * mean_trend, HORIZON * np.sqrt(1 - mean_trend**2))


def test_forecast_from_fit_at_bound_of_skewed_posterior():
    walk = Unknown(Prior("uniform", (0.0, 2.0)))
    model = local_level.build_model(trend=TREND, walk=walk)
    data = DATA.assign(y=0.5 * DATA["time"] + 0.5 * (-1) ** DATA["time"])
    fitted = polyfilter.fit(model, data, seed=1, threads=1)
    assert fitted.parameters["walk"] < 0.1
    result = polyfilter.forecast(model, data, from_=fitted, horizon=HORIZON, seed=1)
    trends, walks = np.meshgrid(list_quantiles(TREND, 400), list_quantiles(walk, 100))
    assert_moments_match(result, *compute_predictive_moments(data, trend=trends, walk=walks))
