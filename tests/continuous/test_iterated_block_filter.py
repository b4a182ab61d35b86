import numpy as np
import pytest

import polyfilter
from polyfilter.api.sources import load_family
from polyfilter.continuous.likelihood import ContinuousLikelihood
from polyfilter.continuous.problem import build_problem
from polyfilter.continuous.search_filter import select_search_filter
from polyfilter.continuous.swarm_pass import plan_swarm_pass
from polyfilter.execution.context import RunContext
from polyfilter.filters.consensus import SwarmCopies, unite_swarm
from polyfilter.protocols.options import FilterOptions

REGION_COUNT = 10
MODEL = f"""
time = {{ start = 0, step = 1 }}
strata = {{ region = {REGION_COUNT} }}
stocks = {{ "level[region]" = "normal(0, 0.5)" }}
variables = {{ mean = "sum(level[region!]) / {REGION_COUNT}", sd = "1 / sqrt(precision)" }}
observations = {{ "y[region]" = "normal(level + offset, sd)" }}
[parameters]
coupling = 0.1
noise = {{ value = 0.3, prior = "log_uniform(0.05, 2)" }}
precision = {{ value = 10, prior = "log_uniform(1, 100)" }}
"offset[region]" = {{ value = 1, prior = "uniform(-2, 4)" }}
[flows."change[region]"]
to = "level"
rate = "coupling * (mean - level) - 0.3 * level"
noise = "noise"
"""


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    model = tmp_path_factory.mktemp("regions") / "model.toml"
    model.write_text(MODEL)
    return model, polyfilter.simulate(model, steps=30, seed=1).data


def build_likelihood(model, data, name="block"):
    dataset = polyfilter.filter(model, data).continuation.data
    problem = build_problem(load_family(model).system, dataset, {}, FilterOptions(name, 2_000))
    return ContinuousLikelihood(problem, 2_000)


def test_each_block_has_copies_of_shared_unknowns_and_its_own_offset(regions):
    likelihood = build_likelihood(*regions)
    problem = likelihood.problem
    copies = plan_swarm_pass(problem.bound, 0, problem.values, likelihood.entry_indices).copies
    for block, rows in enumerate(copies.list_block_rows()):
        names = [likelihood.names[unknown] for unknown in copies.unknowns[rows]]
        assert names == ["noise", "precision", f"offset[{block + 1}]"]
    assert len(copies.blocks) == 3 * REGION_COUNT


def test_pass_without_perturbation_estimates_likelihood_at_its_point(regions):
    likelihood = build_likelihood(*regions)
    point = likelihood.start * np.linspace(1.5, 0.7, len(likelihood.names))
    swarm = np.tile(likelihood.transform.to_unconstrained(point)[:, None], 2_000)
    filtered, actual = likelihood.filter_swarm(swarm, np.zeros((len(swarm), len(swarm))), 1)
    np.testing.assert_array_equal(filtered, swarm)
    expected = [likelihood(point, key) for key in range(10)]
    assert abs(actual - np.mean(expected)) < 5 * np.std(expected) < 5


def test_search_uses_block_filter_where_bootstrap_filter_fails(regions):
    problem = build_likelihood(*regions, "auto").problem
    assert problem.bound.filter_spec.name == "bootstrap"
    assert select_search_filter(problem, 500, RunContext(1, 1)).bound.filter_spec.name == "block"
    vague = problem.assign_values({"precision": 0.01})
    assert select_search_filter(vague, 500, RunContext(1, 1)) is vague


def test_consensus_of_normal_copies_is_their_product():
    random, swarm = np.random.default_rng(1), np.zeros((1, 20_000))
    values = random.normal([[0.0], [5.0]], [[1.0], [2.0]], (2, 20_000))
    unite_swarm(values, np.full((1, 1), 1e-6), SwarmCopies(np.zeros(2, int), np.arange(2)), swarm)
    np.testing.assert_allclose([swarm.mean(), swarm.var()], [1.0, 0.8], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("coupling", [0, 0.1])
def test_fit_of_many_regions_reaches_exact_maximum(regions, coupling):
    assignments = {"coupling": coupling}
    exact = polyfilter.fit(*regions, seed=1, set=assignments)
    result = polyfilter.fit(*regions, seed=1, set=assignments, particles=1_000, budget=180)
    reached = polyfilter.filter(*regions, set=assignments | result.parameters)
    assert (reached.filter, exact.filter) == ("kalman", "kalman")
    assert reached.log_likelihood > exact.log_likelihood - 1
