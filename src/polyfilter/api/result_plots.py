"""The plotting and HTML methods of results. Matplotlib is imported on first use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

lazy from matplotlib.figure import Figure

from polyfilter.errors import InputError
lazy from polyfilter.report import backtest_plots, check_plots, path_plots
lazy from polyfilter.report.family_plots import plot_diagram, plot_states
lazy from polyfilter.report.heat_maps import plot_edge_matrix
lazy from polyfilter.report.html_report import render_notebook_html, render_report_page
lazy from polyfilter.report.inference_plots import (
    plot_edge_probabilities,
    plot_posteriors,
    plot_profiles,
    plot_progress,
    plot_traces,
)
lazy from polyfilter.report.result_view import ResultView
lazy from polyfilter.report.scenario_plots import plot_scenarios
lazy from polyfilter.report.time_plots import plot_observations, plot_steps

type NameSelection = str | Sequence[str] | None


class PlottingMixin(ABC):
    """Each `plot_` method returns a new Matplotlib figure, which is not registered with pyplot.

    `variables`, `series` and `parameters` select what to plot, by name. By default a plot shows as
    many as stay readable, and states how many it omits.
    """

    @abstractmethod
    def _build_view(self) -> ResultView:
        """Return the data that the plots read."""

    def plot_diagram(self) -> Figure:
        """Draw the model, with any inferred and undecided edges."""
        figure = plot_diagram(self._build_view())
        return _require_figure(figure, "a model with a network or with stocks")

    def plot_states(self, variables: NameSelection = None, series: NameSelection = None) -> Figure:
        """Plot measured and inferred genes as heat maps, and other states as quantile bands."""
        figure = plot_states(self._build_view(), variables, series)
        return _require_figure(figure, "at least one row of states")

    def plot_observations(
        self, variables: NameSelection = None, series: NameSelection = None
    ) -> Figure:
        """Plot the data against the fit or the forecast."""
        figure = plot_observations(self._build_view(), variables, series)
        return _require_figure(figure, "measurements")

    def plot_steps(self, series: NameSelection = None) -> Figure:
        """Plot each row's log-likelihood term and effective sample size."""
        figure = plot_steps(self._build_view(), series)
        return _require_figure(figure, "the table `steps`, as from `filter`")

    def plot_edges(self) -> Figure:
        """Plot the posterior probabilities of the most probable edges."""
        figure = plot_edge_probabilities(self._build_view())
        return _require_figure(figure, "`sample`, with unknown edges")

    def plot_edge_matrix(self) -> Figure:
        """Plot all the unknown edges as a matrix."""
        figure = plot_edge_matrix(self._build_view())
        return _require_figure(figure, "`fit` or `sample`, with unknown edges")

    def plot_progress(self) -> Figure:
        """Plot the log-likelihood of each evaluation of a search."""
        figure = plot_progress(self._build_view())
        return _require_figure(figure, "`fit`, with more than one evaluation")

    def plot_profiles(self, parameters: NameSelection = None) -> Figure:
        """Plot each parameter's profile likelihood, and its interval."""
        figure = plot_profiles(self._build_view(), parameters)
        return _require_figure(figure, "`fit` with `profile`")

    def plot_traces(self, parameters: NameSelection = None) -> Figure:
        """Plot each chain's draws in order."""
        figure = plot_traces(self._build_view(), parameters)
        return _require_figure(figure, "`sample`, with unknown parameters")

    def plot_posteriors(self, parameters: NameSelection = None) -> Figure:
        """Plot a histogram of each parameter's draws."""
        figure = plot_posteriors(self._build_view(), parameters)
        return _require_figure(figure, "`sample`, with unknown parameters")

    def plot_scenarios(
        self, variables: NameSelection = None, series: NameSelection = None
    ) -> Figure:
        """Plot each scenario beside its paired difference from the baseline."""
        figure = plot_scenarios(self._build_view(), variables, series)
        return _require_figure(figure, "`scenarios`")

    def to_html(self) -> str:
        """Return the text of report.html."""
        return render_report_page(self._build_view())

    def _repr_html_(self) -> str:
        """Return the HTML that Jupyter displays for this result."""
        return render_notebook_html(self._build_view())


class ForecastPlottingMixin(PlottingMixin):
    """The plots of a forecast's sample paths, and of the probabilities that follow from them."""

    def plot_paths(self, variables: NameSelection = None, series: NameSelection = None) -> Figure:
        """Plot sample paths, by default of the observed columns."""
        figure = path_plots.plot_paths(self._build_view(), variables, series)
        return _require_figure(figure, "`forecast` with `paths`")

    def plot_peak_times(
        self, variables: NameSelection = None, series: NameSelection = None
    ) -> Figure:
        """Plot the probability that each row has the maximum."""
        figure = path_plots.plot_peak_times(self._build_view(), variables, series)
        return _require_figure(figure, "sample paths of an observed column")

    def plot_exceedance(
        self, variables: NameSelection = None, series: NameSelection = None
    ) -> Figure:
        """Plot the probability of exceeding each threshold."""
        figure = path_plots.plot_exceedance(self._build_view(), variables, series)
        return _require_figure(figure, "`forecast` with `threshold`")


class CheckPlottingMixin(PlottingMixin):
    """The plots that check a model against its data."""

    def plot_calibration(self, variables: NameSelection = None) -> Figure:
        """Plot the coverage of one-step-ahead quantiles, and the residuals' autocorrelation."""
        figure = check_plots.plot_calibration(self._build_view(), variables)
        return _require_figure(figure, "at least eight predictions in the table `observations`")

    def plot_predictive_checks(self, variables: NameSelection = None) -> Figure:
        """Plot statistics of the data against those of data sets that the model simulates."""
        figure = check_plots.plot_predictive_checks(self._build_view(), variables)
        return _require_figure(figure, "`filter`, `fit` or `sample`, with real-valued states")


class BacktestPlottingMixin(PlottingMixin):
    """The plots of forecasts from several origins, and of their scores."""

    def plot_forecasts(
        self, variables: NameSelection = None, series: NameSelection = None
    ) -> Figure:
        """Plot forecasts from successive origins against the observed values."""
        return backtest_plots.plot_forecasts(self._build_view(), variables, series)

    def plot_scores(self) -> Figure:
        """Plot the relative WIS by horizon, by origin and by series."""
        figure = backtest_plots.plot_scores(self._build_view())
        return _require_figure(figure, "a forecast whose value was observed")

    def plot_calibration(self) -> Figure:
        """Plot the coverage of central intervals against their nominal probability."""
        figure = backtest_plots.plot_calibration(self._build_view())
        return _require_figure(figure, "a forecast whose value was observed")

    def plot_weights(self) -> Figure:
        """Plot the weight of each member of an ensemble, by origin."""
        return _require_figure(backtest_plots.plot_weights(self._build_view()), "`ensemble`")


def _require_figure(figure: Figure | None, requirement: str) -> Figure:
    """Return `figure`, or raise an `InputError` that names the `requirement` if it is None."""
    if figure is None:
        raise InputError(f"This result has no data for that plot, which needs {requirement}.")
    return figure
