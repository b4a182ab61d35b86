"""One filter pass over one series, for any model with float particles.

Each series has a separate pass and key, so that it can be continued later with the same bits as
one uninterrupted run.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.compiler import stage
from polyfilter.errors import InputError
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.assemblers import assemble_filter
from polyfilter.filters.block_summaries import build_block_summary, save_block_weights
from polyfilter.filters.device_box import DeviceBox, reject_filter
from polyfilter.filters.fields import History, Journal, box
from polyfilter.filters.likelihood_error import (
    add_error_tracking,
    create_error_fields,
    resize_tracker,
)
from polyfilter.filters.replay import (
    StepRecord,
    choose_segment_length,
    iterate_backwards,
    run_in_segments,
)
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.filters.runner import population, run_filter, start
from polyfilter.filters.smoother import SmoothedParticleSummary, compute_smoothed_summary
from polyfilter.filters.step_records import trace_ancestral_paths
from polyfilter.filters.summaries import (
    N_STATISTICS,
    ParticleSummary,
    save_weights,
    summarise,
    summarise_step,
)
from polyfilter.filters.trial_propagation import build_renormalised_summary, look_ahead_by_trial
from polyfilter.protocols.boxes import Assembly, LookAheadBoxes, ModelBoxes
from polyfilter.random.streams import split, uniform

BLOCK_FILTER_NAME, LOOK_AHEAD_FILTER_NAME = "block", "lookahead"
# Substreams 0 to 2 of a step's key belong to the model's boxes and the resampling.
_DRAWS_SUBSTREAM = 3


@dataclass(frozen=True)
class ParticleFilterSpec:
    """The choice of particle filter. `compiled` requires a model whose boxes are stages.

    A `custom_builder` replaces the filter `name`. With `summarise_as_draws`, each summary holds
    `N_STATISTICS` draws instead of the statistics, so that many passes can be pooled. A filter
    that `is_automatic` was not named by the user, and treats independent components separately.
    """

    name: str = "bootstrap"
    resampling: str = "systematic"
    compiled: bool = True
    custom_builder: Assembly | None = None
    summarise_as_draws: bool = False
    is_automatic: bool = False

    @property
    def is_systematic_bootstrap(self) -> bool:
        """Whether the filter is the built-in bootstrap filter with systematic resampling."""
        return self.is_builtin_bootstrap and self.resampling == "systematic"

    @property
    def uses_blocks(self) -> bool:
        """Whether the filter's state has the fields `partition` and `blocks`."""
        return self.name in (BLOCK_FILTER_NAME, LOOK_AHEAD_FILTER_NAME)

    @property
    def is_builtin_bootstrap(self) -> bool:
        """Whether the filter is the bootstrap filter, with no `custom_builder`."""
        return self.name == "bootstrap" and self.custom_builder is None


class BlockPopulation(NamedTuple):
    """A block filter's `particles` (rows, N), with weights (blocks, N) and `ess` (blocks)."""

    particles: FloatArray
    log_weights: FloatArray
    weights: FloatArray
    ess: FloatArray


@dataclass(frozen=True)
class ParticlePopulation:
    """The serialisable state from which a filter continues. `particles` is (rows, N).

    After a block filter, the particles are a joint sample drawn from `blocks`.
    """

    particles: FloatArray
    log_weights: FloatArray
    weights: FloatArray
    ess: float
    key: int
    log_likelihood: float = 0.0
    error_tracker: FloatArray | None = None
    blocks: BlockPopulation | None = None

    @classmethod
    def create_equally_weighted(cls, particles: FloatArray, key: int) -> ParticlePopulation:
        """Return a population of `particles` (rows, N) with uniform weights."""
        particle_count = particles.shape[1]
        log_weights, weights = (
            np.full(particle_count, -math.log(particle_count)),
            np.full(particle_count, 1 / particle_count),
        )
        return cls(particles, log_weights, weights, float(particle_count), key)


