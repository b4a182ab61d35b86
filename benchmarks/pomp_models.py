"""Whole `filter` calls and IF2 iterations on the standard partially observed Markov models.

Polyfilter's calls also read the files and compute quantiles and tables, whereas each peer returns
only the log-likelihood. The two sides take turns, on one thread, after both have compiled.
"""

import time
from functools import partial
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

import polyfilter
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.likelihood import ContinuousLikelihood
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.io.model_file import read_model
from polyfilter.stockflow.system import StockFlowSystem

from .comparison import build_comparison_row
from .input_paths import get_public_path
from .measurement import time_call
from .peers import start_peer
from .stockflow import (
    bind_case,
    bind_files,
    build_request,
    estimate_log_likelihoods,
    get_case_paths,
)

TURN_COUNT, WARM_UP_SECONDS = 5, 3.0
# The sd of a whole IF2 pass's perturbation, on Polyfilter's unconstrained scale.
PASS_SD = 0.05
# Estimates from few particles are noisy, but a wrong model differs by more than this.
MAX_LOG_LIKELIHOOD_DIFFERENCE = 15.0


def compare_with_peer(work, run, peer_name, query_peer, request):
    """Return the row for `run(seed)`, which returns a log-likelihood, and the peer's `request`."""
    with threadpool_limits(1):
        # A model's step is compiled once the runs so far would have repaid it.
        run(0)
        deadline = time.process_time() + WARM_UP_SECONDS
        while time.process_time() < deadline:
            run(0)
        turns = [
            (*time_call(partial(run, seed)), query_peer(request | {"seeds": [seed]}))
            for seed in range(TURN_COUNT + 1)
        ]
    seconds, estimates, responses = zip(*turns[1:], strict=True)
    estimate = median(estimates)
    reference = median(response["log_likelihoods"][0] for response in responses)
    agrees = abs(estimate - reference) < MAX_LOG_LIKELIHOOD_DIFFERENCE
    return build_comparison_row(
        f"{work}, {request['n_particles']:,} particles",
        median(seconds),
        peer_name,
        median(response["seconds"] for response in responses),
        accuracy=f"Log-likelihood {estimate:,.1f}, against {reference:,.1f}"
        + ("" if agrees else ": they disagree"),
    )


def compare_filters(case, paths, particle_count, peer_name, query_peer):
    """Yield the rows of a whole `filter` call, and of the likelihood alone."""
    bound = bind_files(*paths)
    request = build_request(case, bound, particle_count)

    def call_filter(seed):
        return polyfilter.filter(
            *paths, particles=particle_count, seed=seed, threads=1
        ).log_likelihood

    def estimate_likelihood(seed):
        return estimate_log_likelihoods(bound, particle_count, [seed])[0]

    for work, run in ("filter", call_filter), ("likelihood", estimate_likelihood):
        yield compare_with_peer(f"{case.title()} {work}", run, peer_name, query_peer, request)


def build_dacca_if2_case(particle_count, move_system=lambda system: system):
    """Return the likelihood, swarm, covariance and peer's request of IF2 over 23 parameters.

    The swarm starts at the published estimate.
    """
    published = bind_case("dacca")
    request = build_request("dacca", published, particle_count)
    model = read_model(get_public_path("cases", "dacca", "search.toml"))
    bound = BoundModel(move_system(StockFlowSystem(model)), published.data)
    likelihood = ContinuousLikelihood(ContinuousProblem(bound, {}), particle_count)
    names, transform = likelihood.names, likelihood.transform
    values = np.array([request["parameters"][name] for name in names])
    start = transform.to_unconstrained(values)[:, None]
    swarm, covariance = np.tile(start, particle_count), PASS_SD**2 * np.eye(len(names))
    # pypomp takes steps of the same size, on the log scale for positive parameters.
    is_positive = np.array([not name.startswith(("log_", "beta_trend")) for name in names])
    sds = transform.to_constrained(start + PASS_SD)[:, 0] - values
    sds /= np.where(is_positive, values, 1.0) * np.sqrt(len(request["times"]))
    request["unknowns"] = dict(zip(names, is_positive.tolist(), strict=True))
    request["walk_sds"] = dict(zip(names, sds.tolist(), strict=True))
    return likelihood, swarm, covariance, request


def compare_dacca_if2(particle_count, query_peer):
    """Return the row of one IF2 iteration."""
    likelihood, swarm, covariance, request = build_dacca_if2_case(particle_count)

    def run_iteration(seed):
        return likelihood.filter_swarm(swarm, covariance, seed)[1]

    return compare_with_peer("Dacca IF2 iteration", run_iteration, "pypomp", query_peer, request)


def generate_rows():
    with start_peer("pypomp") as query_peer:
        yield from compare_filters("dacca", get_case_paths("dacca"), 10_000, "pypomp", query_peer)
        yield compare_dacca_if2(2_000, query_peer)
        yield from compare_filters("london", get_case_paths("london"), 1_000, "pypomp", query_peer)
    with start_peer("particles") as query_peer:
        paths = get_case_paths("consett", "weeks_1_to_42.csv")
        yield from compare_filters("consett", paths, 10_000, "`particles`", query_peer)
