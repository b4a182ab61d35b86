"""The HTML report: one self-contained file without scripts or external resources."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from polyfilter.report import (
    backtest_plots,
    check_plots,
    family_plots,
    heat_maps,
    inference_plots,
    network_analysis_plots,
    path_plots,
    summary_text,
    time_plots,
)
from polyfilter.report.comparison_text import format_score
from polyfilter.report.figures import render_figure
from polyfilter.report.network_analysis_text import MAIN_TABLE_NAMES
from polyfilter.report.phrases import EDGE_EFFECTS, format_number
from polyfilter.report.result_view import ResultView
from polyfilter.report.scenario_effects import select_main_effects
from polyfilter.report.scenario_plots import plot_scenarios

_MAX_TABLE_ROW_COUNT = 200


class ReportTable(NamedTuple):
    """The first `rows` of a table that the file `source` has in full.

    The columns from `first_numeric_column` onwards are right-aligned.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    total_row_count: int
    first_numeric_column: int
    source: str


class ReportSection(NamedTuple):
    """A figure with its title and caption, or a table. A section without `content` is omitted."""

    title: str
    caption: str
    content: Figure | ReportTable | None


def render_report_page(view: ResultView) -> str:
    """Return the complete HTML document for `view`."""
    sections = [section for section in _generate_sections(view) if section.content is not None]
    return _render_template("page.html", view, sections)


def render_notebook_html(view: ResultView) -> str:
    """Return an HTML fragment with the warnings, the headline and the first figure of `view`."""
    figures = (
        section for section in _generate_sections(view) if isinstance(section.content, Figure)
    )
    return _render_template("result.html", view, list(islice(figures, 1)))


def _render_template(name: str, view: ResultView, sections: list[ReportSection]) -> str:
    """Return the template `name`, filled with the summary text of `view` and with `sections`."""
    headline, detail = summary_text.summarise_result(view)
    paths = ((view.provenance.get(role) or {}).get("file") for role in ("model", "data"))
    template = _get_template_environment().get_template(name)
    return template.render(
        verb=view.verb,
        files=[str(PurePath(*PurePath(path).parts[-2:])) for path in paths if path],
        warnings=view.summary["warnings"],
        headline=headline,
        detail=detail,
        statistics=summary_text.list_key_statistics(view),
        sections=sections,
        provenance=view.provenance,
    )


