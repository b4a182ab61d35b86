"""Plots that check a model against its data, and that compare models."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.report.comparison_text import CRITERION_TITLES
from polyfilter.report.figures import (
    BLUE,
    GREY,
    LIGHT_GREY,
    ORANGE,
    create_panel_grid,
    format_label,
    format_truncation_note,
    use_report_style,
)
from polyfilter.report.result_view import NameSelection, ResultView, select_names
from polyfilter.scoring import one_step_predictions
from polyfilter.scoring.predictive_checks import STATISTIC_NAMES

_MAX_VARIABLE_COUNT, _MAX_LAG, _MIN_VALUE_COUNT = 3, 20, 8


@use_report_style()
def plot_calibration(view: ResultView, variables: NameSelection = None) -> Figure | None:
    """Plot the coverage of one-step-ahead quantiles, and the residuals' autocorrelation."""
    if "observed" not in view.tables.get("observations", ()):
        return None
    table = one_step_predictions.select_measured_rows(view.tables["observations"])
    counts = table.groupby("variable", sort=False).size()
    if not (available := list(counts.index[counts >= _MIN_VALUE_COUNT])):
        return None
    names, footnote = _select_variables(variables, available)
    legend = [(Patch(color=LIGHT_GREY), "95% range for a correct model")]
    figure, grid = create_panel_grid(
        2 * len(names), column_count=2, legend_entries=legend, footnote=footnote
    )
    levels, fine_levels = np.array(QUANTILE_LEVELS), np.linspace(0, 1, 101)
    for name, coverage_axes, lag_axes in zip(names, grid[::2], grid[1::2], strict=True):
        rows, label = table[table["variable"] == name], format_label(name)
        below, at_or_below = one_step_predictions.compute_quantile_coverage(rows)
        margins = 1.96 * np.sqrt(fine_levels * (1 - fine_levels) / len(rows))
        coverage_axes.fill_between(
            fine_levels, fine_levels - margins, fine_levels + margins, color=LIGHT_GREY
        )
        coverage_axes.vlines(levels, below, at_or_below, color=BLUE)
        coverage_axes.plot(levels, levels.clip(below, at_or_below), ".-", color=BLUE)
        coverage_axes.set(title=f"{label}: fraction below each quantile", xlabel="quantile level")
        coverage_axes.set(xlim=(0, 1), ylim=(-0.02, 1.02))
        max_lag = max(min(_MAX_LAG, rows.groupby("series").size().max() // 3), 1)
        correlations = one_step_predictions.compute_residual_autocorrelations(rows, max_lag)
        lag_axes.axhspan(
            -1.96 / math.sqrt(len(rows)), 1.96 / math.sqrt(len(rows)), color=LIGHT_GREY
        )
        lag_axes.bar(np.arange(1, max_lag + 1), correlations, 0.4, color=BLUE)
        lag_axes.set(title=f"{label}: autocorrelation of residuals", xlabel="lag")
        lag_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@use_report_style()
def plot_predictive_checks(view: ResultView, variables: NameSelection = None) -> Figure | None:
    """Plot each statistic of the data against its distribution over simulated data sets."""
    if (checks := view.check_predictions()) is None:
        return None
    names, footnote = _select_variables(variables, list(checks.variables))
    legend = [(Patch(color=BLUE, alpha=0.5), "simulated"), (Line2D([], [], color=ORANGE), "data")]
    figure, grid = create_panel_grid(
        len(names) * len(STATISTIC_NAMES),
        column_count=len(STATISTIC_NAMES),
        left_margin=0.3,
        column_gap=0.35,
        legend_entries=legend,
        footnote=footnote,
    )
    cells = ((name, *entry) for name in names for entry in enumerate(STATISTIC_NAMES))
    for axes, (name, column, statistic) in zip(grid, cells, strict=True):
        cell = checks.variables.index(name), column
        simulated, observed = checks.simulated[cell], checks.observed[cell]
        # A few explosive simulations would otherwise take up the whole axis.
        low, high = np.quantile(simulated, [0.01, 0.99])
        low, high = min(low, observed), max(high, observed)
        margin = 1e-6 * abs(high) + 1e-12
        axes.hist(simulated, 25, range=(low - margin, high + margin), color=BLUE, alpha=0.5)
        axes.axvline(observed, color=ORANGE)
        title = f"{format_label(name, 16)}: p = {checks.p_values[cell]:.2g}"
        axes.set(title=title, xlabel=statistic, yticks=[])
        axes.spines["left"].set_visible(False)
    return figure


@use_report_style()
def plot_comparison(view: ResultView) -> Figure:
    """Plot each model's distance from the best, on the criterion that ranks them."""
    table, criterion = view.tables["comparison"], CRITERION_TITLES[view.summary["criterion"]]
    height = max(0.28 * len(table), 0.9)
    figure, (axes,) = create_panel_grid(1, height=height, left_margin=2.4)
    positions, differences = np.arange(len(table)), table["difference"].to_numpy()
    is_finite = np.isfinite(differences)
    bars = axes.barh(positions, np.where(is_finite, differences, 0.0), 0.6, color=BLUE)
    labels = [f"{value:.3g}" if value < math.inf else "impossible" for value in differences]
    axes.bar_label(bars, ["best", *labels[1:]], padding=4, color=GREY)
    axes.set_yticks(positions, [format_label(name, 30) for name in table["model"]])
    axes.set(title=f"Distance from the best {criterion}", ylim=(len(table) - 0.5, -0.5))
    axes.set_xlim(0, 1.12 * differences[is_finite].max() or 1.0)
    return figure


def _select_variables(requested: NameSelection, available: list[str]) -> tuple[list[str], str]:
    """Return the names to plot, and a footnote about any that are omitted."""
    names = select_names(requested, available, "variable")
    shown = names[:_MAX_VARIABLE_COUNT] if requested is None else names
    return shown, format_truncation_note(len(shown), len(names), "variables")
