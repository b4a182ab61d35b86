"""Uninitialised stack arrays for one block of particles, padded for vector loops that overrun."""

from polyfilter.compiler import BLOCK_SIZE, inline
from polyfilter.compiler.lanes import make_stack_allocator

_LANES_PER_ITERATION = 32
_CAPACITY = BLOCK_SIZE + 4 * _LANES_PER_ITERATION

allocate_float_block = make_stack_allocator(_CAPACITY, "float64")
allocate_single_block = make_stack_allocator(_CAPACITY, "float32")
allocate_half_word_block = make_stack_allocator(_CAPACITY, "int32")
allocate_index_block = make_stack_allocator(_CAPACITY, "int64")


@inline
def pad_lane_count(n_lanes: int) -> int:
    """Round `n_lanes` up to whole iterations of a vector loop, which then has no remainder loop."""
    return (n_lanes + _LANES_PER_ITERATION - 1) & -_LANES_PER_ITERATION
