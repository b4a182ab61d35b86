"""The log-likelihood of a model that needs no particles, with its gradient."""

import math
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu.adjoint_sweep import AdjointProgram, SeriesSchedule
from polyfilter.codegen.likelihood_ir import is_likelihood_continuous
from polyfilter.continuous.likelihood import ContinuousLikelihood
from polyfilter.errors import unwrap_keyboard_interrupt

# On the unconstrained scale.
_DIFFERENCE_STEP = 1e-5
_CALL_NANOSECONDS = 5e4
_NO_GRADIENT = np.empty(0)


class _SeriesUnknowns(NamedTuple):
    """The indices of the `parameters` of a series that are unknown, and those of the `unknowns`."""

    parameters: IntArray
    unknowns: IntArray


class DifferencedLikelihood:
    """The `ExactLikelihood` that differentiates `likelihood` by central differences.

    Each series is differenced only in its unknowns, so the cost is linear in the number of series.
    """

    is_differenced = True

    def __init__(self, likelihood: ContinuousLikelihood) -> None:
        self._problem, self._execution = likelihood.problem, likelihood.execution
        self.names, self.transform = likelihood.names, likelihood.transform
        self.start = self.transform.to_unconstrained(likelihood.start)
        bound = self._problem.bound
        self._default_values, self._entry_indices = self._problem.values, likelihood.entry_indices
        self._series_models = bound.split_by_series()
        self._series_unknowns = [
            _SeriesUnknowns(*np.nonzero(entries[:, None] == self._entry_indices))
            for entries in bound.parameters.entry_indices
        ]
        self._parameter_indices = tuple(
            sorted({int(index) for series in self._series_unknowns for index in series.parameters})
        )

    @cached_property
    def is_continuous(self) -> bool:
        """Whether no unknown reaches a comparison, a rounding or another jump in the equations."""
        program: Any = self._problem.bound.get_program()
        return is_likelihood_continuous(program.ir, self._parameter_indices)

    @cached_property
    def gradient_pass_count(self) -> int:
        """The passes over the data in one `compute_gradient` call."""
        return 1 + 2 * max(len(series.unknowns) for series in self._series_unknowns)

    @cached_property
    def gradient_nanoseconds(self) -> float:
        """The approximate time of one `compute_gradient` call."""
        overhead = _CALL_NANOSECONDS * len(self._series_models)
        return self.gradient_pass_count * (overhead + self._problem.particle_nanoseconds)

    def prepare_gradients(self, count: int) -> Self:
        """Return this likelihood, whose filter decides for itself when to compile."""
        return self

    def evaluate_points(self, points: FloatArray) -> FloatArray:
        """Return the log-likelihood at each of the unconstrained `points` (count, unknowns)."""
        vectors = np.tile(self._default_values, (len(points), 1))
        vectors[:, self._entry_indices] = self.transform.to_constrained(points.T).T
        series_indices = range(len(self._series_models))
        return np.array(
            [sum(self._evaluate_series(index, row) for index in series_indices) for row in vectors]
        )

    def compute_gradient(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-likelihood at the unconstrained `point`, and its gradient.

        At the edge of the model's domain, the difference is one-sided.
        """
        shifts = np.array([0.0, _DIFFERENCE_STEP, -_DIFFERENCE_STEP])
        shifted = self.transform.to_constrained(point[:, None] + shifts)
        values, gradient, total = self._build_values(shifted[:, 0]), np.zeros(len(point)), 0.0
        for index, series in enumerate(self._series_unknowns):
            centre = self._evaluate_series(index, values)
            if centre == -math.inf:
                return centre, np.zeros(len(point))
            total += centre
            for unknown in series.unknowns.tolist():
                moved, slopes = values.copy(), []
                for side in (1, 2):
                    moved[self._entry_indices[unknown]] = shifted[unknown, side]
                    slope = (self._evaluate_series(index, moved) - centre) / shifts[side]
                    slopes += [slope] * math.isfinite(slope)
                gradient[unknown] += sum(slopes) / max(len(slopes), 1)
        return total, gradient

    def _build_values(self, constrained: FloatArray) -> FloatArray:
        """Return the model's parameter vector, with the unknowns at `constrained`."""
        values = self._default_values.copy()
        values[self._entry_indices] = constrained
        return values

    def _evaluate_series(self, index: int, values: FloatArray) -> float:
        """Return the log-likelihood of series number `index` at the parameter vector `values`."""
        return self._series_models[index].estimate_log_likelihood(values, 0, 1, self._execution)


class AdjointLikelihood(DifferencedLikelihood):
    """The `ExactLikelihood` of a deterministic model, with derivatives generated from its IR."""

    is_differenced, gradient_pass_count, _is_fused = False, 2, False

    def __getstate__(self) -> dict[str, object]:
        """Leave out the program, whose addresses are invalid in another process."""
        return {name: value for name, value in vars(self).items() if name != "_program"}

    @cached_property
    def gradient_nanoseconds(self) -> float:
        """The approximate time of one `compute_gradient` call."""
        return _CALL_NANOSECONDS + sum(map(self._program.estimate_nanoseconds, self._schedules))

    def prepare_gradients(self, count: int) -> Self:
        """Return a likelihood with the same values, compiled if `count` gradients repay that."""
        if count * self.gradient_nanoseconds < 2 * self._program.compilation_nanoseconds:
            return self
        fused = copy(self)
        fused._is_fused = True
        return fused

    def compute_gradient(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-likelihood at the unconstrained `point`, and its gradient."""
        constrained, slopes = self.transform.to_constrained_with_slopes(point)
        values, gradient, total = self._build_values(constrained), np.zeros(len(point)), 0.0
        entry_indices = self._problem.bound.parameters.entry_indices
        by_parameter = np.zeros(entry_indices.shape[1])
        for index, schedule in enumerate(self._schedules):
            parameters, series = values[entry_indices[index]], self._series_unknowns[index]
            total += self._program.compute_log_likelihood(schedule, parameters, by_parameter)
            if total == -math.inf:
                return total, np.zeros(len(point))
            gradient[series.unknowns] += by_parameter[series.parameters]
        if not np.isfinite(gradient).all():
            # An intermediate derivative is infinite, as that of a square root is at 0.
            return super().compute_gradient(point)
        return total, gradient * slopes

    @cached_property
    def _program(self) -> AdjointProgram:
        bound = self._problem.bound
        arguments = self._parameter_indices, bound.system.is_adaptive, self._is_fused
        program: Any = bound.get_program()
        return _get_adjoint_program(program, *arguments)

    @cached_property
    def _schedules(self) -> list[SeriesSchedule]:
        bound = self._problem.bound
        return [
            self._program.build_schedule(
                timeline.get_tape(bound.tape_layout, timeline.step_count)[0], timeline.curves
            )
            for timeline in bound.timelines
        ]

    def _evaluate_series(self, index: int, values: FloatArray) -> float:
        """Return the log-likelihood of series number `index` at the parameter vector `values`."""
        parameters = values[self._problem.bound.parameters.entry_indices[index]]
        schedule = self._schedules[index]
        return self._program.compute_log_likelihood(schedule, parameters, _NO_GRADIENT)


class GpuLikelihood(DifferencedLikelihood):
    """The `ExactLikelihood` on a GPU, where the points of all differences are one batch."""

    def evaluate_points(self, points: FloatArray) -> FloatArray:
        """Return the log-likelihood at each of the unconstrained `points` (count, unknowns)."""
        vectors = np.tile(self._default_values, (len(points), 1))
        vectors[:, self._entry_indices] = self.transform.to_constrained(points.T).T
        return self._problem.bound.estimate_on_gpu(vectors, [0] * len(points), 1, self._execution)

    def compute_gradient(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-likelihood at the unconstrained `point`, and its gradient."""
        shifts = _DIFFERENCE_STEP * np.eye(len(point))
        values = self.evaluate_points(np.vstack([point, point + shifts, point - shifts]))
        if values[0] == -math.inf:
            return -math.inf, np.zeros(len(point))
        slopes = (values[1:].reshape(2, -1) - values[0]) / [[_DIFFERENCE_STEP], [-_DIFFERENCE_STEP]]
        return float(values[0]), np.ma.masked_invalid(slopes).mean(axis=0).filled(0.0)


def build_exact_likelihood(likelihood: ContinuousLikelihood) -> DifferencedLikelihood:
    """Return `likelihood`, which must not be noisy, with the fastest gradient that applies."""
    if likelihood.problem.bound.system.is_on_gpu:
        return GpuLikelihood(likelihood)
    if likelihood.problem.is_stochastic:
        return DifferencedLikelihood(likelihood)
    return AdjointLikelihood(likelihood)


@lru_cache(maxsize=8)
@unwrap_keyboard_interrupt()
def _get_adjoint_program(
    program: Any, parameter_indices: tuple[int, ...], is_adaptive: bool, is_fused: bool
) -> AdjointProgram:
    """Return the cached `AdjointProgram` of the IR of `program`."""
    return AdjointProgram(program.ir, parameter_indices, is_adaptive, is_fused)
