"""Flows with `stages`, against the Erlang distribution and chains written by hand."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.stockflow.model import Flow, StockFlowModel

COHORT = StockFlowModel(
    stocks={"I": 1000, "R": 0},
    flows={"recovery": Flow("I", "R", hazard=0.25, stages=4)},
    time=TimeSettings(start=0, step=0.002),
)


def test_sojourn_time_is_erlang_with_unchanged_mean():
    states = polyfilter.simulate(COHORT, steps=10, deterministic=True).states
    assert list(states.columns) == ["time", "I", "R", "recovery"]
    np.testing.assert_allclose(states["I"], 1000 * stats.gamma(4).sf(states["time"]), atol=1.5)


def test_branches_competing_hazard_and_inflow_equal_explicit_chain():
    staged = StockFlowModel(
        stocks={"S": "1000 - I", "I": 100, "R": 0, "H": 0},
        flows={
            "infection": Flow("S", "I", hazard="I / 2000"),
            "recovery": Flow("I", "R", hazard=0.3, stages=2),
            "admission": Flow("I", "H", hazard=0.1, stages=2),
            "death": Flow("I", hazard=0.05),
        },
        observations={"deaths": "poisson(death)"},
        time=TimeSettings(start=0, step=0.25),
    )
    explicit = replace(
        staged,
        stocks={"S": 900, "I1": 100, "I2": 0, "R": 0, "H": 0},
        variables={"I": "I1 + I2"},
        flows={
            "infection": Flow("S", "I1", hazard="I / 2000"),
            "progression": Flow("I1", "I2", hazard=0.8),
            "recovery": Flow("I2", "R", hazard=0.6),
            "admission": Flow("I2", "H", hazard=0.2),
            "death1": Flow("I1", hazard=0.05),
            "death2": Flow("I2", hazard=0.05),
        },
        observations={"deaths": "poisson(death1 + death2)"},
    )
    result, expected = (
        polyfilter.simulate(model, steps=15, deterministic=True) for model in (staged, explicit)
    )
    states = expected.states.assign(death=expected.data["deaths"])
    np.testing.assert_allclose(result.states, states[result.states.columns])
    np.testing.assert_allclose(result.data, expected.data)
    drawn = polyfilter.simulate(replace(staged, observations={}), steps=15, seed=1).states
    assert (drawn[["S", "I", "R", "H"]].sum(axis=1) + drawn["death"].cumsum() == 1000).all()


def test_initial_value_of_staged_stock_can_be_set():
    states = polyfilter.simulate(COHORT, steps=2, set={"I": 7}, seed=1).states
    assert (states["I"] + states["R"] == 7).all()


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (Flow("I", hazard=1, stages=3), "another flow from 'I' has 4"),
        (Flow("I", rate=1), "must be a hazard"),
        (Flow("R", rate=1, stages=2), "only with a hazard"),
        (Flow("R", hazard=1, stages=101), "from 1 to 100"),
    ],
)
def test_invalid_stages_are_rejected(flow, message):
    with pytest.raises(InputError, match=message):
        polyfilter.check(replace(COHORT, flows={**COHORT.flows, "other": flow}))
