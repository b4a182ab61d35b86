"""Time-series plots. Each returns None if the result has no table for it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.report.control_constants import omit_control_constants
from polyfilter.report.figures import (
    BLUE,
    GREEN,
    MAX_PANEL_COUNT,
    ORANGE,
    TEXT_COLOUR,
    LegendEntry,
    create_panel_grid,
    format_label,
    format_truncation_note,
    use_report_style,
)
from polyfilter.report.result_view import NameSelection, ResultView, TimeIndexedTable, select_names

_MAX_LINE_POINT_COUNT, _MAX_FIGURE_MARKER_COUNT = 400, 3_000
_MAX_SERIES_COUNT, _MAX_GENE_PANEL_COUNT = 40, 6
_MIN_HISTORY_ROW_COUNT, _HISTORY_ROWS_PER_FORECAST_ROW = 60, 5
# The lower and upper quantile columns, the opacity and the coverage of each band.
BANDS = (("q2.5", "q97.5", 0.16, "95%"), ("q25", "q75", 0.3, "50%"))
_PROBABILITY_ALPHA = 0.22
# The marker and legend label of censored values, by the first character of their `relation`.
_CENSORING_STYLES = {"<": ("v", "below this limit"), ">": ("^", "above this limit")}


class _Layer(NamedTuple):
    """A `table` that is drawn in every panel, and the legend `label` of its median."""

    table: TimeIndexedTable
    colour: str
    label: str


@use_report_style()
def plot_observations(
    view: ResultView, variables: NameSelection = None, series: NameSelection = None
) -> Figure | None:
    """Plot the data of `variables` in `series`, with predictive bands or on-probabilities.

    A forecast's bands follow the fit to the most recent data rows.
    """
    measured, predicted = view.measured, view.observations
    reference = predicted or measured
    if reference is None:
        return None
    measured = measured and _select_recent_rows(view, measured)
    layers = _list_layers(view, predicted, "past_observations", "one-step-ahead median")
    if nowcast := view.find_table("nowcast"):
        layers.insert(0, _Layer(nowcast, GREEN, "nowcast of the final value"))
    probabilities = _find_on_probabilities(view)
    names = [
        name
        for name in reference.variable_names
        if not probabilities or name in probabilities.variable_names
    ]
    max_panel_count = _MAX_GENE_PANEL_COUNT if probabilities else MAX_PANEL_COUNT
    panels, footnote = select_panels(view, names, reference, variables, series, max_panel_count)
    if not panels:
        return None
    legend: list[LegendEntry] = [
        (Line2D([], [], color=TEXT_COLOUR, marker=".", linestyle=""), "data"),
        *_list_band_legend_entries(layers),
    ]
    censored = _select_censored_rows(layers)
    for sign in censored:
        marker, label = _CENSORING_STYLES[sign]
        legend.append((Line2D([], [], color=TEXT_COLOUR, marker=marker, linestyle=""), label))
    if probabilities:
        label = "on" if view.verb == "simulate" else "probability of on (full height is 1)"
        legend.append((Patch(color=BLUE, alpha=_PROBABILITY_ALPHA, linewidth=0), label))
    data = {
        (name, label): measured.select_variable(name, label)
        for name, label in panels
        if measured and name in measured.variable_names
    }
    max_marker_count = max(_MAX_FIGURE_MARKER_COUNT // len(panels), _MAX_LINE_POINT_COUNT)
    if any(len(rows) > max_marker_count for rows in data.values()):
        footnote += "The data are downsampled to their local minima and maxima."
    figure, grid = create_panel_grid(
        len(panels),
        legend_entries=legend,
        footnote=footnote,
        column_count=2 if probabilities else None,
    )
    for axes, (name, label) in zip(grid, panels, strict=True):
        for layer in layers:
            _draw_bands(axes, layer.table.select_variable(name, label), layer.colour)
        if probabilities:
            _draw_on_probabilities(axes, probabilities.select_variable(name, label))
        if rows := data.get((name, label)):
            times, values = _downsample(rows.times, rows.get_column("mean"), max_marker_count)
            axes.plot(times, values, ".", color=TEXT_COLOUR, markersize=6 if len(times) < 60 else 3)
        for sign, table in censored.items():
            rows = table.select_variable(name, label)
            times, limits = _downsample(rows.times, rows.get_column("observed"), max_marker_count)
            axes.plot(times, limits, _CENSORING_STYLES[sign][0], color=TEXT_COLOUR, markersize=6)
        label_time_axes(axes, view, reference, format_panel_title(name, label, reference))
    return figure


@use_report_style()
def plot_state_trajectories(
    view: ResultView, variables: NameSelection = None, series: NameSelection = None
) -> Figure | None:
    """Plot the stocks, variables and flows among `variables` in `series`, with any bands."""
    states = view.states
    if states is None:
        return None
    panels, footnote = select_panels(
        view, states.variable_names, states, variables, series, MAX_PANEL_COUNT
    )
    if not panels:
        return None
    layers = _list_layers(view, states, "past_states", "filtered median")
    figure, grid = create_panel_grid(
        len(panels), legend_entries=_list_band_legend_entries(layers), footnote=footnote
    )
    for axes, (name, label) in zip(grid, panels, strict=True):
        for layer in layers:
            _draw_bands(axes, layer.table.select_variable(name, label), layer.colour)
        label_time_axes(axes, view, states, format_panel_title(name, label, states))
    return figure


@use_report_style()
def plot_steps(view: ResultView, series: NameSelection = None) -> Figure | None:
    """Plot the negative log-likelihood term and effective sample size of each row of `series`."""
    steps = view.find_table("steps")
    if steps is None:
        return None
    titles = {"log_likelihood": "Negative log-likelihood (nats)", "ess": "Effective sample size"}
    names = [name for name in titles if name in steps.variable_names]
    if "ess" in names and np.isinf(steps.get_column("ess")).all():
        names.remove("ess")  # That of an exact filter.
    requested_labels = select_names(series, steps.series_labels, "series")
    labels = requested_labels[:_MAX_SERIES_COUNT]
    footnote = "One line per series. " * (len(labels) > 1)
    footnote += format_truncation_note(len(labels), len(requested_labels), "series")
    figure, grid = create_panel_grid(len(names), height=1.8, footnote=footnote)
    for axes, name in zip(grid, names, strict=True):
        for label in labels:
            rows = steps.select_variable(name, label)
            values = rows.get_column("mean") * (-1 if name == "log_likelihood" else 1)
            line = axes.plot(*_downsample(rows.times, values), color=BLUE, linewidth=1)[0]
            line.set(alpha=max(len(labels) ** -0.5, 0.2), marker="." * (len(rows) < 60))
        if name == "ess":
            axes.set_ylim(0, 1.05 * max(axes.get_ylim()[1], 1))
        label_time_axes(axes, view, steps, titles[name])
    return figure


def select_extreme_indices(values: FloatArray, max_count: int) -> IntArray:
    """Return at most `max_count` indices of finite `values`: each bin's minimum and maximum."""
    indices = np.flatnonzero(np.isfinite(values))
    if len(indices) <= max_count:
        return indices
    bins = np.array_split(indices, max_count // 2)
    return np.unique([rows[[values[rows].argmin(), values[rows].argmax()]] for rows in bins])


def _downsample(
    times: NDArray[Any], values: FloatArray, max_count: int = _MAX_LINE_POINT_COUNT
) -> tuple[NDArray[Any], FloatArray]:
    """Return at most `max_count` of `times` and `values`, preserving outliers."""
    indices = select_extreme_indices(values, max_count)
    return times[indices], values[indices]


def _select_recent_rows(view: ResultView, table: TimeIndexedTable) -> TimeIndexedTable:
    """Return `table`, limited in a forecast to the last times of each series.

    A long history would compress the forecast horizon into a few pixels.
    """
    if view.verb != "forecast":
        return table
    count = max(_MIN_HISTORY_ROW_COUNT, _HISTORY_ROWS_PER_FORECAST_ROW * view.summary["horizon"])
    ranks = pd.Series(table.times).groupby(table.series).rank(method="dense", ascending=False)
    return table.select_rows(ranks.to_numpy() <= count)


def _list_layers(
    view: ResultView, table: TimeIndexedTable | None, past_table_name: str, past_label: str
) -> list[_Layer]:
    """Return the (table, colour, label) entries to plot: `table`, and a forecast's history.

    The history is the recent rows of the table `past_table_name`, and comes first.
    """
    if view.verb != "forecast":
        return [_Layer(table, BLUE, "median")] if table else []
    layers = [_Layer(table, ORANGE, "forecast median")] if table else []
    # Results from release 0.1.0 have no such table.
    if past := view.find_table(past_table_name):
        layers.insert(0, _Layer(_select_recent_rows(view, past), BLUE, past_label))
    return layers


def _select_censored_rows(layers: Sequence[_Layer]) -> dict[str, TimeIndexedTable]:
    """Return the rows with censored values, by the sign "<" or ">" where there are any."""
    for table, _, _ in layers:
        if "relation" in table.body.columns and table.has_quantiles:
            signs = table.body["relation"].str[0].to_numpy()
            by_sign = {sign: table.select_rows(signs == sign) for sign in _CENSORING_STYLES}
            return {sign: rows for sign, rows in by_sign.items() if len(rows)}
    return {}


def _find_on_probabilities(view: ResultView) -> TimeIndexedTable | None:
    """Return each gene's probability of being on at the plotted data rows, for a network."""
    if not view.is_network:
        return None
    table = view.find_table("past_states" if view.verb == "forecast" else "states")
    return table and _select_recent_rows(view, table)


def select_panels(
    view: ResultView,
    names: list[str],
    table: TimeIndexedTable,
    variables: NameSelection,
    series: NameSelection,
    max_count: int,
) -> tuple[list[tuple[str, str]], str]:
    """Return each panel's variable among `names` and series of `table`, and a truncation note.

    The limit of `max_count` panels does not apply to requested `variables` or `series`.
    """
    if variables is None:
        names = omit_control_constants(names, view.model)
    names = select_names(variables, names, "variable")
    labels = select_names(series, table.series_labels, "series")
    if not names:
        return [], ""
    shown_names = names if variables is not None else names[:max_count]
    shown_labels = labels if series is not None else labels[: max(max_count // len(shown_names), 1)]
    note = format_truncation_note(len(shown_names), len(names), "variables")
    note += format_truncation_note(len(shown_labels), len(labels), "series")
    return [(name, label) for label, name in itertools.product(shown_labels, shown_names)], note


def format_panel_title(name: str, series_label: str, table: TimeIndexedTable) -> str:
    """Return the truncated variable `name`, with `series_label` if `table` has several series."""
    if len(table.series_labels) > 1:
        return f"{format_label(name, 18)}, series {format_label(series_label, 14)}"
    return format_label(name, 34)


def label_time_axes(axes: Axes, view: ResultView, table: TimeIndexedTable, title: str) -> None:
    """Set the `title` of `axes`, and format its x-axis for the times of `table`."""
    axes.set_title(title)
    if not table.has_dates:
        axes.set_xlabel(format_label(view.time_column), labelpad=2)
        axes.locator_params("x", integer=table.times.dtype.kind == "i")
        return
    format_date_axis(axes)


def format_date_axis(axes: Axes) -> None:
    """Give the x-axis of `axes` as many date labels as fit its width."""
    locator = AutoDateLocator(minticks=2, maxticks=int(2 + 10 * axes.get_position().width))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _list_band_legend_entries(layers: Sequence[_Layer]) -> list[LegendEntry]:
    """Return an entry for the median of each of `layers`, and for the bands of the last."""
    if not (layers and layers[-1].table.has_quantiles):
        return []
    medians = [(Line2D([], [], color=layer.colour), layer.label) for layer in layers]
    bands = [
        (Patch(color=layers[-1].colour, alpha=alpha, linewidth=0), f"{coverage} interval")
        for _, _, alpha, coverage in BANDS
    ]
    return [*medians, *bands]


def _compute_bin_starts(row_count: int) -> IntArray:
    """Return the first index of each of at most `_MAX_LINE_POINT_COUNT` bins of rows."""
    return np.unique(np.linspace(0, row_count - 1, _MAX_LINE_POINT_COUNT).astype(int))


def _draw_bands(axes: Axes, rows: TimeIndexedTable, colour: str) -> None:
    """Draw one variable's median and quantile bands, or its mean if `rows` have no quantiles."""
    # A column with a longer reporting interval has no prediction at the rows in between.
    rows = rows.select_rows(~np.isnan(rows.get_point_estimates()))
    line_points = _downsample(rows.times, rows.get_point_estimates())
    axes.plot(*line_points, color=colour, marker="_" * (len(rows) == 1))
    if not (rows and rows.has_quantiles):
        return
    # Each point of a band is the envelope of the rows in its bin.
    starts = _compute_bin_starts(len(rows))
    for lower_column, upper_column, alpha, _ in BANDS:
        lower = np.fmin.reduceat(rows.get_column(lower_column), starts)
        upper = np.fmax.reduceat(rows.get_column(upper_column), starts)
        if len(rows) == 1:
            axes.vlines(rows.times, lower, upper, colors=colour, alpha=alpha, linewidth=8)
        else:
            axes.fill_between(rows.times[starts], lower, upper, color=colour, alpha=alpha, lw=0)


def _draw_on_probabilities(axes: Axes, rows: TimeIndexedTable) -> None:
    """Shade one gene's probability of being on, as a fraction of the height of `axes`."""
    if not rows:
        return
    starts = _compute_bin_starts(len(rows))
    means = np.add.reduceat(rows.get_column("mean"), starts) / np.diff(starts, append=len(rows))
    area = axes.fill_between(
        rows.times[starts], means, step="mid", transform=axes.get_xaxis_transform()
    )
    area.set(color=BLUE, alpha=_PROBABILITY_ALPHA, linewidth=0)
