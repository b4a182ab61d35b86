"""The plots of a backtest or an ensemble. Each returns None if it has nothing to show."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from polyfilter.forecasting.quantile_levels import list_quantile_names
from polyfilter.report.figures import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    MAX_PANEL_COUNT,
    ORANGE,
    TEXT_COLOUR,
    LegendEntry,
    create_panel_grid,
    format_label,
    format_truncation_note,
    use_report_style,
)
from polyfilter.report.result_view import NameSelection, ResultView, select_names
from polyfilter.report.time_plots import BANDS, format_date_axis
from polyfilter.scoring.rules import compute_coverage

LINE_COLOURS = (BLUE, ORANGE, GREEN, AMBER, TEXT_COLOUR, GREY)
_MAX_DRAWN_ORIGIN_COUNT, _MAX_SERIES_LABEL_COUNT, _PAST_ROW_COUNT = 30, 60, 10
_NOMINAL_COVERAGES = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])


@use_report_style()
def plot_forecasts(
    view: ResultView, variables: NameSelection = None, series: NameSelection = None
) -> Figure:
    """Plot the true values of `variables` in `series`, and forecasts that barely overlap."""
    table, observed = view.tables["distributions"], view.tables["observed"]
    names = select_names(variables, list(table["variable"].unique()), "variable")
    labels = select_names(series, list(table["series"].unique()), "series")
    all_panels = list(itertools.product(labels, names))
    is_selected = variables is not None or series is not None
    panels = all_panels if is_selected else all_panels[:MAX_PANEL_COUNT]
    origins = _select_drawn_origins(table)
    footnote = format_truncation_note(len(panels), len(all_panels), "panels")
    if len(origins) < (origin_count := table["origin"].nunique()):
        footnote += f"The forecasts of {len(origins)} of the {origin_count:,} origins are shown."
    legend: list[LegendEntry] = [
        (Line2D([], [], color=TEXT_COLOUR, marker=".", linestyle=""), "observed"),
        (Line2D([], [], color=ORANGE), "forecast median"),
        *(
            (Patch(color=ORANGE, alpha=alpha, lw=0), f"{name} interval")
            for *_, alpha, name in BANDS
        ),
    ]
    figure, grid = create_panel_grid(len(panels), legend_entries=legend, footnote=footnote)
    table = table[table["origin"].isin(origins)]
    for axes, (label, name) in zip(grid, panels, strict=True):
        forecasts = table[(table["series"] == label) & (table["variable"] == name)]
        for _, rows in forecasts.groupby("origin"):
            _draw_forecast(axes, rows)
        values = observed[(observed["series"] == label) & (observed["variable"] == name)]
        past_count = int((values["time"] < table["time"].min()).sum())
        values = values.iloc[max(past_count - _PAST_ROW_COUNT, 0) :]
        axes.plot(values["time"], values["observed"], ".", color=TEXT_COLOUR, markersize=4)
        suffix = f", series {format_label(label, 14)}" * (len(labels) > 1)
        axes.set_title(format_label(name, 18) + suffix)
        _format_time_axis(axes, table["time"])
    return figure


@use_report_style()
def plot_scores(view: ResultView) -> Figure | None:
    """Plot each variable's relative WIS by horizon, by origin and by any series."""
    if not view.summary["scored"]:
        return None
    all_names = list(view.tables["by_horizon"]["variable"].unique())
    colours = dict(zip(all_names, LINE_COLOURS, strict=False))
    labels = list(view.tables["by_series"]["series"].unique())
    groups = ["horizon", "origin", *["series"] * (len(labels) > 1)]
    legend = _list_line_entries(colours, "persistence baseline")
    footnote = format_truncation_note(len(colours), len(all_names), "variables")
    has_long_row = len(labels) > MAX_PANEL_COUNT
    figure, grid = create_panel_grid(
        len(groups),
        column_count=1 if has_long_row else None,
        legend_entries=legend,
        footnote=footnote,
    )
    for axes, group in zip(grid, groups, strict=True):
        table = view.tables[f"by_{group}"]
        for name, colour in colours.items():
            rows = table[table["variable"] == name]
            positions = rows[group].map(labels.index) if group == "series" else rows[group]
            style = "o" if group == "series" else ".-"
            axes.plot(positions, rows["relative_wis"], style, color=colour, markersize=5)
        axes.axhline(1, color=GREY, linestyle="--")
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
        axes.set_title(f"Relative WIS by {group}")
        if group == "series" and len(labels) <= _MAX_SERIES_LABEL_COUNT:
            texts = [format_label(label, 7) for label in labels]
            axes.set_xticks(range(len(labels)), texts, rotation=90 * (sum(map(len, texts)) > 24))
        else:
            _format_time_axis(axes, table[group])
    return figure


