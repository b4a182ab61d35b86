"""The `ContinuousSystem` of a Python model."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.errors import InputError
from polyfilter.own.model import OwnModel
from polyfilter.own.program import MODEL_FUNCTION_NAMES, PythonKernelArguments, PythonProgram
from polyfilter.parameters.unknown import ParameterSetting
from polyfilter.parameters.vector import ParameterSpec
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.spec import StreamSpec, Support, TimelineSpec, validate_time_settings
from polyfilter.timeline.steps import TIME_TOLERANCE_STEPS, Dynamics, StepChoice
from polyfilter.timeline.tape import TapeLayout
lazy from polyfilter.digests.canonical import compute_model_digest
lazy from polyfilter.digests.format_1 import format_python_model_repr

_FINITE = Support(-sys.float_info.max, sys.float_info.max, False, "a finite number")
# Without a start, the first row may lie this many reporting intervals after 0.
_MAX_FIRST_ROW_INTERVALS = 10


class PythonSystem:
    """By default `model` starts at 0, in steps of 1. Any function may read any parameter."""

    is_stochastic, is_compiled, is_on_gpu = True, False, False
    dynamics, step_choice, is_adaptive, integrated_names = Dynamics.DISCRETE_TIME, None, False, ()

    def __init__(self, model: OwnModel) -> None:
        self.model, self.can_observe = model, model.observe is not None
        self.state_names = tuple(model.variables)
        self.reported_names = tuple(
            name for name in model.variables if not name.startswith(HIDDEN_NAME_PREFIX)
        )
        step = 1.0 if model.time.step is None else model.time.step
        time = replace(model.time, start=model.time.start or 0.0, step=step)
        validate_time_settings(model, time)
        streams = tuple(
            StreamSpec(name, "`log_density`", _FINITE, tuple(model.totals))
            for name in model.observed
        )
        self.timeline_spec = TimelineSpec(model, time, streams)
        format_location = partial(model.format_source_location, "parameters")
        self.parameter_spec = ParameterSpec(model.parameters, model.source, format_location)

    @property
    def names_used_after_initialisation(self) -> Collection[str]:
        """All parameter names, since any of the user's functions may read any parameter."""
        return self.model.parameters

    names_used_in_forecasts = names_used_after_initialisation

    def get_program(
        self, tape_layout: TapeLayout, varying: tuple[str, ...], deterministic: bool
    ) -> PythonProgram:
        """Return the boxes that call the user's functions. `deterministic` raises `InputError`."""
        if deterministic:
            raise InputError(
                f"{self.model.source} makes its own draws, so they cannot be left out."
            )
        return PythonProgram(self.model, tape_layout, varying)

    def get_kalman_program(self, tape_layout: TapeLayout, reports_all: bool) -> str:
        """Return the message that Python functions have no linear-Gaussian form."""
        return f"{self.model.source}: Python functions cannot be analysed"

    def assign_step(self, choice: StepChoice) -> PythonSystem:
        """Return the system itself, which always has a step."""
        return self

    def validate_timeline(self, timeline: SeriesTimeline) -> None:
        """Raise `InputError` if the model's defaults or functions do not suit `timeline`."""
        measurements = timeline.measurements
        for row, replicate, stream in np.argwhere(
            measurements.censoring * (not self.model.log_cdf)
        )[:1]:
            raise InputError(
                f"{timeline.rows.format_line(measurements.line_numbers[row, replicate])}: "
                f"'{self.model.observed[stream]}' is censored, and {self.model.source} has no "
                "`log_cdf` to give the probability of that. Add one; help(OwnModel) describes it."
            )
        if self.model.time.step is None:
            self._require_integer_steps(timeline)
        if self.model.time.start is None and not timeline.rows.data.origin:
            self._require_early_first_row(timeline)

    def assign_initial_values(self, values: Mapping[str, float]) -> PythonSystem:
        """Raise `InputError`, since only `initial` gives the variables their initial values."""
        raise InputError(
            f"--set {min(values)}: `initial` draws this variable. Set a parameter instead."
        )

    def build_model(self, settings: Mapping[str, ParameterSetting]) -> OwnModel:
        """Return the model with `settings` for its parameters."""
        return replace(self.model, parameters=dict(settings))

    def list_unmeasured_states(self) -> None:
        """Return None, since `log_density` does not declare what it reads."""

    def describe_structure(self, digest_version: int) -> tuple[str, list[object]]:
        """Return text and Python code that identify the model without its parameter values."""
        model = self.model
        if digest_version == 1:
            return format_python_model_repr(model), [model]
        text = compute_model_digest(replace(model, parameters={}), list(model.parameters))
        return text, list(model.functions.values())

    def build_domain_error(
        self,
        program: PythonProgram,
        timeline: SeriesTimeline,
        arguments: PythonKernelArguments,
        particles: FloatArray,
    ) -> ModelDomainError:
        """Return the error that names the function that returned an invalid value, and when."""
        function_number, time = arguments.error_records
        name = MODEL_FUNCTION_NAMES[int(function_number) - 1]
        fix = (
            "Return -inf where the data are impossible, and skip empty cells, which are NaN."
            if name.startswith("log_")
            else "Keep the state finite."
        )
        return ModelDomainError(
            f"{self.model.source}: `{name}` returned NaN or infinity at "
            f"{timeline.rows.describe_time(time)}. {fix}"
        )

    def find_failed_particles(self, arguments: PythonKernelArguments) -> list[int]:
        """Return no indices, since the error record of a Python model identifies no particle."""
        return []

    def diagnose_impossible_row(
        self,
        program: PythonProgram,
        timeline: SeriesTimeline,
        arguments: PythonKernelArguments,
        row: int,
    ) -> tuple[None, str]:
        """Return None for the column, and a message that no particle can explain `row`."""
        return None, (
            f"{timeline.rows.format_source_location(row)}: no particle can give the row at "
            f"{timeline.rows.describe_row(row)}, so the likelihood is zero. Check its "
            "values, and try other parameters, more particles, or a wider density."
        )

    def _require_early_first_row(self, timeline: SeriesTimeline) -> None:
        """Raise `InputError` if the first row's time is long after the default start of 0."""
        spacing = timeline.schedule.spacing
        interval = max(spacing.length if spacing else 0.0, self.timeline_spec.time.step or 1.0)
        if timeline.times[0] > _MAX_FIRST_ROW_INTERVALS * interval:
            raise InputError(
                f"{timeline.rows.format_source_location(0)}: the rows begin at "
                f"{timeline.rows.describe_row(0)}, long after 0. Say when "
                f"{self.model.source} starts, with time=TimeSettings(start=...)."
            )

    def _require_integer_steps(self, timeline: SeriesTimeline) -> None:
        """Raise `InputError` unless each row is an integer number of unit steps from the start.

        A model that sets no step may ignore `dt`.
        """
        steps = timeline.times - timeline.rows.start_time
        for row in np.flatnonzero(np.abs(steps - np.rint(steps)) > TIME_TOLERANCE_STEPS)[:1]:
            raise InputError(
                f"{timeline.rows.format_source_location(row)}: "
                f"{timeline.rows.describe_row(row)} falls between the steps of "
                f"{self.model.source}, which are 1 long. If `step` allows for its `dt`, give the "
                "longest as time=TimeSettings(step=...). Dates count in days."
            )
