"""The posterior that general samplers draw from, and the trajectories behind their draws."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous import population_likelihood
from polyfilter.continuous.likelihood import build_impossible_error, build_likelihood
from polyfilter.continuous.problem import DETERMINISTIC_MODEL_WARNING, ContinuousProblem
from polyfilter.continuous.state_estimation import estimate_states
from polyfilter.continuous.stored_draws import (
    STORED_DRAW_COUNT,
    StoredPosterior,
    draw_stored_paths,
    format_priors,
)
from polyfilter.continuous.tables import (
    compute_draw_statistics,
    tabulate_means,
    tabulate_statistics,
)
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.inference.convergence import build_convergence_warnings, summarise_draws
from polyfilter.inference.thinning import select_spaced_indices
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.protocols.options import SampleOptions, StateOptions
from polyfilter.protocols.outputs import (
    PosteriorDraws,
    PosteriorSummary,
    StateEstimate,
    StateTables,
)
from polyfilter.protocols.tables import build_draws_table, build_wide_table
from polyfilter.random.streams import make_generator
from polyfilter.registry import AUTO

_REPORTED_PATH_COUNT = 100
_MIN_PREDICTION_PARTICLE_COUNT, _MAX_SHORTFALL_NATS = 2_000, 5.0
# The longest that a tuned filter may take, and the time that Python spends around it.
_MAX_PASS_NANOSECONDS, _OVERHEAD_NANOSECONDS = 5e8, 2e5


@dataclass(frozen=True)
class ContinuousPosterior:
    """The `PosteriorTarget` of `problem`."""

    problem: ContinuousProblem
    particle_count: int | None
    run: RunContext
    min_iteration_count = 1

    @property
    def max_particle_count(self) -> int:
        """The limit on the tuned particle count, from the estimated time of one filter pass."""
        return int(
            np.clip(_MAX_PASS_NANOSECONDS / self.problem.particle_nanoseconds, 1_024, 20_000)
        )

    def build_posterior(self, particle_count: int) -> LogPosterior:
        """Return the log-posterior, whose likelihood is estimated with `particle_count`."""
        likelihood = build_likelihood(self.problem, particle_count, self.run)
        return LogPosterior(likelihood, likelihood.transform)

    def estimate_nanoseconds(self, particle_count: int) -> float:
        """Return the approximate time of one evaluation with `particle_count`."""
        count = particle_count if self.problem.is_likelihood_noisy else 1
        return _OVERHEAD_NANOSECONDS + self.problem.particle_nanoseconds * count

    def estimate_batched_nanoseconds(self, particle_count: int) -> float:
        """Return the approximate time for each point of `evaluate_log_likelihoods`."""
        return population_likelihood.estimate_batched_nanoseconds(self.problem, particle_count)

    def evaluate_log_likelihoods(
        self, points: FloatArray, keys: IntArray, particle_count: int
    ) -> FloatArray:
        """Return the log-likelihood at each of `points` (n, unknowns), from all the workers."""
        likelihood = build_likelihood(self.problem, particle_count, self.run)
        return population_likelihood.evaluate_log_likelihoods(likelihood, points, keys, self.run)

    def draw_discrete_values(self, count: int, generator: np.random.Generator) -> FloatArray:
        """Return no columns, since every unknown is continuous."""
        return np.empty((count, 0))

    def compute_discrete_log_priors(self, points: FloatArray) -> FloatArray:
        """Return zeros, since every unknown is continuous."""
        return np.zeros(len(points))

    def draw_start_positions(self, count: int) -> list[FloatArray]:
        """Return `count` unconstrained chain starts: the model's values, then prior draws."""
        likelihood = build_likelihood(self.problem, 2, self.run)
        generator = make_generator(self.run.derive_key("starts"))
        positions = generator.standard_normal((count, len(likelihood.names)))
        positions[0] = likelihood.transform.to_unconstrained(likelihood.start)
        return list(positions)

    def build_impossible_error(self, particle_count: int) -> InputError:
        """Return the error for a run in which no position had a positive likelihood."""
        return build_impossible_error(self.problem, "sample", particle_count, self.run)

    def summarise_draws(self, draws: PosteriorDraws, options: SampleOptions) -> PosteriorSummary:
        """Return the summaries of `draws`, and the states of an evenly spaced subset."""
        problem, bound, run = self.problem, self.problem.bound, self.run
        names = list(problem.unknowns)
        points = self.build_posterior(draws.particle_count).to_points(draws.positions)
        table, parameters = build_draws_table(names, points), summarise_draws(names, points)
        convergence_warnings = build_convergence_warnings(parameters)
        subset = select_spaced_indices(draws.keys.size, STORED_DRAW_COUNT)
        stored = StoredPosterior(
            priors=format_priors(problem),
            points=points.reshape(-1, len(names))[subset],
            keys=draws.keys.ravel()[subset],
            n_particles=draws.particle_count if problem.is_likelihood_noisy else 1,
            log_likelihoods=np.full(len(subset), np.nan),
            warnings=convergence_warnings,
            effort={
                "particles": self.particle_count,
                "iterations": options.iteration_count,
                "chains": options.chain_count,
            },
        )
        if options.method != AUTO:
            stored["method"] = options.method
        if draws.log_likelihoods is not None:
            stored["log_likelihoods"] = draws.log_likelihoods.ravel()[subset]
        paths, stored = draw_stored_paths(problem, stored, run)
        statistics = compute_draw_statistics(np.concatenate(paths, axis=2))
        reported = select_spaced_indices(len(subset), _REPORTED_PATH_COUNT)
        path_keys = table.iloc[subset[reported].repeat(problem.row_count), :2]
        path_tables = [
            build_wide_table(bound.data, bound.variables, paths[index][..., -1])
            for index in reported
        ]
        typical = self._filter_at_typical_point(points.mean(axis=(0, 1)), stored)
        warnings = problem.warnings + [DETERMINISTIC_MODEL_WARNING] * (not problem.is_stochastic)
        return PosteriorSummary(
            method=draws.method,
            chain_count=points.shape[0],
            iteration_count=points.shape[1],
            acceptance_rate=draws.acceptance_rate,
            is_converged=not convergence_warnings,
            parameters=parameters,
            filter_name=bound.filter_spec.name,
            particle_count=draws.particle_count if problem.is_likelihood_noisy else None,
            draws=table,
            paths=pd.concat(
                [path_keys.reset_index(drop=True), pd.concat(path_tables, ignore_index=True)],
                axis=1,
            ),
            tables=StateTables(
                states=tabulate_means(bound.data, bound.variables, statistics),
                smoothed_quantiles=tabulate_statistics(bound.data, bound.variables, statistics),
                observations=typical.tables.observations if typical else None,
            ),
            steps=typical.steps if typical else None,
            warnings=warnings + convergence_warnings + draws.warnings,
            definition=problem.definition,
            continuation=problem.build_continuation(
                {"posterior": stored}, problem.build_filter_settings(None, 1, run.seed)
            ),
        )

    def _filter_at_typical_point(
        self, mean: FloatArray, stored: StoredPosterior
    ) -> StateEstimate | None:
        """Return the state estimate at the posterior `mean`, or else at the best `stored` draw.

        Between two modes, or beside a curved ridge, the mean may fit far worse than any draw.
        """
        particle_count = max(stored["n_particles"], _MIN_PREDICTION_PARTICLE_COUNT)
        log_likelihoods, estimate = stored["log_likelihoods"], None
        for point in (mean, stored["points"][log_likelihoods.argmax()]):
            values = dict(zip(stored["priors"], point.tolist(), strict=True))
            problem = self.problem.assign_values(values)
            with suppress(InputError):
                estimate = estimate_states(problem, particle_count, StateOptions(), self.run)
                if estimate.log_likelihood > log_likelihoods.min() - _MAX_SHORTFALL_NATS:
                    break
        return estimate
