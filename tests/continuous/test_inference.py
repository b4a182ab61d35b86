import numpy as np
import pandas as pd
import pytest
from continuous import local_level
from scipy import optimize, stats

import polyfilter
from polyfilter.own import Prior, Unknown

MODEL, DATA = (
    local_level.build_model(walk=local_level.WALK, error=local_level.ERROR),
    local_level.simulate_data(),
)


@pytest.fixture(scope="module")
def posterior():
    return polyfilter.sample(MODEL, DATA, seed=1, iterations=1500, threads=1, filter="bootstrap")


def test_posterior_of_parameters_and_states_matches_quadrature(posterior):
    grids, weights, moments = local_level.integrate_posterior(DATA["y"])
    local_level.assert_posterior_matches(posterior, grids, weights)
    assert posterior.converged
    means, variances = np.moveaxis(moments["smoothed"], 1, 0)
    mean = (weights * means).sum(axis=(1, 2))
    sd = np.sqrt((weights * (variances + means**2)).sum(axis=(1, 2)) - mean**2)
    assert (abs(posterior.states["level"] - mean) < 4 * sd / np.sqrt(300)).all()


def test_posterior_converts_to_arviz(posterior):
    tree = posterior.to_arviz()
    assert tree.posterior["walk"][1, 0] == posterior.draws["walk"][1500]
    assert dict(tree.trajectories["level"].sizes) == {"path": 100, "time": 20}


def test_forecast_includes_parameter_uncertainty(posterior, tmp_path):
    grids, weights, moments = local_level.integrate_posterior(DATA["y"])
    means, variances = moments["filtered"][-1]
    mean = (weights * means).sum()
    variances = variances + 6 * grids["walk"] ** 2 + grids["error"] ** 2
    sd = np.sqrt((weights * (variances + means**2)).sum() - mean**2)
    posterior.save(tmp_path, report=False)
    result = polyfilter.forecast(MODEL, DATA, from_=tmp_path, horizon=6, seed=1)
    last = result.observations.iloc[-1]
    assert (result.members, last["time"]) == (400, 26)
    assert abs(last["mean"] - mean) < 0.06 * sd
    assert last["sd"] == pytest.approx(sd, rel=0.06)


def compute_exact_last_state(y):
    grids, weights, moments = local_level.integrate_posterior(y)
    means, variances = moments["filtered"][-1]
    mean = (weights * means).sum()
    return mean, np.sqrt((weights * (variances + means**2)).sum() - mean**2), grids, weights


@pytest.mark.parametrize("revised", [False, True])
def test_new_and_revised_rows_update_a_posterior(posterior, revised):
    data = pd.concat([DATA, pd.DataFrame({"time": [21, 22, 23], "y": DATA["y"].iloc[-1]})])
    data.iloc[19, 1] -= 0.1 * revised
    mean, sd, grids, weights = compute_exact_last_state(data["y"])
    result = polyfilter.filter(MODEL, data, from_=posterior, smooth=True, seed=1)
    # A revision brings one warning. Running the chains again would add another.
    assert len(result.warnings) == int(revised)
    for table in (result.filtered_quantiles, result.smoothed_quantiles):
        last = table.query("variable == 'level'").iloc[-1]
        assert abs(last["mean"] - mean) < 0.12 * sd
        assert last["sd"] == pytest.approx(sd, rel=0.08)
    for name, grid in grids.items():
        centre = (weights * grid).sum()
        spread = np.sqrt((weights * (grid - centre) ** 2).sum())
        assert abs(result.parameters[name] - centre) < 3 * spread / np.sqrt(200)
    # Without the new rows' weights, it would fail.
    assert posterior.parameters["walk"]["mean"] - result.parameters["walk"] > 0.04


def test_degenerate_posterior_weights_trigger_new_sampling():
    known = local_level.build_model(walk=local_level.WALK)
    early = polyfilter.sample(known, DATA[:3], seed=1, iterations=300, threads=1)
    data = pd.concat(
        [DATA[:3], local_level.simulate_data(30)[3:].assign(y=lambda rows: 3 * rows["y"])]
    )
    walks = np.linspace(0.2, 3, 500)
    totals, moments = local_level.run_kalman_filter(data["y"], walk=walks)
    weights, (means, variances) = np.exp(totals - totals.max()), moments["filtered"][-1]
    variance = np.average(variances + means**2 + 5 * walks**2, weights=weights)
    variance -= np.average(means, weights=weights) ** 2
    result = polyfilter.forecast(known, data, from_=early, horizon=5, seed=1, threads=1)
    assert "`sample` was run again" in result.warnings[0]
    last = result.predicted_quantiles.query("variable == 'level'").iloc[-1]
    assert last["sd"] == pytest.approx(np.sqrt(variance), rel=0.05)


