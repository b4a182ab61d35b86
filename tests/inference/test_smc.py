import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from boolean.signed_networks import (
    build_signed_model,
    compute_edge_posterior,
    draw_weight_matrix,
    get_edge_probabilities,
    parse_edges,
)
from continuous import local_level
from execution.cases import assert_results_identical, make_interrupting_callback
from scipy import special, stats

import polyfilter
from polyfilter.inference import adaptive_metropolis, mixture_moves, smc_sampler
from polyfilter.inference.student_mixture import make_mixture
from polyfilter.own import Prior, TimeSettings, Unknown
from polyfilter.stockflow.model import StockFlowModel

sample = partial(polyfilter.sample, seed=1, threads=1)
LEVEL_MODEL = local_level.build_model(walk=local_level.WALK, error=local_level.ERROR)
LEVEL_DATA = local_level.simulate_data()


def build_static_model(level, observation, **priors):
    parameters = {name: Unknown(Prior("normal", arguments)) for name, arguments in priors.items()}
    return StockFlowModel(
        parameters=parameters,
        stocks={"level": level},
        flows={},
        observations={"y": observation},
        time=TimeSettings(start=0, step=1),
    )


def build_rows(values):
    return pd.DataFrame({"time": np.arange(1, len(values) + 1), "y": values})


def assert_evidence_matches(result, expected):
    assert 0 < result.log_evidence_error < 0.1
    assert abs(result.log_evidence - expected) < 3 * result.log_evidence_error


@pytest.mark.parametrize("filter_name", ["auto", "bootstrap"])
def test_linear_gaussian_posterior_and_evidence_match_quadrature(filter_name):
    result = sample(LEVEL_MODEL, LEVEL_DATA, filter=filter_name)
    grids, weights, _ = local_level.integrate_posterior(LEVEL_DATA["y"])
    local_level.assert_posterior_matches(result, grids, weights)
    log_likelihoods = local_level.run_kalman_filter(LEVEL_DATA["y"], **grids)[0]
    assert_evidence_matches(result, special.logsumexp(log_likelihoods, b=1 / weights.size))
    assert (result.method, result.chains, result.converged) == ("smc", 4, True)


def test_unequal_modes_get_their_weights():
    result = sample(build_static_model("a^2", "normal(level, 0.01)", a=(0.4, 1)), build_rows([4.0]))
    densities = stats.norm(0.4, 1).pdf([-2, 2])
    expected = densities[0] / densities.sum()
    error = np.sqrt(expected * (1 - expected) / result.parameters["a"]["ess"])
    assert abs((result.draws["a"] < 0).mean() - expected) < 4 * error
    assert_evidence_matches(result, np.log(densities.sum() / 4))
    assert result.observations["mean"].item() == pytest.approx(4.0, abs=0.01)


def test_narrow_peaks_on_a_broad_background_get_equal_weights():
    """Negating the amplitude, or aliasing the frequency, gives four equivalent modes."""
    model = build_static_model(
        "0", "normal(level + size * sin(rate * t + phase), 0.5)", size=(0, 2)
    )
    angle = Unknown(Prior("uniform", (0, 2 * np.pi)))
    model = replace(model, parameters={**model.parameters, "rate": angle, "phase": angle})
    values = np.sin(1.1 * np.arange(1, 61) + 1) + np.random.default_rng(0).normal(0, 0.5, 60)
    result = sample(model, build_rows(values))
    shares = np.bincount(
        2 * (result.draws["rate"] > np.pi) + (result.draws["size"] > 0), minlength=4
    )
    error = np.sqrt(0.25 * 0.75 / result.parameters["size"]["ess"])
    np.testing.assert_allclose(shares / shares.sum(), 0.25, atol=4 * error)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_three_exchangeable_decays_give_six_equal_modes(seed):
    terms = " + ".join(f"size_{name} * (1 - rate_{name})^t" for name in "abc")
    parameters = {f"rate_{name}": Unknown(Prior("uniform", (0.01, 0.9))) for name in "abc"}
    parameters |= {f"size_{name}": Unknown(Prior("uniform", (10, 200))) for name in "abc"}
    model = replace(
        build_static_model("0", f"normal(level + {terms}, 0.05)"), parameters=parameters
    )
    values = np.power([0.4, 0.8, 0.97], np.arange(1, 61)[:, None]) @ [150, 100, 50]
    result = sample(model, build_rows(values), seed=seed)
    orders = result.draws[["rate_a", "rate_b", "rate_c"]].to_numpy().argsort()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    error = np.sqrt(5 / 36 / result.parameters["rate_a"]["ess"])
    np.testing.assert_allclose(counts / len(orders), np.full(6, 1 / 6), atol=4 * error)


