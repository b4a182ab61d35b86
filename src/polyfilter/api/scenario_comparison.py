"""The computation of `scenarios`: paired paths of each intervention, and their tables."""

from datetime import datetime, timedelta
from functools import partial
from numbers import Integral

import numpy as np

from polyfilter.api.arguments import VerbRequest, validate_count
from polyfilter.api.pipeline import LoadedInputs, execute_request
from polyfilter.api.results import ScenariosResult
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.parameter_draws import draw_from_priors
from polyfilter.continuous.simulation import build_simulation_problem
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.io.scenario_file import ScenarioSource, read_scenarios
from polyfilter.protocols.options import DEFAULT_HORIZON, SimulateOptions
from polyfilter.protocols.tables import build_measured_table
from polyfilter.stockflow.family import StockFlowFamily
from polyfilter.stockflow.scenarios import tables
from polyfilter.stockflow.scenarios.interventions import Intervention
from polyfilter.stockflow.scenarios.simulation import FIXED_FILTER_COUNT, simulate_scenarios


def run_scenarios(
    request: VerbRequest, plan: ScenarioSource, horizon: int | None
) -> ScenariosResult:
    """Compare the scenarios of `plan` with the baseline, to `horizon` intervals after any data."""
    has_data = request.inputs.data is not None
    if request.inputs.previous_result is not None and not has_data:
        raise InputError("--from needs DATA. Give the table that the result was computed from.")
    is_past_only = has_data and isinstance(horizon, Integral) and horizon == 0
    row_count = 0 if is_past_only else validate_count("horizon", horizon)
    scenarios = read_scenarios(plan)

    def compute(inputs: LoadedInputs, run: RunContext) -> ScenariosResult:
        """Simulate the scenarios of the loaded model, and return a `ScenariosResult`."""
        family = inputs.family
        if not isinstance(family, StockFlowFamily):
            raise InputError(
                "scenarios needs a stock-and-flow model. For any other, use forecast --change."
            )
        interval_count = None
        if inputs.data is None:
            options = SimulateOptions(row_count, None, None, False)
            problem = build_simulation_problem(family.system, options, inputs.assignments)
            find_draws = partial(draw_from_priors, problem, run)
        else:
            model = family.bind_data(
                inputs.data, inputs.assignments, inputs.filter_options, inputs.previous
            )
            problem, interval_count = (
                model.problem,
                DEFAULT_HORIZON if row_count is None else row_count,
            )
            find_draws = partial(model.find_parameter_draws, run, FIXED_FILTER_COUNT)
        convert_time = partial(_convert_time, problem.bound)
        paths = simulate_scenarios(
            problem.bound, scenarios, convert_time, interval_count, find_draws, run
        )
        definition = problem.definition
        effects = tables.tabulate_effects(paths, definition)
        return ScenariosResult(
            seed=run.seed,
            horizon=problem.row_count // len(problem.bound.labels)
            if interval_count is None
            else interval_count,
            members=paths.member_count,
            path_count=paths.values.shape[-1],
            total_differences=tables.summarise_totals(effects),
            states=tables.tabulate_baseline_means(paths),
            measured=build_measured_table(inputs.data) if inputs.data else None,
            trajectories=tables.tabulate_by_row(paths, definition, subtracts_baseline=False),
            differences=tables.tabulate_by_row(paths, definition, subtracts_baseline=True),
            effects=effects,
            warnings=problem.warnings + paths.warnings,
            model=definition,
        )

    described = {
        name: "; ".join(_describe_intervention(entry) for entry in entries)
        for name, entries in scenarios.items()
    }
    settings = {"plan": described, "horizon": horizon, "from": request.inputs.previous_result}
    return execute_request(ScenariosResult, request, settings, compute)


def _describe_intervention(intervention: Intervention) -> str:
    """Return the changes and times of `intervention` as text, for a result's provenance."""
    text = ", ".join(f"{name} = {formula}" for name, formula in intervention.changes.items())
    times = {"from": intervention.start, "until": intervention.end}
    return text + "".join(f" {word} {time}" for word, time in times.items() if time is not None)


def _convert_time(bound: BoundModel, intervention: Intervention, key: str) -> float | None:
    """Return the time `key` of `intervention`, if it has it, on the scale of the timelines."""
    label, origin = getattr(intervention, key), bound.timelines[0].rows.mapping.origin
    if label is None:
        return None
    if isinstance(label, datetime) != (origin is not None):
        example = bound.data.format_time(bound.data.series[0].times[-1])
        raise InputError(
            f"{intervention.location}: {key} must be a time like the rows', such as {example}."
        )
    if origin is not None:
        return float((label - origin) / timedelta(days=1))
    if bound.data.numbering is not None:
        # A numbered period is an interval that ends at its row.
        return float(bound.data.numbering.to_times(np.array([label]))[0]) - 1
    return float(label)