@use_report_style()
def plot_calibration(view: ResultView) -> Figure | None:
    """Plot the coverage of central intervals, at the first, a middle and the last horizon."""
    observed = view.tables["scores"]["observed"]
    table, observed = view.tables["distributions"][observed.notna()], observed.dropna()
    if table.empty:
        return None
    horizons = np.unique(table["horizon"])
    horizons = np.unique(horizons[[0, len(horizons) // 2, -1]])
    colours = dict(zip((f"horizon {horizon}" for horizon in horizons), LINE_COLOURS, strict=False))
    figure, (axes,) = create_panel_grid(1, legend_entries=_list_line_entries(colours, "calibrated"))
    lower, upper = (
        table[list_quantile_names(0.5 + sign * _NOMINAL_COVERAGES / 2)].to_numpy()
        for sign in (-1, 1)
    )
    is_covered = compute_coverage(lower, upper, observed.to_numpy()[:, None])
    for horizon, colour in zip(horizons, colours.values(), strict=True):
        coverages = is_covered[table["horizon"] == horizon].mean(axis=0)
        axes.plot(_NOMINAL_COVERAGES, coverages, ".-", color=colour)
    axes.plot([0, 1], [0, 1], "--", color=GREY)
    axes.set(title="Coverage of central intervals", xlabel="nominal probability", xlim=(0, 1))
    return figure


@use_report_style()
def plot_weights(view: ResultView) -> Figure | None:
    """Plot the weights of the members with the highest final ones, for each variable."""
    if (table := view.tables.get("weights")) is None:
        return None
    ranking = table[table["origin"] == table["origin"].max()].groupby("member")["weight"].mean()
    colours = dict(zip(ranking.sort_values(ascending=False).index, LINE_COLOURS, strict=False))
    names = list(table["variable"].unique())[:MAX_PANEL_COUNT]
    footnote = format_truncation_note(len(colours), len(ranking), "members", "heaviest")
    legend = _list_line_entries(colours, None)
    figure, grid = create_panel_grid(len(names), legend_entries=legend, footnote=footnote)
    for axes, name in zip(grid, names, strict=True):
        for member, colour in colours.items():
            rows = table[(table["variable"] == name) & (table["member"] == member)]
            axes.plot(rows["origin"], rows["weight"], ".-", color=colour)
        axes.set(title=f"Weights for {format_label(name)}", ylim=(0, 1.02))
        _format_time_axis(axes, table["origin"])
    return figure


def _select_drawn_origins(table: pd.DataFrame) -> list[object]:
    """Return the last origin, and earlier ones whose forecasts share at most one time."""
    spans = table.groupby("origin")["time"].agg(["min", "max"])
    origins, next_start = list[object](), None
    for origin, start, end in spans[::-1].itertuples():
        if next_start is None or end <= next_start:
            origins.append(origin)
            next_start = start
    return origins[:: -(-len(origins) // _MAX_DRAWN_ORIGIN_COUNT)]


def _draw_forecast(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw the median and the bands of one forecast."""
    axes.plot(rows["time"], rows["q50"], color=ORANGE, marker="_" * (len(rows) == 1))
    for lower, upper, alpha, _ in BANDS:
        if len(rows) == 1:
            axes.vlines(rows["time"], rows[lower], rows[upper], colors=ORANGE, alpha=alpha, lw=4)
        else:
            axes.fill_between(
                rows["time"], rows[lower], rows[upper], color=ORANGE, alpha=alpha, lw=0
            )


def _list_line_entries(colours: dict[str, str], reference_label: str | None) -> list[LegendEntry]:
    """Return a legend entry for each name in `colours`, and one for any dashed reference line."""
    entries: list[LegendEntry] = [
        (Line2D([], [], color=colour, marker="."), format_label(name))
        for name, colour in colours.items()
    ]
    if reference_label:
        entries.append((Line2D([], [], color=GREY, linestyle="--"), reference_label))
    return entries


def _format_time_axis(axes: Axes, times: pd.Series) -> None:
    """Format the x-axis of `axes` for `times`, which are dates or numbers."""
    if times.dtype.kind == "M":
        format_date_axis(axes)
    else:
        axes.locator_params("x", integer=times.dtype.kind == "i")