@dataclass(frozen=True)
class ParticleFilterPass:
    """The final state of a filter. Its tables have a row for each row of the tape."""

    state: poly.State

    @property
    def log_likelihood(self) -> float:
        """Return the log-likelihood, including any earlier passes. NaN if a weight was NaN."""
        return float(self.state["log_likelihood"])

    @property
    def error_tracker(self) -> FloatArray | None:
        """The state of the estimate of the log-likelihood's variance, if the pass made one."""
        tracker: FloatArray = self.state.get("error_tracker", np.empty(0))
        return tracker if len(tracker) else None

    @property
    def collapse_row_index(self) -> int | None:
        """Return the index of the row at which all weights became zero or NaN, or None."""
        return None if self.log_likelihood > -math.inf else self.state["step"] - 1

    @property
    def log_likelihood_terms(self) -> FloatArray:
        """Return log p(y_k | y_1:k-1) for each row, and NaN for rows after a collapse."""
        return self._mask_rows_from(self.state["journal"].increments, self.state["step"])

    @property
    def ess(self) -> FloatArray:
        """Return the minimum effective sample size at each row, and NaN after a collapse."""
        return self._mask_rows_from(self.state["journal"].ess, self.state["step"])

    @property
    def predicted(self) -> ParticleSummary:
        """Return the summary of p(x_k | y_1:k-1) at each row."""
        return self._extract_summary(0, self.state["step"])

    @property
    def filtered(self) -> ParticleSummary:
        """Return the summary of p(x_k | y_1:k) at each row."""
        return self._extract_summary(1, self.state["step"] - (self.collapse_row_index is not None))

    @property
    def history(self) -> History:
        """The stored particles, weights and ancestors of every step. Empty unless requested."""
        history: History = self.state["history"]
        return history

    def draw_paths(self, path_count: int, key: int) -> FloatArray:
        """Return ancestral trajectories (steps, rows, path_count). The pass needs a history."""
        paths: FloatArray = trace_ancestral_paths(self.history, self.state["tape"], path_count, key)
        return paths

    def compute_smoothed_summary(
        self, variable_count: int, state_count: int
    ) -> SmoothedParticleSummary:
        """Return the smoothed summary of `variable_count` rows. The pass needs a history.

        The first `state_count` rows determine the future.
        """
        return compute_smoothed_summary(self.iterate_records(), variable_count, state_count)

    def iterate_records(self) -> Iterator[StepRecord]:
        """Return the history from the last step to the first. A replayed one is read only once."""
        records: Iterator[StepRecord] = self.state.get(
            "replayed_records", iterate_backwards(self.history, 0, len(self.state["tape"]))
        )
        return records

    def extract_population(self, rows: list[int]) -> ParticlePopulation:
        """Return the final population, with only the particle `rows` needed to continue it."""
        state = self.state
        weights = state["log_weights"], state["weights"], float(state["ess"])
        totals = self.log_likelihood, self.error_tracker
        return ParticlePopulation(state["particles"][rows], *weights, int(state["key"]), *totals)

    def _extract_summary(self, half_index: int, completed_row_count: int) -> ParticleSummary:
        """Return the predicted (`half_index` 0) or filtered (1) half of the journal's summaries."""
        table = self.state["journal"].summaries
        variable_count = table.shape[1] // (2 * N_STATISTICS)
        halves = table.reshape(len(table), 2, variable_count, N_STATISTICS)
        return ParticleSummary(self._mask_rows_from(halves[:, half_index], completed_row_count))

    @staticmethod
    def _mask_rows_from(table: FloatArray, completed_row_count: int) -> FloatArray:
        """Return a copy of `table` with NaN in the rows from `completed_row_count` onwards."""
        table = table.copy()
        table[completed_row_count:] = math.nan
        return table


@stage
def no_summary(step: int) -> None:
    """Do nothing: the `summarise` box of a pass that needs only the likelihood or the history."""


