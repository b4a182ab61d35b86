"""The division of intervals into steps, allowing for times that were rounded when written."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.timeline.units import DAYS_PER_MONTH

TIME_TOLERANCE_STEPS = 1e-6
"""Times that are this many steps apart count as equal."""

_MAX_DECIMAL_COUNT = 9
# The largest probability with which unrelated times may pass for rounded multiples of the step.
_MAX_COINCIDENCE_PROBABILITY = 0.15
# Calendar months differ from their mean length by less than this.
_MONTH_TOLERANCE_DAYS = 3.0


class Dynamics(Enum):
    """How a model's results depend on its step."""

    DISCRETE_TIME = auto()
    """The step is part of the model."""
    CONSTANT_RATES = auto()
    """Every step gives the exact distribution."""
    CONTINUOUS_TIME = auto()
    """Fixed steps approximate a process in continuous time."""
    DIFFUSION = auto()
    """The same, with continuous noise, whose error need not show in the mean."""
    AUTONOMOUS_ODE = auto()
    """Ordinary differential equations, to which an adaptive solver applies."""
    FORCED_ODE = auto()
    """The same, with rates that also depend on time or inputs."""


class StepChoice(NamedTuple):
    """The `step` chosen for a model that gives none. If `is_adaptive`, it is the longest."""

    step: float
    is_adaptive: bool = False


class RestoredTimes(NamedTuple):
    """Times on the grid of steps, and the largest error that rounding can have put in them."""

    times: FloatArray
    resolution: float


def restore_rounded_times(times: FloatArray, start_time: float, step: float) -> RestoredTimes:
    """Return the multiples of `step` that give `times` when rounded, or else `times` themselves.

    The multiples count from `start_time` if they can, or else from the first of `times`.
    """
    decimals = (n for n in range(1, _MAX_DECIMAL_COUNT) if (times.round(n) == times).all())
    decimal_count = next(decimals, None)
    # A step that has as few decimals gives times that need no rounding.
    if decimal_count is None or round(step, decimal_count) == step or not (times % 1).any():
        return RestoredTimes(times, 0.0)
    resolution = 10.0**-decimal_count
    for anchor, sample_size in ((start_time, len(times) + 1), (times[0], len(times))):
        step_counts = np.rint((times - anchor) / step)
        restored = anchor + step * step_counts
        spread = np.ptp(np.append(times - restored, 0.0))
        if spread <= TIME_TOLERANCE_STEPS * step:
            break
        # The probability that the range of so many uniform errors is as small, or more.
        probability = sample_size * min(resolution / step, 1.0) ** (sample_size - 1)
        is_rounded = spread <= resolution * (1 + 1e-6) and (np.diff(step_counts) > 0).all()
        if is_rounded and probability < _MAX_COINCIDENCE_PROBABILITY:
            return RestoredTimes(restored, resolution)
    return RestoredTimes(times, 0.0)


def count_steps(lengths: FloatArray, step: float, has_dates: bool) -> IntArray:
    """Return the fewest steps, no longer than `step`, that make up each of `lengths`.

    With dates, a step of whole months matches calendar months, however many days those have.
    """
    counts = np.ceil(lengths / step - TIME_TOLERANCE_STEPS)
    month_count = round(step / DAYS_PER_MONTH)
    if has_dates and abs(step - month_count * DAYS_PER_MONTH) < 0.002 * step:
        nearest = np.rint(lengths / step)
        is_calendar = (nearest > 0) & (np.abs(lengths - nearest * step) < _MONTH_TOLERANCE_DAYS)
        counts = np.where(is_calendar, nearest, counts)
    return np.maximum(counts, 0).astype(np.int64)


def compute_step_time(start_time: float, step: float, index: int) -> float:
    """Return the start of step `index` as the float nearest to its exact value, such as 5 / 7."""
    time = start_time + index * step
    if time.is_integer():
        return time
    steps_per_unit = round(1 / step)
    tolerance = 1e-15 * (abs(start_time) + abs(time))
    if steps_per_unit:
        fraction = round(time * steps_per_unit) / steps_per_unit
        if abs(fraction - time) <= tolerance:
            return fraction
    decimal = round(time, _MAX_DECIMAL_COUNT)
    return decimal if abs(decimal - time) <= tolerance else time
