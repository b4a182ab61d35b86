"""Kernels that normalise weights, resample systematically and record the log-likelihood.

A filter's weights are the leaves of a tree. Summing it level by level gives the likelihood
increment and the ESS, and descending it inverts the cumulative weights.
"""

import math
from typing import Any

from polyfilter.backends.cuda.intrinsics import offset_pointer
from polyfilter.backends.cuda.kernel_abi import TREE_RADIX, TREE_RADIX_BITS, FilterBatch
from polyfilter.compiler import inline
from polyfilter.compiler.elementary import bits_to_float, exp, log
from polyfilter.random.streams import split, uniform
from polyfilter.timeline.tape import TAPE_RESTART

# The boxes that advance a filter's key in one row, in order, as on the CPU.
RESAMPLING_BOX, PROPAGATION_BOX, WEIGHTING_BOX, BOX_COUNT = range(4)
_BELOW_ONE = 1.0 - 2.0**-52


@inline
def is_running(filter_index: int, batch: FilterBatch) -> bool:
    """Return whether the filter has neither collapsed nor reached the end of its tape."""
    return bool(batch.row < batch.stop_rows[filter_index])


@inline
def get_tape_row(filter_index: int, batch: FilterBatch) -> Any:
    """Return a pointer to the current row of the filter's tape."""
    row_index = batch.tape_starts[filter_index] + batch.row
    return offset_pointer(batch.tapes, row_index * batch.tape_width)


@inline
def compute_box_key(filter_index: int, batch: FilterBatch, box_index: int) -> int:
    """Return the filter's key as box number `box_index` of the current row receives it."""
    key: int = batch.keys[filter_index]
    for _ in range(box_index):
        key = split(key, 0)
    return key


@inline
def get_log_total(filter_index: int, batch: FilterBatch) -> float:
    """Return the log of the sum of the filter's weights, which is at the root of their tree."""
    log_total: float = batch.log_weights[(filter_index + 1) * batch.node_count - 1]
    return log_total


@inline
def _count_nodes(batch: FilterBatch, level: int) -> int:
    """Return the number of nodes at `level` of a weight tree, where 0 is the particles."""
    return ((batch.particle_count - 1) >> (TREE_RADIX_BITS * level)) + 1


def sum_children(filter_index: int, node: int, batch: FilterBatch) -> None:
    """Compute one `node` at `batch.level`, and the cumulative weights of its children."""
    if not is_running(filter_index, batch):
        return
    level_start, child_level_size = filter_index * batch.node_count, batch.particle_count
    for level in range(1, batch.level):
        level_start += child_level_size
        child_level_size = _count_nodes(batch, level)
    start = level_start + node * TREE_RADIX
    stop = min(start + TREE_RADIX, level_start + child_level_size)
    maximum = -math.inf
    for child in range(start, stop):
        maximum = batch.log_weights[child] if batch.log_weights[child] > maximum else maximum
    shift = maximum if maximum > -math.inf else 0.0
    total = squares = 0.0
    for child in range(start, stop):
        weight = exp(batch.log_weights[child] - shift)
        total += weight
        squares += weight * weight * (batch.inverse_ess[child] if batch.level > 1 else 1.0)
        batch.cumulative_weights[child] = total
    parent = level_start + child_level_size + node
    batch.log_weights[parent] = shift + log(total)
    batch.inverse_ess[parent] = squares / (total * total) if total > 0.0 else 0.0


@inline
def find_particle(filter_index: int, batch: FilterBatch, position: float) -> int:
    """Return the particle whose cumulative weight is the first above `position`, from 0 to 1."""
    node, level_start = 0, (filter_index + 1) * batch.node_count - 1
    for level in range(batch.level_count - 1, -1, -1):
        level_size = _count_nodes(batch, level)
        level_start -= level_size
        node *= TREE_RADIX
        sums = offset_pointer(batch.cumulative_weights, level_start + node)
        last_child = min(TREE_RADIX, level_size - node) - 1
        # A target below the total cannot select a child whose weight is zero.
        target = min(position, _BELOW_ONE) * sums[last_child]
        child, below = 0, 0.0
        for bit in range(TREE_RADIX_BITS):
            candidate = min(child + (TREE_RADIX >> (bit + 1)) - 1, last_child)
            value = sums[candidate]
            child, below = (candidate + 1, value) if value <= target else (child, below)
        child = min(child, last_child)
        position = (target - below) / (sums[child] - below)
        node += child
    return node


