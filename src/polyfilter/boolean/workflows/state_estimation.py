"""`filter` for Boolean networks."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.boolean.evidence import NetworkEvidence
from polyfilter.boolean.fitting.expectation_maximisation import estimate_continuous_parameters
from polyfilter.boolean.fitting.initial_values import estimate_initial_values
from polyfilter.boolean.fitting.likelihood import NetworkCandidate
from polyfilter.boolean.fitting.parameter_updates import build_parameter_updaters
from polyfilter.boolean.problem import NetworkProblem
from polyfilter.boolean.rules.open_rules import build_open_rules
from polyfilter.boolean.states.checkpoints import NetworkFilterCheckpoint, extract_checkpoint
from polyfilter.boolean.states.diagnosis import diagnose_filter_output
from polyfilter.boolean.states.filter_runner import (
    NetworkDynamics,
    NetworkFilterOutput,
    NetworkFilterSettings,
    run_network_filter_pass,
)
from polyfilter.boolean.states.filter_selection import select_network_filter
from polyfilter.boolean.states.pass_store import FilterPassStore
from polyfilter.boolean.states.smoothers import smooth_network_states
from polyfilter.boolean.workflows.inputs import NetworkInputs
from polyfilter.boolean.workflows.stored_candidates import (
    SpecifiedNetwork,
    load_candidates,
    serialise_candidates,
)
from polyfilter.boolean.workflows.summaries import (
    build_state_tables,
    compute_expected_errors,
    label_estimates,
    list_input_warnings,
)
from polyfilter.execution.context import RunContext
from polyfilter.filters.likelihood_error import (
    compute_standard_error,
    estimate_variance,
    pool_variances,
)
from polyfilter.filters.replicates import (
    PooledReplicates,
    list_degeneracy_warnings,
    pool_replicates,
)
from polyfilter.protocols.continuation import FilterSettings
from polyfilter.protocols.options import StateOptions
from polyfilter.protocols.outputs import StateEstimate
from polyfilter.protocols.tables import build_wide_table

_SMOOTHING_SITE_COUNT = 3e6
_MIN_PATH_COUNT, _MAX_PATH_COUNT = 16, 1_000


@dataclass(frozen=True)
class NetworkReplicates:
    """The replicates of the filter `settings`, pooled by row up to any impossible row."""

    settings: NetworkFilterSettings
    log_likelihoods: list[float]
    pooled: PooledReplicates
    on_probabilities: FloatArray
    ess: FloatArray
    pass_count: int
    warnings: list[str]

    @property
    def is_possible(self) -> bool:
        """Whether the data have a positive likelihood."""
        return self.pooled.log_likelihood > -math.inf


class _ReplicateTask(NamedTuple):
    """One replicate's number and random key, and any checkpoint from which it resumes."""

    replicate_index: int
    key: int
    checkpoint: NetworkFilterCheckpoint | None


def estimate_states(inputs: NetworkInputs, options: StateOptions, run: RunContext) -> StateEstimate:
    """Filter or smooth the genes. The filter resumes from a continued result where it can.

    The values of a continued fit or posterior are kept. Those that a filter estimated are
    estimated again, from all the rows, and the earlier rows are filtered again if they change.
    """
    problem, previous = inputs.problem, inputs.previous
    build_open_rules(problem)  # Validates the unknown edges.
    updaters = build_parameter_updaters(problem, refit=False)
    if previous and not previous.model_state.get("estimated"):
        network = load_candidates(problem, previous.model_state)[0]
        model_state = {**previous.model_state, "estimated": False}
    else:
        network = estimate_omitted_values(problem, run)
        candidates = [NetworkCandidate((), network[1])]
        model_state = serialise_candidates(problem, [], updaters, candidates) | {"estimated": True}
    previous_passes = previous.model_state.get("filter_passes") if previous else None
    store = FilterPassStore(network[0], problem.get_evidence(network[1]), previous_passes)
    result = run_replicates(
        problem, network, inputs.requested_filter, options.replicate_count, run, store
    )
    model_state["filter_passes"] = store.serialise_passes()
    is_smoothed, probabilities = options.smooth and result.is_possible, result.on_probabilities
    if is_smoothed:
        probabilities = _smooth_states(problem, network, result, run)
    errors = compute_expected_errors(probabilities)
    steps = {"log_likelihood": result.pooled.terms, "expected_error": errors}
    if result.settings.uses_particles:
        steps["ess"] = result.ess
    stored_options = replace(inputs.filter_options, custom_builder=None)
    settings = FilterSettings(stored_options, options.replicate_count, run.seed)
    return StateEstimate(
        log_likelihood=result.pooled.log_likelihood,
        replicate_log_likelihoods=result.log_likelihoods,
        standard_error=0.0 if result.settings.name == "exact" else result.pooled.standard_error,
        is_approximate=result.settings.name == "factorised",
        is_smoothed=is_smoothed,
        filter_name=result.settings.name,
        particle_count=result.settings.n_particles,
        parameters=label_estimates(updaters, network[1]),
        tables=build_state_tables(problem.data, problem.genes, probabilities),
        steps=build_wide_table(problem.data, list(steps), np.column_stack(list(steps.values()))),
        warnings=list_input_warnings(problem) + result.warnings,
        definition=problem.model,
        continuation=inputs.build_continuation(model_state, settings),
    )


