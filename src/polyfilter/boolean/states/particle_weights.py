"""Stages that weight Boolean particles, and that fill each step's tables for doing so."""

import math
from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray, UInt64Array
from polyfilter.backends.cpu.lookup_tables import build_lookup_table, look_up
from polyfilter.boolean.evidence import (
    CONTEXT_COUNT,
    FIRST_EVIDENCE_COLUMN,
    TRANSITION_TABLE_COLUMN,
)
from polyfilter.boolean.states.transitions import NetworkParticleModel
from polyfilter.compiler import (
    BLOCK_SIZE,
    inline,
    inline_leaf,
    lanes,
    leaf,
    parallel_stage,
    share,
    stage,
)
from polyfilter.compiler.lanes import LANE_COUNT

_ONE = np.uint64(1)
# In nats. At any practical particle count, resampling drops a particle with this deficit.
_MAX_LOOK_AHEAD_DEFICIT = 20

_allocate_lookup_tables = lanes.make_stack_allocator(64 * LANE_COUNT, "float64")


@stage
def set_prior_proposal(model: NetworkParticleModel, row: FloatArray) -> None:
    """Set the proposal tables of `model` to the transition probabilities at `row` (eq. 12).

    The first-stage log-weight is the measurement's log-density at the most probable value (eq. 11).
    """
    transition_table = model.transition_tables[int(row[TRANSITION_TABLE_COLUMN])]
    for gene in range(len(transition_table)):
        for context in range(CONTEXT_COUNT):
            on_probability = transition_table[gene, context, 1]
            mode = int(on_probability > 0.5)
            log_weight = row[FIRST_EVIDENCE_COLUMN + 2 * gene + mode]
            if on_probability == 0.5:
                log_weight = 0.0
            elif (
                log_weight < -_MAX_LOOK_AHEAD_DEFICIT
                and transition_table[gene, context, 1 - mode] > 0.0
            ):
                # A flip could explain the measurement, but eq. 11 would drop this particle.
                log_weight = max(log_weight, math.log(transition_table[gene, context, 1 - mode]))
            model.log_weight_table[gene, context] = log_weight
            model.on_probabilities[gene, context] = on_probability


@inline
def compute_gene_posterior(
    off: float, on: float, row: FloatArray, gene: int
) -> tuple[float, float, float]:
    """Apply Bayes' rule to the prior probabilities `off` and `on` of `gene`, given `row`.

    Return the log predictive density, and the posterior probabilities of off and of on.
    """
    log_off, log_on = (
        row[FIRST_EVIDENCE_COLUMN + 2 * gene],
        row[FIRST_EVIDENCE_COLUMN + 2 * gene + 1],
    )
    if on == 0.0:
        return log_off, 1.0, 0.0
    if off == 0.0:
        return log_on, 0.0, 1.0
    off, on = off * math.exp(log_off), on * math.exp(log_on)
    total = off + on
    return (math.log(total), off / total, on / total) if total > 0.0 else (-math.inf, 0.5, 0.5)


@stage
def set_optimal_proposal(model: NetworkParticleModel, row: FloatArray) -> None:
    """Set the proposal tables of `model` to each gene's posterior given the measurement `row`.

    The first-stage log-weight is log p(y_k | x_k-1).
    """
    transition_table = model.transition_tables[int(row[TRANSITION_TABLE_COLUMN])]
    for gene in range(len(transition_table)):
        for context in range(CONTEXT_COUNT):
            off, on = transition_table[gene, context, 0], transition_table[gene, context, 1]
            log_weight, _, on_probability = compute_gene_posterior(off, on, row, gene)
            model.log_weight_table[gene, context] = log_weight
            model.on_probabilities[gene, context] = on_probability


@inline
def _build_three_gene_table(log_weight_table: FloatArray, gene: int) -> lanes.Lanes:
    """Return a lookup vector of the summed log-weights of three consecutive genes from `gene`.

    Lane i is for the rule outputs that are the bits of i.
    """
    total = lanes.broadcast_scalar(0.0)
    for bit in range(min(3, len(log_weight_table) - gene, 64 - gene % 64)):
        total = total + lanes.blend_by_lane_bit(
            bit, log_weight_table[gene + bit, 0], log_weight_table[gene + bit, 1]
        )
    return total


