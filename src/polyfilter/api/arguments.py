"""The arguments that several verbs share, and their validation."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral

from polyfilter.api.results import Result
from polyfilter.api.sources import ModelSource
from polyfilter.errors import InputError
from polyfilter.execution.context import ProgressCallback
from polyfilter.io.files import FilePath
from polyfilter.io.model_values import parse_number
from polyfilter.io.tables import TableSource
from polyfilter.protocols.boxes import Assembly
from polyfilter.protocols.model import ModelFamily
from polyfilter.protocols.options import CUSTOM_FILTER_NAME, FilterOptions
from polyfilter.registry import MethodKind, select_method

type AssignmentArguments = Mapping[str, float | str]


@dataclass(frozen=True)
class InputArguments:
    """The model, its data, its `--set` values, and any result to continue."""

    model: ModelSource
    data: TableSource | None = None
    assignments: AssignmentArguments | None = None
    previous_result: FilePath | Result | None = None


@dataclass(frozen=True)
class FilterArguments:
    """A filter's name or the function that assembles it, and its settings."""

    filter: str | Assembly = "auto"
    particles: int | None = None
    resampling: str | None = None


@dataclass(frozen=True)
class RunArguments:
    """The execution options. `resume` is None for a verb that keeps no checkpoint."""

    seed: int | None = None
    threads: int | None = None
    progress: ProgressCallback | None = None
    executor: Executor | None = None
    scheduler: str | None = None
    resume: bool | None = None
    device: str = "cpu"


@dataclass(frozen=True)
class OutputArguments:
    """Where to save the result, if anywhere."""

    directory: FilePath | None
    force: bool
    report: bool


@dataclass(frozen=True)
class VerbRequest:
    """One call of a verb. `run` and `filter` are None if the verb has no such options."""

    inputs: InputArguments
    output: OutputArguments
    run: RunArguments | None = None
    filter: FilterArguments | None = None


def validate_count(name: str, value: object) -> int | None:
    """Return `value` as an `int`, or None. Raise `InputError` unless it is an integer above 0.

    NumPy's integers would overflow, and cannot be written as JSON.
    """
    if value is None:
        return None
    if not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be an integer of at least 1; got {value!r}.")
    return int(value)


def validate_seed(seed: object) -> int | None:
    """Return `seed` as an `int`, or None. Raise `InputError` unless it is an integer."""
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, Integral):
        raise InputError(f"seed must be an integer; got {seed!r}.")
    return int(seed)


def parse_filter_options(arguments: FilterArguments, family: ModelFamily) -> FilterOptions:
    """Return `arguments` as options, after checking that they apply to `family`."""
    particle_count = validate_count("particles", arguments.particles)
    if not isinstance(arguments.filter, str | None):
        if arguments.resampling is not None:
            raise InputError("resampling does not apply to a custom filter. Omit it.")
        return FilterOptions(CUSTOM_FILTER_NAME, particle_count, None, arguments.filter)
    select_method(MethodKind.FILTER, arguments.filter, family.capabilities)
    resampling = arguments.resampling
    if resampling is not None:
        resampling = select_method(MethodKind.RESAMPLER, resampling, family.capabilities).name
    return FilterOptions(arguments.filter, particle_count, resampling)


def parse_assignments(arguments: AssignmentArguments | None, option: str) -> dict[str, float]:
    """Return the values of the command-line `option` as finite numbers by name."""
    if not isinstance(arguments, Mapping | None):
        raise InputError(f'{option}: expected a dictionary, such as {{"noise": 0.05}}.')
    assignments = {}
    for name, value in (arguments or {}).items():
        try:
            assignments[name] = parse_number(value) if isinstance(value, str) else float(value)
        except TypeError, ValueError:
            assignments[name] = math.nan
        if not math.isfinite(assignments[name]):
            raise InputError(f"{option} {name}: '{value}' is not a finite number.")
    return assignments
