"""Stock-and-flow likelihoods and posteriors.

Each peer runs in its own environment, on one thread, and times itself once it has compiled. The
two sides take turns. pypomp's draws are approximate, and the others' exact.
"""

import json
import math
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from scipy.special import logsumexp

import polyfilter
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.inference.convergence import summarise_draws
from polyfilter.io.model_file import read_model
from polyfilter.io.tables import read_table
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.datasets import create_empty_dataset

from .comparison import build_comparison_row
from .input_paths import get_public_path
from .measurement import measure_peak_memory, time_call
from .peers import start_peer

# Particle count, runs per turn, and turn count.
CONSETT_SIZES = (100, 100, 3), (1_000, 30, 3), (10_000, 4, 3), (1_000_000, 1, 1)
# At 400 particles the log-likelihood's sd is about 1.
PEER_CHAIN = {"n_particles": 400, "iterations": 5_000}
AGE_GROUP_COUNT, GROUP_SIZE = 16, 50_000
CONTACTS = (
    np.random.default_rng(1).uniform(1, 7, (AGE_GROUP_COUNT, AGE_GROUP_COUNT)).round(2).tolist()
)
AGE_MODEL = f"""
time = {{ start = 0, step = "1/7" }}
strata = {{ age = {AGE_GROUP_COUNT} }}
parameters = {{ N = {GROUP_SIZE}, "contacts[age, age]" = {CONTACTS} }}
stocks = {{ "S[age]" = "N - I", "I[age]" = 20 }}
variables = {{ "force[age]" = "0.03 * sum(contacts[age, age!] * I[age!]) / N" }}
observations = {{ "cases[age]" = "negative_binomial(mean=0.3 * infection, size=3)" }}
[flows]
"infection[age]" = {{ from = "S", to = "I", hazard = "force" }}
"recovery[age]" = {{ from = "I", hazard = 1.2 }}
"""


def get_case_paths(case, data="data.csv"):
    return get_public_path("cases", case, "model.toml"), get_public_path("cases", case, data)


def bind_files(model_path, data_path):
    model = read_model(model_path)
    table = read_table(data_path, model.time, model.data, [*model.observations])
    return BoundModel(StockFlowSystem(model), table)


def bind_case(case, data="data.csv"):
    return bind_files(*get_case_paths(case, data))


def build_age_group_case():
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "model.toml")).write_text(AGE_MODEL)
        model = read_model(path)
    unobserved = BoundModel(
        StockFlowSystem(model),
        create_empty_dataset(StockFlowSystem(model).timeline_spec, {"1": np.arange(1, 31)}),
    )
    (simulation,) = unobserved.simulate_paths(unobserved.parameters.build_values(), 1)
    series = replace(unobserved.data.series[0], values=simulation.observation_paths[..., 0])
    return BoundModel(StockFlowSystem(model), replace(unobserved.data, series=(series,)))


def build_request(case, bound, n_particles):
    series, inputs = bound.data.series[0], bound.system.model.inputs
    request = {
        "case": case,
        "n_particles": n_particles,
        "start": bound.system.model.time.start,
        "times": series.times.tolist(),
        "cases": series.values.squeeze().tolist(),
        "parameters": dict(
            zip(bound.parameters.names, bound.parameters.build_values(), strict=True)
        ),
    }
    if inputs:
        columns = zip(inputs.columns, inputs.series[0].values.T.tolist(), strict=True)
        request["inputs"] = {"time": inputs.series[0].times.tolist(), **dict(columns)}
    return request | ({"size": GROUP_SIZE, "contacts": CONTACTS} if case == "ages" else {})


def estimate_log_likelihoods(bound, n_particles, seeds):
    values = bound.parameters.build_values()
    return [bound.estimate_log_likelihood(values, seed, n_particles) for seed in seeds]


