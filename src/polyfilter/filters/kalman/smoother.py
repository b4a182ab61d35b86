"""The Rauch-Tung-Striebel smoother and backward sampling, as a machine over a filter's history.

Flow totals and reported variables make the covariances singular, so gains come from a pivoted
Cholesky factorisation, which conditions on a largest linearly independent subset.
"""

import math
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import CompiledMachine, inline_leaf, lanes, leaf
from polyfilter.compiler.lanes import LANE_COUNT, Lanes
from polyfilter.filters.kalman.boxes import FILTERED, PREDICTED, SMOOTHED, KalmanHistory
from polyfilter.filters.kalman.program import BLOCK_LENGTH
from polyfilter.filters.kalman.stages import leaf_stage

# A variable with less than this fraction of its variance left is determined by the others.
_MIN_RESIDUAL_FRACTION = 1e-14


class CholeskyFactor(NamedTuple):
    """The factors U of covariances U'U, in their block layout.

    The block from variable `start` has `ranks[start]` rows, which eliminate its columns `pivots`.
    """

    rows: FloatArray
    pivots: IntArray
    ranks: IntArray


class SmootherWorkspace(NamedTuple):
    """The factor of the next step's `predicted` covariance, and what follows from it.

    Each of its pivots has a row of `whitened` cross-covariances and of transposed `gains`.
    `conditional` factors the covariance given the next step. The last three fields are buffers.
    """

    predicted: CholeskyFactor
    conditional: CholeskyFactor
    whitened: FloatArray
    gains: FloatArray
    matrix: FloatArray
    vectors: FloatArray
    normals: FloatArray


def allocate_factor(variable_count: int, block_width: int) -> CholeskyFactor:
    """Return a factor in which every block has rank 0."""
    pivots, ranks = np.zeros((2, variable_count), np.int64)
    return CholeskyFactor(np.empty((variable_count, block_width)), pivots, ranks)


def allocate_workspace(variable_count: int, block_width: int, path_count: int) -> SmootherWorkspace:
    """Return the workspace for the last step, which has no gains."""
    shape = variable_count, block_width
    factors = allocate_factor(*shape), allocate_factor(*shape)
    whitened, gains, matrix = np.empty((3, *shape))
    vectors, normals = np.empty((2, block_width)), np.empty((variable_count, path_count))
    return SmootherWorkspace(*factors, whitened, gains, matrix, vectors, normals)


@leaf
def factorise_block(
    covariance: FloatArray, start: int, size: int, factor: CholeskyFactor, vectors: FloatArray
) -> None:
    """Write the `factor` of the `size` variables from `start`. `vectors` has two spare rows."""
    rows, residuals, weights = factor.rows, vectors[0], vectors[1]
    for column in range(size):
        residuals[column] = covariance[start + column, column]
    factor.ranks[start] = 0
    for rank in range(size):
        pivot, best_fraction = -1, _MIN_RESIDUAL_FRACTION
        for column in range(size):
            variance = covariance[start + column, column]
            if variance > 0.0 and residuals[column] > best_fraction * variance:
                pivot, best_fraction = column, residuals[column] / variance
        if pivot < 0:
            return
        for earlier in range(rank):
            weights[earlier] = -rows[start + earlier, pivot]
        row, scale = rows[start + rank], 1.0 / math.sqrt(residuals[pivot])
        _combine_rows(covariance[start + pivot], weights, rows[start:], rank, size, scale, row)
        for column in range(size):
            residuals[column] -= row[column] * row[column]
        residuals[pivot] = 0.0
        factor.pivots[start + rank], factor.ranks[start] = pivot, rank + 1


@leaf_stage
def compute_gains(
    blocks: IntArray, moments: KalmanHistory, workspace: SmootherWorkspace, step: int
) -> None:
    """Compute the regression of the state at `step` on the next state, unless it is unchanged."""
    sources, factor, weights = moments.source_steps, workspace.predicted, workspace.vectors[0]
    if step + 1 == len(sources):
        return
    source = sources[step + 1]
    if step + 2 < len(sources) and sources[step + 2] == source:
        return
    predicted = moments.covariances[PREDICTED, source]
    lagged, start = moments.covariances[SMOOTHED, source - 1], 0
    while start < len(blocks):
        size = blocks[start, BLOCK_LENGTH]
        factorise_block(predicted, start, size, factor, workspace.vectors)
        rank, pivots, rows = factor.ranks[start], factor.pivots[start:], factor.rows[start:]
        whitened, gains = workspace.whitened[start:], workspace.gains[start:]
        for index in range(rank):
            for earlier in range(index):
                weights[earlier] = -rows[earlier, pivots[index]]
            scale, base = 1.0 / rows[index, pivots[index]], lagged[start + pivots[index]]
            _combine_rows(base, weights, whitened, index, size, scale, whitened[index])
        for index in range(rank - 1, -1, -1):
            count, scale = rank - index - 1, 1.0 / rows[index, pivots[index]]
            for later in range(count):
                weights[later] = -rows[index, pivots[index + 1 + later]]
            later_gains = gains[index + 1 :]
            _combine_rows(whitened[index], weights, later_gains, count, size, scale, gains[index])
        start += size