def test_forecast_change_applies_only_after_last_row():
    mean, variance = local_level.run_kalman_filter(DATA["y"])[1]["filtered"][-1]
    result = polyfilter.forecast(
        local_level.build_model(), DATA, horizon=4, change={"trend": 5}, seed=1
    )
    table = result.predicted_quantiles.query("variable == 'level'")
    sd = np.sqrt(variance + np.arange(1, 5))
    assert (abs(table["mean"] - mean - 5 * np.arange(1, 5)) < 0.05 * sd).all()
    np.testing.assert_allclose(table["sd"], sd, rtol=0.04)


def test_short_chains_warn_and_do_not_depend_on_thread_count():
    one, two = (polyfilter.sample(MODEL, DATA, seed=2, iterations=15, threads=n) for n in (1, 2))
    assert not one.converged
    assert "not converged" in one.warnings[0]
    assert one == two


def test_sample_and_fit_reject_points_with_domain_errors():
    model = local_level.build_model(error=Unknown(Prior("normal", (0.3, 1.0)), 1.0))
    result = polyfilter.sample(model, DATA, seed=1, iterations=200, particles=128)
    assert result.draws["error"].min() > 0
    assert result.acceptance > 0.1
    assert polyfilter.fit(model, DATA, seed=1, budget=40, particles=300).parameters["error"] > 0


def find_exact_maximum(loss, start):
    result = optimize.minimize(loss, start, method="Nelder-Mead")
    return result.x, -result.fun


@pytest.mark.parametrize("method", ["auto", "bayesopt"])
def test_fit_reaches_the_exact_maximum(method, tmp_path):
    maximum = find_exact_maximum(
        lambda point: -local_level.run_kalman_filter(DATA["y"], *point)[0], [1, 1]
    )[1]
    result = polyfilter.fit(MODEL, DATA, method=method, seed=1, out=tmp_path, report=False)
    assert local_level.run_kalman_filter(DATA["y"], **result.parameters)[0] > maximum - 0.15
    again = polyfilter.filter(tmp_path / "model.toml", DATA, seed=1, replicates=5)
    assert again.log_likelihood == result.log_likelihood


def test_fit_estimates_per_series_parameters_within_budget():
    series = {
        "up": local_level.simulate_data(seed=1, trend=1.0),
        "down": local_level.simulate_data(seed=2, trend=-1.0),
    }
    data = pd.concat([rows.assign(series=label) for label, rows in series.items()])
    model = local_level.build_model(trend=Unknown(Prior("normal", (0, 2)), per_series=True))
    result = polyfilter.fit(model, data, method="iterated", seed=1, budget=60, filter="bootstrap")
    assert result.evaluations == len(result.trace) == 60
    for label, rows in series.items():
        best = find_exact_maximum(
            lambda point, y=rows["y"]: -local_level.run_kalman_filter(y, trend=point[0])[0], [0.1]
        )[0]
        # A quarter of the standard error, which is about 1 / sqrt(20).
        assert result.parameters[f"trend[{label}]"] == pytest.approx(best[0], abs=0.06)


@pytest.mark.slow
def test_profile_intervals_match_exact_profile_likelihood():
    data = local_level.simulate_data(60, seed=3)
    result = polyfilter.fit(MODEL, data, seed=1, profile=True)
    grids = np.meshgrid(np.linspace(0.2, 3, 400), np.linspace(0.3, 3, 400))
    values = local_level.run_kalman_filter(data["y"], *grids)[0]
    for name, grid in zip(("walk", "error"), grids, strict=True):
        inside = grid[values > values.max() - stats.chi2(1).ppf(0.95) / 2]
        ends = [inside.min(), inside.max()]
        assert result.intervals[name] == pytest.approx(ends, abs=0.08 * np.ptp(inside))


@pytest.mark.slow
def test_forecast_intervals_cover_simulated_epidemics(tmp_path):
    """Each epidemic has its own volatility, drawn from the prior that its forecast then uses."""
    model = polyfilter.example("drifting", tmp_path) / "model.toml"
    volatilities = Prior("log_uniform", (0.01, 0.3)).distribution.ppf((np.arange(150) + 0.5) / 150)
    covered = []
    for seed, volatility in enumerate(volatilities):
        data = polyfilter.simulate(model, steps=16, seed=seed, set={"volatility": volatility}).data
        options = {"seed": seed, "threads": 1}
        result = polyfilter.sample(
            model, data[:12], iterations=60, chains=2, particles=128, **options
        )
        bands = polyfilter.forecast(
            model, data[:12], from_=result, horizon=4, **options
        ).observations
        covered.append(data["cases"][12:].between(list(bands["q5"]), list(bands["q95"])))
    print("coverage", np.mean(covered))
    assert 0.85 <= np.mean(covered) <= 0.95
