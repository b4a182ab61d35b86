"""NUTS against exact posteriors and evidences, and the rule by which `auto` selects it."""

import numpy as np
import pandas as pd
import pytest
from execution.test_workers import InlineExecutor
from scipy import stats

import polyfilter
from polyfilter import poly
from polyfilter.dataset import TimeSettings
from polyfilter.inference import nuts
from polyfilter.inference.convergence import summarise_draws
from polyfilter.own import Prior, Unknown
from polyfilter.stockflow.model import StockFlowModel

TIMES = np.arange(1, 21)
DESIGN = np.vander(TIMES / 10, 6, increasing=True)
DATA = pd.DataFrame({"time": TIMES, "y": 9 + TIMES / 10 + np.random.default_rng(1).normal(size=20)})
OPTIONS = {"seed": 1, "threads": 1}


@pytest.fixture(autouse=True)
def lower_auto_threshold(monkeypatch):
    monkeypatch.setattr("polyfilter.inference.nuts_sampler._MIN_AUTO_UNKNOWN_COUNT", 6)


def build_polynomial(intercept="c0"):
    """Return a regression with six strongly correlated coefficients."""
    terms = [intercept, *(f"c{power} * (t / 10)^{power}" for power in range(1, 6))]
    return StockFlowModel(
        parameters={f"c{power}": Unknown(Prior("normal", (0.0, 3.0))) for power in range(6)},
        stocks={"unused": 0},
        observations={"y": f"normal({' + '.join(terms)}, 1)"},
        time=TimeSettings(start=0, step=1),
    )


def test_chain_samples_skewed_density_with_poor_mass_matrix():
    """Each coordinate is the logarithm of a gamma variate, whose exponential has known moments."""
    shapes = np.array([1.5, 8.0])

    def compute_gradient(point):
        return float(shapes @ point - np.exp(point).sum()), shapes - np.exp(point)

    state = nuts.create_chain_state(np.zeros(2), np.eye(2), np.log(0.45), False, 5_000, 1)
    draws = np.exp(poly.run(nuts.build_nuts_machine(compute_gradient, float), state)["positions"])
    moments = np.column_stack([draws, (draws - shapes) ** 2])
    summaries = summarise_draws("abcd", moments[None]).values()
    for summary, expected in zip(summaries, [*shapes, *shapes], strict=True):
        assert summary["ess"] > 500
        assert abs(summary["mean"] - expected) < 4 * summary["sd"] / np.sqrt(summary["ess"])


def test_auto_uses_nuts_and_matches_exact_posterior_and_evidence():
    result = polyfilter.sample(build_polynomial(), DATA, **OPTIONS)
    assert (result.method, result.converged) == ("nuts", True)
    covariance = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(6) / 9)
    means, sds = covariance @ DESIGN.T @ DATA["y"], np.sqrt(covariance.diagonal())
    for summary, mean, sd in zip(result.parameters.values(), means, sds, strict=True):
        assert abs(summary["mean"] - mean) < 4 * sd / np.sqrt(summary["ess"])
        # Squares mix more slowly than means: about 800 effective draws of the 2,000.
        assert summary["sd"] == pytest.approx(sd, rel=4 / np.sqrt(2 * 800))
    marginal = stats.multivariate_normal(cov=9 * DESIGN @ DESIGN.T + np.eye(20))
    error = result.log_evidence - marginal.logpdf(DATA["y"])
    assert abs(error) < 3 * result.log_evidence_error < 0.05


@pytest.mark.slow
def test_auto_uses_smc_for_two_modes():
    result = polyfilter.sample(build_polynomial("c0^2"), DATA, **OPTIONS)
    assert result.method == "smc"
    assert (result.draws["c0"] > 0).mean() == pytest.approx(0.5, abs=0.08)


def test_nuts_reports_two_modes_as_unconverged():
    result = polyfilter.sample(
        build_polynomial("c0^2"), DATA, method="nuts", iterations=20, chains=1, **OPTIONS
    )
    assert (result.converged, result.log_evidence) == (False, None)
    assert any("at least 2 modes" in warning for warning in result.warnings)


def test_interrupted_nuts_resumes_to_same_result_as_on_executor(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYFILTER_CHECKPOINT_SECONDS", "0")
    known = {f"c{power}": 0 for power in range(2, 6)}
    options = {"method": "nuts", "iterations": 10, "chains": 2, "seed": 1, "set": known}
    saving = {"out": tmp_path, "report": False, "threads": 1}

    def interrupt(label, completed, total):
        if label == "NUTS chain 2, warm-up 2" and completed == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        polyfilter.sample(build_polynomial(), DATA, progress=interrupt, **options, **saving)
    resumed = polyfilter.sample(build_polynomial(), DATA, resume=True, **options, **saving)
    assert resumed == polyfilter.sample(
        build_polynomial(), DATA, executor=InlineExecutor(), **options
    )
