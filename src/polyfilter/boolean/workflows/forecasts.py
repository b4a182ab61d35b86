"""`forecast` for Boolean networks: the filter, run past the data under the changed model."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.boolean.evidence import LOG_OFFSET_COLUMN, TRANSITION_TABLE_COLUMN, NetworkEvidence
from polyfilter.boolean.problem import NetworkProblem
from polyfilter.boolean.problem_builder import build_network_problem
from polyfilter.boolean.settings import KNOWN_GROUP_INDEX, NetworkParameterValues
from polyfilter.boolean.simulation import simulate_measurements
from polyfilter.boolean.states.filter_runner import (
    NetworkFilterSettings,
    estimate_filter_step_cost,
    run_network_filter_pass,
)
from polyfilter.boolean.states.filter_selection import select_network_filter
from polyfilter.boolean.workflows.assignments import apply_assignments
from polyfilter.boolean.workflows.inputs import NetworkInputs
from polyfilter.boolean.workflows.state_estimation import estimate_omitted_values, run_replicates
from polyfilter.boolean.workflows.stored_candidates import SpecifiedNetwork, load_candidates
from polyfilter.boolean.workflows.summaries import build_state_tables, list_input_warnings
from polyfilter.dataset import Dataset, replace_with_empty_rows
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.memory import require_memory
from polyfilter.protocols.options import FilterOptions, ForecastOptions, SampleOptions
from polyfilter.protocols.outputs import Forecast
from polyfilter.protocols.tables import build_quantile_table, build_wide_table
lazy from polyfilter.boolean.workflows.gibbs_sampling import sample_network

_MEASUREMENT_DRAW_COUNT = 2_000
_FORECAST_NANOSECONDS = 5e9


@dataclass(frozen=True)
class _Scenario:
    """The `original` and the `changed` model, over the data and the rows that are `is_future`."""

    original: NetworkProblem
    changed: NetworkProblem
    is_future: BoolArray

    def apply_changes(self, values: NetworkParameterValues) -> NetworkParameterValues:
        """Return `values`, overridden by those that the changed model states."""
        result = {}
        for name, parameter in self.changed.parameters.items():
            is_stated = (parameter.group_indices == KNOWN_GROUP_INDEX) & ~np.isnan(parameter.values)
            previous = values.get(name, values.get("sd", parameter.values))
            result[name] = np.where(is_stated, parameter.values, previous)
        if self.changed.model.update is None:
            result["update"] = values["update"]
        return result

    def build_evidence(self, values: NetworkParameterValues) -> NetworkEvidence:
        """Return the filter's transition tables and log-densities for past and future steps.

        Future steps have no measurements, and use the changed model's transitions.
        """
        past, schedule = self.original.get_evidence(values), self.original.schedule
        horizon = self.is_future.sum() // len(schedule.series_start_steps)
        last_rows = (
            np.append(self.original.first_row_indices[1:], len(self.is_future)) - 1 - horizon
        )
        last_steps = schedule.step_index_by_row[last_rows]
        is_future = np.arange(schedule.n_steps) > last_steps[schedule.series_index_by_step]
        regimes = self.changed.regimes.regime_index_by_step[is_future]
        tape = past.tape.copy()
        tape[is_future, LOG_OFFSET_COLUMN:] = 0.0
        tape[is_future, TRANSITION_TABLE_COLUMN] = len(past.transition_tables) + regimes
        tables = self.changed.build_transition_tables(self.apply_changes(values))
        return NetworkEvidence(tape, np.concatenate([past.transition_tables, tables]))


def forecast_states(inputs: NetworkInputs, options: ForecastOptions, run: RunContext) -> Forecast:
    """Predict genes and measurements, averaged over the posterior if anything is unknown."""
    if options.needs_paths:
        raise InputError(
            "A network's forecast has a distribution for each row, and no sample paths. Omit "
            "--paths, --threshold and --since."
        )
    levels = options.quantile_levels or QUANTILE_LEVELS
    problem, horizon, requested = inputs.problem, options.horizon, inputs.requested_filter
    width = len(problem.data.series) * len(problem.genes)
    byte_count = 80.0 * _MEASUREMENT_DRAW_COUNT * (width + horizon) + 200.0 * width * horizon
    require_memory(byte_count, "This forecast", "Shorten --horizon.")
    future = _build_future_rows(problem, horizon)
    scenario = _build_scenario(problem, future, options)
    networks, warnings = _collect_networks(inputs, run)
    filtered = run_replicates(problem, networks[0], requested, 1, run)
    if not filtered.is_possible:
        raise InputError(f"There is nothing to forecast from. {filtered.warnings[0]}")
    (dynamics, values), settings = networks[0], filtered.settings
    evidence = scenario.build_evidence(values)
    if settings.name == "exact" and evidence.has_asynchronous_updates:
        # A change of `update` can put the exact filter beyond its budget.
        settings = select_network_filter(requested, dynamics, evidence, run.derive_key("pilot"))[0]
    cost = len(evidence.tape) * estimate_filter_step_cost(settings, dynamics, evidence)
    networks = networks[:: 1 + int(len(networks) * cost / _FORECAST_NANOSECONDS)]
    require_memory(32.0 * len(networks) * width * horizon, "This forecast", "Shorten --horizon.")
    predict = partial(_predict_network, scenario, networks, settings, run)
    on_probabilities, means, draws = zip(*run.map_tasks(predict, range(len(networks))), strict=True)
    is_measured = ~np.isnan(np.mean(means, axis=(0, 1)))
    names = [problem.genes[index] for index in np.flatnonzero(is_measured)]
    quantiles = _compute_mixture_quantiles(
        np.array(on_probabilities)[..., is_measured], np.array(draws)[..., is_measured], levels
    )
    mean = np.mean(means, axis=0)[:, is_measured]
    return Forecast(
        tables=replace(
            build_state_tables(future, problem.genes, np.mean(on_probabilities, axis=0)),
            observations=build_quantile_table(future, names, mean, levels, quantiles),
        ),
        filter_name=settings.name,
        particle_count=settings.n_particles,
        draw_count=len(networks),
        warnings=warnings + filtered.warnings,
        definition=problem.model,
        past_states=build_wide_table(problem.data, problem.genes, filtered.on_probabilities),
    )


def _build_future_rows(problem: NetworkProblem, horizon: int) -> Dataset:
    """Return `horizon` empty rows after each series, spaced by the median interval."""
    data, step = problem.data, problem.schedule.step_duration
    gaps = np.concatenate([np.diff(series.times) for series in data.series])
    interval = step * max(round(float(np.median(gaps)) / step), 1) if len(gaps) else step
    offsets = interval * np.arange(1, horizon + 1)
    times = {series.label: series.times[-1] + offsets for series in data.series}
    return replace_with_empty_rows(data, times)


def _build_scenario(
    problem: NetworkProblem, future: Dataset, options: ForecastOptions
) -> _Scenario:
    """Bind the model, with and without `options.changes`, to the data followed by `future`."""
    pairs = zip(problem.data.series, future.series, strict=True)
    data = replace(future, series=tuple(past.concatenate_rows(rows) for past, rows in pairs))
    time = replace(problem.model.time, step=problem.schedule.step_duration)
    model = replace(problem.model, time=time)
    original = build_network_problem(model, data)
    changed = build_network_problem(
        apply_assignments(model, options.changes, "--change", data), data
    )
    if changed.network != original.network:
        raise InputError("--change: rules cannot change midway. Clamp a gene, or change a setting.")
    lengths = [len(series.times) for series in data.series]
    is_future = np.concatenate(
        [np.arange(length) >= length - options.horizon for length in lengths]
    )
    return _Scenario(original, changed, is_future)


def _collect_networks(
    inputs: NetworkInputs, run: RunContext
) -> tuple[list[SpecifiedNetwork], list[str]]:
    """Return the rules and parameter values to forecast with, and any warnings.

    They come from a continued posterior, or are new posterior draws if the model has unknown edges
    or priors. Otherwise they are those of the continued result, or one EM estimate.
    """
    problem, previous, warnings = (
        inputs.problem,
        inputs.previous,
        list_input_warnings(inputs.problem),
    )
    has_priors = any(any(parameter.priors) for parameter in problem.parameters.values())
    networks = load_candidates(problem, previous.model_state) if previous else []
    if len(networks) < 2 and (problem.model.unknown or has_priors):
        unfiltered = replace(inputs, filter_options=FilterOptions())
        posterior = sample_network(unfiltered, SampleOptions("gibbs"), run)
        assert posterior.continuation is not None
        return load_candidates(problem, posterior.continuation.model_state), posterior.warnings
    return networks or [estimate_omitted_values(problem, run)], warnings


def _predict_network(
    scenario: _Scenario,
    networks: list[SpecifiedNetwork],
    settings: NetworkFilterSettings,
    run: RunContext,
    index: int,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the future on-probabilities and mean measurements under network `index`.

    Also return draws (2, draws, series, genes) of a measurement when off and when on.
    """
    run.make_reporter("forecasting", len(networks))(index)
    (dynamics, values), changed, is_future = networks[index], scenario.changed, scenario.is_future
    changed_values, evidence = scenario.apply_changes(values), scenario.build_evidence(values)
    key = run.derive_key("forecast", index)
    output = run_network_filter_pass(settings, dynamics, evidence, key, record_states=True)
    future_steps = scenario.original.schedule.step_index_by_row[is_future]
    on_probabilities = output.on_probabilities[future_steps]
    future = changed.select_rows(np.flatnonzero(is_future))
    off_mean, on_mean = (
        future.compute_distribution_arguments(changed_values, is_on)[0] for is_on in (False, True)
    )
    last_rows = changed.select_rows(np.append(changed.first_row_indices[1:], len(is_future)) - 1)
    draw_count = _MEASUREMENT_DRAW_COUNT // len(networks) + 1
    states = np.zeros((2, draw_count, *last_rows.measurements.shape), np.uint8)
    states[1] = 1
    draws = simulate_measurements(
        last_rows, changed_values, states, run.derive_key("measure", index)
    )
    return on_probabilities, off_mean + on_probabilities * (on_mean - off_mean), draws


def _compute_mixture_quantiles(
    on_probabilities: FloatArray, draws: FloatArray, levels: tuple[float, ...]
) -> FloatArray:
    """Return the measurements' quantiles (levels, rows, genes), over networks and states.

    Only the probability of being on changes from row to row, so the same `draws` are reweighted.
    """
    network_count, _, draw_count, series_count, gene_count = draws.shape
    horizon = on_probabilities.shape[1] // series_count
    on = on_probabilities.reshape(network_count, series_count, horizon, gene_count)
    weights = np.stack([1 - on, on], axis=1).reshape(2 * network_count, *on.shape[1:])
    weights /= network_count * draw_count
    draws = draws.reshape(len(weights) * draw_count, series_count, gene_count)
    quantiles = np.empty((len(levels), *on.shape[1:]))
    for series, gene in np.ndindex(series_count, gene_count):
        order = draws[:, series, gene].argsort()
        cumulative = weights[:, series, :, gene].T.take(order // draw_count, axis=1).cumsum(axis=1)
        ranks = np.array([row.searchsorted(levels) for row in cumulative])
        quantiles[:, series, :, gene] = draws[order[ranks.T], series, gene]
    return quantiles.reshape(len(levels), series_count * horizon, gene_count)
