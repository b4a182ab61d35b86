"""`compare`, predictive checks, calibration and benchmarks, against exact values."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from continuous.local_level import WALK, build_model, run_kalman_filter, simulate_data
from scipy import optimize, stats

import polyfilter
from polyfilter.cli.commands import app
from polyfilter.errors import InputError
from polyfilter.filters.summaries import QUANTILE_LEVELS
from polyfilter.scoring import one_step_predictions
from polyfilter.scoring.autoregression import fit_benchmark

DATA, OPTIONS = simulate_data(40), {"seed": 1, "threads": 1}


def filter_level(data=DATA, **parameters):
    return polyfilter.filter(build_model(**parameters), data, **OPTIONS)


def tabulate_values(values):
    return pd.DataFrame({"time": np.arange(len(values)), "variable": "y", "observed": values})


def test_compare_gives_exact_posterior_probabilities(tmp_path):
    names = [str(tmp_path / name) for name in ("fixed", "unknown")]
    filter_level(walk=2.0).save(names[0], report=False)
    polyfilter.sample(build_model(walk=WALK), DATA, out=names[1], report=False, **OPTIONS)
    totals = run_kalman_filter(DATA["y"], np.linspace(0.2, 3, 2001))[0]
    evidences = run_kalman_filter(DATA["y"], 2.0)[0], np.logaddexp.reduce(totals) - np.log(2001)
    run = CliRunner().invoke(app, ["compare", *names, "--json", "--out", str(tmp_path / "out")])
    summary = json.loads(run.stdout)
    assert (summary["criterion"], summary["ranking"]) == ("log_evidence", names[::-1])
    fixed, unknown = map(summary["models"].get, names)
    assert fixed["log_evidence"] == pytest.approx(evidences[0])
    assert abs(fixed["difference"] - np.diff(evidences)[0]) < 4 * unknown["standard_error"]
    assert unknown["weight"] == pytest.approx(1 / (1 + np.exp(-fixed["difference"])))
    assert unknown["log_likelihood"] == pytest.approx(totals.max(), abs=0.2)
    assert polyfilter.load_result(tmp_path / "out").summary == summary
    assert "has the best log-evidence of 2 models" in (tmp_path / "out/report.html").read_text()
    assert "posterior probability" in CliRunner().invoke(app, ["compare", *names]).stdout


def test_compare_ranks_a_fit_by_aic():
    fitted = polyfilter.fit(build_model(walk=WALK), DATA, **OPTIONS)
    result = polyfilter.compare([fitted, filter_level(), filter_level(walk=WALK)])
    maximum = run_kalman_filter(DATA["y"], np.linspace(0.2, 3, 2001))[0].max()
    table = result.comparison.set_index("model")
    assert (result.criterion, result.ranking[0]) == ("aic", "model 2")
    assert table.loc["model 1", "aic"] == pytest.approx(2 - 2 * maximum, abs=1e-3)
    assert table.loc["model 1", "bic"] == pytest.approx(np.log(40) - 2 * maximum, abs=1e-3)
    assert table.loc["model 3", "difference"] == pytest.approx(2)
    assert result.benchmark_log_likelihood == fitted.benchmark_log_likelihood < 0


def test_compare_ranks_backtests_and_impossible_models():
    backtests = [
        polyfilter.backtest(build_model(trend=trend), DATA, horizon=1, start=37, **OPTIONS)
        for trend in (9.0, 0.0)
    ]
    result = polyfilter.compare(backtests)
    assert (result.criterion, result.ranking) == ("wis", ["model 2", "model 1"])
    assert result.models["model 1"]["wis"] == pytest.approx(backtests[0].wis)
    result = polyfilter.compare([filter_level(walk=0.0, error=0.0), filter_level()])
    assert result.comparison["weight"].tolist() == [1, 0]
    assert "impossible" in result.to_html()
    with pytest.raises(InputError, match="model 2 is a result of filter"):
        polyfilter.compare([backtests[0], filter_level()])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA[:30], "they have 40 and 30 values"),
        (DATA.assign(y=DATA["y"] * 2), "their values differ"),
        (DATA.assign(time=DATA["time"] + 1), "their times differ"),
    ],
)
def test_compare_rejects_different_data(data, message):
    with pytest.raises(InputError, match=f"results of different data: {message}"):
        polyfilter.compare([filter_level(), filter_level(data)])


def test_compare_accepts_models_with_different_inputs():
    model = replace(build_model(), data_inputs=("x",), observations={"y": "normal(level + x, 1)"})
    result = polyfilter.compare([filter_level(), polyfilter.filter(model, DATA.assign(x=0.0))])
    assert result.comparison["difference"].tolist() == pytest.approx([0, 0])


def test_count_benchmark_is_the_maximum_of_its_likelihood():
    random, counts = np.random.default_rng(1), [5, 5]
    for _ in range(150):
        counts.append(random.negative_binomial(4, 4 / (4 + 2 * (1 + counts[-1]) ** 0.7)))
    counts = np.array(counts, float)
    lags = np.log1p([counts[:-1], np.append(counts[0], counts[:-2])])

    def evaluate(values, means, log_size):
        return stats.nbinom.logpmf(values, np.exp(log_size), 1 / (1 + means / np.exp(log_size)))

    def maximise(function, start):
        return optimize.minimize(lambda point: -function(point).sum(), start, method="BFGS")

    later = maximise(
        lambda x: evaluate(counts[1:], np.exp(x[0] + x[1:3] @ lags), x[3]), [1, 0, 0, 1]
    )
    marginal = maximise(lambda x: evaluate(counts, np.exp(x[0]), x[1]), [2, 1]).x
    expected = evaluate(counts[0], np.exp(marginal[0]), marginal[1]) - later.fun
    assert fit_benchmark(tabulate_values(counts)).log_likelihood == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize("is_logarithmic", [False, True])
def test_arma_benchmark_reaches_the_likelihood_of_a_local_level(is_logarithmic):
    values = simulate_data(500)["y"].to_numpy()
    expected = run_kalman_filter(values)[0] - is_logarithmic * values.sum()
    benchmark = fit_benchmark(tabulate_values(np.exp(values) if is_logarithmic else values))
    # Twice the gain from five fitted parameters is chi-squared. The first value costs up to 4 nats.
    assert -4 < benchmark.log_likelihood - expected < stats.chi2(5).ppf(0.999) / 2
    assert benchmark.method.startswith("log") == is_logarithmic


@pytest.mark.parametrize("values", [[1.0, 2.0], [0.5] * 30])
def test_short_or_constant_data_have_no_benchmark(values):
    assert fit_benchmark(tabulate_values(values)) is None


def test_predictive_checks_have_exact_quantiles_and_detect_a_wrong_model():
    table = filter_level().check_predictions().set_index("statistic")
    sd = np.sqrt(4 + np.square(np.arange(1, 41)).sum() / 1600 + 1 / 40)
    # The standard error of a 2.5% quantile of 400 normal draws is 0.134 sd.
    assert table.loc["mean", "q97.5"] == pytest.approx(1.96 * sd, abs=4 * 0.134 * sd)
    assert table.loc["mean", "observed"] == pytest.approx(DATA["y"].mean())
    assert table["p_value"].min() > 0.01
    wrong = filter_level(walk=0.1, error=0.1).check_predictions().set_index("statistic")
    assert wrong.loc["mean absolute change", "p_value"] == 2 / 401


def test_one_step_predictions_of_the_true_model_are_calibrated():
    result = filter_level(simulate_data(2000))
    rows, levels = one_step_predictions.select_measured_rows(result.observations), QUANTILE_LEVELS
    for fractions in one_step_predictions.compute_quantile_coverage(rows):
        assert (abs(fractions - levels) < 4 * stats.bernoulli(levels).std() / np.sqrt(2000)).all()
    correlations = one_step_predictions.compute_residual_autocorrelations(rows, 5)
    assert abs(correlations).max() < 4 / np.sqrt(2000)
    rows = one_step_predictions.select_measured_rows(filter_level(walk=0.05).observations)
    assert one_step_predictions.compute_residual_autocorrelations(rows, 1)[0] > 0.5


def test_report_has_the_checks_and_the_benchmark():
    result = filter_level()
    html = result.to_html()
    assert all(title in html for title in ("Calibration", "Predictive checks"))
    assert f"{result.benchmark.log_likelihood:,.2f}" in html


@pytest.mark.parametrize("verb", [polyfilter.compare, polyfilter.ensemble])
@pytest.mark.parametrize(
    ("results", "message"), [(None, "needs a list of"), ([1, 2], "item 1 has the type int")]
)
def test_arguments_that_are_not_results_are_rejected(verb, results, message):
    with pytest.raises(polyfilter.InputError, match=message):
        verb(results)


def test_compare_counts_every_unknown_edge_for_filter_and_fit(tmp_path):
    directory = polyfilter.example("cell-cycle", tmp_path / "example")
    inputs = directory / "model.toml", pd.read_csv(directory / "data.csv").head(30)
    filtered, fitted = polyfilter.filter(*inputs, **OPTIONS), polyfilter.fit(*inputs, **OPTIONS)
    assert 0 in fitted.edges.values()
    comparison = polyfilter.compare([filtered, fitted]).comparison
    assert comparison["parameters"].tolist() == [10, 10]
    gain = fitted.log_likelihood - filtered.log_likelihood
    assert comparison["weight"].iloc[0] == pytest.approx(1 / (1 + np.exp(-abs(gain))))
