"""The auxiliary filter, on groups of particles with equal rule outputs.

Such particles have the same look-ahead and the same transition. So it suffices to weight the few
groups and to draw each one's offspring count: the new population has the same distribution as under
eq. 11 and 12 for single particles. The offspring of a large group stay merged, as
`merged_particles` describes. Ancestors are lost, so no history can be kept.
"""

import math
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray, UInt64Array
from polyfilter.boolean.evidence import NetworkEvidence
from polyfilter.boolean.states.merged_particles import (
    ENTRY_FIELDS,
    PopulationBuffers,
    compute_merged_ess,
    compute_min_merged_count,
    draw_merged_states,
    get_entries,
    normalise_entries,
    restart_entries,
)
from polyfilter.boolean.states.particle_weights import add_gene_log_weights
from polyfilter.boolean.states.transitions import NetworkParticleModel
from polyfilter.compiler import inline, lanes, leaf, parallel_stage, share, stage
from polyfilter.compiler.elementary import log
from polyfilter.compiler.stages import leading_stage
from polyfilter.compiler.thread_pool import NO_THREAD_POOL, together
from polyfilter.filters import aligned_arrays
from polyfilter.filters.fields import FIELDS, OBSERVATIONS
from polyfilter.filters.multinomial_draws import draw_multinomial_counts
from polyfilter.filters.weights import (
    MAX_SEGMENT_COUNT,
    count_segments,
    get_assigned_segments,
    get_segment_bounds,
    normalise_log_weights,
)
from polyfilter.random.streams import split

_MAX_GENE_COUNT, _MIN_PARTICLE_COUNT = 32, 1_024
_SLOT_BITS = 11
_SLOT_COUNT = 2**_SLOT_BITS
_EMPTY_SLOT = np.uint64(2**64 - 1)
# Several accumulators per slot break the dependency between consecutive additions to one group.
_ACCUMULATOR_COUNT = 4

_allocate_slot_words = lanes.make_stack_allocator(_SLOT_COUNT, "uint64")
_allocate_slot_sums = lanes.make_stack_allocator(_SLOT_COUNT * lanes.LANE_COUNT, "float64")
_allocate_segment_indices = lanes.make_stack_allocator(MAX_SEGMENT_COUNT, "int64")


class ParticleGroups(NamedTuple):
    """Arrays with one entry for each group. `rule_outputs` is (1, groups).

    `offspring_end_indices` is where each group's unmerged offspring end in the new population, and
    `merged_counts` the number of its offspring if they stay merged.
    """

    rule_outputs: UInt64Array
    weight_sums: FloatArray
    squared_weight_sums: FloatArray
    look_ahead_log_weights: FloatArray
    offspring_end_indices: FloatArray
    merged_counts: FloatArray


def should_group_particles(evidence: NetworkEvidence, n_particles: int) -> bool:
    """Return whether merging particles with equal rule outputs is both safe and faster.

    That needs a small synchronous network, many particles, and enough noise that no weight that
    underflows could matter later.
    """
    is_small = evidence.n_genes <= _MAX_GENE_COUNT and not evidence.has_asynchronous_updates
    is_noisy = evidence.min_transition_probability**evidence.n_genes > 1e-140
    return is_small and is_noisy and n_particles >= _MIN_PARTICLE_COUNT


def allocate_group_fields(n_particles: int) -> poly.State:
    """Allocate the filter's state fields for groups of particles with equal rule outputs."""
    outputs = aligned_arrays.allocate_words(n_particles).reshape(1, -1)
    return {
        "groups": ParticleGroups(
            outputs, *(aligned_arrays.allocate_floats(n_particles) for _ in range(5))
        ),
        "group_count": 0,
    }


@inline
def _flush_slots(
    outputs: UInt64Array,
    sums: FloatArray,
    used_slots: UInt64Array,
    groups: ParticleGroups,
    first: int,
) -> None:
    """Move the rule outputs and weight sums in a hash table's `used_slots` to `groups`.

    They are written from index `first`, and the slots become empty.
    """
    for index in range(len(used_slots)):
        slot, weight, squares = used_slots[index], 0.0, 0.0
        slot_sums = sums[slot * np.uint64(2 * _ACCUMULATOR_COUNT) :]
        for accumulator in range(_ACCUMULATOR_COUNT):
            weight, squares = (
                weight + slot_sums[2 * accumulator],
                squares + slot_sums[2 * accumulator + 1],
            )
        groups.rule_outputs[0, first + index], outputs[slot] = outputs[slot], _EMPTY_SLOT
        groups.weight_sums[first + index], groups.squared_weight_sums[first + index] = (
            weight,
            squares,
        )


