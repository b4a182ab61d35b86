from dataclasses import replace

import numpy as np
import pytest
from continuous import latent_counts, local_level

import polyfilter
from polyfilter.continuous import filter_refinement
from polyfilter.continuous.filter_refinement import TARGET_STANDARD_ERROR

SLOW_WALK = {"reversion": 0.0, "noise": 0.005, "scale": 2.0}


@pytest.fixture(scope="module")
def trend():
    """Counts that rise much faster than `SLOW_WALK` allows, and their exact states."""
    means = 2 * np.exp(np.linspace(-0.8, 1.2, 300))
    counts = np.random.default_rng(1).poisson(means)[:, None]
    exact = latent_counts.run_grid_smoother(counts[:, 0], **SLOW_WALK)
    return latent_counts.tabulate_counts(counts), exact


@pytest.mark.parametrize("name", ["bootstrap", "auxiliary"])
def test_standard_error_of_one_run_matches_error_over_seeds(name):
    model, data = local_level.build_model(walk=0.2), local_level.simulate_data(30)
    data["y"] *= 0.4
    exact, _ = local_level.run_kalman_filter(data["y"], walk=0.2)
    results = [
        polyfilter.filter(model, data, filter=name, particles=300, seed=seed) for seed in range(40)
    ]
    actual = np.mean([(result.log_likelihood - exact) ** 2 for result in results])
    reported = np.mean([result.standard_error**2 for result in results])
    assert abs(np.log(reported / actual)) < 3 * np.sqrt(2 / len(results))


@pytest.mark.parametrize("family", ["equations", pytest.param("python", marks=pytest.mark.slow)])
def test_default_filter_looks_ahead_when_data_pull_state_into_tail(trend, tmp_path, family):
    data, exact = trend
    model = latent_counts.write_model(tmp_path, 1, **SLOW_WALK)
    model = latent_counts.build_python_model(**SLOW_WALK) if family == "python" else model
    result = polyfilter.filter(model, data, seed=1)
    assert (result.filter, result.warnings) == ("lookahead", [])
    assert abs(result.log_likelihood - exact.log_likelihood) < 4 * result.standard_error
    assert result.standard_error < TARGET_STANDARD_ERROR
    moments = latent_counts.compute_moments(exact.filtered)
    assert latent_counts.compute_errors(result.filtered_quantiles, "level[1]", *moments) < 0.3


def test_explicit_particles_are_obeyed_and_missed_tail_is_reported(trend, tmp_path):
    data, exact = trend
    model = latent_counts.write_model(tmp_path, 1, **SLOW_WALK)
    result = polyfilter.filter(model, data, seed=1, particles=20_000)
    assert (result.filter, result.particles) == ("bootstrap", 20_000)
    assert result.log_likelihood < exact.log_likelihood - 5
    assert "--filter lookahead" in result.warnings[-1]


def test_look_ahead_likelihood_is_unbiased():
    model, data = local_level.build_model(walk=0.5), local_level.simulate_data(6)
    exact, _ = local_level.run_kalman_filter(data["y"], walk=0.5)
    result = polyfilter.filter(model, data, filter="lookahead", particles=40, replicates=30, seed=1)
    assert abs(result.log_likelihood - exact) < 4 * result.standard_error < 0.6


def test_particle_count_grows_with_progress_until_error_is_small():
    model, data, labels = local_level.build_model(error=0.005), local_level.simulate_data(), set()
    exact, _ = local_level.run_kalman_filter(data["y"], error=0.005)
    options = {"filter": "bootstrap", "seed": 1}
    result = polyfilter.filter(model, data, progress=lambda label, *_: labels.add(label), **options)
    assert result.particles > 20_000
    assert f"filtering 1, bootstrap, {result.particles:,} particles" in labels
    assert abs(result.log_likelihood - exact) < 4 * result.standard_error
    assert result.standard_error < TARGET_STANDARD_ERROR
    early = polyfilter.filter(model, data[:3], **options)
    assert early.particles == 20_000
    assert polyfilter.filter(model, data[3:], from_=early) == result


def test_exhausted_budget_is_reported_with_standard_error(monkeypatch):
    monkeypatch.setattr(filter_refinement, "WORK_BUDGET_NANOSECONDS", 0.0)
    model, data = local_level.build_model(error=0.005), local_level.simulate_data()
    result = polyfilter.filter(model, data, filter="bootstrap", seed=1)
    assert result.particles == 20_000
    assert result.standard_error > TARGET_STANDARD_ERROR
    assert "budget of work ended at 20,000 particles" in result.warnings[-1]
    assert f"{result.standard_error:.2g}" in result.warnings[-1]


def test_impossible_row_stops_growth_after_two_particle_counts():
    model = replace(local_level.build_model(), observations={"y": "uniform(level - 1, level + 1)"})
    result = polyfilter.filter(model, local_level.simulate_data(2).assign(y=[0, 500]), seed=1)
    assert (result.particles, result.standard_error) == (80_000, None)


def test_one_particle_gives_no_standard_error():
    inputs = local_level.build_model(), local_level.simulate_data(3)
    assert polyfilter.filter(*inputs, particles=1, seed=1).standard_error is None


def test_network_particle_filter_reports_standard_error_of_one_run(tmp_path):
    directory = polyfilter.example("cell-cycle", tmp_path)
    inputs = directory / "model.toml", directory / "data.csv"
    exact = polyfilter.filter(*inputs).log_likelihood
    results = [
        polyfilter.filter(*inputs, filter="adapted", particles=500, seed=seed) for seed in range(30)
    ]
    actual = np.mean([(result.log_likelihood - exact) ** 2 for result in results])
    reported = np.mean([result.standard_error**2 for result in results])
    assert abs(np.log(reported / actual)) < 3 * np.sqrt(2 / len(results))
