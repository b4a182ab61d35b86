"""The options of each verb, as methods and model families receive them.

None always means the default of the method or of the model's family.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from polyfilter.protocols.boxes import Assembly

DEFAULT_STEP_COUNT, DEFAULT_HORIZON, DEFAULT_CHAIN_COUNT = 100, 10, 4
CUSTOM_FILTER_NAME = "own"
"""What results call a filter that the user assembled."""

type Assignments = Mapping[str, float]
"""Values by parameter name, from `--set` or `--change`."""


@dataclass(frozen=True)
class FilterOptions:
    """A registered filter and resampling scheme by name, or the user's `custom_builder`."""

    name: str = "auto"
    particle_count: int | None = None
    resampling: str | None = None
    custom_builder: Assembly | None = None


@dataclass(frozen=True)
class SimulateOptions:
    """`series_count` series of `step_count` rows that are `interval` apart.

    `origin` is the date of time 0, for a model that starts at a number and has no dated inputs.
    """

    step_count: int | None = None
    series_count: int | None = None
    interval: float | None = None
    deterministic: bool = False
    origin: datetime | None = None


@dataclass(frozen=True)
class StateOptions:
    """The number of independent filter runs, and whether states are given all the rows."""

    replicate_count: int = 1
    smooth: bool = False


@dataclass(frozen=True)
class FitOptions:
    """`method` is as the user gave it, and `budget` limits the likelihood evaluations."""

    method: str = "auto"
    budget: int | None = None
    profile: bool = False


@dataclass(frozen=True)
class SampleOptions:
    """`method` is as the user gave it. Each chain keeps `iteration_count` draws after warm-up."""

    method: str = "auto"
    iteration_count: int | None = None
    chain_count: int | None = None


@dataclass(frozen=True)
class ForecastOptions:
    """`horizon` reporting intervals after the last row, from which on `changes` hold.

    `quantile_levels` replace the default ones. If the caller `needs_paths`, a family returns at
    least `min_path_count` sample paths with the `required_names`, or raises `InputError`.
    """

    horizon: int
    changes: Assignments
    replicate_count: int = 1
    quantile_levels: tuple[float, ...] | None = None
    min_path_count: int = 0
    required_names: tuple[str, ...] = ()
    needs_paths: bool = False
