"""One population, drawn from a reference distribution and tempered to a model's posterior."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job, StateCallback
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.inference.mixture_moves import compute_log_densities, draw_points
from polyfilter.inference.student_mixture import StudentMixture
from polyfilter.inference.tempering import STATES_PER_CHAIN, Tempering, create_tempering_state
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.protocols.targets import PosteriorTarget
from polyfilter.random.streams import derive, make_generator, uniform

# The initial draws are evaluated in batches of about this cost, with a checkpoint after each.
_BATCH_NANOSECONDS, _MIN_BATCH_SIZE = 1e9, 128


@dataclass(frozen=True)
class PopulationPlan:
    """`size` parameter particles, whose likelihoods are estimated with `particle_count` particles.

    Their continuous unknowns are drawn from `reference`, or from the prior if that is None. The
    other fields are those of `Tempering`.
    """

    target: PosteriorTarget
    reference: StudentMixture | None
    size: int
    particle_count: int
    budget_nanoseconds: float
    final_ess_fraction: float
    max_particle_count: int = 0

    def run_population(self, identifier: str, key: int, run: RunContext) -> poly.State:
        """Return the final state of `Tempering`, computed as the checkpointed job `identifier`."""
        start = {"batches": [], "temperature": 0.0}
        job = Job(identifier, partial(self._advance, key), start, 1.0, _measure_progress)
        # The job stays on this thread, from which the workers share each batch of likelihoods.
        population: poly.State = run.run_jobs([job], inline=True)[0]
        return population

    @cached_property
    def _posterior(self) -> LogPosterior:
        """The posterior, for its space and transform."""
        return self.target.build_posterior(self.particle_count)

    @cached_property
    def _tempering(self) -> Tempering:
        """The boxes that lead from the reference to the posterior."""
        return Tempering(
            self._posterior,
            self._evaluate_densities,
            self.target.estimate_batched_nanoseconds,
            self.budget_nanoseconds,
            self.final_ess_fraction,
            self.max_particle_count,
        )

    def _advance(self, key: int, state: poly.State, callback: StateCallback) -> poly.State:
        """Draw any particles that `state` lacks, and temper them."""
        cost = self.target.estimate_batched_nanoseconds(self.particle_count)
        batch_size = max(int(_BATCH_NANOSECONDS / cost), _MIN_BATCH_SIZE)
        while "batches" in state:
            start = batch_size * len(state["batches"])
            stop = min(start + batch_size, self.size)
            batches = [*state["batches"], self._draw_particles(start, stop, derive(key, start))]
            state = state | {"batches": batches}
            if stop == self.size:
                dimension = len(self._posterior.scale.priors)
                arguments = np.hstack(batches), dimension, self.particle_count, derive(key, "moves")
                state = create_tempering_state(*arguments) | {"nanoseconds": self.size * cost}
            callback(state)
        return poly.run(self._tempering.build_machine(), state, callback)

    def _draw_particles(self, start: int, stop: int, key: int) -> FloatArray:
        """Return the columns of the initial particles numbered from `start` to `stop`."""
        generator, count = make_generator(derive(key, "positions")), stop - start
        if self.reference is None:
            points = generator.standard_normal((count, len(self._posterior.scale.priors)))
        else:
            points = draw_points(self.reference, count, generator)
        positions = np.hstack([self.target.draw_discrete_values(count, generator), points])
        origins = np.arange(start, stop, dtype=np.float64)
        return self._tempering.evaluate_particles(positions, origins, key, self.particle_count)

    def _evaluate_densities(
        self, positions: FloatArray, keys: IntArray, particle_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log-density of the reference, and the log-ratio of the posterior to it."""
        first = len(self._posterior.discrete_values)
        log_references = log_priors = compute_normal_log_densities(positions[:, first:])
        if self.reference is not None:
            log_references = compute_log_densities(self.reference, positions[:, first:])
        points = self._posterior.to_point(positions.T).T
        log_likelihoods = self.target.evaluate_log_likelihoods(points, keys, particle_count)
        discrete_log_priors = self.target.compute_discrete_log_priors(points)
        return log_references + discrete_log_priors, log_likelihoods + (log_priors - log_references)


def compute_normal_log_densities(points: FloatArray) -> FloatArray:
    """Return the log-prior of unconstrained `points` (n, d), which is standard normal."""
    return np.asarray(-0.5 * (np.square(points) + math.log(2 * math.pi)).sum(axis=1))


def choose_population_size(unknown_count: int, nanoseconds: float) -> int:
    """Return the size of a population that must find every mode, at `nanoseconds` a particle."""
    size = max(np.clip(1e8 / nanoseconds, 512, 4_096), min(96 * unknown_count, 8_192))
    return round_population_size(size)


def round_population_size(size: float) -> int:
    """Return `size` rounded up to a whole number of chains."""
    return STATES_PER_CHAIN * math.ceil(size / STATES_PER_CHAIN)


def resample_population(population: poly.State, count: int) -> FloatArray:
    """Return the columns of `count` equally weighted particles, with relatives adjacent.

    In that order, the autocorrelation of the draws measures their effective sample size.
    """
    ancestors = np.empty(count, np.int64)
    draw_systematic(
        population["weights"], ancestors, uniform(derive(population["key"], "draws"), 0)
    )
    return np.asarray(population["particles"][:, ancestors])


def _measure_progress(state: poly.State) -> float:
    """Return a fraction that rises with the work done, as the temperature does geometrically."""
    return float(state["temperature"] ** 0.2)
