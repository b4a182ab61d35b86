"""The posterior of a network's edges and parameters that general samplers draw from."""

import math
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.boolean.fitting.likelihood import (
    NetworkCandidate,
    NetworkLikelihood,
    build_dynamics,
    encode_rule_choice,
)
from polyfilter.boolean.rules.prior_draws import draw_rule_choices
from polyfilter.boolean.states.filter_runner import NetworkFilterSettings, estimate_filter_step_cost
from polyfilter.boolean.states.smoothers import smooth_network_states
from polyfilter.boolean.workflows.edge_posterior import summarise_edges
from polyfilter.boolean.workflows.estimation import run_guided_search, validate_edge_count
from polyfilter.boolean.workflows.fit_session import FitSession
from polyfilter.boolean.workflows.inputs import NetworkInputs
from polyfilter.boolean.workflows.stored_candidates import serialise_candidates
from polyfilter.boolean.workflows.summaries import (
    build_state_tables,
    list_edge_names,
    list_input_warnings,
)
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.execution.row_batches import choose_batch_size, map_row_batches
from polyfilter.inference.convergence import build_convergence_warnings, summarise_draws
from polyfilter.inference.thinning import select_spaced_indices
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.parameters.transforms import PriorTransform
from polyfilter.protocols.options import SampleOptions
from polyfilter.protocols.outputs import PosteriorDraws, PosteriorSummary
from polyfilter.protocols.tables import build_draws_table

_STORED_DRAW_COUNT, _PATHS_PER_DRAW, _BATCHES_PER_CHAIN = 100, 8, 5
_MAX_CACHE_SIZE = 200_000
# The time to build a network's circuit and plan, for each evaluation.
_OVERHEAD_NANOSECONDS = 1e6


class _EdgePriorLikelihood(NetworkLikelihood):
    """The log-likelihood plus the log-prior of the rules. Exact values are cached."""

    def __init__(self, base: NetworkLikelihood, settings: NetworkFilterSettings) -> None:
        super().__init__(
            base.problem, base.open_rules, base.values, base.searched_updaters, settings
        )
        self._cache: dict[Hashable, float] = {}

    def __getstate__(self) -> dict[str, object]:
        """Omit the cache, which takes longer to send than to fill again."""
        return vars(self) | {"_cache": {}}

    def __call__(self, point: FloatArray, key: int) -> float:
        log_prior = self.compute_log_prior(point)
        return log_prior if log_prior == -math.inf else self._evaluate(point, key) + log_prior

    def evaluate_points(self, points: FloatArray, keys: IntArray) -> FloatArray:
        """Return the log-likelihood alone at each of `points`, or -inf outside the prior."""
        return np.array(
            [
                self._evaluate(point, key)
                if self.compute_log_prior(point) > -math.inf
                else -math.inf
                for point, key in zip(points, keys.tolist(), strict=True)
            ]
        )

    def compute_log_prior(self, point: FloatArray) -> float:
        """Return the log-prior of the rules at `point`, up to a constant."""
        choices, log_prior = self.decode_choices(point), 0.0
        for rule, choice, stop in zip(
            self.open_rules, choices, self.point_offsets[1:], strict=False
        ):
            # A bias out of range would be clipped, and so count that model twice.
            if rule.has_free_bias and choice.bias != point[stop - 1]:
                return -math.inf
            log_prior += rule.compute_log_prior(choice)
        return log_prior

    def _evaluate(self, point: FloatArray, key: int) -> float:
        """Return the log-likelihood at `point`, from the cache if it is exact and known."""
        identity = None if self.noisy else self.identity(point)
        if (value := self._cache.get(identity)) is None:
            dynamics = build_dynamics(self.problem, self.open_rules, self.decode_choices(point))
            value = self.compute_log_likelihood(point, dynamics, key)
            if identity is not None and len(self._cache) < _MAX_CACHE_SIZE:
                self._cache[identity] = value
        return value