@leaf
def _group_segments(
    part: int,
    parts: int,
    particles: UInt64Array,
    weights: FloatArray,
    inverse_multiplicities: FloatArray,
    groups: ParticleGroups,
    stops: IntArray,
) -> None:
    """Sum the weights of this thread's particles by rule output, into `groups`.

    The end index of each segment's groups goes to `stops`. The hash table is flushed when half
    full, so one output may have several groups.
    """
    outputs, used_slots, sums = (
        _allocate_slot_words(),
        _allocate_slot_words(),
        _allocate_slot_sums(),
    )
    for slot in range(_SLOT_COUNT):
        outputs[slot] = _EMPTY_SLOT
    for segment in get_assigned_segments(part, parts, len(weights)):
        start, stop = get_segment_bounds(segment, len(weights))
        segment_outputs, segment_weights, next_group, used_count = (
            particles[0, start:stop],
            weights[start:stop],
            start,
            0,
        )
        segment_factors = inverse_multiplicities[start:stop]
        for particle in range(np.uint64(len(segment_weights))):
            output, weight = segment_outputs[particle], segment_weights[particle]
            probe = output * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _SLOT_BITS)
            while outputs[probe] != output:
                if outputs[probe] != _EMPTY_SLOT:
                    probe = (probe + np.uint64(1)) % np.uint64(_SLOT_COUNT)
                elif 2 * used_count == _SLOT_COUNT:
                    _flush_slots(outputs, sums, used_slots[:used_count], groups, next_group)
                    next_group, used_count = next_group + used_count, 0
                else:
                    outputs[probe], used_slots[used_count], used_count = (
                        output,
                        probe,
                        used_count + 1,
                    )
                    lanes.store_vector(
                        sums, probe * np.uint64(2 * _ACCUMULATOR_COUNT), lanes.broadcast_scalar(0.0)
                    )
            accumulator = np.uint64(2) * (
                probe * np.uint64(_ACCUMULATOR_COUNT) + particle % np.uint64(_ACCUMULATOR_COUNT)
            )
            sums[accumulator] += weight
            sums[accumulator + np.uint64(1)] += weight * weight * segment_factors[particle]
        _flush_slots(outputs, sums, used_slots[:used_count], groups, next_group)
        stops[segment] = next_group + used_count


@leading_stage
def group_particles(
    thread_pool: int,
    particles: UInt64Array,
    weights: FloatArray,
    inverse_multiplicities: FloatArray,
    groups: ParticleGroups,
) -> int:
    """Fill `groups` with the distinct rule outputs and their weights. Return the group count."""
    stops, group_count = _allocate_segment_indices(), 0
    together(
        _group_segments, thread_pool, particles, weights, inverse_multiplicities, groups, stops
    )
    for segment in range(count_segments(len(weights))):
        for index in range(get_segment_bounds(segment, len(weights))[0], stops[segment]):
            groups.rule_outputs[0, group_count] = groups.rule_outputs[0, index]
            groups.weight_sums[group_count] = groups.weight_sums[index]
            groups.squared_weight_sums[group_count] = groups.squared_weight_sums[index]
            group_count += 1
    return group_count


@stage
def compute_group_weights(
    model: NetworkParticleModel,
    groups: ParticleGroups,
    group_count: int,
    log_weights: FloatArray,
    increment: float,
) -> tuple[float, float]:
    """Multiply each particle group's weight by its auxiliary first-stage weight, and normalise.

    These are eq. 11 and the first sum of eq. 14. Return the new `increment`, and the effective
    sample size of the particles.
    """
    weights, look_ahead, group_log_weights = (
        groups.weight_sums[:group_count],
        groups.look_ahead_log_weights[:group_count],
        log_weights[:group_count],
    )
    for index in range(group_count):
        look_ahead[index] = 0.0
    add_gene_log_weights(model.log_weight_table, groups.rule_outputs, 0, 0, look_ahead)
    # The reciprocal of the effective sample size within each group.
    inverse_ess = groups.squared_weight_sums
    for index in range(group_count):
        weight = weights[index]
        group_log_weights[index] = log(weight) + look_ahead[index]
        inverse_ess[index] = (
            inverse_ess[index] / weight / weight if inverse_ess[index] > 0.0 else 1.0
        )
    ess, log_total = normalise_log_weights(NO_THREAD_POOL, group_log_weights, weights)
    return increment + log_total, compute_merged_ess(weights, inverse_ess) if ess else 0.0


