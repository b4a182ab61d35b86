from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from continuous import local_level

import polyfilter
from polyfilter import InputError
from polyfilter.stockflow.model import Flow


@pytest.mark.parametrize(
    "options",
    [{"filter": "bootstrap"}, {"filter": "auxiliary"}, {"resampling": "multinomial"}],
    ids=str,
)
def test_every_table_matches_the_kalman_filter(options):
    data = local_level.simulate_data()
    data.loc[[0, 7], "y"] = np.nan
    exact, moments = local_level.run_kalman_filter(data["y"])
    result = polyfilter.filter(
        local_level.build_model(), data, smooth=True, replicates=8, seed=1, **options
    )
    assert abs(result.log_likelihood - exact) < 5 * result.standard_error < 0.1
    assert result.steps["log_likelihood"].sum() == pytest.approx(result.log_likelihood)
    error = 5 / np.sqrt(8 * result.steps["smoothed_ess"].min())
    tables = {name: getattr(result, f"{name}_quantiles") for name in moments}
    tables = {name: table.query("variable == 'level'") for name, table in tables.items()}
    moments["data"], tables["data"] = moments["predicted"] + [0, 1], result.observations
    for name, table in tables.items():
        mean, sd = moments[name][:, 0], np.sqrt(moments[name][:, 1])
        assert (abs(table["mean"] - mean) < error * sd).all()
        assert (abs(table["q95"] - mean - 1.645 * sd) < 2.2 * error * sd).all()
    assert list(result.states["level"]) == list(tables["smoothed"]["mean"])
    np.testing.assert_array_equal(result.observations["observed"], data["y"])


def test_results_depend_on_the_seed_alone(flu):
    one, two = (polyfilter.filter(*flu, replicates=3, seed=4, threads=n) for n in (1, 2))
    assert one == two
    assert polyfilter.filter(*flu, replicates=3, seed=4, smooth=True).replicates == one.replicates
    assert len(set(one.replicates)) == 3


def test_impossible_row_is_reported_and_tables_have_no_nan():
    model = replace(local_level.build_model(), observations={"y": "uniform(level - 1, level + 1)"})
    data = local_level.simulate_data().assign(y=[0.0] * 5 + [500.0] * 15)
    result = polyfilter.filter(model, data, seed=1, smooth=True)
    assert result.summary["log_likelihood"] is None
    assert "y = 500 at time 6" in result.warnings[0]
    assert len(result.states) == 5
    assert not any(table.isna().any().any() for table in result.tables.values())
    with pytest.raises(InputError, match="nothing to forecast from"):
        polyfilter.forecast(model, data, seed=1)
    unknown = replace(model, parameters={**model.parameters, "walk": local_level.WALK})
    with pytest.raises(InputError, match=r"nothing to sample.*y = 500"):
        polyfilter.sample(unknown, data, seed=1, particles=64, iterations=10)


def test_outlier_warns_of_degenerate_filter_and_smoother():
    data = local_level.simulate_data()
    options = {"seed": 1, "smooth": True, "filter": "bootstrap"}
    assert polyfilter.filter(local_level.build_model(), data, **options).warnings == []
    data.loc[9, "y"] += 25
    warnings = polyfilter.filter(local_level.build_model(), data, **options).warnings
    assert "degenerated" in warnings[0]
    assert "time 10" in warnings[0]
    assert "few distinct particles" in warnings[1]


def test_deterministic_model_warns_and_is_fitted_exactly():
    line = local_level.build_model(trend=replace(local_level.WALK, value=None))
    line = replace(line, stocks={"level": 0}, flows={"drift": Flow(target="level", rate="trend")})
    data = local_level.simulate_data(trend=1.0)
    result = polyfilter.filter(line, data, seed=1, set={"level": 1, "trend": 2})
    assert (result.standard_error, result.states["level"][2]) == (0.0, pytest.approx(7))
    assert "is random" in result.warnings[0]
    squares = (data["time"] ** 2).sum()
    slope, half = (data["time"] * data["y"]).sum() / squares, 1.96 / np.sqrt(squares)
    fitted = polyfilter.fit(line, data, seed=1, profile=True, particles=200)
    assert fitted.parameters["trend"] == pytest.approx(slope, abs=1e-3)
    assert fitted.intervals["trend"] == pytest.approx([slope - half, slope + half], abs=1e-3)
    assert "is random" in polyfilter.forecast(line, data, from_=fitted, seed=1).warnings[0]


