"""The stages of one exact step through a plan, forward and backward, in linear or log space."""

from typing import Any, NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.boolean.evidence import (
    CONTEXT_COUNT,
    FIRST_EVIDENCE_COLUMN,
    TRANSITION_TABLE_COLUMN,
)
from polyfilter.boolean.states.exact.arithmetic import (
    LogSpaceFlag,
    add_probabilities,
    compute_reciprocal,
    convert_to_log_probability,
    get_zero_probability,
    multiply_add_probabilities,
    multiply_probabilities,
    normalise_lanes,
    sum_lanes,
)
from polyfilter.boolean.states.exact.plan import (
    ENTRY_CELL_COLUMN,
    FACTOR_INDEX_COLUMN,
    LANE_CONTEXT_COLUMN,
    LANE_GENE_COUNT,
    OFF_CELL_COLUMN,
    ON_CELL_COLUMN,
    REDUCTION_GROUP_SIZE,
    ExactFilterPlan,
)
from polyfilter.compiler import inline, lanes, stage
from polyfilter.compiler.lanes import LANE_COUNT, blend_by_lane_bit, get_lane_bit_mask
from polyfilter.filters import Journal


class ExactStepFactors(NamedTuple):
    """The products of transition probability and evidence at one step.

    `gene_factors` is flat, by gene, context and value. `lane_factors` has a vector for each
    combination of the lane genes' contexts.
    """

    gene_factors: FloatArray
    lane_factors: FloatArray


class ExactTransitionStatistics(NamedTuple):
    """Expected `transition_counts` (tables, genes, contexts, 2), and two workspaces for a step."""

    transition_counts: FloatArray
    lane_context_weights: FloatArray
    joint_weights: FloatArray


@inline
def _fill_cells(cells: FloatArray, value: float) -> None:
    """Set every entry of `cells`, a multiple of `LANE_COUNT` long, to `value`."""
    for cell in range(0, len(cells), LANE_COUNT):
        lanes.store_vector(cells, cell, lanes.broadcast_scalar(value))


@inline
def _load_lane_factor(
    gene_factors: FloatArray, plan: ExactFilterPlan, lane_gene: int, context: int
) -> lanes.Lanes:
    """Return a vector of one gene's off and on factors, chosen by bit `lane_gene` of the lane.

    A factor is the transition probability in `context` times the measurement density.
    """
    factor_index = np.uint64(2 * (plan.gene_order[lane_gene] * CONTEXT_COUNT + context))
    off, on = gene_factors[factor_index], gene_factors[factor_index + np.uint64(1)]
    return blend_by_lane_bit(lane_gene, off, on)


@inline
def _count_contexts(factors: ExactStepFactors) -> int:
    """Return the number of cases in a gene's transition: 2 rule outputs, or 4 if asynchronous."""
    return 2 if len(factors.lane_factors) == 2**LANE_GENE_COUNT * LANE_COUNT else CONTEXT_COUNT


@stage
def set_factors(
    plan: ExactFilterPlan,
    transition_tables: FloatArray,
    factors: ExactStepFactors,
    log_space: LogSpaceFlag,
    row: FloatArray,
) -> None:
    """Fill `factors` with each gene's transition probabilities times its densities in `row`."""
    gene_factors, n_genes = factors.gene_factors, transition_tables.shape[1]
    first = int(row[TRANSITION_TABLE_COLUMN]) * n_genes * LANE_COUNT
    for gene in range(n_genes):
        off, on = (
            row[np.uint64(FIRST_EVIDENCE_COLUMN + 2 * gene)],
            row[np.uint64(FIRST_EVIDENCE_COLUMN + 2 * gene + 1)],
        )
        evidence = blend_by_lane_bit(0, off, on)
        table = lanes.load_vector(transition_tables, first + gene * LANE_COUNT)
        lanes.store_vector(
            gene_factors, gene * LANE_COUNT, multiply_probabilities(table, evidence, log_space)
        )
    address, context_count = 0, _count_contexts(factors)
    for third_context in range(context_count):
        outer = _load_lane_factor(gene_factors, plan, 2, third_context)
        for second_context in range(context_count):
            inner = multiply_probabilities(
                outer, _load_lane_factor(gene_factors, plan, 1, second_context), log_space
            )
            for first_context in range(context_count):
                product = multiply_probabilities(
                    inner, _load_lane_factor(gene_factors, plan, 0, first_context), log_space
                )
                lanes.store_vector(factors.lane_factors, address, product)
                address += LANE_COUNT


@inline
def _add_product(
    cells: FloatArray, address: int, left: Any, right: Any, log_space: LogSpaceFlag
) -> None:
    """Add the vector `left * right` to `cells` at `address`, in linear or log space."""
    lanes.store_vector(
        cells,
        address,
        multiply_add_probabilities(left, right, lanes.load_vector(cells, address), log_space),
    )


