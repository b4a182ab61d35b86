"""A small run of every method of both families, and helpers to interrupt and compare runs."""

from pathlib import Path

import numpy as np
import pandas as pd

import polyfilter
from polyfilter.storage.continuation import serialise_continuation

EXAMPLES = Path(polyfilter.__file__).parent / "examples"
CELL_CYCLE = EXAMPLES / "cell-cycle/model.toml", EXAMPLES / "cell-cycle/data.csv"
FLU = EXAMPLES / "flu/model.toml", EXAMPLES / "flu/data.csv"

NETWORK = ",A,B,C\nA,0,0,-1\nB,1,0,0\nC,0,1,0\n"
MODEL = (
    '[network]\nfile = "network.csv"\nmatrix_rows = "targets"\n'
    'unknown = ["A -> B", "C -> B", "B -> C", "A -> C"]\nnoise = 0.1\n'
    "[observation]\noff = 0\non = 1\n"
)

CASES = {
    "guided": ("fit", "ring", {}),
    "exhaustive": ("fit", "ring", {"method": "exhaustive"}),
    "annealing": ("fit", "ring", {"method": "annealing", "budget": 30}),
    "noisy bayesopt": (
        "fit",
        "ring",
        {"method": "bayesopt", "budget": 24, "filter": "bootstrap", "particles": 64},
    ),
    "gibbs": ("sample", "ring", {"iterations": 12, "chains": 2}),
    "graded": ("sample", "ring", {"method": "graded", "iterations": 12, "chains": 2}),
    "network metropolis": ("sample", "ring", {"method": "metropolis", "iterations": 12}),
    "iterated": ("fit", "flu", {"budget": 100, "particles": 64}),
    "profile": (
        "fit",
        "flu",
        {"budget": 10, "particles": 64, "profile": True, "set": {"rho": 0.95, "mu_I": 1}},
    ),
    "flu annealing": ("fit", "flu", {"method": "annealing", "budget": 30, "particles": 64}),
    "flu metropolis": ("sample", "flu", {"iterations": 12, "chains": 2, "particles": 64}),
    "network smc": ("sample", "ring", {"method": "smc", "iterations": 12, "chains": 2}),
    "flu smc": (
        "sample",
        "flu",
        {"method": "smc", "iterations": 12, "chains": 1, "particles": 64, "set": {"mu_I": 1}},
    ),
}


def write_ring_model(directory):
    """Write a three-gene oscillator, and return the paths of its model and data."""
    directory.mkdir(exist_ok=True)
    (directory / "network.csv").write_text(NETWORK)
    (directory / "model.toml").write_text(MODEL)
    values = np.random.default_rng(1).normal(0, 0.3, (30, 3))
    values += (np.arange(30)[:, None] - np.arange(3)) % 6 < 3
    pd.DataFrame(values, columns=list("ABC")).to_csv(directory / "data.csv", index_label="time")
    return directory / "model.toml", directory / "data.csv"


def make_interrupting_callback(max_report_count):
    """Return a progress callback that records `reports`, and simulates Ctrl-C after the limit."""

    def record_report(*report):
        record_report.reports.append(report)
        if len(record_report.reports) > max_report_count:
            raise KeyboardInterrupt

    record_report.reports = []
    return record_report


def assert_results_identical(first, second):
    np.testing.assert_equal(first.summary, second.summary)
    stored = [
        result.continuation and serialise_continuation(result.continuation)
        for result in (first, second)
    ]
    np.testing.assert_equal(*stored)
    assert first.tables.keys() == second.tables.keys()
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, second.tables[name], check_exact=True, obj=name)
