"""The results of the verbs. A field is an entry of the summary, or a table (`<name>.csv`)."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import pandas as pd
lazy from matplotlib.figure import Figure

from polyfilter.api.result_plots import (
    BacktestPlottingMixin,
    CheckPlottingMixin,
    ForecastPlottingMixin,
    PlottingMixin,
)
from polyfilter.errors import InputError
from polyfilter.io.files import FilePath
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.options import FilterOptions
from polyfilter.storage.lineage import ResultLineage
from polyfilter.storage.non_finite import replace_non_finite
lazy from polyfilter.api.arviz_export import build_data_tree
lazy from polyfilter.api.sources import load_family
lazy from polyfilter.continuous.model import ContinuousModel
lazy from polyfilter.continuous.replicated_data import check_predictions
lazy from polyfilter.report import network_analysis_plots
lazy from polyfilter.report.check_plots import plot_comparison
lazy from polyfilter.report.result_view import ResultView
lazy from polyfilter.scoring.autoregression import Benchmark, fit_benchmark
lazy from polyfilter.scoring.predictive_checks import PredictiveChecks
lazy from polyfilter.storage.output_directory import (
    lock_output_directory,
    validate_output_directory,
)
lazy from polyfilter.storage.result_directory import StoredResult, list_file_names, write_result

_logger = logging.getLogger(__name__)


def _declare_table() -> Any:
    """Return a dataclass field, None by default, that is marked as a result table."""
    return field(default=None, repr=False, metadata={"kind": "table"})


def _declare_context() -> Any:
    """Return a dataclass field, None by default, that is neither in the summary nor a table."""
    return field(default=None, repr=False, metadata={"kind": "context"})


@dataclass(frozen=True, kw_only=True, eq=False)
class Result(PlottingMixin):
    """The output of a verb. Two results are equal if their summaries and tables are.

    `model` is the model as it ran, and `continuation` the state that `--from` continues with.
    `provenance` has the digests of the inputs, the settings and the versions.
    """

    verb: ClassVar[str]
    warnings: list[str] = field(default_factory=list)
    model: Any = _declare_context()
    continuation: Continuation | None = _declare_context()
    provenance: dict[str, Any] | None = _declare_context()
    lineage: ResultLineage = field(
        default_factory=ResultLineage, repr=False, metadata={"kind": "context"}
    )

    @classmethod
    def list_field_names(cls, kind: str) -> list[str]:
        """Return the names of the fields of `kind`, which is "summary" or "table"."""
        return [item.name for item in fields(cls) if item.metadata.get("kind", "summary") == kind]

    @property
    def summary(self) -> dict[str, Any]:
        """The fields that `--json` prints, with None for a number that is not finite."""
        entries = _collect_summary_fields(self)
        return {name: replace_non_finite(value) for name, value in entries.items()}

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that this result has, by name."""
        names = self.list_field_names("table")
        return {name: table for name in names if (table := getattr(self, name)) is not None}

    def save(self, folder: FilePath, *, force: bool = False, report: bool = True) -> None:
        """Save this result in the directory `folder`, which `polyfilter.load_result` reads.

        `force` and `report` are as in the verbs. Raises `InputError` if another run is using it.
        """
        directory = Path(folder)
        with lock_output_directory(directory):
            validate_destination(type(self), directory, self.lineage, force)
            write_to_directory(self, directory, report)

    def _build_view(self) -> ResultView:
        """Return this result's summary, tables, model and provenance, for plots and reports."""
        entries = _collect_summary_fields(self)
        return ResultView(self.verb, entries, self.tables, self.model, self.provenance or {})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result):
            return NotImplemented
        tables, other_tables = self.tables, other.tables
        return (
            (self.verb, self.summary) == (other.verb, other.summary)
            and tables.keys() == other_tables.keys()
            and all(table.equals(other_tables[name]) for name, table in tables.items())
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckResult(Result):
    """The result of `check`. `hidden` variables have no data; `series` and `rows` count any."""

    verb = "check"
    family: str
    variables: list[str]
    unknowns: list[str]
    hidden: list[str] | None = None
    series: int | None = None
    rows: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class SimulateResult(Result):
    """The result of `simulate`: `data`, valid input for `filter`, and the true `states`."""

    verb = "simulate"
    seed: int
    step: float | None = None
    data: pd.DataFrame = _declare_table()
    states: pd.DataFrame = _declare_table()


@dataclass(frozen=True, kw_only=True, eq=False)
class StatesResult(CheckPlottingMixin, Result):
    """A result with estimates of the hidden states.

    `states` holds each gene's probability of being on, or each variable's mean, by row of data.

    For genes, `estimates` is the 0/1 estimate with the least mean squared error (eq. 6), and
    `expected_error` the expected number of genes that it misclassifies in a row. `measured` is the
    data as they were read.

    For other models the `_quantiles` tables have an entry for each row and variable, given the
    earlier rows, this row too, or all rows. `observations` has the data predicted from the earlier
    rows, beside what was `observed`. `nowcast` has the final values of right-truncated rows.
    `step` is the fixed step that was chosen for a model that gives none.
    """

    seed: int
    step: float | None = None
    expected_error: float | None = None
    states: pd.DataFrame = _declare_table()
    estimates: pd.DataFrame | None = _declare_table()
    measured: pd.DataFrame | None = _declare_table()
    predicted_quantiles: pd.DataFrame | None = _declare_table()
    filtered_quantiles: pd.DataFrame | None = _declare_table()
    smoothed_quantiles: pd.DataFrame | None = _declare_table()
    observations: pd.DataFrame | None = _declare_table()
    nowcast: pd.DataFrame | None = _declare_table()

    @cached_property
    def benchmark(self) -> Benchmark | None:
        """An autoregressive model of the same data, or None. It is fitted on first access."""
        return fit_benchmark(self.observations)

    def check_predictions(self) -> pd.DataFrame:
        """Return statistics of the data, beside their distribution in simulated data sets."""
        if self._predictive_checks is None:
            raise InputError(
                "Predictive checks need a result of filter, fit or sample, for a model with "
                "real-valued states that can simulate its data."
            )
        return self._predictive_checks.tabulate()

    @cached_property
    def _predictive_checks(self) -> PredictiveChecks | None:
        """The checks under the parameters of this result, or None if they do not apply."""
        if self.model is None or (continuation := self.continuation) is None:
            return None
        family = load_family(self.model)
        if Capability.REAL_STATES not in family.capabilities:
            return None
        inputs = continuation.data, continuation.assignments, FilterOptions(), continuation
        problem = cast(ContinuousModel, family.bind_data(*inputs)).problem
        return check_predictions(problem, continuation, self.seed)

    def _build_view(self) -> ResultView:
        """Return the view of `Result`, with the checks that plots compute on demand."""
        return replace(super()._build_view(), check_predictions=lambda: self._predictive_checks)


@dataclass(frozen=True, kw_only=True, eq=False)
class FilterResult(StatesResult):
    """The result of `filter`.

    `log_likelihood` is the log of the mean likelihood of the `replicates`.
    Its `standard_error` is 0 if it is exact, and None if it cannot be estimated. `parameters`
    are those that had to be estimated. `steps` has each row's log-likelihood term and ESS.
    """

    verb = "filter"
    log_likelihood: float
    replicates: list[float]
    standard_error: float | None
    approximate: bool = False
    filter: str
    particles: int | None
    smoothed: bool
    parameters: dict[str, float] = field(default_factory=dict)
    steps: pd.DataFrame = _declare_table()


@dataclass(frozen=True, kw_only=True, eq=False)
class FitResult(StatesResult):
    """The result of `fit`.

    `undecided` edges have another value within 1.92 nats of the best. `model` is the fitted one.
    `passes` counts passes over the data, and `trace` lists the evaluations. With `profile=True`,
    `intervals` are the ends of 95% profile-likelihood intervals, and `profile` the points on them.
    A search from several `starts` has `converged` if enough are `agreeing_starts`, which reached
    its maximum. The gradient method gives `standard_errors`.
    """

    verb = "fit"
    log_likelihood: float
    benchmark_log_likelihood: float | None = None
    approximate: bool = False
    edges: dict[str, int] = field(default_factory=dict)
    undecided: list[str] = field(default_factory=list)
    parameters: dict[str, float]
    passes: int
    evaluations: int
    method: str
    filter: str
    particles: int | None
    converged: bool | None = None
    starts: int | None = None
    agreeing_starts: int | None = None
    standard_errors: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    trace: pd.DataFrame = _declare_table()
    profile: pd.DataFrame | None = _declare_table()
    steps: pd.DataFrame | None = _declare_table()


@dataclass(frozen=True, kw_only=True, eq=False)
class SampleResult(StatesResult):
    """The result of `sample`.

    `edges` gives the probability of "-1", "0" and "1", which `edge_table` has with diagnostics.
    `parameters` gives each one's "mean", "sd", "ess" and "r_hat". `states` use all the data.
    `paths` are the trajectories of some of the `draws`. Only Metropolis and SMC have a `filter`
    and an `acceptance`. Only SMC, whose `chains` are independent populations, has `log_evidence`:
    the log marginal likelihood, with the standard error `log_evidence_error`.
    """

    verb = "sample"
    edges: dict[str, dict[str, float]] = field(default_factory=dict)
    parameters: dict[str, dict[str, float]]
    converged: bool
    method: str
    chains: int
    iterations: int
    filter: str | None = None
    particles: int | None = None
    acceptance: float | None = None
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    draws: pd.DataFrame = _declare_table()
    edge_table: pd.DataFrame | None = _declare_table()
    paths: pd.DataFrame | None = _declare_table()
    steps: pd.DataFrame | None = _declare_table()

    def to_arviz(self) -> Any:
        """Return an `xarray.DataTree` for ArviZ, with the `posterior` and any `trajectories`."""
        return build_data_tree(self.draws, self.paths, self.smoothed_quantiles)


@dataclass(frozen=True, kw_only=True, eq=False)
class ForecastResult(ForecastPlottingMixin, StatesResult):
    """The result of `forecast`.

    `states` follow the last row. `observations` has the mean and quantiles of future data.
    `members` is the number of models averaged over: 1 unless the forecast comes from a posterior.

    `past_states` has the filtered states at the data rows: probabilities for genes, and otherwise
    quantiles. `past_observations` has the one-step-ahead predictions of those rows, except for
    networks. With a posterior, both are conditional on one of its draws.

    The sample paths give `series_totals` (sums over series), `horizon_totals` (sums over rows),
    `peaks` (maxima), `peak_times` and `exceedance`. `observation_bands` and `state_bands` have the
    default quantiles, for plots, if the requested levels lack any of them.
    """

    verb = "forecast"
    filter: str
    particles: int | None
    horizon: int
    members: int
    change: dict[str, float]
    observations: pd.DataFrame = _declare_table()
    past_states: pd.DataFrame | None = _declare_table()
    past_observations: pd.DataFrame | None = _declare_table()
    paths: pd.DataFrame | None = _declare_table()
    series_totals: pd.DataFrame | None = _declare_table()
    horizon_totals: pd.DataFrame | None = _declare_table()
    peaks: pd.DataFrame | None = _declare_table()
    peak_times: pd.DataFrame | None = _declare_table()
    exceedance: pd.DataFrame | None = _declare_table()
    hubverse: pd.DataFrame | None = _declare_table()
    observation_bands: pd.DataFrame | None = _declare_table()
    state_bands: pd.DataFrame | None = _declare_table()


@dataclass(frozen=True, kw_only=True, eq=False)
class BacktestResult(BacktestPlottingMixin, Result):
    """The result of `backtest`.

    The summary has the mean scores of the `scored` forecasts, and those of the persistence
    baseline. `relative_wis` is the ratio of their weighted interval scores, so lower is better.

    `forecasts` has the requested quantiles of each forecast, `distributions` a fine grid of them,
    and `scores` its scores against the `observed` values. `by_horizon`, `by_series` and
    `by_origin` have the means. `reports` has each value at the origins that reported or revised it.
    """

    verb = "backtest"
    seed: int
    horizon: int
    origins: int
    scored: int
    relative_wis: float | None
    wis: float | None
    crps: float | None
    coverage_50: float | None
    coverage_95: float | None
    baseline_wis: float | None
    baseline_crps: float | None
    baseline_coverage_50: float | None
    baseline_coverage_95: float | None
    forecasts: pd.DataFrame = _declare_table()
    scores: pd.DataFrame = _declare_table()
    by_horizon: pd.DataFrame = _declare_table()
    by_series: pd.DataFrame = _declare_table()
    by_origin: pd.DataFrame = _declare_table()
    distributions: pd.DataFrame = _declare_table()
    reports: pd.DataFrame = _declare_table()
    observed: pd.DataFrame = _declare_table()
    hubverse: pd.DataFrame | None = _declare_table()


@dataclass(frozen=True, kw_only=True, eq=False)
class EnsembleResult(BacktestResult):
    """The result of `ensemble`: a backtest of the weighted average of several models.

    `members` has each model's relative WIS on the same forecasts, and `weights` its weight at each
    origin.
    """

    verb = "ensemble"
    members: dict[str, float | None]
    weights: pd.DataFrame = _declare_table()


@dataclass(frozen=True, kw_only=True, eq=False)
class ScenariosResult(Result):
    """The result of `scenarios`, from `path_count` paths over `members` parameter vectors.

    `trajectories` has each scenario by row, and `differences` its paired difference from the
    baseline, whose means are `states`. `effects` has the differences in totals, peaks and final
    values, and `total_differences` those in totals over all series, by scenario and name.
    """

    verb = "scenarios"
    seed: int
    horizon: int
    members: int
    path_count: int
    total_differences: dict[str, dict[str, dict[str, float]]]
    states: pd.DataFrame = _declare_table()
    measured: pd.DataFrame | None = _declare_table()
    trajectories: pd.DataFrame = _declare_table()
    differences: pd.DataFrame = _declare_table()
    effects: pd.DataFrame = _declare_table()


@dataclass(frozen=True, kw_only=True, eq=False)
class CompareResult(Result):
    """The result of `compare`. `ranking` has the names of the models, best first by `criterion`.

    `comparison` has a row of scores for each, which `models` repeats by name.
    """

    verb = "compare"
    seed: int
    criterion: str
    ranking: list[str]
    models: dict[str, dict[str, float | None]]
    benchmark_log_likelihood: float | None
    comparison: pd.DataFrame = _declare_table()

    def plot_comparison(self) -> Figure:
        """Plot each model's distance from the best."""
        return plot_comparison(self._build_view())


@dataclass(frozen=True, kw_only=True, eq=False)
class AttractorsResult(Result):
    """The result of `attractors`, averaged over `members` networks.

    Each of `attractors` has its `length`, `basin_fraction`, posterior `probability` and `states`,
    which are strings of 0 and 1 in the order of `genes`. The list is `complete` if none is missing,
    and the fractions are `exact` if the initial states were enumerated. `basins` adds errors and
    intervals, and `patterns` has each gene's value, or 0.5 where it oscillates.
    """

    verb = "attractors"
    seed: int
    update: str
    members: int
    complete: bool
    exact: bool
    genes: list[str]
    attractors: list[dict[str, Any]]
    basins: pd.DataFrame = _declare_table()
    patterns: pd.DataFrame = _declare_table()

    def plot_attractors(self) -> Figure:
        """Plot the genes of the attractors with the largest basins, and their basin fractions."""
        return network_analysis_plots.plot_attractors(self._build_view())


@dataclass(frozen=True, kw_only=True, eq=False)
class ScreenResult(Result):
    """The result of `screen`, averaged over `members` networks.

    `interventions` has the probability of `phenotype` under each set of clamps, the best first,
    and `ranking` its first rows. `baseline` is the probability without a clamp. They are `exact`
    if the initial states were enumerated.
    """

    verb = "screen"
    seed: int
    update: str
    members: int
    exact: bool
    phenotype: dict[str, int]
    baseline: float
    ranking: list[dict[str, Any]]
    interventions: pd.DataFrame = _declare_table()

    def plot_interventions(self) -> Figure:
        """Plot the phenotype's probability under the best clamps."""
        return network_analysis_plots.plot_interventions(self._build_view())


@dataclass(frozen=True, kw_only=True, eq=False)
class DesignResult(Result):
    """The result of `design`, for experiments of `steps` rows and `members` posterior draws.

    `experiments` has the expected information of each, the best first, and `ranking` its first
    rows. `entropy` is that of the `undecided` edges, which `edge_information` lists. All are bits.
    """

    verb = "design"
    seed: int
    members: int
    steps: int
    undecided: list[str]
    entropy: float
    ranking: list[dict[str, Any]]
    experiments: pd.DataFrame = _declare_table()
    edge_information: pd.DataFrame = _declare_table()

    def plot_experiments(self) -> Figure:
        """Plot the expected information of the best experiments."""
        return network_analysis_plots.plot_experiments(self._build_view())


RESULT_CLASSES: dict[str, type[Result]] = {
    cls.verb: cls
    for cls in (
        CheckResult,
        SimulateResult,
        FilterResult,
        FitResult,
        SampleResult,
        ForecastResult,
        ScenariosResult,
        BacktestResult,
        EnsembleResult,
        CompareResult,
        AttractorsResult,
        ScreenResult,
        DesignResult,
    )
}


def validate_destination(
    result_class: type[Result], directory: Path, lineage: ResultLineage, force: bool
) -> None:
    """Raise `InputError` unless a `result_class` with `lineage` may be saved in `directory`."""
    file_names = list_file_names(result_class.list_field_names("table"))
    validate_output_directory(directory, result_class.verb, file_names, lineage, force)


def write_to_directory(result: Result, directory: Path, report: bool) -> None:
    """Write `result`, and its `report` if requested, in a locked and validated `directory`."""
    has_model_file = result.model and load_family(result.model).python_code is None
    stored = StoredResult(
        result.verb,
        _collect_summary_fields(result),
        result.tables,
        result.model if has_model_file else None,
        result.continuation,
        result.provenance,
    )
    write_result(directory, stored, _try_render_report(result) if report else None)
    result.lineage.directories.add(directory.absolute())


def _collect_summary_fields(result: Result) -> dict[str, Any]:
    """Return the summary fields of `result` by name, with `warnings` last."""
    entries = {name: getattr(result, name) for name in result.list_field_names("summary")}
    entries["warnings"] = entries.pop("warnings")
    return entries


def _try_render_report(result: Result) -> str | None:
    """Return the HTML report of `result`, or None with a warning if rendering fails."""
    try:
        return result.to_html()
    except Exception as error:  # A plotting error must not discard hours of computation.
        _logger.warning(
            "Warning: the result is saved without report.html, which could not be drawn (%r).",
            error,
        )
        return None
