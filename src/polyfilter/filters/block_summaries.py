"""The boxes that summarise the predicted and filtered states of a block filter."""

from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.filters.fields import EMPTY_ROW_PLAN, Journal, box
from polyfilter.filters.joint_samples import (
    draw_block_indices,
    gather_blocks,
    recompute_shared_rows,
)
from polyfilter.filters.partition import SHARED_ROW, BlockWeights, ParticlePartition
from polyfilter.filters.summaries import N_STATISTICS
from polyfilter.random.streams import derive


def save_block_weights(blocks: BlockWeights) -> None:
    """Keep each block's normalised weights before the row is weighed, in `predicted_weights`."""
    predicted = blocks.predicted_weights
    if len(blocks.look_ahead):
        np.exp(blocks.log_weights, out=predicted)
        predicted /= predicted.sum(axis=1, keepdims=True)
    else:
        predicted[:] = blocks.weights


def build_block_summary(summarise_step: poly.Lens, propagate: poly.Lens) -> poly.Lens:
    """Return a box that runs `summarise_step` on the rows of each block, with its weights.

    `summarise_step` reads the predicted weights from the field `look_ahead`. `propagate` is the
    model's box, which computes the variables that depend on several blocks.
    """

    def summarise_values(
        values: FloatArray, predicted: FloatArray, filtered: FloatArray, key: int
    ) -> FloatArray:
        """Return the statistics (2, rows, `N_STATISTICS`) of `values` under both weights."""
        table = np.empty((2, len(values), N_STATISTICS))
        journal = Journal(np.empty(0), np.empty(0), table.reshape(1, -1))
        fields = {"particles": values, "look_ahead": predicted, "weights": filtered}
        summarise_step.at(
            fields | {"key": key, "row_plan": EMPTY_ROW_PLAN, "journal": journal, "step": 0}
        )[1](())
        return table

    def summarise_blocks(
        key: int,
        particles: FloatArray,
        weights: FloatArray,
        partition: ParticlePartition,
        blocks: BlockWeights,
        model: Any,
        journal: Journal,
        step: int,
        row: FloatArray,
    ) -> None:
        """Write this step's summaries. The field `weights` is uniform."""
        halves = journal.summaries[step].reshape(2, -1, N_STATISTICS)
        row_blocks = partition.row_blocks[: halves.shape[1]]
        for block in range(partition.block_count):
            rows = np.flatnonzero(row_blocks == block)
            pair = blocks.predicted_weights[block], blocks.weights[block]
            halves[:, rows] = summarise_values(particles[rows], *pair, key)
        rows = np.flatnonzero(row_blocks == SHARED_ROW)
        if not len(rows):
            return
        for half, block_weights in enumerate((blocks.predicted_weights, blocks.weights)):
            sample = particles
            if np.ptp(block_weights) > 0:
                indices = draw_block_indices(block_weights, len(weights), derive(key, "joint"))
                sample = gather_blocks(particles, partition.row_blocks, indices)
                recompute_shared_rows(propagate, sample, partition.row_blocks, model, row, key)
            halves[half, rows] = summarise_values(sample[rows], weights, weights, key)[half]

    return box(summarise_blocks)
