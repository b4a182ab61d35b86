from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import binom, entropy

import polyfilter
from polyfilter import InputError
from polyfilter.cli.commands import app
from polyfilter.io.model_file import write_model


def run_design(model, data, **options):
    return polyfilter.design(model, data, **{"seed": 1, "threads": 1} | options)


def test_best_experiment_exposes_undecided_edge(hidden_edge):
    model, data, posterior = hidden_edge
    result = run_design(model, data, from_=posterior)
    assert (result.undecided, result.steps, len(result.experiments)) == (["B -> C"], 4, 7)
    assert result.ranking[0]["clamps"] == {"A": 1}
    assert result.ranking[0]["information"] == pytest.approx(result.entropy, abs=0.01)
    assert result.ranking[1]["information"] < 0.02
    assert result.experiments["expected_decided"][0] == pytest.approx(1, abs=0.01)
    assert result.edge_information["best_clamps"].tolist() == ["A=1"]


@pytest.mark.parametrize(("step", "row_count"), [(1, 2), (1, 6), (0.5, 3)])
def test_information_equals_that_of_binary_symmetric_channel(hidden_edge, step, row_count):
    model, data, _ = hidden_edge
    time = replace(model.time, step=step)
    model = replace(
        model, noise={"*": 0, "C": 0.1}, kind="bernoulli", observation={"error": 0.2}, time=time
    )
    result = run_design(model, data.assign(A=0, B=1, C=0), steps=row_count)
    counts, flip = np.arange(row_count), 0.1 * 0.8 + 0.9 * 0.2
    conditional = binom.pmf(counts, row_count - 1, [[flip], [1 - flip]])
    expected = entropy(conditional.mean(axis=0), base=2) - entropy(conditional[0], base=2)
    best = result.experiments.iloc[0]
    # The draws' edge probability is not exactly 0.5, which lowers the information.
    tolerance = 4 * best["standard_error"] + 1 - result.entropy + 1e-9
    assert (best["clamps"], best["information"]) == ("A=1", pytest.approx(expected, abs=tolerance))


def test_new_rows_replace_stored_posterior(hidden_edge):
    model, _, posterior = hidden_edge
    later = pd.DataFrame({"time": [4, 5, 6], "A": 10.0, "B": 10.0, "C": [0, 10, 10]})
    result = run_design(model, later, from_=posterior)
    assert (result.undecided, result.entropy) == ([], 0)
    assert "Every unknown edge is decided" in result.to_html()


def test_command_saves_result_that_is_independent_of_threads(hidden_edge, tmp_path):
    model, data, _ = hidden_edge
    write_model(model, tmp_path)
    data.to_csv(tmp_path / "data.csv", index=False)
    paths = tmp_path / "model.toml", tmp_path / "data.csv"
    options = f"--max-clamps 2 --seed 1 --threads 2 --out {tmp_path}/out".split()
    run = CliRunner().invoke(app, ["design", *map(str, paths), *options], catch_exceptions=False)
    assert run.stdout.startswith("The most informative experiment clamps A=1")
    assert polyfilter.load_result(tmp_path / "out") == run_design(*paths, max_clamps=2)
    assert "Expected information, in bits" in (tmp_path / "out/report.html").read_text()


def test_invalid_input_is_rejected(hidden_edge):
    model, data, _ = hidden_edge
    with pytest.raises(InputError, match="needs unknown edges"):
        run_design(replace(model, unknown=()), data)
    with pytest.raises(InputError, match="needs DATA"):
        run_design(model, None)
    for steps in (1, 10_001):
        with pytest.raises(InputError, match="steps must be from 2 to 10,000"):
            run_design(model, data, steps=steps)
