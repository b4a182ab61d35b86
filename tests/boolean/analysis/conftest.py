import pandas as pd
import pytest

import polyfilter
from polyfilter.boolean.model import BooleanModel, Edge
from polyfilter.boolean.network import And, Constant, Gene, Network, Not


@pytest.fixture(scope="session")
def hidden_edge():
    """A model, data and posterior in which `B -> C` shows only if A, which is off, turns on."""
    rules = (Constant(False), Constant(True), And((Gene(0), Not(Gene(1)))))
    model = BooleanModel(
        Network(tuple("ABC"), rules),
        noise=0.001,
        initial={"A": 0, "B": 1, "C": 0},
        unknown=(Edge("B", "C"),),
        observation={"off": 0, "on": 10, "sd": 1},
    )
    data = pd.DataFrame({"time": range(4), "A": 0.1, "B": 9.9, "C": -0.1})
    return model, data, polyfilter.sample(model, data, seed=1, threads=1, iterations=200)
