"""The plan of the sums in one step of the exact filter, computed once for a network.

The future depends on a state only through its *class*: the output of the rules, with the state
itself if updates are asynchronous. Networks have few classes (57 for the 1,024 states of the cell
cycle), so the belief is kept over them. A step turns each old class into every new state, gene by
gene, and partial sums merge in two ways:

- the genes still to be drawn are in the same contexts: a common *suffix* of the old class;
- the genes drawn so far leave the same function from the rest to the new class: a common *node*
  of the network's decision diagram.

A *cell* is a node with a suffix. It passes its sum on to two cells of the next level, one for each
value of its gene. There are never more than n 2^n cells, the size of the butterfly method, and
typically a hundred times fewer. Three genes are drawn first, across the eight lanes of each cell.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfilter.arrays import IntArray
from polyfilter.boolean.circuit import GENE_COLUMN, HIGH_CHILD_COLUMN, LOW_CHILD_COLUMN, RuleCircuit
from polyfilter.boolean.evidence import CONTEXT_COUNT
from polyfilter.boolean.states.bit_slices import apply_rules
from polyfilter.compiler import BLOCK_SIZE, kernel
from polyfilter.compiler.lanes import LANE_COUNT

Uint32Indices = NDArray[np.uint32]

LANE_GENE_COUNT = 3
MAX_EXACT_GENE_COUNT = 24
FACTOR_INDEX_COLUMN, OFF_CELL_COLUMN, ON_CELL_COLUMN = 0, 1, 2
ENTRY_CELL_COLUMN, LANE_CONTEXT_COLUMN = 0, 1
REDUCTION_GROUP_SIZE = 4


class ExactFilterPlan(NamedTuple):
    """The cells of one exact step. A cell's address is `LANE_COUNT` times its number.

    `gene_order` has the lane genes first, then the others from the last drawn to the first; an
    index past the network stands for a gene that is always off. `entry_cells` (classes, 2) holds
    each class's first cell, and the address of its lane genes' contexts. `cell_links` (inner
    cells, 3) holds twice the index of the gene's context, and the cells for off and on; links
    with the same first entry are adjacent, and `link_run_bounds` delimits them. `exit_classes`
    holds the new class of each lane of the remaining cells. `reduction_groups` lists the same by
    class, as `REDUCTION_GROUP_SIZE` addresses and then their class, filled up with the address of
    one spare cell that stays zero.
    """

    gene_order: IntArray
    entry_cells: Uint32Indices
    cell_links: Uint32Indices
    link_run_bounds: Uint32Indices
    exit_classes: Uint32Indices
    reduction_groups: Uint32Indices


def build_exact_plan(
    circuit: RuleCircuit, is_asynchronous: bool, max_cells: float
) -> ExactFilterPlan | None:
    """Precompute the graph of partial sums that one exact filter step evaluates for `circuit`.

    Return None if it would have more than `max_cells` partial sums, or too many genes.
    """
    n_genes = len(circuit.rule_offsets) - 1
    if n_genes > MAX_EXACT_GENE_COUNT or (is_asynchronous and 2**n_genes > max_cells):
        return None
    plan = _build_plan_arrays(circuit, is_asynchronous, int(max_cells))
    return plan if len(plan.exit_classes) else None


def count_cells(plan: ExactFilterPlan) -> int:
    """Return the number of partial-sum vectors in one exact filter step, including one spare."""
    return len(plan.cell_links) + len(plan.exit_classes) // LANE_COUNT + 1


@kernel
def _order_genes(circuit: RuleCircuit) -> IntArray:
    """Return a greedy variable order for the network's decision diagram that keeps it small.

    It minimises the rules that have only some of their regulators assigned, which multiply nodes.
    """
    n_genes = len(circuit.rule_offsets) - 1
    regulator_masks = np.empty(n_genes, np.int64)
    for target in range(n_genes):
        regulator_masks[target] = 0
        for node in range(circuit.rule_offsets[target], circuit.rule_offsets[target + 1]):
            if circuit.nodes[node, LOW_CHILD_COLUMN] != circuit.nodes[node, HIGH_CHILD_COLUMN]:
                regulator_masks[target] |= 1 << circuit.nodes[node, GENE_COLUMN]
    genes = np.empty(max(n_genes, LANE_GENE_COUNT), np.int64)
    for position in range(len(genes)):
        genes[position] = position
    drawn_mask = 0
    for position in range(n_genes - 1, -1, -1):
        min_cost = 1 << 30
        for gene in range(n_genes):
            if drawn_mask >> gene & 1:
                continue
            next_mask, pending_mask, partial_rule_count = drawn_mask | 1 << gene, 0, 0
            for target in range(n_genes):
                if regulator_masks[target] & next_mask and regulator_masks[target] & ~next_mask:
                    pending_mask |= regulator_masks[target] & next_mask
                    partial_rule_count += 1
            pending_count = 0
            for source in range(n_genes):
                pending_count += pending_mask >> source & 1
            cost = 32 * min(pending_count, partial_rule_count) + partial_rule_count
            if cost < min_cost:
                min_cost, genes[position] = cost, gene
        drawn_mask |= 1 << genes[position]
    return genes


@kernel
def _classify_states(
    circuit: RuleCircuit, genes: IntArray, is_asynchronous: bool
) -> tuple[Uint32Indices, IntArray]:
    """Partition all 2^n network states into classes that have equal rule outputs.

    Return each state's class index, and each class's code: its rule outputs, plus 2^32 times its
    state if `is_asynchronous`. In that case every state is a separate class. State number s has
    gene `genes[b]` on where s has bit b.
    """
    n_states = 1 << len(genes)
    chunk = min(n_states, 8 * BLOCK_SIZE)
    states = np.empty(chunk, np.int64)
    states[0], size, n_low = 0, 1, 0
    while size < chunk:
        for index in range(size):
            states[size + index] = states[index] | 1 << genes[n_low]
        size, n_low = 2 * size, n_low + 1
    rule_outputs = np.empty((1, chunk), np.uint64)
    classes, codes = np.empty(n_states, np.uint32), np.empty(n_states, np.int64)
    numbers = np.zeros(n_states, np.uint32)
    n_classes = 0
    for start in range(0, n_states, chunk):
        high = 0
        for bit in range(n_low, len(genes)):
            high |= (start >> bit & 1) << genes[bit]
        for index in range(chunk):
            rule_outputs[0, index] = states[index] | high
        apply_rules(circuit, rule_outputs, 0, chunk, 1)
        chunk_classes = classes[start : start + chunk]
        for index in range(chunk):
            output = rule_outputs[0, index]
            if is_asynchronous or not numbers[output]:
                codes[n_classes] = np.int64(output) | (
                    (states[index] | high) << 32 if is_asynchronous else 0
                )
                n_classes += 1
                numbers[output] = n_classes
            chunk_classes[index] = numbers[output] - 1
    return classes, codes[:n_classes]


@kernel
def _number_distinct_groups(
    items: Uint32Indices, width: int
) -> tuple[Uint32Indices, Uint32Indices]:
    """Deduplicate the consecutive tuples of `width` `items`, by hashing.

    Return each tuple's index among the distinct ones, and the distinct tuples concatenated.
    """
    n_groups = len(items) // width
    numbers, distinct = np.empty(n_groups, np.uint32), np.empty(len(items), np.uint32)
    table = np.zeros(2 * n_groups, np.uint32)
    last_slot, count = np.uint64(len(table) - 1), 0
    for group in range(n_groups):
        first, hash_value = np.uint64(group * width), np.uint64(0)
        for item in range(np.uint64(width)):
            hash_value = (hash_value + np.uint64(items[first + item])) * np.uint64(
                0x9E3779B97F4A7C15
            )
        slot = (hash_value >> np.uint64(36)) & last_slot
        while table[slot]:
            distinct_offset, differences = np.uint64((table[slot] - 1) * width), np.uint32(0)
            for item in range(np.uint64(width)):
                differences |= distinct[distinct_offset + item] ^ items[first + item]
            if not differences:
                break
            slot = (slot + np.uint64(1)) & last_slot
        if not table[slot]:
            for item in range(np.uint64(width)):
                distinct[np.uint64(count * width) + item] = items[first + item]
            count += 1
            table[slot] = count
        numbers[group] = table[slot] - 1
    return numbers, distinct[: count * width]


@kernel
def _extend_suffixes(
    codes: IntArray, gene: int, suffixes: Uint32Indices, n_shorter: int
) -> Uint32Indices:
    """Refine the partition of state classes in `suffixes` by one more `gene`, in place.

    Two classes share a suffix if the genes so far have equal contexts (rule output and previous
    value) in `codes`. Return (shorter suffix, context) for each new suffix, sorted by context.
    """
    numbers = np.zeros(n_shorter * CONTEXT_COUNT, np.uint32)
    for index in range(len(codes)):
        context = (codes[index] >> gene & 1) + 2 * (codes[index] >> 32 + gene & 1)
        suffixes[index] += context * n_shorter
        numbers[suffixes[index]] = 1
    pairs, count = np.empty((len(codes) + 1, 2), np.uint32), np.uint32(0)
    for context in range(CONTEXT_COUNT):
        context_numbers = numbers[context * n_shorter :]
        for shorter in range(n_shorter):
            pairs[count, 0], pairs[count, 1] = shorter, context
            context_numbers[shorter], count = count, np.uint32(count + context_numbers[shorter])
    for index in range(len(codes)):
        suffixes[index] = numbers[suffixes[index]]
    return pairs[:count]


@kernel
def _build_reduction_groups(
    exits: Uint32Indices, n_classes: int, first_address: int
) -> Uint32Indices:
    """Return the addresses of the final partial sums, in groups of four that share a class.

    `exits` holds each sum's class of states. Each row is laid out as in `ExactFilterPlan`. Summing
    in groups shortens the chain of dependent additions into a large class.
    """
    groups = np.empty(
        (len(exits) // REDUCTION_GROUP_SIZE + n_classes, REDUCTION_GROUP_SIZE + 1), np.uint32
    )
    filled, latest, n_groups = np.zeros(n_classes, np.uint32), np.zeros(n_classes, np.uint32), 0
    for index in range(len(exits)):
        class_index = exits[index]
        if filled[class_index] % REDUCTION_GROUP_SIZE == 0:
            for position in range(REDUCTION_GROUP_SIZE):
                groups[n_groups, position] = first_address + len(exits)
            groups[n_groups, REDUCTION_GROUP_SIZE], latest[class_index] = class_index, n_groups
            n_groups += 1
        groups[latest[class_index], filled[class_index] % REDUCTION_GROUP_SIZE] = (
            first_address + index
        )
        filled[class_index] += 1
    return groups[:n_groups]


@kernel
def _find_link_runs(links: Uint32Indices, n_genes: int) -> Uint32Indices:
    """Return the start of each run of `links` with one gene and context, and then their number."""
    bounds, n_runs = np.empty(n_genes * CONTEXT_COUNT + 1, np.uint32), 0
    for cell in range(len(links)):
        if cell == 0 or links[cell, FACTOR_INDEX_COLUMN] != links[cell - 1, FACTOR_INDEX_COLUMN]:
            bounds[n_runs] = cell
            n_runs += 1
    bounds[n_runs] = len(links)
    return bounds[: n_runs + 1]


@kernel
def _build_plan_arrays(circuit: RuleCircuit, is_asynchronous: bool, max_cells: int) -> Any:
    """Build the index arrays that link the partial sums of one exact filter step.

    Return them as an `ExactFilterPlan`, with no exit classes if it would exceed `max_cells`.
    """
    genes = _order_genes(circuit)
    classes, codes = _classify_states(circuit, genes, is_asynchronous)
    nodes, exits = _number_distinct_groups(classes, LANE_COUNT)
    suffixes = np.zeros(len(codes), np.uint32)
    # Levels are built from the last to the first, so cells are counted back from the end.
    links = np.empty(
        (min(max_cells, len(genes) * len(classes) * (1 + 7 * is_asynchronous)), 3), np.uint32
    )
    level_offset, n_shorter, n_nodes = len(links), 1, len(exits) // LANE_COUNT
    entries = np.empty((len(codes), 2), np.uint32)
    for gene in genes[LANE_GENE_COUNT:]:
        nodes, children = _number_distinct_groups(nodes, 2)
        pairs = _extend_suffixes(codes, gene, suffixes, n_shorter)
        next_level, n_children, n_nodes = level_offset, n_nodes, len(children) // 2
        level_offset -= n_nodes * len(pairs)
        if level_offset < 0:
            return ExactFilterPlan(genes, entries, links[:0], exits[:0], exits[:0], links[:0])
        for suffix in range(len(pairs)):
            suffix_links, first = (
                links[level_offset + suffix * n_nodes :],
                next_level + pairs[suffix, 0] * n_children,
            )
            for node in range(n_nodes):
                suffix_links[node, FACTOR_INDEX_COLUMN] = 2 * (
                    gene * CONTEXT_COUNT + pairs[suffix, 1]
                )
                suffix_links[node, OFF_CELL_COLUMN] = first + children[2 * node]
                suffix_links[node, ON_CELL_COLUMN] = first + children[2 * node + 1]
        n_shorter = len(pairs)
    used_links = np.empty((len(links) - level_offset, 3), np.uint32)
    for cell in range(len(used_links)):
        used_links[cell, FACTOR_INDEX_COLUMN] = links[level_offset + cell, FACTOR_INDEX_COLUMN]
        used_links[cell, OFF_CELL_COLUMN] = (
            links[level_offset + cell, OFF_CELL_COLUMN] - level_offset
        ) * LANE_COUNT
        used_links[cell, ON_CELL_COLUMN] = (
            links[level_offset + cell, ON_CELL_COLUMN] - level_offset
        ) * LANE_COUNT
    for index in range(len(codes)):
        combined = 0
        for lane_gene in range(LANE_GENE_COUNT - 1, -1, -1):
            code = codes[index] >> genes[lane_gene]
            combined = combined * (2 + 2 * is_asynchronous) + (code & 1) + 2 * (code >> 32 & 1)
        entries[index, ENTRY_CELL_COLUMN] = suffixes[index] * LANE_COUNT
        entries[index, LANE_CONTEXT_COLUMN] = combined * LANE_COUNT
    return ExactFilterPlan(
        genes,
        entries,
        used_links,
        _find_link_runs(used_links, len(genes)),
        exits,
        _build_reduction_groups(exits, len(codes), len(used_links) * LANE_COUNT),
    )