@stage
def propagate_belief_forward(
    plan: ExactFilterPlan,
    factors: ExactStepFactors,
    belief: FloatArray,
    cells: FloatArray,
    log_space: LogSpaceFlag,
) -> None:
    """Run the exact filter's sum-product step forward from `belief`, gene by gene.

    The partial sums go to `cells`.
    """
    entries, links, gene_factors = plan.entry_cells, plan.cell_links, factors.gene_factors
    _fill_cells(cells, get_zero_probability(log_space))
    for index in range(len(entries)):
        factor = lanes.load_vector(factors.lane_factors, entries[index, LANE_CONTEXT_COLUMN])
        _add_product(
            cells,
            entries[index, ENTRY_CELL_COLUMN],
            factor,
            lanes.broadcast_scalar(belief[index]),
            log_space,
        )
    for cell in range(len(links)):
        value = lanes.load_vector(cells, cell * LANE_COUNT)
        factor_index, off, on = (
            links[cell, FACTOR_INDEX_COLUMN],
            links[cell, OFF_CELL_COLUMN],
            links[cell, ON_CELL_COLUMN],
        )
        _add_product(
            cells, off, value, lanes.broadcast_scalar(gene_factors[factor_index]), log_space
        )
        _add_product(
            cells,
            on,
            value,
            lanes.broadcast_scalar(gene_factors[factor_index + np.uint32(1)]),
            log_space,
        )


@inline
def _normalise_in_place(belief: FloatArray, log_space: LogSpaceFlag) -> float:
    """Scale `belief`, a multiple of `LANE_COUNT` long, to sum to one. Return its log old sum."""
    running = lanes.broadcast_scalar(get_zero_probability(log_space))
    for start in range(0, len(belief), LANE_COUNT):
        running = add_probabilities(running, lanes.load_vector(belief, start), log_space)
    total = sum_lanes(running, log_space)
    scale = lanes.broadcast_scalar(compute_reciprocal(total, log_space))
    for start in range(0, len(belief), LANE_COUNT):
        lanes.store_vector(
            belief,
            start,
            multiply_probabilities(lanes.load_vector(belief, start), scale, log_space),
        )
    return convert_to_log_probability(total, log_space)


@stage
def reduce_cells_to_belief(
    plan: ExactFilterPlan,
    belief: FloatArray,
    cells: FloatArray,
    log_space: LogSpaceFlag,
    increment: float,
) -> float:
    """Sum the final partial sums in `cells` into `belief`, the new filtering distribution.

    It is normalised. Return `increment` plus the log of the normalising constant.
    """
    groups = plan.reduction_groups
    _fill_cells(belief, get_zero_probability(log_space))
    for group in range(len(groups)):
        first = add_probabilities(cells[groups[group, 0]], cells[groups[group, 1]], log_space)
        second = add_probabilities(cells[groups[group, 2]], cells[groups[group, 3]], log_space)
        belief[groups[group, REDUCTION_GROUP_SIZE]] = add_probabilities(
            belief[groups[group, REDUCTION_GROUP_SIZE]],
            add_probabilities(first, second, log_space),
            log_space,
        )
    return increment + _normalise_in_place(belief, log_space)


@stage
def propagate_message_backward(
    plan: ExactFilterPlan,
    factors: ExactStepFactors,
    message: FloatArray,
    cell_messages: FloatArray,
    log_space: LogSpaceFlag,
) -> None:
    """Run the exact filter's sum-product step backward from `message`, gene by gene.

    The partial sums go to `cell_messages`. This is the transpose of the forward step.
    """
    exits, links, gene_factors = plan.exit_classes, plan.cell_links, factors.gene_factors
    exit_messages = cell_messages[len(links) * LANE_COUNT :]
    for index in range(len(exits)):
        exit_messages[index] = message[exits[index]]
    for run in range(len(plan.link_run_bounds) - 2, -1, -1):
        start, stop = plan.link_run_bounds[run], plan.link_run_bounds[run + 1]
        factor_index = links[start, FACTOR_INDEX_COLUMN]
        off_factor = lanes.broadcast_scalar(gene_factors[factor_index])
        on_factor = lanes.broadcast_scalar(gene_factors[factor_index + np.uint32(1)])
        for link in range(np.uint64(start), np.uint64(stop)):
            off = lanes.load_vector(cell_messages, links[link, OFF_CELL_COLUMN])
            on = lanes.load_vector(cell_messages, links[link, ON_CELL_COLUMN])
            off_term = multiply_probabilities(off, off_factor, log_space)
            lanes.store_vector(
                cell_messages,
                np.int64(link) * LANE_COUNT,  # type: ignore[arg-type]
                multiply_add_probabilities(on, on_factor, off_term, log_space),
            )


@inline
def compute_entry_message(
    plan: ExactFilterPlan,
    factors: ExactStepFactors,
    cell_messages: FloatArray,
    index: int,
    log_space: LogSpaceFlag,
) -> Any:
    """Return the backward message of the previous states of class `index`, as a SIMD vector.

    Its eight lanes are the joint new values of the first three genes, and sum to the message.
    """
    factor = lanes.load_vector(factors.lane_factors, plan.entry_cells[index, LANE_CONTEXT_COLUMN])
    return multiply_probabilities(
        factor,
        lanes.load_vector(cell_messages, plan.entry_cells[index, ENTRY_CELL_COLUMN]),
        log_space,
    )


