"""One run of a deterministic model in which each particle has its own parameter values."""

from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.bound_model import get_tape
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.continuous.system import ModelProgram
from polyfilter.filters.fields import box
from polyfilter.filters.runner import run_filter
from polyfilter.poly.caching import cache_on_lens


class RowOutputs(NamedTuple):
    """By data row, for a population: `log_likelihood_terms` (rows, points), and optional draws.

    The draws of the `predicted` and `filtered` variables and of the predicted `observations` are
    (rows, names, points, draws).
    """

    log_likelihood_terms: FloatArray
    predicted: FloatArray | None = None
    filtered: FloatArray | None = None
    observations: FloatArray | None = None


class BatchFailure(NamedTuple):
    """A run that stopped at a domain error, with the `indices` of the points known to cause it."""

    indices: list[int]


def can_batch(problem: ContinuousProblem) -> bool:
    """Return whether one particle on the CPU gives the exact likelihood of a point of `problem`."""
    bound = problem.bound
    return not (problem.is_stochastic or bound.filter_spec.custom_builder or bound.system.is_on_gpu)


def run_deterministic_batch(
    problem: ContinuousProblem,
    points: FloatArray,
    key: int,
    selected_rows: IntArray | None = None,
) -> RowOutputs | BatchFailure:
    """Return the outputs for `points` (n, unknowns), or a failure if any leaves the domain.

    With `selected_rows`, which are indices over all series, they include draws for those rows.
    """
    bound, has_draws = problem.bound, selected_rows is not None
    parameters, values = bound.parameters, problem.values
    entries = [parameters.names.index(name) for name in problem.unknowns]
    varying = np.flatnonzero(np.isin(parameters.entry_indices, entries).any(axis=0))
    program = bound.get_program([parameters.parameter_names[index] for index in varying])
    layout, by_point = program.layout, np.tile(values[:, None], len(points))
    by_point[entries] = points.T
    kept_row_count = layout.first_varying_row if has_draws else len(layout.likelihood_names)
    machine = _build_machine(program.propagate, program.weigh, *[program.preview] * has_draws)
    terms: list[FloatArray] = []
    particles: dict[int, FloatArray] = {}
    for index in range(len(bound.timelines)):
        state = bound.create_filter_state(program, index, values, key, len(points), kept_row_count)
        state["particles"][kept_row_count:] = by_point[parameters.entry_indices[index, varying]]
        state["log_weights"][:] = 0.0
        data_rows = get_tape(program, bound.timelines[index], len(points))[1].tolist()
        kept_rows = set() if selected_rows is None else set(selected_rows.tolist())
        state["journal"] = _BatchJournal(set(data_rows), kept_rows, terms, particles)
        run_filter(machine, state, 1.0, compiled=False)
        if state["model"].error_records.any():
            return BatchFailure(bound.system.find_failed_particles(state["model"]))
    all_terms = np.array(terms).reshape(-1, len(points))
    if selected_rows is None:
        return RowOutputs(all_terms)
    return _select_draws(program, all_terms, [particles[row] for row in selected_rows])


class _BatchJournal(NamedTuple):
    """The `terms` of each data row so far, and the `particles` of those that are `kept_rows`.

    `data_steps` are the steps of the current series that end at a data row.
    """

    data_steps: set[int]
    kept_rows: set[int]
    terms: list[FloatArray]
    particles: dict[int, FloatArray]


def record_terms(
    journal: _BatchJournal, particles: FloatArray, log_weights: FloatArray, step: int
) -> int:
    """Move a data row's terms from `log_weights` to `journal`, and advance `step`."""
    if step in journal.data_steps:
        if len(journal.terms) in journal.kept_rows:
            journal.particles[len(journal.terms)] = particles.copy()
        journal.terms.append(log_weights.copy())
        log_weights[:] = 0.0
    return step + 1


def detect_domain_error(log_weights: FloatArray, log_likelihood: float) -> float:
    """Return NaN, which halts the run, if a box has marked a domain error with a NaN weight."""
    return np.nan if np.isnan(log_weights).any() else log_likelihood


@cache_on_lens
def _build_machine(propagate: poly.Lens, *boxes: poly.Lens) -> poly.Lens:
    """Return a filter that runs `propagate` and `boxes`, and neither normalises nor resamples."""
    check, record = box(detect_domain_error, "log_likelihood"), box(record_terms, "step")
    return poly.sequence(propagate, *boxes, check, record)


def _select_draws(
    program: ModelProgram, terms: FloatArray, particles: list[FloatArray]
) -> RowOutputs:
    """Return `terms` with the variables and observations in each row's `particles`."""
    stacked = np.array(particles)[..., None]
    variables = stacked[:, program.layout.variable_rows]
    return RowOutputs(terms, variables, variables, stacked[:, program.layout.observation_rows])
