"""Quantiles, paths and their summaries, against a Gaussian random walk's exact distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.forecasting.quantile_levels import parse_quantile_levels
from polyfilter.stockflow.model import Flow, StockFlowModel

PATH_COUNT = 10_000
# The state is known at the start, and is unobserved afterwards: its variance at row k is k.
RANDOM_WALK = StockFlowModel(
    stocks={"level": 0},
    flows={"drift": Flow(target="level", rate=0, noise="7 ^ -0.5")},
    observations={"y": "normal(mean=level, sd=1e-6)"},
    time=TimeSettings(column="date", series="location", start=-7, step=7),
)
EMPTY_ROWS = pd.DataFrame(
    {"date": ["2024-01-06", "2024-01-13"] * 2, "location": ["06", "06", "US", "US"], "y": np.nan}
)


def run_forecast(data=EMPTY_ROWS, model=RANDOM_WALK, **options):
    return polyfilter.forecast(model, data, horizon=3, seed=1, threads=1, **options)


@pytest.fixture(scope="module")
def result():
    thresholds = {"y": [0, 2], "level": 1}
    return run_forecast(quantiles="0.9,0.1", paths=PATH_COUNT, threshold=thresholds, target="a b")


def assert_normal_quantiles(table, variances):
    # A quantile at 0.9 of 10,000 draws has a standard error of 0.017 sd, and the filter adds some.
    expected = stats.norm.ppf([[0.1, 0.9]])
    standardised = table[["q10", "q90"]].to_numpy() / np.sqrt(variances)[:, None]
    np.testing.assert_allclose(standardised, expected.repeat(len(table), 0), atol=0.08)


def test_requested_quantiles_match_exact_distribution(result):
    assert list(result.observations.columns[3:]) == ["mean", "sd", "q10", "q90"]
    assert_normal_quantiles(result.observations, [3, 4, 5] * 2)
    assert_normal_quantiles(result.predicted_quantiles.query("variable == 'level'"), [3, 4, 5] * 2)


def test_totals_include_covariance_between_rows(result):
    assert_normal_quantiles(result.series_totals, [6, 8, 10])
    variance = np.minimum.outer([3, 4, 5], [3, 4, 5]).sum()
    assert list(result.horizon_totals["location"]) == ["06", "US", "(all)"]
    assert_normal_quantiles(result.horizon_totals, [variance, variance, 2 * variance])


def test_peak_times_follow_arcsine_law(result):
    np.testing.assert_allclose(
        result.peak_times["probability"], [3 / 8, 1 / 4, 3 / 8] * 3, atol=0.02
    )


def test_peaks_and_exceedance_agree_with_returned_paths(result):
    paths = result.paths.query("location == '06'").pivot(index="path", columns="date", values="y")
    assert paths.shape == (PATH_COUNT, 3)
    assert result.peaks["mean"][0] == pytest.approx(paths.max(axis=1).mean())
    rows = result.exceedance.query("location == '06' and threshold == 2")
    np.testing.assert_allclose(
        rows["probability"], stats.norm.sf(2 / np.sqrt([3, 4, 5])), atol=0.02
    )
    np.testing.assert_allclose(rows["cumulative_probability"], (paths.cummax(axis=1) > 2).mean())
    assert set(result.exceedance["variable"]) == {"y", "level"}


def test_since_adds_reported_values_to_totals_and_peaks():
    model = StockFlowModel(
        **vars(RANDOM_WALK) | {"observations": {"y": "normal(mean=level, sd=5)"}}
    )
    data = EMPTY_ROWS.assign(y=[90.0, 40.0, 1.0, 2.0])
    without, counted = run_forecast(data, model), run_forecast(data, model, since="2024-01-13")
    differences = counted.horizon_totals["mean"] - without.horizon_totals["mean"]
    np.testing.assert_allclose(differences, [40, 2, 42])
    assert counted.peaks["q50"][0] == 40
    assert counted.peak_times.iloc[0].tolist() == [pd.Timestamp("2024-01-13"), "06", "y", 1.0]


def test_hubverse_table_has_hub_columns_and_joint_samples(result):
    table = result.hubverse
    assert list(table.columns) == [
        *("reference_date", "target", "horizon", "target_end_date", "location"),
        *("output_type", "output_type_id", "value"),
    ]
    assert table.iloc[3, :-1].tolist() == [
        "2024-01-20",
        "a b",
        1,
        "2024-01-27",
        "06",
        "quantile",
        "0.9",
    ]
    assert table["value"][3] == result.observations["q90"][1]
    sample = table.query("output_type_id == 'US-7'")
    assert list(sample["horizon"]) == [0, 1, 2]
    assert list(sample["value"]) == list(result.paths.query("path == 7 and location == 'US'")["y"])


def test_target_forecasts_lagging_series_from_common_date(tmp_path):
    result = run_forecast(EMPTY_ROWS.iloc[:3], target="t", out=tmp_path, report=False)
    assert set(result.hubverse["reference_date"]) == {"2024-01-20"}
    assert result.hubverse.groupby("location").size().to_dict() == {"06": 69, "US": 69}
    assert polyfilter.load_result(tmp_path) == result


def test_plots_keep_default_bands_under_other_levels(result):
    assert "95% interval" in [
        text.get_text() for text in result.plot_observations().legends[0].texts
    ]
    assert result.plot_states().axes[0].collections


def test_network_forecast_takes_levels_and_rejects_paths(tmp_path):
    directory = polyfilter.example("cell-cycle", tmp_path)
    arguments = directory / "network.csv", directory / "data.csv"
    options = {"horizon": 2, "seed": 1, "threads": 1}
    table = polyfilter.forecast(*arguments, quantiles=[0.3, 0.5], **options).observations
    default = polyfilter.forecast(*arguments, **options).observations
    assert table["q50"].equals(default["q50"])
    assert table["q30"].between(default["q25"], default["q50"]).all()
    with pytest.raises(polyfilter.InputError, match="no sample paths"):
        polyfilter.forecast(*arguments, paths=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": "0.5,1"}, "'1' is not a number from"),
        ({"quantiles": "median"}, "'median' is not a number from"),
        ({"quantiles": []}, "give 1 to 1,000 levels"),
        ({"paths": 10**9}, "at most 100,000"),
        ({"threshold": ["100"]}, "write NAME=VALUE"),
        ({"threshold": {"levl": 1}}, "Did you mean 'level'"),
        ({"threshold": {"y": "nan"}}, "not a finite number"),
        ({"since": 5}, "such as 2024-01-13"),
        ({"target": "z=name"}, "'z' is not an observed column"),
        ({"target": " "}, "give a name"),
    ],
)
def test_forecast_rejects_invalid_option(options, message):
    with pytest.raises(polyfilter.InputError, match=message):
        run_forecast(**options)


def test_path_plots_draw_values_of_their_tables(result):
    first_path = result.paths.query("path == 1 and location == '06'")["y"]
    lines = result.plot_paths().axes[0].lines
    assert (len(lines), list(lines[0].get_ydata())) == (50, list(first_path))
    drawn = result.plot_exceedance("y", "06").axes[0].lines[0].get_ydata()
    assert list(drawn) == list(result.exceedance["probability"][:3])
    bars = result.plot_peak_times(series="(all)").axes[0].collections[0].get_segments()
    assert [bar[1, 1] for bar in bars] == list(result.peak_times["probability"][-3:])
    with pytest.raises(polyfilter.InputError, match="with `paths`"):
        run_forecast().plot_paths()


@pytest.mark.parametrize("levels", [np.array(0.5), np.array([0.5])])
def test_quantile_levels_may_be_arrays(levels):
    assert parse_quantile_levels(levels) == (0.5,)
