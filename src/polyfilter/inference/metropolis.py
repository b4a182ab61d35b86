"""The proposals of particle marginal Metropolis-Hastings (Andrieu, Doucet and Holenstein, 2010).

Each move is an independent draw from a mixture, a random-walk step, or a change of discrete values.
"""

import math
from typing import TypedDict

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.inference.markov_chain import CHAIN_FIELDS, MetropolisMove, build_chain_machine
from polyfilter.inference.student_mixture import (
    StudentMixture,
    compute_mixture_log_density,
    draw_from_mixture,
)
from polyfilter.inference.trace import REAL
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.random.streams import derive, make_generator

MOVE_INDEPENDENT, MOVE_RANDOM_WALK, MOVE_DISCRETE = range(3)
_ADAPTATION_RATE, _MIN_STEP_SIZE, _MAX_STEP_SIZE = 0.15, 0.05, 3.0
_FIELDS = CHAIN_FIELDS | {"step_size": REAL, "tuning": poly.Named("Q")}


class ProposalTuning(TypedDict):
    """The probability of each kind of move, the `mixture`, and the random walk's shape.

    Unless `target_acceptance` is 0, the walk's step size adapts, and the draws are not valid.
    """

    move_probabilities: FloatArray
    mixture: StudentMixture
    covariance_root: FloatArray
    target_acceptance: float


def adapt_step_size(
    step_size: float, tuning: ProposalTuning, move: MetropolisMove, accepted: bool
) -> float:
    """Return `step_size` after a Robbins-Monro update toward the target acceptance rate."""
    if move["kind"] != MOVE_RANDOM_WALK or not tuning["target_acceptance"]:
        return step_size
    factor = math.exp(_ADAPTATION_RATE * (accepted - tuning["target_acceptance"]))
    return min(max(step_size * factor, _MIN_STEP_SIZE), _MAX_STEP_SIZE)


adapt = poly.box(adapt_step_size, _FIELDS, "step_size")


def build_metropolis_machine(posterior: LogPosterior) -> poly.Lens:
    """Return the machine that runs one adaptive Metropolis-Hastings chain on `posterior`."""

    def propose_move(
        key: int, count: int, position: FloatArray, step_size: float, tuning: ProposalTuning
    ) -> MetropolisMove:
        """Draw the Metropolis-Hastings proposal from `position` for iteration `count`."""
        return draw_move(posterior, derive(key, count), position, step_size, tuning)

    propose = poly.box(propose_move, _FIELDS, "move")
    return build_chain_machine("metropolis", posterior, adapt, propose)


def draw_move(
    posterior: LogPosterior,
    key: int,
    position: FloatArray,
    step_size: float,
    tuning: ProposalTuning,
) -> MetropolisMove:
    """Draw an independent, random-walk or discrete proposal from `position`, as `tuning` weights.

    The result includes its acceptance threshold, with the Hastings correction.
    """
    generator, proposal, first = (
        make_generator(key),
        position.copy(),
        len(posterior.discrete_values),
    )
    cumulative = tuning["move_probabilities"][:-1].cumsum()
    kind = int(cumulative.searchsorted(generator.random(), side="right"))
    threshold, log_density = -generator.standard_exponential(), 0.0
    if kind == MOVE_INDEPENDENT:
        proposal[first:] = draw_from_mixture(tuning["mixture"], generator)
        log_density = compute_mixture_log_density(tuning["mixture"], proposal[first:])
        threshold += log_density - compute_mixture_log_density(tuning["mixture"], position[first:])
    elif kind == MOVE_RANDOM_WALK:
        noise = generator.standard_normal(len(proposal) - first)
        proposal[first:] += step_size * (tuning["covariance_root"] @ noise)
    else:
        change_discrete_values(posterior, proposal, generator)
    return MetropolisMove(
        kind=kind,
        position=proposal,
        key=derive(key, "estimate"),
        threshold=threshold,
        log_proposal_density=log_density,
    )


def change_discrete_values(
    posterior: LogPosterior, position: FloatArray, generator: np.random.Generator
) -> None:
    """Change a geometric number of the entries of one block of `position`, in place."""
    # Which entries change does not depend on their values, so the move is symmetric.
    block = posterior.blocks[int(generator.integers(len(posterior.blocks)))]
    for index in generator.permutation(block)[: generator.geometric(0.5)]:
        others = [value for value in posterior.discrete_values[index] if value != position[index]]
        position[index] = others[generator.integers(len(others))] if others else position[index]
