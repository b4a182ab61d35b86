"""Execution of a filter on a tape of data rows: the wiring, the initial state and the run."""

import math
from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.compiler import CompiledMachine, stage
from polyfilter.compiler.stages import use_threads
from polyfilter.errors import unwrap_keyboard_interrupt
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters import aligned_arrays
from polyfilter.filters.fields import EMPTY_ROW_PLAN, OBSERVATIONS, History, Journal
from polyfilter.memory import require_memory

_FIRST_SLICE_NANOSECONDS = 3e7
# A thread saves time only if its part of a step outweighs the synchronisation.
_MIN_NANOSECONDS_PER_THREAD = 4e4
# The part must be longer if few steps amortise thread start-up, or if the loop is interpreted,
# where each parallel stage needs an additional kernel.
_STEPS_TO_AMORTISE_THREADS, _INTERPRETED_DISCOUNT = 50, 0.05


@stage
def get_current_row(tape: FloatArray, cursor: int) -> Any:
    """Return the data row `tape[cursor]`."""
    return tape[cursor]


@stage
def advance(cursor: int) -> int:
    """Return the index of the next row of the tape."""
    return cursor + 1


@stage
def exhausted(tape: FloatArray, cursor: int) -> bool:
    """Return whether every row of the tape has been read."""
    return cursor >= len(tape)


@stage
def collapsed(log_likelihood: float) -> bool:
    """Return whether the log-likelihood is minus infinity or NaN."""
    return not log_likelihood > -math.inf


_TAPE_FIELDS = {"tape": poly.Named("(List ◁ O)"), "cursor": poly.Named("ℕ")}
tape_reader = poly.box(advance, _TAPE_FIELDS, "cursor", shows=(get_current_row, OBSERVATIONS))


@poly.cache_on_lens
def wire_to_tape(machine: poly.Lens) -> poly.Lens:
    """Return a loop that feeds the filter `machine` one data row a step.

    It halts after the last row, or when the log-likelihood is minus infinity or NaN. The filter's
    interface is `y^O`, and the tape's is `O y`.
    """
    return poly.until(poly.wire(machine, tape_reader), exhausted, collapsed)


@poly.cache_on_lens
def close(machine: poly.Lens) -> CompiledMachine:
    """Return the filter `machine` as one compiled loop over the data rows in its state."""
    return CompiledMachine(wire_to_tape(machine))


def start(model: Any, tape: FloatArray, n_summaries: int = 0) -> poly.State:
    """Return the initial state that all filters share: data, counters and per-step records.

    `tape` (steps, columns) holds the data rows. `model` is the data of the model's boxes. The
    journal has `n_summaries` columns of summaries.
    """
    step_count = len(tape)
    summaries = np.zeros((step_count if n_summaries else 0, n_summaries))
    return {
        "model": model,
        "tape": tape,
        "cursor": 0,
        "step": 0,
        "log_likelihood": 0.0,
        "increment": 0.0,
        "least_ess": math.inf,
        "journal": Journal(np.empty(step_count), np.empty(step_count), summaries),
    }


def population(
    n_particles: int, n_rows: int, dtype: Any, key: int, history_steps: int = 0
) -> poly.State:
    """Allocate a particle filter's state fields: particles, weights, ancestors and history.

    The particles are (`n_rows`, `n_particles`). The weights are uninitialised, so the first row of
    the tape must be a restart. The history has capacity for `history_steps` steps.
    """
    particle_bytes = n_rows * np.dtype(dtype).itemsize
    require_memory(
        n_particles * (2 * particle_bytes + 48 + history_steps * (particle_bytes + 16)),
        f"{n_particles:,} particles" + f" kept for {history_steps:,} steps" * (history_steps > 0),
        "Use fewer particles.",
    )
    return {
        "key": key,
        "particles": aligned_arrays.allocate_zeros((n_rows, n_particles), dtype),
        "spare": aligned_arrays.allocate_zeros((n_rows, n_particles), dtype),
        "log_weights": aligned_arrays.allocate_zeros((n_particles,), np.float64),
        "weights": aligned_arrays.allocate_zeros((n_particles,), np.float64),
        "look_ahead": aligned_arrays.allocate_zeros((n_particles,), np.float64),
        "ancestors": aligned_arrays.allocate_zeros((n_particles,), np.int64),
        "row_plan": EMPTY_ROW_PLAN,
        "transient_rows": (0, 0),
        "ess": float(n_particles),
        "history": History(
            np.empty((history_steps, n_rows, n_particles), dtype),
            np.empty((history_steps, n_particles)),
            np.empty((history_steps, n_particles), np.int64),
        ),
    }


@unwrap_keyboard_interrupt()
def run_filter(
    machine: poly.Lens,
    state: poly.State,
    step_cost: float,
    execution: FilterExecutionOptions | None = None,
    *,
    compiled: bool = True,
) -> poly.State:
    """Run the filter `machine` from `state` until it halts, and return the final state.

    `step_cost` estimates the nanoseconds of one step. If the final `log_likelihood` is not finite,
    the filter collapsed at row `step - 1`. If `compiled` is false, the lenses are interpreted, and
    boxes may be any Python functions.
    """
    threads, report_progress = (
        (execution.threads, execution.progress_callback) if execution else (1, None)
    )
    discount = min(
        len(state["tape"]) / _STEPS_TO_AMORTISE_THREADS, 1 if compiled else _INTERPRETED_DISCOUNT
    )
    threads = threads if "particles" in state else 1
    while threads > 1 and step_cost * discount < threads * _MIN_NANOSECONDS_PER_THREAD:
        threads -= 1
    callback = (
        (lambda current_state: report_progress(current_state["step"])) if report_progress else None
    )
    if compiled:
        step_count = 1 + int(_FIRST_SLICE_NANOSECONDS / step_cost)
        return close(machine).run(state, callback, initial_step_count=step_count, threads=threads)
    with use_threads(threads):
        return poly.run(wire_to_tape(machine), state, callback)