@stage
def record_particle_draws(
    key: int, particles: FloatArray, weights: FloatArray, journal: Journal, step: int
) -> None:
    """Store systematic draws of the particles as this step's summary, instead of statistics.

    The layout in `journal` is that of `summarise`, and `key` does not advance.
    """
    summaries, drawn_indices = journal.summaries[step], np.empty(N_STATISTICS, np.int64)
    draw_systematic(weights, drawn_indices, uniform(split(key, _DRAWS_SUBSTREAM), 0))
    half_length = len(summaries) // 2
    for index in range(half_length):
        summaries[index] = summaries[half_length + index]
        particle = drawn_indices[index % N_STATISTICS]
        summaries[half_length + index] = particles[index // N_STATISTICS, particle]


def record_step_draws(
    key: int,
    particles: FloatArray,
    look_ahead: FloatArray,
    weights: FloatArray,
    journal: Journal,
    step: int,
) -> None:
    """Store both halves of `record_particle_draws`. `look_ahead` has the predicted weights."""
    for half_weights in (look_ahead, weights):
        record_particle_draws(key, particles, half_weights, journal, step)


@poly.cache_on_lens
def build_general_filter(
    propagate: poly.Lens,
    weigh: poly.Lens,
    summarising: bool,
    spec: ParticleFilterSpec | None = None,
    preview: poly.Lens | None = None,
) -> poly.Lens:
    """Return the filter of `spec` for a model's `propagate` and `weigh` boxes.

    If `summarising`, it summarises the particles before and after each row is weighed, and the
    `preview` box adds their predicted observations. To simulate or forecast, pass the bootstrap
    filter an `observe` box as `weigh`.
    """
    spec = spec or ParticleFilterSpec()
    summary_box = box(
        (record_particle_draws if spec.summarise_as_draws else summarise)
        if summarising
        else no_summary
    )
    propagate_and_summarise = propagate
    if summarising:
        previews = [preview] if preview else []
        if spec.uses_blocks:
            step_box = box(record_step_draws if spec.summarise_as_draws else summarise_step)
            prediction_box = box(save_block_weights)
            summary_box = build_block_summary(step_box, propagate)
        elif not spec.is_builtin_bootstrap:
            prediction_box = build_renormalised_summary(summary_box)
        elif spec.summarise_as_draws:
            prediction_box = summary_box
        else:
            prediction_box, summary_box = box(save_weights), box(summarise_step)
        propagate_and_summarise = poly.sequence(propagate, *previews, prediction_box)
    auxiliary = LookAheadBoxes(
        look_ahead_by_trial(propagate, weigh), propagate_and_summarise, summary_box
    )
    boxes = ModelBoxes(propagate_and_summarise, weigh, summary_box, auxiliary)
    return assemble_filter(boxes, spec.name, spec.resampling, spec.custom_builder)


def create_pass_state(
    model: Any,
    tape: FloatArray,
    variable_count: int,
    particle_count: int,
    key: int,
    *,
    n_summarised: int = 0,
    history: bool = False,
    is_replayable: bool = False,
    tracks_error: bool = False,
) -> poly.State:
    """Allocate a particle filter's initial state for the data rows `tape` (steps, columns).

    Its particles are (`variable_count`, `particle_count`). The pass summarises the first
    `n_summarised` variables, and keeps every step's particles if `history` is true. `model` is the
    data of the model's boxes. A large history that `is_replayable` is kept only in part, and serves
    only `iterate_records`. If `tracks_error`, the pass estimates its own variance.
    """
    if particle_count < 1:
        raise InputError(f"particles must be at least 1; got {particle_count}.")
    step_count = len(tape) * history
    if is_replayable:
        step_count = choose_segment_length(step_count, 8 * (variable_count + 2) * particle_count)
    fields = population(particle_count, variable_count, np.float64, key, step_count)
    if tracks_error:
        fields |= create_error_fields(fields)
    return start(model, tape, 2 * N_STATISTICS * n_summarised) | fields


def restore_population(state: poly.State, saved: ParticlePopulation, rows: list[int]) -> poly.State:
    """Return `state` with `saved` written into its particle `rows`. Its tape must not restart."""
    state["particles"][rows] = saved.particles
    state["log_weights"][:], state["weights"][:] = saved.log_weights, saved.weights
    if "error_tracker" in state:
        block_count = len(saved.blocks.ess) if saved.blocks else 1
        state = state | {"error_tracker": resize_tracker(saved.error_tracker, block_count)}
    return state | {"ess": saved.ess, "key": saved.key, "log_likelihood": saved.log_likelihood}


def run_pass(
    propagate: poly.Lens,
    weigh: poly.Lens,
    state: poly.State,
    row_cost: float,
    execution: FilterExecutionOptions | None = None,
    spec: ParticleFilterSpec | None = None,
    preview: poly.Lens | None = None,
    transient_rows: tuple[int, int] = (0, 0),
) -> ParticleFilterPass:
    """Run the particle filter of `spec` from `state`, to the last row or until all weights are 0.

    The filter is built as in `build_general_filter`. `row_cost` estimates the nanoseconds that the
    model takes for one particle and one row. `transient_rows` are the start and stop of the
    particle rows that an interval's `propagate` does not read.
    """
    spec = spec or ParticleFilterSpec()
    # Other filters may resample within an interval, or between `propagate` and `summarise`.
    if spec.uses_blocks or spec.is_systematic_bootstrap:
        state = state | {"transient_rows": transient_rows}

    def run_machine(initial: poly.State) -> poly.State:
        """Run the filter that the fields of `initial` call for, and return its final state."""
        if isinstance(weigh, DeviceBox):
            is_model_on_device = isinstance(propagate, DeviceBox) or "walk" in initial
            if not (spec.is_systematic_bootstrap and is_model_on_device):
                reject_filter()
            return weigh.filters.run_pass(
                initial,
                execution.progress_callback if execution else None,
                simulates=weigh.name == "observe",
                previews=preview is not None,
                summarises_as_draws=spec.summarise_as_draws,
            )
        summary_count = initial["journal"].summaries.shape[1] // N_STATISTICS
        machine = build_general_filter(propagate, weigh, summary_count > 0, spec, preview)
        if len(initial.get("error_tracker", ())) and not spec.uses_blocks:
            machine = add_error_tracking(machine)
        step_cost = len(initial["weights"]) * (row_cost + 5.0 + 4.0 * summary_count)
        # Other filters summarise the particles in Python.
        compiled = spec.compiled and (summary_count == 0 or spec.is_builtin_bootstrap)
        compiled &= spec.name != LOOK_AHEAD_FILTER_NAME
        return run_filter(machine, initial, step_cost, execution, compiled=compiled)

    if 0 < len(state["history"].weights) < len(state["tape"]):
        state, records = run_in_segments(run_machine, state)
        return ParticleFilterPass(state | {"replayed_records": records})
    return ParticleFilterPass(run_machine(state))
