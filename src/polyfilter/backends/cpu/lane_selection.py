"""Tests of all the lanes of a block, without a branch for each lane.

The reductions are bitwise, because AVX2 has no maximum of 64-bit integers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from polyfilter.arrays import FloatArray
from polyfilter.compiler import inline_leaf
from polyfilter.compiler.elementary import float_to_bits
from polyfilter.compiler.kernels import define_intrinsic

_MASK_WIDTH = 64


def _compute_sign_mask_fallback(flags: Any, start: int) -> Any:
    signs = np.signbit(flags[start : start + _MASK_WIDTH])
    return np.packbits(signs, bitorder="little").view(np.uint64)[0]


@define_intrinsic(_compute_sign_mask_fallback)
def _compute_sign_mask(typing_context: Any, flags: Any, start: Any) -> Any:
    """Return the uint64 whose bit k is the sign bit of `flags[start + k]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        vector = ir.VectorType(ir.IntType(flags.dtype.bitwidth), _MASK_WIDTH)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        signs = builder.icmp_signed("<", builder.load(address, align=4), vector(None))
        return builder.bitcast(signs, ir.IntType(_MASK_WIDTH))

    return types.uint64(flags, types.int64), generate_code


def _find_lowest_bit_fallback(mask: Any) -> int:
    return (int(mask) & -int(mask)).bit_length() - 1


@define_intrinsic(_find_lowest_bit_fallback)
def _find_lowest_bit(typing_context: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero uint64."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(
        arguments[0], ir.IntType(1)(1)
    )


@inline_leaf
def select_signed_lanes(flags: Any, n_lanes: int, selected: Any) -> int:
    """Write the lanes below `n_lanes` whose flag has its sign bit set. Return their number.

    `flags`, of any numeric type, and `selected` come from `scratch_arrays`.
    """
    n_selected = 0
    for start in range(0, n_lanes, _MASK_WIDTH):
        n_excess = np.uint64(max(start + _MASK_WIDTH - n_lanes, 0))
        mask = _compute_sign_mask(flags, start) & (~np.uint64(0) >> n_excess)
        while mask:
            selected[np.uint64(n_selected)] = start + _find_lowest_bit(mask)
            n_selected += 1
            mask &= mask - np.uint64(1)
    return n_selected


@inline_leaf
def are_lanes_equal(values: FloatArray, n_lanes: int) -> bool:
    """Return whether the first `n_lanes` entries of `values` have the same bits."""
    differing_bits = 0
    for lane in range(n_lanes):
        differing_bits |= float_to_bits(values[lane]) ^ float_to_bits(values[0])
    return differing_bits == 0


@inline_leaf
def are_lanes_within(values: FloatArray, n_lanes: int, limit: float) -> bool:
    """Return whether none of the first `n_lanes` entries exceeds `limit` in magnitude.

    The result is arbitrary if one is NaN and the others are within it.
    """
    sign_bits = 0
    for lane in range(n_lanes):
        sign_bits |= float_to_bits(limit - abs(values[lane]))
    return sign_bits >= 0


@inline_leaf
def count_below(values: Any, n_lanes: int, limit: Any) -> int:
    """Return how many of the first `n_lanes` entries of the float32 `values` are below `limit`."""
    count = np.int32(0)
    for lane in range(n_lanes):
        count = np.int32(count + (values[lane] < limit))
    return int(count)
