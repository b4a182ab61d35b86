"""What the runs of a bound model return. Each `ParticleSummary` has the model's `variables`."""

from collections.abc import Mapping
from dataclasses import dataclass

from polyfilter.arrays import FloatArray
from polyfilter.errors import InputError
from polyfilter.filters.filter_pass import ParticlePopulation
from polyfilter.filters.smoother import SmoothedParticleSummary
from polyfilter.filters.summaries import ParticleSummary


class ModelDomainError(InputError):
    """At these parameter values a quantity left its domain, as a negative hazard does."""


@dataclass(frozen=True)
class ImpossibleObservation:
    """No particle could have given `row` (from 0) of a series, or its value of `stream`."""

    series: str
    row: int
    stream: str | None
    message: str


@dataclass(frozen=True)
class SeriesEndState:
    """The `population` of a series at `time`: its state variables, and then any column totals.

    The series' rows are usually `interval` apart, which is `months` calendar months unless 0.
    After the Kalman filter, `gaussian` holds the mean and covariance.
    """

    time: float
    population: ParticlePopulation
    interval: float | None = None
    months: int = 0
    gaussian: tuple[FloatArray, FloatArray] | None = None


type FilterCheckpoint = Mapping[str, SeriesEndState]
"""Where a run stopped, by series label."""


@dataclass(frozen=True)
class SeriesFilterOutput:
    """By row: log p(y_k | y_1:k-1), the ESS, and whatever else was asked for.

    `predicted` states rest on the earlier rows, `filtered` ones on this row too, and `smoothed`
    ones on later rows as well. `paths` (rows, variables, paths) are ancestral trajectories, and
    `observations` are those predicted for the streams. After an impossible row the tables are NaN,
    and nothing is smoothed. `path_end_states` (state rows, paths) are the final particles of a
    particle filter's `paths`.
    """

    label: str
    log_likelihood_terms: FloatArray
    ess: FloatArray
    predicted: ParticleSummary | None = None
    filtered: ParticleSummary | None = None
    smoothed: SmoothedParticleSummary | None = None
    paths: FloatArray | None = None
    observations: ParticleSummary | None = None
    path_end_states: FloatArray | None = None


@dataclass(frozen=True)
class FilterOutput:
    """`log_likelihood` includes the rows before any checkpoint that the run continued.

    It is minus infinity if anything was `impossible_observations`, and there is then no
    `checkpoint`.
    """

    log_likelihood: float
    series: tuple[SeriesFilterOutput, ...]
    impossible_observations: tuple[ImpossibleObservation, ...]
    checkpoint: FilterCheckpoint | None


@dataclass(frozen=True)
class SeriesSimulationOutput:
    """Each particle's path: (rows, variables or streams, particles)."""

    state_paths: FloatArray
    observation_paths: FloatArray
