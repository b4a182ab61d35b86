from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from continuous import local_level
from scipy import special, stats

import polyfilter
from polyfilter import InputError
from polyfilter.own import Prior, Unknown
from polyfilter.stockflow.model import Flow

run_filter = partial(polyfilter.filter, seed=1, threads=1)
TREND = Unknown(Prior("normal", (0.0, 2.0)))
MODEL = local_level.build_model(trend=TREND)
LINE_MODEL = replace(
    MODEL, stocks={"level": "0"}, flows={"drift": Flow(target="level", rate="trend")}
)
DATA = local_level.simulate_data(8, trend=1.5)
TRENDS = TREND.prior.distribution.ppf((np.arange(2_000) + 0.5) / 2_000)
CASES = {
    "kalman": (MODEL, {}, {}),
    "bootstrap": (MODEL, {"filter": "bootstrap"}, {}),
    "deterministic": (LINE_MODEL, {}, {"walk": 1e-6, "spread": 0.0}),
}


def compute_exact_moments(values, kind, **known):
    """Return the level's mean and sd by row, with the trend integrated out by quadrature."""
    moments = local_level.run_kalman_filter(values, trend=TRENDS, **known)[1][kind]
    results = []
    for row, (means, variances) in enumerate(moments):
        stop = {"predicted": row, "filtered": row + 1, "smoothed": len(values)}[kind]
        seen = np.where(np.arange(len(values)) < stop, values, np.nan)
        log_weights = local_level.run_kalman_filter(seen, trend=TRENDS, **known)[0]
        weights = special.softmax(log_weights + np.zeros(len(TRENDS)))
        mean = weights @ means
        results.append((mean, np.sqrt(weights @ (variances + means**2) - mean**2)))
    return np.transpose(results)


def assert_moments_match(table, mean, sd):
    """Allow four standard errors at an effective sample size of 200."""
    assert (abs(table["mean"] - mean) < 4 * sd / np.sqrt(200)).all()
    np.testing.assert_allclose(table["sd"], sd, rtol=4 / np.sqrt(400))


def select_level(table):
    return table.query("variable == 'level'")


@pytest.mark.parametrize("case", CASES)
def test_filter_integrates_over_unknown_without_value(case):
    model, options, known = CASES[case]
    result, values = run_filter(model, DATA, smooth=True, **options), DATA["y"].to_numpy()
    for kind in ("predicted", "filtered", "smoothed"):
        table = select_level(result.tables[f"{kind}_quantiles"])
        assert_moments_match(table, *compute_exact_moments(values, kind, **known))
    mean, sd = compute_exact_moments(values, "predicted", **known)
    assert_moments_match(result.observations, mean, np.hypot(sd, 1.0))
    log_likelihoods = local_level.run_kalman_filter(values, trend=TRENDS, **known)[0]
    expected = special.logsumexp(log_likelihoods, b=1 / len(TRENDS))
    assert abs(result.log_likelihood - expected) < 3 * result.standard_error < 1
    assert result.steps["log_likelihood"].sum() == pytest.approx(result.log_likelihood)
    assert result.model.parameters["trend"] == TREND


@pytest.mark.parametrize(
    "case", [pytest.param("kalman", marks=pytest.mark.slow), "bootstrap", "deterministic"]
)
def test_online_updates_equal_one_run(case, tmp_path):
    model, options, _ = CASES[case]
    run_filter(model, DATA[:2], out=tmp_path, report=False, **options)
    online = polyfilter.Online(model, from_=tmp_path, threads=2)
    online.update(DATA[2:4])
    assert online.update(DATA.iloc[4]) == run_filter(model, DATA[:5], **options)


def test_predictions_from_a_posterior_have_seen_no_later_row():
    model = local_level.build_model(trend=replace(TREND, value=0.0))
    posterior = polyfilter.sample(model, DATA[:6], seed=1, threads=1)
    result = run_filter(model, DATA, from_=posterior)
    expected = compute_exact_moments(DATA["y"].to_numpy(), "predicted")
    assert_moments_match(select_level(result.predicted_quantiles), *expected)
    later = run_filter(model, pd.DataFrame({"time": [9], "y": [12.0]}), from_=result)
    assert later.observations[:8].equals(result.observations)
    assert later.parameters != result.parameters
    assert later.warnings == []


