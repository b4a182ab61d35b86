"""Plots of a forecast's sample paths and their summaries. Each is None without its table."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from polyfilter.report.backtest_plots import LINE_COLOURS
from polyfilter.report.figures import (
    BLUE,
    GREY,
    MAX_PANEL_COUNT,
    ORANGE,
    LegendEntry,
    create_panel_grid,
    format_truncation_note,
    use_report_style,
)
from polyfilter.report.result_view import NameSelection, ResultView, TimeIndexedTable
from polyfilter.report.time_plots import format_panel_title, label_time_axes, select_panels

_MAX_PATH_COUNT = 50


@use_report_style()
def plot_paths(
    view: ResultView, variables: NameSelection = None, series: NameSelection = None
) -> Figure | None:
    """Plot evenly spaced sample paths of `variables`, by default the observed columns."""
    if (table := view.tables.get("paths")) is None:
        return None
    numbers = table.iloc[:, 0].to_numpy()
    is_shown = (numbers - 1) % -(-numbers[-1] // _MAX_PATH_COUNT) == 0
    paths, path_count = view.split_keys(table.iloc[is_shown, 1:]), len(set(numbers[is_shown]))
    if variables is None and view.observations:
        variables = view.observations.variable_names[:MAX_PANEL_COUNT]

    def draw_paths(axes: Axes, rows: TimeIndexedTable) -> None:
        """Draw a line for each path of one variable, through the rows at which it has values."""
        values = rows.get_column("mean").reshape(path_count, -1).T
        has_value = ~np.isnan(values).all(axis=1)
        times = rows.times[: len(values)][has_value]
        axes.plot(
            times,
            values[has_value],
            color=ORANGE,
            alpha=0.3,
            lw=0.8,
            marker="_" * (len(times) == 1),
        )

    note = format_truncation_note(path_count, int(numbers[-1]), "paths", "plot has")
    return _plot_panels(view, paths, variables, series, draw_paths, [], note)


@use_report_style()
def plot_peak_times(
    view: ResultView, variables: NameSelection = None, series: NameSelection = None
) -> Figure | None:
    """Plot the probability that each row has the maximum of `variables` in `series`."""

    def draw_probabilities(axes: Axes, rows: TimeIndexedTable) -> None:
        """Draw a bar for each row."""
        axes.vlines(
            rows.times,
            0,
            rows.get_column("probability"),
            colors=BLUE,
            linewidth=min(4, 120 / max(len(rows), 1)),
        )
        axes.set_ylim(0, 1)

    if (table := view.find_table("peak_times")) is None:
        return None
    return _plot_panels(view, table, variables, series, draw_probabilities, [])


@use_report_style()
def plot_exceedance(
    view: ResultView, variables: NameSelection = None, series: NameSelection = None
) -> Figure | None:
    """Plot the probability that `variables` exceed each threshold, at each row and by that row."""

    def draw_probabilities(axes: Axes, rows: TimeIndexedTable) -> None:
        """Draw both probabilities of the first thresholds, each in its colour."""
        thresholds = rows.get_column("threshold")
        for threshold, colour in zip(
            dict.fromkeys(thresholds.tolist()), LINE_COLOURS, strict=False
        ):
            selected = rows.select_rows(thresholds == threshold)
            probabilities = selected.get_column("probability")
            axes.plot(selected.times, probabilities, ".-", color=colour, label=f"> {threshold:g}")
            axes.plot(
                selected.times, selected.get_column("cumulative_probability"), "--", color=colour
            )
        axes.set_ylim(0, 1.3)
        axes.set_yticks([0, 0.5, 1])
        if rows:
            axes.legend(loc="upper left", ncols=3, borderaxespad=0, handlelength=1, fontsize=8)

    legend: list[LegendEntry] = [
        (Line2D([], [], color=GREY, marker="."), "probability in this row"),
        (Line2D([], [], color=GREY, linestyle="--"), "in this row or an earlier one"),
    ]
    if (table := view.find_table("exceedance")) is None:
        return None
    return _plot_panels(view, table, variables, series, draw_probabilities, legend)


def _plot_panels(
    view: ResultView,
    table: TimeIndexedTable,
    variables: NameSelection,
    series: NameSelection,
    draw: Callable[[Axes, TimeIndexedTable], None],
    legend: list[LegendEntry],
    note: str = "",
) -> Figure:
    """Return a figure in which `draw` fills a panel for each selected variable and series."""
    names = table.variable_names
    panels, footnote = select_panels(view, names, table, variables, series, MAX_PANEL_COUNT)
    figure, grid = create_panel_grid(len(panels), legend_entries=legend, footnote=footnote + note)
    for axes, (name, label) in zip(grid, panels, strict=True):
        draw(axes, table.select_variable(name, label))
        label_time_axes(axes, view, table, format_panel_title(name, label, table))
    return figure