def test_curved_ridge_matches_quadrature():
    model = build_static_model("b - 2 * a^2", "normal(level, 0.01)", a=(0, 1), b=(0, 3))
    result, grid = sample(model, build_rows([-3.0])), np.linspace(-5, 5, 2001)
    density = stats.norm.pdf(grid) * stats.norm.pdf(-3, -2 * grid**2, 3)
    cdf = partial(np.interp, xp=grid, fp=density.cumsum() / density.sum())
    distance = stats.kstest(result.draws["a"], cdf).statistic
    assert distance < 1.95 / np.sqrt(result.parameters["a"]["ess"])
    assert_evidence_matches(result, np.log(np.trapezoid(density, grid)))


def test_regression_with_twenty_unknowns_matches_conjugate_posterior():
    design = np.cos(np.outer(np.arange(1, 41), np.arange(20)) / 15)
    random = np.random.default_rng(0)
    values = design @ random.normal(size=20) + random.normal(0, 0.3, 40)
    mean = " + ".join(f"b{index} * cos({index} * t / 15)" for index in range(20))
    priors = {f"b{index}": (0, 1) for index in range(20)}
    model = build_static_model("0", f"normal(level + {mean}, 0.3)", **priors)
    result = sample(model, build_rows(values), method="smc")
    covariance = np.linalg.inv(design.T @ design / 0.09 + np.eye(20))
    summary = pd.DataFrame(result.parameters).T
    errors = np.sqrt(covariance.diagonal() / summary["ess"])
    assert (abs(summary["mean"] - covariance @ design.T @ values / 0.09) < 4 * errors).all()
    marginal = stats.multivariate_normal(cov=design @ design.T + 0.09 * np.eye(40))
    assert_evidence_matches(result, marginal.logpdf(values))


def test_evidence_counts_values_outside_the_domain_as_impossible():
    values, grid = np.array([0.3, -0.5, 0.1]), np.linspace(1e-3, 8, 4000)
    result = sample(build_static_model("0", "normal(level, a)", a=(0, 1)), build_rows(values))
    density = stats.norm.pdf(grid) * stats.norm.pdf(values[:, None], 0, grid).prod(axis=0)
    assert result.draws["a"].min() > 0
    assert_evidence_matches(result, np.log(np.trapezoid(density, grid)))


def test_model_value_is_used_if_no_prior_draw_is_possible():
    model = build_static_model("0", "uniform(a - 0.01, a + 0.01)", a=(0, 1))
    model = replace(model, parameters={"a": replace(model.parameters["a"], value=5.0)})
    result = sample(model, build_rows([5.0]))
    assert_evidence_matches(result, np.log(np.diff(stats.norm.cdf([4.99, 5.01]))[0] / 0.02))


