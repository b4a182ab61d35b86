"""A model bound to data: validated once, and then run at any parameter values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.continuous.outputs import (
    FilterCheckpoint,
    FilterOutput,
    ImpossibleObservation,
    SeriesEndState,
    SeriesFilterOutput,
    SeriesSimulationOutput,
)
from polyfilter.continuous.system import ContinuousSystem, ModelProgram
from polyfilter.dataset import Dataset, select_later_rows
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters import block_pass, filter_pass
from polyfilter.filters.device_box import DeviceBox, LikelihoodTask
from polyfilter.filters.filter_pass import (
    BLOCK_FILTER_NAME,
    LOOK_AHEAD_FILTER_NAME,
    ParticleFilterPass,
    ParticleFilterSpec,
)
from polyfilter.filters.look_ahead import (
    PILOT_PARTICLE_COUNT,
    LookAheadPolicy,
    build_pilot_filter,
    learn_policy,
)
from polyfilter.filters.particle_filters import record, remember
from polyfilter.filters.partition import ParticlePartition, build_single_block
from polyfilter.filters.runner import run_filter, start
from polyfilter.parameters.vector import ParameterVector
from polyfilter.poly.caching import cache_on_lens
from polyfilter.random.streams import derive
from polyfilter.timeline.construction import build_timelines, choose_tape_layout, extend_timelines
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.steps import StepChoice

# A compiled loop returns to Python, and so receives Ctrl-C, only between rows of the tape.
_MAX_ROW_NANOSECONDS, _GPU_SPEED_UP = 4e8, 100


class BoundModel:
    """The model of `system` over the rows of `data`.

    `variables` are the reported names, and `streams` the observed columns. Each series is filtered
    alone, under a key derived from its label. One that continues keeps the checkpoint's key and
    number of particles.
    """

    uses_particles = True

    def __init__(
        self,
        system: ContinuousSystem,
        data: Dataset,
        filter_spec: ParticleFilterSpec | None = None,
    ) -> None:
        self.system, self.data = system, data
        self.initial_checkpoint: FilterCheckpoint = {}
        self._default_filter_spec = ParticleFilterSpec(compiled=system.is_compiled)
        self.filter_spec = filter_spec or self._default_filter_spec
        if not system.is_compiled:
            self.filter_spec = replace(self.filter_spec, compiled=False)
        self.variables = system.reported_names
        self.streams = system.timeline_spec.stream_names
        self.timelines = build_timelines(system.timeline_spec, data)
        self.tape_layout = choose_tape_layout(self.timelines)
        for timeline in self.timelines:
            system.validate_timeline(timeline)
        self.labels = tuple(timeline.label for timeline in self.timelines)
        self.parameters = ParameterVector(
            system.parameter_spec, self.labels, data.series_column is not None
        )
        self._programs: dict[tuple[tuple[str, ...], bool], ModelProgram] = {}

    def __getstate__(self) -> dict[str, object]:
        """Leave out the programs, whose addresses are invalid in another process."""
        return vars(self) | {"_programs": {}}

    def copy_with_attributes(self, **attributes: Any) -> Self:
        """Return a copy with `attributes` that shares the programs, as `copy.copy` would not."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), **attributes)
        return duplicate

    def copy_with_filter(self, name: str) -> Self:
        """Return a copy that runs the filter `name`, or this model if it already does."""
        if name == self.filter_spec.name:
            return self
        return self.copy_with_attributes(filter_spec=replace(self.filter_spec, name=name))

    def find_partition(self, index: int, values: FloatArray) -> ParticlePartition | None:
        """Return the blocks that the filter weights separately in series `index`, if it has any."""
        spec = self.filter_spec
        if len(self.streams) < 2 or not (spec.is_automatic or spec.uses_blocks):
            return None
        if not (self.uses_particles and self.system.is_stochastic):
            return None
        parameters = np.asarray(values)[self.parameters.entry_indices[index]]
        return self.get_program().find_partition(parameters, spec.name == BLOCK_FILTER_NAME)

    def copy_with_step(self, choice: StepChoice) -> Self:
        """Return a copy that runs with the step of `choice`, for a model that gives none."""
        timelines = tuple(
            replace(timeline, rows=replace(timeline.rows, step=choice.step))
            for timeline in self.timelines
        )
        system = self.system.assign_step(choice)
        return self.copy_with_attributes(system=system, timelines=timelines, _programs={})

    def copy_to_cpu(self) -> Self:
        """Return a copy that runs on the CPU, or this model if it already does."""
        system: Any = self.system
        if not system.is_on_gpu:
            return self
        return self.copy_with_attributes(system=system.cpu_system, _programs={})

    def split_by_series(self) -> list[Self]:
        """Return a bound model for each series. Filtering them apart gives the same bits."""
        return [
            self.copy_with_attributes(
                timelines=(timeline,),
                labels=(timeline.label,),
                parameters=self.parameters.select_series(index),
            )
            for index, timeline in enumerate(self.timelines)
        ]

    @property
    def visible_state_names(self) -> list[str]:
        """The names of the state variables, without those that start with the hidden prefix."""
        names = self.system.state_names
        return [name for name in names if not name.startswith(HIDDEN_NAME_PREFIX)]

    @property
    def warnings(self) -> list[str]:
        """The distinct warnings about inputs and times, except those that the dataset has."""
        inputs, mapping = self.system.timeline_spec.input_table, self.timelines[0].rows.mapping
        by_series = [message for timeline in self.timelines for message in timeline.list_warnings()]
        warnings = *(inputs.warnings if inputs else ()), *mapping.warnings, *by_series
        return [warning for warning in dict.fromkeys(warnings) if warning not in self.data.warnings]

    def get_program(self, varying: Sequence[str] = (), deterministic: bool = False) -> ModelProgram:
        """Return the cached transition and observation boxes, with `varying` set per particle."""
        key = tuple(varying), deterministic
        if key not in self._programs:
            self._programs[key] = self.system.get_program(self.tape_layout, *key)
        return self._programs[key]

    def estimate_particle_nanoseconds(self) -> float:
        """Return the approximate time to filter all the data with one particle."""
        step_count = sum(timeline.step_count for timeline in self.timelines)
        row_count = sum(len(timeline.times) for timeline in self.timelines)
        return self.get_program().step_cost_nanoseconds * step_count + 20.0 * row_count

    def build_fitted_model(self, values: FloatArray) -> Any:
        """Return the model definition with its parameters set to `values`, keeping any priors."""
        return self.system.build_model(self.parameters.build_settings(values))

    def estimate_log_likelihood(
        self,
        values: FloatArray,
        key: int,
        particle_count: int,
        execution: FilterExecutionOptions | None = None,
    ) -> float:
        """Filter every series at the parameter `values`, and return the total log-likelihood.

        It is minus infinity for impossible data, and also after a domain error.
        """
        if self.system.is_on_gpu and not self.initial_checkpoint:
            return float(self.estimate_on_gpu(values[None], [key], particle_count, execution)[0])
        program, log_likelihood = self.get_program(), 0.0
        for index in range(len(self.timelines)):
            state = self.create_filter_state(program, index, values, key, particle_count)
            result = self._run_weighted_pass(program, index, values, state, execution)
            log_likelihood += result.log_likelihood
            if not log_likelihood > -math.inf:
                return -math.inf
        return log_likelihood

    def estimate_on_gpu(
        self,
        values: FloatArray,
        keys: Sequence[int],
        particle_count: int,
        execution: FilterExecutionOptions | None = None,
    ) -> FloatArray:
        """Return `estimate_log_likelihood` for each row of `values` and its key, as one batch."""
        program, parameters = self.get_program(), self.parameters
        assert isinstance(program.weigh, DeviceBox)
        tapes = [get_tape(program, timeline, particle_count)[0] for timeline in self.timelines]
        tasks = [
            LikelihoodTask(tape, line.curves, vector[entries], derive(key, "series", line.label))
            for vector, key in zip(map(parameters.validate_values, values), keys, strict=True)
            for tape, line, entries in zip(
                tapes, self.timelines, parameters.entry_indices, strict=True
            )
        ]
        scale = sum(len(timeline.times) for timeline in self.timelines) / max(len(tapes[-1]), 1)
        callback = execution.progress_callback if execution else None
        report_progress = callback and (lambda row_count: callback(int(scale * row_count)))
        terms = program.weigh.filters.estimate_log_likelihoods(
            tasks, particle_count, report_progress
        )
        totals: FloatArray = np.fmax(terms.reshape(len(keys), -1).cumsum(axis=1)[:, -1], -math.inf)
        return totals

    def run_filter(
        self,
        values: FloatArray,
        key: int,
        particle_count: int,
        execution: FilterExecutionOptions | None = None,
        *,
        summaries: bool = False,
        bands: bool = False,
        smooth: bool = False,
        path_count: int = 0,
    ) -> FilterOutput:
        """Filter every series at `values`, or raise `ModelDomainError`.

        The output has predicted and filtered `summaries`, `bands` of predicted observations,
        `smooth`ed summaries and `path_count` trajectories. None of them changes the likelihood.
        """
        program, keeps_history = self.get_program(), smooth or path_count > 0
        layout = program.layout
        names = layout.stored_names if summaries or keeps_history else layout.likelihood_names
        kept_row_count = layout.first_varying_row if bands else len(names)
        log_likelihood, outputs, impossible, ends = 0.0, [], [], {}
        for index, timeline in enumerate(self.timelines):
            state = self.create_filter_state(
                program,
                index,
                values,
                key,
                particle_count,
                kept_row_count,
                summaries,
                keeps_history,
                is_replayable=not path_count,
            )
            preview = program.preview if bands else None
            result = self._run_weighted_pass(program, index, values, state, execution, preview)
            rows = self._get_data_rows(program, timeline, result)
            log_likelihood += result.log_likelihood
            output = SeriesFilterOutput(
                timeline.label, result.log_likelihood_terms[rows], result.ess[rows]
            )
            if summaries:
                observation_rows = layout.observation_rows if bands else None
                output = _add_summaries(
                    output, result, rows, layout.variable_rows, observation_rows
                )
            if result.collapse_row_index is not None:
                row = int(np.searchsorted(rows, result.collapse_row_index))
                cause = self.system.diagnose_impossible_row(program, timeline, state["model"], row)
                impossible.append(ImpossibleObservation(timeline.label, row, *cause))
            else:
                population = result.extract_population(list(range(program.layout.state_row_count)))
                spacing = timeline.schedule.spacing
                lengths = (spacing.length, spacing.month_count) if spacing else (None, 0)
                ends[timeline.label] = SeriesEndState(timeline.rows.end_time, population, *lengths)
                if smooth:
                    smoothed = result.compute_smoothed_summary(
                        len(layout.stored_names), layout.state_row_count
                    )
                    smoothed = smoothed.select_subset(rows, layout.variable_rows)
                    output = replace(output, smoothed=smoothed)
                if path_count:
                    paths = result.draw_paths(path_count, derive(key, "paths", timeline.label))
                    output = replace(
                        output,
                        paths=paths[np.ix_(rows, layout.variable_rows)],
                        path_end_states=paths[-1, : layout.state_row_count].copy(),
                    )
            outputs.append(output)
        checkpoint = None if impossible else ends
        return FilterOutput(log_likelihood, tuple(outputs), tuple(impossible), checkpoint)

    def simulate_paths(
        self,
        values: FloatArray,
        key: int,
        particle_count: int = 1,
        execution: FilterExecutionOptions | None = None,
        *,
        deterministic: bool = False,
        varying: Mapping[str, ArrayLike] | None = None,
    ) -> tuple[SeriesSimulationOutput, ...]:
        """Draw states and observations at the data's times, ignoring what was measured.

        After a checkpoint this is a forecast, and `values` hold only from then on. A
        `deterministic` run replaces every draw by its mean. Parameters that are `varying` have a
        value for each particle.
        """
        varying = varying or {}
        program = self.get_program(tuple(varying), deterministic)
        kept_row_count = program.layout.first_varying_row
        row_groups = program.layout.variable_rows, program.layout.observation_rows
        # An imported model may report at every step, where a filter's boxes would cost the most.
        is_imported = self.system.timeline_spec.clock is not None
        is_unweighted = is_imported and deterministic and not self.initial_checkpoint
        spec = self._default_filter_spec if self.filter_spec.uses_blocks else self.filter_spec
        outputs = []
        for index, timeline in enumerate(self.timelines):
            state = self.create_filter_state(
                program, index, values, key, particle_count, kept_row_count, history=True
            )
            for row, particle_values in enumerate(varying.values(), kept_row_count):
                state["particles"][row] = particle_values
            # An ESS of 0 forces a saved population to be resampled, so paths have equal weight.
            state |= {"ess": 0.0, "key": derive(key, "simulation", timeline.label)}
            weigh = None if is_unweighted and not self.system.is_on_gpu else program.observe
            result = self._run_pass(program, weigh, index, state, execution, spec)
            rows = self._get_data_rows(program, timeline, result)
            paths = (_select_paths(result.history.particles, rows, group) for group in row_groups)
            outputs.append(SeriesSimulationOutput(*paths))
        return tuple(outputs)

    def continue_after(self, earlier_rows: Dataset, checkpoint: FilterCheckpoint) -> Self:
        """Return a copy bound to the rows after `earlier_rows`, starting from `checkpoint`."""
        data = select_later_rows(self.data, earlier_rows)
        timelines = tuple(
            timeline.select_later_rows(data, series)
            for timeline, series in zip(self.timelines, data.series, strict=True)
        )
        return self.copy_with_attributes(
            data=data, timelines=timelines, initial_checkpoint=checkpoint
        )

    def bind_forecast_horizon(self, horizon: int) -> Self:
        """Return a copy bound to empty rows for `horizon` reporting intervals after the data.

        It needs an `initial_checkpoint` before it can run.
        """
        timelines = extend_timelines(self.timelines, horizon)
        return self.copy_with_attributes(
            data=timelines[0].rows.data, timelines=timelines, filter_spec=self._default_filter_spec
        )

    def create_filter_state(
        self,
        program: ModelProgram,
        index: int,
        values: FloatArray,
        key: int,
        particle_count: int,
        kept_row_count: int | None = None,
        summaries: bool = False,
        history: bool = False,
        extra_row_count: int = 0,
        is_replayable: bool = False,
    ) -> poly.State:
        """Return the initial filter state for series `index`, restoring any saved particles.

        The particles have `kept_row_count` rows of the layout, by default those that `weigh` needs.
        Then come the varying parameters, and `extra_row_count` rows that are only resampled.
        """
        timeline = self.timelines[index]
        saved = self.initial_checkpoint.get(timeline.label)
        particle_count = len(saved.population.weights) if saved else particle_count
        if kept_row_count is None:
            kept_row_count = len(program.layout.likelihood_names)
        state = filter_pass.create_pass_state(
            None,
            get_tape(program, timeline, particle_count)[0],
            kept_row_count + len(program.varying_parameters) + extra_row_count,
            particle_count,
            derive(key, "series", timeline.label),
            n_summarised=kept_row_count if summaries else 0,
            history=history,
            is_replayable=is_replayable,
            tracks_error=summaries and not self.filter_spec.summarise_as_draws,
        )
        parameters = self.parameters.validate_values(values)[self.parameters.entry_indices[index]]
        if summaries and not history and self._reads_rows_only_to_summarise(index, values):
            state["row_plan"] = program.plan_rows(parameters)
        state["model"] = program.build_kernel_arguments(
            parameters, timeline, kept_row_count, particle_count, state["row_plan"]
        )
        for row, name in enumerate(program.varying_parameters, kept_row_count):
            state["particles"][row] = parameters[self.parameters.parameter_names.index(name)]
        if saved:
            return filter_pass.restore_population(
                state, saved.population, list(range(program.layout.state_row_count))
            )
        return state

    def convert_progress_to_rows(
        self, execution: FilterExecutionOptions | None, index: int, rows: IntArray
    ) -> FilterExecutionOptions | None:
        """Return `execution` for series `index`, reporting data rows instead of the tape's rows.

        `rows` has the index in the tape of each data row.
        """
        if not (execution and (report_progress := execution.progress_callback)):
            return execution
        earlier_row_count = sum(len(earlier.times) for earlier in self.timelines[:index])
        return replace(
            execution,
            progress_callback=lambda tape_row: report_progress(
                earlier_row_count + int(np.searchsorted(rows, tape_row))
            ),
        )

    def _reads_rows_only_to_summarise(self, index: int, values: FloatArray) -> bool:
        """Return whether only `summarise_step` reads the reported rows of series `index`."""
        spec = self.filter_spec
        uses_summarise_step = spec.is_systematic_bootstrap and not spec.summarise_as_draws
        return uses_summarise_step and not self.find_partition(index, values)

    def _run_weighted_pass(
        self,
        program: ModelProgram,
        index: int,
        values: FloatArray,
        state: poly.State,
        execution: FilterExecutionOptions | None,
        preview: poly.Lens | None = None,
    ) -> ParticleFilterPass:
        """Filter series `index` from an ordinary filter's `state`, in blocks if it has any."""
        spec, partition, policy = self.filter_spec, self.find_partition(index, values), None
        if not (partition or spec.uses_blocks):
            return self._run_pass(program, program.weigh, index, state, execution, spec, preview)
        partition = partition or build_single_block(len(state["particles"]))
        saved = self.initial_checkpoint.get(self.labels[index])
        population = saved.population if saved else None

        def run_pilot(pilot_index: int, policy: LookAheadPolicy) -> None:
            """Run a pilot of the look-ahead filter on the same tape, under `policy`."""
            key, count = state["key"], min(len(state["weights"]), PILOT_PARTICLE_COUNT)
            pilot = self.create_filter_state(program, index, values, key, count)
            pilot |= start(pilot["model"], state["tape"])
            pilot["key"] = derive(key, "pilot", pilot_index)
            pilot = block_pass.add_block_fields(pilot, partition, population, policy)
            machine = build_pilot_filter(program.propagate, program.weigh)
            rows = get_tape(program, self.timelines[index], len(state["weights"]))[1]
            progress = self.convert_progress_to_rows(execution, index, rows)
            run_filter(machine, pilot, 1.0, progress, compiled=False)

        if spec.name == LOOK_AHEAD_FILTER_NAME:
            policy = learn_policy(partition, len(program.layout.likelihood_names), run_pilot)
        else:
            spec = replace(spec, name=BLOCK_FILTER_NAME)
        state = block_pass.add_block_fields(state, partition, population, policy)
        result = self._run_pass(program, program.weigh, index, state, execution, spec, preview)
        return block_pass.BlockFilterPass(result.state, program.propagate)

    def _run_pass(
        self,
        program: ModelProgram,
        weigh: poly.Lens | None,
        index: int,
        state: poly.State,
        execution: FilterExecutionOptions | None,
        spec: ParticleFilterSpec,
        preview: poly.Lens | None = None,
    ) -> ParticleFilterPass:
        """Run the filter `spec` over series `index` from `state`, and return the pass.

        If `weigh` is None, the particles are simulated and recorded without weighting.
        """
        timeline, particle_count = self.timelines[index], len(state["weights"])
        rows = get_tape(program, timeline, particle_count)[1]
        execution = self.convert_progress_to_rows(execution, index, rows)
        step_cost = _estimate_step_cost(program, particle_count)
        row_cost = step_cost * timeline.step_count / max(len(state["tape"]), 1)
        if weigh is None:
            machine = _build_unweighted_machine(
                program.propagate, *[program.observe] * bool(self.streams)
            )
            cost = particle_count * (row_cost + 5.0)
            return ParticleFilterPass(run_filter(machine, state, cost, execution))
        transient_rows = program.layout.state_row_count, state["model"].n_kept
        return filter_pass.run_pass(
            program.propagate,
            weigh,
            state,
            row_cost,
            execution,
            spec,
            preview,
            transient_rows,
        )

    def _get_data_rows(
        self, program: ModelProgram, timeline: SeriesTimeline, result: ParticleFilterPass
    ) -> IntArray:
        """Return each data row's index in the filter's input table, or raise any domain error."""
        arguments, particles = result.state["model"], result.state["particles"]
        if arguments.error_records.any():
            raise self.system.build_domain_error(program, timeline, arguments, particles)
        return get_tape(program, timeline, particles.shape[1])[1]


