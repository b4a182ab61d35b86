"""Stages that average Boolean particles into each gene's probability of being on."""

from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray, UInt64Array
from polyfilter.backends.cpu.prefetching import prefetch_next_block
from polyfilter.boolean.evidence import CONTEXT_COUNT
from polyfilter.boolean.states.transitions import NetworkParticleModel
from polyfilter.compiler import BLOCK_SIZE, inline, kernel
from polyfilter.compiler.stages import leading_stage
from polyfilter.compiler.thread_pool import together
from polyfilter.filters import Journal, aligned_arrays
from polyfilter.filters.weights import (
    compute_sum_and_sum_of_squares,
    count_segments,
    get_assigned_segments,
    get_segment_bounds,
)


@inline
def _look_up_by_context(rule_outputs: Any, previous_values: Any, gene: int, table: Any) -> float:
    """Return `table[rule output + 2 * previous value]`, from the bits of `gene` in two words."""
    mask = np.uint64(1) << np.uint64(gene & 63)
    was_off = table[1] if rule_outputs & mask else table[0]
    was_on = table[3] if rule_outputs & mask else table[2]
    return was_on if previous_values & mask else was_off  # type: ignore[no-any-return]


@inline
def _load_context_values(table: FloatArray, gene: int) -> tuple[float, float, float, float]:
    """Return the four entries of `table[gene]` as a tuple, which stays in registers."""
    return table[gene, 0], table[gene, 1], table[gene, 2], table[gene, 3]


@kernel
def _add_weighted_sums(
    part: int,
    parts: int,
    particles: UInt64Array,
    n_words: int,
    weights: FloatArray,
    values: FloatArray,
    sums: FloatArray,
) -> None:
    """Add to `sums` (segments, genes) this thread's particles' weighted sums of `values`.

    `values` (genes, 4) is indexed by a particle's rule output plus twice its previous value.
    """
    terms = aligned_arrays.allocate_floats(BLOCK_SIZE)
    previous_word_offset = len(particles) - n_words
    for segment in get_assigned_segments(part, parts, len(weights)):
        start, stop = get_segment_bounds(segment, len(weights))
        for block in range(start, stop, BLOCK_SIZE):
            block_weights = weights[block : block + BLOCK_SIZE]
            prefetch_next_block(weights, block)
            for gene in range(sums.shape[1]):
                rule_outputs = particles[gene >> 6, block : block + BLOCK_SIZE]
                previous_values = particles[
                    previous_word_offset + (gene >> 6), block : block + BLOCK_SIZE
                ]
                if gene % 64 == 1:
                    prefetch_next_block(particles[gene >> 6], block)
                table = _load_context_values(values, gene)
                for index in range(len(block_weights)):
                    terms[index] = block_weights[index] * _look_up_by_context(
                        rule_outputs[index], previous_values[index], gene, table
                    )
                sums[segment, gene] += compute_sum_and_sum_of_squares(terms[: len(block_weights)])[
                    0
                ]


@kernel
def _add_weighted_means(
    thread_pool: int,
    particles: UInt64Array,
    n_words: int,
    weights: FloatArray,
    values: FloatArray,
    means: FloatArray,
) -> None:
    """Add to `means` (genes,) the particles' weighted mean of `values` (genes, contexts)."""
    sums = np.zeros((count_segments(len(weights)), len(means)))
    together(_add_weighted_sums, thread_pool, particles, n_words, weights, values, sums)
    for segment in range(len(sums)):
        for gene in range(len(means)):
            means[gene] += sums[segment, gene]


@leading_stage
def average_on_probabilities(
    thread_pool: int,
    model: NetworkParticleModel,
    particles: UInt64Array,
    weights: FloatArray,
    journal: Journal,
    step: int,
) -> None:
    """Write to the journal the particles' weighted mean probability that each gene is drawn on.

    This is eq. 16, Rao-Blackwellised.
    """
    if len(journal.summaries):
        _add_weighted_means(
            thread_pool,
            particles,
            model.n_words,
            weights,
            model.on_probabilities,
            journal.summaries[step],
        )


@leading_stage
def average_states(
    thread_pool: int,
    model: NetworkParticleModel,
    particles: UInt64Array,
    weights: FloatArray,
    journal: Journal,
    step: int,
) -> None:
    """Record the weighted fraction of the particles in which each gene is on (eq. 16)."""
    if len(journal.summaries):
        is_on = np.empty_like(model.on_probabilities)
        for gene in range(len(is_on)):
            for context in range(CONTEXT_COUNT):
                is_on[gene, context] = context & 1
        _add_weighted_means(
            thread_pool, particles, model.n_words, weights, is_on, journal.summaries[step]
        )
