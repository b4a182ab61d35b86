"""Adaptive tempering of a population of parameter particles, as a machine.

    until(sequence(add_variance, fit_proposal, systematic, start_chains, move, weigh, normalise),
          is_done)

`systematic` and `normalise` are the boxes of the particle filters, on the same fields. The
population passes through the densities `reference * ratio ** temperature` (Del Moral, Doucet and
Jasra, 2006), and `increment` collects the log of the ratio of their normalising constants. An
unbiased likelihood estimate leaves all that exact, since each particle keeps its estimate and key.

Moves are waste-free (Dau and Chopin, 2022): a fraction of the particles start Metropolis-Hastings
chains, whose states form the next population. A tick is one sweep over the chains, which run
until they are nearly uncorrelated with their starts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.filters.fields import FIELDS
from polyfilter.filters.particle_filters import normalise, systematic
from polyfilter.inference.likelihood_noise import (
    draw_keys,
    measure_noise_variance,
    scale_to_variance,
)
from polyfilter.inference.mixture_selection import select_mixture
from polyfilter.inference.parameter_particles import (
    LOG_RATIO_ROW,
    LOG_REFERENCE_ROW,
    ORIGIN_ROW,
    POSITION_ROWS,
    build_particles,
)
from polyfilter.inference.population_moves import (
    MAX_CORRELATION,
    accept_proposals,
    adapt_tuning,
    needs_more_sweeps,
    propose_positions,
)
from polyfilter.inference.student_mixture import StudentMixture, make_single_component_mixture
from polyfilter.inference.trace import COUNT, REAL
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.random.streams import derive, make_generator

type DensityEvaluator = Callable[[FloatArray, IntArray, int], tuple[FloatArray, FloatArray]]
"""From positions (n, unknowns), keys and a particle count to the log-reference and log-ratio."""

STATES_PER_CHAIN = 4

_STEP_ESS_FRACTION = 0.5
_MAX_STEP_COUNT = 500
_MAX_NOISE_VARIANCE, _REFRESH_SWEEP_COUNT = 2.0, 3
_FIELDS = FIELDS | {
    "temperature": REAL,
    "step_count": COUNT,
    "chains": poly.Named("(List ◁ Θ^M)"),
    "proposal": poly.Named("Q"),
    "tuning": poly.Named("ℝ^4"),
    "particle_count": COUNT,
    "nanoseconds": REAL,
    "variance": REAL,
}


@dataclass(frozen=True)
class Tempering:
    """The boxes of the machine. `posterior` only describes the discrete unknowns.

    The filters' particle count may rise to `max_particle_count`, which invalidates `increment`.
    The last step may leave an ESS of `final_ess_fraction`. Once `estimate_nanoseconds`, the cost of
    one evaluation, adds up to `budget_nanoseconds`, chains have their minimum length.

    The field `chains` is None unless a move is due, and then lists the chains' states so far.
    """

    posterior: LogPosterior
    evaluate_densities: DensityEvaluator
    estimate_nanoseconds: Callable[[int], float]
    budget_nanoseconds: float
    final_ess_fraction: float
    max_particle_count: int = 0

    def build_machine(self) -> poly.Lens:
        """Return the closed machine that tempers a population from 0 to 1."""
        tick = poly.sequence(
            poly.box(add_variance, _FIELDS, "variance"),
            poly.box(self.fit_proposal, _FIELDS, "proposal"),
            systematic,
            poly.box(self.start_chains, _FIELDS, ("chains", "particle_count")),
            poly.box(self.move, _FIELDS, ("chains", "tuning", "nanoseconds")),
            poly.box(self.weigh, _FIELDS, ("temperature", "step_count", "chains")),
            normalise,
        )
        return poly.until(tick, is_done)

    def evaluate_particles(
        self, positions: FloatArray, origins: FloatArray, key: int, particle_count: int
    ) -> FloatArray:
        """Return the columns of particles at `positions` (n, unknowns), each with a new key."""
        keys = draw_keys(key, len(positions))
        densities = self.evaluate_densities(positions, keys, particle_count)
        return build_particles(positions, densities, keys, origins)

    def fit_proposal(
        self,
        particles: FloatArray,
        weights: FloatArray,
        chains: list[FloatArray] | None,
        proposal: StudentMixture,
    ) -> StudentMixture:
        """Before a move, return a mixture fitted to the particles' continuous unknowns."""
        points = particles[len(self.posterior.discrete_values) : LOG_REFERENCE_ROW].T
        if chains != [] or not points.size:
            return proposal
        return select_mixture(points, weights, proposal)

    def start_chains(
        self,
        key: int,
        particles: FloatArray,
        chains: list[FloatArray] | None,
        temperature: float,
        particle_count: int,
    ) -> tuple[list[FloatArray] | None, int]:
        """Before a move, thin the resampled `particles`, and raise `particle_count` if needed."""
        if chains != []:
            return chains, particle_count
        offset = make_generator(derive(key, "starts")).integers(STATES_PER_CHAIN)
        starts = particles[:, offset::STATES_PER_CHAIN].copy()
        if not (self.posterior.noisy and particle_count < self.max_particle_count):
            return [starts], particle_count

        def estimate_log_densities(positions: FloatArray, keys: IntArray) -> FloatArray:
            """Return estimates of the tempered log-density at `positions`."""
            log_reference, log_ratio = self.evaluate_densities(positions, keys, particle_count)
            return log_reference + temperature * log_ratio

        positions = starts[POSITION_ROWS].T
        variance = measure_noise_variance(estimate_log_densities, positions, derive(key, "noise"))
        if variance < _MAX_NOISE_VARIANCE:
            return [starts], particle_count
        particle_count = scale_to_variance(particle_count, variance, 1, self.max_particle_count)
        return [self._refresh_estimates(starts, temperature, key, particle_count)], particle_count

    def move(
        self,
        key: int,
        particles: FloatArray,
        chains: list[FloatArray] | None,
        temperature: float,
        proposal: StudentMixture,
        tuning: dict[str, float],
        particle_count: int,
        nanoseconds: float,
    ) -> tuple[list[FloatArray] | None, dict[str, float], float]:
        """Advance each chain by one proposal. Once they have mixed, write them to `particles`."""
        if chains is None:
            return chains, tuning, nanoseconds
        current, generator = chains[-1], make_generator(derive(key, "move"))
        positions, corrections, is_independent, is_local = propose_positions(
            self.posterior, current[POSITION_ROWS].T, proposal, tuning, generator
        )
        proposed = self.evaluate_particles(
            positions, current[ORIGIN_ROW], derive(key, "estimates"), particle_count
        )
        is_accepted = accept_proposals(current, proposed, temperature, corrections, generator)
        chains = [*chains, np.where(is_accepted, proposed, current)]
        tuning = adapt_tuning(tuning, is_accepted, is_independent, is_local)
        nanoseconds += len(positions) * self.estimate_nanoseconds(particle_count)
        is_within_budget = nanoseconds <= self.budget_nanoseconds
        if len(chains) < STATES_PER_CHAIN or (
            is_within_budget and needs_more_sweeps(self.posterior, chains)
        ):
            return chains, tuning, nanoseconds
        for offset, sweep in enumerate(np.linspace(0, len(chains) - 1, STATES_PER_CHAIN)):
            particles[:, offset::STATES_PER_CHAIN] = chains[round(sweep)]
        sweep_count = max(tuning["max_sweep_count"], len(chains) - 1)
        return None, tuning | {"max_sweep_count": sweep_count}, nanoseconds

    def weigh(
        self,
        particles: FloatArray,
        log_weights: FloatArray,
        chains: list[FloatArray] | None,
        temperature: float,
        step_count: int,
    ) -> tuple[float, int, list[FloatArray] | None]:
        """Between moves, raise `temperature` as far as the ESS allows, and update `log_weights`."""
        if chains is not None:
            return temperature, step_count, chains
        log_ratios, remainder = particles[LOG_RATIO_ROW], 1.0 - temperature
        step = remainder
        if step_count < _MAX_STEP_COUNT:
            step = _choose_step(log_weights, log_ratios, remainder, self.final_ess_fraction)
        log_weights += step * log_ratios
        return 1.0 if step == remainder else temperature + step, step_count + 1, []

    def _refresh_estimates(
        self, starts: FloatArray, temperature: float, key: int, particle_count: int
    ) -> FloatArray:
        """Return `starts` with likelihood estimates from `particle_count` particles.

        Metropolis-Hastings steps on the keys give the estimates their size-biased distribution.
        """
        positions, generator = starts[POSITION_ROWS].T, make_generator(derive(key, "refresh"))
        current = starts.copy()
        current[LOG_REFERENCE_ROW] = -math.inf
        for sweep in range(_REFRESH_SWEEP_COUNT):
            sweep_key = derive(key, "refresh", sweep)
            proposed = self.evaluate_particles(
                positions, starts[ORIGIN_ROW], sweep_key, particle_count
            )
            is_accepted = accept_proposals(current, proposed, temperature, 0.0, generator)
            current = np.where(is_accepted, proposed, current)
        return current


