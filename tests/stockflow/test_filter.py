import math
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from scipy import special, stats

from polyfilter.continuous import bound_model
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.filter_pass import run_pass
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.datasets import create_empty_dataset

NAN = math.nan
STREAMS = ("deaths", "beds")
ROWS = [(0, NAN, NAN), (1, 1, 3), (2.2, NAN, 2), (3, NAN, NAN), (4, 0, NAN), (5, 2, 1), (6, 0, 3)]


def compute_exact_ward_filter(rows, cure=0.5, risk=0.2, seen=0.7, size=32):
    """Each row's term, and the predicted and filtered means of `ill`, by summing over states."""
    states = np.arange(size)
    belief, now, results = np.eye(size)[6], 0.0, []
    for time, deaths, beds in rows:
        joint = np.zeros((size, size))  # By the number ill, and the deaths in this interval.
        joint[:, 0] = belief
        n_steps = math.ceil((time - now) / 0.5 - 1e-9)
        for begin in np.linspace(now, time, n_steps, endpoint=False):
            step = (time - now) / n_steps
            leave = -math.expm1(-(cure + risk) * step)
            die = leave * risk / (cure + risk)
            moved = np.zeros_like(joint)
            for dead in states:
                stay = stats.binom.pmf(states[:, None], states - dead, (1 - leave) / (1 - die))
                weights = np.nan_to_num(stay) * stats.binom.pmf(dead, states, die)
                moved[:, dead:] += weights @ joint[:, : size - dead]
            demand = np.interp(begin, [0, 4, 10], [1, 3, 0])
            joint = stats.poisson.pmf(states[:, None] - states, demand * step) @ moved
        predicted = joint.sum(1) @ states
        if not math.isnan(deaths):
            joint = joint * stats.binom.pmf(deaths, states, seen)
        if not math.isnan(beds):
            joint = joint * stats.poisson.pmf(beds, seen * states)[:, None]
        belief, now = joint.sum(1) / joint.sum(), time
        results.append((math.log(joint.sum()), predicted, belief @ states))
    return np.array(results).T


def run_filter(bound, n_particles=1500, key=1, changes=None, **options):
    values = bound.parameters.build_values(changes)
    return bound.run_filter(values, key, n_particles, **{"summaries": True} | options)


def assert_within_error(replicates, expected):
    replicates = np.array(replicates)
    error = replicates.std(axis=0, ddof=1) / math.sqrt(len(replicates))
    assert (np.abs(replicates.mean(axis=0) - expected) <= 5 * error + 1e-9).all()


def test_terms_and_means_match_summation_over_states(ward, table):
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS))
    runs = [run_filter(bound, 10_000, key).series[0] for key in range(20)]
    estimates = [
        (item.log_likelihood_terms, item.predicted.mean[:, 0], item.filtered.mean[:, 0])
        for item in runs
    ]
    assert_within_error(estimates, compute_exact_ward_filter(ROWS))


def test_likelihood_is_unbiased_with_few_particles(ward, table):
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS))
    values = bound.parameters.build_values()
    estimates = [bound.estimate_log_likelihood(values, key, 5) for key in range(4000)]
    assert -math.inf in estimates
    assert_within_error(np.exp(estimates - compute_exact_ward_filter(ROWS)[0].sum()), 1)


def test_output_options_and_thread_count_do_not_change_results(ward, table, monkeypatch):
    monkeypatch.setattr("polyfilter.filters.runner._MIN_NANOSECONDS_PER_THREAD", 0)
    bound, reported_rows = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS)), []
    alone = run_filter(bound, smooth=True)
    shared = run_filter(
        bound, smooth=True, execution=FilterExecutionOptions(3, reported_rows.append)
    )
    assert reported_rows[-1] == len(ROWS)
    assert alone.log_likelihood == shared.log_likelihood
    assert alone.log_likelihood == run_filter(bound, summaries=False).log_likelihood
    assert alone.log_likelihood == bound.estimate_log_likelihood(
        bound.parameters.build_values(), 1, 1500
    )
    for kind in ("predicted", "filtered", "smoothed"):
        tables = [getattr(item.series[0], kind).statistics for item in (alone, shared)]
        np.testing.assert_array_equal(*tables)


