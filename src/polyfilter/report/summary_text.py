"""The headline, explanatory paragraph and key statistics of a report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyfilter.boolean.model import EDGE_DECISION_THRESHOLD
from polyfilter.report.backtest_text import summarise_backtest
from polyfilter.report.comparison_text import summarise_comparison
from polyfilter.report.control_constants import omit_control_constants
from polyfilter.report.network_analysis_text import MAIN_TABLE_NAMES, summarise_network_analysis
from polyfilter.report.phrases import (
    describe_check,
    describe_search_convergence,
    describe_simulation,
    format_assignments,
    format_count,
    format_data_size,
    format_log_likelihood,
    format_number,
)
from polyfilter.report.result_view import (
    ResultView,
    TimeIndexedTable,
    format_time,
)
from polyfilter.report.scenario_effects import summarise_scenarios
from polyfilter.scoring.autoregression import fit_benchmark

_MAX_LISTED_COUNT, _MAX_HEADLINE_VARIABLE_COUNT = 4, 3
_EDGE_CAVEAT = "An inferred edge links measured signals, which need not be proteins."


def summarise_result(view: ResultView) -> tuple[str, str]:
    """Return the headline of `view`, and the paragraph below it."""
    if view.summary.get("log_likelihood") == -math.inf:
        return "The model cannot explain these data.", (
            "Their estimated likelihood is zero, and the states end before the impossible row."
        )
    if view.verb in ("backtest", "ensemble"):
        return summarise_backtest(view.summary)
    if view.verb == "compare":
        return summarise_comparison(view.summary)
    if view.verb in MAIN_TABLE_NAMES:
        return summarise_network_analysis(view.verb, view.summary)
    summarise = {
        "check": _summarise_check,
        "simulate": _summarise_simulation,
        "filter": _summarise_filter,
        "fit": _summarise_fit,
        "sample": _summarise_posterior,
        "forecast": _summarise_forecast,
        "scenarios": summarise_scenarios,
    }[view.verb]
    return summarise(view)


def list_key_statistics(view: ResultView) -> dict[str, str]:
    """Return the log-likelihood, data size and run settings of `view` as text, by title."""
    summary, statistics = view.summary, {}
    if "log_likelihood" in summary:
        value = summary["log_likelihood"]
        statistics["Log-likelihood"] = format_log_likelihood(value, summary, ",.2f")
    is_possible = summary.get("log_likelihood", 0.0) > -math.inf
    if is_possible and (benchmark := fit_benchmark(view.tables.get("observations"))):
        statistics[f"Benchmark, {benchmark.method}"] = f"{benchmark.log_likelihood:,.2f}"
    if measured := view.measured:
        statistics["Data"] = format_data_size(len(measured), len(measured.series_labels))
    if summary.get("step"):
        statistics["Step"] = f"{summary['step']:.4g}"
    for key in ("method", "filter", "particles", "chains", "iterations", "horizon", "seed"):
        if (value := summary.get(key)) is not None:
            is_count = key not in ("method", "filter", "seed")
            statistics[key.capitalize()] = f"{value:,}" if is_count else str(value)
    return statistics


def format_interval(view: ResultView, name: str) -> str:
    """Return the 95% credible or profile-likelihood interval of the parameter `name`."""
    if "draws" in view.tables:
        low, high = np.quantile(view.tables["draws"].iloc[:, 2:][name], [0.025, 0.975])
    else:
        low, high = view.summary["intervals"].get(name, (None, None))
    return f"{format_number(low)} to {format_number(high)}"


def _format_list(items: Sequence[str], total_count: int | None = None) -> str:
    """Return the first `items` as "a, b and c", with the number omitted out of `total_count`."""
    listed, total_count = list(items[:_MAX_LISTED_COUNT]), total_count or len(items)
    listed += [f"{total_count - len(listed):,} more"] * (total_count > len(listed))
    return " and ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))


def _summarise_check(view: ResultView) -> tuple[str, str]:
    """Return a headline that counts a valid model's variables and unknowns, and a detail text."""
    variables = format_count(len(view.summary["variables"]), "gene" if view.is_network else "stock")
    unknowns = format_count(len(view.summary["unknowns"]), "unknown")
    detail = " ".join(f"{line}." for line in describe_check(view.summary, _format_list))
    return f"The model is valid, with {variables} and {unknowns}.", detail


