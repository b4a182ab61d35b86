"""A linear-Gaussian model bound to data, whose filter, smoother and likelihood are exact."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import (
    FilterOutput,
    ImpossibleObservation,
    ModelDomainError,
    SeriesEndState,
    SeriesFilterOutput,
    SeriesSimulationOutput,
)
from polyfilter.continuous.system import ModelProgram
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.filter_pass import ParticleFilterSpec, ParticlePopulation
from polyfilter.filters.kalman.kalman_pass import (
    GaussianState,
    KalmanPass,
    run_kalman_pass,
    transform_normals,
)
from polyfilter.filters.kalman.program import KalmanProgram
from polyfilter.random.streams import derive, make_generator
from polyfilter.timeline.series import SeriesTimeline
lazy from polyfilter.continuous.gaussian_summaries import GaussianSummariser

# A compiled loop returns to Python, and so receives Ctrl-C, only between rows of the tape.
_MAX_ROW_NANOSECONDS = 4e8
_DIAGNOSIS_PARTICLE_COUNT = 2


class KalmanBoundModel(BoundModel):
    """A `BoundModel` that ignores particle counts, except to simulate.

    The population of an end state is one particle at the mean, and `gaussian` has the rest.
    """

    uses_particles = False

    def __getstate__(self) -> dict[str, object]:
        """Leave out the programs, whose addresses are invalid in another process."""
        state = super().__getstate__()
        return {
            name: value for name, value in state.items() if not isinstance(value, KalmanProgram)
        }

    @cached_property
    def likelihood_program(self) -> KalmanProgram:
        """The Gaussian form of the variables that the likelihood needs."""
        return self._get_kalman_program(reports_all=False)

    @cached_property
    def reporting_program(self) -> KalmanProgram:
        """The Gaussian form of all the stored variables, which end states hold."""
        return self._get_kalman_program(reports_all=True)

    def estimate_particle_nanoseconds(self) -> float:
        """Return the approximate time to filter all the data, which counts as one particle."""
        return sum(_estimate_nanoseconds(self.likelihood_program, line) for line in self.timelines)

    def estimate_log_likelihood(
        self,
        values: FloatArray,
        key: int,
        particle_count: int,
        execution: FilterExecutionOptions | None = None,
    ) -> float:
        """Return the exact log-likelihood at `values`, or minus infinity after a domain error."""
        program = self.reporting_program if self.initial_checkpoint else self.likelihood_program
        log_likelihood = 0.0
        for index in range(len(self.timelines)):
            log_likelihood += self._filter_series(program, index, values, execution).log_likelihood
        return log_likelihood if log_likelihood > -math.inf else -math.inf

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
        """Filter every series exactly, with the outputs of `BoundModel.run_filter`."""
        program, needs_smoother = self.reporting_program, smooth or path_count > 0
        keeps_covariances = needs_smoother or (summaries and len(program.nonlinear_indices) > 0)
        log_likelihood, outputs, impossible, ends = 0.0, [], [], {}
        for index, timeline in enumerate(self.timelines):
            result = self._filter_series(
                program,
                index,
                values,
                execution,
                keeps_moments=summaries or needs_smoother,
                keeps_covariances=keeps_covariances,
            )
            if math.isnan(result.log_likelihood):
                raise self._build_domain_error(index, values, key)
            log_likelihood += result.log_likelihood
            rows, step_count = self._get_tape(program, timeline)[1], result.state["step"]
            terms = np.where(rows < step_count, result.state["journal"].increments[rows], math.nan)
            output = SeriesFilterOutput(timeline.label, terms, np.full(len(rows), math.inf))
            series_key = derive(key, "series", timeline.label)
            if summaries or needs_smoother:
                summariser = GaussianSummariser(self, index, values, series_key, result, rows)
                output = summariser.add_summaries(output, summaries, bands, smooth, path_count)
            if result.log_likelihood == -math.inf:
                row = int(np.searchsorted(rows, step_count - 1))
                impossible.append(_describe_impossible_row(timeline, row))
            else:
                ends[timeline.label] = self._build_end_state(timeline, result, series_key)
            outputs.append(output)
        checkpoint = None if impossible else ends
        return FilterOutput(log_likelihood, tuple(outputs), tuple(impossible), checkpoint)

    def simulate_paths(self, *arguments: Any, **options: Any) -> tuple[SeriesSimulationOutput, ...]:
        """Draw states and observations as `BoundModel` does, from any Gaussian end states."""
        simulator = self.copy_with_attributes(filter_spec=ParticleFilterSpec())
        return BoundModel.simulate_paths(simulator, *arguments, **options)

    def create_filter_state(
        self,
        program: ModelProgram,
        index: int,
        values: FloatArray,
        key: int,
        *arguments: Any,
        **options: Any,
    ) -> poly.State:
        """Return a particle filter's state, whose restored particles are drawn from `gaussian`."""
        state = super().create_filter_state(program, index, values, key, *arguments, **options)
        label = self.labels[index]
        if (saved := self.initial_checkpoint.get(label)) and saved.gaussian:
            kalman, row_count = self.reporting_program, program.layout.state_row_count
            shape = kalman.variable_count, len(state["weights"])
            normals = make_generator(derive(key, "gaussian", label)).standard_normal(shape)
            draws = transform_normals(kalman.blocks, GaussianState(*saved.gaussian), normals)
            state["particles"][:row_count] = draws[kalman.positions[:row_count]]
        return state

    def _get_kalman_program(self, reports_all: bool) -> KalmanProgram:
        program = self.system.get_kalman_program(self.tape_layout, reports_all)
        assert not isinstance(program, str), "The filter was selected for this model."
        return program

    def _get_tape(
        self, program: KalmanProgram, timeline: SeriesTimeline
    ) -> tuple[FloatArray, IntArray]:
        """Return the filter's input table, and the index in it of each data row."""
        max_step_count = int(_MAX_ROW_NANOSECONDS / program.step_nanoseconds)
        return timeline.get_tape(self.tape_layout, max_step_count)

    def _filter_series(
        self,
        program: KalmanProgram,
        index: int,
        values: FloatArray,
        execution: FilterExecutionOptions | None,
        **options: Any,
    ) -> KalmanPass:
        """Run the Kalman filter over series `index`, from any saved end state."""
        timeline = self.timelines[index]
        tape, rows = self._get_tape(program, timeline)
        if saved := self.initial_checkpoint.get(timeline.label):
            assert saved.gaussian is not None
            options["initial_state"] = GaussianState(*saved.gaussian)
            options["initial_log_likelihood"] = saved.population.log_likelihood
        parameters = self.parameters.validate_values(values)[self.parameters.entry_indices[index]]
        row_nanoseconds = _estimate_nanoseconds(program, timeline) / max(len(tape), 1) + 1.0
        execution = self.convert_progress_to_rows(execution, index, rows)
        return run_kalman_pass(
            program, parameters, timeline.curves, tape, row_nanoseconds, execution, **options
        )

    def _build_end_state(
        self, timeline: SeriesTimeline, result: KalmanPass, key: int
    ) -> SeriesEndState:
        """Return the filtered distribution at the last row of `timeline`."""
        gaussian, row_count = result.final_state, self.get_program().layout.state_row_count
        mean = gaussian.mean[result.program.positions[:row_count], None]
        population = ParticlePopulation.create_equally_weighted(mean, key)
        population = replace(population, log_likelihood=result.log_likelihood)
        spacing = timeline.schedule.spacing
        length, months = (spacing.length, spacing.month_count) if spacing else (None, 0)
        return SeriesEndState(timeline.rows.end_time, population, length, months, gaussian=gaussian)

    def _build_domain_error(self, index: int, values: FloatArray, key: int) -> ModelDomainError:
        """Return the error that particles give for series `index`, or else one of overflow."""
        series = self.split_by_series()[index]
        series = series.copy_with_attributes(filter_spec=ParticleFilterSpec())
        try:
            BoundModel.run_filter(series, values, key, _DIAGNOSIS_PARTICLE_COUNT)
        except ModelDomainError as error:
            return error
        return ModelDomainError(
            f"{self.system.model.source}: a mean or variance in the Kalman filter is not finite. "
            "Look for a negative sd, or a stock that grows without bound."
        )


def _estimate_nanoseconds(program: KalmanProgram, timeline: SeriesTimeline) -> float:
    """Return the estimated time of the filter of `program` over `timeline`."""
    step_nanoseconds = program.step_nanoseconds * timeline.step_count
    return step_nanoseconds + program.update_nanoseconds * len(timeline.times)


def _describe_impossible_row(timeline: SeriesTimeline, row: int) -> ImpossibleObservation:
    """Return the record of `row`, which differs from a prediction that has no variance."""
    message = (
        f"{timeline.rows.format_source_location(row)}: the model cannot give the values at "
        f"{timeline.rows.describe_row(row)}, so the likelihood is zero. Check those values, and "
        "give each observation an sd above 0."
    )
    return ImpossibleObservation(timeline.label, row, None, message)
