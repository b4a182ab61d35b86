from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from boolean.signed_networks import build_signed_model, draw_weight_matrix, parse_edges

import polyfilter
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown

# G0 keeps its value, G1 follows G0, and G2 is on without G1.
CHAIN = build_signed_model([[1, 0, 0], [1, 0, 0], [0, -1, 0]], [0, 0, 1], noise=0.1)
GENES = ["G0", "G1", "G2"]


@pytest.fixture(scope="module")
def data():
    return polyfilter.simulate(CHAIN, seed=1, steps=40, series=2).data


def propagate_marginals(last, steps, noise=0.1, clamp=None):
    """Return the exact marginals after `last`, which suffice as each rule has one regulator."""
    rows = []
    for _ in range(steps):
        rule_outputs = np.array([last[0], last[0], 1 - last[1]])
        last = rule_outputs * (1 - noise) + (1 - rule_outputs) * noise
        last[1] = last[1] if clamp is None else clamp
        rows.append(last)
    return rows


@pytest.mark.parametrize(
    ("change", "options"), [({}, {}), ({"G1": 0}, {"clamp": 0}), ({"noise": 0.3}, {"noise": 0.3})]
)
def test_forecast_applies_change_only_after_last_row(data, change, options):
    last = polyfilter.filter(CHAIN, data).states.groupby("series").last()[GENES].to_numpy()
    result = polyfilter.forecast(CHAIN, data, horizon=4, change=change, seed=1)
    expected = np.vstack([propagate_marginals(series_last, 4, **options) for series_last in last])
    assert result.states["time"].tolist() == [41, 42, 43, 44] * 2
    assert result.states[GENES].to_numpy() == pytest.approx(expected, abs=1e-12)
    assert result.observations["mean"].to_numpy() == pytest.approx(20 + 30 * expected.ravel())


def test_forecast_quantiles_of_knocked_out_gene_match_measurement_noise(data):
    result = polyfilter.forecast(CHAIN, data, horizon=10, change={"G1": 0}, seed=1).observations
    # A 95% point from 2,000 draws has a standard error of 0.047 sd, and these are 20 of them.
    assert result.query("variable == 'G1'")["q95"].mean() == pytest.approx(
        36.45, abs=4 * 0.47 / 20**0.5
    )


def test_forecast_averages_unknown_edges_over_posterior(data, tmp_path):
    model, short = replace(CHAIN, unknown=parse_edges("G0 -> G1"), bias={"G1": 0.0}), data.iloc[:2]
    posterior = polyfilter.sample(model, short, seed=1, out=tmp_path)
    result = polyfilter.forecast(model, short, horizon=2, change={"G0": 1}, from_=tmp_path, seed=1)
    probability = posterior.edges["G0 -> G1"]["1"]
    error = 0.8 * (probability * (1 - probability) / result.members) ** 0.5
    assert 0.05 < probability < 0.95
    assert result.states["G1"].iloc[-1] == pytest.approx(0.1 + 0.8 * probability, abs=4 * error)
    assert polyfilter.forecast(model, short, horizon=2, change={"G0": 1}, seed=1).states.equals(
        result.states
    )


def test_forecast_continues_dates_and_omits_hidden_gene_observations(data):
    dated = data.iloc[:40].drop(columns=["series", "G1"])
    dated["time"] = pd.date_range("2024-01-01", periods=40, freq="7D")
    result = polyfilter.forecast(replace(CHAIN, observation={}), dated, horizon=1, seed=1)
    assert result.states["time"].tolist() == [pd.Timestamp("2024-10-07")]
    assert result.observations["variable"].tolist() == ["G0", "G2"]


def test_forecast_rejects_misspelt_change(data):
    with pytest.raises(polyfilter.InputError, match="Did you mean 'G1'"):
        polyfilter.forecast(CHAIN, data, change={"g1": 0})


def test_forecast_applies_change_equal_to_initial_value_of_unknown(data):
    model = replace(CHAIN, noise=Unknown(Prior("uniform", (0.0, 0.5)), 0.4))
    fitted = polyfilter.fit(model, data, seed=1)
    result = polyfilter.forecast(model, data, horizon=2, change={"noise": 0.4}, from_=fitted)
    assert fitted.parameters["noise"] < 0.2
    assert result.members > 1
    # Each draw has its own states at the last row, and from the next row on only `noise` matters.
    first, second = (result.states.groupby("series").nth(row)[GENES].to_numpy() for row in (0, 1))
    expected = np.vstack([propagate_marginals(marginals, 1, noise=0.4) for marginals in first])
    assert second == pytest.approx(expected, abs=1e-12)


def test_forecast_auto_filter_supports_changed_model():
    model = build_signed_model(draw_weight_matrix(22, 1))
    rows = polyfilter.simulate(model, seed=1, steps=3).data
    last = polyfilter.filter(model, rows)
    change = {"update": 0, "noise": 0}
    result = polyfilter.forecast(model, rows, horizon=2, change=change, particles=40_000, seed=1)
    assert (last.filter, result.filter, result.particles) == ("exact", "adapted", 40_000)
    # The states are then constant. An ESS of 2,500 would give a standard error of 0.01.
    assert abs(result.states.iloc[-1, 1:] - last.states.iloc[-1, 1:]).max() < 0.04


def test_forecast_with_factorised_filter_warns_of_approximation(data):
    result = polyfilter.forecast(CHAIN, data, filter="factorised", seed=1)
    assert result.filter == "factorised"
    assert "approximate" in result.warnings[0]


def test_per_series_estimate_can_be_set_and_changed_by_label(data):
    model = replace(CHAIN, noise=Unknown(Prior("uniform", (0.0, 0.5)), per_series=True))
    fitted = polyfilter.fit(model, data, seed=1)
    refiltered = polyfilter.filter(model, data, set=fitted.parameters)
    assert (list(fitted.parameters), refiltered.parameters) == (["noise[1]", "noise[2]"], {})
    assert refiltered.log_likelihood == pytest.approx(fitted.log_likelihood, rel=1e-12)
    last = polyfilter.filter(CHAIN, data).states.groupby("series").last()[GENES].to_numpy()
    result = polyfilter.forecast(CHAIN, data, horizon=2, change={"noise[2]": 0.3})
    expected = np.vstack(
        [propagate_marginals(last[0], 2), propagate_marginals(last[1], 2, noise=0.3)]
    )
    assert result.states[GENES].to_numpy() == pytest.approx(expected, abs=1e-12)
    with pytest.raises(polyfilter.InputError, match="'3' is not a gene or series"):
        polyfilter.filter(CHAIN, data, set={"noise[3]": 0.3})