def create_tempering_state(
    particles: FloatArray, dimension: int, particle_count: int, key: int
) -> poly.State:
    """Return the state for equally weighted `particles`, with `dimension` continuous unknowns.

    The population's size must be a multiple of `STATES_PER_CHAIN`.
    """
    size = particles.shape[1]
    return {
        "key": key,
        "particles": np.ascontiguousarray(particles),
        "spare": np.zeros(particles.shape),
        "log_weights": np.full(size, -math.log(size)),
        "weights": np.full(size, 1 / size),
        "ancestors": np.zeros(size, np.int64),
        "transient_rows": (0, 0),
        "ess": float(size),
        "least_ess": math.inf,
        "increment": 0.0,
        "temperature": 0.0,
        "step_count": 0,
        "chains": None,
        "proposal": make_single_component_mixture(np.zeros(dimension), np.eye(dimension)),
        "tuning": {
            "step_size": 0.5,
            "independent_acceptance": 0.3,
            "acceptance": math.nan,
            "max_sweep_count": 0,
        },
        "particle_count": particle_count,
        "nanoseconds": 0.0,
        "variance": 0.0,
    }


def add_variance(weights: FloatArray, chains: list[FloatArray] | None, variance: float) -> float:
    """Before a move, return `variance` plus that of `increment` since the move before."""
    return variance + _estimate_step_variance(weights) if chains == [] else variance