@inline_leaf
def _load_leading_lanes(array: Any, start: int, count: int) -> lanes.Lanes:
    """Do as `load_masked`, but with no mask for a full vector. A masked load is not prefetched."""
    if count < LANE_COUNT:
        return lanes.load_masked(array, start, count)
    return lanes.load_vector(array, start)


@leaf
def add_gene_log_weights(
    log_weight_table: FloatArray,
    particles: UInt64Array,
    previous_word_offset: int,
    start: int,
    totals: FloatArray,
) -> None:
    """Add each gene's entry of `log_weight_table` to `totals`, for the particles from `start`.

    `previous_word_offset` is the row at which `particles` hold their previous values, or 0 if they
    hold none. Each lookup table fits one vector.
    """
    tables = _allocate_lookup_tables()
    for first_gene in range(0, len(log_weight_table), 64):
        output_words, previous_words = (
            particles[first_gene >> 6, start:],
            particles[previous_word_offset + (first_gene >> 6), start:],
        )
        n_genes = min(len(log_weight_table) - first_gene, 64)
        n_tables = n_genes if previous_word_offset else (n_genes + 2) // 3
        for table in range(n_tables):
            if previous_word_offset:
                entries = lanes.load_masked(
                    log_weight_table, (first_gene + table) * CONTEXT_COUNT, CONTEXT_COUNT
                )
            else:
                entries = _build_three_gene_table(log_weight_table, first_gene + 3 * table)
            lanes.store_vector(tables, table * LANE_COUNT, build_lookup_table(entries))
        for index in range(0, len(totals), LANE_COUNT):
            remaining_count = len(totals) - index
            outputs, total = (
                _load_leading_lanes(output_words, index, remaining_count),
                _load_leading_lanes(totals, index, remaining_count),
            )
            if previous_word_offset:
                previous_values = _load_leading_lanes(previous_words, index, remaining_count)
                for table in range(n_tables):
                    context = (outputs & _ONE) | (previous_values & _ONE) << _ONE
                    total = total + look_up(lanes.load_vector(tables, table * LANE_COUNT), context)
                    outputs, previous_values = outputs >> _ONE, previous_values >> _ONE
            else:
                for table in range(n_tables):
                    total = total + look_up(lanes.load_vector(tables, table * LANE_COUNT), outputs)
                    outputs = outputs >> np.uint64(3)
            # A masked store is slow on AVX2.
            if remaining_count < LANE_COUNT:
                lanes.store_masked(totals, index, total, remaining_count)
            else:
                lanes.store_vector(totals, index, total)


@parallel_stage
def add_look_ahead_log_weights(
    part: int,
    parts: int,
    model: NetworkParticleModel,
    particles: UInt64Array,
    log_weights: FloatArray,
    look_ahead: FloatArray,
) -> None:
    """Write each particle's first-stage log-weight to `look_ahead`, and add it to `log_weights`."""
    start, stop = share(part, parts, len(log_weights))
    for block in range(start, stop, BLOCK_SIZE):
        totals, block_log_weights = (
            look_ahead[block : block + BLOCK_SIZE],
            log_weights[block : block + BLOCK_SIZE],
        )
        for particle in range(len(totals)):
            totals[particle] = 0.0
        add_gene_log_weights(
            model.log_weight_table, particles, len(particles) - model.n_words, block, totals
        )
        for particle in range(len(totals)):
            block_log_weights[particle] += totals[particle]


@stage
def set_measurement_log_weights(model: NetworkParticleModel, row: FloatArray) -> None:
    """Fill the log-weight table with the log-density of `row` at each drawn value (eq. 13)."""
    for gene in range(len(model.on_probabilities)):
        for context in range(CONTEXT_COUNT):
            model.log_weight_table[gene, context] = row[
                FIRST_EVIDENCE_COLUMN + 2 * gene + (context & 1)
            ]


@parallel_stage
def add_measurement_log_weights(
    part: int,
    parts: int,
    model: NetworkParticleModel,
    particles: UInt64Array,
    log_weights: FloatArray,
) -> None:
    """Add each particle's log-density of the measurements to `log_weights`."""
    start, stop = share(part, parts, len(log_weights))
    for block in range(start, stop, BLOCK_SIZE):
        add_gene_log_weights(
            model.log_weight_table, particles, 0, block, log_weights[block : block + BLOCK_SIZE]
        )
