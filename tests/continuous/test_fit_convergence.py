"""Default `fit` reaches the global maximum, and says whether its starts agree."""

import numpy as np
import pandas as pd
import pytest
from execution.test_workers import InlineExecutor
from scipy import optimize, stats

import polyfilter

HEADER = "[time]\nstart = 0\nstep = {step}\n"
SINUSOID = """
[parameters]
frequency = { prior = "uniform(0.01, 0.25)" }
sine = { prior = "normal(0, 1)" }
cosine = { prior = "normal(0, 1)" }
[stocks]
baseline = BASELINE
[variables]
angle = "2 * pi * frequency * t"
[observations]
y = "normal(baseline + sine * sin(angle) + cosine * cos(angle), 1)"
"""
LINE = """
[parameters]
slope = { prior = "SLOPE_PRIOR" }
factor = FACTOR
sd = { prior = "log_uniform(0.1, 10)" }
[stocks]
x = { prior = "uniform(-5000, 5000)" }
[flows]
rise = { to = "x", rate = "RATE" }
[observations]
y = "normal(x, sd)"
"""
PANEL = """
[parameters]
reversion = { prior = "uniform(0.05, 1)" }
process_sd = { prior = "uniform(0.1, 3)" }
target = { prior = "uniform(0, 5000)", per_series = true }
[stocks]
deviation = "normal(0, 1)"
[flows]
change = { to = "deviation", rate = "-reversion * deviation", noise = "process_sd" }
[observations]
y = "normal(target + deviation, 1)"
"""
TIMES = np.arange(1, 31)
LINE_DATA = pd.DataFrame(
    {"time": TIMES, "y": 700 + 0.5 * TIMES + np.random.default_rng(1).normal(size=30)}
)


def write_model(directory, text, step=1, **replacements):
    for placeholder, value in replacements.items():
        text = text.replace(placeholder, value)
    (path := directory / "model.toml").write_text(HEADER.format(step=step) + text)
    return path


def write_line(directory, slope_prior="normal(0, 10)", factor="1", rate="slope * factor"):
    return write_model(directory, LINE, SLOPE_PRIOR=slope_prior, FACTOR=factor, RATE=rate)


def simulate_sinusoid(seed):

    rng = np.random.default_rng(seed)
    times = np.sort(rng.choice(np.arange(1, 1501), 80, replace=False))
    angles = 2 * np.pi * 0.137 * times
    return pd.DataFrame(
        {"time": times, "y": 0.8 * np.sin(angles) + 0.6 * np.cos(angles) + rng.normal(size=80)}
    )


def test_gradient_fit_matches_least_squares_with_standard_errors(tmp_path):
    result = polyfilter.fit(write_line(tmp_path), LINE_DATA, seed=1, threads=1)
    line = stats.linregress(TIMES, LINE_DATA["y"])
    sd = np.std(LINE_DATA["y"] - line.intercept - line.slope * TIMES)
    assert (result.method, result.converged) == ("gradient", True)
    assert result.agreeing_starts == result.starts == 8
    expected = {"slope": line.slope, "sd": sd, "initial x": line.intercept}
    assert result.parameters == pytest.approx(expected, rel=1e-5)
    scale = np.sqrt(28 / 30)  # Maximum likelihood divides by the row count.
    errors = [scale * line.stderr, sd / np.sqrt(60), scale * line.intercept_stderr]
    assert result.standard_errors == pytest.approx(dict(zip(expected, errors, strict=True)), 1e-3)


def test_gradient_fit_omits_standard_errors_of_unidentified_unknowns(tmp_path):
    model = write_line(tmp_path, factor='{ prior = "uniform(0.5, 2)" }')
    result = polyfilter.fit(model, LINE_DATA, seed=1, threads=1)
    assert result.converged
    assert set(result.standard_errors) == {"sd", "initial x"}


def test_gradient_fit_reaches_bound_of_prior_and_reports_other_errors(tmp_path):
    result = polyfilter.fit(write_line(tmp_path, "uniform(0, 0.3)"), LINE_DATA, seed=1, threads=1)
    assert result.parameters["slope"] == pytest.approx(0.3, abs=1e-4)
    assert set(result.standard_errors) == {"sd", "initial x"}
    result.save(tmp_path / "fit")
    page = (tmp_path / "fit" / "report.html").read_text()
    assert "Standard error" in page
    assert f"The search converged: {result.agreeing_starts} of {result.starts} starts" in page


