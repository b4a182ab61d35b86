"""Iterated filtering (IF2; Ionides, Nguyen, Atchadé, Stoev and King, 2015) as a machine.

    until(sequence(filter_perturbed_swarm, cool_perturbations), spent)

Each particle carries its own parameters, which take a random walk as it is filtered. Those that
come out of one pass go into the next, and as the walk cools they converge to the maximum.
"""

import math
from collections.abc import Callable
from typing import TypedDict

import numpy as np

from polyfilter import poly
from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.inference.trace import COUNT, REAL, spent
from polyfilter.random.streams import derive, make_generator

type SwarmFilter = Callable[[FloatArray, FloatArray, int], tuple[FloatArray, float]]
"""`SwarmLikelihood.filter_swarm`."""

DEFAULT_FINAL_MIN_SD = 0.004
_MAX_SD = 0.7
# The perturbation's sd as a multiple of the swarm's own, at the first pass and at the last.
_FIRST_SD_RATIO, _LAST_SD_RATIO = 1.5, 0.4


class SwarmState(TypedDict):
    """`swarm` (unknowns, particles) is unconstrained, and `covariance` is that of a whole pass.

    `swarm_means` and the log-likelihood `values` have a row for each pass.
    """

    key: int
    swarm: FloatArray
    start: FloatArray
    covariance: FloatArray
    is_free: BoolArray
    initial_min_sd: FloatArray | float
    final_min_sd: FloatArray | float
    swarm_means: FloatArray
    values: FloatArray
    count: int
    budget: int


IF2_FIELDS: dict[str, poly.Set] = {
    "key": poly.Named("R"),
    "swarm": poly.Named("Θ^N"),
    "start": poly.Named("Θ"),
    "covariance": poly.Named("Q"),
    "is_free": poly.Named("2^d"),
    "initial_min_sd": REAL,
    "final_min_sd": REAL,
    "swarm_means": poly.Named("Θ*"),
    "values": poly.Named("ℝ*"),
    "count": COUNT,
    "budget": COUNT,
}


def create_swarm_state(
    start: FloatArray,
    sd: FloatArray | float,
    particle_count: int,
    pass_count: int,
    key: int,
    initial_min_sd: FloatArray | float = 0.3,
    final_min_sd: FloatArray | float = DEFAULT_FINAL_MIN_SD,
) -> poly.State:
    """Return the initial IF2 state, with parameter particles drawn normally around `start`.

    `start` is unconstrained. An unknown whose `sd` is 0 stays fixed. The floor of the
    perturbation's sd cools from `initial_min_sd` to `final_min_sd`.
    """
    sds = np.broadcast_to(sd, start.shape).astype(np.float64)
    noise = make_generator(derive(key, "swarm")).standard_normal((len(start), particle_count))
    state = SwarmState(
        key=key,
        swarm=start[:, None] + sds[:, None] * noise,
        start=start,
        covariance=np.diag(np.minimum(sds, _MAX_SD) ** 2),
        is_free=sds > 0,
        initial_min_sd=initial_min_sd,
        final_min_sd=final_min_sd,
        swarm_means=np.zeros((pass_count, len(start))),
        values=np.zeros(pass_count),
        count=0,
        budget=pass_count,
    )
    return dict(state)


def cool_perturbations(
    swarm: FloatArray,
    is_free: BoolArray,
    initial_min_sd: FloatArray | float,
    final_min_sd: FloatArray | float,
    count: int,
    budget: int,
) -> tuple[FloatArray, int]:
    """Return the parameter perturbation covariance for the next IF2 pass, and `count + 1`.

    Scaling the swarm's own covariance suits any units and follows ridges. A floor that cools
    geometrically prevents a collapse.
    """
    progress = (count + 1) / budget
    ratio = _FIRST_SD_RATIO * (_LAST_SD_RATIO / _FIRST_SD_RATIO) ** progress
    min_sd = initial_min_sd * (final_min_sd / initial_min_sd) ** progress
    centred = swarm - swarm.mean(axis=1, keepdims=True)
    swarm_covariance = np.einsum("dn,en->de", centred, centred) / swarm.shape[1]
    covariance = ratio**2 * swarm_covariance + min_sd**2 * np.eye(len(swarm))
    scale = is_free * np.minimum(_MAX_SD / np.sqrt(covariance.diagonal()), 1.0)
    return covariance * np.outer(scale, scale), count + 1


def build_if2_machine(filter_swarm: SwarmFilter) -> poly.Lens:
    """Return the IF2 loop, which runs `filter_swarm` and cools the perturbations on each pass."""

    def filter_perturbed_swarm(
        swarm: FloatArray,
        covariance: FloatArray,
        start: FloatArray,
        key: int,
        swarm_means: FloatArray,
        values: FloatArray,
        count: int,
    ) -> FloatArray:
        """Run one IF2 pass, record its log-likelihood and mean, and return the filtered swarm."""
        filtered, values[count] = filter_swarm(swarm, covariance, derive(key, "pass", count))
        if values[count] == -math.inf:
            # Some particles may have left the model's domain, and fewer will nearer the start.
            filtered = start[:, None] + 0.5 * (swarm - start[:, None])
        swarm_means[count] = filtered.mean(axis=1)
        return filtered

    tick = poly.sequence(
        poly.box(filter_perturbed_swarm, IF2_FIELDS, "swarm"),
        poly.box(cool_perturbations, IF2_FIELDS, ("covariance", "count")),
    )
    return poly.until(tick, spent)


def compute_point_estimate(state: poly.State) -> FloatArray:
    """Return the swarm's mean over the last third of the passes, which has less noise."""
    estimate: FloatArray = state["swarm_means"][2 * state["budget"] // 3 :].mean(axis=0)
    return estimate
