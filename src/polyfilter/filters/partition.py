"""The division of a model's state into blocks, each with separate weights and ancestors."""

from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray

SHARED_ROW = -1
"""The block of a reported variable that is computed from several blocks."""


class ParticlePartition(NamedTuple):
    """The block of each row of the particles, and of each observed column.

    The partition `is_exact` if the blocks are independent. It `has_shared_state` if an observed
    block depends on random state in a block without observations, which a block filter cannot
    estimate.
    """

    row_blocks: IntArray
    stream_blocks: IntArray
    block_count: int
    is_exact: bool = True
    has_shared_state: bool = False


class BlockWeights(NamedTuple):
    """The fields of a particle filter that exist once for each block: (blocks, N) or (blocks).

    `look_ahead` has no rows unless the filter has a first stage. `predicted_weights` are those
    before the row is weighed, and `log_totals` the blocks' likelihood increments. A block is
    resampled if its `ess` is below `min_ess`.
    """

    log_weights: FloatArray
    weights: FloatArray
    predicted_weights: FloatArray
    ancestors: IntArray
    look_ahead: FloatArray
    ess: FloatArray
    log_totals: FloatArray
    min_ess: float


def build_single_block(row_count: int) -> ParticlePartition:
    """Return the partition with one block, whose observed columns count as one."""
    return ParticlePartition(np.zeros(row_count, np.int64), np.zeros(1, np.int64), 1)