@cache
def _get_template_environment() -> Environment:
    """Return the cached Jinja environment of the report templates, with autoescaping."""
    environment = Environment(
        loader=PackageLoader("polyfilter.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = _render_inline_svg
    environment.tests["table"] = lambda content: isinstance(content, ReportTable)
    return environment


def _render_inline_svg(figure: Figure) -> Markup:
    """Return `figure` as an SVG element, without the styles and ids that would affect the page."""
    svg = render_figure(figure, "svg").decode()
    tag, _, body = svg[svg.index("<svg") :].partition(">")
    body = re.sub(r"<(metadata|style)\b.*?</\1>", "", body, count=2, flags=re.DOTALL)
    # HTML needs no namespaces, and without them the page contains no URL.
    tag = re.sub(r' xmlns[:\w]*="[^"]*"', "", tag)
    # Matplotlib has already escaped the text.
    return Markup(f"{tag}>" + re.sub(r'\s*<g id="[^"]*"', "<g", body))


def _generate_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the report's plot and table sections for `view` lazily, most important first."""
    if view.verb == "check":
        yield _build_diagram_section(view)
    elif view.verb in ("backtest", "ensemble"):
        yield from _generate_backtest_sections(view)
    elif view.verb == "compare":
        yield ReportSection("Ranking", "", check_plots.plot_comparison(view))
        yield ReportSection("", "", _build_comparison_table(view))
    elif view.verb == "scenarios":
        yield ReportSection("Scenarios", "", plot_scenarios(view))
        yield ReportSection("", "", _build_effect_table(view))
        yield _build_diagram_section(view)
    elif view.verb in MAIN_TABLE_NAMES:
        yield from _generate_network_analysis_sections(view)
    elif len(view.edges):
        yield from _generate_edge_sections(view)
        yield from _generate_data_sections(view)
        yield from _generate_filter_sections(view)
        yield from _generate_parameter_sections(view)
    else:
        yield from _generate_data_sections(view)
        yield from _generate_parameter_sections(view)
        yield from _generate_check_sections(view)
        yield from _generate_filter_sections(view)
        yield _build_diagram_section(view)


def _build_diagram_section(view: ResultView) -> ReportSection:
    """Return the report section with the model's network or stock-and-flow diagram."""
    caption = "Coloured edges are inferred, and dashed or dotted ones are undecided."
    title = "Network" if view.is_network else "Model"
    return ReportSection(title, caption * bool(len(view.edges)), family_plots.plot_diagram(view))


def _generate_edge_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the sections on inferred edges: diagram, probabilities, any matrix, and table."""
    yield _build_diagram_section(view)
    yield ReportSection("Edge probabilities", "", inference_plots.plot_edge_probabilities(view))
    if len(view.edges) > inference_plots.MAX_EDGE_BAR_COUNT:
        yield ReportSection("Edge matrix", "", heat_maps.plot_edge_matrix(view))
    yield ReportSection("", "", _build_edge_table(view))


def _generate_data_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the plots that compare the data with the model."""
    if view.is_network:
        caption = "Measurements are scaled separately for each gene." * (view.verb != "forecast")
        yield ReportSection("States", caption, family_plots.plot_states(view))
        yield ReportSection("Measurements by gene", "", time_plots.plot_observations(view))
        return
    is_forecast = view.verb == "forecast"
    has_predictions = bool(view.find_table("past_observations" if is_forecast else "observations"))
    title = {"simulate": "Simulated data", "forecast": "Forecast"}.get(
        view.verb, "Data and predictions" if has_predictions else "Data"
    )
    condition = ", at the posterior mean" * (view.verb == "sample")
    if view.summary.get("members", 1) > 1:
        condition = ", at the posterior draw of highest likelihood"
    caption = (
        f"The blue bands are one-step-ahead predictions{condition}. "
        "About 5% of the data should lie outside the 95% interval."
    )
    yield ReportSection(title, caption * has_predictions, time_plots.plot_observations(view))
    if is_forecast:
        yield ReportSection("Sample paths", "", path_plots.plot_paths(view))
        yield ReportSection("Threshold probabilities", "", path_plots.plot_exceedance(view))
        if "since" in view.provenance.get("settings", ()):
            caption = "Each bar is the probability that its row has the maximum."
            yield ReportSection("Time of the peak", caption, path_plots.plot_peak_times(view))


def _generate_check_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the calibration of the one-step-ahead predictions, and the predictive checks."""
    caption = (
        "Outside the grey ranges, the predictions are miscalibrated or miss a pattern in time."
    )
    yield ReportSection("Calibration", caption, check_plots.plot_calibration(view))
    caption = (
        "The model simulates whole data sets from its start, with this result's parameters or "
        "posterior draws. A small p marks a feature of the data that it rarely produces."
    )
    yield ReportSection("Predictive checks", caption, check_plots.plot_predictive_checks(view))


def _generate_backtest_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the forecasts, their scores and calibration, and any weights of an ensemble."""
    yield ReportSection("Forecasts", "", backtest_plots.plot_forecasts(view))
    caption = "Below 1, the forecasts score better than a random walk from the last report."
    yield ReportSection("Scores", caption, backtest_plots.plot_scores(view))
    caption = "Below the diagonal, the intervals are too narrow."
    yield ReportSection("Calibration", caption, backtest_plots.plot_calibration(view))
    yield ReportSection("Weights", "", backtest_plots.plot_weights(view))


def _generate_network_analysis_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the plot of the attractors, interventions or experiments, and their tables."""
    title, plot = {
        "attractors": ("Attractors", network_analysis_plots.plot_attractors),
        "screen": ("Best clamps", network_analysis_plots.plot_interventions),
        "design": ("Next experiment", network_analysis_plots.plot_experiments),
    }[view.verb]
    yield ReportSection(title, "", plot(view))
    for name in (MAIN_TABLE_NAMES[view.verb], "edge_information"):
        if (table := view.tables.get(name)) is not None and len(table):
            rows = [
                [format_number(cell) if isinstance(cell, float) else str(cell) for cell in row]
                for row in table.head(_MAX_TABLE_ROW_COUNT).itertuples(index=False)
            ]
            title = name.replace("_", " ").capitalize()
            content = ReportTable(title, list(table.columns), rows, len(table), 1, f"{name}.csv")
            yield ReportSection("", "", content)


def _generate_filter_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the trajectories of continuous states, and the diagnostics by row."""
    if not view.is_network:
        has_flows = bool(getattr(view.model, "flows", None))
        caption = "Each flow is its total since the previous row." * has_flows
        yield ReportSection("States", caption, family_plots.plot_states(view))
    caption = "A peak in the negative log-likelihood marks a row that the model predicted poorly."
    if view.summary.get("particles"):
        caption += " Where the effective sample size is low, the states are unreliable."
    yield ReportSection("Filter diagnostics", caption, time_plots.plot_steps(view))


def _generate_parameter_sections(view: ResultView) -> Iterator[ReportSection]:
    """Yield the parameter table, and the profile, posterior, trace and optimisation plots."""
    yield ReportSection("", "", _build_parameter_table(view))
    yield ReportSection("Profile likelihoods", "", inference_plots.plot_profiles(view))
    yield ReportSection("Marginal posteriors", "", inference_plots.plot_posteriors(view))
    caption = "Converged chains overlap and have no trend."
    yield ReportSection("Trace plots", caption, inference_plots.plot_traces(view))
    caption = "If the running maximum is still rising at the end, increase --budget."
    if len(view.edges) > inference_plots.MAX_EDGE_BAR_COUNT:
        caption += " These values may include the prior's penalty for each edge."
    yield ReportSection("Optimisation trace", caption, inference_plots.plot_progress(view))


def _build_edge_table(view: ResultView) -> ReportTable:
    """Return a table of the first unknown edges: effect, status and any posterior probabilities."""
    is_posterior, rows = "edge_table" in view.tables, []
    for edge in view.edges.head(_MAX_TABLE_ROW_COUNT).to_dict("records"):
        effect = EDGE_EFFECTS[edge["sign"] * (edge["presence"] > 0.5)]
        status = "undecided" if edge["undecided"] else "decided"
        probabilities = [f"{edge[sign]:.3f}" for sign in ("1", "-1", "0")] if is_posterior else []
        rows.append([edge["source"], edge["target"], effect, status, *probabilities])
    header = ["Source", "Target", "Estimate", "Status"]
    header += ["Activates", "Inhibits", "Absent"] * is_posterior
    source = "edge_table.csv" if is_posterior else "summary.json"
    return ReportTable("Edges", header, rows, len(view.edges), 4, source)


def _build_comparison_table(view: ResultView) -> ReportTable:
    """Return the scores of the compared models, without those that none has."""
    table = view.tables["comparison"].dropna(axis=1, how="all")
    rows = [[name, *map(format_score, scores)] for name, *scores in table.itertuples(index=False)]
    return ReportTable("Models", list(table.columns), rows, len(rows), 1, "comparison.csv")


def _build_effect_table(view: ResultView) -> ReportTable:
    """Return the table of the main paired differences between the scenarios and the baseline."""
    effects = select_main_effects(view.tables["effects"], view.model)
    rows = [
        [
            effect["scenario"],
            f"{effect['statistic']} of {effect['variable']}",
            *(format_number(effect[name]) for name in ("baseline", "mean")),
            f"{format_number(effect['q2.5'])} to {format_number(effect['q97.5'])}",
            f"{effect['probability_lower']:.3f}",
        ]
        for effect in effects.head(_MAX_TABLE_ROW_COUNT).to_dict("records")
    ]
    header = ["Scenario", "Quantity", "Baseline", "Difference", "95% interval", "Probability lower"]
    return ReportTable("Effects", header, rows, len(effects), 2, "effects.csv")


def _build_parameter_table(view: ResultView) -> ReportTable | None:
    """Return the table of estimates or posterior summaries, or None without parameters."""
    parameters = view.summary.get("parameters")
    if not parameters:
        return None
    entries = list(islice(parameters.items(), _MAX_TABLE_ROW_COUNT))
    header = ["Parameter", "Estimate"]
    if view.verb == "sample":
        header = ["Parameter", "Mean", "SD", "95% interval", "Effective sample size", "R-hat"]
        rows = [
            [
                name,
                format_number(statistics["mean"]),
                format_number(statistics["sd"]),
                summary_text.format_interval(view, name),
                format_number(statistics["ess"]),
                format_number(statistics["r_hat"]),
            ]
            for name, statistics in entries
        ]
    elif view.summary.get("intervals"):
        header.append("95% interval")
        rows = [
            [name, format_number(value), summary_text.format_interval(view, name)]
            for name, value in entries
        ]
    else:
        rows = [[name, format_number(value)] for name, value in entries]
    if errors := view.summary.get("standard_errors"):
        header.append("Standard error")
        rows = [[*row, format_number(errors.get(row[0]))] for row in rows]
    return ReportTable("Parameters", header, rows, len(parameters), 1, "summary.json")
