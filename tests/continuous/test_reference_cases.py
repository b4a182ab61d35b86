"""The verbs against values from outside polyfilter."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from continuous import local_level

import polyfilter
from polyfilter.own import Prior, TimeSettings, Unknown
from polyfilter.stockflow.model import Flow, StockFlowModel

pytestmark = pytest.mark.slow


def load_case(shared, name):
    directory = shared / "cases" / name
    expected = json.loads((directory / "expected.json").read_text())
    return (directory / "model.toml", directory / "data.csv"), expected


@pytest.mark.parametrize(
    ("name", "replicates"), [("consett", 40), ("flu", 20), ("nile", 20), ("london", 2)]
)
def test_log_likelihood_matches_reference(shared, name, replicates):
    files, expected = load_case(shared, name)
    result = polyfilter.filter(*files, replicates=replicates, seed=1)
    print(name, result.log_likelihood, result.standard_error)
    assert abs(result.log_likelihood - expected["log_likelihood"]) < expected["tolerance"]


@pytest.mark.parametrize(("smooth", "kind"), [(False, "filter"), (True, "smooth")])
def test_nile_moments_match_kalman_filter(shared, smooth, kind):
    files, exact = load_case(shared, "nile")[0], pd.read_csv(shared / "cases/nile/kalman.csv")
    result = polyfilter.filter(*files, replicates=10, smooth=smooth, seed=1, filter="bootstrap")
    table = result.smoothed_quantiles if smooth else result.filtered_quantiles
    table, sd = table.query("variable == 'level'"), np.sqrt(exact[f"{kind}_var"].to_numpy())
    error = 5 / np.sqrt(10 * result.steps["smoothed_ess" if smooth else "ess"].min())
    errors = abs(table["mean"] - exact[f"{kind}_mean"].to_numpy()) / sd, abs(table["sd"] / sd - 1)
    print(kind, np.max(errors, axis=1))
    assert np.max(errors) < error


def test_kalman_filter_reproduces_the_nile_reference(shared):
    files, expected = load_case(shared, "nile")
    exact, result = (
        pd.read_csv(shared / "cases/nile/kalman.csv"),
        polyfilter.filter(*files, smooth=True),
    )
    assert result.log_likelihood == pytest.approx(expected["log_likelihood"], abs=1e-8)
    for kind, table in ("filter", result.filtered_quantiles), ("smooth", result.smoothed_quantiles):
        level = table.query("variable == 'level'")
        np.testing.assert_allclose(level["mean"], exact[f"{kind}_mean"], rtol=1e-5)
        np.testing.assert_allclose(level["sd"] ** 2, exact[f"{kind}_var"], rtol=1e-5)


def test_nile_posterior_matches_quadrature(shared):
    data = pd.read_csv(shared / "cases/nile/data.csv").rename(columns={"flow": "y"})
    priors = {
        "walk": Unknown(Prior("uniform", (5, 150))),
        "error": Unknown(Prior("uniform", (50, 250))),
    }
    known = {"centre": 1000.0, "spread": 1e5**0.5}
    model = local_level.build_model(
        TimeSettings(column="year", start=1870, step=1), **priors, **known
    )
    result = polyfilter.sample(model, data, seed=1)
    grids, weights, _ = local_level.integrate_posterior(data["y"], **priors, **known)
    print(result.parameters, {name: (weights * grid).sum() for name, grid in grids.items()})
    local_level.assert_posterior_matches(result, grids, weights)


def test_flu_fit_and_posterior_match_reference(shared, flu):
    expected = load_case(shared, "flu")[1]
    fitted = polyfilter.fit(*flu, seed=1)
    refiltered = polyfilter.filter(fitted.model, flu[1], replicates=10, particles=100_000, seed=2)
    result = polyfilter.sample(*flu, seed=1)
    print(refiltered.log_likelihood, result.parameters)
    assert refiltered.log_likelihood > expected["maximum_at_least"]
    for name, reference in expected["posterior"].items():
        assert abs(result.parameters[name]["mean"] - reference["mean"]) < 0.5 * reference["sd"]
        assert result.parameters[name]["r_hat"] < 1.05


def test_panel_of_three_countries_has_shared_and_per_series_parameters(shared):
    data = pd.read_csv(shared / "corpus/counts/ebola_west_africa_2014.csv", parse_dates=["date"])
    data[["cases", "deaths"]] = data[["cases", "deaths"]].where(lambda counts: counts >= 0)
    model = StockFlowModel(
        parameters={
            "fatality": Unknown(Prior("uniform", (0.05, 0.95)), per_series=True),
            "volatility": Unknown(Prior("log_uniform", (0.03, 1)), 0.2),
            "size": Unknown(Prior("log_uniform", (0.5, 50)), 3),
        },
        stocks={"log_rate": "normal(mean=0, sd=2)"},
        flows={
            "drift": Flow(target="log_rate", rate=0, noise="volatility"),
        },
        variables={"monthly": "30 * exp(log_rate)"},
        observations={
            "cases": "negative_binomial(mean=monthly, size=size)",
            "deaths": "negative_binomial(mean=fatality * monthly, size=size)",
        },
        time=TimeSettings("date", "country", start=pd.Timestamp("2014-03-31"), step=31),
    )
    result, fitted = polyfilter.sample(model, data, seed=1), polyfilter.fit(model, data, seed=1)
    print(result.parameters, result.particles, fitted.parameters, fitted.log_likelihood)
    assert result.converged
    assert list(result.parameters)[:3] == ["fatality[GIN]", "fatality[LBR]", "fatality[SLE]"]
    assert result.parameters["fatality[GIN]"]["mean"] > result.parameters["fatality[SLE]"]["mean"]
    for name, item in result.parameters.items():
        assert abs(fitted.parameters[name] - item["mean"]) < 2 * item["sd"]
    forecast = polyfilter.forecast(model, data, from_=result, horizon=2, seed=1)
    assert len(forecast.observations) == 3 * 2 * 2


@pytest.mark.parametrize("call", ["sample(iterations=10**5", "fit(budget=10**6"])
def test_sigint_stops_long_running_worker_threads(flu, call):
    script = (
        "import polyfilter, os, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.\n"
        "def progress(task, done, total):\n"
        "    if task.startswith(('chain 2', 'IF2 run 2')) and done == 5:\n"
        "        os.kill(os.getpid(), signal.SIGINT)\n"
        f"polyfilter.{call}, model=sys.argv[1], data=sys.argv[2], threads=2, progress=progress)"
    )
    command = [sys.executable, "-c", script, *flu]
    ended = subprocess.run(command, capture_output=True, check=False, timeout=120)
    assert ended.returncode == -signal.SIGINT
