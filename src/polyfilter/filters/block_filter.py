"""The block particle filter (Rebeschini and van Handel, 2015), as a sequence of boxes.

All blocks propagate together. Each is then weighted by its own observed columns, and resampled
with its own ancestors, so the error does not grow exponentially with their number. For independent
blocks the likelihood is unbiased, and otherwise it is an approximation.

The field `log_weights` is (streams * N) here: `weigh` gives each observed column its own part.
Rows of the particles that the partition assigns to a block move with it, including any parameters.
"""

import math

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.compiler import parallel_stage, stage
from polyfilter.compiler.thread_pool import NO_THREAD_POOL
from polyfilter.filters import step_records
from polyfilter.filters.fields import RESTART, History, box
from polyfilter.filters.likelihood_error import update_tracker_row
from polyfilter.filters.partition import BlockWeights, ParticlePartition
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.filters.weights import normalise_log_weights, set_uniform_weights
from polyfilter.random.streams import split, uniform
from polyfilter.timeline.tape import TAPE_FIRST_STEP


@parallel_stage
def resample_blocks(part: int, parts: int, key: int, blocks: BlockWeights, row: FloatArray) -> int:
    """Choose the ancestors of each block, systematically if its ESS is low. Return the next key.

    After a first stage, the new weights divide out the ancestors' look-ahead.
    """
    block_count, particle_count = blocks.weights.shape
    for block in range(part, block_count, parts):
        log_weights, weights = blocks.log_weights[block], blocks.weights[block]
        ancestors = blocks.ancestors[block]
        is_resampled = blocks.ess[block] < blocks.min_ess and not row[RESTART]
        if is_resampled:
            draw_systematic(weights, ancestors, uniform(split(key, 1), block))
        else:
            for particle in range(particle_count):
                ancestors[particle] = particle
        if is_resampled or row[RESTART]:
            set_uniform_weights(log_weights, weights, particle_count)
        if is_resampled and len(blocks.look_ahead):
            look_ahead = blocks.look_ahead[block]
            for particle in range(particle_count):
                log_weights[particle] -= look_ahead[np.uint64(ancestors[particle])]
    return split(key, 0)


@parallel_stage
def select_blocks(
    part: int,
    parts: int,
    particles: FloatArray,
    spare: FloatArray,
    partition: ParticlePartition,
    blocks: BlockWeights,
    transient_rows: tuple[int, int],
    row: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Copy each row from its block's ancestors into `spare`, and return the buffers swapped."""
    for variable in range(part, len(particles), parts):
        if transient_rows[0] <= variable < transient_rows[1] and not row[TAPE_FIRST_STEP]:
            continue
        source, destination = particles[variable], spare[variable]
        ancestors = blocks.ancestors[max(partition.row_blocks[variable], 0)]
        for particle in range(len(ancestors)):
            destination[particle] = source[np.uint64(ancestors[particle])]
    return spare, particles


@stage
def clear_densities(log_weights: FloatArray) -> None:
    """Set the log-densities of all the observed columns to 0, for `weigh` to add to."""
    for index in range(len(log_weights)):
        log_weights[index] = 0.0


@parallel_stage
def normalise_blocks(
    part: int,
    parts: int,
    log_weights: FloatArray,
    partition: ParticlePartition,
    blocks: BlockWeights,
) -> None:
    """Add each observed column's log-densities to its block's log-weights, and normalise those."""
    block_count, particle_count = blocks.weights.shape
    for block in range(part, block_count, parts):
        block_log_weights = blocks.log_weights[block]
        for stream in range(len(partition.stream_blocks)):
            if partition.stream_blocks[stream] == block:
                log_densities = log_weights[stream * particle_count :]
                for particle in range(particle_count):
                    block_log_weights[particle] += log_densities[particle]
        blocks.ess[block], blocks.log_totals[block] = normalise_log_weights(
            NO_THREAD_POOL, block_log_weights, blocks.weights[block]
        )


@stage
def multiply_blocks(blocks: BlockWeights) -> tuple[float, float]:
    """Return the sum of the blocks' log-likelihood increments, and their smallest ESS."""
    increment, least_ess = 0.0, math.inf
    for block in range(len(blocks.ess)):
        increment += blocks.log_totals[block]
        least_ess = min(least_ess, blocks.ess[block])
    return increment, least_ess


@stage
def remember_blocks(
    history: History, particles: FloatArray, blocks: BlockWeights, step: int
) -> None:
    """Append the particles to the history, with weights and ancestors of shape (blocks, N)."""
    if len(history.weights) == 0:
        return
    (block_count, particle_count), step = blocks.weights.shape, step % len(history.weights)
    for variable in range(len(particles)):
        for particle in range(particle_count):
            history.particles[step, variable, particle] = particles[variable, particle]
    for block in range(block_count):
        for particle in range(particle_count):
            history.weights[step, block, particle] = blocks.weights[block, particle]
            history.ancestors[step, block, particle] = blocks.ancestors[block, particle]


@stage
def track_block_errors(error_tracker: FloatArray, blocks: BlockWeights, row: FloatArray) -> None:
    """Update the variance estimate of each block that has a row in `error_tracker`."""
    for block in range(len(error_tracker)):
        update_tracker_row(
            error_tracker[block], blocks.weights[block], blocks.ancestors[block], row[RESTART] != 0
        )


def build_block_filter(propagate: poly.Lens, weigh: poly.Lens, summarise: poly.Lens) -> poly.Lens:
    """Return the block particle filter, a machine with interface `y^O`."""
    return poly.sequence(
        box(resample_blocks, "key"),
        box(select_blocks, ("particles", "spare")),
        propagate,
        box(clear_densities),
        weigh,
        box(normalise_blocks),
        box(multiply_blocks, ("increment", "least_ess")),
        summarise,
        box(remember_blocks),
        box(track_block_errors),
        box(step_records.record, ("log_likelihood", "increment", "least_ess", "step")),
    )
