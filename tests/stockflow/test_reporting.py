"""Delays, truncation, weekday effects and nowcasts, against convolutions and exact posteriors."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.io.model_file import read_model, write_model
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Flow, Reporting, StockFlowModel
from polyfilter.stockflow.nowcasts import draw_final_values

DELAYS = {
    "gamma(shape=2.5, scale=1.5)": stats.gamma(2.5, scale=1.5),
    "log_normal(mean_log=1, sd_log=0.5)": stats.lognorm(0.5, scale=np.e),
    "exponential(rate=1/2)": stats.expon(scale=2),
    "uniform(1, 4.5)": stats.uniform(1, 3.5),
}


def build_model(rate=100, observation="poisson(onset)", step=1, start=0, **reporting):
    return StockFlowModel(
        stocks={"total": 0},
        flows={"onset": Flow(target="total", rate=rate)},
        observations={"cases": observation},
        reporting={"cases": Reporting(**reporting)},
        time=TimeSettings(start=start, step=step),
    )


def simulate_means(model, steps, interval=1):
    result = polyfilter.simulate(model, steps=steps, interval=interval, deterministic=True)
    return result.data["cases"].to_numpy(float)


def average_cdf(distribution, low, high):
    return integrate.quad(distribution.cdf, low, high, points=[0, 1, 4.5])[0] / (high - low)


@pytest.mark.parametrize("text", DELAYS)
@pytest.mark.parametrize("interval", [1, 7])
def test_truncation_scales_mean_by_average_cdf(text, interval):
    means = simulate_means(build_model(truncation=text, lag=0.5), 6, interval)
    ages = 0.5 + interval * np.arange(5, -1, -1)
    expected = [100 * interval * average_cdf(DELAYS[text], age, age + interval) for age in ages]
    np.testing.assert_allclose(means, expected, rtol=1e-7, atol=1e-9)


def test_truncation_list_counts_reports_and_forecast_is_complete():
    model = build_model(truncation=[0.5, 1.1])
    np.testing.assert_allclose(simulate_means(model, 4, 7), [700, 700, 770, 350])
    data = pd.DataFrame({"time": [7, 14, 21], "cases": [700, 760, 340]})
    forecast = polyfilter.forecast(model, data, horizon=2, seed=1)
    np.testing.assert_allclose(forecast.nowcast["mean"], [760 / 1.1, 340 + 350], atol=1.5)
    np.testing.assert_allclose(forecast.observations["mean"], 700, atol=4 * np.sqrt(700 / 1000))


@pytest.mark.parametrize("text", DELAYS)
@pytest.mark.parametrize(("step", "interval"), [(1, 1), (0.25, 1), (1, 7)])
def test_delay_equals_interval_censored_convolution(text, step, interval):
    model = build_model("where(t < 1, 1000, 0)", step=step, delay=text, max_delay=38)
    ends = interval * np.arange(0, 42 // interval + 1)
    expected = 1000 * np.diff([average_cdf(DELAYS[text], end - 1, end) for end in ends])
    means = simulate_means(model, len(expected), interval)
    np.testing.assert_allclose(means, expected, atol=1e-3)
    assert means.sum() == pytest.approx(1000)


def test_delay_list_convolves_random_flow():
    model = build_model(delay=[1, 0, 3], observation="normal(onset, 0)")
    model = replace(model, flows={"onset": Flow(target="total", arrivals=50)})
    result = polyfilter.simulate(model, steps=12, seed=1)
    expected = np.convolve(result.states["onset"], [0.25, 0, 0.75])[:12]
    np.testing.assert_allclose(result.data["cases"], expected)
    assert list(result.states.columns) == ["time", "total", "onset"]


def test_long_delay_in_wide_bins_keeps_total_and_mean():
    model = build_model("where(t < 21, 10, 0)", delay="gamma(shape=9, scale=5)")
    means = simulate_means(model, 160)
    assert means.sum() == pytest.approx(210)
    assert np.average(np.arange(160) + 0.5, weights=means) == pytest.approx(10.5 + 45, abs=0.15)


def test_weekday_weights_follow_calendar_and_cancel_over_weeks():
    weights = np.array([3, 2, 1, 1, 0, 0, 0])
    model = build_model(start=datetime(2024, 1, 3), weekday=weights.tolist())
    data = polyfilter.simulate(model, steps=10, deterministic=True).data
    np.testing.assert_allclose(data["cases"], 100 * weights[data.iloc[:, 0].dt.day_of_week])
    np.testing.assert_allclose(simulate_means(model, 3, 7), 700)


def test_nowcast_matches_conjugate_posterior():
    """A constant gamma rate makes the unreported part of each count negative binomial."""
    fractions, counts = np.array([1, 1, 0.8, 0.3]), np.array([21, 17, 13, 9])
    model = build_model("level", truncation=[0.3, 0.8])
    model = replace(model, stocks={"total": 0, "level": "gamma(shape=4, scale=5)"})
    data = pd.DataFrame({"time": [1, 2, 3, 4], "cases": counts})
    nowcast = polyfilter.filter(model, data, particles=20_000, seed=1, threads=1).nowcast
    assert nowcast["time"].tolist() == [3, 4]
    np.testing.assert_allclose(nowcast["completeness"], [0.8, 0.3])
    shape, rate = 4 + counts.sum(), 0.2 + fractions.sum()
    exact = stats.nbinom(shape, rate / (rate + 1 - fractions[2:]), loc=counts[2:])
    assert (abs(nowcast["mean"] - exact.mean()) < 4 * exact.std() / np.sqrt(3000)).all()
    np.testing.assert_allclose(nowcast["sd"], exact.std(), rtol=0.05)


@pytest.mark.parametrize(
    ("family", "arguments", "distribution"),
    [
        ("poisson", [12], stats.poisson(12)),
        ("negative_binomial", [12, 3], stats.nbinom(3, 3 / 15)),
        ("binomial", [30, 0.4], stats.binom(30, 0.4)),
        ("rounded_normal", [400, 30], stats.norm(400, 30)),
    ],
)
def test_final_values_match_bayes_rule_under_thinning(family, arguments, distribution):
    finals, reported = np.arange(700), round(0.7 * distribution.mean())
    prior = distribution.cdf(finals + 0.5) - distribution.cdf(finals - 0.5)
    posterior = prior * stats.binom.pmf(reported, finals, 0.6)
    mean = np.average(finals, weights=posterior)
    sd = np.sqrt(np.average((finals - mean) ** 2, weights=posterior))
    ones = np.ones(20_000)
    draws = draw_final_values(
        family, [value * ones for value in arguments], 0.6 * ones, reported * ones,
        np.random.default_rng(1),
    )  # fmt: skip
    # The normal form approximates the thinning by its variance at the mean.
    tolerance = 0.1 if family == "rounded_normal" else 0.03
    assert draws.mean() == pytest.approx(mean, abs=tolerance * sd)
    assert draws.std() == pytest.approx(sd, rel=tolerance)


def test_online_with_revised_rows_equals_filter_of_latest_table():
    model = build_model(truncation="exponential(1)", weekday=[2, 1, 1, 1, 1, 1, 1], delay=[1, 1])
    model = replace(model, flows={"onset": Flow(target="total", arrivals=20)})
    latest = pd.DataFrame({"time": [1, 2, 3, 4, 5], "cases": [19, 18, 16, 14, 6]})
    options = {"particles": 200, "seed": 3, "threads": 1}
    online = polyfilter.Online(model, **options)
    online.update(latest[:4].assign(cases=[19, 17, 12, 7]))
    result, expected = online.update(latest[1:]), polyfilter.filter(model, latest, **options)
    assert result.log_likelihood == expected.log_likelihood
    assert result.nowcast.equals(expected.nowcast)
    assert result.warnings == expected.warnings
    assert "revised values" in " ".join(online.update({"time": 6, "cases": 5}).warnings)


def test_reporting_survives_strata_and_written_model(tmp_path):
    (tmp_path / "source.toml").write_text("""
        time = { start = 0, step = 1 }
        strata = { age = ["young", "old"] }
        parameters = { "wait[age]" = [1, 3] }
        stocks = { "I[age]" = 500 }
        flows = { "onset[age]" = { from = "I", hazard = 0.1, stages = 2 } }
        observations = { "cases[age]" = "poisson(onset)" }
        [reporting."cases[age]"]
        delay = "exponential(1 / wait)"
        max_delay = 12
        truncation = ["1 / (1 + wait)"]
        weekday = "estimate"
    """)
    model = read_model(tmp_path / "source.toml")
    assert len(polyfilter.check(model).unknowns) == 6
    copy = read_model(write_model(model, tmp_path))
    assert polyfilter.simulate(copy, steps=9, seed=1) == polyfilter.simulate(model, steps=9, seed=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"delay": "normal(3, 1)"}, "delay: it must be a list, or one distribution"),
        ({"delay": "gamma(2, total)"}, "Add max_delay"),
        ({"delay": "gamma(2, wait)"}, "'wait' is not defined"),
        ({"delay": "gamma(0, 1)"}, "shape must be greater than 0"),
        ({"delay": "uniform(50, 60)", "max_delay": 2}, "max_delay = 2 has probability 0"),
        ({"delay": "gamma(100, 1)", "max_delay": 2}, "max_delay = 2 has probability 0"),
        ({"delay": "log_normal(5, 0.1)", "max_delay": 2}, "max_delay = 2 has probability 0"),
        ({"delay": [0, 0]}, "every entry is 0"),
        ({"delay": [1], "observation": "poisson(total)"}, "names none"),
        ({"delay": [1], "observation": "binomial(onset, 0.5)"}, "must be an integer"),
        ({"truncation": [-0.5]}, "at least 0"),
        ({"truncation": [0.5] * 101}, "1 to 100 entries"),
        ({"truncation": [0.5], "lag": 1}, "lag is valid only"),
        ({"truncation": [0.5], "observation": "beta(1, 1)"}, "does not apply to beta"),
        ({"weekday": [1, 1]}, "seven weights"),
    ],
)
def test_invalid_reporting_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        polyfilter.check(build_model(**settings))


@pytest.mark.slow
def test_nowcasts_are_calibrated_and_last_growth_rate_is_unbiased():
    complete = StockFlowModel(
        stocks={"log_level": 6, "growth": 0},
        flows={
            "trend": Flow(target="log_level", rate="growth"),
            "drift": Flow(target="growth", rate=0, noise=0.05),
        },
        observations={"cases": "negative_binomial(exp(log_level), 100)"},
        time=TimeSettings("time", "series", start=0, step=1),
    )
    series_count, fractions = 200, [0.4, 0.8]
    truth = polyfilter.simulate(complete, steps=6, series=series_count, seed=1)
    known_fractions = truth.data["time"].map({6: fractions[0], 5: fractions[1]}).fillna(1)
    data = truth.data.assign(
        cases=np.random.default_rng(1).binomial(truth.data["cases"], known_fractions)
    )
    model = replace(complete, reporting={"cases": Reporting(truncation=fractions)})
    result = polyfilter.filter(model, data, particles=1000, seed=1, threads=1)
    nowcast = result.nowcast.merge(truth.data)
    assert len(nowcast) == 2 * series_count
    assert 0.85 < nowcast["cases"].between(nowcast["q5"], nowcast["q95"]).mean() < 0.95
    errors = (result.states["growth"] - truth.states["growth"])[data["time"] == 6]
    assert abs(errors.mean()) < 3 * errors.sem() < 0.02


def test_filter_nowcasts_at_given_value_of_parameter_with_prior():
    model = build_model("level", truncation=[0.5])
    model = replace(model, parameters={"level": Unknown(Prior("uniform", (1.0, 500.0)), 100.0)})
    nowcast = polyfilter.filter(model, pd.DataFrame({"time": [1], "cases": [5]}), seed=1).nowcast
    assert nowcast["mean"][0] == pytest.approx(5 + 50, abs=4 * np.sqrt(50 / 4000))