@stage
def draw_offspring_counts(
    key: int,
    model: NetworkParticleModel,
    groups: ParticleGroups,
    group_count: int,
    buffers: PopulationBuffers,
) -> tuple[int, UInt64Array, FloatArray, FloatArray, FloatArray]:
    """Draw multinomial offspring counts, and decide which groups' offspring stay merged.

    Return the next key, and an unwritten entry for each of the other offspring.
    """
    counts = groups.merged_counts[:group_count]
    draw_multinomial_counts(
        groups.weight_sums[:group_count], len(buffers.weights), counts, split(key, 1)
    )
    min_merged_count, end = compute_min_merged_count(model.on_probabilities), 0.0
    for index in range(group_count):
        unmerged_count = counts[index] if counts[index] < min_merged_count else 0.0
        counts[index] -= unmerged_count
        groups.offspring_end_indices[index] = end = end + unmerged_count
    particles, log_weights, weights, inverse_multiplicities = get_entries(buffers, int(end))
    return split(key, 0), particles, log_weights, weights, inverse_multiplicities


@inline
def _compute_offspring_log_weight(groups: ParticleGroups, index: int) -> float:
    """Return the log-weight of one offspring of group `index`: its inverse look-ahead (eq. 13)."""
    look_ahead: float = groups.look_ahead_log_weights[index]
    return -math.log(len(groups.weight_sums)) - (look_ahead if look_ahead > -math.inf else 0.0)


@parallel_stage
def write_offspring(
    part: int,
    parts: int,
    groups: ParticleGroups,
    group_count: int,
    particles: UInt64Array,
    log_weights: FloatArray,
    inverse_multiplicities: FloatArray,
) -> None:
    """Fill `particles` with the rule outputs of the unmerged offspring, and weight them."""
    start, stop = share(part, parts, len(log_weights))
    inverse_multiplicities[start:stop] = 1.0
    for index in range(group_count):
        end = min(int(groups.offspring_end_indices[index]), stop)
        if end > start:
            children, child_log_weights = particles[0, start:end], log_weights[start:end]
            output = groups.rule_outputs[0, index]
            log_weight = _compute_offspring_log_weight(groups, index)
            for child in range(len(child_log_weights)):
                children[child], child_log_weights[child] = output, log_weight
            start = end


@stage
def append_merged_offspring(
    key: int,
    model: NetworkParticleModel,
    groups: ParticleGroups,
    group_count: int,
    buffers: PopulationBuffers,
    weights: FloatArray,
) -> tuple[int, UInt64Array, FloatArray, FloatArray, FloatArray]:
    """Draw the states of the merged offspring. Return the next key, and all the entries."""
    stop = len(weights)
    for index in range(group_count):
        count = groups.merged_counts[index]
        if count > 0.0:
            buffers.states[stop], buffers.weights[stop] = groups.rule_outputs[0, index], count
            buffers.log_weights[stop] = _compute_offspring_log_weight(groups, index)
            stop += 1
    stop = draw_merged_states(split(key, 1), model.on_probabilities, buffers, len(weights), stop)
    particles, log_weights, weights, inverse_multiplicities = get_entries(buffers, stop)
    return split(key, 0), particles, log_weights, weights, inverse_multiplicities


_FIELDS = (
    FIELDS
    | {"groups": poly.Named("(List ◁ S)")}
    | dict.fromkeys(("group_count", "buffers", "inverse_multiplicities"), poly.POINT)
)


def assemble_grouped_filter(predict: poly.Lens, draw: poly.Lens, weigh: poly.Lens) -> poly.Lens:
    """Return the boxes of one step up to the normalised weights, around the network's own."""
    return poly.sequence(
        poly.box(restart_entries, _FIELDS, ENTRY_FIELDS, takes=("row", OBSERVATIONS)),
        predict,
        poly.box(group_particles, _FIELDS, "group_count"),
        poly.box(compute_group_weights, _FIELDS, ("increment", "least_ess")),
        poly.box(draw_offspring_counts, _FIELDS, ("key", *ENTRY_FIELDS)),
        poly.box(write_offspring, _FIELDS),
        draw,
        poly.box(append_merged_offspring, _FIELDS, ("key", *ENTRY_FIELDS)),
        weigh,
        poly.box(normalise_entries, _FIELDS, ("ess", "increment", "least_ess")),
    )
