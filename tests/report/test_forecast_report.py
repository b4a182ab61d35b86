"""Forecast reports give the median, show the fit to the past and omit control constants."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import polyfilter
from polyfilter.cli.commands import app
from polyfilter.dataset import TimeSettings
from polyfilter.own import OwnModel, Prior, Unknown
from polyfilter.stockflow.model import Flow, StockFlowModel

RUN_OPTIONS = {"seed": 1, "threads": 1}
CASES = pd.DataFrame({"time": range(1, 9), "cases": [11, 17, 9, 14, 21, 8, 15, 13]})
UNKNOWN_SCALE = Unknown(Prior("uniform", (8, 16)), 12)
SOURCE_OPTIONS = {"filter": {}, "fit": {"budget": 10}, "sample": {"iterations": 10, "chains": 1}}
RELEASED_RESULTS = Path(__file__).parents[1] / "released" / "0.1.0" / "results"
VENSIM_MODEL = """Ill = INTEG(-Recovery, 500) ~~|
Recovery = Ill / 10 ~~|
FINAL TIME = 20 ~Day~|
Initial_Time = 0 ~~|
SAVEPER = TIME STEP ~~|
TIME STEP = 1 ~Day~|
"""
XMILE_MODEL = """<xmile version="1.0" xmlns="http://docs.oasis-open.org/xmile/ns/XMILE/v1.0">
<sim_specs time_units="day"><start>0</start><stop>20</stop><dt>1</dt></sim_specs>
<model><variables>
<stock name="Ill"><eqn>500</eqn><outflow>Recovery</outflow></stock>
<flow name="Recovery"><eqn>Ill / 10</eqn></flow>
{}
</variables></model></xmile>"""


def build_random_walk(noise, scale=12):
    return StockFlowModel(
        parameters={"scale": scale},
        stocks={"log_level": 0},
        flows={"drift": Flow(target="log_level", rate=0, noise=noise)},
        observations={"cases": "poisson(mean=scale * exp(log_level))"},
        time=TimeSettings(start=0, step=1),
    )


def build_python_random_walk():
    def compute_mean(state, parameters):
        return parameters.scale * np.exp(state[0])

    def compute_log_density(measured, state, parameters, t):
        mean = compute_mean(state, parameters)
        return measured[0] * np.log(mean) - mean

    return OwnModel(
        variables=["log_level"],
        observed=["cases"],
        initial=lambda n, parameters, random: np.zeros((1, n)),
        step=lambda state, parameters, t, dt, random: random.normal(state, 0.3),
        log_density=compute_log_density,
        observe=lambda state, parameters, t, random: [
            random.poisson(compute_mean(state, parameters))
        ],
        parameters={"scale": UNKNOWN_SCALE},
    )


def get_headline(result):
    return re.search(r"<h1>(.*?)</h1>", result._repr_html_())[1]


def list_panel_titles(figure):
    return {axes.get_title(loc="left") for axes in figure.axes}


def write_imported_model(directory, file_name, text):
    (directory / file_name).write_text(text)
    path = directory / "model.toml"
    path.write_text(
        f'[import]\nfile = "{file_name}"\n[time]\nunit = "day"\n'
        '[observations]\ncases = "poisson(mean=Recovery / 3)"\n'
    )
    return path


def test_forecast_headline_gives_median_of_skewed_distribution():
    result = polyfilter.forecast(build_random_walk(1.8), CASES, horizon=1, **RUN_OPTIONS)
    row = result.observations.iloc[-1]
    assert row["mean"] > 2 * row["q50"]
    assert f"the median forecast of cases is {row['q50']:g} (95% interval" in get_headline(result)


def test_filter_headline_gives_plotted_median():
    result = polyfilter.filter(build_random_walk(1.8), CASES, particles=500, **RUN_OPTIONS)
    median = result.plot_states("log_level").axes[0].lines[0].get_ydata()[-1]
    assert f"the median of log_level is {median:.3g} (" in get_headline(result)


def test_past_fit_equals_tables_of_filter():
    model, options = build_random_walk(0.3), {"particles": 500, **RUN_OPTIONS}
    filtered = polyfilter.filter(model, CASES, **options)
    forecast = polyfilter.forecast(model, CASES, **options)
    pd.testing.assert_frame_equal(forecast.past_observations, filtered.observations)
    pd.testing.assert_frame_equal(forecast.past_states, filtered.filtered_quantiles)


@pytest.mark.parametrize("verb", SOURCE_OPTIONS)
@pytest.mark.parametrize("family", ["stockflow", "python"])
def test_reloaded_forecast_plots_past_fit(family, verb, tmp_path):
    is_python = family == "python"
    model = build_python_random_walk() if is_python else build_random_walk(0.3, UNKNOWN_SCALE)
    options = {"particles": 100, **RUN_OPTIONS}
    source = getattr(polyfilter, verb)(model, CASES, **SOURCE_OPTIONS[verb], **options)
    polyfilter.forecast(model, CASES, from_=source, out=tmp_path, report=False, **options)
    result = polyfilter.load_result(tmp_path)
    past, future, _ = result.plot_observations().axes[0].lines
    np.testing.assert_array_equal(past.get_xdata(), CASES["time"])
    np.testing.assert_array_equal(past.get_ydata(), result.past_observations["q50"])
    assert min(future.get_xdata()) == 9
    assert CASES["cases"].between(*result.past_observations[["q2.5", "q97.5"]].to_numpy().T).all()
    past, _ = result.plot_states("log_level").axes[0].lines
    np.testing.assert_array_equal(past.get_xdata(), CASES["time"])


@pytest.mark.parametrize("verb", SOURCE_OPTIONS)
def test_reloaded_network_forecast_shades_past_probabilities(
    verb, network, genes, results, tmp_path
):
    options = {"from_": results["network", verb], **RUN_OPTIONS}
    polyfilter.forecast(network, genes, horizon=2, out=tmp_path, report=False, **options)
    result = polyfilter.load_result(tmp_path)
    if verb != "sample":
        # The forecast sampled the unknowns.
        options["from_"] = polyfilter.sample(network, genes, method="gibbs", **RUN_OPTIONS)
    expected = polyfilter.filter(network, genes, **options).states
    pd.testing.assert_frame_equal(result.past_states, expected)
    area = result.plot_observations("<script>", "007").axes[0].collections[-1]
    probabilities = expected.query("series == '007'")["<script>"]
    assert set(probabilities) <= set(area.get_paths()[0].vertices[:, 1])


def test_forecast_plot_limits_past_fit_to_plotted_data():
    data = pd.DataFrame({"time": range(1, 101), "cases": 12})
    result = polyfilter.forecast(build_random_walk(0.3), data, particles=100, **RUN_OPTIONS)
    past, _, dots = result.plot_observations().axes[0].lines
    assert list(past.get_xdata()) == list(dots.get_xdata()) == list(range(41, 101))


@pytest.mark.parametrize("name", ["network-forecast", "stockflow-forecast"])
def test_released_forecast_without_past_fit_renders(name):
    result = polyfilter.load_result(RELEASED_RESULTS / name)
    assert result.past_states is None
    assert "forecast median" in result.to_html()


@pytest.mark.parametrize(
    ("file_name", "text", "extra"),
    [
        ("recovery.mdl", VENSIM_MODEL, []),
        ("recovery.xmile", XMILE_MODEL.format(""), []),
        (
            "recovery.xmile",
            XMILE_MODEL.format('<aux name="Final time"><eqn>Ill / Recovery</eqn></aux>'),
            ["Final time"],
        ),
    ],
    ids=["vensim", "xmile", "xmile-variable-with-control-name"],
)
def test_state_plots_omit_control_constants(file_name, text, extra, tmp_path):
    model = write_imported_model(tmp_path, file_name, text)
    output_directory = tmp_path / "forecast"
    forecast = polyfilter.forecast(model, CASES, out=output_directory, report=False, **RUN_OPTIONS)
    simulation = polyfilter.simulate(model, **RUN_OPTIONS)
    for result in (forecast, polyfilter.load_result(output_directory), simulation):
        assert list_panel_titles(result.plot_states()) == {
            "Ill",
            "Recovery",
            "Recovery rate",
            *extra,
        }


def test_control_constants_are_omitted_from_summaries_but_plotted_on_request(tmp_path):
    model = write_imported_model(tmp_path, "recovery.mdl", VENSIM_MODEL)
    result = polyfilter.filter(model, CASES, **RUN_OPTIONS)
    CASES.to_csv(tmp_path / "data.csv", index=False)
    printed = CliRunner().invoke(app, ["filter", str(model), str(tmp_path / "data.csv")]).stdout
    for text in (get_headline(result), printed):
        assert "Ill" in text
        assert not re.search("TIME|Initial|SAVEPER", text)
    assert list_panel_titles(result.plot_states("TIME STEP")) == {"TIME STEP"}


def test_native_variable_with_control_name_is_plotted():
    model = StockFlowModel(stocks={"final_time": 1}, time=TimeSettings(start=0, step=1))
    result = polyfilter.simulate(model, steps=2, **RUN_OPTIONS)
    assert list_panel_titles(result.plot_states()) == {"final_time"}


@pytest.mark.parametrize("verb", ["filter", "forecast"])
def test_censored_values_are_marked_at_their_limit(verb):
    data = pd.DataFrame({"time": range(1, 6), "cases": ["11", "<5", "9", ">=20", "<=7"]})
    options = RUN_OPTIONS | ({"horizon": 2} if verb == "forecast" else {})
    result = getattr(polyfilter, verb)(build_random_walk(0.3), data, particles=200, **options)
    (axes,) = result.plot_observations().axes
    points = {line.get_marker(): line.get_xydata().tolist() for line in axes.lines}
    assert points["v"] == [[2, 5], [5, 7]]
    assert points["^"] == [[4, 20]]
