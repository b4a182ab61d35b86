"""Backtests and totals under right truncation, against a gamma-Poisson model's exact posterior."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polyfilter
from polyfilter.dataset import TableSettings, TimeSettings
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Flow, Reporting, StockFlowModel

MODEL = StockFlowModel(
    stocks={"total": 0, "level": "gamma(shape=4, scale=25)"},
    flows={"onset": Flow(target="total", rate="level")},
    observations={"cases": "poisson(onset)"},
    reporting={"cases": Reporting(truncation=[0.3, 0.8])},
    time=TimeSettings(column="date", start=datetime(2024, 1, 1), step=1),
)
DATES = pd.date_range("2024-01-02", periods=7)
COUNTS, COMPLETENESS = np.array([104, 93, 99, 108, 96, 83, 27]), np.array([1] * 5 + [0.8, 0.3])
TABLE = pd.DataFrame({"date": DATES, "cases": COUNTS})
OPTIONS = {"particles": 20_000, "seed": 1, "threads": 1}


def compute_predictive(counts, completeness, exposure):
    """Return the distribution of the count in `exposure` complete rows, given `counts`."""
    rate = 1 / 25 + np.sum(completeness)
    return stats.nbinom(4 + np.sum(counts), rate / (rate + exposure))


@pytest.mark.parametrize("history_row_count", [0, 2])
def test_table_backtest_takes_completeness_from_last_measurement(tmp_path, history_row_count):
    model = MODEL
    if history_row_count:
        TABLE[:history_row_count].to_csv(tmp_path / "history.csv", index=False)
        model = replace(model, data=TableSettings(history=str(tmp_path / "history.csv")))
    empty_row = pd.DataFrame({"date": [DATES[-1] + pd.Timedelta(days=1)], "cases": np.nan})
    table = pd.concat([TABLE[history_row_count:], empty_row])
    result = polyfilter.backtest(model, table, horizon=1, start=DATES[2], **OPTIONS)
    expected = [compute_predictive(COUNTS[:n], COMPLETENESS[:n], 1).median() for n in range(3, 9)]
    np.testing.assert_allclose(result.forecasts["q50"], expected, atol=1)


def test_forecast_of_series_that_ends_early_predicts_final_values():
    model = replace(MODEL, time=replace(MODEL.time, series="location"))
    table = pd.concat([TABLE.assign(location="a"), TABLE[:5].assign(location="b")])
    rows = polyfilter.forecast(model, table, horizon=2, **OPTIONS).observations
    expected = compute_predictive(COUNTS[:5], COMPLETENESS[:5], 1).mean()
    np.testing.assert_allclose(rows["mean"][rows["location"] == "b"], expected, atol=1)


@pytest.mark.parametrize("has_vintages", [False, True])
@pytest.mark.parametrize("stride", [1, 3])
def test_backtest_scores_only_complete_values(has_vintages, stride):
    table = TABLE
    if has_vintages:
        vintages = [
            TABLE[:n].assign(cases=np.rint(COUNTS[:n] * COMPLETENESS[-n:]), as_of=DATES[n - 1])
            for n in (3, 4, 5)
        ]
        table = pd.concat([*vintages, TABLE.assign(as_of=DATES[-1])])
    options = {"horizon": 4, "every": stride, **OPTIONS}
    result = polyfilter.backtest(MODEL, table, **options)
    first = result.scores[result.scores["origin"] == DATES[2]]
    np.testing.assert_array_equal(first["observed"], [108, 96, np.nan, np.nan])
    assert first["wis"].notna().tolist() == [True, True, False, False]
    assert result.scored == (3 if stride == 1 else 2)
    assert result.warnings == []
    assert polyfilter.ensemble([result, result]).scored == result.scored
    with_truth = polyfilter.backtest(MODEL, table, truth=TABLE.assign(cases=100), **options)
    assert with_truth.scores["observed"][:4].tolist() == [100] * 4


def test_backtest_finds_incomplete_values_under_unknown_truncation():
    model = replace(
        MODEL,
        parameters={"fraction": Unknown(prior=Prior("uniform", (0.2, 0.4)))},
        stocks={"total": 0, "level": 100},
        reporting={"cases": Reporting(truncation=["fraction", 1])},
        time=TimeSettings(start=0, step=0.1, series="location"),
    )
    table = pd.DataFrame({"time": np.arange(1, 6) / 10, "cases": [9, 11, 10, 12, 3]})
    table = pd.concat([table.assign(location="a"), table[:4].assign(location="b")])
    result = polyfilter.backtest(model, table, horizon=2, every=5, seed=1, threads=1)
    np.testing.assert_array_equal(result.scores["observed"], [12, np.nan, 12, np.nan])


def test_backtest_scores_every_value_of_complete_data():
    model = replace(MODEL, reporting={"cases": Reporting(truncation=[1])})
    table = TABLE[:5]
    assert polyfilter.backtest(model, table, horizon=1, **OPTIONS).scored == 2


def assert_matches_distribution(row, expected, offset):
    """Check the mean and the 95% interval in `row` against `expected` plus `offset`."""
    standard_error = expected.std() / np.sqrt(3000)
    assert abs(row["mean"] - offset - expected.mean()) < 4 * standard_error
    # A 2.5% quantile of a normal sample has 2.7 times the standard error of its mean.
    interval = row[["q2.5", "q97.5"]].to_numpy(float) - offset
    np.testing.assert_allclose(interval, expected.ppf([0.025, 0.975]), atol=11 * standard_error)


@pytest.mark.parametrize("first_row", [0, 3, 4])
def test_total_since_draws_nowcast_and_forecast_jointly(first_row):
    """The unreported counts share their rate with the forecast, which widens the total."""
    completeness = np.array([0.02, 0.02, 0.02, 0.01])
    model = replace(MODEL, reporting={"cases": Reporting(truncation=completeness[::-1].tolist())})
    counts = np.array([2, 3, 1, 1])
    table = TABLE[:4].assign(cases=counts)
    options = {"horizon": 3, "quantiles": [0.025, 0.975], **OPTIONS}
    result = polyfilter.forecast(model, table, since=DATES[first_row], **options)
    expected = compute_predictive(counts, completeness, 3 + (1 - completeness[first_row:]).sum())
    assert_matches_distribution(result.horizon_totals.iloc[0], expected, counts[first_row:].sum())
    assert result.warnings == []


def test_total_since_keeps_complete_rows_and_parameter_draws_of_series():
    model = replace(
        MODEL,
        parameters={"level": Unknown(Prior("gamma", (4.0, 25.0)))},
        stocks={"total": 0},
        time=replace(MODEL.time, series="location"),
    )
    late = TABLE.assign(location="b", cases=[*COUNTS[:-1], np.nan])
    table = pd.concat([TABLE.assign(location="a"), late])
    options = {"horizon": 20, "quantiles": [0.025, 0.975], "seed": 1, "threads": 1}
    result = polyfilter.forecast(model, table, since=DATES[1], **options)
    counts, completeness = [*COUNTS, *COUNTS[:-1]], [*COMPLETENESS, *COMPLETENESS[:-1]]
    expected = compute_predictive(counts, completeness, 40 + 0.9 + 1.2)
    total = result.horizon_totals.set_index("location").loc["(all)"]
    offset = sum(counts) - 2 * COUNTS[0]
    # The posterior has 400 draws.
    assert abs(total["mean"] - offset - expected.mean()) < 4 * expected.std() / np.sqrt(400)
    width = np.diff(expected.ppf([0.025, 0.975]))[0]
    assert total["q97.5"] - total["q2.5"] == pytest.approx(width, rel=0.15)


def test_peak_since_can_be_an_incomplete_row():
    model = replace(MODEL, stocks={"total": 0, "level": 100})
    table = TABLE.assign(cases=[*COUNTS[:-1], 90])
    result = polyfilter.forecast(model, table, horizon=1, since=DATES[0], seed=1, threads=1)
    assert result.peaks["mean"][0] == pytest.approx(90 + 70, abs=4 * np.sqrt(70 / 4000))
    assert result.peak_times.set_index("date")["probability"][DATES[-1]] > 0.99
