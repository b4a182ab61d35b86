"""A particle smoother for models that can only be simulated.

Each particle is weighted by the smoothed weight of its children, which needs no transition
density. Alone, that leaves few particles with any weight far from the end. But the ratio of the
smoothed to the filtered weight is a function of the state, so wherever few particles remain, it is
averaged over the cells of a grid. The grid is finest in the directions that the next state
depends on most, and the means and variances in those directions are preserved. Its bias vanishes
as the number of particles grows.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.filters.linearisation import (
    fit_transition,
    fit_whitening,
    multiply_columns,
    sum_outer_products,
)
from polyfilter.filters.replay import StepRecord
from polyfilter.filters.summaries import N_STATISTICS, ParticleSummary, compute_weighted_statistics
from polyfilter.random.streams import derive

# Weights are averaged when their ESS is below both this number and this fraction of the filter's.
_SUFFICIENT_ESS, _MIN_ESS_FRACTION = 1_000, 0.25
_MIN_ESS_GROWTH, _ESS_GROWTH = 1.2, 2.0
_MIN_SCALE, _MAX_SCALE = 0.2, 30.0
_MIN_CELL_WIDTH, _MAX_CELL_WIDTH, _CELL_WIDTH_RATIO = 1e-3, 1e3, 2.0
_MAX_PARTICLES_PER_CELL = 4.0
_MAX_MATCHED_DIMENSION, _NEWTON_STEP_COUNT, _RIDGE = 10, 2, 1e-6
_NEGLIGIBLE_WEIGHT = 1e-12


@dataclass(frozen=True)
class SmoothedParticleSummary(ParticleSummary):
    """`ess` (rows) is the effective number of distinct particles behind each row."""

    ess: FloatArray

    def select_subset(self, rows: IntArray, variables: IntArray) -> SmoothedParticleSummary:
        """Return the statistics and ESS at the given indices of `rows` and `variables`."""
        return SmoothedParticleSummary(
            super().select_subset(rows, variables).statistics, self.ess[rows]
        )


class BackwardWeights:
    """Smooths one step after another, from the last. The `state_rows` determine the future."""

    def __init__(self, state_rows: IntArray) -> None:
        self._state_rows, self._cell_width = state_rows, 1.0
        self._children: StepRecord | None = None

    def smooth_step(self, record: StepRecord) -> FloatArray:
        """Return the smoothed weights of `record`, which is one step before the previous call's."""
        states, weights = record.particles[self._state_rows], record.weights
        if children := self._children:
            weights = np.asarray(
                np.bincount(children.ancestors, children.weights, len(weights)), np.float64
            )
            ess = compute_ess(weights)
            if ess < _SUFFICIENT_ESS and ess < _MIN_ESS_FRACTION * compute_ess(record.weights):
                coordinates = _compute_canonical_coordinates(
                    states, children.particles, children.ancestors
                )
                weights, self._cell_width = _regularise_weights(
                    coordinates, weights, record.weights, self._cell_width
                )
        self._children = StepRecord(record.step, states, weights.copy(), record.ancestors.copy())
        return weights


def compute_smoothed_summary(
    records: Iterable[StepRecord], variable_count: int, state_count: int
) -> SmoothedParticleSummary:
    """Return each step's mean, sd and quantiles given all the data.

    They cover the first `variable_count` variables, of which the first `state_count` determine the
    future. `records` are those of one series, from the last step to the first.
    """
    backward, statistics, ess = BackwardWeights(np.arange(state_count)), [], []
    for record in records:
        weights = backward.smooth_step(record)
        statistics.append(summarise_rows(record.particles[:variable_count], weights))
        ess.append(compute_ess(weights))
    return SmoothedParticleSummary(np.array(statistics[::-1]), np.array(ess[::-1]))


