"""Whole calls on models of other kinds: stochastic volatility, many strata, and an imported ODE.

The data are simulated from each model. Timing is as for the standard models.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pysd

import polyfilter

from .comparison import compare_with_baseline
from .peers import start_peer
from .pomp_models import compare_filters

REGION_COUNT = 40
VOLATILITY_MODEL = """
time = { start = 0, step = 1 }
parameters = { mu = -1, rho = 0.97, sigma = 0.2 }
stocks = { x = "normal(mu, sigma / sqrt(1 - rho^2))" }
updates = { x = "normal(mu + rho * (x - mu), sigma)" }
observations = { cases = "normal(0, exp(x / 2))" }
"""
REGION_MODEL = f"""
time = {{ start = 0, step = "1/7" }}
strata = {{ region = {REGION_COUNT} }}
parameters = {{ N = 20000, beta = 1.6, gamma = 1.2, coupling = 0.1, rho = 0.3 }}
stocks = {{ "S[region]" = "N - 10", "I[region]" = 10 }}
observations = {{ cases = "negative_binomial(mean=rho * sum(infection[region!]), size=20)" }}
[variables]
mean_infected = "sum(I[region!]) / {REGION_COUNT}"
"force[region]" = "beta * ((1 - coupling) * I + coupling * mean_infected) / N"
[flows]
"infection[region]" = {{ from = "S", to = "I", hazard = "force" }}
"recovery[region]" = {{ from = "I", hazard = "gamma" }}
"""
# Model text, row count and particle count, by the peer's name for the model.
FILTER_CASES = {
    "volatility": (VOLATILITY_MODEL, 1_000, 10_000),
    "regions": (REGION_MODEL, 30, 5_000),
}
# A seasonal SEIRS model in which contacts fall as perceived hospital occupancy rises.
VENSIM_EQUATIONS = (
    "Susceptible = INTEG(waning - infection, 999000)",
    "Exposed = INTEG(infection - onset, 0)",
    "Infectious = INTEG(onset - recovery - admission, 1000)",
    "Hospitalised = INTEG(admission - discharge, 0)",
    "Recovered = INTEG(recovery + discharge - waning, 0)",
    "perceived occupancy = SMOOTH3(Hospitalised / 1000, 14)",
    "contact response([(0,0)-(4,1)],(0,1),(0.5,0.8),(1,0.5),(4,0.3))",
    "season = 1 + 0.2 * COS(6.28319 * Time / 365)",
    "contact rate = 0.5 * season * contact response(perceived occupancy)",
    "infection = contact rate * Susceptible * Infectious / 1e6",
    *("onset = Exposed / 3", "recovery = Infectious / 5", "admission = Infectious / 200"),
    *("discharge = Hospitalised / 9", "waning = Recovered / 400"),
    *("INITIAL TIME = 0", "FINAL TIME = 365", "TIME STEP = 0.0625", "SAVEPER = 1"),
)


def compare_simulated_case(case, query_peer):
    """Yield the rows of `case` against pypomp, on data that are simulated from its model."""
    text, row_count, particle_count = FILTER_CASES[case]
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "model.toml"), Path(directory, "data.csv")
        paths[0].write_text(text)
        polyfilter.simulate(paths[0], steps=row_count, seed=1).data.to_csv(paths[1], index=False)
        yield from compare_filters(case, paths, particle_count, "pypomp", query_peer)


def compare_imported_model(directory):
    """Return the row of one deterministic run of a Vensim file, which PySD has already read."""
    path = Path(directory, "hospital.mdl")
    path.write_text("".join(f"{equation} ~~|\n" for equation in VENSIM_EQUATIONS))
    run_pysd = pysd.read_vensim(path).run
    simulate = partial(polyfilter.simulate, path, deterministic=True, threads=1)

    def describe_difference(result, expected):
        names = result.states.columns.intersection(expected.columns)
        errors = (result.states[names] - expected[names].to_numpy()).abs().max()
        return f"Relative difference {np.nanmax(errors / expected[names].abs().max()):.0e}"

    title = "Imported ODE, 5,840 steps, `simulate`"
    return compare_with_baseline(title, simulate, "PySD", run_pysd, describe_difference)


def generate_rows():
    with start_peer("pypomp") as query_peer:
        for case in FILTER_CASES:
            yield from compare_simulated_case(case, query_peer)
    with tempfile.TemporaryDirectory() as directory:
        yield compare_imported_model(directory)