def _summarise_simulation(view: ResultView) -> tuple[str, str]:
    """Return a headline with the simulated row count, and a sentence on the output files."""
    return (
        describe_simulation(len(view.tables["data"])),
        "data.csv is valid input for filter, fit or sample, and states.csv has the true states.",
    )


def _summarise_filter(view: ResultView) -> tuple[str, str]:
    """Return a headline on the final states, and a note on whether they are smoothed."""
    detail = "The states are filtered: each is conditional on the rows up to its time."
    if view.summary["smoothed"]:
        detail = "The states are smoothed: each is conditional on all the data."
    return _describe_final_states(view), f"{detail} {_describe_expected_accuracy(view)}"


def _summarise_fit(view: ResultView) -> tuple[str, str]:
    """Return a fit's headline (edge counts, estimates or final states) and its detail text."""
    if len(view.edges):
        undecided = _describe_undecided_edges(view, "another value fits nearly as well")
        return _describe_edge_counts(view, "The best fit has"), f"{undecided} {_EDGE_CAVEAT}"
    estimates = format_assignments(view.summary["parameters"])
    accuracy = _describe_expected_accuracy(view)
    if not estimates:
        return _describe_final_states(view), accuracy
    detail = "These values have the highest likelihood that the search found. "
    if view.summary.get("starts"):
        detail += f"{describe_search_convergence(view.summary)} "
    if view.summary.get("intervals"):
        detail += "The table below gives their profile-likelihood intervals."
    elif view.summary.get("standard_errors"):
        detail += "The table below gives their standard errors."
    else:
        detail += "To quantify their uncertainty, run sample."
    return f"The best fit has {_format_list(estimates)}.", f"{detail} {accuracy}"


def _summarise_posterior(view: ResultView) -> tuple[str, str]:
    """Return a headline of posterior edges, means or states, and a text on convergence."""
    parameters = view.summary["parameters"]
    convergence = "The chains passed the convergence diagnostics."
    if not view.summary["converged"]:
        convergence = "The chains have not converged, so this result is provisional."
    if (log_evidence := view.summary.get("log_evidence")) is not None:
        error = view.summary["log_evidence_error"]
        convergence += f" The log-evidence is {log_evidence:.2f} (standard error {error:.2f})."
    if len(view.edges):
        reason = f"no value reaches a probability of {EDGE_DECISION_THRESHOLD:.0%}"
        detail = f"{convergence} {_describe_undecided_edges(view, reason)} {_EDGE_CAVEAT}"
        return _describe_edge_counts(view, "The posterior favours"), detail
    estimates = [
        f"{name} is {format_number(statistics['mean'])} ({format_interval(view, name)})"
        for name, statistics in list(parameters.items())[:_MAX_LISTED_COUNT]
    ]
    if not estimates:
        return _describe_final_states(view), convergence
    detail = f"These are posterior means, with 95% credible intervals. {convergence}"
    if omitted_count := len(parameters) - len(estimates):
        detail += f" The table below has {omitted_count:,} more."
    return f"{_format_list(estimates)}.", detail


def _summarise_forecast(view: ResultView) -> tuple[str, str]:
    """Return a headline on the last forecast values, and a text on the parameters used."""
    summary, observations = view.summary, view.observations
    changes = format_assignments(summary["change"])
    detail = f"After the last row, {_format_list(changes)}. " * bool(changes)
    if summary["members"] > 1:
        detail += f"The forecast averages over {summary['members']:,} posterior draws."
    else:
        detail += "The forecast uses fixed parameter values, so it excludes their uncertainty."
    if view.is_network or observations is None:
        return _describe_final_states(view), detail
    return _describe_final_values(view, observations, observations.variable_names), detail


