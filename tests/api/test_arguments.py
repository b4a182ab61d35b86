"""Argument types that only the Python API can receive."""

import numpy as np
import pytest

import polyfilter


@pytest.fixture(params=["cell-cycle", "flu"])
def inputs(request, tmp_path):
    directory = polyfilter.example(request.param, tmp_path / "example")
    return directory / "model.toml", directory / "data.csv"


@pytest.mark.parametrize(
    ("verb", "counts"),
    [
        ("filter", {"replicates": 2}),
        ("fit", {"budget": 4}),
        ("sample", {"chains": 1, "iterations": 4}),
        ("forecast", {"horizon": 2}),
    ],
)
def test_verbs_accept_numpy_integers(inputs, verb, counts, tmp_path):
    run_verb, counts = getattr(polyfilter, verb), counts | {"particles": 100, "seed": 1}
    options = {"filter": "bootstrap", "report": False}
    if verb == "forecast":
        options["from_"] = polyfilter.sample(*inputs, chains=1, iterations=4, particles=100, seed=1)
    numpy_counts = {name: np.int8(count) for name, count in counts.items()}
    run_verb(*inputs, **numpy_counts, **options, out=tmp_path / "out")
    assert polyfilter.load_result(tmp_path / "out") == run_verb(*inputs, **counts, **options)


@pytest.mark.parametrize(
    ("option", "fix"),
    [
        ({"set": ["noise=0.1"]}, "dictionary"),
        ({"method": None}, "Choose from"),
        ({"filter": None}, "Choose from"),
    ],
)
def test_argument_of_wrong_type_is_rejected_with_fix(inputs, option, fix):
    with pytest.raises(polyfilter.InputError, match=fix):
        polyfilter.fit(*inputs, **option)
