"""The filters of a population of parameter points over the first rows, with outputs by row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.deterministic_batch import RowOutputs, can_batch, run_deterministic_batch
from polyfilter.continuous.outputs import FilterOutput, ModelDomainError
from polyfilter.continuous.population_likelihood import map_population
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.execution.context import RunContext
from polyfilter.filters.summaries import N_STATISTICS
from polyfilter.timeline.prefixes import RowOrder

# Observations are drawn by lane, so this must depend on neither the workers nor the rows.
_LANE_COUNT = 1_024


@dataclass(frozen=True)
class PopulationReplay:
    """Filters `problem` over the first `stop` rows of `order`, and reports those from `start`.

    The outputs have draws if `has_draws`. From the row at which a point's filter fails, its terms
    are minus infinity and its draws NaN.
    """

    problem: ContinuousProblem
    order: RowOrder
    start: int
    stop: int
    has_draws: bool = False

    @cached_property
    def _prefix(self) -> tuple[ContinuousProblem, IntArray]:
        """The problem over the first `stop` rows, and each row's index in its outputs."""
        bound, (timelines, rows) = self.problem.bound, self.order.select_prefix(self.stop)
        spec = replace(bound.filter_spec, summarise_as_draws=self.has_draws)
        bound = bound.copy_with_attributes(timelines=timelines, filter_spec=spec)
        return replace(self.problem, bound=bound), rows

    @property
    def prefix_problem(self) -> ContinuousProblem:
        """The problem over the first `stop` rows."""
        return self._prefix[0]

    @property
    def draw_count(self) -> int:
        """The number of draws of each variable, for each point and row."""
        return 1 if can_batch(self.problem) else N_STATISTICS

    def run_filters(
        self, points: FloatArray, keys: IntArray, particle_count: int, run: RunContext
    ) -> RowOutputs:
        """Return the outputs for `points` (n, unknowns), each filtered with its key."""
        particle_count = particle_count if self.problem.is_stochastic else 1
        function = partial(self._run_batch, particle_count)
        arguments = self.prefix_problem, points, keys, particle_count, run
        return _join_outputs(map_population(function, *arguments, lane_count=_LANE_COUNT))

    def _run_batch(self, particle_count: int, points: FloatArray, keys: IntArray) -> RowOutputs:
        """Return the outputs for `points`: from one pass if possible, or else from one each."""
        problem, rows = self._prefix[0], self._prefix[1][self.start :]
        if can_batch(problem):
            drawn_rows = rows if self.has_draws else None
            outputs = run_deterministic_batch(problem, points, int(keys[0]), drawn_rows)
            if isinstance(outputs, RowOutputs):
                return outputs._replace(log_likelihood_terms=outputs.log_likelihood_terms[rows])
        values = np.tile(problem.values, (len(points), 1))
        values[:, list(map(problem.bound.parameters.names.index, problem.unknowns))] = points
        run_point = partial(self._run_point, particle_count)
        return _join_outputs(list(map(run_point, values, keys.tolist(), strict=True)))

    def _run_point(self, particle_count: int, values: FloatArray, key: int) -> RowOutputs:
        """Return the outputs at the parameter vector `values`, up to any domain error."""
        replay, output = self, self._try_filter(particle_count, values, key)
        # An error in a later row must not count against the earlier ones, so find the first.
        valid_stop, failed_stop = self.start, self.stop if output is None else self.start
        while failed_stop - valid_stop > 1:
            shorter = replace(self, stop=(valid_stop + failed_stop) // 2)
            if attempt := shorter._try_filter(particle_count, values, key):
                replay, output, valid_stop = shorter, attempt, shorter.stop
            else:
                failed_stop = shorter.stop
        rows, bound = replay._prefix[1][self.start :], self.problem.bound
        terms = np.full((self.stop - self.start, 1), -math.inf)
        if output:
            by_row = np.concatenate([series.log_likelihood_terms for series in output.series])
            terms[: len(rows), 0] = np.fmax(by_row[rows], -math.inf)
        if not self.has_draws:
            return RowOutputs(terms)

        def collect_draws(name: str, width: int) -> FloatArray:
            """Return the draws (rows, `width`, 1, draws) in the summary `name` of the output."""
            draws = np.full((len(terms), width, 1, self.draw_count), math.nan)
            if output:
                tables = [getattr(series, name).statistics for series in output.series]
                draws[: len(rows), :, 0] = np.concatenate(tables)[rows, :, : self.draw_count]
            return draws

        return RowOutputs(
            terms,
            collect_draws("predicted", len(bound.variables)),
            collect_draws("filtered", len(bound.variables)),
            collect_draws("observations", len(bound.streams)),
        )

    def _try_filter(self, particle_count: int, values: FloatArray, key: int) -> FilterOutput | None:
        """Return the filter's output at `values`, or None after a domain error."""
        options = {"summaries": self.has_draws, "bands": self.has_draws}
        try:
            return self.prefix_problem.bound.run_filter(
                values, key, particle_count, None, **options
            )
        except ModelDomainError:
            return None


def _join_outputs(parts: list[RowOutputs]) -> RowOutputs:
    """Return the outputs of all the points of `parts`, in order."""
    terms, *draws = zip(*parts, strict=True)
    joined = (np.concatenate(arrays, axis=2) for arrays in draws if arrays[0] is not None)
    return RowOutputs(np.concatenate(terms, axis=1), *joined)
