"""`backtest` and `ensemble` on a Poisson random walk."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import polyfilter
from polyfilter.cli.commands import app
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.dataset import TableSettings, TimeSettings
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Flow, StockFlowModel

MODEL = StockFlowModel(
    parameters={"trend": 0.0, "scale": 1.0},
    stocks={"log_mean": "normal(mean=4, sd=0.3)"},
    flows={"drift": Flow(target="log_mean", rate="trend", noise=0.04)},
    observations={"cases": "poisson(mean=scale * exp(log_mean))"},
    time=TimeSettings(column="date", series="location", start=-7, step=7),
)
OPTIONS = {"horizon": 2, "particles": 300, "seed": 1, "threads": 1, "report": False}
DATES = pd.date_range("2024-01-06", periods=12, freq="7D")


def simulate_table(labels=("06", "08"), dates=DATES):
    generator = np.random.default_rng(3)
    steps = generator.normal(0, 0.04 * 7**0.5, (len(labels), len(dates)))
    means = np.exp(generator.normal(4, 0.3, (len(labels), 1)) + steps.cumsum(axis=1))
    keys = {"date": np.tile(dates, len(labels)), "location": np.repeat(labels, len(dates))}
    return pd.DataFrame(keys | {"cases": generator.poisson(means).ravel()})


TABLE = simulate_table()


def build_vintage(row_count, table=TABLE):
    """Return the first rows of each series, with the last one underreported."""
    rows = table[table["date"] <= DATES[row_count - 1]]
    return rows.assign(cases=rows["cases"] - 5 * (rows["date"] == DATES[row_count - 1]))


def write_vintages(directory, row_counts=(8, 9, 10, 11), delay_days=7, table=TABLE):
    directory.mkdir(exist_ok=True)
    for count in row_counts:
        name = f"{DATES[count - 1] + pd.Timedelta(days=delay_days):%Y-%m-%d}.csv"
        build_vintage(count, table).to_csv(directory / name, index=False)
    return directory


def run_backtest(data=TABLE, model=MODEL, **options):
    return polyfilter.backtest(model, data, **OPTIONS | options)


def select_until(table, origin):
    return table[table["origin"] <= origin].drop(columns="observed", errors="ignore")


@pytest.fixture(scope="module")
def result():
    return run_backtest()


def test_table_backtest_scores_forecasts_that_have_values(result):
    assert (result.origins, result.scored, len(result.scores)) == (10, 2 * (9 + 8), 40)
    assert result.by_horizon["count"].tolist() == [18, 16]
    first = result.scores.iloc[0]
    assert first.iloc[:6].tolist() == [DATES[2], "06", "cases", DATES[3], 1, TABLE["cases"][3]]
    assert result.relative_wis == pytest.approx(
        result.scores["wis"].mean() / result.scores["baseline_wis"].mean()
    )


def test_true_model_is_calibrated():
    result = run_backtest(simulate_table(list("abcdefghijklmnopqrst")), horizon=1)
    # One-step coverages are independent. Intervals of counts include their ends, and so cover more.
    assert result.scored == 180
    assert result.coverage_50 == pytest.approx(0.52, abs=3 * (0.25 / 180) ** 0.5)
    assert result.coverage_95 == pytest.approx(0.955, abs=3 * (0.0475 / 180) ** 0.5)
    assert result.relative_wis < 1


def test_later_values_do_not_reach_earlier_forecasts_of_table(result):
    changed = TABLE.assign(cases=TABLE["cases"] + 9 * (TABLE["date"] > DATES[6]))
    other = run_backtest(changed)
    assert select_until(other.distributions, DATES[6]).equals(
        select_until(result.distributions, DATES[6])
    )
    assert not select_until(other.distributions, DATES[7]).equals(
        select_until(result.distributions, DATES[7])
    )


@pytest.mark.parametrize(
    "scale", [1.0, pytest.param(Unknown(Prior("uniform", (0.8, 1.2))), marks=pytest.mark.slow)]
)
def test_later_vintages_history_and_truth_do_not_reach_earlier_forecasts(tmp_path, scale):
    history_path = tmp_path / "history.csv"
    model = replace(
        MODEL,
        parameters={"trend": 0.0, "scale": scale},
        data=TableSettings(history=str(history_path)),
    )
    earlier = simulate_table(dates=DATES[:3] - pd.Timedelta(weeks=3))
    results = []
    for later_table in (TABLE, TABLE.assign(cases=TABLE["cases"] + 9)):
        pd.concat([earlier, later_table]).to_csv(history_path, index=False)
        write_vintages(tmp_path / "vintages", (8, 9))
        vintages = write_vintages(tmp_path / "vintages", (10,), table=later_table)
        results.append(run_backtest(vintages, model, truth=later_table).distributions)
    assert select_until(results[0], DATES[9]).equals(select_until(results[1], DATES[9]))
    assert not results[0].equals(results[1])


def test_vintage_forecasts_equal_separate_forecasts_with_less_filtering(tmp_path, monkeypatch):
    row_counts, run_filter = [], BoundModel.run_filter

    def count_rows(bound, *arguments, **options):
        row_counts.append(sum(len(timeline.times) for timeline in bound.timelines))
        return run_filter(bound, *arguments, **options)

    vintages = write_vintages(tmp_path, (9, 10, 11, 12))
    with monkeypatch.context() as patch:
        patch.setattr(BoundModel, "run_filter", count_rows)
        result = run_backtest(vintages, target="hosp")
    # Two origins filter all their rows, and the others only the last five of each series.
    assert sum(row_counts) == 2 * (9 + 10 + 5 + 5)
    separate = [
        polyfilter.forecast(MODEL, path, target="hosp", **OPTIONS).hubverse
        for path in sorted(vintages.iterdir())
    ]
    assert result.hubverse.equals(pd.concat(separate, ignore_index=True))
    assert result.warnings == []


def test_late_vintage_forecasts_from_its_date(tmp_path):
    result = run_backtest(write_vintages(tmp_path, (8,), delay_days=11), truth=TABLE, target="hosp")
    assert result.scores["time"].tolist() == [DATES[9], DATES[10]] * 2
    assert result.scores["horizon"].tolist() == [1, 2] * 2
    assert set(result.hubverse["reference_date"]) == {f"{DATES[9]:%Y-%m-%d}"}


def test_vintage_forecasts_period_in_progress_under_start_labels(tmp_path):
    model = replace(MODEL, data=TableSettings(period="week_starting"))
    result = run_backtest(write_vintages(tmp_path, (8,), delay_days=10), model, truth=TABLE)
    assert result.scores["time"].tolist() == [DATES[8], DATES[9]] * 2


def test_hub_file_keeps_later_of_two_vintages_in_one_week(tmp_path):
    write_vintages(tmp_path, (8,), delay_days=4)
    write_vintages(tmp_path, (8,), table=TABLE.assign(cases=TABLE["cases"] + 30))
    result = run_backtest(tmp_path, target="hosp", quantiles=0.5)
    assert list(result.hubverse["value"]) == list(result.forecasts["q50"][4:])


def test_table_with_versions_equals_directory_of_vintages(tmp_path):
    table = pd.concat(
        build_vintage(count).assign(as_of=f"{DATES[count]:%Y-%m-%d}") for count in (8, 9)
    )
    assert run_backtest(table) == run_backtest(write_vintages(tmp_path, (8, 9)))


def test_interrupted_backtest_resumes_to_same_result(tmp_path, result):
    def interrupt(label, completed, _):
        if "origin" in label and completed == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_backtest(out=tmp_path, progress=interrupt)
    counts = []

    def record(label, completed, _):
        counts.extend([completed] * ("origin" in label))

    assert run_backtest(out=tmp_path, resume=True, progress=record) == result
    assert min(counts) == 5
    assert polyfilter.load_result(tmp_path) == result


def test_network_backtest_scores_each_gene(tmp_path):
    directory = polyfilter.example("cell-cycle", tmp_path)
    data = directory / "data.csv"
    result = polyfilter.backtest(
        directory / "network.csv", data, horizon=1, start=90, every=5, seed=1
    )
    assert result.scores["origin"].unique().tolist() == [90, 95, 100]
    assert result.scored == 20


def test_ensemble_averages_quantiles_and_learns_from_known_values_only(result):
    biased = run_backtest(set={"trend": 0.03})
    combined = polyfilter.ensemble([biased, result])
    weights = combined.weights.pivot(index="origin", columns="member", values="weight")
    assert weights.iloc[0].tolist() == [0.5, 0.5]
    assert weights["model 2"].iloc[-1] > 0.95
    assert combined.members == pytest.approx(
        {"model 1": biased.relative_wis, "model 2": result.relative_wis}
    )
    medians = [member.forecasts["q50"].iloc[-1] for member in (biased, result)]
    assert combined.forecasts["q50"].iloc[-1] == pytest.approx(weights.iloc[-1] @ medians)
    earlier_rows = TABLE[TABLE["date"] <= DATES[6]]
    earlier = [
        run_backtest(earlier_rows, set={"trend": trend}, truth=TABLE.assign(cases=0))
        for trend in (0.03, 0)
    ]
    expected = polyfilter.ensemble(earlier).distributions
    assert select_until(combined.distributions, DATES[6]).equals(expected)


def test_commands_save_scores_hub_files_and_reports(tmp_path, result):
    result.save(tmp_path / "a", report=False)
    run_backtest(set={"trend": 0.01}, out=tmp_path / "b")
    arguments = ["ensemble", f"{tmp_path}/a", f"{tmp_path}/b", "--target", "t", "--start"]
    invocation = CliRunner().invoke(app, [*arguments, "2024-03-16", "--out", f"{tmp_path}/c"])
    assert "times the persistence baseline's" in invocation.stdout
    assert json.loads((tmp_path / "c/summary.json").read_text())["origins"] == 2
    assert len(pd.read_csv(tmp_path / "c/hubverse.csv")) == 2 * 2 * 2 * 23
    assert (tmp_path / "c/report.html").read_text().count("<svg") == 4
    rejected = CliRunner().invoke(app, [*arguments, "2024-03-16", "--out", f"{tmp_path}/a"])
    assert rejected.exit_code == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("latest.csv", "must have one date"),
        ("2024-01-13.csv", "later than the vintage's date"),
        ("notes.txt", "there are no vintages"),
    ],
)
def test_backtest_rejects_invalid_vintage_directory(tmp_path, name, message):
    TABLE.to_csv(tmp_path / name, index=False)
    with pytest.raises(polyfilter.InputError, match=message):
        run_backtest(tmp_path)


def test_backtest_and_ensemble_reject_unusable_inputs(result):
    with pytest.raises(polyfilter.InputError, match="ends before --start"):
        run_backtest(start="2025-01-01")
    with pytest.raises(polyfilter.InputError, match="at least 3 rows"):
        run_backtest(TABLE.head(2))
    with pytest.raises(polyfilter.InputError, match="2 to 100 backtests"):
        polyfilter.ensemble([result])
    with pytest.raises(polyfilter.InputError, match="different data"):
        polyfilter.ensemble([result, run_backtest(TABLE.assign(cases=50), every=4)])
    with pytest.raises(polyfilter.InputError, match=r"has no q33\.3"):
        polyfilter.ensemble([result, result], quantiles=[0.333])


@pytest.mark.parametrize("time", ["x", "", "7", "2024-13-01", "1/2/2024"])
def test_invalid_time_option_on_dated_data_gives_example_date(time):
    with pytest.raises(polyfilter.InputError, match=f"--start: .* 2024-03-23; got '{time}'"):
        run_backtest(start=time)
    with pytest.raises(polyfilter.InputError, match=f"--since: .* 2024-03-23; got '{time}'"):
        polyfilter.forecast(MODEL, TABLE, since=time, **OPTIONS)


@pytest.mark.parametrize("target", ["a\x1b[31m", "cases=a\nb", "a\x00", "a\u202eb"])
def test_target_with_control_character_is_rejected(target):
    for verb in polyfilter.forecast, polyfilter.backtest:
        with pytest.raises(polyfilter.InputError, match=r"--target: .* non-printable"):
            verb(MODEL, TABLE, target=target, **OPTIONS)
