"""Bit-sliced operations on blocks of 512 states.

Populations are *packed*: gene g of state p is bit `g % 64` of `states[g // 64, p]`, which suits
resampling. A *tile* holds one block *sliced*, with a row of eight words for each gene, which suits
rule evaluation and random draws.
"""

import numpy as np

from polyfilter.arrays import UInt64Array
from polyfilter.backends.cpu.prefetching import prefetch_next_block
from polyfilter.boolean.circuit import (
    FALSE_NODE,
    FIRST_DECISION_NODE,
    GENE_COLUMN,
    HIGH_CHILD_COLUMN,
    LOW_CHILD_COLUMN,
    TRUE_NODE,
    RuleCircuit,
)
from polyfilter.compiler import BLOCK_SIZE, inline, kernel, lanes, leaf
from polyfilter.compiler.lanes import LANE_COUNT, Lanes
from polyfilter.filters import aligned_arrays

ZERO_WORD, ALL_ONES_WORD = np.uint64(0), np.uint64(2**64 - 1)
TransposeMasks = tuple[int, int]


def count_state_words(n_genes: int) -> int:
    """Return the number of 64-bit words in a packed state of `n_genes`."""
    return (n_genes + 63) // 64


@kernel
def allocate_tile(n_words: int) -> UInt64Array:
    """Return an aligned, uninitialised uint64 array (n_words, BLOCK_SIZE) for bit slicing."""
    return aligned_arrays.allocate_words(n_words * BLOCK_SIZE).reshape((n_words, BLOCK_SIZE))  # type: ignore[no-any-return]


@inline
def select_bits(condition: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """Return the bits of `high` where `condition` is set, and those of `low` elsewhere."""
    return low ^ (condition & (low ^ high))


@inline
def _exchange_bits(upper: Lanes, lower: Lanes, distance: int, mask: int) -> tuple[Lanes, Lanes]:
    """Swap the `mask` bits of `lower` with the bits `distance` above them in `upper`."""
    difference = ((upper >> np.uint64(distance)) ^ lower) & np.uint64(mask)
    return upper ^ (difference << np.uint64(distance)), lower ^ difference


@inline
def _transpose_four_rows(
    source: UInt64Array, target: UInt64Array, first: int, distance: int, masks: TransposeMasks
) -> None:
    """Apply two rounds of a bit-matrix transpose to four rows, `distance` apart, from `first`."""
    stride = distance * LANE_COUNT
    a, b = lanes.load_vector(source, first), lanes.load_vector(source, first + stride)
    c, d = (
        lanes.load_vector(source, first + 2 * stride),
        lanes.load_vector(source, first + 3 * stride),
    )
    a, c = _exchange_bits(a, c, 2 * distance, masks[0])
    b, d = _exchange_bits(b, d, 2 * distance, masks[0])
    a, b = _exchange_bits(a, b, distance, masks[1])
    c, d = _exchange_bits(c, d, distance, masks[1])
    lanes.store_vector(target, first, a)
    lanes.store_vector(target, first + stride, b)
    lanes.store_vector(target, first + 2 * stride, c)
    lanes.store_vector(target, first + 3 * stride, d)


@leaf
def _transpose_between_squares(source: UInt64Array, target: UInt64Array) -> None:
    """Start to transpose each lane's 64 by 64 bit matrix, by moving its 16 by 16 squares."""
    for group in range(16):
        _transpose_four_rows(
            source, target, group * LANE_COUNT, 16, (0x00000000FFFFFFFF, 0x0000FFFF0000FFFF)
        )


@leaf
def _transpose_within_squares(tile: UInt64Array, n_genes: int) -> None:
    """Transpose each 16 by 16 square in place, skipping those that hold no gene."""
    for start in range(0, min(n_genes, 64) * LANE_COUNT, 16 * LANE_COUNT):
        for group in range(4):
            first = start + group * LANE_COUNT
            _transpose_four_rows(tile, tile, first, 4, (0x00FF00FF00FF00FF, 0x0F0F0F0F0F0F0F0F))
        for group in range(4):
            first = start + 4 * group * LANE_COUNT
            _transpose_four_rows(tile, tile, first, 1, (0x3333333333333333, 0x5555555555555555))


@inline
def _copy_words(source: UInt64Array, target: UInt64Array, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@leaf
def slice_block(states: UInt64Array, start: int, tile: UInt64Array, n_genes: int) -> None:
    """Bit-transpose up to 512 packed `states` from `start` into `tile`, with a row per gene."""
    for word in range(len(tile)):
        packed, sliced = states[word, start : start + BLOCK_SIZE], tile[word]
        if len(packed) < BLOCK_SIZE:
            _copy_words(packed, sliced, len(packed))
            packed = sliced
        _transpose_between_squares(packed, sliced)
        prefetch_next_block(states[word], start)
        _transpose_within_squares(sliced, n_genes - 64 * word)


@leaf
def pack_block(tile: UInt64Array, states: UInt64Array, start: int, n_genes: int) -> None:
    """Bit-transpose `tile` back into the packed `states` from `start`, overwriting `tile`."""
    for word in range(len(tile)):
        packed, sliced = states[word, start : start + BLOCK_SIZE], tile[word]
        _transpose_within_squares(sliced, n_genes - 64 * word)
        if len(packed) < BLOCK_SIZE:
            _transpose_between_squares(sliced, sliced)
            _copy_words(sliced, packed, len(packed))
        else:
            _transpose_between_squares(sliced, packed)


@kernel
def apply_rules(
    circuit: RuleCircuit, states: UInt64Array, start: int, stop: int, n_words: int
) -> None:
    """Replace the packed `states[:n_words, start:stop]` by their rule outputs under `circuit`."""
    inputs, outputs = allocate_tile(n_words), allocate_tile(n_words)
    values = aligned_arrays.allocate_words(circuit.slot_count * LANE_COUNT)
    lanes.store_vector(values, FALSE_NODE * LANE_COUNT, lanes.broadcast_scalar(ZERO_WORD))
    lanes.store_vector(values, TRUE_NODE * LANE_COUNT, lanes.broadcast_scalar(ALL_ONES_WORD))
    nodes, rule_offsets = circuit.nodes, circuit.rule_offsets
    for block in range(start, stop, BLOCK_SIZE):
        slice_block(states, block, inputs, len(rule_offsets) - 1)
        for gene in range(len(rule_offsets) - 1):
            value, first = lanes.broadcast_scalar(ZERO_WORD), rule_offsets[gene]
            for node in range(first, rule_offsets[gene + 1]):
                value = select_bits(
                    lanes.load_vector(inputs, nodes[node, GENE_COLUMN] * LANE_COUNT),
                    lanes.load_vector(values, nodes[node, LOW_CHILD_COLUMN] * LANE_COUNT),
                    lanes.load_vector(values, nodes[node, HIGH_CHILD_COLUMN] * LANE_COUNT),
                )
                lanes.store_vector(values, (FIRST_DECISION_NODE + node - first) * LANE_COUNT, value)
            lanes.store_vector(outputs, gene * LANE_COUNT, value)
        for gene in range(len(rule_offsets) - 1, 64 * n_words):
            lanes.store_vector(outputs, gene * LANE_COUNT, lanes.broadcast_scalar(ZERO_WORD))
        pack_block(outputs, states, block, len(rule_offsets) - 1)
