"""The choice of a step for a model that gives none, and the check of one that it gives."""

import math

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.step_error import StepExperiment
from polyfilter.dataset import Dataset
from polyfilter.timeline.steps import Dynamics, StepChoice

TOLERANCE = 0.02
GROSS_ERROR = 0.3
MAX_STEPS_PER_INTERVAL = 4_096

# Each comparison is with a step this many times shorter.
_REFINEMENT = 4
# Below this difference, the error is taken to be proportional to the step.
_ASYMPTOTIC_DIFFERENCE = 0.1
# Coarser steps could agree only because both miss a short pulse.
_FIRST_MEAN_STEP_COUNT = 16
# The solver's limit on attempts applies to each of these steps, so a stiff model needs more.
_SOLVER_STEP_COUNTS = 1, 4, 16, 64
_MAX_INVALID_STEP_COUNT = 64
_SOLVER_TOLERANCE = 1e-5
# Paths, and steps in each.
_MEAN_SIZE, _ENSEMBLE_SIZE = (1, 65_536), (1_024, 8_192)
_MEAN_SCREENING_SIZE, _SCREENING_SIZE, _CONFIRMATION_SIZE = (1, 1_024), (32, 256), (512, 1_024)


def find_typical_interval(data: Dataset) -> float:
    """Return the median time between the rows of `data`, or 1 if no series has two."""
    lengths = np.concatenate([np.empty(0), *(np.diff(series.times) for series in data.series)])
    lengths = lengths[lengths > 0]
    return float(np.median(lengths)) if len(lengths) else 1.0


def choose_step(bound: BoundModel, values: FloatArray, max_step: float = math.inf) -> StepChoice:
    """Return a step whose relative error at `values` is about `TOLERANCE`, or a solver's limit.

    The step is the typical interval between rows, divided by a power of two, or `max_step`.
    """
    bound = bound.copy_to_cpu()
    interval, dynamics = find_typical_interval(bound.data), bound.system.dynamics
    if dynamics is Dynamics.CONSTANT_RATES:
        return StepChoice(min(interval, max_step))
    if dynamics in (Dynamics.AUTONOMOUS_ODE, Dynamics.FORCED_ODE):
        solved = bound.copy_with_step(StepChoice(interval, True))
        if count := _count_solver_steps(solved, values, interval):
            return StepChoice(min(interval / count, max_step), True)
    bound = bound.copy_with_step(StepChoice(interval))
    experiment = StepExperiment(bound, values, *_MEAN_SIZE)
    count = _count_steps(experiment, interval, _FIRST_MEAN_STEP_COUNT)
    if dynamics is Dynamics.DIFFUSION:
        count = max(
            count, _count_steps(StepExperiment(bound, values, *_ENSEMBLE_SIZE), interval, 1)
        )
    # Without Monte Carlo error, a smaller bias is visible, and steps are cheap.
    count *= 1 if bound.uses_particles else _REFINEMENT
    return StepChoice(min(interval / min(count, MAX_STEPS_PER_INTERVAL), max_step))


def find_shorter_step(bound: BoundModel, values: FloatArray) -> StepChoice | None:
    """Return the step for `values`, if the one chosen for `bound` is over twice as long.

    An adaptive solver that works at `values` also replaces fixed steps.
    """
    if (current := bound.system.step_choice) is None:
        return None
    choice = choose_step(bound, values)
    is_better = 2.1 * choice.step < current.step or choice.is_adaptive > current.is_adaptive
    return choice if is_better else None


def get_fixed_step(bound: BoundModel) -> float | None:
    """Return the step that was chosen for `bound`, unless it has its own or an adaptive solver."""
    choice = bound.system.step_choice
    return choice.step if choice and not choice.is_adaptive else None


def list_step_warnings(bound: BoundModel, values: FloatArray) -> list[str]:
    """Return a warning if a shorter step changes the model's behaviour at `values` grossly."""
    bound = bound.copy_to_cpu()
    system, step = bound.system, bound.timelines[0].rows.step
    if system.dynamics in (Dynamics.DISCRETE_TIME, Dynamics.CONSTANT_RATES) or system.is_adaptive:
        return []
    if system.step_choice and step * MAX_STEPS_PER_INTERVAL > 1.1 * find_typical_interval(
        bound.data
    ):
        return []
    # No step is longer than an interval.
    step = min(step, find_typical_interval(bound.data))
    steps = step, step / _REFINEMENT
    error = StepExperiment(bound, values, *_MEAN_SCREENING_SIZE).compare_steps(*steps)
    is_suspect = error.difference > GROSS_ERROR
    if system.dynamics is Dynamics.DIFFUSION and not is_suspect:
        error = StepExperiment(bound, values, *_SCREENING_SIZE).compare_steps(*steps)
        is_suspect = error.difference > GROSS_ERROR and error.lower_limit > 0
    if system.is_stochastic and is_suspect:
        error = StepExperiment(bound, values, *_CONFIRMATION_SIZE).compare_steps(*steps)
    if not (is_suspect and error.difference > GROSS_ERROR and error.lower_limit > GROSS_ERROR / 2):
        return []
    change = f"by {error.difference:.0%}" if error.difference < 1 else "more than twofold"
    subject = f"'{error.name}' changes {change}" if error.name else "it stays in its domain only"
    fix = "Shorten step" + ", or omit it to have one chosen" * (system.step_choice is None)
    return [
        f"{system.model.format_source_location('time', 'step')}: step = {step:g} is too long for "
        f"this model: {subject} with a step of {step / _REFINEMENT:g}. {fix}. For a discrete-time "
        "model, write its equations under [updates]."
    ]


def _count_steps(experiment: StepExperiment, interval: float, first_count: int) -> int:
    """Return the steps per `interval` that meet `TOLERANCE`, by Richardson extrapolation."""
    count = first_count
    while count < MAX_STEPS_PER_INTERVAL:
        error = experiment.compare_steps(interval / count, interval / (_REFINEMENT * count))
        if error.lower_limit <= _ASYMPTOTIC_DIFFERENCE:
            break
        # A model that is invalid at any step is left for the run itself to report.
        if math.isnan(error.difference) and count >= _MAX_INVALID_STEP_COUNT:
            return first_count
        count *= 2
    else:
        return count
    # A difference that is barely significant is probably overestimated.
    bias = min(error.difference, 2 * error.lower_limit) * _REFINEMENT / (_REFINEMENT - 1)
    required = 2 ** math.ceil(math.log2(max(count * bias / TOLERANCE, 1.0)))
    # Extrapolation to longer steps cannot foresee instability, so those are tested.
    reference_step = interval / (_REFINEMENT * count)
    while required < count:
        if experiment.compare_steps(interval / required, reference_step).lower_limit <= TOLERANCE:
            break
        required *= 2
    return int(required)


def _count_solver_steps(bound: BoundModel, values: FloatArray, interval: float) -> int | None:
    """Return the fewest steps per `interval` with which the solver misses no change over time.

    Return None if it fails, as on a rate that switches back and forth.
    """
    experiment = StepExperiment(bound, values, *_MEAN_SIZE)
    is_forced = bound.system.dynamics is Dynamics.FORCED_ODE
    for count in _SOLVER_STEP_COUNTS:
        reference_count = _SOLVER_STEP_COUNTS[-1] if is_forced else count
        error = experiment.compare_steps(interval / count, interval / reference_count)
        if error.difference <= _SOLVER_TOLERANCE:
            return count
        if is_forced and math.isnan(error.difference):
            break
    return None
