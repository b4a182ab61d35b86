"""The names that generated model kernels use, besides operations and samplers."""

from typing import Any

from numba import carray

from polyfilter.backends.cpu.interpreter import FIRST_STEP_ITERATION, interpolate_curve
from polyfilter.backends.cuda.intrinsics import offset_pointer, view_row
from polyfilter.backends.cuda.kernel_abi import FilterBatch
from polyfilter.backends.cuda.weight_kernels import (
    PROPAGATION_BOX,
    WEIGHTING_BOX,
    compute_box_key,
    get_tape_row,
    is_running,
)
from polyfilter.compiler import inline
from polyfilter.compiler.elementary import bits_to_float, float_to_bits
from polyfilter.random.streams import split
from polyfilter.timeline.tape import (
    TAPE_END_TIME,
    TAPE_FIRST_STEP,
    TAPE_RESTART,
    TAPE_START_TIME,
    TAPE_STEP_SIZE,
    TAPE_STOP_STEP,
)

__all__ = [
    "FIRST_STEP_ITERATION",
    "PROPAGATION_BOX",
    "TAPE_END_TIME",
    "TAPE_FIRST_STEP",
    "TAPE_RESTART",
    "TAPE_START_TIME",
    "TAPE_STEP_SIZE",
    "TAPE_STOP_STEP",
    "WEIGHTING_BOX",
    "bits_to_float",
    "compute_box_key",
    "evaluate_curve",
    "float_to_bits",
    "get_shared_values",
    "get_tape_row",
    "is_running",
    "offset_pointer",
    "split",
]


@inline
def get_shared_values(filter_index: int, batch: FilterBatch, step: int, value_count: int) -> Any:
    """Return a pointer to the `value_count` shared values of `step` of the current row."""
    entry = filter_index * batch.max_step_count + step
    return offset_pointer(batch.shared_values, entry * value_count)


@inline
def evaluate_curve(filter_index: int, batch: FilterBatch, curve: int, x: float) -> float:
    """Return the filter's input series or lookup table number `curve` at `x`."""
    offsets = view_row(batch.curve_offsets, filter_index, batch.curve_count + 1)
    return interpolate_curve(carray(batch.knots, (2, batch.knot_count)), offsets, curve, x)
