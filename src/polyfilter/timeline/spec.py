"""What a timeline needs to know about a model: its times, observed columns and inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from typing import Literal, NamedTuple, Protocol

from polyfilter.arrays import FloatArray
from polyfilter.dataset import Dataset, TimeSettings
from polyfilter.errors import InputError, format_suggestion
from polyfilter.records import register_record

type Interpolation = Literal["linear", "step"]

WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class SourceLocator(Protocol):
    """A model that can say where each of its settings was given."""

    @property
    def source(self) -> str:
        """The model's file, or a description of it."""

    def format_source_location(self, table: str, name: str | None = None) -> str:
        """Return the start of a message about the entry `name` of `table`, or the whole table."""


@register_record("model_clock")
@dataclass(frozen=True)
class ImportedClock:
    """The times of an imported model, in its `unit`, which need not be the data's.

    Without data it reports every `interval` from `start` to `stop`. It has `whole_steps` if it
    counts steps to measure a delay, so that no step may be shortened.
    """

    start: float
    stop: float
    interval: float
    unit: str | None = None
    whole_steps: bool = False


class Support(NamedTuple):
    """The closed range of a distribution's values. `description` completes "must be ..."."""

    low: float
    high: float
    is_integer: bool
    description: str


class StreamSpec(NamedTuple):
    """An observed column. `accumulators` are the interval totals that it is compared with."""

    name: str
    distribution: str
    support: Support
    accumulators: tuple[str, ...]


class InputSpec(NamedTuple):
    """An input that the model uses: a column of the data if `is_data_column`, or of its inputs.

    It `drives_state` if a state variable depends on it. The `streams` that depend on it are given
    by index, and it `is_count` if one of them needs it to be an integer.
    """

    name: str
    interpolation: Interpolation | None = None
    is_data_column: bool = False
    drives_state: bool = True
    streams: tuple[int, ...] = ()
    is_count: bool = False


class ReportFeature(NamedTuple):
    """A quantity that each row's report of stream number `stream` has.

    `kind` is its "age" at the last measurement, that age as a count of "later_reports", the length
    of its "window", or one of `WEEKDAY_NAMES` for the fraction of it on that day.
    """

    kind: str
    stream: int


@dataclass(frozen=True)
class TimelineSpec:
    """`time` has a `step`, and a `start` unless the model has a `clock`.

    A timeline's curves are the `inputs`, a constant for each of the `dates` (which have their
    source locations), and the `lookup_curves` (2, knots). A model `counts_steps` if it has
    changes that do not scale with the step size. `time_literals` are the numbers in expressions
    that are compared with `t` or subtracted from it, with their source locations. The curves of
    the `report_features` come last.
    """

    locator: SourceLocator
    time: TimeSettings
    streams: tuple[StreamSpec, ...]
    clock: ImportedClock | None = None
    input_table: Dataset | None = None
    inputs: tuple[InputSpec, ...] = ()
    dates: tuple[tuple[datetime, str], ...] = ()
    lookup_curves: Sequence[FloatArray] = ()
    counts_steps: bool = False
    time_literals: tuple[tuple[float, str], ...] = ()
    report_features: tuple[ReportFeature, ...] = ()

    def __post_init__(self) -> None:
        location = self.locator.format_source_location("time", "intervals")
        if not isinstance(self.time.intervals, Mapping):
            raise InputError(f"{location}: give a length for each column, as a dictionary.")
        for name, length in self.time.intervals.items():
            if name not in self.stream_names:
                raise InputError(
                    f"{location}: '{name}' is not an observed column. "
                    f"{format_suggestion(name, self.stream_names)}"
                )
            if not (isinstance(length, Real) and 0 < length < math.inf):
                raise InputError(f"{location}: '{name}' must be a number above 0; got {length!r}.")

    @property
    def is_truncated(self) -> bool:
        """Whether a column is right-truncated, so that later rows change the earlier likelihood."""
        return any(feature.kind in ("age", "later_reports") for feature in self.report_features)

    @property
    def stream_names(self) -> tuple[str, ...]:
        """The names of the observed data columns."""
        return tuple(stream.name for stream in self.streams)


def validate_time_settings(
    locator: SourceLocator, time: TimeSettings, clock: ImportedClock | None = None
) -> None:
    """Raise `InputError` unless `time` has no step or a valid one, and it or `clock` a start."""
    start, step = clock.start if time.start is None and clock else time.start, time.step
    if start is None or (step is None and clock):
        name, example = ("start", 0) if start is None else ("step", 0.25)
        raise InputError(
            f"{locator.format_source_location('time')}: {name} is missing. Give it, as in "
            f"{name} = {example}."
        )
    if not (step is None or (isinstance(step, Real) and 0 < step < math.inf)):
        raise InputError(
            f"{locator.format_source_location('time', 'step')}: it must be a number above 0; got "
            f"{step!r}."
        )
    if not (isinstance(start, datetime) or (isinstance(start, Real) and math.isfinite(start))):
        raise InputError(
            f"{locator.format_source_location('time', 'start')}: it must be a number or a "
            f"datetime; got {start!r}."
        )
