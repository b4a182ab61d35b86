"""A filter that skips redundant rows gives the summaries of one that keeps them all."""

from unittest import mock

import numpy as np
import pytest

from polyfilter.continuous import bound_model
from polyfilter.dataset import TimeSettings
from polyfilter.filters.fields import EMPTY_ROW_PLAN, SHARED_SOURCE
from polyfilter.stockflow import program
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.datasets import create_empty_dataset


def bind_model(**parameters):
    model = StockFlowModel(
        parameters={"a": 0.3, "b": 0.1, "c": 0.2} | parameters,
        stocks={"x": "uniform(5, 10)", "y": 1},
        variables={"season": "1 + sin(t)", "undefined": "log(-t)"},
        flows={
            "inflow": Flow(None, "x", rate="season"),
            "first": Flow("x", "y", rate="a * x"),
            "measured": Flow("x", None, rate="b * x"),
            "third": Flow("x", None, rate="x * c / 2"),
            "seasonal": Flow("x", None, rate="season * x / 10"),
            "diffusion": Flow("y", None, rate="y", noise="0.1 * y"),
        },
        observations={"cases": "normal(measured, 0.2)"},
        time=TimeSettings(start=0, step=0.125),
    )
    system = StockFlowSystem(model)
    data = create_empty_dataset(system.timeline_spec, {"1": np.arange(1.0, 5)})
    data.series[0].values[:] = 0.4
    return bound_model.BoundModel(system, data)


def test_plan_has_shared_rows_and_multiples_of_the_observed_total():
    bound = bind_model()
    names = bound.get_program().layout.stored_names
    plan = bound.get_program().plan_rows(bound.parameters.build_values())
    sources = {
        name: None if source == SHARED_SOURCE else (names[source], pytest.approx(scale))
        for name, source, scale in zip(names, *plan, strict=True)
        if source == SHARED_SOURCE or names[source] != name
    }
    multiples = {"first": ("measured", 3), "third": ("measured", 1)}
    assert sources == dict.fromkeys(["season", "undefined", "inflow"]) | multiples


@pytest.mark.parametrize("parameters", [{}, {"b": 0}, {"a": -0.1}, {"a": 0, "b": 0, "c": 0}])
@pytest.mark.parametrize("is_optimised", [False, True])
@pytest.mark.parametrize("row_nanoseconds", [1e9, 1e4])
def test_summaries_equal_those_of_every_row(parameters, is_optimised, row_nanoseconds, monkeypatch):
    # A short limit divides each interval between several rows of the tape.
    monkeypatch.setattr(bound_model, "_MAX_ROW_NANOSECONDS", row_nanoseconds)
    monkeypatch.setattr(program, "estimate_repaid_fraction", lambda *_: float(is_optimised))
    program.get_cached_program.cache_clear()

    def compute_statistics():
        bound = bind_model(**parameters)
        output = bound.run_filter(bound.parameters.build_values(), 1, 1_100, summaries=True)
        return output.series[0].predicted.statistics, output.series[0].filtered.statistics

    actual = compute_statistics()
    with mock.patch.object(program.StockFlowProgram, "plan_rows", return_value=EMPTY_ROW_PLAN):
        np.testing.assert_allclose(actual, compute_statistics(), rtol=1e-11, atol=1e-14)
