"""The statistics of a Kalman pass, in the form that a particle filter gives them.

They are exact, except for reported variables that are nonlinear in the state. Those are evaluated
on a Latin hypercube sample of it.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray, IntArray
from polyfilter.compiler import leaf
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import SeriesFilterOutput
from polyfilter.continuous.tables import compute_draw_statistics
from polyfilter.filters.kalman.boxes import FILTERED, PREDICTED, SMOOTHED
from polyfilter.filters.kalman.kalman_pass import GaussianState, KalmanPass, transform_normals
from polyfilter.filters.smoother import SmoothedParticleSummary
from polyfilter.filters.summaries import (
    MEAN_INDEX,
    N_STATISTICS,
    SD_INDEX,
    ParticleSummary,
)
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.random.streams import derive, make_generator, split
from polyfilter.timeline.tape import TAPE_FIRST_STEP, TAPE_RESTART, TAPE_STOP_STEP

_NONLINEAR_DRAW_COUNT = 10_000
_compute_z_scores = np.vectorize(NormalDist().inv_cdf, otypes=[float])
_QUANTILE_Z_SCORES = _compute_z_scores(QUANTILE_LEVELS)


@dataclass(frozen=True)
class GaussianSummariser:
    """Summarises `result`, the pass over series `index`, at the tape's data `rows`."""

    bound: BoundModel
    index: int
    values: FloatArray
    key: int
    result: KalmanPass
    rows: IntArray

    def add_summaries(
        self,
        output: SeriesFilterOutput,
        summaries: bool,
        bands: bool,
        smooth: bool,
        path_count: int,
    ) -> SeriesFilterOutput:
        """Return `output` with the tables that the options of `BoundModel.run_filter` request."""
        if summaries:
            predicted, filtered = map(ParticleSummary, map(self._summarise, (PREDICTED, FILTERED)))
            observations = ParticleSummary(self._summarise_observations()) if bands else None
            output = replace(
                output, predicted=predicted, filtered=filtered, observations=observations
            )
        if (smooth or path_count) and self.result.log_likelihood > -math.inf:
            paths = self.result.run_smoother(path_count, make_generator(derive(self.key, "paths")))
            if smooth:
                smoothed = SmoothedParticleSummary(self._summarise(SMOOTHED), output.ess)
                output = replace(output, smoothed=smoothed)
            if path_count:
                output = replace(output, paths=self._complete_paths(paths))
        return output

    @cached_property
    def _variable_rows(self) -> IntArray:
        """The index of each reported variable among the stored ones."""
        return self.bound.get_program().layout.variable_rows

    @cached_property
    def _is_nonlinear(self) -> BoolArray:
        """A mask of the reported variables that are not Gaussian."""
        return np.isin(self._variable_rows, self.result.program.nonlinear_indices)

    def _summarise(self, kind: int) -> FloatArray:
        """Return the statistics (rows, reported variables, `N_STATISTICS`) of moments of `kind`."""
        moments, program = self.result.moments, self.result.program
        positions = program.positions[self._variable_rows]
        statistics = self._compute_statistics(
            moments.means[kind], moments.variances[kind], positions
        )
        if not len(program.nonlinear_indices):
            return statistics
        as_draws = self.bound.filter_spec.summarise_as_draws
        generator, shape = make_generator(derive(self.key, kind)), (program.variable_count, 1)
        if as_draws:
            normals = generator.standard_normal((program.variable_count, N_STATISTICS))
        else:
            normals = generator.permuted(np.tile(_get_stratified_normals(), shape), axis=1)
        for row, step in enumerate(self.rows):
            source = step if kind == SMOOTHED else moments.source_steps[step]
            state = GaussianState(moments.means[kind, step], moments.covariances[kind, source])
            draws = self._evaluate_reports(step, transform_normals(program.blocks, state, normals))
            statistics[row, self._is_nonlinear] = (
                draws if as_draws else compute_draw_statistics(draws[None])[0]
            )
        return statistics

    def _summarise_observations(self) -> FloatArray:
        """Return the statistics (rows, streams, `N_STATISTICS`) of the predicted observations."""
        means, variances = np.moveaxis(self.result.moments.observations, -1, 0).copy()
        streams = self.result.program.is_logarithmic
        statistics = self._compute_statistics(means, variances, np.arange(len(streams)))
        variances = variances[self.rows]
        with np.errstate(over="ignore", invalid="ignore"):
            statistics[:, streams] = np.exp(statistics[:, streams])
            if not self.bound.filter_spec.summarise_as_draws:
                summary = ParticleSummary(statistics)
                summary.mean[:, streams] *= np.exp(0.5 * variances[:, streams])
                variation = np.sqrt(np.expm1(variances[:, streams]))
                summary.sd[:, streams] = summary.mean[:, streams] * variation
        return statistics

    def _compute_statistics(
        self, means: FloatArray, variances: FloatArray, columns: IntArray
    ) -> FloatArray:
        """Return normal statistics of `columns` at the data rows, or draws if the spec asks."""
        z_scores = _QUANTILE_Z_SCORES
        if self.bound.filter_spec.summarise_as_draws:
            offset = make_generator(derive(self.key, "draws")).uniform(1e-9, 1 - 1e-9)
            z_scores = _compute_z_scores((np.arange(N_STATISTICS) + offset) / N_STATISTICS)
        statistics = np.empty((len(self.rows), len(columns), N_STATISTICS))
        _write_normal_statistics(means, variances, self.rows, columns, z_scores, statistics)
        return statistics

    def _complete_paths(self, paths: FloatArray) -> FloatArray:
        """Return the reported variables at the data rows of `paths` (steps, variables, paths)."""
        reported = paths[np.ix_(self.rows, self.result.program.positions[self._variable_rows])]
        for row, step in enumerate(self.rows if self._is_nonlinear.any() else ()):
            reported[row, self._is_nonlinear] = self._evaluate_reports(step, paths[step])
        return reported

    def _evaluate_reports(self, step: int, draws: FloatArray) -> FloatArray:
        """Return the nonlinear variables at `step`, for `draws` (variables, draws) of the rest."""
        bound, program = self.bound, self.bound.get_program()
        particles = draws[self.result.program.positions]
        parameters = self.values[bound.parameters.entry_indices[self.index]]
        timeline = bound.timelines[self.index]
        # A row that continues an interval with no steps left runs only the reports.
        row = self.result.state["tape"][step].copy()
        row[[TAPE_RESTART, TAPE_FIRST_STEP, TAPE_STOP_STEP]] = 0, 1, 1
        state = {
            "key": split(self.key, step),
            "particles": particles,
            "log_weights": np.zeros(particles.shape[1]),
            "model": program.build_kernel_arguments(parameters, timeline, *particles.shape),
        }
        program.propagate.at(state)[1](row)
        return np.asarray(particles[self._variable_rows[self._is_nonlinear]])


@leaf
def _write_normal_statistics(
    means: FloatArray,
    variances: FloatArray,
    rows: IntArray,
    columns: IntArray,
    z_scores: FloatArray,
    statistics: FloatArray,
) -> None:
    """Write the mean and sd at each of `rows` and `columns`, and last the values at `z_scores`."""
    first_index = N_STATISTICS - len(z_scores)
    for row in range(len(rows)):
        for column in range(len(columns)):
            mean, variance = (
                means[rows[row], columns[column]],
                variances[rows[row], columns[column]],
            )
            sd, cell = 0.0 if variance < 0.0 else math.sqrt(variance), statistics[row, column]
            cell[MEAN_INDEX], cell[SD_INDEX] = mean, sd
            for index in range(len(z_scores)):
                cell[first_index + index] = mean + sd * z_scores[index]


@cache
def _get_stratified_normals() -> FloatArray:
    """Return the midpoint quantiles of `_NONLINEAR_DRAW_COUNT` equally probable intervals."""
    levels = (np.arange(_NONLINEAR_DRAW_COUNT) + 0.5) / _NONLINEAR_DRAW_COUNT
    return np.asarray(_compute_z_scores(levels))
