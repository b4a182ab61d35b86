"""Scenarios and counterfactuals, against closed forms and edited models."""

import json
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import polyfilter
from polyfilter.cli.commands import app
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.io.model_file import write_model
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Flow, Reporting, StockFlowModel

SIR = StockFlowModel(
    parameters={"Beta": 0.4, "gamma": 0.2},
    stocks={"S": 9900, "I": 100},
    variables={"force": "Beta * I / 10000"},
    flows={"infection": Flow("S", "I", hazard="force"), "recovery": Flow("I", hazard="gamma")},
    observations={"cases": "poisson(0.5 * infection + 0.1)"},
    time=TimeSettings(start=0, step=1),
)
RANDOM_WALK = StockFlowModel(
    parameters={"slope": 1.0},
    stocks={"x": 0},
    flows={"drift": Flow(target="x", rate="slope", noise=1)},
    observations={"y": "normal(x, 0.5)"},
    time=TimeSettings(start=0, step=0.5),
)
OPTIONS = {"seed": 1, "threads": 1}


def select_rows(table, **values):
    return table[np.logical_and.reduce([table[name] == value for name, value in values.items()])]


def test_unchanged_scenario_has_zero_differences_in_past_and_future():
    data = polyfilter.simulate(SIR, steps=6, seed=2).data
    plan = {"past": {"start": 2, "set": {"Beta": "Beta", "recovery": "gamma"}}}
    plan["future"] = {"set": {"force": "1 * force"}}
    result = polyfilter.scenarios(SIR, plan, data, horizon=3, particles=200, **OPTIONS)
    assert (result.differences[["mean", "sd"]] == 0).all(axis=None)
    assert select_rows(result.trajectories, variable="I")["sd"].min() > 0


def test_counterfactual_keeps_noise_that_data_imply():
    data = pd.DataFrame({"time": [1, 2, 3, 4], "y": [0.0, 3.0, 5.0, 4.0]})
    plan = {"paused": {"start": 1.5, "end": 3, "set": {"slope": 0}}}
    result = polyfilter.scenarios(RANDOM_WALK, plan, data, horizon=2, **OPTIONS)
    differences = select_rows(result.differences, variable="x")
    np.testing.assert_allclose(differences["mean"], [0, -0.5, -1.5, -1.5, -1.5, -1.5], atol=1e-9)
    assert differences["sd"].max() < 1e-9
    times = np.arange(1, 7)
    covariance = np.minimum.outer(times, times)
    gain = covariance[:, :4] @ np.linalg.inv(covariance[:4, :4] + 0.25 * np.eye(4))
    exact_sd = np.sqrt(np.diag(covariance - gain @ covariance[:4]))
    baseline = select_rows(result.trajectories, variable="x", scenario="baseline")
    errors = baseline["mean"] - times - gain @ (data["y"] - times[:4])
    assert (abs(errors) < 4 * exact_sd / np.sqrt(1000)).all()
    np.testing.assert_allclose(baseline["sd"], exact_sd, rtol=0.08)


def test_averted_events_match_binomial_mean_with_variance_reduced_by_pairing():
    model = replace(SIR, flows={"recovery": Flow("I", hazard="gamma")}, observations={})
    plan = {"slower": {"set": {"gamma": "0.8 * gamma"}}}
    result = polyfilter.scenarios(model, plan, horizon=5, set={"I": 1000}, **OPTIONS)
    (effect,) = select_rows(result.effects, variable="recovery", statistic="total").to_dict(
        "records"
    )
    survival = np.exp(-5 * np.array([0.2, 0.16]))
    unpaired_sd = np.sqrt(1000 * (survival * (1 - survival)).sum())
    assert effect["sd"] < 0.6 * unpaired_sd
    assert effect["mean"] == pytest.approx(-1000 * np.diff(survival)[0], abs=4 * effect["sd"] / 60)
    assert effect["probability_lower"] > 0.99


