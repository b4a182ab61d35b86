"""The plain-text summary of a result that a command prints."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from polyfilter.api.results import (
    BacktestResult,
    CheckResult,
    CompareResult,
    EnsembleResult,
    FilterResult,
    FitResult,
    ForecastResult,
    Result,
    SampleResult,
    ScenariosResult,
    SimulateResult,
    StatesResult,
)
from polyfilter.cli.terminal import escape_control_characters, print_file_content, print_lines
from polyfilter.errors import format_truncated_list
from polyfilter.io.tables.writer import format_csv
from polyfilter.report.backtest_text import summarise_backtest
from polyfilter.report.comparison_text import format_score, summarise_comparison
from polyfilter.report.control_constants import omit_control_constants
from polyfilter.report.network_analysis_text import MAIN_TABLE_NAMES, summarise_network_analysis
from polyfilter.report.phrases import (
    EDGE_EFFECTS,
    describe_check,
    describe_search_convergence,
    describe_simulation,
    format_assignments,
    format_log_likelihood,
)
from polyfilter.report.scenario_effects import select_main_effects

_MAX_LINE_COUNT, _MAX_QUANTILE_COUNT, _MAX_NOWCAST_ROW_COUNT = 40, 6, 7


def print_result(result: Result, output_directory: Path | None) -> None:
    """Print a text summary of `result`, or the CSV of a simulation without `output_directory`."""
    if isinstance(result, SimulateResult) and output_directory is None:
        has_observations = getattr(result.model, "observations", True)
        print_file_content(format_csv(result.data if has_observations else result.states))
    else:
        print_lines(_describe_result(result, output_directory))


def _describe_result(result: Result, output_directory: Path | None) -> Iterator[str]:
    """Yield the lines that summarise `result`, and then its seed and where it was saved."""
    match result:
        case CheckResult():
            yield f"The model is valid. Variables: {_format_names(result.variables)}"
            yield from describe_check(result.summary, _format_names)
            return
        case SimulateResult():
            yield describe_simulation(len(result.data))
        case FilterResult():
            yield from _describe_filter(result)
            yield from _describe_final_states(result)
        case FitResult():
            yield from _describe_fit(result)
        case SampleResult():
            yield from _describe_posterior(result)
            yield from _describe_final_states(result)
        case BacktestResult():
            yield from _describe_backtest(result)
        case CompareResult():
            yield from summarise_comparison(result.summary)
            table = result.comparison.dropna(axis=1, how="all").set_index("model")
            yield from _format_table(table.map(format_score).reset_index())
        case ScenariosResult():
            yield "Differences from the baseline, since each scenario starts:"
            effects = select_main_effects(result.effects, result.model)
            yield from _format_table(
                effects.drop(columns=["value", "sd", "q5", "q25", "q50", "q75", "q95"])
            )
        case _ if result.verb in MAIN_TABLE_NAMES:
            yield from summarise_network_analysis(result.verb, result.summary)
            if len(table := result.tables[MAIN_TABLE_NAMES[result.verb]]):
                yield from _format_table(table)
        case ForecastResult():
            yield "Forecast observations:"
            yield from _format_forecast_table(result.observations)
    if isinstance(result, StatesResult) and result.nowcast is not None and len(result.nowcast):
        yield "Nowcast of the final values:"
        yield from _format_quantile_table(result.nowcast.tail(_MAX_NOWCAST_ROW_COUNT))
    if step := getattr(result, "step", None):
        yield f"Step {step:.4g}, chosen by error control"
    saved = f"Saved in {output_directory}." if output_directory else "Add --out DIR to save tables."
    yield f"Seed {result.summary['seed']}. {saved}"


def _describe_likelihood(result: FilterResult | FitResult) -> str:
    """Return the line with the log-likelihood and the filter that estimated it."""
    particles = f", {result.particles:,} particles" if result.particles else ""
    value = format_log_likelihood(result.log_likelihood, result.summary, ".4f")
    return f"Log-likelihood {value} ({result.filter} filter{particles})"


def _describe_filter(result: FilterResult) -> Iterator[str]:
    """Yield lines with the log-likelihood, any estimates and any expected gene error count."""
    yield _describe_likelihood(result)
    yield from _describe_estimates(result.parameters)
    if result.expected_error is not None:
        yield f"Expected number of misclassified genes per row: {result.expected_error:.3g}"


def _describe_fit(result: FitResult) -> Iterator[str]:
    """Yield the inferred edges, the estimates with any intervals, and the cost of the search."""
    is_truncated, undecided = len(result.edges) > _MAX_LINE_COUNT, set(result.undecided)
    edges = {name: sign for name, sign in result.edges.items() if sign or not is_truncated}
    if edges:
        yield "Inferred edges, between the measured signals:"
        width = max(map(len, edges))
        for name, sign in list(edges.items())[:_MAX_LINE_COUNT]:
            effect = EDGE_EFFECTS[sign] + "  (undecided)" * (name in undecided)
            yield f"  {name:{width}}  {f'{sign:+d}' if sign else ' 0'}  {effect}"
    if is_truncated:
        yield f"{len(edges):,} of {len(result.edges):,} edges found, {len(undecided):,} undecided."
    yield from _describe_estimates(result.parameters)
    for name, error in list(result.standard_errors.items())[:_MAX_LINE_COUNT]:
        yield f"  {name}: standard error {error:.3g}"
    for name, (low, high) in result.intervals.items():
        yield f"  {name}: 95% profile interval {low:.4g} to {high:.4g}"
    yield _describe_likelihood(result)
    if result.benchmark_log_likelihood is not None:
        yield f"Autoregressive benchmark: {result.benchmark_log_likelihood:.4f}"
    yield f"Method: {result.method}, with {result.passes:,} passes over the data"
    if result.starts:
        yield describe_search_convergence(result.summary)


def _describe_posterior(result: SampleResult) -> Iterator[str]:
    """Yield the edge probabilities, the parameter summaries and the convergence status."""
    if result.edge_table is not None:
        yield "Edge probabilities, between the measured signals:"
        effects = {str(sign): effect for sign, effect in EDGE_EFFECTS.items()}
        table = result.edge_table.sort_values("0", kind="stable")
        yield from _format_table(table.rename(columns=effects))
    if result.parameters:
        yield from _format_table(pd.DataFrame(result.parameters).T.reset_index(names="parameter"))
    status = "converged" if result.converged else "NOT converged"
    runs, draws = ("populations", "draws") if result.method == "smc" else ("chains", "iterations")
    yield f"{result.chains} {result.method} {runs} of {result.iterations:,} {draws}: {status}"
    if result.log_evidence is not None:
        yield f"Log-evidence: {result.log_evidence:.2f} ± {result.log_evidence_error:.2f}"


def _describe_backtest(result: BacktestResult) -> Iterator[str]:
    """Yield the overall scores, those by horizon, and those of any members of an ensemble."""
    yield from filter(None, summarise_backtest(result.summary))
    if result.scored:
        yield from _format_table(result.by_horizon.loc[:, :"coverage_95"])
    if result.scored and isinstance(result, EnsembleResult):
        members = pd.DataFrame(result.members.items(), columns=["member", "relative_wis"])
        yield from _format_table(members)


def _describe_final_states(result: FilterResult | SampleResult) -> Iterator[str]:
    """Yield the state quantiles at the last row of each series, if the result has any."""
    tables = (result.smoothed_quantiles, result.filtered_quantiles)
    table = next((table for table in tables if table is not None), None)
    if table is None or table.empty:
        return
    time, *series = table.columns[: list(table.columns).index("variable")]
    last_times = table.groupby(series)[time].transform("max") if series else table[time].max()
    table = table[table[time] == last_times]
    names = omit_control_constants(list(table["variable"].unique()), result.model)
    yield "At the last row:"
    yield from _format_quantile_table(table[table["variable"].isin(names)])


def _describe_estimates(parameters: Mapping[str, float]) -> Iterator[str]:
    """Yield one "Estimated:" line with the values of `parameters`, unless there are none."""
    if parameters:
        yield f"Estimated: {_format_names(format_assignments(parameters, '{:.4g}'.format))}"


def _format_quantile_table(table: pd.DataFrame) -> Iterator[str]:
    """Yield the lines of `table`, with only the median and the 90% interval of its quantiles."""
    return _format_table(table.drop(columns=["q2.5", "q25", "q75", "q97.5"]))


def _format_forecast_table(table: pd.DataFrame) -> Iterator[str]:
    """Yield the lines of `table` with every quantile if it has few, and otherwise with three."""
    first_index = list(table.columns).index("mean") + 1 + ("sd" in table.columns)
    names = list(table.columns[first_index:])
    if len(names) > _MAX_QUANTILE_COUNT:
        shown = [name for name in names if name in ("q5", "q50", "q95")]
        shown = shown if len(shown) == 3 else [names[0], names[len(names) // 2], names[-1]]
        table = table.drop(columns=[name for name in names if name not in shown])
    return _format_table(table)


def _format_table(table: pd.DataFrame) -> Iterator[str]:
    """Yield the header and first rows of `table` as aligned lines, and the number omitted."""

    def format_float(value: float) -> str:
        """Format `value` with 4 significant digits, or no decimals from a magnitude of 1000."""
        return f"{value:.0f}" if abs(value) >= 1000 else f"{round(value, 6):.4g}"

    def escape_text(cell: object) -> object:
        """Return a string `cell` with control characters escaped, and any other value unchanged."""
        return escape_control_characters(cell) if isinstance(cell, str) else cell

    # Escaping lengthens a cell, so it must precede the alignment.
    head = table.head(_MAX_LINE_COUNT).map(escape_text).rename(columns=escape_text)
    yield from head.to_string(index=False, float_format=format_float).split("\n")
    if len(table) > _MAX_LINE_COUNT:
        yield f"... and {len(table) - _MAX_LINE_COUNT:,} more"


def _format_names(names: Sequence[str]) -> str:
    """Return `names` as one list, truncated to `_MAX_LINE_COUNT` items, or "none" if empty."""
    return format_truncated_list(names, _MAX_LINE_COUNT) or "none"
