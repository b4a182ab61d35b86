"""`filter` with unknown parameters: states averaged over the posterior given the rows so far."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.continuous.filter_digest import DIGEST_VERSION, compute_filter_digests
from polyfilter.continuous.problem import DETERMINISTIC_MODEL_WARNING, ContinuousProblem
from polyfilter.continuous.sequential_posterior import TABLE_NAMES, SequentialPosterior
from polyfilter.continuous.stored_draws import (
    STORED_DRAW_COUNT,
    StoredPosterior,
    draw_stored_paths,
    format_priors,
    list_integrated_names,
)
from polyfilter.continuous.tables import (
    compute_draw_statistics,
    tabulate_means,
    tabulate_predictions,
    tabulate_statistics,
)
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.filters.filter_pass import BLOCK_FILTER_NAME, LOOK_AHEAD_FILTER_NAME
from polyfilter.filters.replicates import pool_replicates
from polyfilter.inference.parameter_particles import LOG_REFERENCE_ROW, POSITION_ROWS, get_keys
from polyfilter.inference.smc_populations import compute_normal_log_densities, resample_population
from polyfilter.inference.tempering import create_tempering_state, estimate_increment_variance
from polyfilter.protocols.continuation import Continuation, FilterSettings
from polyfilter.protocols.options import StateOptions
from polyfilter.protocols.outputs import StateEstimate, StateTables
from polyfilter.protocols.tables import build_wide_table

# The fields of a population that the stored format has.
_STORED_FIELDS = ("log_weights", "weights", "proposal", "tuning", "variance")
_MAX_STANDARD_ERROR = 1.0
_RESTARTED_WARNING = (
    "The unknowns were inferred again from the first row, since the earlier rows, the model or its "
    "settings have changed."
)


def estimate_integrated_states(
    problem: ContinuousProblem,
    particle_count: int | None,
    options: StateOptions,
    run: RunContext,
    previous: Continuation | None,
) -> StateEstimate:
    """Filter `problem` by SMC², with one population for each replicate."""
    bound, names = problem.bound, list_integrated_names(problem, previous)
    if bound.filter_spec.name == LOOK_AHEAD_FILTER_NAME:
        raise InputError(
            f"The filter '{LOOK_AHEAD_FILTER_NAME}' uses later rows, so it cannot infer {names[0]} "
            "row by row. Give the unknowns values, or use --filter bootstrap."
        )
    values = dict(zip(bound.parameters.names, problem.values.tolist(), strict=True))
    fixed = {name: values[name] for name in problem.unknowns if name not in names}
    sequential = SequentialPosterior(problem.assign_values(fixed), particle_count, run)
    settings = problem.build_filter_settings(particle_count, options.replicate_count, run.seed)
    states, warnings = _run_populations(sequential, settings, previous)
    terms = np.array([state["tables"]["terms"] for state in states])
    log_likelihoods = terms.sum(axis=1).tolist()
    pooled, ranks = (
        pool_replicates(log_likelihoods, terms, [0]),
        sequential.order.table_rows.argsort(),
    )
    tables = {
        name: pooled.average_tables([np.array(state["tables"][name]) for state in states])[ranks]
        for name in ("predicted", "filtered", "observations", "ess")
    }
    populations = [state["population"] for state in states]
    stored = _store_posterior(sequential, populations)
    if options.smooth:
        paths = draw_stored_paths(sequential.problem, stored, run)[0]
        tables["smoothed"] = compute_draw_statistics(np.concatenate(paths, axis=2))
    variance = np.mean([estimate_increment_variance(population) for population in populations])
    error = max(math.sqrt(variance / len(states)), pooled.standard_error or 0.0)
    means = [
        (sequential.posterior.to_point(each["particles"][POSITION_ROWS]) * each["weights"]).sum(1)
        for each in populations
    ]
    digests = compute_filter_digests(sequential.problem, bound.data, DIGEST_VERSION)
    model_state = {
        "posterior": stored,
        "populations": list(map(_serialise_state, states)),
        "digest": digests.complete,
        "digest_without_schedule": digests.without_schedule,
        "digest_version": DIGEST_VERSION,
    }
    steps = np.column_stack([pooled.terms[ranks], tables["ess"]])
    return StateEstimate(
        log_likelihood=pooled.log_likelihood,
        replicate_log_likelihoods=log_likelihoods,
        standard_error=error,
        filter_name=bound.filter_spec.name,
        particle_count=stored["n_particles"] if problem.is_likelihood_noisy else None,
        is_approximate=bound.filter_spec.name == BLOCK_FILTER_NAME,
        is_smoothed=options.smooth,
        parameters=dict(zip(names, np.mean(means, axis=0).tolist(), strict=True)),
        tables=_tabulate_states(problem, tables),
        steps=build_wide_table(bound.data, ["log_likelihood", "ess"], steps),
        warnings=problem.warnings + warnings + _list_warnings(problem, error),
        definition=_build_definition(problem, names),
        continuation=problem.build_continuation(model_state, settings),
    )


def _run_populations(
    sequential: SequentialPosterior, settings: FilterSettings, previous: Continuation | None
) -> tuple[list[poly.State], list[str]]:
    """Return each replicate's state after the last row, and warnings about what it continued."""
    problem, run, row_count = sequential.problem, sequential.run, len(sequential.order)
    model_state = previous.model_state if previous else {}
    stored, shared_count = (
        model_state.get("posterior", {}),
        _count_shared_rows(sequential, previous),
    )
    has_same_priors = stored and list(stored["priors"].items()) == [*format_priors(problem).items()]
    can_continue, is_stale = False, "tracks" in model_state
    if previous and "populations" in model_state:
        digests = compute_filter_digests(problem, previous.data, model_state["digest_version"])
        is_stale = not has_same_priors or settings != previous.filter_settings
        is_stale |= digests.without_schedule != model_state["digest_without_schedule"]
        can_continue = not is_stale and digests.complete == model_state["digest"]
    is_sampled = has_same_priors and "populations" not in model_state and not stored["warnings"]
    states = []
    for index in range(settings.replicate_count):
        report = run.make_reporter(f"filtering {index + 1}", row_count)
        if can_continue and shared_count:
            state = _restore_state(model_state["populations"][index])
        else:
            state = sequential.draw_initial_state(run.derive_key("population", index))
        if is_sampled and shared_count:
            state = sequential.advance_state(state, shared_count, report)
            state = sequential.adopt_draws(state, stored)
        states.append(sequential.advance_state(state, row_count, report))
    return states, [_RESTARTED_WARNING] * is_stale


