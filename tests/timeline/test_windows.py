"""Each column's reporting intervals, in filters, forecasts and continued runs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from timeline.constant_flow import (
    FAMILIES,
    START,
    build_model,
    build_table,
    compute_log_likelihood,
    run_filter,
)

import polyfilter
from polyfilter import InputError
from polyfilter.continuous.problem import DETERMINISTIC_MODEL_WARNING
from polyfilter.stockflow.model import Flow

DAILY = {day: 95 + 7 * day % 11 for day in range(1, 30)}
WEEKLY = {7: 66, 14: 75, 21: 61, 28: 72}
WEEKDAYS = [day for day in DAILY if day % 7 not in (6, 0)]
ACCUMULATED_WEEKDAYS = {day: DAILY[day] + 200 * (day % 7 == 1 < day) for day in WEEKDAYS}


def assert_window_lengths(family, reports, lengths, days=DAILY, **time):
    """Check the likelihood of one column, in a table that has a row for each of `days`."""
    result = run_filter(build_model(family, ["cases"], **time), build_table(days, cases=reports))
    expected = compute_log_likelihood("cases", reports.values(), lengths)
    assert result.log_likelihood == pytest.approx(expected)
    return " ".join(result.warnings)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("gaps", [None, "unreported", "accumulated"])
def test_weekly_column_beside_daily_column_counts_seven_days(family, gaps):
    result = run_filter(build_model(family, gaps=gaps), build_table(cases=DAILY, deaths=WEEKLY))
    expected = compute_log_likelihood("cases", DAILY.values(), 1)
    expected += compute_log_likelihood("deaths", WEEKLY.values(), 7)
    assert result.log_likelihood == pytest.approx(expected)
    assert result.states["onset"].tolist() == pytest.approx([100] * 29)
    predicted = result.observations.query("variable == 'deaths'")
    assert predicted["observed"].tolist() == list(WEEKLY.values())
    assert predicted["mean"].tolist() == pytest.approx([70] * 4, abs=5 * (70 / 8) ** 0.5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("gaps", [None, "unreported", "accumulated"])
@pytest.mark.parametrize("lost_days", [[1], [5], [29], [4, 9], [1, 2, 3]])
def test_stray_empty_cell_in_daily_column_is_one_lost_report(family, gaps, lost_days):
    reports = {day: value for day, value in DAILY.items() if day not in lost_days}
    assert_window_lengths(family, reports, 1, gaps=gaps)


@pytest.mark.parametrize(
    ("days", "gaps", "lengths"),
    [
        ([7, 14, 28, 35, 42], None, 7),
        ([7, 14, 28, 35, 42], "unreported", 7),
        ([7, 14, 28, 35, 42], "accumulated", [7, 7, 14, 7, 7]),
        ([10, 17, 24, 31], None, 7),
        ([21, 28, 35, 42], None, 7),
        ([7, 14], None, 7),
        ([10, 17], None, 7),
        ([7, 14, 28], None, 7),
        ([7], None, 7),
        ([2, 4, 6, 8, 10], None, 2),
        ([4, 7, 11, 14, 18, 21], None, [4, 3, 4, 3, 4, 3]),
        ([3, 8, 10, 19, 23, 30], "accumulated", [3, 5, 2, 9, 4, 7]),
        ([*range(1, 22), 28, 35, 42], "accumulated", [1] * 21 + [7] * 3),
    ],
)
def test_sparse_column_counts_its_reporting_interval(days, gaps, lengths):
    reports = dict(zip(days, np.broadcast_to(100 * np.array(lengths), len(days)), strict=True))
    assert_window_lengths("stock-and-flow", reports, lengths, range(1, 43), gaps=gaps)


def test_empty_weekends_follow_gaps_setting():
    lengths = np.diff([0, *WEEKDAYS])
    assert_window_lengths("stock-and-flow", ACCUMULATED_WEEKDAYS, lengths, gaps="accumulated")
    assert_window_lengths("stock-and-flow", ACCUMULATED_WEEKDAYS, 1, gaps="unreported")
    assert_window_lengths("stock-and-flow", {day: DAILY[day] for day in WEEKDAYS}, 1)
    with pytest.raises(InputError, match=r'much larger after empty cells.*gaps = "accumulated"'):
        assert_window_lengths("stock-and-flow", ACCUMULATED_WEEKDAYS, 1)


def test_lost_report_without_a_row_needs_gaps_setting_and_adds_a_boundary():
    reports, days = dict.fromkeys([7, 14, 28, 35, 42], 700), range(1, 42, 3)
    with pytest.raises(InputError, match="values of 'cases' are usually 7 apart"):
        assert_window_lengths("stock-and-flow", reports, 7, days)
    for family in FAMILIES:
        assert_window_lengths(family, reports, 7, days, gaps="unreported")


def test_stated_interval_replaces_inferred_one_and_its_warning():
    reports = dict.fromkeys(WEEKLY, 100)
    assert 'intervals = { "cases" = 7 }' in assert_window_lengths("stock-and-flow", reports, 7)
    for length in (1, 2.5, 7):
        warnings = assert_window_lengths(
            "stock-and-flow", reports, length, intervals={"cases": length}
        )
        assert warnings == DETERMINISTIC_MODEL_WARNING


@pytest.mark.parametrize(
    ("intervals", "message"),
    [
        ({"cases": 7}, "Overlapping totals"),
        ({"case": 1}, "Did you mean 'cases'"),
        ({"cases": 0}, "must be a number above 0"),
        ({"deaths": 8}, "Overlapping totals"),
    ],
)
def test_invalid_stated_interval_raises(intervals, message):
    with pytest.raises(InputError, match=message):
        run_filter(build_model(intervals=intervals), build_table(cases=DAILY, deaths=WEEKLY))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("south_days", [[28], [7, 28]])
def test_short_series_takes_the_interval_of_the_longest(family, south_days):
    north, south = dict.fromkeys(WEEKLY, 700), dict.fromkeys(south_days, 690)
    data = pd.concat(
        [
            build_table(cases=north).assign(series="north"),
            build_table(cases=south).assign(series="south"),
        ]
    )
    result = run_filter(build_model(family, ["cases"], gaps="unreported"), data)
    expected = compute_log_likelihood("cases", [*north.values(), *south.values()], 7)
    assert result.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("labels", [["2024-W03"], ["2024-W02", "2024-W05"]])
def test_week_label_counts_its_own_week(family, labels):
    model = build_model(family, ["cases"])
    data = pd.DataFrame({"time": labels, "cases": 700})
    assert run_filter(model, data).states["onset"].tolist() == pytest.approx([700] * len(labels))
    forecast = polyfilter.forecast(model, data, horizon=2, particles=8, seed=1).states
    assert forecast["onset"].tolist() == pytest.approx([700, 700])
    assert forecast["time"].dt.isocalendar()["week"].tolist() == [
        int(labels[-1][-1]) + k for k in (1, 2)
    ]
    with pytest.raises(InputError, match="before the model starts"):
        run_filter(
            build_model(family, ["cases"], start=START.replace(2024, 1, 17)),
            data[:1].assign(time="2024-W03"),
        )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("last_day", "weekly_days"), [(28, [7, 14, 21, 28]), (24, [7, 14, 21]), (29, [7, 14, 21])]
)
def test_forecast_of_weekly_column_is_a_weekly_total_on_its_days(family, last_day, weekly_days):
    data = build_table(cases=DAILY, deaths={day: WEEKLY[day] for day in weekly_days})[:last_day]
    result = polyfilter.forecast(build_model(family), data, horizon=14, particles=8, seed=1)
    deaths, cases = (
        result.observations.query(f"variable == '{name}'") for name in ("deaths", "cases")
    )
    due_days = [day for day in range(last_day + 1, last_day + 15) if day % 7 == 0]
    assert (deaths["time"] - START).dt.days.tolist() == due_days
    assert deaths["mean"].tolist() == pytest.approx([70, 70], abs=0.5)
    assert cases["mean"].tolist() == pytest.approx([100] * 14, abs=0.6)


def test_forecast_adds_rows_where_a_column_is_due_between_others():
    data = build_table(cases=dict.fromkeys(range(4, 29, 4), 400), deaths=WEEKLY)
    result = polyfilter.forecast(build_model(), data, horizon=5, seed=1).observations
    means = result.assign(day=(result["time"] - START).dt.days).set_index(["variable", "day"])[
        "mean"
    ]
    assert means["cases"].to_dict() == pytest.approx({32: 400, 36: 400, 40: 400}, abs=1.2)
    assert means["deaths"].to_dict() == pytest.approx({35: 70, 42: 70}, abs=0.5)
    warnings = polyfilter.forecast(build_model(), data, horizon=1, seed=1).warnings
    assert any("No value of 'deaths' is due" in warning for warning in warnings)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("gaps", [None, "accumulated"])
def test_online_filter_equals_one_run_after_every_row(family, gaps):
    model = build_model(family, gaps=gaps)
    if family == "python":
        model = replace(
            model, step=lambda state, _, t, dt, random: state + random.poisson(100, state.shape)
        )
    else:
        model = replace(model, flows={"onset": Flow(target="total", arrivals=100)})
    data = build_table(cases=DAILY, deaths={7: 66, 14: 75, 28: 72})
    online = polyfilter.Online(model, particles=50, seed=1)
    for stop in range(1, len(data) + 1):
        result = online.update(data[stop - 1 : stop])
        expected = polyfilter.filter(model, data[:stop], particles=50, seed=1)
        assert result.log_likelihood == expected.log_likelihood
        assert result.observations.equals(expected.observations)
    assert result == expected


def test_continuing_in_midweek_filters_only_the_new_rows(tmp_path):
    model = replace(build_model(), flows={"onset": Flow(target="total", arrivals=100)})
    data, reports = build_table(cases=DAILY, deaths=WEEKLY), []
    run_filter(model, data[:24], out=tmp_path, report=False)
    later = polyfilter.filter(
        model, data[24:], from_=tmp_path, progress=lambda *report: reports.append(report)
    )
    assert later == run_filter(model, data)
    assert max(done for _, done, _ in reports) == 5


def test_weekly_total_of_random_flow_has_exact_likelihood():
    """Binomial reports of Poisson arrivals are Poisson, whatever rows lie between them."""
    observations = {"cases": "poisson(mean=100)", "deaths": "binomial(n=onset, p=0.1)"}
    flows = {"onset": Flow(target="total", arrivals=100)}
    model = replace(build_model(step=0.5), flows=flows, observations=observations)
    expected = compute_log_likelihood("cases", DAILY.values(), 1)
    expected += compute_log_likelihood("deaths", WEEKLY.values(), 7)
    for name in ("bootstrap", "auxiliary"):
        result = run_filter(
            model, build_table(cases=DAILY, deaths=WEEKLY), particles=5000, filter=name
        )
        assert result.log_likelihood == pytest.approx(expected, abs=0.05)


def test_python_density_may_assume_that_the_daily_column_is_filled():
    def compute_log_density(measured, state, *_):
        deaths = 0 if np.isnan(measured[1]) else stats.poisson.logpmf(measured[1], 0.1 * state[0])
        return stats.poisson.logpmf(measured[0], state[0]) + deaths

    model, data = build_model("python"), build_table(cases=DAILY, deaths=WEEKLY)
    result = run_filter(replace(model, log_density=compute_log_density), data)
    assert result.log_likelihood == pytest.approx(run_filter(model, data).log_likelihood)


def test_wastewater_model_needs_no_manual_accumulator(shared):
    directory = shared / "cases" / "wastewater"
    manual = polyfilter.check(directory / "model.toml").model
    cases = "negative_binomial(mean=expit(logit_reporting) * onset, size=dispersion)"
    natural = replace(manual, observations={**manual.observations, "cases": cases})
    expected, actual = (
        run_filter(model, directory / "data.csv", particles=1000) for model in (manual, natural)
    )
    assert actual.log_likelihood == expected.log_likelihood


@pytest.mark.parametrize("weekly_days", [[7, 14], [7, 14, 21]])
def test_weekly_reports_before_daily_reports_need_gaps_setting(weekly_days):
    reports = dict.fromkeys(weekly_days, 700) | dict.fromkeys(range(weekly_days[-1] + 1, 30), 100)
    with pytest.raises(InputError, match="every 7 here, and every 1 elsewhere"):
        assert_window_lengths("stock-and-flow", reports, 1)
    assert_window_lengths("stock-and-flow", reports, np.diff([0, *reports]), gaps="accumulated")
    assert_window_lengths("stock-and-flow", reports, 1, gaps="unreported")


@pytest.mark.parametrize("days", [(), range(1, 22)])
def test_three_weekly_reports_keep_their_interval_beside_daily_series(days):
    weekly = {7: 690, 14: 720, 21: 705}
    tables = build_table(cases=DAILY), build_table(days, cases=weekly)
    data = pd.concat(table.assign(series=index) for index, table in enumerate(tables))
    expected = compute_log_likelihood("cases", DAILY.values(), 1)
    expected += compute_log_likelihood("cases", weekly.values(), 7)
    result = run_filter(build_model(columns=["cases"]), data)
    assert result.log_likelihood == pytest.approx(expected)