def time_alternately(query_peer, case, bound, n_particles, n_runs, n_turns):
    """Return the median seconds per run and all estimates, for polyfilter and for the peer."""
    request = build_request(case, bound, n_particles)
    estimate_log_likelihoods(bound, 100, [0])
    query_peer(request | {"n_particles": min(n_particles, 1_000), "seeds": [0]})
    own_turns, peer_turns = [], []
    for turn in range(n_turns):
        seeds = list(range(turn * n_runs, (turn + 1) * n_runs))
        seconds, estimates = time_call(partial(estimate_log_likelihoods, bound, n_particles, seeds))
        own_turns.append({"seconds": seconds / n_runs, "log_likelihoods": estimates})
        peer_turns.append(query_peer(request | {"seeds": seeds}))
    return [
        (
            median(turn["seconds"] for turn in side),
            [estimate for turn in side for estimate in turn["log_likelihoods"]],
        )
        for side in (own_turns, peer_turns)
    ]


def compare_likelihoods(work, name, query_peer, case, bound, size):
    (own_seconds, estimates), (peer_seconds, references) = time_alternately(
        query_peer, case, bound, *size
    )
    return build_comparison_row(
        f"{work}, {size[0]:,} particles",
        own_seconds,
        name,
        peer_seconds,
        accuracy=f"Log-likelihood {median(estimates):,.1f}, against {median(references):,.1f}",
        memory=measure_peak_memory(partial(estimate_log_likelihoods, bound, size[0], [0])),
    )


def check_consett(query_peer, name):
    """Exit unless both sides match the reference on weeks 1 to 26, whose likelihood converges."""
    expected = json.loads(get_public_path("cases", "consett", "expected.json").read_text())
    sides = time_alternately(query_peer, "consett", bind_case("consett"), 10_000, 30, 1)
    for side, (_, estimates) in zip(("polyfilter", name), sides, strict=True):
        estimate = logsumexp(estimates) - math.log(len(estimates))
        if abs(estimate - expected["log_likelihood"]) > expected["tolerance"]:
            raise SystemExit(f"{side} gives {estimate:.2f} on Consett; expected {expected}.")


def compare_chains(query_peer):
    """Return the row of seconds per effective sample, for the parameter with the lowest ESS.

    Polyfilter's time includes warm-up and states. The peer gets the posterior mean and covariance.
    """
    files = (
        get_public_path("cases", "flu", "model.toml"),
        get_public_path("cases", "flu", "data.csv"),
    )
    polyfilter.sample(*files, iterations=10, threads=1)
    sample = partial(polyfilter.sample, *files, method="metropolis", seed=1, threads=1)
    seconds, result = time_call(sample)
    names, unknowns = list(result.parameters), result.model.parameters
    request = PEER_CHAIN | {
        "case": "flu",
        "cases": result.observations["observed"].tolist(),
        "bounds": {name: unknowns[name].prior.support for name in names},
        "start": result.draws[names].mean().tolist(),
        "covariance": result.draws[names].cov().to_numpy().tolist(),
    }
    chain = query_peer(request)
    sides = result.parameters, summarise_draws(names, np.array(chain["draws"]).T[None])
    own_ess, peer_ess = (min(summary["ess"] for summary in side.values()) for side in sides)
    max_difference = max(
        abs(sides[0][name]["mean"] - sides[1][name]["mean"]) / sides[0][name]["sd"]
        for name in names
    )
    return build_comparison_row(
        "Flu posterior, an effective sample",
        seconds / own_ess,
        "`particles`",
        chain["seconds"] / peer_ess,
        accuracy=f"Means agree within {max_difference:.2f} posterior sd",
    )


def generate_rows():
    consett = bind_case("consett", "weeks_1_to_42.csv")
    with start_peer("pypomp") as query_peer:
        check_consett(query_peer, "pypomp")
        for size in CONSETT_SIZES:
            yield compare_likelihoods("Consett", "pypomp", query_peer, "consett", consett, size)
    with start_peer("particles") as query_peer:
        check_consett(query_peer, "particles")
        peer_arguments = "`particles`", query_peer
        for size in CONSETT_SIZES:
            yield compare_likelihoods("Consett", *peer_arguments, "consett", consett, size)
        yield compare_likelihoods(
            "London", *peer_arguments, "london", bind_case("london"), (2_000, 1, 2)
        )
        yield compare_likelihoods(
            f"{AGE_GROUP_COUNT} age groups",
            *peer_arguments,
            "ages",
            build_age_group_case(),
            (2_000, 1, 3),
        )
        yield compare_chains(query_peer)
