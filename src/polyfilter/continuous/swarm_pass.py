"""One IF2 pass over one series: an ordinary one, or that of the iterated block particle filter."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.system import ModelProgram
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.block_pass import add_block_fields
from polyfilter.filters.consensus import SwarmCopies
from polyfilter.filters.filter_pass import BLOCK_FILTER_NAME, run_pass
from polyfilter.filters.joint_samples import draw_block_indices, gather_blocks
from polyfilter.filters.partition import ParticlePartition
from polyfilter.filters.perturbation import add_parameter_perturbation
from polyfilter.filters.resamplers import draw_systematic
from polyfilter.random.streams import derive, make_generator


class FilteredCopies(NamedTuple):
    """The equally weighted unconstrained `values` (copies, N) after a pass."""

    values: FloatArray
    log_likelihood: float


@dataclass(frozen=True)
class SwarmPass:
    """The pass over series `index`, whose last particle rows are `copies` of the unknowns.

    `parameters` gives each copy's index among the varying parameters of `program`.
    """

    bound: BoundModel
    index: int
    program: ModelProgram
    copies: SwarmCopies
    parameters: IntArray
    partition: ParticlePartition | None = None

    def run_filter(
        self, state: poly.State, key: int, execution: FilterExecutionOptions | None
    ) -> FilteredCopies | None:
        """Filter from `state`, which has the field `walk`. Return None if the filter collapses."""
        program, partition, particles = self.program, self.partition, state["particles"]
        first_row, size = len(particles) - len(self.parameters), particles.shape[1]
        if not self.bound.system.is_on_gpu:
            # The walk rewrites the constrained values, and any others are in both buffers.
            state["spare"][:] = particles
        transient_rows = program.layout.state_row_count, first_row
        spec = replace(self.bound.filter_spec, name=BLOCK_FILTER_NAME if partition else "bootstrap")
        if partition:
            row_blocks = np.concatenate([partition.row_blocks, self.copies.blocks])
            state = add_block_fields(state, partition._replace(row_blocks=row_blocks))
        propagate, cost = (
            add_parameter_perturbation(program.propagate),
            program.step_cost_nanoseconds,
        )
        result = run_pass(
            propagate, program.weigh, state, cost, execution, spec, None, transient_rows
        )
        if result.collapse_row_index is not None:
            return None
        values, generator = (
            result.state["particles"][first_row:],
            make_generator(derive(key, self.index)),
        )
        if partition:
            indices = draw_block_indices(result.state["blocks"].weights, size, derive(key, "swarm"))
            values = gather_blocks(values, self.copies.blocks, generator.permuted(indices, axis=1))
        else:
            ancestors = np.empty(size, np.int64)
            draw_systematic(result.state["weights"], ancestors, generator.random())
            values = values.take(ancestors, axis=1)
        return FilteredCopies(values, result.log_likelihood)


def plan_swarm_pass(
    bound: BoundModel, index: int, values: FloatArray, entry_indices: IntArray
) -> SwarmPass:
    """Return the pass over series `index`, in which the entries `entry_indices` of `values` vary.

    It works on blocks if the filter has any, and each can have its own copies of the unknowns.
    """
    # By series, parameter and unknown.
    is_used = bound.parameters.entry_indices[:, :, None] == entry_indices
    varying = np.flatnonzero(is_used.any(axis=(0, 2)))
    program = bound.get_program([bound.parameters.parameter_names[item] for item in varying])
    is_used, values = is_used[index, varying], values.copy()
    values[entry_indices] = 1.0  # An unknown couples blocks even if it starts at 0.
    if bound.find_partition(index, values):
        parameters = values[bound.parameters.entry_indices[index]]
        split = program.split_parameters(parameters, bound.filter_spec.name == BLOCK_FILTER_NAME)
        if split:
            rows, unknowns = np.nonzero(is_used[split.parameter_indices])
            blocks = split.partition.row_blocks[-len(split.parameter_indices) :][rows]
            copies = SwarmCopies(unknowns, blocks)
            return SwarmPass(bound, index, split.program, copies, rows, split.partition)
    rows, unknowns = np.nonzero(is_used)
    return SwarmPass(bound, index, program, SwarmCopies(unknowns, np.zeros_like(unknowns)), rows)
