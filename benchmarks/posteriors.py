"""SMC² on the flu example, at equal error.

Each side runs from the prior several times. Monte Carlo variance falls as the reciprocal of the
time, so the peer's time is scaled to polyfilter's mean squared error. Errors are measured against
one long run of `sample`, with another seed.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import polyfilter
from polyfilter.api.sources import load_family

from .comparison import build_comparison_row
from .measurement import time_call
from .peers import start_peer

FLU = Path(polyfilter.__file__).parent / "examples" / "flu"
RUN_COUNT, REFERENCE_SIZE = 4, 6_000
# The particle count is the one that polyfilter tunes, and the chain length is the peer's default.
PEER_SETTINGS = {"n_particles": 320, "chain_count": 50, "chain_length": 10}


def run_sample(model, data, seed, **options):
    """Return the posterior means and the log-evidence from `sample`, and the posterior sds."""
    result = polyfilter.sample(model, data, seed=seed, threads=1, **options)
    summary = pd.DataFrame(result.parameters).T
    return [*summary["mean"], result.log_evidence], summary["sd"].to_numpy()


def run_filter(model, data, seed):
    """Return the posterior means and the log-evidence from `filter`."""
    result = polyfilter.filter(model, data, seed=seed, threads=1)
    return [*result.parameters.values(), result.log_likelihood]


def summarise_runs(runs, reference, sds):
    """Return the mean time of (seconds, estimates) `runs`, and their two mean squared errors."""
    seconds, estimates = zip(*runs, strict=True)
    squares = np.square((np.array(estimates) - reference) / [*sds, 1.0])
    print(np.round(seconds, 1), np.round(estimates, 3), sep="\n", file=sys.stderr)
    return np.mean(seconds), squares[:, :-1].mean(), squares[:, -1].mean()


def generate_rows():
    model, data = load_family(FLU / "model.toml").definition, pd.read_csv(FLU / "data.csv")
    unknowns = {name: replace(unknown, value=None) for name, unknown in model.parameters.items()}
    model, seeds = replace(model, parameters=unknowns), range(1, RUN_COUNT + 1)
    reference, sds = run_sample(model, data, 0, method="smc", iterations=REFERENCE_SIZE)
    run_filter(model, data[:2], 0)  # Compile before timing.
    bounds = {name: unknown.prior.support for name, unknown in unknowns.items()}
    request = PEER_SETTINGS | {"case": "flu-smc2", "cases": data["B"].tolist(), "bounds": bounds}
    with start_peer("particles") as query_peer:
        peer_runs = [query_peer(request).values() for _ in seeds]
    peer_seconds, *peer_errors = summarise_runs(peer_runs, reference, sds)
    functions = {
        "`sample`": lambda seed: run_sample(model, data, seed)[0],
        "`filter`": partial(run_filter, model, data),
    }
    for title, function in functions.items():
        runs = [time_call(partial(function, seed)) for seed in seeds]
        seconds, *errors = summarise_runs(runs, reference, sds)
        quantities = "posterior means, in sds", "log-evidence"
        for quantity, error, peer_error in zip(quantities, errors, peer_errors, strict=True):
            yield build_comparison_row(
                f"{title}, {quantity}",
                seconds,
                "`particles` SMC², scaled",
                peer_seconds * peer_error / error,
                accuracy=f"RMSE {error**0.5:.3f}, against {peer_error**0.5:.3f} in "
                f"{peer_seconds:.0f} s",
            )