def get_tape(
    program: ModelProgram, timeline: SeriesTimeline, particle_count: int
) -> tuple[FloatArray, IntArray]:
    """Return the filter's input table for `timeline`, and the index in it of each data row.

    Long intervals are split, so that no row takes more than `_MAX_ROW_NANOSECONDS` to run.
    """
    step_nanoseconds = _estimate_step_cost(program, particle_count) * max(particle_count, 1)
    return timeline.get_tape(program.tape_layout, int(_MAX_ROW_NANOSECONDS / step_nanoseconds))


def _estimate_step_cost(program: ModelProgram, particle_count: int) -> float:
    """Return the estimated nanoseconds per particle per time step, allowing for overhead."""
    overhead = program.step_overhead_nanoseconds / max(particle_count, 1)
    speed_up = _GPU_SPEED_UP if isinstance(program.weigh, DeviceBox) else 1
    return max(program.step_cost_nanoseconds / speed_up, overhead)


@cache_on_lens
def _build_unweighted_machine(propagate: poly.Lens, *boxes: poly.Lens) -> poly.Lens:
    """Return a simulation machine that runs `propagate` and `boxes`, and records the particles.

    It does not weight or resample, and it continues after a domain error.
    """
    return poly.sequence(propagate, *boxes, remember, record)


def _add_summaries(
    output: SeriesFilterOutput,
    result: ParticleFilterPass,
    rows: IntArray,
    variable_rows: IntArray,
    observation_rows: IntArray | None,
) -> SeriesFilterOutput:
    """Return `output` with the predicted, filtered and any observation statistics of `result`."""
    predicted = result.predicted
    if observation_rows is not None:
        output = replace(output, observations=predicted.select_subset(rows, observation_rows))
    return replace(
        output,
        predicted=predicted.select_subset(rows, variable_rows),
        filtered=result.filtered.select_subset(rows, variable_rows),
    )


def _select_paths(paths: FloatArray, rows: IntArray, names: IntArray) -> FloatArray:
    """Return `paths[rows][:, names]`, as a view if possible, since paths can fill the memory."""
    paths = paths if len(rows) == len(paths) else paths.take(rows, 0)
    is_contiguous = len(names) and (np.diff(names) == 1).all()
    return paths[:, names[0] : names[-1] + 1] if is_contiguous else paths.take(names, 1)
