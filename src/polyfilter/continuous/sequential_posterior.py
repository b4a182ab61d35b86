"""SMC² (Chopin, Jacob and Papaspiliopoulos, 2013): the posterior of the unknowns, row by row.

    until(sequence(replay, predict, temper, replay, summarise), exhausted)

Each parameter particle has the key of its filter, and a replay gives that filter's likelihood
terms and draws for a window of rows. `temper` weights the particles by one row, with the machine
of `inference.tempering`, which resamples and moves them if the ESS would fall below half. No box
reads a later row, so continuing a stored state gives the same bits as one run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.deterministic_batch import RowOutputs, can_batch
from polyfilter.continuous.likelihood import ContinuousLikelihood, build_impossible_error
from polyfilter.continuous.population_likelihood import estimate_batched_nanoseconds
from polyfilter.continuous.population_replay import PopulationReplay
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.continuous.stored_draws import StoredPosterior
from polyfilter.continuous.tables import compute_draw_statistics
from polyfilter.execution.context import RunContext
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.inference.likelihood_noise import draw_keys
from polyfilter.inference.parameter_particles import (
    LOG_RATIO_ROW,
    LOG_REFERENCE_ROW,
    POSITION_ROWS,
    build_particles,
    get_keys,
)
from polyfilter.inference.smc_populations import compute_normal_log_densities, round_population_size
from polyfilter.inference.tempering import (
    Tempering,
    compute_ess,
    create_tempering_state,
    estimate_increment_variance,
)
from polyfilter.memory import require_memory
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.random.streams import derive, make_generator
from polyfilter.timeline.prefixes import RowOrder

TABLE_NAMES = ("predicted", "observations", "filtered", "terms", "ess")

# No size may depend on the data, so that a continued run equals one long run.
_NOISY_SIZE, _EXACT_SIZE, _DETERMINISTIC_SIZE, _SIZE_PER_UNKNOWN = 512, 1_024, 4_096, 96
_MIN_PARTICLE_COUNT, _MAX_PARTICLE_COUNT, _MAX_FILTER_NANOSECONDS = 128, 20_000, 5e7
_MIN_ESS_FRACTION, _ROW_BUDGET_NANOSECONDS = 0.5, 6e10
_MIN_WINDOW_LENGTH, _MAX_WINDOW_CELLS = 4, 2e7
_FIELDS: dict[str, poly.Set] = {
    "population": poly.Named("Θ^N"),
    "window": poly.Named("(List ◁ S^N)"),
    "tables": poly.Named("(List ◁ ℝ^m)"),
    "row": poly.Named("ℕ"),
}

type _Window = tuple[int, RowOutputs] | None
"""The first row of a replay of the current particles, and its outputs."""


@dataclass(frozen=True)
class SequentialPosterior:
    """The boxes for the unknowns of `problem`, with the user's `particle_count` for each filter.

    A state has a `population`, which is a state of `Tempering`, the number of the next `row` in
    `order`, and `tables`, which has a list for each of `TABLE_NAMES`.
    """

    problem: ContinuousProblem
    particle_count: int | None
    run: RunContext

    @cached_property
    def order(self) -> RowOrder:
        """The order in which the rows are seen."""
        return RowOrder(self.problem.bound.timelines)

    @cached_property
    def posterior(self) -> LogPosterior:
        """The posterior, for its space and transform."""
        likelihood = ContinuousLikelihood(self.problem, _MIN_PARTICLE_COUNT)
        return LogPosterior(likelihood, likelihood.transform)

    def draw_initial_state(self, key: int) -> poly.State:
        """Return the state before the first row, whose particles are draws from the prior."""
        problem, generator = self.problem, make_generator(derive(key, "prior"))
        size = _NOISY_SIZE if problem.is_likelihood_noisy else _EXACT_SIZE
        size = _DETERMINISTIC_SIZE if can_batch(problem) else size
        size = round_population_size(max(size, _SIZE_PER_UNKNOWN * len(problem.unknowns)))
        cell_count = size * (len(problem.unknowns) + 32 * len(problem.bound.variables))
        require_memory(64.0 * cell_count, "So many unknowns", "Give some of them a value.")
        positions = generator.standard_normal((size, len(problem.unknowns)))
        particles = _build_particles(
            positions, np.zeros(size), draw_keys(derive(key, "keys"), size)
        )
        count = self.particle_count or _MIN_PARTICLE_COUNT
        population = create_tempering_state(particles, positions.shape[1], count, key)
        return {"population": population, "row": 0, "tables": {name: [] for name in TABLE_NAMES}}

    def advance_state(
        self, state: poly.State, stop: int, report: Callable[[int], None]
    ) -> poly.State:
        """Return `state` after the first `stop` rows. `report` receives the number seen so far."""

        def exhausted(row: int) -> bool:
            """Return whether `stop` rows have been seen."""
            return row >= stop

        replay = poly.box(self.replay, _FIELDS, "window")
        tick = poly.sequence(
            replay,
            poly.box(self.predict, _FIELDS),
            poly.box(self.temper, _FIELDS, ("population", "window")),
            replay,
            poly.box(self.summarise, _FIELDS, "row"),
        )
        state = state | {"window": None}
        state = poly.run(poly.until(tick, exhausted), state, lambda state: report(state["row"]))
        return state | {"window": None}

    def adopt_draws(self, state: poly.State, stored: StoredPosterior) -> poly.State:
        """Return `state` with the `stored` draws as its particles, if they suit its rows."""
        population, transform = state["population"], self.posterior.scale
        positions = np.array(list(map(transform.to_unconstrained, stored["points"])))
        replay = PopulationReplay(self.problem, self.order, 0, state["row"])
        count = self.particle_count or stored["n_particles"]
        outputs = self._run_filters(replay, positions, stored["keys"], count)
        totals = outputs.log_likelihood_terms.sum(axis=0)
        log_weights = totals - stored["log_likelihoods"]
        if compute_ess(log_weights) < _MIN_ESS_FRACTION * len(totals):
            return state
        ancestors = np.empty(len(population["weights"]), np.int64)
        draw_systematic(np.exp(log_weights - np.logaddexp.reduce(log_weights)), ancestors, 0.5)
        particles = _build_particles(positions, totals, stored["keys"])[:, ancestors]
        adopted = create_tempering_state(particles, positions.shape[1], count, population["key"])
        kept = {name: population[name] for name in ("proposal", "tuning")}
        kept["variance"] = estimate_increment_variance(population)
        return state | {"population": adopted | kept}

    def replay(self, population: poly.State, window: _Window, row: int) -> _Window:
        """Return a window of the particles' filters that includes `row`."""
        if window and row < window[0] + len(window[1].log_likelihood_terms):
            return window
        bound, particles = self.problem.bound, population["particles"]
        draw_count = PopulationReplay(self.problem, self.order, row, row).draw_count
        row_cells = (
            particles.shape[1] * draw_count * (2 * len(bound.variables) + len(bound.streams))
        )
        # A replay starts from the first row, so doubling keeps the total cost linear.
        length = max(int(min(max(row, _MIN_WINDOW_LENGTH), _MAX_WINDOW_CELLS / row_cells)), 1)
        stop = min(row + length, len(self.order))
        replay = PopulationReplay(self.problem, self.order, row, stop, has_draws=True)
        arguments = particles[POSITION_ROWS].T, get_keys(particles), population["particle_count"]
        return row, self._run_filters(replay, *arguments)

    def predict(
        self, population: poly.State, window: _Window, tables: dict[str, list[Any]], row: int
    ) -> None:
        """Append the statistics of the states and observations at `row`, given the earlier rows."""
        for name in ("predicted", "observations"):
            tables[name].append(_summarise_row(population, window, name, row))

    def temper(
        self, population: poly.State, window: _Window, row: int
    ) -> tuple[poly.State, _Window]:
        """Return the population given `row`, and the window unless the particles have moved."""
        assert window is not None
        size = len(population["weights"])
        population["particles"][LOG_RATIO_ROW] = window[1].log_likelihood_terms[row - window[0]]
        # A full ESS keeps the weights of the earlier rows from being resampled before this one's.
        start = {"temperature": 0.0, "step_count": 0, "chains": None, "ess": float(size)}
        start |= {"increment": 0.0, "nanoseconds": 0.0}
        report = self.run.make_reporter("moving parameters", 1.0)
        population = poly.run(
            self._build_tempering(row).build_machine(),
            population | start,
            lambda state: report(state["temperature"]) if state["step_count"] > 1 else None,
        )
        if not population["increment"] > -math.inf:
            count = population["particle_count"]
            raise build_impossible_error(self.problem, "filter", count, self.run)
        population["particles"][LOG_REFERENCE_ROW] += population["particles"][LOG_RATIO_ROW]
        return population, window if population["step_count"] == 1 else None

    def summarise(
        self, population: poly.State, window: _Window, tables: dict[str, list[Any]], row: int
    ) -> int:
        """Append the filtered statistics, likelihood term and ESS of `row`. Return the next row."""
        tables["filtered"].append(_summarise_row(population, window, "filtered", row))
        tables["terms"].append(population["increment"])
        tables["ess"].append(population["ess"])
        return row + 1

    def _build_tempering(self, row: int) -> Tempering:
        """Return the boxes that lead from the posterior before `row` to the one after it."""
        replay = PopulationReplay(self.problem, self.order, 0, row + 1)

        def evaluate_densities(
            positions: FloatArray, keys: IntArray, particle_count: int
        ) -> tuple[FloatArray, FloatArray]:
            """Return the log-posterior given the earlier rows, and the term of `row`."""
            terms = self._run_filters(replay, positions, keys, particle_count).log_likelihood_terms
            return compute_normal_log_densities(positions) + terms[:-1].sum(axis=0), terms[-1]

        prefix = replay.prefix_problem
        max_count = min(_MAX_FILTER_NANOSECONDS / prefix.particle_nanoseconds, _MAX_PARTICLE_COUNT)
        return Tempering(
            self.posterior,
            evaluate_densities,
            partial(estimate_batched_nanoseconds, prefix),
            _ROW_BUDGET_NANOSECONDS,
            _MIN_ESS_FRACTION,
            self.particle_count or int(max_count),
        )

    def _run_filters(
        self, replay: PopulationReplay, positions: FloatArray, keys: IntArray, particle_count: int
    ) -> RowOutputs:
        """Return the outputs of `replay` at the unconstrained `positions` (n, unknowns)."""
        points = self.posterior.to_point(positions.T).T
        return replay.run_filters(points, keys, particle_count, self.run)


def _build_particles(
    positions: FloatArray, log_likelihoods: FloatArray, keys: IntArray
) -> FloatArray:
    """Return the columns of particles at `positions` (n, unknowns), before their next row."""
    log_references = compute_normal_log_densities(positions) + log_likelihoods
    count = len(positions)
    return build_particles(positions, (log_references, np.zeros(count)), keys, np.zeros(count))


def _summarise_row(population: poly.State, window: _Window, name: str, row: int) -> FloatArray:
    """Return the statistics (names, statistics) of the draws `name` at `row`, pooled."""
    assert window is not None
    draws = getattr(window[1], name)[row - window[0]]
    weights = population["weights"].repeat(draws.shape[-1]) / draws.shape[-1]
    return np.asarray(
        compute_draw_statistics(draws.reshape(1, len(draws), len(weights)), weights)[0]
    )
