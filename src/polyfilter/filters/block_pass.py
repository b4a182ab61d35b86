"""One pass of the block filter or the look-ahead filter over one series."""

import math
from dataclasses import dataclass, replace

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.filters import aligned_arrays
from polyfilter.filters.fields import History
from polyfilter.filters.filter_pass import BlockPopulation, ParticleFilterPass, ParticlePopulation
from polyfilter.filters.joint_samples import (
    draw_block_indices,
    gather_blocks,
    recompute_shared_rows,
)
from polyfilter.filters.likelihood_error import allocate_error_tracker, resize_tracker
from polyfilter.filters.look_ahead import LookAheadPolicy
from polyfilter.filters.partition import SHARED_ROW, BlockWeights, ParticlePartition
from polyfilter.filters.replay import StepRecord
from polyfilter.filters.resamplers import ESS_THRESHOLD
from polyfilter.filters.smoother import (
    BackwardWeights,
    SmoothedParticleSummary,
    compute_ess,
    summarise_rows,
)
from polyfilter.filters.summaries import N_STATISTICS
from polyfilter.memory import require_memory
from polyfilter.random.streams import derive, make_generator


@dataclass(frozen=True)
class BlockFilterPass(ParticleFilterPass):
    """The final state of a block filter. `propagate` is the model's box."""

    propagate: poly.Lens

    def extract_population(self, rows: list[int]) -> ParticlePopulation:
        """Return an equally weighted joint sample of the particle `rows`, with the blocks."""
        state, blocks = self.state, self.state["blocks"]
        particles = state["particles"][rows]
        key = derive(state["key"], "population")
        indices = draw_block_indices(blocks.weights, particles.shape[1], key)
        sample = gather_blocks(particles, state["partition"].row_blocks[rows], indices)
        return replace(
            ParticlePopulation.create_equally_weighted(sample, int(state["key"])),
            log_likelihood=self.log_likelihood,
            error_tracker=self.error_tracker,
            blocks=BlockPopulation(particles, blocks.log_weights, blocks.weights, blocks.ess),
        )

    def draw_paths(self, path_count: int, key: int) -> FloatArray:
        """Return trajectories (steps, rows, path_count), with a separate lineage in each block."""
        history = self.history
        lineages = draw_block_indices(history.weights[-1], path_count, key)
        lineages = make_generator(derive(key, "pairing")).permuted(lineages, axis=1)
        paths = np.empty((*history.particles.shape[:2], path_count))
        for step in reversed(range(len(paths))):
            paths[step] = self._assemble_sample(step, history.particles[step], lineages)
            lineages = np.take_along_axis(history.ancestors[step], lineages, axis=1)
        return paths

    def compute_smoothed_summary(
        self, variable_count: int, state_count: int
    ) -> SmoothedParticleSummary:
        """Smooth each block separately. The ESS is the smallest of the blocks'."""
        partition, uniform_weights = self.state["partition"], self.state["weights"]
        row_blocks, statistics, ess = partition.row_blocks[:variable_count], [], []
        backward_passes = [
            BackwardWeights(np.flatnonzero(row_blocks[:state_count] == block))
            for block in range(partition.block_count)
        ]
        for step, particles, filter_weights, ancestors in self.iterate_records():
            table, weights = np.empty((variable_count, N_STATISTICS)), []
            for block, backward in enumerate(backward_passes):
                record = StepRecord(step, particles, filter_weights[block], ancestors[block])
                weights.append(backward.smooth_step(record))
                rows = np.flatnonzero(row_blocks == block)
                table[rows] = summarise_rows(particles[rows], weights[-1])
            if len(rows := np.flatnonzero(row_blocks == SHARED_ROW)):
                key = derive(self.state["key"], "smoothed sample", step)
                indices = draw_block_indices(np.array(weights), len(uniform_weights), key)
                sample = self._assemble_sample(step, particles, indices)
                table[rows] = summarise_rows(sample[rows], uniform_weights)
            statistics.append(table)
            ess.append(min(map(compute_ess, weights)))
        return SmoothedParticleSummary(np.array(statistics[::-1]), np.array(ess[::-1]))

    def _assemble_sample(self, step: int, particles: FloatArray, indices: IntArray) -> FloatArray:
        """Return the joint sample of the `particles` of `step` at `indices` (blocks, draws)."""
        state, row_blocks = self.state, self.state["partition"].row_blocks
        row, key = state["tape"][step], derive(state["key"], step)
        samples = []
        for start in range(0, indices.shape[1], particles.shape[1]):
            part = indices[:, start : start + particles.shape[1]]
            samples.append(gather_blocks(particles, row_blocks, part))
            recompute_shared_rows(self.propagate, samples[-1], row_blocks, state["model"], row, key)
        return np.concatenate(samples, axis=1)


def add_block_fields(
    state: poly.State,
    partition: ParticlePartition,
    saved: ParticlePopulation | None = None,
    policy: LookAheadPolicy | None = None,
) -> poly.State:
    """Return the initial `state` of an ordinary particle filter, as that of a block filter.

    `saved` is the population that `state` continues, and `policy` adds a first stage.
    """
    particle_count, step_count = len(state["weights"]), len(state["history"].weights)
    shape = block_count, _ = partition.block_count, particle_count
    stream_count = len(partition.stream_blocks)
    require_memory(
        8.0 * particle_count * (stream_count + block_count * (5 + 2 * step_count)),
        f"{particle_count:,} particles in each of {block_count:,} blocks",
        "Use fewer particles.",
    )
    blocks = BlockWeights(
        aligned_arrays.allocate_zeros(shape, np.float64),
        aligned_arrays.allocate_zeros(shape, np.float64),
        np.empty(shape),
        aligned_arrays.allocate_zeros(shape, np.int64),
        np.zeros((block_count if policy else 0, particle_count)),
        np.full(block_count, float(state["ess"])),
        np.zeros(block_count),
        # A coupled block reads its neighbours' particles, which must have equal weights.
        ESS_THRESHOLD * particle_count if partition.is_exact else math.inf,
    )
    if saved:
        stored = saved.blocks if saved.blocks and len(saved.blocks.ess) == block_count else saved
        state["particles"][: len(stored.particles)] = stored.particles
        blocks.log_weights[:], blocks.weights[:] = stored.log_weights, stored.weights
        blocks.ess[:] = stored.ess
    state["weights"][:] = 1 / particle_count
    tracker = state.get("error_tracker")
    tracker = allocate_error_tracker(0) if tracker is None else resize_tracker(tracker, block_count)
    history_shape = step_count, *shape
    return state | {
        "partition": partition,
        "blocks": blocks,
        "policy": policy,
        "error_tracker": tracker,
        "log_weights": aligned_arrays.allocate_zeros((stream_count * particle_count,), np.float64),
        "history": History(
            state["history"].particles, np.empty(history_shape), np.empty(history_shape, np.int64)
        ),
    }