def test_stacked_interventions_with_dates_and_strata_equal_edited_model(tmp_path):
    text = """
        time = { start = 2024-01-01, step = 0.5 }
        strata = { age = ["young", "old"] }
        parameters = { "k[age]" = [0.1, 0.3], "cut[age]" = [0.5, 0.25] }
        stocks = { "A[age]" = 100 }
        flows = { "loss[age]" = { from = "A", rate = "A * FORMULA" } }
    """
    edited = "k * where(t >= 2024-01-03, cut, 1) * where(t >= 2024-01-04 and t < 2024-01-06, 3, 1)"
    (tmp_path / "model.toml").write_text(text.replace("FORMULA", "k"))
    (tmp_path / "edited.toml").write_text(text.replace("FORMULA", edited))
    first = {"start": "2024-01-03", "set": {"k": "k * cut"}}
    second = {"start": datetime(2024, 1, 4), "end": "2024-01-06", "set": {"loss": "3 * loss"}}
    result = polyfilter.scenarios(tmp_path / "model.toml", {"both": [first, second]}, horizon=8)
    expected = polyfilter.simulate(tmp_path / "edited.toml", steps=8).states
    for name in ("A[young]", "loss[old]"):
        rows = select_rows(result.trajectories, scenario="both", variable=name)
        np.testing.assert_allclose(rows["mean"], expected[name])
        assert rows.iloc[:, 0].tolist() == expected.iloc[:, 0].tolist()


@pytest.mark.slow
def test_effect_covers_posterior_and_sums_over_series():
    """With a gamma prior and Poisson counts, the posterior of the rate is gamma."""
    model = StockFlowModel(
        parameters={"rate": Unknown(Prior("gamma", (2.0, 5.0)))},
        stocks={"total": 0},
        flows={"events": Flow(target="total", rate="rate")},
        observations={"y": "poisson(events)"},
        reporting={"y": Reporting(truncation=[0.5])},
        time=TimeSettings("time", "site", start=0, step=1),
    )
    data = pd.DataFrame({"time": [1, 2, 1, 2], "site": list("aabb"), "y": [9, 4, 12, 5]})
    plan = {"none": {"start": 1, "set": {"rate": 0}}}
    result = polyfilter.scenarios(model, plan, data, horizon=1, **OPTIONS)
    mean, sd = 4 * 32 / 3.2, 4 * np.sqrt(32) / 3.2
    effects = select_rows(result.effects, series="(all)").set_index("variable")
    np.testing.assert_allclose(effects["mean"], -mean, atol=4 * sd / np.sqrt(200))
    assert effects.loc["events", "sd"] == pytest.approx(sd, rel=0.15)
    assert result.total_differences["none"]["y"]["mean"] == effects.loc["y", "mean"]


def test_imported_model_takes_changes_by_its_own_names(tmp_path):
    pytest.importorskip("pysd")
    equations = [
        "Tea Heat = INTEG(-Heat Loss, 100)",
        "Heat Loss = Tea Heat / Cooling Time",
        "Twice the Loss = 2 * Heat Loss",
        "Cooling Time = 10",
        *("INITIAL TIME = 0", "FINAL TIME = 4", "TIME STEP = 1", "SAVEPER = 1"),
    ]
    (tmp_path / "tea.mdl").write_text("".join(f"{line}\n~\n~\n|\n" for line in equations))
    plan = {
        "faster": {"start": 2, "set": {"cooling_time": "`Cooling Time` / 5"}},
        "lid": {"start": 1, "set": {"Heat Loss": 0}},
    }
    effects = polyfilter.scenarios(tmp_path / "tea.mdl", plan).effects
    final = select_rows(effects, statistic="final").set_index(["scenario", "variable"])["value"]
    assert final["faster", "Tea Heat"] == pytest.approx(81 / 4)
    assert (final["lid", "Tea Heat"], final["lid", "Twice the Loss"]) == (90, 0)
    with pytest.raises(InputError, match="cannot change during a run"):
        polyfilter.scenarios(tmp_path / "tea.mdl", {"a": {"set": {"TIME STEP": 2}}})