def estimate_increment_variance(state: poly.State) -> float:
    """Return the variance of the sum of all the increments that led to the final `state`.

    It adds up the steps between moves, so unlike the whole genealogy it suits any number of them.
    """
    return float(state["variance"] + _estimate_step_variance(state["weights"]))


def _estimate_step_variance(weights: FloatArray) -> float:
    """Return the variance that the step to `weights` adds, allowing for the moves' correlation."""
    shares = weights.reshape(-1, STATES_PER_CHAIN).sum(axis=1)
    inflation = (1 + MAX_CORRELATION) / (1 - MAX_CORRELATION)
    return inflation * max(float(np.square(shares).sum()) - 1 / len(shares), 0.0)


def is_done(temperature: float, increment: float) -> bool:
    """Return whether the temperature is 1, or all the weights are 0."""
    return temperature == 1.0 or not increment > -math.inf


def compute_ess(log_weights: FloatArray) -> float:
    """Return the effective sample size of unnormalised `log_weights`, or 0 if all are zero."""
    if not (maximum := log_weights.max()) > -math.inf:
        return 0.0
    weights = np.exp(log_weights - maximum)
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _choose_step(
    log_weights: FloatArray, log_ratios: FloatArray, remainder: float, final_ess_fraction: float
) -> float:
    """Return the rise in temperature, up to `remainder`, that about halves the ESS."""
    size = len(log_weights)
    initial_ess = compute_ess(log_weights + np.where(log_ratios > -math.inf, 0.0, -math.inf))
    target_ess = min(_STEP_ESS_FRACTION * size, 0.7 * initial_ess)
    final_ess = compute_ess(log_weights + remainder * log_ratios)
    if not initial_ess or final_ess >= final_ess_fraction * size:
        return remainder
    # A move must follow a loss of particles, even if the rest have equal weights.
    low, high = math.log(1e-300), math.log(0.99 * remainder)
    for _ in range(16):
        middle = 0.5 * (low + high)
        is_safe = compute_ess(log_weights + math.exp(middle) * log_ratios) >= target_ess
        low, high = (middle, high) if is_safe else (low, middle)
    return math.exp(high)
