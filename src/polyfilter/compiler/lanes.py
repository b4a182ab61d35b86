"""SIMD vectors of eight float64 or uint64 lanes, as values inside kernels.

LLVM vectorises simple loops automatically. These intrinsics cover sums in a fixed order and loops
too short for that. They compile to the processor's widest vector instructions. Float vectors
support `+ - * /` and word vectors `+ * & | ^ << >>`, with a vector or a scalar on the right.
If the JIT is off, vectors are NumPy arrays and each intrinsic is its `_fallback` function.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from polyfilter.compiler.kernels import define_intrinsic, inline

LANE_COUNT = 8
type Lanes = Any


class _VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of `LANE_COUNT` elements of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


_FLOAT_VECTOR, _WORD_VECTOR = _VectorType(types.float64), _VectorType(types.uint64)


@register_model(_VectorType)  # type: ignore[untyped-decorator]
def _build_data_model(manager: Any, vector_type: _VectorType) -> Any:
    """Return the Numba data model that represents `vector_type` as an LLVM vector."""
    element = manager.lookup(vector_type.dtype).get_value_type()
    return models.PrimitiveModel(manager, vector_type, ir.VectorType(element, LANE_COUNT))


def _emit_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a vector pointer to flat index `arguments[1]` of the array `arguments[0]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    vector = context.get_value_type(_VectorType(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _is_vectorisable_array(array: Any) -> bool:
    """Return whether the Numba type `array` is a C-contiguous array of float64 or uint64."""
    is_contiguous = isinstance(array, types.Array) and array.is_c_contig
    return is_contiguous and array.dtype in (types.float64, types.uint64)


def _emit_broadcast(builder: Any, value: Any) -> Any:
    """Emit a vector with the scalar `value` in every lane."""
    empty = ir.VectorType(value.type, LANE_COUNT)(ir.Undefined)
    return _emit_shuffle(
        builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * LANE_COUNT
    )


def _emit_llvm_call(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, whose return type is `result`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _emit_shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    """Emit the vector whose lane k is lane `order[k]` of `vector`."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(order))


def _load_vector_fallback(array: Any, start: int) -> Lanes:
    return array.reshape(-1)[start : start + LANE_COUNT].copy()


@define_intrinsic(_load_vector_fallback)
def load_vector(typing_context: Any, array: Any, start: Any) -> Any:
    """Load a vector from the flat index `start` of a contiguous array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_element_pointer(context, builder, signature, arguments), align=8)

    return (
        (_VectorType(array.dtype)(array, types.int64), generate_code)
        if _is_vectorisable_array(array)
        else None
    )


def _store_vector_fallback(array: Any, start: int, lanes: Lanes) -> None:
    array.reshape(-1)[start : start + LANE_COUNT] = lanes


@define_intrinsic(_store_vector_fallback)
def store_vector(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Store `lanes` at the flat index `start` of a contiguous array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[2], _emit_element_pointer(context, builder, signature, arguments), align=8
        )
        return context.get_dummy_value()

    is_supported = _is_vectorisable_array(array) and lanes == _VectorType(array.dtype)
    return (types.none(array, types.int64, lanes), generate_code) if is_supported else None


def _emit_prefix_mask(builder: Any, count: Any) -> Any:
    """Emit a mask that is true in the first `count` lanes."""
    lane_indices = ir.VectorType(count.type, LANE_COUNT)(list(range(LANE_COUNT)))
    return builder.icmp_signed("<", lane_indices, _emit_broadcast(builder, count))


def _format_type_suffix(vector: Any) -> str:
    """Return the suffix that LLVM intrinsic names use for a vector type, such as `v8f64`."""
    return f"v{LANE_COUNT}{vector.element.intrinsic_name}"


def _load_masked_fallback(array: Any, start: int, count: int) -> Lanes:
    values = array.reshape(-1)[start : start + min(max(count, 0), LANE_COUNT)]
    return np.pad(values, (0, LANE_COUNT - len(values)))


@define_intrinsic(_load_masked_fallback)
def load_masked(typing_context: Any, array: Any, start: Any, count: Any) -> Any:
    """Load at most `count` elements from the flat index `start`. The other lanes are 0."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_element_pointer(context, builder, signature, arguments)
        vector = context.get_value_type(signature.return_type)
        operands = (
            address,
            ir.IntType(32)(8),
            _emit_prefix_mask(builder, arguments[2]),
            vector(None),
        )
        return _emit_llvm_call(
            builder, f"llvm.masked.load.{_format_type_suffix(vector)}.p0", vector, operands
        )

    result = _VectorType(array.dtype)
    return (
        (result(array, types.int64, types.int64), generate_code)
        if _is_vectorisable_array(array)
        else None
    )


def _store_masked_fallback(array: Any, start: int, lanes: Lanes, count: int) -> None:
    values = lanes[: max(count, 0)]
    array.reshape(-1)[start : start + len(values)] = values


