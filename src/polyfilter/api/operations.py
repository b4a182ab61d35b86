"""The computation of each verb, written once against the model protocol, and its result."""

from dataclasses import fields, replace
from typing import Any

from polyfilter.api.arguments import (
    VerbRequest,
    validate_count,
)
from polyfilter.api.pipeline import LoadedInputs, execute_request
from polyfilter.api.results import (
    CheckResult,
    FilterResult,
    FitResult,
    SampleResult,
    SimulateResult,
)
from polyfilter.api.sources import read_history
from polyfilter.execution.context import RunContext
from polyfilter.memory import require_memory
from polyfilter.protocols.model import Estimator, Sampler
from polyfilter.protocols.options import (
    FitOptions,
    SampleOptions,
    SimulateOptions,
    StateOptions,
)
from polyfilter.protocols.outputs import Profiles, StateOutput
from polyfilter.registry import MethodKind, select_method
lazy from polyfilter.inference.profile_intervals import compute_profiles
lazy from polyfilter.scoring.autoregression import fit_benchmark

_MIN_TASK_BYTES = 1_000


def run_check(request: VerbRequest) -> CheckResult:
    """Validate and describe the model and any data of `request`."""

    def compute(inputs: LoadedInputs, _: RunContext) -> CheckResult:
        """Validate the loaded model and data, and return their description as a `CheckResult`."""
        family, data = inputs.family, inputs.data
        description = family.describe_model(data, inputs.assignments)
        return CheckResult(
            family=family.name,
            variables=description.variables,
            unknowns=description.unknowns,
            hidden=description.hidden_variables,
            series=len(data.series) if data else None,
            rows=sum(len(series.times) for series in data.series) if data else None,
            warnings=description.warnings,
            model=family.definition,
        )

    return execute_request(CheckResult, request, {}, compute)


def run_simulate(
    request: VerbRequest,
    steps: int | None,
    series: int | None,
    interval: float | None,
    deterministic: bool,
) -> SimulateResult:
    """Draw `series` series of `steps` rows from the model of `request`."""
    counts = validate_count("steps", steps), validate_count("series", series)
    options = SimulateOptions(*counts, interval, deterministic)

    def compute(inputs: LoadedInputs, run: RunContext) -> SimulateResult:
        """Simulate the loaded model, and return its data and states as a `SimulateResult`."""
        history = read_history(inputs.family)
        dated_options = replace(options, origin=history.origin) if history else options
        simulation = inputs.family.simulate_series(dated_options, inputs.assignments, run)
        return SimulateResult(
            seed=run.seed,
            step=simulation.step,
            data=simulation.data,
            states=simulation.states,
            warnings=simulation.warnings,
            model=simulation.definition,
        )

    settings = {
        "steps": steps,
        "series": series,
        "interval": interval,
        "deterministic": deterministic,
    }
    return execute_request(SimulateResult, request, settings, compute)


def run_filter(request: VerbRequest, replicates: int, smooth: bool) -> FilterResult:
    """Estimate the hidden states and the log-likelihood, from `replicates` runs."""
    replicate_count = _validate_task_count("replicates", replicates) or 1

    def compute(inputs: LoadedInputs, run: RunContext) -> FilterResult:
        """Filter or smooth the loaded data, and return the states as a `FilterResult`."""
        options = StateOptions(inputs.inherit_replicate_count(replicate_count), smooth)
        estimate = inputs.bind_model().estimate_states(options, run)
        return FilterResult(
            **collect_state_fields(estimate, run),
            log_likelihood=estimate.log_likelihood,
            replicates=estimate.replicate_log_likelihoods,
            standard_error=estimate.standard_error,
            approximate=estimate.is_approximate,
            smoothed=estimate.is_smoothed,
            parameters=estimate.parameters,
        )

    settings = {"replicates": replicates, "smooth": smooth, "from": request.inputs.previous_result}
    return execute_request(FilterResult, request, settings, compute)