def test_gradient_fit_finds_change_point(tmp_path):
    model = write_line(
        tmp_path, factor='{ prior = "uniform(0, 30)" }', rate="where(t > factor, slope, 0)"
    )
    noise = np.random.default_rng(2).normal(0, 0.2, 30)
    data = LINE_DATA.assign(y=40 + 2 * np.maximum(TIMES - 22, 0) + noise)
    result = polyfilter.fit(model, data, seed=1, threads=1)
    assert 21 <= result.parameters["factor"] < 22
    assert result.converged


def test_gradient_fit_finds_narrow_mode(tmp_path):
    model = write_model(tmp_path, SINUSOID, 2000, BASELINE="0")
    result = polyfilter.fit(model, simulate_sinusoid(1), seed=1, threads=1)
    assert result.parameters["frequency"] == pytest.approx(0.137, abs=2e-4)
    assert result.converged
    assert 3 <= result.agreeing_starts < result.starts


@pytest.mark.parametrize("budget", [2, 9, 200])
def test_gradient_fit_warns_when_budget_runs_out(tmp_path, budget):
    result = polyfilter.fit(write_line(tmp_path), LINE_DATA, seed=1, budget=budget)
    assert result.evaluations <= budget
    assert result.converged is False
    assert any(f"spent its budget of {budget} evaluations" in text for text in result.warnings)


def test_interrupted_gradient_fit_resumes_to_same_result(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYFILTER_CHECKPOINT_SECONDS", "0")
    model, labels = write_line(tmp_path), []

    def interrupt_once(label, completed, total):
        labels.append(label)
        if label == "L-BFGS run 3" and labels.count(label) == 5:
            raise KeyboardInterrupt

    options = {"seed": 1, "threads": 1}
    saving = {"out": tmp_path / "fit", "report": False, "progress": interrupt_once}
    with pytest.raises(KeyboardInterrupt):
        polyfilter.fit(model, LINE_DATA, **options, **saving)
    screening_count = labels.count("screening starts")
    resumed = polyfilter.fit(model, LINE_DATA, resume=True, **options, **saving)
    assert labels.count("screening starts") == screening_count
    assert resumed == polyfilter.fit(model, LINE_DATA, seed=1, threads=2)


def test_gradient_fit_is_identical_on_executor(tmp_path):
    model, executor = write_line(tmp_path), InlineExecutor()
    actual = polyfilter.fit(model, LINE_DATA, seed=1, executor=executor)
    assert executor.submit_count > 8
    assert actual == polyfilter.fit(model, LINE_DATA, seed=1, threads=1)


def test_gradient_method_rejects_particle_filter(tmp_path):
    with pytest.raises(polyfilter.InputError, match="'gradient' needs a model with deterministic"):
        polyfilter.fit(write_line(tmp_path), LINE_DATA, method="gradient", particles=100)


def compute_panel_log_likelihood(point, rows):
    (reversion, process_sd, *targets), mean, variance, total = point, 0.0, 1.0, 0.0
    for row in rows:
        mean, variance = (1 - reversion) * mean, (1 - reversion) ** 2 * variance + process_sd**2
        total += stats.norm.logpdf(row, np.add(targets, mean), np.sqrt(variance + 1)).sum()
        gain = variance / (variance + 1)
        mean, variance = mean + gain * (row - targets - mean), variance * (1 - gain)
    return total


@pytest.mark.slow
def test_iterated_fit_converges_under_wide_per_series_priors(tmp_path):
    rng, labels = np.random.default_rng(1), list("abcd")
    targets = rng.uniform(500, 3000, 4)
    rows = targets + 0.5 * rng.normal(size=(20, 4)).cumsum(axis=0) + rng.normal(size=(20, 4))
    table = pd.DataFrame(rows, columns=labels).assign(time=np.arange(1, 21))
    data = table.melt(id_vars="time", var_name="series", value_name="y")
    maximum = -optimize.minimize(
        lambda point: -compute_panel_log_likelihood(point, rows),
        [0.3, 0.7, *targets],
        bounds=[(0.05, 1), (0.1, 3)] + [(0, 5000)] * 4,
    ).fun
    result = polyfilter.fit(write_model(tmp_path, PANEL), data, seed=1, threads=1, particles=500)
    assert (result.method, result.converged) == ("iterated", True)
    assert compute_panel_log_likelihood(list(result.parameters.values()), rows) > maximum - 1


@pytest.mark.slow
def test_iterated_fit_finds_narrow_mode(tmp_path):
    model = write_model(tmp_path, SINUSOID, 2000, BASELINE='"uniform(-0.3, 0.3)"')
    result = polyfilter.fit(model, simulate_sinusoid(1), seed=1, threads=1, particles=500)
    assert result.method == "iterated"
    assert result.parameters["frequency"] == pytest.approx(0.137, abs=2e-4)
