"""A population in which one entry stands for any number of equal particles.

With little noise, the offspring of a large group reach few distinct states. Binomial draws divide
their count between those states gene by gene, which gives the same distribution as a draw for each
particle, at a cost that depends on the number of states.

The fields `particles`, `log_weights` and `weights` then have one column for each entry. They and
`inverse_multiplicities` are the leading parts of `PopulationBuffers`. An entry's weight is the sum
over its particles.
"""

import math
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, UInt64Array
from polyfilter.backends.cpu.count_samplers import draw_binomial_block
from polyfilter.backends.cpu.scratch_arrays import allocate_float_block
from polyfilter.compiler import BLOCK_SIZE, inline, kernel, lanes, leaf, stage
from polyfilter.compiler.elementary import log
from polyfilter.compiler.stages import leading_stage
from polyfilter.filters import aligned_arrays
from polyfilter.filters.fields import RESTART
from polyfilter.filters.weights import normalise_log_weights
from polyfilter.random.streams import split

type Entries = tuple[UInt64Array, FloatArray, FloatArray, FloatArray]

ENTRY_FIELDS = ("particles", "log_weights", "weights", "inverse_multiplicities")


class PopulationBuffers(NamedTuple):
    """The arrays behind `ENTRY_FIELDS`, with capacity for every particle. A state is one word."""

    states: UInt64Array
    log_weights: FloatArray
    weights: FloatArray
    inverse_multiplicities: FloatArray


def allocate_entry_fields(state: poly.State) -> poly.State:
    """Return the fields that a particle filter's `state` needs in order to merge particles."""
    ones = aligned_arrays.allocate_floats(len(state["weights"]))
    ones[:] = 1.0
    buffers = PopulationBuffers(state["particles"][0], state["log_weights"], state["weights"], ones)
    return {"buffers": buffers, "inverse_multiplicities": ones}


@kernel
def get_entries(buffers: PopulationBuffers, count: int) -> Entries:
    """Return the values of `ENTRY_FIELDS` for the first `count` entries."""
    return (
        buffers.states[:count].reshape((1, count)),
        buffers.log_weights[:count],
        buffers.weights[:count],
        buffers.inverse_multiplicities[:count],
    )


@stage
def restart_entries(buffers: PopulationBuffers, weights: FloatArray, row: FloatArray) -> Entries:
    """Merge all particles into one entry if `row` starts a series, whose past has no effect."""
    if not row[RESTART]:
        return get_entries(buffers, len(weights))
    buffers.weights[0], buffers.inverse_multiplicities[0] = 1.0, 1.0 / len(buffers.weights)
    return get_entries(buffers, 1)


@inline
def compute_min_merged_count(on_probabilities: FloatArray) -> float:
    """Return the number of offspring from which dividing a group's count is the faster method.

    It is the number of probable states, by the Rényi entropy of order 1/2.
    """
    state_count = 1.0
    for gene in range(len(on_probabilities)):
        first, second = on_probabilities[gene, 0], on_probabilities[gene, 1]
        state_count *= 1.0 + 2.0 * math.sqrt(max(first * (1.0 - first), second * (1.0 - second)))
    return state_count


@leaf
def draw_merged_states(
    key: int, on_probabilities: FloatArray, buffers: PopulationBuffers, start: int, stop: int
) -> int:
    """Turn the entries from `start` to `stop` into their drawn states. Return the new stop.

    Before, an entry holds its rule outputs, the log-weight of one particle, and in `weights` its
    multiplicity. It divides in two wherever its particles differ in a gene.
    """
    states, log_weights, counts = buffers.states, buffers.log_weights, buffers.weights
    probabilities, on_counts = allocate_float_block(), allocate_float_block()
    for gene in range(len(on_probabilities)):
        bit, gene_stop = np.uint64(1) << np.uint64(gene), stop
        if_off, if_on = on_probabilities[gene, 0], on_probabilities[gene, 1]
        for first in range(start, gene_stop, BLOCK_SIZE):
            n_lanes = min(gene_stop - first, BLOCK_SIZE)
            block_states, block_counts = states[first:], counts[first:]
            for lane in range(n_lanes):
                probabilities[lane] = if_on if block_states[lane] & bit else if_off
            draw_binomial_block(
                split(key, gene), first - start, on_counts[:n_lanes], block_counts, probabilities
            )
            for lane in range(n_lanes):
                on_count, state = on_counts[lane], block_states[lane] | bit
                off_count = block_counts[lane] - on_count
                block_states[lane] = state ^ bit if off_count > 0.0 else state
                if on_count * off_count > 0.0:
                    block_counts[lane] = off_count
                    states[stop], counts[stop] = state, on_count
                    log_weights[stop] = log_weights[first + lane]
                    stop += 1
    counts, log_weights = counts[start:stop], log_weights[start:stop]
    inverse_multiplicities = buffers.inverse_multiplicities[start:stop]
    for entry in range(len(counts)):
        log_weights[entry] += log(counts[entry])
        inverse_multiplicities[entry] = 1.0 / counts[entry]
    return stop


@leading_stage
def normalise_entries(
    team: int,
    log_weights: FloatArray,
    weights: FloatArray,
    inverse_multiplicities: FloatArray,
    increment: float,
    least_ess: float,
) -> tuple[float, float, float]:
    """Do as `filters.weights.normalise`, with the effective sample size of the particles."""
    entry_ess, log_total = normalise_log_weights(team, log_weights, weights)
    ess = compute_merged_ess(weights, inverse_multiplicities) if entry_ess else 0.0
    return ess, increment + log_total, min(least_ess, ess)


@leaf
def compute_merged_ess(weights: FloatArray, inverse_sizes: FloatArray) -> float:
    """Return the effective sample size of sets of particles, whose `weights` sum to one.

    `inverse_sizes` are the reciprocals of the effective sample size within each set.
    """
    sums = lanes.broadcast_scalar(0.0)
    for start in range(0, len(weights), lanes.LANE_COUNT):
        set_weights = lanes.load_masked(weights, start, len(weights) - start)
        factors = lanes.load_masked(inverse_sizes, start, len(weights) - start)
        sums = lanes.multiply_add(set_weights * set_weights, factors, sums)
    return 1.0 / lanes.reduce_sum(sums)
