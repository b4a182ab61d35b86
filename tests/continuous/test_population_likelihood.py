"""Batches of a deterministic model in which some points leave the model's domain."""

import numpy as np
import pandas as pd
import pytest

import polyfilter
from polyfilter.continuous import population_likelihood
from polyfilter.dataset import TimeSettings
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Flow, StockFlowModel

MODEL = StockFlowModel(
    parameters={"rate": Unknown(Prior("uniform", (0.0, 2.0)))},
    stocks={"level": 100},
    flows={"loss": Flow(source="level", rate="rate")},
    observations={"y": "poisson(sqrt(level - 80))"},
    time=TimeSettings("time", "site", start=0, step=1),
)
DATA = pd.DataFrame(
    {"time": [*range(1, 13), *range(1, 10)], "site": [*"a" * 12, *"b" * 9], "y": [4, 3, 5] * 7}
)


@pytest.mark.parametrize(("failure_count", "separate_count"), [(3, 3), (100, 600)])
def test_batch_with_domain_errors_equals_separate_filters(
    monkeypatch, failure_count, separate_count
):
    likelihood = polyfilter.likelihood(MODEL, DATA)
    generator = np.random.default_rng(1)
    points, keys = generator.uniform(0, 1.5, (600, 1)), np.arange(600)
    points[generator.choice(600, failure_count, replace=False)] = 1.9
    evaluate_points, counts = population_likelihood._evaluate_points, []
    expected = evaluate_points(likelihood, points, keys)
    assert np.isneginf(expected).sum() == failure_count

    def count_points(likelihood, points, keys):
        counts.append(len(points))
        return evaluate_points(likelihood, points, keys)

    monkeypatch.setattr(population_likelihood, "_evaluate_points", count_points)
    values = population_likelihood._evaluate_batch(likelihood, points, keys)
    np.testing.assert_array_equal(values, expected)
    assert counts == [separate_count]