@pytest.mark.slow
def test_interrupted_simplex_search_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYFILTER_CHECKPOINT_SECONDS", "0")
    line = local_level.build_model(trend=local_level.WALK)
    line = replace(line, stocks={"level": 0}, flows={"drift": Flow(target="level", rate="trend")})
    data, options, counts = (
        local_level.simulate_data(5, trend=1.0),
        {"seed": 1, "particles": 20},
        [],
    )

    def stop(task, done, total):
        if task == "Nelder-Mead":
            counts.append(done)
            if len(counts) == 12:
                raise KeyboardInterrupt

    saving = {"out": tmp_path, "report": False, "progress": stop}
    with monkeypatch.context() as patch:
        patch.setattr("polyfilter.inference.if2_estimator._PASSES_PER_START", 3)
        patch.setattr("polyfilter.inference.if2_estimator._FINAL_PASSES", 3)
        with pytest.raises(KeyboardInterrupt):
            polyfilter.fit(line, data, **options, **saving)
        resumed = polyfilter.fit(line, data, resume=True, **options, **saving)
        assert counts[12] > 4
        assert resumed == polyfilter.fit(line, data, **options)


def test_series_simulated_together_are_independent():
    states = polyfilter.simulate(local_level.build_model(), steps=2, series=4000, seed=1).states
    paths = states["level"].to_numpy().reshape(4000, 2)
    np.testing.assert_allclose(np.cov(paths.T), [[5, 5], [5, 6]], rtol=0.1)
    assert list(states["series"][:4]) == ["1", "1", "2", "2"]


def test_simulated_data_can_be_filtered(flu, tmp_path):
    simulated = polyfilter.simulate(
        flu[0], steps=6, series=3, interval=0.5, seed=2, out=tmp_path, report=False
    )
    assert pd.read_csv(tmp_path / "data.csv")["B"].dtype == np.int64
    result = polyfilter.filter(flu[0], tmp_path / "data.csv", seed=1)
    assert np.isfinite(result.log_likelihood)
    assert result.states["day"].max() == 3
    assert list(result.states) == list(simulated.states)
    compute_statistics = polyfilter.check(flu[0], simulated.data, set={"rho": 1})
    assert (compute_statistics.series, compute_statistics.rows, compute_statistics.hidden) == (
        3,
        18,
        ["S", "I"],
    )
    assert compute_statistics.unknowns == ["Beta", "mu_I", "mu_R1"]


@pytest.mark.parametrize(
    ("verb", "options", "message"),
    [
        ("filter", {"filter": "exact"}, "'exact' needs a model with on/off states"),
        ("filter", {"resampling": "systemic"}, "Did you mean 'systematic'"),
        ("filter", {"set": {"beta": 1}}, "Did you mean 'Beta'"),
        ("filter", {"set": {"mu_I": -1}}, "to_bed: the hazard is -1 at day 0"),
        ("filter", {"set": {"I": 1.5}}, "I: the initial value is 1.5"),
        ("filter", {"particles": 10**12}, "Use fewer particles"),
        ("fit", {"method": "guided"}, "'guided' needs a model with Boolean rules"),
        ("sample", {"method": "gibbs"}, "'gibbs' needs a model with Boolean rules"),
        ("sample", {"set": dict.fromkeys(["Beta", "mu_I", "mu_R1", "rho"], 1)}, "nothing is unk"),
        ("forecast", {"change": {"Bta": 1}}, "Did you mean 'Beta'"),
        ("forecast", {"horizon": 10**10}, "Shorten --horizon"),
    ],
)
def test_invalid_option_raises_with_cause(flu, verb, options, message):
    with pytest.raises(InputError, match=message):
        getattr(polyfilter, verb)(*flu, seed=1, **options)


def test_filter_rejects_model_without_observations():
    with pytest.raises(InputError, match=r"\[observations\]"):
        polyfilter.filter(
            replace(local_level.build_model(), observations={}), local_level.simulate_data()
        )


def test_drifting_example_tracks_its_reproduction_number(tmp_path):
    directory = polyfilter.example("drifting", tmp_path)
    result = polyfilter.filter(
        directory / "model.toml", directory / "data.csv", seed=1, smooth=True
    )
    truth = pd.read_csv(directory / "true_states.csv")["Rt"].to_numpy()
    band = result.smoothed_quantiles.query("variable == 'Rt'")
    assert ((band["q2.5"] < truth) & (truth < band["q97.5"])).mean() > 0.85
    assert np.std(band["mean"] - truth) < 0.5 * np.std(truth)


def test_forecast_warns_on_change_to_initial_value(flu):
    model = polyfilter.check(flu[0]).model
    parameters, stocks = {**model.parameters, "first": 1}, {**model.stocks, "I": "first"}
    model = replace(model, parameters=parameters, stocks=stocks)
    known = {name: parameters[name].value for name in polyfilter.check(model).unknowns}
    filtered = polyfilter.filter(model, flu[1], set=known, seed=1, particles=300)
    options = {"from_": filtered, "horizon": 1}
    changed = polyfilter.forecast(model, flu[1], change={"first": 9, "Beta": 0}, **options)
    (warning,) = (item for item in changed.warnings if "--change" in item)
    assert warning.startswith("--change first: nothing uses it")
    assert (changed.filter, changed.particles) == ("bootstrap", 300)
