"""Student's t, mixtures, conditional observations, splines and Dirichlet priors, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, stats

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.io.model_file import read_model, write_model
from polyfilter.stockflow.model import StockFlowModel


def build_model(observation, **variables):
    return StockFlowModel(
        stocks={"x": 3},
        variables=variables,
        observations={"y": observation},
        time=TimeSettings(start=0, step=1),
    )


def compute_terms(observation, values):
    data = pd.DataFrame({"time": np.arange(len(values)) + 1, "y": values})
    result = polyfilter.filter(build_model(observation), data, particles=8, seed=1, threads=1)
    return result.steps["log_likelihood"]


STUDENT, POISSON, NORMAL = stats.t(2.5, 3, 2), stats.poisson(3), stats.norm(3, 1)


@pytest.mark.parametrize(
    ("observation", "values", "expected"),
    [
        (
            "student_t(df=2.5, mean=x, scale=2)",
            [3, -400, "<1", ">1", "<9", ">9"],
            [*STUDENT.pdf([3, -400]), STUDENT.cdf(1), STUDENT.sf(1), STUDENT.cdf(9), STUDENT.sf(9)],
        ),
        (
            "mixture(0.2, 0, poisson(x))",
            [0, 4, "<2", ">2"],
            np.array([0.2, 0, 0.2, 0])
            + 0.8 * np.append(POISSON.pmf([0, 4]), [POISSON.cdf(1), POISSON.sf(2)]),
        ),
        ("mixture(0.2, 0, normal(x, 1))", [0, 2.5], [0.2, 0.8 * NORMAL.pdf(2.5)]),
        ("mixture(0.2, 0, gamma(0.5, x))", [0, 2], [0.2, 0.8 * stats.gamma(0.5, scale=3).pdf(2)]),
        (
            "mixture(0.9, normal(x, 1), mixture(0.5, student_t(2.5, x, 2), exponential(1)))",
            [-1, 2, 90],
            0.9 * NORMAL.pdf([-1, 2, 90])
            + 0.05 * (STUDENT.pdf([-1, 2, 90]) + stats.expon.pdf([-1, 2, 90])),
        ),
        (
            "where(t > 1, poisson(6 * t - 9), where(x < 0, poisson(-x), binomial(x, 0.5)))",
            [1, 5],
            [3 / 8, POISSON.pmf(5)],
        ),
    ],
)
def test_likelihood_terms_match_scipy(observation, values, expected):
    np.testing.assert_allclose(compute_terms(observation, values), np.log(expected), rtol=1e-9)


@pytest.mark.parametrize(
    ("text", "cdf", "mean"),
    [
        ("student_t(2.5, x, 2)", STUDENT.cdf, 3),
        (
            "mixture(0.3, normal(x, 1), exponential(1))",
            lambda value: 0.3 * NORMAL.cdf(value) + 0.7 * stats.expon.cdf(value),
            1.6,
        ),
        ("where(x > 0, normal(x, 1), normal(0, -1))", NORMAL.cdf, 3),
    ],
)
def test_draws_follow_distribution_as_observation_and_as_variable(text, cdf, mean):
    model = build_model(text, draw=text)
    result = polyfilter.simulate(model, steps=1, series=4000, seed=1)
    for draws in (result.data["y"], result.states["draw"]):
        assert stats.kstest(draws, cdf).pvalue > 1e-3
    assert polyfilter.simulate(model, steps=1, deterministic=True).data["y"][0] == pytest.approx(
        mean
    )


@pytest.mark.parametrize(
    ("observation", "values", "message"),
    [
        ("mixture(0.5, poisson(1), normal(0, 1))", [1], "counts with one of real numbers"),
        ("mixture(0.5, x, poisson(1))", [1], "must be one distribution"),
        ("where(x, 0, 1)", [1], "must be one distribution"),
        ("mixture(x, 0, poisson(1))", [1], "p of mixture is 3"),
        ("student_t(-x, 0, 1)", [1], "df of student_t is -3"),
        ("mixture(0.5, 0, poisson(1))", [1.5], "must be an integer"),
        ("normal(bspline(t, 0, 1, 1, 2, 3), 1)", [1], "4 to 200 coefficients; got 3"),
    ],
)
def test_invalid_observation_is_rejected(observation, values, message):
    with pytest.raises(InputError, match=message):
        compute_terms(observation, values)


def test_splines_match_scipy_and_take_coefficients_by_stratum(tmp_path):
    coefficients = [1, -2, 0.5, 4, 3, 7]
    (tmp_path / "splines.toml").write_text(f"""
        time = {{ start = 0, step = 0.5 }}
        strata.knot = 6
        parameters."b[knot]" = {coefficients}
        variables.trend = "bspline(t, 2, 11, b[knot!])"
        variables.season = "periodic_bspline(t - 3, 9, 1, -2, 0.5, 4, 3, 7)"
    """)
    saved = write_model(read_model(tmp_path / "splines.toml"), tmp_path)
    states = polyfilter.simulate(saved, steps=30, interval=0.5).states
    trend = interpolate.BSpline(2 + 3 * np.arange(-3, 7), coefficients, 3)
    np.testing.assert_allclose(states["trend"], trend(states["time"].clip(2, 11)), atol=1e-12)
    wrapped = np.take(coefficients, np.arange(-1, 8), mode="wrap")
    season = interpolate.BSpline(1.5 * np.arange(-3, 10), wrapped, 3, extrapolate="periodic")
    np.testing.assert_allclose(states["season"], season(states["time"] - 3), atol=1e-12)


DIRICHLET_MODEL = """
time = { start = 0, step = 1 }
strata.kind = ["a", "b", "c"]
parameters."share[kind]" = { prior = "dirichlet(2, 1, 3)", value = [0.2, 0.3, 0.5] }
observations."y[kind]" = "poisson(20 * share)"
"""


def test_dirichlet_posterior_is_conjugate(tmp_path):
    """Poisson counts with a known total rate have a multinomial likelihood."""
    (tmp_path / "model.toml").write_text(DIRICHLET_MODEL)
    states = polyfilter.simulate(tmp_path / "model.toml", steps=1).states
    np.testing.assert_allclose(states.iloc[0, 1:], [0.2, 0.3, 0.5])
    data = pd.DataFrame({"time": [1], "y[a]": [3], "y[b]": [9], "y[c]": [2]})
    summary = polyfilter.sample(tmp_path / "model.toml", data, seed=1, threads=1).smoothed_quantiles
    exact = stats.dirichlet([5, 10, 5])
    assert (abs(summary["mean"] - exact.mean()) < 4 * np.sqrt(exact.var() / 300)).all()
    np.testing.assert_allclose(summary["sd"], np.sqrt(exact.var()), rtol=0.15)


def test_dirichlet_prior_takes_list_of_names(tmp_path):
    text = 'time = { start = 0, step = 1 }\nparameters."a, b, c" = { prior = "dirichlet(1)" }'
    (tmp_path / "model.toml").write_text(text)
    assert polyfilter.check(tmp_path / "model.toml").unknowns == ["a fraction", "b fraction"]
    result = polyfilter.simulate(tmp_path / "model.toml", steps=1, set={"a fraction": 0.5})
    np.testing.assert_allclose(result.states[["a", "b", "c"]], [[0.5, 0.25, 0.25]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2, 1, 3", "2, 1", "one for each of the 3"),
        ("0.5]", "0.6]", "sum to 1"),
        ("share[kind]", "share", "several names"),
    ],
)
def test_invalid_dirichlet_prior_is_rejected(tmp_path, old, new, message):
    (tmp_path / "model.toml").write_text(DIRICHLET_MODEL.replace(old, new))
    with pytest.raises(InputError, match=f"line 4.*{message}"):
        read_model(tmp_path / "model.toml")