def test_command_saves_result_that_loads_equal_on_any_thread_count(tmp_path):
    model = write_model(SIR, tmp_path)
    polyfilter.simulate(SIR, steps=5, seed=2).data.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "plan.toml").write_text("[masks]\nset = { Beta = 0.2 }\n")
    paths = [str(path) for path in (model, tmp_path / "plan.toml", tmp_path / "data.csv")]
    options = ["--horizon=3", "--particles=200", "--seed=1", "--threads=2"]
    run = CliRunner().invoke(
        app, ["scenarios", *paths, *options, "--json", f"--out={tmp_path}/out"]
    )
    expected = polyfilter.scenarios(*paths, horizon=3, particles=200, **OPTIONS)
    assert json.loads(run.stdout) == expected.summary
    assert polyfilter.load_result(tmp_path / "out") == expected
    assert expected.states["time"].tolist() == [6, 7, 8]
    assert "Under masks, the total of cases" in (tmp_path / "out/report.html").read_text("utf-8")
    assert "masks" in CliRunner().invoke(app, ["scenarios", *paths, *options]).stdout


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({}, "1 to 50 scenarios"),
        ({"baseline": {"set": {"Beta": 1}}}, "not a valid name"),
        ({"a": {"Beta": 1}}, "'Beta' is not a key"),
        ({"a": {"set": {"Bta": 1}}}, "not a parameter, input, variable or flow"),
        ({"a": {"set": {"S": 1}}}, "it is a stock"),
        ({"a": {"set": {"Beta": "2 * rho"}}}, "'rho' is not one parameter"),
        ({"a": {"set": {"Beta": "uniform(0, 1)"}}}, "cannot be random"),
        ({"a": {"set": {"Beta": "force"}}}, "circular"),
        ({"a": {"set": {"Beta": -1}}}, "In the scenario 'a': .* the hazard is"),
        ({"a": {"start": 2, "end": 1, "set": {"Beta": 1}}}, "end must be after start"),
        ({"a": {"start": 9, "set": {"Beta": 1}}}, "longer --horizon"),
        ({"a": {"start": "2024-01-01", "set": {"Beta": 1}}}, "a time like the rows'"),
    ],
)
def test_invalid_plan_is_rejected(plan, message):
    with pytest.raises(InputError, match=message):
        polyfilter.scenarios(SIR, plan, horizon=3, **OPTIONS)


def test_unknowns_come_from_their_priors_without_data():
    unknown = Unknown(Prior("uniform", (1.0, 3.0)), 1.0)
    model = replace(RANDOM_WALK, parameters={"slope": unknown}, observations={})
    model = replace(model, flows={"drift": Flow(target="x", rate="slope")})
    result = polyfilter.scenarios(
        model, {"a": {"set": {"slope": "2 * slope"}}}, horizon=1, **OPTIONS
    )
    effect = result.total_differences["a"]["drift"]
    assert effect["mean"] == pytest.approx(2, abs=4 / np.sqrt(3 * result.members))
    assert (effect["q2.5"], effect["q97.5"]) == pytest.approx((1.05, 2.95), abs=0.07)


@pytest.mark.parametrize(("kind", "tolerance"), [("rate", 1e-4), ("arrivals", 0.05)])
def test_chosen_step_resolves_short_intervention_between_rows(kind, tolerance):
    model = StockFlowModel(
        parameters={"supply": 100},
        stocks={"x": 0},
        flows={"inflow": Flow(target="x", **{kind: "supply"})},
        observations={"y": "poisson(inflow)"},
        time=TimeSettings(start=0),
    )
    data = pd.DataFrame({"time": [1, 2], "y": [95, 104]})
    plan = {"pulse": {"start": 2.3, "end": 2.45, "set": {"supply": 1100}}}
    result = polyfilter.scenarios(model, plan, data, horizon=1, particles=100, **OPTIONS)
    assert result.total_differences["pulse"]["inflow"]["mean"] == pytest.approx(150, rel=tolerance)