def estimate_omitted_values(problem: NetworkProblem, run: RunContext) -> SpecifiedNetwork:
    """Return the model's rules, with every parameter that has no value estimated under them."""
    dynamics = NetworkDynamics(problem.network.rules)
    updaters = build_parameter_updaters(problem, refit=False)
    start, key = estimate_initial_values(problem, updaters), run.derive_key("estimate")
    return dynamics, estimate_continuous_parameters(problem, dynamics, updaters, start, key).values


def run_replicates(
    problem: NetworkProblem,
    network: SpecifiedNetwork,
    requested: NetworkFilterSettings,
    replicate_count: int,
    run: RunContext,
    store: FilterPassStore | None = None,
) -> NetworkReplicates:
    """Run the `requested` filter `replicate_count` times, or once if it is deterministic.

    The passes resume from any checkpoints in `store`, and add their checkpoints to it.
    """
    dynamics, values = network
    evidence, row_steps = problem.get_evidence(values), problem.schedule.step_index_by_row
    pilot_key = run.derive_key("pilot")
    settings, pilot_count = select_network_filter(requested, dynamics, evidence, pilot_key, store)
    run_count = replicate_count if settings.uses_particles else 1
    keys = [run.derive_key("replicate", index) for index in range(run_count)]
    tasks = [
        _ReplicateTask(index, key, store.find_checkpoint(settings, key) if store else None)
        for index, key in enumerate(keys)
    ]
    keeps_checkpoint = store is not None and store.can_store(settings, run_count)
    run_task = partial(
        _run_replicate, problem, network, evidence, settings, run_count, keeps_checkpoint, run
    )
    outputs, diagnoses, checkpoints = zip(*run.map_tasks(run_task, tasks), strict=True)
    for key, checkpoint in zip(keys, checkpoints, strict=True):
        if store and checkpoint:
            store.add_checkpoint(settings, key, checkpoint)
    log_likelihoods = [output.log_likelihood for output in outputs]
    terms = np.full((run_count, len(evidence.tape)), math.nan)
    for replicate_terms, output in zip(terms, outputs, strict=True):
        replicate_terms[: len(output.ess)] = output.log_likelihood_increments
    pooled = pool_replicates(log_likelihoods, terms, problem.schedule.series_start_steps, row_steps)
    particle_count = settings.n_particles or 0
    if particle_count > 1 and pooled.standard_error is None and pooled.log_likelihood > -math.inf:
        variances = [
            [estimate_variance(output.state.get("error_tracker"), output.ess, particle_count)]
            for output in outputs
        ]
        error = compute_standard_error(pool_variances(np.array(variances)))
        pooled = replace(pooled, standard_error=error)

    def average_by_row(tables: list[FloatArray]) -> FloatArray:
        """Return the mean over replicates of the per-step `tables`, at the rows of data."""
        return pooled.average_tables([table[row_steps[row_steps < len(table)]] for table in tables])

    ess = average_by_row([output.ess for output in outputs])
    warnings: list[str] = diagnoses[pooled.segments[-1][1][0]]
    if settings.n_particles and pooled.log_likelihood > -math.inf:
        alternative = "factorised" if settings.name == "adapted" else "adapted"
        warnings = list_degeneracy_warnings(
            pooled,
            log_likelihoods,
            ess,
            settings.n_particles,
            lambda row: problem.describe_step(int(row_steps[row])),
            f"Raise --particles, or use --filter {alternative}.",
        )
    if requested.n_particles and not settings.uses_particles:
        warnings = [*warnings, f"The {settings.name} filter needs no particles, so none were used."]
    return NetworkReplicates(
        settings,
        log_likelihoods * (replicate_count // run_count),
        pooled,
        average_by_row([output.on_probabilities for output in outputs]),
        ess,
        pilot_count + run_count,
        warnings,
    )


def _run_replicate(
    problem: NetworkProblem,
    network: SpecifiedNetwork,
    evidence: NetworkEvidence,
    settings: NetworkFilterSettings,
    run_count: int,
    keeps_checkpoint: bool,
    run: RunContext,
    task: _ReplicateTask,
) -> tuple[NetworkFilterOutput, list[str], NetworkFilterCheckpoint | None]:
    """Return the output of one of `run_count` replicates, its warnings and its new checkpoint."""
    (dynamics, values), (index, key, checkpoint) = network, task
    step_count = len(evidence.tape) - (checkpoint["step_count"] if checkpoint else 0)
    execution = run.make_filter_execution(f"filtering {index + 1}", step_count, run_count)
    output = run_network_filter_pass(
        settings,
        dynamics,
        evidence,
        key,
        record_states=True,
        execution=execution,
        checkpoint=checkpoint,
    )
    warnings = diagnose_filter_output(problem, values, settings, dynamics, key, output)
    new_checkpoint = extract_checkpoint(output.state) if keeps_checkpoint else None
    return output.drop_particles(), warnings, new_checkpoint


def _smooth_states(
    problem: NetworkProblem, network: SpecifiedNetwork, result: NetworkReplicates, run: RunContext
) -> FloatArray:
    """Return each gene's probability of being on (rows, genes), given all the data."""
    dynamics, evidence = network[0], problem.get_evidence(network[1])
    site_count = len(evidence.tape) * evidence.n_genes
    path_count = int(np.clip(_SMOOTHING_SITE_COUNT / site_count, _MIN_PATH_COUNT, _MAX_PATH_COUNT))
    path_count *= result.settings.name != "exact"
    # The key of the best replicate, whose particles are known to survive.
    key = run.derive_key("replicate", int(np.argmax(result.log_likelihoods)))
    smoothed = smooth_network_states(result.settings, dynamics, evidence, key, path_count)
    return smoothed.on_probabilities[problem.schedule.step_index_by_row]