@define_intrinsic(_store_masked_fallback)
def store_masked(typing_context: Any, array: Any, start: Any, lanes: Any, count: Any) -> Any:
    """Store only the first `count` lanes at the flat index `start`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, address = (
            arguments[2],
            _emit_element_pointer(context, builder, signature, arguments),
        )
        operands = values, address, ir.IntType(32)(8), _emit_prefix_mask(builder, arguments[3])
        _emit_llvm_call(
            builder,
            f"llvm.masked.store.{_format_type_suffix(values.type)}.p0",
            ir.VoidType(),
            operands,
        )
        return context.get_dummy_value()

    is_supported = _is_vectorisable_array(array) and lanes == _VectorType(array.dtype)
    return (
        (types.none(array, types.int64, lanes, types.int64), generate_code)
        if is_supported
        else None
    )


def _broadcast_scalar_fallback(value: Any) -> Lanes:
    return np.full(LANE_COUNT, value, np.uint64 if isinstance(value, np.uint64) else np.float64)


@define_intrinsic(_broadcast_scalar_fallback)
def broadcast_scalar(typing_context: Any, value: Any) -> Any:
    """Return `value` in every lane: a word vector for a uint64, and otherwise a float vector."""
    result = _WORD_VECTOR if value == types.uint64 else _FLOAT_VECTOR
    return result(result.dtype), lambda _, builder, __, arguments: _emit_broadcast(
        builder, arguments[0]
    )


def _blend_by_mask_fallback(bits: int, low: Lanes, high: Lanes) -> Lanes:
    return np.where(int(bits) >> np.arange(LANE_COUNT) & 1, high, low)


@define_intrinsic(_blend_by_mask_fallback)
def blend_by_mask(typing_context: Any, bits: Any, low: Any, high: Any) -> Any:
    """Return lane k of `high` where the byte `bits` has bit k set, and of `low` elsewhere."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), LANE_COUNT))
        return builder.select(mask, arguments[2], arguments[1])

    return low(types.uint8, low, low), generate_code


@inline
def get_lane_bit_mask(bit: int) -> int:
    """Return the byte mask of the lanes whose index has `bit` set."""
    return 0xF0CCAA >> 8 * bit & 0xFF


@inline
def blend_by_lane_bit(bit: int, off: float, on: float) -> Lanes:
    """Return `on` in the lanes whose index has `bit` set, and `off` in the others."""
    return blend_by_mask(get_lane_bit_mask(bit), broadcast_scalar(off), broadcast_scalar(on))


def _compute_nonzero_mask_fallback(words: Lanes) -> int:
    return int(np.packbits(words != 0, bitorder="little")[0])


@define_intrinsic(_compute_nonzero_mask_fallback)
def compute_nonzero_mask(typing_context: Any, words: Any) -> Any:
    """Return the byte whose bit k is set if lane k of `words` is not 0."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.icmp_unsigned("!=", arguments[0], arguments[0].type(None))
        return builder.bitcast(flags, ir.IntType(LANE_COUNT))

    return types.uint8(_WORD_VECTOR), generate_code


def _multiply_add_fallback(left: Any, right: Any, addend: Any) -> Any:
    return left * right + addend


@define_intrinsic(_multiply_add_fallback)
def multiply_add(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend` for vectors or floats, fused if the processor has FMA."""
    operand, suffix = (
        (_FLOAT_VECTOR, f"v{LANE_COUNT}f64") if left == _FLOAT_VECTOR else (types.float64, "f64")
    )

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_llvm_call(builder, f"llvm.fmuladd.{suffix}", arguments[0].type, arguments)

    return operand(operand, operand, operand), generate_code


def _emit_max(builder: Any, left: Any, right: Any) -> Any:
    """Emit the lane-wise maximum, which is `left` where either operand is NaN."""
    return builder.select(builder.fcmp_ordered(">", right, left), right, left)


def _compute_lanewise_max_fallback(left: Lanes, right: Lanes) -> Lanes:
    return np.where(right > left, right, left)


@define_intrinsic(_compute_lanewise_max_fallback)
def compute_lanewise_max(typing_context: Any, left: Any, right: Any) -> Any:
    """Return the maximum in each lane. A NaN in `right` is ignored."""
    return _FLOAT_VECTOR(_FLOAT_VECTOR, _FLOAT_VECTOR), lambda _, builder, __, arguments: _emit_max(
        builder, *arguments
    )


