"""Against values from pomp, dust2, particles and the Kalman filter."""

import json

import numpy as np
import pytest
from scipy.special import logsumexp

from polyfilter.continuous.bound_model import BoundModel
from polyfilter.io.model_file import read_model
from polyfilter.io.tables import read_table
from polyfilter.stockflow.system import StockFlowSystem


def bind_case(directory):
    model = read_model(directory / "model.toml")
    data = read_table(directory / "data.csv", model.time, model.data, tuple(model.observations))
    return BoundModel(StockFlowSystem(model), data)


@pytest.mark.parametrize(
    ("case", "n_particles", "n_replicates"),
    [
        ("consett", 20_000, 20),
        ("flu", 50_000, 10),
        ("nile", 20_000, 20),
        pytest.param("london", 10_000, 4, marks=pytest.mark.slow),
    ],
)
def test_log_likelihood_matches_reference(shared, case, n_particles, n_replicates):
    directory = shared / "cases" / case
    bound, expected = bind_case(directory), json.loads((directory / "expected.json").read_text())
    values = bound.parameters.build_values()
    estimates = [
        bound.estimate_log_likelihood(values, key, n_particles) for key in range(n_replicates)
    ]
    pooled = logsumexp(estimates, b=1 / n_replicates)
    assert pooled == pytest.approx(expected["log_likelihood"], abs=expected["tolerance"])
    assert bound.warnings == []


def test_nile_moments_match_kalman_filter(shared):
    bound = bind_case(shared / "cases" / "nile")
    kalman = np.genfromtxt(shared / "cases/nile/kalman.csv", delimiter=",", names=True)
    result = bound.run_filter(
        bound.parameters.build_values(), 1, 100_000, summaries=True, smooth=True
    )
    (series,) = result.series
    for summary, ess, name in (
        (series.filtered, series.ess.min(), "filter"),
        (series.smoothed, series.smoothed.ess.min(), "smooth"),
    ):
        # Particles with common ancestors are alike, so errors are about twice what the ESS implies.
        sd, allowed = np.sqrt(kalman[f"{name}_var"]), min(2 * 4 / np.sqrt(ess), 0.19)
        assert ess > 1_000
        assert np.abs((summary.mean[:, 0] - kalman[f"{name}_mean"]) / sd).max() < allowed
        assert np.abs(summary.sd[:, 0] / sd - 1).max() < allowed
