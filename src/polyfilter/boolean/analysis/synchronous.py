"""Attractors and basins under synchronous, noise-free updates.

`clamps` (genes,) is 0 or 1 for a clamped gene, and NaN for a free one.
"""

from functools import reduce

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray, IntArray, UInt64Array
from polyfilter.boolean.analysis.packed_states import AttractorSet, pack_states, unpack_states
from polyfilter.boolean.circuit import (
    GENE_COLUMN,
    HIGH_CHILD_COLUMN,
    LOW_CHILD_COLUMN,
    RuleCircuit,
)
from polyfilter.boolean.states.bit_slices import apply_rules
from polyfilter.compiler import BLOCK_SIZE, kernel
from polyfilter.random.streams import GOLDEN_GAMMA, mix_splitmix64_state

MAX_ENUMERATED_GENE_COUNT = 24
_UNVISITED, _ON_PATH = -1, -2


def enumerate_attractors(
    circuit: RuleCircuit, clamps: FloatArray, initial: FloatArray
) -> AttractorSet:
    """Return every attractor, with the exact probability of its basin.

    `initial` (genes,) is each free gene's probability of starting on.
    """
    free_genes = np.flatnonzero(np.isnan(clamps))
    successors = np.arange(2 ** len(free_genes), dtype=np.uint64)[None]
    if len(free_genes):
        apply_rules(_remove_clamped_genes(circuit, clamps), successors, 0, successors.size, 1)
    labels, cycle_states = _label_basins(successors[0].view(np.int64))
    factors = ([1 - initial[gene], initial[gene]] for gene in free_genes)
    weights = reduce(lambda low, factor: np.outer(factor, low).ravel(), factors, np.ones(1))
    values = np.tile(clamps == 1, (len(cycle_states), 1))
    values[:, free_genes] = unpack_states(cycle_states.view(np.uint64)[None], len(free_genes))
    cycles = trace_cycles(circuit, values, clamps[None], 2 * successors.size)
    return cycles._replace(basin_fractions=np.bincount(labels, weights))


def sample_attractors(
    circuit: RuleCircuit, clamps: FloatArray, starts: BoolArray, max_step_count: int
) -> AttractorSet:
    """Return the attractors that `starts` (states, genes) reach within `max_step_count` steps."""
    cycles = trace_cycles(circuit, starts, clamps[None], max_step_count)
    cycles = cycles.select_attractors(cycles.lengths > 0)
    _, indices, counts = np.unique(
        cycles.representatives, return_index=True, return_counts=True, axis=1
    )
    return cycles.select_attractors(indices)._replace(basin_fractions=counts / len(starts))


def trace_cycles(
    circuit: RuleCircuit, starts: BoolArray, clamps: FloatArray, max_step_count: int
) -> AttractorSet:
    """Return the cycle that each of `starts` reaches under each row of `clamps` (rows, genes).

    Cycles are in order of row and then of start, and repeat. A length is 0 if no cycle was
    detected within `max_step_count` steps.
    """
    free_masks = pack_states(np.isnan(clamps)).repeat(len(starts), axis=1)
    states = np.tile(pack_states(starts), len(clamps)) & free_masks
    states |= pack_states(clamps == 1).repeat(len(starts), axis=1)
    summaries = np.empty((3, *states.shape), np.uint64)
    digests, lengths = np.zeros(states.shape[1], np.uint64), np.zeros(states.shape[1], np.int64)
    _trace_blocks(circuit, states, free_masks, max_step_count, summaries, digests, lengths)
    minima, always_on, ever_on = summaries
    fractions = np.full(len(lengths), 1 / len(starts))
    return AttractorSet(minima, always_on, ever_on, digests, lengths, fractions)


def list_cycle_states(
    circuit: RuleCircuit, clamps: FloatArray, first_state: UInt64Array, count: int
) -> BoolArray:
    """Return `count` successive states (states, genes) from the packed `first_state` (words,)."""
    free_mask, states = pack_states(np.isnan(clamps)[None]), [first_state[:, None].copy()]
    for _ in range(count - 1):
        states.append(states[-1].copy())
        _advance_states(circuit, states[-1], free_mask, np.empty_like(free_mask))
    return unpack_states(np.hstack(states), len(clamps))


