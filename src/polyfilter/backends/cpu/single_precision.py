"""Elementary functions of float32, of which a vector holds twice as many as of float64.

They have no branches and no guards: callers keep the arguments in range. Numba promotes a float32
that meets a Python float, so every constant here is a float32.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from polyfilter.compiler import inline
from polyfilter.compiler.kernels import define_intrinsic

type Single = Any
"""A float32 scalar."""


def convert_to_singles(*values: float) -> tuple[Single, ...]:
    """Return `values` as a tuple of float32, which kernels treat as constants."""
    return tuple(map(np.float32, values))


ZERO, HALF, ONE = convert_to_singles(0.0, 0.5, 1.0)
# Adding `_ROUNDING_OFFSET` rounds to an integer, and leaves that integer in the low bits.
_LN2, _LOG2_E, _ROUNDING_OFFSET = convert_to_singles(math.log(2), 1 / math.log(2), 1.5 * 2**23)
_SQRT_HALF_BITS = 0x3F3504F3
# Chebyshev interpolants of log(1 + x) / x for √½ <= 1 + x <= √2, and of 2^x for |x| <= 1/2.
_LOG_SERIES = convert_to_singles(
    0.08533313, -0.14269258, 0.14977401, -0.16577993, 0.19955933, -0.25001353, 0.33334193, -0.5, 1
)
_EXP2_SERIES = convert_to_singles(0.0013390863, 0.009676032, 0.05550357, 0.24022107, 0.6931472, 1)


def _single_to_bits_fallback(value: Single) -> Any:
    return np.float32(value).view(np.int32)


@define_intrinsic(_single_to_bits_fallback)
def single_to_bits(typing_context: Any, value: Any) -> Any:
    """Reinterpret a float32 as an int32."""
    return types.int32(types.float32), lambda _, builder, __, arguments: builder.bitcast(
        arguments[0], ir.IntType(32)
    )


def _bits_to_single_fallback(bits: Any) -> Single:
    return np.uint32(int(bits) & 0xFFFFFFFF).view(np.float32)


@define_intrinsic(_bits_to_single_fallback)
def bits_to_single(typing_context: Any, bits: Any) -> Any:
    """Reinterpret the low 32 bits of an integer as a float32."""
    return types.float32(types.int32), lambda _, builder, __, arguments: builder.bitcast(
        arguments[0], ir.FloatType()
    )


def _multiply_add_single_fallback(left: Single, right: Single, addend: Single) -> Single:
    return np.float32(np.float64(left) * right + addend)


@define_intrinsic(_multiply_add_single_fallback)
def multiply_add_single(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend` in float32, fused if the processor has FMA."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 3)
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.fmuladd.f32")
        return builder.call(function, arguments)

    return types.float32(*[types.float32] * 3), generate_code


@inline
def evaluate_single_polynomial(coefficients: tuple[Single, ...], value: Single) -> Single:
    """Return the polynomial at `value`, by second-order Horner's rule, which halves the latency.

    `coefficients` starts with the highest power.
    """
    square, leading, trailing = value * value, coefficients[0], coefficients[1]
    for index in range(2, len(coefficients)):
        leading, trailing = trailing, multiply_add_single(leading, square, coefficients[index])
    return multiply_add_single(leading, value, trailing)


@inline
def compute_single_log(value: Single) -> Single:
    """Return the natural logarithm of a positive normal `value`, within 3e-7 relatively."""
    bits = single_to_bits(value)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> 23
    excess = bits_to_single(bits - (exponent << 23)) - ONE
    log_mantissa = excess * evaluate_single_polynomial(_LOG_SERIES, excess)
    return multiply_add_single(np.float32(np.int32(exponent)), _LN2, log_mantissa)


@inline
def compute_single_exp(value: Single) -> Single:
    """Return e to the power `value`, within 4e-7 (1 + |value| / 4) relatively, for |value| < 87."""
    shifted = multiply_add_single(value, _LOG2_E, _ROUNDING_OFFSET)
    fraction = multiply_add_single(value, _LOG2_E, _ROUNDING_OFFSET - shifted)
    mantissa = evaluate_single_polynomial(_EXP2_SERIES, fraction)
    return bits_to_single(single_to_bits(mantissa) + (single_to_bits(shifted) << 23))
