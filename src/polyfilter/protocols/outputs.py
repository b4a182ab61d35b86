"""The records that models and methods return. `api.results` documents the fields of results."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.forecast_samples import ForecastSamples

NOTHING_UNKNOWN_WARNING = "Nothing in this model is unknown, so this is only a filter run."


@dataclass(frozen=True, kw_only=True)
class VerbOutput:
    """What every verb returns: its warnings, and the model's `definition` as it ran."""

    warnings: list[str] = field(default_factory=list)
    definition: Any = None
    continuation: Continuation | None = None


@dataclass(frozen=True, kw_only=True)
class ModelDescription(VerbOutput):
    """The names in a model. `hidden_variables` have no data, and are None if that is not known."""

    variables: list[str]
    unknowns: list[str]
    hidden_variables: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Simulation(VerbOutput):
    """Simulated measurements, and the states behind them."""

    data: pd.DataFrame
    states: pd.DataFrame
    step: float | None = None


@dataclass(frozen=True, kw_only=True)
class StateTables:
    """Estimates of the hidden states, under the field names of `StatesResult`."""

    states: pd.DataFrame
    estimates: pd.DataFrame | None = None
    expected_error: float | None = None
    predicted_quantiles: pd.DataFrame | None = None
    filtered_quantiles: pd.DataFrame | None = None
    smoothed_quantiles: pd.DataFrame | None = None
    observations: pd.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class StateOutput(VerbOutput):
    """State tables, and the filter that produced them, if one did."""

    tables: StateTables
    filter_name: str | None = None
    particle_count: int | None = None
    steps: pd.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class StateEstimate(StateOutput):
    """The pooled replicates of a filter, at fixed or estimated `parameters`."""

    log_likelihood: float
    replicate_log_likelihoods: list[float]
    standard_error: float | None
    is_approximate: bool = False
    is_smoothed: bool = False
    parameters: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Forecast(StateOutput):
    """Future states and observations, averaged over `draw_count` parameter draws.

    `past_states` and `past_observations` are the fit to the data rows, as in `ForecastResult`.
    """

    draw_count: int
    past_states: pd.DataFrame | None = None
    past_observations: pd.DataFrame | None = None
    samples: ForecastSamples | None = None


class SearchTrace(NamedTuple):
    """Every evaluation in order: `points` (evaluations, names) and their `values`.

    `pass_counts` are the cumulative passes over the data, where an evaluation is not one pass.
    """

    names: list[str]
    points: FloatArray
    values: FloatArray
    pass_counts: IntArray | None = None


class SearchConvergence(NamedTuple):
    """Whether a search converged within `budget`, and how many starts reached its maximum."""

    is_converged: bool
    start_count: int
    agreeing_count: int
    budget: int


@dataclass(frozen=True)
class PointEstimate[Parameters]:
    """The maximum that `method` found, in the form that the model's family uses.

    `extra_pass_count` is the number of passes over the data beyond one for each row of `trace`.
    `other_optima` are where other starts ended with nearly as high a likelihood.
    """

    parameters: Parameters
    method: str
    trace: SearchTrace
    warnings: list[str] = field(default_factory=list)
    convergence: SearchConvergence | None = None
    standard_errors: dict[str, float] = field(default_factory=dict)
    extra_pass_count: int = 0
    other_optima: list[Parameters] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class FitSummary(StateOutput):
    """The states at a point estimate. `pass_count` includes the search and the last filter."""

    log_likelihood: float
    is_approximate: bool = False
    parameters: dict[str, float]
    edges: dict[str, int] = field(default_factory=dict)
    undecided_edges: list[str] = field(default_factory=list)
    pass_count: int
    trace: pd.DataFrame


@dataclass(frozen=True)
class Profiles:
    """Profile-likelihood `intervals` by parameter, and the `table` of the points on them."""

    intervals: dict[str, list[float]] = field(default_factory=dict)
    table: pd.DataFrame | None = None
    pass_count: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PosteriorDraws:
    """Equally weighted `positions` (chains, iterations, unknowns) of a `LogPosterior`.

    `keys` (chains, iterations) reproduce each draw's likelihood estimate with `particle_count`
    particles, and so its hidden states. A sampler whose checkpoints may come from another release
    also gives those estimates, as `log_likelihoods`.
    """

    positions: FloatArray
    keys: IntArray
    particle_count: int
    method: str
    log_likelihoods: FloatArray | None = None
    acceptance_rate: float | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PosteriorSummary(StateOutput):
    """The draws of a posterior with their summaries, and the states given all the data."""

    method: str
    chain_count: int
    iteration_count: int
    is_converged: bool
    draws: pd.DataFrame
    parameters: dict[str, dict[str, float]]
    edges: dict[str, dict[str, float]] = field(default_factory=dict)
    edge_table: pd.DataFrame | None = None
    paths: pd.DataFrame | None = None
    acceptance_rate: float | None = None
    log_evidence: float | None = None
    log_evidence_error: float | None = None