def _count_shared_rows(sequential: SequentialPosterior, previous: Continuation | None) -> int:
    """Return the number of rows of `previous` if they are the first in time, or else 0."""
    counts = (
        {series.label: len(series.times) for series in previous.data.series} if previous else {}
    )
    expected = [counts.get(label, 0) for label in sequential.problem.bound.labels]
    is_prefix = sequential.order.count_series_rows(sum(expected)).tolist() == expected
    return sum(expected) if is_prefix else 0


def _serialise_state(state: poly.State) -> dict[str, Any]:
    """Return the stored form of a state of `SequentialPosterior`, whose keys are fixed."""
    population = state["population"]
    names = "particles", "particle_count", "key", *_STORED_FIELDS
    tables = {name: np.array(rows) for name, rows in state["tables"].items()}
    return {name: population[name] for name in names} | {"tables": tables}


def _restore_state(stored: Mapping[str, Any]) -> poly.State:
    """Return the state that `_serialise_state` stored, without sharing the arrays that change."""
    particles = stored["particles"].copy()
    arguments = len(particles[POSITION_ROWS]), stored["particle_count"], stored["key"]
    population = create_tempering_state(particles, *arguments)
    population |= {name: deepcopy(stored[name]) for name in _STORED_FIELDS}
    tables = {name: list(stored["tables"][name]) for name in TABLE_NAMES}
    return {"population": population, "row": len(tables["terms"]), "tables": tables}


def _store_posterior(
    sequential: SequentialPosterior, populations: list[poly.State]
) -> StoredPosterior:
    """Return equally weighted draws from the `populations` that have the most state particles."""
    problem, count = sequential.problem, max(each["particle_count"] for each in populations)
    populations = [each for each in populations if each["particle_count"] == count]
    draw_count = -(-STORED_DRAW_COUNT // len(populations))
    particles = np.hstack([resample_population(each, draw_count) for each in populations])
    positions = particles[POSITION_ROWS]
    return StoredPosterior(
        priors=format_priors(problem),
        points=sequential.posterior.to_point(positions).T,
        keys=get_keys(particles),
        n_particles=count if problem.is_likelihood_noisy else 1,
        log_likelihoods=particles[LOG_REFERENCE_ROW] - compute_normal_log_densities(positions.T),
        warnings=[],
        effort={"particles": sequential.particle_count, "iterations": None, "chains": None},
    )


def _tabulate_states(problem: ContinuousProblem, tables: dict[str, FloatArray]) -> StateTables:
    """Return the result's tables, from the statistics in `tables`."""
    bound, smoothed = problem.bound, tables.get("smoothed")
    keys = bound.data, bound.variables
    return StateTables(
        states=tabulate_means(*keys, tables.get("smoothed", tables["filtered"])),
        predicted_quantiles=tabulate_statistics(*keys, tables["predicted"]),
        filtered_quantiles=tabulate_statistics(*keys, tables["filtered"]),
        smoothed_quantiles=None if smoothed is None else tabulate_statistics(*keys, smoothed),
        observations=tabulate_predictions(bound, tables["observations"])
        if problem.can_observe
        else None,
    )


def _list_warnings(problem: ContinuousProblem, standard_error: float) -> list[str]:
    """Return warnings that the model is deterministic, or that the Monte Carlo error is large."""
    imprecision = (
        f"The log-likelihood has a standard error of {standard_error:.1f}, so the posterior of the "
        "unknowns is imprecise. Raise --replicates or --particles, or run `sample`."
    )
    warnings = [DETERMINISTIC_MODEL_WARNING] * (not problem.is_stochastic)
    return warnings + [imprecision] * (standard_error > _MAX_STANDARD_ERROR)


def _build_definition(problem: ContinuousProblem, names: list[str]) -> Any:
    """Return the model as it ran, in which the integrated `names` have no `value`."""
    parameters = problem.bound.parameters
    settings = parameters.build_settings(problem.values)
    for name in names:
        parameter, unknown = parameters.parameter_by_entry[name], parameters.unknowns[name]
        setting, unknown = settings[parameter], replace(unknown, value=None)
        if isinstance(setting, Mapping):
            settings[parameter] = {**setting, name[len(parameter) + 1 : -1]: unknown}
        else:
            settings[parameter] = unknown
    return problem.bound.system.build_model(settings)