def _describe_edge_counts(view: ResultView, subject: str) -> str:
    """Return a sentence that starts with `subject` and counts the present edges by sign."""
    signs = view.edges.loc[view.edges["presence"] > 0.5, "sign"]
    total = f"{subject} {len(signs):,} of the {format_count(len(view.edges), 'unknown edge')}"
    by_sign = f": {(signs > 0).sum():,} activating and {(signs < 0).sum():,} inhibiting"
    return f"{total}{by_sign * bool(len(signs))}."


def _describe_undecided_edges(view: ResultView, reason: str) -> str:
    """Return a sentence that names the undecided edges, and the `reason` that they are."""
    edges = view.edges[view.edges["undecided"]]
    if not len(edges):
        return "The data decide every unknown edge."
    endpoints = edges.head(_MAX_LISTED_COUNT)[["source", "target"]].to_numpy()
    names = _format_list([f"{source} → {target}" for source, target in endpoints], len(edges))
    return f"The data leave {len(edges):,} undecided ({names}): {reason}."


def _describe_expected_accuracy(view: ResultView) -> str:
    """Return a sentence on the expected accuracy of a network's 0/1 estimates, or ""."""
    expected_error = view.summary.get("expected_error")
    if expected_error is None:
        return ""
    accuracy = 1 - expected_error / (view.tables["states"].shape[1] - 1 - view.has_series)
    return f"Under the model, the expected accuracy of the on/off estimates is {accuracy:.1%}."


def _format_time_phrase(view: ResultView, time: Any) -> str:
    """Return "on DATE", or "at COLUMN TIME" for a numeric `time`."""
    preposition = "on" if isinstance(time, np.datetime64) else f"at {view.time_column}"
    return f"{preposition} {format_time(time)}"


def _describe_final_time(view: ResultView, table: TimeIndexedTable) -> str:
    """Return the phrase that opens a headline: the last time in the first series of `table`."""
    labels = table.series_labels
    phrase = _format_time_phrase(view, table.times[table.series == labels[0]][-1])
    return phrase[0].upper() + phrase[1:] + f" of series {labels[0]}" * (len(labels) > 1)


def _describe_final_states(view: ResultView) -> str:
    """Return a sentence on the states at the last row of the first series."""
    states = view.states
    names = omit_control_constants(states.variable_names, view.model) if states else []
    if states is None or not names:
        return "No state could be estimated."
    if not view.is_network:
        return _describe_final_values(view, states, names)
    last_row = states.body.iloc[np.flatnonzero(states.series == states.series_labels[0])[-1]]
    on_genes = [str(gene) for gene in last_row.index[last_row > 0.5]]
    listed = f": {_format_list(on_genes)}" * (0 < len(on_genes) <= _MAX_LISTED_COUNT)
    count = f"{len(on_genes):,} of {format_count(len(last_row), 'gene')}"
    verb = "is" if len(on_genes) == 1 else "are"
    return f"{_describe_final_time(view, states)}, {count} {verb} probably on{listed}."


def _describe_final_values(view: ResultView, table: TimeIndexedTable, names: list[str]) -> str:
    """Return a sentence with the last median and 95% interval of the first of `names`."""
    label, phrases = table.series_labels[0], list[str]()
    final_time = table.times[table.series == label][-1]
    for name in names:
        # A column with a longer reporting interval may end earlier, or have no row at all.
        if not (rows := table.select_variable(name, label)):
            continue
        phrase = f"{name} is {format_number(rows.get_point_estimates()[-1])}"
        if rows.times[-1] != final_time:
            phrase += f" {_format_time_phrase(view, rows.times[-1])}"
        if rows.has_quantiles:
            low, high = (format_number(rows.get_column(level)[-1]) for level in ("q2.5", "q97.5"))
            phrase += f" ({'95% interval ' * (not phrases)}{low} to {high})"
        phrases.append(phrase)
        if len(phrases) == _MAX_HEADLINE_VARIABLE_COUNT:
            break
    statistic = "median" if table.has_quantiles else "mean"
    statistic += " forecast" * (view.verb == "forecast")
    return f"{_describe_final_time(view, table)}, the {statistic} of {_format_list(phrases)}."