def _remove_clamped_genes(circuit: RuleCircuit, clamps: FloatArray) -> RuleCircuit:
    """Return the circuit of the free genes, renumbered, with the clamped values substituted."""
    is_free, sizes = np.isnan(clamps), np.diff(circuit.rule_offsets)
    nodes = circuit.nodes[is_free.repeat(sizes)]
    genes = nodes[:, GENE_COLUMN]
    is_off, is_on = clamps[genes] == 0, clamps[genes] == 1
    nodes[is_off, HIGH_CHILD_COLUMN] = nodes[is_off, LOW_CHILD_COLUMN]
    nodes[is_on, LOW_CHILD_COLUMN] = nodes[is_on, HIGH_CHILD_COLUMN]
    nodes[:, GENE_COLUMN] = np.maximum(is_free.cumsum() - 1, 0)[genes]
    return RuleCircuit(nodes, np.append(0, sizes[is_free].cumsum()), circuit.slot_count)


@kernel
def _label_basins(successors: IntArray) -> tuple[np.ndarray, IntArray]:
    """Return each state's attractor index, and one state of each attractor, in linear time."""
    labels = np.full(len(successors), _UNVISITED, np.int32)
    cycle_states, cycle_count = np.empty(len(successors), np.int64), 0
    for start in range(len(successors)):
        state = start
        while labels[state] == _UNVISITED:
            labels[state] = _ON_PATH
            state = successors[state]
        label = labels[state]
        if label == _ON_PATH:
            label, cycle_states[cycle_count] = cycle_count, state
            cycle_count += 1
        state = start
        while labels[state] == _ON_PATH:
            labels[state] = label
            state = successors[state]
    return labels, cycle_states[:cycle_count]


@kernel
def _advance_states(
    circuit: RuleCircuit, states: UInt64Array, free_masks: UInt64Array, buffer: UInt64Array
) -> None:
    """Update the bits of `states` that `free_masks` selects by one step, overwriting `buffer`."""
    word_count, count = states.shape
    for word in range(word_count):
        for index in range(count):
            buffer[word, index] = states[word, index]
    apply_rules(circuit, buffer, 0, count, word_count)
    for word in range(word_count):
        for index in range(count):
            changes = buffer[word, index] ^ states[word, index]
            states[word, index] ^= changes & free_masks[word, index]


@kernel
def _detect_cycles(
    circuit: RuleCircuit,
    states: UInt64Array,
    free_masks: UInt64Array,
    max_step_count: int,
    lengths: IntArray,
) -> None:
    """Advance `states` onto their cycles, and write their `lengths`, by Brent's algorithm."""
    buffer, checkpoints = np.empty_like(states), states.copy()
    differences = np.zeros(len(lengths), np.uint64)
    checkpoint_step, remaining_count = 0, len(lengths)
    for step in range(1, max_step_count + 1):
        _advance_states(circuit, states, free_masks, buffer)
        for word in range(len(states)):
            for index in range(len(lengths)):
                differences[index] |= states[word, index] ^ checkpoints[word, index]
        for index in range(len(lengths)):
            has_returned = (differences[index] == 0) & (lengths[index] == 0)
            lengths[index] += has_returned * (step - checkpoint_step)
            remaining_count -= has_returned
            differences[index] = 0
        if remaining_count == 0:
            break
        if step > 2 * checkpoint_step:
            checkpoints, checkpoint_step = states.copy(), step


@kernel
def _trace_blocks(
    circuit: RuleCircuit,
    starts: UInt64Array,
    all_free_masks: UInt64Array,
    max_step_count: int,
    summaries: UInt64Array,
    digests: UInt64Array,
    lengths: IntArray,
) -> None:
    """Write the length and digest of the cycle that each of `starts` reaches.

    `summaries` (3, words, states) receives the minimum, the AND and the OR of its states.
    """
    minima, always_on, ever_on = summaries[0], summaries[1], summaries[2]
    for first in range(0, len(lengths), BLOCK_SIZE):
        block = slice(first, first + BLOCK_SIZE)
        states, free_masks = starts[:, block].copy(), all_free_masks[:, block].copy()
        buffer, block_lengths = np.empty_like(states), lengths[block]
        _detect_cycles(circuit, states, free_masks, max_step_count, block_lengths)
        for step in range(block_lengths.max()):
            for index in range(len(block_lengths)):
                if step >= block_lengths[index]:
                    continue
                output, digest = first + index, np.uint64(0)
                is_lower, is_tied = step == 0, step > 0
                for word in range(len(states)):
                    value = states[word, index]
                    if is_tied:
                        is_lower = value < minima[word, output]
                        is_tied = value == minima[word, output]
                    if is_lower:
                        minima[word, output] = value
                    always_on[word, output] = value & always_on[word, output] if step else value
                    ever_on[word, output] = value | ever_on[word, output] if step else value
                    digest = mix_splitmix64_state(digest + value + GOLDEN_GAMMA)
                digests[output] += digest
            _advance_states(circuit, states, free_masks, buffer)