def test_compiled_and_interpreted_filters_predict_identically(ward, table):
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS))
    interpreted = bound.copy_with_attributes(filter_spec=replace(bound.filter_spec, compiled=False))
    outputs = [run_filter(item, 20_000, bands=True) for item in (bound, interpreted)]
    assert {item.log_likelihood for item in outputs} == {run_filter(bound, 20_000).log_likelihood}
    predicted = [item.series[0].observations for item in outputs]
    np.testing.assert_array_equal(*(item.statistics for item in predicted))
    beds = 0.7 * compute_exact_ward_filter(ROWS)[1]
    assert (np.abs(predicted[0].mean[:, 1] - beds) < 6 * predicted[0].sd[:, 1] / 100).all()


def test_invalid_prediction_is_nan_and_not_an_error(ward, table):
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, [(1, NAN, 3)]))
    result = run_filter(bound, changes={"seen": 1.5}, bands=True)
    assert result.log_likelihood > -math.inf
    assert np.isnan(result.series[0].observations.mean[0]).tolist() == [True, False]


def test_continuing_row_by_row_equals_one_run(ward, table):
    filled = [(time, np.nan_to_num(deaths), beds) for time, deaths, beds in ROWS]
    complete = run_filter(
        BoundModel(StockFlowSystem(ward()), table(STREAMS, {"a": filled, "b": filled[1:]}))
    )
    checkpoint, earlier_rows = {}, table(STREAMS, {})

    def continue_filter(rows):
        bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, rows))
        return bound.data, run_filter(bound.continue_after(earlier_rows, checkpoint))

    for stop in range(1, len(filled) + 1):
        rows = {"a": filled[:stop], "b": filled[1:stop]} if stop > 1 else {"a": filled[:1]}
        earlier_rows, part = continue_filter(rows)
        checkpoint = part.checkpoint
    assert part.log_likelihood == complete.log_likelihood
    for late, long in zip(part.series, complete.series, strict=True):
        np.testing.assert_array_equal(late.filtered.statistics[0], long.filtered.statistics[-1])
    idle = continue_filter({"a": filled, "b": [*filled[1:], (7, NAN, NAN)]})[1]
    assert idle.log_likelihood == pytest.approx(complete.log_likelihood)
    assert [state.time for state in idle.checkpoint.values()] == [6, 7]


def test_interval_split_across_tape_rows_keeps_its_totals(ward, table, monkeypatch):
    monkeypatch.setattr(bound_model, "_MAX_ROW_NANOSECONDS", 0)
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS))
    assert len(
        bound.create_filter_state(bound.get_program(), 0, bound.parameters.build_values(), 1, 9)[
            "tape"
        ]
    ) > len(ROWS)
    terms = [run_filter(bound, 5000, key).series[0].log_likelihood_terms for key in range(20)]
    assert_within_error(terms, compute_exact_ward_filter(ROWS)[0])


def test_series_have_shared_and_per_series_parameters(ward, table):
    cure = Unknown(Prior("uniform", (0, 2)), per_series=True)
    model = ward(parameters={"n": 6, "cure": cure, "risk": {"a": 0.2, "b": 0.6}, "seen": 0.7})
    bound = BoundModel(StockFlowSystem(model), table(STREAMS, {"a": ROWS, "b": ROWS[:4]}))
    assert list(bound.parameters.unknowns) == ["cure[a]", "cure[b]"]
    assert list(bound.parameters.build_values()) == [6, 1, 1, 0.2, 0.6, 0.7]
    values = bound.parameters.build_values({"cure[b]": 0.1})
    expected = (
        compute_exact_ward_filter(ROWS, 1, 0.2)[0].sum()
        + compute_exact_ward_filter(ROWS[:4], 0.1, 0.6)[0].sum()
    )
    assert_within_error(
        [bound.estimate_log_likelihood(values, key, 10_000) for key in range(20)], expected
    )
    assert bound.build_fitted_model(values).parameters["cure"]["b"].value == 0.1