def run_fit(request: VerbRequest, method: str, budget: int | None, profile: bool) -> FitResult:
    """Maximise the likelihood by the registered `method`, then filter at the estimate."""
    options = FitOptions(method, validate_count("budget", budget), profile)

    def compute(inputs: LoadedInputs, run: RunContext) -> FitResult:
        """Estimate the unknowns and any profile intervals, and return them as a `FitResult`."""
        model = inputs.bind_model()
        entry = select_method(MethodKind.ESTIMATOR, method, model.capabilities)
        if model.has_search_space:
            estimator: Estimator = entry.load_implementation()
            estimate = estimator.estimate_parameters(model, options, run)
        else:
            estimate = model.estimate_without_search(run)
        summary, profiles = model.summarise_estimate(estimate, run), Profiles()
        if profile:
            profiles = compute_profiles(model.prepare_profile(estimate, run), run)
            summary = replace(summary, warnings=summary.warnings + profiles.warnings)
        convergence = estimate.convergence
        benchmark = fit_benchmark(summary.tables.observations)
        return FitResult(
            **collect_state_fields(summary, run),
            log_likelihood=summary.log_likelihood,
            benchmark_log_likelihood=benchmark.log_likelihood if benchmark else None,
            approximate=summary.is_approximate,
            edges=summary.edges,
            undecided=summary.undecided_edges,
            parameters=summary.parameters,
            passes=summary.pass_count + profiles.pass_count,
            evaluations=len(estimate.trace.values),
            method=estimate.method,
            converged=convergence.is_converged if convergence else None,
            starts=convergence.start_count if convergence else None,
            agreeing_starts=convergence.agreeing_count if convergence else None,
            standard_errors=estimate.standard_errors,
            trace=summary.trace,
            intervals=profiles.intervals,
            profile=profiles.table,
        )

    settings = {"method": method, "budget": budget, "profile": profile}
    return execute_request(FitResult, request, settings, compute)


def run_sample(
    request: VerbRequest, method: str, iterations: int | None, chains: int | None
) -> SampleResult:
    """Sample the posterior by the registered `method`."""
    counts = validate_count("iterations", iterations), _validate_task_count("chains", chains)
    options = SampleOptions(method, *counts)

    def compute(inputs: LoadedInputs, run: RunContext) -> SampleResult:
        """Run the selected sampler on the loaded inputs, and return a `SampleResult`."""
        model = inputs.bind_model()
        entry = select_method(MethodKind.SAMPLER, method, model.capabilities)
        sampler: Sampler = entry.load_implementation()
        posterior = sampler.sample_posterior(model, options, run)
        return SampleResult(
            **collect_state_fields(posterior, run),
            edges=posterior.edges,
            parameters=posterior.parameters,
            converged=posterior.is_converged,
            method=posterior.method,
            chains=posterior.chain_count,
            iterations=posterior.iteration_count,
            acceptance=posterior.acceptance_rate,
            log_evidence=posterior.log_evidence,
            log_evidence_error=posterior.log_evidence_error,
            draws=posterior.draws,
            edge_table=posterior.edge_table,
            paths=posterior.paths,
        )

    settings = {"iterations": iterations, "chains": chains, "method": method}
    return execute_request(SampleResult, request, settings, compute)


def _validate_task_count(name: str, value: object) -> int | None:
    """Return `value` as a positive `int` or None, after checking that so many tasks fit in RAM."""
    count = validate_count(name, value)
    if count:
        require_memory(_MIN_TASK_BYTES * count, f"{count:,} {name}", "Ask for fewer.")
    return count


def collect_state_fields(output: StateOutput, run: RunContext) -> dict[str, Any]:
    """Return the fields that every `StatesResult` takes from `output`."""
    tables = {field.name: getattr(output.tables, field.name) for field in fields(output.tables)}
    if output.steps is not None:
        tables["steps"] = output.steps
    return tables | {
        "seed": run.seed,
        "filter": output.filter_name,
        "particles": output.particle_count,
        "warnings": output.warnings,
        "model": output.definition,
        "continuation": output.continuation,
    }
