"""Equally weighted samples of the whole state, from blocks that have separate weights."""

from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.filters.partition import SHARED_ROW
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.random.streams import derive, uniform
from polyfilter.timeline.tape import TAPE_FIRST_STEP, TAPE_RESTART, TAPE_STOP_STEP


def draw_block_indices(weights: FloatArray, count: int, key: int) -> IntArray:
    """Return systematic draws (blocks, `count`) from the normalised `weights` (blocks, N)."""
    indices = np.empty((len(weights), count), np.int64)
    for block, block_weights in enumerate(weights):
        draw_systematic(block_weights, indices[block], uniform(key, block))
    return indices


def gather_blocks(particles: FloatArray, row_blocks: IntArray, indices: IntArray) -> FloatArray:
    """Return each row of `particles` at its block's `indices` (blocks, draws)."""
    out = np.empty((len(particles), indices.shape[1]))
    for values, block, destination in zip(particles, row_blocks.tolist(), out, strict=False):
        values.take(indices[max(block, 0)], out=destination, mode="clip")
    return out


def recompute_shared_rows(
    propagate: poly.Lens,
    sample: FloatArray,
    row_blocks: IntArray,
    model: Any,
    row: FloatArray,
    key: int,
) -> None:
    """Compute the variables that depend on several blocks in the joint `sample`, in place.

    `propagate` runs for no steps at the end of the tape `row`. `sample` must not have more
    particles than the run that `model` belongs to.
    """
    is_shared = row_blocks[: len(sample)] == SHARED_ROW
    if not is_shared.any():
        return
    empty_row = row.copy()
    empty_row[[TAPE_RESTART, TAPE_FIRST_STEP, TAPE_STOP_STEP]] = 0, 1, 1
    # Variables with random draws are drawn again, so the blocks' rows stay as they were.
    local_state = {
        "key": derive(key, "shared rows"),
        "particles": sample.copy(),
        "log_weights": np.zeros(sample.shape[1]),
        "model": model._replace(error_records=model.error_records.copy()),
    }
    propagate.at(local_state)[1](empty_row)
    sample[is_shared] = local_state["particles"][is_shared]
