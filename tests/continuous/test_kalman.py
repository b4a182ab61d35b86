"""The Kalman filter and smoother against the conditionals of one joint normal distribution."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from continuous.local_level import ERROR, WALK, build_model, run_kalman_filter, simulate_data
from scipy import stats

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.stockflow.model import Flow, StockFlowModel

STEP = 0.5
COUPLED_MODEL = StockFlowModel(
    parameters={"decay": 0.3, "error": 0.4},
    stocks={"a": "normal(2, 1.5)", "b": "0.5 * a + normal(0, 1)", "c": "normal(0, 1)", "clock": 1},
    variables={"shock": "normal(0, 0.2)", "total": "a + 2 * b - t", "size": "error * clock"},
    flows={
        "transfer": Flow("a", "b", rate="decay * a * (1 + sin(t)) + shock", noise=0.7),
        "loss": Flow("b", rate="where(t < 3, b / 4, 1) - dose + shock", noise="0.1 * clock"),
        "drift": Flow(target="c", rate="-c / 2", noise=1),
        "growth": Flow(target="clock", rate="sqrt(clock) / 10"),
    },
    observations={
        "y": "normal(total, size)",
        "moved": "normal(3 * transfer, 0.5)",
        "z": "log_normal(c + 1, 0.3)",
    },
    data_inputs=("dose",),
    interpolation={"dose": "step"},
    time=TimeSettings(start=0, step=STEP, gaps="unreported"),
)


def build_coupled_data():
    random = np.random.default_rng(1)
    data = pd.DataFrame({"time": np.arange(1.0, 9.0), "dose": random.uniform(size=8)})
    data["y"], data["moved"] = random.normal(3, 2, 8), random.normal(1, 2, 8)
    data["z"] = random.lognormal(size=8)
    data.loc[[2, 3], "y"] = data.loc[3, "z"] = np.nan
    return data


def build_joint_normal(data):
    """Each name's rows, as vectors of an offset and the coefficients of independent normals."""
    basis = iter(np.eye(200))
    one = next(basis)
    a = 2 * one + 1.5 * next(basis)
    b, c, clock, rows = 0.5 * a + next(basis), next(basis), 1.0, []
    for end_time in data["time"]:
        moved = 0 * one
        for time in (end_time - 1, end_time - STEP):
            dose = data["dose"][max(int(time) - 1, 0)]
            shock, root = 0.2 * next(basis), np.sqrt(STEP)
            transfer = (0.3 * a * (1 + np.sin(time)) + shock) * STEP + 0.7 * root * next(basis)
            loss = ((b / 4 if time < 3 else one) - dose * one + shock) * STEP
            loss = loss + 0.1 * clock * root * next(basis)
            a, b, moved = a - transfer, b + transfer - loss, moved + transfer
            c, clock = c - c / 2 * STEP + root * next(basis), clock + np.sqrt(clock) / 10 * STEP
        total = a + 2 * b - end_time * one
        rows.append(
            {"a": a, "b": b, "c": c, "clock": clock * one, "total": total, "transfer": moved}
            | {"y": total + 0.4 * clock * next(basis), "moved": 3 * moved + 0.5 * next(basis)}
            | {"z": c + one + 0.3 * next(basis)}
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def select_measurements(joint, data, row_count):
    values = data.assign(z=np.log(data["z"]))[["y", "moved", "z"]].to_numpy()[:row_count]
    vectors = np.stack([joint[name][:row_count] for name in ("y", "moved", "z")], axis=1)
    return vectors[~np.isnan(values)], values[~np.isnan(values)]


def condition(vector, measured, values):
    gain = np.linalg.solve(measured[:, 1:] @ measured[:, 1:].T, measured[:, 1:] @ vector[1:])
    residual = vector[1:] - gain @ measured[:, 1:]
    return vector[0] + gain @ (values - measured[:, 0]), np.linalg.norm(residual)


def test_filter_and_smoother_equal_the_conditionals_of_the_joint_normal():
    data = build_coupled_data()
    joint = build_joint_normal(data)
    result = polyfilter.filter(COUPLED_MODEL, data, smooth=True, threads=1)
    assert (result.filter, result.particles, result.standard_error) == ("kalman", None, 0.0)
    assert np.isposinf(result.steps[["ess", "smoothed_ess"]].to_numpy()).all()
    measured, values = select_measurements(joint, data, len(data))
    normal = stats.multivariate_normal(measured[:, 0], measured[:, 1:] @ measured[:, 1:].T)
    expected = normal.logpdf(values) - np.log(data["z"]).sum()
    assert result.log_likelihood == pytest.approx(expected, abs=1e-9)
    assert polyfilter.likelihood(COUPLED_MODEL, data)(np.empty(0), 0) == pytest.approx(expected)
    for row in range(len(data)):
        for kind, row_count in (("predicted", row), ("filtered", row + 1), ("smoothed", len(data))):
            table = getattr(result, f"{kind}_quantiles").query(f"time == {row + 1}")
            for name in ("a", "b", "c", "clock", "total", "transfer"):
                mean, sd = condition(joint[name][row], *select_measurements(joint, data, row_count))
                actual = table.set_index("variable").loc[name, ["mean", "sd", "q97.5"]]
                expected = [mean, sd, mean + stats.norm.ppf(0.975) * sd]
                assert actual.tolist() == pytest.approx(expected, abs=1e-8), (kind, name, row)
        mean, sd = condition(joint["z"][row], *select_measurements(joint, data, row))
        predicted = result.observations.query("variable == 'z'").iloc[row]
        exact = stats.lognorm(sd, scale=np.exp(mean))
        expected = [exact.mean(), exact.std(), exact.ppf(0.05)]
        assert predicted[["mean", "sd", "q5"]].tolist() == pytest.approx(expected)


def test_paths_have_the_joint_smoothing_distribution():
    data, count = build_coupled_data(), 20_000
    joint, problem = build_joint_normal(data), polyfilter.likelihood(COUPLED_MODEL, data).problem
    paths = problem.bound.run_filter(problem.values, 1, 1, path_count=count).series[0].paths
    paths = dict(zip(problem.bound.variables, paths.transpose(1, 0, 2), strict=True))
    for (first, first_row), (second, second_row) in [(("a", 0), ("b", 3)), (("c", 6), ("c", 7))]:
        vector = joint[first][first_row] - joint[second][second_row]
        mean, sd = condition(vector, *select_measurements(joint, data, len(data)))
        draws = paths[first][first_row] - paths[second][second_row]
        assert abs(draws.mean() - mean) < 4 * sd / np.sqrt(count)
        assert abs(draws.std() / sd - 1) < 4 / np.sqrt(2 * count)


@pytest.mark.parametrize("spread", [2.0, 1e9])
def test_long_series_with_gaps_agrees_through_the_steady_state(spread):
    data = simulate_data(300)
    data.loc[[100, 101, 200], "y"] = np.nan
    expected, moments = run_kalman_filter(data["y"], spread=spread)
    result = polyfilter.filter(build_model(spread=spread), data, smooth=True, threads=1)
    assert result.log_likelihood == pytest.approx(expected, abs=1e-9)
    for kind in moments:
        actual = getattr(result, f"{kind}_quantiles").query("variable == 'level'")
        np.testing.assert_allclose(actual["mean"], moments[kind][:, 0], atol=1e-10)
        np.testing.assert_allclose(actual["sd"] ** 2, moments[kind][:, 1], rtol=1e-10)


def test_series_multiply_and_replicates_add():
    first, second = simulate_data(seed=1), simulate_data(seed=2)
    model = build_model(TimeSettings(start=0, step=1, series="site"), walk={"a": 0.5, "b": 2.0})
    data = pd.concat([first.assign(site="a"), second.assign(site="b")])
    expected = run_kalman_filter(first["y"], 0.5)[0] + run_kalman_filter(second["y"], 2.0)[0]
    assert polyfilter.filter(model, data, threads=1).log_likelihood == pytest.approx(expected)
    # The mean and the difference of two replicates are independent.
    expected = run_kalman_filter((first["y"] + second["y"]) / 2, error=0.5**0.5)[0]
    expected += stats.norm(0, 2**0.5).logpdf(first["y"] - second["y"]).sum()
    replicates = pd.concat([first, second]).sort_values("time")
    actual = polyfilter.filter(build_model(), replicates, threads=1).log_likelihood
    assert actual == pytest.approx(expected)


def test_continued_filter_equals_one_run_and_forecasts_from_its_covariance(tmp_path):
    data, model = simulate_data(80), build_model()
    complete = polyfilter.filter(model, data, seed=1, threads=1)
    polyfilter.filter(model, data[:60], seed=1, threads=1, out=tmp_path / "first", report=False)
    assert np.isposinf(polyfilter.load_result(tmp_path / "first").steps["ess"]).all()
    continued = polyfilter.filter(model, data[60:], from_=tmp_path / "first", threads=1)
    assert (continued.log_likelihood, continued.warnings) == (complete.log_likelihood, [])
    pd.testing.assert_frame_equal(continued.filtered_quantiles, complete.filtered_quantiles)
    forecast = polyfilter.forecast(model, data, horizon=1, seed=1, threads=1)
    mean, variance = run_kalman_filter(data["y"])[1]["filtered"][-1]
    actual, sd = forecast.predicted_quantiles.iloc[0], np.sqrt(variance + 1)
    assert forecast.filter == "kalman"
    assert abs(actual["mean"] - mean) < 4 * sd / 100
    assert abs(actual["sd"] / sd - 1) < 4 / 141


def test_nonlinear_reported_variable_has_its_exact_distribution():
    data, model = simulate_data(), replace(build_model(), variables={"size": "exp(level / 2)"})
    result = polyfilter.filter(model, data, smooth=True, seed=1, threads=1)
    assert result.filter == "kalman"
    for kind, moments in run_kalman_filter(data["y"])[1].items():
        exact = stats.lognorm(np.sqrt(moments[:, 1]) / 2, scale=np.exp(moments[:, 0] / 2))
        actual = getattr(result, f"{kind}_quantiles").query("variable == 'size'")
        np.testing.assert_allclose(actual["mean"], exact.mean(), rtol=0.005)
        np.testing.assert_allclose(actual["q95"], exact.ppf(0.95), rtol=0.005)


def test_likelihood_is_exact_and_survives_pickling():
    data = simulate_data()
    likelihood = polyfilter.likelihood(build_model(walk=WALK, error=ERROR), data)
    point, expected = np.array([0.7, 1.3]), run_kalman_filter(data["y"], 0.7, 1.3)[0]
    assert not likelihood.noisy
    assert likelihood(point, 0) == pytest.approx(expected)
    assert pickle.loads(pickle.dumps(likelihood))(point, 1) == likelihood(point, 0)
    assert likelihood(np.array([0.7, -1.0]), 0) == -np.inf


@pytest.mark.parametrize("options", [{"particles": 100}, {"resampling": "multinomial"}])
def test_particle_options_select_a_particle_filter(options):
    model, data = build_model(), simulate_data(3)
    assert polyfilter.filter(model, data, threads=1, **options).filter != "kalman"
    with pytest.raises(InputError, match="does not apply to the Kalman filter"):
        polyfilter.filter(model, data, filter="kalman", **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flows": {"f": Flow(target="level", rate="level^2")}}, r"\[flows\] f: the rate applies"),
        ({"flows": {"f": Flow(target="level", rate=0, noise="level")}}, r"\[flows\] f: .* noise"),
        ({"flows": {"f": Flow(target="level", arrivals=1)}}, r"\[flows\] f: .* random count"),
        ({"updates": {"level": "max(level, 0)"}}, r"\[updates\] level: .* applies max"),
        ({"stocks": {"level": "gamma(1, 1)"}}, r"\[stocks\] level: .* distribution gamma"),
        ({"observations": {"y": "normal(0, level)"}}, r"y: the sd of normal depends on a random"),
        ({"observations": {"y": "normal(level * drift, 1)"}}, r"y: .* multiplies two random"),
        ({"observations": {"y": "uniform(level - 9, 9)"}}, r"y: uniform is neither normal"),
    ],
)
def test_explicit_kalman_filter_names_the_nonlinear_equation(changes, message):
    with pytest.raises(InputError, match=message):
        polyfilter.filter(replace(build_model(), **changes), simulate_data(3), filter="kalman")


def test_censored_values_need_particles():
    data = pd.DataFrame({"time": [1, 2], "y": ["0.5", "<0"]})
    assert polyfilter.likelihood(build_model(), data).noisy
    with pytest.raises(InputError, match="'y' has censored values"):
        polyfilter.filter(build_model(), data, filter="kalman")


def test_invalid_and_impossible_values_are_reported():
    data = simulate_data(3)
    with pytest.raises(InputError, match=r"\[observations\] y: the sd of normal is -1"):
        polyfilter.filter(build_model(error=-1.0), data, threads=1)
    result = polyfilter.filter(build_model(error=0.0, walk=0.0), data, smooth=True, threads=1)
    assert result.log_likelihood == -np.inf
    assert "cannot give the values at time 2" in result.warnings[0]
