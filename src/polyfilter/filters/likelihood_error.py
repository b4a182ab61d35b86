"""The Monte Carlo variance of a log-likelihood, estimated from the genealogy of one run.

The particles are divided into equal groups, and the descendants of each group act as an
independent filter. The variance is minus the log of the probability that two weighted draws still
belong to different groups, relative to its initial value (Chan and Lai, 2013; Lee and Whiteley,
2018). The groups are formed again before few remain, and the variances of these windows add up.

Sorted ancestors keep each group contiguous, so a step costs one sum over the weights.
"""

import math

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import leaf, stage
from polyfilter.filters.fields import RESTART, box
from polyfilter.filters.weights import compute_sum_and_sum_of_squares

_MAX_GROUP_COUNT, _MIN_GROUP_SIZE = 32, 4
# Longer windows capture slower dependence between steps, and end with fewer groups.
_WINDOW_VARIANCE = 0.2
# The columns of a tracker: the variances of the finished windows and of the current one, the
# initial probability of two different groups (0 before the first step), and the groups' bounds.
_FINISHED, _CURRENT, _INITIAL_DIVERSITY, _FIRST_BOUND = range(4)


def allocate_error_tracker(block_count: int = 1) -> FloatArray:
    """Return the initial state field `error_tracker`, with a row for each block of a filter."""
    return np.zeros((block_count, _FIRST_BOUND + _MAX_GROUP_COUNT + 1))


def create_error_fields(state: poly.State, row_count: int = 1) -> poly.State:
    """Reset the ancestors of `state`, and return its field `error_tracker`, of `row_count` rows."""
    # A custom filter need not resample.
    state["ancestors"][:] = np.arange(len(state["ancestors"]))
    return {"error_tracker": allocate_error_tracker(row_count)}


def _get_variance(error_tracker: FloatArray | None) -> float:
    """Return the estimated variance so far, or NaN if it cannot be estimated."""
    if error_tracker is None or not len(error_tracker):
        return math.nan
    return float(error_tracker[:, [_FINISHED, _CURRENT]].sum())


def estimate_variance_from_ess(ess: FloatArray, particle_count: int) -> float:
    """Return the variance that each step's `ess` implies, for a run without a genealogy.

    It treats the steps as independent, and so is too low for a slowly mixing state.
    """
    return max(float(np.log1p(1 / ess[ess > 0] - 1 / particle_count).sum()), 0.0)


def estimate_variance(
    error_tracker: FloatArray | None, ess: FloatArray, particle_count: int
) -> float:
    """Return the variance of a run's log-likelihood, from its genealogy or else from its `ess`."""
    variance = _get_variance(error_tracker)
    return estimate_variance_from_ess(ess, particle_count) if math.isnan(variance) else variance


def pool_variances(variances: FloatArray) -> float:
    """Return the variance of a pooled log-likelihood, from `variances` (replicates, series).

    Each series averages its replicates' likelihoods, which are taken to be log-normal.
    """
    means, share = variances.mean(axis=0), 1 / len(variances)
    return float((means + np.log(share + (1 - share) * np.exp(-means))).sum())


def compute_standard_error(variance: float) -> float:
    """Return the root-mean-square error of a log-likelihood, whose bias is `-variance / 2`."""
    return math.sqrt(variance + variance**2 / 4)


def resize_tracker(error_tracker: FloatArray | None, block_count: int) -> FloatArray:
    """Return a copy of `error_tracker` for `block_count` blocks, with the same total variance.

    None stands for earlier rows whose variance is not known.
    """
    if error_tracker is not None and len(error_tracker) == block_count:
        return error_tracker.copy()
    resized = allocate_error_tracker(block_count)
    resized[0, _FINISHED] = _get_variance(error_tracker)
    return resized


@leaf
def _count_ancestors_below(ancestors: IntArray, limit: float) -> int:
    """Return how many of the sorted `ancestors` are less than `limit`."""
    low, high = 0, len(ancestors)
    while low < high:
        middle = (low + high) // 2
        if ancestors[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@leaf
def _start_window(tracker: FloatArray, group_count: int, particle_count: int) -> None:
    """Finish the current window of a tracker's row, and form `group_count` equal groups."""
    bounds = tracker[_FIRST_BOUND:]
    tracker[_FINISHED] += tracker[_CURRENT]
    tracker[_CURRENT], tracker[_INITIAL_DIVERSITY] = 0.0, 1.0
    for group in range(group_count):
        bounds[group + 1] = (group + 1) * particle_count // group_count
        tracker[_INITIAL_DIVERSITY] -= ((bounds[group + 1] - bounds[group]) / particle_count) ** 2


@leaf
def advance_groups(tracker: FloatArray, ancestors: IntArray, is_restart: bool) -> int:
    """Move the groups of one row of a tracker to the descendants, and return their number.

    The variance becomes NaN if there are too few particles, or if the ancestors are not sorted.
    """
    particle_count, bounds = len(ancestors), tracker[_FIRST_BOUND:]
    group_count = min(_MAX_GROUP_COUNT, particle_count // _MIN_GROUP_SIZE)
    if group_count < 2:
        tracker[_FINISHED] = math.nan
        return 0
    if is_restart or tracker[_INITIAL_DIVERSITY] == 0.0 or tracker[_CURRENT] > _WINDOW_VARIANCE:
        _start_window(tracker, group_count, particle_count)
    else:
        stride = (particle_count - 1) // group_count
        for group in range(1, group_count + 1):
            if ancestors[group * stride] < ancestors[(group - 1) * stride]:
                tracker[_FINISHED] = math.nan
            bounds[group] = _count_ancestors_below(ancestors, bounds[group])
    return group_count


@leaf
def get_group_start(tracker: FloatArray, group: int) -> int:
    """Return the index of the first particle of `group`, which ends the group before it."""
    return int(tracker[_FIRST_BOUND + group])


@leaf
def record_diversity(tracker: FloatArray, diversity: float, group_count: int) -> None:
    """Set the current variance, from the probability that two draws are in different groups."""
    if group_count:
        # With one group left, the variance is at least that at which this becomes likely.
        retained = max(diversity / tracker[_INITIAL_DIVERSITY], 1.0 / group_count)
        tracker[_CURRENT] = max(-math.log(retained), 0.0)


@leaf
def update_tracker_row(
    tracker: FloatArray, weights: FloatArray, ancestors: IntArray, is_restart: bool
) -> None:
    """Advance one row of a tracker by a step, whose particles have `weights` and `ancestors`."""
    diversity, group_count = 1.0, advance_groups(tracker, ancestors, is_restart)
    for group in range(group_count):
        members = weights[get_group_start(tracker, group) : get_group_start(tracker, group + 1)]
        diversity -= compute_sum_and_sum_of_squares(members)[0] ** 2
    record_diversity(tracker, diversity, group_count)
    # A window starts after resampling, which some filters do at the end of a step.
    if tracker[_CURRENT] > _WINDOW_VARIANCE and weights[0] == weights[-1] == 1.0 / len(weights):
        _start_window(tracker, group_count, len(weights))


@stage
def track_error(
    error_tracker: FloatArray, weights: FloatArray, ancestors: IntArray, row: FloatArray
) -> None:
    """Update the estimate of the log-likelihood's variance, if `error_tracker` has a row."""
    if len(error_tracker):
        update_tracker_row(error_tracker[0], weights, ancestors, row[RESTART] != 0)


@poly.cache_on_lens
def add_error_tracking(machine: poly.Lens) -> poly.Lens:
    """Return the particle filter `machine`, followed by the box that tracks its error."""
    return poly.sequence(machine, box(track_error))
