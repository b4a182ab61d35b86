"""Simulation-based calibration of default `sample`, and the coverage of its forecasts.

    python -m benchmarks.calibration [--data-sets N] [MODEL ...]

Each data set is simulated from parameters drawn from the prior. If the posterior is right, the
rank of each true value among its draws is uniform (Talts et al., 2018).
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import polyfilter
from polyfilter.api.sources import load_family

FIRST_SEED, HORIZON, RANK_BIN_COUNT = 30_000, 4, 10
# By name: the number of rows to fit, and the model.
MODELS = {
    "two-modes": (
        20,
        """
        time = { start = 0, step = 1 }
        [parameters]
        rate_a = { prior = "uniform(0.01, 0.9)" }
        rate_b = { prior = "uniform(0.01, 0.9)" }
        size_a = { prior = "uniform(10, 200)" }
        size_b = { prior = "uniform(10, 200)" }
        [stocks]
        a = "size_a"
        b = "size_b"
        [flows]
        decay_a = { from = "a", rate = "rate_a * a" }
        decay_b = { from = "b", rate = "rate_b * b" }
        [observations]
        y = "normal(a + b, 0.5)"
        """,
    ),
    "local-level": (
        20,
        """
        time = { start = 0, step = 1 }
        [parameters]
        drift = { prior = "normal(0, 0.5)" }
        walk = { prior = "log_uniform(0.1, 3)" }
        error = { prior = "gamma(4, 0.25)" }
        [stocks]
        level = "normal(0, 2)"
        [flows]
        change = { to = "level", rate = "drift", noise = "walk" }
        [observations]
        y = "normal(level, error)"
        """,
    ),
    "epidemic": (
        8,
        """
        time = { start = 0, step = 0.5 }
        [parameters]
        transmission = { prior = "uniform(0.6, 1)" }
        recovery = { prior = "log_normal(-1, 0.2)" }
        reporting = { prior = "beta(6, 4)" }
        [stocks]
        S = 20000
        I = 30
        [flows]
        infection = { from = "S", to = "I", hazard = "transmission * I / 20030" }
        removal = { from = "I", hazard = "recovery" }
        [observations]
        y = "negative_binomial(reporting * infection + 0.1, 30)"
        """,
    ),
}


def run_trial(model, row_count, seed):
    """Return each true value's rank from 0 to 1, and other measurements, for one data set."""
    random, options = np.random.default_rng(seed), {"seed": seed, "threads": 1}
    truth = {
        name: unknown.prior.distribution.rvs(random_state=random)
        for name, unknown in model.parameters.items()
    }
    data = polyfilter.simulate(model, steps=row_count + HORIZON, set=truth, **options).data
    start_time = time.process_time()
    posterior = polyfilter.sample(model, data[:row_count], **options)
    seconds = time.process_time() - start_time
    bands = polyfilter.forecast(
        model, data[:row_count], from_=posterior, horizon=HORIZON, **options
    ).observations
    is_covered = data["y"][row_count:].between(list(bands["q2.5"]), list(bands["q97.5"]))
    ranks = {name: (posterior.draws[name] < value).mean() for name, value in truth.items()}
    return ranks | {"coverage": is_covered.mean(), "converged": posterior.converged, "s": seconds}


def report_calibration(name, data_set_count):
    """Print the uniformity of the ranks, and the coverage, for the model `name`."""
    row_count, text = MODELS[name]
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / "model.toml").write_text(text)
        model = load_family(path).definition
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + data_set_count):
        rows.append(run_trial(model, row_count, seed))
        print(name, seed, rows[-1], file=sys.stderr, flush=True)
    trials = pd.DataFrame(rows)
    print(
        f"{name}: {trials['converged'].sum()} of {len(trials)} converged, in a median of "
        f"{trials['s'].median():.1f} s. 95% forecast intervals cover "
        f"{trials['coverage'].mean():.1%} (standard error {trials['coverage'].sem():.1%})."
    )
    for parameter in model.parameters:
        counts = np.histogram(trials[parameter], RANK_BIN_COUNT, (0, 1))[0]
        print(f"  {parameter}: {counts}, chi-squared p = {stats.chisquare(counts).pvalue:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("models", nargs="*", choices=list(MODELS))
    parser.add_argument("--data-sets", type=int, default=200)
    arguments = parser.parse_args()
    for model_name in arguments.models or MODELS:
        report_calibration(model_name, arguments.data_sets)
