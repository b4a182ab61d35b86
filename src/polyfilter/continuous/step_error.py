"""The discretisation error of a model, measured by simulating it with two step sizes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.filters import filter_pass
from polyfilter.filters.particle_filters import record, remember
from polyfilter.filters.runner import run_filter
from polyfilter.poly.caching import cache_on_lens
from polyfilter.random.streams import derive
from polyfilter.timeline import tape as columns
from polyfilter.timeline.steps import count_steps

_MAX_SERIES_COUNT, _MAX_ROW_COUNT, _MAX_CELL_COUNT = 4, 2_000, 1e6
_STANDARD_ERROR_COUNT = 4.0
# Differences below this fraction of a variable's level, or of the largest level, are rounding.
_LEVEL_RESOLUTION, _GLOBAL_RESOLUTION = 1e-6, 1e-12


class StepError(NamedTuple):
    """The most significant relative difference, in the variable `name`, and its `standard_error`.

    It is infinite if only the finer step stays in the model's domain, and NaN if that does not.
    """

    difference: float
    standard_error: float = 0.0
    name: str = ""

    @property
    def lower_limit(self) -> float:
        """The difference that the Monte Carlo error cannot explain."""
        return self.difference - _STANDARD_ERROR_COUNT * self.standard_error


@dataclass(frozen=True)
class StepExperiment:
    """Simulations of `bound` at `values`: `path_count` paths of at most `max_step_count` steps.

    With one path, every draw is replaced by its mean. The draws do not depend on the user's seed.
    """

    bound: BoundModel
    values: FloatArray
    path_count: int
    max_step_count: int

    def compare_steps(self, step: float, finer_step: float) -> StepError:
        """Return how much the stocks and flows change between `step` and `finer_step`.

        It compares running sums over time of each one's magnitude, and of its deviation from its
        mean, relative to their totals. That measures changes of size, variance and timing, and
        tolerates the drift in phase that any step causes over many cycles.
        """
        program = self.bound.get_program(deterministic=self._uses_means)
        layout, names = program.layout, self.bound.system.integrated_names
        rows = [layout.stored_names.index(name) for name in names]
        errors = []
        for index in self._select_series():
            tape = self._select_tape(index, finer_step, len(layout.stored_names))
            fine = self._simulate_paths(index, tape, finer_step)
            if fine is None:
                return StepError(math.nan)
            coarse = self._simulate_paths(index, tape, step)
            if coarse is None:
                return StepError(math.inf)
            errors.append(_compare_paths(coarse[:, rows], fine[:, rows], names))
        return max(errors, key=lambda error: error.lower_limit)

    @property
    def _uses_means(self) -> bool:
        return self.path_count == 1 and self.bound.system.is_stochastic

    def _select_series(self) -> list[int]:
        """Return the indices of a few series whose parameters or inputs differ."""
        entries = self.bound.parameters.entry_indices
        distinct = {
            (self.values[entries[index]].tobytes(), timeline.curves[0].tobytes()): index
            for index, timeline in sorted(
                enumerate(self.bound.timelines), key=lambda item: len(item[1].times)
            )
        }
        return list(distinct.values())[:: -(-len(distinct) // _MAX_SERIES_COUNT)]

    def _select_tape(self, index: int, finer_step: float, variable_count: int) -> FloatArray:
        """Return the rows of series `index` that fit the limits, after a row at its start."""
        tape = self.bound.timelines[index].get_tape(self.bound.tape_layout, 2**62)[0]
        tape = tape[
            : min(_MAX_ROW_COUNT, 1 + int(_MAX_CELL_COUNT / variable_count / self.path_count))
        ]
        elapsed = tape[:, columns.TAPE_END_TIME] - tape[0, columns.TAPE_START_TIME]
        row_count = max(int(elapsed.searchsorted(finer_step * self.max_step_count, "right")), 1)
        tape = tape[np.arange(-1, row_count).clip(0)]
        tape[0, columns.TAPE_END_TIME], tape[1, columns.TAPE_RESTART] = (
            tape[0, columns.TAPE_START_TIME],
            0.0,
        )
        tape[:, columns.TAPE_END_TIME] = np.minimum(
            tape[:, columns.TAPE_END_TIME],
            tape[:, columns.TAPE_START_TIME] + finer_step * self.max_step_count,
        )
        return np.asarray(tape)

    def _simulate_paths(self, index: int, tape: FloatArray, step: float) -> FloatArray | None:
        """Return paths (rows, variables, paths) over `tape`, or None after a domain error."""
        bound, timeline, tape = self.bound, self.bound.timelines[index], tape.copy()
        lengths = tape[:, columns.TAPE_END_TIME] - tape[:, columns.TAPE_START_TIME]
        counts = count_steps(lengths, step, timeline.rows.mapping.origin is not None)
        tape[:, columns.TAPE_STOP_STEP] = counts
        tape[:, columns.TAPE_STEP_SIZE] = np.where(counts, lengths / np.maximum(counts, 1), step)
        program = bound.get_program(deterministic=self._uses_means)
        row_count = len(program.layout.stored_names)
        key = derive(0, "step error", int(counts.sum()))
        state = filter_pass.create_pass_state(
            None, tape, row_count, self.path_count, key, history=True
        )
        parameters = self.values[bound.parameters.entry_indices[index]]
        state["model"] = program.build_kernel_arguments(
            parameters, timeline, row_count, self.path_count
        )
        step_cost = (
            program.step_overhead_nanoseconds + program.step_cost_nanoseconds * self.path_count
        )
        state = run_filter(_build_machine(program.propagate), state, 1.0 + step_cost * counts.max())
        paths: FloatArray = state["history"].particles
        return None if state["model"].error_records.any() else paths


@cache_on_lens
def _build_machine(propagate: poly.Lens) -> poly.Lens:
    """Return a machine that records the particles after each row."""
    return poly.sequence(propagate, remember, record)


@np.errstate(all="ignore")
def _compare_paths(coarse: FloatArray, fine: FloatArray, names: tuple[str, ...]) -> StepError:
    """Return the most significant error, in magnitude or deviation, between two sets of paths."""
    paths = np.stack([coarse, fine])
    path_count = paths.shape[-1]
    deviations = paths - paths.mean(axis=(1, 3), keepdims=True)
    # By statistic, step size, row, variable and path.
    sums = np.abs(np.stack([paths, deviations])).cumsum(axis=2)
    means = sums.mean(axis=-1)
    totals = means[:, :, -1].min(axis=1)
    scales = totals + _LEVEL_RESOLUTION * totals[0] + _GLOBAL_RESOLUTION * totals.max() + 1e-300
    differences = np.abs(means[:, 0] - means[:, 1]) / scales[:, None]
    variances = np.square(sums - means[..., None]).sum(axis=(1, -1))
    errors = np.sqrt(variances / max(path_count * (path_count - 1), 1)) / scales[:, None]
    limits = np.nan_to_num(differences - _STANDARD_ERROR_COUNT * errors, nan=math.inf)
    worst = np.unravel_index(limits.argmax(), limits.shape)
    if limits[worst] > 1e300:
        return StepError(math.inf, 0.0, names[worst[2]])
    return StepError(float(differences[worst]), float(errors[worst]), names[worst[2]])
