"""The steps that every verb shares: lock the output, load the inputs, run, and save the result."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pandas as pd

from polyfilter.api.arguments import (
    FilterArguments,
    RunArguments,
    VerbRequest,
    parse_assignments,
    parse_filter_options,
)
from polyfilter.api.devices import CPU, select_device
from polyfilter.api.result_loading import load_continuation
from polyfilter.api.results import (
    ForecastResult,
    Result,
    StatesResult,
    validate_destination,
    write_to_directory,
)
from polyfilter.api.run_setup import open_run
from polyfilter.api.sources import load_data, load_family, read_model_columns
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError, unwrap_keyboard_interrupt
from polyfilter.execution.context import RunContext
from polyfilter.io.files import collect_input_warnings
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.model import (
    ModelFamily,
    NowcastingFamily,
    StateSpaceModel,
    SteppedFamily,
    SteppedModel,
)
from polyfilter.protocols.options import CUSTOM_FILTER_NAME, Assignments, FilterOptions
from polyfilter.protocols.tables import build_measured_table
from polyfilter.registry import AUTO
from polyfilter.storage.lineage import build_lineage
from polyfilter.storage.provenance import build_provenance
lazy from polyfilter.storage.identity import RunIdentity
lazy from polyfilter.storage.output_directory import lock_output_directory
lazy from polyfilter.storage.row_merging import merge_rows, prepend_earlier_rows


@dataclass(frozen=True)
class LoadedInputs:
    """A request's inputs. `data` and `assignments` include those of any `previous` result."""

    family: ModelFamily
    data: Dataset | None
    assignments: Assignments
    filter_options: FilterOptions
    previous: Continuation | None

    def bind_model(self) -> StateSpaceModel[Any]:
        """Return the model bound to the data, assignments, filter options and previous result."""
        return self._bound_model

    @cached_property
    def _bound_model(self) -> StateSpaceModel[Any]:
        assert self.data is not None
        return self.family.bind_data(
            self.data, self.assignments, self.filter_options, self.previous
        )

    def tabulate_nowcast(self, result: Continuation | None, run: RunContext) -> pd.DataFrame | None:
        """Return the nowcast under the parameters of `result`, if any column is right-truncated."""
        if result is None or Capability.RIGHT_TRUNCATION not in self.family.capabilities:
            return None
        return cast(NowcastingFamily, self.family).tabulate_nowcast(result, run)

    def inherit_replicate_count(self, requested: int) -> int:
        """Return the previous result's replicate count if `requested` is 1, else `requested`."""
        settings = self.previous.filter_settings if self.previous else None
        return settings.replicate_count if settings and requested == 1 else requested


@unwrap_keyboard_interrupt()
def execute_request[Outcome: Result](
    result_class: type[Outcome],
    request: VerbRequest,
    verb_settings: Mapping[str, object],
    compute: Callable[[LoadedInputs, RunContext], Outcome],
) -> Outcome:
    """Lock any output directory, load the inputs, run `compute`, and save and return its result.

    `verb_settings` are the verb's options as they were given, for the result's provenance.
    """
    directory = request.output.directory
    # Lock before reading, because `--from` may name the directory that another run is replacing.
    with nullcontext() if directory is None else lock_output_directory(Path(directory)):
        return _compute_and_save(result_class, request, verb_settings, compute)


def _compute_and_save[Outcome: Result](
    result_class: type[Outcome],
    request: VerbRequest,
    verb_settings: Mapping[str, object],
    compute: Callable[[LoadedInputs, RunContext], Outcome],
) -> Outcome:
    """Load and validate the inputs, run `compute`, and return its result, saved if requested."""
    arguments, output, run_arguments = request.inputs, request.output, request.run or RunArguments()
    previous = None
    if arguments.previous_result is not None:
        previous = load_continuation(arguments.previous_result)
    with collect_input_warnings() as model_warnings:
        family = load_family(arguments.model)
    select_device(family, run_arguments)
    inputs = LoadedInputs(
        family,
        assignments=parse_assignments(arguments.assignments, "--set"),
        filter_options=parse_filter_options(request.filter or FilterArguments(), family),
        data=_load_optional_data(
            family, arguments.data, issubclass(result_class, StatesResult), previous
        ),
        previous=previous,
    )
    settings = _list_settings(request, verb_settings)
    provenance = build_provenance(arguments.model, arguments.data, inputs.data, settings)
    source = arguments.previous_result
    lineage = build_lineage(provenance, source.lineage if isinstance(source, Result) else None)
    if output.directory is not None:
        validate_destination(result_class, Path(output.directory), lineage, output.force)
    if previous:
        inputs = _continue_inputs(inputs, previous)
        if (
            result_class.verb == "filter"
            and run_arguments.seed is None
            and previous.filter_settings
        ):
            run_arguments = replace(run_arguments, seed=previous.filter_settings.seed)

    def identify_run() -> RunIdentity:
        """Return the model, data and settings that a checkpoint must match to be resumed."""
        return _identify_run(result_class.verb, inputs, provenance)

    try:
        with open_run(run_arguments, output.directory, identify_run) as run:
            result = _compute_with_valid_step(compute, inputs, run)
            if isinstance(result, ForecastResult):
                result = replace(result, continuation=None)  # `--from` takes no forecast.
            fields: dict[str, Any] = {"warnings": model_warnings + result.warnings}
            if inputs.data and isinstance(result, StatesResult):
                fields["measured"] = build_measured_table(inputs.data)
                if result.continuation:
                    fields["nowcast"] = inputs.tabulate_nowcast(result.continuation, run)
            result = replace(result, provenance=provenance, lineage=lineage, **fields)
            if output.directory is not None:
                write_to_directory(result, Path(output.directory), output.report)
    except MemoryError:
        raise InputError(
            f"{result_class.verb} ran out of memory. Use fewer particles, iterations or threads, "
            "or raise the memory limit of this process."
        ) from None
    return result