@leaf_stage
def smooth_moments(
    blocks: IntArray, moments: KalmanHistory, workspace: SmootherWorkspace, step: int
) -> None:
    """Correct the filtered moments at `step` by the change that smoothing made at the next."""
    means, covariances, weights = moments.means, moments.covariances, workspace.vectors[0]
    following = min(step + 1, len(moments.source_steps) - 1)
    filtered, smoothed = (
        covariances[FILTERED, moments.source_steps[step]],
        covariances[SMOOTHED, step],
    )
    next_predicted = covariances[PREDICTED, moments.source_steps[following]]
    next_smoothed, zeros, start = covariances[SMOOTHED, following], workspace.vectors[1], 0
    for column in range(len(zeros)):
        zeros[column] = 0.0
    while start < len(blocks):
        size, rank = blocks[start, BLOCK_LENGTH], workspace.predicted.ranks[start]
        pivots, gains = workspace.predicted.pivots[start:], workspace.gains[start:]
        product = workspace.matrix[start:]
        for index in range(rank):
            row = start + pivots[index]
            weights[index] = means[SMOOTHED, following, row] - means[PREDICTED, following, row]
        base, mean = means[FILTERED, step, start:], means[SMOOTHED, step, start:]
        _combine_rows(base, weights, gains, rank, size, 1.0, mean)
        for index in range(rank):
            row = start + pivots[index]
            for other in range(rank):
                column = pivots[other]
                weights[other] = next_smoothed[row, column] - next_predicted[row, column]
            _combine_rows(zeros, weights, gains, rank, size, 1.0, product[index])
        for row in range(size):
            for index in range(rank):
                weights[index] = gains[index, row]
            out = smoothed[start + row]
            _combine_rows(filtered[start + row], weights, product, rank, row + 1, 1.0, out)
            moments.variances[SMOOTHED, step, start + row] = out[row]
            for column in range(row):
                smoothed[start + column, row] = out[column]
        start += size


@leaf_stage
def draw_paths(
    blocks: IntArray,
    moments: KalmanHistory,
    workspace: SmootherWorkspace,
    paths: FloatArray,
    step: int,
) -> None:
    """Replace the standard normal `paths` at `step` by states, given the states at the next.

    `paths` is (steps, variables, paths).
    """
    means, weights, path_count = moments.means, workspace.vectors[0], paths.shape[2]
    filtered, start = moments.covariances[FILTERED, moments.source_steps[step]], 0
    while path_count and start < len(blocks):
        size, rank = blocks[start, BLOCK_LENGTH], workspace.predicted.ranks[start]
        whitened, factor = workspace.whitened[start:], workspace.conditional
        for row in range(size):
            for index in range(rank):
                weights[index] = -whitened[index, row]
            out = workspace.matrix[start + row]
            _combine_rows(filtered[start + row], weights, whitened, rank, size, 1.0, out)
            for path in range(path_count):
                workspace.normals[row, path] = paths[step, start + row, path]
                paths[step, start + row, path] = means[FILTERED, step, start + row]
        factorise_block(workspace.matrix, start, size, factor, workspace.vectors)
        for row in range(size):
            draws, noise_count = paths[step, start + row], factor.ranks[start]
            for index in range(noise_count):
                weights[index] = factor.rows[start + index, row]
            _combine_rows(draws, weights, workspace.normals, noise_count, path_count, 1.0, draws)
            for index in range(rank):
                pivot = start + workspace.predicted.pivots[start + index]
                for path in range(path_count):
                    shift = paths[step + 1, pivot, path] - means[PREDICTED, step + 1, pivot]
                    draws[path] += workspace.gains[start + index, row] * shift
        start += size


@leaf_stage
def step_back(step: int) -> int:
    """Return the index of the previous step."""
    return step - 1


@leaf_stage
def reached_start(step: int) -> bool:
    """Return whether every step has been smoothed."""
    return step < 0


@inline_leaf
def _combine_rows(
    base: FloatArray,
    weights: FloatArray,
    matrix: FloatArray,
    row_count: int,
    length: int,
    scale: float,
    out: FloatArray,
) -> None:
    """Set `out[:length]` to `scale` times (`base` + `weights[:row_count]` @ `matrix`)."""

    def load_product(row: int, column: int) -> Lanes:
        """Return the weighted `row` of `matrix`, from `column`."""
        values = lanes.load_masked(matrix, row * matrix.shape[1] + column, length - column)
        return lanes.broadcast_scalar(weights[np.uint64(row)]) * values

    for column in range(0, length, LANE_COUNT):
        total, row = lanes.load_masked(base, column, length - column), 0
        # Adding four products at a time hides the latency of the addition.
        while row + 4 <= row_count:
            total = total + (
                (load_product(row, column) + load_product(row + 1, column))
                + (load_product(row + 2, column) + load_product(row + 3, column))
            )
            row += 4
        for remaining in range(row, row_count):
            total = total + load_product(remaining, column)
        lanes.store_masked(out, column, total * lanes.broadcast_scalar(scale), length - column)


_FIELDS = {
    "blocks": poly.Named("Θ"),
    "moments": poly.Named("(List ◁ Gauss)"),
    "paths": poly.Named("(List ◁ S^N)"),
    "step": poly.Named("ℕ"),
    "workspace": poly.Named("1"),
}
_BOXES = (poly.box(update, _FIELDS) for update in (compute_gains, smooth_moments, draw_paths))
kalman_smoother = CompiledMachine(
    poly.until(poly.sequence(*_BOXES, poly.box(step_back, _FIELDS, "step")), reached_start)
)
"""Runs from the last `step` of the filter's `moments` back to the first."""