class NetworkPosterior:
    """The `PosteriorTarget` of a network. Parameters without a prior are held at estimates."""

    max_particle_count = 20_000
    # The standard errors of edge probabilities need two batches.
    min_iteration_count = 2

    def __init__(self, inputs: NetworkInputs, run: RunContext) -> None:
        self.particle_count = inputs.filter_options.particle_count
        self._inputs, self._run = inputs, run
        session = self._session = FitSession(inputs.problem, inputs.requested_filter, run)
        _validate_session(session)
        empty = session.create_initial_candidate()
        if session.rules:
            best = run_guided_search(session, None)[0]
        else:
            best = session.estimate_values(empty, session.updaters)
        self._starts = best, NetworkCandidate(empty.choices, best.values)
        self._dynamics = session.build_dynamics(best)
        self._likelihood = likelihood = session.build_likelihood(best)
        self._settings = likelihood.method
        if self._settings.name == "factorised":
            resampling = inputs.filter_options.resampling
            self._settings = NetworkFilterSettings("adapted", resampling=resampling)
        priors = [
            updater.parameter.priors[index]
            for updater in likelihood.searched_updaters
            for index in updater.free_mask.nonzero()[0]
        ]
        self._transform = PriorTransform(tuple(filter(None, priors)))
        self._likelihoods: dict[int, _EdgePriorLikelihood] = {}
        self._rule_offsets = likelihood.point_offsets[: len(session.rules) + 1]

    def build_posterior(self, particle_count: int) -> LogPosterior:
        """Return the log-posterior, in which the entries of each rule form a block."""
        likelihood = self._get_likelihood(particle_count)
        blocks = [list(range(*ends)) for ends in pairwise(self._rule_offsets)]
        return LogPosterior(likelihood, self._transform, blocks)

    def estimate_nanoseconds(self, particle_count: int) -> float:
        """Return the approximate time of one evaluation with `particle_count`."""
        evidence = self._inputs.problem.get_evidence(self._starts[0].values)
        settings = self._resize_filter(particle_count)
        step_cost = estimate_filter_step_cost(settings, self._dynamics, evidence)
        return _OVERHEAD_NANOSECONDS + len(evidence.tape) * step_cost

    estimate_batched_nanoseconds = estimate_nanoseconds

    def evaluate_log_likelihoods(
        self, points: FloatArray, keys: IntArray, particle_count: int
    ) -> FloatArray:
        """Return the log-likelihood at each of `points` (n, unknowns), from all the workers."""
        evaluate = self._get_likelihood(particle_count).evaluate_points
        size = choose_batch_size(len(points), self.estimate_nanoseconds(particle_count), self._run)
        return np.concatenate(map_row_batches(evaluate, (points, keys), size, self._run))

    def draw_discrete_values(self, count: int, generator: np.random.Generator) -> FloatArray:
        """Return `count` draws from the prior of the unknown edges and biases."""
        by_rule = [
            [
                encode_rule_choice(rule, choice)
                for choice in draw_rule_choices(rule, count, generator)
            ]
            for rule in self._session.rules
        ]
        return np.hstack([np.empty((count, 0)), *by_rule])

    def compute_discrete_log_priors(self, points: FloatArray) -> FloatArray:
        """Return the log-prior of the rules at each of `points`, up to a constant."""
        return np.array(list(map(self._get_likelihood(1).compute_log_prior, points)))

    def draw_start_positions(self, count: int) -> list[FloatArray]:
        """Return `count` chain starts, alternately with the fitted edges and with none."""
        positions, first = [], self._rule_offsets[-1]
        for point in map(self._likelihood.encode_candidate, self._starts):
            positions.append(
                np.append(point[:first], self._transform.to_unconstrained(point[first:]))
            )
        return [positions[index % 2] for index in range(count)]

    def build_impossible_error(self, particle_count: int) -> InputError:
        """Return the error for a run in which no position had a positive likelihood."""
        return InputError(
            "There is nothing to sample: no model tried could give the data. "
            "Run `filter` to see why."
        )

    def summarise_draws(self, draws: PosteriorDraws, options: SampleOptions) -> PosteriorSummary:
        """Return the summaries of `draws`, and the states of an evenly spaced subset."""
        problem, session, first = self._inputs.problem, self._session, self._rule_offsets[-1]
        posterior = self.build_posterior(draws.particle_count)
        points, names = (
            posterior.to_points(draws.positions),
            [axis.name for axis in posterior.space],
        )
        subset = select_spaced_indices(draws.keys.size, _STORED_DRAW_COUNT)
        subset_points = points.reshape(-1, len(names))[subset]
        candidates = list(map(self._likelihood.decode_candidate, subset_points))
        keys = draws.keys.ravel()[subset].tolist()
        on_probabilities = self._average_smoothed_states(candidates, keys, draws.particle_count)
        edge_indices = [names.index(name) for name in list_edge_names(problem, session.rules)]
        points[..., edge_indices] = np.sign(points[..., edge_indices])
        batches = _compute_sign_frequencies(points[..., edge_indices])
        edges = summarise_edges(problem, session.rules, batches)
        parameters = summarise_draws(names[first:], points[..., first:])
        convergence_warnings = edges.warnings + build_convergence_warnings(parameters)
        warnings = list_input_warnings(problem)
        if omitted := session.select_updaters(has_explicit_prior=False):
            warnings.append(
                f"The model gives no prior for {', '.join(u.parameter.name for u in omitted)}, so "
                "the chains held them at their estimates. Give them priors, or use --method gibbs, "
                "to allow for their uncertainty."
            )
        model_state = serialise_candidates(problem, session.rules, session.updaters, candidates)
        return PosteriorSummary(
            method=draws.method,
            chain_count=points.shape[0],
            iteration_count=points.shape[1],
            acceptance_rate=draws.acceptance_rate,
            is_converged=not convergence_warnings,
            filter_name=self._settings.name,
            particle_count=draws.particle_count if posterior.noisy else None,
            parameters=parameters,
            edges=edges.probabilities,
            edge_table=edges.table,
            draws=build_draws_table(names, points),
            tables=build_state_tables(problem.data, problem.genes, on_probabilities),
            warnings=warnings + convergence_warnings + draws.warnings,
            definition=problem.model,
            continuation=self._inputs.build_continuation(model_state),
        )

    def _get_likelihood(self, particle_count: int) -> _EdgePriorLikelihood:
        """Return the likelihood with `particle_count`, whose cache lasts between calls."""
        if particle_count not in self._likelihoods:
            settings = self._resize_filter(particle_count)
            self._likelihoods[particle_count] = _EdgePriorLikelihood(self._likelihood, settings)
        return self._likelihoods[particle_count]

    def _resize_filter(self, particle_count: int) -> NetworkFilterSettings:
        """Return the filter settings, with `particle_count` if the filter uses particles."""
        settings = self._settings
        return (
            replace(settings, n_particles=particle_count) if settings.uses_particles else settings
        )

    def _average_smoothed_states(
        self, candidates: list[NetworkCandidate], keys: list[int], particle_count: int
    ) -> FloatArray:
        """Return each gene's probability of being on (rows, genes), averaged over `candidates`."""
        problem, settings = self._inputs.problem, self._resize_filter(particle_count)
        report, tables = self._run.make_reporter("recovering states", len(candidates)), []
        path_count = _PATHS_PER_DRAW * settings.uses_particles
        for index, (candidate, key) in enumerate(zip(candidates, keys, strict=True)):
            report(index)
            network = (
                self._session.build_dynamics(candidate),
                problem.get_evidence(candidate.values),
            )
            tables.append(
                smooth_network_states(settings, *network, key, path_count).on_probabilities
            )
        by_step: FloatArray = np.minimum(np.mean(tables, axis=0), 1.0)
        return by_step[problem.schedule.step_index_by_row]


def _validate_session(session: FitSession) -> None:
    """Raise `InputError` if the filter is biased, or if there are no or too many unknowns."""
    if session.requested_filter.name == "factorised":
        raise InputError(
            "--filter factorised has a biased likelihood, so this sampler would draw from the "
            "wrong posterior. Use another filter, or --method gibbs."
        )
    if not (session.rules or session.select_updaters(has_explicit_prior=True)):
        raise InputError(
            "--method metropolis or smc needs an unknown edge, or a value with a prior. Add one, "
            "or use --method gibbs."
        )
    validate_edge_count(session, "metropolis", "gibbs")


def _compute_sign_frequencies(signs: FloatArray) -> FloatArray:
    """Return the frequency of each sign (batches, edges, 3) in consecutive parts of the chains."""
    batches = [part for chain in signs for part in np.array_split(chain, _BATCHES_PER_CHAIN)]
    return np.array([(part[..., None] == (-1, 0, 1)).mean(axis=0) for part in batches if len(part)])