@inline
def sum_leading_weights(filter_index: int, batch: FilterBatch, count: int) -> float:
    """Return the sum of the normalised weights of the filter's first `count` particles."""
    if count == 0:
        return 0.0
    node, fraction, level_start = count - 1, 1.0, filter_index * batch.node_count
    for level in range(batch.level_count):
        sums, level_size = (
            offset_pointer(batch.cumulative_weights, level_start),
            _count_nodes(batch, level),
        )
        below = sums[node - 1] if node % TREE_RADIX else 0.0
        total = sums[min(node | (TREE_RADIX - 1), level_size - 1)]
        fraction = (below + fraction * (sums[node] - below)) / total if total > 0.0 else 0.0
        node, level_start = node >> TREE_RADIX_BITS, level_start + level_size
    return fraction


def make_resampling_kernel(ess_threshold: float) -> Any:
    """Return a kernel that resamples if the ESS is below `ess_threshold` times the particles."""

    def choose_ancestor(filter_index: int, particle: int, batch: FilterBatch) -> None:
        """Write the ancestor of `particle`, and its normalised log-weight."""
        if not is_running(filter_index, batch):
            return
        count, leaf = batch.particle_count, filter_index * batch.node_count + particle
        ancestor, log_weight = particle, bits_to_float(batch.uniform_log_weight_bits)
        if get_tape_row(filter_index, batch)[TAPE_RESTART]:
            pass
        elif batch.ess[filter_index] < ess_threshold * count:
            offset = uniform(split(compute_box_key(filter_index, batch, RESAMPLING_BOX), 1), 0)
            ancestor = find_particle(filter_index, batch, (particle + 1.0 - offset) / count)
        else:
            log_weight = batch.log_weights[leaf] - get_log_total(filter_index, batch)
        batch.ancestors[filter_index * count + particle] = ancestor
        batch.log_weights[leaf] = log_weight

    return choose_ancestor


def copy_carried_variables(filter_index: int, particle: int, batch: FilterBatch) -> None:
    """Copy the `carried_variables` of the ancestor of `particle` to the spare buffer."""
    if not is_running(filter_index, batch):
        return
    ancestor = batch.ancestors[filter_index * batch.particle_count + particle]
    for index in range(batch.carried_count):
        variable = filter_index * batch.variable_count + batch.carried_variables[index]
        start = variable * batch.particle_count
        batch.spare[start + particle] = batch.particles[start + ancestor]


def compute_weight(filter_index: int, particle: int, batch: FilterBatch) -> None:
    """Write the normalised weight of `particle` to `batch.weights`, even if its filter ended."""
    log_weight = batch.log_weights[filter_index * batch.node_count + particle]
    weight = exp(log_weight - get_log_total(filter_index, batch))
    batch.weights[filter_index * batch.particle_count + particle] = weight


def record_row(filter_index: int, _: int, batch: FilterBatch) -> None:
    """Record the row's increment and ESS, and then advance the key or stop a collapsed filter."""
    if not is_running(filter_index, batch):
        return
    has_error = batch.has_shared_errors[filter_index]
    increment = math.nan if has_error else get_log_total(filter_index, batch)
    ess = 0.0
    if increment > -math.inf:
        ess = 1.0 / batch.inverse_ess[(filter_index + 1) * batch.node_count - 1]
        batch.keys[filter_index] = compute_box_key(filter_index, batch, BOX_COUNT)
    else:
        batch.stop_rows[filter_index] = batch.row + 1
    batch.log_likelihoods[filter_index] += increment
    batch.ess[filter_index] = ess
    entry = 2 * (filter_index * batch.max_row_count + batch.row)
    batch.journals[entry], batch.journals[entry + 1] = increment, ess