def _compute_with_valid_step[Outcome: Result](
    compute: Callable[[LoadedInputs, RunContext], Outcome], inputs: LoadedInputs, run: RunContext
) -> Outcome:
    """Return the result of `compute`, repeated while its estimates need a shorter step."""
    result = compute(inputs, run)
    if not (
        isinstance(result, StatesResult) and Capability.REAL_STATES in inputs.family.capabilities
    ):
        return result
    review = cast(SteppedModel, inputs.bind_model()).review_step(result.continuation)
    if review.refined_choice:
        family = cast(SteppedFamily, inputs.family).assign_step(review.refined_choice)
        return _compute_with_valid_step(compute, replace(inputs, family=family), run)
    return replace(result, step=review.step, warnings=result.warnings + review.warnings)


def _load_optional_data(
    family: ModelFamily, source: Any, is_required: bool, previous: Continuation | None
) -> Dataset | None:
    """Return the dataset loaded from `source`, or None if that is None and not `is_required`.

    The rows of any `previous` result replace the model's `history`, which they include.
    """
    if source is None and not is_required:
        return None
    if previous and family.definition.data.history and not isinstance(source, Dataset):
        return prepend_earlier_rows(previous.data, read_model_columns(family, source))
    return load_data(family, source)


def _list_settings(request: VerbRequest, verb_settings: Mapping[str, object]) -> dict[str, object]:
    """Return the options that a result records, by their names on the command line."""
    settings = dict(verb_settings)
    if request.filter:
        settings["filter"] = request.filter.filter
        settings["particles"] = request.filter.particles
        settings["resampling"] = request.filter.resampling
    settings["set"] = request.inputs.assignments
    if request.run:
        settings["threads"] = request.run.threads
        if request.run.device != CPU:
            settings["device"] = request.run.device
    return settings


def _continue_inputs(inputs: LoadedInputs, previous: Continuation) -> LoadedInputs:
    """Return `inputs` merged with the rows, assignments and filter settings of `previous`."""
    inputs.family.validate_continuation(previous)
    inputs = replace(inputs, data=inputs.data or previous.data)
    assert inputs.data is not None
    options = inputs.filter_options
    if previous.filter_settings and options.name in (AUTO, previous.filter_settings.options.name):
        stored = previous.filter_settings.options
        if stored.name == CUSTOM_FILTER_NAME and options.custom_builder is None:
            raise InputError(
                "--from: that result was computed with a custom filter, whose code is not stored. "
                "Give the function again as `filter=`, or name another filter."
            )
        options = replace(
            options,
            name=stored.name,
            particle_count=options.particle_count or stored.particle_count,
            resampling=options.resampling or stored.resampling,
        )
    # Later assignments take precedence, so those that are set again move to the end.
    inherited = {
        name: value
        for name, value in previous.assignments.items()
        if name not in inputs.assignments
    }
    return replace(
        inputs,
        data=merge_rows(
            previous.data, inputs.data, Capability.RIGHT_TRUNCATION in inputs.family.capabilities
        ),
        assignments=inherited | dict(inputs.assignments),
        filter_options=options,
    )


def _identify_run(verb: str, inputs: LoadedInputs, provenance: Mapping[str, Any]) -> RunIdentity:
    """Return the inputs that must be unchanged for a checkpoint of this run to resume."""
    options, family = inputs.filter_options, inputs.family
    settings = provenance["settings"] | {"filter": options.name, "set": inputs.assignments or None}
    settings = {
        name: value for name, value in settings.items() if name not in ("threads", "device")
    }
    roles = {"filter": options.custom_builder, "model": family.python_code}
    code = {role: functions for role, functions in roles.items() if functions}
    data_digest = provenance["data"]["values_sha256"]
    return RunIdentity(verb, family.definition, code, data_digest, settings, provenance["versions"])