def test_per_particle_parameter_has_exact_posterior(ward, table):
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS))
    program = bound.get_program(["risk"])

    def filter_risks(risks, key):
        state = bound.create_filter_state(
            program, 0, bound.parameters.build_values(), key, len(risks)
        )
        state["particles"][-1] = risks
        end = run_pass(program.propagate, program.weigh, state, 1).state
        return end["log_likelihood"], end["weights"] @ (end["particles"][-1] > 0.5)

    assert (
        filter_risks(np.full(1500, 0.3), 1)[0]
        == run_filter(bound, changes={"risk": 0.3}).log_likelihood
    )
    evidence = [compute_exact_ward_filter(ROWS, risk=risk)[0].sum() for risk in (0.1, 0.8)]
    estimates = [filter_risks(np.tile([0.1, 0.8], 5000), key) for key in range(20)]
    assert_within_error(
        estimates, (special.logsumexp(evidence, b=0.5), special.softmax(evidence)[1])
    )


def test_dates_count_days_from_the_start(ward, table):
    shifted = [(time - 3, *values) for time, *values in ROWS]
    dated = ward(
        time=TimeSettings(start=datetime(2020, 3, 1), step=0.5),
        inputs=table(["demand"], [(2, 1.0), (6, 3.0), (12, 0.0)], datetime(2020, 2, 28)),
    )
    bound = BoundModel(StockFlowSystem(dated), table(STREAMS, shifted, datetime(2020, 3, 4)))
    numbered = run_filter(BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS)))
    assert run_filter(bound).log_likelihood == pytest.approx(numbered.log_likelihood, abs=1e-9)
    with pytest.raises(ModelDomainError, match="at 2020-03-01, where"):
        run_filter(bound, changes={"risk": -1})


def test_impossible_data_name_their_row_and_stream(ward, table):
    for row, stream in (((2, 90, 1), "deaths"), ((2, 0, 1), "beds")):
        bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, [(1, 0, 0), row, (3, 0, 0)]))
        result = run_filter(bound, changes={"seen": 0.7 * (stream == "deaths")}, smooth=True)
        (impossible,) = result.impossible_observations
        assert (impossible.row, impossible.stream) == (1, stream)
        assert impossible.message.startswith(f"data.csv, line 3: no particle can give {stream}")
        assert result.log_likelihood == -math.inf
        assert np.isfinite(result.series[0].filtered.mean).all(axis=1).tolist() == [1, 0, 0]


def test_total_observed_at_start_reports_cause(ward, table):
    (impossible,) = run_filter(
        BoundModel(StockFlowSystem(ward()), table(STREAMS, [(0, 1, 3)]))
    ).impossible_observations
    assert "the total of 'death' is 0. Start one interval earlier" in impossible.message


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("risk", -0.1, r"\[flows\] death: the hazard is -0.1 at time 0, where risk = -0.1"),
        ("cure", NAN, r"\[flows\] recovery: the hazard is NaN at time 0"),
        ("n", 2.5, r"ill: the initial value is 2.5 at time 0, where n = 2.5.*'recovery'.*round"),
        ("seen", 1.5, r"deaths: the p of binomial is 1.5 at time 1, where seen = 1.5"),
    ],
)
def test_domain_error_raises_in_filter_and_gives_zero_likelihood(ward, table, name, value, message):
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS))
    values = bound.parameters.build_values()
    values[bound.parameters.names.index(name)] = value
    assert bound.estimate_log_likelihood(values, 1, 700) == -math.inf
    with pytest.raises(ModelDomainError, match=message):
        bound.run_filter(values, 1, 700)


def test_domain_error_in_one_particle_is_reported(ward, table):
    bound, risks = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS)), np.full(1500, 0.2)
    risks[1234] = -7
    with pytest.raises(ModelDomainError, match="is -7 at time 0, where risk = -7"):
        bound.simulate_paths(bound.parameters.build_values(), 1, 1500, varying={"risk": risks})


def test_competing_outflows_empty_a_huge_stock_exactly(ward):
    model = ward()
    bound = BoundModel(
        StockFlowSystem(model),
        create_empty_dataset(StockFlowSystem(model).timeline_spec, {"1": [0.5]}),
    )
    values = bound.parameters.build_values({"n": 1e10, "cure": 300, "risk": 100})
    (simulated,) = bound.simulate_paths(values, 1, 2000)
    paths = dict(zip(bound.variables, simulated.state_paths[0], strict=True))
    assert (paths["recovery"] + paths["death"] == 1e10).all()
    assert (paths["ill"] == paths["admission"]).all()
    assert_within_error(paths["death"], 2.5e9)
    assert_within_error(simulated.observation_paths[0, 0], 0.7 * 2.5e9)


