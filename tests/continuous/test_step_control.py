"""Automatic steps and the adaptive solver against closed forms, and warnings about a given step."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.own import Prior, Unknown
from polyfilter.stockflow.model import Flow, StockFlowModel

NO_STEP, UNIT_STEP = TimeSettings(start=0), TimeSettings(start=0, step=1)
SUBCRITICAL = StockFlowModel(
    stocks={"S": 10**6, "I": 100},
    flows={"infection": Flow("S", "I", hazard="0.45 * I / 1e6"), "end": Flow("I", hazard=0.5)},
    time=NO_STEP,
)
ORNSTEIN_UHLENBECK = StockFlowModel(
    parameters={"speed": 1.5},
    stocks={"x": "normal(0, sqrt(0.5 / speed))"},
    flows={"#change": Flow(target="x", rate="-speed * x", noise=1)},
    observations={"y": "normal(x, 0.1)"},
    time=NO_STEP,
)
SIR_ODE = StockFlowModel(
    parameters={"beta": 1.7},
    stocks={"S": 1e9, "I": 1},
    flows={"infection": Flow("S", "I", rate="beta * S * I / 1e9"), "end": Flow("I", rate="I / 2")},
    observations={"cases": "poisson(infection)"},
    time=NO_STEP,
)


def build_ode(rate, initial=1.0, time=NO_STEP):
    return StockFlowModel({"x": initial}, {"change": Flow(target="x", rate=rate)}, time=time)


def simulate(model, **options):
    return polyfilter.simulate(model, seed=1, threads=1, **options)


def solve_sir(times, beta=1.7):
    def compute_slopes(_, state):
        infection = beta * state[0] * state[1] / 1e9
        return [-infection, infection - state[1] / 2, infection]

    options = {"t_eval": times, "rtol": 1e-12, "atol": 1e-14, "method": "DOP853"}
    return integrate.solve_ivp(compute_slopes, (0, times[-1]), [1e9, 1, 0], **options).y


def test_adaptive_solver_matches_scipy_from_one_case_to_the_tail():
    result = simulate(SIR_ODE, steps=60)
    susceptible, infected, cumulative = solve_sir(np.arange(1.0, 61))
    assert (result.step, result.warnings) == (None, [])
    np.testing.assert_allclose(result.states["S"], susceptible, rtol=1e-7)
    np.testing.assert_allclose(result.states["I"], infected, rtol=1e-7)
    np.testing.assert_allclose(result.states["infection"].cumsum(), cumulative, rtol=1e-7)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("-2000 * (x - cos(t)) - sin(t)", np.cos(4)),
        ("-3e5 * (x - 2)", 2),
        ("where(t >= 2, -x, 0)", np.exp(-2)),
        ("where(between(t, 2.4, 2.43), 100, 0)", 4),
        ("where(x < 2.5, 1, 3)", 10),
    ],
)
def test_adaptive_solver_handles_stiffness_and_discontinuities(rate, expected):
    assert simulate(build_ode(rate), steps=4).states["x"][3] == pytest.approx(expected, rel=1e-6)


def test_rate_that_chatters_gets_fixed_steps():
    result = simulate(build_ode("where(x > 0.3, -1, 1)"), steps=4)
    assert result.step < 0.1
    assert np.allclose(result.states["x"], 0.3, atol=0.02)


def test_solution_that_blows_up_is_an_error():
    with pytest.raises(InputError, match=r"\[flows\] change: the rate is inf"):
        simulate(build_ode("x^2"), steps=4)


def test_adaptive_likelihood_is_exact_for_each_parameter_value():
    times = np.arange(1.0, 13)
    data = pd.DataFrame({"time": times, "cases": np.diff(solve_sir(times)[2], prepend=0).round()})
    model = replace(SIR_ODE, parameters={"beta": Unknown(Prior("uniform", (1, 3)), 1.2)})
    likelihood = polyfilter.likelihood(model, data)
    for beta in (1.69, 1.7):
        means = np.diff(solve_sir(times, beta)[2], prepend=0)
        expected = stats.poisson.logpmf(data["cases"], means).sum()
        assert likelihood(np.array([beta]), 0) == pytest.approx(expected, abs=0.01)
    estimate = polyfilter.fit(model, data, seed=1, threads=1).parameters["beta"]
    assert estimate == pytest.approx(1.7, abs=1e-3)


def test_adaptive_solver_accumulates_weekly_totals_over_dates_and_forecasts():
    dates, days = pd.date_range("2024-01-02", periods=14), np.arange(1.0, 22)
    cumulative = solve_sir(days)[2]
    weekly = np.diff(cumulative[6::7], prepend=0)
    data = pd.DataFrame({"time": dates, "cases": np.nan, "level": 0.0})
    data.loc[[6, 13], "cases"] = weekly[:2].round()
    model = replace(
        SIR_ODE,
        observations={"cases": "normal(infection, 1)", "level": "normal(0, 1)"},
        time=TimeSettings(start=datetime(2024, 1, 1), intervals={"cases": 7}),
    )
    residuals = np.append(weekly[:2].round() - weekly[:2], np.zeros(14))
    result = polyfilter.filter(model, data, seed=1, threads=1)
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(residuals).sum(), abs=0.05)
    forecast = polyfilter.forecast(model, data, horizon=7, seed=1, threads=1)
    (mean,) = forecast.observations.query("variable == 'cases'")["mean"]
    assert mean == pytest.approx(weekly[2], rel=1e-7)


def test_automatic_step_gives_the_size_of_a_subcritical_outbreak():
    result = simulate(SUBCRITICAL, steps=200, series=400)
    sizes = result.states.groupby("series")["infection"].sum()
    assert abs(sizes.mean() - 900) < 0.03 * 900 + 4 * sizes.sem()
    assert 1 / 512 <= result.step < 1 / 32


def test_automatic_step_gives_the_variance_of_a_process_whose_mean_is_constant():
    model = replace(ORNSTEIN_UHLENBECK, observations={})
    values = simulate(model, steps=50, series=400).states["x"]
    assert values.var() == pytest.approx(1 / 3, rel=0.03 + 4 * np.sqrt(2.2 / len(values)))


def test_fit_repeats_with_a_shorter_step_if_the_estimate_needs_one():
    random, times = np.random.default_rng(1), np.arange(1.0, 201)

    def build_distribution(speed):
        covariance = np.exp(-speed * abs(times - times[:, None])) / (2 * speed)
        return stats.multivariate_normal(cov=covariance + 0.01 * np.eye(len(times)))

    data = pd.DataFrame({"time": times, "y": build_distribution(2.0).rvs(random_state=random)})
    speed = Unknown(Prior("log_uniform", (0.01, 5)), 0.02)
    model = replace(ORNSTEIN_UHLENBECK, parameters={"speed": speed})
    result = polyfilter.fit(model, data, seed=1, threads=1)
    assert result.step < polyfilter.filter(model, data, set={"speed": 0.02}).step / 4
    expected = build_distribution(result.parameters["speed"]).logpdf(data["y"])
    assert result.log_likelihood == pytest.approx(expected, abs=0.2)
    assert result.model.time.step is None
    assert polyfilter.forecast(model, data[:60], horizon=1, seed=1, threads=1).step < 1 / 64


@pytest.mark.parametrize(
    "model",
    [
        SUBCRITICAL,
        ORNSTEIN_UHLENBECK,
        replace(SIR_ODE, stocks={"S": 1e9, "I": 1e6}),
        build_ode("-1.9 * x"),
        StockFlowModel({"x": 0}, {"in": Flow(None, "x", arrivals=9), "out": Flow("x", hazard=2)}),
        StockFlowModel(
            {"x": 1, "v": 0}, {"a": Flow(None, "x", rate="v / 3"), "b": Flow("v", rate="x / 3")}
        ),
    ],
)
def test_gross_step_error_is_reported_and_a_fine_step_is_not(model):
    coarse = simulate(replace(model, time=UNIT_STEP), steps=40)
    assert any("step = 1 is too long" in warning for warning in coarse.warnings)
    fine = simulate(replace(model, time=TimeSettings(start=0, step=0.02)), steps=40)
    assert not any("step" in warning for warning in fine.warnings)


def test_filter_reports_a_gross_step_error():
    data = simulate(ORNSTEIN_UHLENBECK, steps=20).data
    (warning,) = polyfilter.filter(replace(ORNSTEIN_UHLENBECK, time=UNIT_STEP), data).warnings
    assert "[time] step: step = 1 is too long for this model: 'x' changes" in warning


@pytest.mark.parametrize(
    ("changes", "location"),
    [
        ({"updates": {"x": "3.9 * x * (1 - x)"}}, r"\[updates\] x"),
        ({"variables": {"shock": "normal(0, 1)"}}, r"\[flows\] change"),
    ],
)
def test_discrete_time_model_needs_a_step_and_gets_no_warning(changes, location):
    model = replace(build_ode("0 * shock", 0.3), **{"variables": {"shock": 1}} | changes)
    with pytest.raises(InputError, match=f"{location}: this changes once in each step"):
        polyfilter.check(model)
    assert not any("step" in text for text in simulate(replace(model, time=UNIT_STEP)).warnings)
