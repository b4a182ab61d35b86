"""`fit` and `sample` on a deterministic model with 14 unknowns, and NumPyro's NUTS on the same.

Both sides run on one thread in float64. NumPyro has four chains with a dense mass matrix, which
start at the values that generated the data, and its compilation is not timed. polyfilter's time is
that of the whole call, from the priors alone.
"""

import re
import tempfile
from functools import partial
from pathlib import Path

import polyfilter

from .comparison import build_comparison_row
from .measurement import time_call
from .peers import start_peer

MODEL_PATH = Path(__file__).with_name("age_structured.toml")
WEEK_COUNT = 52


def generate_rows():
    data = polyfilter.simulate(MODEL_PATH, steps=WEEK_COUNT, seed=1).data
    true_log_likelihood = polyfilter.filter(MODEL_PATH, data).log_likelihood
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "model.toml")
        model.write_text(re.sub(r"value = [\d.]+, ", "", MODEL_PATH.read_text()))
        fit, sample = (
            partial(verb, model, data, seed=1, threads=1)
            for verb in (polyfilter.fit, polyfilter.sample)
        )
        fit()  # Compile before timing.
        (fit_seconds, fitted), (seconds, posterior) = time_call(fit), time_call(sample)
    with start_peer("numpyro") as query_peer:
        response = query_peer({"cases": data.filter(like="cases").to_numpy().tolist()})
    ess = min(summary["ess"] for summary in posterior.parameters.values())
    row = build_comparison_row(
        f"`sample` ({posterior.method}), for each 1,000 effective draws of the worst unknown",
        1_000 * seconds / ess,
        "NumPyro's NUTS",
        1_000 * response["seconds"] / response["ess"],
        accuracy=f"Log-likelihoods differ by {abs(true_log_likelihood - response['value']):.0e}",
    )
    yield row
    gain = fitted.log_likelihood - true_log_likelihood
    yield dict.fromkeys(row, "") | {
        "Benchmark": f"`fit` ({fitted.method}), with standard errors",
        "Time": f"{fit_seconds:.2g} s",
        "Accuracy": f"{fitted.agreeing_starts} of {fitted.starts} starts agree, {gain:.1f} nats "
        "above the true values",
    }