def test_forecast_changes_parameters_only_from_the_last_row(ward, table):
    bound = BoundModel(StockFlowSystem(ward()), table(STREAMS, ROWS))
    estimates = []
    for key in range(20):
        checkpoint = run_filter(bound, 4000, key).checkpoint
        forecast = bound.bind_forecast_horizon(2).copy_with_attributes(
            initial_checkpoint=checkpoint
        )
        values = forecast.parameters.build_values({"cure": 0, "risk": 0})
        (forecast,) = forecast.simulate_paths(values, key)
        estimates.append(
            [*forecast.state_paths[:, 0].mean(1), *forecast.observation_paths[1].mean(1)]
        )
    ill = compute_exact_ward_filter(ROWS)[2, -1] + np.cumsum([(2 + 1.75) / 2, (1.5 + 1.25) / 2])
    assert_within_error(estimates, [*ill, 0, 0.7 * ill[1]])
    with pytest.raises(InputError, match="'demand' ends at 10, before the last row at time 11"):
        bound.bind_forecast_horizon(5)


def test_deterministic_simulation_follows_exact_means(ward):
    bound = BoundModel(
        StockFlowSystem(ward()),
        create_empty_dataset(
            StockFlowSystem(ward()).timeline_spec, {"1": [time for time, *_ in ROWS]}
        ),
    )
    (simulated,) = bound.simulate_paths(bound.parameters.build_values(), 1, deterministic=True)
    expected = compute_exact_ward_filter([(time, NAN, NAN) for time, *_ in ROWS])[1]
    np.testing.assert_allclose(simulated.state_paths[:, 0, 0], expected)
    np.testing.assert_allclose(simulated.observation_paths[:, 1, 0], 0.7 * expected)


def test_random_walk_matches_its_gaussian_posterior(table):
    random = np.random.default_rng(3)
    times = np.cumsum(random.choice([0.5, 1, 2.5], 70))
    prior = 25 + 0.3 * np.minimum.outer(times, times)
    measured = random.multivariate_normal(10 + 0.1 * times, prior + 2 * np.eye(70))
    model = StockFlowModel(
        stocks={"level": "normal(mean=10, sd=sqrt(25))"},
        flows={"drift": Flow(target="level", rate=0.1, noise="sqrt(0.3)")},
        observations={"flow": "normal(mean=level, sd=sqrt(2))"},
        time=TimeSettings(start=0, step=1),
    )
    bound = BoundModel(StockFlowSystem(model), table(["flow"], np.column_stack([times, measured])))
    runs = [run_filter(bound, 6000, key, smooth=True, path_count=300) for key in range(16)]
    gain = prior @ np.linalg.inv(prior + 2 * np.eye(70))
    mean, sd = 10 + 0.1 * times + gain @ (measured - 10 - 0.1 * times), np.sqrt(np.diag(2 * gain))
    distribution = stats.multivariate_normal(10 + 0.1 * times, prior + 2 * np.eye(70))
    assert_within_error([item.log_likelihood for item in runs], distribution.logpdf(measured))
    smoothed = [item.series[0].smoothed for item in runs]
    estimates = [(item.mean[:, 0], item.sd[:, 0], item.quantiles[:, 0, 4]) for item in smoothed]
    assert_within_error(estimates, (mean, sd, stats.norm.ppf(0.75, mean, sd)))
    assert_within_error([item.series[0].paths[:, 0].mean(axis=1) for item in runs], mean)
    # The first row rests on as many particles as a row 20 from the end, give or take.
    assert np.mean([item.ess[0] / item.ess[-21] for item in smoothed]) > 0.4


def test_filter_runs_with_jit_disabled(ward, table):
    bound = BoundModel(
        StockFlowSystem(ward()), table(STREAMS, [(1, 90, 300), (3, 70, NAN), (6, NAN, 15)])
    )
    compiled = run_filter(bound, 40, changes={"n": 900}).log_likelihood
    script = (
        "import pickle, sys; bound = pickle.load(sys.stdin.buffer);"
        "values = bound.parameters.build_values({'n': 900});"
        "print(bound.run_filter(values, 1, 40, smooth=True).log_likelihood)"
    )
    output = subprocess.check_output(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", script],
        input=pickle.dumps(bound),
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
    )
    assert float(output) == pytest.approx(compiled)
    assert compiled > -math.inf
