"""Batches of particle filters on one CUDA GPU.

Both sides have compiled, and are timed by the wall clock from a call on the host to its results
there. pypomp draws approximately and computes in float32, with the faster of two random-number
generators. This group needs the extra `cuda`, and `python -m benchmarks.peers pypomp-cuda`.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np

from polyfilter.continuous.bound_model import BoundModel
from polyfilter.filters.replicates import pool_log_likelihoods
from polyfilter.stockflow.cuda_system import CudaSystem, open_gpu

from .comparison import build_comparison_row
from .input_paths import get_public_path
from .measurement import time_call
from .peers import start_peer
from .pomp_models import MAX_LOG_LIKELIHOOD_DIFFERENCE, build_dacca_if2_case
from .stockflow import bind_case, build_request

FILTER_COUNT, SEARCH_COUNT, PARTICLE_COUNT, TURN_COUNT = 1_296, 100, 5_000, 3
JAX_GENERATORS = "threefry2x32", "unsafe_rbg"


def time_turns(run, query_peer, request):
    """Return each side's median time, and its log-likelihoods in the last turn.

    The peer uses the generator with which a first run is fastest.
    """
    run(0)
    request = min(
        (request | {"generator": generator} for generator in JAX_GENERATORS),
        key=lambda variant: query_peer(variant | {"seeds": [0]})["seconds"],
    )
    turns = [
        (*time_call(partial(run, seed), time.perf_counter), query_peer(request | {"seeds": [seed]}))
        for seed in range(1, TURN_COUNT + 1)
    ]
    seconds, estimates, responses = zip(*turns, strict=True)
    peer_seconds = median(response["seconds"] for response in responses)
    return median(seconds), estimates[-1], peer_seconds, responses[-1]["log_likelihoods"]


def compare_filter_batches(case, query_peer):
    """Return the row of `FILTER_COUNT` filters, whose pooled likelihood is checked."""
    cpu_bound = bind_case(case)
    bound = BoundModel(CudaSystem(open_gpu(), cpu_bound.system), cpu_bound.data)
    values = np.tile(bound.parameters.build_values(), (FILTER_COUNT, 1))

    def run_filters(seed):
        keys = range(seed * FILTER_COUNT, (seed + 1) * FILTER_COUNT)
        return bound.estimate_on_gpu(values, keys, PARTICLE_COUNT)

    request = build_request(case, bound, PARTICLE_COUNT) | {"n_filters": FILTER_COUNT}
    seconds, estimates, peer_seconds, peer_estimates = time_turns(run_filters, query_peer, request)
    pooled, peer_pooled = (pool_log_likelihoods(side)[0] for side in (estimates, peer_estimates))
    reference = json.loads(get_public_path("cases", case, "expected.json").read_text())
    expected = reference["log_likelihood"]
    agrees = max(abs(pooled - expected), abs(peer_pooled - expected)) <= reference["tolerance"]
    return build_comparison_row(
        f"{case.title()}, {FILTER_COUNT:,} filters of {PARTICLE_COUNT:,} particles",
        seconds,
        "pypomp",
        peer_seconds,
        accuracy=f"Log-likelihood {pooled:,.1f}, against {peer_pooled:,.1f} and a reference of "
        f"{expected:,.1f}" + ("" if agrees else ": they disagree"),
    )


def compare_if2_batches(query_peer):
    """Return the row of one IF2 iteration of `SEARCH_COUNT` searches, on threads as in `fit`."""
    likelihood, swarm, covariance, request = build_dacca_if2_case(
        PARTICLE_COUNT, partial(CudaSystem, open_gpu())
    )
    with ThreadPoolExecutor(SEARCH_COUNT) as executor:

        def run_iterations(seed):
            keys = range(seed * SEARCH_COUNT, (seed + 1) * SEARCH_COUNT)
            passes = executor.map(partial(likelihood.filter_swarm, swarm, covariance), keys)
            return [log_likelihood for _, log_likelihood in passes]

        seconds, estimates, peer_seconds, peer_estimates = time_turns(
            run_iterations, query_peer, request | {"n_filters": SEARCH_COUNT}
        )
    estimate, peer_estimate = median(estimates), median(peer_estimates)
    agrees = abs(estimate - peer_estimate) < MAX_LOG_LIKELIHOOD_DIFFERENCE
    return build_comparison_row(
        f"Dacca, an IF2 iteration of {SEARCH_COUNT} searches of {PARTICLE_COUNT:,} particles",
        seconds,
        "pypomp",
        peer_seconds,
        accuracy=f"Median log-likelihood {estimate:,.1f}, against {peer_estimate:,.1f}"
        + ("" if agrees else ": they disagree"),
    )


def generate_rows():
    with start_peer("pypomp-cuda") as query_peer:
        yield compare_filter_batches("london", query_peer)
        yield compare_filter_batches("dacca", query_peer)
        yield compare_if2_batches(query_peer)