def test_network_edges_and_evidence_match_enumeration():
    matrix = draw_weight_matrix(4, 4)
    matrix[0] = [1, -1, 0, 1]
    truth = build_signed_model(matrix, noise=0.1)
    data = polyfilter.simulate(truth, seed=2, steps=25).data
    assignments, log_priors, log_likelihoods = [], [], []
    for weights in itertools.product((-1, 0, 1), repeat=4):
        edge_count, matrix[0] = np.count_nonzero(weights), weights
        biases = range(1 - weights.count(1), weights.count(-1) + 1) if edge_count else (0, 1)
        for bias in biases if edge_count <= 3 else ():
            model = build_signed_model(matrix, [bias, 0, 0, 0], noise=0.1)
            assignments.append(weights)
            log_priors.append(edge_count * np.log(0.25 / 0.5) - np.log(len(biases)))
            log_likelihoods.append(polyfilter.filter(model, data).log_likelihood)
    log_joint = special.log_softmax(log_priors) + log_likelihoods
    model = replace(truth, unknown=parse_edges("* -> G0"), expected_inputs=2.0, max_inputs=3)
    result = sample(model, data, method="smc")
    assert_evidence_matches(result, special.logsumexp(log_joint))
    actual = get_edge_probabilities(result, [f"G{source} -> G0" for source in range(4)])
    errors = result.edge_table["standard_error"].to_numpy()[:, None]
    expected = compute_edge_posterior(np.array(assignments), log_joint)
    assert (abs(actual - expected) < 5 * errors + 2e-3).all()


@pytest.mark.parametrize(("method", "expected"), [("auto", "metropolis"), ("smc", "smc")])
def test_chains_and_iterations_are_obeyed(method, expected):
    result = sample(LEVEL_MODEL, LEVEL_DATA, method=method, chains=3, iterations=50, particles=40)
    assert (result.method, result.chains, result.iterations) == (expected, 3, 50)
    assert (len(result.draws), result.particles) == (150, 40)


def test_spent_budget_is_reported(monkeypatch):
    monkeypatch.setattr(smc_sampler, "BUDGET_NANOSECONDS", 1.0)
    monkeypatch.setattr(smc_sampler, "_TARGET_ESS", 10**6)
    result = sample(build_static_model("a", "normal(level, 1)", a=(0, 1)), build_rows([1.0]))
    assert "ran out before the Monte Carlo error met its target" in result.warnings[-1]


def test_default_sample_resumes_a_checkpoint_of_metropolis_chains(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYFILTER_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(adaptive_metropolis, "_DEFAULT_ITERATIONS", 500)
    inputs = build_static_model("a", "normal(level, 1)", a=(0, 1)), build_rows([1.0])
    with monkeypatch.context() as patch:
        run_chains = staticmethod(smc_sampler.METROPOLIS_SAMPLING.sample_posterior)
        patch.setattr(type(smc_sampler.SMC_SAMPLING), "sample_posterior", run_chains)
        with pytest.raises(KeyboardInterrupt):
            sample(*inputs, out=tmp_path, progress=make_interrupting_callback(5))
    monkeypatch.delenv("POLYFILTER_CHECKPOINT_SECONDS")
    resumed = sample(*inputs, out=tmp_path, resume=True, report=False)
    assert resumed.draws.equals(sample(*inputs, method="metropolis").draws)


def test_default_result_does_not_depend_on_thread_count():
    inputs = build_static_model("a^2", "normal(level, 0.1)", a=(0, 1)), build_rows([1.0])
    assert_results_identical(sample(*inputs), sample(*inputs, threads=2))


def test_local_moves_preserve_their_mixture():
    random = np.random.default_rng(0)
    scales = np.array([[[1.0, 0.5], [0.5, 1.0]], [[0.1, 0.0], [0.0, 4.0]]])
    mixture = make_mixture(np.array([0.3, 0.7]), np.array([[0.0, 0.0], [1.0, 1.0]]), scales)
    points = mixture_moves.draw_points(mixture, 20_000, random)
    for _ in range(10):
        points, _ = mixture_moves.propose_points(
            mixture, points, np.zeros(20_000, bool), np.full(20_000, 0.6), random
        )

    def compute_cdf(values):
        return 0.3 * stats.t(7).cdf(values) + 0.7 * stats.t(7, 1, 0.1**0.5).cdf(values)

    assert stats.kstest(points[:, 0], compute_cdf).pvalue > 1e-3