def _define_reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Return the signature and code generator of a butterfly reduction with `combine`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit shuffles that `combine` all lanes of the argument into one scalar."""
        vector = arguments[0]
        for distance in (4, 2, 1):
            partner = _emit_shuffle(
                builder, vector, [lane ^ distance for lane in range(LANE_COUNT)]
            )
            vector = combine(builder, vector, partner)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_FLOAT_VECTOR), generate_code


def _reduce_sum_fallback(lanes: Lanes) -> float:
    return float(lanes.sum())


@define_intrinsic(_reduce_sum_fallback)
def reduce_sum(typing_context: Any, lanes: Any) -> Any:
    """Return the sum of the lanes, added in a fixed order."""
    return _define_reduction(ir.IRBuilder.fadd)


def _reduce_max_fallback(lanes: Lanes) -> float:
    return float(lanes.max())


@define_intrinsic(_reduce_max_fallback)
def reduce_max(typing_context: Any, lanes: Any) -> Any:
    """Return the maximum of the lanes."""
    return _define_reduction(_emit_max)


def _compute_prefix_sums_fallback(lanes: Lanes) -> Lanes:
    return lanes.cumsum()


@define_intrinsic(_compute_prefix_sums_fallback)
def compute_prefix_sums(typing_context: Any, lanes: Any) -> Any:
    """Return the inclusive prefix sums of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for distance in (1, 2, 4):
            # Shifting zeros in would compile to an expansion, which some processors serialise.
            earlier = _emit_shuffle(
                builder, vector, [(lane - distance) % LANE_COUNT for lane in range(LANE_COUNT)]
            )
            unchanged_mask = _emit_prefix_mask(builder, ir.IntType(64)(distance))
            vector = builder.select(unchanged_mask, vector, builder.fadd(vector, earlier))
        return vector

    return _FLOAT_VECTOR(_FLOAT_VECTOR), generate_code


def _count_lanes_below_fallback(lanes: Lanes, limits: Lanes) -> int:
    return int((lanes < limits).sum())


@define_intrinsic(_count_lanes_below_fallback)
def count_lanes_below(typing_context: Any, lanes: Any, limits: Any) -> Any:
    """Return the number of lanes where `lanes < limits`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANE_COUNT))
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    return types.int64(_FLOAT_VECTOR, _FLOAT_VECTOR), generate_code


def _find_first_lane_above_fallback(lanes: Lanes, limits: Lanes) -> int:
    return int((lanes > limits).argmax())


@define_intrinsic(_find_first_lane_above_fallback)
def find_first_lane_above(typing_context: Any, lanes: Any, limits: Any) -> Any:
    """Return the index of the first lane where `lanes > limits`, or 0 if there is none."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANE_COUNT))
        first = builder.cttz(builder.zext(mask, ir.IntType(64)), ir.IntType(1)(0))
        return builder.and_(first, first.type(LANE_COUNT - 1))

    return types.int64(_FLOAT_VECTOR, _FLOAT_VECTOR), generate_code


def _select_where_below_fallback(
    lanes: Lanes, limits: Lanes, below: Lanes, otherwise: Lanes
) -> Lanes:
    return np.where(lanes < limits, below, otherwise)


@define_intrinsic(_select_where_below_fallback)
def select_where_below(
    typing_context: Any, lanes: Any, limits: Any, below: Any, otherwise: Any
) -> Any:
    """Return `below` in the lanes where `lanes < limits`, and `otherwise` elsewhere."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return below(_FLOAT_VECTOR, _FLOAT_VECTOR, below, below), generate_code


def make_stack_allocator(size: int, dtype: str) -> Callable[[], Any]:
    """Return an intrinsic that allocates an uninitialised array of shape (size,) on the stack.

    The array must not outlive the calling kernel. LLVM knows that it aliases no other array, so
    loops over several of them vectorise.
    """

    def allocate_fallback() -> Any:
        """Return an uninitialised NumPy array instead, when the JIT is off."""
        return np.empty(size, dtype)

    @define_intrinsic(allocate_fallback)
    def allocate(typing_context: Any) -> Any:
        array_type = types.Array(getattr(types, dtype), 1, "C")

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            # Not a lazy global: resolving one would change the fingerprint of this function.
            from numba.np.arrayobj import populate_array

            element_type = context.get_data_type(array_type.dtype)
            data = cgutils.alloca_once(builder, element_type, size)
            data.align = 8 * LANE_COUNT
            array = context.make_array(array_type)(context, builder)
            itemsize = context.get_abi_sizeof(element_type)
            shape, strides = [cgutils.intp_t(size)], [cgutils.intp_t(itemsize)]
            populate_array(array, data, shape, strides, itemsize, meminfo=None)
            return array._getvalue()

        return array_type(), generate_code

    return allocate


def _define_operator(operation: Any, vector_type: _VectorType, instruction: str) -> None:
    """Register the Python operator `operation` on `vector_type` as the LLVM `instruction`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit `instruction` on two vectors, broadcasting a scalar right operand."""
        left, right = arguments
        if signature.args[1] != vector_type:
            right = _emit_broadcast(
                builder, context.cast(builder, right, signature.args[1], vector_type.dtype)
            )
        return getattr(builder, instruction)(left, right)

    def infer_result_type(left: Any, right: Any) -> Any:
        """Return `vector_type` if the operator supports these operand types, or else None."""
        is_supported = left == vector_type and (
            right == vector_type or isinstance(right, types.Number)
        )
        return vector_type if is_supported else None

    type_callable(operation)(lambda _: infer_result_type)
    lower_builtin(operation, vector_type, vector_type)(generate_code)
    lower_builtin(operation, vector_type, types.Number)(generate_code)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _FLOAT_VECTOR, _instruction)
for _name in ("add", "mul", "and_", "or_", "xor"):
    _define_operator(getattr(operator, _name), _WORD_VECTOR, _name)
_define_operator(operator.lshift, _WORD_VECTOR, "shl")
_define_operator(operator.rshift, _WORD_VECTOR, "lshr")