@pytest.mark.slow
def test_unknown_with_value_stays_fixed():
    model = local_level.build_model(trend=TREND, walk=replace(local_level.WALK, value=0.3))
    result = run_filter(model, DATA[:4])
    assert list(result.parameters) == ["trend"]
    expected = compute_exact_moments(DATA["y"].to_numpy()[:4], "predicted", walk=0.3)
    assert_moments_match(select_level(result.predicted_quantiles), *expected)


def test_series_inform_each_other_in_order_of_time():
    slopes = {"a": [1.0, 2.5, 3.0], "b": [2.0, 2.0, 4.5]}
    data = pd.concat(
        pd.DataFrame({"time": [1, 2, 3], "series": label, "y": values})
        for label, values in slopes.items()
    )
    result = run_filter(LINE_MODEL, data, replicates=2)
    times, values = np.repeat([1, 2, 3], 2), np.transpose(list(slopes.values())).ravel()
    precisions = 0.25 + np.append(0, np.cumsum(times**2))[:-1]
    means = np.append(0, np.cumsum(times * values))[:-1] / precisions
    by_series = [0, 2, 4, 1, 3, 5]
    expected = (times * means)[by_series], (times / np.sqrt(precisions))[by_series]
    assert_moments_match(select_level(result.predicted_quantiles), *expected)
    assert len(result.replicates) == 2


def test_later_domain_error_does_not_affect_earlier_rows():
    model = replace(LINE_MODEL, observations={"y": "normal(0, 1 + 1e-9 * sqrt(4 + level))"})
    result = run_filter(model, DATA[:3])
    expected = [stats.truncnorm.mean(-2 / row, np.inf, scale=2) * row for row in (1, 2)]
    actual = select_level(result.filtered_quantiles)["mean"][:2]
    np.testing.assert_allclose(actual, expected, atol=4 * 4 / np.sqrt(4_000))


def test_revised_row_restarts_with_a_warning():
    early, revised = run_filter(LINE_MODEL, DATA[:3]), DATA.assign(y=DATA["y"] + 1)
    result = run_filter(LINE_MODEL, revised, from_=early)
    assert any("inferred again" in warning for warning in result.warnings)
    assert result.states.equals(run_filter(LINE_MODEL, revised).states)


def test_forecast_continues_the_filtered_posterior():
    result = polyfilter.forecast(
        MODEL, DATA[:4], from_=run_filter(MODEL, DATA[:4]), horizon=3, seed=1
    )
    mean, sd = compute_exact_moments(np.append(DATA["y"][:4], [np.nan] * 3), "predicted")
    assert_moments_match(select_level(result.predicted_quantiles), mean[4:], sd[4:])
    assert result.warnings == []


def test_impossible_row_is_named():
    model = replace(LINE_MODEL, observations={"y": "uniform(level - 1, level + 1)"})
    with pytest.raises(InputError, match=r"nothing to filter.*time 2"):
        run_filter(model, DATA[:2].assign(y=[0.5, 500.0]))


def test_look_ahead_filter_is_rejected():
    with pytest.raises(InputError, match="cannot infer trend"):
        run_filter(MODEL, DATA, filter="lookahead")


def test_unknown_rate_of_an_adaptively_solved_model_matches_quadrature():
    rate = Unknown(Prior("uniform", (0.05, 3.0)))
    model = replace(
        LINE_MODEL,
        parameters={"rate": rate, "error": 1.0},
        stocks={"level": "20"},
        flows={"decay": Flow(source="level", rate="rate * level")},
        time=replace(LINE_MODEL.time, step=None),
    )
    data = DATA[:4].assign(y=[12.0, 8.5, 4.0, 3.0])
    rates = rate.prior.distribution.ppf((np.arange(4_000) + 0.5) / 4_000)
    means = 20 * np.exp(-np.outer(rates, data["time"]))
    log_likelihoods = stats.norm.logpdf(data["y"].to_numpy(), means).sum(axis=1)
    expected = special.logsumexp(log_likelihoods, b=1 / len(rates))
    filtered = run_filter(model, data)
    sampled = polyfilter.sample(model, data, method="smc", seed=1, threads=1)
    assert abs(filtered.log_likelihood - expected) < 3 * filtered.standard_error < 0.5
    assert abs(sampled.log_evidence - expected) < 3 * sampled.log_evidence_error < 0.1