def summarise_rows(particles: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the statistics (rows, `N_STATISTICS`) of `particles` (rows, N) under `weights`."""
    positive_indices, out = np.flatnonzero(weights > 0.0), np.empty((len(particles), N_STATISTICS))
    weights, workspace = weights.take(positive_indices), np.empty((5, len(weights)))
    for values, statistics in zip(particles, out, strict=True):
        compute_weighted_statistics(values.take(positive_indices), weights, statistics, workspace)
    return out


def compute_ess(weights: FloatArray) -> float:
    """Return the effective sample size of the normalised `weights`."""
    return 1.0 / float(np.square(weights).sum())


def _compute_canonical_coordinates(
    states: FloatArray, children: FloatArray, ancestors: IntArray
) -> FloatArray:
    """Return `states` in units of the process noise, along their canonical directions.

    Those directions are the most correlated with the `children`, in decreasing order.
    """
    stride = max(len(ancestors) // 2_000, 1)
    parents, children = states[:, ancestors[::stride]], children[:, ::stride]
    whitening = fit_whitening(parents)
    transition = fit_transition(
        whitening.to_coordinates(parents), fit_whitening(children).to_coordinates(children)
    )
    squared_correlations, directions = np.linalg.eigh(transition.matrix.T @ transition.matrix)
    ratios = squared_correlations / np.maximum(1 - squared_correlations, 1e-12)
    scales = np.sqrt(np.clip(ratios, _MIN_SCALE**2, _MAX_SCALE**2))
    matrix = (directions * scales).T[::-1] @ whitening.matrix
    return whitening._replace(matrix=matrix).to_coordinates(states)


def _regularise_weights(
    coordinates: FloatArray, weights: FloatArray, filter_weights: FloatArray, last_width: float
) -> tuple[FloatArray, float]:
    """Return smoothed `weights` with a higher ESS if that is possible, and the cell width.

    The cells are the smallest that multiply the ESS by `_ESS_GROWTH`. They stay so small that each
    holds only a few of the weighted particles, because larger ones would blur the distribution.
    The search for them starts at `last_width`.
    """
    indices = np.flatnonzero((filter_weights > _NEGLIGIBLE_WEIGHT) | (weights > 0))
    coordinates, original = coordinates[:, indices], weights[indices]
    best, ess, width = original, compute_ess(original), last_width
    tried_widths = set()
    while _MIN_CELL_WIDTH <= width <= _MAX_CELL_WIDTH and width not in tried_widths:
        tried_widths.add(width)
        averaged, cell_ess = _average_in_cells(
            coordinates / width, original, filter_weights[indices]
        )
        if _MAX_PARTICLES_PER_CELL * cell_ess < ess:
            width /= _CELL_WIDTH_RATIO
            continue
        best, last_width = averaged, width
        if compute_ess(best) >= _ESS_GROWTH * ess:
            # A finer grid may do next time.
            last_width = max(width / _CELL_WIDTH_RATIO, _MIN_CELL_WIDTH)
            break
        width *= _CELL_WIDTH_RATIO
    if compute_ess(best) >= _MIN_ESS_GROWTH * ess:
        weights = np.zeros(len(weights))
        weights[indices] = _tilt_to_zero_means(
            _standardise_features(coordinates, original), best, ess
        )
    return weights, last_width


def _standardise_features(coordinates: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the leading standardised `coordinates` and their squares, centred under `weights`."""
    leading = coordinates[:_MAX_MATCHED_DIMENSION]
    centred = leading - multiply_columns(leading, weights[:, None])
    variances = multiply_columns(np.square(centred), weights[:, None])
    # After a complete collapse, the weights say nothing about a variance.
    is_spread = variances[:, 0] > _MIN_CELL_WIDTH**2
    scores = centred[is_spread] / np.sqrt(variances[is_spread])
    return np.concatenate([scores, np.square(scores) - 1])


def _average_in_cells(
    coordinates: FloatArray, weights: FloatArray, filter_weights: FloatArray
) -> tuple[FloatArray, float]:
    """Share each unit cell's total of `weights` in proportion to `filter_weights`.

    Return the new weights, and the effective number of cells.
    """
    # Wrapping integer products hash a cell to one of many more slots than particles.
    multipliers = np.array([derive(0, "cell", axis) | 1 for axis in range(len(coordinates))], int)
    cells = np.rint(np.clip(coordinates, -1e15, 1e15)).astype(np.int64)
    hashes = np.einsum("i,in->n", multipliers, cells).view(np.uint64)
    slots = (hashes >> np.uint64(61 - len(weights).bit_length())).view(np.int64)
    is_occupied = weights > 0
    # Only the cells with smoothed weight get an index, and all others share index 0.
    cell_indices = np.zeros(8 << len(weights).bit_length(), np.int32)
    cell_indices[slots[is_occupied]] = np.arange(1, is_occupied.sum() + 1)
    cells = cell_indices.take(slots).astype(np.int64)
    totals = np.asarray(np.bincount(cells, weights), np.float64)
    averaged = (totals / np.maximum(np.bincount(cells, filter_weights), 1e-300)).take(cells)
    averaged *= filter_weights
    return averaged / averaged.sum(), compute_ess(totals)


def _tilt_to_zero_means(features: FloatArray, weights: FloatArray, min_ess: float) -> FloatArray:
    """Tilt `weights` exponentially towards `features` of mean 0, keeping the ESS over `min_ess`."""
    indices = np.flatnonzero(weights > 0)
    features, tilted = features[:, indices], weights[indices]
    for _ in range(_NEWTON_STEP_COUNT):
        weighted = features * tilted
        means = weighted.sum(axis=1)
        covariance = sum_outer_products(weighted, features) - np.outer(means, means)
        slopes = np.linalg.solve(covariance + _RIDGE * np.eye(len(means)), -means)
        candidate = tilted * np.exp(np.clip(multiply_columns(slopes[None], features)[0], -3, 3))
        candidate /= candidate.sum()
        if not compute_ess(candidate) > min_ess:
            break
        tilted = candidate
    weights[indices] = tilted
    return weights
