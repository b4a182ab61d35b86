"""The plot of a comparison of scenarios."""

from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from polyfilter.report.figures import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    TEXT_COLOUR,
    LegendEntry,
    create_panel_grid,
    format_label,
    format_truncation_note,
    use_report_style,
)
from polyfilter.report.result_view import NameSelection, ResultView, TimeIndexedTable, select_names
from polyfilter.report.scenario_effects import select_main_effects
from polyfilter.report.time_plots import label_time_axes

_COLOURS = (BLUE, ORANGE, GREEN, AMBER, "#8a4fb0", "#b5377a")
_MAX_PANEL_ROW_COUNT = 5


@use_report_style()
def plot_scenarios(
    view: ResultView, variables: NameSelection = None, series: NameSelection = None
) -> Figure | None:
    """Plot each scenario's median and 95% interval, beside its paired difference from baseline."""
    trajectories, differences = view.find_table("trajectories"), view.find_table("differences")
    if trajectories is None or differences is None:
        return None
    effects = view.tables["effects"]
    shown = select_main_effects(effects, view.model) if variables is None else effects
    names = select_names(variables, list(shown["variable"].unique()), "variable")
    pairs = shown[["variable", "kind"]].drop_duplicates()
    labels = select_names(series, trajectories.series_labels, "series")
    requested = [
        (*pair, label) for pair in pairs.to_numpy() if pair[0] in names for label in labels
    ]
    panels = requested if variables is not None else requested[:_MAX_PANEL_ROW_COUNT]
    baseline, *scenarios = trajectories.body["scenario"].unique()
    colours = {baseline: GREY, **dict(zip(scenarios, cycle(_COLOURS), strict=False))}
    legend: list[LegendEntry] = [
        (Line2D([], [], color=colour), format_label(name, 24)) for name, colour in colours.items()
    ]
    footnote = "Lines are medians, and bands are 95% intervals. "
    footnote += format_truncation_note(len(panels), len(requested), "rows of panels")
    figure, grid = create_panel_grid(
        2 * len(panels), column_count=2, legend_entries=legend, footnote=footnote
    )
    for left, right, (name, kind, label) in zip(grid[::2], grid[1::2], panels, strict=True):
        title = format_label(name, 24) + f", series {format_label(label, 12)}" * bool(label)
        right.axhline(0, color=GREY, linewidth=0.8)
        for axes, table, suffix in ((left, trajectories, ""), (right, differences, ": difference")):
            is_panel = (table.body["variable"] == name) & (table.body["kind"] == kind)
            _draw_scenarios(
                axes, table.select_rows(is_panel.to_numpy() & (table.series == label)), colours
            )
            label_time_axes(axes, view, table, title + suffix)
        if kind == "observation" and (measured := view.measured):
            rows = measured.select_variable(name, label)
            left.plot(rows.times, rows.get_column("mean"), ".", color=TEXT_COLOUR, markersize=3)
    return figure


def _draw_scenarios(axes: Axes, table: TimeIndexedTable, colours: dict[str, str]) -> None:
    """Draw the median and 95% band of each scenario in `table`, with the baseline on top."""
    for name, colour in reversed(colours.items()):
        rows = table.select_rows((table.body["scenario"] == name).to_numpy())
        low, median, high = (rows.get_column(level) for level in ("q2.5", "q50", "q97.5"))
        axes.plot(rows.times, median, color=colour, marker="." * (len(rows) == 1))
        axes.fill_between(rows.times, low, high, color=colour, alpha=0.16, linewidth=0)