@stage
def update_backward_message(
    plan: ExactFilterPlan,
    factors: ExactStepFactors,
    message: FloatArray,
    cell_messages: FloatArray,
    log_space: LogSpaceFlag,
    increment: float,
) -> float:
    """Move `message` one step earlier and normalise it. Return `increment` plus the log total."""
    for index in range(len(plan.entry_cells)):
        message[index] = sum_lanes(
            compute_entry_message(plan, factors, cell_messages, index, log_space), log_space
        )
    return increment + _normalise_in_place(message, log_space)


@stage
def store_backward_message(message: FloatArray, stored_messages: FloatArray, step: int) -> None:
    """Copy `message` to `stored_messages`, where `step` counts from the end of the tape."""
    stored = stored_messages[len(stored_messages) - 1 - step]
    for index in range(len(message)):
        stored[index] = message[index]


@stage
def load_backward_message(message: FloatArray, stored_messages: FloatArray, step: int) -> Any:
    """Return the stored message of `step`, or the uniform `message` if filtering."""
    return stored_messages[step] if len(stored_messages) else message


@stage
def compute_transition_weights(
    plan: ExactFilterPlan,
    factors: ExactStepFactors,
    belief: FloatArray,
    cells: FloatArray,
    cell_messages: FloatArray,
    statistics: ExactTransitionStatistics,
    log_space: LogSpaceFlag,
) -> None:
    """Fill `statistics.joint_weights` with the unnormalised posterior of each gene's transition.

    A transition is a rule output, a previous value and a new value.
    """
    links, joint = plan.cell_links, statistics.joint_weights
    zeros, context_weights = (
        lanes.broadcast_scalar(get_zero_probability(log_space)),
        statistics.lane_context_weights,
    )
    _fill_cells(joint, get_zero_probability(log_space))
    off = on = zeros
    for cell in range(len(links)):
        value, factor_index = (
            lanes.load_vector(cells, cell * LANE_COUNT),
            links[cell, FACTOR_INDEX_COLUMN],
        )
        off = multiply_add_probabilities(
            value, lanes.load_vector(cell_messages, links[cell, OFF_CELL_COLUMN]), off, log_space
        )
        on = multiply_add_probabilities(
            value, lanes.load_vector(cell_messages, links[cell, ON_CELL_COLUMN]), on, log_space
        )
        if cell + 1 == len(links) or links[cell + 1, FACTOR_INDEX_COLUMN] != factor_index:
            joint[factor_index] = multiply_probabilities(
                sum_lanes(off, log_space), factors.gene_factors[factor_index], log_space
            )
            joint[factor_index + 1] = multiply_probabilities(
                sum_lanes(on, log_space), factors.gene_factors[factor_index + 1], log_space
            )
            off = on = zeros
    _fill_cells(context_weights, get_zero_probability(log_space))
    for index in range(len(plan.entry_cells)):
        entry_message, weight = (
            compute_entry_message(plan, factors, cell_messages, index, log_space),
            lanes.broadcast_scalar(belief[index]),
        )
        _add_product(
            context_weights,
            plan.entry_cells[index, LANE_CONTEXT_COLUMN],
            entry_message,
            weight,
            log_space,
        )
    context_count = _count_contexts(factors)
    for lane_gene in range(LANE_GENE_COUNT):
        for context in range(context_count):
            total = zeros
            for combined in range(context_count**LANE_GENE_COUNT):
                if combined >> context_count // 2 * lane_gene & context_count - 1 == context:
                    total = add_probabilities(
                        total, lanes.load_vector(context_weights, combined * LANE_COUNT), log_space
                    )
            factor_index, is_on = (
                2 * (plan.gene_order[lane_gene] * CONTEXT_COUNT + context),
                get_lane_bit_mask(lane_gene),
            )
            joint[factor_index] = sum_lanes(lanes.blend_by_mask(is_on, total, zeros), log_space)
            joint[factor_index + 1] = sum_lanes(lanes.blend_by_mask(is_on, zeros, total), log_space)


@stage
def accumulate_transition_counts(
    statistics: ExactTransitionStatistics,
    log_space: LogSpaceFlag,
    journal: Journal,
    step: int,
    row: FloatArray,
) -> None:
    """Normalise the joint weights, record P(gene is on) (eq. 6), and add to the counts."""
    counts, zeros = (
        statistics.transition_counts[int(row[TRANSITION_TABLE_COLUMN])],
        lanes.broadcast_scalar(0.0),
    )
    for gene in range(len(counts)):
        transitions = normalise_lanes(
            lanes.load_vector(statistics.joint_weights, gene * LANE_COUNT), log_space
        )
        journal.summaries[step, gene] = lanes.reduce_sum(
            lanes.blend_by_mask(get_lane_bit_mask(0), zeros, transitions)
        )
        lanes.store_vector(
            counts, gene * LANE_COUNT, lanes.load_vector(counts, gene * LANE_COUNT) + transitions
        )
