"""Tables of eight floats that are held in a SIMD vector, and indexed by all lanes at once.

AVX-512 has one instruction for this. AVX2 can permute only eight 32-bit values, so there a table
holds the low halves of its entries and then the high halves.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from polyfilter.compiler.kernels import define_intrinsic
from polyfilter.compiler.lanes import LANE_COUNT, Lanes

_HALF_WORD = ir.IntType(32)
_HALVES = ir.VectorType(_HALF_WORD, 2 * LANE_COUNT)
# AVX2 shuffles within 128-bit lanes, so this order of the indices is the cheapest.
_INDEX_ORDER = (0, 1, 4, 5, 2, 3, 6, 7)


def _find_permutation_instruction(context: Any) -> str | None:
    """Return the name of the LLVM intrinsic that permutes a table on the target, if it has one."""
    features = context.codegen().magic_tuple()[2].split(",")
    if "+avx512f" in features:
        return "llvm.x86.avx512.permvar.df.512"
    return "llvm.x86.avx2.permd" if "+avx2" in features else None


def _emit_shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    """Emit the vector whose lane k is lane `order[k]` of `left` followed by `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(_HALF_WORD, len(order))(order))


def _emit_permutation(builder: Any, name: str, table: Any, indices: Any) -> Any:
    """Emit a call of the permutation intrinsic `name`."""
    signature = ir.FunctionType(table.type, [table.type, indices.type])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, [table, indices])


def _build_lookup_table_fallback(entries: Lanes) -> Lanes:
    return entries


@define_intrinsic(_build_lookup_table_fallback)
def build_lookup_table(typing_context: Any, entries: Any) -> Any:
    """Return the table of the float vector `entries`. It may be stored, or passed to `look_up`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if _find_permutation_instruction(context) != "llvm.x86.avx2.permd":
            return arguments[0]
        halves = builder.bitcast(arguments[0], _HALVES)
        order = [*range(0, 2 * LANE_COUNT, 2), *range(1, 2 * LANE_COUNT, 2)]
        return builder.bitcast(_emit_shuffle(builder, halves, halves, order), arguments[0].type)

    return entries(entries), generate_code


def _look_up_fallback(table: Lanes, indices: Lanes) -> Lanes:
    return table[indices % np.uint64(LANE_COUNT)]


@define_intrinsic(_look_up_fallback)
def look_up(typing_context: Any, table: Any, indices: Any) -> Any:
    """Return the vector whose lane k is entry `indices[k] % LANE_COUNT` of `table`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, indices = arguments
        if not (name := _find_permutation_instruction(context)):
            result = table
            indices = builder.and_(indices, indices.type([LANE_COUNT - 1] * LANE_COUNT))
            for lane in map(_HALF_WORD, range(LANE_COUNT)):
                entry = builder.extract_element(table, builder.extract_element(indices, lane))
                result = builder.insert_element(result, entry, lane)
            return result
        if name != "llvm.x86.avx2.permd":
            return _emit_permutation(builder, name, table, indices)
        halves, indices = builder.bitcast(table, _HALVES), builder.bitcast(indices, _HALVES)
        indices = _emit_shuffle(builder, indices, indices, [2 * lane for lane in _INDEX_ORDER])
        low, high = (
            _emit_permutation(builder, name, _emit_shuffle(builder, halves, halves, part), indices)
            for part in ([*range(LANE_COUNT)], [*range(LANE_COUNT, 2 * LANE_COUNT)])
        )
        order = [lane + offset for lane in _INDEX_ORDER for offset in (0, LANE_COUNT)]
        return builder.bitcast(_emit_shuffle(builder, low, high, order), table.type)

    return table(table, indices), generate_code
