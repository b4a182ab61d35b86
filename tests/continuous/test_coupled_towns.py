"""Measles in ten towns in one model, against values from outside polyfilter."""

import json
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import polyfilter

pytestmark = pytest.mark.slow


def test_uncoupled_towns_match_reference(shared):
    directory = shared / "cases/measles-coupled"
    expected = json.loads((directory / "expected.json").read_text())
    result = polyfilter.filter(directory / "model.toml", directory / "data.csv", seed=1)
    assert (result.filter, result.approximate) == ("block", False)
    assert abs(result.log_likelihood - expected["log_likelihood"]) < expected["tolerance"]


def write_two_towns(directory, towns, path):
    """Write the model of `directory` for `towns` alone, and return their data."""
    text = (directory / "model.toml").read_text()
    model = tomllib.loads(text)
    indices = [model["strata"]["town"].index(town) for town in towns]
    lines = [
        f'"{name}" = {np.array(value)[np.ix_(*[indices] * np.ndim(value))].tolist()}'
        for name, value in model["parameters"].items()
    ]
    text = re.sub(r"(?s)(?<=\[parameters\]\n).*(?=\n\[stocks\])", "\n".join(lines), text)
    text = re.sub(r"(?m)^town = .*", f"town = {json.dumps(towns)}", text)
    path.write_text(text.replace("inputs.csv", str(directory / "inputs.csv")))
    return pd.read_csv(directory / "data.csv")[["time", *(f"cases[{town}]" for town in towns)]]


def test_block_filter_matches_large_bootstrap_filter_on_two_coupled_towns(shared, tmp_path):
    model = tmp_path / "model.toml"
    data = write_two_towns(shared / "cases/measles-coupled", ["Oswestry", "Mold"], model)[:104]

    def run_filter(name, particles, coupling):
        options = {"filter": name, "particles": particles, "set": {"g": coupling}}
        return polyfilter.filter(model, data, seed=1, **options)

    block, bootstrap = run_filter("block", 10_000, 500), run_filter("bootstrap", 100_000, 500)
    tolerance = 3 * np.hypot(block.standard_error, bootstrap.standard_error)
    assert block.approximate
    assert abs(block.log_likelihood - bootstrap.log_likelihood) < tolerance < 1
    # Strong coupling gives the block filter a bias, which is small beside the coupling's effect.
    strong = run_filter("bootstrap", 30_000, 300_000).log_likelihood
    error = run_filter("block", 10_000, 300_000).log_likelihood - strong
    assert abs(error) < abs(strong - bootstrap.log_likelihood) / 3
