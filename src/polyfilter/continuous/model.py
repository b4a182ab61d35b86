"""The `StateSpaceModel` of every family whose state is a vector of real numbers."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.continuous.fitted_values import release_fitted_values
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.exact_likelihood import ExactLikelihood
from polyfilter.protocols.model import Maximiser, Sampler, StepReview
from polyfilter.protocols.options import ForecastOptions, SampleOptions, StateOptions
from polyfilter.protocols.outputs import (
    NOTHING_UNKNOWN_WARNING,
    FitSummary,
    Forecast,
    PointEstimate,
    SearchTrace,
    StateEstimate,
)
from polyfilter.protocols.targets import ProfileTarget
from polyfilter.registry import AUTO, MethodKind, select_method
lazy from polyfilter.continuous import (
    estimate_summary,
    forecast_origins,
    forecasts,
    likelihood,
    posterior_filter,
    state_estimation,
    step_control,
)
lazy from polyfilter.continuous.exact_likelihood import build_exact_likelihood
lazy from polyfilter.continuous.fit_posterior import approximate_posterior
lazy from polyfilter.continuous.parameter_draws import ParameterDraws, create_fixed_draws
lazy from polyfilter.continuous.posterior_target import ContinuousPosterior
lazy from polyfilter.continuous.posterior_update import PosteriorUpdater
lazy from polyfilter.continuous.search_filter import select_search_filter
lazy from polyfilter.continuous.stored_draws import StoredPosterior, list_integrated_names
lazy from polyfilter.inference.gradient_estimator import GradientProfile
lazy from polyfilter.inference.if2_estimator import IteratedFilteringProfile

CONTINUOUS_CAPABILITIES = frozenset(
    {Capability.REAL_STATES, Capability.PARTICLE_PARAMETERS, Capability.LIKELIHOOD_TERMS}
)
# Release 0.1.0 stored its default particle count, which is too high for each draw of a posterior.
_FORMAT_1_COUNT = 20_000


@dataclass(frozen=True)
class ContinuousModel:
    """`problem` with the user's `particle_count`, continuing any `previous` result."""

    problem: ContinuousProblem
    particle_count: int | None = None
    previous: Continuation | None = None

    @property
    def capabilities(self) -> frozenset[Capability]:
        """The family's capabilities, and an exact likelihood unless particles are needed or set."""
        is_exact = self.particle_count is None and not self.build_likelihood().noisy
        return CONTINUOUS_CAPABILITIES.union([Capability.EXACT_LIKELIHOOD] * is_exact)

    @property
    def has_search_space(self) -> bool:
        """Whether the model has any unknown parameter to estimate."""
        return bool(self.problem.unknowns)

    def estimate_states(self, options: StateOptions, run: RunContext) -> StateEstimate:
        """Filter at the model's values, or average over the unknowns that have none."""
        if list_integrated_names(self.problem, self.previous):
            return posterior_filter.estimate_integrated_states(
                self.problem, self._draw_particle_count, options, run, self.previous
            )
        arguments = self.problem, self.particle_count, options, run, self.previous
        return state_estimation.estimate_states(*arguments)

    def forecast_states(self, options: ForecastOptions, run: RunContext) -> Forecast:
        """Forecast from the continued result, or from a new posterior if anything is unknown."""
        find_origins = partial(self._find_forecast_origins, options.replicate_count, run)
        return forecasts.forecast_states(self.problem, find_origins, options, run)

    def build_likelihood(self) -> likelihood.ContinuousLikelihood:
        """Return the log-likelihood over the unknowns."""
        return likelihood.ContinuousLikelihood(self.problem, self._search_particle_count)

    def build_swarm_likelihood(self, run: RunContext) -> likelihood.ContinuousLikelihood:
        """Return the log-likelihood over the unknowns, reporting progress to `run`."""
        count = self._search_particle_count
        return likelihood.build_likelihood(
            select_search_filter(self.problem, count, run), count, run
        )

    def build_exact_likelihood(self, run: RunContext) -> ExactLikelihood:
        """Return the log-likelihood over the unknowns with its gradient, if it is exact."""
        return build_exact_likelihood(likelihood.build_likelihood(self.problem, 1, run))

    def build_impossible_error(self, verb: str, particle_count: int, run: RunContext) -> InputError:
        """Return the error for a `verb` in which no point had a positive likelihood."""
        return likelihood.build_impossible_error(self.problem, verb, particle_count, run)

    def estimate_without_search(self, run: RunContext) -> PointEstimate[FloatArray]:
        """Return the empty estimate of a model without unknowns."""
        trace = SearchTrace([], np.empty((0, 0)), np.empty(0))
        return PointEstimate(np.empty(0), "none", trace, [NOTHING_UNKNOWN_WARNING])

    def maximise_likelihood(
        self, maximiser: Maximiser, budget: int | None, run: RunContext
    ) -> PointEstimate[FloatArray]:
        """Return the estimate that `maximiser` finds from the model's values, within `budget`."""
        objective = self.build_swarm_likelihood(run)
        bounds = np.array([[axis.low, axis.high] for axis in cast(Any, objective.space)]).T
        start, key = objective.start.clip(*bounds), run.derive_key("search")
        point, value, trace = maximiser.find_maximum(objective, budget, key, start)
        if value == -math.inf:
            raise self.build_impossible_error("fit", objective.particle_count, run)
        return PointEstimate(point, maximiser.name, trace)

    def summarise_estimate(
        self, estimate: PointEstimate[FloatArray], run: RunContext
    ) -> FitSummary:
        """Run the filter at `estimate`, and return the states, likelihood and named parameters."""
        return estimate_summary.summarise_estimate(self.problem, estimate, self.particle_count, run)

    def prepare_profile(
        self, estimate: PointEstimate[FloatArray], run: RunContext
    ) -> ProfileTarget:
        """Return the objective that computes profiles around `estimate`, by L-BFGS or IF2."""
        objective = self.build_swarm_likelihood(run)
        arguments = objective.names, objective.transform, estimate.parameters
        if Capability.EXACT_LIKELIHOOD in self.capabilities:
            return GradientProfile(*arguments, self.build_exact_likelihood(run))
        return IteratedFilteringProfile(*arguments, objective)

    def prepare_posterior(self, run: RunContext) -> ContinuousPosterior:
        """Return the posterior for an MCMC sampler, or raise `InputError` if nothing is unknown."""
        if not self.problem.unknowns:
            raise InputError(
                f"{self.problem.bound.system.model.source}: nothing is unknown. Give a parameter "
                'a prior, as in { value = 3, prior = "uniform(1, 6)" }, or use filter '
                "--smooth for the states alone."
            )
        return ContinuousPosterior(self.problem, self.particle_count, run)

    def find_parameter_draws(self, run: RunContext, fixed_count: int) -> ParameterDraws:
        """Return equally weighted draws of the parameters, each with a run of its filter.

        Unknowns and fitted values come from their posterior. Fixed values give `fixed_count` draws,
        which divide the particles among independent filters.
        """
        model = self._attach_posterior(run)
        if updater := model._find_posterior_updater(run):
            updated = updater.update_draws()
            return ParameterDraws(updated.draws, len(updated.draws), updated.warnings)
        return create_fixed_draws(self.problem, self.particle_count, fixed_count, run)

    def review_step(self, continuation: Continuation | None) -> StepReview:
        """Check the step at the estimates in `continuation`, or else at the model's values."""
        bound, values = self.problem.bound, self.problem.values
        if source := continuation or self.previous:
            estimates = dict(source.assignments)
            if stored := source.model_state.get("posterior"):
                estimates |= zip(stored["priors"], np.median(stored["points"], 0), strict=True)
            names = estimates.keys() & self.problem.unknowns.keys()
            values = self.problem.assign_values({name: estimates[name] for name in names}).values
        is_moved = not np.array_equal(values, self.problem.values)
        if is_moved and (choice := step_control.find_shorter_step(bound, values)):
            return StepReview([], None, choice)
        warnings = step_control.list_step_warnings(bound, values)
        return StepReview(warnings, step_control.get_fixed_step(bound))

    @property
    def _search_particle_count(self) -> int:
        """The number of particles per likelihood evaluation: the user's, or the default."""
        return self.particle_count or likelihood.DEFAULT_SEARCH_PARTICLE_COUNT

    @property
    def _draw_particle_count(self) -> int | None:
        """The user's particle count for each draw of a posterior, or None to tune it."""
        settings = self.previous and self.previous.filter_settings
        is_inherited = settings and settings.options.particle_count == self.particle_count
        return (
            None if is_inherited and self.particle_count == _FORMAT_1_COUNT else self.particle_count
        )

    def _find_forecast_origins(
        self, replicate_count: int, run: RunContext
    ) -> forecast_origins.ForecastOrigins:
        """Return the parameter vectors and final particles from which a forecast starts."""
        model = self._attach_posterior(run)
        if updater := model._find_posterior_updater(run):
            return forecast_origins.find_posterior_origins(updater)
        arguments = self.problem, self.particle_count, replicate_count, self.previous, run
        return forecast_origins.find_filtered_origins(*arguments)

    def _attach_posterior(self, run: RunContext) -> ContinuousModel:
        """Return the model that continues a posterior of its unknowns and fitted values, if any."""
        model = replace(self, problem=release_fitted_values(self.problem, self.previous))
        if not model.problem.unknowns or model._find_posterior_updater(run):
            return model
        return replace(model, previous=model._sample_new_posterior(run))

    def _sample_new_posterior(self, run: RunContext) -> Continuation:
        """Return a posterior: by importance sampling around a previous fit, or else by `sample`."""
        model = replace(self, particle_count=self._draw_particle_count)
        if stored := approximate_posterior(model.prepare_posterior(run), self.previous):
            settings = self.problem.build_filter_settings(None, 1, run.seed)
            return self.problem.build_continuation({"posterior": stored}, settings)
        return model._sample_posterior(SampleOptions(), run)

    def _find_posterior_updater(self, run: RunContext) -> PosteriorUpdater | None:
        """Return an updater of the previous result's posterior draws to the current data.

        Return None if that result has no posterior, or if no unknown remains.
        """
        stored = self.previous and self.previous.model_state.get("posterior")
        if not (stored and self.problem.unknowns):
            return None
        return PosteriorUpdater(self.problem, stored, partial(self._sample_again, run), run)

    def _sample_again(self, run: RunContext, stored: StoredPosterior) -> StoredPosterior:
        """Return a new posterior, sampled with the options that gave `stored`."""
        effort = stored["effort"]
        model = replace(self, particle_count=effort["particles"])
        options = SampleOptions(stored.get("method", AUTO), effort["iterations"], effort["chains"])
        posterior: StoredPosterior = model._sample_posterior(options, run).model_state["posterior"]
        return posterior

    def _sample_posterior(self, options: SampleOptions, run: RunContext) -> Continuation:
        """Run the sampler that `options` select, and return the continuation with its draws."""
        entry = select_method(MethodKind.SAMPLER, options.method, self.capabilities)
        sampler: Sampler = entry.load_implementation()
        continuation = sampler.sample_posterior(self, options, run).continuation
        assert continuation is not None
        return continuation
