"""The plots of `attractors`, `screen` and `design`."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from polyfilter.report.figures import (
    AMBER,
    BLUE,
    LIGHT_GREY,
    ORANGE,
    TEXT_COLOUR,
    LegendEntry,
    create_panel_grid,
    format_label,
    format_truncation_note,
    use_report_style,
)
from polyfilter.report.result_view import ResultView

_MAX_BAR_COUNT, _MAX_GENE_COUNT, _ROW_INCHES = 20, 50, 0.22
_PATTERN_COLOURS = {"Off": LIGHT_GREY, "Oscillating": AMBER, "On": BLUE}
_INTERVAL_NOTE = "Lines are 95% intervals over the posterior. "


@use_report_style()
def plot_attractors(view: ResultView) -> Figure:
    """Plot the genes of the attractors with the largest basins, beside their basin fractions."""
    basins = view.tables["basins"].head(_MAX_BAR_COUNT)
    patterns = view.tables["patterns"].iloc[: len(basins), 1:]
    # Where genes must be omitted, those that distinguish the attractors are kept.
    genes = np.sort((patterns.nunique() < 2).to_numpy().argsort(stable=True)[:_MAX_GENE_COUNT])
    footnote = _INTERVAL_NOTE * (view.summary["members"] > 1)
    footnote += format_truncation_note(len(basins), len(view.tables["basins"]), "attractors")
    footnote += format_truncation_note(len(genes), patterns.shape[1], "genes", "most distinctive")
    legend: list[LegendEntry] = [
        (Patch(color=colour), label) for label, colour in _PATTERN_COLOURS.items()
    ]
    figure, (left, right) = create_panel_grid(
        2,
        height=_ROW_INCHES * max(len(basins), 3),
        left_margin=1.6,
        bottom_margin=1.0,
        legend_entries=legend,
        footnote=footnote,
    )
    _, bottom, _, height = left.get_position().bounds
    left.set_position((0.17, bottom, 0.6, height))
    right.set_position((0.8, bottom, 0.17, height))
    labels = [
        f"{number}: " + ("fixed point" if length == 1 else f"{length:.4g} states")
        for number, length in zip(basins["attractor"], basins["length"], strict=True)
    ]
    if len(basins):
        left.pcolormesh(
            np.arange(len(genes) + 1) - 0.5,
            np.arange(len(basins) + 1) - 0.5,
            patterns.iloc[:, genes].to_numpy(),
            cmap=ListedColormap(list(_PATTERN_COLOURS.values())),
            vmin=0,
            vmax=1,
            edgecolor="white",
        )
    names = [format_label(name, 12) for name in patterns.columns[genes]]
    left.set_xticks(range(len(genes)), names, rotation=90, fontsize=8)
    _label_rows(left, labels)
    left.set_title("Genes")
    _draw_bars(right, [""] * len(basins), basins["basin_fraction"], "Basin fraction")
    _draw_intervals(right, basins["q2.5"], basins["q97.5"])
    right.locator_params("x", nbins=3)
    return figure


@use_report_style()
def plot_interventions(view: ResultView) -> Figure:
    """Plot the phenotype's probability under the best clamps that improve on their subsets."""
    table = view.tables["interventions"]
    effective = table[(table["gain"] > 2 * table["standard_error"]) | (table["clamp_count"] == 0)]
    shown = effective.head(_MAX_BAR_COUNT)
    footnote = "The dashed line is without a clamp. Sets that a subset matches are omitted. "
    footnote += _INTERVAL_NOTE * (view.summary["members"] > 1)
    figure, axes = _create_bar_figure(len(shown), len(effective), footnote)
    _draw_bars(axes, shown["clamps"], shown["probability"], "Probability of the phenotype")
    _draw_intervals(axes, shown["q2.5"], shown["q97.5"])
    axes.axvline(view.summary["baseline"], color=ORANGE, linestyle="--")
    axes.set_xlim(0, 1.01)
    return figure


@use_report_style()
def plot_experiments(view: ResultView) -> Figure:
    """Plot the expected information of the best experiments."""
    table = view.tables["experiments"]
    shown = table.head(_MAX_BAR_COUNT)
    footnote = "Lines are two Monte Carlo standard errors. "
    figure, axes = _create_bar_figure(len(shown), len(table), footnote)
    means, margins = shown["information"], 2 * shown["standard_error"]
    _draw_bars(axes, shown["clamps"], means, "Expected information, in bits")
    _draw_intervals(axes, means - margins, means + margins)
    axes.set_xlim(left=0)
    return figure


def _create_bar_figure(shown_count: int, total_count: int, footnote: str) -> tuple[Figure, Axes]:
    """Return a figure for `shown_count` labelled bars out of `total_count`, and its axes."""
    footnote += format_truncation_note(shown_count, total_count, "sets", "best")
    figure, (axes,) = create_panel_grid(
        1, height=_ROW_INCHES * max(shown_count, 3), left_margin=2.6, footnote=footnote
    )
    return figure, axes


def _label_rows(axes: Axes, labels: list[str]) -> None:
    """Label the rows of `axes` from the top downwards."""
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)


def _draw_bars(axes: Axes, labels: Iterable[str], values: pd.Series[float], title: str) -> None:
    """Draw a labelled horizontal bar for each of `values`."""
    axes.barh(range(len(values)), values, color=BLUE, alpha=0.75)
    _label_rows(axes, [format_label(label, 34) for label in labels])
    axes.set_title(title)


def _draw_intervals(axes: Axes, lows: pd.Series[float], highs: pd.Series[float]) -> None:
    """Draw a line from each of `lows` to its entry of `highs`, over the bars."""
    axes.hlines(range(len(lows)), lows, highs, color=TEXT_COLOUR, linewidth=1)
